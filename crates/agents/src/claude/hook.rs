//! Claude Code's hooks.

use std::path::PathBuf;

use askup_client::{Call, Decision};
use askup_terms::ToolKind;
use serde_json::{Value, json};

use super::Claude;
use super::tools::{CallLocation, ToolUse, mark_skill_effects};
use crate::Error;
use crate::files::read_path_variable;
use crate::hook::{Event, HookContract, HookEntry, SettingsFormat};

impl HookContract for Claude {
    fn describe_settings(&self) -> SettingsFormat {
        SettingsFormat {
            directory_name: ".claude",
            user_directory: read_path_variable("CLAUDE_CONFIG_DIR"),
            user_file_name: "settings.json",
            project_file_name: "settings.local.json",
            allows_bom: true,
            allows_comments: false,
        }
    }

    fn describe_entry(&self, event: Event) -> HookEntry {
        let extra_field = (event == Event::BeforeTool).then_some(("onFailure", "block"));
        HookEntry { timeout_units_per_second: 1, needs_shell_guard: false, extra_field }
    }

    fn convert_calls(&self, tool_use: &ToolUse, location: &CallLocation, context: &Value) -> Result<Vec<Call>, Error> {
        let call = tool_use.call(location);
        // Claude Code prompts only for a skill that does more than load text, such as granting tools.
        let is_prompted = context["hook_event_name"] == "PermissionRequest";
        Ok(vec![if is_prompted && call.kind() == ToolKind::Skill { mark_skill_effects(call) } else { call }])
    }

    fn find_project_directory(&self) -> Option<PathBuf> {
        read_path_variable("CLAUDE_PROJECT_DIR")
    }

    fn format_decision(&self, tool_use: &ToolUse, decision: &Decision) -> Value {
        let mut reply = tool_use.reply(decision, false);
        // For a tool that talks to the person, Claude Code ignores an allow that has no input.
        if reply == json!({ "behavior": "allow" }) && tool_use.kind().is_interactive() {
            reply["updatedInput"] = tool_use.parse_fields().into();
        }
        reply
    }

    fn shows_prompt_during_hook(&self) -> bool {
        true
    }
}
