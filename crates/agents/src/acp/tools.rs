//! ACP's tool calls in askup's tool names. The protocol gives a kind and fields for display; an input is optional.

use std::path::Path;

use askup_client::{Call, ToolCheck, command_line};
use serde_json::{Value, json};

use crate::json::{Json, create_input, decode_raw};

/// The calls of any agent's request, or `None` if they cannot be told with certainty.
pub fn calls(tool_call: &Value, dir: &Path) -> Option<Vec<Call>> {
    let input = &tool_call["rawInput"];
    match tool_call["kind"].as_str()? {
        "execute" => {
            let command = match &input["command"] {
                Value::String(command) => command.clone(),
                Value::Array(words) => command_line(&words.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?),
                _ => return None,
            };
            let mut cwd = dir.to_owned();
            for (key, value) in input.as_object()? {
                match key.as_str() {
                    "cwd" | "workdir" | "dir_path" | "directory" if !value.is_null() => cwd = dir.join(value.as_str()?),
                    "command" | "description" | "timeout" | "timeout_ms" | "run_in_background" | "is_background" => {}
                    // It might be arguments, an environment or another host.
                    _ if !value.is_null() => return None,
                    _ => {}
                }
            }
            Some(vec![Call::shell(&command, cwd)])
        }
        "edit" => edits(tool_call, dir),
        "read" => reads(tool_call, dir),
        "fetch" => Some(vec![Call::new("WebFetch", json!({ "url": input["url"].as_str()? }).into(), dir)]),
        _ => None,
    }
}

/// One call for each diff, whose texts are raw. Every path that the request names must have one.
pub fn edits(tool_call: &Value, dir: &Path) -> Option<Vec<Call>> {
    let diffs = Vec::from_iter(tool_call.items("content").iter().filter(|content| content["type"] == "diff"));
    let has_diff = |location: &Value| {
        let path_of = |value: &Value| value["path"].as_str().map(|path| dir.join(path));
        diffs.iter().any(|diff| path_of(diff) == path_of(location))
    };
    if diffs.is_empty() || !tool_call.items("locations").iter().all(has_diff) {
        return None;
    }
    let call = |diff: &&Value| {
        let (fields, old, new) = (json!({ "file_path": diff["path"].as_str()? }), &diff["oldText"], &diff["newText"]);
        let get_string_length = |raw: &Value| raw.as_str().filter(|json| json.starts_with('"')).map(str::len);
        get_string_length(new)?;
        Some(if get_string_length(old).is_some_and(|length| length > r#""""#.len()) {
            Call::new("Edit", create_input(&fields, &[("old_string", old), ("new_string", new)]), dir)
        } else {
            Call::new("Write", create_input(&fields, &[("content", new)]), dir)
        })
    };
    diffs.iter().map(call).collect()
}

pub fn reads(tool_call: &Value, dir: &Path) -> Option<Vec<Call>> {
    let call =
        |location: &Value| Some(Call::new("Read", json!({ "file_path": location["path"].as_str()? }).into(), dir));
    tool_call.items("locations").iter().map(call).collect::<Option<Vec<_>>>().filter(|calls| !calls.is_empty())
}

/// All that the agent said of a call that cannot be recovered. No rule can allow it; a deny rule for its tool still holds.
pub fn unrecovered(tool_call: &Value, dir: &Path) -> Call {
    let mut shown = tool_call.as_object().cloned().unwrap_or_default();
    shown.retain(|key, _| ["kind", "title", "rawInput", "content", "locations"].contains(&key.as_str()));
    let blocks = shown.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten();
    for (key, value) in blocks.filter_map(Value::as_object_mut).flatten() {
        if matches!(key.as_str(), "oldText" | "newText") {
            *value = decode_raw(value);
        }
    }
    let (title, path) = (&tool_call["title"], &tool_call["locations"][0]["path"]);
    let command = tool_call["rawInput"].get("command").filter(|command| command.is_string()).unwrap_or(title);
    let (tool, guess) = match tool_call["kind"].as_str() {
        Some("execute") if command.is_string() => ("Bash", Some(("command", command))),
        Some("edit" | "delete" | "move") if path.is_string() => ("Edit", Some(("file_path", path))),
        _ => ("AcpTool", None),
    };
    shown.extend(guess.map(|(key, value)| (key.into(), value.clone())));
    let doubt = "the agent did not say exactly what this call would do";
    Call::new(tool, shown.into(), dir).with_check(ToolCheck::Ask(doubt.into()))
}
