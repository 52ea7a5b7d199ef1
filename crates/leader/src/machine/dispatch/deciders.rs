//! Hooks and the classifier: whose turn it is, and what follows from each finding.

use std::sync::Arc;

use askup_classifier::{Judgement, Match, NoAnswer};
use askup_hooks::{Case, Decided, Opinion, PreToolOutcome};
use askup_policy::settings::OnUnavailable;
use askup_policy::{Description, Judge};
use askup_protocol::record::{ModelCall, Record, Request, Standing};
use askup_protocol::{Behavior, ClientId, Decider, Decision, FromLeader, Input, Mode, Ruling, Ticket, Turn};

use crate::calls;
use crate::machine::state::{OpenRequest, ReplyState, Stage, StageState, get_address};
use crate::machine::{Finding, Machine, Task};

/// How the reason starts when auto mode's model gave no answer.
pub(super) const CLASSIFIER_UNAVAILABLE: &str = "auto mode: the classifier is unavailable";
const MAX_CONSECUTIVE_DENIALS: u32 = 3;
const MAX_TOTAL_DENIALS: u32 = 20;

impl Machine {
    /// Takes an open request as far as it can go now. Calling it again does no harm.
    pub(super) fn advance_request(&mut self, ticket: Ticket) {
        let is_ready = |open: &&OpenRequest| !open.is_suspended() && open.pending_denial.is_none();
        let Some(asker) = self.requests.get(ticket).filter(is_ready).map(|open| Arc::clone(&open.request.asker)) else {
            return;
        };
        if !self.run_stage(ticket, Stage::PreToolHooks) || !self.run_stage(ticket, Stage::Screen) {
            return;
        }
        let Some(open) = self.requests.get_mut(ticket) else { return };
        if let Some(approval) = open.hook_approval.take() {
            return self.apply_hook_opinion(ticket, Stage::PreToolHooks, *approval);
        }
        if open.verdict().ruling == Ruling::Allow {
            let reason = open.get_reason().clone();
            if open.get_person_reason().is_none() {
                return drop(self.decide_request(ticket, Decision::new(Behavior::Allow, Decider::Policy, reason)));
            }
            if open.evaluation.judge.as_ref().is_some_and(|judge| judge.mode() == Mode::DontAsk) {
                let reason = format!("dontAsk mode denies what would ask: {reason}");
                return drop(self.decide_request(ticket, Decision::new(Behavior::Deny, Decider::Policy, reason)));
            }
        }
        if asker.coordinator && !self.run_stage(ticket, Stage::RequestHooks) || !self.run_stage(ticket, Stage::Classify)
        {
            return;
        }
        if asker.headless {
            if self.run_stage(ticket, Stage::RequestHooks) {
                self.deny_headless(ticket);
            }
        } else if asker.coordinator {
            if self.run_stage(ticket, Stage::Describe) {
                self.show_request(ticket);
            }
        } else {
            self.show_request(ticket);
            self.run_stage(ticket, Stage::RequestHooks);
            self.run_stage(ticket, Stage::Describe);
        }
    }

    fn show_request(&mut self, ticket: Ticket) {
        if self.requests.get(ticket).is_some_and(|open| !open.is_shown) {
            self.route_request(ticket, None, None);
        }
    }

    fn deny_headless(&mut self, ticket: Ticket) {
        let Some(open) = self.requests.get(ticket) else { return };
        let reasons: Vec<&str> = [open.get_reason()].into_iter().chain(&open.notes).map(String::as_str).collect();
        let reason = format!("the agent is headless, so nobody can be asked: {}", reasons.join("; "));
        self.decide_request(ticket, Decision::new(Behavior::Deny, Decider::Policy, reason));
    }

    /// Starts `stage` if it is due, and returns whether it is over or does not apply.
    fn run_stage(&mut self, ticket: Ticket, stage: Stage) -> bool {
        let Some(open) = self.requests.get(ticket) else { return false };
        match open.get_stage(stage) {
            StageState::Done => return true,
            StageState::Running(_) | StageState::Applying => return false,
            StageState::Due | StageState::AwaitingTranscript => {}
        }
        let is_for_person = open.get_person_reason().is_some();
        let task = match stage {
            Stage::PreToolHooks => open.evaluation.has_pre_tool_hooks.then_some(Task::PreToolHooks),
            Stage::RequestHooks => open.evaluation.has_request_hooks.then_some(Task::RequestHooks),
            Stage::Classify if open.verdict().to_classifier && !is_for_person => {
                self.start_classifying(&Arc::clone(&open.request));
                return false;
            }
            Stage::Describe if is_for_person || open.is_opened => None,
            Stage::Screen | Stage::Describe => {
                Some(open.list_descriptions(stage)).filter(|rules| !rules.is_empty()).map(Task::Describe)
            }
            Stage::Classify | Stage::DeniedHooks => None,
        };
        task.map(|task| self.start_stage(ticket, stage, task)).is_none()
    }

    fn start_stage(&mut self, ticket: Ticket, stage: Stage, task: Task) {
        self.start_stage_job(ticket, stage, task, None, move |machine, finding| {
            machine.republish_after(ticket, |machine| machine.apply_finding(ticket, stage, finding));
        });
    }

    /// Starts a job on the request's call, or on `input` in place of its own. `callback` runs once the job has a
    /// finding and the request is not suspended, unless the stage was reset meanwhile.
    pub(super) fn start_stage_job(
        &mut self,
        ticket: Ticket,
        stage: Stage,
        task: Task,
        input: Option<&Input>,
        callback: impl FnOnce(&mut Self, Finding) + 'static,
    ) {
        let Some(open) = self.requests.get_mut(ticket) else { return };
        let Some(subject) = open.evaluation.judge.clone().map(|judge| describe_case(open, judge, input)) else {
            return;
        };
        let on_finding = move |machine: &mut Self, (job, finding)| {
            machine.wait_for_requests(vec![ticket], OpenRequest::is_suspended, move |machine, _| {
                if machine.requests.get(ticket).is_some_and(|open| open.get_stage(stage) == StageState::Running(job)) {
                    callback(machine, finding);
                }
            });
        };
        let job = self.jobs.start(&mut self.output, subject, task, Box::new(on_finding));
        open.set_stage(stage, StageState::Running(job));
    }

    pub(super) fn finish_stage(&mut self, ticket: Ticket, stage: Stage) {
        if let Some(open) = self.requests.get_mut(ticket) {
            open.set_stage(stage, StageState::Done);
            self.ready_callbacks.extend(open.observers.drain(..));
        }
    }

    fn apply_finding(&mut self, ticket: Ticket, stage: Stage, finding: Finding) {
        let Some(request) = self.requests.get(ticket).map(|open| Arc::clone(&open.request)) else { return };
        self.finish_stage(ticket, stage);
        match finding {
            Finding::PreToolHooks(outcome) => self.apply_pre_tool_outcome(ticket, outcome),
            Finding::RequestHooks(outcome) => {
                outcome.reports.iter().for_each(|report| self.add_note(ticket, report.to_string()));
                if let Some(decided) = outcome.decided {
                    self.apply_hook_opinion(ticket, stage, decided);
                }
            }
            Finding::DeniedHooks(denied) => {
                let failures = denied.reports.iter().filter(|report| report.failed);
                failures.for_each(|report| self.add_note(ticket, report.to_string()));
                if let Some(decision) = self.requests.get_mut(ticket).and_then(|open| open.pending_denial.take()) {
                    let message = denied.retry.then(|| format!("{}. A hook says that you may retry.", decision.reason));
                    self.decide_request(ticket, Decision { message, ..*decision });
                }
            }
            Finding::Described(matches, calls) => {
                let model = self.record_model_calls(ticket, calls);
                self.apply_description_matches(ticket, stage, matches, &model);
            }
            Finding::Classified(judgement, calls) => {
                let model = self.record_model_calls(ticket, calls);
                self.apply_judgement(&request, judgement, &model);
            }
        }
        self.advance_request(ticket);
    }

    fn apply_pre_tool_outcome(&mut self, ticket: Ticket, outcome: PreToolOutcome) {
        match outcome {
            PreToolOutcome::NoObjection => {}
            PreToolOutcome::Ask(reason) => self.record_hook_objection(ticket, reason),
            PreToolOutcome::Decided(denial @ Decided { opinion: Opinion::Deny { .. }, .. }) => {
                self.apply_hook_opinion(ticket, Stage::PreToolHooks, denial);
            }
            PreToolOutcome::Decided(approval) => {
                let has_edit = matches!(approval.opinion, Opinion::Allow { input: Some(_), .. });
                if let Some(open) = self.requests.get_mut(ticket).filter(|open| has_edit || open.verdict().is_open()) {
                    open.hook_approval = Some(Box::new(approval));
                }
            }
        }
    }

    pub(super) fn record_hook_objection(&mut self, ticket: Ticket, reason: String) {
        self.record_note(ticket, reason.clone());
        self.requests.get_mut(ticket).into_iter().for_each(|open| open.hook_objection = Some(reason.clone()));
        self.escalate_request(ticket, "may no longer allow it");
    }

    fn send_to_person(&mut self, ticket: Ticket, reason: String) {
        self.record_note(ticket, reason.clone());
        self.requests.get_mut(ticket).into_iter().for_each(|open| open.escalation_reason = Some(reason.clone()));
        self.escalate_request(ticket, "may no longer allow it");
    }

    /// Returns the model's name.
    pub(super) fn record_model_calls(&mut self, ticket: Ticket, calls: Vec<ModelCall>) -> String {
        for call in calls {
            let text = format!("{} took {} ms for the {} stage", call.model, call.millis, call.stage);
            self.output.record(Record::Noted { ticket, at: self.output.now, text, model_call: Some(call) });
        }
        self.get_judge(ticket).and_then(|judge| Some(judge.classifier()?.model.clone())).unwrap_or_default()
    }

    fn get_judge(&self, ticket: Ticket) -> Option<&Judge> {
        self.requests.get(ticket)?.evaluation.judge.as_deref()
    }

    /// Returns whether `decider` may allow the request now. If not, a note says why.
    pub(super) fn check_automatic_approval(&mut self, ticket: Ticket, decider: &str) -> bool {
        let Some(open) = self.requests.get(ticket) else { return false };
        let is_unhooked = open.evaluation.has_pre_tool_hooks
            && matches!(open.get_stage(Stage::PreToolHooks), StageState::Due | StageState::Running(_));
        let obstacle = match open {
            _ if open.evaluation.judge.is_none() => "the policy could not be evaluated",
            _ if open.request.call.check.is_some() => "the tool's own check requires a person",
            _ if open.is_opened => "a person has opened it",
            _ if open.is_unscreened() => "a `prompt:` rule is unchecked",
            _ if is_unhooked => "a `PreToolUse` hook has yet to check it",
            // Otherwise a model that fails, or blocks once too often, would open the way for a hook.
            _ if open.get_person_reason().is_some() => "it was sent to the person",
            // A coordinator's hooks come before the model.
            _ if open.request.asker.coordinator && !open.is_shown => return true,
            _ if open.verdict().to_classifier && open.get_stage(Stage::Classify) != StageState::Done => {
                "auto mode's model has yet to judge it"
            }
            _ => return true,
        };
        self.add_note(ticket, format!("{decider} would allow it, but {obstacle}"));
        false
    }

    fn apply_description_matches(
        &mut self,
        ticket: Ticket,
        stage: Stage,
        matches: Result<Vec<Match>, NoAnswer>,
        model: &str,
    ) {
        let Some(rules) = self.requests.get(ticket).map(|open| open.list_descriptions(stage)) else { return };
        let decide = |behavior, reason| Decision::new(behavior, Decider::Classifier, reason);
        match matches.map(|matches| find_strictest_match(&rules, &matches, model)) {
            Err(error) if stage == Stage::Screen => {
                let rule = rules.first().map(|rule| rule.rule.to_string()).unwrap_or_default();
                self.send_to_person(ticket, format!("{rule} could not be checked: {error}"));
            }
            Err(error) => self.add_note(ticket, format!("`prompt:` allow rules could not be checked: {error}")),
            Ok(Some((Ruling::Deny, reason))) => drop(self.decide_request(ticket, decide(Behavior::Deny, reason))),
            Ok(Some((Ruling::Ask, reason))) => self.send_to_person(ticket, reason),
            Ok(Some((Ruling::Allow, reason))) if self.check_automatic_approval(ticket, model) => {
                self.decide_request(ticket, decide(Behavior::Allow, reason));
            }
            Ok(_) => {}
        }
    }

    fn start_classifying(&mut self, request: &Request) {
        if !request.has_transcript {
            return self.classify_request(request, Vec::new());
        }
        if let Some(open) = self.requests.get_mut(request.ticket) {
            open.set_stage(Stage::Classify, StageState::AwaitingTranscript);
        }
        // A worker that is disconnected is asked when it posts the request again.
        if let Some(conn) = self.clients.get_conn(request.client) {
            self.output.effects.early.push(conn, &FromLeader::NeedTranscript { seq: request.seq });
        }
    }

    pub(super) fn handle_transcript(&mut self, client: ClientId, seq: u64, turns: Option<Vec<Turn>>) {
        let Some(&ReplyState::Open(ticket)) = self.clients.get_reply(client, seq) else { return };
        let is_awaited = |open: &&OpenRequest| open.get_stage(Stage::Classify) == StageState::AwaitingTranscript;
        let Some(request) = self.requests.get(ticket).filter(is_awaited).map(|open| Arc::clone(&open.request)) else {
            return;
        };
        match turns {
            Some(turns) => self.classify_request(&request, turns),
            None => self.apply_finding(ticket, Stage::Classify, Finding::Classified(Judgement::TooLong, Vec::new())),
        }
    }

    /// Only what the person wrote counts as an instruction. A spawned child's prompt is its parent's words.
    fn classify_request(&mut self, request: &Request, supplied: Vec<Turn>) {
        let lineage: Vec<_> = request.asker.agent.into_iter().flat_map(|agent| self.agents.lineage(agent)).collect();
        let to_turn = |prompt: &str, is_spawned: bool| {
            if is_spawned { calls::describe_delegation(prompt) } else { Turn::Instruction(prompt.into()) }
        };
        let records = lineage.iter().rev().map(|entry| &entry.record);
        let mut transcript: Vec<Turn> =
            records.filter_map(|agent| Some(to_turn(agent.spec.prompt.as_deref()?, agent.spawned))).collect();
        let (is_spawned, prompt_count) = (lineage.first().is_some_and(|entry| entry.record.spawned), transcript.len());
        for turn in supplied {
            let turn = if let Turn::Instruction(prompt) = &turn { to_turn(prompt, is_spawned) } else { turn };
            if !transcript[..prompt_count].contains(&turn) {
                transcript.push(turn);
            }
        }
        let refusals = self.list_related_refusals(&request.asker);
        self.start_stage(request.ticket, Stage::Classify, Task::Classify { transcript, refusals });
    }

    fn apply_judgement(&mut self, request: &Request, judgement: Judgement, model: &str) {
        let ticket = request.ticket;
        match judgement {
            Judgement::Allow if self.check_automatic_approval(ticket, model) => {
                let reason = format!("auto mode: {model} allows it");
                self.decide_request(ticket, Decision::new(Behavior::Allow, Decider::Classifier, reason));
            }
            Judgement::Allow => {}
            Judgement::Block(reason) => self.count_block(request, format!("auto mode: {model} blocks it: {reason}")),
            Judgement::TooLong => {
                self.send_to_person(ticket, "auto mode: the transcript is too long for the model".into())
            }
            Judgement::Unavailable(error) => {
                let reason = format!("{CLASSIFIER_UNAVAILABLE}: {error}");
                match self.get_judge(ticket).and_then(|judge| Some(judge.classifier()?.on_unavailable)) {
                    Some(OnUnavailable::Deny) => self.deny_by_classifier(ticket, reason),
                    _ => self.send_to_person(ticket, reason),
                }
            }
        }
    }

    /// Once an agent has been denied too often, its next blocked call goes to a person instead.
    fn count_block(&mut self, request: &Request, reason: String) {
        let address = get_address(&request.asker);
        let standing @ Standing { denials_in_a_row, denials_in_all, .. } = self.policies.get_standing(&address);
        let reason = if denials_in_all >= MAX_TOTAL_DENIALS {
            let reset = Standing { denials_in_a_row: 0, denials_in_all: 0, ..standing };
            self.policies.set_standing(&mut self.output, address, reset);
            format!("{denials_in_all} calls were denied in all; {reason}")
        } else if denials_in_a_row >= MAX_CONSECUTIVE_DENIALS {
            format!("{denials_in_a_row} calls in a row were denied; {reason}")
        } else {
            let counted =
                Standing { denials_in_a_row: denials_in_a_row + 1, denials_in_all: denials_in_all + 1, ..standing };
            self.policies.set_standing(&mut self.output, address, counted);
            return self.deny_by_classifier(request.ticket, reason);
        };
        if request.asker.headless {
            let decision = Decision { stop: true, ..Decision::new(Behavior::Deny, Decider::Classifier, reason) };
            self.decide_request(request.ticket, decision);
        } else {
            self.send_to_person(request.ticket, reason);
        }
    }

    fn deny_by_classifier(&mut self, ticket: Ticket, reason: String) {
        let decision = Decision::new(Behavior::Deny, Decider::Classifier, reason.clone());
        let has_hooks = self.get_judge(ticket).is_some_and(|judge| !judge.hooks().permission_denied.is_empty());
        match self.requests.get_mut(ticket).filter(|_| has_hooks) {
            Some(open) => {
                open.pending_denial = Some(Box::new(decision));
                self.start_stage(ticket, Stage::DeniedHooks, Task::DeniedHooks { reason });
            }
            None => drop(self.decide_request(ticket, decision)),
        }
    }
}

/// Returns the request as hooks see it, with `input` in place of its own.
pub(super) fn describe_case(open: &OpenRequest, judge: Arc<Judge>, input: Option<&Input>) -> (Arc<Judge>, Case) {
    let mut call = open.request.call.clone();
    input.inspect(|input| call.input = Input::clone(input));
    let case = Case {
        call,
        agent: open.request.asker.name.clone(),
        ticket: open.request.ticket.to_string(),
        mode: judge.mode(),
        project: judge.project().into(),
        suggestions: open.verdict().suggestions.clone(),
    };
    (judge, case)
}

/// Returns the ruling of the strictest description that matches, and the reason to give.
pub(super) fn find_strictest_match(rules: &[Description], matches: &[Match], model: &str) -> Option<(Ruling, String)> {
    let matched = matches.iter().filter_map(|found| Some((&rules.get(found.index)?.rule, &found.reason)));
    let (rule, reason) = matched.max_by_key(|(rule, _)| rule.ruling)?;
    Some((rule.ruling, format!("{model} found that it fits {rule}: {reason}")))
}
