//! What differs between the vendors' hooks. The defaults are the parts that Claude Code and Codex share.

use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::str::FromStr;

use askup_client::{Call, Decision, Ruling};
use serde_json::{Value, json};

use super::Event;
use crate::claude::tools::{CallLocation, ToolUse};
use crate::session::to_boolean_decision;
use crate::{Error, Kind};

pub trait HookContract: Sync {
    fn describe_settings(&self) -> SettingsFormat;

    fn describe_entry(&self, event: Event) -> HookEntry;

    /// Converts `tool_use` to askup's calls. `context` has the other fields of the hook's input.
    fn convert_calls(&self, tool_use: &ToolUse, location: &CallLocation, context: &Value) -> Result<Vec<Call>, Error>;

    /// Returns the vendor's name for `event`, if it has that event.
    fn get_event_name(&self, event: Event) -> Option<&'static str> {
        Some(match event {
            Event::BeforeTool => "PreToolUse",
            Event::Permission => "PermissionRequest",
        })
    }

    /// Returns the directory that the session started in, if the call's `cwd` may be another.
    fn find_project_directory(&self) -> Option<PathBuf> {
        None
    }

    /// Formats the reply to [`Event::BeforeTool`]. It may be `None` only for an allow.
    fn format_verdict(&self, ruling: Ruling, reason: &str) -> Option<Value> {
        let output = json!({ "hookEventName": "PreToolUse", "permissionDecision": ruling.to_string(), "permissionDecisionReason": reason });
        Some(json!({ "hookSpecificOutput": output }))
    }

    /// Formats the `decision` field of the reply to [`Event::Permission`].
    fn format_decision(&self, _tool_use: &ToolUse, decision: &Decision) -> Value {
        match to_boolean_decision(decision) {
            (true, _) => json!({ "behavior": "allow" }),
            (false, message) => {
                json!({ "behavior": "deny", "message": message.as_deref().unwrap_or(decision.explanation()) })
            }
        }
    }

    /// Whether the vendor's own prompt can be answered while the hook for [`Event::Permission`] runs.
    fn shows_prompt_during_hook(&self) -> bool {
        false
    }

    /// What the person must do before a new hook takes effect.
    fn activation_hint(&self) -> Option<&'static str> {
        None
    }
}

/// The location and syntax of the file that lists a vendor's hooks.
pub struct SettingsFormat {
    /// The name of its directory, in the home directory and in a project.
    pub directory_name: &'static str,
    /// The user's directory, if an environment variable moves it.
    pub user_directory: Option<PathBuf>,
    pub user_file_name: &'static str,
    pub project_file_name: &'static str,
    pub allows_bom: bool,
    pub allows_comments: bool,
}

/// The vendor-specific parts of a hook's entry in that file.
pub struct HookEntry {
    pub timeout_units_per_second: u64,
    /// Whether the command must itself block the call when the hook cannot start or is killed.
    pub needs_shell_guard: bool,
    pub extra_field: Option<(&'static str, &'static str)>,
}

/// A vendor that has hooks.
#[derive(Clone, Copy)]
pub struct HookVendor {
    pub kind: Kind,
    contract: &'static dyn HookContract,
}

#[derive(Debug, thiserror::Error)]
#[error("use one of {}", Vec::from_iter(HookVendor::list().map(|vendor| vendor.kind.name())).join(", "))]
pub struct UnknownVendor;

impl HookVendor {
    pub fn list() -> impl Iterator<Item = Self> {
        Kind::ALL.into_iter().filter_map(|kind| Some(Self { kind, contract: kind.hook_contract()? }))
    }
}

impl Deref for HookVendor {
    type Target = dyn HookContract;

    fn deref(&self) -> &Self::Target {
        self.contract
    }
}

impl fmt::Display for HookVendor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(formatter)
    }
}

impl fmt::Debug for HookVendor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for HookVendor {
    type Err = UnknownVendor;

    fn from_str(text: &str) -> Result<Self, UnknownVendor> {
        Self::list().find(|vendor| vendor.kind.name().eq_ignore_ascii_case(text)).ok_or(UnknownVendor)
    }
}
