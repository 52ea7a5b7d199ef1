use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use askup_protocol::record::Record;

use crate::error::{Doing, Result, if_present};
use crate::format::FILE_HEADER;
use crate::layout::Layout;
use crate::segment::parse_header;
use crate::{Damage, Error, Hash, Position, Segment};

const ALTERED: &str = "it fails its checksum";

/// A view of the journal for reading. It takes no lock and needs no sled, and is safe beside a running writer.
pub struct Journal {
    pub(crate) layout: Layout,
    start: Position,
    pub(crate) head: Option<Position>,
    segments: Range<u64>,
}

/// What [`Journal::verify`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verified {
    /// Where the checked records begin; those before were pruned.
    pub start: Position,
    /// Its hash covers the whole history.
    pub head: Position,
    /// The chain passes through the hash that was asked about.
    pub has_known: bool,
}

/// The first bytes of a file, if it exists.
fn read_header(path: &Path) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(FILE_HEADER);
    let read = File::open(path).and_then(|file| file.take(FILE_HEADER as u64).read_to_end(&mut bytes));
    Ok(if_present(read).doing("read", path)?.map(|_| bytes))
}

/// The position in a file's header, if the file exists and its header is whole.
pub(crate) fn read_position(path: &Path) -> Result<Option<Position>> {
    Ok(read_header(path)?.and_then(|bytes| Position::from_header(&bytes).ok()))
}

impl Journal {
    /// Looks at the mailbox in `dir`. One that does not exist has no records.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        let layout = Layout(dir.as_ref().into());
        // The head comes first, so that it is never ahead of what is read. It is only a hint, and may be garbled.
        let head = read_position(&layout.head())?;
        let base = read_header(&layout.base())?.map(|bytes| parse_header(&bytes, &layout.base(), 0)).transpose()?;
        let start = base.unwrap_or(Position::ORIGIN);
        let last = layout.segments()?.last().copied().max(head.map(|head| head.segment)).max(base.map(|at| at.segment));
        Ok(Self {
            layout,
            start,
            head,
            segments: start.segment..last.map_or(start.segment, |last| last.saturating_add(1)),
        })
    }

    /// The numbers of the segments, oldest first.
    pub fn segments(&self) -> Range<u64> {
        self.segments.clone()
    }

    /// Where the oldest segment begins.
    pub fn start(&self) -> Position {
        self.start
    }

    /// Passes on the records that were live when the oldest segment began, in the order of their keys.
    pub fn base(&self, each: impl FnMut(Record)) -> Result<(), Error> {
        if self.start == Position::ORIGIN {
            return Ok(());
        }
        let base = Segment::read(self.layout.base(), self.start.records)?;
        match base.frames() {
            _ if base.start() != self.start => Err(Error::PrunedMeanwhile),
            [frame] if base.leftover().is_empty() => base.check_chain(frame).and_then(|()| base.decode(frame, each)),
            _ => Err(base.damage(base.start(), ALTERED).into()),
        }
    }

    /// Reads one segment. The newest ends before any frame that is torn or still being written.
    pub fn segment(&self, number: u64) -> Result<Segment, Error> {
        self.read_after(number, self.start.records)
    }

    fn read_after(&self, number: u64, last_good: u64) -> Result<Segment> {
        let path = self.layout.segment(number);
        let mut earlier_end = None;
        loop {
            if !fs::exists(&path).doing("read", &path)? {
                if read_position(&self.layout.base())?.is_some_and(|start| start.segment > number) {
                    return Err(Error::PrunedMeanwhile);
                }
                return Err(Damage { path, offset: 0, last_good, what: "the file is missing" }.into());
            }
            let segment = Segment::read(path.clone(), last_good)?;
            let Some(what) = self.flaw(&segment, number)? else { return Ok(segment) };
            // A read that the writer overtook has a hole in it, which the next read does not have.
            if earlier_end.replace(segment.end()) == Some(segment.end()) {
                return Err(segment.damage(segment.end(), what).into());
            }
        }
    }

    fn flaw(&self, segment: &Segment, number: u64) -> Result<Option<&'static str>> {
        let cut_short = if segment.leftover().is_empty() { "records that were on disk are missing" } else { ALTERED };
        let end = segment.end();
        let next = if number + 1 < self.segments.end { read_position(&self.layout.segment(number + 1))? } else { None };
        let next = next.filter(|next| next.segment == number + 1);
        let head = self.head.filter(|head| head.segment == number);
        let complete = number + 1 == self.segments.end || segment.leftover().is_empty();
        Ok(match (next, head) {
            _ if end.segment != number => Some("the file is another segment"),
            _ if !complete || segment.leftover_was_synced() => Some(ALTERED),
            (Some(next), _) if next != end.next_segment() => Some(cut_short),
            (_, Some(head)) if end.is_before(&head) => Some(cut_short),
            _ => None,
        })
    }

    /// Each segment from number `first`, checked to continue the one before.
    pub fn walk(&self, first: u64) -> impl Iterator<Item = Result<Segment, Error>> {
        let mut expected = (first <= self.start.segment).then_some(self.start);
        (first.max(self.segments.start)..self.segments.end).map(move |number| {
            let segment = self.read_after(number, expected.unwrap_or(self.start).records)?;
            match expected.replace(segment.end().next_segment()) {
                Some(expected) if expected != segment.start() => {
                    Err(segment.damage(expected, "it does not continue the segment before").into())
                }
                _ => Ok(segment),
            }
        })
    }

    /// Passes on every record, oldest first, beginning with the [base](Self::base).
    pub fn for_each(&self, mut each: impl FnMut(Record)) -> Result<(), Error> {
        self.base(&mut each)?;
        self.walk(0).try_for_each(|segment| segment?.decode_all(&mut each))
    }

    /// Checks every checksum and link, and looks for the `known` hash among the links. Calls `done` for each segment.
    pub fn verify(&self, known: Option<Hash>, mut done: impl FnMut()) -> Result<Verified, Error> {
        self.base(drop)?;
        let mut verified = Verified { start: self.start, head: self.start, has_known: known == Some(self.start.hash) };
        for segment in self.walk(0) {
            let mut segment = segment?;
            finish_write(&mut segment)?;
            for frame in segment.frames() {
                segment.check_chain(frame)?;
                verified.has_known |= known == Some(frame.end().hash);
                // An empty frame is never synced, so its link may not last.
                if !frame.is_empty() {
                    verified.head = frame.end();
                }
            }
            if let Some(head) = self.head.filter(|head| head.segment == segment.start().segment)
                && !segment.contains(head)
            {
                return Err(segment.damage(segment.start(), "the segment was rewritten from here or later").into());
            }
            done();
        }
        Ok(verified)
    }
}

/// Bytes after the last whole frame are a write in progress, which ends soon, or else a fault.
fn finish_write(segment: &mut Segment) -> Result<()> {
    const PATIENCE: Duration = Duration::from_millis(100);
    let end = segment.end();
    let mut seen = 0;
    while segment.end() == end && !segment.leftover().is_empty() {
        if std::mem::replace(&mut seen, segment.leftover().len()) == segment.leftover().len() {
            return Err(segment.damage(end, "the last write is altered, or was torn by a crash").into());
        }
        std::thread::sleep(PATIENCE);
        *segment = Segment::read(segment.path.clone(), end.records)?;
    }
    Ok(())
}
