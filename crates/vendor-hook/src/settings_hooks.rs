//! Runs the `PreToolUse` hooks in askup's own settings for a call of a vendor's session.

use askup_agents::hook::{Opinion, Request};
use askup_client::{Behavior, Decider, Decision, Undecided};
use askup_hooks::{Case, Decided, Opinion as HookOpinion, PreToolOutcome, Runner};
use askup_policy::Judge;

/// Returns the hooks' objections. A hook's allow is none, and leaves the call to the rules.
pub async fn collect_objections(request: &Request, judge: &Judge) -> Vec<Opinion> {
    let (runner, mut objections) = (Runner::default(), Vec::new());
    for call in &request.calls {
        let (agent, mode, project) = (request.agent.clone(), judge.mode(), judge.project().into());
        let case = Case { call: call.clone(), agent, ticket: String::new(), mode, project, suggestions: Vec::new() };
        let deny = |reason| Opinion::Decided(Decision::new(Behavior::Deny, Decider::Hook, reason));
        objections.push(match runner.pre_tool_use(&judge.hooks().pre_tool_use, &case).await {
            PreToolOutcome::NoObjection => continue,
            PreToolOutcome::Ask(reason) => Opinion::Undecided(Undecided { reason, explicit: true }),
            PreToolOutcome::Decided(Decided { by, opinion }) => match opinion {
                HookOpinion::Deny { message, .. } => deny(format!("{by}: {message}")),
                HookOpinion::Allow { input: Some(input), .. } => {
                    deny(format!("{by} allows only this input instead: {input}"))
                }
                HookOpinion::Allow { input: None, .. } => continue,
            },
        });
    }
    objections
}
