//! The live records as of one position in the journal, kept in sled and written behind.

mod changes;
mod process;
mod store;

use std::{fs, io};

pub(crate) use changes::{Changes, Delta};
pub use process::host_index;
use rustix::io::Errno;
pub use store::INDEX_FORMAT;
use store::{Contents, Entries, Job};

use crate::Position;
use crate::layout::Layout;
use crate::recover::Live;
use crate::stored::{Decoder, Encoder, Stored, Writer};

/// The first byte of a key in sled. Shared values sort before the records that name them.
const SHARED: u8 = 0;
const RECORD: u8 = 1;

/// The state that start-up continues from.
pub(crate) struct Checkpoint {
    /// `None` if there is no index, and the whole journal must be read.
    pub position: Option<Position>,
    pub live: Live,
    pub index: Index,
    pub changes: Changes,
}

impl Checkpoint {
    pub fn none(layout: &Layout) -> Self {
        let index =
            Index { layout: layout.clone(), encoder: Encoder::default(), position: None, unsent: Entries::new() };
        Self { position: None, live: Live::default(), index, changes: Changes::default() }
    }
}

pub(crate) struct Index {
    layout: Layout,
    encoder: Encoder,
    /// What sled holds. With `None`, the next update replaces it.
    position: Option<Position>,
    /// What sled has yet to be given.
    unsent: Entries,
}

impl Index {
    /// Reads sled. If it is missing or at fault in any way, the journal has all that it held.
    pub fn load(layout: &Layout, oldest_segment: u64) -> Option<Checkpoint> {
        let stored_bytes = fs::metadata(layout.index().join("db")).ok()?.len();
        let contents = process::run(layout, Job::LOAD, stored_bytes);
        let checkpoint = contents.and_then(|contents| Self::decode(layout, &contents, stored_bytes, oldest_segment));
        checkpoint.inspect_err(|error| tracing::warn!("rebuilding the index from the journal: {error}")).ok()
    }

    fn decode(layout: &Layout, bytes: &[u8], stored_bytes: u64, oldest_segment: u64) -> io::Result<Checkpoint> {
        let garbled = || io::Error::other("an entry cannot be decoded");
        let Contents { position, first_segment, entries } = Contents::parse(bytes)?;
        let (mut decoder, mut checkpoint) = (Decoder::new(INDEX_FORMAT), Checkpoint::none(layout));
        checkpoint.live.0.reserve(entries.len());
        for (key, mut value) in entries {
            match key.first() {
                Some(&SHARED) => decoder.load_shared_values(value).ok_or_else(garbled)?,
                _ => checkpoint.live.restore(decoder.decode_record(&mut value).map_err(|_| garbled())?),
            }
        }
        checkpoint.position = Some(position);
        // Nothing else drops the shared values that are no longer used, gives back sled's space, or erases
        // what it held of pruned requests.
        let is_bloated = decoder.count_shared_values() > 4 * checkpoint.live.0.len() + 1_000
            || stored_bytes > 16 * bytes.len() as u64 + (8 << 20);
        if is_bloated || first_segment < oldest_segment {
            checkpoint.changes.journal_bytes = stored_bytes;
            checkpoint.live.0.values().for_each(|record| checkpoint.changes.restore(record.clone()));
        } else {
            checkpoint.changes = Changes::after(checkpoint.live.0.keys().cloned().collect());
            checkpoint.index = Self { encoder: Encoder::after(&decoder), position: Some(position), ..checkpoint.index };
        }
        Ok(checkpoint)
    }

    /// Brings sled up to `position`, which must be on disk. If sled fails, it stays behind until the next start.
    pub fn update(mut self, delta: Delta, position: Position) -> Option<Self> {
        let stored = self.encode(delta, position).and_then(|()| {
            let job = Job::update(self.position, position, &self.unsent)?;
            let bytes = job.0.len() as u64;
            process::run(&self.layout, job, bytes)
        });
        match stored {
            Ok(_) => Some(Self { position: Some(position), unsent: Entries::new(), ..self }),
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE | Errno::AGAIN)) => {
                Some(self)
            }
            Err(error) => {
                tracing::warn!("cannot update the index, so the next start is slower: {error}");
                None
            }
        }
    }

    fn encode(&mut self, delta: Delta, to: Position) -> io::Result<()> {
        for (key, record) in delta {
            let (mut name, mut value) = (vec![RECORD], Vec::new());
            key.encode(&mut Writer::new(&mut name)).map_err(io::Error::other)?;
            record
                .map_or(Ok(()), |record| self.encoder.encode_record(&record, &mut value))
                .map_err(io::Error::other)?;
            self.unsent.insert(name, value);
        }
        let shared = std::mem::take(&mut self.encoder.introduced);
        if !shared.is_empty() {
            self.unsent.insert([&[SHARED][..], &to.segment.to_be_bytes(), &to.offset.to_be_bytes()].concat(), shared);
        }
        self.encoder.release_values();
        Ok(())
    }
}
