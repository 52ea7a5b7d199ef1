//! ACP for prompts, text and sessions, and the plugin's notifications for calls, usage and retries.

use std::collections::HashSet;

use askup_client::{Decision, StallCause, Usage};
use serde_json::{Value, json};

use super::tools;
use crate::acp::{Acp, AcpAdapter};
use crate::json::{Json, micros};
use crate::session::{Adapter, ApprovalRequest, Effect, Phase, Session, UserMessage};
use crate::session::{classify_error_text, classify_http_status, to_boolean_decision};
use crate::usage::add_usage;
use crate::{Error, Options, rpc};

pub struct OpenCodeAdapter<'a> {
    options: &'a Options,
    acp: AcpAdapter<'a>,
    is_plugin_loaded: bool,
    server_names: Vec<String>,
    /// The slash commands whose templates neither run a command nor read a file.
    safe_commands: HashSet<String>,
    /// The ids of the calls that askup allowed in this turn.
    allowed_call_ids: HashSet<String>,
}

impl<'a> OpenCodeAdapter<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            acp: AcpAdapter::new(options, &Acp),
            is_plugin_loaded: false,
            server_names: Vec::from_iter(
                options.all_mcp_servers().iter().map(|server| tools::sanitize_server_name(&server.name)),
            ),
            safe_commands: HashSet::new(),
            allowed_call_ids: HashSet::new(),
        }
    }

    fn handle_plugin_notification(&mut self, name: &str, params: &Value, session: &mut Session) -> Result<(), Error> {
        match name {
            "ready" => {
                self.is_plugin_loaded = true;
                self.server_names
                    .extend(params.items("servers").iter().filter_map(Value::as_str).map(tools::sanitize_server_name));
                self.server_names.sort();
                self.server_names.dedup();
                let commands = params
                    .items("commands")
                    .iter()
                    .filter(|command| command["template"].as_str().is_some_and(is_inert));
                self.safe_commands
                    .extend(commands.filter_map(|command| Some(format!("/{}", command["name"].as_str()?))));
            }
            "call" => {
                self.acp.flush_text(session);
                // A call with malformed input becomes a request with no calls, which is denied.
                let calls = tools::convert_call(params, &self.server_names).unwrap_or_default();
                let request = ApprovalRequest::new(params["id"].clone(), params.text("callId")?, calls, Value::Null);
                session.request_approval(ApprovalRequest {
                    subagent: params["subagent"].as_str().map(String::from),
                    ..request
                });
            }
            // OpenCode reports a reply's usage only after its calls have run, so the budget gates the next reply.
            "model_request" => session.effects.push(Effect::SendWithinBudget(create_reply(&params["id"], true, ""))),
            "result" => {
                let call_id = params.text("callId")?;
                session.record_result(
                    call_id,
                    params["output"].as_str().unwrap_or_default(),
                    params["isError"] == true,
                );
                session.release_call(call_id);
            }
            "usage" => {
                let tokens = &params["tokens"];
                let usage = Usage {
                    input_tokens: tokens.count("input").saturating_add(tokens["cache"].count("write")),
                    output_tokens: tokens.count("output").saturating_add(tokens.count("reasoning")),
                    cached_tokens: tokens["cache"].count("read"),
                    cost_micros: micros(&params["cost"]),
                };
                session.end_stall();
                session.set_usage(add_usage(session.usage.unwrap_or_default(), usage));
            }
            "retry" => {
                session.report_stall(classify_error_text(params.text("message")?), params.text("message")?.into())
            }
            // ACP reports the error that ends a turn only as text.
            "error" if params["name"] == "ProviderAuthError" => {
                session.report_stall(StallCause::SignedOut, "no key".into())
            }
            "error" if let Some(status @ (401 | 429)) = params["status"].as_u64() => {
                session.report_stall(classify_http_status(Some(status)), format!("HTTP {status}"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Answers OpenCode's own request for permission, which follows the plugin's for the same call.
    fn answer_permission_request(&self, message: &Value, session: &mut Session) {
        let tool_call = &message["params"]["toolCall"];
        let is_allowed = tool_call["toolCallId"].as_str().is_some_and(|id| self.allowed_call_ids.contains(id));
        // `doom_loop` only asks whether a repeated call may go on to be judged.
        let option_id = if is_allowed || tool_call["title"] == "doom_loop" { "once" } else { "reject" };
        session.send(rpc::response(
            &message["id"],
            json!({ "outcome": { "outcome": "selected", "optionId": option_id } }),
        ));
    }
}

impl Adapter for OpenCodeAdapter<'_> {
    fn accepts_messages_during_turn(&self) -> bool {
        false
    }

    fn start_handshake(&mut self, session: &mut Session) {
        self.acp.start_handshake(session);
    }

    fn get_raw_paths(&self) -> &'static [&'static str] {
        // Only the first is used.
        &["params.input.content", "params.content", "params.toolCall.rawInput", "params.update.rawInput"]
    }

    fn handle_message(&mut self, mut message: Value, session: &mut Session) -> Result<(), Error> {
        let update = &message["params"]["update"];
        match (message["method"].as_str().unwrap_or_default(), update["sessionUpdate"].as_str()) {
            (method, _) if let Some(name) = method.strip_prefix("_askup/") => {
                return self.handle_plugin_notification(name, &message["params"], session);
            }
            ("session/request_permission", _) => self.answer_permission_request(&message, session),
            (_, Some("tool_call" | "tool_call_update" | "usage_update")) => {
                let is_allowed = update["toolCallId"].as_str().is_some_and(|id| self.allowed_call_ids.contains(id));
                if update["status"] == "completed" && !is_allowed && session.phase == Phase::Working {
                    return Err(Error::Protocol("it ran a tool that askup had not allowed".into()));
                }
            }
            // OpenCode offers an approved edit to the client, whatever the client's capabilities.
            ("fs/write_text_file", _) => session.send(rpc::response(&message["id"], json!({}))),
            _ => {
                // This covers only the turn's last reply.
                message.get_mut("result").map(|result| result.take_key("usage"));
                self.acp.handle_message(message, session)?;
            }
        }
        if session.phase == Phase::Idle {
            self.allowed_call_ids.drain().for_each(|call_id| session.release_call(&call_id));
            if session.failure.is_none() && !self.is_plugin_loaded {
                return Err(Error::Protocol("it did not load askup's plugin, so its calls would not be judged".into()));
            }
        }
        Ok(())
    }

    fn send_decision(&mut self, request: ApprovalRequest, decision: &Decision, session: &mut Session) {
        let (is_allowed, note) = to_boolean_decision(decision);
        session.send(create_reply(&request.request_id, is_allowed, note.as_deref().unwrap_or(decision.explanation())));
        if is_allowed {
            self.allowed_call_ids.insert(request.call_id);
            session.queued_messages.extend(note.map(UserMessage::from_askup));
        }
    }

    fn send_message(&mut self, message: &UserMessage, session: &mut Session) {
        let name = message.text.split_whitespace().next().unwrap_or_default();
        if self.options.is_trusted
            && message.is_from_person()
            && self.safe_commands.contains(name)
            && !message.text.contains(['@', '`', '!'])
        {
            self.acp.send_prompt(message.text.clone(), session);
        } else {
            self.acp.send_message(message, session);
        }
    }

    fn interrupt_turn(&mut self, session: &mut Session) {
        self.acp.interrupt_turn(session);
    }
}

/// Whether `text`, a command's template, has no `@path` or ``!`command` ``, which are expanded with no call.
fn is_inert(text: &str) -> bool {
    !text.contains('@') && !(text.contains('`') && text.contains('!'))
}

fn create_reply(id: &Value, is_allowed: bool, message: &str) -> Value {
    rpc::notification("_askup/reply", json!({ "id": id, "allow": is_allowed, "message": message }))
}
