//! Clients, and the state of each reply that they have not released. A client outlives its connections.

use std::collections::BTreeSet;
use std::sync::Arc;

use askup_protocol::record::Address;
use askup_protocol::{AgentId, ClientId, Decision, Digest, Reply, RunId, Ticket};
use foldhash::HashMap;

use super::QueuedPost;
use crate::machine::ConnId;

/// The state of one `seq`, until the client releases it.
pub enum ReplyState {
    Open(Ticket),
    Decided(Digest, Arc<Decision>),
    /// The stored reply to an operation that must not be carried out twice.
    Replied(Box<Reply>),
    /// The operation waits for a query. It goes on while the client is disconnected.
    Running,
    /// The operation waits for a condition. It is dropped when the client disconnects, since the client resends it.
    Parked(Box<Parked>),
}

pub struct Parked {
    pub condition: Condition,
    /// The agent that is blocked meanwhile.
    pub waiter: Option<AgentId>,
    /// With [`Condition::WithinBudget`], the call that is held back, if any.
    pub post: Option<QueuedPost>,
}

/// What a parked operation waits for.
#[derive(Clone, Debug)]
pub enum Condition {
    HasSlot(AgentId),
    MustStop(AgentId),
    Ended(AgentId),
    SubtreeEnded(AgentId),
    HasMessage(Address, Option<u32>),
    HasInterrupt(Address),
    WithinBudget(AgentId, RunId),
}

/// What must change for a [`Condition`] to become true.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// The agent's slot or state, or that of a descendant.
    Agent(AgentId),
    Mailbox(Address),
    Budgets(RunId),
}

impl Condition {
    fn topic(&self) -> Topic {
        match self {
            Self::HasSlot(agent) | Self::MustStop(agent) | Self::Ended(agent) | Self::SubtreeEnded(agent) => {
                Topic::Agent(*agent)
            }
            Self::HasMessage(address, _) | Self::HasInterrupt(address) => Topic::Mailbox(address.clone()),
            Self::WithinBudget(_, run) => Topic::Budgets(*run),
        }
    }
}

#[derive(Default)]
struct Client {
    conn: Option<ConnId>,
    /// The newest connection that it has had.
    latest_conn: Option<ConnId>,
    replies: HashMap<u64, ReplyState>,
    owned_agents: BTreeSet<AgentId>,
}

#[derive(Default)]
pub struct Clients {
    clients: HashMap<ClientId, Client>,
    /// In arrival order.
    parked: HashMap<Topic, Vec<(ClientId, u64)>>,
    /// Stored replies that are not sent yet, each with the requests whose new evaluation it waits for.
    delayed: HashMap<(ClientId, u64), Vec<Ticket>>,
}

impl Clients {
    pub fn get_conn(&self, client: ClientId) -> Option<ConnId> {
        self.clients.get(&client)?.conn
    }

    pub fn set_conn(&mut self, client: ClientId, conn: Option<ConnId>) {
        let entry = self.clients.entry(client).or_default();
        (entry.conn, entry.latest_conn) = (conn, conn.or(entry.latest_conn));
    }

    /// Returns whether the client has had a connection that is newer than `conn`.
    pub fn is_superseded(&self, client: ClientId, conn: ConnId) -> bool {
        self.clients.get(&client).is_some_and(|entry| entry.latest_conn > Some(conn))
    }

    pub fn list_ids(&self) -> BTreeSet<ClientId> {
        self.clients.keys().copied().collect()
    }

    pub fn get_reply(&self, client: ClientId, seq: u64) -> Option<&ReplyState> {
        self.clients.get(&client)?.replies.get(&seq)
    }

    pub fn count_replies(&self, client: ClientId) -> usize {
        self.clients.get(&client).map_or(0, |entry| entry.replies.len())
    }

    /// Returns the numbers that `filter` selects, in rising order.
    pub fn list_replies(&self, client: ClientId, filter: impl Fn(u64, &ReplyState) -> bool) -> Vec<u64> {
        let replies = self.clients.get(&client).into_iter().flat_map(|entry| &entry.replies);
        let mut numbers: Vec<u64> = replies.filter(|(seq, state)| filter(**seq, state)).map(|(seq, _)| *seq).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Returns the client's connection, if it has one.
    pub fn set_reply(&mut self, client: ClientId, seq: u64, state: ReplyState) -> Option<ConnId> {
        let entry = self.clients.entry(client).or_default();
        entry.replies.insert(seq, state);
        entry.conn
    }

    pub fn park(&mut self, client: ClientId, seq: u64, parked: Parked) {
        self.parked.entry(parked.condition.topic()).or_default().push((client, seq));
        self.set_reply(client, seq, ReplyState::Parked(Box::new(parked)));
    }

    pub fn delay_reply(&mut self, client: ClientId, seq: u64, tickets: Vec<Ticket>) {
        self.delayed.insert((client, seq), tickets);
    }

    pub fn take_delayed_reply(&mut self, client: ClientId, seq: u64) -> Option<Vec<Ticket>> {
        self.delayed.remove(&(client, seq))
    }

    pub fn list_parked(&self, topic: &Topic) -> Vec<(ClientId, u64)> {
        self.parked.get(topic).cloned().unwrap_or_default()
    }

    pub fn remove_reply(&mut self, client: ClientId, seq: u64) -> Option<ReplyState> {
        let state = self.clients.get_mut(&client)?.replies.remove(&seq)?;
        if let ReplyState::Parked(parked) = &state
            && let topic = parked.condition.topic()
            && let Some(operations) = self.parked.get_mut(&topic)
        {
            operations.retain(|other| *other != (client, seq));
            if operations.is_empty() {
                self.parked.remove(&topic);
            }
        }
        Some(state)
    }

    pub fn list_owned_agents(&self, client: ClientId) -> Vec<AgentId> {
        self.clients.get(&client).into_iter().flat_map(|entry| &entry.owned_agents).copied().collect()
    }

    pub fn add_owned_agent(&mut self, client: ClientId, agent: AgentId) {
        self.clients.entry(client).or_default().owned_agents.insert(agent);
    }

    pub fn remove_owned_agent(&mut self, client: ClientId, agent: AgentId) {
        if let Some(entry) = self.clients.get_mut(&client) {
            entry.owned_agents.remove(&agent);
        }
        self.remove_if_unused(client);
    }

    pub fn remove_if_unused(&mut self, client: ClientId) {
        let is_unused =
            |entry: &Client| entry.conn.is_none() && entry.replies.is_empty() && entry.owned_agents.is_empty();
        if self.clients.get(&client).is_some_and(is_unused) {
            self.clients.remove(&client);
        }
    }
}
