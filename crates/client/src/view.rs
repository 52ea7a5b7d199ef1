//! The one fold of the leader's events into state.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use askup_protocol::{AgentId, AgentInfo, Decision, Denial, Event, Pending, Settled, Snapshot, Ticket};

/// The pending requests, agents and problems that a watcher knows of.
///
/// After [`Event::Disconnected`] it keeps its last state, and the next snapshot is reported as the difference from it.
#[derive(Clone, Debug, Default)]
pub struct View {
    pending: BTreeMap<Ticket, Arc<Pending>>,
    agents: BTreeMap<AgentId, Arc<AgentInfo>>,
    problems: Vec<String>,
    is_connected: bool,
}

/// One difference that an event made to a [`View`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Arrived(Arc<Pending>),
    /// A listed request has a new holder, reason or note.
    Updated {
        previous: Arc<Pending>,
        request: Arc<Pending>,
    },
    /// `decision` is `None` if the request was withdrawn, or was closed while the leader was unreachable.
    Closed {
        request: Arc<Pending>,
        decision: Option<Arc<Decision>>,
    },
    /// `previous` is `None` for a new agent.
    Agent {
        previous: Option<Arc<AgentInfo>>,
        agent: Arc<AgentInfo>,
    },
    AgentForgotten(Arc<AgentInfo>),
    /// The list of problems differs. `added` holds those that it did not have before.
    Problems {
        added: Vec<String>,
    },
    Denied(Arc<Denial>),
    Settled(Arc<Settled>),
    /// The last change of every snapshot.
    Connected,
    Disconnected,
}

impl View {
    /// Applies `event`, and returns the changes in order. An event that repeats the current state returns none.
    pub fn apply(&mut self, event: Event) -> Vec<Change> {
        let mut changes = Vec::new();
        match event {
            Event::Snapshot(snapshot) => self.apply_snapshot(snapshot, &mut changes),
            Event::Pending(request) => self.insert_request(request, &mut changes),
            Event::Closed { ticket, decision } => {
                changes.extend(self.pending.remove(&ticket).map(|request| Change::Closed { request, decision }));
            }
            Event::Agent(agent) => changes.extend(self.insert_agent(agent)),
            Event::AgentForgotten(id) => changes.extend(self.agents.remove(&id).map(Change::AgentForgotten)),
            Event::Problems(problems) => changes.extend(self.replace_problems(problems)),
            Event::Denied(denial) => changes.push(Change::Denied(denial)),
            Event::Settled(settled) => changes.push(Change::Settled(settled)),
            Event::Disconnected => {
                self.is_connected = false;
                changes.push(Change::Disconnected);
            }
        }
        changes
    }

    pub fn pending(&self) -> &BTreeMap<Ticket, Arc<Pending>> {
        &self.pending
    }

    /// Ids increase, so a parent precedes its children.
    pub fn agents(&self) -> &BTreeMap<AgentId, Arc<AgentInfo>> {
        &self.agents
    }

    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// False before the first snapshot and after [`Event::Disconnected`].
    pub fn is_connected(&self) -> bool {
        self.is_connected
    }

    /// Whether a request is pending or an agent has not ended.
    pub fn is_busy(&self) -> bool {
        !self.pending.is_empty() || self.agents.values().any(|agent| !agent.state.has_ended())
    }

    /// Returns the events that turn the requests and agents of `earlier` into those of this view.
    pub fn diff_since(&self, earlier: &Self) -> Vec<Event> {
        let (pending, agents) = (self.pending.values().cloned().collect(), self.agents.values().cloned().collect());
        let snapshot = Snapshot { pending, agents, problems: earlier.problems.clone() };
        let to_event = |change| match change {
            Change::Arrived(request) | Change::Updated { request, .. } => Some(Event::Pending(request)),
            Change::Closed { request, decision } => Some(Event::Closed { ticket: request.ticket, decision }),
            Change::Agent { agent, .. } => Some(Event::Agent(agent)),
            Change::AgentForgotten(agent) => Some(Event::AgentForgotten(agent.id)),
            _ => None,
        };
        earlier.clone().apply(Event::Snapshot(snapshot)).into_iter().filter_map(to_event).collect()
    }

    fn apply_snapshot(&mut self, snapshot: Snapshot, changes: &mut Vec<Change>) {
        let tickets: HashSet<Ticket> = snapshot.pending.iter().map(|request| request.ticket).collect();
        let closed = self.pending.extract_if(.., |ticket, _| !tickets.contains(ticket));
        changes.extend(closed.map(|(_, request)| Change::Closed { request, decision: None }));

        let agent_ids: HashSet<AgentId> = snapshot.agents.iter().map(|agent| agent.id).collect();
        let forgotten = self.agents.extract_if(.., |id, _| !agent_ids.contains(id));
        changes.extend(forgotten.map(|(_, agent)| Change::AgentForgotten(agent)));

        changes.extend(snapshot.agents.into_iter().filter_map(|agent| self.insert_agent(agent)));
        for request in snapshot.pending {
            self.insert_request(request, changes);
        }
        changes.extend(self.replace_problems(snapshot.problems));
        self.is_connected = true;
        changes.push(Change::Connected);
    }

    fn insert_request(&mut self, request: Arc<Pending>, changes: &mut Vec<Change>) {
        // A leader with a new mailbox reissues tickets, so an equal ticket does not imply the same request.
        let get_identity = |request: &Pending| (request.digest, request.group, request.posted_at, request.agent_id);
        match self.pending.get(&request.ticket).cloned() {
            Some(previous) if previous == request => return,
            Some(previous) if get_identity(&previous) == get_identity(&request) => {
                changes.push(Change::Updated { previous, request: Arc::clone(&request) });
            }
            previous => {
                changes.extend(previous.map(|request| Change::Closed { request, decision: None }));
                changes.push(Change::Arrived(Arc::clone(&request)));
            }
        }
        self.pending.insert(request.ticket, request);
    }

    fn insert_agent(&mut self, agent: Arc<AgentInfo>) -> Option<Change> {
        let previous = self.agents.insert(agent.id, Arc::clone(&agent));
        (previous.as_ref() != Some(&agent)).then_some(Change::Agent { previous, agent })
    }

    fn replace_problems(&mut self, problems: Vec<String>) -> Option<Change> {
        let previous = std::mem::replace(&mut self.problems, problems);
        let added = self.problems.iter().filter(|problem| !previous.contains(problem)).cloned().collect();
        (previous != self.problems).then_some(Change::Problems { added })
    }
}
