//! Many hosts, on real NATS servers.

mod answers;
mod deployments;
mod faults;
mod keys;
mod nats;
mod proxy;
#[path = "../terminal/pty.rs"]
mod pty;
mod refusals;
#[path = "../support/mod.rs"]
mod support;
mod tasks;

use serde_json::Value;
use support::{Process, World, eventually};
use tokio::runtime::{Builder, Runtime};

fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// Waits until exactly `count` requests are listed across hosts.
#[track_caller]
fn listed(world: &World, url: &str, count: usize) -> Vec<Value> {
    eventually(&format!("{count} requests across hosts"), || {
        let listed = world.run(&["pending", "--json", "--nats", url]);
        (listed.code == 0).then(|| listed.json()).filter(|lines| lines.len() == count)
    })
}

#[track_caller]
fn says(process: &Process, text: &str) {
    eventually(text, || (process.stdout() + &process.stderr()).contains(text).then_some(()));
}

fn text<'a>(line: &'a Value, key: &str) -> &'a str {
    line[key].as_str().unwrap()
}
