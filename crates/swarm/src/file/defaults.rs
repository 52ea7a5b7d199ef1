//! The `[defaults]` table.
//!
//! Defaults are copied into each `[[agent]]` before deserialisation, with their spans, so an error in one names its line.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// An agent that sets one key of a pair inherits neither.
const ALTERNATIVE_KEYS: [[&str; 2]; 3] = [["prompt", "prompt_file"], ["count", "each"], ["timeout", "time_limit"]];
/// Keys that an agent with no `kind` does not inherit.
const VENDOR_KEYS: [&str; 3] = ["model", "args", "stall_timeout"];
/// Keys that an agent with no worktree does not inherit.
const WORKTREE_KEYS: [&str; 6] = ["base", "setup", "verify", "merge", "merge_strategy", "merge_retries"];

/// Removes `[defaults]` from `file` and adds its keys to the agents that do not set them.
pub(super) fn apply_defaults(file: &mut DeTable) -> Result<(), Spanned<&'static str>> {
    let Some(defaults) = file.remove("defaults") else { return Ok(()) };
    let Some(table) = defaults.get_ref().as_table() else {
        return Err(Spanned::new(defaults.span(), "defaults must be a table: [defaults]"));
    };
    if let Some(name) = table.get("name") {
        return Err(Spanned::new(name.span(), "[defaults] cannot set a name"));
    }
    if let Some(DeValue::Array(agents)) = file.get_mut("agent").map(Spanned::get_mut) {
        for agent in agents.iter_mut() {
            if let DeValue::Table(agent) = agent.get_mut() {
                inherit_keys(agent, table);
            }
        }
    }
    Ok(())
}

fn inherit_keys<'i>(agent: &mut DeTable<'i>, defaults: &DeTable<'i>) {
    let get_flag = |table: &DeTable, key: &str| table.get(key)?.get_ref().as_bool();
    let has_worktree = [&*agent, defaults]
        .into_iter()
        .find_map(|table| get_flag(table, "worktree").or(get_flag(table, "merge").filter(|merge| *merge)));
    let has_kind = agent.contains_key("kind") || defaults.contains_key("kind");
    let is_inherited = |key: &str| {
        let alternatives = ALTERNATIVE_KEYS.iter().filter(|pair| pair.contains(&key)).flatten();
        !alternatives.chain([&key]).any(|key| agent.contains_key(*key))
            && (has_kind || !VENDOR_KEYS.contains(&key))
            && (has_worktree == Some(true) || !WORKTREE_KEYS.contains(&key))
    };
    let inherited: Vec<_> = defaults.iter().filter(|(key, _)| is_inherited(key.get_ref())).collect();
    agent.extend(inherited.into_iter().map(|(key, value)| (key.clone(), value.clone())));
}

/// Describes `[defaults]` in the swarm file's JSON Schema.
pub(super) fn add_to_schema(schema: &mut serde_json::Value) {
    let mut properties = schema["$defs"]["Agent"]["properties"].as_object().cloned().unwrap_or_default();
    properties.remove("name");
    schema["properties"]["defaults"] = serde_json::json!({
        "description": "Any key of an agent but `name`, for the agents that do not set it.",
        "type": "object",
        "properties": properties,
        "additionalProperties": false,
    });
}
