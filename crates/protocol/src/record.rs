//! What the mailbox stores. These types, and all that they hold, are the journal's format.
//!
//! The journal is every [`Record`] in order. A record is *live* from when it is written until a later one replaces or
//! closes its [`Key`], and the live records are the leader's whole durable state.

use std::path::PathBuf;
use std::sync::Arc;

use askup_terms::{Call, Context, Layer, Mode, Ruling};
use serde::{Deserialize, Serialize};

use crate::{
    AgentId, AgentSpec, AgentState, BudgetStatus, ClientId, Decision, Denial, Digest, Exit, Message, Progress, Reply,
    RunId, RunSpec, Tally, Ticket, Timestamp, Usage,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// A request was taken, and the policy gave it this verdict in this context.
    Posted {
        request: Arc<Request>,
        context: Arc<Context>,
        ruling: Ruling,
        reason: String,
    },
    /// A hook or the classifier had its turn with a request.
    Noted {
        ticket: Ticket,
        at: Timestamp,
        text: String,
        model_call: Option<ModelCall>,
    },
    /// A request reached the inbox, moved to another holder, or was opened by a person.
    Routed(Route),
    /// The decision. It stays live until its client has it.
    Decided {
        ticket: Ticket,
        client: ClientId,
        seq: u64,
        digest: Digest,
        decision: Arc<Decision>,
        at: Timestamp,
    },
    /// The request ended with no decision.
    Withdrawn {
        ticket: Ticket,
        at: Timestamp,
        why: String,
    },
    /// The reply to an operation that must not be carried out twice. It stays live until its client has it.
    Replied {
        client: ClientId,
        seq: u64,
        reply: Reply,
    },
    /// These decisions and replies reached their clients, or never will.
    Delivered(Vec<(ClientId, u64)>),
    /// A leader started with these options.
    Started {
        at: Timestamp,
        options: Arc<LeaderOptions>,
    },
    /// Ids below this number may have been issued. It is synced before any of them is shown.
    Reserved {
        below: u64,
    },
    Run(Arc<Run>),
    Agent(Arc<Agent>),
    /// The new state of an agent or a guest, in full.
    Standing {
        of: Address,
        standing: Standing,
        at: Timestamp,
    },
    /// All rules taught for the run, or for guests in one directory.
    SessionRules {
        of: Session,
        layer: Arc<Layer>,
        at: Timestamp,
    },
    Sent {
        to: Address,
        message: Message,
    },
    Denial(Arc<Denial>),
    /// These are no longer needed.
    Dropped(Vec<Key>),
    /// A live agent's counts. They change with each request, and its own record, which holds its prompt, is large.
    Tallied {
        agent: AgentId,
        tally: Tally,
    },
    /// What an agent's runners have reported. `earlier_usage` is the part that its current runner did not report.
    Progress {
        agent: AgentId,
        progress: Progress,
        earlier_usage: Usage,
    },
    Budget {
        scope: BudgetScope,
        status: BudgetStatus,
    },
    /// An allowed call waits for, or holds, `[concurrency]` slots.
    Lease(Arc<Lease>),
    /// `client` has fetched the message `number` from the mailbox of `to`, and no other client may.
    Claimed {
        to: Address,
        number: u64,
        client: ClientId,
    },
}

/// What a live record is filed under. Each variant is one of the mailboxes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Key {
    Options,
    Reserved,
    Run(RunId),
    Agent(AgentId),
    Standing(Address),
    SessionRules(Session),
    Message(u64),
    Claim(u64),
    Denial(Ticket),
    Pending(Ticket),
    Route(Ticket),
    Reply(ClientId, u64),
    Tally(AgentId),
    Progress(AgentId),
    Budget(BudgetScope),
    Lease(Ticket),
}

impl Record {
    /// The key under which this record is live, replacing any earlier record there.
    pub fn key(&self) -> Option<Key> {
        Some(match self {
            Self::Posted { request, .. } => Key::Pending(request.ticket),
            Self::Routed(route) => Key::Route(route.ticket),
            Self::Decided { client, seq, .. } | Self::Replied { client, seq, .. } => Key::Reply(*client, *seq),
            Self::Started { .. } => Key::Options,
            Self::Reserved { .. } => Key::Reserved,
            Self::Run(run) => Key::Run(run.id),
            Self::Agent(agent) => Key::Agent(agent.id),
            Self::Standing { of, .. } => Key::Standing(of.clone()),
            Self::SessionRules { of, .. } => Key::SessionRules(of.clone()),
            Self::Sent { message, .. } => Key::Message(message.number),
            Self::Claimed { number, .. } => Key::Claim(*number),
            Self::Denial(denial) => Key::Denial(denial.ticket),
            Self::Tallied { agent, .. } => Key::Tally(*agent),
            Self::Progress { agent, .. } => Key::Progress(*agent),
            Self::Budget { scope, .. } => Key::Budget(*scope),
            Self::Lease(lease) => Key::Lease(lease.ticket),
            Self::Noted { .. } | Self::Withdrawn { .. } | Self::Delivered(_) | Self::Dropped(_) => return None,
        })
    }

    /// Calls `close` with each key that this record ends. A key need not be live.
    pub fn closes(&self, mut close: impl FnMut(Key)) {
        match self {
            Self::Decided { ticket, .. } | Self::Withdrawn { ticket, .. } => {
                close(Key::Pending(*ticket));
                close(Key::Route(*ticket));
            }
            Self::Delivered(replies) => replies.iter().for_each(|(client, seq)| close(Key::Reply(*client, *seq))),
            Self::Agent(agent) => close(Key::Tally(agent.id)),
            Self::Dropped(keys) => keys.iter().cloned().for_each(close),
            _ => {}
        }
    }
}

/// A request as the leader took it. Nothing in it ever changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub ticket: Ticket,
    pub client: ClientId,
    pub seq: u64,
    pub id: String,
    pub asker: Arc<Asker>,
    pub subagent: Option<String>,
    pub call: Call,
    /// For a spawn, the agent to start. `call` then describes it as a use of `Agent`.
    pub spawn: Option<Box<AgentSpec>>,
    pub posted_at: Timestamp,
    pub deadline: Option<Timestamp>,
    pub has_transcript: bool,
}

/// Who made a request.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Asker {
    pub name: String,
    /// `None` for a guest.
    pub agent: Option<AgentId>,
    pub run: Option<RunId>,
    pub dir: PathBuf,
    pub coordinator: bool,
    pub headless: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub ticket: Ticket,
    pub at: Timestamp,
    /// The ancestor that holds it now, with its name. `None` is the person.
    pub holder: Option<(AgentId, String)>,
    /// A person has opened it.
    pub opened: bool,
    /// What happened, for the log: "held by lead", "lead was silent for 60 s".
    pub why: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelCall {
    pub stage: String,
    pub model: String,
    pub usage: Usage,
    pub millis: u64,
}

/// The policy that a leader's own command line adds for every agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaderOptions {
    pub settings: Vec<PathBuf>,
    pub layers: Vec<Arc<Layer>>,
    pub mode: Option<Mode>,
    pub allow_bypass: bool,
}

/// A process, told apart from a later one with the same id by when it started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub start_ticks: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub spec: RunSpec,
    /// The process that schedules it, if it has one.
    pub scheduler: Option<Process>,
    pub started_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    pub id: AgentId,
    pub run: RunId,
    pub parent: Option<AgentId>,
    /// Its parent spawned it, so it is allowed nothing that its parent is not. Otherwise the person declared it.
    pub spawned: bool,
    pub spec: Arc<AgentSpec>,
    pub state: AgentState,
    /// The client that answers for it: whoever queued it, and then its runner.
    pub owner: ClientId,
    pub owner_process: Option<Process>,
    /// The owner is its runner.
    pub attached: bool,
    pub pid: Option<u32>,
    pub restarts: u32,
    pub tally: Tally,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub exit: Option<Exit>,
    /// Its working directory in place of the one in `spec`.
    pub worktree: Option<PathBuf>,
    /// It has been queued again after an end.
    pub was_resumed: bool,
}

/// Whose mailbox, mode or denials are meant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Address {
    Agent(AgentId),
    Guest(String),
}

/// What has changed about an agent or a guest since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// The mode that it was switched to.
    pub mode: Option<Mode>,
    /// The mode that leaving `plan` restores.
    pub before_plan: Option<Mode>,
    pub denials_in_a_row: u32,
    pub denials_in_all: u32,
}

/// Whom "for this run" covers. Guests have no run, so theirs is their working directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Session {
    Run(RunId),
    Guests(PathBuf),
}

/// Whose spending a budget limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum BudgetScope {
    /// The agent and its descendants.
    Agent(AgentId),
    Run(RunId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub ticket: Ticket,
    pub client: ClientId,
    pub seq: u64,
    pub agent: Option<AgentId>,
    /// The process that posted the call, if it could be traced.
    pub process: Option<Process>,
    /// Each rule that the call matches, and its number of slots.
    pub limits: Vec<(String, u32)>,
    /// The leases that ancestors of `process` or of `agent` held when this one was requested.
    pub enclosing: Vec<Ticket>,
    pub until_exit: bool,
    pub is_held: bool,
}
