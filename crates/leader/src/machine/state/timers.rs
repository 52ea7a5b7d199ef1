use std::collections::BTreeSet;

use askup_protocol::record::Session;
use askup_protocol::{AgentId, ClientId, Ticket, Timestamp};
use foldhash::HashMap;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    RequestDeadline(Ticket),
    /// The request's holder has not answered within the escalation timeout.
    Escalation(Ticket),
    /// The client has not reconnected within the reconnect timeout.
    Reconnect(ClientId),
    /// The client will never collect its replies.
    ForgetClient(ClientId),
    /// The client that owns the agent is not connected.
    CheckOwner(AgentId),
    SessionEnd(Session),
    /// The guest with this name has not connected for a whole session.
    GuestExpiry(String),
    /// Watchers have not been told of the agent's latest change.
    AnnounceAgent(AgentId),
    /// The reply to this operation waits no longer for requests to be evaluated again.
    Reply(ClientId, u64),
}

/// Each timer has at most one deadline.
#[derive(Default)]
pub struct Timers {
    queue: BTreeSet<(Timestamp, Timer)>,
    deadlines: HashMap<Timer, Timestamp>,
}

impl Timers {
    pub fn set(&mut self, timer: Timer, deadline: Timestamp) {
        self.cancel(timer.clone());
        self.deadlines.insert(timer.clone(), deadline);
        self.queue.insert((deadline, timer));
    }

    /// Returns whether `timer` was set.
    pub fn cancel(&mut self, timer: Timer) -> bool {
        self.deadlines.remove(&timer).is_some_and(|deadline| self.queue.remove(&(deadline, timer)))
    }

    pub fn is_set(&self, timer: &Timer) -> bool {
        self.deadlines.contains_key(timer)
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.queue.first().map(|(deadline, _)| *deadline)
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<Timer> {
        self.next_deadline().filter(|deadline| *deadline <= now)?;
        let (_, timer) = self.queue.pop_first()?;
        self.deadlines.remove(&timer);
        Some(timer)
    }
}
