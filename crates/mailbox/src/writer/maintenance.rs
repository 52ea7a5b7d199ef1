//! Background work on closed segments. Jobs run one after another, since pruning and compression touch the same files.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use askup_protocol::Timestamp;

use super::syncer::OnPruned;
use crate::error::{Doing, Result};
use crate::layout::Layout;
use crate::{Disk, SpaceObserver, archive, space};

/// Under constant load, compression waits until this many segments have been closed.
const MAX_BACKLOG_SEGMENTS: u64 = 64;
const SPACE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Maintenance {
    layout: Layout,
    disk: Arc<dyn Disk>,
    min_compressed_bytes: Option<u64>,
    /// Compression has been started for all segments before this one.
    next_segment: u64,
    job: Option<JoinHandle<()>>,
    is_cancelled: Arc<AtomicBool>,
    space_observer: Option<SpaceObserver>,
    space_warning: Option<String>,
    space_checked_at: Option<Instant>,
}

impl Maintenance {
    pub fn new(
        layout: Layout,
        disk: Arc<dyn Disk>,
        min_compressed_bytes: Option<u64>,
        space_observer: Option<SpaceObserver>,
    ) -> Self {
        let (job, is_cancelled, space_warning, space_checked_at) = Default::default();
        let next_segment = 1;
        Self {
            layout,
            disk,
            min_compressed_bytes,
            next_segment,
            job,
            is_cancelled,
            space_observer,
            space_warning,
            space_checked_at,
        }
    }

    pub fn start_pruning(&mut self, before: Timestamp, on_pruned: OnPruned) -> Result<()> {
        self.start_job(move |layout, disk| on_pruned(crate::prune::prune(layout, disk, before)))
    }

    /// It is called after other work, so that it needs no timer.
    pub fn run_if_due(&mut self, newest_segment: u64, is_idle: bool) {
        self.check_space();
        let backlog = newest_segment.saturating_sub(self.next_segment);
        let is_due = backlog >= if is_idle { 1 } else { MAX_BACKLOG_SEGMENTS };
        let is_free = || self.job.as_ref().is_none_or(JoinHandle::is_finished);
        let Some(min_bytes) = self.min_compressed_bytes.filter(|_| is_due && is_free()) else { return };
        let (first, is_cancelled) = (self.next_segment, Arc::clone(&self.is_cancelled));
        let started = self.start_job(move |layout, disk| {
            // Not every file system can allocate without writing, and pruning usually works without the reserve.
            _ = space::create_reserve(layout);
            if let Err(error) = archive::compress_segments(layout, disk, first, min_bytes, &is_cancelled) {
                tracing::warn!("cannot compress the journal: {error}");
            }
        });
        if started.is_ok() {
            self.next_segment = newest_segment;
        }
    }

    fn check_space(&mut self) {
        if let Some(observer) = &mut self.space_observer
            && self.space_checked_at.is_none_or(|at| at.elapsed() >= SPACE_CHECK_INTERVAL)
        {
            self.space_checked_at = Some(Instant::now());
            let warning = space::check_free_space(&self.layout.0);
            if std::mem::replace(&mut self.space_warning, warning.clone()) != warning {
                observer(warning);
            }
        }
    }

    fn start_job(&mut self, job: impl FnOnce(&Layout, &Arc<dyn Disk>) + Send + 'static) -> Result<()> {
        let (layout, disk, previous) = (self.layout.clone(), self.disk.clone(), self.job.take());
        let thread = thread::Builder::new().name("askup-maintain".into()).spawn(move || {
            drop(previous.map(JoinHandle::join));
            job(&layout, &disk);
        });
        self.job = Some(thread.doing("start a thread to maintain", &self.layout.0)?);
        Ok(())
    }
}

impl Drop for Maintenance {
    /// The next owner of the directory must not find a job still writing there.
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        drop(self.job.take().map(JoinHandle::join));
    }
}
