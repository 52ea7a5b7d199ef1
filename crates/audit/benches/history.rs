//! The log, statistics, replay and suggestions over a million decisions, beside a writer that goes on committing.
//!
//! `cargo bench -p askup-audit --bench history [-- DECISIONS]`

#![expect(clippy::unwrap_used, reason = "a benchmark stops at any error")]

#[path = "../tests/history/scribe.rs"]
#[expect(dead_code, reason = "only a few of its helpers are needed here")]
mod scribe;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use askup_audit::suggest::{Learner, Limits};
use askup_audit::{Error, Filter, History, Line, Secrets};
use askup_mailbox::{Batch, Mailbox, Options};
use askup_policy::{Places, Store};
use askup_protocol::Behavior;
use askup_protocol::record::Record;
use askup_terms::{Call, Mode};
use scribe::Scribe;
use serde_json::json;

const JOBS: [&str; 8] = ["last 50", "search", "rare word", "stats", "replay", "suggest", "verify", "whole log"];

/// Nearly every call differs from all others, so that no cache of verdicts helps.
fn call(scribe: &Scribe, rng: &mut fastrand::Rng) -> Call {
    let (module, file, word) = (rng.u8(..40), rng.u16(..2_000), rng.u32(..));
    let path = format!("src/module_{module}/file_{file}.rs");
    match rng.u8(..20) {
        0..5 => Call::new(
            "Read",
            json!({ "file_path": scribe.project().join(path), "offset": word }).into(),
            scribe.project(),
        ),
        5..9 => scribe.edit(&path),
        9..12 => scribe.shell(&format!("cargo test --lib case_{word} 2>&1 | tail -20")),
        12..15 => scribe.shell(&format!("grep -n name_{word} {path} | head -5")),
        15..17 => scribe.shell(&format!("git add {path} && git commit -m 'Fix case {word}'")),
        17..19 => scribe.shell(&format!("git log --oneline -{file} -- {path}")),
        _ => scribe.shell(&format!("rm -rf build/{word}")),
    }
}

/// Does one job, in a process of its own so that its memory can be told.
fn job(name: &str, root: &Path) -> Result<String, Error> {
    let (history, all) = (History::open(root.join("mailbox"))?, Filter::default());
    let (store, mut count) = (Store::new(Places::in_home(&root.join("home"))), 0);
    let bytes = |entry: &_| serde_json::to_vec(&Line::of(entry, Secrets::Redact)).unwrap().len();
    let mut add = |more| {
        count += more;
        Ok::<_, Error>(())
    };
    Ok(match name {
        "last 50" => format!("{} bytes", history.last(&all, 50)?.iter().map(bytes).sum::<usize>()),
        "search" => format!("{} found", history.search(&all, "cargo test", None, 50)?.entries.len()),
        "rare word" => format!("{} found", history.search(&all, "zebra", None, 50)?.entries.len()),
        "stats" => format!("{} requests", history.stats(&all)?.requests),
        "replay" => history
            .replay(&store, Some(&root.join("new.json")), &all, |_| add(1))
            .map(|_| format!("{count} changes"))?,
        "suggest" => {
            let mut learner = Learner::new(&store);
            learner.read_history(&history, &all)?;
            format!("{} rules", learner.suggest(Limits::default()).rules.len())
        }
        "verify" => format!("{} records", history.verify(None)?.head.records),
        _ => history.in_order(&all, |entry| add(bytes(&entry))).map(|()| format!("{count} bytes"))?,
    })
}

fn peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    kib.map_or_else(|| "unknown".into(), |kib| format!("{} MB", kib / 1024))
}

fn commit(mailbox: &Mailbox, records: Vec<Record>) -> Duration {
    let ((synced, told), started) = (crossbeam_channel::bounded(1), Instant::now());
    mailbox.commit(Batch {
        records,
        sync: true,
        on_synced: Some(Box::new(move || synced.send(()).unwrap())),
        ..Batch::default()
    });
    told.recv().map(|()| started.elapsed()).unwrap()
}

fn main() {
    askup_mailbox::host_index();
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [name, root] = &arguments[..] {
        let started = Instant::now();
        let result = job(name, Path::new(root)).unwrap();
        return println!("{name:10} {:>9.2?} {:>7}  {result}", started.elapsed(), peak_memory());
    }
    let decisions = arguments.first().map_or(1_000_000, |number| number.parse().unwrap());
    let (mut scribe, mut rng) = (Scribe::new(), fastrand::Rng::with_seed(1));
    let old = scribe.file("old.json", json!({ "permissions": { "allow": ["Bash(cargo test:*)"] } }));
    scribe.file("new.json", json!({ "permissions": { "allow": ["Bash(cargo test:*)", "Edit(./src/**)"] } }));
    scribe.work_under(&[old], Mode::Default);
    let (mailbox, _) = Mailbox::open(scribe.mailbox(), Options::default()).unwrap();
    for number in 1..=decisions {
        let (call, behavior) =
            (call(&scribe, &mut rng), if rng.u32(..20_000) == 0 { Behavior::Deny } else { Behavior::Allow });
        scribe.answer(call, behavior);
        scribe.now = scribe.now + Duration::from_secs(2);
        if number % 100 == 0 || number == decisions {
            commit(&mailbox, std::mem::take(&mut scribe.records));
        }
    }
    println!("{decisions} decisions");
    for name in JOBS {
        let mut reader =
            Command::new(std::env::current_exe().unwrap()).arg(name).arg(scribe.root.path()).spawn().unwrap();
        let mut waits = Vec::new();
        while waits.is_empty() || reader.try_wait().unwrap().is_none() {
            waits.push(commit(&mailbox, vec![Record::Reserved { below: decisions + 1 }]));
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!(reader.wait().unwrap().success());
        waits.sort();
        println!(
            "{:10} a commit meanwhile: median {:.1?}, longest {:.1?}",
            "",
            waits[waits.len() / 2],
            waits[waits.len() - 1]
        );
    }
}
