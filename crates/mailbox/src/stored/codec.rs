//! Encodes and decodes records. Layers, scopes, contexts and askers repeat from request to request and can be large, so
//! each is written once under an id, and is one allocation again when it is read.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use askup_protocol::record::{Asker, Record, Request};
use askup_terms::{Context, Layer, Level, Mode, Role, Scope};
use bincode::error::EncodeError;
use foldhash::HashMap;

use super::layout::{Reader, Stored, Writer, define_layouts};
use crate::format::{FRAME_HEADER, FrameHeader};
use crate::{Hash, Position};

/// The first byte of a record that the schema describes.
const PLAIN: u8 = 0;
/// The first byte of a `Record::Posted`.
const POSTED: u8 = 1;

type SharedId = u32;

/// A shared value, which refers to others by id.
enum SharedEntry {
    Layer(Arc<Layer>),
    Scope { dir: PathBuf, settings: Vec<PathBuf>, layers: Vec<SharedId> },
    Context(Vec<LevelEntry>),
    Asker(Arc<Asker>),
}

struct LevelEntry {
    scope: SharedId,
    mode: Option<Mode>,
    role: Role,
    sandboxed: bool,
}

define_layouts! {
    enum SharedEntry {
        0 Layer(layer: Arc<Layer>),
        1 Scope { dir: PathBuf, settings: Vec<PathBuf>, layers: Vec<SharedId> },
        2 Context(levels: Vec<LevelEntry>),
        3 Asker(asker: Arc<Asker>),
    }
    struct LevelEntry { scope: SharedId, mode: Option<Mode>, role: Role, sandboxed: bool }
}

macro_rules! encode_all {
    ($writer:expr; $($value:expr),+) => {{
        let writer = &mut $writer;
        $($value.encode(writer)?;)+
    }};
}

#[derive(Default)]
pub(crate) struct Encoder {
    /// A weak reference keeps an address from being reused, and lets the leader see that a value is no longer in use.
    by_address: HashMap<usize, (SharedId, Weak<dyn Send + Sync>)>,
    by_content: HashMap<blake3::Hash, SharedId>,
    next_id: SharedId,
    /// The shared values that have an id and are not yet stored.
    pub introduced: Vec<u8>,
}

impl Encoder {
    /// Continues the table that `decoder` has read.
    pub fn after(decoder: &Decoder) -> Self {
        Self { next_id: decoder.shared.keys().max().map_or(0, |id| id.saturating_add(1)), ..Self::default() }
    }

    /// Drops the references to the values seen so far. They are still known by their content.
    pub fn release_values(&mut self) {
        self.by_address = HashMap::default();
    }

    pub fn encode_record(&mut self, record: &Record, output: &mut Vec<u8>) -> Result<(), EncodeError> {
        let mut writer = Writer::new(output);
        let Record::Posted { request, context, ruling, reason } = record else {
            encode_all!(writer; PLAIN, record);
            return Ok(());
        };
        let Request { ticket, client, seq, id, asker, subagent, call, spawn, posted_at, deadline, has_transcript } =
            &**request;
        let asker = self.intern_value(asker, |_| Ok(SharedEntry::Asker(asker.clone())))?;
        let context = self.intern_context(context)?;
        encode_all!(writer; POSTED, asker, context);
        encode_all!(writer; ticket, client, seq, id, subagent, call, spawn, posted_at, deadline, has_transcript);
        encode_all!(writer; ruling, reason);
        Ok(())
    }

    fn intern_context(&mut self, context: &Arc<Context>) -> Result<SharedId, EncodeError> {
        self.intern_value(context, |encoder| {
            let Context { levels } = &**context;
            let intern_level = |&Level { ref scope, mode, role, sandboxed }: &Level| {
                Ok(LevelEntry { scope: encoder.intern_scope(scope)?, mode, role, sandboxed })
            };
            levels.iter().map(intern_level).collect::<Result<_, _>>().map(SharedEntry::Context)
        })
    }

    fn intern_scope(&mut self, scope: &Arc<Scope>) -> Result<SharedId, EncodeError> {
        self.intern_value(scope, |encoder| {
            let Scope { dir, settings, layers } = Scope::clone(scope);
            let intern_layer =
                |layer: &Arc<Layer>| encoder.intern_value(layer, |_| Ok(SharedEntry::Layer(layer.clone())));
            let layers = layers.iter().map(intern_layer).collect::<Result<_, _>>()?;
            Ok(SharedEntry::Scope { dir, settings, layers })
        })
    }

    fn intern_value<T: Send + Sync + 'static>(
        &mut self,
        value: &Arc<T>,
        build_entry: impl FnOnce(&mut Self) -> Result<SharedEntry, EncodeError>,
    ) -> Result<SharedId, EncodeError> {
        let address = Arc::as_ptr(value).addr();
        if let Some((id, _)) = self.by_address.get(&address) {
            return Ok(*id);
        }
        let mut bytes = Vec::new();
        build_entry(self)?.encode(&mut Writer::new(&mut bytes))?;
        let id = *self.by_content.entry(blake3::hash(&bytes)).or_insert(self.next_id);
        if id == self.next_id {
            self.next_id += 1;
            id.encode(&mut Writer::new(&mut self.introduced))?;
            self.introduced.extend(bytes);
        }
        if self.by_address.len() == self.by_address.capacity() {
            self.by_address.retain(|_, (_, value)| value.strong_count() > 0);
        }
        self.by_address.insert(address, (id, Arc::<T>::downgrade(value)));
        Ok(id)
    }
}

/// Gathers records into one frame, in a buffer that is used again.
#[derive(Default)]
pub(crate) struct FrameBuilder {
    pub encoder: Encoder,
    bytes: Vec<u8>,
    records: u64,
    /// The size of all shared values in the frames built so far.
    pub shared_bytes: u64,
}

impl FrameBuilder {
    const KEPT_BYTES: usize = 4 << 20;

    pub fn begin(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(Self::KEPT_BYTES);
        self.bytes.resize(FRAME_HEADER, 0);
        self.records = 0;
    }

    pub fn add(&mut self, record: &Record) -> Result<(), EncodeError> {
        self.records += 1;
        self.encoder.encode_record(record, &mut self.bytes)
    }

    pub fn body_bytes(&self) -> usize {
        self.bytes.len() - FRAME_HEADER
    }

    /// The frame's bytes, to be written at `start`, and the position after them.
    pub fn finish(&mut self, start: Position, synced: u64, at: askup_protocol::Timestamp) -> (&[u8], Position) {
        let shared = std::mem::take(&mut self.encoder.introduced);
        self.shared_bytes += shared.len() as u64;
        self.bytes.extend(&shared);
        let (head, body) = self.bytes.split_at_mut(FRAME_HEADER);
        let mut header = FrameHeader {
            body_bytes: body.len() as u64,
            shared_bytes: shared.len() as u32,
            synced,
            at,
            records: start.records + self.records,
            body_checksum: crc32fast::hash(body),
            hash: Hash::default(),
        };
        header.hash = header.chain(start.hash, body);
        head.copy_from_slice(&header.to_bytes(start.offset));
        (&self.bytes, header.end(start))
    }
}

enum SharedValue {
    Layer(Arc<Layer>),
    Scope(Arc<Scope>),
    Context(Arc<Context>),
    Asker(Arc<Asker>),
}

#[derive(Debug)]
pub(crate) enum Unreadable {
    Garbled,
    /// The value was decoded and skipped, since it refers to a shared value that is missing.
    Orphaned,
}

pub(crate) struct Decoder {
    /// The format of all that this decoder reads.
    pub format: u32,
    shared: HashMap<SharedId, SharedValue>,
}

macro_rules! get_shared {
    ($decoder:expr, $kind:ident, $id:expr) => {
        match $decoder.shared.get(&$id) {
            Some(SharedValue::$kind(value)) => Some(value.clone()),
            _ => None,
        }
    };
}

impl Decoder {
    pub fn new(format: u32) -> Self {
        Self { format, shared: HashMap::default() }
    }

    pub fn count_shared_values(&self) -> usize {
        self.shared.len()
    }

    /// Adds the shared values in `bytes` to the table. One that is orphaned stays unknown, and so orphans its records.
    pub fn load_shared_values(&mut self, bytes: &[u8]) -> Option<()> {
        let mut reader = Reader { bytes, format: self.format };
        while !reader.bytes.is_empty() {
            let (id, entry) = reader.read()?;
            if let Some(value) = self.resolve_entry(entry) {
                self.shared.insert(id, value);
            }
        }
        Some(())
    }

    fn resolve_entry(&self, entry: SharedEntry) -> Option<SharedValue> {
        Some(match entry {
            SharedEntry::Layer(layer) => SharedValue::Layer(layer),
            SharedEntry::Asker(asker) => SharedValue::Asker(asker),
            SharedEntry::Scope { dir, settings, layers } => {
                let layers = layers.iter().map(|id| get_shared!(self, Layer, *id)).collect::<Option<_>>()?;
                SharedValue::Scope(Arc::new(Scope { dir, settings, layers }))
            }
            SharedEntry::Context(levels) => {
                let resolve_level = |LevelEntry { scope, mode, role, sandboxed }| {
                    Some(Level { scope: get_shared!(self, Scope, scope)?, mode, role, sandboxed })
                };
                let levels = levels.into_iter().map(resolve_level).collect::<Option<_>>()?;
                SharedValue::Context(Arc::new(Context { levels }))
            }
        })
    }

    /// Decodes the record at the front of `bytes`, and advances past it.
    pub fn decode_record(&self, bytes: &mut &[u8]) -> Result<Record, Unreadable> {
        let mut reader = Reader { bytes, format: self.format };
        let record = match reader.read() {
            Some(PLAIN) => reader.read().map(Ok),
            Some(POSTED) => self.decode_posted(&mut reader),
            _ => None,
        };
        *bytes = reader.bytes;
        record.ok_or(Unreadable::Garbled)?
    }

    fn decode_posted(&self, reader: &mut Reader<'_>) -> Option<Result<Record, Unreadable>> {
        let (asker, context): (SharedId, SharedId) = reader.read()?;
        let (ticket, client, seq, id) = (reader.read()?, reader.read()?, reader.read()?, reader.read()?);
        let (subagent, call, spawn) = (reader.read()?, reader.read()?, reader.read()?);
        let (posted_at, deadline, has_transcript) = (reader.read()?, reader.read()?, reader.read()?);
        let (ruling, reason) = reader.read()?;
        let Some((asker, context)) = get_shared!(self, Asker, asker).zip(get_shared!(self, Context, context)) else {
            return Some(Err(Unreadable::Orphaned));
        };
        let request =
            Request { ticket, client, seq, id, asker, subagent, call, spawn, posted_at, deadline, has_transcript };
        Some(Ok(Record::Posted { request: Arc::new(request), context, ruling, reason }))
    }
}
