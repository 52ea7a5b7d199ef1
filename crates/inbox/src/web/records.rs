//! Requests that have ended, newest first.

use askup_protocol::{Call, Denial, Settled, Ticket, Timestamp};
use askup_text::visible;
use serde_json::{Value, json};

use super::Refusal;
use crate::view::{self, Body, Extent, Summary};
use crate::workspace::Workspace;

const REASON_COLUMNS: usize = 400;

pub(super) async fn search_history(
    workspace: &Workspace,
    query: String,
    cursor: Option<String>,
) -> Result<Value, Refusal> {
    let page = workspace.search_history(query, cursor).await?;
    Ok(
        json!({ "entries": page.entries.iter().map(|settled| describe_settled(settled)).collect::<Value>(), "next": page.next }),
    )
}

pub(super) async fn list_denials(workspace: &Workspace) -> Result<Value, Refusal> {
    let denials = workspace.approver().denials().await?;
    Ok(
        json!({ "entries": denials.iter().rev().map(|denial| describe_denial(denial)).collect::<Value>(), "next": null }),
    )
}

/// Returns the entry for `ticket` with its whole input, and the input that was allowed instead if it was edited.
pub(super) async fn find_entry(workspace: &Workspace, ticket: Ticket) -> Result<Value, Refusal> {
    let (mut entry, call, edited_input) =
        match workspace.approver().denials().await?.iter().find(|denial| denial.ticket == ticket) {
            Some(denial) => (describe_denial(denial), denial.call.clone(), None),
            None => {
                let settled = workspace.find_past_request(ticket).await?;
                let settled = settled.ok_or_else(|| Refusal(format!("The journal has no ended request {ticket}.")))?;
                let edited_input = settled.decision.as_ref().and_then(|decision| decision.updated_input.clone());
                (describe_settled(&settled), settled.call.clone(), edited_input)
            }
        };
    entry["directory"] = view::format_path(&call.cwd, None).into();
    entry["body"] = json!(Body::of(&call, &[], Extent::Full));
    entry["editedBody"] = json!(edited_input.map(|input| Body::of(&Call { input, ..call }, &[], Extent::Full)));
    Ok(entry)
}

fn describe_settled(settled: &Settled) -> Value {
    let decision = settled.decision.as_deref();
    let reason = decision.map_or("withdrawn by its worker", |decision| &decision.reason);
    let mut entry = describe_entry(settled.ticket, &settled.agent, &settled.call, reason, settled.at);
    entry["behavior"] = json!(decision.map(|decision| decision.behavior));
    entry["by"] = json!(decision.map(|decision| decision.by));
    entry["message"] = json!(decision.and_then(|decision| decision.message.as_deref()).map(askup_text::visible_lines));
    entry["edited"] = decision.is_some_and(|decision| decision.updated_input.is_some()).into();
    entry
}

fn describe_denial(denial: &Denial) -> Value {
    let mut entry = describe_entry(denial.ticket, &denial.agent, &denial.call, &denial.reason, denial.at);
    entry["behavior"] = "deny".into();
    entry["by"] = json!(denial.by);
    entry["overruled"] = denial.overruled.into();
    entry
}

fn describe_entry(ticket: Ticket, agent: &str, call: &Call, reason: &str, ended_at: Timestamp) -> Value {
    json!({
        "ticket": ticket,
        "agent": visible(agent),
        "summary": Summary::of(call),
        "reason": view::clip(reason, REASON_COLUMNS),
        "age": view::age(Timestamp::now().since(ended_at)),
    })
}

/// Makes every string in `value` safe to draw.
pub(super) fn make_safe(value: &mut Value) {
    match value {
        Value::String(text) => *text = visible(text).into(),
        Value::Array(items) => items.iter_mut().for_each(make_safe),
        Value::Object(fields) => fields.values_mut().for_each(make_safe),
        _ => {}
    }
}
