//! The bytes of the journal's headers. `docs/storage.md` describes them.

use std::fmt;
use std::str::FromStr;

use askup_protocol::Timestamp;
use serde::{Deserialize, Serialize};

/// The format that is written. Each file states its own, and all earlier ones are read.
pub const JOURNAL_FORMAT: u32 = 2;

const FILE_MAGIC: [u8; 12] = *b"askupjournal";
/// No UTF-8 text holds these bytes, so a tool's input cannot pass for a frame.
pub(crate) const FRAME_MAGIC: [u8; 4] = [0xff, 0xa5, 0xc0, 0xfe];
pub(crate) const FILE_HEADER: usize = 76;
pub(crate) const FRAME_HEADER: usize = 80;

/// A link of the hash chain. It covers all that was written before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hash(pub [u8; 32]);

impl fmt::Display for Hash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from_bytes(self.0).fmt(formatter)
    }
}

impl FromStr for Hash {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        blake3::Hash::from_hex(text.trim()).map(|hash| Self(hash.into())).map_err(|_| "expected 64 hexadecimal digits")
    }
}

/// A place between two frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub segment: u64,
    pub offset: u64,
    /// How many records were ever written before it.
    pub records: u64,
    pub hash: Hash,
}

pub(crate) enum BadHeader {
    Newer(u32),
    Garbled,
}

impl Position {
    pub(crate) const ORIGIN: Self = Self { segment: 1, offset: FILE_HEADER as u64, records: 0, hash: Hash([0; 32]) };

    /// The start of the segment that follows one that ends here.
    pub(crate) fn next_segment(self) -> Self {
        Self { segment: self.segment + 1, offset: FILE_HEADER as u64, ..self }
    }

    pub(crate) fn is_before(&self, other: &Self) -> bool {
        (self.segment, self.offset) < (other.segment, other.offset)
    }

    /// The header of a file that starts here, or that names this place.
    pub(crate) fn to_header(self) -> Vec<u8> {
        self.build_header(JOURNAL_FORMAT)
    }

    fn build_header(self, format: u32) -> Vec<u8> {
        let numbers = [self.segment, self.offset, self.records].map(u64::to_le_bytes);
        let mut bytes = [&FILE_MAGIC[..], &format.to_le_bytes(), numbers.as_flattened(), &self.hash.0].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub(crate) fn from_header(bytes: &[u8]) -> Result<Self, BadHeader> {
        let mut fields = Fields(bytes.first_chunk::<FILE_HEADER>().ok_or(BadHeader::Garbled)?);
        let (magic, format) = (fields.take(), fields.u32());
        let position =
            Self { segment: fields.u64(), offset: fields.u64(), records: fields.u64(), hash: Hash(fields.take()) };
        let checksum = fields.u32().to_le_bytes();
        // A header that is whole but for its version has a flipped bit there; a later askup did not write it.
        let checksummed_format =
            (1..=JOURNAL_FORMAT).find(|format| position.build_header(*format).ends_with(&checksum));
        match checksummed_format {
            _ if magic != FILE_MAGIC => Err(BadHeader::Garbled),
            Some(checksummed) if checksummed == format => Ok(position),
            None if format > JOURNAL_FORMAT => Err(BadHeader::Newer(format)),
            _ => Err(BadHeader::Garbled),
        }
    }
}

/// Returns the readable format that a file's header states, whether or not the rest of the header is valid.
pub(crate) fn read_format(header: &[u8]) -> Option<u32> {
    let format = u32::from_le_bytes(*header.get(FILE_MAGIC.len()..)?.first_chunk()?);
    (1..=JOURNAL_FORMAT).contains(&format).then_some(format)
}

/// Precedes each frame's body, which is its records and then the shared values that they introduce.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FrameHeader {
    pub body_bytes: u64,
    pub shared_bytes: u32,
    /// The offset up to which this segment was known to be on disk when the frame was written.
    pub synced: u64,
    pub at: Timestamp,
    /// How many records were ever written, this frame's included.
    pub records: u64,
    pub body_checksum: u32,
    pub hash: Hash,
}

impl FrameHeader {
    /// The link that follows `previous` for this frame.
    pub fn chain(&self, previous: Hash, body: &[u8]) -> Hash {
        let numbers = [self.body_bytes, self.shared_bytes.into(), self.synced, self.at.0, self.records];
        let mut hasher = blake3::Hasher::new_keyed(&previous.0);
        Hash(hasher.update(body).update(numbers.map(u64::to_le_bytes).as_flattened()).finalize().into())
    }

    /// Where the next frame starts, if this one is at `start`.
    pub fn end(&self, start: Position) -> Position {
        let offset = start.offset + FRAME_HEADER as u64 + self.body_bytes;
        Position { segment: start.segment, offset, records: self.records, hash: self.hash }
    }

    pub fn to_bytes(self, offset: u64) -> [u8; FRAME_HEADER] {
        let numbers = [self.body_bytes, self.synced, self.at.0, self.records].map(u64::to_le_bytes);
        let small = [self.shared_bytes, self.body_checksum].map(u32::to_le_bytes);
        let mut bytes = [0; FRAME_HEADER];
        let mut filled = 0;
        for part in [&FRAME_MAGIC[..], numbers.as_flattened(), small.as_flattened(), &self.hash.0] {
            bytes[filled..filled + part.len()].copy_from_slice(part);
            filled += part.len();
        }
        let checksum = header_checksum(&bytes, offset);
        bytes[filled..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// Reads the header at the start of `bytes`, which is valid only at the offset for which it was written.
    pub fn parse(bytes: &[u8], offset: u64) -> Option<Self> {
        let bytes = bytes.first_chunk::<FRAME_HEADER>()?;
        let mut fields = Fields(bytes.strip_prefix(&FRAME_MAGIC)?);
        let header = Self {
            body_bytes: fields.u64(),
            synced: fields.u64(),
            at: Timestamp(fields.u64()),
            records: fields.u64(),
            shared_bytes: fields.u32(),
            body_checksum: fields.u32(),
            hash: Hash(fields.take()),
        };
        let whole = fields.u32() == header_checksum(bytes, offset);
        (whole && u64::from(header.shared_bytes) <= header.body_bytes).then_some(header)
    }
}

fn header_checksum(bytes: &[u8; FRAME_HEADER], offset: u64) -> u32 {
    crc32fast::hash(&bytes[..FRAME_HEADER - 4]) ^ offset as u32
}

/// Reads the fields of a header whose length has been checked.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (field, rest) = self.0.split_first_chunk().unwrap_or((&[0; N], &[]));
        self.0 = rest;
        *field
    }

    fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.take())
    }

    fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.take())
    }
}
