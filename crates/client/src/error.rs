use std::io;
use std::path::PathBuf;

use askup_protocol::frame::FrameError;
use askup_protocol::{Code, Decision, Fault, NoStateDir};

/// Why a client got no decision or reply. None of these is ever a permission to go ahead.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("no leader is running in {}; start one with `askup serve` or `askup run`", .0.display())]
    NoLeader(PathBuf),
    /// The leader, or the client on its behalf, would not take the request.
    #[error(transparent)]
    Refused(#[from] Fault),
    /// The leader decided that the agent may not be spawned.
    #[error("spawning was denied: {}", .0.explanation())]
    SpawnDenied(Box<Decision>),
    #[error("the client was closed")]
    Closed,
    #[error("the leader's reply does not fit the request; are it and this client the same version of askup?")]
    Unexpected,
    #[error("{0}")]
    System(String),
}

impl Error {
    /// The leader's code, if this is its refusal.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(fault) => Some(fault.code),
            _ => None,
        }
    }

    pub(crate) fn system(action: &str, error: &io::Error) -> Self {
        Self::System(format!("cannot {action}: {error}"))
    }
}

impl From<NoStateDir> for Error {
    fn from(error: NoStateDir) -> Self {
        Self::System(error.to_string())
    }
}

impl From<FrameError> for Error {
    fn from(error: FrameError) -> Self {
        let code = if matches!(error, FrameError::TooLarge(_)) { Code::Limit } else { Code::Invalid };
        Fault::new(code, error.to_string()).into()
    }
}
