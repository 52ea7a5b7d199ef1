//! A lead agent approves its team in bulk, within its grant, and can only refuse what lies beyond it.
//!
//! `cargo run --example team_lead`

mod scratch;

use askup_client::{Approver, Event, Response};
use futures_util::future::try_join_all;

const COMMANDS: [&str; 5] =
    ["cargo build -p api", "cargo build -p cli", "cargo build -p web", "cargo build", "cargo publish"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let leader = scratch::Leader::start(&[], &[])?;
    let program = leader.client().connect().await?;
    let lead = program.subagent("lead", |spec| spec.may_approve.push("Bash(cargo build:*)".into())).await?;
    let team = COMMANDS.iter().enumerate().map(async |(number, command)| {
        let member = lead.subagent(format!("member-{number}"), |_| {}).await?;
        let decision = member.ask(member.shell(command)).await?;
        println!("member-{number}: {command}: {}", decision.reason);
        anyhow::Ok(())
    });
    tokio::try_join!(try_join_all(team), answer_team(lead.approver()))?;
    Ok(())
}

async fn answer_team(lead: Approver) -> anyhow::Result<()> {
    let (mut watch, mut waiting) = (lead.watch(), Vec::new());
    while waiting.len() < COMMANDS.len() {
        match watch.next().await? {
            Event::Snapshot(snapshot) => waiting = snapshot.pending,
            Event::Pending(request) => waiting.push(request),
            _ => {}
        }
    }
    let outcome =
        lead.answer(waiting.iter().map(|request| request.ticket).collect::<Vec<_>>(), Response::allow()).await?;
    println!("one answer from the lead allowed {} requests", outcome.won.len());
    for (ticket, why) in outcome.lost {
        println!("it may not allow {ticket}: {why}");
        lead.answer(ticket, Response::deny()).await?;
    }
    Ok(())
}
