//! What a worktree holds.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::diff::{Diffstat, compute_diffstat, format_count};
use crate::error::{Error, Result};
use crate::git::format_path;
use crate::private::PrivateGit;
use crate::registry::{Annotation, Phase, Registry, WorktreeRecord};
use crate::repository::{Checkout, is_agent_branch};
use crate::snapshot::{Snapshot, read_status, take_snapshot};
use crate::submodule::list_submodules;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorktreeState {
    Running,
    /// It holds work that is not on the target branch.
    Unmerged,
    Merged,
    Empty,
}

impl fmt::Display for WorktreeState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Running => "running",
            Self::Unmerged => "unmerged",
            Self::Merged => "merged",
            Self::Empty => "empty",
        })
    }
}

/// It displays as "1 commit, 2 files changed, 5 insertions(+), 1 ignored path".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorktreeStatus {
    pub state: WorktreeState,
    /// The commits that are not on the target branch.
    pub commit_count: u64,
    pub diffstat: Diffstat,
    /// The ignored files and directories that the agent created.
    pub ignored_paths: Vec<String>,
}

impl fmt::Display for WorktreeStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.commit_count > 0).then(|| format_count(self.commit_count, "commit")),
            (!self.diffstat.files.is_empty()).then(|| self.diffstat.to_string()),
            (!self.ignored_paths.is_empty()).then(|| format_count(self.ignored_paths.len() as u64, "ignored path")),
        ];
        let text = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        formatter.pad(if text.is_empty() { "no changes" } else { &text })
    }
}

/// A worktree as a run's summary shows it. It outlives the worktree's record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorktreeReport {
    pub id: String,
    pub agent: String,
    pub branch: String,
    pub path: PathBuf,
    pub into: Option<String>,
    pub state: WorktreeState,
    /// The [`WorktreeStatus`] as text.
    pub diffstat: String,
    pub unmerged_reason: Option<String>,
    pub is_attempt: bool,
    pub is_removed: bool,
}

impl WorktreeReport {
    pub fn new(record: &WorktreeRecord, status: &WorktreeStatus) -> Self {
        Self {
            id: record.id.clone(),
            agent: record.agent.clone(),
            branch: record.branch.clone(),
            path: record.checkout.root.clone(),
            into: record.options.into.clone(),
            state: status.state,
            diffstat: status.to_string(),
            unmerged_reason: record.unmerged_reason.clone(),
            is_attempt: record.options.attempt_group.is_some(),
            is_removed: false,
        }
    }
}

/// A worktree's content and its relation to the target branch.
pub(crate) struct Work {
    pub snapshot: Snapshot,
    /// The commit of the worktree's branch, which `HEAD` need not be on.
    pub tip: String,
    /// The commit that its diff starts from.
    pub fork_point: String,
    /// Commits whose history is not the agent's unmerged work.
    pub known_commits: Vec<String>,
}

impl WorktreeRecord {
    /// Returns `false` if the directory is incomplete or someone has deleted it.
    pub(crate) fn has_checkout(&self) -> bool {
        self.checkout.root.is_dir() && self.checkout.git_directory.is_dir()
    }

    /// Fails if the worktree's files exist but are no longer where, or what, git and this record say.
    pub(crate) fn check_link(&self) -> Result<()> {
        let Checkout { root, git_directory, .. } = &self.checkout;
        let gitfile = std::fs::read_to_string(git_directory.join("gitdir")).unwrap_or_default();
        let is_moved = !root.exists() && !gitfile.is_empty() && git_directory.join(gitfile.trim_end()).exists();
        if self.phase == Phase::Ready && (is_moved || root.is_dir() && !git_directory.is_dir()) {
            return Err(Error::Invalid(format!(
                "the worktree {} or its repository has been moved or pruned; move it back, or delete its files",
                root.display()
            )));
        }
        Ok(())
    }

    pub(crate) fn can_hold_files(&self) -> bool {
        self.phase == Phase::Ready && self.has_checkout()
    }

    pub(crate) async fn list_ignored_paths(&self) -> Result<Vec<String>> {
        let git = self.checkout.to_git_for(&self.checkout.read_config().await?, self.is_sandboxed);
        let entries = read_status(&git, &["--untracked-files=all", "--ignored=matching"]).await?;
        Ok(entries.into_iter().filter(|entry| entry.code == *b"!!").map(|entry| format_path(entry.path)).collect())
    }

    /// Returns a snapshot of each submodule, nested ones first.
    pub(crate) async fn snapshot_submodules(&self) -> Result<Vec<(Checkout, Snapshot)>> {
        let mut snapshots = Vec::new();
        let submodules = if self.can_hold_files() { list_submodules(&self.checkout).await? } else { Vec::new() };
        for submodule in submodules {
            let snapshot = take_snapshot(&submodule, &submodule.read_config().await?, self.is_sandboxed, &[]).await?;
            snapshots.push((submodule, snapshot));
        }
        Ok(snapshots)
    }

    /// Returns those of `paths` that did not exist when the agent started.
    pub(crate) fn select_new_ignored_paths(&self, paths: &[String]) -> Vec<String> {
        let initial: BTreeSet<&String> = self.initial_ignored_paths.iter().chain(&self.included_paths).collect();
        // A `.gitignore` that ignores itself is a placeholder, such as a sandbox's for a protected directory.
        paths.iter().filter(|path| !initial.contains(path) && !path.ends_with("/.gitignore")).cloned().collect()
    }
}

impl Registry {
    pub(crate) async fn read_work(&self, record: &WorktreeRecord) -> Result<Work> {
        let WorktreeRecord { checkout, base_commit, .. } = record;
        record.check_link()?;
        PrivateGit::synchronize_checkout(&self.state_directory, &checkout.root).await?;
        let git = checkout.to_shared_git();
        let into = record.options.into.as_deref().unwrap_or("HEAD");
        let read_snapshot = async {
            if !record.can_hold_files() {
                return Ok(None);
            }
            let config = if record.is_sandboxed { checkout.read_config().await? } else { Default::default() };
            take_snapshot(checkout, &config, record.is_sandboxed, &record.included_paths).await.map(Some)
        };
        let (snapshot, tip, target) =
            tokio::try_join!(read_snapshot, checkout.resolve_branch(&record.branch), checkout.resolve_branch(into))?;
        let tip = tip.unwrap_or_else(|| base_commit.clone());
        let snapshot = match snapshot {
            Some(snapshot) => snapshot,
            None => Snapshot { tree: git.resolve_tree(&tip).await?, head: tip.clone(), ..Snapshot::default() },
        };
        // Once a parent's branch is gone, its commits would be merged along with the child's, so they are shown too.
        let is_orphan = target.is_none() && is_agent_branch(into) && snapshot.head != *base_commit;
        let mut known_commits = Vec::from_iter((!is_orphan).then(|| base_commit.clone()));
        known_commits.extend(if target.is_some() { target } else { git.resolve_commit("HEAD").await? });
        known_commits.extend(self.read_annotation(&record.id, Annotation::MergedCommit)?);
        let fork_point = git.command(["merge-base", &snapshot.head]).args(&known_commits).read_optional_text().await?;
        Ok(Work { snapshot, tip, fork_point: fork_point.unwrap_or_else(|| base_commit.clone()), known_commits })
    }

    /// Returns the worktree's state and a summary of its work.
    pub async fn inspect(&self, record: &WorktreeRecord) -> Result<WorktreeStatus> {
        let is_in_use = self.is_in_use(record);
        match self.compute_status(record).await {
            Ok(status) if is_in_use => Ok(WorktreeStatus { state: WorktreeState::Running, ..status }),
            // Its owner can change or remove it at any moment.
            Err(_) if is_in_use => Ok(WorktreeStatus::without_work(WorktreeState::Running)),
            status => status,
        }
    }

    /// Like [`Registry::inspect`], but the state is never `Running`.
    pub(crate) async fn compute_status(&self, record: &WorktreeRecord) -> Result<WorktreeStatus> {
        if record.phase == Phase::Removing {
            return Ok(WorktreeStatus::without_work(WorktreeState::Empty));
        }
        if record.check_link().is_err() {
            return Ok(WorktreeStatus::without_work(WorktreeState::Unmerged));
        }
        if !record.checkout.common_directory.is_dir() {
            return Ok(WorktreeStatus::without_work(WorktreeState::Empty));
        }
        let Work { snapshot, tip, fork_point, known_commits } = self.read_work(record).await?;
        let count = record.checkout.to_shared_git().command(["rev-list", "--count", &snapshot.head, &tip, "--not"]);
        let commit_count = count.args(&known_commits).read_text().await?.parse().unwrap_or(1);
        let has_files = |snapshot: &Snapshot| snapshot.is_dirty || !snapshot.nested_repositories.is_empty();
        let has_work = commit_count > 0
            || has_files(&snapshot)
            || record.snapshot_submodules().await?.iter().any(|(_, snapshot)| has_files(snapshot));
        let state = if has_work {
            WorktreeState::Unmerged
        } else if tip != record.base_commit {
            WorktreeState::Merged
        } else if has_abandoned_commits(record).await? {
            WorktreeState::Unmerged
        } else {
            WorktreeState::Empty
        };
        let diffstat = if has_work {
            compute_diffstat(&record.checkout, &fork_point, &snapshot.tree).await?
        } else {
            Diffstat::default()
        };
        let ignored_paths = record.select_new_ignored_paths(&snapshot.ignored_paths);
        Ok(WorktreeStatus { state, commit_count, diffstat, ignored_paths })
    }
}

impl WorktreeStatus {
    fn without_work(state: WorktreeState) -> Self {
        Self { state, commit_count: 0, diffstat: Diffstat::default(), ignored_paths: Vec::new() }
    }
}

/// Returns the commits that only the worktree's reflog still refers to.
pub(crate) async fn list_abandoned_commits(record: &WorktreeRecord) -> Result<Vec<String>> {
    if !record.can_hold_files() {
        return Ok(Vec::new());
    }
    let git = record.checkout.to_git();
    let visited = git.command(["rev-list", "--walk-reflogs", "HEAD", "--"]).read_text().await?;
    let others: BTreeSet<&str> = visited.lines().filter(|commit| *commit != record.base_commit).collect();
    if others.is_empty() {
        return Ok(Vec::new());
    }
    let command = git.command(["rev-list", "--stdin", "--not", "--branches", "--tags", "--remotes"]);
    let unreachable =
        command.with_input(others.iter().map(|id| format!("{id}\n")).collect::<String>()).read_text().await?;
    Ok(unreachable.lines().filter(|commit| others.contains(commit)).map(String::from).collect())
}

async fn has_abandoned_commits(record: &WorktreeRecord) -> Result<bool> {
    Ok(!list_abandoned_commits(record).await?.is_empty())
}
