//! What a record costs the writer, and how long a mailbox takes to open.

#![expect(clippy::unwrap_used, reason = "a benchmark stops at any error")]

#[path = "../tests/storage/workload.rs"]
#[expect(dead_code, reason = "only a few of its helpers are needed here")]
mod workload;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use askup_mailbox::{Batch, Mailbox, Options};
use askup_protocol::ClientId;
use askup_protocol::record::{Record, Request};
use workload::{commit, context, decided, posted};

const BATCH: u64 = 100;

fn open(what: &str, dir: &Path) -> Mailbox {
    let started = Instant::now();
    let (mailbox, live) = Mailbox::open(dir, Options::default()).unwrap();
    println!("open {what}: {:.1?}, {} live, {:?}", started.elapsed(), live.len(), mailbox.recovery());
    mailbox
}

fn close(mailbox: Mailbox) {
    let started = Instant::now();
    mailbox.close();
    println!("  close: {:.1?}", started.elapsed());
}

/// Commits requests in batches that each ask for a sync. The records are made beforehand, and that is not timed.
fn fill(mailbox: &Mailbox, numbers: std::ops::Range<u64>, settle: bool) {
    let context = context("/srv/shop", 200);
    let Record::Posted { request: first, .. } = posted(0, "", &context) else { return };
    let life = |number| {
        let mut record = posted(number, &format!("cargo test --package shop-{number} -- --nocapture"), &context);
        if let Record::Posted { request, .. } = &mut record {
            *request = Arc::new(Request { asker: first.asker.clone(), ..Request::clone(request) });
        }
        [record, decided(number), Record::Delivered(vec![(ClientId(7), number)])].into_iter().take(if settle {
            3
        } else {
            1
        })
    };
    let (mut spent, mut count) = (std::time::Duration::ZERO, 0);
    for start in numbers.clone().step_by(100 * BATCH as usize) {
        let starts = (start..numbers.end.min(start + 100 * BATCH)).step_by(BATCH as usize);
        let batches: Vec<Vec<_>> = starts.map(|start| (start..start + BATCH).flat_map(life).collect()).collect();
        let started = Instant::now();
        for records in batches {
            count += records.len() as u32;
            mailbox.commit(Batch { records, sync: true, ..Batch::default() });
        }
        assert!(commit(mailbox, &[]));
        spent += started.elapsed();
    }
    println!("  {count} records in {spent:.2?}: {:?} each, with {} syncs", spent / count, mailbox.syncs());
}

fn main() {
    askup_mailbox::host_index();
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let dir = scratch.path().join("mailbox");
    let steps = [
        ("fresh", 0..100, true),
        ("after 100 decisions", 100..10_000, true),
        ("after 10,000 decisions", 10_000..1_000_000, true),
        ("after a million decisions", 1_000_000..1_100_000, false),
    ];
    for (what, numbers, settle) in steps {
        let mailbox = open(what, &dir);
        fill(&mailbox, numbers, settle);
        close(mailbox);
    }
    close(open("with 100,000 pending", &dir));
    std::fs::remove_dir_all(dir.join("sled")).unwrap();
    close(open("with sled deleted", &dir));
}
