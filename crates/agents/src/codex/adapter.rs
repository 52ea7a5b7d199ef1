//! Codex's app-server protocol.

use std::collections::{HashMap, HashSet};

use askup_client::{Call, Decision, StallCause, TurnOutcome};
use serde_json::{Value, json};

use super::thread::build_thread_params;
use super::usage::UsageTracker;
use super::{command, questions, tools};
use crate::json::{Json, flatten_text};
use crate::rpc::{self, Incoming, Peer};
use crate::session::{
    Adapter, ApprovalRequest, Phase, Session, UserMessage, classify_http_status, to_boolean_decision,
};
use crate::{Error, Options};

const COMMAND_APPROVAL: &str = "item/commandExecution/requestApproval";
const PATCH_APPROVAL: &str = "item/fileChange/requestApproval";
const MCP_ELICITATION: &str = "mcpServer/elicitation/request";
const BLOCKING_QUESTION: &str = "item/tool/requestUserInput";
/// Stands in for a method: an asynchronous question is a message, and so is its answer.
const ASYNC_QUESTION: &str = "agentMessage";
const MCP_RESOURCE_TOOLS: &[&str] = &["list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource"];
const UNUSED_NOTIFICATIONS: &[&str] =
    &["item/agentMessage/delta", "item/commandExecution/outputDelta", "rawResponseItem/completed", "turn/diff/updated"];

/// What a request of askup's was for.
enum RequestTag {
    Initialize,
    ReadConfig,
    OpenThread,
    /// A message for the thread with this id.
    StartTurn(String),
    Interrupt,
}

pub struct CodexAdapter<'a> {
    options: &'a Options,
    peer: Peer<RequestTag>,
    usage: UsageTracker,
    main_thread_id: String,
    /// The thread id of each running turn, by turn id. Sub-agents have their own threads.
    running_turns: HashMap<String, String>,
    ended_turn_ids: HashSet<String>,
    /// Started items that have had no request yet, by call id. A request for a patch does not include the patch.
    unasked_items: HashMap<String, Value>,
    asked_call_ids: HashSet<String>,
    /// By thread id.
    subagent_names: HashMap<String, String>,
}

impl<'a> CodexAdapter<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            peer: Peer::default(),
            usage: UsageTracker::default(),
            main_thread_id: String::new(),
            running_turns: HashMap::new(),
            ended_turn_ids: HashSet::new(),
            unasked_items: HashMap::new(),
            asked_call_ids: HashSet::new(),
            subagent_names: HashMap::new(),
        }
    }

    fn handle_response(&mut self, tag: RequestTag, result: &Value, session: &mut Session) -> Result<(), Error> {
        match tag {
            RequestTag::Initialize => {
                // The user agent starts with `askup/VERSION `, where the version is Codex's.
                let version = result["userAgent"].as_str().and_then(|text| text.split(['/', ' ']).nth(1));
                self.options.vendor().check_version(version.unwrap_or_default())?;
                let home = result.path("codexHome")?;
                if command::has_own_rules(&home)? {
                    return Err(Error::Unsupported(format!(
                        "Codex would run commands unasked by the rules in {}/rules; set CODEX_HOME in the agent's `env`, \
                         not in a wrapper, so that askup can set them aside",
                        home.display()
                    )));
                }
                session.send(rpc::notification("initialized", json!({})));
                session.send(self.peer.request(
                    "config/read",
                    json!({ "cwd": self.options.dir, "includeLayers": self.options.is_trusted }),
                    RequestTag::ReadConfig,
                ));
            }
            RequestTag::ReadConfig => {
                let mut params = build_thread_params(self.options, result)?;
                let method = if let Some(thread_id) = &self.options.resume {
                    (params["threadId"], params["excludeTurns"]) = (thread_id.as_str().into(), true.into());
                    "thread/resume"
                } else {
                    params["experimentalRawEvents"] = true.into();
                    "thread/start"
                };
                session.send(self.peer.request(method, params, RequestTag::OpenThread));
            }
            RequestTag::OpenThread => {
                if result["approvalPolicy"] != "untrusted" || result["approvalsReviewer"] != "user" {
                    return Err(Error::Protocol("it would not send askup every approval".into()));
                }
                self.main_thread_id = result["thread"].text("id")?.into();
                session.set_conversation_id(&self.main_thread_id);
                session.phase = Phase::Idle;
            }
            RequestTag::StartTurn(_) | RequestTag::Interrupt => {}
        }
        Ok(())
    }

    fn handle_request(&mut self, id: Value, method: &str, params: &Value, session: &mut Session) -> Result<(), Error> {
        let (directory, meta) = (&self.options.dir, &params["_meta"]);
        let questions = params.items("questions");
        let (call_id, calls) = match method {
            COMMAND_APPROVAL => (params.text("itemId")?.to_owned(), vec![tools::command(params, directory)?]),
            PATCH_APPROVAL => {
                let item = self.unasked_items.get(params.text("itemId")?);
                let calls = item.map(|item| tools::file_changes(item, directory)).transpose()?;
                (params.text("itemId")?.to_owned(), calls.unwrap_or_default())
            }
            MCP_ELICITATION if meta["codex_approval_kind"] == "mcp_tool_call" => {
                let (server, tool) = (params.text("serverName")?, meta.text("tool_name")?);
                // The request has no item id.
                let item = self.unasked_items.iter().find(|(_, item)| item["server"] == server && item["tool"] == tool);
                let call_id = item.map_or_else(|| id.to_string(), |(call_id, _)| call_id.clone());
                (call_id, vec![tools::mcp(server, tool, &meta["tool_params"], directory)])
            }
            // An answer is stored in the journal, which is no place for a secret.
            BLOCKING_QUESTION if questions.iter().all(|question| question["isSecret"] != true) => {
                (params.text("itemId")?.to_owned(), vec![questions::create_call(questions, directory)])
            }
            _ => {
                session.record_diagnostic(&format!("askup refused Codex's request {method}"));
                session.send(match method {
                    MCP_ELICITATION => rpc::response(&id, json!({ "action": "decline" })),
                    BLOCKING_QUESTION => rpc::response(&id, json!({ "answers": {} })),
                    "item/permissions/requestApproval" => {
                        rpc::response(&id, json!({ "permissions": {}, "scope": "turn" }))
                    }
                    _ => rpc::error(&id, rpc::METHOD_NOT_FOUND, "askup does not support this request"),
                });
                return Ok(());
            }
        };
        let thread_id = params.text("threadId")?;
        self.unasked_items.remove(&call_id);
        self.asked_call_ids.insert(call_id.clone());
        self.usage.handle_reply(thread_id, None, session);
        let context = json!({ "method": method, "threadId": thread_id, "questions": questions });
        self.request_approval(ApprovalRequest::new(id, call_id, calls, context), thread_id, session);
        Ok(())
    }

    fn request_approval(&self, request: ApprovalRequest, thread_id: &str, session: &mut Session) {
        let get_name = || self.subagent_names.get(thread_id).map_or("sub-agent", String::as_str).to_owned();
        session.request_approval(ApprovalRequest {
            subagent: (thread_id != self.main_thread_id).then(get_name),
            ..request
        });
    }

    fn handle_notification(&mut self, method: &str, mut params: Value, session: &mut Session) -> Result<(), Error> {
        match method {
            "turn/started" => self.handle_turn_started(params.text("threadId")?, &params["turn"], session)?,
            "turn/completed" => self.handle_turn_completed(params.text("threadId")?, &params["turn"], session)?,
            "item/started" | "item/completed" => {
                let item = params.take_key("item");
                self.handle_item(item, method == "item/completed", params.text("threadId")?, session)?;
            }
            "serverRequest/resolved" => session.withdraw_request(params.take_key("requestId")),
            "rawResponse/completed" => {
                self.usage.handle_reply(params.text("threadId")?, Some(&params["usage"]), session)
            }
            "thread/tokenUsage/updated" => {
                let has_no_turn = self.running_turns.is_empty() && self.ended_turn_ids.is_empty();
                let is_history = has_no_turn && self.options.resume.is_some();
                self.usage.handle_totals(params.text("threadId")?, &params["tokenUsage"], is_history, session);
            }
            "error" if params["willRetry"] == true => {
                let error = &params["error"];
                let detail = error["additionalDetails"].as_str().or(error["message"].as_str()).unwrap_or_default();
                session.report_stall(classify_error(error), detail.into());
            }
            _ => {}
        }
        Ok(())
    }

    fn handle_turn_started(&mut self, thread_id: &str, turn: &Value, session: &mut Session) -> Result<(), Error> {
        let turn_id = turn.text("id")?;
        if !self.ended_turn_ids.contains(turn_id) {
            self.running_turns.insert(turn_id.into(), thread_id.into());
            // The interrupt came before this turn had an id.
            if session.is_interrupting {
                self.interrupt_turn(session);
            }
        }
        Ok(())
    }

    fn handle_turn_completed(&mut self, thread_id: &str, turn: &Value, session: &mut Session) -> Result<(), Error> {
        self.running_turns.remove(turn.text("id")?);
        self.ended_turn_ids.insert(turn.text("id")?.into());
        let status = turn["status"].as_str().unwrap_or("no status");
        if status == "interrupted" {
            // An interrupt leaves the turn's commands running.
            let params = json!({ "threadId": thread_id });
            session.send(self.peer.request("thread/backgroundTerminals/clean", params, RequestTag::Interrupt));
        }
        match status {
            _ if thread_id != self.main_thread_id => {}
            "completed" => session.end_turn(TurnOutcome::Completed),
            "interrupted" if session.is_interrupting => session.end_turn(TurnOutcome::Interrupted),
            _ => {
                let detail = turn["error"]["message"].as_str().unwrap_or(status);
                session.fail_turn(Some(classify_error(&turn["error"])), detail.into());
            }
        }
        Ok(())
    }

    fn handle_item(
        &mut self,
        item: Value,
        is_completed: bool,
        thread_id: &str,
        session: &mut Session,
    ) -> Result<(), Error> {
        if matches!(item.text("type")?, "agentMessage" | "reasoning") {
            // The model is streaming, so this reply has no usage yet.
            session.is_continuing |= !is_completed;
            self.usage.handle_text(thread_id, item["type"] == "agentMessage" && item["phase"] != "commentary");
        }
        match item.text("type")? {
            "agentMessage" if is_completed && !item.items("questions").is_empty() => {
                let (call_id, questions) = (item.text("id")?, item.items("questions"));
                let calls = vec![questions::create_call(questions, &self.options.dir)];
                let context = json!({ "method": ASYNC_QUESTION, "threadId": thread_id, "questions": questions });
                self.request_approval(
                    ApprovalRequest::new(call_id.into(), call_id, calls, context),
                    thread_id,
                    session,
                );
            }
            "agentMessage" if is_completed && thread_id == self.main_thread_id => {
                session.record_text(item.text("text")?)
            }
            "agentMessage" | "reasoning" => session.end_stall(),
            "subAgentActivity" => {
                self.subagent_names.insert(item.text("agentThreadId")?.into(), item.text("agentPath")?.into());
            }
            "commandExecution" | "fileChange" | "mcpToolCall" => self.handle_call_item(item, is_completed, session)?,
            _ => {}
        }
        Ok(())
    }

    fn handle_call_item(&mut self, item: Value, is_completed: bool, session: &mut Session) -> Result<(), Error> {
        let call_id = item.text("id")?.to_owned();
        let has_run = item["status"] == "completed" || !item["processId"].is_null() || !item["exitCode"].is_null();
        if has_run && self.asked_call_ids.insert(call_id.clone()) {
            session.audit_calls(&call_id, self.convert_item(&item)?);
        }
        if !is_completed {
            if !self.asked_call_ids.contains(&call_id) {
                self.unasked_items.insert(call_id, item);
            }
            return Ok(());
        }
        self.unasked_items.remove(&call_id);
        if self.asked_call_ids.remove(&call_id) {
            let outputs = [&item["aggregatedOutput"], &item["result"]["content"], &item["error"]["message"]];
            session.record_result(&call_id, &outputs.map(flatten_text).concat(), item["status"] != "completed");
            session.release_call(&call_id);
        }
        Ok(())
    }

    fn convert_item(&self, item: &Value) -> Result<Vec<Call>, Error> {
        match item.text("type")? {
            "fileChange" => tools::file_changes(item, &self.options.dir),
            "commandExecution" => Ok(vec![tools::command(item, &self.options.dir)?]),
            // Codex reports the listing and reading of MCP resources as MCP calls, and never asks about them.
            _ if MCP_RESOURCE_TOOLS.contains(&item.text("tool")?) => Ok(Vec::new()),
            _ => Ok(vec![tools::mcp(item.text("server")?, item.text("tool")?, &item["arguments"], &self.options.dir)]),
        }
    }

    /// During a turn, the message joins that turn.
    fn start_turn(&mut self, thread_id: &str, text: &str, session: &mut Session) {
        let params = json!({ "threadId": thread_id, "input": [{ "type": "text", "text": text }] });
        session.send(self.peer.request("turn/start", params, RequestTag::StartTurn(thread_id.into())));
    }
}

impl Adapter for CodexAdapter<'_> {
    fn accepts_messages_during_turn(&self) -> bool {
        true
    }

    fn start_handshake(&mut self, session: &mut Session) {
        let client = json!({ "name": "askup", "version": env!("CARGO_PKG_VERSION") });
        let capabilities = json!({ "experimentalApi": true, "optOutNotificationMethods": UNUSED_NOTIFICATIONS });
        let params = json!({ "clientInfo": client, "capabilities": capabilities });
        session.send(self.peer.request("initialize", params, RequestTag::Initialize));
    }

    fn get_raw_paths(&self) -> &'static [&'static str] {
        &["params.item.changes.diff"]
    }

    fn handle_message(&mut self, message: Value, session: &mut Session) -> Result<(), Error> {
        match self.peer.receive(message)? {
            Incoming::Request { id, method, params } => self.handle_request(id, &method, &params, session)?,
            Incoming::Notification { method, params } => self.handle_notification(&method, params, session)?,
            Incoming::Response { to: RequestTag::StartTurn(thread_id), result: Ok(result) } => {
                self.handle_turn_started(&thread_id, &result["turn"], session)?;
            }
            Incoming::Response { to, result: Ok(result) } => self.handle_response(to, &result, session)?,
            Incoming::Response { to, result: Err(failure) } => match to {
                RequestTag::Interrupt => {}
                // Some sub-agents accept messages only from their parent.
                RequestTag::StartTurn(thread_id) if thread_id != self.main_thread_id => {}
                RequestTag::OpenThread if self.options.resume.is_some() => return Err(Error::Resume(failure.message)),
                _ => return Err(Error::Failed(format!("Codex failed: {failure}"))),
            },
        }
        if session.phase != Phase::Starting {
            let is_working = !self.running_turns.is_empty() || self.peer.open().next().is_some();
            session.phase = if is_working { Phase::Working } else { Phase::Idle };
        }
        Ok(())
    }

    fn send_decision(&mut self, request: ApprovalRequest, decision: &Decision, session: &mut Session) {
        let ApprovalRequest { request_id, context, .. } = request;
        let (is_allowed, note) = to_boolean_decision(decision);
        let verdict = match (is_allowed, decision.stop) {
            (true, _) => "accept",
            (_, true) => "cancel",
            _ => "decline",
        };
        let (result, note) = match context["method"].as_str().unwrap_or_default() {
            ASYNC_QUESTION => {
                let answers = questions::format_answers(context.items("questions"), decision);
                return session.queued_messages.extend(answers.map(UserMessage::from_askup));
            }
            BLOCKING_QUESTION => (questions::build_response(context.items("questions"), decision), None),
            MCP_ELICITATION => (json!({ "action": verdict, "content": {} }), note),
            _ => (json!({ "decision": verdict }), note),
        };
        if let Some((note, thread_id)) = note.zip(context["threadId"].as_str()) {
            self.start_turn(thread_id, &note, session);
        }
        session.send(rpc::response(&request_id, result));
    }

    fn send_message(&mut self, message: &UserMessage, session: &mut Session) {
        self.start_turn(&self.main_thread_id.clone(), &message.text, session);
    }

    fn interrupt_turn(&mut self, session: &mut Session) {
        for (turn_id, thread_id) in &self.running_turns {
            let params = json!({ "threadId": thread_id, "turnId": turn_id });
            session.send(self.peer.request("turn/interrupt", params, RequestTag::Interrupt));
        }
    }
}

/// `codexErrorInfo` is a name, or an object whose one value has the HTTP status.
fn classify_error(error: &Value) -> StallCause {
    match &error["codexErrorInfo"] {
        Value::String(name) if name == "unauthorized" => StallCause::SignedOut,
        Value::String(name) if name.ends_with("LimitExceeded") => StallCause::RateLimited,
        info => {
            classify_http_status(info.as_object().and_then(|info| info.values().next()?["httpStatusCode"].as_u64()))
        }
    }
}
