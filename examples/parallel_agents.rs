//! Sub-agents on the SDK ask in parallel, over one connection, and each gets its own answer.
//!
//! `cargo run --example parallel_agents`

mod scratch;

use std::time::Duration;

use askup_client::Ask;
use futures_util::future::try_join_all;

const CHORES: [(&str, &str); 4] = [
    ("tester", "cargo test --lib"),
    ("reader", "git status"),
    ("pusher", "git push --force"),
    ("deployer", "./deploy.sh"),
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let leader = scratch::Leader::start(&["Bash(cargo test:*)"], &["Bash(git push:*)"])?;
    let program = leader.client().connect().await?;
    let agents = CHORES.map(async |(name, command)| {
        let agent = program.subagent(name, |_| {}).await?;
        // No rule covers the deployment, and nobody is watching this inbox, so it meets its deadline.
        let decision = agent.ask(Ask::new(agent.shell(command)).timeout(Duration::from_secs(1))).await?;
        println!("{name:9} {command:17} {:5} by {:8} {}", decision.behavior, decision.by, decision.reason);
        anyhow::Ok(())
    });
    try_join_all(agents).await?;
    Ok(())
}
