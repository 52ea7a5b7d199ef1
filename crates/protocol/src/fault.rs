use serde::{Deserialize, Serialize};

/// The leader's refusal to take a request or carry out an operation. A deny is a decision, not a fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub code: Code,
    pub message: String,
}

/// The stable part of a [`Fault`], for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Code {
    /// The client and the leader speak different versions of the protocol.
    Version,
    /// The input is malformed.
    Invalid,
    /// No such agent, ticket or group.
    NotFound,
    /// The caller may not do this.
    NotPermitted,
    /// The approver socket refuses a process that belongs to an agent.
    InsideAgent,
    /// A stated limit was reached.
    Limit,
    /// The id or name already stands for something else.
    Conflict,
    /// A settings file cannot be read or written.
    Settings,
    /// The mailbox cannot do what was asked.
    Storage,
    /// Another host cannot be reached.
    Unreachable,
    /// The agent has ended or is stopping, so it cannot take a message until it is resumed.
    Ended,
}

impl Fault {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}
