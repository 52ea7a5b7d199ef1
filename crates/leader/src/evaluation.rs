//! Answers the machine's [`Evaluate`] and [`Validate`] queries from a snapshot of the policy. It runs on any thread.

use std::sync::Arc;

use askup_hooks::Runner;
use askup_policy::{FileSystem, Grant, Judge, Verdict};
use askup_protocol::{AgentSpec, Call, Code, Digest, Fault, Ruling, ToolCall};

use crate::cached_files::CachedFiles;
use crate::group::compute_group;
use crate::machine::query::{Evaluate, Evaluation, PlanTransition, ProjectDefaults, Validate};

/// The largest input that [`evaluate_without_blocking`] takes, which bounds the time that it can take.
const MAX_INLINE_INPUT_BYTES: usize = 2048;

pub fn to_settings_fault(error: askup_policy::Error) -> Fault {
    Fault::new(Code::Settings, error.to_string())
}

/// `judge` is the snapshot for the query's context, and `spawn_defaults` come from its `spawn_context`.
pub fn evaluate(
    query: &Evaluate,
    judge: &Arc<Judge>,
    spawn_defaults: Option<Arc<ProjectDefaults>>,
    hooks: &Runner,
    files: &dyn FileSystem,
) -> Result<Arc<Evaluation>, Fault> {
    let is_unchanged = |previous: &&Arc<Evaluation>| {
        previous.context == query.context && previous.judge.as_ref().is_some_and(|other| other.is_same_snapshot(judge))
    };
    let previous = query.previous.as_ref().filter(is_unchanged);
    if let Some(previous) = previous.filter(|_| query.trial_rules.is_none()) {
        return Ok(Arc::clone(previous));
    }
    let request = &query.request;
    let parse = |call: &Call| call.parse().map_err(|error| Fault::new(Code::Invalid, error.to_string()));
    let tool_call = parse(&request.call)?;
    // A spawn is also evaluated as the command that it runs.
    request.spawn.as_deref().map(validate_agent).transpose()?;
    let command = request.spawn.as_ref().and_then(|spec| spec.as_command(query.confines_spawn));
    let command = command.map(|(call, _)| parse(&call).map(|tool_call| (call, tool_call))).transpose()?;
    let calls = || [(&request.call, &tool_call)].into_iter().chain(command.iter().map(|(call, parsed)| (call, parsed)));

    if let Some(previous) = previous {
        let is_allowed_by_trial_rules = is_allowed_by_trial(query, judge, calls(), files);
        return Ok(Arc::new(Evaluation { is_allowed_by_trial_rules, ..Evaluation::clone(previous) }));
    }
    let mut verdict = judge.evaluate(&request.call, &tool_call, files);
    if let Some((call, tool_call)) = &command {
        verdict = Verdict::combine(verdict, judge.evaluate(call, tool_call, files));
    }
    let mut evaluation = Evaluation {
        judge: Some(Arc::clone(judge)),
        has_pre_tool_hooks: hooks.has_hooks(&judge.hooks().pre_tool_use, &request.call.tool),
        has_request_hooks: hooks.has_request_hooks(&judge.hooks().permission_request, &request.call.tool),
        plan_transition: match tool_call {
            ToolCall::EnterPlan => Some(PlanTransition::Enter),
            ToolCall::ExitPlan => Some(PlanTransition::Exit),
            _ => None,
        },
        input_error: if let ToolCall::Malformed { reason, .. } = &tool_call { Some(reason.clone()) } else { None },
        is_allowed_by_trial_rules: is_allowed_by_trial(query, judge, calls(), files),
        spawn_defaults,
        ..Evaluation::new(Arc::clone(&query.context), Digest::of(&request.call), verdict)
    };
    let ruling = evaluation.verdict.ruling;
    for (agent, spec, dir) in query.grants.iter().filter(|_| ruling != Ruling::Deny) {
        let covers = |grant: Grant| calls().all(|(call, tool_call)| judge.covers(&grant, call, tool_call, files));
        if ruling == Ruling::Allow || Grant::new(&spec.may_approve, dir).is_ok_and(covers) {
            evaluation.covering_grants.push(*agent);
        }
    }
    if ruling != Ruling::Deny && !evaluation.is_final_allow() {
        evaluation.group = Some(compute_group(&request.call, &request.asker.dir));
    }
    Ok(Arc::new(evaluation))
}

fn is_allowed_by_trial<'a>(
    query: &Evaluate,
    judge: &Judge,
    mut calls: impl Iterator<Item = (&'a Call, &'a ToolCall)>,
    files: &dyn FileSystem,
) -> bool {
    query
        .trial_rules
        .as_ref()
        .is_some_and(|rules| calls.all(|(call, parsed)| judge.would_allow(rules, call, parsed, files)))
}

/// As [`evaluate`], for a small call whose paths the kernel has cached. Returns `None` for any other, without blocking.
pub fn evaluate_without_blocking(
    query: &Evaluate,
    judge: &Arc<Judge>,
    hooks: &Runner,
) -> Option<Result<Arc<Evaluation>, Fault>> {
    // Compiling a grant resolves its directory.
    let needs_disk = !query.grants.is_empty() || query.request.spawn.is_some();
    if needs_disk || query.request.call.input.as_str().len() > MAX_INLINE_INPUT_BYTES {
        return None;
    }
    let files = CachedFiles::default();
    let result = evaluate(query, judge, None, hooks, &files);
    (!files.has_missed()).then_some(result)
}

pub fn validate(query: &Validate) -> Result<(), Fault> {
    for rule in query.allow_rules.iter() {
        askup_policy::validate_rule(rule, Ruling::Allow).map_err(to_settings_fault)?;
    }
    for layer in &query.layers {
        askup_policy::validate_layer(layer).map_err(to_settings_fault)?;
    }
    query.agents.iter().try_for_each(|spec| validate_agent(spec))
}

fn validate_agent(spec: &AgentSpec) -> Result<(), Fault> {
    for layer in &spec.layers {
        askup_policy::validate_layer(layer).map_err(to_settings_fault)?;
    }
    if !spec.may_approve.is_empty() {
        Grant::new(&spec.may_approve, &spec.dir).map_err(to_settings_fault)?;
    }
    Ok(())
}
