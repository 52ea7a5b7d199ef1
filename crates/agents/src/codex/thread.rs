//! The settings of a Codex thread, by which every command, patch and MCP call asks.

use askup_client::Fields;
use serde_json::{Value, json};

use crate::json::Json;
use crate::{Error, Options, SANDBOX_NOTE};

/// A lead's call to wait for a child can take this long.
const MCP_TIMEOUT_SECONDS: u64 = 7 * 24 * 3600;
/// Codex skips that file in a project that it does not trust.
const AGENTS_NOTE: &str = "Before you start, read AGENTS.md at the project's root, and follow it.";

/// Builds the parameters that `thread/start` and `thread/resume` share. `settings` is the result of `config/read`.
pub fn build_thread_params(options: &Options, settings: &Value) -> Result<Value, Error> {
    let user_config = &settings["config"];
    // An approved terminal could be fed more commands unasked, and a hook could answer before askup.
    let mut config =
        Fields::from_iter(["unified_exec_tty", "hooks"].map(|name| (format!("features.{name}"), false.into())));
    let mut servers = user_config["mcp_servers"].as_object().cloned().unwrap_or_default();
    if options.is_trusted {
        import_project_settings(settings.items("layers"), &mut servers, &mut config);
    }
    for (name, server) in &servers {
        if name.contains('.') {
            return Err(Error::Unsupported(format!(
                "rename Codex's MCP server {name:?}: askup cannot gate one with a dot"
            )));
        }
        let tools = server["tools"].as_object().into_iter().flat_map(Fields::keys);
        let tools: Value = tools.map(|tool| (tool.clone(), json!({ "approval_mode": "prompt" }))).collect();
        config.insert(format!("mcp_servers.{name}.default_tools_approval_mode"), "prompt".into());
        config.insert(format!("mcp_servers.{name}.tools"), tools);
    }
    for server in options.all_mcp_servers() {
        let mut entry = server.entry();
        entry["default_tools_approval_mode"] = "prompt".into();
        if options.is_own(&server) {
            // Codex passes on only the variables that are named, and of those only the ones that it has itself.
            entry["env_vars"] = options.variables().into_keys().collect();
        }
        entry["tool_timeout_sec"] = MCP_TIMEOUT_SECONDS.into();
        config.insert(format!("mcp_servers.{}", server.name), entry);
    }
    let has_agents_file = options.dir.ancestors().any(|directory| directory.join("AGENTS.md").exists());
    let notes = Vec::from_iter(
        has_agents_file.then_some(AGENTS_NOTE).into_iter().chain(options.sandbox.then_some(SANDBOX_NOTE)),
    );
    let user_instructions = user_config["developer_instructions"].as_str().unwrap_or_default();
    let instructions = (!notes.is_empty()).then(|| format!("{user_instructions}\n\n{}", notes.join("\n\n")));
    Ok(json!({
        "cwd": options.dir,
        "model": options.model,
        "approvalPolicy": "untrusted",
        "approvalsReviewer": "user",
        // With a sandbox, Codex runs an approved command inside it and, if that fails, a second time outside.
        "sandbox": "danger-full-access",
        "developerInstructions": instructions,
        "config": config,
    }))
}

/// Copies the project's MCP servers and sub-agents into `servers` and `config`. Codex is never told to trust the project,
/// since it would then also load the project's rules, which run commands unasked.
fn import_project_settings(layers: &[Value], servers: &mut Fields, config: &mut Fields) {
    // The layers are in order of descending precedence.
    for layer in layers.iter().rev().filter(|layer| layer["name"]["type"] == "project") {
        for (name, server) in layer["config"]["mcp_servers"].as_object().into_iter().flatten() {
            let fields = server.as_object().into_iter().flatten();
            config.extend(fields.map(|(key, value)| (format!("mcp_servers.{name}.{key}"), value.clone())));
            servers.insert(name.clone(), server.clone());
        }
        let Ok(directory) = layer["name"].path("dotCodexFolder") else { continue };
        for path in
            std::fs::read_dir(directory.join("agents")).into_iter().flatten().flatten().map(|entry| entry.path())
        {
            let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".toml"));
            if let Some(name) = name.filter(|name| !name.contains('.')) {
                config.insert(format!("agents.{name}.config_file"), json!(path));
            }
        }
    }
}
