use std::path::{Path, PathBuf};

use askup_protocol::{Behavior, Call, Decider, RunId, Ticket, Timestamp};
use serde_json::Value;

use crate::{Ending, Entry};

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Allow,
    Deny,
    Pending,
    Withdrawn,
}

impl Fate {
    pub fn of(entry: &Entry) -> Self {
        match &entry.ending {
            None => Self::Pending,
            Some((_, Ending::Withdrawn(_))) => Self::Withdrawn,
            Some((_, Ending::Decided(decision))) if decision.behavior == Behavior::Allow => Self::Allow,
            Some(_) => Self::Deny,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Pending => "pending",
            Self::Withdrawn => "withdrawn",
        }
    }
}

/// Selects requests. Every field must match; within a list any value may, and an empty list matches all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub ticket: Option<Ticket>,
    pub runs: Vec<RunId>,
    pub agents: Vec<String>,
    /// In any letter case.
    pub tools: Vec<String>,
    pub deciders: Vec<Decider>,
    pub fates: Vec<Fate>,
    /// Posted at or after this.
    pub since: Option<Timestamp>,
    /// Posted before this.
    pub until: Option<Timestamp>,
    /// The agent's directory is this one or lies below it.
    pub dir: Option<PathBuf>,
    /// Occurs in the input, the id, the reason or the message, in any letter case.
    pub text: Option<String>,
}

impl Filter {
    pub fn matches(&self, entry: &Entry) -> bool {
        let request = &*entry.request;
        self.ticket.is_none_or(|ticket| ticket == request.ticket)
            && self.matches_call(&request.call, &request.asker.dir, request.posted_at)
            && any(&self.runs, |run| Some(*run) == request.asker.run)
            && any(&self.agents, |agent| *agent == request.asker.name)
            && any(&self.deciders, |by| entry.decision().is_some_and(|decision| decision.by == *by))
            && any(&self.fates, |fate| *fate == Fate::of(entry))
            && self.text.as_ref().is_none_or(|text| mentions(entry, &text.to_lowercase()))
    }

    pub(crate) fn matches_call(&self, call: &Call, dir: &Path, at: Timestamp) -> bool {
        any(&self.tools, |tool| tool.eq_ignore_ascii_case(&call.tool))
            && self.since.is_none_or(|since| at >= since)
            && self.until.is_none_or(|until| at < until)
            && self.dir.as_ref().is_none_or(|wanted| dir.starts_with(wanted))
    }
}

fn any<T>(values: &[T], matches: impl Fn(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(matches)
}

/// Whether a string value in `json`, and not a key, contains `lowercase_text` in any letter case.
pub(crate) fn contains_in_values(json: &str, lowercase_text: &str) -> bool {
    fn search_value(value: &Value, lowercase_text: &str) -> bool {
        match value {
            Value::String(text) => text.to_lowercase().contains(lowercase_text),
            Value::Array(items) => items.iter().any(|item| search_value(item, lowercase_text)),
            Value::Object(fields) => fields.values().any(|field| search_value(field, lowercase_text)),
            _ => false,
        }
    }
    (json.contains('\\') || json.to_lowercase().contains(lowercase_text))
        && serde_json::from_str(json).is_ok_and(|value| search_value(&value, lowercase_text))
}

fn mentions(entry: &Entry, wanted: &str) -> bool {
    let holds = |text: &str| text.to_lowercase().contains(wanted);
    // JSON escapes can hide the text, as with a quotation mark.
    let in_json = |json: &str| holds(json) || (json.contains('\\') && contains_in_values(json, wanted));
    let decision = entry.decision();
    in_json(entry.request.call.input.as_str())
        || holds(&entry.request.id)
        || holds(entry.last_reason())
        || decision.and_then(|decision| decision.message.as_deref()).is_some_and(holds)
        || decision.and_then(|decision| decision.updated_input.as_ref()).is_some_and(|input| in_json(input.as_str()))
}
