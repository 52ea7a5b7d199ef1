//! The table that closes a run.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use askup_inbox::view::count;
use askup_protocol::{AgentInfo, AgentState, Tally};
use askup_worktree::{WorktreeReport, WorktreeState};
use serde_json::json;

use super::agents::{self, format_dollars, get_usage};
use super::live::Live;
use crate::output::json_line;
use crate::worktree::summary::print_worktrees;

/// In a larger run, only the agents that need attention get a row.
const MOST_ROWS: usize = 100;

pub fn print_json(live: &Live, worktrees: &[WorktreeReport]) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for agent in live.agents.values() {
        let mut object = agents::to_json_with_output(agent);
        let is_shown = |report: &&WorktreeReport| !report.is_removed || report.state == WorktreeState::Merged;
        if let Some(report) = worktrees.iter().filter(is_shown).find(|report| report.agent == agent.name) {
            object["worktree"] = json!({
                "branch": report.branch,
                "path": report.path.to_string_lossy(),
                "diffstat": report.diffstat,
                "state": report.state,
                "into": report.into,
                "reason": report.unmerged_reason,
            });
        }
        json_line(&mut out, &object)?;
    }
    out.flush()
}

pub fn print(live: &Live, worktrees: &[WorktreeReport], elapsed: Duration) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let is_listed = |agent: &&Arc<AgentInfo>| live.agents.len() <= MOST_ROWS || agent.state != AgentState::Done;
    let listed = agents::tree(live.agents.values().filter(is_listed).cloned().collect());
    let rows: Vec<_> = listed.into_iter().map(|(name, agent)| row(name, &agent)).collect();
    if !rows.is_empty() {
        let heading = ["AGENT", "STATE", "TIME", "ALLOWED", "FORWARDED", "DENIED", "TOKENS", "COST", "NOTE"];
        writeln!(out)?;
        super::write_table(&mut out, heading, &rows)?;
    }
    writeln!(out, "\n{}", totals(live, elapsed))?;
    print_worktrees(&mut out, worktrees)?;
    out.flush()
}

fn row(name: String, agent: &AgentInfo) -> [String; 9] {
    let Tally { allowed, forwarded, denied } = agent.tally;
    let time = agent.started_at.zip(agent.ended_at).map(|(start, end)| time(end.since(start)));
    [
        name,
        agent.state.to_string(),
        time.unwrap_or_default(),
        allowed.to_string(),
        forwarded.to_string(),
        denied.to_string(),
        get_usage(agent)
            .map(|usage| format!("{} in, {} out", usage.input_tokens, usage.output_tokens))
            .unwrap_or_default(),
        get_usage(agent).and_then(|usage| usage.cost_micros).map(format_dollars).unwrap_or_default(),
        agents::remarks(agent).join("; "),
    ]
}

fn totals(live: &Live, elapsed: Duration) -> String {
    use AgentState::{Done, Failed, Lost, Skipped, Stopped};
    let all = || live.agents.values();
    let in_state = |state| (all().filter(|agent| agent.state == state).count(), state);
    let states = [Done, Failed, Stopped, Skipped, Lost].map(in_state).into_iter().filter(|(number, _)| *number > 0);
    let states: Vec<String> = states.map(|(number, state)| format!("{number} {state}")).collect();
    let sum = |part: fn(&Tally) -> u64| all().map(|agent| part(&agent.tally)).sum::<u64>();
    let cost = all().filter_map(|agent| get_usage(agent)?.cost_micros).reduce(u64::saturating_add);
    format!(
        "{} in {}: {}. Requests: {} allowed, {} denied, {} of them forwarded.{}",
        count(live.agents.len(), "agent"),
        time(elapsed),
        states.join(", "),
        sum(|tally| tally.allowed),
        sum(|tally| tally.denied),
        sum(|tally| tally.forwarded),
        cost.map(|cost| format!(" Cost: {}.", format_dollars(cost))).unwrap_or_default(),
    )
}

fn time(time: Duration) -> String {
    match time.as_secs() {
        ..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}
