//! The interface between the driver and one vendor's protocol. Nothing here does I/O.

use std::mem;

use askup_client::{AgentEvent, Behavior, Call, Decider, Decision, OutputStream, StallCause, TurnOutcome, Usage};
use serde_json::Value;
use tokio::time::Instant;

use crate::Error;

/// The width of a call in an error or a message to a model.
pub const SUMMARY_COLUMNS: usize = 200;
/// The most bytes of a tool's output that an event keeps.
const MAX_RESULT_BYTES: usize = 16 << 10;
/// The sender of messages that askup composes itself.
pub const ASKUP_SENDER: &str = "askup";

/// The state machine of one vendor's protocol. It receives the vendor's messages and acts on the [`Session`].
pub trait Adapter {
    /// Whether [`Adapter::send_message`] may be called during a turn.
    fn accepts_messages_during_turn(&self) -> bool;

    /// Begins the handshake, which ends when the session leaves [`Phase::Starting`].
    fn start_handshake(&mut self, session: &mut Session);

    /// The paths in a message that [`Adapter::handle_message`] gets as [raw text](crate::json::parse_with_raw).
    fn get_raw_paths(&self) -> &'static [&'static str];
    fn handle_message(&mut self, message: Value, session: &mut Session) -> Result<(), Error>;

    fn send_decision(&mut self, request: ApprovalRequest, decision: &Decision, session: &mut Session);

    /// Gives the model a message, which starts a turn if there is none.
    fn send_message(&mut self, message: &UserMessage, session: &mut Session);

    /// Ends the turn and its running commands. Every open request has been answered by now.
    fn interrupt_turn(&mut self, session: &mut Session);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Starting,
    Working,
    Idle,
}

/// A message for the model.
#[derive(Clone, Debug)]
pub struct UserMessage {
    /// `person`, `askup` or an agent's name.
    pub from: String,
    pub text: String,
}

impl UserMessage {
    pub fn from_askup(text: impl Into<String>) -> Self {
        Self { from: ASKUP_SENDER.into(), text: text.into() }
    }

    pub fn is_from_person(&self) -> bool {
        self.from == "person"
    }
}

/// A vendor's request for permission. It is allowed only if all its calls are.
#[derive(Debug)]
pub struct ApprovalRequest {
    /// The protocol's id of the request.
    pub request_id: Value,
    /// The vendor's id of the tool call, which its result also has.
    pub call_id: String,
    /// A patch to several files is several calls.
    pub calls: Vec<Call>,
    pub subagent: Option<String>,
    /// What the adapter needs in order to respond.
    pub context: Value,
}

impl ApprovalRequest {
    pub fn new(request_id: Value, call_id: impl Into<String>, calls: Vec<Call>, context: Value) -> Self {
        Self { request_id, call_id: call_id.into(), calls, subagent: None, context }
    }
}

/// What an adapter asks of the driver.
#[derive(Debug)]
pub enum Effect {
    /// Write this to the vendor.
    Send(Value),
    /// Write this to the vendor once no budget is exhausted.
    SendWithinBudget(Value),
    Record(AgentEvent),
    RequestApproval(ApprovalRequest),
    /// The vendor no longer waits for the request with this id.
    Withdraw(Value),
    /// The vendor ran these calls without asking. Unless the leader would have allowed them, the session ends.
    Audit {
        call_id: String,
        calls: Vec<Call>,
    },
    /// The call with this id has ended, and its guards can be dropped.
    ReleaseCall(String),
}

/// A period in which the vendor gets no reply from its model.
#[derive(Clone, Debug)]
pub struct Stall {
    pub cause: StallCause,
    pub detail: String,
    pub started_at: Instant,
}

/// The vendor-independent state of one process's conversation.
#[derive(Debug, Default)]
pub struct Session {
    pub phase: Phase,
    pub effects: Vec<Effect>,
    /// Messages that are sent as soon as the vendor accepts them.
    pub queued_messages: Vec<UserMessage>,
    /// An interrupt has been sent and has not yet taken effect. Until it has, requests are denied and messages are queued.
    pub is_interrupting: bool,
    /// The usage of the latest model reply is about to arrive. Requests wait for it, so that a budget can count it.
    pub is_usage_pending: bool,
    /// The number of model replies so far, for a vendor that cannot be paused between them.
    pub reply_count: u64,
    /// The vendor is going on to another model reply, and cannot be paused before it.
    pub is_continuing: bool,
    /// When a reply with no text ended. Unless a request follows shortly, its calls asked nothing.
    pub textless_reply_at: Option<Instant>,
    /// The model's latest text.
    pub answer: String,
    pub usage: Option<Usage>,
    pub conversation_id: Option<String>,
    pub stall: Option<Stall>,
    /// Why the latest turn failed, if it did.
    pub failure: Option<Failure>,
}

/// An error that the vendor reported.
#[derive(Clone, Debug)]
pub struct Failure {
    /// Set if the vendor was rate limited or signed out.
    pub cause: Option<StallCause>,
    pub detail: String,
}

impl Session {
    pub fn send(&mut self, message: Value) {
        self.effects.push(Effect::Send(message));
    }

    pub fn record_event(&mut self, event: AgentEvent) {
        self.effects.push(Effect::Record(event));
    }

    pub fn record_diagnostic(&mut self, text: &str) {
        self.record_event(AgentEvent::Output { stream: OutputStream::Stderr, text: format!("{text}\n") });
    }

    pub fn record_text(&mut self, text: &str) {
        self.end_stall();
        if !text.trim().is_empty() {
            self.answer = text.into();
            self.record_event(AgentEvent::Text { text: text.into() });
        }
    }

    pub fn record_result(&mut self, call_id: &str, output: &str, is_error: bool) {
        let output = match output.split_at(output.floor_char_boundary(MAX_RESULT_BYTES)) {
            (whole, "") => whole.into(),
            (head, tail) => format!("{head}\n… {} more bytes", tail.len()),
        };
        self.record_event(AgentEvent::ToolResult { id: call_id.into(), output, is_error });
    }

    pub fn release_call(&mut self, call_id: &str) {
        self.effects.push(Effect::ReleaseCall(call_id.into()));
    }

    pub fn request_approval(&mut self, request: ApprovalRequest) {
        self.end_stall();
        (self.is_continuing, self.textless_reply_at) = (false, None);
        self.effects.push(Effect::RequestApproval(request));
    }

    pub fn withdraw_request(&mut self, request_id: Value) {
        self.effects.push(Effect::Withdraw(request_id));
    }

    pub fn audit_calls(&mut self, call_id: &str, calls: Vec<Call>) {
        self.effects.push(Effect::Audit { call_id: call_id.into(), calls });
    }

    pub fn set_conversation_id(&mut self, id: &str) {
        if self.conversation_id.replace(id.into()).as_deref() != Some(id) {
            self.record_event(AgentEvent::Conversation { id: id.into() });
        }
    }

    /// Sets the totals since the process started.
    pub fn set_usage(&mut self, usage: Usage) {
        if self.usage.replace(usage) != Some(usage) {
            self.record_event(AgentEvent::Usage { usage });
        }
    }

    pub fn count_reply(&mut self) {
        self.end_stall();
        self.reply_count += 1;
        self.is_continuing = false;
    }

    /// Reports that a request to the model failed and will be retried.
    pub fn report_stall(&mut self, cause: StallCause, detail: String) {
        let started_at = self.stall.as_ref().map_or_else(Instant::now, |stall| stall.started_at);
        let previous = self.stall.replace(Stall { cause, detail: detail.clone(), started_at });
        if previous.is_none_or(|previous| previous.cause != cause || previous.detail != detail) {
            self.record_event(AgentEvent::Stall { cause, detail });
        }
    }

    pub fn end_stall(&mut self) {
        if self.stall.take().is_some() {
            self.record_event(AgentEvent::StallEnd);
        }
    }

    /// Ends a turn that was completed or interrupted. The phase is separate, since sub-agents can outlast a turn.
    pub fn end_turn(&mut self, outcome: TurnOutcome) {
        (self.stall, self.failure) = (None, None);
        self.record_event(AgentEvent::TurnEnd { outcome, error: None });
    }

    /// Ends a turn with an error, which ends the session unless a later turn succeeds first.
    pub fn fail_turn(&mut self, cause: Option<StallCause>, detail: String) {
        let stall_cause = self.stall.as_ref().map(|stall| stall.cause);
        let cause = cause.into_iter().chain(stall_cause).find(|cause| *cause != StallCause::Retrying);
        if let Some(cause) = cause {
            self.report_stall(cause, detail.clone());
        }
        self.stall = None;
        self.record_event(AgentEvent::TurnEnd { outcome: TurnOutcome::Failed, error: Some(detail.clone()) });
        self.failure = Some(Failure { cause, detail });
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        mem::take(&mut self.effects)
    }
}

/// Returns the cause of a stall from the HTTP status of the failed request.
pub fn classify_http_status(status: Option<u64>) -> StallCause {
    match status {
        Some(401) => StallCause::SignedOut,
        Some(429) => StallCause::RateLimited,
        _ => StallCause::Retrying,
    }
}

/// Returns the cause of a stall for a vendor that reports only the text of the error.
pub fn classify_error_text(text: &str) -> StallCause {
    let text = text.to_lowercase();
    let is_rate_limited =
        ["429", "quota", "rate limit", "rate_limit", "too many requests"].iter().any(|marker| text.contains(marker));
    if is_rate_limited { StallCause::RateLimited } else { StallCause::Retrying }
}

/// Converts `decision` for a protocol that can only allow or deny: whether the call runs, and a message for the model.
/// An edited call is denied, since only the original could run.
pub fn to_boolean_decision(decision: &Decision) -> (bool, Option<String>) {
    let note = decision.message.as_deref();
    match &decision.updated_input {
        _ if decision.stop => (false, None),
        _ if !decision.is_allow() => (false, Some(format!("[askup] Your call was denied: {}", decision.explanation()))),
        Some(input) => {
            let note = note.unwrap_or_default();
            (false, Some(format!("[askup] Your call did not run. The approver wants this instead: {input} {note}")))
        }
        None => (true, note.map(|note| format!("[askup] Your call was allowed, with this note: {note}"))),
    }
}

/// Creates a deny that does not come from the leader.
pub fn create_denial(reason: impl Into<String>) -> Decision {
    Decision::new(Behavior::Deny, Decider::Policy, reason)
}

/// Formats `call` as one short line that is safe to display.
pub fn summarize_call(call: &Call) -> String {
    let fields = call.input.abbreviate_fields(MAX_RESULT_BYTES);
    let subject = ["command", "file_path", "url", "description"].iter().find_map(|key| fields.get(*key)?.as_str());
    askup_text::excerpt(&format!("{} {}", call.tool, subject.unwrap_or(call.input.as_str())), SUMMARY_COLUMNS)
}
