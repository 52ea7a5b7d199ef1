//! A hook's opinion. Its allow is final only once its edit has been checked and its updates have been saved.

use std::sync::Arc;

use askup_hooks::{Decided, Opinion};
use askup_policy::Description;
use askup_protocol::{Behavior, Decider, Decision, Input, Mode, Ruling, Ticket, Update};

use super::deciders::find_strictest_match;
use super::edits::{CheckedEdit, EditVerdict};
use super::rules::RuleUpdate;
use crate::machine::state::{OpenRequest, Stage, StageState};
use crate::machine::{Finding, Machine, Task};

struct HookApproval {
    ticket: Ticket,
    stage: Stage,
    hook_name: String,
    input: Option<Input>,
    edit: Option<CheckedEdit>,
    /// The descriptions that the edited input is known not to match.
    screened: Vec<Description>,
    mode: Option<Mode>,
    unsaved_updates: Vec<Update>,
    saved_updates: Vec<RuleUpdate>,
    has_reservation: bool,
}

impl Machine {
    pub(super) fn apply_hook_opinion(&mut self, ticket: Ticket, stage: Stage, Decided { by, opinion }: Decided) {
        let Some(open) = self.requests.get(ticket) else { return };
        let (input, mut updates) = match opinion {
            Opinion::Allow { input, updates } => (input.filter(|input| *input != open.request.call.input), updates),
            Opinion::Deny { message, interrupt: stop } => {
                let message = Some(message).filter(|message| !message.is_empty());
                let decision = Decision::new(Behavior::Deny, Decider::Hook, format!("denied by {by}"));
                return drop(self.decide_request(ticket, Decision { message, stop, ..decision }));
            }
        };
        let mode =
            updates.iter().rev().find_map(|update| if let Update::SetMode(mode) = update { Some(*mode) } else { None });
        updates.retain(|update| !matches!(update, Update::SetMode(_)));
        self.continue_approval(HookApproval {
            ticket,
            stage,
            hook_name: by,
            input,
            edit: None,
            screened: Vec::new(),
            mode,
            unsaved_updates: updates,
            saved_updates: Vec::new(),
            has_reservation: false,
        });
    }

    fn continue_approval(&mut self, approval: HookApproval) {
        let Some(open) = self.requests.get_mut(approval.ticket) else { return };
        open.set_stage(approval.stage, StageState::Applying);
        let is_blocked =
            if approval.has_reservation { |open: &OpenRequest| open.is_stale } else { OpenRequest::is_suspended };
        self.wait_for_requests(vec![approval.ticket], is_blocked, |machine, _| machine.check_approval_edit(approval));
    }

    fn check_approval_edit(&mut self, mut approval: HookApproval) {
        let (ticket, hook_name) = (approval.ticket, approval.hook_name.clone());
        // With no evaluation there is no classifier to check an edit with, and the approval is refused at once.
        let is_evaluated = self.requests.get(ticket).is_some_and(|open| open.evaluation.judge.is_some());
        let Some(input) = approval.input.clone().filter(|_| is_evaluated) else {
            return self.finish_approval(approval);
        };
        let Some(edit) = approval.edit.as_ref().filter(|edit| self.is_edit_current(ticket, edit)) else {
            return self.check_edit(ticket, input, move |machine, edit| match edit {
                Ok(edit) => machine.continue_approval(HookApproval { edit: Some(edit), ..approval }),
                Err(fault) => machine
                    .reject_approval(approval, Some(format!("{hook_name} gave an edit that cannot be used: {fault}"))),
            });
        };
        match edit.get_verdict() {
            EditVerdict::Denied(decision) => drop(self.decide_request(ticket, decision)),
            EditVerdict::NeedsPerson(reason) => {
                self.reject_approval(
                    approval,
                    Some(format!("{hook_name} edited it into what needs a person: {reason}")),
                );
            }
            EditVerdict::Unscreened(rules) if rules != approval.screened => {
                // A job's finding waits for the end of any reservation, so this one is given up first.
                if std::mem::take(&mut approval.has_reservation) {
                    self.set_reservation(ticket, None);
                }
                let (stage, task) = (approval.stage, Task::Describe(rules.clone()));
                self.start_stage_job(ticket, stage, task, Some(&input), move |machine, finding| {
                    machine.apply_edit_screening(HookApproval { screened: rules, ..approval }, finding);
                });
            }
            EditVerdict::Unscreened(_) | EditVerdict::Permitted => self.finish_approval(approval),
        }
    }

    fn apply_edit_screening(&mut self, approval: HookApproval, finding: Finding) {
        let Finding::Described(matches, calls) = finding else { return self.reject_approval(approval, None) };
        let (model, hook_name) = (self.record_model_calls(approval.ticket, calls), &approval.hook_name);
        let note = match matches.map(|matches| find_strictest_match(&approval.screened, &matches, &model)) {
            Ok(None) => return self.continue_approval(approval),
            Ok(Some((Ruling::Deny, reason))) => {
                let reason = format!("the input that {hook_name} wrote is denied: {reason}");
                let decision = Decision::new(Behavior::Deny, Decider::Classifier, reason);
                return drop(self.decide_request(approval.ticket, decision));
            }
            Ok(Some((_, reason))) => format!("{hook_name} edited it into what needs a person: {reason}"),
            Err(error) => format!("{hook_name} gave an edit that could not be checked: {error}"),
        };
        self.reject_approval(approval, Some(note));
    }

    fn finish_approval(&mut self, mut approval: HookApproval) {
        let (ticket, hook_name) = (approval.ticket, approval.hook_name.clone());
        let Some(open) = self.requests.get(ticket) else { return };
        let (asker, evaluation) = (Arc::clone(&open.request.asker), Arc::clone(&open.evaluation));
        // As in Claude Code, a `PreToolUse` hook cannot lift an ask rule or a safety check.
        let is_binding = approval.stage == Stage::PreToolHooks && approval.input.is_none() && !open.verdict().is_open();
        if is_binding || !self.check_automatic_approval(ticket, &hook_name) {
            return self.reject_approval(approval, None);
        }
        if !approval.unsaved_updates.is_empty() {
            let updates = std::mem::take(&mut approval.unsaved_updates).into_iter();
            let updates: Vec<_> = updates.map(|update| RuleUpdate::new(&asker, &evaluation.context, update)).collect();
            self.set_reservation(ticket, Some(Behavior::Allow));
            approval.has_reservation = true;
            return self.save_updates(updates, move |machine, result| {
                match result {
                    Ok(updates) => approval.saved_updates = updates,
                    Err(fault) => machine.add_note(ticket, format!("an update from {hook_name} was not made: {fault}")),
                }
                machine.continue_approval(approval);
            });
        }
        let mode_check = approval.mode.map(|mode| self.check_mode(&asker, evaluation.judge.as_deref(), true, mode));
        if let Some(Err(fault)) = mode_check {
            self.add_note(ticket, format!("an update from {hook_name} was not made: {fault}"));
            approval.mode = None;
        }
        let decision = Decision {
            updated_input: approval.input,
            mode: approval.mode,
            saved: approval.saved_updates.iter().flat_map(RuleUpdate::added_rules).cloned().collect(),
            ..Decision::new(Behavior::Allow, Decider::Hook, format!("allowed by {hook_name}"))
        };
        self.decide_edited_request(ticket, decision.into(), approval.edit.as_ref().map(|edit| &*edit.evaluation));
        self.apply_session_updates(&approval.saved_updates);
    }

    fn reject_approval(&mut self, approval: HookApproval, note: Option<String>) {
        let HookApproval { ticket, stage, hook_name, input, has_reservation, .. } = approval;
        self.republish_after(ticket, |machine| {
            // The hook did not want the original input to run, so no rule may allow that either.
            if stage == Stage::PreToolHooks && input.is_some() {
                let reason =
                    note.unwrap_or_else(|| format!("{hook_name} edited the input, and could not approve its edit"));
                machine.record_hook_objection(ticket, reason);
            } else if let Some(note) = note {
                machine.add_note(ticket, note);
            }
            machine.finish_stage(ticket, stage);
            if has_reservation { machine.set_reservation(ticket, None) } else { machine.advance_request(ticket) }
        });
    }
}
