//! A long diff, a long transcript and a long history in the web and terminal inboxes:
//! `cargo bench --bench review [-- DIFF_LINES EVENTS DECISIONS]`.
//!
//! It needs `chromium` and `chromedriver` on the PATH.
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../tests/web/browser.rs"]
mod browser;
mod common;
#[path = "../tests/terminal/pty.rs"]
mod pty;
#[path = "../crates/audit/tests/history/scribe.rs"]
#[expect(dead_code, reason = "only a few of its helpers are needed here")]
mod scribe;
#[path = "../tests/support/shop.rs"]
mod shop;
#[path = "../tests/web/site.rs"]
mod site;

use std::fs;
use std::time::{Duration, Instant};

use askup_mailbox::{Batch, Mailbox, Options};
use askup_protocol::record::Record;
use browser::Browser;
use common::{spread, spread_header, support, time};
use pty::Pty;
use serde_json::json;
use site::Site;

const OPEN_COUNT: usize = 7;
const FRAME_COUNT: usize = 180;
const LINES_PER_FILE: usize = 500;
const BATCH_DECISIONS: usize = 1000;

/// Goes to the fragment `arguments[0]`, and returns the milliseconds until a frame with a match of `arguments[1]` whose
/// text includes `arguments[2]` is painted.
const TIME_NAVIGATION: &str = "const [fragment, selector, text] = arguments, start = performance.now();
    location.hash = fragment;
    return new Promise(function check(resolve) {
        const isShown = [...document.querySelectorAll(selector)].some((e) => e.checkVisibility() && e.textContent.includes(text));
        requestAnimationFrame(() => (isShown ? resolve(performance.now() - start) : check(resolve)));
    })";

/// Scrolls `arguments[0]` by `arguments[1]` pixels in each of `arguments[2]` frames, and returns the frames' durations.
const TIME_SCROLLING: &str = "const [selector, step, count] = arguments, times = [];
    return new Promise(function scroll(resolve) {
        requestAnimationFrame((time) => {
            document.querySelector(selector).scrollTop += step;
            if (times.push(time) <= count) scroll(resolve);
            else resolve(times.slice(1).map((end, index) => end - times[index]));
        });
    })";

fn main() {
    askup_mailbox::host_index();
    let [line_count, event_count, decision_count] = common::numbers([20_000, 100_000, 1_000_000]);
    let site = Site::start(&[]);
    let (worktree_id, agent_id) = create_work(&site, line_count, event_count);
    let page = site.browse();
    page.sees("#no-rows", "Nothing is waiting");

    spread_header(&format!("a diff of {line_count} lines"));
    measure_opening(&page, &format!("#/review/{worktree_id}"), ".diff-added .tone-keyword", "fn");
    measure_scrolling(&page, ".diff", 60);
    spread_header(&format!("a transcript of {event_count} events"));
    measure_opening(&page, &format!("#/agents/{agent_id}"), ".item-reply", "The end");
    measure_scrolling(&page, "#output", -60);
    measure_terminal(&site);

    let mut site = Site::start(&[]);
    site.leader = None;
    write_decisions(&site, decision_count);
    site.leader = Some(site.world.serve(&[]));
    page.go(&site.url);
    for (name, query, expected) in [("the newest", "part", "ls part"), ("only the oldest", "oldest", "ls oldest")] {
        spread_header(&format!("a search of {decision_count} decisions that matches {name}"));
        measure_opening(&page, &format!("#/history?q={query}"), ".entry", expected);
    }
}

/// Runs an agent that adds `line_count` lines of Rust, and gives it a transcript. Returns its worktree's id and its own.
fn create_work(site: &Site, line_count: usize, event_count: usize) -> (String, String) {
    let world = &site.world;
    shop::create_repository(world);
    let line = r#"pub fn get_price(cart: \&Cart) -> u64 { cart.find("item-&").map_or(0, |item| item.price) } // cents"#;
    let file_count = line_count.div_ceil(LINES_PER_FILE);
    let script =
        format!("for n in $(seq {file_count}); do seq {LINES_PER_FILE} | sed 's#.*#{line}#' > src/part$n.rs; done");
    shop::start_swarm(world, &[shop::format_agent("writer", "worktree = true", &script)]).finish().exits(0);

    let format_event = |number: usize| match number % 3 {
        0 => json!({ "type": "text", "text": format!("Step **{number}**: I will run the tests of `cart`.") }),
        1 => json!({ "type": "tool_call", "id": "1", "tool": "Bash", "input": { "command": "cargo test cart" } }),
        _ => {
            json!({ "type": "tool_result", "id": "1", "output": "running 12 tests\ntest result: ok", "isError": false })
        }
    };
    let events = (1..event_count).map(format_event).chain([json!({ "type": "text", "text": "The end" })]);
    let [agent, worktree] = ["agents", "worktrees"].map(|command| world.run(&[command, "--json"]).json().remove(0));
    let log = world.state().agent_log(agent["run"].as_str().unwrap().parse().unwrap(), "writer");
    fs::write(log.with_extension("jsonl"), events.map(|event| format!("{event}\n")).collect::<String>()).unwrap();
    (worktree["id"].as_str().unwrap().into(), agent["id"].as_str().unwrap().into())
}

/// Appends to the journal directly, which takes a fraction of the time that a worker would. No leader may be running.
fn write_decisions(site: &Site, decision_count: usize) {
    let (mailbox, _) = Mailbox::open(site.world.state().mailbox(), Options::default()).unwrap();
    let mut scribe = scribe::Scribe::new();
    scribe.records.push(Record::Reserved { below: decision_count as u64 + 1 });
    for number in 1..=decision_count {
        scribe.post(scribe.shell(&if number == 1 { "ls oldest".into() } else { format!("ls part-{number}") }));
        if number % BATCH_DECISIONS == 0 || number == decision_count {
            mailbox.commit(Batch { records: std::mem::take(&mut scribe.records), ..Batch::default() });
        }
    }
}

fn to_duration(milliseconds: &serde_json::Value) -> Duration {
    Duration::from_secs_f64(milliseconds.as_f64().unwrap() / 1e3)
}

fn measure_opening(page: &Browser, fragment: &str, selector: &str, text: &str) {
    let open = |_| {
        page.script("location.hash = '#/inbox'", json!([]));
        page.reload();
        page.sees("#no-rows", "Nothing is waiting");
        to_duration(&page.script(TIME_NAVIGATION, json!([fragment, selector, text])))
    };
    spread("web: from navigation to painted content", (0..OPEN_COUNT).map(open).collect());
}

fn measure_scrolling(page: &Browser, selector: &str, step_pixels: i32) {
    let durations = page.script(TIME_SCROLLING, json!([selector, step_pixels, FRAME_COUNT]));
    spread("web: one frame while scrolling", durations.as_array().unwrap().iter().map(to_duration).collect());
}

fn measure_terminal(site: &Site) {
    spread_header("the same diff and transcript in a terminal of 120×40");
    let start = Instant::now();
    let inbox = Pty::start(site.world.command(&["inbox"]), 120, 40);
    inbox.sees("The end");
    spread("transcript: from the program's start to its last event", vec![start.elapsed()]);
    inbox.on("Nobody is waiting", "4");
    for (name, key, text, scroll_key) in
        [("diff", "v", "pub fn get_price", "\x1b[6~"), ("transcript", "t", "Esc back", "\x1b[5~")]
    {
        inbox.on("v review", "");
        let opening = time(|| {
            inbox.send(key);
            inbox.sees(text);
        });
        spread(&format!("{name}: from the key to the first frame"), vec![opening]);
        let scroll = |_| {
            let before = inbox.get_contents();
            time(|| {
                inbox.send(scroll_key);
                inbox.until("the next page", |screen| screen.contents() != before);
            })
        };
        spread(&format!("{name}: from a key to the next page"), (0..FRAME_COUNT / 4).map(scroll).collect());
        inbox.send("4");
    }
}
