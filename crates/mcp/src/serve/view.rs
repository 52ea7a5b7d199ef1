//! What the model is shown of agents, requests and answers.

use std::sync::Arc;

use askup_client::{AgentInfo, Outcome, Pending};
use serde_json::{Value, json};

/// Requests in one list, and the bytes of each one's input, so that a list fits a model's context.
const LISTED: usize = 100;
const INPUT_BYTES: usize = 4000;

pub fn agent(agent: &AgentInfo, with_output: bool) -> Value {
    let exit = agent.exit.as_ref();
    without_nulls(json!({
        "name": agent.name,
        "parent": agent.parent_name,
        "kind": agent.kind,
        "state": agent.state,
        "activity": agent.progress.activity.as_ref().map(ToString::to_string),
        "tokens": agent.progress.usage.map(|usage| usage.input_tokens.saturating_add(usage.output_tokens)),
        "cost_usd": agent.progress.usage.and_then(|usage| usage.cost_micros).map(|micros| micros as f64 / 1e6),
        "waiting_for": agent.waiting_for.as_ref().map(ToString::to_string),
        "exit_code": exit.and_then(|exit| exit.code),
        "detail": exit.and_then(|exit| exit.detail.as_ref()),
        "output": exit.filter(|_| with_output).map(|exit| askup_text::redact(&exit.output)),
    }))
}

/// The object `{"requests"}`, which also counts those that it leaves out. The lead's own come first.
pub fn requests(mut requests: Vec<Arc<Pending>>, lead: &str, uncut: bool) -> Value {
    requests.sort_by_key(|request| request.holder.as_deref() != Some(lead));
    let describe = |request: &Arc<Pending>| {
        let input = askup_text::redact_json(request.call.input.as_str());
        let start = (!uncut && input.len() > INPUT_BYTES).then(|| &input[..input.floor_char_boundary(INPUT_BYTES)]);
        without_nulls(json!({
            "ticket": request.ticket,
            "agent": request.agent,
            "tool": request.call.tool,
            "input": start.is_none().then(|| serde_json::from_str::<Value>(&input).ok()),
            "start_of_long_input": start,
            "cwd": request.call.cwd.to_string_lossy(),
            "group": request.group,
            "reason": askup_text::redact(&request.reason),
            "holder": request.holder.as_deref().unwrap_or("person"),
        }))
    };
    let listed = Vec::from_iter(requests.iter().take(LISTED).map(describe));
    without_nulls(
        json!({ "requests": listed, "more_requests": requests.len().checked_sub(LISTED).filter(|more| *more > 0) }),
    )
}

pub fn outcome(outcome: &Outcome) -> Value {
    let lost = outcome.lost.iter().map(|(ticket, loss)| json!({ "ticket": ticket, "why": loss.to_string() }));
    json!({ "done": outcome.won, "not_done": Vec::from_iter(lost) })
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    object
}
