//! Compressed segments and shared inputs.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use askup_mailbox::{Error, Mailbox, Options, prune_closed, repair};
use askup_protocol::Timestamp;
use askup_protocol::record::Record;
use tempfile::{TempDir, tempdir};

use crate::workload::*;

const INPUT_BYTES: usize = 100_000;

fn list_inputs(directory: &Path) -> Vec<std::path::PathBuf> {
    fs::read_dir(directory.join("journal/inputs")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Writes twelve requests with two distinct inputs, and waits until all closed segments are compressed.
fn write_compressed_journal() -> (TempDir, Vec<Record>) {
    let (directory, context, mut rng) = (tempdir().unwrap(), context("/a", 2), fastrand::Rng::with_seed(1));
    let commands = [(); 2].map(|()| String::from_iter((0..INPUT_BYTES).map(|_| rng.alphanumeric())));
    let batches = Vec::from_iter(
        (1..=12).map(|number| vec![posted(number, &commands[number as usize % 2], &context), decided(number)]),
    );
    write(directory.path(), small(), &batches);
    let head = verify(directory.path()).unwrap().head;
    let (mailbox, _) = Mailbox::open(directory.path(), Options { min_compressed_bytes: Some(0), ..small() }).unwrap();
    let mut records = batches.concat();
    records.push(Record::Reserved { below: 20 });
    assert!(commit(&mailbox, &records[records.len() - 1..]));
    let deadline = Instant::now() + PATIENCE;
    while (1..head.segment).any(|number| fs::metadata(segment_path(directory.path(), number)).unwrap().len() > 2_000) {
        assert!(Instant::now() < deadline, "the segments were not compressed");
        std::thread::sleep(Duration::from_millis(10));
    }
    mailbox.close();
    assert!(askup_mailbox::Journal::open(directory.path()).unwrap().verify(Some(head.hash), || ()).unwrap().has_known);
    (directory, records)
}

#[test]
fn compressed_journal_reads_back_and_stores_equal_inputs_once() {
    let (directory, records) = write_compressed_journal();
    assert_eq!(list_inputs(directory.path()).len(), 2);
    assert!(all_records(directory.path()) == records);
    assert!(reopen(directory.path()).unwrap() == live_after(&[records]));
}

#[test]
fn pruning_removes_unused_inputs() {
    let (directory, records) = write_compressed_journal();
    prune_closed(directory.path(), Timestamp(0)).unwrap();
    assert_eq!(list_inputs(directory.path()).len(), 2);
    prune_closed(directory.path(), Timestamp(u64::MAX)).unwrap();
    assert_eq!(list_inputs(directory.path()).len(), 0);
    assert!(reopen(directory.path()).unwrap() == live_after(&[records]));
}

#[test]
fn missing_input_is_damage_and_repair_keeps_other_records() {
    let (directory, _) = write_compressed_journal();
    fs::remove_file(&list_inputs(directory.path())[0]).unwrap();
    assert!(matches!(verify(directory.path()), Err(Error::Damaged(_))));
    let repaired = repair(directory.path()).unwrap().unwrap();
    assert!(repaired.lost >= 10 && repaired.kept >= 1, "{repaired:?}");
    verify(directory.path()).unwrap();
}

#[test]
fn flipped_bit_in_compressed_segment_never_changes_records() {
    let (directory, records) = write_compressed_journal();
    let path = segment_path(directory.path(), 1);
    let original = fs::read(&path).unwrap();
    for index in (0..original.len()).step_by(7) {
        let mut bytes = original.clone();
        bytes[index] ^= 4;
        fs::write(&path, bytes).unwrap();
        assert!(verify(directory.path()).is_err() || all_records(directory.path()) == records, "byte {index}");
    }
}
