//! Reads the uncommitted state of a checkout without changing it, and without running a sandboxed agent's code.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::config::Config;
use crate::error::{IoContext, Result};
use crate::git::{Git, format_path, join_paths, split_fields, to_path};
use crate::private::SANDBOX_INDEX;
use crate::repository::Checkout;
use crate::storage::copy_index;

/// One line of `git status --porcelain`.
pub(crate) struct StatusEntry {
    /// The letters for the index and for the work tree.
    pub code: [u8; 2],
    pub path: PathBuf,
}

/// Returns the status of a checkout. It does not look inside submodules, whose configuration may be an agent's.
pub(crate) async fn read_status(git: &Git, options: &[&str]) -> Result<Vec<StatusEntry>> {
    let command = git.command(["status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty"]);
    let output = command.args(options).run().await?;
    let parse = |entry: &[u8]| match entry {
        [index, work_tree, b' ', path @ ..] => Some(StatusEntry { code: [*index, *work_tree], path: to_path(path) }),
        _ => None,
    };
    Ok(split_fields(&output).filter_map(parse).collect())
}

/// The content of a checkout, uncommitted and untracked files included.
#[derive(Debug, Default)]
pub(crate) struct Snapshot {
    pub head: String,
    pub tree: String,
    /// Whether there is anything to commit.
    pub is_dirty: bool,
    pub ignored_paths: Vec<String>,
    /// Untracked repositories, which no tree can hold.
    pub nested_repositories: Vec<String>,
    /// Those of the excluded paths that git does not ignore.
    pub unignored_paths: Vec<String>,
}

/// Writes the content of `checkout` as a tree. Untracked files in `excluded_paths` are left out.
pub(crate) async fn take_snapshot(
    checkout: &Checkout,
    config: &Config,
    is_untrusted: bool,
    excluded_paths: &[String],
) -> Result<Snapshot> {
    let git = checkout.to_git_for(config, is_untrusted);
    let heads = git.command(["rev-parse", "HEAD", "HEAD^{tree}"]).read_text();
    let (heads, entries) =
        tokio::try_join!(heads, read_status(&git, &["--untracked-files=all", "--ignored=matching"]))?;
    let (head, tree) = heads.split_once('\n').unwrap_or_default();
    let mut snapshot = Snapshot { head: head.into(), tree: tree.into(), ..Snapshot::default() };
    let excluded_paths: BTreeSet<&str> = excluded_paths.iter().map(String::as_str).collect();
    let mut changes = Vec::new();
    for entry in entries {
        let path = format_path(&entry.path);
        match &entry.code {
            b"!!" => snapshot.ignored_paths.push(path),
            b"??" if entry.path.as_os_str().as_bytes().ends_with(b"/") => snapshot.nested_repositories.push(path),
            b"??" if excluded_paths.contains(&*path) => snapshot.unignored_paths.push(path),
            _ => changes.push(entry),
        }
    }
    if changes.is_empty() {
        return Ok(snapshot);
    }
    let directory = tempfile::tempdir().with_path("create a directory in", &std::env::temp_dir())?;
    let index = directory.path().join("index");
    if is_untrusted && config.has_filters() {
        let unmodified = list_unmodified_filtered_paths(checkout, &git, &changes, &index).await?;
        changes.retain(|entry| entry.code != *b" M" || !unmodified.contains(&entry.path));
    }
    snapshot.is_dirty = !changes.is_empty();
    copy_index(&checkout.git_directory.join("index"), &index)?;
    let git = git.with_index(&index).with_setting("index.skipHash=true").with_setting("core.splitIndex=false");
    let unstaged = changes.iter().filter(|entry| entry.code[1] != b' ');
    let (deleted, present): (Vec<_>, Vec<_>) = unstaged.partition(|entry| entry.code == *b" D");
    for (option, entries) in [("--force-remove", deleted), ("--remove", present)] {
        if !entries.is_empty() {
            let update = git.command(["update-index", "--add", "--replace", option, "-z", "--stdin"]);
            update.with_input(join_paths(entries.iter().map(|entry| &entry.path))).run().await?;
        }
    }
    snapshot.tree = git.command(["write-tree"]).read_text().await?;
    Ok(snapshot)
}

/// Without its clean filter, a file such as a Git LFS object always differs from its blob. Returns those whose file
/// times still match the sandbox's index, using `index` as a temporary file.
async fn list_unmodified_filtered_paths(
    checkout: &Checkout,
    git: &Git,
    changes: &[StatusEntry],
    index: &Path,
) -> Result<BTreeSet<PathBuf>> {
    let modified = changes.iter().filter(|entry| entry.code == *b" M").map(|entry| entry.path.clone());
    let filtered = git.select_filtered_paths(&modified.collect::<Vec<_>>()).await?;
    copy_index(&checkout.git_directory.join(SANDBOX_INDEX), index)?;
    if filtered.is_empty() || !index.exists() {
        return Ok(BTreeSet::new());
    }
    // Git compares the content of any file that is as new as the index.
    let future = SystemTime::now() + Duration::from_secs(2);
    std::fs::File::open(index).and_then(|file| file.set_modified(future)).with_path("write", index)?;
    let command = git.with_index(index).command(["diff-files", "-z", "--name-only", "--ignore-submodules=all"]);
    let changed = BTreeSet::from_iter(command.read_paths().await?);
    Ok(filtered.into_iter().filter(|path| !changed.contains(path)).collect())
}
