//! The Agent Client Protocol, version 1. askup offers the agent no file system or terminal, and only answers its requests.

use std::collections::{HashMap, HashSet};
use std::mem;

use askup_client::{Decision, StallCause, TurnOutcome, Usage};
use serde_json::{Value, json};

use super::{AcpProfile, tools};
use crate::gemini::tools::is_space;
use crate::json::{Json, micros};
use crate::rpc::{self, Failure, Incoming, Peer};
use crate::session::{
    Adapter, ApprovalRequest, Phase, Session, UserMessage, classify_http_status, to_boolean_decision,
};
use crate::usage::add_usage;
use crate::{Error, Kind, McpServer, Options, SANDBOX_NOTE};

const PROTOCOL_VERSION: u64 = 1;
const AUTH_REQUIRED: i64 = -32000;
const VENDOR_VARIABLE_PREFIXES: &[&str] =
    &["ANTHROPIC_", "CLAUDE_", "CODEX_", "GEMINI_", "GOOGLE_", "OPENAI_", "OPENCODE_API_"];

/// What a request of askup's was for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RequestTag {
    Initialize,
    OpenSession,
    SetModel,
    Prompt,
}

pub struct AcpAdapter<'a> {
    options: &'a Options,
    profile: &'static dyn AcpProfile,
    peer: Peer<RequestTag>,
    session_id: Value,
    /// The known fields of each open tool call, by id. Updates and requests carry only the fields that changed.
    tool_calls: HashMap<String, Value>,
    asked_call_ids: HashSet<String>,
    /// The model's text since its last call.
    text_buffer: String,
    /// The tokens of the turns that have ended.
    completed_usage: Usage,
    /// The sum of the context sizes after each reply of this turn, which stands in for its usage until it ends.
    turn_tokens: u64,
    cost_micros: Option<u64>,
    needs_sandbox_note: bool,
}

impl<'a> AcpAdapter<'a> {
    pub fn new(options: &'a Options, profile: &'static dyn AcpProfile) -> Self {
        Self {
            options,
            profile,
            peer: Peer::default(),
            session_id: Value::Null,
            tool_calls: HashMap::new(),
            asked_call_ids: HashSet::new(),
            text_buffer: String::new(),
            completed_usage: Usage::default(),
            turn_tokens: 0,
            cost_micros: None,
            needs_sandbox_note: options.sandbox && options.resume.is_none(),
        }
    }

    /// Starts a turn with `text`, which is not escaped.
    pub fn send_prompt(&mut self, mut text: String, session: &mut Session) {
        // ACP has no system prompt.
        if mem::take(&mut self.needs_sandbox_note) {
            text = format!("{text}\n\n[askup] {SANDBOX_NOTE}");
        }
        let prompt = json!([{ "type": "text", "text": text }]);
        let params = json!({ "sessionId": self.session_id, "prompt": prompt });
        session.send(self.peer.request("session/prompt", params, RequestTag::Prompt));
    }

    fn handle_response(&mut self, tag: RequestTag, result: &Value, session: &mut Session) -> Result<(), Error> {
        match tag {
            RequestTag::Initialize => self.open_session(result, session)?,
            RequestTag::OpenSession => {
                let session_id = self.options.resume.as_deref().map_or_else(|| result.text("sessionId"), Ok)?;
                session.set_conversation_id(session_id);
                self.session_id = session_id.into();
                let Some(model) = self.options.model.as_ref().filter(|_| !self.profile.has_model_flag()) else {
                    session.phase = Phase::Idle;
                    return Ok(());
                };
                let option = result.items("configOptions").iter().find(|option| option["category"] == "model");
                let reason = "this agent does not let a client choose its model; give the model in its `args`";
                let option = option.ok_or_else(|| Error::Unsupported(reason.into()))?;
                let params = json!({ "sessionId": self.session_id, "configId": option["id"], "value": model });
                session.send(self.peer.request("session/set_config_option", params, RequestTag::SetModel));
            }
            RequestTag::SetModel => session.phase = Phase::Idle,
            RequestTag::Prompt => {
                self.finish_turn(&result["usage"], session);
                match result.text("stopReason")? {
                    _ if session.is_interrupting => session.end_turn(TurnOutcome::Interrupted),
                    "end_turn" => session.end_turn(TurnOutcome::Completed),
                    reason => session.fail_turn(None, format!("its turn ended early: {reason}")),
                }
            }
        }
        Ok(())
    }

    fn handle_error(&mut self, tag: RequestTag, failure: Failure, session: &mut Session) -> Result<(), Error> {
        let details = failure.data["details"].as_str().map(|details| format!(" ({details})")).unwrap_or_default();
        let detail = format!("{failure}{details}");
        let cause = match failure.code {
            AUTH_REQUIRED => StallCause::SignedOut,
            // Some agents use the model's HTTP status as the code.
            code => classify_http_status(code.try_into().ok()),
        };
        if tag == RequestTag::OpenSession && self.options.resume.is_some() && cause != StallCause::SignedOut {
            return Err(Error::Resume(detail));
        }
        self.finish_turn(&Value::Null, session);
        if session.is_interrupting {
            session.end_turn(TurnOutcome::Interrupted);
        } else {
            session.fail_turn(Some(cause), detail);
        }
        Ok(())
    }

    fn open_session(&mut self, initialize_result: &Value, session: &mut Session) -> Result<(), Error> {
        if initialize_result["protocolVersion"] != PROTOCOL_VERSION {
            return Err(Error::Protocol(format!(
                "it requires version {} of ACP",
                initialize_result["protocolVersion"]
            )));
        }
        let (vendor, agent_info) = (self.options.vendor(), &initialize_result["agentInfo"]);
        vendor.check_version(agent_info["version"].as_str().unwrap_or_default())?;
        let has_agent_name = |kind: &Kind| kind.acp_agent_name().is_some_and(|name| agent_info["name"] == name);
        if let Some(kind) = Kind::ALL.into_iter().find(has_agent_name).filter(|kind| *kind != vendor) {
            let name = kind.display_name();
            return Err(Error::Unsupported(format!("{name} asks about every call only with `kind = \"{kind}\"`")));
        }
        let servers =
            self.profile.list_replacement_servers(self.options)?.into_iter().chain(self.options.all_mcp_servers());
        let servers = Vec::from_iter(servers.map(|server| self.convert_server(server)));
        let mut params = json!({ "cwd": self.options.dir, "mcpServers": servers });
        let method = match &self.options.resume {
            None => "session/new",
            Some(session_id) if initialize_result["agentCapabilities"]["loadSession"] == true => {
                params["sessionId"] = session_id.as_str().into();
                "session/load"
            }
            Some(_) => return Err(Error::Resume("the agent does not have the capability `loadSession`".into())),
        };
        session.send(self.peer.request(method, params, RequestTag::OpenSession));
        Ok(())
    }

    fn convert_server(&self, mut server: McpServer) -> Value {
        if self.options.is_own(&server) {
            // A lead's children need the vendors' keys and settings, which agents withhold from a server that does not list them.
            let mut variables = self.options.variables();
            variables.retain(|name, _| VENDOR_VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
            server
                .environment
                .extend(variables.into_iter().map(|(name, value)| (name, self.profile.escape_variable(value))));
        }
        let variables =
            Vec::from_iter(server.environment.iter().map(|(name, value)| json!({ "name": name, "value": value })));
        json!({ "name": server.name, "command": server.program, "args": server.arguments, "env": variables })
    }

    /// `usage` is that of the whole turn, if the agent reported it.
    fn finish_turn(&mut self, usage: &Value, session: &mut Session) {
        self.flush_text(session);
        // A call whose end was never reported may still have run.
        for (call_id, tool_call) in mem::take(&mut self.tool_calls) {
            if !self.asked_call_ids.contains(&call_id) && tool_call["status"] == "in_progress" {
                self.audit_call(&call_id, &tool_call, session);
            }
        }
        self.asked_call_ids.drain().for_each(|call_id| session.release_call(&call_id));
        let estimate = Usage { input_tokens: mem::take(&mut self.turn_tokens), ..Usage::default() };
        let turn_usage = if usage.is_object() { self.profile.parse_turn_usage(usage) } else { estimate };
        self.completed_usage = add_usage(self.completed_usage, turn_usage);
        self.update_usage(session);
        session.phase = Phase::Idle;
    }

    fn update_usage(&self, session: &mut Session) {
        let current = Usage { input_tokens: self.turn_tokens, cost_micros: self.cost_micros, ..Usage::default() };
        let usage = add_usage(self.completed_usage, current);
        if usage != Usage::default() {
            session.set_usage(usage);
        }
    }

    fn handle_update(&mut self, update: Value, session: &mut Session) -> Result<(), Error> {
        let text = update["content"]["text"].as_str().unwrap_or_default();
        match update.text("sessionUpdate")? {
            "agent_message_chunk" => {
                session.end_stall();
                self.text_buffer.push_str(text);
            }
            "agent_thought_chunk" => self.profile.handle_thought(text, session),
            "tool_call" | "tool_call_update" => {
                self.flush_text(session);
                let call_id = update.text("toolCallId")?.to_owned();
                if matches!(self.merge_tool_call(&call_id, update)["status"].as_str(), Some("completed" | "failed")) {
                    self.finish_call(&call_id, session);
                }
            }
            "usage_update" => {
                session.count_reply();
                // Gemini CLI does not report a call of an unknown tool.
                session.textless_reply_at = self.text_buffer.is_empty().then(tokio::time::Instant::now);
                self.turn_tokens = self.turn_tokens.saturating_add(update.count("used"));
                if update["cost"]["currency"] == "USD" {
                    self.cost_micros = micros(&update["cost"]["amount"]);
                }
                self.update_usage(session);
            }
            _ => {}
        }
        Ok(())
    }

    fn finish_call(&mut self, call_id: &str, session: &mut Session) {
        let tool_call = &self.tool_calls.remove(call_id).unwrap_or_default();
        session.is_continuing |= !self.asked_call_ids.contains(call_id);
        // A command that exits with an error has still run, so a failed call is audited too.
        if !self.asked_call_ids.remove(call_id) && !self.audit_call(call_id, tool_call, session) {
            return;
        }
        let texts = tool_call.items("content").iter().filter_map(|block| block["content"]["text"].as_str());
        session.record_result(call_id, &Vec::from_iter(texts).join("\n"), tool_call["status"] == "failed");
        session.release_call(call_id);
    }

    /// Returns whether there was anything to audit. The protocol lets the agent choose which calls to ask about, and most
    /// do not ask before they search or think.
    fn audit_call(&self, call_id: &str, tool_call: &Value, session: &mut Session) -> bool {
        let directory = &self.options.dir;
        // A bare failure with no title or input is a call that the agent rejected as invalid.
        let is_described = ["title", "rawInput", "locations"].iter().any(|key| !tool_call[key].is_null());
        let has_effect = matches!(tool_call["kind"].as_str(), Some("execute" | "edit" | "delete" | "move" | "fetch"));
        let fallback = || (has_effect && is_described).then(|| vec![tools::unrecovered(tool_call, directory)]);
        let calls = self.profile.recover_calls(tool_call, directory).or_else(fallback);
        // Gemini CLI loads its built-in skills without asking, which only adds text to the context.
        let calls = calls.filter(|calls| calls.iter().any(|call| call.kind() != askup_terms::ToolKind::Skill));
        calls.map(|calls| session.audit_calls(call_id, calls)).is_some()
    }

    pub fn flush_text(&mut self, session: &mut Session) {
        if !self.text_buffer.is_empty() {
            session.record_text(&mem::take(&mut self.text_buffer));
        }
    }

    fn merge_tool_call(&mut self, call_id: &str, update: Value) -> &Value {
        let known = self.tool_calls.entry(call_id.into()).or_insert_with(|| json!({}));
        if let (Value::Object(known), Value::Object(update)) = (&mut *known, update) {
            known.extend(update.into_iter().filter(|(_, value)| !value.is_null()));
        }
        known
    }

    fn handle_permission_request(&mut self, id: Value, mut params: Value, session: &mut Session) -> Result<(), Error> {
        self.flush_text(session);
        let update = params.take_key("toolCall");
        let call_id = update.text("toolCallId")?.to_owned();
        self.asked_call_ids.insert(call_id.clone());
        let (profile, directory) = (self.profile, &self.options.dir);
        let tool_call = self.merge_tool_call(&call_id, update);
        let find_option =
            |kind: &str| params.items("options").iter().find(|option| option["kind"] == kind)?.get("optionId");
        // A lasting allow would let later calls past the leader.
        let reason = "a request for permission has no option to allow the call once";
        let allow = find_option("allow_once").ok_or_else(|| Error::Protocol(reason.into()))?;
        let context = json!({ "allow": allow, "reject": find_option("reject_once") });
        let calls = profile.recover_calls(tool_call, directory);
        let calls = calls.unwrap_or_else(|| vec![tools::unrecovered(tool_call, directory)]);
        session.request_approval(ApprovalRequest::new(id, call_id, calls, context));
        Ok(())
    }
}

impl Adapter for AcpAdapter<'_> {
    fn accepts_messages_during_turn(&self) -> bool {
        false
    }

    fn start_handshake(&mut self, session: &mut Session) {
        let client = json!({ "name": "askup", "version": env!("CARGO_PKG_VERSION") });
        let params = json!({ "protocolVersion": PROTOCOL_VERSION, "clientInfo": client, "clientCapabilities": {} });
        session.send(self.peer.request("initialize", params, RequestTag::Initialize));
    }

    fn get_raw_paths(&self) -> &'static [&'static str] {
        &[
            "params.toolCall.content.oldText",
            "params.toolCall.content.newText",
            "params.update.content.oldText",
            "params.update.content.newText",
        ]
    }

    fn handle_message(&mut self, message: Value, session: &mut Session) -> Result<(), Error> {
        match self.peer.receive(message)? {
            Incoming::Request { id, method, params } if method == "session/request_permission" => {
                self.handle_permission_request(id, params, session)?;
            }
            Incoming::Request { id, method, .. } => {
                session.record_diagnostic(&format!("askup refused the agent's request {method}"));
                session.send(rpc::error(&id, rpc::METHOD_NOT_FOUND, "askup does not support this request"));
            }
            Incoming::Notification { method, mut params } => match method.as_str() {
                // `session/load` replays the conversation so far.
                "session/update" if session.phase == Phase::Starting && self.options.resume.is_some() => {}
                "session/update" => self.handle_update(params.take_key("update"), session)?,
                "$/cancel_request" => {
                    session.send(create_permission_response(&params["requestId"], &Value::Null));
                    session.withdraw_request(params.take_key("requestId"));
                }
                _ => {}
            },
            Incoming::Response { to, result: Ok(result) } => self.handle_response(to, &result, session)?,
            Incoming::Response { to, result: Err(failure) } => self.handle_error(to, failure, session)?,
        }
        Ok(())
    }

    fn send_decision(&mut self, request: ApprovalRequest, decision: &Decision, session: &mut Session) {
        let (is_allowed, note) = to_boolean_decision(decision);
        // A note can only be the next prompt, and a bare reason is not worth a turn.
        let note = note.filter(|_| decision.message.is_some() || decision.updated_input.is_some());
        session.queued_messages.extend(note.map(UserMessage::from_askup));
        let option_id = match (is_allowed, decision.stop) {
            (true, _) => &request.context["allow"],
            (false, false) => &request.context["reject"],
            (false, true) => &Value::Null,
        };
        session.send(create_permission_response(&request.request_id, option_id));
    }

    fn send_message(&mut self, message: &UserMessage, session: &mut Session) {
        self.send_prompt(escape_prompt(&message.text), session);
    }

    fn interrupt_turn(&mut self, session: &mut Session) {
        session.send(rpc::notification("session/cancel", json!({ "sessionId": self.session_id })));
    }
}

/// Escapes `text` so that the program gives it to the model, and does not run it as a command. The specification has
/// commands start with a slash. Gemini CLI also takes `$`, and trims white space first.
fn escape_prompt(text: &str) -> String {
    if text.trim_start_matches(is_space).starts_with(['/', '$']) { format!("Message: {text}") } else { text.into() }
}

/// A null `option_id` cancels the request.
fn create_permission_response(request_id: &Value, option_id: &Value) -> Value {
    let outcome = match option_id {
        Value::Null => json!({ "outcome": "cancelled" }),
        _ => json!({ "outcome": "selected", "optionId": option_id }),
    };
    rpc::response(request_id, json!({ "outcome": outcome }))
}
