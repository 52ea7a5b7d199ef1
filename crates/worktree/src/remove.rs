//! Removes worktrees, without losing work.

use std::time::Duration;

use crate::create::Worktree;
use crate::error::{Error, Result};
use crate::private::PrivateGit;
use crate::registry::{Phase, Registry, WorktreeRecord};
use crate::repository::{Checkout, to_ref};
use crate::snapshot::Snapshot;
use crate::status::{WorktreeReport, WorktreeState, list_abandoned_commits};
use crate::storage::remove_tree;
use crate::submodule::{list_submodules, save_submodule_commit};

/// How long an agent that has just ended may take to release its worktree.
pub const RELEASE_TIMEOUT: Duration = Duration::from_millis(200);

/// Removes a worktree's files and its entry in the repository, however incomplete they are.
pub(crate) async fn remove_checkout(checkout: &Checkout) -> Result<()> {
    // `git worktree remove` refuses a worktree that is half-created or has read-only directories.
    remove_tree(&checkout.root).await?;
    if checkout.git_directory.exists() {
        let _lock = checkout.lock_administration().await?;
        remove_tree(&checkout.git_directory).await?;
        drop(checkout.git_directory.parent().map(std::fs::remove_dir));
        drop(checkout.root.parent().map(std::fs::remove_dir));
    }
    Ok(())
}

impl Worktree {
    /// Releases the worktree, and removes it with its branch if it is merged, or empty and without new ignored files.
    pub async fn close(self) -> Result<WorktreeReport> {
        let status = self.registry.compute_status(&self.record).await?;
        let is_removed = status.state == WorktreeState::Merged
            || status.state == WorktreeState::Empty && status.ignored_paths.is_empty();
        let report = WorktreeReport { is_removed, ..WorktreeReport::new(&self.record, &status) };
        if report.is_removed {
            self.remove().await?;
        }
        Ok(report)
    }

    /// Removes the worktree if it is merged or empty, and returns whether it did.
    pub async fn clean(self) -> Result<bool> {
        let is_removable = self.registry.compute_status(&self.record).await?.state != WorktreeState::Unmerged;
        if is_removable { self.remove().await.map(|()| true) } else { Ok(false) }
    }

    /// Removes the worktree whatever it holds. Returns a commit with all its work, which a ref keeps from being pruned.
    pub async fn discard(self) -> Result<String> {
        let record = &self.record;
        let ref_name = format!("refs/askup/discarded/{}", record.id);
        for (index, (submodule, snapshot)) in record.snapshot_submodules().await?.iter().enumerate() {
            let commit = commit_snapshot(submodule, snapshot, &[], &record.agent).await?;
            save_submodule_commit(&record.checkout, submodule, &commit, &format!("{ref_name}-{index}")).await?;
        }
        let commit = self.registry.snapshot_commit(record).await?;
        record.checkout.to_shared_git().command(["update-ref", &ref_name, &commit]).run().await?;
        self.remove().await.map(|()| commit)
    }

    async fn remove(mut self) -> Result<()> {
        let WorktreeRecord { id, checkout, branch, .. } = self.record.clone();
        if self.record.can_hold_files() {
            for (index, submodule) in list_submodules(&checkout).await?.iter().enumerate() {
                if let Some(head) = submodule.to_shared_git().resolve_commit("HEAD").await? {
                    save_submodule_commit(&checkout, submodule, &head, &format!("refs/askup/saved/{id}/{index}"))
                        .await?;
                }
            }
        }
        self.set_phase(Phase::Removing)?;
        remove_checkout(&checkout).await?;
        if checkout.common_directory.is_dir() {
            let delete = checkout.to_shared_git().with_setting("core.packedRefsTimeout=10000");
            delete.command(["update-ref", "-d", &to_ref(&branch)]).detach().run().await?;
        }
        remove_tree(&self.registry.get_record_directory(&id)).await
    }
}

/// Returns a commit with the snapshot's content, from which its `HEAD` and `other_parents` can be reached.
async fn commit_snapshot(
    checkout: &Checkout,
    snapshot: &Snapshot,
    other_parents: &[String],
    agent: &str,
) -> Result<String> {
    if let Some(path) = snapshot.nested_repositories.first() {
        let path = checkout.root.join(path);
        return Err(Error::Invalid(format!(
            "{} is a repository, which no commit can hold; move or delete it",
            path.display()
        )));
    }
    let mut parents = vec![snapshot.head.as_str()];
    parents.extend(other_parents.iter().map(String::as_str).filter(|commit| *commit != snapshot.head));
    if !snapshot.is_dirty && parents.len() == 1 {
        return Ok(snapshot.head.clone());
    }
    checkout
        .to_shared_git()
        .create_internal_commit(&snapshot.tree, &parents, &format!("Save the work of {agent}"))
        .await
}

impl Registry {
    /// Returns a commit with all of an agent's work, uncommitted and untracked files included. It changes no ref.
    pub async fn snapshot_commit(&self, record: &WorktreeRecord) -> Result<String> {
        let work = self.read_work(record).await?;
        let mut other_parents = Vec::new();
        if work.tip == record.base_commit {
            other_parents = list_abandoned_commits(record).await?;
        } else if !record.checkout.to_shared_git().is_ancestor(&work.tip, &work.snapshot.head).await? {
            other_parents.push(work.tip);
        }
        commit_snapshot(&record.checkout, &work.snapshot, &other_parents, &record.agent).await
    }

    /// Like [`Worktree::discard`], for a worktree that is not in use.
    pub async fn discard(&self, record: &WorktreeRecord) -> Result<String> {
        let in_use = || Error::Invalid(format!("{0} is still running; end it with `askup stop {0}`", record.agent));
        self.claim(record, RELEASE_TIMEOUT).await?.ok_or_else(in_use)?.discard().await
    }

    /// Finishes or undoes what killed processes left: unpublished commits, half-done merges and scratch worktrees.
    pub async fn recover(&self) -> Result<()> {
        PrivateGit::recover_all(&self.state_directory).await?;
        self.recover_queues().await
    }
}
