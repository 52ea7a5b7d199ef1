//! All that judging asks of the file system.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use askup_os::bounded_read;

use crate::{Commits, EntryFilter, Listing, Repository, TrackedFiles, git, listing_cache, path};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
const MAX_TEXT_BYTES: u64 = 4 << 20;
const MAX_NAME_BYTES: usize = 255;
/// The target that [`FileSystem::read_link`] reports for a path that cannot be examined.
const UNRESOLVABLE_TARGET: &str = "\u{fffd}";

/// What a directory entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    Link,
}

/// A file system to judge calls against. Paths are absolute.
pub trait FileSystem {
    /// The target of `path`, if it is a symbolic link. It contains U+FFFD if it is not UTF-8 or cannot be determined.
    fn read_link(&self, path: &str) -> Option<String>;
    /// What `path` is once links are followed.
    fn kind(&self, path: &str) -> Option<Kind>;
    /// At most `limit` entries of a directory. Empty if there is no such directory. `None` if it
    /// cannot be read, or an entry has a name that is not UTF-8.
    fn list(&self, dir: &str, limit: usize) -> Option<Vec<(String, Kind)>>;
    /// The text of a small file, such as `.gitignore`. `None` if it is missing, too large or unreadable.
    fn read(&self, path: &str) -> Option<String>;

    /// Like [`list`](Self::list), but leaves out the files that `filter` does not keep.
    fn list_filtered(&self, dir: &str, filter: &EntryFilter<'_>) -> Option<Listing> {
        listing_cache::list_uncached(self, dir, filter)
    }

    /// Returns the paths in the index of a git directory, or `None` if it cannot be read.
    fn list_tracked(&self, git_directory: &str) -> Option<Arc<TrackedFiles>> {
        self.kind(&path::join(git_directory, "index")).is_none().then(Arc::default)
    }

    /// Returns the paths in `commits`, or `None` if they cannot be listed.
    fn list_committed(&self, repository: &Repository, _commits: Commits) -> Option<Arc<TrackedFiles>> {
        self.kind(&path::join(&repository.common_directory, "objects")).is_none().then(Arc::default)
    }

    /// Returns whether the kernel's change notifications describe this file system.
    fn is_watchable(&self) -> bool {
        false
    }

    /// Returns whether `path` exists and belongs to another user, is unreadable to other users, or is neither a
    /// regular file nor a directory.
    fn is_restricted(&self, path: &str) -> bool {
        self.kind(path).is_some()
    }
}

/// The real file system.
#[derive(Clone, Copy, Debug)]
pub struct Disk;

impl FileSystem for Disk {
    fn read_link(&self, path: &str) -> Option<String> {
        match std::fs::read_link(path) {
            Ok(target) => Some(target.to_string_lossy().into_owned()),
            Err(error) if error.kind() == ErrorKind::InvalidInput || bounded_read::is_missing(&error) => None,
            Err(_) if path::names(path).any(|name| name.len() > MAX_NAME_BYTES) => None,
            Err(_) => Some(UNRESOLVABLE_TARGET.into()),
        }
    }

    fn kind(&self, path: &str) -> Option<Kind> {
        std::fs::metadata(path).ok().map(|metadata| kind_of(metadata.file_type()))
    }

    fn list(&self, dir: &str, limit: usize) -> Option<Vec<(String, Kind)>> {
        let entries = match std::fs::read_dir(dir) {
            Err(error) if bounded_read::is_missing(&error) => return Some(Vec::new()),
            entries => entries.ok()?.take(limit),
        };
        let convert = |entry: std::fs::DirEntry| {
            Some((entry.file_name().into_string().ok()?, entry.file_type().map_or(Kind::Link, kind_of)))
        };
        entries.map(|entry| convert(entry.ok()?)).collect()
    }

    fn read(&self, path: &str) -> Option<String> {
        bounded_read::read(Path::new(path), MAX_TEXT_BYTES).ok().map(String::from_utf8_lossy_owned)
    }

    fn list_filtered(&self, dir: &str, filter: &EntryFilter<'_>) -> Option<Listing> {
        listing_cache::list_cached(dir, filter)
    }

    fn list_tracked(&self, git_directory: &str) -> Option<Arc<TrackedFiles>> {
        TrackedFiles::load(Path::new(git_directory)).ok()
    }

    fn list_committed(&self, repository: &Repository, commits: Commits) -> Option<Arc<TrackedFiles>> {
        git::list_committed_files(repository, commits)
    }

    fn is_watchable(&self) -> bool {
        true
    }

    fn is_restricted(&self, path: &str) -> bool {
        match std::fs::symlink_metadata(path) {
            Ok(metadata) => {
                metadata.uid() != rustix::process::geteuid().as_raw()
                    || metadata.mode() & 0o044 == 0
                    || !(metadata.is_file() || metadata.is_dir())
            }
            Err(error) => !bounded_read::is_missing(&error),
        }
    }
}

/// Identifies one state of a file or directory: any later change gives it another stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ChangeStamp {
    device: u64,
    inode: u64,
    change_time: Duration,
}

impl ChangeStamp {
    /// Returns `None` if the last change is so recent that another could still get the same timestamp.
    pub fn from_metadata(metadata: &Metadata) -> Option<Self> {
        let change_time = Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
        let has_coarse_timestamps = change_time.subsec_nanos() == 0;
        let granularity = Duration::from_millis(if has_coarse_timestamps { 2_000 } else { 50 });
        let is_settled = (UNIX_EPOCH + change_time).elapsed().is_ok_and(|age| age > granularity);
        is_settled.then_some(Self { device: metadata.dev(), inode: metadata.ino(), change_time })
    }
}

fn kind_of(file_type: std::fs::FileType) -> Kind {
    if file_type.is_symlink() {
        Kind::Link
    } else if file_type.is_dir() {
        Kind::Directory
    } else {
        Kind::File
    }
}

/// A file system with nothing in it, for judging calls by their text alone.
#[derive(Clone, Copy, Debug)]
pub struct NoFiles;

impl FileSystem for NoFiles {
    fn read_link(&self, _: &str) -> Option<String> {
        None
    }

    fn kind(&self, _: &str) -> Option<Kind> {
        None
    }

    fn list(&self, _: &str, _: usize) -> Option<Vec<(String, Kind)>> {
        Some(Vec::new())
    }

    fn read(&self, _: &str) -> Option<String> {
        None
    }
}

/// A path as it was given and as links resolve it. A deny holds if any of its forms matches; an allow needs all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub given: String,
    /// Those that differ from `given`. The last is where the kernel arrives.
    resolved: Vec<String>,
}

impl Place {
    /// `None` where links go round, or lead somewhere that depends on the process that follows them.
    /// `real_dir` is known to hold no link, which saves a look-up for each of its names.
    pub fn locate(absolute: &str, real_dir: &str, fs: &dyn FileSystem) -> Option<Self> {
        let given = path::normalize(absolute);
        let mut resolved = Vec::new();
        // Some programs drop `a/..` before the kernel sees the path, and some do not.
        let tidied = absolute.contains("..").then_some(given.as_str());
        for form in tidied.into_iter().chain([absolute]) {
            let real = resolve(form, real_dir, fs)?;
            if real != given || !resolved.is_empty() {
                resolved.push(real);
            }
        }
        Some(Self { given, resolved })
    }

    /// A directory of askup's own settings, whose links are followed once.
    pub fn on_disk(absolute: &str) -> Self {
        Self::locate(absolute, "/", &Disk).unwrap_or_else(|| Self::plain(path::normalize(absolute)))
    }

    /// A normal path that holds no link.
    pub fn plain(given: String) -> Self {
        Self { given, resolved: Vec::new() }
    }

    /// The entry `name` of this directory, which is not a link.
    pub fn child(&self, name: &str) -> Self {
        let resolved = self.resolved.iter().map(|form| path::join(form, name)).collect();
        Self { given: path::join(&self.given, name), resolved }
    }

    pub fn forms(&self) -> impl Iterator<Item = &str> + Clone {
        std::iter::once(&self.given).chain(&self.resolved).map(String::as_str)
    }

    pub fn real(&self) -> &str {
        self.resolved.last().unwrap_or(&self.given)
    }

    /// Whether `form` is this directory or lies below it.
    pub fn holds(&self, form: &str) -> bool {
        self.forms().any(|dir| path::is_within(form, dir))
    }
}

/// Unlike `realpath`, this follows a dangling link and keeps a missing tail: both can be written to.
fn resolve(absolute: &str, real_dir: &str, fs: &dyn FileSystem) -> Option<String> {
    let mut real = String::with_capacity(absolute.len());
    let mut links_left = MAX_LINKS;
    follow(absolute, &mut real, &mut links_left, real_dir, fs)?;
    Some(if real.is_empty() { "/".into() } else { real })
}

fn follow(rest: &str, real: &mut String, links_left: &mut usize, real_dir: &str, fs: &dyn FileSystem) -> Option<()> {
    for name in path::names(rest) {
        if name == ".." {
            path::pop(real);
            continue;
        }
        real.push('/');
        real.push_str(name);
        if matches!(real.as_str(), "/proc/self" | "/proc/thread-self") {
            return None;
        }
        if !path::is_within(real_dir, real)
            && let Some(target) = fs.read_link(real)
        {
            *links_left = links_left.checked_sub(1)?;
            if target.contains(char::REPLACEMENT_CHARACTER) {
                return None;
            }
            if target.starts_with('/') {
                real.clear();
            } else {
                path::pop(real);
            }
            follow(&target, real, links_left, real_dir, fs)?;
        }
    }
    Some(())
}
