use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use askup_protocol::Timestamp;
use askup_protocol::record::Record;

use crate::error::{Doing, Result};
use crate::format::{BadHeader, FILE_HEADER, FRAME_HEADER, FRAME_MAGIC, FrameHeader, JOURNAL_FORMAT, read_format};
use crate::stored::Decoder;
use crate::{Damage, Error, Position, archive};

/// One write to the journal. It holds whole batches.
#[derive(Clone, Debug)]
pub struct Frame {
    pub start: Position,
    pub(crate) header: FrameHeader,
    pub(crate) body: Range<usize>,
}

impl Frame {
    pub fn end(&self) -> Position {
        self.header.end(self.start)
    }

    pub fn written_at(&self) -> Timestamp {
        self.header.at
    }

    pub fn is_empty(&self) -> bool {
        self.body.is_empty()
    }
}

/// One file of the journal, in memory. Its frames have passed their checksums, and can be decoded in any order.
pub struct Segment {
    pub(crate) path: PathBuf,
    /// Kept open, so that a follower can finish a segment that has been pruned.
    file: File,
    pub(crate) bytes: Vec<u8>,
    pub(crate) decoder: Decoder,
    /// The file is compressed, and `bytes` are its original content.
    pub(crate) is_compressed: bool,
    frames: Vec<Frame>,
    start: Position,
}

/// The position in a file's header.
pub(crate) fn parse_header(bytes: &[u8], path: &Path, last_good: u64) -> Result<Position> {
    Position::from_header(bytes).map_err(|bad| match bad {
        BadHeader::Newer(found) => Error::NewerFormat { path: path.into(), found },
        BadHeader::Garbled => Damage { path: path.into(), offset: 0, last_good, what: "its header is garbled" }.into(),
    })
}

impl Segment {
    /// Reads the file up to its first frame that is not whole.
    pub(crate) fn read(path: PathBuf, last_good: u64) -> Result<Self> {
        let mut segment = Self::unparsed(path, JOURNAL_FORMAT)?;
        segment.start =
            Position { offset: FILE_HEADER as u64, ..parse_header(&segment.bytes, &segment.path, last_good)? };
        while segment.push_frame(segment.end())? {}
        Ok(segment)
    }

    /// `assumed_format` applies if the header is too damaged to state one.
    pub(crate) fn unparsed(path: PathBuf, assumed_format: u32) -> Result<Self> {
        let (mut file, mut bytes) = (File::open(&path).doing("read", &path)?, Vec::new());
        file.read_to_end(&mut bytes).doing("read", &path)?;
        let is_compressed = archive::is_compressed(&bytes);
        let bytes = if is_compressed { archive::decompress_segment(&path, &bytes)? } else { bytes };
        let decoder = Decoder::new(read_format(&bytes).unwrap_or(assumed_format));
        Ok(Self { path, file, bytes, decoder, is_compressed, frames: Vec::new(), start: Position::ORIGIN })
    }

    /// Takes in the frame at `start`, if there is a whole one.
    pub(crate) fn push_frame(&mut self, start: Position) -> Result<bool> {
        let Some((header, body)) = self.whole_frame(start.offset) else { return Ok(false) };
        let shared = &self.bytes[body.end - header.shared_bytes as usize..body.end];
        self.decoder.load_shared_values(shared).ok_or_else(|| self.damage(start, "it cannot be decoded"))?;
        self.frames.push(Frame { start, header, body });
        Ok(true)
    }

    fn header_at(&self, offset: u64) -> Option<FrameHeader> {
        FrameHeader::parse(self.bytes.get(usize::try_from(offset).ok()?..)?, offset)
    }

    fn whole_frame(&self, offset: u64) -> Option<(FrameHeader, Range<usize>)> {
        let header = self.header_at(offset)?;
        let start = offset as usize + FRAME_HEADER;
        let body = start..start.checked_add(usize::try_from(header.body_bytes).ok()?)?;
        (crc32fast::hash(self.bytes.get(body.clone())?) == header.body_checksum).then_some((header, body))
    }

    /// Reads the frames that have been written since.
    pub(crate) fn refresh(&mut self) -> Result<()> {
        if self.is_compressed {
            return Ok(());
        }
        (&self.file).seek(SeekFrom::Start(self.end().offset)).doing("read", &self.path)?;
        loop {
            let end = self.end();
            self.bytes.truncate(end.offset as usize);
            (&self.file).take(FRAME_HEADER as u64).read_to_end(&mut self.bytes).doing("read", &self.path)?;
            let Some(header) = self.header_at(end.offset) else { return Ok(()) };
            (&self.file).take(header.body_bytes).read_to_end(&mut self.bytes).doing("read", &self.path)?;
            if !self.push_frame(end)? {
                return Ok(());
            }
        }
    }

    pub fn start(&self) -> Position {
        self.start
    }

    pub fn end(&self) -> Position {
        self.frames.last().map_or(self.start, Frame::end)
    }

    /// The uncompressed file, in which all text of the records occurs as it is.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// Passes on the records of one of this segment's frames, in order.
    pub fn decode(&self, frame: &Frame, mut each: impl FnMut(Record)) -> Result<(), Error> {
        let mut bytes = self.record_bytes(frame);
        while !bytes.is_empty() {
            each(self.decoder.decode_record(&mut bytes).map_err(|_| self.damage(frame.start, "it cannot be decoded"))?);
        }
        Ok(())
    }

    /// Passes on all records, in order.
    pub fn decode_all(&self, mut each: impl FnMut(Record)) -> Result<(), Error> {
        self.frames.iter().try_for_each(|frame| self.decode(frame, &mut each))
    }

    pub(crate) fn record_bytes(&self, frame: &Frame) -> &[u8] {
        &self.bytes[frame.body.start..frame.body.end - frame.header.shared_bytes as usize]
    }

    pub(crate) fn check_chain(&self, frame: &Frame) -> Result<()> {
        if frame.header.chain(frame.start.hash, &self.bytes[frame.body.clone()]) == frame.header.hash {
            return Ok(());
        }
        Err(self.damage(frame.start, "it breaks the hash chain").into())
    }

    /// Whether a frame begins or ends at `position`, with the same history.
    pub(crate) fn contains(&self, position: Position) -> bool {
        position == self.end() || self.frames.iter().any(|frame| frame.start == position)
    }

    /// What follows the last whole frame, without the zeros that were never written to.
    pub(crate) fn leftover(&self) -> &[u8] {
        const BLOCK: usize = 4096;
        let mut rest = self.bytes.get(self.end().offset as usize..).unwrap_or_default();
        while let Some(shorter) = rest.strip_suffix(&[0; BLOCK]) {
            rest = shorter;
        }
        &rest[..rest.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]
    }

    /// The valid frame headers at or after `from`, with their offsets.
    pub(crate) fn headers_from(&self, from: u64) -> impl Iterator<Item = (u64, FrameHeader)> {
        let found = memchr::memmem::find_iter(self.bytes.get(from as usize..).unwrap_or_default(), &FRAME_MAGIC);
        found.filter_map(move |at| Some((from + at as u64, self.header_at(from + at as u64)?)))
    }

    /// Whether a later frame says that the first bad bytes had been synced, so that no crash can have torn them.
    pub(crate) fn leftover_was_synced(&self) -> bool {
        let end = self.end().offset;
        !self.leftover().is_empty() && self.headers_from(end).any(|(_, header)| header.synced > end)
    }

    pub(crate) fn damage(&self, at: Position, what: &'static str) -> Damage {
        Damage { path: self.path.clone(), offset: at.offset, last_good: at.records, what }
    }
}
