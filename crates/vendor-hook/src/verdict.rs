//! An immediate verdict: the leader's if one is running, and otherwise from the settings files.

use std::env;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use askup_agents::hook::{Opinion, Request};
use askup_client::{
    Behavior, Builder, Call, Consulted, Context, Decider, Decision, Error, Mode, Ruling, Scope, Side, StateDir,
    ToolCheck, Undecided,
};
use askup_policy::{Disk, Judge, Places, Project, Store, Verdict};

pub struct PolicyResult {
    /// One for each call.
    pub opinions: Vec<Opinion>,
    /// Set if its settings have `PreToolUse` hooks, which `opinions` do not take into account.
    pub hook_judge: Option<Arc<Judge>>,
}

pub fn judge_request(request: &mut Request) -> anyhow::Result<PolicyResult> {
    apply_visited_project_rules(request)?;
    let Some(opinions) = consult_leader(request)? else { return judge_without_leader(request) };
    if !opinions.iter().any(|opinion| matches!(opinion, Opinion::Undecided(undecided) if undecided.explicit)) {
        return Ok(PolicyResult { opinions, hook_judge: None });
    }
    // The leader runs no hook for a consultation, and reports a call that has one as needing a person.
    let local = judge_without_leader(request)?;
    let choose = |(leader_opinion, local_opinion)| match &leader_opinion {
        Opinion::Undecided(undecided)
            if local.hook_judge.is_some() && undecided.reason == get_reason(&local_opinion) =>
        {
            local_opinion
        }
        _ => leader_opinion,
    };
    Ok(PolicyResult {
        opinions: opinions.into_iter().zip(local.opinions).map(choose).collect(),
        hook_judge: local.hook_judge,
    })
}

/// Returns `None` if no leader is running.
fn consult_leader(request: &Request) -> anyhow::Result<Option<Vec<Opinion>>> {
    let state_dir = StateDir::from_env()?;
    if !state_dir.socket(Side::Worker).exists() {
        return Ok(None);
    }
    let convert = |consulted| match consulted {
        Consulted::Decided(decision) => Opinion::Decided(decision),
        Consulted::Undecided(undecided) => Opinion::Undecided(undecided),
    };
    match create_client(request).state_dir(state_dir).consult_once(request.calls.clone()) {
        Err(Error::NoLeader(_)) => Ok(None),
        result => Ok(Some(result?.into_iter().map(convert).collect())),
    }
}

fn get_reason(opinion: &Opinion) -> &str {
    match opinion {
        Opinion::Decided(decision) => &decision.reason,
        Opinion::Undecided(undecided) => &undecided.reason,
    }
}

pub fn create_client(request: &Request) -> Builder {
    let name = env::var("ASKUP_AGENT").ok().filter(|name| !name.is_empty()).unwrap_or_else(|| request.agent.clone());
    Builder::default().name(name).dir(&request.project).patience(Duration::ZERO)
}

pub fn judge_without_leader(request: &Request) -> anyhow::Result<PolicyResult> {
    let judge = load_judge(&request.project, None)?;
    let opinions =
        request.calls.iter().map(|call| evaluate_call(&judge, call).map(convert_verdict)).collect::<Result<_, _>>()?;
    Ok(PolicyResult { opinions, hook_judge: (!judge.hooks().pre_tool_use.is_empty()).then_some(judge) })
}

/// Where a call is made in another project than the session's, that project's deny and ask rules bind too. They become the
/// call's own check, so that no rule, hook or classifier of the session's project can allow it.
pub fn apply_visited_project_rules(request: &mut Request) -> anyhow::Result<()> {
    let find_root = |directory: &Path| Project::find(directory, env::home_dir().as_deref()).root;
    let project = &request.project;
    for call in
        request.calls.iter_mut().filter(|call| call.cwd != *project && find_root(&call.cwd) != find_root(project))
    {
        // That project's own mode could hide the match of a rule.
        let verdict = evaluate_call(&*load_judge(&call.cwd, Some(Mode::Default))?, call)?;
        let description = verdict.descriptions.iter().find(|description| description.rule.ruling != Ruling::Allow);
        match (verdict.cause.rule().map(|_| verdict.ruling), description) {
            (Some(Ruling::Deny), _) => call.check = Some(ToolCheck::Refuse(verdict.reason)),
            _ if call.check.is_some() => {}
            (Some(Ruling::Ask), _) => call.check = Some(ToolCheck::Ask(verdict.reason)),
            (_, Some(description)) => {
                let reason = format!("{} belongs to another project, and cannot be checked here", description.rule);
                call.check = Some(ToolCheck::Ask(reason));
            }
            _ => {}
        }
    }
    Ok(())
}

fn load_judge(directory: &Path, mode: Option<Mode>) -> anyhow::Result<Arc<Judge>> {
    let scope = Scope { dir: directory.into(), ..Scope::default() };
    // The process is about to exit, and freeing the compiled rules would take a tenth of its time.
    Ok(ManuallyDrop::new(Store::new(Places::from_env())).judge(&Context::single(scope, mode))?)
}

fn evaluate_call(judge: &Judge, call: &Call) -> anyhow::Result<Verdict> {
    Ok(judge.evaluate(call, &call.parse()?, &Disk))
}

fn convert_verdict(verdict: Verdict) -> Opinion {
    let decide = |behavior| Opinion::Decided(Decision::new(behavior, Decider::Policy, &verdict.reason));
    let description = verdict.descriptions.iter().find(|description| description.rule.ruling != Ruling::Allow);
    match (verdict.ruling, description) {
        (Ruling::Deny, _) => decide(Behavior::Deny),
        (_, Some(description)) => {
            let reason = format!("only a running leader can check {}", description.rule);
            Opinion::Undecided(Undecided { reason, explicit: true })
        }
        (Ruling::Allow, None) => decide(Behavior::Allow),
        (Ruling::Ask, None) => Opinion::Undecided(Undecided {
            explicit: !verdict.is_open() || verdict.exposes_secret(),
            reason: verdict.reason,
        }),
    }
}
