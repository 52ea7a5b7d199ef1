//! What can be wrong with settings.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::RuleError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A settings file or layer cannot be used.
    #[error("{0}")]
    Settings(Problem),
    #[error(transparent)]
    Rule(#[from] RuleError),
    #[error("the rule `{}` holds a secret, so it is not saved; end it with `:*` before the secret", askup_text::excerpt(.0, 120))]
    Secret(String),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: std::io::Error },
    #[error("{} must be an absolute path in UTF-8", .0.display())]
    Path(PathBuf),
    #[error("there is nowhere to keep the user's settings; set HOME or XDG_CONFIG_HOME")]
    NoConfigDir,
    #[error("the context has no level that judges")]
    NoJudge,
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }
}

/// Something about a settings file or layer that its owner should hear.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Problem {
    pub severity: Severity,
    /// A file's path, or a flag.
    pub origin: String,
    pub line: Option<usize>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    /// The file cannot be used. If it once could, those rules stay in force.
    Broken,
    /// The file has content that counts only once the person accepts it.
    Untrusted,
    /// One entry was skipped, or read with a guess.
    Warning,
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(formatter, "{}:{line}: {}", self.origin, self.message),
            None => write!(formatter, "{}: {}", self.origin, self.message),
        }
    }
}
