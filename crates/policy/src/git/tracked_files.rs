//! The paths in a repository's index.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use askup_os::bounded_read;
use gix_index::State;
use gix_index::entry::Mode;
use gix_index::hash::Kind;

use crate::fs::ChangeStamp;

const MAX_INDEX_BYTES: u64 = 512 << 20;
/// The number of repositories whose index stays in memory.
const CACHE_CAPACITY: usize = 16;

type SharedPaths = Arc<[Box<str>]>;
type CacheEntry = (PathBuf, ChangeStamp, Arc<TrackedFiles>);
static CACHE: Mutex<VecDeque<CacheEntry>> = Mutex::new(VecDeque::new());

/// The paths that a repository tracks, relative to its root. For a split index this includes deleted paths.
#[derive(Debug, Default)]
pub struct TrackedFiles {
    /// A directory outside a sparse checkout ends with `/`.
    pub(crate) paths: Vec<Box<str>>,
    /// The paths of submodules and embedded repositories.
    pub(crate) gitlinks: Vec<Box<str>>,
    /// The results of the latest calls of `filter_paths`, by the hash of their filter's id.
    filtered: Mutex<VecDeque<(u64, SharedPaths)>>,
}

impl TrackedFiles {
    pub(super) fn from_paths(paths: impl IntoIterator<Item = String>) -> Self {
        Self { paths: paths.into_iter().map(String::into_boxed_str).collect(), ..Self::default() }
    }

    /// Reads the index in `git_directory`. A repository with no index tracks nothing.
    pub fn load(git_directory: &Path) -> io::Result<Arc<Self>> {
        let path = git_directory.join("index");
        let stamp = match path.metadata() {
            Err(error) if bounded_read::is_missing(&error) => return Ok(Arc::default()),
            metadata => ChangeStamp::from_metadata(&metadata?),
        };
        let lock_cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((.., files)) = lock_cache().iter().find(|entry| entry.0 == path && Some(entry.1) == stamp) {
            return Ok(Arc::clone(files));
        }
        let index = decode_index(&path)?;
        let shared_path = index.link().map(|link| format!("sharedindex.{}", link.shared_index_checksum));
        let shared_index = shared_path.map(|name| decode_index(&git_directory.join(name))).transpose()?;
        let mut files = Self::default();
        for state in shared_index.iter().chain([&index]) {
            for entry in state.entries() {
                let path: Box<str> = String::from_utf8_lossy(entry.path(state)).into();
                files.gitlinks.extend((entry.mode == Mode::COMMIT).then(|| path.clone()));
                files.paths.push(path);
            }
        }
        let files = Arc::new(files);
        if let Some(stamp) = stamp {
            let mut cache = lock_cache();
            cache.retain(|entry| entry.0 != path);
            cache.truncate(CACHE_CAPACITY - 1);
            cache.push_front((path, stamp, Arc::clone(&files)));
        }
        Ok(files)
    }

    /// Returns the paths that `filter` keeps. `filter_id` must be equal only for filters that keep the same paths.
    pub(crate) fn filter_paths(&self, filter_id: impl Hash, filter: impl Fn(&str) -> bool) -> SharedPaths {
        let key = foldhash::quality::FixedState::default().hash_one(filter_id);
        let lock_results = || self.filtered.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, paths)) = lock_results().iter().find(|(cached_key, _)| *cached_key == key) {
            return Arc::clone(paths);
        }
        let paths: SharedPaths = self.paths.iter().filter(|path| filter(path)).cloned().collect();
        let mut results = lock_results();
        results.truncate(CACHE_CAPACITY - 1);
        results.push_front((key, Arc::clone(&paths)));
        paths
    }

    /// Returns whether `path`, in any letter case, is tracked or lies in a tracked link, submodule or sparse directory.
    pub(crate) fn could_contain(&self, path: &str) -> bool {
        self.paths.iter().map(|tracked| tracked.trim_end_matches('/')).any(|tracked| {
            path.split_at_checked(tracked.len()).is_some_and(|(prefix, rest)| {
                (rest.is_empty() || rest.starts_with('/')) && prefix.eq_ignore_ascii_case(tracked)
            })
        })
    }
}

fn decode_index(path: &Path) -> io::Result<State> {
    let bytes = bounded_read::read(path, MAX_INDEX_BYTES)?;
    let options = gix_index::decode::Options { thread_limit: Some(1), ..Default::default() };
    // The index does not name its hash function, and decoding it with the wrong one fails.
    let decode = |kind| State::from_bytes(&bytes, std::time::UNIX_EPOCH.into(), kind, options);
    let (state, _) =
        decode(Kind::Sha1).or_else(|_| decode(Kind::Sha256)).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(state)
}
