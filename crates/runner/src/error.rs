use std::io;
use std::path::Path;

/// Why an agent could not be set up. An agent that starts and fails yields an exit, not an error.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("cannot {action}: {cause}")]
    System { action: String, cause: io::Error },
    #[error("cannot start a leader: {0}")]
    Leader(String),
    #[error(transparent)]
    Sandbox(#[from] askup_sandbox::Error),
    #[error(transparent)]
    Worktree(#[from] askup_worktree::Error),
    #[error(transparent)]
    Vendor(#[from] askup_agents::Error),
    #[error(transparent)]
    Policy(#[from] askup_policy::Error),
    #[error(transparent)]
    Client(#[from] askup_client::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Converts an I/O error into [`Error::System`].
pub trait IoContext<T> {
    /// The message is "cannot `action`: cause".
    fn with_action(self, action: &str) -> Result<T>;

    /// The message is "cannot `action` `path`: cause".
    fn with_path(self, action: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn with_action(self, action: &str) -> Result<T> {
        self.map_err(|cause| Error::System { action: action.into(), cause: cause.into() })
    }

    fn with_path(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::System { action: format!("{action} {}", path.display()), cause: cause.into() })
    }
}
