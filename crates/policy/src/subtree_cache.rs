//! Remembers what a search found below a directory for as long as the kernel reports no change there, so that a warm
//! search costs nothing for each directory.

use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use askup_os::change_queue::{ChangeQueue, WatchId};
use foldhash::HashMap;

use crate::evaluate::Found;
use crate::path;

/// The number of different searches that are remembered for one directory.
const MAX_SEARCHES: usize = 8;
/// A cache that has used all its watches is emptied at this age, since its trees may no longer be searched.
const MIN_LIFETIME: Duration = Duration::from_secs(600);

/// The result of one search below one directory.
pub(crate) struct Subtree {
    /// Equal for searches that find the same files.
    pub search_id: u64,
    pub found: Vec<Found>,
    pub evaluated_count: usize,
    pub entry_count: usize,
    pub directory_count: usize,
}

/// The cache's creation time, and the number of changes that it has taken from its queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Generation(Instant, u64);

/// A device and an inode.
type Identity = (u64, u64);

struct Cache {
    queue: ChangeQueue,
    generation: Generation,
    /// Each path under which an inode was watched.
    paths: HashMap<WatchId, Vec<Box<str>>>,
    subtrees: HashMap<Box<str>, Vec<(Identity, Arc<Subtree>)>>,
}

fn lock_cache() -> MutexGuard<'static, Option<Cache>> {
    static CACHE: Mutex<Option<Cache>> = Mutex::new(None);
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn read_identity(directory: &str) -> Option<Identity> {
    std::fs::symlink_metadata(directory).ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Forgets all that has changed. A search calls it first, so that it sees every change made before it started.
pub(crate) fn apply_changes() {
    let mut slot = lock_cache();
    let Some(Cache { queue, generation, paths, subtrees }) = &mut *slot else { return };
    let result = queue.drain(|id, has_ended| {
        generation.1 += 1;
        for directory in paths.get(&id).into_iter().flatten().flat_map(|path| path::ancestors(path)) {
            subtrees.remove(directory);
        }
        if has_ended {
            paths.remove(&id);
        }
    });
    if result.is_err() || (paths.len() >= queue.capacity && generation.0.elapsed() > MIN_LIFETIME) {
        // Closing the queue takes long, so it happens after the lock is released.
        let evicted = slot.take();
        drop((slot, evicted));
    }
}

pub(crate) fn get_subtree(directory: &str, search_id: u64) -> Option<Arc<Subtree>> {
    let (identity, subtree) =
        lock_cache().as_ref()?.subtrees.get(directory)?.iter().find(|entry| entry.1.search_id == search_id)?.clone();
    // The directory's ancestors are not watched, and one of them may have been replaced.
    (read_identity(directory) == Some(identity)).then_some(subtree)
}

/// Watches `path`, which must be read only afterwards. Returns `None` if it cannot be watched.
pub(crate) fn watch(path: &str, is_directory: bool) -> Option<Generation> {
    let mut slot = lock_cache();
    if slot.is_none() {
        let (queue, generation) = (ChangeQueue::new().ok()?, Generation(Instant::now(), 0));
        *slot = Some(Cache { queue, generation, paths: HashMap::default(), subtrees: HashMap::default() });
    }
    let cache = slot.as_mut().filter(|cache| cache.paths.len() < cache.queue.capacity)?;
    let paths = cache.paths.entry(cache.queue.watch(path, is_directory).ok()?).or_default();
    if !paths.iter().any(|known| **known == *path) {
        paths.push(path.into());
    }
    Some(cache.generation)
}

/// Stores `subtree`, all of which has been watched since `generation`.
pub(crate) fn insert_subtree(directory: &str, generation: Generation, subtree: Subtree) {
    let Some(identity) = read_identity(directory) else { return };
    if let Some(cache) = lock_cache().as_mut().filter(|cache| cache.generation == generation) {
        let searches = cache.subtrees.entry(directory.into()).or_default();
        searches.truncate(MAX_SEARCHES - 1);
        searches.insert(0, (identity, Arc::new(subtree)));
    }
}
