//! `askup agents`: draws the tree.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use askup_client::Approver;
use askup_inbox::view::{AgentKey, Inbox, age};
use askup_protocol::{
    Activity, AgentInfo, AgentState, BudgetStatus, Event, RunId, Snapshot, StateDir, Timestamp, Usage,
};
use askup_runner::Checkpoint;
use askup_text::{excerpt, visible};
use serde_json::{Value, json};

use crate::output::json_line;

const ACTIVITY_COLUMNS: usize = 60;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup agents
  askup agents --json | jq -r 'select(.state == \"failed\").name'")]
pub struct Agents {
    /// Print one JSON object for each agent
    #[arg(long)]
    json: bool,
}

impl Agents {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let agents = crate::block_on(async { Ok(Approver::connect().await?.agents().await?) })?;
        let mut out = BufWriter::new(io::stdout().lock());
        if self.json {
            agents.iter().try_for_each(|agent| json_line(&mut out, &to_json(agent)))?;
        } else if agents.is_empty() {
            crate::output::say("there are no agents");
        } else {
            let agents = tree(agents);
            let heading =
                ["AGENT", "STATE", "MODE", "RUN", "PID", "TIME", "IDLE", "TOKENS", "COST", "ACTIVITY", "NOTE"];
            let rows: Vec<_> = agents.iter().map(|(name, agent)| format_row(name, agent)).collect();
            super::write_table(&mut out, heading, &rows)?;
            let format_command =
                |(_, agent): &(_, Arc<AgentInfo>)| Some(format!("{}: {}", agent.name, load_open_command(agent)?));
            let commands: Vec<_> = agents.iter().filter_map(format_command).collect();
            if !commands.is_empty() {
                writeln!(out, "\nTo open a conversation in the vendor's own interface:")?;
                commands.iter().try_for_each(|command| writeln!(out, "  {}", visible(command)))?;
            }
        }
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}

fn format_row(name: &str, agent: &AgentInfo) -> [String; 11] {
    let usage = get_usage(agent);
    let activity = agent.progress.activity.as_ref().map(|activity| match activity {
        Activity::Stalled { detail, .. } => excerpt(detail, ACTIVITY_COLUMNS),
        activity => excerpt(&activity.to_string(), ACTIVITY_COLUMNS),
    });
    [
        Some(name.into()),
        Some(format_state(agent)),
        Some(agent.mode.to_string()),
        Some(agent.run.to_string()),
        agent.pid.filter(|_| !agent.state.has_ended()).map(|pid| pid.to_string()),
        agent.started_at.map(|start| age(agent.ended_at.unwrap_or_else(Timestamp::now).since(start))),
        get_idle_time(agent).map(age),
        usage.map(|usage| usage.input_tokens.saturating_add(usage.output_tokens).to_string()),
        usage.and_then(|usage| usage.cost_micros).map(format_dollars),
        activity,
        Some(remarks(agent).join("; ")),
    ]
    .map(Option::unwrap_or_default)
}

/// An agent that is shown as `running` has a process id and is not stalled.
fn format_state(agent: &AgentInfo) -> String {
    match (agent.state, &agent.progress.activity) {
        (AgentState::Running, _) if agent.pid.is_none() => "starting".into(),
        (AgentState::Running, Some(Activity::Stalled { cause, .. })) => cause.to_string(),
        (state, _) => state.to_string(),
    }
}

fn get_idle_time(agent: &AgentInfo) -> Option<Duration> {
    agent.progress.last_activity_at.filter(|_| !agent.state.has_ended()).map(|at| Timestamp::now().since(at))
}

/// Returns the usage over all of the agent's runners.
pub(super) fn get_usage(agent: &AgentInfo) -> Option<Usage> {
    agent.progress.usage.or_else(|| agent.exit.as_ref()?.usage)
}

pub(super) fn format_dollars(micros: u64) -> String {
    format!("${:.*}", if micros < 100_000 { 4 } else { 2 }, micros as f64 / 1e6)
}

fn load_open_command(agent: &AgentInfo) -> Option<String> {
    agent.progress.conversation_id.as_ref()?;
    let checkpoint = Checkpoint::load(&StateDir::from_env().ok()?, agent.run, &agent.name)?;
    checkpoint.open_command.filter(|_| checkpoint.id == agent.id)
}

/// Returns the latest of `agents` that is called `name`, considering only `run` if that is set.
pub(super) fn find_latest(agents: Vec<Arc<AgentInfo>>, name: &str, run: Option<RunId>) -> Option<Arc<AgentInfo>> {
    let candidates = agents.into_iter().filter(|agent| agent.name == name && run.is_none_or(|run| run == agent.run));
    candidates.max_by_key(|agent| agent.id)
}

/// Each agent followed by its descendants, with its name on the branch that leads to it.
pub(super) fn tree(agents: Vec<Arc<AgentInfo>>) -> Vec<(String, Arc<AgentInfo>)> {
    let mut view = Inbox::default();
    view.apply(Event::Snapshot(Snapshot { agents, ..Snapshot::default() }));
    let mut trunks: Vec<&str> = Vec::new();
    let rows = view.agents().rows().iter().filter_map(|row| {
        let AgentKey::Launched(id) = row.key else { return None };
        let (branch, trunk) = match (row.depth, row.last) {
            (0, _) => ("", ""),
            (_, true) => ("└─ ", "   "),
            (_, false) => ("├─ ", "│  "),
        };
        trunks.truncate(row.depth);
        let name = format!("{}{branch}{}", trunks.concat(), row.name);
        trunks.push(trunk);
        Some((name, Arc::clone(view.agents().get(id)?)))
    });
    rows.collect()
}

/// What it waits for or why it ended, as safe text.
pub(super) fn remarks(agent: &AgentInfo) -> Vec<String> {
    let exit = agent.exit.as_ref();
    let status = exit.and_then(|exit| exit.code).filter(|code| *code != 0).map(|code| format!("status {code}"));
    let refusals: Vec<_> = agent.progress.sandbox_refusals.iter().map(ToString::to_string).collect();
    let remarks = [
        agent.waiting_for.as_ref().map(|what| format!("waiting for {what}")),
        exit.and_then(|exit| exit.detail.clone()).or(status),
        (agent.restarts > 0).then(|| askup_inbox::view::count(agent.restarts as usize, "restart")),
        (!refusals.is_empty()).then(|| format!("the sandbox refused {}", refusals.join(", "))),
        (agent.sandbox && refusals.is_empty()).then(|| "sandboxed".into()),
    ];
    remarks.into_iter().flatten().map(|remark| excerpt(&remark, 200)).collect()
}

pub(super) fn to_json(agent: &AgentInfo) -> Value {
    let exit = agent.exit.as_ref();
    let usage = get_usage(agent).map(|usage| {
        json!({
            "inputTokens": usage.input_tokens,
            "outputTokens": usage.output_tokens,
            "cachedTokens": usage.cached_tokens,
            "costUsd": usage.cost_micros.map(|micros| micros as f64 / 1e6),
        })
    });
    let format_budget = |BudgetStatus { limit, spent_tokens, spent_cost_micros }| {
        json!({
            "maxTokens": limit.max_tokens,
            "maxCostUsd": limit.max_cost_micros.map(|micros| micros as f64 / 1e6),
            "spentTokens": spent_tokens,
            "spentCostUsd": spent_cost_micros as f64 / 1e6,
        })
    };
    let progress = &agent.progress;
    let current_call = match &progress.activity {
        Some(Activity::Call { tool, summary }) => json!({ "tool": tool, "summary": summary }),
        _ => Value::Null,
    };
    json!({
        "name": agent.name,
        "parent": agent.parent_name,
        "mode": agent.mode,
        "state": format_state(agent),
        "pid": agent.pid,
        "id": agent.id,
        "run": agent.run,
        "host": agent.host,
        "kind": agent.kind,
        "dir": agent.dir.to_string_lossy(),
        "sandbox": agent.sandbox,
        "mayApprove": agent.may_approve,
        "waitingFor": agent.waiting_for.as_ref().map(ToString::to_string),
        "restarts": agent.restarts,
        "allowed": agent.tally.allowed,
        "forwarded": agent.tally.forwarded,
        "denied": agent.tally.denied,
        "startedAt": agent.started_at,
        "endedAt": agent.ended_at,
        "code": exit.and_then(|exit| exit.code),
        "detail": exit.and_then(|exit| exit.detail.as_ref()),
        "usage": usage,
        "activity": progress.activity.as_ref().map(ToString::to_string),
        "currentCall": current_call,
        "idleMs": get_idle_time(agent).map(|time| time.as_millis() as u64),
        "budget": agent.budget.map(format_budget),
        "runBudget": agent.run_budget.map(format_budget),
        "branch": progress.branch,
        "conversationId": progress.conversation_id,
        "openCommand": load_open_command(agent),
        "sandboxRefusals": Vec::from_iter(progress.sandbox_refusals.iter().map(ToString::to_string)),
    })
}

/// The same, with the agent's final answer or the end of its output.
pub(super) fn to_json_with_output(agent: &AgentInfo) -> Value {
    let mut object = to_json(agent);
    object["output"] = agent.exit.as_ref().map(|exit| exit.output.as_str()).into();
    object
}
