//! Git inside a sandbox.
//!
//! A private git directory is mounted over the real one. It has its own refs, index, stash and new objects, and
//! borrows the host's objects read-only. The host reads its files as data and never runs git on it. Synchronization
//! shows the host's refs inside, and publishes the index and the checked-out branch.

mod config;
mod index;
mod mirror;
mod objects;
mod refs;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use self::index::SANDBOX_INDEX;
use self::mirror::Mirror;
use crate::error::{IoContext, Result};
use crate::git::format_path;
use crate::repository::Checkout;
use crate::storage::{
    FileLock, create_private_directory, generate_suffix, list_directory, read_json, remove_tree, write_json,
};
use crate::submodule::{find_submodule, list_gitlinks};
use crate::untrusted::UntrustedDirectory;
use crate::watch::ChangeWatcher;

/// The host's index or branch may be locked by another git process, so a failed synchronization is repeated.
const RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_ATTEMPTS: u32 = 5;

const MANIFEST: &str = "mirrors.json";
const OWNER_LOCK: &str = "owner.lock";

/// A bind mount that a sandbox needs for git to work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitMount {
    pub source: PathBuf,
    pub destination: PathBuf,
    pub is_writable: bool,
}

/// The private git directories of one sandbox. If it is dropped without [`PrivateGit::close`], a later askup command
/// publishes and removes them.
#[derive(Debug)]
pub struct PrivateGit {
    directory: PathBuf,
    /// The checkout's first, then its submodules'.
    mirrors: Vec<Mirror>,
    mounts: Vec<GitMount>,
    _owner: FileLock,
}

impl PrivateGit {
    /// Prepares git for a sandbox that works in `directory`. Returns `None` if that is in no git checkout.
    ///
    /// The repository's configuration is trusted, so `directory` must not be one that a sandboxed agent chose.
    pub async fn create(state_directory: &Path, directory: &Path) -> Result<Option<Self>> {
        Self::create_with(state_directory, directory, true).await
    }

    /// Like [`PrivateGit::create`]. Unless `publishes`, nothing that git does inside reaches the host's repository.
    pub async fn create_with(state_directory: &Path, directory: &Path, publishes: bool) -> Result<Option<Self>> {
        if !directory.ancestors().any(|ancestor| ancestor.join(".git").exists()) {
            return Ok(None);
        }
        let Ok(checkout) = Checkout::discover(directory).await else { return Ok(None) };
        Self::synchronize_checkout(state_directory, &checkout.root).await?;
        let directory = get_root(state_directory).join(generate_suffix() + &generate_suffix());
        create_private_directory(&directory)?;
        let owner = FileLock::acquire(&directory.join(OWNER_LOCK)).await?;
        let mut private = Self { directory, mirrors: Vec::new(), mounts: Vec::new(), _owner: owner };
        if let Err(error) = private.add_mirrors(checkout, publishes).await {
            remove_tree(&private.directory).await?;
            return Err(error);
        }
        private.mounts.sort_by(|left, right| left.destination.cmp(&right.destination));
        private.mounts.dedup();
        Ok(Some(private))
    }

    async fn add_mirrors(&mut self, checkout: Checkout, publishes: bool) -> Result<()> {
        let mut checkouts = vec![checkout];
        while let Some(checkout) = checkouts.pop() {
            for (path, _) in list_gitlinks(&checkout).await? {
                let root = checkout.root.join(path);
                match find_submodule(&checkout, &root) {
                    Some(submodule) => checkouts.push(submodule),
                    // `git status` on the host would run in a repository that the agent created or configured here.
                    None if root.canonicalize().is_ok_and(|real| real == root) => {
                        let path =
                            Some(root.join(".git")).filter(|path| !path.is_symlink() && path.is_dir()).unwrap_or(root);
                        self.mounts.push(GitMount { source: path.clone(), destination: path, is_writable: false });
                    }
                    None => {}
                }
            }
            let directory = self.directory.join(self.mirrors.len().to_string());
            self.mirrors.push(Mirror::create(directory, checkout, publishes, &mut self.mounts).await?);
        }
        write_json(&self.directory.join(MANIFEST), &self.mirrors)
    }

    /// Returns the mounts, each after those that contain it.
    pub fn mounts(&self) -> &[GitMount] {
        &self.mounts
    }

    /// Returns the checkout that the sandbox works in.
    pub fn checkout(&self) -> Option<&Checkout> {
        self.mirrors.first().map(|mirror| &mirror.checkout)
    }

    /// Returns the commit that was checked out when the private git directory was created.
    pub fn get_initial_commit(&self) -> Option<&str> {
        self.mirrors.first()?.initial_commit.as_deref()
    }

    /// Makes git inside the sandbox ignore these absolute paths.
    pub fn exclude(&self, paths: &[PathBuf]) -> Result<()> {
        for mirror in &self.mirrors {
            let path = mirror.get_private_path();
            let private = UntrustedDirectory::open(&path).with_path("open", &path)?;
            let relative_paths = paths.iter().filter_map(|path| path.strip_prefix(&mirror.checkout.root).ok());
            let patterns: String = relative_paths.map(|path| format!("\n/{}", escape_pattern(path))).collect();
            let text = private.read_text("info/exclude").unwrap_or_default() + &patterns + "\n";
            private.write_file("info/exclude", text).with_path("write info/exclude in", &path)?;
        }
        Ok(())
    }

    /// Makes git inside the sandbox skip those of these absolute paths that are tracked, and ignore the others.
    /// Otherwise a file that the sandbox hides would look modified, and be committed empty.
    pub async fn mark_hidden(&self, paths: &[PathBuf]) -> Result<()> {
        self.exclude(paths)?;
        for mirror in &self.mirrors {
            let relative_paths = paths.iter().filter_map(|path| path.strip_prefix(&mirror.checkout.root).ok());
            mirror.open_session().await?.hide_paths(relative_paths.map(Path::to_owned).collect()).await?;
        }
        Ok(())
    }

    /// Publishes the agent's commits and index, and shows it the host's refs. It only reads file metadata if neither
    /// side has changed.
    pub async fn synchronize(&self) -> Result<()> {
        synchronize_mirrors(&self.mirrors).await
    }

    /// Returns the agent's own branch, if `HEAD` inside is detached or on another branch.
    pub async fn find_abandoned_branch(&self) -> Result<Option<String>> {
        let Some(mirror) = self.mirrors.first() else { return Ok(None) };
        let session = mirror.open_session().await?;
        let own_ref = &session.state.own_ref;
        let is_on_branch =
            session.private.read_text("HEAD").is_some_and(|head| head.trim() == format!("ref: {own_ref}"));
        Ok(own_ref.strip_prefix("refs/heads/").filter(|_| !is_on_branch).map(String::from))
    }

    /// Synchronizes whenever either side changes. An error is reported by the next explicit call.
    pub async fn keep_synchronized(&self) -> Infallible {
        let watcher = ChangeWatcher::new(self.mirrors.iter().flat_map(Mirror::list_watched_directories));
        loop {
            drop(self.synchronize().await);
            watcher.wait_for_change().await;
        }
    }

    /// Publishes for the last time, once the sandbox has ended. Returns notices about work that is on no branch.
    pub async fn close(self) -> Result<Vec<String>> {
        close_mirrors(&self.directory, &self.mirrors).await
    }

    /// Synchronizes every sandbox that works in the checkout at `root`, and closes those whose owner has died.
    pub(crate) async fn synchronize_checkout(state_directory: &Path, root: &Path) -> Result<()> {
        Self::visit_all(state_directory, |mirror| mirror.checkout.root == root, true).await
    }

    /// Returns whether a sandbox works in the checkout at `root`.
    pub(crate) fn is_in_use(state_directory: &Path, root: &Path) -> bool {
        list_directory(&get_root(state_directory)).iter().any(|directory| {
            let mirrors = read_json::<Vec<Mirror>>(&directory.join(MANIFEST)).ok().flatten().unwrap_or_default();
            mirrors.first().is_some_and(|mirror| mirror.checkout.root == root)
        })
    }

    /// Closes every private git directory whose owner has died.
    pub(crate) async fn recover_all(state_directory: &Path) -> Result<()> {
        Self::visit_all(state_directory, |_| true, false).await
    }

    async fn visit_all(state_directory: &Path, matches: impl Fn(&Mirror) -> bool, includes_live: bool) -> Result<()> {
        for directory in list_directory(&get_root(state_directory)) {
            let Ok(Some(mirrors)) = read_json::<Vec<Mirror>>(&directory.join(MANIFEST)) else { continue };
            if !mirrors.first().is_some_and(&matches) {
                continue;
            }
            // A failure leaves the directory in place, and must not block work on the checkout.
            match FileLock::try_acquire(&directory.join(OWNER_LOCK)) {
                Ok(Some(_owner)) => drop(close_mirrors(&directory, &mirrors).await),
                Ok(None) if includes_live => drop(synchronize_mirrors(&mirrors).await),
                _ => {}
            }
        }
        Ok(())
    }
}

fn get_root(state_directory: &Path) -> PathBuf {
    state_directory.join("git")
}

async fn synchronize_mirrors(mirrors: &[Mirror]) -> Result<()> {
    // Submodules come first, so that a published gitlink names a published commit.
    for mirror in mirrors.iter().rev() {
        for attempt in 1..=MAX_ATTEMPTS {
            let result = mirror.open_session().await?.synchronize().await;
            match result {
                Err(_) if attempt < MAX_ATTEMPTS => tokio::time::sleep(RETRY_DELAY).await,
                result => {
                    result?;
                    break;
                }
            }
        }
    }
    Ok(())
}

async fn close_mirrors(directory: &Path, mirrors: &[Mirror]) -> Result<Vec<String>> {
    let prefix = format!("refs/askup/saved/{}", directory.file_name().map(format_path).unwrap_or_default());
    let mut notices = Vec::new();
    for mirror in mirrors.iter().rev().filter(|mirror| mirror.publishes && mirror.checkout.git_directory.is_dir()) {
        mirror.open_session().await?.remove_stale_locks();
        if let Err(error) = synchronize_mirrors(std::slice::from_ref(mirror)).await {
            notices.push(format!("the sandbox's last commits or staged changes could not be published: {error}"));
        }
        let mut session = mirror.open_session().await?;
        if mirror.is_agent_worktree {
            // If this fails, the commit is saved or reported below.
            drop(session.adopt_private_head().await);
        }
        notices.extend(session.save_private_refs(&prefix).await?);
    }
    remove_tree(directory).await.map(|()| notices)
}

fn escape_pattern(path: &Path) -> String {
    let escape = |character: char| match character {
        '\n' => "?".into(),
        char::REPLACEMENT_CHARACTER => "*".into(),
        '\\' | '*' | '?' | '[' | ' ' => format!("\\{character}"),
        _ => character.to_string(),
    };
    format_path(path).chars().map(escape).collect()
}
