//! Seeded histories, and the plainest model of what stays live.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use askup_mailbox::{Batch, Error, Journal, Mailbox, Options, Pruned};
use askup_protocol::record::{Address, Asker, Key, Record, Request, Route};
use askup_protocol::{Behavior, ClientId, Decider, Decision, Digest, Message, Ticket, Timestamp};
use askup_terms::{Call, Context, Layer, RuleSet, Ruling, Scope, Source};

pub const PATIENCE: Duration = Duration::from_secs(120);
const CLIENT: ClientId = ClientId(7);

pub fn context(dir: &str, rules: usize) -> Arc<Context> {
    let rules =
        RuleSet { allow: (0..rules).map(|rule| format!("Bash(tool-{rule}:*)")).collect(), ..RuleSet::default() };
    let layers = vec![Arc::new(Layer::new(Source::CliArg, "a flag", rules))];
    Arc::new(Context::single(Scope { dir: dir.into(), settings: Vec::new(), layers }, None))
}

pub fn posted(number: u64, command: &str, context: &Arc<Context>) -> Record {
    let dir = context.levels[0].scope.dir.clone();
    let asker = Asker { name: "worker".into(), agent: None, run: None, dir, coordinator: false, headless: false };
    let request = Request {
        ticket: Ticket::local(number),
        client: CLIENT,
        seq: number,
        id: format!("r{number}"),
        subagent: None,
        call: Call::shell(command, &asker.dir),
        asker: Arc::new(asker),
        spawn: None,
        posted_at: Timestamp(number),
        deadline: None,
        has_transcript: false,
    };
    Record::Posted {
        request: Arc::new(request),
        context: context.clone(),
        ruling: Ruling::Ask,
        reason: "no rule".into(),
    }
}

pub fn decided(number: u64) -> Record {
    let decision = Arc::new(Decision::new(Behavior::Deny, Decider::Person, "no"));
    let (ticket, digest) = (Ticket::local(number), Digest(number.into()));
    Record::Decided { ticket, client: CLIENT, seq: number, digest, decision, at: Timestamp(number) }
}

/// Batches that open, change and close a few dozen keys. Batch `n`, counted from 1, ends by reserving `n`.
pub fn history(seed: u64, batches: u64) -> Vec<Vec<Record>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let contexts = [context("/a", 2), context("/b", 2), context("/b", 5)];
    let mut record = |number: u64| {
        let (earlier, at) = (number.saturating_sub(rng.u64(..12)), Timestamp(number));
        let ticket = Ticket::local(earlier);
        match rng.u8(..12) {
            0..4 => posted(number, &"x".repeat(rng.usize(..90)), &contexts[rng.usize(..3)]),
            4 => Record::Routed(Route { ticket, at, holder: None, opened: rng.bool(), why: "waiting".into() }),
            5..8 => decided(earlier),
            8 => Record::Delivered(vec![(CLIENT, earlier), (CLIENT, earlier / 2)]),
            9 => Record::Withdrawn { ticket, at, why: "cancelled".into() },
            10 => {
                let message = Message { number: earlier, from: "a".into(), text: "hello".into(), at, interrupt: false };
                Record::Sent { to: Address::Guest("b".into()), message }
            }
            _ => Record::Dropped(vec![Key::Message(earlier), Key::Pending(Ticket::local(earlier / 2))]),
        }
    };
    (1..=batches).map(|number| vec![record(number), record(number), Record::Reserved { below: number }]).collect()
}

pub fn live_after(batches: &[Vec<Record>]) -> Vec<Record> {
    let mut live = BTreeMap::new();
    for record in batches.iter().flatten() {
        record.closes(|key| drop(live.remove(&key)));
        live.extend(record.key().map(|key| (key, record.clone())));
    }
    live.into_values().collect()
}

/// Checks that `live` is the state after some whole number of `batches`, and returns that number.
pub fn batches_kept(live: &[Record], batches: &[Vec<Record>]) -> usize {
    let reserved = |record: &Record| if let Record::Reserved { below } = record { Some(*below as usize) } else { None };
    let kept = live.iter().find_map(reserved).unwrap_or(0);
    assert_eq!(live, live_after(&batches[..kept]));
    kept
}

/// Small segments, and sled only at closing.
pub fn small() -> Options {
    Options { segment_bytes: 1024, min_compressed_bytes: None, index_after_bytes: u64::MAX, ..Options::default() }
}

/// Small segments, and sled at every chance.
pub fn eager() -> Options {
    Options { index_after_bytes: 1, index_interval: Duration::ZERO, ..small() }
}

/// Commits one batch and waits for its sync. Returns false if the mailbox failed first.
pub fn commit(mailbox: &Mailbox, records: &[Record]) -> bool {
    let (synced, told) = crossbeam_channel::bounded(1);
    let on_synced = Box::new(move || synced.send(()).unwrap());
    mailbox.commit(Batch { records: records.to_vec(), sync: true, on_synced: Some(on_synced), ..Batch::default() });
    told.recv_timeout(PATIENCE).inspect_err(|error| assert!(error.is_disconnected())).is_ok()
}

pub fn write(dir: &Path, options: Options, batches: &[Vec<Record>]) {
    let (mailbox, _) = Mailbox::open(dir, options).unwrap();
    batches.iter().for_each(|batch| assert!(commit(&mailbox, batch)));
}

pub fn prune(mailbox: &Mailbox, before: Timestamp) -> Option<Result<Pruned, Error>> {
    let (done, told) = crossbeam_channel::bounded(1);
    mailbox.prune(before, move |pruned| done.send(pruned).unwrap());
    told.recv_timeout(PATIENCE).inspect_err(|error| assert!(error.is_disconnected())).ok()
}

/// Opens the mailbox, and closes it without the cost of updating sled.
pub fn reopen(dir: &Path) -> Result<Vec<Record>, Error> {
    without_sled(dir);
    Mailbox::open(dir, small()).map(|(_, live)| live)
}

/// Makes every use of sled fail at once.
pub fn without_sled(dir: &Path) {
    let _ = std::fs::remove_file(dir.join("sled.lock"));
    std::fs::create_dir_all(dir.join("sled.lock")).unwrap();
}

pub fn all_records(dir: &Path) -> Vec<Record> {
    let mut records = Vec::new();
    Journal::open(dir).unwrap().for_each(|record| records.push(record)).unwrap();
    records
}

pub fn verify(dir: &Path) -> Result<askup_mailbox::Verified, Error> {
    Journal::open(dir)?.verify(None, || ())
}

pub fn segment_path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("journal/{number:010}.log"))
}

pub fn copy_dir(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_dir(&entry.path(), &target);
        } else {
            std::fs::copy(entry.path(), target).unwrap();
        }
    }
}
