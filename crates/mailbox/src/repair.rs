//! Builds a sound journal from what can still be read of a damaged one.

use std::fs;
use std::path::{Path, PathBuf};

use askup_protocol::Timestamp;
use askup_protocol::record::{Key, Record};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::disk::sync_parent;
use crate::error::{Doing, Result, if_present};
use crate::journal::read_position;
use crate::layout::Layout;
use crate::recover::{Live, create_dir};
use crate::stored::Unreadable;
use crate::writer::Appender;
use crate::{Damage, Disk, Error, JOURNAL_FORMAT, Journal, Options, Position, Segment};

/// More ids than a leader reserves at a time. A lost record may have reserved them.
const ID_MARGIN: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repaired {
    /// The first damage that was found.
    pub damage: Damage,
    /// A mailbox directory that holds the damaged journal, untouched.
    pub original: PathBuf,
    pub kept: u64,
    /// At least this many records could not be read.
    pub lost: u64,
    /// Pending requests that were withdrawn, since their decisions may be among the lost records.
    pub withdrawn: u64,
}

/// Replaces a damaged journal with its readable records, and keeps the original. Returns `None`, and changes nothing,
/// if the journal is sound. The caller must hold the leader's lock.
pub fn repair(dir: impl AsRef<Path>) -> Result<Option<Repaired>, Error> {
    let damage = match Journal::open(&dir).and_then(|journal| journal.verify(None, || ())) {
        Err(Error::Damaged(damage)) => damage,
        other => return other.map(|_| None),
    };
    let Options { disk, segment_bytes, .. } = Options::default();
    let old = Layout(dir.as_ref().into());
    let new = Layout(old.0.join(format!("damaged-{}", Timestamp::now().0)));
    create_dir(&new.journal())?;
    let appender = Appender::new(&new, &disk, None, segment_bytes)?;
    let mut salvage = Salvage { appender, live: Live::default(), highest_id: 0, kept: 0, format: JOURNAL_FORMAT };

    let start = read_position(&old.base())?.unwrap_or(Position::ORIGIN);
    if fs::exists(old.base()).doing("read", &old.base())? {
        salvage.copy(old.base())?;
    }
    let from_base = salvage.kept;
    let mut written = read_position(&old.head())?.map_or(0, |head| head.records);
    for number in old.segments()?.into_iter().filter(|number| *number >= start.segment) {
        written = written.max(salvage.copy(old.segment(number))?);
    }
    let (kept, lost) = (salvage.kept, written.saturating_sub(start.records + salvage.kept - from_base));
    let withdrawn = salvage.finish(lost)?;
    swap(&old, &new, &*disk)?;
    Ok(Some(Repaired { damage, original: new.0, kept, lost, withdrawn }))
}

/// One step puts the new journal in place and the old one aside, so that a crash never leaves the mailbox with none.
fn swap(old: &Layout, new: &Layout, disk: &dyn Disk) -> Result<()> {
    if_present(fs::remove_dir_all(old.index())).doing("remove", &old.index())?;
    let swapped = renameat_with(CWD, new.journal(), CWD, old.journal(), RenameFlags::EXCHANGE);
    swapped.map_err(Into::into).doing("replace", &old.journal())?;
    sync_parent(disk, &new.journal()).and_then(|()| sync_parent(disk, &old.journal()))
}

struct Salvage {
    appender: Appender,
    live: Live,
    highest_id: u64,
    kept: u64,
    /// The format of the previous file.
    format: u32,
}

impl Salvage {
    /// Copies each whole frame of a file, wherever it lies. Returns the highest count of records that they state.
    fn copy(&mut self, path: PathBuf) -> Result<u64> {
        let mut segment = Segment::unparsed(path, self.format)?;
        self.format = segment.decoder.format;
        let headers: Vec<_> = segment.headers_from(0).collect();
        for (offset, _) in &headers {
            // A frame that cannot be decoded is lost like any other.
            let _ = segment.push_frame(Position { offset: *offset, ..Position::ORIGIN });
        }
        for frame in segment.frames().iter().filter(|frame| !frame.is_empty()) {
            let (mut bytes, mut records) = (segment.record_bytes(frame), Vec::new());
            while !bytes.is_empty() {
                match segment.decoder.decode_record(&mut bytes) {
                    Ok(record) => records.push(record),
                    Err(Unreadable::Orphaned) => {}
                    Err(Unreadable::Garbled) => break,
                }
            }
            self.kept += records.len() as u64;
            self.append(records, frame.written_at())?;
        }
        Ok(headers.iter().map(|(_, header)| header.records).max().unwrap_or(0))
    }

    fn append(&mut self, records: Vec<Record>, at: Timestamp) -> Result<()> {
        self.appender.frame.begin();
        for record in records {
            self.appender.frame.add(&record)?;
            self.highest_id = self.highest_id.max(match &record {
                Record::Reserved { below } => *below,
                Record::Posted { request, .. } => request.ticket.number,
                Record::Decided { ticket, .. } => ticket.number,
                _ => 0,
            });
            self.live.apply(record);
        }
        self.appender.write(at)?;
        if self.appender.wants_to_roll() { self.appender.roll() } else { Ok(()) }
    }

    /// Closes whatever a lost record may have closed and could now end in an allow. Returns how many requests that was.
    fn finish(mut self, lost: u64) -> Result<u64> {
        let at = Timestamp::now();
        let mut keys: Vec<_> = self.live.0.keys().cloned().collect();
        keys.sort_unstable();
        let withdraw = |key: &Key| match key {
            Key::Pending(ticket) => {
                Some(Record::Withdrawn { ticket: *ticket, at, why: "the journal was repaired".into() })
            }
            _ => None,
        };
        let mut records: Vec<_> = keys.iter().filter_map(withdraw).collect();
        let withdrawn = records.len() as u64;
        keys.retain(|key| matches!(key, Key::Denial(_) | Key::Route(_)));
        records.extend([Record::Dropped(keys), Record::Reserved { below: self.highest_id + lost + ID_MARGIN }]);
        self.append(records, at)?;
        self.appender.sync()?;
        self.appender.mark_synced()?;
        self.appender.close()?;
        Ok(withdrawn)
    }
}
