//! Runs permission hooks on Claude Code's contract, and the deciders of a program that embeds the leader.
//!
//! One [`Runner`] serves all requests. Its futures are `Send` and never block the runtime's thread, and dropping one
//! ends the process groups of the hooks that it started. A hook that does not end well never allows.

mod command;
mod contract;
mod http;
mod matcher;
mod runner;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use askup_terms::{Call, Input, Mode, Update};
pub use futures_util::future::BoxFuture;
pub use runner::{MAX_RUNNING, Runner};

/// The most that a hook may print, or a server answer, in bytes. It leaves room for the edited input of a large write.
pub const MAX_OUTPUT: usize = 4 << 20;

/// A request, as hooks and deciders see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Case {
    pub call: Call,
    /// The agent's name. It is also the hook's `session_id`.
    pub agent: String,
    /// The request's ticket. It is also the hook's `tool_use_id`.
    pub ticket: String,
    pub mode: Mode,
    /// The root of the project whose settings hold the hooks. Commands run there, and see it as `$CLAUDE_PROJECT_DIR`.
    pub project: PathBuf,
    /// Allow rules that would have covered the call.
    pub suggestions: Vec<String>,
}

/// What a hook or a decider says of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opinion {
    Allow {
        /// The input to run instead. The caller must evaluate it against the policy again.
        input: Option<Input>,
        updates: Vec<Update>,
    },
    Deny {
        /// For the agent.
        message: String,
        /// Stop the agent as well.
        interrupt: bool,
    },
}

impl Opinion {
    /// Allows the call as it is.
    pub fn allow() -> Self {
        Self::Allow { input: None, updates: Vec::new() }
    }

    pub fn deny(message: impl Into<String>) -> Self {
        Self::Deny { message: message.into(), interrupt: false }
    }
}

/// The combined opinion of all hooks and deciders.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decided {
    /// Whose it is, safe to show: ``hook `./check.sh` `` or `decider NAME`.
    pub by: String,
    pub opinion: Opinion,
}

/// What came of the `PermissionRequest` hooks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub decided: Option<Decided>,
    pub reports: Vec<Report>,
}

/// The combined result of the `PreToolUse` hooks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PreToolOutcome {
    NoObjection,
    /// A hook asked for the person, or failed. The reason is safe to show.
    Ask(String),
    Decided(Decided),
}

/// What came of the `PermissionDenied` hooks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Denied {
    /// Some hook says that the agent may try again.
    pub retry: bool,
    pub reports: Vec<Report>,
}

/// Why a hook had no say. It displays as one line that is safe to show: ``hook `./check.sh` timed out after 30s``.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub by: String,
    pub what: String,
    /// False if the hook only chose to stay silent.
    pub failed: bool,
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.by, self.what)
    }
}

/// A hook written in Rust. It runs with the `PermissionRequest` hooks, under the same rules: it sees only calls that
/// would ask, a deny wins, and if it panics or takes too long it has no opinion.
pub trait Decider: Send + Sync + 'static {
    /// What verdicts call it.
    fn name(&self) -> &str;

    /// `None` leaves the request to others. The future is dropped if another decider is first, and must not block.
    fn decide<'a>(&'a self, case: &'a Case) -> BoxFuture<'a, Option<Opinion>>;

    fn applies_to(&self, _tool: &str) -> bool {
        true
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(60)
    }
}

/// What a hook sent back.
struct Reply {
    output: Vec<u8>,
    /// How it ended, unless it ended well.
    failure: Option<String>,
    /// The standard error of a command that exited with status 2, by which a `PreToolUse` hook blocks a call.
    block_message: Option<String>,
}

/// The width at which a hook's own words are cut in a report.
const EXCERPT: usize = 200;
