//! Moves the target branch by compare-and-swap, and updates its checkout.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Queue;
use super::batch::{Link, Processor};
use super::entry::MergeOutcome;
use crate::error::{Error, IoContext, Result};
use crate::executor::{Executor, Step, quote};
use crate::git::{ANY_CHANGE, Git, format_path, join_paths, split_fields, to_path};
use crate::private::PrivateGit;
use crate::registry::Annotation;
use crate::repository::{Checkout, to_ref};
use crate::snapshot::read_status;
use crate::storage::{list_directory, read_json, remove_file, write_json_durably};
use crate::untrusted::UntrustedDirectory;

/// How long recovery waits for a checkout update that is still running.
pub(super) const LANDING_TIMEOUT: Duration = Duration::from_secs(5);

const INTENT_FILE: &str = "intent.json";
/// The content of an `index.lock` that the queue holds, by which recovery tells it from git's.
const LOCK_MARKER: &str = "askup merge queue";
/// The exit status of `advance.sh` if it changed nothing.
const UNCHANGED_STATUS: i32 = 10;
const MAX_MOVE_ATTEMPTS: u32 = 3;
/// The most paths in one script, which is a single argument.
const PATHS_PER_SCRIPT: usize = 200;

/// The target branch at the start of a batch.
pub(super) struct Target {
    pub commit: String,
    /// Where it is checked out, if anywhere.
    checkout: Option<Checkout>,
    /// Whether that is a sandboxed agent's worktree.
    is_checkout_untrusted: bool,
    uncommitted_paths: BTreeSet<PathBuf>,
}

pub(super) enum Landing {
    Done,
    /// Nothing has changed, for this reason.
    Retry(String),
}

/// Written before the target moves, and removed once everything that follows from the move is done.
#[derive(Serialize, Deserialize)]
struct Intent {
    repository: Checkout,
    checkout: Option<Checkout>,
    into: String,
    old: String,
    new: String,
    is_untrusted: bool,
    /// Set if a sandbox works in the checkout. It could swap a directory for a link between git's check and git's write.
    link_guard: Vec<OsString>,
    /// The id and commit of each worktree whose work is in `new`.
    merged: Vec<(String, String)>,
}

impl Target {
    pub async fn locate(processor: &Processor<'_, impl Executor>) -> Result<Self> {
        let Processor { repository, into, config, queue, .. } = processor;
        let checkout = find_checkout(repository, into).await?;
        let (mut is_checkout_untrusted, mut uncommitted_paths) = (false, BTreeSet::new());
        if let Some(checkout) = &checkout {
            PrivateGit::synchronize_checkout(&queue.registry.state_directory, &checkout.root).await?;
            checkout.check_no_operation()?;
            is_checkout_untrusted = queue.registry.list()?.iter().any(|r| r.is_sandboxed && r.checkout == *checkout)
                || PrivateGit::is_in_use(&queue.registry.state_directory, &checkout.root);
            let entries =
                read_status(&checkout.to_git_for(config, is_checkout_untrusted), &["--untracked-files=no"]).await?;
            uncommitted_paths.extend(entries.into_iter().map(|entry| entry.path));
        }
        let commit = repository.resolve_branch(into).await?;
        let commit = commit.ok_or_else(|| Error::Invalid(format!("the target branch {into} no longer exists")))?;
        Ok(Self { commit, checkout, is_checkout_untrusted, uncommitted_paths })
    }

    /// Reports the uncommitted files, ignored ones included, that a move from `old` to `new` would overwrite.
    pub async fn find_overlap(&self, old: &str, new: &str, changed_paths: &[PathBuf]) -> Result<Option<MergeOutcome>> {
        let Some(checkout) = &self.checkout else { return Ok(None) };
        let git = checkout.to_git().with_variable("GIT_LITERAL_PATHSPECS", "1");
        let mut overlap: BTreeSet<PathBuf> =
            changed_paths.iter().filter(|p| self.uncommitted_paths.contains(*p)).cloned().collect();
        let changed: BTreeSet<&Path> = changed_paths.iter().map(PathBuf::as_path).collect();
        for added in git.list_changed_paths(old, new, "A").await? {
            let is_file = |path: &Path| checkout.root.join(path).symlink_metadata().is_ok_and(|file| !file.is_dir());
            // An ancestor that is a file and among the changed paths is a tracked one that the merge deletes.
            match added.ancestors().filter(|path| is_file(path)).last() {
                Some(path) if path == added || !changed.contains(path) => overlap.extend([path.into()]),
                Some(_) => {}
                None if checkout.root.join(&added).is_dir() => {
                    overlap.extend(git.command(["ls-files", "-z", "--others", "--"]).arg(&added).read_paths().await?);
                }
                None => {}
            }
        }
        let paths: Vec<String> = overlap.iter().map(format_path).collect();
        Ok((!paths.is_empty()).then(|| MergeOutcome::Overlap { checkout: checkout.root.clone(), paths }))
    }

    /// Moves the branch to `new`, if it and its checkout are still as they were.
    pub async fn advance(
        &self,
        processor: &Processor<'_, impl Executor>,
        new: &str,
        links: &[Link],
    ) -> Result<Landing> {
        let Processor { repository, into, queue, .. } = processor;
        let current = Self::locate(processor).await?;
        let changed_paths = processor.git.list_changed_paths(&self.commit, new, ANY_CHANGE).await?;
        if current.commit != self.commit {
            return Ok(Landing::Retry(format!("{into} keeps moving")));
        }
        if let Some(overlap) = current.find_overlap(&self.commit, new, &changed_paths).await? {
            return Ok(Landing::Retry(overlap.to_string()));
        }
        let link_guard = match &current.checkout {
            Some(Checkout { root, .. }) if PrivateGit::is_in_use(&queue.registry.state_directory, root) => {
                processor.executor.build_link_guard(root).with_path("update", root)?
            }
            _ => Vec::new(),
        };
        let intent = Intent {
            link_guard,
            repository: repository.clone(),
            checkout: current.checkout.clone(),
            into: into.clone(),
            old: self.commit.clone(),
            new: new.into(),
            is_untrusted: current.is_checkout_untrusted || links.iter().any(|link| link.entry.record.is_sandboxed),
            merged: links
                .iter()
                .map(|link| (link.entry.record.id.clone(), link.entry.candidate.commit.clone()))
                .collect(),
        };
        write_json_durably(&queue.directory.join(INTENT_FILE), &intent)?;
        let agents: Vec<&str> = links.iter().map(|link| link.entry.record.agent.as_str()).collect();
        let message = format!("askup: merge {}", agents.join(", "));
        let result = current.move_branch_unless_moved(processor, &intent, &message).await;
        let has_moved = finish(queue, &intent, !matches!(result, Ok(Landing::Done))).await?;
        if !has_moved {
            return result;
        }
        if let Some(checkout) = &intent.checkout {
            // As in git, a failure here does not undo the merge.
            drop(run_checkout_code(processor, checkout, &intent).await);
            PrivateGit::synchronize_checkout(&queue.registry.state_directory, &checkout.root).await?;
        }
        Ok(Landing::Done)
    }

    /// Only a target that has moved is worth verifying again. Any other obstacle is an error, unless it is brief.
    async fn move_branch_unless_moved(
        &self,
        processor: &Processor<'_, impl Executor>,
        intent: &Intent,
        message: &str,
    ) -> Result<Landing> {
        let mut attempt = 1;
        loop {
            match self.move_branch(processor, intent, message).await? {
                Landing::Retry(cause)
                    if intent.repository.resolve_branch(&intent.into).await?.as_ref() == Some(&intent.old) =>
                {
                    if attempt == MAX_MOVE_ATTEMPTS {
                        return Err(Error::Invalid(format!("{} cannot be updated: {cause}", intent.into)));
                    }
                    attempt += 1;
                }
                landing => return Ok(landing),
            }
        }
    }

    async fn move_branch(
        &self,
        processor: &Processor<'_, impl Executor>,
        intent: &Intent,
        message: &str,
    ) -> Result<Landing> {
        let ref_name = to_ref(&intent.into);
        let checkout = self.checkout.as_ref().unwrap_or(&intent.repository);
        let git = if self.checkout.is_some() { checkout.to_git() } else { checkout.to_shared_git() };
        let git = if intent.is_untrusted { git.without_project_code(&processor.config) } else { git.with_hooks() };
        let script = match self.checkout {
            Some(_) => include_str!("advance.sh"),
            None => r#"git "$@" update-ref -m "$MESSAGE" "$REF" "$NEW" "$OLD" || exit 10"#,
        };
        let log_path = processor.queue.directory.join("advance.log");
        let git = git.with_wrapper(&intent.link_guard);
        let mut process = git.create_process("sh");
        process.args(["-c", script, "sh"]).args(git.list_options()).env("GIT_DIRECTORY", &checkout.git_directory);
        process.envs([("REF", &*ref_name), ("OLD", &intent.old), ("NEW", &intent.new), ("MESSAGE", message)]);
        process
            .env("LOCK_MARKER", LOCK_MARKER)
            .env("REFRESH_WITH_FILTERS", if self.is_checkout_untrusted { "" } else { "1" });
        // It goes on if askup is killed, and keeps the queue locked through its standard input.
        let status = async {
            let log = fs::File::create(&log_path)?;
            process
                .process_group(0)
                .stdin(processor.lock.duplicate()?)
                .stdout(log.try_clone()?)
                .stderr(log)
                .status()
                .await
        };
        let status = status.await.with_path("run git in", &checkout.root)?;
        let output = fs::read_to_string(&log_path).unwrap_or_default().trim().to_owned();
        match status.code() {
            Some(0) => Ok(Landing::Done),
            Some(UNCHANGED_STATUS) => Ok(Landing::Retry(output)),
            _ => Err(Error::Git { subcommand: "read-tree".into(), directory: checkout.root.clone(), output }),
        }
    }
}

/// Returns the checkout that has the branch `into` checked out.
async fn find_checkout(repository: &Checkout, into: &str) -> Result<Option<Checkout>> {
    let (ref_name, common_directory) = (to_ref(into), &repository.common_directory);
    if repository.root.is_dir() && repository.read_branch().await.is_ok_and(|branch| branch.as_deref() == Some(into)) {
        return Ok(Some(repository.clone()));
    }
    // During a rebase, the branch is not checked out, but git will overwrite it.
    for directory in list_directory(&common_directory.join("worktrees")).iter().chain([common_directory]) {
        let read = |name| fs::read_to_string(directory.join(name).join("head-name")).unwrap_or_default();
        if ["rebase-merge", "rebase-apply"].into_iter().any(|name| read(name).trim() == ref_name) {
            return Err(Error::Invalid(format!("a rebase of {into} is in progress; finish or abort it")));
        }
    }
    let lock = repository.lock_administration().await?;
    let listing = Git::discover(common_directory).command(["worktree", "list", "--porcelain", "-z"]).run().await?;
    drop(lock);
    let mut root = PathBuf::new();
    for field in split_fields(&listing) {
        if let Some(path) = field.strip_prefix(b"worktree ") {
            root = to_path(path);
        } else if field.strip_prefix(b"branch ") == Some(ref_name.as_bytes()) && root.is_dir() {
            return Checkout::discover(&root).await.map(Some);
        }
    }
    Ok(None)
}

/// Applies the filters that the host left out, and runs the `post-merge` hook.
async fn run_checkout_code(
    processor: &Processor<'_, impl Executor>,
    checkout: &Checkout,
    intent: &Intent,
) -> Result<()> {
    let config = &processor.config;
    let git = checkout.to_git().without_project_code(config).with_wrapper(&intent.link_guard);
    let step =
        Step { name: "post-merge", checkout: &checkout.root, is_sandboxed: intent.is_untrusted, publishes_git: false };
    if intent.is_untrusted && config.has_filters() {
        let paths = git.select_filtered_paths(&git.list_changed_paths(&intent.old, &intent.new, "AMT").await?).await?;
        for paths in paths.chunks(PATHS_PER_SCRIPT) {
            let words = paths.iter().map(quote).collect::<Vec<_>>().join(" ");
            let text = format!("set -- {words}\nrm -f -- \"$@\" && git checkout-index --quiet -- \"$@\"");
            if step.run(processor.executor, text, None).await.is_err() {
                git.command(["checkout-index", "--quiet", "-z", "--stdin"])
                    .with_input(join_paths(paths))
                    .read_output()
                    .await?;
            }
        }
        // The index has the sizes of the unfiltered files, by which git would take them for modified.
        set_index_entries(&git, &intent.new, &paths.into_iter().collect()).await?;
    }
    if checkout.may_have_hooks(config, &["post-merge"]) {
        git.command(["update-ref", "ORIG_HEAD", &intent.old]).run().await?;
        let original_head =
            if intent.is_untrusted { format!("git update-ref ORIG_HEAD {}\n", intent.old) } else { String::new() };
        step.run(processor.executor, original_head + "git hook run --ignore-missing post-merge -- 0", None).await?;
    }
    Ok(())
}

/// Sets the index entries of `paths` to those of `commit`, without file times.
async fn set_index_entries(git: &Git, commit: &str, paths: &BTreeSet<PathBuf>) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let removal = format!("0 {}\t", "0".repeat(commit.len()));
    let mut input: Vec<u8> = paths.iter().flat_map(|path| [removal.as_bytes(), &join_paths([path])].concat()).collect();
    let listing = git.command(["ls-tree", "-r", "-z", commit]).run().await?;
    let is_selected =
        |entry: &&[u8]| crate::git::split_at_tab(entry).is_some_and(|(_, path)| paths.contains(&to_path(path)));
    input.extend(split_fields(&listing).filter(is_selected).flat_map(|entry| [entry, b"\0"].concat()));
    git.command(["update-index", "-z", "--index-info"]).with_input(input).detach().run().await.map(drop)
}

pub(super) fn is_landing(queue: &Queue) -> bool {
    queue.directory.join(INTENT_FILE).exists()
}

pub(super) async fn recover(queue: &Queue) -> Result<()> {
    match read_json::<Intent>(&queue.directory.join(INTENT_FILE))? {
        Some(intent) if intent.repository.common_directory.is_dir() => finish(queue, &intent, true).await.map(drop),
        _ => remove_file(&queue.directory.join(INTENT_FILE)),
    }
}

/// Completes an intent if the target has moved, and returns whether it has.
async fn finish(queue: &Queue, intent: &Intent, was_interrupted: bool) -> Result<bool> {
    let mut has_moved = true;
    if was_interrupted {
        let tip = intent.repository.resolve_branch(&intent.into).await?;
        let git = intent.repository.to_shared_git();
        has_moved = if let Some(tip) = &tip { git.is_ancestor(&intent.new, tip).await? } else { false };
        if let Some(checkout) = intent.checkout.as_ref().filter(|checkout| checkout.git_directory.is_dir()) {
            remove_own_locks(checkout, intent)?;
            let index_backup = checkout.git_directory.join("index.askup-old");
            if checkout.read_branch().await?.as_ref() == Some(&intent.into) {
                if tip.as_ref() == Some(&intent.new) {
                    complete_checkout(checkout, intent).await?;
                } else if tip.as_ref() == Some(&intent.old) && index_backup.exists() {
                    let git = checkout.to_git().without_project_code(&checkout.read_config().await?);
                    set_index_entries(&git, &intent.old, &list_pending_paths(&git, intent).await?).await?;
                }
            }
            remove_file(&index_backup)?;
        }
    }
    if has_moved {
        mark_merged(queue, intent)?;
    }
    remove_file(&queue.directory.join(INTENT_FILE)).map(|()| has_moved)
}

/// Removes the lock files of an `advance.sh` that was killed.
fn remove_own_locks(checkout: &Checkout, intent: &Intent) -> Result<()> {
    let has_content =
        |path: &Path, text: &str| fs::read(path).is_ok_and(|content| content.trim_ascii() == text.as_bytes());
    let index_lock = checkout.git_directory.join("index.lock");
    if !has_content(&index_lock, LOCK_MARKER) {
        return Ok(());
    }
    let branch_lock = checkout.common_directory.join(to_ref(&intent.into) + ".lock");
    if has_content(&branch_lock, &intent.new) {
        remove_file(&branch_lock)?;
        remove_file(&checkout.git_directory.join("HEAD.lock"))?;
    }
    ["index.askup", "index.askup.lock", "index.askup-next", "index.askup-next.lock", "index.lock"]
        .iter()
        .try_for_each(|name| remove_file(&checkout.git_directory.join(name)))
}

/// Returns the paths that the move changes, except those that someone has staged with other content since.
async fn list_pending_paths(git: &Git, intent: &Intent) -> Result<BTreeSet<PathBuf>> {
    let list_staged = async |commit: &str| {
        let command = git.command(["diff-index", "--cached", "-z", "--name-only", "--no-renames", commit]);
        command.read_paths().await.map(BTreeSet::from_iter)
    };
    let restaged = &list_staged(&intent.old).await? & &list_staged(&intent.new).await?;
    Ok(&BTreeSet::from_iter(git.list_changed_paths(&intent.old, &intent.new, ANY_CHANGE).await?) - &restaged)
}

/// Finishes a checkout update that was interrupted. A file that matches neither commit is someone's edit, and stays.
async fn complete_checkout(checkout: &Checkout, intent: &Intent) -> Result<()> {
    let git = checkout.to_git_for(&checkout.read_config().await?, intent.is_untrusted).with_wrapper(&intent.link_guard);
    let files = UntrustedDirectory::open(&checkout.root).with_path("open", &checkout.root)?;
    let pending = list_pending_paths(&git, intent).await?;
    let added = BTreeSet::from_iter(git.list_changed_paths(&intent.old, &intent.new, "A").await?);
    let directory = tempfile::tempdir().with_path("create a directory in", &std::env::temp_dir())?;
    let old_git = git.with_index(&directory.path().join("index"));
    set_index_entries(&old_git, &intent.old, &pending).await?;
    old_git.command(["update-index", "-q", "--ignore-submodules", "--refresh"]).run().await?;
    let modified = old_git.command(["diff-files", "-z", "--name-only", "--ignore-submodules=all"]).read_paths();
    let modified = BTreeSet::from_iter(modified.await?);
    for path in &pending {
        let file = checkout.root.join(path);
        // Git creates a file before it writes the content.
        let is_truncated = file.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
        let is_old = !added.contains(path) && !modified.contains(path) && (file.is_symlink() || file.is_file());
        if (is_old || is_truncated) && !path.ancestors().skip(1).any(|parent| checkout.root.join(parent).is_symlink()) {
            files.remove_file(path).with_path("remove", &file)?;
        }
    }
    set_index_entries(&git, &intent.new, &pending).await?;
    // Without `--force` it writes only the missing files, and reports the others as an error.
    let mut check_out =
        git.command(["checkout-index", "--quiet", "-u", "-z", "--stdin"]).with_input(join_paths(&pending));
    check_out.read_output().await.map(drop)
}

fn mark_merged(queue: &Queue, intent: &Intent) -> Result<()> {
    let registry = &queue.registry;
    for (id, commit) in &intent.merged {
        registry.write_annotation(id, Annotation::MergedCommit, commit)?;
        let Some(record) = registry.read_record(id)?.filter(|r| r.options.attempt_group.is_some()) else { continue };
        for rival in registry.list()? {
            if rival.id != *id && rival.options.attempt_group == record.options.attempt_group {
                registry.write_annotation(&rival.id, Annotation::SupersededBy, &record.agent)?;
            }
        }
    }
    Ok(())
}
