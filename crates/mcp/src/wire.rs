//! The MCP messages that the proxy and the server both read or write.

use askup_agents::rpc;
use serde_json::{Value, json};

pub const CALL: &str = "tools/call";
pub const CANCELLED: &str = "notifications/cancelled";
/// The key in `_meta` by which a request states its revision, where there is no handshake.
pub const REVISION: &str = "io.modelcontextprotocol/protocolVersion";

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;

/// The response to a request with this `_meta`.
pub fn response(id: &Value, meta: &Value, mut result: Value) -> Value {
    if meta.get(REVISION).is_some() {
        result["resultType"] = "complete".into();
    }
    rpc::response(id, result)
}

/// A tool's result. Unlike an error of the protocol, a failure in this form is shown to the model.
pub fn tool_result(outcome: Result<String, String>) -> Value {
    let is_error = outcome.is_err();
    json!({ "content": [{ "type": "text", "text": outcome.unwrap_or_else(|text| text) }], "isError": is_error })
}
