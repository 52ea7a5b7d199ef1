//! The merge queue.
//!
//! Each target branch has a directory. A submitter writes its entries there, and whichever submitter gets the
//! directory's lock processes the entries of all. So branches approved together are verified together, with no daemon,
//! and if that process dies the next submitter takes over.

mod batch;
mod combine;
mod entry;
mod scratch;
mod target;

use std::path::{Path, PathBuf};
use std::pin::pin;

use serde::{Deserialize, Serialize};

use self::batch::Processor;
pub use self::entry::{MergeOutcome, QueueEntry, QueuePhase, QueueProgress};
use crate::error::Result;
use crate::executor::Executor;
use crate::registry::Registry;
use crate::storage::{
    FileLock, create_private_directory, hash_paths, list_directory, read_json, remove_file, write_json,
};
use crate::watch::{ChangeWatcher, WatchScope};

const LOCK_FILE: &str = "lock";
const PROGRESS_FILE: &str = "progress.json";

#[derive(Serialize, Deserialize)]
struct Submission {
    entry: QueueEntry,
    batch_key: String,
}

/// The files of one entry: `.json` for the submission, `.lock` held by its submitter, and `.outcome`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct EntryFiles(PathBuf);

impl EntryFiles {
    fn read_outcome(&self) -> Result<Option<MergeOutcome>> {
        read_json(&self.0.with_extension("outcome"))
    }

    fn write_outcome(&self, outcome: &MergeOutcome) -> Result<()> {
        write_json(&self.0.with_extension("outcome"), outcome)
    }

    fn remove(&self) -> Result<()> {
        ["json", "outcome", "lock"].iter().try_for_each(|extension| remove_file(&self.0.with_extension(extension)))
    }
}

/// The directory of one target branch's queue.
struct Queue {
    registry: Registry,
    directory: PathBuf,
}

impl Queue {
    fn get_entries_directory(&self) -> PathBuf {
        self.directory.join("entries")
    }

    /// Returns the undecided entries with `batch_key`, oldest first, and removes those whose submitter has gone.
    fn list_waiting(&self, batch_key: &str) -> Result<Vec<(EntryFiles, QueueEntry)>> {
        let mut waiting = Vec::new();
        for path in list_directory(&self.get_entries_directory()) {
            let files = EntryFiles(path.clone());
            if path.extension().is_none_or(|extension| extension != "json") {
                continue;
            }
            if !FileLock::is_held(&path.with_extension("lock")) {
                files.remove()?;
            } else if files.read_outcome()?.is_none()
                && let Some(submission) = read_json::<Submission>(&path)?.filter(|s| s.batch_key == batch_key)
            {
                waiting.push((files, submission.entry));
            }
        }
        Ok(waiting)
    }

    /// Finishes or undoes the work of a processor that died. The caller holds the lock.
    async fn recover(&self) -> Result<()> {
        target::recover(self).await?;
        scratch::remove(self).await?;
        remove_file(&self.directory.join(PROGRESS_FILE))
    }
}

impl Registry {
    /// Returns the directory below which every queue writes its progress and the output of `verify`.
    pub fn get_queue_directory(&self) -> PathBuf {
        self.state_directory.join("merge-queue")
    }

    /// Returns the progress of every queue that is being processed, by any process.
    pub fn read_queue_progress(&self) -> Vec<QueueProgress> {
        let active =
            list_directory(&self.get_queue_directory()).into_iter().filter(|d| FileLock::is_held(&d.join(LOCK_FILE)));
        active.filter_map(|directory| read_json(&directory.join(PROGRESS_FILE)).ok()?).collect()
    }

    /// Merges `entries`, which share a repository and a target, and returns their outcomes in order.
    ///
    /// Entries of other processes with the same `batch_key` may be verified along with them, by either's executor.
    pub async fn merge(
        &self,
        entries: Vec<QueueEntry>,
        batch_key: &str,
        executor: &impl Executor,
        on_progress: impl Fn(&QueueProgress),
    ) -> Result<Vec<MergeOutcome>> {
        let Some(first) = entries.first().cloned() else { return Ok(Vec::new()) };
        let name = hash_paths(&[&first.record.checkout.common_directory, Path::new(&first.candidate.into)]);
        let queue = Queue { registry: self.clone(), directory: self.get_queue_directory().join(name) };
        create_private_directory(&queue.get_entries_directory())?;
        let time = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let (mut submitted, mut locks) = (Vec::new(), Vec::new());
        for (index, entry) in entries.into_iter().enumerate() {
            let path = queue.get_entries_directory().join(format!("{time:020}-{}-{index:06}.json", std::process::id()));
            locks.push(FileLock::acquire(&path.with_extension("lock")).await?);
            write_json(&path, &Submission { entry, batch_key: batch_key.into() })?;
            submitted.push(EntryFiles(path));
        }

        let read_outcomes = || submitted.iter().map(EntryFiles::read_outcome).collect::<Result<Option<Vec<_>>>>();
        let lock_path = queue.directory.join(LOCK_FILE);
        let wait_for_other_processor = async {
            let watcher = ChangeWatcher::new([(queue.get_entries_directory(), WatchScope::Directory)]);
            while read_outcomes().is_ok_and(|outcomes| outcomes.is_none()) {
                watcher.wait_for_change().await;
            }
        };
        let lock = tokio::select! {
            biased;
            lock = FileLock::acquire(&lock_path) => Some(lock?),
            () = pin!(wait_for_other_processor) => None,
        };
        if let Some(lock) = lock.filter(|_| read_outcomes().is_ok_and(|outcomes| outcomes.is_none())) {
            queue.recover().await?;
            let result = async {
                let mut processor = Processor::new(&queue, &lock, &first, executor, &on_progress).await?;
                while read_outcomes()?.is_none() {
                    processor.process_batch(batch_key).await?;
                }
                Ok(())
            };
            let result: Result<()> = result.await;
            result.and(queue.recover().await)?;
        }
        let outcomes = read_outcomes()?.unwrap_or_default();
        submitted.iter().try_for_each(EntryFiles::remove).map(|()| outcomes)
    }

    pub(crate) async fn recover_queues(&self) -> Result<()> {
        for directory in list_directory(&self.get_queue_directory()) {
            let queue = Queue { registry: self.clone(), directory };
            // The process that moves the target outlives a killed askup, and holds the lock until it is done.
            let timeout = if target::is_landing(&queue) { target::LANDING_TIMEOUT } else { std::time::Duration::ZERO };
            let lock = match FileLock::try_acquire(&queue.directory.join(LOCK_FILE))? {
                Some(lock) => Some(lock),
                None if timeout.is_zero() => None,
                None => tokio::time::timeout(timeout, FileLock::acquire(&queue.directory.join(LOCK_FILE)))
                    .await
                    .ok()
                    .transpose()?,
            };
            if lock.is_some() {
                queue.recover().await?;
            }
        }
        Ok(())
    }
}
