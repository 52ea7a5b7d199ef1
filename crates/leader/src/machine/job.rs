//! Jobs: runs of hooks and calls to the classifier. Unlike a query, a job can be cancelled and has its own timeout.

use std::sync::Arc;

use askup_classifier::{Judgement, Match, NoAnswer, Refusal};
use askup_hooks::Case;
use askup_policy::{Description, Judge};
use askup_protocol::Turn;
use askup_protocol::record::ModelCall;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobId(pub u64);

/// The driver answers a job with a [`Finding`], unless the job is cancelled first.
pub struct Job {
    pub id: JobId,
    /// Names the hooks and the classifier to use.
    pub judge: Arc<Judge>,
    pub case: Case,
    pub task: Task,
}

#[derive(Debug)]
pub enum Task {
    /// Run the `PreToolUse` hooks.
    PreToolHooks,
    /// Run the `PermissionRequest` hooks.
    RequestHooks,
    /// Run the `PermissionDenied` hooks.
    DeniedHooks { reason: String },
    /// Match the descriptions of `prompt:` rules.
    Describe(Vec<Description>),
    /// Ask auto mode's question.
    Classify { transcript: Vec<Turn>, refusals: Vec<Refusal> },
}

#[derive(Debug)]
pub enum Finding {
    PreToolHooks(askup_hooks::PreToolOutcome),
    RequestHooks(askup_hooks::Outcome),
    DeniedHooks(askup_hooks::Denied),
    Described(Result<Vec<Match>, NoAnswer>, Vec<ModelCall>),
    Classified(Judgement, Vec<ModelCall>),
}
