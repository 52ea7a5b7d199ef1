//! The cards of the requests that askup itself posts, and the warnings about what leaves the sandbox.

use askup_protocol::{BudgetCall, BudgetUnit, MergeCall, NetworkCall, Pending, ToolCall};

use super::status::format_tokens;
use super::{Extent, LineKind, clip, count};

const PREVIEW_FILES: usize = 100;
const PREVIEW_SUMMARY_LINES: usize = 12;
const PREVIEW_SUMMARY_BYTES: usize = 1000;
const WARNING_COLUMNS: usize = 600;

/// Returns the lines of the card for `tool_call`, not yet made safe, or `None` if it is no reserved call.
pub(super) fn describe_call(tool_call: &ToolCall, extent: Extent) -> Option<Vec<(LineKind, String)>> {
    Some(match tool_call {
        ToolCall::Network(network) => describe_network(network),
        ToolCall::Merge(merge) => describe_merge(merge, extent),
        ToolCall::Budget(budget) => vec![
            (LineKind::Heading, describe_budget(budget)),
            (LineKind::Note, "Allowing grants the declared budget once more.".into()),
            (LineKind::Note, "Denying stops the agent, and keeps its work.".into()),
        ],
        _ => return None,
    })
}

fn describe_network(NetworkCall { host, port, private_address, .. }: &NetworkCall) -> Vec<(LineKind, String)> {
    let mut lines = vec![(LineKind::Heading, format!("Connect to {host}, port {port}"))];
    if *private_address {
        lines.push((LineKind::Warning, "It is an address on this machine or its private network.".into()));
    }
    lines.push((LineKind::Note, "An allow lets the agent exchange any data with this host until it ends.".into()));
    lines
}

fn describe_merge(merge: &MergeCall, extent: Extent) -> Vec<(LineKind, String)> {
    let limit = |preview_limit| if extent == Extent::Full { usize::MAX } else { preview_limit };
    let commit = &merge.commit[..merge.commit.floor_char_boundary(10)];
    let mut lines = vec![(LineKind::Heading, format!("Merge {} at {commit} into {}", merge.branch, merge.into))];
    match &merge.verify {
        Some(verify) if verify.passed => lines.push((LineKind::Passed, format!("verify passed: {}", verify.command))),
        Some(verify) => {
            lines.push((LineKind::Warning, format!("verify failed: {}", verify.command)));
            lines.push((LineKind::Text, verify.output.trim_end().into()));
        }
        None => lines.push((LineKind::Note, "No verify command has checked it.".into())),
    }
    if !merge.ignored_files.is_empty() {
        let files = clip(&merge.ignored_files.join(", "), limit(WARNING_COLUMNS));
        lines.push((LineKind::Note, format!("Ignored files that are removed with its worktree: {files}")));
    }

    lines.push((LineKind::Diffstat, format_diffstat(merge)));
    let files: Vec<String> = if merge.diffstat.is_empty() {
        merge.files.clone()
    } else {
        merge.diffstat.iter().map(|file| format!("{}  +{} −{}", file.path, file.insertions, file.deletions)).collect()
    };
    lines
        .extend(files.iter().take(limit(PREVIEW_FILES)).map(|file| (LineKind::Kept, askup_text::visible(file).into())));
    if files.len() > limit(PREVIEW_FILES) {
        lines.push((LineKind::Cut, format!("and {} more", files.len() - PREVIEW_FILES)));
    }

    if let Some(summary) = merge.summary.as_deref().map(str::trim).filter(|summary| !summary.is_empty()) {
        let start = &summary[..summary.floor_char_boundary(limit(PREVIEW_SUMMARY_BYTES))];
        let mut text: String = start.split_inclusive('\n').take(limit(PREVIEW_SUMMARY_LINES)).collect();
        if text.len() < summary.len() {
            text.push('…');
        }
        lines.extend([(LineKind::Note, "The agent's own summary:".into()), (LineKind::Text, text)]);
    }
    lines
}

/// "3 files, +10 −2".
pub(super) fn format_diffstat(merge: &MergeCall) -> String {
    if merge.diffstat.is_empty() {
        return count(merge.files.len(), "file");
    }
    let insertions: u64 = merge.diffstat.iter().map(|file| file.insertions).sum();
    let deletions: u64 = merge.diffstat.iter().map(|file| file.deletions).sum();
    format!("{}, +{insertions} −{deletions}", count(merge.diffstat.len(), "file"))
}

pub(super) fn describe_budget(BudgetCall { scope, unit, spent, limit }: &BudgetCall) -> String {
    match unit {
        BudgetUnit::Tokens => {
            format!("{scope} has spent {} of {} tokens", format_tokens(*spent as u64), format_tokens(*limit as u64))
        }
        BudgetUnit::Usd => format!("{scope} has spent ${spent:.2} of ${limit:.2}"),
    }
}

/// Returns, as safe text, what an allow for `request` would permit outside the agent's sandbox.
pub fn list_host_warnings(request: &Pending) -> Vec<String> {
    let access = &request.host_access;
    let commands = access.commands.iter().filter(|_| !access.whole_line);
    let warnings = (access.whole_line.then(|| "The whole line will run outside the sandbox".to_owned()).into_iter())
        .chain(commands.map(|command| format!("Will run outside the sandbox: {}", command.text)))
        .chain(access.hosts.iter().map(|host| format!("Also lets the agent connect to {host}")));
    warnings.map(|warning| clip(&warning, WARNING_COLUMNS)).collect()
}

/// Returns a warning for each of `others` that changes some of the files that `merge` does.
pub(super) fn list_overlaps<'a>(merge: &MergeCall, others: impl Iterator<Item = &'a MergeCall>) -> Vec<String> {
    let files: std::collections::HashSet<&String> = merge.files.iter().collect();
    let others = others.filter(|other| other.repository == merge.repository && other.branch != merge.branch);
    let describe_overlap = |other: &MergeCall| {
        let shared: Vec<&str> = other.files.iter().filter(|file| files.contains(file)).map(String::as_str).collect();
        let warning = format!("{} also waits, and also changes {}", other.branch, shared.join(", "));
        (!shared.is_empty()).then(|| clip(&warning, WARNING_COLUMNS))
    };
    others.filter_map(describe_overlap).collect()
}
