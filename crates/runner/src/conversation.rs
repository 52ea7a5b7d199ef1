//! A vendor's conversation across its processes: records its events, and reports them to the leader.

use std::cell::RefCell;

use askup_protocol::{Activity, AgentEvent, Behavior, Report, TurnOutcome, Usage};

use crate::checkpoint::{Checkpoint, CheckpointWriter};
use crate::context::AgentContext;
use crate::render::summarize_input;

/// What persists between the executions of an agent's program.
#[derive(Default)]
pub(crate) struct Conversation(RefCell<State>);

#[derive(Default)]
struct State {
    /// The conversation that the next process continues.
    id: Option<String>,
    /// A new conversation in which the model has not replied yet. The vendor may not have stored its prompt, so it is
    /// started again instead of continued.
    unconfirmed_id: Option<String>,
    /// The sum over the vendor's processes that have exited.
    earlier_usage: Option<Usage>,
    /// `earlier_usage` plus the current process's.
    total_usage: Option<Usage>,
    /// The calls that have no result yet, by id, oldest first.
    open_calls: Vec<(String, Activity)>,
    checkpoint: Option<CheckpointWriter>,
}

impl Conversation {
    /// Starts from the conversation in the agent's options, if there is one, and writes the first checkpoint.
    pub fn open(context: AgentContext) -> Self {
        let spec = context.spec;
        let checkpoint = Checkpoint::is_kept_for(&spec.agent.launch, &spec.options)
            .then(|| CheckpointWriter::create(context.host.state_dir(), spec))
            .and_then(|writer| writer.inspect_err(|error| warn_not_resumable(context, error)).ok());
        Self(RefCell::new(State { id: spec.options.conversation_id.clone(), checkpoint, ..State::default() }))
    }

    pub fn get_id(&self) -> Option<String> {
        self.0.borrow().id.clone()
    }

    /// Makes the next process start a new conversation.
    pub fn forget_id(&self) {
        self.0.borrow_mut().id = None;
    }

    pub fn get_usage(&self) -> Option<Usage> {
        self.0.borrow().total_usage
    }

    /// Must precede the events of each new process, whose usage counts from zero.
    pub fn start_process(&self) {
        let mut state = self.0.borrow_mut();
        state.earlier_usage = state.total_usage;
        state.unconfirmed_id = None;
        state.open_calls.clear();
    }

    pub fn update_checkpoint(&self, context: AgentContext, change: impl FnOnce(&mut Checkpoint)) {
        if let Some(Err(error)) = self.0.borrow_mut().checkpoint.as_mut().map(|writer| writer.update(change)) {
            warn_not_resumable(context, &error);
        }
    }

    pub fn record_event(&self, context: AgentContext, event: AgentEvent) {
        let confirmed_id = self.0.borrow_mut().confirm_id(&event);
        if confirmed_id.is_some() {
            self.update_checkpoint(context, |checkpoint| checkpoint.options.conversation_id = confirmed_id);
        }
        if let Some(report) = self.0.borrow_mut().apply_event(&event) {
            context.worker.report(context.spec.id, report);
        }
        context.output.write_event(event);
    }
}

impl State {
    /// Returns the conversation's id if `event` is the first sign that the model has received it.
    fn confirm_id(&mut self, event: &AgentEvent) -> Option<String> {
        let is_reply = matches!(
            event,
            AgentEvent::Text { .. }
                | AgentEvent::ToolCall { .. }
                | AgentEvent::TurnEnd { outcome: TurnOutcome::Completed | TurnOutcome::Interrupted, .. }
        ) || matches!(event, AgentEvent::Usage { usage } if usage.input_tokens > 0);
        Some(self.id.insert(self.unconfirmed_id.take_if(|_| is_reply)?).clone())
    }

    /// Returns what the leader must be told of `event`.
    fn apply_event(&mut self, event: &AgentEvent) -> Option<Report> {
        let activity = match event {
            AgentEvent::Conversation { id } => {
                self.unconfirmed_id = Some(id.clone());
                return Some(Report { conversation_id: Some(id.clone()), ..Report::default() });
            }
            AgentEvent::Usage { usage } => {
                self.total_usage = Some(add_usage(self.earlier_usage.unwrap_or_default(), *usage));
                return Some(Report { usage: self.total_usage, ..Report::default() });
            }
            AgentEvent::ToolCall { id, tool, input, .. } => {
                self.open_calls
                    .push((id.clone(), Activity::Call { tool: tool.clone(), summary: summarize_input(input) }));
                self.get_activity()
            }
            AgentEvent::ToolResult { id, .. } | AgentEvent::Verdict { id, behavior: Behavior::Deny, .. } => {
                self.open_calls.retain(|(open_id, _)| open_id != id);
                self.get_activity()
            }
            AgentEvent::UserMessage { .. } | AgentEvent::Text { .. } | AgentEvent::StallEnd => self.get_activity(),
            AgentEvent::Stall { cause, detail } => Activity::Stalled { cause: *cause, detail: detail.clone() },
            AgentEvent::TurnEnd { .. } => {
                self.open_calls.clear();
                Activity::Idle
            }
            _ => return None,
        };
        Some(Report { activity: Some(activity), ..Report::default() })
    }

    fn get_activity(&self) -> Activity {
        self.open_calls.last().map_or(Activity::Working, |(_, call)| call.clone())
    }
}

fn warn_not_resumable(context: AgentContext, error: &crate::Error) {
    context.output.write_notice(&format!("{error}; this agent may not be resumable"));
}

fn add_usage(total: Usage, usage: Usage) -> Usage {
    Usage {
        input_tokens: total.input_tokens.saturating_add(usage.input_tokens),
        output_tokens: total.output_tokens.saturating_add(usage.output_tokens),
        cached_tokens: total.cached_tokens.saturating_add(usage.cached_tokens),
        cost_micros: total.cost_micros.into_iter().chain(usage.cost_micros).reduce(u64::saturating_add),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_replaces_within_a_process_and_adds_across_processes() {
        let conversation = Conversation::default();
        let report_tokens = |input_tokens| {
            let event = AgentEvent::Usage { usage: Usage { input_tokens, ..Usage::default() } };
            conversation.0.borrow_mut().apply_event(&event).unwrap().usage.unwrap().input_tokens
        };
        assert_eq!((report_tokens(10), report_tokens(25)), (10, 25));
        conversation.start_process();
        assert_eq!(report_tokens(5), 30);
    }

    #[test]
    fn conversation_is_resumable_only_after_a_reply() {
        let mut state = State::default();
        state.apply_event(&AgentEvent::Conversation { id: "c".into() });
        assert_eq!(state.confirm_id(&AgentEvent::TurnEnd { outcome: TurnOutcome::Failed, error: None }), None);
        assert_eq!(state.id, None);
        assert_eq!(state.confirm_id(&AgentEvent::Text { text: String::new() }).as_deref(), Some("c"));
        assert_eq!(state.id.as_deref(), Some("c"));
    }

    #[test]
    fn activity_is_the_latest_open_call() {
        let mut state = State::default();
        let mut apply = |event| state.apply_event(&event).unwrap().activity.unwrap().to_string();
        let create_call = |id: &str| AgentEvent::ToolCall {
            id: id.into(),
            tool: "Bash".into(),
            input: [("command".into(), id.into())].into_iter().collect(),
            subagent: None,
        };
        let create_result = |id: &str| AgentEvent::ToolResult { id: id.into(), output: String::new(), is_error: false };
        assert_eq!((apply(create_call("make")), apply(create_call("ls"))), ("Bash make".into(), "Bash ls".into()));
        assert_eq!((apply(create_result("ls")), apply(create_result("make"))), ("Bash make".into(), "working".into()));
    }
}
