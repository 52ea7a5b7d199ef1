//! OpenCode's tools and settings. It uses the Messages API.

use serde_json::json;

use super::Step;

pub fn convert_step(step: Step) -> Step {
    match step {
        Step::Shell(command) => Step::tool("bash", json!({ "command": command, "description": "a step" })),
        Step::Write { path, text } => Step::tool("write", json!({ "filePath": path, "content": text })),
        Step::Mcp { server, tool, input } => Step::Tool(format!("{server}_{tool}"), input),
        step => step,
    }
}

pub fn format_config(model_url: &str) -> String {
    let model = json!({ "cost": { "input": 1, "output": 1 }, "limit": { "context": 200_000, "output": 1000 } });
    let options = json!({ "baseURL": format!("{model_url}/v1"), "apiKey": "{env:ANTHROPIC_API_KEY}" });
    let provider = json!({ "npm": "@ai-sdk/anthropic", "options": options, "models": { "model": model } });
    let config = json!({
        "model": "scripted/model",
        "enabled_providers": ["scripted"],
        "provider": { "scripted": provider },
        // Otherwise each conversation starts with a request for its title.
        "agent": { "title": { "disable": true } },
        "autoupdate": false,
        "share": "disabled",
    });
    format!("{config:#}")
}
