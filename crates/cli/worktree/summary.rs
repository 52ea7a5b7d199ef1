//! The end of a run's summary: what was merged, what was not and why, and the next command.

use std::io::{self, Write};

use askup_text::visible;
use askup_worktree::{WorktreeReport, WorktreeState};

const MAX_NAMED_AGENTS: usize = 8;

pub fn print_worktrees(out: &mut impl Write, reports: &[WorktreeReport]) -> io::Result<()> {
    let select = |state| reports.iter().filter(move |report| report.state == state);
    let mut lines = Vec::new();
    let mut targets: Vec<_> = select(WorktreeState::Merged).map(|report| &report.into).collect();
    targets.sort();
    targets.dedup();
    for into in targets {
        let names = join_names(select(WorktreeState::Merged).filter(|report| report.into == *into), ", ");
        lines.push(format!("Merged into {}: {names}", into.as_deref().unwrap_or("HEAD")));
    }
    let kept: Vec<_> =
        reports.iter().filter(|report| !report.is_removed && report.state != WorktreeState::Merged).collect();
    lines.extend((!kept.is_empty()).then(|| "Not merged:".into()));
    for report in &kept {
        lines.push(format!("  {}: branch {}: {}", report.agent, report.branch, report.diffstat));
        let reason = report.unmerged_reason.as_deref().and_then(|reason| reason.lines().next());
        lines.extend(reason.map(|reason| format!("    {}", reason.trim_end_matches(':'))));
        lines.push(format!("    {}", report.path.display()));
    }
    lines.extend(choose_next_command(reports, &kept).map(|command| format!("Next: {command}")));
    if !lines.is_empty() {
        writeln!(out)?;
    }
    lines.iter().try_for_each(|line| writeln!(out, "{}", visible(line)))
}

fn choose_next_command(reports: &[WorktreeReport], kept: &[&WorktreeReport]) -> Option<String> {
    let unmerged = || kept.iter().copied().filter(|report| report.state == WorktreeState::Unmerged);
    let has_winner = reports.iter().any(|report| report.is_attempt && report.state == WorktreeState::Merged);
    Some(if kept.is_empty() {
        return None;
    } else if unmerged().next().is_none() {
        "askup worktrees --clean".into()
    } else if has_winner && unmerged().all(|report| report.is_attempt) {
        format!("askup discard {}", join_names(unmerged(), " "))
    } else if unmerged().any(|report| report.is_attempt || report.unmerged_reason.is_some()) {
        format!("askup diff {}", join_names(unmerged(), " "))
    } else if unmerged().count() > MAX_NAMED_AGENTS {
        "askup merge --all".into()
    } else {
        format!("askup merge {}", join_names(unmerged(), " "))
    })
}

fn join_names<'a>(reports: impl Iterator<Item = &'a WorktreeReport>, separator: &str) -> String {
    reports.map(|report| report.agent.as_str()).collect::<Vec<_>>().join(separator)
}
