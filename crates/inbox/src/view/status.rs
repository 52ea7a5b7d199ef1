//! What an agent is doing, or what it waits for.

use askup_protocol::{
    Activity, AgentInfo, AgentState, BudgetStatus, Mode, Pending, SandboxRefusal, Timestamp, ToolKind, Usage,
    WaitReason,
};
use serde::Serialize;

use super::{AgentKey, AgentRow, Agents, age, clip, count, format_path, join_lines};

const DETAIL_COLUMNS: usize = 300;

/// Ordered by how soon the person should look at the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Urgency {
    NeedsPerson,
    Problem,
    Active,
    Blocked,
    Done,
    Inactive,
}

/// An agent's state in safe text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct AgentStatus {
    /// A few words: "running", "waiting for a slot".
    pub label: String,
    /// The current call, the cause of a stall, or why it ended.
    pub detail: String,
    pub urgency: Urgency,
}

impl AgentStatus {
    /// `info` is `None` for a guest. `request` is the agent's most urgent pending request.
    pub fn new(info: Option<&AgentInfo>, request: Option<&Pending>) -> Self {
        let (label, detail, urgency) = match (info, request) {
            (_, Some(request)) => describe_request(request),
            (Some(info), None) if info.state.has_ended() => describe_end(info),
            (Some(info), None) => describe_activity(info),
            (None, None) => ("guest".into(), String::new(), Urgency::Inactive),
        };
        Self { label: clip(&label, DETAIL_COLUMNS), detail: clip(&detail, DETAIL_COLUMNS), urgency }
    }
}

fn describe_request(request: &Pending) -> (String, String, Urgency) {
    let detail = super::Summary::of(&request.call).to_string();
    match (&request.holder, request.call.kind()) {
        (Some(holder), _) => (format!("waiting for {holder}"), detail, Urgency::Blocked),
        (None, ToolKind::Merge) => ("waiting for review".into(), detail, Urgency::NeedsPerson),
        (None, ToolKind::Budget) => ("out of budget".into(), detail, Urgency::NeedsPerson),
        (None, _) => ("waiting for you".into(), detail, Urgency::NeedsPerson),
    }
}

fn describe_end(info: &AgentInfo) -> (String, String, Urgency) {
    let exit = info.exit.as_ref();
    let code = exit.and_then(|exit| exit.code).filter(|code| *code != 0).map(|code| format!("exit status {code}"));
    let refusal_count = info.progress.sandbox_refusals.len();
    let refusals = (refusal_count > 0).then(|| count(refusal_count, "sandbox refusal"));
    let causes: Vec<String> =
        [code, exit.and_then(|exit| exit.detail.clone()), refusals].into_iter().flatten().collect();
    let urgency = match info.state {
        AgentState::Failed | AgentState::Lost => Urgency::Problem,
        AgentState::Done if refusal_count > 0 => Urgency::Problem,
        AgentState::Done => Urgency::Done,
        _ => Urgency::Inactive,
    };
    (info.state.to_string(), join_lines(&causes.join(", ")), urgency)
}

fn describe_activity(info: &AgentInfo) -> (String, String, Urgency) {
    let blocked = |label: &str, reason: &WaitReason| (label.into(), format!("waiting for {reason}"), Urgency::Blocked);
    match (info.state, &info.waiting_for, &info.progress.activity) {
        (AgentState::Stopping, ..) | (AgentState::Queued, None, _) => {
            (info.state.to_string(), String::new(), Urgency::Blocked)
        }
        (_, _, Some(Activity::Stalled { cause, detail })) => (cause.to_string(), detail.clone(), Urgency::Problem),
        (_, _, Some(activity @ (Activity::SettingUp | Activity::Verifying | Activity::Merging))) => {
            (activity.to_string(), String::new(), Urgency::Active)
        }
        (_, _, Some(Activity::Idle)) => ("idle".into(), "waiting for a follow-up".into(), Urgency::Blocked),
        (_, Some(reason @ WaitReason::Lease { .. }), _) => blocked("waiting for a slot", reason),
        (_, Some(reason @ (WaitReason::Deciders { .. } | WaitReason::Answer { .. })), _) => {
            blocked("waiting for a verdict", reason)
        }
        (_, Some(reason), _) => (format!("waiting for {reason}"), String::new(), Urgency::Blocked),
        (_, None, Some(call @ Activity::Call { .. })) => ("running".into(), call.to_string(), Urgency::Active),
        (_, None, _) => ("running".into(), String::new(), Urgency::Active),
    }
}

/// Spending, against a budget if there is one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Spending {
    /// "12k of 500k tokens · $0.31".
    pub text: String,
    /// How much of the tighter limit is spent.
    pub percent: Option<u64>,
}

impl Spending {
    pub fn of_budget(status: &BudgetStatus) -> Self {
        let BudgetStatus { limit, spent_tokens, spent_cost_micros } = *status;
        let format_pair = |spent: u64, limit: Option<u64>, format: fn(u64) -> String| match limit {
            Some(limit) => format!("{} of {}", format(spent), format(limit)),
            None => format(spent),
        };
        let mut text = format!("{} tokens", format_pair(spent_tokens, limit.max_tokens, format_tokens));
        if spent_cost_micros > 0 || limit.max_cost_micros.is_some() {
            let format_cost = |micros: u64| match micros {
                1..10_000 => "<$0.01".into(),
                _ => format!("${:.2}", micros as f64 / 1e6),
            };
            text += &format!(" · {}", format_pair(spent_cost_micros, limit.max_cost_micros, format_cost));
        }
        let get_percent = |spent: u64, limit: Option<u64>| spent.saturating_mul(100).checked_div(limit?);
        let percent =
            get_percent(spent_tokens, limit.max_tokens).max(get_percent(spent_cost_micros, limit.max_cost_micros));
        Self { text, percent }
    }

    fn of_usage(usage: Usage) -> Self {
        let spent_tokens = usage.input_tokens.saturating_add(usage.output_tokens);
        let spent_cost_micros = usage.cost_micros.unwrap_or(0);
        Self::of_budget(&BudgetStatus { spent_tokens, spent_cost_micros, ..BudgetStatus::default() })
    }
}

pub(super) fn format_tokens(token_count: u64) -> String {
    match token_count {
        ..10_000 => token_count.to_string(),
        10_000..1_000_000 => format!("{}k", token_count / 1000),
        _ => format!("{:.1}M", token_count as f64 / 1e6),
    }
}

/// An agent as every front end describes it. Every text is safe to draw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentCard {
    pub key: AgentKey,
    pub name: String,
    pub depth: usize,
    pub waiting_count: usize,
    pub status: AgentStatus,
    /// `None` for a guest.
    pub mode: Option<Mode>,
    /// The time since a running agent last did anything.
    pub idle_time: Option<String>,
    pub spending: Option<Spending>,
    /// Labels and values: its run, task, directory and so on.
    pub facts: Vec<(&'static str, String)>,
    /// What its sandbox refused.
    pub sandbox_refusals: Vec<String>,
    pub has_ended: bool,
    /// It or one of its descendants has not ended.
    pub can_stop: bool,
    /// It reads messages now, or is a vendor's agent that one resumes.
    pub accepts_messages: bool,
    /// It is a vendor's agent, which can be interrupted and resumed.
    pub is_conversation: bool,
}

impl AgentCard {
    pub fn new(row: &AgentRow, agents: &Agents, now: Timestamp) -> Self {
        let info = agents.get_by_key(&row.key);
        let has_ended = info.is_some_and(|info| info.state.has_ended());
        let is_conversation = info.is_some_and(|info| !matches!(info.kind.as_str(), "command" | "sdk"));
        let last_activity_at = info.filter(|_| !has_ended).and_then(|info| info.progress.last_activity_at);
        Self {
            key: row.key.clone(),
            name: row.name.clone(),
            depth: row.depth,
            waiting_count: agents.waiting(&row.key),
            status: agents.get_status(&row.key),
            mode: info.map(|info| info.mode),
            idle_time: last_activity_at.map(|time| age(now.since(time))),
            spending: info.and_then(|info| {
                info.budget.as_ref().map(Spending::of_budget).or_else(|| info.progress.usage.map(Spending::of_usage))
            }),
            facts: info.map(|info| list_facts(info, now)).unwrap_or_default(),
            sandbox_refusals: info
                .iter()
                .flat_map(|info| &info.progress.sandbox_refusals)
                .map(describe_refusal)
                .collect(),
            has_ended,
            can_stop: info.is_some_and(|info| agents.has_live_subtree(info.id)),
            accepts_messages: info.is_some() && (is_conversation || !has_ended),
            is_conversation,
        }
    }
}

/// Tells a run from other runs of the same swarm file: "swarm.toml · run 7 · started 3m ago".
pub fn describe_run(info: &AgentInfo, now: Timestamp) -> String {
    let in_project =
        info.project.to_str().and_then(|project| info.run_name.strip_prefix(project)?.strip_prefix(['/', ':']));
    let name = clip(in_project.unwrap_or(&info.run_name).trim(), 80);
    let run = format!("run {} · started {} ago", info.run, age(now.since(info.run_started_at)));
    if name.is_empty() { run } else { format!("{name} · {run}") }
}

fn list_facts(info: &AgentInfo, now: Timestamp) -> Vec<(&'static str, String)> {
    let mut kind = format!("{}, in {} mode", info.kind, info.mode);
    kind.extend(info.sandbox.then_some(", sandboxed"));
    kind.extend(info.pid.filter(|_| !info.state.has_ended()).map(|pid| format!(", process {pid}")));
    let mut facts = Vec::from_iter(info.prompt.as_deref().map(|prompt| ("Task", join_lines(prompt))));
    facts.extend([
        ("Kind", kind),
        ("Run", describe_run(info, now)),
        ("In", format_path(&info.dir, info.host.as_deref())),
    ]);
    if info.state.has_ended() {
        // No event reports a change in the tally, so it is right only at the end.
        let tally = info.tally;
        facts.push(("Calls", format!("{} allowed, {} denied, {} asked", tally.allowed, tally.denied, tally.forwarded)));
    }
    facts.into_iter().map(|(label, value)| (label, clip(&value, DETAIL_COLUMNS))).collect()
}

pub fn describe_refusal(refusal: &SandboxRefusal) -> String {
    match refusal {
        SandboxRefusal::Path(path) => {
            format!("The sandbox refused the path {}", clip(path, DETAIL_COLUMNS))
        }
        SandboxRefusal::Host(host) => {
            format!("The sandbox refused the host {}", clip(host, DETAIL_COLUMNS))
        }
    }
}
