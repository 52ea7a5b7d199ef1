use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use askup_terms::{Call, Fields, Layer, Mode, command_line};
use serde::{Deserialize, Serialize};

use crate::{AgentId, Budget, BudgetStatus, Progress, RunId, Timestamp, WaitReason};

/// What the leader needs to know of an agent in order to judge its calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentSpec {
    /// Unique among the run's agents that have not ended. Letters, digits, `-`, `_` and `.`.
    pub name: String,
    /// In a [`RunSpec`], the name of another of its agents. A spawned agent's parent is always its spawner.
    pub parent: Option<String>,
    pub launch: Launch,
    /// What `Agent(…)` rules match when it is spawned. The default is its name.
    pub agent_type: Option<String>,
    /// Its task. The classifier takes it as the person's words only if the person started the agent.
    pub prompt: Option<String>,
    /// Its working directory, absolute.
    pub dir: PathBuf,
    /// `None` is `bubble` for a child, and otherwise the leader's or the settings' default.
    pub mode: Option<Mode>,
    /// Its own rules.
    pub layers: Vec<Arc<Layer>>,
    /// Its grant: rules for what it may allow to its descendants.
    pub may_approve: Vec<String>,
    /// Hooks and the classifier go first, in turn, before anyone is shown its requests.
    pub coordinator: bool,
    /// Nobody can be asked.
    pub headless: bool,
    /// Its runner confines it, or refuses to start it.
    pub sandbox: bool,
    /// Its descendants' spending counts against it too.
    pub budget: Budget,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Launch {
    /// A runner executes this program with these arguments. Spawning it is also judged as that command.
    Command(Vec<String>),
    /// A runner drives a vendor's agent. `command` is empty unless it replaces the vendor's own program, in which case
    /// spawning is also judged as that command.
    Vendor { kind: String, command: Vec<String> },
    /// It is a task inside the client that spawned it, and has no runner.
    InProcess,
}

impl Launch {
    /// Only a plain command's sandbox holds the processes that it spawns.
    pub fn confines_spawns(&self) -> bool {
        !matches!(self, Self::Vendor { .. })
    }
}

impl Launch {
    /// "command", "sdk", or a vendor's kind.
    pub fn kind(&self) -> &str {
        match self {
            Self::Command(_) => "command",
            Self::Vendor { kind, .. } => kind,
            Self::InProcess => "sdk",
        }
    }
}

impl AgentSpec {
    /// The program and arguments that it names, quoted for bash.
    pub fn command_line(&self) -> Option<String> {
        match &self.launch {
            Launch::Command(words) | Launch::Vendor { command: words, .. } if !words.is_empty() => {
                Some(command_line(words))
            }
            _ => None,
        }
    }

    /// The shell call that spawning it is also judged as. It is `confined` if the spawner's sandbox would hold it.
    pub fn as_command(&self, confined: bool) -> Option<(Call, Fields)> {
        let mut fields = Fields::from_iter([("command".into(), self.command_line()?.into())]);
        if !confined {
            fields.insert("dangerouslyDisableSandbox".into(), true.into());
        }
        Some((Call::new("Bash", fields.clone().into(), &self.dir), fields))
    }

    pub fn new(name: impl Into<String>, launch: Launch, dir: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            parent: None,
            launch,
            agent_type: None,
            prompt: None,
            dir: dir.into(),
            mode: None,
            layers: Vec::new(),
            may_approve: Vec::new(),
            coordinator: false,
            headless: false,
            sandbox: false,
            budget: Budget::default(),
        }
    }
}

/// What all agents of one run share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunSpec {
    /// For people: the swarm file's path.
    pub name: String,
    /// At most this many agents at once, spawned ones included. A parent that waits holds no slot.
    pub parallel: Option<u32>,
    /// Absolute paths of settings files.
    pub settings: Vec<PathBuf>,
    pub layers: Vec<Arc<Layer>>,
    /// The mode of agents that have no parent and name none.
    pub mode: Option<Mode>,
    /// The person opted in to `bypassPermissions` on the command line.
    pub allow_bypass: bool,
    /// How long any of its requests may wait before it is denied.
    pub request_timeout: Option<Duration>,
    pub budget: Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AgentState {
    /// Not started yet.
    Queued,
    Running,
    /// Told to stop, and not yet gone.
    Stopping,
    /// Exited with status 0.
    Done,
    Failed,
    Stopped,
    /// Never started, since what it depended on failed or the run ended.
    Skipped,
    /// Its runner vanished.
    Lost,
}

impl AgentState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Stopping)
    }
}

impl fmt::Display for AgentState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
            Self::Skipped => "skipped",
            Self::Lost => "lost",
        })
    }
}

/// How an agent ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// One of the states that have ended.
    pub state: AgentState,
    /// Its exit status, or 128 plus the signal, if it ran.
    pub code: Option<i32>,
    /// Why, where the state and code do not say: "time limit of 5m", "build failed".
    pub detail: Option<String>,
    /// Its final answer, or the end of its output.
    pub output: String,
    pub usage: Option<Usage>,
}

impl Exit {
    pub fn new(state: AgentState) -> Self {
        Self { state, code: None, detail: None, output: String::new(), usage: None }
    }

    /// `Done` for status 0, else `Failed`.
    pub fn with_code(code: i32) -> Self {
        Self { code: Some(code), ..Self::new(if code == 0 { AgentState::Done } else { AgentState::Failed }) }
    }

    #[must_use]
    pub fn because(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }
}

/// What a model consumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
    /// Millionths of a US dollar, if known.
    pub cost_micros: Option<u64>,
}

/// How an agent's requests have fared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub allowed: u64,
    pub denied: u64,
    /// How many went to the inbox, whatever then became of them.
    pub forwarded: u64,
}

/// An agent as front ends and parents see it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentInfo {
    pub id: AgentId,
    pub name: String,
    pub run: RunId,
    pub parent: Option<AgentId>,
    pub parent_name: Option<String>,
    /// "command", "sdk", or a vendor's kind.
    pub kind: String,
    pub mode: Mode,
    pub state: AgentState,
    pub pid: Option<u32>,
    pub dir: PathBuf,
    pub sandbox: bool,
    pub may_approve: Vec<String>,
    pub waiting_for: Option<WaitReason>,
    pub restarts: u32,
    pub tally: Tally,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub exit: Option<Exit>,
    /// Set by a relay, for an agent of another host.
    pub host: Option<String>,
    /// The root of the main checkout of its project, even if it works in a worktree.
    pub project: PathBuf,
    pub run_name: String,
    pub run_started_at: Timestamp,
    /// The first [`SUMMARY_BYTES`](crate::limits::SUMMARY_BYTES) of its prompt.
    pub prompt: Option<String>,
    pub progress: Progress,
    /// Its own budget, if it has one, with its descendants' spending.
    pub budget: Option<BudgetStatus>,
    pub run_budget: Option<BudgetStatus>,
}

impl AgentInfo {
    /// Describes an agent that is queued as `spec` declares it.
    pub fn new(id: AgentId, run: RunId, spec: &AgentSpec) -> Self {
        let truncate = |prompt: &str| prompt[..prompt.floor_char_boundary(crate::limits::SUMMARY_BYTES)].to_owned();
        Self {
            id,
            name: spec.name.clone(),
            run,
            parent: None,
            parent_name: spec.parent.clone(),
            kind: spec.launch.kind().into(),
            mode: spec.mode.unwrap_or_default(),
            state: AgentState::Queued,
            pid: None,
            dir: spec.dir.clone(),
            sandbox: spec.sandbox,
            may_approve: spec.may_approve.clone(),
            waiting_for: None,
            restarts: 0,
            tally: Tally::default(),
            started_at: None,
            ended_at: None,
            exit: None,
            host: None,
            project: spec.dir.clone(),
            run_name: String::new(),
            run_started_at: Timestamp::default(),
            prompt: spec.prompt.as_deref().map(truncate),
            progress: Progress::default(),
            budget: None,
            run_budget: None,
        }
    }
}
