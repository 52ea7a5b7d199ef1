//! Writing. Whoever commits a batch encodes and writes it, and one thread syncs all that has been written.
//!
//! Records never cross to that thread: reading and freeing them on another core costs more than encoding them.

mod appender;
mod indexer;
mod maintenance;
mod syncer;

use std::sync::Arc;

pub(crate) use appender::Appender;
use askup_protocol::Timestamp;
use askup_protocol::record::Record;
pub(crate) use indexer::Indexer;
pub(crate) use maintenance::Maintenance;
use parking_lot::Mutex;
pub(crate) use syncer::{Order, Syncer};

use crate::disk::Output;
use crate::error::Result;
use crate::index::Changes;
use crate::{Error, Position};

/// The end of the journal, and all that follows each record as it is written.
pub(crate) struct Pen {
    appender: Appender,
    /// What sled lacks. `None` once sled has failed.
    changes: Option<Changes>,
    /// Records have been written since the last quiet spell, and the syncer knows.
    is_busy: bool,
    is_stopped: bool,
    /// Why a write failed, until the syncer reports it.
    failure: Option<Error>,
}

/// How far the journal is written.
pub(crate) struct Tip {
    /// The newest segment, which can be synced without the pen, so that writing goes on meanwhile.
    segment: Arc<Output>,
    end: Position,
}

pub(crate) struct Written {
    pub tip: Tip,
    /// The syncer is asleep, and would leave these records unsynced unless it is told.
    pub wakes: bool,
}

impl Pen {
    pub fn new(appender: Appender, changes: Changes) -> Arc<Mutex<Self>> {
        let changes = Some(changes);
        Arc::new(Mutex::new(Self { appender, changes, is_busy: false, is_stopped: false, failure: None }))
    }

    /// Writes `records` as one frame. `None` means that the mailbox has stopped, now or earlier.
    pub fn write(&mut self, records: Vec<Record>) -> Option<Written> {
        if self.is_stopped {
            return None;
        }
        let wakes = !records.is_empty() && !std::mem::replace(&mut self.is_busy, true);
        // It stays stopped if this fails or panics, since nothing may follow half a frame.
        self.is_stopped = true;
        self.failure = if records.is_empty() { None } else { self.append(records).err() };
        self.is_stopped = self.failure.is_some();
        (!self.is_stopped).then(|| Written { tip: self.tip(), wakes })
    }

    /// The pen stays stopped if `change` fails.
    fn change(&mut self, change: impl FnOnce(&mut Appender) -> Result<()>) -> Result<()> {
        self.is_stopped = true;
        change(&mut self.appender).inspect(|()| self.is_stopped = false)
    }

    fn tip(&self) -> Tip {
        Tip { segment: self.appender.output(), end: self.appender.end }
    }

    fn append(&mut self, records: Vec<Record>) -> Result<()> {
        // This syncs the full segment, which also keeps a flood from getting far ahead of the disk.
        if self.appender.wants_to_roll() {
            self.appender.roll()?;
        }
        self.appender.frame.begin();
        records.iter().try_for_each(|record| self.appender.frame.add(record))?;
        let bytes = self.appender.write(Timestamp::now())?;
        if let Some(changes) = &mut self.changes {
            changes.journal_bytes += bytes;
            records.into_iter().for_each(|record| changes.apply(record));
        }
        Ok(())
    }
}
