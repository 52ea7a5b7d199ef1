//! A sandbox's file system as a table of mounts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::channel::path_bytes;

/// The kernel's limit on symbolic links in one path.
const MAX_SYMLINKS: usize = 40;
/// A directory with more entries is not snapshotted.
const MAX_SNAPSHOT_ENTRIES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mount {
    /// A directory that bubblewrap has mounted read-only.
    System,
    /// A host path. It is skipped if `source` no longer exists.
    Bind {
        #[serde(with = "path_bytes")]
        source: PathBuf,
        is_writable: bool,
    },
    /// The host's directory `lower`, with all changes kept in `storage`.
    Overlay {
        #[serde(with = "path_bytes")]
        lower: PathBuf,
        #[serde(with = "path_bytes")]
        storage: PathBuf,
    },
    Symlink(#[serde(with = "path_bytes")] PathBuf),
    /// A read-only directory that contains only the mounts below it.
    Empty,
    /// An unreadable file, or a directory that cannot be listed.
    Hidden,
    /// What is already there, read-only.
    Protected,
    /// What is already there. As a mount point it cannot be renamed.
    Pinned,
}

impl Mount {
    pub fn bind(source: impl Into<PathBuf>, is_writable: bool) -> Self {
        Self::Bind { source: source.into(), is_writable }
    }

    pub fn is_writable(&self) -> bool {
        matches!(self, Self::Bind { is_writable: true, .. } | Self::Overlay { .. })
    }
}

/// Mounts by destination. Destinations contain no symbolic links, and sort in the order in which they are mounted.
#[derive(Clone, Debug, Default)]
pub struct MountTable(BTreeMap<PathBuf, Mount>);

impl MountTable {
    pub fn insert(&mut self, destination: impl Into<PathBuf>, mount: Mount) {
        self.0.insert(destination.into(), mount);
    }

    /// Inserts `mount` and removes all mounts below it.
    pub fn replace(&mut self, destination: &Path, mount: Mount) {
        for covered in self.list_below(destination).map(Path::to_owned).collect::<Vec<_>>() {
            self.0.remove(&covered);
        }
        self.insert(destination, mount);
    }

    /// Makes `path` readable if it exists. It is mounted only under its real name, where it can also be hidden.
    pub fn show(&mut self, path: &Path) {
        if let Some(real) = self.copy_symlinks(path)
            && real.symlink_metadata().is_ok()
            && !self.is_host_path(&real)
        {
            self.0.entry(real.clone()).or_insert(Mount::bind(real, false));
        }
    }

    /// Resolves `path` on the host, and adds each symbolic link on the way to the table.
    pub fn copy_symlinks(&mut self, path: &Path) -> Option<PathBuf> {
        resolve_path(path, |link| {
            let target = link.read_link().ok()?;
            self.0.entry(link.into()).or_insert_with(|| Mount::Symlink(target.clone()));
            Some(target)
        })
    }

    /// Limits a read-only host directory to its present entries, so that files that are saved later stay out.
    pub fn snapshot(&mut self, directory: &Path) {
        if !self.is_host_path(directory) || self.is_writable(directory) {
            return;
        }
        let entries = directory.read_dir().into_iter().flatten().flatten().take(MAX_SNAPSHOT_ENTRIES + 1);
        let paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        if directory.is_dir() && paths.len() <= MAX_SNAPSHOT_ENTRIES {
            self.insert(directory, Mount::Empty);
            for path in paths {
                let mount = path.read_link().map_or_else(|_| Mount::bind(&path, false), Mount::Symlink);
                self.0.entry(path).or_insert(mount);
            }
        }
    }

    /// Makes `path` read-only, with everything below it.
    pub fn protect(&mut self, path: &Path) {
        match self.0.get(path) {
            Some(Mount::Bind { source, .. }) => self.replace(path, Mount::bind(source.clone(), false)),
            _ if self.is_writable(path) => self.replace(path, Mount::Protected),
            _ => {}
        }
    }

    /// Hides the host's `path`, with everything below it.
    pub fn hide(&mut self, path: &Path) {
        let is_in_cache = matches!(self.find_mount(path), Some((_, Mount::Overlay { .. })));
        if self.is_host_path(path) || is_in_cache || self.list_below(path).next().is_some() {
            self.replace(path, Mount::Hidden);
        }
    }

    /// Keeps the writable ancestors of `path` from being renamed.
    pub fn pin_ancestors(&mut self, path: &Path) {
        for ancestor in path.ancestors().skip(1) {
            if self.is_writable(ancestor) {
                self.0.entry(ancestor.into()).or_insert(Mount::Pinned);
            }
        }
    }

    /// Makes the directories that lead to mounts below `directory` read-only, so that a write beside the project fails
    /// instead of being lost.
    pub fn seal_mount_parents(&mut self, directory: &Path) {
        if !self.is_host_path(directory) {
            let names = self.list_below(directory).filter_map(|path| path.strip_prefix(directory).ok()?.iter().next());
            for child in names.map(|name| directory.join(name)).collect::<Vec<_>>() {
                self.0.entry(child).or_insert(Mount::Empty);
            }
        }
    }

    /// Returns the mount that contains `path`, and its destination.
    pub fn find_mount<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Mount)> {
        let mut mounts = path.ancestors().filter_map(|ancestor| Some((ancestor, self.0.get(ancestor)?)));
        mounts.find(|(_, mount)| !matches!(mount, Mount::Pinned | Mount::Symlink(_)))
    }

    /// Returns whether the sandbox sees the host's own `path`.
    pub fn is_host_path(&self, path: &Path) -> bool {
        match self.find_mount(path) {
            Some((destination, Mount::Bind { source, .. })) => source == destination,
            Some((destination, Mount::Protected)) => {
                destination.parent().is_some_and(|parent| self.is_host_path(parent))
            }
            Some((_, mount)) => *mount == Mount::System,
            None => false,
        }
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.find_mount(path).is_some_and(|(_, mount)| mount.is_writable())
    }

    fn list_below(&self, directory: &Path) -> impl Iterator<Item = &Path> {
        let later = self.0.range::<Path, _>((Bound::Excluded(directory), Bound::Unbounded));
        later.map(|(path, _)| path.as_path()).take_while(move |path| path.starts_with(directory))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Mount)> {
        self.0.iter().map(|(destination, mount)| (destination.as_path(), mount))
    }

    pub fn list_mounts(&self) -> Vec<(OsString, Mount)> {
        self.0.iter().map(|(destination, mount)| (destination.into(), mount.clone())).collect()
    }
}

/// Resolves an absolute `path` with `read_link`. Missing components are kept. Returns `None` for a loop.
pub fn resolve_path(path: &Path, mut read_link: impl FnMut(&Path) -> Option<PathBuf>) -> Option<PathBuf> {
    let mut path = path.to_owned();
    'symlinks: for _ in 0..MAX_SYMLINKS {
        let (mut real, mut remaining) = (PathBuf::new(), path.components());
        while let Some(component) = remaining.next() {
            if component == Component::ParentDir {
                real.pop();
                continue;
            }
            real.push(component);
            if let Some(target) = read_link(&real) {
                path = real.parent()?.join(target).join(remaining.as_path());
                continue 'symlinks;
            }
        }
        return Some(real);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_writable_ancestors_are_pinned() {
        let mut table = MountTable::default();
        table.insert("/home/p", Mount::bind("/home/p", true));
        table.protect("/home/p/a/b/prod.yml".as_ref());
        table.pin_ancestors("/home/p/a/b/prod.yml".as_ref());
        table.protect("/elsewhere/.git".as_ref());
        let destinations: Vec<_> = table.0.keys().map(|path| path.to_str().unwrap()).collect();
        assert_eq!(destinations, ["/home/p", "/home/p/a", "/home/p/a/b", "/home/p/a/b/prod.yml"]);
    }

    #[test]
    fn path_shown_through_symlink_can_be_hidden() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("real/keys")).unwrap();
        std::os::unix::fs::symlink("real", root.join("link")).unwrap();
        let mut table = MountTable::default();
        table.show(&root.join("link/keys"));
        table.hide(&root.join("real"));
        let expected = [(root.join("link"), Mount::Symlink("real".into())), (root.join("real"), Mount::Hidden)];
        assert_eq!(table.0, expected.into());
    }
}
