//! Answers from people and from ancestors.
//!
//! An answer selects its requests at once. It then waits until they are evaluated under the current policy, checks its
//! edit, saves its rules, and decides all of them in one batch of records.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use askup_protocol::{
    Answer, Behavior, Code, Decider, Decision, Fault, Input, Loss, Outcome, Reply, Response, Ruling, Selector, Teach,
    Ticket, Update, limits,
};
use foldhash::{HashMap, HashSet, HashSetExt};

use super::Join;
use super::edits::{CheckedEdit, EditVerdict};
use super::operations::{Invocation, Step};
use super::rules::RuleUpdate;
use crate::group;
use crate::machine::principal::Principal;
use crate::machine::state::OpenRequest;
use crate::machine::{Machine, check_size, refuse};

const NOT_A_DESCENDANT: &str = "an agent can answer only the requests of agents below it";

struct PendingAnswer {
    invocation: Invocation,
    response: Response,
    outcome: Outcome,
    /// The edited input for each directory whose requests do not take the response's as it is.
    relocated_inputs: BTreeMap<PathBuf, Input>,
    edits: HashMap<Ticket, Result<CheckedEdit, Fault>>,
    /// Set once the rules are saved. The answer's requests are then reserved for it.
    saved: Option<SavedRules>,
}

#[derive(Default)]
struct SavedRules {
    updates: Vec<RuleUpdate>,
    rules_by_ticket: HashMap<Ticket, Vec<String>>,
    /// The other requests that were open before the rules were saved.
    other_tickets: Vec<Ticket>,
}

impl Machine {
    pub(super) fn start_answer(&mut self, invocation: &Invocation, answer: Answer) -> Result<Step, Fault> {
        let Answer { select, response } = answer;
        check_response(&response)?;
        let mut outcome = Outcome::default();
        let tickets = self.select_requests(invocation.principal, &select, &mut outcome)?;
        let selected = tickets.iter().filter_map(|ticket| self.requests.get(*ticket));
        let selected = selected.map(|open| (open.group, open.request.asker.dir.as_path()));
        let relocated_inputs = response.input.as_ref().map(|input| group::relocate_edit(input, selected));
        let relocated_inputs = relocated_inputs.transpose()?.unwrap_or_default();
        if response.behavior == Behavior::Allow {
            let has_timed_out =
                |ticket: &Ticket| self.requests.get(*ticket).is_some_and(|open| open.evaluation.has_timed_out);
            let timed_out: Vec<Ticket> = tickets.iter().copied().filter(has_timed_out).collect();
            self.start_reevaluation(timed_out);
        }
        let (invocation, edits) = (invocation.clone(), HashMap::default());
        let answer = PendingAnswer { invocation, response, outcome, relocated_inputs, edits, saved: None };
        self.defer(|machine| machine.continue_answer(answer, tickets));
        Ok(Step::Pending)
    }

    fn continue_answer(&mut self, answer: PendingAnswer, tickets: Vec<Ticket>) {
        let is_blocked: fn(&OpenRequest) -> bool = match (answer.response.behavior, answer.saved.is_some()) {
            (Behavior::Allow, false) => |open| open.is_unchecked() || open.reservation.is_some(),
            (Behavior::Allow, true) => OpenRequest::is_unchecked,
            (Behavior::Deny, false) => |open| open.reservation.is_some(),
            (Behavior::Deny, true) => |_| false,
        };
        self.wait_for_requests(tickets, is_blocked, |machine, tickets| machine.check_answer_edits(answer, tickets));
    }

    fn check_answer_edits(&mut self, mut answer: PendingAnswer, tickets: Vec<Ticket>) {
        let mut unchecked: Vec<(Ticket, Input)> = Vec::new();
        for (ticket, input) in
            answer.response.input.iter().flat_map(|input| tickets.iter().map(move |ticket| (*ticket, input)))
        {
            let is_checked =
                |edit: &Result<CheckedEdit, Fault>| edit.iter().all(|edit| self.is_edit_current(ticket, edit));
            if !answer.edits.get(&ticket).is_some_and(is_checked)
                && let Some(open) = self.requests.get(ticket)
            {
                unchecked.push((ticket, answer.relocated_inputs.get(&open.request.asker.dir).unwrap_or(input).clone()));
            }
        }
        if unchecked.is_empty() {
            return self.weigh_answer(answer, tickets);
        }
        let join = Join::new(self, unchecked.len(), |machine, edits| {
            answer.edits.extend(edits);
            machine.continue_answer(answer, tickets);
        });
        for (ticket, input) in unchecked {
            let join = join.share();
            self.check_edit(ticket, input, move |machine, edit| join.complete(machine, [(ticket, edit)]));
        }
    }

    fn weigh_answer(&mut self, mut answer: PendingAnswer, tickets: Vec<Ticket>) {
        let PendingAnswer { invocation, response, outcome, edits, saved, .. } = &mut answer;
        let mut claims: Vec<(Ticket, Arc<Decision>)> = Vec::with_capacity(tickets.len());
        // Only a grant, an edit or a mode has to be weighed against each request.
        let is_uniform =
            invocation.principal == Principal::Person && response.input.is_none() && response.mode.is_none();
        for ticket in tickets {
            let Some(open) = self.requests.get(ticket) else {
                outcome.lost.push((ticket, self.history.get_loss(ticket)));
                continue;
            };
            let decision = match claims.first().filter(|_| is_uniform) {
                _ if open.evaluation.has_timed_out && response.behavior == Behavior::Allow => refuse(
                    Code::Limit,
                    format!("it cannot be checked against the deny rules: {}", open.verdict().reason),
                ),
                Some((_, decision)) => Ok(Arc::clone(decision)),
                None => self.build_decision(invocation.principal, open, response, edits.get(&ticket)).map(Arc::new),
            };
            match decision {
                Ok(decision) => claims.push((ticket, decision)),
                Err(fault) => {
                    outcome.lost.push((ticket, Loss::NotPermitted(fault.message)));
                    saved.iter().for_each(|_| self.set_reservation(ticket, None));
                }
            }
        }
        match response.teach.clone().filter(|_| saved.is_none()) {
            Some(teach) => self.save_answer_rules(answer, &teach, &claims),
            None => self.finish_answer(answer, claims),
        }
    }

    /// Saves the rules before anything is decided, so that an answer whose rules cannot be saved changes nothing.
    fn save_answer_rules(&mut self, mut answer: PendingAnswer, teach: &Teach, claims: &[(Ticket, Arc<Decision>)]) {
        let behavior = answer.response.behavior;
        let ruling = if behavior == Behavior::Allow { Ruling::Allow } else { Ruling::Deny };
        let (mut saved, mut rules_by_project) = (SavedRules::default(), BTreeMap::<_, Vec<String>>::new());
        for (ticket, _) in claims.iter().filter(|(_, decision)| decision.by == Decider::Person) {
            let Some(open) = self.requests.get(*ticket) else { continue };
            // The suggestions were made for the original input, which an edit has just rejected.
            let suggested = if answer.response.input.is_none() { &open.verdict().suggestions[..] } else { &[] };
            let rules = teach.rules.as_deref().unwrap_or(suggested).to_vec();
            if rules.is_empty() {
                let warning = format!("no rule was saved for {ticket}, as none that is safe to save would cover it");
                answer.outcome.warnings.push(warning);
                continue;
            }
            let empty = Update::AddRules { ruling, rules: Vec::new(), to: teach.to };
            let RuleUpdate { session, dir, .. } = RuleUpdate::new(&open.request.asker, &open.evaluation.context, empty);
            rules_by_project.entry((session, dir)).or_default().extend(rules.iter().cloned());
            saved.rules_by_ticket.insert(*ticket, rules);
        }
        let updates = rules_by_project.into_iter().map(|((session, dir), mut rules)| {
            rules.sort_unstable();
            rules.dedup();
            RuleUpdate { session, dir, update: Update::AddRules { ruling, rules, to: teach.to } }
        });
        let tickets: Vec<Ticket> = claims.iter().map(|(ticket, _)| *ticket).collect();
        tickets.iter().for_each(|ticket| self.set_reservation(*ticket, Some(behavior)));
        let others = self.requests.iter().filter(|open| open.reservation.is_none());
        saved.other_tickets = others.map(|open| open.request.ticket).collect();
        self.save_updates(updates.collect(), |machine, result| match result {
            Ok(updates) => {
                answer.saved = Some(SavedRules { updates, ..saved });
                machine.continue_answer(answer, tickets);
            }
            Err(fault) => {
                tickets.into_iter().for_each(|ticket| machine.set_reservation(ticket, None));
                machine.resume_operation(&answer.invocation, Err(fault));
            }
        });
    }

    fn finish_answer(&mut self, answer: PendingAnswer, claims: Vec<(Ticket, Arc<Decision>)>) {
        let PendingAnswer { invocation, mut outcome, edits, saved, .. } = answer;
        let SavedRules { updates, mut rules_by_ticket, other_tickets } = saved.unwrap_or_default();
        for (ticket, mut decision) in claims {
            if let Some(rules) = rules_by_ticket.remove(&ticket) {
                Arc::make_mut(&mut decision).saved = rules;
            }
            let edit = edits.get(&ticket).and_then(|edit| Some(&*edit.as_ref().ok()?.evaluation));
            match self.decide_edited_request(ticket, decision, edit) {
                Some(decision) if matches!(decision.by, Decider::Person | Decider::Agent) => outcome.won.push(ticket),
                _ => outcome.lost.push((ticket, self.history.get_loss(ticket))),
            }
        }
        self.apply_session_updates(&updates);
        outcome.saved = updates.iter().flat_map(RuleUpdate::added_rules).cloned().collect();
        outcome.saved.sort_unstable();
        outcome.saved.dedup();
        let affected = if updates.is_empty() { Vec::new() } else { other_tickets };
        self.resume_operation(&invocation, Ok(Step::Stored(Reply::Outcome(outcome), affected)));
    }

    /// Returns the pending tickets that `select` names and `principal` can see. The others go into `outcome` as lost.
    fn select_requests(
        &self,
        principal: Principal,
        select: &Selector,
        outcome: &mut Outcome,
    ) -> Result<Vec<Ticket>, Fault> {
        let named: Vec<_> = match select {
            Selector::Tickets(tickets) => tickets.iter().map(|ticket| (*ticket, None)).collect(),
            Selector::Shown(tickets) => tickets.iter().map(|(ticket, digest)| (*ticket, Some(*digest))).collect(),
            Selector::All => return self.select_matching(principal, |_| true),
            Selector::Agent(name) => return self.select_matching(principal, |open| open.request.asker.name == *name),
            Selector::Group(prefix) => {
                let shown = self.requests.iter().filter(|open| open.is_shown);
                let group = group::find_by_prefix(prefix, shown.map(|open| open.group))?;
                return self.select_matching(principal, |open| open.group == group);
            }
        };
        let (mut tickets, mut seen) = (Vec::with_capacity(named.len()), HashSet::with_capacity(named.len()));
        for (ticket, digest) in named.into_iter().filter(|(ticket, _)| seen.insert(*ticket)) {
            let loss = match self.requests.get(ticket).filter(|open| open.is_shown) {
                None => self.history.get_loss(ticket),
                Some(open) if !self.agents.is_visible(principal, open.request.asker.agent) => {
                    Loss::NotPermitted(NOT_A_DESCENDANT.into())
                }
                Some(open) if digest.is_some_and(|digest| digest != open.digest) => {
                    Loss::NotPermitted("the ticket stands for another call than the one that was shown".into())
                }
                Some(_) => {
                    tickets.push(ticket);
                    continue;
                }
            };
            outcome.lost.push((ticket, loss));
        }
        Ok(tickets)
    }

    fn select_matching(
        &self,
        principal: Principal,
        filter: impl Fn(&OpenRequest) -> bool,
    ) -> Result<Vec<Ticket>, Fault> {
        let mut matching = self.requests.iter().filter(|open| open.is_shown && filter(open)).peekable();
        let has_match = matching.peek().is_some();
        let visible = matching.filter(|open| self.agents.is_visible(principal, open.request.asker.agent));
        let tickets: Vec<Ticket> = visible.map(|open| open.request.ticket).collect();
        if has_match && tickets.is_empty() { refuse(Code::NotPermitted, NOT_A_DESCENDANT) } else { Ok(tickets) }
    }

    /// Returns the decision that `response` makes of a request, if `principal` may make it.
    fn build_decision(
        &self,
        principal: Principal,
        open: &OpenRequest,
        response: &Response,
        edit: Option<&Result<CheckedEdit, Fault>>,
    ) -> Result<Decision, Fault> {
        let edit = edit.map(|edit| edit.as_ref().map_err(Fault::clone)).transpose()?;
        let (edit_verdict, is_allow) = (edit.map(CheckedEdit::get_verdict), response.behavior == Behavior::Allow);
        let verb = if is_allow { "approved" } else { "denied" };
        let (by, reason) = match (principal.agent().map(|agent| self.agents.get(agent)).transpose()?, &response.via) {
            (Some(agent), _) if is_allow => {
                (Decider::Agent, format!("approved by agent {} within its grant", agent.asker.name))
            }
            (Some(agent), _) => (Decider::Agent, format!("denied by agent {}", agent.asker.name)),
            (None, Some(via)) => (Decider::Person, format!("{verb} by the person, through {via}")),
            (None, None) => (Decider::Person, format!("{verb} by the person")),
        };
        if let Some(agent) = principal.agent().filter(|_| is_allow) {
            if open.is_person_only() {
                return refuse(Code::NotPermitted, "an ask rule or a safety check wants a person for this request");
            }
            let is_edit_covered = match edit.zip(edit_verdict.as_ref()) {
                Some((edit, EditVerdict::Permitted)) => self.is_covered_by_grant(agent, &edit.evaluation),
                Some((_, EditVerdict::NeedsPerson(_) | EditVerdict::Unscreened(_))) => false,
                Some((_, EditVerdict::Denied(_))) | None => true,
            };
            if !is_edit_covered || !self.is_covered_by_grant(agent, &open.evaluation) {
                return refuse(
                    Code::NotPermitted,
                    "this agent's grant (may_approve) does not cover all of the request",
                );
            }
        }
        if let Some(EditVerdict::Denied(decision)) = edit_verdict {
            return Ok(decision);
        }
        if let Some(mode) = response.mode {
            self.check_mode(&open.request.asker, open.evaluation.judge.as_deref(), true, mode)?;
        }
        Ok(Decision {
            updated_input: edit.map(|edit| edit.input.clone()),
            message: response.message.clone(),
            stop: response.stop,
            mode: response.mode,
            ..Decision::new(response.behavior, by, reason)
        })
    }

    pub(super) fn pass_up(&mut self, principal: Principal, select: &Selector) -> Result<Outcome, Fault> {
        let mut outcome = Outcome::default();
        for ticket in self.select_requests(principal, select, &mut outcome)? {
            if self.requests.get(ticket).is_some_and(|open| open.holder == principal.agent()) {
                self.escalate_request(ticket, "passed it up");
                outcome.won.push(ticket);
            } else if matches!(select, Selector::Tickets(_) | Selector::Shown(_)) {
                outcome.lost.push((ticket, Loss::NotPermitted("this agent does not hold the request".into())));
            }
        }
        Ok(outcome)
    }

    pub(super) fn mark_opened(&mut self, tickets: &[Ticket]) {
        for ticket in tickets {
            if let Some(open) = self.requests.get_mut(*ticket).filter(|open| open.is_shown && !open.is_opened) {
                open.is_opened = true;
                self.record_route(*ticket, "opened by the person".into());
            }
        }
    }
}

fn check_response(response: &Response) -> Result<(), Fault> {
    check_size("the message", response.message.as_ref().map_or(0, String::len), limits::MESSAGE_BYTES)?;
    check_size("the front end's name", response.via.as_ref().map_or(0, String::len), limits::NAME_BYTES)?;
    match (response.behavior, &response.input) {
        (Behavior::Deny, Some(_)) => refuse(Code::Invalid, "a deny cannot carry edited input"),
        (Behavior::Allow, _) if response.stop => refuse(Code::Invalid, "only a deny can stop an agent"),
        _ => Ok(()),
    }
}
