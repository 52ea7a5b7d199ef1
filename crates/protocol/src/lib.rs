//! The ids, requests, decisions, events and frames of askup.
//!
//! Clients and the leader exchange [`ToLeader`] and [`FromLeader`] as length-prefixed bincode over two Unix sockets.
//! The messages are the same on both; what a caller may do follows from the socket and from who the kernel says it is.
//! [`record`] holds what the mailbox stores.

mod agent;
mod agent_event;
mod answer;
mod decision;
mod event;
mod fault;
pub mod frame;
mod ids;
pub mod limits;
mod message;
mod op;
mod progress;
pub mod record;
mod socket;
mod state_dir;
mod time;

pub use agent::{AgentInfo, AgentSpec, AgentState, Exit, Launch, RunSpec, Tally, Usage};
pub use agent_event::{AgentEvent, OutputStream, StallCause, TurnOutcome};
pub use answer::{Answer, Loss, Outcome, Response, Selector, Teach};
pub use askup_terms::*;
pub use decision::{Behavior, Decider, Decision, Undecided};
pub use event::{Denial, Event, Part, Pending, Settled, Snapshot};
pub use fault::{Code, Fault};
pub use ids::{AgentId, BadId, ClientId, Digest, GroupId, RunId, Ticket};
pub use message::{Acting, FromLeader, Hello, LeaseHolder, Post, Purpose, ToLeader, VERSION};
pub use op::{Message, ModeChange, ModePreview, ModeReport, Op, Reply, Resumed, Status};
pub use progress::{Activity, Budget, BudgetStatus, Progress, Report, SandboxRefusal, WaitReason};
pub use socket::Socket;
pub use state_dir::{NoStateDir, Side, StateDir};
pub use time::Timestamp;
