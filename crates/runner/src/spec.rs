//! The input of a runner.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use askup_protocol::{AgentId, AgentSpec, RunId};
use askup_worktree::WorktreeOptions;
use serde::{Deserialize, Serialize};

/// Everything that a runner needs to run one agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunnerSpec {
    pub id: AgentId,
    pub run: RunId,
    pub agent: AgentSpec,
    pub options: Options,
    /// Names of the environment variables that the agent must not inherit.
    pub secret_variables: Vec<String>,
    pub origin: Origin,
    /// The agent had ended, and a follow-up has queued it again.
    pub is_resumed: bool,
}

impl RunnerSpec {
    /// Returns whether its launcher is no scheduler. Such a launcher waits for [`crate::RunnerEvent::Launched`], and
    /// reads the two output streams separately.
    pub fn has_spawner(&self) -> bool {
        self.is_resumed || self.origin != Origin::Declared
    }
}

/// Who started an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// A scheduler, from a plan.
    Declared,
    SpawnedByPerson,
    /// Its prompt is not the person's words.
    SpawnedByAgent,
}

/// The settings of an agent that only its runner needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// Additional environment variables.
    pub env: BTreeMap<String, String>,
    /// Covers the agent's whole life, restarts included.
    pub time_limit: Option<Duration>,
    /// The maximum number of restarts after a failure.
    pub restarts: u32,
    /// The delay before the first restart. Each further restart doubles it.
    pub backoff: Option<Duration>,
    /// The model of a vendor's agent.
    pub model: Option<String>,
    /// Additional arguments for a vendor's program.
    pub args: Vec<String>,
    /// How long a vendor may retry its model before the agent fails.
    pub stall_timeout: Option<Duration>,
    /// The vendor's conversation to continue, in place of starting one with the prompt.
    pub conversation_id: Option<String>,
    /// The run that the agent's run continues. Its base commits, spending and spawned children carry over.
    pub earlier_run: Option<RunId>,
    /// Applies if [`AgentSpec::sandbox`] is set.
    pub sandbox: SandboxOptions,
    /// If set, the agent works in its own git worktree and branch.
    pub worktree: Option<WorktreeOptions>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxOptions {
    /// Additional absolute paths that the agent may read.
    pub readable_paths: Vec<PathBuf>,
    /// Ports of the host's loopback interface that the agent can reach.
    pub host_ports: Vec<u16>,
    pub max_memory_bytes: Option<u64>,
    pub max_processes: Option<u32>,
}

impl Options {
    /// Returns whether these options change what runs, or what it can reach, in a way that the leader cannot see in
    /// the [`AgentSpec`]. An agent may not set such options for its child.
    pub fn exceeds_agent_spec(&self) -> bool {
        let has_commands =
            self.worktree.as_ref().is_some_and(|options| options.setup.is_some() || options.verify.is_some());
        let widens_sandbox = !(self.sandbox.readable_paths.is_empty() && self.sandbox.host_ports.is_empty());
        has_commands
            || widens_sandbox
            || self.conversation_id.is_some()
            || self.earlier_run.is_some()
            || !(self.env.is_empty() && self.args.is_empty())
    }
}
