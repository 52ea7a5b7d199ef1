//! sled in a child process, as the leader runs it. That needs a `main` of its own.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail the test")]

#[path = "storage/workload.rs"]
#[expect(dead_code, reason = "only a few of its helpers are needed here")]
mod workload;

use std::fs;
use std::path::{Path, PathBuf};

use askup_mailbox::{Mailbox, Options};
use askup_protocol::Timestamp;
use askup_protocol::record::Record;
use tempfile::{TempDir, tempdir};
use workload::*;

fn main() {
    askup_mailbox::host_index();
    a_damaged_sled_never_changes_what_is_live();
    a_sled_that_hangs_is_given_up();
    pruning_erases_input_from_sled_too();
    running_out_of_descriptors_is_survived();
    #[cfg(target_os = "linux")]
    an_idle_mailbox_never_wakes();
    println!("test result: ok");
}

fn files_below(dir: &Path) -> Vec<PathBuf> {
    let paths = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// A pruned mailbox whose sled has had several updates, and holds a value large enough for a blob.
fn used_mailbox() -> (TempDir, Vec<Vec<Record>>) {
    let (dir, mut batches) = (tempdir().unwrap(), history(1, 90));
    batches[0].insert(0, posted(1_000, &"x".repeat(200_000), &context("/a", 1)));
    write(dir.path(), small(), &batches[..30]);
    askup_mailbox::prune_closed(dir.path(), Timestamp::now()).unwrap();
    batches[30..].chunks(30).for_each(|part| write(dir.path(), eager(), part));
    (dir, batches)
}

fn a_damaged_sled_never_changes_what_is_live() {
    let ((original, batches), mut rng, mut rebuilt) = (used_mailbox(), fastrand::Rng::with_seed(1), 0);
    for round in 0..24 {
        let dir = tempdir().unwrap();
        copy_dir(original.path(), dir.path());
        let files = files_below(&dir.path().join("sled"));
        let file = &files[round % files.len()];
        let mut bytes = fs::read(file).unwrap();
        let used: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at] != 0).collect();
        match rng.choice(used).map(|at| (at, rng.u8(..4))) {
            Some((at, 0)) => bytes[at] ^= 1 << rng.u8(..8),
            Some((at, 1)) => bytes.truncate(at),
            Some((at, 2)) => bytes.iter_mut().skip(at).take(512).for_each(|byte| *byte = rng.u8(..)),
            _ => bytes.clear(),
        }
        if bytes.is_empty() { fs::remove_file(file) } else { fs::write(file, bytes) }.unwrap();
        for _ in 0..2 {
            let (mailbox, live) = Mailbox::open(dir.path(), eager()).unwrap();
            assert!(live == live_after(&batches), "round {round}, after harm to {file:?}");
            rebuilt += usize::from(!mailbox.recovery().used_index);
        }
    }
    assert!(rebuilt > 0, "no harm was noticed");
}

fn a_sled_that_hangs_is_given_up() {
    let (dir, batches) = used_mailbox();
    let settings = dir.path().join("sled/conf");
    fs::remove_file(&settings).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&settings).status().unwrap().success());
    let (mailbox, live) = Mailbox::open(dir.path(), eager()).unwrap();
    assert!(!mailbox.recovery().used_index && live == live_after(&batches));
    mailbox.close();
    assert!(settings.is_file(), "sled was not made anew");
}

fn pruning_erases_input_from_sled_too() {
    let dir = tempdir().unwrap();
    let holders = || {
        let holds = |file: &PathBuf| memchr::memmem::find(&fs::read(file).unwrap(), b"a private matter").is_some();
        files_below(dir.path()).into_iter().filter(holds).count()
    };
    write(dir.path(), eager(), &[vec![posted(1, "echo a private matter", &context("/a", 1))]]);
    write(dir.path(), eager(), &[vec![decided(1)]]);
    assert!(holders() >= 2);
    askup_mailbox::prune_closed(dir.path(), Timestamp::now()).unwrap();
    assert_eq!(holders(), 0);
}

fn running_out_of_descriptors_is_survived() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let ((dir, batches), limit) = ((tempdir().unwrap(), history(1, 90)), getrlimit(Resource::Nofile));
    let (mailbox, _) = Mailbox::open(dir.path(), eager()).unwrap();
    for (part, current) in batches.chunks(45).zip([Some(0), limit.current]) {
        setrlimit(Resource::Nofile, Rlimit { current, ..limit }).unwrap();
        part.iter().for_each(|batch| assert!(commit(&mailbox, batch)));
    }
    mailbox.close();
    let (mailbox, live) = Mailbox::open(dir.path(), eager()).unwrap();
    assert_eq!((mailbox.recovery().replayed, live), (0, live_after(&batches)));
    assert!(verify(dir.path()).unwrap().head.segment > 1);
}

#[cfg(target_os = "linux")]
fn an_idle_mailbox_never_wakes() {
    use std::time::{Duration, Instant};

    let (dir, batches) = used_mailbox();
    let (mailbox, _) = Mailbox::open(dir.path(), Options { segment_bytes: 4 << 20, ..eager() }).unwrap();
    batches.iter().for_each(|batch| assert!(commit(&mailbox, batch)));
    let switches = || {
        let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
        let others = tasks.filter(|task| !task.ends_with(std::process::id().to_string()));
        let status: String = others.filter_map(|task| fs::read_to_string(task.join("status")).ok()).collect();
        status.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
    };
    // Longer than the second after which sled's own threads would wake.
    let (watch, started) = (Duration::from_millis(1_200), Instant::now());
    while {
        let before = switches();
        std::thread::sleep(watch);
        before != switches()
    } {
        assert!(started.elapsed() < PATIENCE, "the mailbox's threads keep waking");
    }
}
