//! `askup merge`.

use std::io::{self, Write};
use std::process::ExitCode;

use askup_swarm::{Host, MergeReport, MergeRequest};
use askup_text::visible_lines;
use askup_worktree::{MergeOutcome, MergeStrategy, QueuePhase, QueueProgress};
use serde_json::json;

use crate::output;

/// Verify agents' branches together, and merge those that pass
#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup merge lint docs
  askup merge --all --verify 'cargo test'
  askup merge fix-2 --into release --strategy squash

The exit status is 1 if any selected branch stays unmerged.")]
pub struct Merge {
    /// An agent's name, a worktree's id or a branch
    #[arg(value_name = "NAME", required_unless_present = "all", conflicts_with = "all")]
    names: Vec<String>,
    /// Merge every unmerged worktree of this repository
    #[arg(long)]
    all: bool,
    /// The target; the default is the branch that is checked out
    #[arg(long, value_name = "BRANCH")]
    into: Option<String>,
    /// A shell command that must pass on the merged tree, instead of each agent's own `verify`
    #[arg(long, value_name = "CMD")]
    verify: Option<String>,
    /// merge, rebase or squash; the default is each agent's `merge_strategy`
    #[arg(long)]
    strategy: Option<MergeStrategy>,
    /// Refuse unless the work is this tree, as a diff showed it
    #[arg(long, value_name = "TREE", conflicts_with = "all")]
    expect: Option<String>,
    /// Print one JSON object for each branch
    #[arg(long)]
    json: bool,
}

impl Merge {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        if let Some(status) = super::forward_to_host()? {
            return Ok(status);
        }
        let Self { names, into, verify, strategy, expect, json, .. } = self;
        anyhow::ensure!(expect.is_none() || names.len() == 1, "--expect needs exactly one NAME");
        let request = MergeRequest { names, into, verify, strategy, expected_tree: expect };
        let show_progress = |progress: &QueueProgress| {
            if matches!(progress.phase, QueuePhase::Verifying | QueuePhase::Bisecting) {
                output::say(format!("{progress}; output: {}", progress.log.display()));
            }
        };
        let reports = crate::block_on(async {
            let (host, directory) = (Host::of_this_program()?, std::env::current_dir()?);
            let interrupted = crate::interrupted()?;
            tokio::select! {
                reports = askup_swarm::merge_worktrees(&host, &directory, &request, show_progress, &|notice| output::say(notice)) => return Ok(reports?),
                () = interrupted => {}
            }
            super::open_registry().await?;
            anyhow::bail!("interrupted; `askup worktrees` shows what is left")
        })?;
        if reports.is_empty() {
            output::say("there is no unmerged worktree");
        }
        let mut out = io::stdout().lock();
        for report in &reports {
            if json {
                output::json_line(&mut out, &to_json(report))
            } else {
                writeln!(out, "{}", visible_lines(&format_report(report)))
            }?;
        }
        Ok(output::status(!reports.iter().any(MergeReport::is_unmerged)))
    }
}

fn format_report(MergeReport { record, into, outcome }: &MergeReport) -> String {
    match outcome {
        None => format!("{}: nothing to merge", record.agent),
        Some(outcome @ MergeOutcome::Merged { .. }) => format!("{}: {outcome} into {into}", record.agent),
        Some(outcome) => format!("{}: not merged: {}", record.agent, outcome.to_string().replace('\n', "\n  ")),
    }
}

fn to_json(report: &MergeReport) -> serde_json::Value {
    let commit = match &report.outcome {
        Some(MergeOutcome::Merged { commit }) => Some(commit),
        _ => None,
    };
    json!({
        "agent": report.record.agent,
        "branch": report.record.branch,
        "into": report.into,
        "merged": !report.is_unmerged(),
        "commit": commit,
        "reason": report.outcome.as_ref().filter(|_| report.is_unmerged()).map(MergeOutcome::to_string),
    })
}
