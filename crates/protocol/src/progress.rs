//! What a runner reports about its agent, and what the leader derives from it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{StallCause, Ticket, Timestamp, Usage};

/// What an agent's runner is doing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// The worktree is being created, or `setup` is running.
    SettingUp,
    /// The model is producing a reply, or the plain command is running.
    Working,
    /// A tool call is running. `summary` is its command, path or URL, and is not yet safe for a terminal.
    Call {
        tool: String,
        summary: String,
    },
    /// The vendor cannot get a reply from its model.
    Stalled {
        cause: StallCause,
        detail: String,
    },
    Verifying,
    Merging,
    /// The turn has ended, and the agent can take a follow-up.
    Idle,
}

impl fmt::Display for Activity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SettingUp => formatter.write_str("setting up"),
            Self::Working => formatter.write_str("working"),
            Self::Call { tool, summary } => write!(formatter, "{tool} {summary}"),
            Self::Stalled { cause, detail } => {
                let cause = match cause {
                    StallCause::Retrying => "retrying",
                    StallCause::RateLimited => "rate limited",
                    StallCause::SignedOut => "signed out",
                };
                write!(formatter, "{cause}: {detail}")
            }
            Self::Verifying => formatter.write_str("verifying"),
            Self::Merging => formatter.write_str("merging"),
            Self::Idle => formatter.write_str("idle"),
        }
    }
}

/// What an agent is blocked on. It displays as the object of "waiting for".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WaitReason {
    /// Its scheduler has not asked for a slot yet, for instance because of `after`.
    Scheduler,
    /// One of the run's `parallel` slots.
    Slot,
    /// A hook or the classifier, before the request is shown.
    Deciders {
        ticket: Ticket,
    },
    /// An answer from the ancestor named `holder`, or else from the person.
    Answer {
        ticket: Ticket,
        holder: Option<String>,
    },
    /// The end of the agent with this name.
    Agent(String),
    Message,
    /// A slot of this `[concurrency]` rule.
    Lease {
        rule: String,
    },
    /// An answer to a `Budget` request.
    Budget,
}

impl fmt::Display for WaitReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scheduler => formatter.write_str("its turn"),
            Self::Slot => formatter.write_str("a slot"),
            Self::Deciders { ticket } => write!(formatter, "a hook or the classifier to judge {ticket}"),
            Self::Answer { ticket, holder } => {
                write!(formatter, "{} to answer {ticket}", holder.as_deref().unwrap_or("the person"))
            }
            Self::Agent(name) => write!(formatter, "{name} to end"),
            Self::Message => formatter.write_str("a message"),
            Self::Lease { rule } => write!(formatter, "a slot of {rule}"),
            Self::Budget => formatter.write_str("more budget"),
        }
    }
}

/// An access that an agent's sandbox refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SandboxRefusal {
    Path(String),
    Host(String),
}

impl fmt::Display for SandboxRefusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Path(target) | Self::Host(target)) = self;
        formatter.write_str(target)
    }
}

/// An update from a runner. A field that is `None` or empty keeps its value, so an empty report only marks activity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub activity: Option<Activity>,
    /// The total since this runner attached, over all restarts of the vendor's process.
    pub usage: Option<Usage>,
    pub conversation_id: Option<String>,
    pub branch: Option<String>,
    /// Added to the earlier ones, without duplicates.
    pub sandbox_refusals: Vec<SandboxRefusal>,
}

/// The accumulated [`Report`]s of an agent, over all of its runners.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// `None` before the first report and after the agent's end.
    pub activity: Option<Activity>,
    pub last_activity_at: Option<Timestamp>,
    pub usage: Option<Usage>,
    pub conversation_id: Option<String>,
    pub branch: Option<String>,
    /// At most [`SANDBOX_REFUSALS`](crate::limits::SANDBOX_REFUSALS), oldest first.
    pub sandbox_refusals: Vec<SandboxRefusal>,
}

/// A limit on the spending of an agent with its descendants, or of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    /// Input plus output tokens.
    pub max_tokens: Option<u64>,
    /// Millionths of a US dollar.
    pub max_cost_micros: Option<u64>,
}

impl Budget {
    pub fn is_unlimited(self) -> bool {
        self == Self::default()
    }
}

/// The spending against one [`Budget`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BudgetStatus {
    /// The declared budget plus all that `Budget` requests have granted.
    pub limit: Budget,
    pub spent_tokens: u64,
    pub spent_cost_micros: u64,
}
