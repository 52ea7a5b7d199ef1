//! Checks the promises against the journal and the frames, with its own small model of the permission rules.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use askup_protocol::record::{Address, Agent, BudgetScope, Key, Lease, Record, Request, Session};
use askup_protocol::{
    AgentId, AgentState, Call, ClientId, Decider, Decision, Denial, Event, FromLeader, Input, Mode, Op, Reply, RuleSet,
    Ticket, Timestamp, ToLeader,
};

use crate::client::Client;
use crate::world::{GUEST, PEOPLE};

pub const DESCRIPTION: &str = "Bash(prompt: does something)";

/// The programs that a `[concurrency]` rule limits, with their slots.
pub const LIMITED_PROGRAMS: [(&str, u32); 2] = [("p0", 1), ("p1", 2)];

pub fn rule(program: &str) -> String {
    format!("Bash({program}:*)")
}

#[derive(Default)]
pub struct Oracle {
    /// Who has said "allow" to which ticket.
    pub approvals: HashSet<(Ticket, Decider)>,
    /// The inputs in which the model found no deny description.
    pub screened: HashSet<(Ticket, Input)>,
    pub has_pre_tool_hooks: bool,
    /// The inputs that the `PreToolUse` hooks passed, and those that they sent to the person.
    pub hook_passes: HashSet<(Ticket, Input)>,
    pub hook_objections: HashSet<(Ticket, Input)>,
    /// The leases that the synced journal shows as granted.
    granted_on_disk: HashSet<Ticket>,
    /// What each ticket stood for when it was shown.
    pub shown: BTreeMap<Ticket, (String, String, Call)>,
    /// The denials that a person has asked to overrule.
    pub overruled: HashMap<Ticket, Arc<Denial>>,
    /// The rules that the settings now hold.
    pub settings: RuleSet,
    pub seen: BTreeMap<String, u64>,
    /// The overrulings that have been used, and the texts that have been sent, by the journal.
    spent: HashSet<Ticket>,
    texts: HashSet<String>,
    texts_on_disk: HashSet<String>,
    messages_read: HashSet<u64>,
    live: BTreeMap<Key, Record>,
    decided: HashSet<(ClientId, u64)>,
    on_disk: HashMap<(ClientId, u64), Arc<Decision>>,
    tickets_on_disk: HashSet<Ticket>,
    winners: HashMap<Ticket, (ClientId, u64)>,
}

impl Oracle {
    pub fn count(&mut self, kind: &str) {
        *self.seen.entry(kind.into()).or_default() += 1;
    }

    pub fn written(&mut self, record: &Record) {
        match record {
            Record::Decided { ticket, decision, at, .. } => {
                let Some(Record::Posted { request, .. }) = self.live.get(&Key::Pending(*ticket)).cloned() else {
                    panic!("one decision: {ticket} is not open")
                };
                assert!(
                    is_budget_request(&request) || !self.decided.contains(&(request.client, request.seq)),
                    "one decision: a second for {request:?}"
                );
                assert!(!decision.reason.is_empty(), "every verdict has a reason");
                if is_budget_request(&request) {
                    self.count(if decision.is_allow() { "budget extended" } else { "budget denied" });
                    assert!(
                        !decision.is_allow() || self.approvals.contains(&(*ticket, decision.by)),
                        "a budget grew unasked"
                    );
                } else if decision.is_allow() && request.spawn.is_none() {
                    self.check_allow(&request, decision, *at);
                }
                self.count(&format!("{} by {}", decision.behavior, decision.by));
                overruling(decision).into_iter().for_each(|_| self.count("overruled"));
                self.count(&format!("depth {}", self.lineage(request.asker.agent).len()));
            }
            Record::Posted { request, .. } => self.check_budgets(request),
            Record::Lease(lease) if lease.is_held => self.check_grant_order(lease),
            Record::Withdrawn { .. } => self.count("withdrawn"),
            Record::Sent { message, .. } if message.from != "askup" => {
                assert!(!self.texts.contains(&message.text), "a message was sent twice");
            }
            Record::Dropped(keys) => keys.iter().for_each(|key| self.check_drop(key)),
            Record::Agent(agent) if agent.state == AgentState::Lost => self.count("lost runner"),
            _ => {}
        }
        self.apply(record);
    }

    fn apply(&mut self, record: &Record) {
        match record {
            Record::Decided { client, seq, decision, .. } => {
                self.decided.insert((*client, *seq));
                self.spent.extend(overruling(decision));
            }
            // An allow that lost its lease before it was delivered is void, and the call is a new request if it is reposted.
            Record::Dropped(keys)
                if let Some(Record::Lease(lease)) = keys.first().and_then(|key| self.live.get(key)) =>
            {
                self.decided.remove(&(lease.client, lease.seq));
            }
            Record::Sent { message, .. } => drop(self.texts.insert(message.text.clone())),
            _ => {}
        }
        record.closes(|key| drop(self.live.remove(&key)));
        self.live.extend(record.key().map(|key| (key, record.clone())));
    }

    pub fn synced(&mut self, record: &Record) {
        if let Record::Decided { ticket, client, seq, decision, .. } = record {
            self.on_disk.insert((*client, *seq), Arc::clone(decision));
            self.tickets_on_disk.insert(*ticket);
        } else if let Record::Lease(lease) = record {
            self.granted_on_disk.extend(lease.is_held.then_some(lease.ticket));
        } else if let Record::Sent { message, .. } = record {
            self.texts_on_disk.insert(message.text.clone());
        }
    }

    /// Starts again from what the journal kept, and gives its live records.
    pub fn recover<'a>(&mut self, journal: impl Iterator<Item = &'a Record>) -> Vec<Record> {
        (self.live, self.decided, self.spent, self.texts) = Default::default();
        journal.for_each(|record| self.apply(record));
        if !self.list_leases().is_empty() {
            self.count("lease survived a restart");
        }
        if self.live.keys().any(|key| matches!(key, Key::Budget(_))) {
            self.count("budget survived a restart");
        }
        self.live.values().cloned().collect()
    }

    pub fn sent(&mut self, Client { id, waiting, .. }: &Client, frame: &FromLeader) {
        let client = *id;
        match frame {
            FromLeader::Replied { seq, reply: Reply::Done } => {
                if let Some(ToLeader::Op { op: Op::Send { text, .. }, .. }) = waiting.get(seq) {
                    assert!(self.texts_on_disk.contains(text), "nothing is lost: \"sent\" before the sync");
                }
            }
            FromLeader::Replied { reply: Reply::Messages(messages), .. } => {
                assert!(messages.is_sorted_by(|first, next| first.number < next.number), "messages are out of order");
                for message in messages {
                    assert!(self.texts_on_disk.contains(&message.text), "a message was read before the sync");
                    self.messages_read.insert(message.number);
                    self.count("message read");
                }
            }
            FromLeader::Decided { seq, decision } => {
                assert!(
                    decision.lease.is_none_or(|ticket| self.granted_on_disk.contains(&ticket)),
                    "an allow left without its slot"
                );
                assert_eq!(
                    self.on_disk.get(&(client, *seq)),
                    Some(decision),
                    "nothing is lost: a reply that is not on disk"
                );
            }
            FromLeader::Replied { seq, reply: Reply::Outcome(outcome) } => {
                // A pass-up also "wins" its tickets, which stay pending.
                for ticket in outcome.won.iter().filter(|_| client.0 < PEOPLE as u128) {
                    assert!(self.tickets_on_disk.contains(ticket), "nothing is lost: \"done\" before the sync");
                    assert_eq!(
                        *self.winners.entry(*ticket).or_insert((client, *seq)),
                        (client, *seq),
                        "one decision: two winners"
                    );
                }
                outcome.lost.iter().for_each(|_| self.count("lost race"));
            }
            FromLeader::Event(Event::Closed { ticket, decision: Some(_) }) => {
                assert!(self.tickets_on_disk.contains(ticket), "nothing is lost: a decision shown before the sync");
            }
            FromLeader::Event(Event::Pending(request)) => {
                let content = (request.agent.clone(), request.id.clone(), request.call.clone());
                assert_eq!(
                    *self.shown.entry(request.ticket).or_insert(content.clone()),
                    content,
                    "a ticket was reused"
                );
            }
            _ => {}
        }
    }

    pub fn check_nothing_is_owed(&self) {
        let left: Vec<_> = self
            .live
            .keys()
            .filter(|key| matches!(key, Key::Pending(_) | Key::Route(_) | Key::Reply(..) | Key::Lease(_)))
            .collect();
        assert!(left.is_empty(), "the mailbox leaks {left:?}");
        let stranded = self.agents().find(|agent| agent.owner.0 != GUEST as u128 && !agent.state.has_ended());
        assert_eq!(stranded, None, "an agent outlived its runner");
    }

    /// No agent here waits for another, so each that has started holds a slot.
    pub fn check_slots(&mut self) {
        let Some(run) = self.agents().find(|agent| agent.attached).map(|agent| agent.run) else { return };
        let Some(Record::Run(run)) = self.live.get(&Key::Run(run)) else { panic!("an agent has no run") };
        let live = || self.agents().filter(|agent| agent.attached && !agent.state.has_ended());
        let (limit, started) =
            (run.spec.parallel.unwrap_or(u32::MAX), live().filter(|agent| agent.started_at.is_some()));
        assert!(started.count() <= limit as usize, "more agents run than `parallel` allows");
        if live().any(|agent| agent.state == AgentState::Queued) {
            self.count("waiting for a slot");
        }
    }

    pub fn describe_unfinished_records(&self) -> String {
        let describe = |record: &Record| match record {
            Record::Posted { request, .. } => Some(format!("{request:?}\n")),
            Record::Routed(_) | Record::Lease(_) | Record::Budget { .. } => Some(format!("{record:?}\n")),
            _ => None,
        };
        self.live.values().filter_map(describe).collect()
    }

    pub fn list_leases(&self) -> Vec<Arc<Lease>> {
        let leases = self.live.range(Key::Lease(Ticket::local(0))..).map(|(_, record)| record);
        leases
            .filter_map(|record| if let Record::Lease(lease) = record { Some(Arc::clone(lease)) } else { None })
            .collect()
    }

    /// No rule has more holders than slots, not counting those that lent theirs, and none has a free slot and a waiter.
    pub fn check_leases(&mut self) {
        for (program, slots) in LIMITED_PROGRAMS {
            let leases = self.list_leases().into_iter().filter(|lease| lease.limits[0].0 == rule(program));
            let (held, waiting): (Vec<_>, Vec<_>) = leases.partition(|lease| lease.is_held);
            let is_lender = |lease: &Lease| held.iter().any(|other| other.enclosing.contains(&lease.ticket));
            let all_leases = self.list_leases();
            let is_blocked = |lease: &Lease| all_leases.iter().any(|other| other.enclosing.contains(&lease.ticket));
            let running_count = held.iter().filter(|lease| !is_blocked(lease)).count();
            assert!(running_count <= slots as usize, "more holders than slots: {held:#?}");
            let active_count = held.iter().filter(|lease| !is_lender(lease)).count();
            assert!(waiting.is_empty() || active_count >= slots as usize, "a slot is free, yet {waiting:#?}");
            waiting.iter().take(1).for_each(|_| self.count("lease waited"));
        }
    }

    /// Only a holder's descendant may overtake an earlier call.
    fn check_grant_order(&self, granted: &Lease) {
        let leases = self.list_leases();
        let was_held = leases.iter().any(|lease| lease.ticket == granted.ticket && lease.is_held);
        let overtaken = leases
            .iter()
            .find(|lease| !lease.is_held && lease.ticket < granted.ticket && lease.limits == granted.limits);
        assert!(was_held || !granted.enclosing.is_empty() || overtaken.is_none(), "{granted:?} overtook {overtaken:?}");
    }

    /// No call of an active agent is taken under an exhausted budget, and each budget counts all that is spent below it.
    fn check_budgets(&self, request: &Request) {
        let lineage = self.lineage(request.asker.agent);
        if is_budget_request(request) || !lineage.first().is_some_and(|agent| agent.state == AgentState::Running) {
            return;
        }
        let scopes =
            lineage.iter().map(|agent| BudgetScope::Agent(agent.id)).chain(request.asker.run.map(BudgetScope::Run));
        for scope in scopes {
            let Some(Record::Budget { status, .. }) = self.live.get(&Key::Budget(scope)) else { continue };
            assert!(
                status.limit.max_tokens.is_none_or(|limit| status.spent_tokens < limit),
                "{request:?} passed {status:?}"
            );
            let is_in_scope = |agent: &&Arc<Agent>| {
                scope == BudgetScope::Run(agent.run)
                    || self.lineage(Some(agent.id)).iter().any(|ancestor| scope == BudgetScope::Agent(ancestor.id))
            };
            let count_tokens = |agent: &Arc<Agent>| match self.live.get(&Key::Progress(agent.id)) {
                Some(Record::Progress { progress, .. }) => progress.usage.map_or(0, |usage| usage.input_tokens),
                _ => 0,
            };
            assert_eq!(status.spent_tokens, self.agents().filter(is_in_scope).map(count_tokens).sum::<u64>());
        }
    }

    fn check_drop(&self, key: &Key) {
        if let Some(Record::Sent { to, message }) = self.live.get(key) {
            let has_ended = matches!(to, Address::Agent(agent) if self.lineage(Some(*agent))[0].state.has_ended());
            assert!(has_ended || self.messages_read.contains(&message.number), "nothing is lost: an unread message");
        }
    }

    fn agents(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.live.values().filter_map(|record| if let Record::Agent(agent) = record { Some(agent) } else { None })
    }

    pub fn ancestors_of_askers(&self) -> Vec<AgentId> {
        let asker =
            |record: &Record| if let Record::Posted { request, .. } = record { request.asker.agent } else { None };
        let lineages = self.live.values().filter_map(asker).map(|agent| self.lineage(Some(agent)));
        lineages.flat_map(|lineage| lineage.into_iter().skip(1).map(|agent| agent.id)).collect()
    }

    pub fn denials(&self) -> Vec<Arc<Denial>> {
        let denial =
            |record: &Record| if let Record::Denial(denial) = record { Some(Arc::clone(denial)) } else { None };
        self.live.values().filter_map(denial).collect()
    }

    fn check_allow(&self, request: &Request, decision: &Decision, at: Timestamp) {
        let input = decision.updated_input.as_ref().unwrap_or(&request.call.input);
        let (rule, lineage) = (rule(&input.text("command").unwrap()), self.lineage(request.asker.agent));
        let session = self.session_rules(request);
        let all_rules = || lineage.iter().map(|agent| &agent.spec.layers[0].rules).chain([&session]);
        let context = fmt::from_fn(|out| write!(out, "{decision:?} for {request:?} in {lineage:#?}"));

        assert!(
            request.deadline.is_none_or(|deadline| at < deadline) || request.posted_at == at,
            "allowed late: {context}"
        );
        assert!(all_rules().all(|rules| !rules.deny.contains(&rule)), "a deny rule was beaten: {context}");
        assert!(lineage.iter().all(|agent| self.mode(agent) != Mode::Plan), "plan mode was beaten: {context}");
        let is_described = all_rules().any(|rules| rules.deny.iter().any(|rule| rule == DESCRIPTION));
        let is_screened = self.screened.contains(&(request.ticket, input.clone()));
        assert!(!is_described || is_screened || decision.by == Decider::Person, "an unchecked description: {context}");

        let key = (request.ticket, input.clone());
        let may_be_person = self.hook_objections.contains(&key) && decision.by == Decider::Person;
        let is_hooked = self.hook_passes.contains(&key) || may_be_person || overruling(decision).is_some();
        assert!(!self.has_pre_tool_hooks || is_hooked, "allowed before the PreToolUse hooks: {context}");

        let must_ask = all_rules().any(|rules| rules.ask.contains(&rule));
        let was_given = self.approvals.contains(&(request.ticket, decision.by));
        let is_justified = match decision.by {
            Decider::Policy => !must_ask && self.rules_allow(&lineage, &session, &rule),
            Decider::Person => overruling(decision).map_or(was_given, |ticket| {
                let is_same =
                    |denial: &Arc<Denial>| denial.call == request.call && denial.agent_id == request.asker.agent;
                !self.spent.contains(&ticket) && self.overruled.get(&ticket).is_some_and(is_same)
            }),
            Decider::Hook => was_given && !(must_ask && decision.updated_input.is_some()),
            Decider::Classifier => was_given && !must_ask,
            Decider::Agent => {
                let approver: AgentId = decision.message.as_ref().unwrap().parse().unwrap();
                let place = lineage.iter().skip(1).position(|agent| agent.id == approver).map(|place| place + 1);
                let is_covered =
                    |place| grant_covers(&lineage[place..], &rule) || self.rules_allow(&lineage, &session, &rule);
                !must_ask && place.is_some_and(is_covered)
            }
            Decider::Timeout => false,
        };
        assert!(is_justified, "never open by accident: {context}");
    }

    /// The agent and its ancestors, nearest first.
    fn lineage(&self, agent: Option<AgentId>) -> Vec<Arc<Agent>> {
        let find = |id: Option<AgentId>| match self.live.get(&Key::Agent(id?)) {
            Some(Record::Agent(agent)) => Some(Arc::clone(agent)),
            _ => None,
        };
        std::iter::successors(find(agent), |agent| find(agent.parent)).collect()
    }

    /// The rules that every level of the tree has: the settings', and those taught for the run.
    fn session_rules(&self, request: &Request) -> RuleSet {
        let session = request.asker.run.map_or_else(|| Session::Guests(request.asker.dir.clone()), Session::Run);
        let mut rules = self.settings.clone();
        if let Some(Record::SessionRules { layer, .. }) = self.live.get(&Key::SessionRules(session)) {
            rules.allow.extend_from_slice(&layer.rules.allow);
            rules.deny.extend_from_slice(&layer.rules.deny);
        }
        rules
    }

    fn mode(&self, agent: &Agent) -> Mode {
        let changed = match self.live.get(&Key::Standing(Address::Agent(agent.id))) {
            Some(Record::Standing { standing, .. }) => standing.mode,
            _ => None,
        };
        changed.or(agent.spec.mode).unwrap_or(if agent.parent.is_some() { Mode::Bubble } else { Mode::Default })
    }

    /// A bubbling child has its parent's allow rules, and a spawned one never more than those.
    fn rules_allow(&self, lineage: &[Arc<Agent>], session: &RuleSet, rule: &String) -> bool {
        let Some((agent, above)) = lineage.split_first() else { return session.allow.contains(rule) };
        let own = session.allow.contains(rule) || agent.spec.layers[0].rules.allow.contains(rule);
        match self.mode(agent) {
            Mode::Bubble => self.rules_allow(above, session, rule),
            _ => own && (!agent.spawned || self.rules_allow(above, session, rule)),
        }
    }
}

fn is_budget_request(request: &Request) -> bool {
    request.call.tool == "Budget"
}

/// The denial whose overruling a decision names.
fn overruling(decision: &Decision) -> Option<Ticket> {
    decision.reason.strip_prefix("the person overruled the denial of ").map(|ticket| ticket.parse().unwrap())
}

fn grant_covers(lineage: &[Arc<Agent>], rule: &String) -> bool {
    lineage[0].spec.may_approve.contains(rule) && (!lineage[0].spawned || grant_covers(&lineage[1..], rule))
}
