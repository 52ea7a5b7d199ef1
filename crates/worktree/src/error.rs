use std::io;
use std::path::{Path, PathBuf};

/// Why an operation on a worktree or repository failed. A branch that cannot be merged is an outcome, not an error.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("cannot {action} {}: {cause}", .path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("`git {subcommand}` failed in {}: {output}", .directory.display())]
    Git { subcommand: String, directory: PathBuf, output: String },
    /// A step that runs the project's own code, such as `setup` or a hook, failed.
    #[error("{step} failed with exit status {status}{}{output}", if .output.is_empty() { "" } else { ":\n" })]
    Step { step: String, status: i32, output: String },
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Adds the action and the path to an I/O error.
pub(crate) trait IoContext<T> {
    fn with_path(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn with_path(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.into(), cause: cause.into() })
    }
}
