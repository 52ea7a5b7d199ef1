//! Who a connection is, and the one table of what each may do.

use askup_protocol::{AgentId, Code, Fault, Op, Purpose};

use super::refuse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Principal {
    /// On the approver socket, and traced to outside every run.
    Person,
    /// On the worker socket, and traced to outside every run.
    Guest,
    /// A guest process that schedules a run.
    Scheduler,
    /// Below a scheduler and below no runner: a runner that has not attached yet, or what a dead runner left behind.
    Launcher,
    /// The process that supervises this agent.
    Runner(AgentId),
    /// Below this agent's runner, or an agent inside a client.
    Agent(AgentId),
    /// Its ancestry cannot be traced, or it is in another PID namespace and below no runner.
    Untraced,
}

/// A class of posts and operations. Handlers narrow it further to the agents that the principal has authority over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Permission {
    Ask,
    Inspect,
    Message,
    Supervise,
    Spawn,
    Stop,
    Resume,
    OpenRun,
    PostOnBehalf,
    Report,
    Answer,
    PassUp,
    Administer,
}

impl Principal {
    pub fn agent(self) -> Option<AgentId> {
        if let Self::Runner(agent) | Self::Agent(agent) = self { Some(agent) } else { None }
    }

    pub fn check_permission(self, permission: Permission) -> Result<(), Fault> {
        use Principal::{Agent, Guest, Launcher, Person, Runner, Scheduler, Untraced};
        let (is_permitted, rule) = match permission {
            Permission::Ask => (true, ""),
            Permission::Inspect | Permission::Message | Permission::Supervise => {
                (self != Untraced, "only a process that the leader can trace may do this")
            }
            Permission::Spawn | Permission::Stop | Permission::Resume => (
                !matches!(self, Launcher | Untraced),
                "only an agent, or a process outside every run, can start, stop or resume an agent",
            ),
            Permission::OpenRun => (
                matches!(self, Person | Guest | Scheduler),
                "an agent cannot start a run of its own; use `askup spawn`",
            ),
            Permission::PostOnBehalf => {
                (matches!(self, Runner(_) | Scheduler), "only an agent's runner or scheduler can post for it")
            }
            Permission::Report => (matches!(self, Runner(_)), "only an agent's runner can report on it"),
            Permission::Answer => (
                matches!(self, Person | Runner(_) | Agent(_)),
                "the worker socket shows requests to, and takes answers from, only agents",
            ),
            Permission::PassUp => (matches!(self, Runner(_) | Agent(_)), "only an agent can pass a request up"),
            Permission::Administer => (self == Person, "only a person can do this"),
        };
        match self {
            _ if is_permitted => Ok(()),
            Untraced => refuse(
                Code::NotPermitted,
                "this process can only ask: the leader cannot trace its ancestry, or it is in another PID namespace",
            ),
            _ => refuse(Code::NotPermitted, rule),
        }
    }
}

impl Permission {
    pub fn for_post(purpose: &Purpose) -> Self {
        match purpose {
            Purpose::Ask(_) | Purpose::Consult(_) => Self::Ask,
            Purpose::Spawn(_) => Self::Spawn,
            Purpose::OnBehalf(..) => Self::PostOnBehalf,
            Purpose::Authorize { .. } => Self::Answer,
        }
    }

    pub fn for_operation(operation: &Op) -> Self {
        match operation {
            Op::Status | Op::Context | Op::ReleaseLease(_) => Self::Ask,
            Op::Agents | Op::History | Op::Denials | Op::Wait { .. } | Op::Mode { change: None, .. } => Self::Inspect,
            Op::Send { .. } | Op::Recv { .. } | Op::AwaitInterrupt | Op::Received { .. } => Self::Message,
            Op::Admit(_)
            | Op::Attach(_)
            | Op::Started { .. }
            | Op::AwaitStop(_)
            | Op::End { .. }
            | Op::EndIfIdle { .. } => Self::Supervise,
            Op::Stop { .. } => Self::Stop,
            Op::Resume { .. } => Self::Resume,
            Op::OpenRun { .. } | Op::InheritBudgets { .. } => Self::OpenRun,
            Op::Report { .. } | Op::EnterWorktree { .. } | Op::AwaitBudget(_) => Self::Report,
            Op::Answer(answer) if answer.response.teach.is_none() && answer.response.mode.is_none() => Self::Answer,
            Op::PassUp(_) => Self::PassUp,
            Op::Answer(_)
            | Op::Open(_)
            | Op::Preview { .. }
            | Op::Overrule(_)
            | Op::Mode { .. }
            | Op::PreviewMode { .. }
            | Op::ApplyMode { .. }
            | Op::Prune { .. }
            | Op::Shutdown => Self::Administer,
        }
    }
}
