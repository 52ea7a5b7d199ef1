//! Keeps a private index and the host's index equal.
//!
//! The host never uses the private file, whose cached trees and flags could misstate its content. It gets only the
//! entries that changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::mirror::{Session, Stamp, stamp_files};
use crate::error::{IoContext, Result};
use crate::git::{format_path, join_paths, split_at_tab, split_fields};
use crate::storage::{copy_index, copy_open_file, list_directory};

/// The name of a copy of the private index in the git directory of an agent's worktree. Its file times tell which
/// filtered files are unmodified, which the host cannot find out by running the filter.
pub(crate) const SANDBOX_INDEX: &str = "askup-sandbox-index";

/// Copies of each index as of the last synchronization.
const PRIVATE_BASELINE: &str = "private-baseline";
const HOST_BASELINE: &str = "host-baseline";

const GITLINK_MODE: &[u8] = b"160000";

/// For each path, `MODE ID STAGE` of each of its entries.
type Entries<'a> = BTreeMap<&'a [u8], Vec<&'a [u8]>>;

impl Session<'_> {
    fn stamp_private_index(&self) -> Stamp {
        stamp_files([self.mirror.get_private_path().join("index")])
    }

    fn stamp_host_index(&self) -> Stamp {
        stamp_files([self.mirror.checkout.git_directory.join("index")])
    }

    /// Returns `false` if the private index was busy, and so is not up to date.
    pub(super) async fn synchronize_index(&mut self) -> Result<bool> {
        let host_index = self.mirror.checkout.git_directory.join("index");
        let baseline = self.mirror.directory.join(HOST_BASELINE);
        let host_stamp = self.stamp_host_index();
        if host_stamp != self.state.host_index && !self.state.is_index_stale {
            self.state.is_index_stale = self.list_entries(&host_index).await? != self.list_entries(&baseline).await?;
        }
        self.state.host_index = host_stamp;
        if self.stamp_private_index() != self.state.private_index && self.mirror.publishes {
            self.publish_index().await?;
        }
        if self.state.is_index_stale {
            self.refresh_index().await?;
        }
        Ok(!self.state.is_index_stale)
    }

    async fn list_entries(&self, index: &Path) -> Result<Vec<u8>> {
        self.git.with_index(index).command(["ls-files", "--stage", "-z"]).run().await
    }

    async fn publish_index(&mut self) -> Result<()> {
        let stamp = self.stamp_private_index();
        let Ok(file) = self.private.open_file("index") else { return Ok(()) };
        let directory = &self.mirror.directory;
        let (current, baseline) = (directory.join("private-current"), directory.join(PRIVATE_BASELINE));
        copy_open_file(file, &current).with_path("write", &current)?;
        let (old_listing, new_listing) = (self.list_entries(&baseline).await?, self.list_entries(&current).await?);
        if old_listing != new_listing {
            self.apply_changes(&parse_entries(&old_listing), &parse_entries(&new_listing)).await?;
        }
        if self.mirror.is_agent_worktree {
            copy_index(&current, &self.mirror.checkout.git_directory.join(SANDBOX_INDEX))?;
        }
        fs::rename(&current, &baseline).with_path("replace", &baseline)?;
        self.state.private_index = stamp;
        Ok(())
    }

    async fn apply_changes(&mut self, old: &Entries<'_>, new: &Entries<'_>) -> Result<()> {
        let host_index = self.mirror.checkout.git_directory.join("index");
        let host_listing = self.list_entries(&host_index).await?;
        let host = parse_entries(&host_listing);
        let has_gitlink = |entries: &[&[u8]]| entries.iter().any(|entry| entry.starts_with(GITLINK_MODE));
        let (mut removals, mut additions, mut blobs) = (Vec::new(), Vec::new(), BTreeSet::new());
        let paths: BTreeSet<&[u8]> = old.keys().chain(new.keys()).copied().collect();
        for path in paths.into_iter().filter(|path| old.get(path) != new.get(path) && host.get(path) != new.get(path)) {
            let host_entries = host.get(path).map_or(&[][..], Vec::as_slice);
            let new_entries = new.get(path).map_or(&[][..], Vec::as_slice);
            // `git status` runs git inside each gitlink, with the configuration that it finds there.
            if has_gitlink(new_entries) && !has_gitlink(host_entries) {
                continue;
            }
            if let Some(id) = host_entries.first().and_then(|entry| get_object_id(entry)) {
                removals.extend([b"0 ", id.as_bytes(), b"\t", path, b"\0"].concat());
            }
            for entry in new_entries {
                additions.extend([entry, &b"\t"[..], path, b"\0"].concat());
                blobs.extend(get_object_id(entry).filter(|_| !entry.starts_with(GITLINK_MODE)));
            }
        }
        if removals.is_empty() && additions.is_empty() {
            return Ok(());
        }
        // An intent-to-add entry names the empty blob, which need not be stored.
        self.git.command(["hash-object", "-w", "--stdin"]).run().await?;
        self.import_objects(&Vec::from_iter(blobs)).await?;
        let is_host_unchanged = self.stamp_host_index() == self.state.host_index;
        let git = self.mirror.checkout.to_git().without_project_code(&self.mirror.checkout.read_config().await?);
        let input = [removals, additions].concat();
        git.command(["update-index", "-z", "--index-info"]).with_input(input).detach().run().await?;
        if is_host_unchanged {
            self.state.host_index = self.stamp_host_index();
            copy_index(&host_index, &self.mirror.directory.join(HOST_BASELINE))?;
        }
        Ok(())
    }

    pub(super) async fn hide_paths(&mut self, paths: BTreeSet<PathBuf>) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        self.state.hidden_paths = self.select_tracked_paths(paths).await?.iter().map(format_path).collect();
        if !self.state.hidden_paths.is_empty() {
            self.refresh_index().await?;
            self.save_state()?;
        }
        Ok(())
    }

    async fn select_tracked_paths(&self, paths: BTreeSet<PathBuf>) -> Result<Vec<PathBuf>> {
        let git = self.git.with_index(&self.mirror.directory.join(HOST_BASELINE));
        let tracked = git.command(["ls-files", "-z"]).read_paths().await?;
        Ok(tracked.into_iter().filter(|path| paths.contains(path)).collect())
    }

    /// Replaces the private index with the host's, unless it is locked or has unpublished changes.
    pub(super) async fn refresh_index(&mut self) -> Result<()> {
        let git_directory = &self.mirror.checkout.git_directory;
        let (host_stamp, baseline) = (self.stamp_host_index(), self.mirror.directory.join(HOST_BASELINE));
        copy_index(&git_directory.join("index"), &baseline)?;
        if !self.state.hidden_paths.is_empty() {
            let paths = self.select_tracked_paths(self.state.hidden_paths.iter().map(PathBuf::from).collect()).await?;
            let git = self.mirror.checkout.to_git().without_project_code(&self.mirror.checkout.read_config().await?);
            let command = git.with_index(&baseline).command(["update-index", "--skip-worktree", "-z", "--stdin"]);
            command.with_input(join_paths(paths)).detach().run().await?;
        }
        // A split index refers to these.
        for path in list_directory(git_directory) {
            if let Some(name) =
                path.file_name().and_then(|name| name.to_str()).filter(|n| n.starts_with("sharedindex."))
            {
                fs::read(&path).and_then(|content| self.private.write_file(name, content)).with_path("copy", &path)?;
            }
        }
        let copy = |lock: &mut File| {
            if self.mirror.publishes && self.stamp_private_index() != self.state.private_index {
                return Ok(false);
            }
            let mut source = File::open(&baseline)?;
            io::copy(&mut source, lock)?;
            lock.set_modified(source.metadata()?.modified()?).map(|()| true)
        };
        if baseline.exists() && !self.private.replace_file("index", copy).with_path("copy", &baseline)? {
            return Ok(());
        }
        self.state.private_index = self.stamp_private_index();
        (self.state.host_index, self.state.is_index_stale) = (host_stamp, false);
        copy_index(&baseline, &self.mirror.directory.join(PRIVATE_BASELINE))
    }
}

fn parse_entries(listing: &[u8]) -> Entries<'_> {
    let mut entries = Entries::new();
    for (metadata, path) in split_fields(listing).filter_map(split_at_tab) {
        entries.entry(path).or_default().push(metadata);
    }
    entries
}

fn get_object_id(entry: &[u8]) -> Option<&str> {
    str::from_utf8(entry).ok()?.split(' ').nth(1)
}
