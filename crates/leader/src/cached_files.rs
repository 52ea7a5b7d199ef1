//! A file system that never blocks, for evaluating on the leader's own thread.

use std::cell::Cell;
use std::sync::Arc;

use askup_os::cached_lookup::{CacheMiss, look_up};
use askup_policy::{Commits, EntryFilter, FileSystem, Kind, Listing, Repository, TrackedFiles};

/// Answers from the kernel's directory cache: that a path is no link, what kind it is, or that it does not exist. Any
/// other question is a miss, after which the evaluation must be discarded.
#[derive(Default)]
pub struct CachedFiles {
    has_missed: Cell<bool>,
}

impl CachedFiles {
    pub fn has_missed(&self) -> bool {
        self.has_missed.get()
    }

    fn query<T: Default>(&self, lookup: impl FnOnce() -> Result<T, CacheMiss>) -> T {
        let result = if self.has_missed() { Err(CacheMiss) } else { lookup() };
        self.has_missed.set(result.is_err());
        result.unwrap_or_default()
    }

    /// Returns the default if `path` does not exist, and records a miss if it does.
    fn expect_missing<T: Default>(&self, path: &str) -> T {
        self.query(|| look_up(path)?.map_or_else(|| Ok(T::default()), |_| Err(CacheMiss)))
    }
}

// A default method would guess, and record no miss.
#[deny(clippy::missing_trait_methods)]
impl FileSystem for CachedFiles {
    fn read_link(&self, path: &str) -> Option<String> {
        self.query(|| look_up(path).map(|_| None))
    }

    fn kind(&self, path: &str) -> Option<Kind> {
        let is_directory = self.query(|| look_up(path)?.map(|entry| entry.is_directory()).transpose())?;
        Some(if is_directory { Kind::Directory } else { Kind::File })
    }

    fn list(&self, dir: &str, _: usize) -> Option<Vec<(String, Kind)>> {
        Some(self.expect_missing(dir))
    }

    fn read(&self, path: &str) -> Option<String> {
        self.expect_missing(path)
    }

    fn list_filtered(&self, dir: &str, _: &EntryFilter<'_>) -> Option<Listing> {
        Some(Listing { entries: self.expect_missing(dir), total_count: 0 })
    }

    fn list_tracked(&self, _: &str) -> Option<Arc<TrackedFiles>> {
        self.query(|| Err(CacheMiss))
    }

    fn list_committed(&self, _: &Repository, _: Commits) -> Option<Arc<TrackedFiles>> {
        self.query(|| Err(CacheMiss))
    }

    fn is_watchable(&self) -> bool {
        false
    }

    fn is_restricted(&self, path: &str) -> bool {
        self.expect_missing(path)
    }
}

#[cfg(test)]
mod tests {
    use askup_policy::Disk;

    use super::*;

    #[test]
    fn answer_equals_that_of_disk_or_is_a_miss() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        std::fs::write(root.join("file"), "text").unwrap();
        std::os::unix::fs::symlink("file", root.join("link")).unwrap();
        let questions: [fn(&dyn FileSystem, &str) -> String; 5] = [
            |files, path| format!("{:?}", files.read_link(path)),
            |files, path| format!("{:?}", files.kind(path)),
            |files, path| format!("{:?}", files.list(path, 10)),
            |files, path| format!("{:?}", files.read(path)),
            |files, path| format!("{:?}", files.is_restricted(path)),
        ];
        for path in ["", "file", "link", "missing", "file/below"].map(|name| root.join(name).display().to_string()) {
            for (index, ask) in questions.iter().enumerate() {
                let (expected, files) = (ask(&Disk, &path), CachedFiles::default());
                let answer = ask(&files, &path);
                assert!(files.has_missed() || answer == expected, "question {index} on {path}: {answer}");
            }
        }
    }
}
