//! The private git directory of one checkout or submodule.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::GitMount;
use super::config::{format_private_config, list_referenced_paths};
use super::refs::Refs;
use crate::error::{IoContext, Result};
use crate::git::Git;
use crate::repository::{Checkout, is_agent_branch};
use crate::storage::{FileLock, create_private_directory, hash_paths, list_directory, read_json, write_json};
use crate::untrusted::UntrustedDirectory;
use crate::watch::WatchScope;

/// Where the host's objects are mounted inside a sandbox.
const OBJECT_MOUNT_ROOT: &str = "/run/askup/git";

/// A digest of the metadata of some files.
pub(super) type Stamp = String;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Mirror {
    /// Holds the private git directory, and beside it the files that only the host can write.
    pub directory: PathBuf,
    pub checkout: Checkout,
    pub lfs_objects: PathBuf,
    pub is_agent_worktree: bool,
    pub initial_commit: Option<String>,
    /// Whether changes made inside reach the host.
    pub publishes: bool,
}

/// What both sides held at the last synchronization.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    /// The one ref that the agent can move: the checked-out branch, or `HEAD` if it is detached.
    pub own_ref: String,
    pub published: Option<String>,
    pub host_refs: Refs,
    /// Commits whose private ref was overwritten with the host's value.
    pub displaced_commits: BTreeSet<String>,
    pub private_index: Stamp,
    pub host_index: Stamp,
    /// Whether the host's index has changes that the private one lacks.
    pub is_index_stale: bool,
    /// Tracked files that cannot be read inside, and so are marked `skip-worktree` in the private index.
    pub hidden_paths: Vec<String>,
    refs: Stamp,
    copied_files: Stamp,
}

/// Exclusive access to a mirror, among all processes.
pub(super) struct Session<'a> {
    pub mirror: &'a Mirror,
    pub state: State,
    pub private: UntrustedDirectory,
    /// Acts on the host's repository, never on the private one.
    pub git: Git,
    _lock: FileLock,
}

impl Mirror {
    /// Creates the private git directory of `checkout` in `directory`, and appends its mounts to `mounts`.
    pub async fn create(
        directory: PathBuf,
        checkout: Checkout,
        publishes: bool,
        mounts: &mut Vec<GitMount>,
    ) -> Result<Self> {
        let config = checkout.read_config().await?;
        let common_directory = &checkout.common_directory;
        let lfs_objects = common_directory.join(config.get_value("lfs.storage").unwrap_or("lfs")).join("objects");
        let mut mirror =
            Self { directory, checkout, lfs_objects, is_agent_worktree: false, initial_commit: None, publishes };
        let (private, checkout) = (mirror.get_private_path(), &mirror.checkout);
        for name in ["objects/info", "objects/pack", "refs/heads", "refs/tags", "hooks", "info"] {
            create_private_directory(&private.join(name))?;
        }
        let write = |path: PathBuf, content: &[u8]| fs::write(&path, content).with_path("write", &path);
        write(private.join("config"), b"")?;
        write(mirror.directory.join("config"), format_private_config(&config).as_bytes())?;
        let shared_files = ["info/exclude", "info/attributes"].map(|name| (&checkout.common_directory, name));
        for (source, name) in shared_files.into_iter().chain([(&checkout.git_directory, "info/sparse-checkout")]) {
            if let Ok(content) = fs::read(source.join(name)) {
                write(private.join(name), &content)?;
            }
        }

        // Git LFS looks for its objects beside each alternate.
        let object_root = Path::new(OBJECT_MOUNT_ROOT).join(hash_paths(&[&checkout.git_directory]));
        write(private.join("objects/info/alternates"), object_root.join("objects").as_os_str().as_bytes())?;
        mounts.push(GitMount {
            source: private.clone(),
            destination: checkout.git_directory.clone(),
            is_writable: true,
        });
        let hooks = checkout.common_directory.join("hooks");
        let objects = checkout.common_directory.join("objects");
        let mut read_only = vec![
            (mirror.directory.join("config"), checkout.git_directory.join("config")),
            (if hooks.is_dir() { hooks } else { private.join("hooks") }, checkout.git_directory.join("hooks")),
            (objects.clone(), object_root.join("objects")),
            (mirror.lfs_objects.clone(), object_root.join("lfs/objects")),
        ];
        let gitfile = Some(checkout.root.join(".git")).filter(|path| path.is_file());
        let referenced = list_referenced_paths(&config).into_iter().filter(|path| !path.starts_with(&checkout.root));
        let same_paths = gitfile.into_iter().chain(referenced).chain(list_alternates(&objects));
        read_only.extend(same_paths.map(|path| (path.clone(), path)));
        let existing = read_only.into_iter().filter(|(source, _)| source.exists());
        mounts.extend(existing.map(|(source, destination)| GitMount { source, destination, is_writable: false }));

        let mut session = mirror.open_session().await?;
        session.state.copied_files = mirror.stamp_copied_files();
        session.state.refs = mirror.stamp_refs(&session.private);
        session.follow_host_head().await?;
        session.refresh_refs().await?;
        session.state.private_index = stamp_files([private.join("index")]);
        session.refresh_index().await?;
        session.copy_host_files()?;
        session.save_state()?;
        let is_agent_worktree = session.state.own_ref.strip_prefix("refs/heads/").is_some_and(is_agent_branch);
        let initial_commit = session.state.published.clone();
        drop(session);
        (mirror.is_agent_worktree, mirror.initial_commit) = (is_agent_worktree, initial_commit);
        Ok(mirror)
    }

    pub fn get_private_path(&self) -> PathBuf {
        self.directory.join("private")
    }

    pub async fn open_session(&self) -> Result<Session<'_>> {
        let lock = FileLock::acquire(&self.directory.join("lock")).await?;
        let state = read_json(&self.directory.join("state.json"))?.unwrap_or_default();
        let path = self.get_private_path();
        let private = UntrustedDirectory::open(&path).with_path("open", &path)?;
        // A missing object must never make a partial clone fetch on the agent's behalf.
        let git = Git::for_objects(&self.checkout.git_directory).with_variable("GIT_ALLOW_PROTOCOL", "none");
        Ok(Session { mirror: self, state, private, git, _lock: lock })
    }

    pub fn list_watched_directories(&self) -> [(PathBuf, WatchScope); 6] {
        let (private, Checkout { git_directory, common_directory, .. }) = (self.get_private_path(), &self.checkout);
        [
            (private.join("refs"), WatchScope::Tree),
            (private, WatchScope::Directory),
            (common_directory.join("refs"), WatchScope::Tree),
            (common_directory.join("reftable"), WatchScope::Directory),
            (common_directory.clone(), WatchScope::Directory),
            (git_directory.clone(), WatchScope::Directory),
        ]
    }

    fn stamp_refs(&self, private: &UntrustedDirectory) -> Stamp {
        let (private_path, Checkout { git_directory, common_directory, .. }) =
            (self.get_private_path(), &self.checkout);
        let host_refs = UntrustedDirectory::open(common_directory).map(|host| host.list_files("refs"));
        let host_refs = host_refs.into_iter().flatten().map(|name| common_directory.join(name));
        let private_refs = private.list_files("refs").into_iter().map(|name| private_path.join(name));
        let others = [private_path.join("HEAD"), git_directory.join("HEAD"), common_directory.join("packed-refs")];
        let tables = [git_directory, common_directory].map(|directory| list_directory(&directory.join("reftable")));
        stamp_files(host_refs.chain(private_refs).chain(others).chain(tables.into_iter().flatten()))
    }

    /// The files that only the host changes, besides its configuration.
    fn list_copied_files(&self) -> [(&Path, &'static str); 2] {
        [(&self.checkout.git_directory, "FETCH_HEAD"), (&self.checkout.common_directory, "shallow")]
    }

    fn stamp_copied_files(&self) -> Stamp {
        let files = self.list_copied_files().map(|(directory, name)| directory.join(name));
        stamp_files(files.into_iter().chain([self.checkout.common_directory.join("config")]))
    }
}

impl Session<'_> {
    /// Brings each side up to date with the other. It starts no process if no file has changed.
    pub async fn synchronize(&mut self) -> Result<()> {
        let old_state = self.state.clone();
        let result = self.exchange_changes().await;
        if self.state != old_state {
            self.save_state()?;
        }
        result
    }

    async fn exchange_changes(&mut self) -> Result<()> {
        let files_stamp = self.mirror.stamp_copied_files();
        if files_stamp != self.state.copied_files {
            self.copy_host_files()?;
            // The file is a mount source, so it is rewritten in place.
            let (path, config) = (self.mirror.directory.join("config"), self.mirror.checkout.read_config().await?);
            let text = format_private_config(&config);
            if !fs::read(&path).is_ok_and(|content| content == text.as_bytes()) {
                fs::write(&path, text).with_path("write", &path)?;
            }
            self.state.copied_files = files_stamp;
        }
        let refs_stamp = self.mirror.stamp_refs(&self.private);
        if refs_stamp == self.state.refs {
            return self.synchronize_index().await.map(drop);
        }
        let mut is_complete = self.refresh_refs().await?;
        if self.follow_host_head().await? {
            is_complete = self.refresh_refs().await?;
        }
        // A commit made with a new branch tip and an old index would revert the other side's changes.
        let host_tip = self.git.resolve_commit(&self.state.own_ref).await?;
        if self.synchronize_index().await? && self.synchronize_own_ref(host_tip).await? && is_complete {
            self.state.refs = refs_stamp;
        }
        Ok(())
    }

    /// Removes the lock files of git processes that were killed with the sandbox.
    pub fn remove_stale_locks(&self) {
        for name in ["index", "packed-refs", "HEAD", &self.state.own_ref] {
            drop(self.private.remove_file(format!("{name}.lock")));
        }
    }

    fn copy_host_files(&self) -> Result<()> {
        for (directory, name) in self.mirror.list_copied_files() {
            match fs::read(directory.join(name)) {
                Ok(content) => drop(self.private.write_file(name, content).with_path("copy", &directory.join(name))?),
                Err(_) => drop(self.private.remove_file(name)),
            }
        }
        Ok(())
    }

    pub fn save_state(&self) -> Result<()> {
        write_json(&self.mirror.directory.join("state.json"), &self.state)
    }
}

pub(super) fn stamp_files(paths: impl IntoIterator<Item = PathBuf>) -> Stamp {
    let mut hasher = blake3::Hasher::new();
    for (path, file) in paths.into_iter().filter_map(|path| path.symlink_metadata().ok().map(|file| (path, file))) {
        let fields = (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        hasher.update(path.as_os_str().as_bytes()).update(format!("{fields:?}").as_bytes());
    }
    hasher.finalize().to_hex()[..32].into()
}

/// Returns the object directories that `objects` borrows from, directly or not.
fn list_alternates(objects: &Path) -> Vec<PathBuf> {
    let (mut found, mut unread) = (Vec::new(), vec![objects.to_owned()]);
    while let Some(directory) = unread.pop() {
        let text = fs::read_to_string(directory.join("info/alternates")).unwrap_or_default();
        for path in text.lines().map(PathBuf::from).filter(|path| path.is_absolute()) {
            if !found.contains(&path) {
                found.push(path.clone());
                unread.push(path);
            }
        }
    }
    found
}
