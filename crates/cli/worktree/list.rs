//! `askup worktrees`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use askup_text::{excerpt, visible};
use askup_worktree::{Registry, WorktreeRecord, WorktreeStatus};
use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::output;

const PARALLEL_INSPECTIONS: usize = 8;
const REASON_COLUMNS: usize = 100;
/// How long `--clean` waits for a worktree whose agent has not started, as when its run has just been killed.
const STARTING_TIMEOUT: Duration = Duration::from_secs(3);

/// List agents' worktrees: those of this repository, or outside one, all
#[derive(clap::Args)]
pub struct Worktrees {
    /// First remove the merged and empty ones, with their branches
    #[arg(long)]
    clean: bool,
    /// Include the worktrees of other repositories
    #[arg(long)]
    all: bool,
    /// Print one JSON object for each
    #[arg(long)]
    json: bool,
}

impl Worktrees {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        if let Some(status) = super::forward_to_host()? {
            return Ok(status);
        }
        anyhow::ensure!(!(self.clean && askup_swarm::is_inside_agent()), "an agent cannot remove worktrees");
        crate::block_on(async {
            let registry = super::open_registry().await?;
            let checkout = super::find_checkout().await;
            let mut records = registry.list()?;
            records.retain(|record| self.all || checkout.as_ref().is_none_or(|checkout| record.belongs_to(checkout)));
            records.retain(|record| super::is_visible(record, checkout.as_ref()));
            let inspections =
                stream::iter(&records).map(async |record| (record, self.inspect(&registry, record).await));
            let (mut rows, mut has_error) = (Vec::new(), false);
            for (record, result) in inspections.buffered(PARALLEL_INSPECTIONS).collect::<Vec<_>>().await {
                match result {
                    Ok(status) => rows.extend(status.map(|status| (record, status))),
                    Err(error) => {
                        output::say(format!("{}: {error}", record.id));
                        has_error = true;
                    }
                }
            }
            if self.json { print_json(&rows) } else { print_table(&rows) }?;
            Ok(if has_error { ExitCode::from(output::ERROR) } else { ExitCode::SUCCESS })
        })
    }

    /// Returns `None` if the worktree has been removed.
    async fn inspect(
        &self,
        registry: &Registry,
        record: &WorktreeRecord,
    ) -> askup_worktree::Result<Option<WorktreeStatus>> {
        if self.clean {
            let timeout = if record.is_ready() { askup_worktree::RELEASE_TIMEOUT } else { STARTING_TIMEOUT };
            if let Some(worktree) = registry.claim(record, timeout).await?
                && worktree.clean().await?
            {
                output::say(format!("removed {}", record.branch));
            }
        }
        let status = registry.inspect(record).await;
        if registry.contains(record) { status.map(Some) } else { Ok(None) }
    }
}

fn print_json(rows: &[(&WorktreeRecord, WorktreeStatus)]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    rows.iter().try_for_each(|(record, status)| {
        let object = json!({
            "agent": record.agent,
            "run": record.run,
            "branch": record.branch,
            "path": record.checkout.root.to_string_lossy(),
            "state": status.state,
            "id": record.id,
            "repository": record.source.root.to_string_lossy(),
            "into": record.options.into,
            "diffstat": status.to_string(),
            "ignored": status.ignored_paths,
            "reason": record.unmerged_reason,
        });
        output::json_line(&mut out, &object)
    })
}

fn print_table(rows: &[(&WorktreeRecord, WorktreeStatus)]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if rows.is_empty() {
        output::say("there are no worktrees");
        return Ok(());
    }
    let format_row = |(record, status): &(&WorktreeRecord, WorktreeStatus)| {
        let reason = record.unmerged_reason.as_deref().and_then(|reason| reason.lines().next()).unwrap_or_default();
        let path = record.checkout.root.display().to_string();
        let cells = [&record.agent, &status.state.to_string(), &record.branch, &status.to_string(), &path];
        let [agent, state, branch, work, path] = cells.map(|cell| visible(cell).into_owned());
        [agent, state, branch, work, path, excerpt(reason.trim_end_matches(':'), REASON_COLUMNS)]
    };
    let heading = ["AGENT", "STATE", "BRANCH", "WORK", "PATH", "NOT MERGED BECAUSE"];
    crate::swarm::write_table(&mut out, heading, &rows.iter().map(format_row).collect::<Vec<_>>())?;
    out.flush()
}
