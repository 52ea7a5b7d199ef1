//! Cut tails, flipped bits, and records that were changed, removed or reordered.

use std::fs;
use std::ops::Range;
use std::path::Path;

use askup_mailbox::{Error, Journal, Mailbox, Options, repair};
use askup_protocol::Timestamp;
use askup_protocol::record::Record;
use tempfile::{TempDir, tempdir};

use crate::workload::*;

const FRAME_HEADER: usize = 80;

/// A closed journal of one segment, its bytes, and where the frame of each batch lies.
fn one_segment(batches: &[Vec<Record>]) -> (TempDir, Vec<u8>, Vec<Range<usize>>) {
    let dir = tempdir().unwrap();
    without_sled(dir.path());
    write(dir.path(), Options { segment_bytes: 4096, ..small() }, batches);
    let segment = Journal::open(dir.path()).unwrap().segment(1).unwrap();
    let frames = segment.frames().iter().filter(|frame| !frame.is_empty());
    let frames: Vec<_> = frames.map(|frame| frame.start.offset as usize..frame.end().offset as usize).collect();
    assert_eq!(frames.len(), batches.len());
    let bytes = fs::read(segment_path(dir.path(), 1)).unwrap();
    (dir, bytes, frames)
}

fn damage_in(result: Result<impl std::fmt::Debug, Error>) -> askup_mailbox::Damage {
    match result {
        Err(Error::Damaged(damage)) => damage,
        other => panic!("expected damage, and got {other:?}"),
    }
}

/// Makes the checksums of the frame at `offset` right again, as someone who edits the journal on purpose would.
fn fix_checksums(bytes: &mut [u8], offset: usize) {
    let length = u64::from_le_bytes(bytes[offset + 4..][..8].try_into().unwrap()) as usize;
    let body = crc32fast::hash(&bytes[offset + FRAME_HEADER..][..length]);
    bytes[offset + 40..][..4].copy_from_slice(&body.to_le_bytes());
    let header = crc32fast::hash(&bytes[offset..][..76]) ^ offset as u32;
    bytes[offset + 76..][..4].copy_from_slice(&header.to_le_bytes());
}

#[test]
fn a_tail_cut_at_any_byte_keeps_the_whole_batches_and_saves_the_rest() {
    let batches = history(1, 3);
    let (dir, bytes, frames) = one_segment(&batches);
    for cut in frames[1].start..frames[2].end {
        fs::remove_file(dir.path().join("journal/head")).unwrap();
        let mut torn = bytes[..cut].to_vec();
        torn.resize(if cut % 2 == 0 { cut } else { bytes.len() }, 0);
        fs::write(segment_path(dir.path(), 1), &torn).unwrap();
        let whole = frames.iter().filter(|frame| torn.get((*frame).clone()) == bytes.get((*frame).clone())).count();

        let (mailbox, live) = Mailbox::open(dir.path(), Options { segment_bytes: 4096, ..small() }).unwrap();
        assert_eq!(live, live_after(&batches[..whole]), "cut at {cut}");
        match &mailbox.recovery().torn {
            Some(saved) => assert!(memchr::memmem::find(&torn, &fs::read(saved).unwrap()).is_some()),
            None => assert!(cut <= frames[whole - 1].end || frames.iter().any(|frame| frame.start == cut)),
        }
        assert!(commit(&mailbox, &[decided(99)]));
        mailbox.close();
        assert_eq!(all_records(dir.path()), [batches[..whole].concat(), vec![decided(99)]].concat());
        let _ = fs::remove_file(segment_path(dir.path(), 2));
    }
}

#[test]
fn a_flipped_bit_anywhere_stops_the_mailbox_and_names_the_place() {
    let (dir, bytes, frames) = one_segment(&history(2, 3));
    let path = segment_path(dir.path(), 1);
    for at in 0..frames[2].end {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        fs::write(&path, &flipped).unwrap();
        let damage = damage_in(reopen(dir.path()));
        assert_eq!(damage, damage_in(verify(dir.path())));
        assert_eq!(damage.last_good, 3 * frames.iter().filter(|frame| frame.end <= at).count() as u64);
        if let Some(frame) = frames.iter().find(|frame| frame.contains(&at)) {
            assert_eq!((&damage.path, damage.offset), (&path, frame.start as u64));
        }
        assert!(damage.to_string().contains("askup repair"));
        assert_eq!(fs::read(&path).unwrap(), flipped, "a damaged journal must be left as it is");
    }
}

#[test]
fn later_frames_alone_tell_damage_from_a_tear() {
    let (dir, mut bytes, frames) = one_segment(&history(2, 3));
    fs::remove_file(dir.path().join("journal/head")).unwrap();
    bytes[frames[1].clone()].fill(0);
    fs::write(segment_path(dir.path(), 1), bytes).unwrap();
    assert_eq!(damage_in(reopen(dir.path())).last_good, 3);
}

#[test]
fn a_changed_removed_or_reordered_record_fails_verification_even_with_its_checksums_fixed() {
    let context = context("/a", 1);
    let batches = [vec![posted(1, "ls", &context)], vec![decided(2)], vec![decided(3)], vec![decided(4)]];
    let (dir, bytes, frames) = one_segment(&batches);
    let check = |bytes: &[u8], last_good, what| {
        fs::write(segment_path(dir.path(), 1), bytes).unwrap();
        let damage = damage_in(verify(dir.path()));
        assert_eq!((damage.last_good, damage.what), (last_good, what));
    };
    let rearranged = |order: &[usize]| {
        let mut edited = bytes[..frames[0].start].to_vec();
        for frame in order.iter().map(|index| frames[*index].clone()) {
            let offset = edited.len();
            edited.extend(&bytes[frame]);
            fix_checksums(&mut edited, offset);
        }
        fs::remove_file(dir.path().join("journal/head")).ok();
        edited
    };
    check(&bytes[..frames[3].start], 3, "records that were on disk are missing");
    let mut changed = bytes.clone();
    changed[memchr::memmem::find(&bytes, b"\"ls\"").unwrap() + 1] = b'w';
    fix_checksums(&mut changed, frames[0].start);
    check(&changed, 0, "it breaks the hash chain");
    check(&rearranged(&[0, 2, 3]), 1, "it breaks the hash chain");
    check(&rearranged(&[0, 1, 3, 2]), 2, "it breaks the hash chain");
}

#[test]
fn a_head_kept_elsewhere_shows_whether_history_was_rewritten() {
    let (dir, other, batches) = (tempdir().unwrap(), tempdir().unwrap(), history(1, 20));
    write(dir.path(), small(), &batches[..10]);
    let known = Some(verify(dir.path()).unwrap().head.hash);
    write(dir.path(), small(), &batches[10..]);
    write(other.path(), small(), &batches[1..]);
    let has_known = |dir: &Path| Journal::open(dir).unwrap().verify(known, || ()).unwrap().has_known;
    assert!(has_known(dir.path()) && !has_known(other.path()));
}

#[test]
fn any_missing_or_emptied_file_of_a_pruned_journal_is_damage() {
    let (dir, batches) = (tempdir().unwrap(), history(4, 40));
    let (mailbox, _) = Mailbox::open(dir.path(), small()).unwrap();
    batches[..10].iter().for_each(|batch| assert!(commit(&mailbox, batch)));
    prune(&mailbox, Timestamp(u64::MAX)).unwrap().unwrap();
    batches[10..].iter().for_each(|batch| assert!(commit(&mailbox, batch)));
    mailbox.close();
    let files = dir.path().join("journal").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for path in files.filter(|path| !path.ends_with("head")).collect::<Vec<_>>() {
        let bytes = fs::read(&path).unwrap();
        fs::write(&path, &bytes[..60]).unwrap();
        damage_in(reopen(dir.path()));
        fs::remove_file(&path).unwrap();
        damage_in(reopen(dir.path()));
        damage_in(verify(dir.path()));
        fs::write(&path, bytes).unwrap();
    }
    assert_eq!(reopen(dir.path()).unwrap(), live_after(&batches));
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let (dir, mut bytes, _) = one_segment(&history(1, 2));
    bytes[12] = 3;
    let checksum = crc32fast::hash(&bytes[..72]);
    bytes[72..76].copy_from_slice(&checksum.to_le_bytes());
    fs::write(segment_path(dir.path(), 1), bytes).unwrap();
    for error in [reopen(dir.path()).unwrap_err(), repair(dir.path()).unwrap_err()] {
        assert!(error.to_string().contains("has journal format 3, and this askup reads formats up to 2"), "{error}");
    }
}

#[test]
fn repair_keeps_the_original_and_later_records_and_reopens_no_decided_request() {
    let context = context("/a", 1);
    let first = vec![Record::Reserved { below: 10 }, posted(1, "rm x", &context), posted(2, "ls", &context)];
    let batches = [first, vec![decided(1), Record::Reserved { below: 1_000 }], vec![decided(2)]];
    let (dir, mut bytes, frames) = one_segment(&batches);
    assert_eq!(repair(dir.path()).unwrap(), None);
    bytes[frames[1].end - 1] ^= 1;
    fs::write(segment_path(dir.path(), 1), &bytes).unwrap();

    let repaired = repair(dir.path()).unwrap().unwrap();
    assert_eq!((repaired.kept, repaired.lost, repaired.withdrawn), (4, 2, 1));
    assert_eq!(fs::read(segment_path(&repaired.original, 1)).unwrap(), bytes);
    verify(dir.path()).unwrap();
    let live = reopen(dir.path()).unwrap();
    assert!(matches!(&live[..], [Record::Reserved { below: 1_000.. }, reply] if *reply == decided(2)), "{live:?}");
}

#[test]
fn garbage_with_valid_checksums_never_panics_and_can_be_repaired() {
    let (dir, bytes, frames) = one_segment(&history(5, 6));
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        let (copy, mut garbled, frame) = (tempdir().unwrap(), bytes.clone(), frames[rng.usize(..6)].clone());
        copy_dir(dir.path(), copy.path());
        garbled[rng.usize(frame.start + FRAME_HEADER..frame.end)] ^= rng.u8(1..);
        fix_checksums(&mut garbled, frame.start);
        fs::write(segment_path(copy.path(), 1), garbled).unwrap();
        let _ = Journal::open(copy.path()).unwrap().for_each(drop);
        damage_in(reopen(copy.path()));
        repair(copy.path()).unwrap().unwrap();
        reopen(copy.path()).unwrap();
    }
}
