//! Compresses closed segments, and stores each large input once. Reading restores a segment's exact bytes, so its
//! checksums and hash chain are unchanged.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use askup_protocol::record::Record;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use crate::disk::Output;
use crate::error::{Doing, Result, if_present};
use crate::format::{FILE_HEADER, read_format};
use crate::layout::Layout;
use crate::recover::create_dir;
use crate::stored::{put, take};
use crate::{Disk, Hash, Journal, Segment};

/// Follows the file header of a compressed segment, where a plain one has a frame or zeros.
const MAGIC: &[u8; 8] = b"askupzst";
/// Format 1 has no compressed form, and its segments are never rewritten.
const FIRST_COMPRESSED_FORMAT: u32 = 2;
/// Smaller inputs stay in their segment, where the compressor finds repeats.
const MIN_SHARED_INPUT_BYTES: usize = 32 << 10;
/// Keeps a corrupt length from allocating all memory. A larger segment stays uncompressed.
const MAX_SEGMENT_BYTES: usize = 1 << 30;
const COMPRESSION_LEVEL: i32 = 1;
/// Covers a whole segment of the default size.
const WINDOW_LOG: u32 = 22;

#[derive(Serialize, Deserialize)]
struct Manifest {
    segment_bytes: usize,
    /// The ranges that are not in the compressed stream, in ascending order.
    inputs: Vec<SharedInput>,
}

#[derive(Serialize, Deserialize)]
struct SharedInput {
    offset: usize,
    length: usize,
    hash: Hash,
}

pub(crate) fn is_compressed(file: &[u8]) -> bool {
    file.get(FILE_HEADER..).is_some_and(|rest| rest.starts_with(MAGIC))
}

fn parse_manifest(file: &[u8]) -> Option<(Manifest, &[u8])> {
    let mut rest = file.get(FILE_HEADER..)?.strip_prefix(MAGIC)?;
    let manifest: Manifest = take(&mut rest)?;
    (manifest.segment_bytes <= MAX_SEGMENT_BYTES).then_some((manifest, rest))
}

fn get_inputs_directory(segment_path: &Path) -> PathBuf {
    segment_path.with_file_name("inputs")
}

/// Returns the original bytes of the compressed segment `file`, which was read from `path`. A part that is corrupt or
/// missing becomes zeros, so that its frames fail their checksums and the others can be salvaged.
pub(crate) fn decompress_segment(path: &Path, file: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = file.get(..FILE_HEADER).unwrap_or_default().to_vec();
    let Some((Manifest { segment_bytes, inputs }, stream)) = parse_manifest(file) else { return Ok(bytes) };
    bytes.reserve(segment_bytes);
    if inputs.is_empty() {
        // Unlike a stream, this needs no window to copy from, but it yields nothing of a damaged segment.
        let mut output = io::Cursor::new(&mut bytes);
        output.set_position(FILE_HEADER as u64);
        let result =
            zstd::bulk::Decompressor::new().and_then(|mut zstd| zstd.decompress_to_buffer(stream, &mut output));
        if result.is_ok() && bytes.len() == segment_bytes {
            return Ok(bytes);
        }
        bytes.truncate(FILE_HEADER);
    }
    let mut stream = zstd::Decoder::with_buffer(stream).doing("decompress", path)?;
    let mut fill_until = |source: &mut dyn Read, end: usize| {
        let end = end.clamp(bytes.len(), segment_bytes.max(bytes.len()));
        _ = source.take((end - bytes.len()) as u64).read_to_end(&mut bytes);
        bytes.resize(end, 0);
    };
    for SharedInput { offset, length, hash } in inputs {
        fill_until(&mut stream, offset);
        let input_path = get_inputs_directory(path).join(hash.to_string());
        let compressed = if_present(fs::read(&input_path)).doing("read", &input_path)?.unwrap_or_default();
        let mut input = zstd::Decoder::with_buffer(&compressed[..]).doing("decompress", &input_path)?;
        fill_until(&mut input, offset.saturating_add(length));
    }
    fill_until(&mut stream, segment_bytes);
    Ok(bytes)
}

fn compress_bytes(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
    compressor.window_log(WINDOW_LOG)?;
    compressor.long_distance_matching(true)?;
    compressor.compress(bytes)
}

fn find_large_inputs(segment: &Segment) -> Result<Vec<SharedInput>> {
    let mut inputs = Vec::new();
    for frame in segment.frames().iter().filter(|frame| frame.body.len() >= MIN_SHARED_INPUT_BYTES) {
        let mut search_from = frame.body.start;
        segment.decode(frame, |record| {
            let Record::Posted { request, .. } = record else { return };
            let input = request.call.input.as_str().as_bytes();
            let rest = &segment.bytes[search_from..frame.body.end];
            if input.len() >= MIN_SHARED_INPUT_BYTES
                && let Some(distance) = memchr::memmem::find(rest, input)
            {
                let (offset, hash) = (search_from + distance, Hash(blake3::hash(input).into()));
                inputs.push(SharedInput { offset, length: input.len(), hash });
                search_from = offset + input.len();
            }
        })?;
    }
    Ok(inputs)
}

/// Replaces the file at `path` atomically.
fn replace_file(disk: &Arc<dyn Disk>, path: &Path, bytes: &[u8]) -> Result<()> {
    let temporary_path = path.with_file_name("compressed.new");
    let mut output = Output::create(disk, temporary_path.clone())?;
    output.write(bytes, 0).inspect_err(|_| drop(disk.remove(&temporary_path)))?;
    output.publish(path.into())
}

fn compress_segment(segment: &Segment, disk: &Arc<dyn Disk>) -> Result<()> {
    let (path, bytes) = (&segment.path, &segment.bytes[..segment.end().offset as usize]);
    let inputs = find_large_inputs(segment)?;
    let (mut remainder, mut position) = (Vec::new(), FILE_HEADER);
    for SharedInput { offset, length, hash } in &inputs {
        remainder.extend_from_slice(&bytes[position..*offset]);
        position = offset + length;
        let input_path = get_inputs_directory(path).join(hash.to_string());
        if !fs::exists(&input_path).doing("read", &input_path)? {
            create_dir(&get_inputs_directory(path))?;
            crate::disk::sync_parent(&**disk, path)?;
            replace_file(disk, &input_path, &compress_bytes(&bytes[*offset..position]).doing("compress", path)?)?;
        }
    }
    remainder.extend_from_slice(&bytes[position..]);
    let mut file = [&bytes[..FILE_HEADER], MAGIC].concat();
    put(&mut file, &Manifest { segment_bytes: bytes.len(), inputs })?;
    file.extend(compress_bytes(&remainder).doing("compress", path)?);
    // A shared input that has been damaged since it was stored must not replace a sound copy.
    if decompress_segment(path, &file)? != bytes {
        return Err(io::Error::other("the result does not decompress to the original")).doing("compress", path);
    }
    replace_file(disk, path, &file)
}

/// Compresses each closed segment from number `first` that has at least `min_bytes`, until `is_cancelled` is set.
pub(crate) fn compress_segments(
    layout: &Layout,
    disk: &Arc<dyn Disk>,
    first: u64,
    min_bytes: u64,
    is_cancelled: &AtomicBool,
) -> Result<()> {
    let journal = Journal::open(&layout.0)?;
    let closed = first.max(journal.segments().start)..journal.segments().end.saturating_sub(1);
    for number in closed.take_while(|_| !is_cancelled.load(Ordering::Relaxed)) {
        let (path, mut prefix) = (layout.segment(number), Vec::new());
        let file = File::open(&path).doing("read", &path)?;
        (&file).take((FILE_HEADER + MAGIC.len()) as u64).read_to_end(&mut prefix).doing("read", &path)?;
        if !is_compressed(&prefix)
            && read_format(&prefix) >= Some(FIRST_COMPRESSED_FORMAT)
            && (min_bytes..MAX_SEGMENT_BYTES as u64).contains(&file.metadata().doing("read", &path)?.len())
            && let Err(error) = journal.segment(number).and_then(|segment| compress_segment(&segment, disk))
        {
            tracing::warn!("a segment stays uncompressed: {error}");
        }
    }
    Ok(())
}

/// Removes the shared inputs that no segment refers to, and returns their size.
pub(crate) fn remove_unused_inputs(layout: &Layout, disk: &dyn Disk) -> Result<u64> {
    let directory = get_inputs_directory(&layout.segment(0));
    let Some(entries) = if_present(fs::read_dir(&directory)).doing("list", &directory)? else { return Ok(0) };
    let mut used = HashSet::default();
    for path in layout.segments()?.into_iter().map(|number| layout.segment(number)) {
        let file = fs::read(&path).doing("read", &path)?;
        match parse_manifest(&file) {
            Some((manifest, _)) => used.extend(manifest.inputs.iter().map(|input| input.hash.to_string())),
            // A backup of a damaged segment could need any of them.
            None if is_compressed(&file) => return Ok(0),
            None => {}
        }
    }
    let mut removed_bytes = 0;
    for entry in entries {
        let entry = entry.doing("list", &directory)?;
        if !used.contains(&*entry.file_name().to_string_lossy()) {
            removed_bytes += entry.metadata().doing("read", &entry.path())?.len();
            disk.remove(&entry.path()).doing("remove", &entry.path())?;
        }
    }
    Ok(removed_bytes)
}
