//! The vendors' hook contracts, for sessions that askup did not launch: a hook's input, and the replies that it may give.
//!
//! Every vendor lets a call through when its hook fails or prints something that the vendor does not support.

mod contract;
mod install;
mod terminal;

use std::env;
use std::path::PathBuf;

use askup_client::{Call, Decider, Decision, Ruling, ToolCheck, Undecided};
use askup_terms::ToolKind;
use serde_json::{Value, json};

pub use self::contract::{HookContract, HookEntry, HookVendor, SettingsFormat, UnknownVendor};
pub use self::install::{Scope, SettingsError};
use crate::Error;
use crate::claude::tools::{CallLocation, ToolUse};
use crate::json::{self, Json};

/// Events that name a call which has already been decided.
const POST_TOOL_EVENTS: &[&str] = &["AfterTool", "PermissionDenied", "PostToolUse", "PostToolUseFailure"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Before every call. It must be answered at once.
    BeforeTool,
    /// The vendor is about to ask the person. No reply leaves the call to that prompt.
    Permission,
}

/// askup's verdict on a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opinion {
    Decided(Decision),
    Undecided(Undecided),
}

/// One invocation of a hook.
#[derive(Debug)]
pub struct Request {
    pub event: Event,
    /// At least one. The strictest verdict counts.
    pub calls: Vec<Call>,
    /// Where the session was started. Its settings count, wherever the model has gone since.
    pub project: PathBuf,
    /// A name for the session, for the inbox and the log.
    pub agent: String,
    pub subagent: Option<String>,
    pub vendor: HookVendor,
    tool_use: ToolUse,
    /// The other fields of the hook's input.
    context: Value,
}

impl HookVendor {
    fn find_event(self, name: &str) -> Option<Event> {
        [Event::BeforeTool, Event::Permission].into_iter().find(|event| self.get_event_name(*event) == Some(name))
    }

    /// Parses a hook's standard input. Returns `None` for an event that is not about permission.
    ///
    /// `known_event` is set as soon as the input names one, since a failure must be reported in that event's format.
    pub fn parse_request(self, input: &[u8], known_event: &mut Event) -> Result<Option<Request>, Error> {
        let input = input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input);
        let mut context = json::parse_with_raw(input, &["tool_input"])
            .map_err(|error| Error::Protocol(format!("its input is not JSON ({error})")))?;
        let name = context.text("hook_event_name")?;
        let Some(event) = self.find_event(name) else {
            return match Self::list().find(|other| other.find_event(name).is_some()) {
                Some(other) => Err(Error::Unsupported(format!("{name} is an event for `askup hook {other}`"))),
                None if context["tool_name"].is_null() || POST_TOOL_EVENTS.contains(&name) => Ok(None),
                None => Err(Error::Protocol(format!("a call came with the unknown event {name:?}"))),
            };
        };
        *known_event = event;
        // With a guess for the directory, deny rules still hold, and nothing is allowed.
        let lacks_cwd = context["cwd"].is_null();
        if lacks_cwd && let Ok(directory) = env::current_dir() {
            context["cwd"] = directory.to_string_lossy().into();
        }
        let tool_use = ToolUse { input: context.raw_input("tool_input")?, tool: context.text("tool_name")?.into() };
        context.take_key("tool_input");
        let location = CallLocation::from_hook_input(&context)?;
        let mut calls = self.convert_calls(&tool_use, &location, &context)?;
        if calls.is_empty() {
            return Err(Error::Protocol(format!("a call of {} names nothing to act on", tool_use.tool)));
        }
        let ask_reason = match context["tool_target_is_remote"].as_bool() {
            Some(true) => Some("its files are on another machine"),
            _ => lacks_cwd.then_some("the hook was not told which directory this call is made in"),
        };
        if let Some(reason) = ask_reason {
            calls.iter_mut().for_each(|call| call.check = Some(ToolCheck::Ask(reason.into())));
        }
        // Codex's session ids start with the time, so only their ends differ.
        let session_id = context["session_id"]
            .as_str()
            .unwrap_or_default()
            .replace(|character: char| !character.is_ascii_alphanumeric(), "");
        let suffix = &session_id[session_id.len().saturating_sub(6)..];
        Ok(Some(Request {
            event,
            calls,
            project: self.find_project_directory().filter(|directory| directory.is_absolute()).unwrap_or(location.cwd),
            agent: format!("{self}-{suffix}").trim_end_matches('-').into(),
            subagent: location.subagent,
            vendor: self,
            tool_use,
            context,
        }))
    }

    /// Formats the reply for when askup itself has failed: the person is asked or, if the vendor cannot ask, the call is denied.
    pub fn format_failure(self, event: Event, cause: &str) -> Value {
        let reason = format!("askup could not judge this call: {cause}");
        match event {
            Event::BeforeTool => self.format_verdict(Ruling::Ask, &reason).unwrap_or_default(),
            Event::Permission => json!({ "systemMessage": reason }),
        }
    }
}

impl Opinion {
    /// Orders the opinions on a request's calls. The greatest counts.
    pub fn strictness(&self) -> u8 {
        match self {
            Self::Decided(decision) if !decision.is_allow() => 4,
            Self::Undecided(undecided) if undecided.explicit => 3,
            Self::Undecided(_) => 2,
            Self::Decided(decision) => decision.updated_input.is_some().into(),
        }
    }
}

impl Request {
    /// Formats the reply to print. `None` leaves the call to the vendor's own rules and prompt.
    pub fn format_reply(&self, opinion: &Opinion) -> Option<Value> {
        let format_verdict = |ruling, reason: &str| self.vendor.format_verdict(ruling, &format!("askup: {reason}"));
        match (self.event, opinion) {
            (Event::BeforeTool, Opinion::Undecided(Undecided { reason, explicit: true })) => {
                format_verdict(Ruling::Ask, reason)
            }
            (_, Opinion::Undecided(_)) => None,
            // The person put the session in plan mode, and no rule, hook or model may override that.
            (_, Opinion::Decided(decision))
                if decision.is_allow()
                    && decision.by != Decider::Person
                    && self.context["permission_mode"] == "plan" =>
            {
                None
            }
            (Event::BeforeTool, Opinion::Decided(decision)) => match (decision.is_allow(), &decision.updated_input) {
                (false, _) => format_verdict(Ruling::Deny, decision.explanation()),
                // Only the vendor knows whether the skill grants tools. If so, it prompts.
                (true, None) if self.tool_use.kind() == ToolKind::Skill => None,
                (true, None) => format_verdict(Ruling::Allow, decision.explanation()),
                // A bare allow would run the original input.
                (true, Some(input)) => {
                    format_verdict(Ruling::Deny, &format!("a hook allows only this input instead: {input}"))
                }
            },
            (Event::Permission, Opinion::Decided(decision)) => {
                let decision = self.vendor.format_decision(&self.tool_use, decision);
                Some(json!({ "hookSpecificOutput": { "hookEventName": "PermissionRequest", "decision": decision } }))
            }
        }
    }

    /// Completes if the person answers in the vendor's own terminal and the vendor leaves the hook running.
    pub async fn wait_for_terminal_answer(&self) {
        if !self.vendor.shows_prompt_during_hook() || terminal::answered(&self.context, &self.tool_use).await.is_none()
        {
            std::future::pending().await
        }
    }
}
