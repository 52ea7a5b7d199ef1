//! The typed stream of events that every agent yields. Logs, transcripts, budgets and front ends read it.

use std::fmt;

use askup_terms::Fields;
use serde::{Deserialize, Serialize};

use crate::{Behavior, Decider, Usage};

/// One step of an agent's conversation. It is stored as JSON with a `type` tag, and cannot be encoded with bincode.
///
/// Every string is the agent's own text, and is not yet safe for a terminal or a page.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum AgentEvent {
    /// The vendor's id of the conversation, by which it can be resumed.
    Conversation {
        id: String,
    },
    /// A prompt, a follow-up or a notice was written to the vendor. `from` is `person`, `askup` or an agent's name.
    UserMessage {
        from: String,
        text: String,
    },
    /// Text from the model.
    Text {
        text: String,
    },
    /// A call was posted to the leader. A patch to several files is several events with one `id`.
    ToolCall {
        id: String,
        tool: String,
        input: Fields,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subagent: Option<String>,
    },
    /// The decision on the calls with this `id`.
    Verdict {
        id: String,
        behavior: Behavior,
        by: Decider,
        reason: String,
    },
    /// The calls with this `id` have ended. `output` may be truncated.
    ToolResult {
        id: String,
        output: String,
        is_error: bool,
    },
    /// The totals since the vendor's process started. Each replaces the previous one.
    Usage {
        usage: Usage,
    },
    /// The vendor cannot get a reply from its model. The stall lasts until `StallEnd` or `TurnEnd`.
    Stall {
        cause: StallCause,
        detail: String,
    },
    StallEnd,
    /// The model has stopped, and waits for a message.
    TurnEnd {
        outcome: TurnOutcome,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// Output that is no part of a conversation: a plain command's, or a diagnostic. `text` keeps its line breaks.
    Output {
        stream: OutputStream,
        text: String,
    },
    /// An event that a later release wrote.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StallCause {
    Retrying,
    RateLimited,
    SignedOut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnOutcome {
    Completed,
    Interrupted,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputStream {
    Stdout,
    Stderr,
}

impl fmt::Display for StallCause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Retrying => "retrying",
            Self::RateLimited => "rate limited",
            Self::SignedOut => "signed out",
        })
    }
}
