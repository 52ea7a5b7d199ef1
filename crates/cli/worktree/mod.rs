//! `askup worktrees`, `diff`, `merge` and `discard`.

mod diff;
mod list;
mod merge;
pub mod summary;

use std::io::{self, Write};
use std::process::ExitCode;

use askup_protocol::StateDir;
use askup_sandbox::client::{is_confined, send_request};
use askup_sandbox::{Reply, Request};
use askup_text::visible;
use askup_worktree::{Checkout, Registry, WorktreeRecord};

pub use self::diff::Diff;
pub use self::list::Worktrees;
pub use self::merge::Merge;

/// Remove agents' worktrees and branches, with their unmerged work
#[derive(clap::Args)]
#[command(after_help = "It prints a commit with all the work, which stays under refs/askup/discarded/.")]
pub struct Discard {
    /// An agent's name, a worktree's id or a branch
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

impl Discard {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        anyhow::ensure!(!askup_swarm::is_inside_agent(), "an agent cannot discard a worktree");
        crate::block_on(async {
            let registry = open_registry().await?;
            for record in find_records(&registry, &self.names).await? {
                let commit = registry.discard(&record).await?;
                let line = format!("discarded {}; to restore it: git branch {} {commit}", record.agent, record.id);
                writeln!(io::stdout(), "{}", visible(&line))?;
            }
            Ok(ExitCode::SUCCESS)
        })
    }
}

/// Inside a sandbox, which hides the worktrees, has the agent's runner run this command. Returns its exit status.
fn forward_to_host() -> anyhow::Result<Option<ExitCode>> {
    if !is_confined() {
        return Ok(None);
    }
    match send_request(&Request::RunWorktreeCommand { arguments: std::env::args().skip(1).collect() })?.0 {
        Reply::Exited(status) => Ok(Some(ExitCode::from(u8::try_from(status).unwrap_or(crate::output::ERROR)))),
        Reply::Failed(message) => anyhow::bail!(message),
        reply => anyhow::bail!("the agent's runner gave the unexpected reply {reply:?}"),
    }
}

/// Returns whether the caller may see `record`. An agent sees only the worktrees of its own repository.
fn is_visible(record: &WorktreeRecord, checkout: Option<&Checkout>) -> bool {
    checkout.is_some_and(|checkout| record.belongs_to(checkout)) || !askup_swarm::is_inside_agent()
}

/// Opens the registry, after repairing what killed processes left.
async fn open_registry() -> anyhow::Result<Registry> {
    let registry = Registry::new(StateDir::from_env()?.path());
    registry.recover().await?;
    Ok(registry)
}

async fn find_checkout() -> Option<Checkout> {
    Checkout::discover(".".as_ref()).await.ok()
}

async fn find_records(registry: &Registry, names: &[String]) -> anyhow::Result<Vec<WorktreeRecord>> {
    let checkout = find_checkout().await;
    let find_record = |name: &String| {
        let record = registry.find(name, checkout.as_ref())?;
        anyhow::ensure!(is_visible(&record, checkout.as_ref()), "{name} is a worktree of another repository");
        Ok(record)
    };
    names.iter().map(find_record).collect()
}
