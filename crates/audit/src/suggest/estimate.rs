//! How many of a project's past Claude Code calls would ask, with and without some rules.

use std::path::Path;
use std::sync::Arc;

use askup_policy::{Judge, Store};
use askup_terms::{Call, Context, Layer, Mode, RuleSet, Ruling, Scope, Source};

use super::claude::{TranscriptSink, read_transcripts};
use crate::judges::StillDisk;
use crate::{Error, Filter, Progress};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PromptEstimate {
    pub call_count: u64,
    /// How many of the calls ask under the settings in force.
    pub current_count: u64,
    /// How many ask once the rules are added.
    pub remaining_count: u64,
}

struct Estimator<'a> {
    project: &'a Path,
    current: Arc<Judge>,
    extended: Arc<Judge>,
    disk: StillDisk,
    estimate: PromptEstimate,
}

/// Judges, in default mode, the calls of the sessions under `transcripts` that started in `project`. Questions to the
/// user always ask, and are left out.
pub fn estimate_prompts(
    store: &Store,
    project: &Path,
    rules: &RuleSet,
    transcripts: &Path,
) -> Result<PromptEstimate, Error> {
    let load_judge = |rules: RuleSet| {
        let layers = vec![Layer::new(Source::CliArg, "the presets", rules).into()];
        store.judge(&Context::single(Scope { dir: project.into(), settings: Vec::new(), layers }, Some(Mode::Default)))
    };
    let (current, extended) = (load_judge(RuleSet::default())?, load_judge(rules.clone())?);
    let mut estimator =
        Estimator { project, current, extended, disk: StillDisk::default(), estimate: PromptEstimate::default() };
    let progress: Progress = Box::new(|_, _| {});
    read_transcripts(transcripts, &Filter::default(), &progress, &mut estimator)?;
    Ok(estimator.estimate)
}

impl TranscriptSink for Estimator<'_> {
    fn accepts_session(&self, directory: &Path) -> bool {
        directory.starts_with(self.project)
    }

    fn record_call(&mut self, call: &Call) {
        let Some(tool_call) = call.parse().ok().filter(|_| !call.kind().is_interactive()) else { return };
        let count_ask = |judge: &Judge| u64::from(judge.evaluate(call, &tool_call, &self.disk).ruling == Ruling::Ask);
        self.estimate.call_count += 1;
        self.estimate.current_count += count_ask(&self.current);
        self.estimate.remaining_count += count_ask(&self.extended);
    }
}
