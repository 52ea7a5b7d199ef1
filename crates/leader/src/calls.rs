//! The calls that the leader makes up or treats specially, so that the machine needs no tool's name.

use std::path::Path;

use askup_protocol::{
    AgentSpec, BudgetCall, BudgetUnit, Call, Code, Fault, Input, Launch, Purpose, RuleSet, ToolCall, ToolKind, Turn,
};
use serde_json::json;

/// Refuses a call whose tool does not fit the purpose of its post. No worker can forge one of askup's own requests.
pub(crate) fn check_purpose(purpose: &Purpose, call: &Call) -> Result<(), Fault> {
    let message = match (purpose, call.kind()) {
        (Purpose::OnBehalf(..), ToolKind::Network | ToolKind::Merge) | (Purpose::Authorize { .. }, ToolKind::Merge) => {
            return Ok(());
        }
        (Purpose::OnBehalf(..), _) => "only a Network or Merge call can be posted on behalf of an agent".into(),
        (Purpose::Authorize { .. }, _) => "only a Merge call can be authorized directly".into(),
        (_, kind) if kind.is_reserved() => {
            format!("the tool name {} is reserved for askup's own requests; give the tool another name", call.tool)
        }
        _ => return Ok(()),
    };
    Err(Fault::new(Code::Invalid, message))
}

/// Returns whether the call comes after its agent's work, so that the agent holds no slot and may have ended.
pub(crate) fn follows_work(call: &Call) -> bool {
    call.kind() == ToolKind::Merge
}

/// Returns a spawn as a use of `Agent`, showing all that the child would be given.
pub(crate) fn describe_spawn(spec: &AgentSpec, cwd: &Path) -> Call {
    let list_rules = |select: fn(&RuleSet) -> &Vec<String>| -> Vec<&String> {
        spec.layers.iter().flat_map(|layer| select(&layer.rules)).collect()
    };
    let mut input = json!({
        "subagent_type": spec.agent_type.as_ref().unwrap_or(&spec.name),
        "name": spec.name,
        "kind": if let Launch::Vendor { kind, .. } = &spec.launch { Some(kind) } else { None },
        "command": spec.command_line(),
        "prompt": spec.prompt,
        "cwd": spec.dir.to_string_lossy(),
        "mode": spec.mode,
        "allow": list_rules(|rules| &rules.allow),
        "ask": list_rules(|rules| &rules.ask),
        "deny": list_rules(|rules| &rules.deny),
        "may_approve": spec.may_approve,
        "sandbox": spec.sandbox.then_some(true),
    });
    if let Some(fields) = input.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()));
    }
    Call::new("Agent", input.into(), cwd)
}

/// Returns a prompt that an agent wrote as that agent's call, so that the classifier does not take it for the person's.
pub(crate) fn describe_delegation(prompt: &str) -> Turn {
    Turn::Call { tool: "Agent".into(), input: Input::from(json!({ "prompt": prompt })) }
}

/// `owner` is `None` for a run's budget. `spent` and `limit` are tokens, or millionths of a dollar.
pub(crate) fn describe_budget(owner: Option<&str>, unit: BudgetUnit, spent: u64, limit: u64, cwd: &Path) -> Call {
    let convert = |amount: u64| amount as f64 / if unit == BudgetUnit::Usd { 1e6 } else { 1.0 };
    BudgetCall { scope: owner.unwrap_or("run").into(), unit, spent: convert(spent), limit: convert(limit) }.to_call(cwd)
}

pub(crate) fn get_budget_unit(call: &Call) -> Option<BudgetUnit> {
    if let Ok(ToolCall::Budget(budget)) = call.parse() { Some(budget.unit) } else { None }
}
