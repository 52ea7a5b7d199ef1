//! A request as the pieces of a chat message. All that a worker wrote is redacted, and goes in code pieces.

use std::collections::BTreeSet;
use std::sync::Arc;

use askup_protocol::{AgentInfo, Call, Pending, Ruling};
use askup_text::{conceal, conceal_json, visible};
use serde::{Deserialize, Serialize};

use super::service::Piece;
use crate::view::{self, Body, Extent, Form, Summary};

const ELSEWHERE: &str = "It can be approved only in askup inbox or askup web.";
const NAMED_AGENTS: usize = 6;
const NAMED_PARTS: usize = 4;
const NAMED_REFUSALS: usize = 5;
const NAME_BYTES: usize = 48;
const REMARK_BYTES: usize = 300;
/// The most that the names and counts of later requests can add to a message.
pub(super) const NAMES_ROOM: usize = NAMED_AGENTS * (NAME_BYTES + 3) + 30;

/// What a message says about its group's call. It never changes once it is posted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Subject {
    pub pieces: Vec<Piece>,
    /// It shows the whole call, and a plain yes answers it.
    pub approvable: bool,
    /// The rules that it offers.
    pub rules: Vec<String>,
}

/// Redacted, safe text, cut by bytes and not columns, since bytes bound what a service counts.
pub(super) fn brief(text: &str, bytes: usize) -> String {
    let text = visible(&conceal(text)).into_owned();
    if text.len() <= bytes { text } else { format!("{}…", &text[..text.floor_char_boundary(bytes)]) }
}

/// `call` without its secrets. Should that fail, nothing of the input is left.
fn redacted(call: &Call) -> Option<Call> {
    let input = conceal_json(call.input.as_str()).parse().ok()?;
    Some(Call::new(conceal(&call.tool), input, &call.cwd))
}

/// The call on one redacted line.
pub(super) fn summary(call: &Call) -> String {
    redacted(call).map_or_else(|| brief(&call.tool, NAME_BYTES), |call| Summary::of(&call).to_string())
}

impl Subject {
    /// The whole call, if it `fits`, and else one line of it that cannot be approved.
    pub fn of(request: &Pending, fits: impl Fn(&Self) -> bool) -> Self {
        if matches!(Form::of(&request.call), Some(Form::Questions { .. })) {
            return Self::abridged(request, "It asks questions.");
        }
        let too_long = || Self::abridged(request, "Too long to show whole.");
        Self::whole(request).filter(fits).unwrap_or_else(too_long)
    }

    fn abridged(request: &Pending, why: &str) -> Self {
        let pieces = vec![
            Piece::Block(brief(&summary(&request.call), REMARK_BYTES)),
            Piece::Plain(format!("\n{why} {ELSEWHERE}")),
        ];
        Self { pieces, approvable: false, rules: Vec::new() }
    }

    fn whole(request: &Pending) -> Option<Self> {
        let call = redacted(&request.call)?;
        let body = Some(Body::of(&call, &[], Extent::Preview)).filter(|body| !body.cut)?;
        let mut pieces =
            vec![Piece::Code(visible(&call.tool).into()), Piece::Plain("\n".into()), Piece::Block(body.plain())];
        // The person could not tell what the mark stands for. The reason and the rules may quote it, so they stay out.
        if call.input != request.call.input || call.tool != request.call.tool {
            pieces.push(Piece::Plain(format!("\nSecrets are hidden here. {ELSEWHERE}")));
            return Some(Self { pieces, approvable: false, rules: Vec::new() });
        }
        let mut line = |label: &str, text| pieces.extend([Piece::Plain(format!("\n{label} ")), Piece::Code(text)]);
        if let Some(command) = call.input.text("command").filter(|_| request.parts.len() > 1) {
            let open = request.parts.iter().filter(|part| part.ruling != Ruling::Allow);
            for part in open.filter_map(|part| command.get(part.span.clone())).take(NAMED_PARTS) {
                line("Needs permission:", brief(part, REMARK_BYTES));
            }
        }
        for warning in view::list_host_warnings(request) {
            line("⚠", brief(&warning, usize::MAX));
        }
        line("Why:", brief(&request.reason, REMARK_BYTES));
        let rules = Some(request.suggestions.clone()).filter(|rules| rules.iter().all(|rule| conceal(rule) == **rule));
        let rules = rules.unwrap_or_default();
        for rule in &rules {
            line("Always, for this run:", visible(rule).into());
        }
        Some(Self { pieces, approvable: true, rules })
    }
}

/// Who asks, and every directory that the call would run in.
pub(super) fn heading(requests: &[&Arc<Pending>], whole: bool) -> Vec<Piece> {
    let agents: BTreeSet<_> = requests.iter().map(|request| request.agent.as_str()).collect();
    let named: Vec<_> = agents.iter().take(NAMED_AGENTS).map(|name| brief(name, NAME_BYTES)).collect();
    let mut pieces = vec![
        Piece::Strong(view::count(requests.len(), "request")),
        Piece::Plain(" from ".into()),
        Piece::Code(named.join(", ")),
    ];
    if agents.len() > named.len() {
        pieces.push(Piece::Plain(format!(" and {} more", agents.len() - named.len())));
    }
    for directory in requests.iter().map(|request| view::directory(request)).collect::<BTreeSet<_>>() {
        let directory = brief(&directory, if whole { usize::MAX } else { REMARK_BYTES });
        pieces.extend([Piece::Plain("\nin ".into()), Piece::Code(directory)]);
    }
    pieces.push(Piece::Plain("\n\n".into()));
    pieces
}

/// Returns a line that warns of `text`.
pub(super) fn format_warning(text: &str) -> [Piece; 2] {
    ["\n⚠ ".into(), Piece::Code(brief(text, REMARK_BYTES))]
}

/// Returns the first few paths and hosts that the sandbox refused `agent`.
pub(super) fn list_refusals(agent: &AgentInfo) -> impl Iterator<Item = String> {
    agent.progress.sandbox_refusals.iter().take(NAMED_REFUSALS).map(view::describe_refusal)
}

pub(super) fn describe_ended_agent(agent: &AgentInfo) -> Vec<Piece> {
    let heading = [Piece::Code(brief(&agent.name, NAME_BYTES)), Piece::Plain(format!(" has ended: {}", agent.state))];
    heading.into_iter().chain(list_refusals(agent).flat_map(|text| format_warning(&text))).collect()
}
