use std::path::PathBuf;
use std::sync::Arc;

use askup_terms::{Available, Context, Mode};
use serde::{Deserialize, Serialize};

use crate::{
    AgentId, AgentInfo, AgentSpec, Answer, Denial, Exit, Outcome, Report, RunId, RunSpec, Selector, Settled, Ticket,
    Timestamp,
};

/// Everything that a client can ask of the leader, other than a decision. Each gets one [`Reply`] or one fault.
///
/// A client sends its open operations again when it reconnects; the leader carries each out once. Where an operation
/// names an agent by text, that is its name or its id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// → `Status`.
    Status,
    /// → `Context`: what the caller's own calls are judged by.
    Context,
    /// → `Agents`.
    Agents,
    /// → `Outcome`.
    Answer(Answer),
    /// A parent hands requests that it holds to the next ancestor, or to the person. → `Outcome`.
    PassUp(Selector),
    /// A person is reading or editing these requests, so no hook or model may approve them now. → `Done`.
    Open(Vec<Ticket>),
    /// Which pending requests would these allow rules settle? → `Tickets`.
    Preview { rules: Vec<String> },
    /// The latest requests that ended since this leader started, oldest first. → `History`.
    History,
    /// → `Denials`, oldest first.
    Denials,
    /// Allows that exact call from that agent once, and tells the agent to retry. → `Done`.
    Overrule(Ticket),
    /// Shows or sets a mode. → `Mode`.
    Mode { agent: String, change: Option<ModeChange> },
    /// Which pending requests would this mode settle? → `ModePreview`.
    PreviewMode { agent: String, mode: Mode },
    /// Sets a mode, unless that would allow a pending request that is not in `previewed`. → `Mode`.
    ApplyMode { agent: String, mode: Mode, previewed: Vec<Ticket> },
    /// Ends an agent and all below it. → `Done`, once they are gone.
    Stop { agent: String },
    /// → `Agent`, once it has ended. The caller holds no slot meanwhile.
    Wait { agent: String },
    /// → `Done`, once the message is on disk. The name `person` reaches the caller outside any agent.
    /// Only the person or an ancestor may `interrupt`.
    Send { to: String, text: String, interrupt: bool },
    /// → `Messages`: up to `limit` unread ones, in order. With `wait`, once there is one; the caller holds no slot
    /// meanwhile. No other client gets them unless this one disconnects before it sends `Received`.
    Recv { wait: bool, limit: Option<u32> },
    /// → `Done`, once the caller has an unread message that interrupts. It reads nothing.
    AwaitInterrupt,
    /// Marks the caller's messages with these numbers as read. → `Done`.
    Received { numbers: Vec<u64> },
    /// Declares a run's agents, all queued. Refused inside an agent. → `Run`.
    OpenRun { run: RunSpec, agents: Vec<AgentSpec> },
    /// Gives the budgets of `run` and its agents the spending of their namesakes in `earlier_run`. → `Done`.
    InheritBudgets { run: RunId, earlier_run: RunId },
    /// → `Done`, once a slot is held for this queued agent. A fault if it ends first.
    Admit(AgentId),
    /// The calling process is this agent's runner: from now on, all below it is that agent. → `Done`, once that is on
    /// disk and a slot is held; only then may the agent start. A fault if it ends first.
    Attach(AgentId),
    /// The runner started, or restarted, the agent's process. → `Done`.
    Started { agent: AgentId, pid: u32, restarts: u32 },
    /// → `Done`, once the agent is to stop.
    AwaitStop(AgentId),
    /// From the agent's runner once no process is left, or from whoever queued it. → `Done`.
    End { agent: AgentId, exit: Exit },
    /// As `End`, but a `Conflict` fault if the agent has an unread message.
    EndIfIdle { agent: AgentId, exit: Exit },
    /// From the agent's runner. → `Done`.
    Report { agent: AgentId, report: Report },
    /// From the agent's runner: the agent now works in `dir`, a worktree of the project that it was declared in. → `Done`.
    EnterWorktree { agent: AgentId, dir: PathBuf },
    /// → `Done`, once no budget that binds the agent is exhausted. If one is, the leader posts a `Budget` request.
    /// A fault if the agent is stopped first.
    AwaitBudget(AgentId),
    /// Frees the `[concurrency]` slots that the caller holds under this ticket. → `Done`.
    ReleaseLease(Ticket),
    /// Queues an ended agent again, with its id, limits and unread messages; the caller then starts its runner. Only
    /// the person or an ancestor can. With `schedule`, the calling process becomes the run's scheduler. → `Resumed`.
    Resume { agent: String, schedule: bool },
    /// Drops the journal's segments that hold nothing newer than this. → `Pruned`.
    Prune { before: Timestamp },
    /// Stops the leader cleanly. What is pending stays so. → `Done`.
    Shutdown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Status(Status),
    Context(Arc<Context>),
    Agents(Vec<Arc<AgentInfo>>),
    Agent(Arc<AgentInfo>),
    Outcome(Outcome),
    Tickets(Vec<Ticket>),
    History(Vec<Arc<Settled>>),
    Denials(Vec<Arc<Denial>>),
    Mode(ModeReport),
    Messages(Vec<Message>),
    /// The run, and its agents' ids in the order given.
    Run {
        run: RunId,
        agents: Vec<AgentId>,
    },
    Pruned {
        segments: u64,
        bytes: u64,
    },
    ModePreview(ModePreview),
    Resumed(Box<Resumed>),
}

/// The pending requests that a change of mode would settle, those of the agent's descendants included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModePreview {
    /// In `auto` mode, also those that the classifier could allow.
    pub allowed: Vec<Ticket>,
    pub denied: Vec<Ticket>,
}

/// An agent that is queued again, and the specifications that it was declared with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resumed {
    pub agent: Arc<AgentInfo>,
    pub spec: Arc<AgentSpec>,
    pub run: RunSpec,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ModeChange {
    To(Mode),
    Next,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModeReport {
    pub mode: Mode,
    pub available: Available,
    /// The allow rules that auto mode has set aside.
    pub set_aside: Vec<String>,
}

/// A durable message from one agent, or the person, to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Rises in the order of sending.
    pub number: u64,
    /// The sender's name, as the leader knows it; `person` for a caller outside any agent.
    pub from: String,
    pub text: String,
    pub at: Timestamp,
    /// A vendor's agent ends its current call and turn before it reads the message.
    pub interrupt: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// askup's version.
    pub version: String,
    pub pid: u32,
    pub started_at: Timestamp,
    /// The agent that the leader takes the caller for.
    pub caller: Option<Arc<AgentInfo>>,
    /// A `max_cost_usd` binds the caller: its own, an ancestor's or its run's.
    pub has_cost_limit: bool,
    pub pending: u64,
    /// Agents that have not ended.
    pub agents: u64,
    /// How often this leader has synced the journal.
    pub syncs: u64,
    pub problems: Vec<String>,
    /// Environment variables that hold the leader's keys, which no agent may inherit.
    pub secret_variables: Vec<String>,
    /// The person's connections that receive events: inboxes, chats and runs.
    pub watchers: u64,
    /// askup started this leader by itself, and it exits when idle.
    pub is_auto: bool,
    /// A budget that binds `caller` is exhausted.
    pub is_over_budget: bool,
}
