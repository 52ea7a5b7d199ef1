use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use askup_protocol::record::{Key, Process, Record};
use askup_protocol::{AgentId, ClientId, Code, Fault, FromLeader, Tally, Timestamp, frame};

use super::state::{Timer, Timers};
use super::{Job, JobId};

/// Ids start here, so that tickets keep one length for a long time.
const FIRST_ID: u64 = 1 << 15;
/// How many ids one synced record reserves.
const ID_BLOCK_SIZE: u64 = 4096;

/// The most that a batch sets aside on the strength of the one before it.
const EXPECTED_ITEMS: usize = 256;
const EXPECTED_BYTES: usize = 64 << 10;

/// One connection. On each socket, the driver numbers them in the order of their arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(pub u64);

/// What the driver must do.
#[derive(Default)]
pub struct Effects {
    /// To append to the journal, all or none.
    pub records: Vec<Record>,
    /// Frames that promise nothing, to send once the records are written. A new request is shown this early because its
    /// worker still has it and would post it again, so only the decision has to wait for the disk.
    pub early: Frames,
    /// Frames to send only once these records, and all before them, are synced.
    pub durable: Frames,
    /// The records reserve new ids, so no frame from here on may leave until they are synced.
    pub reserves_ids: bool,
    /// Connections to close after their early frames.
    pub close: Vec<ConnId>,
    pub start_jobs: Vec<Job>,
    /// Jobs to drop, after starting the new ones.
    pub cancel_jobs: Vec<JobId>,
    /// Processes whose exit is to be reported as [`Input::ProcessExited`](super::Input::ProcessExited).
    pub watch_processes: Vec<Process>,
    /// Journal prunings to carry out, each answered with [`Input::Pruned`](super::Input::Pruned).
    pub prunes: Vec<(ClientId, u64, Timestamp)>,
    pub shut_down: bool,
    pub(super) delivered: Vec<(ClientId, u64)>,
    /// Only the last of an agent's counts in a batch is recorded. Each comes with another record.
    pub(super) tallies: BTreeMap<AgentId, Tally>,
}

impl Effects {
    fn take(&mut self) -> Self {
        if !self.delivered.is_empty() {
            self.records.push(Record::Delivered(mem::take(&mut self.delivered)));
        }
        let tallies = mem::take(&mut self.tallies).into_iter();
        self.records.extend(tallies.map(|(agent, tally)| Record::Tallied { agent, tally }));
        let records = Vec::with_capacity(self.records.capacity().min(EXPECTED_ITEMS));
        let next = Self { records, early: self.early.like(), durable: self.durable.like(), ..Self::default() };
        mem::replace(self, next)
    }
}

/// What every component may use: the current time, the timers, the id counter, and the effects so far.
pub(super) struct Output {
    pub now: Timestamp,
    pub effects: Effects,
    pub timers: Timers,
    /// Tickets, agents, runs and messages are numbered from one counter.
    next_id: u64,
    reserved_below: u64,
}

impl Default for Output {
    fn default() -> Self {
        let (now, effects, timers) = Default::default();
        Self { now, effects, timers, next_id: FIRST_ID, reserved_below: FIRST_ID }
    }
}

impl Output {
    pub fn record(&mut self, record: Record) {
        self.effects.records.push(record);
    }

    pub fn drop_record(&mut self, key: Key) {
        self.record(Record::Dropped(vec![key]));
    }

    pub fn set_timer(&mut self, timer: Timer, delay: Duration) {
        self.timers.set(timer, self.now + delay);
    }

    /// Returns a number that no leader on this directory has issued, even one that lost records to a power cut.
    pub fn allocate_id(&mut self) -> u64 {
        if self.next_id >= self.reserved_below {
            self.reserved_below = self.next_id + ID_BLOCK_SIZE;
            self.record(Record::Reserved { below: self.reserved_below });
            self.effects.reserves_ids = true;
        }
        self.next_id += 1;
        self.next_id - 1
    }

    pub fn skip_ids_below(&mut self, reserved_below: u64) {
        (self.next_id, self.reserved_below) = (reserved_below, reserved_below);
    }

    pub fn take_effects(&mut self) -> Effects {
        self.effects.take()
    }
}

/// Frames for any number of connections. Each is encoded at once, while what it tells of is still in the cache.
#[derive(Default)]
pub struct Frames {
    bytes: Vec<u8>,
    /// Each run of frames for one connection, and where it ends.
    runs: Vec<(ConnId, usize)>,
}

impl Frames {
    pub(super) fn push(&mut self, conn: ConnId, message: &FromLeader) {
        if let Err(error) = frame::encode(message, &mut self.bytes) {
            tracing::error!(%error, "cannot send a frame");
            if let FromLeader::Replied { seq, .. } | FromLeader::Decided { seq, .. } = *message {
                let fault = Fault::new(Code::Limit, format!("the reply cannot be sent: {error}"));
                drop(frame::encode(&FromLeader::Failed { seq, fault }, &mut self.bytes));
            }
        }
        self.end_run(conn);
    }

    fn end_run(&mut self, conn: ConnId) {
        self.runs.pop_if(|(last, _)| *last == conn);
        self.runs.push((conn, self.bytes.len()));
    }

    /// An empty list, with room for as much as this one holds.
    fn like(&self) -> Self {
        let (bytes, runs) = (self.bytes.len().min(EXPECTED_BYTES), self.runs.len().min(EXPECTED_ITEMS));
        Self { bytes: Vec::with_capacity(bytes), runs: Vec::with_capacity(runs) }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Each run of encoded frames, in order.
    pub fn runs(&self) -> impl Iterator<Item = (ConnId, &[u8])> {
        let mut start = 0;
        self.runs.iter().map(move |&(conn, end)| (conn, &self.bytes[mem::replace(&mut start, end)..end]))
    }

    /// The same frames, with all of a connection's in one run, so that they take one system call.
    #[must_use]
    pub fn gathered(self) -> Self {
        if self.runs.is_sorted_by_key(|(conn, _)| *conn) {
            return self;
        }
        let mut runs: Vec<_> = self.runs().collect();
        runs.sort_by_key(|(conn, _)| *conn);
        let mut gathered = Self { bytes: Vec::with_capacity(self.bytes.len()), runs: Vec::with_capacity(runs.len()) };
        for (conn, bytes) in runs {
            gathered.bytes.extend_from_slice(bytes);
            gathered.end_run(conn);
        }
        gathered
    }

    /// Each frame as its client reads it, for a driver that has no sockets.
    pub fn decode(&self) -> impl Iterator<Item = (ConnId, Result<FromLeader, frame::FrameError>)> {
        self.runs().flat_map(|(conn, bytes)| frame::bodies(bytes).map(move |body| (conn, frame::decode(body))))
    }
}
