//! The machine's components. Each owns one part of the state, and records its own durable changes.

mod agents;
mod budgets;
mod clients;
mod connections;
mod denials;
mod guests;
mod history;
mod jobs;
mod leases;
mod messages;
mod policies;
mod queries;
mod requests;
mod timers;
mod watchers;

pub(super) use agents::{AgentEntry, AgentTree, Slot, Supervisor};
pub(super) use budgets::{Budgets, Exhaustion};
pub(super) use clients::{Clients, Condition, Parked, ReplyState, Topic};
pub(super) use connections::{Connections, Peer, PostKind, PostState, QueuedFrame, QueuedPost};
pub(super) use denials::Denials;
pub(super) use guests::Guests;
pub(super) use history::{History, HistoryEntry};
pub(super) use jobs::Jobs;
pub(super) use leases::Leases;
pub(super) use messages::{Messages, PERSON};
pub(super) use policies::{ModeOverride, Policies};
pub(super) use queries::Queries;
pub(super) use requests::{OpenRequest, Requests, Stage, StageState};
pub(super) use timers::{Timer, Timers};
pub(super) use watchers::Watchers;

use askup_protocol::record::{Address, Asker};

pub(super) fn get_address(asker: &Asker) -> Address {
    asker.agent.map_or_else(|| Address::Guest(asker.name.clone()), Address::Agent)
}
