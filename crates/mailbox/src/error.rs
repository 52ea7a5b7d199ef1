use std::io;
use std::path::{Path, PathBuf};

use crate::JOURNAL_FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error(
        "{} has journal format {found}, and this askup reads formats up to {JOURNAL_FORMAT}; upgrade askup",
        path.display()
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("cannot encode a record: {0}")]
    Encode(#[from] bincode::error::EncodeError),
    #[error("the journal was pruned while it was being read; try again")]
    PrunedMeanwhile,
    #[error("the mailbox's writer has stopped")]
    Stopped,
}

/// A place where the journal is not what was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the journal is damaged at record {}, in {} at offset {offset}: {what}. The last good record is number {last_good}. \
     Restore the file from a backup, or run `askup repair`, which keeps the original",
    last_good + 1,
    path.display()
)]
pub struct Damage {
    pub path: PathBuf,
    pub offset: u64,
    /// Records count from 1, over the journal's whole life.
    pub last_good: u64,
    pub what: &'static str,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) trait Doing<T> {
    /// Names the action and the file in an I/O error.
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.into(), cause })
    }
}

/// Turns "no such file" into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
