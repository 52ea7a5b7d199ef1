//! Keeps Claude Code's usage current after each model reply. By itself, it reports totals only when a turn ends.

use askup_client::Usage;
use serde_json::{Value, json};

use super::adapter::create_control_request;
use crate::json::{Json, micros};
use crate::session::Session;

pub const REQUEST_ID_PREFIX: &str = "usage-";

#[derive(Default)]
pub struct UsageTracker {
    /// The totals of earlier processes, which a resumed conversation includes in its own.
    baseline: Usage,
    is_baseline_pending: bool,
    /// The id of the main model's reply that is still streaming.
    streaming_reply_id: Option<String>,
    last_reply_id: Option<String>,
    sent_count: u64,
    pending_count: u64,
}

impl UsageTracker {
    /// Must be called before the first prompt of a resumed conversation.
    pub fn request_baseline(&mut self, session: &mut Session) {
        self.is_baseline_pending = true;
        self.request_totals(session);
    }

    /// Handles a `stream_event`. A tool can ask for permission before its reply has ended, and so before it is counted.
    pub fn handle_stream_event(&mut self, event: &Value, session: &mut Session) {
        match event["type"].as_str() {
            Some("message_start") => {
                session.end_stall();
                self.streaming_reply_id = event["message"]["id"].as_str().map(String::from);
                self.last_reply_id.clone_from(&self.streaming_reply_id);
            }
            // Claude Code asks for the rest of such a reply with no hook.
            Some("message_delta") => {
                session.is_continuing =
                    matches!(event["delta"]["stop_reason"].as_str(), Some("max_tokens" | "pause_turn"));
            }
            Some("message_stop") => {
                self.streaming_reply_id = None;
                self.request_totals(session);
            }
            _ => return,
        }
        self.update_session(session);
    }

    /// Handles an `assistant` message. Sub-agents' replies, and replies that were not streamed, have no stream events.
    pub fn handle_reply(&mut self, message: &Value, session: &mut Session) {
        let Some(id) = message["message"]["id"].as_str() else { return };
        if self.last_reply_id.as_deref() != Some(id) && self.streaming_reply_id.as_deref() != Some(id) {
            session.end_stall();
            self.last_reply_id = Some(id.into());
            self.streaming_reply_id.take_if(|_| message["parent_tool_use_id"].is_null());
            self.request_totals(session);
        }
    }

    /// Handles the response to `get_usage`, which may be an error.
    pub fn handle_response(&mut self, response: &Value, session: &mut Session) {
        self.pending_count = self.pending_count.saturating_sub(1);
        let totals = &response["response"]["session"];
        let usage = parse_totals(&totals["model_usage"], &totals["total_cost_usd"]);
        if std::mem::take(&mut self.is_baseline_pending) {
            self.baseline = usage;
        } else if totals.is_object() {
            self.set_totals(usage, session);
        }
        self.update_session(session);
    }

    pub fn handle_result(&mut self, result: &Value, session: &mut Session) {
        self.set_totals(parse_totals(&result["modelUsage"], &result["total_cost_usd"]), session);
        self.abort_stream(session);
    }

    pub fn abort_stream(&mut self, session: &mut Session) {
        self.streaming_reply_id = None;
        self.update_session(session);
    }

    fn request_totals(&mut self, session: &mut Session) {
        self.sent_count += 1;
        self.pending_count += 1;
        // The skipped parts would read every transcript and call the vendor's API.
        let request = json!({ "subtype": "get_usage", "skip_behaviors": true, "skip_rate_limits": true });
        session.send(create_control_request(&format!("{REQUEST_ID_PREFIX}{}", self.sent_count), request));
        self.update_session(session);
    }

    fn set_totals(&self, totals: Usage, session: &mut Session) {
        session.set_usage(crate::usage::subtract_usage(totals, self.baseline));
    }

    fn update_session(&self, session: &mut Session) {
        session.is_usage_pending = self.pending_count > 0 || self.streaming_reply_id.is_some();
    }
}

/// Sums the usage of all models, sub-agents included.
fn parse_totals(usage_by_model: &Value, cost_usd: &Value) -> Usage {
    let models = || usage_by_model.as_object().into_iter().flat_map(|models| models.values());
    let sum = |key| models().map(|model| model.count(key)).fold(0, u64::saturating_add);
    Usage {
        input_tokens: sum("inputTokens").saturating_add(sum("cacheCreationInputTokens")),
        output_tokens: sum("outputTokens"),
        cached_tokens: sum("cacheReadInputTokens"),
        cost_micros: micros(cost_usd),
    }
}
