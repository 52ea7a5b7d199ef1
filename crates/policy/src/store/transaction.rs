//! Replaces several files so that either all of them change or none does.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use super::file::read_text;
use crate::Error;

/// How long to wait for another writer of the same directory. It also ends a deadlock between two transactions.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Dropping a transaction without committing it changes no file.
#[derive(Default)]
pub(super) struct Transaction {
    /// The locks are on directories, since a rename replaces the file.
    locks: Vec<(PathBuf, File)>,
    changes: Vec<Change>,
    /// The paths by which readers know the staged files.
    aliases: Vec<PathBuf>,
}

struct Change {
    path: PathBuf,
    old_text: Option<String>,
    new_text: String,
}

impl Transaction {
    /// Locks the directory of `path` and calls `edit` with the file's text, including changes staged earlier.
    /// Stages the text that `edit` returns, if any, and returns whether it did.
    pub fn stage(
        &mut self,
        path: &Path,
        edit: impl FnOnce(Option<&str>) -> Result<Option<String>, Error>,
    ) -> Result<bool, Error> {
        let (directory, name) = path.parent().zip(path.file_name()).ok_or_else(|| Error::Path(path.to_owned()))?;
        self.add_alias(path);
        let path = self.lock_directory(directory).map_err(Error::io("lock", directory))?.join(name);
        if let Some(change) = self.changes.iter_mut().find(|change| change.path == path) {
            return Ok(edit(Some(&change.new_text))?.map(|text| change.new_text = text).is_some());
        }
        let old_text = read_text(&path).map_err(Error::io("read", &path))?;
        let Some(new_text) = edit(old_text.as_deref())? else { return Ok(false) };
        self.changes.push(Change { path, old_text, new_text });
        Ok(true)
    }

    pub fn add_alias(&mut self, path: &Path) {
        self.aliases.push(path.to_owned());
    }

    /// Writes every new text to a temporary file, and only then renames them into place. Returns the paths that
    /// readers must read again.
    pub fn commit(self) -> Result<Vec<PathBuf>, Error> {
        let drafts = self
            .changes
            .iter()
            .map(|change| write_draft(&change.path, &change.new_text).map_err(Error::io("write", &change.path)));
        let drafts: Vec<NamedTempFile> = drafts.collect::<Result<_, _>>()?;
        for (index, (draft, change)) in drafts.into_iter().zip(&self.changes).enumerate() {
            if let Err(error) = draft.persist(&change.path) {
                // The rename's error is the one to report, whether or not the rollback succeeds.
                self.changes[..index].iter().for_each(|change| drop(change.roll_back()));
                return Err(Error::io("write", &change.path)(error.error));
            }
        }
        for (directory, file) in self.locks.iter().filter(|_| !self.changes.is_empty()) {
            file.sync_all().map_err(Error::io("sync", directory))?;
        }
        Ok(self.aliases)
    }

    /// Creates and locks `directory`, and returns its canonical path.
    fn lock_directory(&mut self, directory: &Path) -> io::Result<PathBuf> {
        fs::create_dir_all(directory)?;
        let directory = directory.canonicalize()?;
        if self.locks.iter().all(|(locked, _)| *locked != directory) {
            // The trailing slash makes opening anything but a directory fail instead of block.
            let file = File::open(directory.join(""))?;
            let deadline = Instant::now() + LOCK_TIMEOUT;
            while let Err(error) = file.try_lock() {
                match error {
                    TryLockError::Error(error) => return Err(error),
                    TryLockError::WouldBlock if Instant::now() > deadline => {
                        let message = format!("another process has held its lock for {LOCK_TIMEOUT:?}");
                        return Err(io::Error::new(io::ErrorKind::TimedOut, message));
                    }
                    TryLockError::WouldBlock => std::thread::sleep(LOCK_RETRY_INTERVAL),
                }
            }
            self.locks.push((directory.clone(), file));
        }
        Ok(directory)
    }
}

impl Change {
    fn roll_back(&self) -> io::Result<()> {
        match &self.old_text {
            Some(text) => write_draft(&self.path, text)?.persist(&self.path).map(drop).map_err(|error| error.error),
            None => fs::remove_file(&self.path),
        }
    }
}

/// Writes `text` to a synced temporary file beside `path`, with the permissions of `path`.
fn write_draft(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    let mut draft = builder.permissions(fs::Permissions::from_mode(0o666)).tempfile_in(path.with_file_name(""))?;
    if let Ok(metadata) = fs::metadata(path) {
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft)
}
