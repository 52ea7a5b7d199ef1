//! OpenAI's Responses API, with Codex's tools.

use axum::response::Response;
use serde_json::{Value, json};

use super::{Conversation, Step, describe_status, event_stream, list, text_of};

pub fn read(request: &Value) -> Conversation {
    let mut conversation = Conversation::default();
    for item in list(&request["input"]) {
        if let Some(output) = item.get("output") {
            conversation.results.push(text_of(output));
        } else if item["role"] != "assistant" {
            conversation.told.push(text_of(&item["content"]));
        }
    }
    conversation
}

pub fn reply((step, id): (Step, String)) -> Result<Response, (u16, String)> {
    let call = |name: &str, input: Value| {
        let (namespace, name) = name.split_once('.').map_or((None, name), |(namespace, name)| (Some(namespace), name));
        json!({ "type": "function_call", "call_id": id, "namespace": namespace, "name": name, "arguments": input.to_string() })
    };
    let item = match step {
        Step::Shell(command) => call("exec_command", json!({ "cmd": command })),
        Step::Write { path, text } => {
            json!({ "type": "custom_tool_call", "call_id": id, "name": "apply_patch", "input": format_patch(&path, &text) })
        }
        Step::Mcp { server, tool, input } => call(&format!("mcp__{server}.{tool}"), input),
        Step::Tool(name, Value::String(input)) => {
            json!({ "type": "custom_tool_call", "call_id": id, "name": name, "input": input })
        }
        Step::Tool(name, input) => call(&name, input),
        Step::Say(text) => {
            json!({ "type": "message", "id": id, "role": "assistant", "content": [{ "type": "output_text", "text": text }] })
        }
        Step::Fail(message) => return Err((400, message)),
        Step::Status(status) => return Err((status, describe_status(status))),
    };
    let usage = json!({ "input_tokens": 10, "input_tokens_details": { "cached_tokens": 3 }, "output_tokens": 2, "total_tokens": 12 });
    Ok(event_stream(&[
        json!({ "type": "response.created", "response": { "id": id } }),
        json!({ "type": "response.output_item.done", "item": item }),
        json!({ "type": "response.completed", "response": { "id": id, "usage": usage } }),
    ]))
}

/// In code mode, the default for Codex's default model, a script calls these tools.
pub fn convert_to_script(step: Step) -> Step {
    let (tool, input) = match step {
        Step::Shell(command) => ("exec_command".into(), json!({ "cmd": command, "yield_time_ms": 30_000 })),
        Step::Write { path, text } => ("apply_patch".into(), format_patch(&path, &text).into()),
        Step::Mcp { server, tool, input } => (format!("mcp__{server}__{tool}"), input),
        Step::Tool(tool, input) if ["apply_patch", "exec_command"].contains(&tool.as_str()) => (tool, input),
        step => return step,
    };
    Step::tool("exec", format!("// @exec: {{\"yield_time_ms\": 120000}}\ntext(await tools.{tool}({input}));").into())
}

fn format_patch(path: &str, text: &str) -> String {
    let lines: String = text.lines().map(|line| format!("+{line}\n")).collect();
    format!("*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n")
}
