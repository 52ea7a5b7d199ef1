//! All use of sled. It is opened for one job and closed again.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Position;
use crate::error::if_present;
use crate::stored::{put, take};

/// The version of what is kept in sled. Its values are records, so it follows the journal's.
pub const INDEX_FORMAT: u32 = crate::JOURNAL_FORMAT;

const CACHE_BYTES: u64 = 32 << 20;
/// Sorts after all other keys.
const SUMMARY_KEY: &[u8] = b"\xffsummary";

/// Keys and values. An empty value removes its key.
pub(super) type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

/// What to do with sled, as bytes that can be sent to another process.
pub(super) struct Job(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
struct Update {
    /// What sled must hold now. With `None` it starts afresh.
    from: Option<Position>,
    to: Position,
}

/// Written with each update. sled can lose entries without a word, so it has a checksum of them all.
#[derive(Serialize, Deserialize)]
struct Summary {
    format: u32,
    position: Position,
    first_segment: u64,
    sum: u128,
}

pub(super) struct Contents<'a> {
    pub position: Position,
    /// The segment that was the newest when this sled was made. Its files may hold old bytes of any since.
    pub first_segment: u64,
    pub entries: Vec<(&'a [u8], &'a [u8])>,
}

fn fingerprint(key: &[u8], value: &[u8]) -> u128 {
    let hash = blake3::Hasher::new().update(&(key.len() as u64).to_le_bytes()).update(key).update(value).finalize();
    hash.as_bytes().first_chunk().copied().map_or(0, u128::from_le_bytes)
}

fn write_entry(out: &mut impl Write, key: &[u8], value: &[u8]) -> io::Result<()> {
    [key, value].iter().try_for_each(|part| out.write_all(&(part.len() as u64).to_le_bytes()).and(out.write_all(part)))
}

fn parse_entries(mut bytes: &[u8]) -> io::Result<Vec<(&[u8], &[u8])>> {
    fn part<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = take_length(bytes)?;
        bytes.split_off(..length)
    }
    let mut entries = Vec::new();
    while !bytes.is_empty() {
        entries.push(part(&mut bytes).zip(part(&mut bytes)).ok_or(io::ErrorKind::UnexpectedEof)?);
    }
    Ok(entries)
}

fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    usize::try_from(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)).ok()
}

impl Summary {
    fn parse(mut bytes: &[u8]) -> io::Result<Self> {
        match take::<u32>(&mut &*bytes) {
            Some(found) if found != INDEX_FORMAT => Err(io::Error::other(format!(
                "it has index format {found}, and this askup reads format {INDEX_FORMAT}"
            ))),
            _ => take(&mut bytes).ok_or_else(|| io::Error::other("its summary is garbled")),
        }
    }
}

impl<'a> Contents<'a> {
    /// Checks the output of [`Job::LOAD`].
    pub fn parse(bytes: &'a [u8]) -> io::Result<Self> {
        let mut entries = parse_entries(bytes)?;
        let Some((SUMMARY_KEY, summary)) = entries.pop() else { return Err(io::Error::other("it has no summary")) };
        let Summary { position, first_segment, sum, .. } = Summary::parse(summary)?;
        if entries.iter().fold(0u128, |sum, (key, value)| sum.wrapping_add(fingerprint(key, value))) != sum {
            return Err(io::Error::other("its entries do not match their checksum"));
        }
        Ok(Self { position, first_segment, entries })
    }
}

impl Update {
    fn apply(&self, entries: &[u8], db: &sled::Db) -> io::Result<()> {
        let before = db.get(SUMMARY_KEY)?.map(|bytes| Summary::parse(&bytes)).transpose()?;
        if before.as_ref().map(|summary| summary.position) != self.from {
            return Err(io::Error::other("sled has lost an earlier update"));
        }
        let first_segment = before.as_ref().map_or(self.to.segment, |summary| summary.first_segment);
        let (mut sum, mut batch) = (before.map_or(0, |summary| summary.sum), sled::Batch::default());
        for (key, value) in parse_entries(entries)? {
            sum = sum.wrapping_sub(db.get(key)?.map_or(0, |old| fingerprint(key, &old)));
            if value.is_empty() {
                batch.remove(key);
            } else {
                sum = sum.wrapping_add(fingerprint(key, value));
                batch.insert(key, value);
            }
        }
        let mut summary = Vec::new();
        put(&mut summary, &Summary { format: INDEX_FORMAT, position: self.to, first_segment, sum })
            .map_err(io::Error::other)?;
        batch.insert(SUMMARY_KEY, summary);
        db.apply_batch(batch)?;
        Ok(db.flush().map(drop)?)
    }
}

impl Job {
    /// Writes out all entries.
    pub const LOAD: Self = Self(Vec::new());

    pub fn update(from: Option<Position>, to: Position, entries: &Entries) -> io::Result<Self> {
        let mut bytes = Vec::new();
        put(&mut bytes, &Update { from, to }).map_err(io::Error::other)?;
        entries.iter().try_for_each(|(key, value)| write_entry(&mut bytes, key, value))?;
        Ok(Self(bytes))
    }

    pub fn perform(self, dir: &Path, out: &mut impl Write) -> io::Result<()> {
        let mut entries = &self.0[..];
        let update = (!entries.is_empty())
            .then(|| take::<Update>(&mut entries).ok_or(io::ErrorKind::InvalidInput))
            .transpose()?;
        // The job of a leader that was killed may not have ended yet.
        let lock = File::create(dir.with_extension("lock"))?;
        lock.lock()?;
        if let Some(Update { from: None, .. }) = update {
            if_present(fs::remove_dir_all(dir))?;
        }
        let db = sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        let done = match update {
            None => db.iter().try_for_each(|entry| {
                entry.map_err(Into::into).and_then(|(key, value)| write_entry(out, &key, &value))
            }),
            Some(update) => update.apply(entries, &db),
        };
        drop(db);
        // sled's own threads let go of its file a moment later, and until then it could not be opened again.
        done.and_then(|()| File::open(dir.join("db"))?.lock())
    }
}
