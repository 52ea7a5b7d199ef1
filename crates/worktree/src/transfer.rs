//! Moves an agent's work to another clone of the repository, as a git pack.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::git::is_object_id;
use crate::registry::{Registry, WorktreeRecord};
use crate::repository::Checkout;

pub const MAX_PACK_BYTES: u64 = 32 << 20;
/// The sender leaves out the history of the newest of this many commits that it also has.
const MAX_KNOWN_COMMITS: usize = 256;

/// A commit, and the objects of its history that the receiver lacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PackedWork {
    commit: String,
    pack: Vec<u8>,
}

/// Returns recent commits of the repository at `directory`, for [`Registry::pack_work`] on the other side.
pub async fn list_known_commits(directory: &Path) -> Result<Vec<String>> {
    let git = Checkout::discover(directory).await?.to_git();
    let limit = format!("--max-count={MAX_KNOWN_COMMITS}");
    Ok(git
        .command(["rev-list", &limit, "HEAD", "--branches", "--"])
        .read_text()
        .await?
        .lines()
        .map(String::from)
        .collect())
}

impl Registry {
    /// Packs all of the worktree's work. What is uncommitted becomes one more commit, which only the pack has.
    pub async fn pack_work(&self, record: &WorktreeRecord, known_commits: &[String]) -> Result<PackedWork> {
        let (git, commit) = (record.checkout.to_shared_git(), self.snapshot_commit(record).await?);
        let candidates: String =
            known_commits.iter().filter(|id| is_object_id(id)).map(|id| format!("{id}\n")).collect();
        let list_present = git.command(["rev-list", "--no-walk", "--ignore-missing", "--stdin"]);
        let present = list_present.with_input(candidates).read_text().await?;
        let revisions: String = present.lines().map(|id| format!("^{id}\n")).chain([format!("{commit}\n")]).collect();
        let command = git.command(["pack-objects", "--revs", "--stdout", "--quiet"]).with_input(revisions);
        let too_large = || Error::Invalid(format!("its new objects take more than {} MiB", MAX_PACK_BYTES >> 20));
        Ok(PackedWork { commit, pack: command.read_limited(MAX_PACK_BYTES).await?.ok_or_else(too_large)? })
    }
}

impl PackedWork {
    pub fn byte_count(&self) -> usize {
        self.pack.len()
    }

    /// Verifies the objects and adds them to the repository at `directory`. Returns the commit. No ref changes.
    pub async fn unpack(self, directory: &Path) -> Result<String> {
        if !is_object_id(&self.commit) {
            return Err(Error::Invalid(format!("{:?} is not a commit id", self.commit)));
        }
        let git = Checkout::discover(directory).await?.to_shared_git();
        git.command(["index-pack", "--stdin", "--strict"]).with_input(self.pack).run().await?;
        let missing = || Error::Invalid(format!("the pack does not hold the commit {}", self.commit));
        git.resolve_commit(&self.commit).await?.ok_or_else(missing)
    }
}
