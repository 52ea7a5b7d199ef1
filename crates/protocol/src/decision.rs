use std::fmt;

use askup_terms::{HostAccess, Input, Mode};
use serde::{Deserialize, Serialize};

use crate::{AgentId, Ticket};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Behavior {
    Allow,
    Deny,
}

/// The kind of decider that won a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decider {
    Policy,
    Hook,
    Classifier,
    Agent,
    Person,
    Timeout,
}

/// The one answer to a request. It is on disk before anyone sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub behavior: Behavior,
    pub by: Decider,
    /// Names the rule and its file, the mode, the hook, the model or the person.
    pub reason: String,
    /// If set, this is what was allowed, and the original input was not.
    pub updated_input: Option<Input>,
    /// Words for the agent.
    pub message: Option<String>,
    /// The agent is to stop.
    pub stop: bool,
    /// The agent's new mode, if the answer changed it.
    pub mode: Option<Mode>,
    /// The rules that the answer saved.
    pub saved: Vec<String>,
    /// The new agent, if this allowed a spawn.
    pub spawned: Option<AgentId>,
    /// With an allow: what the call, as edited if it was, may do outside the agent's sandbox.
    pub host_access: HostAccess,
    /// With an allow: the call holds a `[concurrency]` slot under this ticket, until it or its caller ends.
    pub lease: Option<Ticket>,
}

impl Decision {
    pub fn new(behavior: Behavior, by: Decider, reason: impl Into<String>) -> Self {
        Self {
            behavior,
            by,
            reason: reason.into(),
            updated_input: None,
            message: None,
            stop: false,
            mode: None,
            saved: Vec::new(),
            spawned: None,
            host_access: HostAccess::default(),
            lease: None,
        }
    }

    pub fn is_allow(&self) -> bool {
        self.behavior == Behavior::Allow
    }

    /// What to tell the agent: the decider's message, or else the reason.
    pub fn explanation(&self) -> &str {
        self.message.as_deref().unwrap_or(&self.reason)
    }
}

/// The policy's answer to a consultation that it cannot settle. Nothing is left pending.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Undecided {
    pub reason: String,
    /// An ask rule or a safety check wants a person. If false, the call merely has no rule.
    pub explicit: bool,
}

impl fmt::Display for Behavior {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
        })
    }
}

impl fmt::Display for Decider {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Policy => "policy",
            Self::Hook => "hook",
            Self::Classifier => "classifier",
            Self::Agent => "agent",
            Self::Person => "person",
            Self::Timeout => "timeout",
        })
    }
}
