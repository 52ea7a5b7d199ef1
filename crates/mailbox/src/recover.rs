//! Start-up: sled's checkpoint, then the journal's tail, then a cut of what a crash tore.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use askup_protocol::Timestamp;
use askup_protocol::record::{Key, Record};
use foldhash::HashMap;

use crate::disk::{Output, sync_parent};
use crate::error::{Doing, Result};
use crate::index::{Changes, Checkpoint, Index};
use crate::layout::Layout;
use crate::{Disk, Error, Journal, Position, Segment};

/// A journal no longer than this is quicker to replay than sled is to open.
const FEW_RECORDS: u64 = 2_000;

/// What opening a mailbox took.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// The live records came from sled and the journal's tail, and not from the whole journal.
    pub used_index: bool,
    /// How many records were read from the journal's segments.
    pub replayed: u64,
    /// Where the bytes of a torn tail were saved.
    pub torn: Option<PathBuf>,
}

/// The records that nothing has yet replaced or closed.
#[derive(Default)]
pub(crate) struct Live(pub HashMap<Key, Record>);

impl Live {
    pub fn apply(&mut self, record: Record) {
        record.closes(|key| drop(self.0.remove(&key)));
        self.restore(record);
    }

    /// Takes a record from a snapshot, in which it closes nothing.
    pub fn restore(&mut self, record: Record) {
        if let Some(key) = record.key() {
            self.0.insert(key, record);
        }
    }

    pub fn into_sorted(self) -> Vec<Record> {
        let mut records: Vec<_> = self.0.into_values().collect();
        records.sort_by_cached_key(Record::key);
        records
    }
}

pub(crate) struct Recovered {
    pub live: Live,
    pub index: Index,
    /// What sled lacks.
    pub changes: Changes,
    /// The newest segment, cut and synced. `None` in a new mailbox.
    pub last: Option<Segment>,
    pub report: Recovery,
}

pub(crate) fn create_dir(dir: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).doing("create", dir)
}

pub(crate) fn recover(layout: &Layout, disk: &Arc<dyn Disk>, always_index: bool) -> Result<Recovered> {
    let journal = Journal::open(&layout.0)?;
    if journal.segments().is_empty() {
        create_dir(&layout.journal())?;
        layout.journal().ancestors().take(2).try_for_each(|dir| sync_parent(&**disk, dir))?;
    }
    let is_short = journal.start() == Position::ORIGIN
        && journal.segments().end <= 3
        && journal.head.is_none_or(|head| head.records <= FEW_RECORDS);
    let checkpoint = if is_short && !always_index { None } else { Index::load(layout, journal.start().segment) };
    let from_index = checkpoint.map(|checkpoint| replay(&journal, checkpoint)).transpose()?.flatten();
    let mut recovered = match from_index {
        Some(recovered) => recovered,
        None => replay(&journal, Checkpoint::none(layout))?.ok_or(Error::Stopped)?,
    };
    if let Some(last) = recovered.last.as_ref().filter(|last| !last.is_compressed) {
        recovered.report.torn = cut_and_sync(layout, disk, last)?;
    }
    Ok(recovered)
}

/// Applies what follows the checkpoint. Returns `None` if the checkpoint is not of this journal.
fn replay(journal: &Journal, checkpoint: Checkpoint) -> Result<Option<Recovered>> {
    let Checkpoint { position, mut live, index, mut changes } = checkpoint;
    let mut report = Recovery { used_index: position.is_some(), ..Recovery::default() };
    match position {
        None => journal.base(|record| {
            changes.journal_bytes += 1;
            changes.restore(record.clone());
            live.restore(record);
        })?,
        Some(position) if !journal.segments().contains(&position.segment) => return Ok(None),
        Some(_) => {}
    }
    let mut apply = |record: Record| {
        report.replayed += 1;
        changes.apply(record.clone());
        live.apply(record);
    };
    let from = position.unwrap_or(journal.start());
    let (mut last, mut tail_bytes) = (None, 0);
    for segment in journal.walk(from.segment) {
        let segment = last.insert(segment?);
        if position.is_some() && segment.start().segment == from.segment && !segment.contains(from) {
            return Ok(None);
        }
        for frame in segment.frames().iter().filter(|frame| !frame.start.is_before(&from)) {
            segment.check_chain(frame)?;
            segment.decode(frame, &mut apply)?;
            tail_bytes += frame.header.body_bytes;
        }
    }
    changes.journal_bytes += tail_bytes;
    Ok(Some(Recovered { live, index, changes, last, report }))
}

/// Saves a torn tail aside and zeroes it. What is left may never have been synced, and is about to be acted on.
fn cut_and_sync(layout: &Layout, disk: &Arc<dyn Disk>, segment: &Segment) -> Result<Option<PathBuf>> {
    let output = Output::open(disk, segment.path.clone())?;
    let (end, torn) = (segment.end(), segment.leftover());
    let saved = layout.0.join(format!("torn-{}-{}-{}", end.segment, end.offset, Timestamp::now().0));
    if !torn.is_empty() {
        let mut copy = Output::create(disk, saved.with_extension("new"))?;
        copy.write(torn, 0)?;
        copy.publish(saved.clone())?;
        tracing::warn!(
            "cut an unfinished write of {} bytes after record {} from {}; it is saved in {}",
            torn.len(),
            end.records,
            segment.path.display(),
            saved.display()
        );
    }
    // After a failed sync the kernel may hold bytes that it will never write, unless they are written again.
    let known_synced = segment.frames().last().map_or(end.offset, |frame| frame.header.synced);
    output.write(segment.bytes.get(known_synced as usize..end.offset as usize).unwrap_or_default(), known_synced)?;
    output.zero(end.offset, end.offset + torn.len() as u64)?;
    sync_parent(&**disk, &segment.path)?;
    Ok((!torn.is_empty()).then_some(saved))
}
