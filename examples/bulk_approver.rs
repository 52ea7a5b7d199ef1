//! Twelve workers make three kinds of request, and an approver settles each kind with one answer.
//!
//! `cargo run --example bulk_approver`

mod scratch;

use std::collections::BTreeMap;

use askup_client::{Approver, Event, GroupId, Response, Ticket};
use futures_util::future::try_join_all;

const WORKERS: usize = 12;
const COMMANDS: [&str; 3] = ["cargo build", "npm test", "npm publish"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let leader = scratch::Leader::start(&[], &[])?;
    let workers = (0..WORKERS).map(async |number| {
        let worker = leader.client().name(format!("worker-{number}")).connect().await?;
        anyhow::Ok(worker.ask(worker.shell(COMMANDS[number % COMMANDS.len()])).await?)
    });
    let approver = leader.client().connect_approver().await?;
    let (decisions, ()) = tokio::try_join!(try_join_all(workers), answer_by_group(&approver))?;
    let allowed = decisions.iter().filter(|decision| decision.is_allow()).count();
    println!("{allowed} workers were allowed and {} denied", WORKERS - allowed);
    Ok(())
}

async fn answer_by_group(approver: &Approver) -> anyhow::Result<()> {
    let (mut watch, mut waiting) = (approver.watch(), Vec::new());
    while waiting.len() < WORKERS {
        match watch.next().await? {
            Event::Snapshot(snapshot) => waiting = snapshot.pending,
            Event::Pending(request) => waiting.push(request),
            _ => {}
        }
    }
    let mut groups: BTreeMap<(Option<String>, GroupId), Vec<Ticket>> = BTreeMap::new();
    for request in waiting {
        groups.entry((request.call.input.text("command"), request.group)).or_default().push(request.ticket);
    }
    for ((command, _), tickets) in groups {
        let command = command.unwrap_or_default();
        let response = if command.contains("publish") { Response::deny() } else { Response::allow() };
        // Naming the tickets means that a request which arrived a moment ago is not swept in.
        let (behavior, outcome) = (response.behavior, approver.answer(tickets, response).await?);
        println!("{behavior:5} {command:12} settled {} requests", outcome.won.len());
    }
    Ok(())
}
