//! The record of every worktree, in askup's state directory.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::options::WorktreeOptions;
use crate::repository::Checkout;
use crate::storage::{FileLock, list_directory, read_json, write_json_durably};
use crate::watch::{ChangeWatcher, WatchScope};

const RECORD_FILE: &str = "record.json";
const LOCK_FILE: &str = "lock";

/// A process that only tests a lock holds it for an instant.
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(10);

/// How far a worktree has got. Only a `Ready` one can hold work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    Creating,
    SettingUp,
    Ready,
    Removing,
}

/// One worktree. It is written before anything is created, and removed after everything else.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorktreeRecord {
    /// The agent's name and a random suffix.
    pub id: String,
    pub agent: String,
    pub run: String,
    pub branch: String,
    /// The worktree itself.
    pub checkout: Checkout,
    /// The checkout that it was made from.
    pub source: Checkout,
    pub options: WorktreeOptions,
    pub base_commit: String,
    pub is_sandboxed: bool,
    /// Why the last attempt to merge it failed.
    pub unmerged_reason: Option<String>,
    /// The agent's own description of its work.
    pub summary: Option<String>,
    /// What the runner needs to start a sandbox like the agent's later. It is opaque here.
    pub sandbox_profile: serde_json::Value,
    pub created_at: SystemTime,
    pub(crate) phase: Phase,
    /// Whether a sandboxed agent wrote `base_commit`.
    pub(crate) is_base_untrusted: bool,
    /// The files that `.worktreeinclude` copied.
    pub(crate) included_paths: Vec<String>,
    /// The ignored paths that existed before the agent started.
    pub(crate) initial_ignored_paths: Vec<String>,
}

/// A fact about a worktree that a process other than its owner records.
#[derive(Clone, Copy)]
pub(crate) enum Annotation {
    /// The tree that `askup diff` last showed.
    ReviewedTree,
    /// The branch's commit that was last merged.
    MergedCommit,
    /// The agent whose attempt at the same task was merged.
    SupersededBy,
}

/// The worktrees of all projects. It needs no leader, and any number of processes can use it at once.
#[derive(Clone, Debug)]
pub struct Registry {
    pub(crate) state_directory: PathBuf,
}

impl Registry {
    pub fn new(state_directory: &Path) -> Self {
        Self { state_directory: state_directory.into() }
    }

    /// Returns the directory below which every change to a record happens.
    pub fn get_directory(&self) -> PathBuf {
        self.state_directory.join("worktrees")
    }

    pub(crate) fn get_record_directory(&self, id: &str) -> PathBuf {
        self.get_directory().join(id)
    }

    /// Returns all records, oldest first.
    pub fn list(&self) -> Result<Vec<WorktreeRecord>> {
        let directories = list_directory(&self.get_directory()).into_iter();
        let records = directories.filter_map(|directory| read_json(&directory.join(RECORD_FILE)).transpose());
        let mut records: Vec<WorktreeRecord> = records.collect::<Result<_>>()?;
        records.sort_by_key(|record| record.created_at);
        Ok(records)
    }

    /// Returns the worktree with this id or branch, or else the newest one of the agent with this name.
    ///
    /// An agent's name is looked up in the repository of `checkout`, if that is given.
    pub fn find(&self, name: &str, checkout: Option<&Checkout>) -> Result<WorktreeRecord> {
        let records = self.list()?;
        let is_local = |record: &WorktreeRecord| checkout.is_none_or(|checkout| record.belongs_to(checkout));
        let exact = records.iter().find(|record| record.id == name || record.branch == name);
        let found = exact.or_else(|| records.iter().rfind(|record| record.agent == name && is_local(record)));
        let message = || format!("no agent named {name} has a worktree here; `askup worktrees` lists them");
        found.cloned().ok_or_else(|| Error::Invalid(message()))
    }

    /// Returns `false` once the worktree has been removed.
    pub fn contains(&self, record: &WorktreeRecord) -> bool {
        self.get_record_directory(&record.id).join(RECORD_FILE).exists()
    }

    pub(crate) fn read_record(&self, id: &str) -> Result<Option<WorktreeRecord>> {
        read_json(&self.get_record_directory(id).join(RECORD_FILE))
    }

    pub(crate) fn write_record(&self, record: &WorktreeRecord) -> Result<()> {
        write_json_durably(&self.get_record_directory(&record.id).join(RECORD_FILE), record)
    }

    /// Returns whether a runner, or a command that merges or removes it, holds the worktree.
    pub fn is_in_use(&self, record: &WorktreeRecord) -> bool {
        FileLock::is_held(&self.get_record_directory(&record.id).join(LOCK_FILE))
    }

    /// Takes the worktree's lock, or returns `None` if it stays held for `timeout`.
    pub(crate) async fn lock(&self, id: &str, timeout: Duration) -> Result<Option<FileLock>> {
        let (directory, deadline) = (self.get_record_directory(id), tokio::time::Instant::now() + timeout);
        loop {
            crate::storage::create_private_directory(&directory)?;
            let lock = FileLock::try_acquire(&directory.join(LOCK_FILE))?;
            if lock.is_some() || tokio::time::Instant::now() > deadline {
                return Ok(lock);
            }
            tokio::time::sleep(LOCK_RETRY_DELAY).await;
        }
    }

    fn get_annotation_path(&self, id: &str, annotation: Annotation) -> PathBuf {
        self.get_record_directory(id).join(match annotation {
            Annotation::ReviewedTree => "reviewed.json",
            Annotation::MergedCommit => "merged.json",
            Annotation::SupersededBy => "superseded.json",
        })
    }

    pub(crate) fn read_annotation(&self, id: &str, annotation: Annotation) -> Result<Option<String>> {
        read_json(&self.get_annotation_path(id, annotation))
    }

    /// Does nothing if the worktree has been removed.
    pub(crate) fn write_annotation(&self, id: &str, annotation: Annotation, value: &str) -> Result<()> {
        let result = write_json_durably(&self.get_annotation_path(id, annotation), &value);
        if self.get_record_directory(id).is_dir() { result } else { Ok(()) }
    }

    /// Waits until another attempt at the worktree's task has been merged, and returns that agent's name.
    pub async fn wait_until_superseded(&self, record: &WorktreeRecord) -> Result<String> {
        if record.options.attempt_group.is_none() {
            return std::future::pending().await;
        }
        let watcher = ChangeWatcher::new([(self.get_record_directory(&record.id), WatchScope::Directory)]);
        loop {
            match self.read_annotation(&record.id, Annotation::SupersededBy)? {
                Some(agent) => return Ok(agent),
                None => watcher.wait_for_change().await,
            }
        }
    }
}

impl WorktreeRecord {
    /// Returns whether the worktree is of the same repository as `checkout`.
    pub fn belongs_to(&self, checkout: &Checkout) -> bool {
        self.checkout.common_directory == checkout.common_directory
    }

    /// Returns `false` while the worktree is being created, set up or removed.
    pub fn is_ready(&self) -> bool {
        self.phase == Phase::Ready
    }

    /// Returns the agent's working directory.
    pub fn get_agent_directory(&self) -> PathBuf {
        self.options.get_agent_directory().unwrap_or_else(|| self.checkout.root.clone())
    }
}
