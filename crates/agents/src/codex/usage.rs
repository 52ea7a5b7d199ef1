//! Keeps Codex's usage current. It reports a reply's tokens only after that reply's calls have ended, which is too late
//! for a budget.

use std::collections::HashMap;

use askup_client::Usage;
use serde_json::Value;

use crate::json::Json;
use crate::session::Session;
use crate::usage::{add_usage, subtract_usage};

/// By thread id. Each sub-agent has its own thread.
#[derive(Default)]
pub struct UsageTracker(HashMap<String, ThreadUsage>);

#[derive(Default)]
struct ThreadUsage {
    /// The totals of earlier processes, which a resumed thread includes in its own.
    baseline: Usage,
    reported: Usage,
    last_reply: Usage,
    /// The usage of a reply that `reported` does not include yet.
    unreported: Option<Usage>,
    /// The latest text of the current reply can be the turn's final answer.
    may_be_final: bool,
}

impl UsageTracker {
    /// Handles `thread/tokenUsage/updated`. `is_history` is whether no turn has started in this process yet.
    pub fn handle_totals(&mut self, thread_id: &str, token_usage: &Value, is_history: bool, session: &mut Session) {
        let thread = self.0.entry(thread_id.into()).or_default();
        let totals = parse_usage(&token_usage["total"]);
        if is_history {
            thread.baseline = totals;
        } else if totals != thread.reported && thread.unreported.is_none() {
            session.count_reply();
        }
        // The totals come once a reply's calls have ended, just before the next request to the model.
        if totals != thread.reported {
            session.is_continuing = !std::mem::take(&mut thread.may_be_final) && !is_history;
        }
        (thread.reported, thread.last_reply, thread.unreported) = (totals, parse_usage(&token_usage["last"]), None);
        self.update_session(session);
    }

    /// Counts a reply ahead of its totals. `usage` is from `rawResponse/completed`, which a resumed thread does not send.
    /// Without it the previous reply stands in: the context only grows, so that is a lower bound.
    pub fn handle_reply(&mut self, thread_id: &str, usage: Option<&Value>, session: &mut Session) {
        let thread = self.0.entry(thread_id.into()).or_default();
        if thread.unreported.is_none() {
            session.count_reply();
        }
        thread.unreported = Some(usage.map(parse_usage).or(thread.unreported).unwrap_or(thread.last_reply));
        self.update_session(session);
    }

    pub fn handle_text(&mut self, thread_id: &str, may_be_final: bool) {
        self.0.entry(thread_id.into()).or_default().may_be_final = may_be_final;
    }

    fn update_session(&self, session: &mut Session) {
        let get_total = |thread: &ThreadUsage| {
            add_usage(subtract_usage(thread.reported, thread.baseline), thread.unreported.unwrap_or_default())
        };
        session.set_usage(self.0.values().map(get_total).fold(Usage::default(), add_usage));
    }
}

fn parse_usage(tokens: &Value) -> Usage {
    let cached_tokens = tokens.count("cachedInputTokens");
    let input_tokens = tokens.count("inputTokens").saturating_sub(cached_tokens);
    Usage { input_tokens, output_tokens: tokens.count("outputTokens"), cached_tokens, cost_micros: None }
}
