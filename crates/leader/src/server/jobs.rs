//! Runs the machine's jobs on the hook runner and the classifier.

use askup_classifier::{Classifiers, Judgement, NoAnswer};
use askup_hooks::Runner;
use askup_protocol::Usage;
use askup_protocol::record::ModelCall;

use crate::machine::{Finding, Job, Task};

const NO_CLASSIFIER: &str = "no classifier is configured";

/// Dropping the future ends the hooks' processes and drops the model call.
pub(super) async fn run(job: Job, hooks: &Runner, classifiers: &Classifiers) -> Finding {
    let Job { judge, case, task, .. } = job;
    let classifier = || judge.classifier().map(|settings| classifiers.get(settings));
    match task {
        Task::PreToolHooks => Finding::PreToolHooks(hooks.pre_tool_use(&judge.hooks().pre_tool_use, &case).await),
        Task::RequestHooks => {
            Finding::RequestHooks(hooks.permission_request(&judge.hooks().permission_request, &case).await)
        }
        Task::DeniedHooks { reason } => {
            Finding::DeniedHooks(hooks.permission_denied(&judge.hooks().permission_denied, &case, &reason).await)
        }
        Task::Describe(descriptions) => {
            let Some(classifier) = classifier() else {
                return Finding::Described(Err(NoAnswer::Unavailable(NO_CLASSIFIER.into())), Vec::new());
            };
            let rules: Vec<_> = descriptions.iter().map(|rule| (rule.rule.ruling, rule.text.as_str())).collect();
            let answered = classifier.match_descriptions(&case.call, &rules).await;
            Finding::Described(answered.answer, for_the_record(answered.calls))
        }
        Task::Classify { transcript, refusals } => {
            let Some(classifier) = classifier() else {
                return Finding::Classified(Judgement::Unavailable(NO_CLASSIFIER.into()), Vec::new());
            };
            let answered = classifier.judge(&case.call, &transcript, &refusals).await;
            Finding::Classified(answered.answer, for_the_record(answered.calls))
        }
    }
}

fn for_the_record(calls: Vec<askup_classifier::ModelCall>) -> Vec<ModelCall> {
    let convert = |call: askup_classifier::ModelCall| ModelCall {
        stage: call.stage.name().into(),
        model: call.model,
        usage: Usage {
            input_tokens: call.usage.input,
            output_tokens: call.usage.output,
            cached_tokens: call.usage.cached,
            cost_micros: call.cost.map(|cost| (cost * 1e6).round() as u64),
        },
        millis: u64::try_from(call.time.as_millis()).unwrap_or(u64::MAX),
    };
    calls.into_iter().map(convert).collect()
}
