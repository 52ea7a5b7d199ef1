use std::fs;

use askup_mailbox::{Mailbox, Options};
use askup_protocol::Timestamp;
use tempfile::tempdir;

use crate::workload::*;

#[test]
fn a_rebuilt_index_equals_the_live_one_through_restarts_and_pruning() {
    for seed in 0..6 {
        let (dir, batches, mut rng) = (tempdir().unwrap(), history(seed, 120), fastrand::Rng::with_seed(seed));
        let mut done = 0;
        while done < batches.len() {
            let (mailbox, live) = Mailbox::open(dir.path(), eager()).unwrap();
            assert_eq!(live, live_after(&batches[..done]), "seed {seed}");
            assert_eq!((mailbox.recovery().used_index, mailbox.recovery().replayed), (done > 0, 0), "seed {seed}");
            for batch in batches[done..].iter().take(rng.usize(1..50)) {
                if rng.u8(..25) == 0 {
                    prune(&mailbox, Timestamp(u64::MAX)).unwrap().unwrap();
                }
                assert!(commit(&mailbox, batch));
                done += 1;
            }
            mailbox.close();
            let rebuilt = tempdir().unwrap();
            copy_dir(&dir.path().join("journal"), &rebuilt.path().join("journal"));
            assert_eq!(reopen(rebuilt.path()).unwrap(), live_after(&batches[..done]), "seed {seed}");
            verify(dir.path()).unwrap();
        }
    }
}

#[test]
fn an_index_that_is_behind_costs_only_the_tail() {
    let (dir, old, batches) = (tempdir().unwrap(), tempdir().unwrap(), history(1, 60));
    write(dir.path(), small(), &batches[..50]);
    copy_dir(&dir.path().join("sled"), old.path());
    write(dir.path(), small(), &batches[50..]);
    fs::remove_dir_all(dir.path().join("sled")).unwrap();
    copy_dir(old.path(), &dir.path().join("sled"));
    for replayed in [30, 0] {
        let (mailbox, live) = Mailbox::open(dir.path(), eager()).unwrap();
        assert_eq!((mailbox.recovery().replayed, live), (replayed, live_after(&batches)));
    }
}

#[test]
fn an_index_that_is_deleted_foreign_incomplete_or_newer_is_rebuilt() {
    let (foreign, batches) = (tempdir().unwrap(), history(1, 40));
    write(foreign.path(), small(), &history(2, 30));
    let edit = |sled: &std::path::Path, edit: fn(&sled::Db)| {
        edit(&sled::Config::new().path(sled).flush_every_ms(None).open().unwrap());
        fs::File::open(sled.join("db")).unwrap().lock().unwrap();
    };
    for harm in 0..4 {
        let dir = tempdir().unwrap();
        let sled = dir.path().join("sled");
        write(dir.path(), small(), &batches);
        match harm {
            0 => fs::remove_dir_all(&sled).unwrap(),
            1 => fs::remove_dir_all(&sled).map(|()| copy_dir(&foreign.path().join("sled"), &sled)).unwrap(),
            2 => edit(&sled, |db| assert!(db.remove(db.get_gt([1]).unwrap().unwrap().0).unwrap().is_some())),
            _ => edit(&sled, |db| assert!(db.insert(b"\xffsummary", &[2]).unwrap().is_some())),
        }
        for used_index in [false, true] {
            let (mailbox, live) = Mailbox::open(dir.path(), eager()).unwrap();
            assert_eq!((mailbox.recovery().used_index, live), (used_index, live_after(&batches)), "harm {harm}");
        }
    }
}

#[test]
fn requests_that_come_and_go_leave_nothing_in_sled() {
    let (dir, context) = (tempdir().unwrap(), context("/a", 1));
    let life = |number| {
        let delivered = askup_protocol::record::Record::Delivered(vec![(askup_protocol::ClientId(7), number)]);
        vec![posted(number, "ls", &context), decided(number), delivered]
    };
    write(dir.path(), Options::default(), &(0..100).map(life).collect::<Vec<_>>());
    assert_eq!(sled::open(dir.path().join("sled")).unwrap().len(), 1, "only the summary");
}
