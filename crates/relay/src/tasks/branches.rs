//! Brings the work of a task on another host back as a branch of the dispatching host's repository.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use askup_protocol::{RunId, StateDir};
use askup_swarm::{Plan, Task, WorktreeOptions};
use askup_worktree::{PackedWork, Registry, WorktreeOwner, WorktreeReport, list_known_commits};

use crate::error::{Error, Result};

/// The dispatching side.
pub(super) struct BranchReceiver {
    registry: Registry,
    /// What the plan's relative directories start from.
    root: PathBuf,
    /// Sent with each task, so that a host packs only what is new.
    pub known_commits: Vec<String>,
}

impl BranchReceiver {
    /// Fails if a task with a worktree has no repository here to come back to.
    pub async fn new(state_dir: &StateDir, root: &Path, plan: &Plan) -> Result<Self> {
        let tasks = plan.tasks.iter().filter(|task| task.options.worktree.is_some());
        let mut known_commits = Vec::new();
        for directory in tasks.map(|task| root.join(&task.spec.dir)).collect::<BTreeSet<_>>() {
            known_commits.extend(list_known_commits(&directory).await?);
        }
        known_commits.sort_unstable();
        known_commits.dedup();
        Ok(Self { registry: Registry::new(state_dir.path()), root: root.into(), known_commits })
    }

    /// Makes `work` an unmerged worktree of `task`, which `askup diff` and `askup merge` accept.
    pub async fn receive_work(&self, run: RunId, task: &Task, work: PackedWork) -> Result<WorktreeReport> {
        let options = task.options.worktree.clone().ok_or_else(|| Error::Invalid("the task has no worktree".into()))?;
        let directory = self.root.join(&task.spec.dir);
        let commit = work.unpack(&directory).await?;
        let (agent, run) = (&task.spec.name, &run.to_string());
        let owner = WorktreeOwner { agent, run, is_sandboxed: task.spec.sandbox, is_base_untrusted: true };
        let options = WorktreeOptions { id: String::new(), ..options };
        let record = self.registry.register_branch(&directory, &commit, options, owner).await?;
        Ok(WorktreeReport::new(&record, &self.registry.inspect(&record).await?))
    }
}

/// Packs the worktree that `report` describes, on the host that ran it.
pub(super) async fn pack_work(
    state_dir: &StateDir,
    report: &WorktreeReport,
    known_commits: &[String],
) -> Result<PackedWork> {
    let registry = Registry::new(state_dir.path());
    Ok(registry.pack_work(&registry.find(&report.id, None)?, known_commits).await?)
}
