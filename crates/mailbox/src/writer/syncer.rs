//! The thread that syncs: group commit, and the background work that it hands out.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use askup_protocol::Timestamp;
use askup_protocol::record::Record;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use parking_lot::{Mutex, MutexGuard};

use super::{Appender, Indexer, Maintenance, Pen, Tip};
use crate::error::Result;
use crate::{Callback, Error, Observer, Position, Pruned};

/// Records that asked for no sync get one once nothing has asked for this long.
const QUIET: Duration = Duration::from_millis(5);
/// An observer is told of every batch, so that a steady trickle would never leave it quiet.
const LONGEST_UNOBSERVED: Duration = Duration::from_millis(100);

const RETAIN_EVERY: Duration = Duration::from_hours(1);
/// Where history expires, a segment spans no more than this, so that little outstays its time.
const RETAINED_SEGMENT_SPAN: Duration = Duration::from_hours(24);

pub(crate) type OnPruned = Box<dyn FnOnce(Result<Pruned>) + Send>;

pub(crate) enum Order {
    Written { tip: Tip, sync: bool, on_synced: Option<Callback>, observed: Vec<Record> },
    Prune(Timestamp, OnPruned),
    Close,
}

pub(crate) struct Syncer {
    maintenance: Maintenance,
    pen: Arc<Mutex<Pen>>,
    indexer: Indexer,
    written: Tip,
    synced: Position,
    awaiting_sync: Vec<Callback>,
    observer: Option<Observer>,
    unobserved: Vec<Record>,
    observed_at: Instant,
    is_busy: bool,
    pub syncs: Arc<AtomicU64>,
    retention: Option<Duration>,
    retained_at: Option<Instant>,
}

/// The pen, unless a write has failed.
fn usable(pen: &Mutex<Pen>) -> Result<MutexGuard<'_, Pen>> {
    let mut pen = pen.lock();
    if pen.is_stopped { Err(pen.failure.take().unwrap_or(Error::Stopped)) } else { Ok(pen) }
}

impl Syncer {
    pub fn new(
        maintenance: Maintenance,
        pen: Arc<Mutex<Pen>>,
        indexer: Indexer,
        observer: Option<Observer>,
        retention: Option<Duration>,
    ) -> Self {
        let written = pen.lock().tip();
        let synced = written.end;
        let (awaiting_sync, unobserved, is_busy, syncs, retained_at) = Default::default();
        Self {
            maintenance,
            pen,
            indexer,
            written,
            synced,
            awaiting_sync,
            observer,
            unobserved,
            observed_at: Instant::now(),
            is_busy,
            syncs,
            retention,
            retained_at,
        }
    }

    pub fn run(&mut self, orders: &Receiver<Order>) -> Result<()> {
        loop {
            let first = if self.is_busy { orders.recv_timeout(QUIET) } else { orders.recv().map_err(Into::into) };
            let first = match first {
                Err(RecvTimeoutError::Timeout) => {
                    self.settle()?;
                    continue;
                }
                first => first.unwrap_or(Order::Close),
            };
            let mut wants_sync = false;
            for order in [first].into_iter().chain(orders.try_iter().take(orders.len())) {
                match order {
                    Order::Written { tip, sync, on_synced, observed } => {
                        if self.written.end.is_before(&tip.end) {
                            self.written = tip;
                        }
                        wants_sync |= sync;
                        self.awaiting_sync.extend(on_synced);
                        self.unobserved.extend(observed);
                    }
                    Order::Prune(before, done) => self.prune(before, done)?,
                    Order::Close => return self.close(),
                }
            }
            let is_overdue = || !self.unobserved.is_empty() && self.observed_at.elapsed() > LONGEST_UNOBSERVED;
            if wants_sync || self.written.end.records == self.synced.records || is_overdue() {
                self.sync()?;
            }
            // The replies are out, so nobody is waiting for the rest.
            self.keep_house()?;
        }
    }

    fn sync(&mut self) -> Result<()> {
        if self.written.end.records > self.synced.records {
            self.written.segment.sync()?;
            self.synced = self.written.end;
            self.syncs.fetch_add(1, Ordering::Relaxed);
        }
        self.awaiting_sync.drain(..).for_each(|callback| callback());
        if let Some(observer) = self.observer.as_mut().filter(|_| !self.unobserved.is_empty()) {
            observer(&std::mem::take(&mut self.unobserved));
            self.observed_at = Instant::now();
        }
        Ok(())
    }

    /// Takes the pen, tells it what is synced, and learns what it has written.
    fn meet<'a>(&mut self, pen: &'a Mutex<Pen>) -> Result<MutexGuard<'a, Pen>> {
        let mut pen = usable(pen)?;
        self.agree(&mut pen.appender.synced);
        (self.written, self.is_busy) = (pen.tip(), pen.is_busy);
        Ok(pen)
    }

    /// Starting a segment syncs too, so either side may know better.
    fn agree(&mut self, synced: &mut Position) {
        if self.synced.is_before(synced) { self.synced = *synced } else { *synced = self.synced }
    }

    fn keep_house(&mut self) -> Result<()> {
        let shared = Arc::clone(&self.pen);
        let mut pen = self.meet(&shared)?;
        pen.changes.take_if(|_| !self.indexer.is_kept());
        let delta = pen.changes.as_mut().filter(|changes| self.indexer.is_due(changes)).map(|changes| changes.take());
        drop(pen);
        if let Some(delta) = delta {
            self.sync()?;
            self.indexer.start_update(delta, self.synced);
        }
        self.maintenance.run_if_due(self.synced.segment, !self.is_busy);
        self.retain_if_due()
    }

    /// Leaves nothing to do, so that the thread can sleep until the next order.
    fn settle(&mut self) -> Result<()> {
        let shared = Arc::clone(&self.pen);
        drop(self.meet(&shared)?);
        self.sync()?;
        let mut pen = self.meet(&shared)?;
        if pen.is_busy && !pen.appender.has_unsynced_records() {
            pen.change(Appender::mark_synced)?;
            pen.is_busy = false;
        }
        drop(pen);
        self.keep_house()
    }

    /// Only whole segments can be dropped, and never the newest.
    fn roll_if_begun_by(&mut self, time: Timestamp) -> Result<()> {
        let shared = Arc::clone(&self.pen);
        let mut pen = self.meet(&shared)?;
        if pen.appender.begun_at.is_some_and(|at| at <= time) {
            pen.change(Appender::roll)?;
        }
        Ok(())
    }

    /// It runs after other work, so that it needs no timer.
    fn retain_if_due(&mut self) -> Result<()> {
        let Some(retention) = self.retention.filter(|_| self.retained_at.is_none_or(|at| at.elapsed() >= RETAIN_EVERY))
        else {
            return Ok(());
        };
        self.retained_at = Some(Instant::now());
        let ago = |time: Duration| Timestamp(Timestamp::now().0.saturating_sub(time.as_millis() as u64));
        self.roll_if_begun_by(ago(RETAINED_SEGMENT_SPAN))?;
        let report =
            |pruned: Result<_>| drop(pruned.inspect_err(|error| tracing::warn!("cannot drop old history: {error}")));
        self.prune(ago(retention), Box::new(report))
    }

    fn prune(&mut self, before: Timestamp, done: OnPruned) -> Result<()> {
        self.roll_if_begun_by(before)?;
        self.maintenance.start_pruning(before, done)
    }

    fn close(&mut self) -> Result<()> {
        let shared = Arc::clone(&self.pen);
        let mut pen = self.meet(&shared)?;
        pen.is_stopped = true;
        drop(pen);
        self.sync()?;
        let mut pen = shared.lock();
        self.agree(&mut pen.appender.synced);
        if pen.is_busy {
            pen.appender.mark_synced()?;
        }
        if let Some(mut changes) = pen.changes.take().filter(|changes| changes.journal_bytes > 0) {
            self.indexer.start_update(changes.take(), self.synced);
        }
        pen.appender.close()
    }
}

impl Drop for Syncer {
    /// The next owner of the directory must not find a thread of this one still writing there.
    fn drop(&mut self) {
        let mut pen = self.pen.lock();
        pen.is_stopped = true;
        pen.appender.stop_preparing();
    }
}
