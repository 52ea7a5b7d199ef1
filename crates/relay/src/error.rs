use std::io;
use std::path::{Path, PathBuf};

use askup_protocol::frame::FrameError;

/// Why a host could not take part, or a message was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("a process of an agent cannot use --nats or this host's keys")]
    InsideAgent,
    #[error("cannot {action} {}: {cause}", .path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot {action}: {cause}")]
    Nats { action: String, cause: String },
    /// Nothing was delivered.
    #[error("{0} cannot be reached")]
    Unreachable(String),
    #[error("{0} did not reply, so this may or may not have taken effect there")]
    NoReply(String),
    #[error(
        "{0} does not trust this host's key; `askup key` prints it, and `askup key trust` there takes it as a {1}'s"
    )]
    Untrusted(String, crate::Role),
    #[error("cannot get random bytes: {0}")]
    Random(getrandom::Error),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Client(#[from] askup_client::Error),
    #[error(transparent)]
    Policy(#[from] askup_policy::Error),
    #[error(transparent)]
    Swarm(#[from] askup_swarm::Error),
    #[error(transparent)]
    Runner(#[from] askup_runner::Error),
    #[error(transparent)]
    Worktree(#[from] askup_worktree::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::File { action, path: path.into(), cause }
}

pub(crate) fn nats<E: ToString>(action: &str) -> impl FnOnce(E) -> Error {
    move |cause| Error::Nats { action: action.into(), cause: cause.to_string() }
}
