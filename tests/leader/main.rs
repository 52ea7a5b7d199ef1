//! The leader's promises, through the real program and the SDK.

mod answers;
mod architecture;
mod bad_input;
mod control;
mod disk;
mod lifecycle;
mod limits;
mod lines;
mod restart;
mod safety;
mod sdk;
mod settings;
#[path = "../support/mod.rs"]
mod support;
mod traces;

use std::time::Duration;

/// Runs a test's async part, under the usual deadline.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(support::DEADLINE + Duration::from_secs(60), future).await.unwrap() })
}

fn text(line: &serde_json::Value, key: &str) -> String {
    line[key].as_str().unwrap().to_owned()
}
