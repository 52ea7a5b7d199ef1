//! Gemini CLI's hooks.

use std::path::Path;

use askup_client::{Call, Ruling, ToolCheck};
use serde_json::{Value, json};

use super::Gemini;
use super::tools::{convert_fetch_prompt, convert_shell_command, create_grep_input, find_notes_tool, resolve_path};
use crate::Error;
use crate::claude::tools::{CallLocation, ToolUse};
use crate::files::read_path_variable;
use crate::hook::{Event, HookContract, HookEntry, SettingsFormat};
use crate::json::{Json, create_input, parse_with_raw};

impl HookContract for Gemini {
    fn describe_settings(&self) -> SettingsFormat {
        SettingsFormat {
            directory_name: ".gemini",
            user_directory: read_path_variable("GEMINI_CLI_HOME").map(|home| home.join(".gemini")),
            user_file_name: "settings.json",
            project_file_name: "settings.json",
            allows_bom: false,
            allows_comments: true,
        }
    }

    fn describe_entry(&self, _event: Event) -> HookEntry {
        HookEntry { timeout_units_per_second: 1000, needs_shell_guard: true, extra_field: Some(("name", "askup")) }
    }

    fn convert_calls(&self, tool_use: &ToolUse, location: &CallLocation, context: &Value) -> Result<Vec<Call>, Error> {
        convert_tool_use(tool_use, &context["mcp_context"], &location.cwd)
    }

    fn get_event_name(&self, event: Event) -> Option<&'static str> {
        (event == Event::BeforeTool).then_some("BeforeTool")
    }

    fn format_verdict(&self, ruling: Ruling, reason: &str) -> Option<Value> {
        let mut reply = json!({ "decision": ruling.to_string(), "reason": reason });
        if ruling == Ruling::Ask {
            reply["systemMessage"] = reason.into();
        }
        Some(reply)
    }
}

fn convert_tool_use(ToolUse { tool, input }: &ToolUse, mcp: &Value, cwd: &Path) -> Result<Vec<Call>, Error> {
    let call = |tool: &str, input: Value| Call::new(tool, input.into(), cwd);
    if mcp.is_object() {
        let tool = format!("mcp__{}__{}", mcp.text("server_name")?, mcp.text("tool_name")?);
        return Ok(vec![Call::new(tool, input.clone(), cwd)]);
    }
    let raw_paths: &[&str] = if tool == "write_file" { &["content"] } else { &[] };
    let mut input = parse_with_raw(input.as_str().as_bytes(), raw_paths).unwrap_or_default();
    let given_path = input["file_path"].as_str().or(input["dir_path"].as_str()).unwrap_or(".").to_owned();
    let path = resolve_path(cwd, &given_path);
    // Where a relative path names no file, `replace` looks for one of that name anywhere in the project.
    let is_search =
        tool == "replace" && input["old_string"] != "" && Path::new(&given_path).is_relative() && !path.exists();
    let reads_ignored = input["no_ignore"] == true || input["file_filtering_options"].is_object();
    let calls = match tool.as_str() {
        "run_shell_command" => {
            return Ok(convert_shell_command(input.text("command")?, &resolve_path(cwd, get_directory_field(&input))));
        }
        "read_file" | "write_file" | "replace" => {
            input["file_path"] = json!(resolve_path(cwd, input.text("file_path")?));
            vec![match tool.as_str() {
                "write_file" => {
                    let content = input.as_object_mut().and_then(|fields| fields.remove("content")).unwrap_or_default();
                    Call::new("Write", create_input(&input, &[("content", &content)]), cwd)
                }
                "read_file" => call("Read", input),
                _ => call("Edit", input),
            }]
        }
        "list_directory" | "glob" => {
            let pattern = input["pattern"].as_str().unwrap_or("*");
            vec![call("Glob", json!({ "pattern": pattern, "path": resolve_path(cwd, get_directory_field(&input)) }))]
        }
        "grep_search" | "search_file_content" => {
            let (path, glob) = (resolve_path(cwd, get_directory_field(&input)), &input["include_pattern"]);
            vec![call("Grep", create_grep_input(input.text("pattern")?, &path, glob.as_str()))]
        }
        "read_many_files" => {
            let read = |pattern: &str| match pattern.contains(['*', '?', '[', '{', '(']) {
                true => call("Grep", create_grep_input("", cwd, Some(pattern))),
                false => call("Grep", create_grep_input("", &resolve_path(cwd, pattern), None)),
            };
            input.items("include").iter().filter_map(Value::as_str).map(read).collect()
        }
        "web_fetch" => {
            let texts = [&input["url"], &input["prompt"]].map(|text| text.as_str().unwrap_or_default());
            convert_fetch_prompt(texts.join(" ").trim(), cwd).unwrap_or_default()
        }
        "google_web_search" => vec![call("WebSearch", input)],
        "invoke_agent" => {
            vec![call("Agent", json!({ "subagent_type": input["agent_name"], "prompt": input["prompt"] }))]
        }
        _ => vec![call(find_notes_tool(tool).unwrap_or(tool), input)],
    };
    let ask_reason = if is_search || is_rewritten(&given_path) {
        "Gemini CLI may take this path to mean another file"
    } else if reads_ignored && calls.iter().any(|call| call.kind() == askup_terms::ToolKind::Grep) {
        "it may read files that are usually ignored"
    } else {
        return Ok(calls);
    };
    Ok(calls.into_iter().map(|call| call.with_check(ToolCheck::Ask(ask_reason.into()))).collect())
}

fn get_directory_field(input: &Value) -> &str {
    input["dir_path"].as_str().unwrap_or(".")
}

/// Gemini CLI drops a leading `@` and NUL characters, and decodes a path as if it were a URL.
fn is_rewritten(path: &str) -> bool {
    let is_escape = |bytes: &[u8]| bytes[0] == b'%' && bytes[1..].iter().all(u8::is_ascii_hexdigit);
    path.starts_with('@')
        || path.starts_with("file:")
        || path.contains('\0')
        || path.as_bytes().windows(3).any(is_escape)
}
