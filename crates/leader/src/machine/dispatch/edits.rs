//! Checking input that a decider has edited: against the policy, and then against the `PreToolUse` hooks.

use std::sync::Arc;

use askup_hooks::{Decided, Opinion, PreToolOutcome};
use askup_policy::Description;
use askup_protocol::record::Request;
use askup_protocol::{Behavior, Code, Decider, Decision, Fault, Input, Ruling, Ticket, limits};

use super::deciders::describe_case;
use crate::machine::query::{Evaluate, Evaluation};
use crate::machine::{Finding, Machine, Task, check_size, refuse};

pub(super) struct CheckedEdit {
    pub input: Input,
    pub evaluation: Arc<Evaluation>,
    generation: u64,
    hook_outcome: PreToolOutcome,
}

pub(super) enum EditVerdict {
    /// The request is to be denied, with this decision.
    Denied(Decision),
    /// Only a person may allow the edited call, for this reason.
    NeedsPerson(String),
    /// No agent or hook may allow the edited call before it has passed these deny and ask descriptions.
    Unscreened(Vec<Description>),
    Permitted,
}

impl CheckedEdit {
    pub fn get_verdict(&self) -> EditVerdict {
        let verdict = &self.evaluation.verdict;
        let deny =
            |by, reason: &str| Decision::new(Behavior::Deny, by, format!("the edited input is denied: {reason}"));
        match &self.hook_outcome {
            _ if verdict.is_final_deny() => EditVerdict::Denied(deny(Decider::Policy, &verdict.reason)),
            PreToolOutcome::Decided(Decided { by, opinion: Opinion::Deny { message, interrupt } }) => {
                EditVerdict::Denied(Decision {
                    message: Some(message.clone()),
                    stop: *interrupt,
                    ..deny(Decider::Hook, by)
                })
            }
            PreToolOutcome::Ask(reason) => EditVerdict::NeedsPerson(reason.clone()),
            _ if verdict.ruling != Ruling::Allow && !verdict.is_open() => {
                EditVerdict::NeedsPerson(verdict.reason.clone())
            }
            _ if self.evaluation.needs_screening() => EditVerdict::Unscreened(self.evaluation.list_descriptions(false)),
            _ => EditVerdict::Permitted,
        }
    }
}

impl Machine {
    /// Checks `input` as an edit of an open request. `callback` always runs, and never before this returns.
    pub(super) fn check_edit(
        &mut self,
        ticket: Ticket,
        input: Input,
        callback: impl FnOnce(&mut Self, Result<CheckedEdit, Fault>) + 'static,
    ) {
        let query = match self.build_edit_query(ticket, &input) {
            Ok(query) => query,
            Err(fault) => return self.defer(|machine| callback(machine, Err(fault))),
        };
        let generation = self.policies.generation();
        self.submit_query(query, move |machine, result| {
            let edit = result.and_then(|evaluation| match &evaluation.input_error {
                Some(error) => refuse(Code::Invalid, format!("an edit replaces the whole input, and {error}")),
                None => Ok(CheckedEdit { input, evaluation, generation, hook_outcome: PreToolOutcome::NoObjection }),
            });
            match (edit, machine.requests.get(ticket)) {
                (Ok(edit), Some(open))
                    if edit.evaluation.has_pre_tool_hooks
                        && let Some(judge) = edit.evaluation.judge.clone() =>
                {
                    let subject = describe_case(open, judge, Some(&edit.input));
                    let on_finding = move |machine: &mut Self, (_, finding)| match finding {
                        Finding::PreToolHooks(hook_outcome) => {
                            callback(machine, Ok(CheckedEdit { hook_outcome, ..edit }))
                        }
                        _ => callback(machine, refuse(Code::Invalid, "the hooks gave no outcome")),
                    };
                    machine.jobs.start(&mut machine.output, subject, Task::PreToolHooks, Box::new(on_finding));
                }
                (edit, _) => callback(machine, edit),
            }
        });
    }

    fn build_edit_query(&mut self, ticket: Ticket, input: &Input) -> Result<Evaluate, Fault> {
        let Some(open) = self.requests.get(ticket) else { return refuse(Code::NotFound, "not pending") };
        if open.request.spawn.is_some() {
            return refuse(Code::Invalid, "a request to spawn an agent cannot be edited");
        }
        if open.request.call.kind().is_reserved() {
            return refuse(Code::Invalid, format!("a {} request cannot be edited", open.request.call.tool));
        }
        check_size("the edited input", input.as_str().len(), limits::INPUT_BYTES)?;
        let mut request = Request::clone(&open.request);
        request.call.input = input.clone();
        self.build_evaluate(Arc::new(request), None)
    }

    /// Returns `true` too if the request has ended.
    pub(super) fn is_edit_current(&mut self, ticket: Ticket, edit: &CheckedEdit) -> bool {
        let request = self.requests.get(ticket).map(|open| Arc::clone(&open.request));
        request.is_none_or(|request| self.is_current(&request, &edit.evaluation, edit.generation))
    }
}
