//! Running a swarm in a copy of a directory.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::Plan;
use crate::error::{IoContext, Result};

/// Copies `original` to a new temporary directory, and moves the agents that work in it there. The copy is kept.
///
/// If agents need worktrees, the copy becomes a git repository with one commit.
pub fn move_to_scratch(plan: &mut Plan, original: &Path) -> Result<PathBuf> {
    let holder =
        tempfile::Builder::new().prefix("askup-scratch-").tempdir().with_action("make a temporary directory")?;
    let root = holder.path().canonicalize().with_path("find", holder.path())?;
    let copy = root.join(original.file_name().unwrap_or("scratch".as_ref()));
    copy_tree(original, &copy, &root).with_path("copy", original)?;
    for task in &mut plan.tasks {
        if let Ok(inside) = task.spec.dir.strip_prefix(original) {
            task.spec.dir = copy.components().chain(inside.components()).collect();
        }
    }
    if plan.tasks.iter().any(|task| task.options.worktree.is_some()) && !copy.join(".git").exists() {
        askup_worktree::initialize_repository(&copy)?;
    }
    drop(holder.keep());
    Ok(copy)
}

/// `holder` is left out, in case the temporary directory is inside the original.
fn copy_tree(from: &Path, to: &Path, holder: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, from, to) = (entry.file_type()?, entry.path(), to.join(entry.file_name()));
        if kind.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(from)?, to)?;
        } else if kind.is_dir() && from != holder {
            copy_tree(&from, &to, holder)?;
        } else if kind.is_file() {
            fs::copy(from, to)?;
        }
    }
    Ok(())
}
