//! Claude Code's control protocol.
//!
//! Each call comes twice. A `PreToolUse` callback gives its directory, and is answered "ask", which holds even if
//! Claude Code has dropped askup's settings. `can_use_tool` then waits for the decision, with no time limit.

use std::collections::{HashMap, HashSet};

use askup_client::{Decision, StallCause, TurnOutcome};
use askup_terms::{ToolCall, ToolKind};
use serde_json::{Value, json};
use uuid::Uuid;

use super::command;
use super::tools::{CallLocation, ToolUse, mark_skill_effects, refuse_nested_worktree};
use super::usage::{self, UsageTracker};
use crate::json::{Json, flatten_text, parse_with_raw};
use crate::session::{Adapter, ApprovalRequest, Effect, Phase, Session, UserMessage, classify_http_status};
use crate::{Error, Options, SANDBOX_NOTE};

const INITIALIZE: &str = "initialize";
const INTERRUPT: &str = "interrupt";
/// The id of the callback that runs before each further model request of a turn.
const BUDGET_CALLBACK: &str = "budget";
const BUDGET_CALLBACK_TIMEOUT_SECONDS: u64 = 21 * 24 * 3600;

pub struct ClaudeAdapter<'a> {
    options: &'a Options,
    is_plan_mode: bool,
    usage: UsageTracker,
    /// By call id, from the callback until the request.
    call_locations: HashMap<String, CallLocation>,
    /// The name of each tool that the model has called, by call id, until its result.
    called_tools: HashMap<String, String>,
    allowed_call_ids: HashSet<String>,
    /// Calls that can keep running after their result.
    background_call_ids: HashSet<String>,
    /// Messages that Claude Code has not started on. It can report being idle while one is in the pipe.
    queued_message_ids: HashSet<String>,
    /// The slash commands that the user or the project defined.
    custom_commands: HashSet<String>,
    /// The cause of the API error in the latest reply.
    api_error_cause: Option<StallCause>,
    /// An interrupt was sent, and no later turn has started.
    was_interrupted: bool,
    reports_message_state: bool,
    reports_session_state: bool,
}

impl<'a> ClaudeAdapter<'a> {
    pub fn new(options: &'a Options, is_plan_mode: bool) -> Self {
        Self {
            options,
            is_plan_mode,
            usage: UsageTracker::default(),
            call_locations: HashMap::new(),
            called_tools: HashMap::new(),
            allowed_call_ids: HashSet::new(),
            background_call_ids: HashSet::new(),
            queued_message_ids: HashSet::new(),
            custom_commands: HashSet::new(),
            api_error_cause: None,
            was_interrupted: false,
            reports_message_state: false,
            reports_session_state: false,
        }
    }

    fn handle_request(&mut self, id: Value, request: Value, session: &mut Session) -> Result<(), Error> {
        match request.text("subtype")? {
            "hook_callback" if request["callback_id"] == BUDGET_CALLBACK => {
                session.effects.push(Effect::SendWithinBudget(create_control_response(&id, json!({}))));
            }
            "hook_callback" => {
                let input = parse_with_raw(request.text("input")?.as_bytes(), &["tool_input"]).unwrap_or_default();
                self.call_locations.insert(input.text("tool_use_id")?.into(), CallLocation::from_hook_input(&input)?);
                let ask = json!({ "hookEventName": "PreToolUse", "permissionDecision": "ask" });
                session.send(create_control_response(&id, json!({ "hookSpecificOutput": ask })));
            }
            "can_use_tool" => {
                let tool_use = ToolUse { input: request.raw_input("input")?, tool: request.text("tool_name")?.into() };
                let call_id = request.text("tool_use_id")?;
                let location = self
                    .call_locations
                    .remove(call_id)
                    .unwrap_or_else(|| CallLocation::guess_from_directory(&self.options.dir));
                let mut call = refuse_nested_worktree(tool_use.call(&location), &self.options.dir);
                if call.kind() == ToolKind::Skill
                    && let Ok(ToolCall::Skill { name }) = call.parse()
                    // Plugins and a trusted project's subdirectories define skills that askup does not find.
                    && command::has_file_mention(self.options, &name).unwrap_or(self.options.is_trusted || name.contains(':'))
                {
                    call = mark_skill_effects(call);
                }
                let original_input = (call.input != tool_use.input).then(|| tool_use.input.as_str());
                let context = json!({ "tool": tool_use.tool, "input": original_input });
                let request = ApprovalRequest::new(id, call_id, vec![call], context);
                session.request_approval(ApprovalRequest { subagent: location.subagent, ..request });
            }
            "elicitation" => session.send(create_control_response(&id, json!({ "action": "decline" }))),
            other => {
                let error = format!("askup does not support the request {other:?}");
                session.record_diagnostic(&error);
                let response = json!({ "subtype": "error", "request_id": id, "error": error });
                session.send(json!({ "type": "control_response", "response": response }));
            }
        }
        Ok(())
    }

    fn handle_response(&mut self, response: &Value, session: &mut Session) -> Result<(), Error> {
        match response["request_id"].as_str() {
            Some(INITIALIZE) => self.handle_initialized(response, session)?,
            Some(INTERRUPT) => session.is_interrupting = false,
            Some(id) if id.starts_with(usage::REQUEST_ID_PREFIX) => self.usage.handle_response(response, session),
            _ => {}
        }
        Ok(())
    }

    fn handle_initialized(&mut self, response: &Value, session: &mut Session) -> Result<(), Error> {
        if response["subtype"] != "success" {
            return Err(Error::Protocol(format!("it refused the handshake: {}", response["error"])));
        }
        let state = &response["response"];
        self.options.vendor().check_version(state["claude_code_version"].as_str().unwrap_or_default())?;
        if state["hooks_applied"] == false
            || state["current_permission_mode"].as_str().is_some_and(|mode| mode != "default")
        {
            return Err(Error::Protocol("it would not send askup every call".into()));
        }
        let commands = state.items("commands").iter().filter(|command| command["builtin"] != true);
        self.custom_commands = commands.filter_map(|command| Some(format!("/{}", command["name"].as_str()?))).collect();
        if self.is_plan_mode {
            session.send(create_control_request("plan", json!({ "subtype": "set_permission_mode", "mode": "plan" })));
        }
        if self.options.resume.is_some() {
            self.usage.request_baseline(session);
        }
        session.phase = Phase::Idle;
        Ok(())
    }

    fn handle_assistant_message(&mut self, message: &Value, session: &mut Session) -> Result<(), Error> {
        // Claude Code reports an API error as a reply.
        if let Some(error) = message["error"].as_str() {
            self.api_error_cause = Some(classify_error(error));
            return Ok(());
        }
        self.usage.handle_reply(message, session);
        for block in message["message"].items("content") {
            match block["type"].as_str() {
                Some("text") if message["parent_tool_use_id"].is_null() => session.record_text(block.text("text")?),
                Some("tool_use") => {
                    drop(self.called_tools.insert(block.text("id")?.into(), block.text("name")?.into()))
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn handle_tool_result(&mut self, result: &Value, session: &mut Session) -> Result<(), Error> {
        let (call_id, is_error) = (result.text("tool_use_id")?, result["is_error"] == true);
        self.call_locations.remove(call_id);
        let was_allowed = self.allowed_call_ids.remove(call_id);
        if self.called_tools.remove(call_id).is_some_and(|tool| has_external_effect(&tool)) && !was_allowed && !is_error
        {
            return Err(Error::Protocol("it ran a tool that askup had not allowed".into()));
        }
        session.record_result(call_id, &flatten_text(&result["content"]), is_error);
        if is_error || !self.background_call_ids.contains(call_id) {
            session.release_call(call_id);
        }
        Ok(())
    }

    fn handle_system_message(&mut self, message: &Value, session: &mut Session) -> Result<(), Error> {
        let call_id = message["tool_use_id"].as_str();
        match message["subtype"].as_str().unwrap_or_default() {
            "init" => {
                // Older releases report their version only here.
                self.options.vendor().check_version(message["claude_code_version"].as_str().unwrap_or_default())?;
                message["session_id"].as_str().into_iter().for_each(|id| session.set_conversation_id(id));
            }
            "session_state_changed" if session.phase != Phase::Starting => {
                self.reports_session_state = true;
                if message["state"] == "idle" { self.handle_idle(session) } else { session.phase = Phase::Working }
            }
            "api_retry" => {
                let (status, error) =
                    (message["error_status"].as_u64(), message["error"].as_str().unwrap_or("unknown"));
                let detail =
                    status.map_or(format!("no response ({error})"), |status| format!("HTTP {status} ({error})"));
                self.usage.abort_stream(session);
                session.report_stall(classify_http_status(status), detail);
            }
            "task_started" => self.background_call_ids.extend(call_id.map(String::from)),
            "task_notification" if let Some(call_id) = call_id => {
                self.background_call_ids.remove(call_id);
                session.release_call(call_id);
            }
            _ => {}
        }
        Ok(())
    }

    fn handle_turn_result(&mut self, result: &Value, session: &mut Session) -> Result<(), Error> {
        let text = result["result"].as_str();
        let detail = text.or(result["errors"][0].as_str()).or(result["subtype"].as_str()).unwrap_or("no reason given");
        if session.phase == Phase::Starting {
            return Err(match self.options.resume {
                Some(_) => Error::Resume(detail.into()),
                None => Error::Failed(format!("Claude Code failed: {detail}")),
            });
        }
        self.usage.handle_result(result, session);
        let (cause, was_interrupted) = (self.api_error_cause.take(), std::mem::take(&mut self.was_interrupted));
        if result["is_error"] != true && result["subtype"] == "success" {
            session.answer = text.unwrap_or_default().into();
            session.end_turn(TurnOutcome::Completed);
        } else if was_interrupted && result["subtype"] == "error_during_execution" {
            session.end_turn(TurnOutcome::Interrupted);
        } else {
            session.fail_turn(cause, detail.into());
        }
        // Sub-agents keep working after a result, so a change of state is the better signal.
        if !self.reports_session_state {
            self.handle_idle(session);
        }
        Ok(())
    }

    fn handle_idle(&self, session: &mut Session) {
        if self.queued_message_ids.is_empty() || !self.reports_message_state {
            session.phase = Phase::Idle;
        }
    }

    /// Whether `message` is the person's use of a custom slash command. It must have no `@path`, which would be read unasked.
    fn is_custom_command(&self, message: &UserMessage) -> bool {
        let name = message.text.split_whitespace().next().unwrap_or_default();
        self.options.is_trusted
            && message.is_from_person()
            && self.custom_commands.contains(name)
            && !message.text.contains('@')
            && command::has_file_mention(self.options, name.trim_start_matches('/')) == Some(false)
    }
}

impl Adapter for ClaudeAdapter<'_> {
    fn accepts_messages_during_turn(&self) -> bool {
        true
    }

    fn start_handshake(&mut self, session: &mut Session) {
        let hooks = json!({
            "PreToolUse": [{ "hookCallbackIds": ["location"] }],
            "PostToolBatch": [{ "hookCallbackIds": [BUDGET_CALLBACK], "timeout": BUDGET_CALLBACK_TIMEOUT_SECONDS }],
        });
        let mut request = json!({ "subtype": INITIALIZE, "hooks": hooks });
        if self.options.sandbox {
            request["appendSystemPrompt"] = SANDBOX_NOTE.into();
        }
        session.send(create_control_request(INITIALIZE, request));
    }

    fn get_raw_paths(&self) -> &'static [&'static str] {
        &["request.input", "message.content.input", "tool_use_result"]
    }

    fn handle_message(&mut self, mut message: Value, session: &mut Session) -> Result<(), Error> {
        match message.text("type")? {
            "control_request" => {
                self.handle_request(message.take_key("request_id"), message.take_key("request"), session)?
            }
            "control_cancel_request" => session.withdraw_request(message.take_key("request_id")),
            "control_response" => self.handle_response(&message["response"], session)?,
            "stream_event" if message["parent_tool_use_id"].is_null() => {
                self.usage.handle_stream_event(&message["event"], session)
            }
            "assistant" => self.handle_assistant_message(&message, session)?,
            "user" => {
                for block in message["message"].items("content").iter().filter(|block| block["type"] == "tool_result") {
                    self.handle_tool_result(block, session)?;
                }
            }
            "result" => self.handle_turn_result(&message, session)?,
            "system" => self.handle_system_message(&message, session)?,
            "command_lifecycle" => {
                self.reports_message_state = true;
                if message["state"] != "queued" {
                    self.queued_message_ids.remove(message.text("command_uuid")?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn send_decision(&mut self, request: ApprovalRequest, decision: &Decision, session: &mut Session) {
        let input = request.context.raw_input("input").ok().or_else(|| Some(request.calls.first()?.input.clone()));
        let input = input.unwrap_or_else(|| json!({}).into());
        let tool_use = ToolUse { input, tool: request.context["tool"].as_str().unwrap_or_default().into() };
        let mut reply = tool_use.reply(decision, self.options.sandbox);
        if reply["behavior"] == "allow" {
            self.allowed_call_ids.insert(request.call_id);
            let tool = &tool_use.tool;
            if tool_use.kind() == ToolKind::ExitPlan {
                reply["updatedPermissions"] =
                    json!([{ "type": "setMode", "mode": "default", "destination": "session" }]);
            }
            // Claude Code tells the model neither of these. Sent first, they reach it with the tool's result.
            let edit =
                decision.updated_input.iter().map(|input| format!("[askup] Your {tool} call was changed to {input}"));
            let note = decision
                .message
                .iter()
                .map(|note| format!("[askup] Your {tool} call was allowed, with this note: {note}"));
            for text in edit.chain(note).filter(|_| !tool_use.takes_message()) {
                self.send_message(&UserMessage::from_askup(text), session);
            }
        }
        session.send(create_control_response(&request.request_id, reply));
    }

    fn send_message(&mut self, message: &UserMessage, session: &mut Session) {
        // A resumed conversation drops a message whose id it has seen.
        let uuid = Uuid::new_v4().to_string();
        // With `client_composed`, slash commands and `@path` are plain text.
        let is_literal = !self.is_custom_command(message);
        let content = json!({ "role": "user", "content": message.text });
        session.send(json!({ "type": "user", "uuid": uuid, "message": content, "client_composed": is_literal }));
        self.queued_message_ids.insert(uuid);
    }

    fn interrupt_turn(&mut self, session: &mut Session) {
        self.was_interrupted = true;
        session.send(create_control_request(INTERRUPT, json!({ "subtype": INTERRUPT })));
    }
}

fn classify_error(error: &str) -> StallCause {
    match error {
        "authentication_failed" => StallCause::SignedOut,
        "rate_limit" => StallCause::RateLimited,
        _ => StallCause::Retrying,
    }
}

/// Whether `tool` is known to act outside the conversation, so that a run with no request is certainly a fault.
fn has_external_effect(tool: &str) -> bool {
    matches!(ToolKind::from_name(tool), ToolKind::Shell | ToolKind::Read | ToolKind::Write | ToolKind::Fetch)
        || askup_terms::get_mcp_server(tool).is_some()
}

pub fn create_control_request(id: &str, request: Value) -> Value {
    json!({ "type": "control_request", "request_id": id, "request": request })
}

fn create_control_response(id: &Value, response: Value) -> Value {
    json!({ "type": "control_response", "response": { "subtype": "success", "request_id": id, "response": response } })
}
