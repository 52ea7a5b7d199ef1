//! Takes an agent's finished work through verification, a `Merge` request and the merge queue.

use std::cell::RefCell;

use askup_client::Ask;
use askup_protocol::{Activity, AgentState, Behavior, Decider, Decision, Exit, Launch};
use askup_terms::{Call, FileDiffstat, MergeCall, VerifyResult};
use askup_worktree::{Candidate, MergeOutcome, QueueEntry, QueuePhase, QueueProgress, Worktree, WorktreeRecord};

use crate::context::AgentContext;
use crate::error::{Error, Result};
use crate::sandbox::Sandbox;
use crate::worktree::{AgentExecutor, get_registry, report_activity};

/// The most characters of an agent's summary and of the output of `verify` that a request carries.
const MAX_TEXT_LENGTH: usize = 3000;
/// The most files whose line counts, and the most ignored files, that a request carries.
const MAX_LISTED_FILES: usize = 500;

pub(crate) enum Delivery {
    /// The agent ends with this exit.
    Finished(Exit),
    /// A vendor's agent continues its conversation with `feedback`, or with its unread messages if that is empty.
    Returned { feedback: String },
}

/// How one try to merge the work ended.
enum Attempt {
    /// The work is merged, or there is none.
    Complete,
    /// Another attempt at the same task was merged.
    Superseded(String),
    /// The agent has an unread message, which comes before any merge.
    Interrupted,
    /// `instruction` tells the agent what to do about `reason`, if it can do anything.
    Unmerged { reason: String, instruction: Option<String>, is_from_person: bool },
}

impl Attempt {
    fn unmerged(reason: impl ToString, instruction: Option<String>) -> Self {
        Self::Unmerged { reason: reason.to_string(), instruction, is_from_person: false }
    }
}

/// The state that persists between an agent's deliveries.
#[derive(Default)]
pub(crate) struct MergeState {
    return_count: u32,
}

impl MergeState {
    /// Called each time the agent's program has ended for good, with any `exit`, while its sandbox is still up.
    pub async fn deliver(
        &mut self,
        context: AgentContext<'_>,
        sandbox: Option<&Sandbox>,
        worktree: &mut Worktree,
        exit: Exit,
    ) -> Result<Delivery> {
        let is_vendor = matches!(context.spec.agent.launch, Launch::Vendor { .. });
        // A later answer is about the feedback, not about the task.
        if is_vendor && exit.state == AgentState::Done && self.return_count == 0 && !exit.output.trim().is_empty() {
            worktree.set_summary(Some(askup_text::redact(&exit.output).chars().take(MAX_TEXT_LENGTH).collect()))?;
        }
        if exit.state != AgentState::Done || !worktree.record().options.merge {
            return Ok(Delivery::Finished(exit));
        }
        let executor = AgentExecutor { context, sandbox, root: worktree.record().checkout.root.clone() };
        let attempt = match context.stop.run_until_cancelled(Box::pin(try_merge(&executor, worktree, is_vendor))).await
        {
            None => return Ok(Delivery::Finished(Exit { state: AgentState::Stopped, ..exit })),
            Some(Ok(attempt)) => attempt,
            Some(Err(Error::Worktree(error @ askup_worktree::Error::Step { .. }))) => {
                Attempt::unmerged(error, Some("Fix the cause and commit the fix.".into()))
            }
            Some(Err(error)) => Attempt::unmerged(error, None),
        };
        let (reason, instruction, is_from_person) = match attempt {
            Attempt::Complete => return Ok(Delivery::Finished(exit)),
            Attempt::Interrupted => return Ok(Delivery::Returned { feedback: String::new() }),
            Attempt::Superseded(agent) => {
                worktree.set_unmerged_reason(Some(MergeOutcome::Superseded { agent }.to_string()))?;
                return Ok(Delivery::Finished(exit));
            }
            Attempt::Unmerged { reason, instruction, is_from_person } => (reason, instruction, is_from_person),
        };
        context.output.write_notice(&format!("not merged: {reason}"));
        // A plain command cannot be given feedback, but `restarts` runs it again after any failure.
        let max_returns = if is_vendor { worktree.record().options.max_returns } else { context.spec.options.restarts };
        let may_return = is_vendor && is_from_person || self.return_count < max_returns;
        if let Some(instruction) = instruction.filter(|_| may_return) {
            self.return_count += u32::from(!(is_vendor && is_from_person));
            report_activity(context, Activity::Working);
            let feedback =
                format!("Your work was not merged: {reason}\n\n{instruction} It is submitted again when you finish.");
            return Ok(Delivery::Returned { feedback });
        }
        let detail = format!("not merged: {}", reason.lines().next().unwrap_or_default().trim_end_matches(':'));
        worktree.set_unmerged_reason(Some(reason))?;
        Ok(Delivery::Finished(Exit { state: AgentState::Failed, code: Some(1), ..exit }.because(detail)))
    }
}

async fn try_merge(executor: &AgentExecutor<'_>, worktree: &Worktree, is_vendor: bool) -> Result<Attempt> {
    let (context, record) = (executor.context, worktree.record());
    let into = record.options.into.as_deref().ok_or_else(|| Error::Invalid("there is no target branch".into()))?;
    report_activity(context, Activity::Verifying);
    let Some(candidate) = worktree.create_candidate(into, executor).await? else { return Ok(Attempt::Complete) };
    let verify_output = worktree.verify(executor, |notice| context.output.write_notice(notice)).await?;

    report_activity(context, Activity::Idle);
    let registry = get_registry(context);
    let request = Ask::new(build_merge_call(record, &candidate, verify_output)).on_behalf_of(context.spec.id);
    let decision = tokio::select! {
        biased;
        agent = registry.wait_until_superseded(record) => return Ok(Attempt::Superseded(agent?)),
        decision = context.worker.ask(request) => decision?,
        Ok(_) = context.worker.fetch_messages(true, Some(1)), if is_vendor => return Ok(Attempt::Interrupted),
    };
    if decision.behavior == Behavior::Deny {
        return Ok(describe_denial(decision));
    }

    report_activity(context, Activity::Merging);
    let entry = QueueEntry { record: record.clone(), candidate, is_limited_to_files: true };
    // Either runner's environment and sandbox may verify a batch, so they must be alike.
    let options = &context.spec.options;
    let environment = options.env.iter().filter(|(name, _)| !name.starts_with("ASKUP_"));
    let batch_key = format!("{:?}", (context.spec.run, Vec::from_iter(environment), &options.sandbox));
    let batch_key = blake3::hash(batch_key.as_bytes()).to_hex();
    let last_notice = RefCell::new(String::new());
    let show_progress = |progress: &QueueProgress| {
        let notice = progress.to_string();
        if matches!(progress.phase, QueuePhase::Verifying | QueuePhase::Bisecting)
            && last_notice.replace(notice.clone()) != notice
        {
            context.output.write_notice(&format!("merge queue: {notice}"));
        }
    };
    Ok(match registry.merge(vec![entry], &batch_key, executor, show_progress).await?.pop() {
        Some(MergeOutcome::Superseded { agent }) => Attempt::Superseded(agent),
        Some(outcome @ MergeOutcome::Merged { .. }) => {
            context.output.write_notice(&format!("{outcome} into {into}"));
            Attempt::Complete
        }
        Some(outcome) => {
            let instruction =
                format!("Run `git merge {into}` to get the current target branch, fix what is wrong, and commit.");
            Attempt::unmerged(&outcome, outcome.is_repairable().then_some(instruction))
        }
        None => Attempt::unmerged("the merge queue gave no outcome", None),
    })
}

fn describe_denial(decision: Decision) -> Attempt {
    let is_feedback = !decision.stop && !matches!(decision.by, Decider::Policy | Decider::Timeout);
    match decision.message.filter(|message| is_feedback && !message.trim().is_empty()) {
        Some(message) => Attempt::Unmerged {
            reason: format!("its review says: {message}"),
            instruction: Some("Address the review and commit.".into()),
            is_from_person: decision.by == Decider::Person,
        },
        None => Attempt::unmerged(format!("the merge was denied ({})", decision.reason), None),
    }
}

/// Returns the `Merge` call for `candidate`. `verify_output` is given if `verify` has passed on it.
pub fn build_merge_call(record: &WorktreeRecord, candidate: &Candidate, verify_output: Option<String>) -> Call {
    let verify = record.options.verify.clone().zip(verify_output).map(|(command, output)| {
        let start = output.floor_char_boundary(output.len().saturating_sub(MAX_TEXT_LENGTH));
        VerifyResult { command, passed: true, output: askup_text::redact(&output[start..]).into() }
    });
    let diffstat = candidate.diffstat.files.iter().take(MAX_LISTED_FILES).map(|file| FileDiffstat {
        path: file.path.clone(),
        insertions: file.insertions,
        deletions: file.deletions,
    });
    let call = MergeCall {
        branch: record.branch.clone(),
        commit: candidate.commit.clone(),
        into: candidate.into.clone(),
        files: candidate.files.clone(),
        repository: Some(record.source.root.clone())
            .filter(|root| root.is_dir())
            .or(Some(record.checkout.root.clone())),
        summary: record.summary.clone(),
        verify,
        diffstat: diffstat.collect(),
        ignored_files: candidate.ignored_paths.iter().take(MAX_LISTED_FILES).cloned().collect(),
        ..MergeCall::default()
    };
    call.to_call(record.get_agent_directory())
}
