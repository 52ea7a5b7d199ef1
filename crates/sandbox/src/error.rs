//! Errors of this crate.

use std::io;
use std::path::Path;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system cannot provide a sandbox. The text names the cause and the fix.
    #[error("the sandbox cannot be set up: {0}")]
    Unavailable(String),
    #[error("the sandbox cannot be set up: {0}")]
    Io(#[from] io::Error),
}

/// Adds the failed action to an I/O error, and keeps its kind.
pub(crate) trait IoContext<T>: Sized {
    fn context(self, action: &str) -> io::Result<T>;

    fn path_context(self, action: &str, path: impl AsRef<Path>) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn context(self, action: &str) -> io::Result<T> {
        self.map_err(|error| describe_error(action, &error.into()))
    }

    fn path_context(self, action: &str, path: impl AsRef<Path>) -> io::Result<T> {
        self.map_err(|error| describe_error(&format!("{action} {}", path.as_ref().display()), &error.into()))
    }
}

fn describe_error(action: &str, cause: &io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot {action}: {cause}"))
}
