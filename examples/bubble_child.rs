//! A child in `bubble` mode follows its parent's mode live, and what stays open goes up to the person.
//!
//! `cargo run --example bubble_child`

mod scratch;

use askup_client::{Event, Mode, ModeChange, Response, Worker};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let leader = scratch::Leader::start(&[], &[])?;
    let person = leader.client().connect_approver().await?;
    let parent = leader.client().connect().await?.subagent("parent", |_| {}).await?;
    let child = parent.subagent("child", |_| {}).await?;

    for mode in [Mode::Plan, Mode::AcceptEdits] {
        person.mode("parent", Some(ModeChange::To(mode))).await?;
        println!("the parent is in {mode} mode");
        ask(&child, "touch notes.md").await?;
    }

    let mut watch = person.watch();
    let answer = async {
        loop {
            let request = match watch.next().await? {
                Event::Snapshot(mut snapshot) => snapshot.pending.pop(),
                Event::Pending(request) => Some(request),
                _ => None,
            };
            if let Some(request) = request {
                println!("the person is asked, for {}: {}", request.agent, request.reason);
                break anyhow::Ok(person.answer(request.ticket, Response::allow()).await?);
            }
        }
    };
    tokio::try_join!(ask(&child, "make release"), answer)?;
    Ok(())
}

async fn ask(agent: &Worker, command: &str) -> anyhow::Result<()> {
    let decision = agent.ask(agent.shell(command)).await?;
    println!("  {command}: {} by {} ({})", decision.behavior, decision.by, decision.reason);
    Ok(())
}
