//! Anthropic's Messages API, with Claude Code's tools.

use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{Conversation, Step, describe_status, event_stream, list, text_of};

pub fn read(request: &Value) -> Conversation {
    let mut conversation = Conversation::default();
    for message in list(&request["messages"]).iter().filter(|message| message["role"] != "assistant") {
        conversation.told.push(text_of(&message["content"]));
        let results = list(&message["content"]).iter().filter(|block| block["type"] == "tool_result");
        conversation.results.extend(results.map(|result| text_of(&result["content"])));
    }
    conversation
}

pub fn reply((step, id): (Step, String), stream: bool) -> Result<Response, (u16, String)> {
    let call =
        |name: &str, input| json!({ "type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": input });
    let block = match step {
        Step::Shell(command) => call("Bash", json!({ "command": command, "description": id, "timeout": 60_000 })),
        Step::Write { path, text } => call("Write", json!({ "file_path": path, "content": text })),
        Step::Mcp { server, tool, input } => call(&format!("mcp__{server}__{tool}"), input),
        Step::Tool(name, input) => call(&name, input),
        Step::Say(text) => json!({ "type": "text", "text": text }),
        Step::Fail(message) => return Err((400, message)),
        Step::Status(status) => return Err((status, describe_status(status))),
    };
    let mut start = block.clone();
    let (stop_reason, delta) = if block["type"] == "text" {
        start["text"] = "".into();
        ("end_turn", json!({ "type": "text_delta", "text": block["text"] }))
    } else {
        start["input"] = json!({});
        ("tool_use", json!({ "type": "input_json_delta", "partial_json": block["input"].to_string() }))
    };
    let usage = json!({ "input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 2 });
    let mut message = json!({ "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage });
    if !stream {
        (message["content"], message["stop_reason"]) = (json!([block]), stop_reason.into());
        return Ok(axum::Json(message).into_response());
    }
    Ok(event_stream(&[
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": start }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]))
}
