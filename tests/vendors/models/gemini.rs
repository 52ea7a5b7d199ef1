//! The Gemini API, with Gemini CLI's tools.

use axum::response::Response;
use serde_json::{Value, json};

use super::{Conversation, Step, describe_status, event_stream, list, text_of};

pub fn read(request: &Value) -> Conversation {
    let mut conversation = Conversation::default();
    for content in list(&request["contents"]).iter().filter(|content| content["role"] != "model") {
        conversation.told.push(text_of(&content["parts"]));
        let results = list(&content["parts"]).iter().filter_map(|part| part.get("functionResponse"));
        conversation.results.extend(results.map(|result| result["response"].to_string()));
    }
    conversation
}

pub fn reply((step, id): (Step, String)) -> Result<Response, (u16, String)> {
    let call = |name: &str, input| json!({ "functionCall": { "id": id, "name": name, "args": input } });
    let part = match step {
        Step::Shell(command) => call("run_shell_command", json!({ "command": command, "description": id })),
        Step::Write { path, text } => call("write_file", json!({ "file_path": path, "content": text })),
        Step::Mcp { server, tool, input } => call(&format!("mcp_{server}_{tool}"), input),
        Step::Tool(name, input) => call(&name, input),
        Step::Say(text) => json!({ "text": text }),
        Step::Fail(message) => return Err((400, message)),
        Step::Status(status) => return Err((status, describe_status(status))),
    };
    Ok(event_stream(&[json!({
        "candidates": [{ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" }],
        "usageMetadata": { "promptTokenCount": 10, "cachedContentTokenCount": 3, "candidatesTokenCount": 2 },
    })]))
}
