//! Locates a checkout and checks that it can be merged into.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::error::{Error, IoContext, Result};
use crate::git::{Git, to_path, to_text};
use crate::storage::FileLock;

/// The files in a git directory that mark an operation in progress.
const OPERATION_MARKERS: [(&str, &str); 5] = [
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
];

/// A work tree and its git directories, as absolute paths.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkout {
    pub root: PathBuf,
    pub git_directory: PathBuf,
    /// The directory that all worktrees of the repository share. It identifies the repository.
    pub common_directory: PathBuf,
}

impl Checkout {
    /// Returns the checkout that contains `directory`.
    pub async fn discover(directory: &Path) -> Result<Self> {
        let arguments = ["rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"];
        // Committed files can form a bare repository, and `core.worktree` would make that a checkout.
        let git = Git::discover(directory).with_setting("safe.bareRepository=explicit");
        let output = git.command(arguments).read_output().await?;
        let lines: Vec<PathBuf> = output.stdout.split(|byte| *byte == b'\n').map(to_path).collect();
        match <[PathBuf; 4]>::try_from(lines) {
            Ok([root, git_directory, common_directory, _]) if output.status.success() => {
                Ok(Self { root, git_directory, common_directory })
            }
            _ => {
                let cause = to_text(&output.stderr);
                Err(Error::Invalid(format!("{} is not in a git checkout: {cause}", directory.display())))
            }
        }
    }

    pub(crate) fn to_git(&self) -> Git {
        Git::for_checkout(&self.git_directory, &self.root)
    }

    /// Returns a [`Git`] that runs no filter if `is_untrusted`.
    pub(crate) fn to_git_for(&self, config: &Config, is_untrusted: bool) -> Git {
        if is_untrusted { self.to_git().without_project_code(config) } else { self.to_git() }
    }

    /// Returns a [`Git`] for the shared objects and refs, which works after the checkout has been removed.
    pub(crate) fn to_shared_git(&self) -> Git {
        Git::for_objects(&self.common_directory)
    }

    pub(crate) async fn read_config(&self) -> Result<Config> {
        let directory = if self.git_directory.is_dir() { &self.git_directory } else { &self.common_directory };
        Config::read(&Git::for_objects(directory)).await
    }

    /// Serializes changes to the list of worktrees. Git fails on an entry that another process is still writing.
    pub(crate) async fn lock_administration(&self) -> Result<FileLock> {
        FileLock::acquire_directory(&self.common_directory).await
    }

    /// Returns `false` if the repository is certain to have none of the hooks in `names`.
    pub(crate) fn may_have_hooks(&self, config: &Config, names: &[&str]) -> bool {
        config.get_value("core.hookspath").is_some()
            || !config.list_subsections("hook").is_empty()
            || names.iter().any(|name| self.common_directory.join("hooks").join(name).exists())
    }

    /// Returns the short name of the checked-out branch, or `None` if `HEAD` is detached.
    pub async fn read_branch(&self) -> Result<Option<String>> {
        let head = self.to_git().read_head_ref().await?;
        Ok(head.and_then(|name| Some(name.strip_prefix("refs/heads/")?.to_owned())))
    }

    /// Fails if a rebase, merge, cherry-pick or revert is in progress.
    pub fn check_no_operation(&self) -> Result<()> {
        match OPERATION_MARKERS.iter().find(|(marker, _)| self.git_directory.join(marker).exists()) {
            Some((_, operation)) => Err(Error::Invalid(format!(
                "a {operation} is in progress in {}; finish it, or run `git {operation} --abort`",
                self.root.display()
            ))),
            None => Ok(()),
        }
    }

    /// Fails if git has no name and email address to commit with.
    pub async fn check_identity(&self) -> Result<()> {
        for variable in ["GIT_COMMITTER_IDENT", "GIT_AUTHOR_IDENT"] {
            if !self.to_shared_git().command(["var", variable]).read_output().await?.status.success() {
                let message = "git has no identity to commit with; set user.name and user.email with `git config`";
                return Err(Error::Invalid(message.into()));
            }
        }
        Ok(())
    }

    /// Returns the commit of the local branch `name`, or `None` if there is no such branch.
    pub async fn resolve_branch(&self, name: &str) -> Result<Option<String>> {
        // Unlike `rev-parse`, this rejects revision syntax such as `main~1`.
        let git = self.to_shared_git();
        let output = git.command(["show-ref", "--verify", "--hash", &to_ref(name)]).read_output().await?;
        Ok(output.status.success().then(|| to_text(&output.stdout)))
    }
}

/// Makes `directory` a repository whose branch `main` has all its files, and which needs neither the user's identity
/// nor their signing key.
pub fn initialize_repository(directory: &Path) -> Result<()> {
    let script = "git init --quiet --initial-branch main && git config user.name askup && \
                  git config user.email askup@localhost && git config commit.gpgSign false && \
                  git add --all && git -c core.hooksPath=/dev/null commit --quiet --allow-empty --message 'Add the project'";
    let mut process = Git::discover(directory).create_process("sh");
    let output = process.args(["-c", script]).as_std_mut().output().with_path("run git in", directory)?;
    let error =
        || Error::Git { subcommand: "init".into(), directory: directory.into(), output: to_text(&output.stderr) };
    output.status.success().ok_or_else(error)
}

pub(crate) fn to_ref(branch: &str) -> String {
    format!("refs/heads/{branch}")
}

/// Returns whether `branch` has the form of an agent's branch, such as `askup/lint-0a1b2c`.
pub(crate) fn is_agent_branch(branch: &str) -> bool {
    branch.split_once('/').is_some_and(|(prefix, _)| prefix == "askup" || prefix.starts_with("askup-"))
}
