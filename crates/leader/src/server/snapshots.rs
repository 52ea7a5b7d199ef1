//! The snapshots of the policy, by context. The leader's thread only looks them up, and the pool loads them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use askup_policy::{Error, Judge, Store};
use askup_protocol::Context;
use foldhash::HashMap;
use parking_lot::Mutex;

/// Unused snapshots are dropped when there are this many more than twice the number after the last sweep.
const SWEEP_THRESHOLD: usize = 64;

#[derive(Clone)]
pub(super) struct Snapshot {
    pub judge: Arc<Judge>,
    /// The root of the main checkout of the context's own directory.
    pub project: Arc<Path>,
    generation: u64,
}

pub(super) struct Snapshots {
    store: Store,
    generation: AtomicU64,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    /// By the address of the context, which the machine interns and the entry keeps alive.
    entries: HashMap<usize, (Arc<Context>, Snapshot)>,
    size_after_sweep: usize,
}

fn get_key(context: &Arc<Context>) -> usize {
    Arc::as_ptr(context).addr()
}

fn get_own_directory(context: &Context) -> &Path {
    context.levels.first().map_or(Path::new("/"), |level| &level.scope.dir)
}

impl Snapshots {
    pub fn new(store: Store) -> Self {
        Self { store, generation: AtomicU64::new(0), cache: Mutex::default() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Makes every later load ask the store again. Call it after the store has been told of a change.
    pub fn invalidate(&self) {
        self.generation.fetch_add(1, Ordering::SeqCst);
    }

    /// Returns the snapshot if it is loaded and current. Does no I/O.
    pub fn get(&self, context: &Arc<Context>) -> Option<Snapshot> {
        let (generation, mut cache) = (self.generation.load(Ordering::SeqCst), self.cache.lock());
        let (_, snapshot) = cache.entries.get_mut(&get_key(context))?;
        // One project's change must not send the calls of all others to the pool.
        (snapshot.generation == generation || self.store.is_current(context, &snapshot.judge)).then(|| {
            snapshot.generation = generation;
            snapshot.clone()
        })
    }

    /// Returns the context's project if it is known, and else its directory. Does no I/O.
    pub fn get_project(&self, context: &Arc<Context>) -> Arc<Path> {
        let known = self.cache.lock().entries.get(&get_key(context)).map(|(_, snapshot)| Arc::clone(&snapshot.project));
        known.unwrap_or_else(|| get_own_directory(context).into())
    }

    pub fn load(&self, context: &Arc<Context>) -> Result<Snapshot, Error> {
        // Read first, so that a change during the load leaves the snapshot outdated.
        let generation = self.generation.load(Ordering::SeqCst);
        let judge = self.store.judge(context)?;
        let snapshot =
            Snapshot { judge, project: self.store.project(get_own_directory(context)).main.into(), generation };
        let mut cache = self.cache.lock();
        if cache.entries.len() >= 2 * cache.size_after_sweep + SWEEP_THRESHOLD {
            cache.entries.retain(|_, (context, _)| Arc::strong_count(context) > 1);
            cache.size_after_sweep = cache.entries.len();
        }
        cache.entries.insert(get_key(context), (Arc::clone(context), snapshot.clone()));
        Ok(snapshot)
    }
}
