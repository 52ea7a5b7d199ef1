//! Times the real `askup inbox` on a pseudo-terminal, from outside, with many requests waiting.
//!
//! `cargo bench --bench terminal [-- PENDING…]`. Half of the requests form one group, and the rest one group each.
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod common;
#[path = "../tests/terminal/pty.rs"]
mod pty;

use std::io::Write;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use self::common::{Process, World, shown, spread, spread_header, support, time};
use self::pty::Pty;

const AGENTS: usize = 20;
const SAMPLES: usize = 100;
/// Keeps the samples apart, so that each starts from an idle inbox.
const PAUSE: Duration = Duration::from_millis(25);

fn main() {
    let sizes: Vec<usize> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    for pending in if sizes.is_empty() { vec![100, 10_000] } else { sizes } {
        measure(pending.max(2));
    }
}

fn measure(pending: usize) {
    let world = World::new();
    let _leader = world.serve(&[]);
    let start = |number| {
        Process::start(world.command(&["worker", "--agent", &format!("agent-{number}")]).stdin(Stdio::piped()))
    };
    let mut workers: Vec<_> = (0..AGENTS).map(start).collect();
    let mut post = |number: usize| {
        let command = if number.is_multiple_of(2) { "make all".into() } else { format!("make part-{number}") };
        let line =
            format!("{}\n", json!({ "id": number.to_string(), "tool": "Bash", "input": { "command": command } }));
        workers[number / 2 % AGENTS].child.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
    };
    (0..pending).for_each(&mut post);
    world.pending(pending);

    let opened = Instant::now();
    let inbox = Pty::start(world.command(&["inbox"]), 120, 40);
    let header_counts = |waiting: usize| {
        let text = format!(" {waiting} waiting");
        inbox.until(&text, |screen| screen.rows(0, 40).next().is_some_and(|header| header.contains(&text)));
    };
    header_counts(pending);
    spread_header(&format!("{pending} pending, 120×40; the first full frame took {}", shown(opened.elapsed())));
    inbox.on("Waiting", "");

    report("key to finished frame", |sample| {
        let (key, row) = if sample.is_multiple_of(2) { ("j", 3) } else { ("k", 2) };
        inbox.send(key);
        inbox.until("the selection to move", |screen| screen.cell(row, 100).is_some_and(vt100::Cell::inverse));
    });
    report("worker's post to finished frame", |sample| {
        post(pending + sample);
        header_counts(pending + sample + 1);
    });
}

fn report(name: &str, mut act: impl FnMut(usize)) {
    let time = |sample| {
        thread::sleep(PAUSE);
        time(|| act(sample))
    };
    spread(name, (0..SAMPLES).map(time).collect());
}
