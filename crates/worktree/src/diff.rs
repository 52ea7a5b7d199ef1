//! Diffs for review.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::git::{Git, GitCommand, is_object_id, split_fields};
use crate::registry::{Annotation, Registry, WorktreeRecord};
use crate::repository::{Checkout, to_ref};

/// A larger patch is shown as a diffstat only.
pub const MAX_PATCH_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    /// The path before a rename.
    pub old_path: Option<String>,
    pub insertions: u64,
    pub deletions: u64,
    pub is_binary: bool,
}

/// The changed files. It displays as "2 files changed, 5 insertions(+)".
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diffstat {
    pub files: Vec<FileChange>,
}

#[derive(Clone, Debug)]
pub struct Diff {
    pub diffstat: Diffstat,
    /// `None` if it is larger than [`MAX_PATCH_BYTES`]. It is not yet safe for a terminal.
    pub patch: Option<Vec<u8>>,
    /// The id of the content that the diff leads to.
    pub tree: String,
}

impl fmt::Display for Diffstat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} changed", format_count(self.files.len() as u64, "file"))?;
        let insertions: u64 = self.files.iter().map(|file| file.insertions).sum();
        let deletions: u64 = self.files.iter().map(|file| file.deletions).sum();
        for (count, noun, sign) in [(insertions, "insertion", '+'), (deletions, "deletion", '-')] {
            if count > 0 {
                write!(formatter, ", {}({sign})", format_count(count, noun))?;
            }
        }
        Ok(())
    }
}

pub(crate) fn format_count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Compares two trees. No `.gitattributes` applies, in a work tree or an index, since one could hide a change.
fn create_diff_command(checkout: &Checkout, old: &str, new: &str, format: &[&str]) -> GitCommand {
    let git: Git = checkout.to_shared_git().with_index(&checkout.common_directory.join("askup-no-index"));
    let options = ["diff-tree", "-r", "--find-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none"];
    git.with_setting("core.quotePath=false").command(options).args(format).args([old, new])
}

pub(crate) async fn compute_diffstat(checkout: &Checkout, old: &str, new: &str) -> Result<Diffstat> {
    let output = create_diff_command(checkout, old, new, &["--numstat", "-z"]).run().await?;
    let mut fields = split_fields(&output).map(|field| String::from_utf8_lossy(field).into_owned());
    let mut files = Vec::new();
    while let Some(field) = fields.next() {
        let [insertions, deletions, path] = field.splitn(3, '\t').collect::<Vec<_>>()[..] else { continue };
        let old_path = if path.is_empty() { fields.next() } else { None };
        files.push(FileChange {
            path: if path.is_empty() { fields.next().unwrap_or_default() } else { path.into() },
            old_path,
            insertions: insertions.parse().unwrap_or_default(),
            deletions: deletions.parse().unwrap_or_default(),
            is_binary: insertions == "-",
        });
    }
    Ok(Diffstat { files })
}

async fn compute_diff(checkout: &Checkout, old: &str, tree: String) -> Result<Diff> {
    let patch = create_diff_command(checkout, old, &tree, &["--patch"]).read_limited(MAX_PATCH_BYTES);
    let (diffstat, patch) = tokio::try_join!(compute_diffstat(checkout, old, &tree), patch)?;
    Ok(Diff { diffstat, patch, tree })
}

/// Returns the best common ancestor of `commit` and the branch `into`.
pub(crate) async fn find_merge_base(checkout: &Checkout, into: &str, commit: &str) -> Result<String> {
    let base =
        checkout.to_shared_git().command(["merge-base", "--", &to_ref(into), commit]).read_optional_text().await?;
    base.ok_or_else(|| Error::Invalid(format!("{commit} shares no history with {into}")))
}

/// Returns what merging `commit` into the branch `into` would change, in the repository at `directory`.
pub async fn diff_commit(directory: &Path, into: &str, commit: &str) -> Result<Diff> {
    if !is_object_id(commit) {
        return Err(Error::Invalid(format!("{commit:?} is not a commit id")));
    }
    let checkout = Checkout::discover(directory).await?;
    let tree = checkout.to_shared_git().resolve_tree(commit).await?;
    compute_diff(&checkout, &find_merge_base(&checkout, into, commit).await?, tree).await
}

impl Registry {
    /// Returns all of an agent's work that is not merged, uncommitted and untracked files included.
    pub async fn diff(&self, record: &WorktreeRecord) -> Result<Diff> {
        let work = self.read_work(record).await?;
        compute_diff(&record.checkout, &work.fork_point, work.snapshot.tree).await
    }

    /// Records that a person was shown `tree`, from a [`Diff`]. A manual merge then refuses any other content.
    pub fn mark_reviewed(&self, record: &WorktreeRecord, tree: &str) -> Result<()> {
        self.write_annotation(&record.id, Annotation::ReviewedTree, tree)
    }
}
