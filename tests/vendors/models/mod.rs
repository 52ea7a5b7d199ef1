//! A scripted model on loopback, which speaks the APIs of all the vendors, and the settings that point their real
//! programs at it. Another test program takes it with `#[path = "../vendors/models/mod.rs"] mod models;`.
#![allow(dead_code, reason = "each test program uses a different part")]

mod gemini;
mod messages;
mod opencode;
mod responses;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

const KEY: &str = "sk-ant-made-up";

/// What the model does next. Each vendor gets it in the terms of its own tools.
#[derive(Clone, Debug)]
pub enum Step {
    Shell(String),
    /// Creates a file, at an absolute path.
    Write {
        path: String,
        text: String,
    },
    Mcp {
        server: String,
        tool: String,
        input: Value,
    },
    /// One of the vendor's own tools. For Codex, `NAMESPACE.NAME` names one in a namespace.
    Tool(String, Value),
    /// Ends the turn.
    Say(String),
    /// Refuses the request, as an API does.
    Fail(String),
    /// Responds with this HTTP status.
    Status(u16),
}

impl Step {
    pub fn shell(command: &str) -> Self {
        Self::Shell(command.into())
    }

    pub fn write(path: &Path, text: &str) -> Self {
        Self::Write { path: path.to_str().unwrap().into(), text: text.into() }
    }

    pub fn mcp(server: &str, tool: &str, input: Value) -> Self {
        Self::Mcp { server: server.into(), tool: tool.into(), input }
    }

    pub fn tool(name: &str, input: Value) -> Self {
        Self::Tool(name.into(), input)
    }

    pub fn say(text: &str) -> Self {
        Self::Say(text.into())
    }
}

/// What one request shows the model.
#[derive(Clone, Debug, Default)]
pub struct Conversation {
    /// Each text that is neither the model's own nor a tool's result: prompts, follow-ups and the vendor's reminders.
    pub told: Vec<String>,
    /// The result of each call so far.
    pub results: Vec<String>,
}

impl Conversation {
    pub fn was_told(&self, text: &str) -> bool {
        self.told.iter().any(|told| told.contains(text))
    }

    /// The step after those that have results, or else the end of the turn.
    pub fn next_of(&self, steps: &[Step]) -> Step {
        steps.get(self.results.len()).cloned().unwrap_or_else(|| Step::say("Done."))
    }
}

/// The server. It keeps no state for a client, so any number can share it.
pub struct Model {
    url: String,
    seen: Arc<Mutex<Vec<Conversation>>>,
    _runtime: Runtime,
}

impl Model {
    /// Each request that offers tools is answered with what `script` gives for it.
    pub fn start(script: impl Fn(&Conversation) -> Step + Send + Sync + 'static) -> Self {
        let (seen, script) = (Arc::new(Mutex::new(Vec::new())), Arc::new(script));
        let log = Arc::clone(&seen);
        let answer = move |uri: Uri, body: Bytes| async move {
            let request: Value = serde_json::from_slice(&body).unwrap_or_default();
            let tool_names = Vec::from_iter(list(&request["tools"]).iter().map(|tool| &tool["name"]));
            let is_opencode = tool_names.iter().any(|name| *name == "bash");
            let is_code_mode = list(&request["input"]).iter().any(|item| item["type"] == "additional_tools");
            let next = |conversation: Conversation| {
                let step =
                    if tool_names.is_empty() && !is_code_mode { Step::say("Done.") } else { script(&conversation) };
                let mut log = log.lock().unwrap();
                log.push(conversation);
                let step = match step {
                    step if is_opencode => opencode::convert_step(step),
                    step if is_code_mode => responses::convert_to_script(step),
                    step => step,
                };
                (step, format!("n{}", log.len()))
            };
            let reply = match uri.path() {
                "/v1/messages" => messages::reply(next(messages::read(&request)), request["stream"] == true),
                "/v1/responses" => responses::reply(next(responses::read(&request))),
                path if path.ends_with(":streamGenerateContent") => gemini::reply(next(gemini::read(&request))),
                _ => return StatusCode::NOT_FOUND.into_response(),
            };
            reply.unwrap_or_else(|(status, message)| {
                let error = json!({ "type": "invalid_request_error", "code": status, "message": message });
                (StatusCode::from_u16(status).unwrap(), axum::Json(json!({ "type": "error", "error": error })))
                    .into_response()
            })
        };
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(
            axum::serve(listener, Router::new().fallback(answer).layer(DefaultBodyLimit::disable())).into_future(),
        );
        Self { url, seen, _runtime: runtime }
    }

    /// Plays these steps to every client.
    pub fn playing(steps: Vec<Step>) -> Self {
        Self::start(move |conversation| conversation.next_of(&steps))
    }

    /// Every request so far.
    pub fn seen(&self) -> Vec<Conversation> {
        self.seen.lock().unwrap().clone()
    }

    /// Whether any request held this text, as a message or in a result.
    pub fn heard(&self, text: &str) -> bool {
        self.seen().iter().any(|seen| seen.told.iter().chain(&seen.results).any(|heard| heard.contains(text)))
    }

    /// Writes settings into a scratch home, by which each vendor's program uses this model and calls nobody else.
    pub fn settle_in(&self, home: &Path) {
        let codex = format!(
            r#"model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ apps = false, plugins = false }}
model_providers.scripted = {{ name = "scripted", base_url = "{}/v1", env_key = "SCRIPTED_KEY" }}
"#,
            self.url
        );
        let gemini = json!({
            "model": { "name": "gemini-2.5-flash" },
            "security": { "auth": { "selectedType": "gemini-api-key" } },
            "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false },
            "privacy": { "usageStatisticsEnabled": false },
            "telemetry": { "enabled": false },
        });
        for (dir, name, text) in [
            (".codex", "config.toml", codex),
            (".config/opencode", "opencode.json", opencode::format_config(&self.url)),
            (".gemini", "settings.json", format!("{gemini:#}")),
        ] {
            fs::create_dir_all(home.join(dir)).unwrap();
            fs::write(home.join(dir).join(name), text).unwrap();
        }
    }

    /// Adds the variables that go with [`Model::settle_in`] to a command whose environment was cleared.
    pub fn equip<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        // Through the proxy, any other request ends here too.
        let addresses = ["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY"];
        let switches = [
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "DISABLE_AUTOUPDATER",
            "DISABLE_ERROR_REPORTING",
            "DISABLE_TELEMETRY",
            "GEMINI_CLI_NO_RELAUNCH",
            "OPENCODE_DISABLE_AUTOUPDATE",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS",
            "OPENCODE_DISABLE_MODELS_FETCH",
        ];
        command
            .envs(addresses.map(|name| (name, &self.url)))
            .envs(["ANTHROPIC_API_KEY", "GEMINI_API_KEY", "SCRIPTED_KEY"].map(|name| (name, KEY)))
            .envs(switches.map(|name| (name, "1")))
            .envs([("NO_PROXY", "127.0.0.1"), ("SHELL", "/bin/bash")])
    }
}

fn describe_status(status: u16) -> String {
    StatusCode::from_u16(status).unwrap().canonical_reason().unwrap().into()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string, or of a list of blocks.
fn text_of(content: &Value) -> String {
    let blocks = list(content).iter().filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(blocks).collect::<Vec<_>>().join("\n")
}

fn event_stream(events: &[Value]) -> Response {
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    ([(header::CONTENT_TYPE, "text/event-stream")], events.iter().map(frame).collect::<String>()).into_response()
}
