//! Builds the commits that add one branch to the target. It moves no branch.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use super::batch::Processor;
use super::entry::{MergeOutcome, QueueEntry};
use super::scratch;
use crate::error::{Error, Result};
use crate::executor::{APPLY_FILTERS, Executor, Step, format_user_command, quote};
use crate::git::{ANY_CHANGE, Git, format_path, is_object_id};
use crate::options::MergeStrategy;

const MERGE_OPTIONS: [&str; 5] = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"];

/// The tree of a merge, or its conflicting paths.
type MergedTree = Result<String, Vec<String>>;

impl<E: Executor> Processor<'_, E> {
    /// Returns a descendant of `tip` that has the entry's work, and the paths in which it differs from `tip`.
    pub(super) async fn combine(&self, tip: &str, entry: &QueueEntry) -> Result<(String, Vec<PathBuf>), MergeOutcome> {
        let commit = &entry.candidate.commit;
        if self.git.is_ancestor(commit, tip).await? {
            return Ok((tip.into(), Vec::new()));
        }
        let tree = self.merge_trees(tip, entry).await?.map_err(|paths| MergeOutcome::Conflict { paths })?;
        let paths = self.git.list_changed_paths(tip, &tree, ANY_CHANGE).await?;
        let approved: BTreeSet<&String> = entry.candidate.files.iter().collect();
        let unapproved: Vec<String> = paths.iter().map(format_path).filter(|path| !approved.contains(path)).collect();
        if entry.is_limited_to_files && !unapproved.is_empty() {
            return Err(MergeOutcome::UnapprovedPaths { paths: unapproved });
        }
        let record = &entry.record;
        let combined = match record.options.strategy {
            MergeStrategy::Merge => {
                let subject = format!("Merge branch '{}' into {}", record.branch, self.into);
                let message = format!("{subject}\n\n{}", record.summary.as_deref().unwrap_or_default());
                let message = self.run_commit_hooks(entry, tip, &tree, ("pre-merge-commit", "merge"), message).await?;
                let parent = self.sign_history(tip, commit).await?;
                self.create_commit(&self.git, &tree, &[tip, &parent], message.as_bytes()).await?
            }
            MergeStrategy::Rebase if let Some(rebased) = self.rebase(tip, entry, &tree).await? => rebased,
            MergeStrategy::Rebase | MergeStrategy::Squash => {
                let range = format!("{tip}..{commit}");
                let log =
                    self.git.command(["rev-list", "--reverse", "--no-merges", "--no-commit-header", "--format=%B"]);
                let log = log.arg(range).read_text().await?;
                let message = if log.trim().is_empty() { record.format_commit_message() } else { log };
                let message = self.run_commit_hooks(entry, tip, &tree, ("pre-commit", "squash"), message).await?;
                self.create_commit(&self.git, &tree, &[tip], message.as_bytes()).await?
            }
        };
        Ok((combined, paths))
    }

    /// Merges in memory. Only a merge that needs one of the repository's merge drivers uses the scratch worktree.
    async fn merge_trees(&self, tip: &str, entry: &QueueEntry) -> Result<MergedTree> {
        let commit = &entry.candidate.commit;
        let merged = self.merge_in_memory(tip, commit).await?;
        let Err(conflicts) = &merged else { return Ok(merged) };
        // Git before 2.40 applies attributes, such as `merge=union`, only from a work tree.
        let has_attributes = !self.git.command(["ls-tree", tip, ".gitattributes"]).run().await?.is_empty();
        if self.config.list_subsections("merge").is_empty() && !has_attributes {
            return Ok(merged);
        }
        let scratch = scratch::prepare(self.queue, &self.config, &[entry], tip, tip).await?;
        let text = format!(
            "tree=$(git merge-tree --write-tree --no-messages {tip} {commit}) || exit 0\n\
             git update-ref --no-deref HEAD \"$(git commit-tree --no-gpg-sign -p {tip} -m merge \"$tree\")\""
        );
        let is_sandboxed = entry.record.is_sandboxed;
        let step = Step { name: "a merge driver", checkout: &scratch.root, is_sandboxed, publishes_git: true };
        step.run(self.executor, text, None).await?;
        let Some(head) = scratch.to_git().resolve_commit("HEAD").await?.filter(|head| head != tip) else {
            return Ok(merged);
        };
        // A driver may be the agent's code, so it decides only the content of the files that it was run for.
        let (partial_tree, _) = self.run_merge_tree(tip, commit).await?;
        let changed = self.git.list_changed_paths(&partial_tree, &head, ANY_CHANGE).await?;
        if changed.iter().all(|path| conflicts.contains(&format_path(path))) {
            self.git.resolve_tree(&head).await.map(Ok)
        } else {
            Ok(merged)
        }
    }

    async fn merge_in_memory(&self, ours: &str, theirs: &str) -> Result<MergedTree> {
        let (tree, conflicts) = self.run_merge_tree(ours, theirs).await?;
        Ok(conflicts.map_or(Ok(tree), Err))
    }

    /// Returns the merged tree, and the conflicting paths if the merge is not clean. It runs no filter or driver.
    async fn run_merge_tree(&self, ours: &str, theirs: &str) -> Result<(String, Option<Vec<String>>)> {
        let git = self.git.clone().without_project_code(&self.config).without_merge_drivers(&self.config);
        let mut command = git.with_variable("GIT_ATTR_SOURCE", ours).command(MERGE_OPTIONS).args([ours, theirs]);
        let output = command.read_output().await?;
        let mut fields =
            crate::git::split_fields(&output.stdout).map(|field| String::from_utf8_lossy(field).into_owned());
        let tree = fields.next().filter(|tree| is_object_id(tree)).ok_or_else(|| command.to_error(&output))?;
        Ok((tree, (!output.status.success()).then(|| fields.filter(|path| !path.is_empty()).collect())))
    }

    /// Runs the hooks of a commit of `tree` on `tip`, and returns the message as they leave it.
    ///
    /// `hooks` is the first hook's name and the message source that `prepare-commit-msg` is told.
    async fn run_commit_hooks(
        &self,
        entry: &QueueEntry,
        tip: &str,
        tree: &str,
        (first_hook, source): (&str, &str),
        message: String,
    ) -> Result<String> {
        let message = message.replace('\0', "").trim().to_owned();
        if !self.repository.may_have_hooks(&self.config, &[first_hook, "prepare-commit-msg", "commit-msg"]) {
            return Ok(message + "\n");
        }
        let text = format!(
            "set -e\nfile=$(git rev-parse --git-path COMMIT_EDITMSG)\nprintf '%s\\n' {} > \"$file\"\n\
             git hook run --ignore-missing {first_hook}\n\
             git hook run --ignore-missing prepare-commit-msg -- \"$file\" {source}\n\
             git hook run --ignore-missing commit-msg -- \"$file\"\ncat \"$file\"",
            quote(message.chars().take(MAX_MESSAGE_LENGTH).collect::<String>())
        );
        Ok(self.run_hook_script(entry, tip, tree, text).await? + "\n")
    }

    async fn run_hook_script(&self, entry: &QueueEntry, tip: &str, tree: &str, script: String) -> Result<String> {
        let scratch = scratch::prepare(self.queue, &self.config, &[entry], tip, tree).await?;
        let (options, is_sandboxed) = (&entry.record.options, entry.record.is_sandboxed);
        let filters = if is_sandboxed && self.config.has_filters() { APPLY_FILTERS } else { "" };
        // Hook managers are installed by `setup`, and hooks use the tools that it installs.
        let setup = options.setup.as_ref().map(|setup| format_user_command(setup, &options.subdirectory));
        let text = format!("{{\n:\n{filters}{}}} >&2\n{script}", setup.unwrap_or_default());
        let step = Step { name: "a commit hook", checkout: &scratch.root, is_sandboxed, publishes_git: false };
        step.read_text(self.executor, text).await
    }

    /// Signs the commit, on the host, if the repository's configuration asks for it.
    async fn create_commit(&self, git: &Git, tree: &str, parents: &[&str], message: &[u8]) -> Result<String> {
        let signing = if self.config.is_true("commit.gpgsign") { "--gpg-sign" } else { "--no-gpg-sign" };
        let parents = parents.iter().flat_map(|parent| ["-p", parent]);
        git.command(["commit-tree", signing, tree]).args(parents).with_input(message).read_text().await
    }

    /// Creates a commit with the author and message of `original`.
    async fn copy_commit(&self, original: &str, tree: &str, parents: &[&str]) -> Result<String> {
        let format = "--format=%an%x00%ae%x00%ad%x00%B";
        let command =
            self.git.command(["rev-list", "--max-count=1", "--no-commit-header", "--date=raw", format, original]);
        let text = command.read_text().await?;
        let [name, email, date, message] = text.splitn(4, '\0').collect::<Vec<_>>()[..] else {
            return Err(Error::Invalid(format!("cannot read the commit {original}")));
        };
        let git = self.git.clone().with_variable("GIT_AUTHOR_NAME", name).with_variable("GIT_AUTHOR_EMAIL", email);
        let git = git.with_variable("GIT_AUTHOR_DATE", format!("@{date}"));
        self.create_commit(&git, tree, parents, format!("{message}\n").as_bytes()).await
    }

    /// Returns the commits in `commit` that are not in `tip`, parents first, each followed by its parents.
    async fn list_commits(&self, tip: &str, commit: &str) -> Result<Vec<Vec<String>>> {
        let command = self.git.command(["rev-list", "--reverse", "--topo-order", "--parents", commit, "--not", tip]);
        Ok(command.read_text().await?.lines().map(|line| line.split(' ').map(String::from).collect()).collect())
    }

    /// Returns a copy of the branch with every commit signed, if signing is configured. A sandbox has no signing key.
    async fn sign_history(&self, tip: &str, commit: &str) -> Result<String> {
        let mut copies: HashMap<String, String> = HashMap::new();
        let commits =
            if self.config.is_true("commit.gpgsign") { self.list_commits(tip, commit).await? } else { Vec::new() };
        for (original, parents) in commits.iter().filter_map(|ids| ids.split_first()) {
            let object = self.git.command(["cat-file", "commit", original]).read_text().await?;
            let is_signed = object.lines().take_while(|line| !line.is_empty()).any(|line| line.starts_with("gpgsig"));
            if !is_signed || parents.iter().any(|parent| copies.contains_key(parent)) {
                let parents: Vec<&str> = parents.iter().map(|id| copies.get(id).unwrap_or(id).as_str()).collect();
                let copy = self.copy_commit(original, &format!("{original}^{{tree}}"), &parents).await?;
                copies.insert(original.clone(), copy);
            }
        }
        Ok(copies.remove(commit).unwrap_or_else(|| commit.into()))
    }

    /// Replays the branch's commits on `tip`. Returns `None` unless that ends in `expected_tree`, as when the branch
    /// has resolved a conflict in a merge commit.
    async fn rebase(&self, tip: &str, entry: &QueueEntry, expected_tree: &str) -> Result<Option<String>> {
        if self.repository.may_have_hooks(&self.config, &["pre-rebase"]) {
            let text = format!("git hook run --ignore-missing pre-rebase -- {tip} {}", quote(&entry.record.branch));
            self.run_hook_script(entry, tip, expected_tree, text).await?;
        }
        let (mut head, mut tree) = (tip.to_owned(), self.git.resolve_tree(tip).await?);
        for ids in self.list_commits(tip, &entry.candidate.commit).await? {
            let [original, parent] = &ids[..] else { continue };
            // With this parent, the merge base is that of a cherry-pick.
            let ours = self.git.create_internal_commit(&tree, &[parent], "rebase").await?;
            let Ok(picked) = self.merge_in_memory(&ours, original).await? else { return Ok(None) };
            head = self.copy_commit(original, &picked, &[&head]).await?;
            tree = picked;
        }
        Ok((tree == expected_tree).then_some(head))
    }
}

/// The most characters of a commit message that is passed to hooks.
const MAX_MESSAGE_LENGTH: usize = 4000;
