//! Remembers the few entries of each directory that can affect a verdict, so that a search of a large tree costs one
//! `stat` for each directory instead of a check of each file.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use crate::fs::ChangeStamp;
use crate::{Disk, FileSystem, Kind};

/// The cache is emptied when it holds this many directories and entries.
const MAX_CACHED_ENTRIES: usize = 2_000_000;
/// Directories are cached once a walk has passed this many entries, so that small projects use no memory.
const MIN_WALK_ENTRIES: usize = 2_000;

/// Selects the files of one directory that can affect a verdict.
pub struct EntryFilter<'a> {
    /// Equal for filters that select the same names in the same directory.
    pub id: u64,
    pub keeps_file: &'a dyn Fn(&str) -> bool,
    /// The number of entries that the walk has passed so far.
    pub visited_count: usize,
    /// The number of entries beyond which the directory need not be listed.
    pub max_count: usize,
}

/// The subdirectories, links and selected files of a directory.
#[derive(Clone)]
pub struct Listing {
    pub entries: Arc<[(String, Kind)]>,
    /// The number of entries before filtering.
    pub total_count: usize,
}

#[derive(Default)]
struct Cache {
    listings: HashMap<u64, (ChangeStamp, Listing)>,
    entry_count: usize,
}

fn lock_cache() -> MutexGuard<'static, Cache> {
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn list_uncached(
    fs: &(impl FileSystem + ?Sized),
    directory: &str,
    filter: &EntryFilter<'_>,
) -> Option<Listing> {
    let entries = fs.list(directory, filter.max_count + 1)?;
    let total_count = entries.len();
    let kept = entries.into_iter().filter(|(name, kind)| *kind != Kind::File || (filter.keeps_file)(name));
    Some(Listing { entries: kept.collect(), total_count })
}

/// Creating, removing or renaming an entry changes the directory's change time, which invalidates its listing.
pub(crate) fn list_cached(directory: &str, filter: &EntryFilter<'_>) -> Option<Listing> {
    let stamp = std::fs::metadata(directory).ok().and_then(|metadata| ChangeStamp::from_metadata(&metadata));
    let Some(stamp) = stamp else { return list_uncached(&Disk, directory, filter) };
    let key = {
        let cache = lock_cache();
        let key = cache.listings.hasher().hash_one((filter.id, directory));
        if let Some((_, listing)) = cache.listings.get(&key).filter(|(cached_stamp, _)| *cached_stamp == stamp) {
            return Some(listing.clone());
        }
        key
    };
    let listing = list_uncached(&Disk, directory, filter)?;
    if filter.visited_count + listing.total_count > MIN_WALK_ENTRIES && listing.total_count <= filter.max_count {
        let mut cache = lock_cache();
        cache.entry_count += 1 + listing.entries.len();
        if let Some((_, replaced)) = cache.listings.insert(key, (stamp, listing.clone())) {
            cache.entry_count -= 1 + replaced.entries.len();
        }
        // Freeing the listings takes long, so it happens after the lock is released.
        let evicted = (cache.entry_count > MAX_CACHED_ENTRIES).then(|| std::mem::take(&mut *cache));
        drop((cache, evicted));
    }
    Some(listing)
}
