use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use askup_protocol::record::{Key, ModelCall, Record, Request};
use askup_protocol::{AgentId, Decider, Decision, Ticket, Timestamp};
use askup_terms::{Call, Context, Input, Ruling};
use foldhash::{HashMap, HashSet};

use crate::relocation::Relocation;

/// One request's whole story.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub request: Arc<Request>,
    pub context: Arc<Context>,
    /// The policy's verdict when the request was posted, and its reason.
    pub ruling: Ruling,
    pub reason: String,
    pub steps: Vec<Step>,
    /// It reached the inbox.
    pub forwarded: bool,
    /// `None` while it is pending.
    pub ending: Option<(Timestamp, Ending)>,
    /// Rises in the order of posting, within one reading.
    pub(crate) order: u64,
    /// For a spawn read forwards, whether its agent's sandbox would hold the child.
    confined: bool,
    /// Known only when it is read forwards.
    relocation: Option<Arc<Relocation>>,
}

/// What a hook, the classifier, an ancestor or a person did with a request short of deciding it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub at: Timestamp,
    pub text: String,
    pub model_call: Option<ModelCall>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Decided(Arc<Decision>),
    Withdrawn(String),
}

impl Entry {
    pub fn decision(&self) -> Option<&Decision> {
        match &self.ending {
            Some((_, Ending::Decided(decision))) => Some(decision),
            _ => None,
        }
    }

    /// Whoever edited a call did not allow it as it was either.
    pub fn was_refused(&self) -> bool {
        let is_edit = |input: &Input| *input != self.request.call.input;
        self.decision()
            .is_some_and(|decision| !decision.is_allow() || decision.updated_input.as_ref().is_some_and(is_edit))
    }

    pub fn refused_by_person(&self) -> bool {
        self.was_refused() && self.decision().is_some_and(|decision| decision.by == Decider::Person)
    }

    /// Why it ended as it did, or why it is waiting.
    pub fn last_reason(&self) -> &str {
        match &self.ending {
            Some((_, Ending::Decided(decision))) => &decision.reason,
            Some((_, Ending::Withdrawn(why))) => why,
            None => &self.reason,
        }
    }

    /// Returns the context in which to judge it again.
    pub(crate) fn relocate_context(&self) -> Arc<Context> {
        self.relocation
            .as_ref()
            .map_or_else(|| self.context.clone(), |relocation| relocation.relocate_context(&self.context))
    }

    /// Returns the call to judge in that context.
    pub(crate) fn relocate_call(&self) -> Cow<'_, Call> {
        let call = &self.request.call;
        self.relocation.as_ref().map_or(Cow::Borrowed(call), |relocation| Cow::Owned(relocation.relocate_call(call)))
    }

    /// For a spawn, the shell call that it was also judged as.
    pub(crate) fn spawned_command(&self) -> Option<Call> {
        let (call, _) = self.request.spawn.as_ref()?.as_command(self.confined)?;
        Some(self.relocation.as_ref().map(|relocation| relocation.relocate_call(&call)).unwrap_or(call))
    }

    /// About how much memory it takes.
    pub(crate) fn rough_size(&self) -> usize {
        1024 + self.request.call.input.as_str().len()
    }

    /// How long its agent waited, or has waited so far.
    pub fn waited(&self) -> Duration {
        self.ending.as_ref().map_or_else(Timestamp::now, |(at, _)| *at).since(self.request.posted_at)
    }
}

/// The request that a record is about.
pub(crate) fn ticket_of(record: &Record) -> Option<Ticket> {
    match record {
        Record::Posted { request, .. } => Some(request.ticket),
        Record::Routed(route) => Some(route.ticket),
        Record::Noted { ticket, .. } | Record::Decided { ticket, .. } | Record::Withdrawn { ticket, .. } => {
            Some(*ticket)
        }
        _ => None,
    }
}

/// Joins records, given in order, into entries. It holds only the requests that are open.
#[derive(Default)]
pub(crate) struct Joiner {
    pub open: HashMap<Ticket, Entry>,
    pub posted: u64,
    confining: HashSet<AgentId>,
    relocations: HashMap<AgentId, Arc<Relocation>>,
}

impl Joiner {
    /// Returns the entry that this record ends.
    pub fn apply(&mut self, record: Record) -> Option<Entry> {
        let (ticket, ending) = match record {
            Record::Posted { request, context, ruling, reason } => {
                let (steps, order) = (Vec::new(), self.posted);
                self.posted += 1;
                let confined =
                    request.spawn.is_some() && request.asker.agent.is_some_and(|agent| self.confining.contains(&agent));
                let relocation = request.asker.agent.and_then(|agent| self.relocations.get(&agent).cloned());
                let (forwarded, ending) = (false, None);
                let entry =
                    Entry { request, context, ruling, reason, steps, forwarded, ending, order, confined, relocation };
                self.open.entry(entry.request.ticket).or_insert(entry);
                return None;
            }
            Record::Agent(agent) => {
                match agent.spec.launch.confines_spawns() && !agent.state.has_ended() {
                    true => self.confining.insert(agent.id),
                    false => self.confining.remove(&agent.id),
                };
                let inherited = agent.parent.and_then(|parent| self.relocations.get(&parent));
                self.relocations.extend(Relocation::find(&agent, inherited).map(|relocation| (agent.id, relocation)));
                return None;
            }
            Record::Dropped(keys) => {
                for key in keys {
                    if let Key::Agent(agent) = key {
                        self.relocations.remove(&agent);
                    }
                }
                return None;
            }
            Record::Noted { ticket, at, text, model_call } => {
                self.open.get_mut(&ticket)?.steps.push(Step { at, text, model_call });
                return None;
            }
            Record::Routed(route) => {
                let entry = self.open.get_mut(&route.ticket)?;
                entry.forwarded = true;
                entry.steps.push(Step { at: route.at, text: route.why, model_call: None });
                return None;
            }
            Record::Decided { ticket, decision, at, .. } => (ticket, (at, Ending::Decided(decision))),
            Record::Withdrawn { ticket, at, why } => (ticket, (at, Ending::Withdrawn(why))),
            _ => return None,
        };
        Some(Entry { ending: Some(ending), ..self.open.remove(&ticket)? })
    }

    /// Whether `record` is about a request whose posting this joiner has not seen.
    pub fn is_orphan(&self, record: &Record) -> bool {
        !matches!(record, Record::Posted { .. })
            && ticket_of(record).is_some_and(|ticket| !self.open.contains_key(&ticket))
    }

    /// The open requests, oldest first.
    pub fn pending(&self) -> Vec<Entry> {
        let mut pending: Vec<_> = self.open.values().cloned().collect();
        pending.sort_unstable_by_key(|entry| entry.order);
        pending
    }
}
