//! What the benchmarks share: scratch worlds, statistics, the kernel's accounts, floors and calls to judge.
#![allow(dead_code, unused_imports, reason = "each benchmark uses a different part")]

pub mod calls;
pub mod floors;
pub mod process;
#[path = "../../tests/support/mod.rs"]
pub mod support;
mod times;

pub use support::*;
pub use times::*;

/// A world whose user has switched on every preset.
pub fn world_with_presets() -> World {
    let world = World::new();
    world.write("Cargo.toml", "");
    world.write(
        "../home/.config/askup/settings.json",
        world.run(&["init", "--preset", "all", "--no-registries", "--print"]).exits(0).stdout,
    );
    world
}

/// The numbers on the command line, with defaults for those left out.
pub fn numbers<const N: usize>(defaults: [usize; N]) -> [usize; N] {
    let mut given = std::env::args().filter_map(|argument| argument.parse().ok());
    defaults.map(|default| given.next().unwrap_or(default))
}

/// Whether the command line names this part of a benchmark, or names none.
pub fn is_chosen(part: &str) -> bool {
    let is_name = |argument: &String| !argument.starts_with('-') && argument.parse::<usize>().is_err();
    let names: Vec<_> = std::env::args().skip(1).filter(is_name).collect();
    names.is_empty() || names.iter().any(|name| part.contains(name))
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, future)
}

/// An approver that allows whatever waits, each batch of arrivals with one answer. It never ends.
pub async fn allow_everything(client: askup_client::Builder, on_ready: impl FnOnce()) {
    allow_all_as(client.connect_approver().await.unwrap(), on_ready).await;
}

pub async fn allow_all_as(approver: askup_client::Approver, on_ready: impl FnOnce()) {
    use askup_client::{Event, Response};

    let (mut watch, mut on_ready) = (approver.watch(), Some(on_ready));
    while let Ok(events) = watch.next_batch().await {
        let mut tickets = Vec::new();
        for event in events {
            match event {
                Event::Pending(request) => tickets.push(request.ticket),
                Event::Snapshot(snapshot) => tickets.extend(snapshot.pending.iter().map(|request| request.ticket)),
                _ => {}
            }
        }
        on_ready.take().into_iter().for_each(|ready| ready());
        if !tickets.is_empty() {
            let approver = approver.clone();
            tokio::spawn(async move { approver.answer(tickets, Response::allow()).await });
        }
    }
}
