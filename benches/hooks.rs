//! Times requests that rules settle, alone and while 200 others each wait a second for a hook.
//!
//! `cargo bench --bench hooks -- ROUNDS` sets the number of rounds.
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod common;

use std::time::{Duration, Instant};

use askup_client::{Decider, Worker};
use common::{World, spread, spread_header};
use futures_util::future::join_all;
use serde_json::json;

const HOOKS: usize = 200;
const ALLOW: &str = r#"{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"allow"}}}"#;

async fn ask(worker: &Worker, command: &str, by: Decider) -> Duration {
    let start = Instant::now();
    let decision = worker.ask(worker.shell(command)).await.unwrap();
    assert!(decision.is_allow() && decision.by == by, "{decision:?}");
    start.elapsed()
}

/// Asks, one request after another, for as long as `load` lasts.
async fn probe<T>(worker: &Worker, times: &mut Vec<Duration>, load: impl Future<Output = T>) -> T {
    let over = std::cell::Cell::new(false);
    let asking = async {
        while !over.get() {
            times.push(ask(worker, "cargo test", Decider::Policy).await);
        }
    };
    tokio::join!(async { (load.await, over.set(true)).0 }, asking).0
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [rounds] = common::numbers([5]);
    let world = World::new();
    let hooks = json!([{"hooks": [{"type": "command", "command": format!("sleep 1; echo '{ALLOW}'")}]}]);
    let settings = json!({"permissions": {"allow": ["Bash(cargo test)"]}, "hooks": {"PermissionRequest": hooks}});
    world.write("settings.json", settings.to_string());
    let _leader = world.serve(&["--settings", "settings.json"]);
    let quick = world.client().name("quick").connect().await.unwrap();
    let slow = world.client().name("slow").connect().await.unwrap();

    let (mut alone, mut beside, mut hooked) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..rounds {
        probe(&quick, &mut alone, tokio::time::sleep(Duration::from_secs(1))).await;
        let load = join_all((0..HOOKS).map(|_| ask(&slow, "make", Decider::Hook)));
        hooked.extend(probe(&quick, &mut beside, load).await);
    }
    spread_header("time to a decision");
    spread("by a rule, alone", alone);
    spread(&format!("by a rule, beside {HOOKS} hooks"), beside);
    spread("by a hook that takes a second", hooked);
}
