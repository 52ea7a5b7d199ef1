use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use askup_mailbox::{Journal, Mailbox, Options};
use askup_protocol::Timestamp;
use tempfile::tempdir;

use crate::workload::*;

#[test]
fn a_reader_beside_a_writer_sees_whole_batches_and_no_damage() {
    let (dir, batches, done) = (tempdir().unwrap(), history(1, 300), AtomicBool::new(false));
    let all = batches.concat();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            write(dir.path(), small(), &batches);
            done.store(true, SeqCst);
        });
        while !done.load(SeqCst) {
            let records = all_records(dir.path());
            assert!(records.len().is_multiple_of(3) && all.starts_with(&records));
            verify(dir.path()).unwrap();
        }
    });
    assert_eq!(all_records(dir.path()), all);
}

#[test]
fn a_follower_gets_each_record_once_from_before_the_journal_exists() {
    let (dir, batches) = (tempdir().unwrap(), history(2, 100));
    let journal = Journal::open(dir.path()).unwrap();
    let mut follower = journal.follow(journal.start()).unwrap();
    let (found, records) = crossbeam_channel::unbounded();
    std::thread::spawn(move || while follower.wait().is_ok_and(|records| found.send(records).is_ok()) {});
    let mut followed = Vec::new();
    for part in batches.chunks(40) {
        write(dir.path(), small(), part);
        let expected = followed.len() + 3 * part.len();
        while followed.len() < expected {
            followed.extend(records.recv_timeout(PATIENCE).unwrap());
        }
    }
    assert_eq!(followed, batches.concat());
}

#[test]
fn pruning_drops_only_what_is_older_and_keeps_the_head_and_the_live_records() {
    let (dir, batches) = (tempdir().unwrap(), history(3, 60));
    write(dir.path(), small(), &batches[..30]);
    let middle = Timestamp::now();
    while Timestamp::now() <= middle {
        std::thread::yield_now();
    }
    write(dir.path(), small(), &batches[30..]);
    let head = verify(dir.path()).unwrap().head;
    let (mailbox, _) = Mailbox::open(dir.path(), small()).unwrap();
    assert_eq!(prune(&mailbox, Timestamp(0)).unwrap().unwrap().segments, 0);

    let overtaken = Journal::open(dir.path()).unwrap();
    assert!(prune(&mailbox, middle).unwrap().unwrap().segments > 0);
    assert!(matches!(overtaken.for_each(drop), Err(askup_mailbox::Error::PrunedMeanwhile)));
    assert!(all_records(dir.path()).ends_with(&batches[30..].concat()));
    let verified = verify(dir.path()).unwrap();
    assert!(verified.head == head && verified.start.records > 0);

    assert!(prune(&mailbox, Timestamp(u64::MAX)).unwrap().unwrap().bytes > 0);
    assert_eq!(all_records(dir.path()), live_after(&batches));
    mailbox.close();
    assert_eq!(reopen(dir.path()).unwrap(), live_after(&batches));
}

#[test]
fn retention_prunes_by_itself_and_by_default_nothing_is_dropped() {
    let (dir, batches) = (tempdir().unwrap(), history(4, 30));
    write(dir.path(), small(), &batches[..28]);
    write(dir.path(), Options { retention: Some(Duration::from_hours(24)), ..small() }, &batches[28..29]);
    assert_eq!(all_records(dir.path()), batches[..29].concat());
    write(dir.path(), Options { retention: Some(Duration::ZERO), ..small() }, &batches[29..]);
    assert_eq!(all_records(dir.path()), live_after(&batches));
}
