//! Codex's hooks.

use std::path::PathBuf;

use askup_client::{Call, Ruling};
use serde_json::{Value, json};

use super::{Codex, tools};
use crate::Error;
use crate::claude::Claude;
use crate::claude::tools::{CallLocation, ToolUse};
use crate::files::read_path_variable;
use crate::hook::{Event, HookContract, HookEntry, SettingsFormat};
use crate::json::Json;

impl HookContract for Codex {
    fn describe_settings(&self) -> SettingsFormat {
        SettingsFormat {
            directory_name: ".codex",
            user_directory: read_path_variable("CODEX_HOME"),
            user_file_name: "hooks.json",
            project_file_name: "hooks.json",
            allows_bom: false,
            allows_comments: false,
        }
    }

    fn describe_entry(&self, event: Event) -> HookEntry {
        let extra_field =
            (event == Event::Permission).then_some(("statusMessage", "Waiting for an answer in askup's inbox"));
        HookEntry { timeout_units_per_second: 1, needs_shell_guard: event == Event::BeforeTool, extra_field }
    }

    fn convert_calls(&self, tool_use: &ToolUse, location: &CallLocation, _context: &Value) -> Result<Vec<Call>, Error> {
        let (input, cwd) = (Value::from(tool_use.parse_fields()), &location.cwd);
        let (tool, input) = match tool_use.tool.as_str() {
            "Bash" => return Ok(tools::convert_shell_command(input.text("command")?, cwd)),
            "apply_patch" => return Ok(tools::patch(input.text("command")?, cwd)),
            "view_image" => ("Read", json!({ "file_path": input.text("path")? })),
            // Codex joins a namespace to a name with no separator.
            "spawn_agent" | "collaborationspawn_agent" => (
                "Agent",
                json!({ "subagent_type": input["agent_type"].as_str().unwrap_or("default"), "prompt": input["message"] }),
            ),
            tool if tool.starts_with("collaboration") || tool.starts_with("clock") => ("TaskOutput", input),
            "update_plan" => ("TodoWrite", input),
            tool => return Ok(vec![Call::new(tool, tool_use.input.clone(), cwd)]),
        };
        Ok(vec![Call::new(tool, input.into(), cwd)])
    }

    /// A call's `cwd` is the directory that the model chose for that one call.
    fn find_project_directory(&self) -> Option<PathBuf> {
        std::env::current_dir().ok()
    }

    fn format_verdict(&self, ruling: Ruling, reason: &str) -> Option<Value> {
        match ruling {
            // Codex treats an allow here as a failure. Its permission event gets the allow.
            Ruling::Allow => None,
            Ruling::Ask => Claude
                .format_verdict(Ruling::Deny, &format!("{reason}. Ask the user to do this, or to change the rule.")),
            Ruling::Deny => Claude.format_verdict(ruling, reason),
        }
    }

    fn activation_hint(&self) -> Option<&'static str> {
        Some("Codex skips a new hook until you trust it: start `codex`, enter /hooks, and trust askup's two entries")
    }
}
