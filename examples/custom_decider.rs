//! A leader with a decider of its own: while a file named `FREEZE` is in the project, nothing is deployed.
//!
//! ```sh
//! export ASKUP_DIR=$(mktemp -d)
//! cargo run --example custom_decider &
//! touch FREEZE
//! askup ask Bash '{"command":"./deploy.sh"}'
//! ```

use askup_leader::{BoxFuture, Case, Decider, Leader, Opinion};
use askup_protocol::StateDir;

struct Freeze;

impl Decider for Freeze {
    fn name(&self) -> &str {
        "freeze"
    }

    fn applies_to(&self, tool: &str) -> bool {
        tool == "Bash"
    }

    fn decide<'a>(&'a self, case: &'a Case) -> BoxFuture<'a, Option<Opinion>> {
        Box::pin(async {
            // Searching a command's text is fair for a deny, since what it misses still goes to the person.
            // An allow needs an exact comparison: `make test; rm -rf ~` contains `make test`.
            let deploys = case.call.input.text("command")?.contains("deploy");
            let frozen = deploys && tokio::fs::try_exists(case.project.join("FREEZE")).await.unwrap_or(true);
            frozen.then(|| Opinion::deny("Deployments are frozen. Go on with other work."))
        })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let leader = Leader::builder(StateDir::from_env()?).decider(Freeze).start()?;
    println!("ready");
    leader.serve_until(async { drop(tokio::signal::ctrl_c().await) }).await?;
    Ok(())
}
