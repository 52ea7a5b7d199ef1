use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use askup_protocol::Timestamp;
use askup_protocol::record::Record;
use crossbeam_channel::{SendError, Sender};
use parking_lot::Mutex;

use crate::error::Doing;
use crate::layout::Layout;
use crate::recover::{Recovered, recover};
use crate::writer::{Appender, Indexer, Maintenance, Order, Pen, Syncer, Written};
use crate::{Disk, Error, Pruned, RealDisk, Recovery};

/// It holds up other batches, so it must not block.
pub type Callback = Box<dyn FnOnce() + Send>;
/// Sees the live records at opening, and then all others once they are on disk. It must not block.
pub type Observer = Box<dyn FnMut(&[Record]) + Send>;
/// Receives the warning that the disk is nearly full, and `None` when it no longer is. It must not block.
pub type SpaceObserver = Box<dyn FnMut(Option<String>) + Send>;

/// Records that recovery keeps all of or none of. Batches reach the journal in the order of their commits.
#[derive(Default)]
pub struct Batch {
    pub records: Vec<Record>,
    /// Sync now. Otherwise the records wait for the next sync, or a few milliseconds of quiet.
    pub sync: bool,
    /// Runs on the caller's thread, once this batch would outlast the process, though not a power cut.
    pub on_written: Option<Callback>,
    /// Runs on the mailbox's thread, once this batch and all before it are on disk.
    pub on_synced: Option<Callback>,
}

pub struct Options {
    /// Told why the mailbox has stopped for good. Nothing is written after a failed write or sync.
    pub on_failure: Option<Box<dyn FnOnce(Error) + Send>>,
    pub observer: Option<Observer>,
    pub space_observer: Option<SpaceObserver>,
    /// Closed segments of at least this size are compressed.
    pub min_compressed_bytes: Option<u64>,
    /// Prune what is older than this, at the first commit and then at most hourly.
    pub retention: Option<Duration>,
    pub disk: Arc<dyn Disk>,
    /// The size that segments grow to.
    pub segment_bytes: u64,
    /// sled is updated once the journal has grown by this much,
    pub index_after_bytes: u64,
    /// but no more often than this. With zero, it is also read for a journal that is quicker to replay.
    pub index_interval: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            on_failure: None,
            observer: None,
            space_observer: None,
            min_compressed_bytes: Some(128 << 10),
            retention: None,
            disk: Arc::new(RealDisk),
            segment_bytes: 4 << 20,
            index_after_bytes: 256 << 10,
            index_interval: Duration::from_secs(2),
        }
    }
}

/// The writing side. Dropping it closes it.
pub struct Mailbox {
    pen: Arc<Mutex<Pen>>,
    orders: Sender<Order>,
    syncs: Arc<AtomicU64>,
    syncer: Mutex<Option<JoinHandle<()>>>,
    is_observed: bool,
    recovery: Recovery,
}

impl Mailbox {
    /// Opens or creates the mailbox in `dir`, and returns the live records in the order of their keys. They are on
    /// disk. The caller must hold the leader's lock.
    pub fn open(dir: impl AsRef<Path>, options: Options) -> Result<(Self, Vec<Record>), Error> {
        let Options {
            on_failure,
            mut observer,
            space_observer,
            min_compressed_bytes,
            retention,
            disk,
            segment_bytes,
            index_after_bytes,
            index_interval,
        } = options;
        let layout = Layout(dir.as_ref().into());
        let Recovered { live, index, changes, last, report } = recover(&layout, &disk, index_interval.is_zero())?;
        let live = live.into_sorted();
        observer.iter_mut().for_each(|observer| observer(&live));
        let pen = Pen::new(Appender::new(&layout, &disk, last, segment_bytes)?, changes);
        let is_observed = observer.is_some();
        let indexer = Indexer::new(index, index_after_bytes, index_interval);
        let maintenance = Maintenance::new(layout, disk, min_compressed_bytes, space_observer);
        let mut syncer = Syncer::new(maintenance, Arc::clone(&pen), indexer, observer, retention);
        let syncs = Arc::clone(&syncer.syncs);
        let (orders, inbox) = crossbeam_channel::unbounded();
        let thread = thread::Builder::new().name("askup-mailbox".into()).spawn(move || {
            askup_os::scheduling::request_short_slice();
            let ended = catch_unwind(AssertUnwindSafe(|| syncer.run(&inbox))).unwrap_or(Err(Error::Stopped));
            drop((inbox, syncer));
            match (ended, on_failure) {
                (Err(error), Some(on_failure)) => on_failure(error),
                (Err(error), None) => tracing::error!("{error}"),
                (Ok(()), _) => {}
            }
        });
        let syncer = Mutex::new(Some(thread.doing("start the writer of", dir.as_ref())?));
        Ok((Self { pen, orders, syncs, syncer, is_observed, recovery: report }, live))
    }

    /// Writes a batch, and waits for no sync. After a failure or [`close`](Self::close) the batch is dropped.
    pub fn commit(&self, batch: Batch) {
        let Batch { records, sync, on_written, on_synced } = batch;
        let observed = if self.is_observed { records.clone() } else { Vec::new() };
        let Some(Written { tip, wakes }) = self.pen.lock().write(records) else {
            // The syncer finds the failure as it closes, and reports it.
            return drop(self.orders.send(Order::Close));
        };
        on_written.into_iter().for_each(|callback| callback());
        if wakes || sync || on_synced.is_some() || !observed.is_empty() {
            let _ = self.orders.send(Order::Written { tip, sync, on_synced, observed });
        }
    }

    /// How often records have been synced since opening.
    pub fn syncs(&self) -> u64 {
        self.syncs.load(Ordering::Relaxed)
    }

    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// Drops the oldest segments, as far as they hold nothing written after `before`, and keeps all live records.
    /// Commits go on meanwhile, and `done` runs on another thread.
    pub fn prune(&self, before: Timestamp, done: impl FnOnce(Result<Pruned, Error>) + Send + 'static) {
        if let Err(SendError(Order::Prune(_, done))) = self.orders.send(Order::Prune(before, Box::new(done))) {
            done(Err(Error::Stopped));
        }
    }

    /// Waits until all that was committed is on disk and its callbacks have run, and brings sled up to date.
    pub fn close(&self) {
        let _ = self.orders.send(Order::Close);
        let syncer = self.syncer.lock().take();
        // A callback may hold the last reference to the mailbox.
        if let Some(syncer) = syncer.filter(|syncer| syncer.thread().id() != thread::current().id()) {
            let _ = syncer.join();
        }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.close();
    }
}
