//! The latest requests that ended: for front ends, and to tell the loser of a race who won.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use askup_protocol::record::Request;
use askup_protocol::{Decision, Loss, Settled, Ticket, Timestamp};

const MAX_ENTRIES: usize = 200;
const MAX_ENTRY_BYTES: usize = 32 << 20;
const MAX_OUTCOMES: usize = 16_384;

#[derive(Default)]
pub struct History {
    entries: VecDeque<HistoryEntry>,
    byte_count: usize,
    /// Tickets mostly rise, so a tree touches only its two ends where a hash table would touch all its memory.
    outcomes: BTreeMap<Ticket, Arc<Loss>>,
    outcome_order: VecDeque<Ticket>,
    latest_decision: Option<Arc<Decision>>,
    latest_outcome: Option<Arc<Loss>>,
}

pub struct HistoryEntry {
    pub request: Arc<Request>,
    /// `None` if the request was withdrawn.
    pub decision: Option<Arc<Decision>>,
    pub was_shown: bool,
    pub ended_at: Timestamp,
}

impl HistoryEntry {
    pub fn to_settled(&self) -> Arc<Settled> {
        let Self { request, decision, was_shown, ended_at } = self;
        Arc::new(Settled {
            ticket: request.ticket,
            agent: request.asker.name.clone(),
            run: request.asker.run,
            call: request.call.clone(),
            decision: decision.clone(),
            forwarded: *was_shown,
            posted_at: request.posted_at,
            at: *ended_at,
        })
    }

    fn count_bytes(&self) -> usize {
        let decision_bytes = self.decision.as_ref().map_or(0, |decision| {
            decision.updated_input.as_ref().map_or(0, |input| input.as_str().len())
                + decision.message.as_ref().map_or(0, String::len)
        });
        self.request.call.input.as_str().len() + decision_bytes
    }
}

impl History {
    pub fn get_loss(&self, ticket: Ticket) -> Loss {
        self.outcomes.get(&ticket).map_or(Loss::NotPending, |loss| Loss::clone(loss))
    }

    /// Returns the previous decision if it is equal, so that a bulk answer keeps its decision once.
    pub fn intern_decision(&mut self, decision: Arc<Decision>) -> Arc<Decision> {
        let equal = self.latest_decision.take().filter(|latest| *latest == decision);
        Arc::clone(self.latest_decision.insert(equal.unwrap_or(decision)))
    }

    pub fn insert_outcome(&mut self, ticket: Ticket, decision: Option<&Decision>) {
        let describes = |loss: &Loss, decision: &Decision| {
            matches!(loss, Loss::Decided { behavior, by, reason }
                if (behavior, by, reason) == (&decision.behavior, &decision.by, &decision.reason))
        };
        let loss = match (self.latest_outcome.take(), decision) {
            (Some(latest), Some(decision)) if describes(&latest, decision) => latest,
            (_, Some(Decision { behavior, by, reason, .. })) => {
                Arc::new(Loss::Decided { behavior: *behavior, by: *by, reason: reason.clone() })
            }
            (_, None) => Arc::new(Loss::Withdrawn),
        };
        self.outcomes.insert(ticket, Arc::clone(self.latest_outcome.insert(loss)));
        self.outcome_order.push_back(ticket);
        if self.outcome_order.len() > MAX_OUTCOMES
            && let Some(oldest) = self.outcome_order.pop_front()
        {
            self.outcomes.remove(&oldest);
        }
    }

    pub fn push(&mut self, entry: HistoryEntry) {
        // Nobody can have raced for a request that was never shown.
        if entry.was_shown {
            self.insert_outcome(entry.request.ticket, entry.decision.as_deref());
        }
        self.byte_count += entry.count_bytes();
        self.entries.push_back(entry);
        while (self.entries.len() > MAX_ENTRIES || self.byte_count > MAX_ENTRY_BYTES)
            && let Some(oldest) = self.entries.pop_front()
        {
            self.byte_count -= oldest.count_bytes();
        }
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &HistoryEntry> {
        self.entries.iter()
    }
}
