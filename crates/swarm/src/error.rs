use std::path::PathBuf;

pub(crate) use askup_runner::IoContext;

/// Why a swarm or an agent could not be set up. An agent that starts and fails yields an exit, not an error.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A swarm file, prompt file or item list is invalid at `line`.
    #[error("{}:{line}: {message}", .path.display())]
    File { path: PathBuf, line: usize, message: String },
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Worktree(#[from] askup_worktree::Error),
    #[error(transparent)]
    Runner(#[from] askup_runner::Error),
    #[error(transparent)]
    Client(#[from] askup_client::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
