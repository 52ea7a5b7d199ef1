//! Appends frames to the newest segment, and starts the next when that one is full.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use askup_protocol::Timestamp;

use crate::disk::Output;
use crate::error::{Doing, Result};
use crate::layout::Layout;
use crate::stored::{Encoder, FrameBuilder};
use crate::{Disk, Error, JOURNAL_FORMAT, Position, Segment};

/// Small, because a new leader has to wait for it.
const FIRST_SEGMENT_BYTES: u64 = 64 << 10;

/// Zeroed space. Overwriting it changes no metadata, which makes each sync cheaper than an append's.
struct Spare {
    output: Output,
    bytes: u64,
}

impl Spare {
    fn prepare(layout: &Layout, disk: &Arc<dyn Disk>, bytes: u64) -> Result<Self> {
        let output = Output::create(disk, layout.spare())?;
        // On a disk that is nearly full, records have more need of the space.
        output.zero(0, bytes).inspect_err(|_| drop(disk.remove(&layout.spare())))?;
        Ok(Self { output, bytes })
    }

    fn begin(mut self, layout: &Layout, start: Position) -> Result<Newest> {
        self.output.write(&start.to_header(), 0)?;
        self.output.publish(layout.segment(start.segment))?;
        Ok(Newest { output: Arc::new(self.output), bytes: self.bytes })
    }
}

struct Newest {
    output: Arc<Output>,
    bytes: u64,
}

pub(crate) struct Appender {
    layout: Layout,
    disk: Arc<dyn Disk>,
    segment: Newest,
    next: Option<JoinHandle<Result<Spare>>>,
    /// After the next segment could not be prepared, another try waits for this offset.
    retry_from: u64,
    largest: u64,
    head: Output,
    pub frame: FrameBuilder,
    pub end: Position,
    /// All before this is on disk.
    pub synced: Position,
    /// When records were first written to this segment.
    pub begun_at: Option<Timestamp>,
}

impl Appender {
    /// Continues `last`, which must be synced, or else starts a journal.
    pub fn new(layout: &Layout, disk: &Arc<dyn Disk>, last: Option<Segment>, largest: u64) -> Result<Self> {
        let mut frame = FrameBuilder::default();
        let (segment, end, begun_at) = match last {
            // A segment has one format, and an older one is never written to.
            Some(last) if last.decoder.format != JOURNAL_FORMAT || last.is_compressed => {
                let (spare, start) =
                    (Spare::prepare(layout, disk, FIRST_SEGMENT_BYTES.min(largest))?, last.end().next_segment());
                (spare.begin(layout, start)?, start, None)
            }
            Some(last) => {
                frame.encoder = Encoder::after(&last.decoder);
                let output = Arc::new(Output::open(disk, last.path.clone())?);
                let oldest = last.frames().iter().find(|frame| !frame.is_empty()).map(|frame| frame.written_at());
                (Newest { output, bytes: last.bytes.len() as u64 }, last.end(), oldest)
            }
            None => {
                let spare = Spare::prepare(layout, disk, FIRST_SEGMENT_BYTES.min(largest))?;
                (spare.begin(layout, Position::ORIGIN)?, Position::ORIGIN, None)
            }
        };
        let (layout, disk, head) = (layout.clone(), disk.clone(), Output::open(disk, layout.head())?);
        Ok(Self { layout, disk, segment, next: None, retry_from: 0, largest, head, frame, end, synced: end, begun_at })
    }

    /// Writes the frame that has been built, in one call, and returns its size.
    pub fn write(&mut self, at: Timestamp) -> Result<u64> {
        if self.frame.body_bytes() > 0 {
            self.begun_at.get_or_insert(at);
        }
        let (bytes, end) = self.frame.finish(self.end, self.synced.offset, at);
        self.segment.output.write(bytes, self.end.offset)?;
        self.end = end;
        Ok(bytes.len() as u64)
    }

    pub fn output(&self) -> Arc<Output> {
        Arc::clone(&self.segment.output)
    }

    pub fn has_unsynced_records(&self) -> bool {
        self.end.records > self.synced.records
    }

    pub fn sync(&mut self) -> Result<()> {
        self.segment.output.sync()?;
        self.synced = self.end;
        Ok(())
    }

    /// Notes how far the journal is synced, in an empty frame and in the head, so that later harm to the last records
    /// is not mistaken for a torn write. Neither note needs to last.
    pub fn mark_synced(&mut self) -> Result<()> {
        self.frame.begin();
        self.write(Timestamp::now())?;
        self.head.write(&self.synced.to_header(), 0)
    }

    fn prepare_next(&mut self, bytes: u64) {
        if self.next.is_none() {
            let (layout, disk, bytes) = (self.layout.clone(), self.disk.clone(), bytes.min(self.largest));
            let thread = thread::Builder::new().name("askup-zero".into());
            self.next = thread.spawn(move || Spare::prepare(&layout, &disk, bytes)).ok();
        }
    }

    /// Whether the segment is full and the next is ready. Starts on the next in good time.
    pub fn wants_to_roll(&mut self) -> bool {
        if self.end.offset < self.retry_from.max(self.segment.bytes / 2) {
            return false;
        }
        self.prepare_next(self.segment.bytes * 4);
        // Each segment repeats the shared values, so one must hold more than those.
        let is_full = self.end.offset >= self.segment.bytes.max(2 * self.frame.shared_bytes);
        let overflows = self.end.offset >= self.segment.bytes + self.largest;
        is_full && (overflows || self.next.as_ref().is_some_and(JoinHandle::is_finished))
    }

    /// Starts the next segment. If there is no room or descriptor for one, this one goes on growing instead.
    pub fn roll(&mut self) -> Result<()> {
        self.prepare_next(FIRST_SEGMENT_BYTES);
        let spare = match self.next.take().and_then(|next| next.join().ok()).unwrap_or(Err(Error::Stopped)) {
            Ok(spare) => spare,
            Err(error) => {
                if std::mem::replace(&mut self.retry_from, self.end.offset + self.largest / 4) == 0 {
                    tracing::warn!("the journal stays in its present segment for now: {error}");
                }
                return Ok(());
            }
        };
        if self.synced != self.end {
            self.sync()?;
        }
        let start = self.end.next_segment();
        self.segment = spare.begin(&self.layout, start)?;
        (self.end, self.synced, self.begun_at, self.retry_from) = (start, start, None, 0);
        self.frame.encoder = Encoder::default();
        self.frame.shared_bytes = 0;
        self.head.write(&start.to_header(), 0)
    }

    /// Gives back the space that was prepared and not used.
    pub fn close(&mut self) -> Result<()> {
        match self.next.take().map(JoinHandle::join) {
            Some(Ok(Ok(_))) => self.disk.remove(&self.layout.spare()).doing("remove", &self.layout.spare()),
            _ => Ok(()),
        }
    }

    pub fn stop_preparing(&mut self) {
        drop(self.next.take().map(JoinHandle::join));
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        self.stop_preparing();
    }
}
