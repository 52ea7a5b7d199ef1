use std::io;
use std::path::{Path, PathBuf};

use askup_client::StallCause;

use crate::rpc::{NotRpc, PipeError};

/// Why an agent could not start, or did not finish its work.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The options ask for something that askup cannot make safe.
    #[error("{0}")]
    Unsupported(String),
    #[error("the agent does not speak its protocol as askup knows it: {0}; try the release named in askup's docs")]
    Protocol(String),
    /// The agent reported a failure of its own, such as a model that cannot be reached.
    #[error("{0}")]
    Failed(String),
    /// The vendor is rate limited or signed out, or retried its model for longer than the stall timeout.
    #[error("{message}")]
    Stalled { cause: StallCause, message: String },
    /// The vendor does not have the conversation in [`Options::resume`](crate::Options::resume), or cannot load it.
    #[error("cannot resume the conversation: {0}")]
    Resume(String),
    /// The error of [`Supervisor::wait_for_budget`](crate::Supervisor::wait_for_budget).
    #[error("{0}")]
    Budget(String),
    /// The agent's own rules let a call through that askup would not have allowed.
    #[error("the agent ran a call without asking, and askup would not have allowed it: {0}")]
    Unasked(String),
    #[error("cannot {action} {}: {error}", path.display())]
    File { action: &'static str, path: PathBuf, error: io::Error },
    #[error("the agent exited before its work was done")]
    Exited,
    /// The caller's signal, or an answer that said to stop.
    #[error("the agent was stopped")]
    Stopped,
    #[error("cannot read from the agent: {0}")]
    Io(io::Error),
    #[error(transparent)]
    Leader(#[from] askup_client::Error),
}

impl From<PipeError> for Error {
    fn from(error: PipeError) -> Self {
        match error {
            PipeError::Io(error) => Self::Io(error),
            PipeError::TooLong => Self::Protocol(error.to_string()),
        }
    }
}

impl From<NotRpc> for Error {
    fn from(error: NotRpc) -> Self {
        Self::Protocol(error.to_string())
    }
}

impl Error {
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::File { action, path: path.into(), error }
    }
}
