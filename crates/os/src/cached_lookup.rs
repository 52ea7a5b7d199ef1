//! Path lookups that the kernel answers from its directory cache, so that they cannot wait for a disk or a server.

use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags, openat2, statx};
use rustix::io::Errno;

/// The cache cannot tell, or a component of the path is a symbolic link.
#[derive(Debug, PartialEq, Eq)]
pub struct CacheMiss;

/// An existing file, with no symbolic link in its path.
pub struct CachedEntry(OwnedFd);

/// Returns `None` if `path` does not exist.
pub fn look_up(path: &str) -> Result<Option<CachedEntry>, CacheMiss> {
    let resolve = ResolveFlags::CACHED | ResolveFlags::NO_SYMLINKS;
    match openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve) {
        Ok(descriptor) => Ok(Some(CachedEntry(descriptor))),
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
        Err(_) => Err(CacheMiss),
    }
}

impl CachedEntry {
    pub fn is_directory(&self) -> Result<bool, CacheMiss> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let status = statx(&self.0, c"", flags, StatxFlags::TYPE).map_err(|_| CacheMiss)?;
        Ok(FileType::from_raw_mode(status.stx_mode.into()).is_dir())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answer_is_never_wrong_and_never_follows_link() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        std::fs::write(root.join("file"), "").unwrap();
        std::os::unix::fs::symlink(&root, root.join("link")).unwrap();
        std::os::unix::fs::symlink("missing", root.join("dangling")).unwrap();
        let is_directory =
            |name: &str| look_up(root.join(name).to_str().unwrap())?.map(|entry| entry.is_directory()).transpose();
        // Any lookup may miss.
        for (name, expected) in [("file", Some(false)), ("", Some(true)), ("missing", None), ("file/below", None)] {
            assert_eq!(is_directory(name).unwrap_or(expected), expected, "{name}");
        }
        for name in ["link", "link/file", "dangling"] {
            assert_eq!(is_directory(name), Err(CacheMiss), "{name}");
        }
    }
}
