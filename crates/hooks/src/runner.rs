use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use askup_http::Http;
use askup_os::group_reaper::GroupReaper;
use askup_policy::settings::{Hook, HookGroup};
use askup_text::excerpt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::contract::{self, Event, PreToolReply};
use crate::matcher::Matchers;
use crate::{Case, Decided, Decider, Denied, Opinion, Outcome, PreToolOutcome, Reply, Report, command, http};

/// At most this many hooks run at once. A command holds up to four file descriptors.
pub const MAX_RUNNING: usize = 512;

/// Runs hooks for all requests. Clones share their limits.
#[derive(Clone)]
pub struct Runner(Arc<Shared>);

struct Shared {
    deciders: Vec<Arc<dyn Decider>>,
    hidden: Mutex<Vec<String>>,
    matchers: Matchers,
    slots: Semaphore,
    http: Http,
    reaper: Arc<GroupReaper>,
}

/// An opinion, silence, or what went wrong.
type Said = Result<Option<Opinion>, String>;

impl Default for Runner {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl Runner {
    /// `deciders` run with the `PermissionRequest` hooks. This starts nothing, and needs no runtime.
    pub fn new(deciders: Vec<Arc<dyn Decider>>) -> Self {
        Self(Arc::new(Shared {
            deciders,
            hidden: Mutex::default(),
            matchers: Matchers::default(),
            slots: Semaphore::new(MAX_RUNNING),
            http: Http::default(),
            reaper: Arc::default(),
        }))
    }

    /// From now on, no hook inherits this environment variable or can put it in a header.
    pub fn hide_variable(&self, name: &str) {
        let mut hidden = self.0.hidden.lock();
        if !hidden.iter().any(|known| known == name) {
            hidden.push(name.to_owned());
        }
    }

    /// Whether [`Self::permission_request`] would have anything to run or to report for this tool.
    pub fn has_request_hooks(&self, groups: &[HookGroup], tool: &str) -> bool {
        self.has_hooks(groups, tool) || self.0.deciders.iter().any(|decider| decider.applies_to(tool))
    }

    /// Like [`Self::has_request_hooks`] without the deciders, as for [`Self::permission_denied`].
    pub fn has_hooks(&self, groups: &[HookGroup], tool: &str) -> bool {
        groups
            .iter()
            .any(|group| !group.hooks.is_empty() && self.0.matchers.selects(&group.matcher, tool) != Some(false))
    }

    /// Runs the matching hooks and the deciders at once.
    ///
    /// The first deny is the outcome, and ends the others. An allow waits for all of them, carries all their updates,
    /// and does not count if they edit the input in different ways.
    pub async fn permission_request(&self, groups: &[HookGroup], case: &Case) -> Outcome {
        let (hooks, mut reports) = self.select(groups, &case.call.tool);
        let payload = &contract::payload(case, Event::Request);
        let mut running = FuturesUnordered::new();
        for hook in hooks {
            let order = running.len();
            running.push(async move { (order, name(hook), judge(self.run(hook, case, payload).await)) }.boxed());
        }
        for decider in self.0.deciders.iter().filter(|decider| decider.applies_to(&case.call.tool)) {
            let (order, by) = (running.len(), format!("decider {}", excerpt(decider.name(), 60)));
            running.push(async move { (order, by, consult(&**decider, case).await) }.boxed());
        }

        let mut allows = Vec::new();
        while let Some((order, by, said)) = running.next().await {
            match said {
                Ok(Some(opinion @ Opinion::Deny { .. })) => {
                    return Outcome { decided: Some(Decided { by, opinion }), reports };
                }
                Ok(Some(opinion)) => allows.push((order, Decided { by, opinion })),
                Ok(None) => reports.push(Report { by, what: "had no opinion".into(), failed: false }),
                Err(what) => reports.push(failed(by, what)),
            }
        }
        allows.sort_by_key(|(order, _)| *order);
        let decided = merge(allows.into_iter().map(|(_, allow)| allow)).unwrap_or_else(|conflict| {
            reports.push(conflict);
            None
        });
        Outcome { decided, reports }
    }

    /// Runs the matching `PreToolUse` hooks at once. A deny beats an ask or a failure, and those beat an allow.
    pub async fn pre_tool_use(&self, groups: &[HookGroup], case: &Case) -> PreToolOutcome {
        let (hooks, reports) = self.select(groups, &case.call.tool);
        let payload = &contract::payload(case, Event::PreToolUse);
        let run_hook =
            async |(index, hook)| (index, name(hook), parse_pre_tool_reply(self.run(hook, case, payload).await));
        let mut running: FuturesUnordered<_> = hooks.into_iter().enumerate().map(run_hook).collect();
        let (mut objection, mut allows) = (reports.first().map(Report::to_string), Vec::new());
        while let Some((index, by, reply)) = running.next().await {
            match reply {
                Ok(PreToolReply::Opinion(opinion @ Opinion::Deny { .. })) => {
                    return PreToolOutcome::Decided(Decided { by, opinion });
                }
                Ok(PreToolReply::Opinion(opinion)) => allows.push((index, Decided { by, opinion })),
                Ok(PreToolReply::Ask(reason)) => _ = objection.get_or_insert(format!("{by} {reason}")),
                Ok(PreToolReply::Silent) => {}
                Err(error) => _ = objection.get_or_insert(failed(by, error).to_string()),
            }
        }
        allows.sort_by_key(|(index, _)| *index);
        match (objection, merge(allows.into_iter().map(|(_, allow)| allow))) {
            (Some(reason), _) => PreToolOutcome::Ask(reason),
            (None, Err(conflict)) => PreToolOutcome::Ask(conflict.to_string()),
            (None, Ok(allow)) => allow.map_or(PreToolOutcome::NoObjection, PreToolOutcome::Decided),
        }
    }

    /// Tells the matching hooks that the classifier denied a call, for `reason`.
    pub async fn permission_denied(&self, groups: &[HookGroup], case: &Case, reason: &str) -> Denied {
        let (hooks, reports) = self.select(groups, &case.call.tool);
        let payload = contract::payload(case, Event::Denied { reason });
        let replies = join_all(hooks.iter().map(|hook| self.run(hook, case, &payload))).await;
        let mut denied = Denied { retry: false, reports };
        for (hook, reply) in hooks.into_iter().zip(replies) {
            match reply.and_then(|reply| reply.failure.map_or_else(|| contract::retry(&reply.output), Err)) {
                Ok(retry) => denied.retry |= retry,
                Err(what) => denied.reports.push(failed(name(hook), what)),
            }
        }
        denied
    }

    /// The hooks for a tool, each once, and a report for each matcher that cannot be understood.
    fn select<'a>(&self, groups: &'a [HookGroup], tool: &str) -> (Vec<&'a Hook>, Vec<Report>) {
        let (mut hooks, mut reports) = (Vec::new(), Vec::new());
        for group in groups {
            let selected = self.0.matchers.selects(&group.matcher, tool);
            for hook in &group.hooks {
                match selected {
                    Some(true) if !hooks.contains(&hook) => hooks.push(hook),
                    Some(_) => {}
                    None => {
                        let matcher = excerpt(&group.matcher, 60);
                        let what = format!("was not run: its matcher `{matcher}` is not a valid regular expression");
                        reports.push(failed(name(hook), what));
                    }
                }
            }
        }
        (hooks, reports)
    }

    async fn run(&self, hook: &Hook, case: &Case, payload: &Result<String, String>) -> Result<Reply, String> {
        let Shared { slots, hidden, http, reaper, .. } = &*self.0;
        let payload = payload.as_deref().map_err(String::clone)?;
        let _slot = timeout_at(Instant::now() + hook.timeout(), slots.acquire())
            .await
            .map_err(|_| format!("was not run: {MAX_RUNNING} hooks were running already"))?;
        let hidden = hidden.lock().clone();
        within(hook.timeout(), async {
            match hook {
                Hook::Command { command, .. } => command::run(command, payload, &case.project, &hidden, reaper).await,
                Hook::Http { url, headers, allowed_env_vars, .. } => {
                    let lists = |names: &[String], name: &str| names.iter().any(|listed| listed == name);
                    let may_read = |name: &str| lists(allowed_env_vars, name) && !lists(&hidden, name);
                    http::post(http, url, headers, may_read, payload).await
                }
            }
        })
        .await
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    tokio::time::timeout(limit, work).await.map_err(|_| format!("timed out after {limit:?}"))?
}

async fn consult(decider: &dyn Decider, case: &Case) -> Said {
    let deciding = AssertUnwindSafe(async { decider.decide(case).await }).catch_unwind();
    within(decider.timeout(), deciding.map(|said| said.map_err(|_| "panicked".to_owned()))).await
}

/// Of a hook that ended badly, only a deny counts.
fn judge(reply: Result<Reply, String>) -> Said {
    let Reply { output, failure, .. } = reply?;
    match (contract::opinion(&output), failure) {
        (said @ Ok(Some(Opinion::Deny { .. })), _) | (said, None) => said,
        (Ok(Some(_)), Some(failure)) => Err(format!("printed an allow, but then {failure}")),
        (_, Some(failure)) => Err(failure),
    }
}

fn parse_pre_tool_reply(reply: Result<Reply, String>) -> Result<PreToolReply, String> {
    let Reply { output, failure, block_message } = reply?;
    match (contract::parse_pre_tool_output(&output), failure) {
        _ if block_message.is_some() => Ok(PreToolReply::Opinion(contract::create_deny(block_message, false))),
        (reply @ Ok(PreToolReply::Opinion(Opinion::Deny { .. })), _) | (reply, None) => reply,
        (_, Some(failure)) => Err(failure),
    }
}

/// Joins allows into one, in the name of the hook that edited the input, or else of the first.
fn merge(mut allows: impl Iterator<Item = Decided>) -> Result<Option<Decided>, Report> {
    let Some(mut merged) = allows.next() else { return Ok(None) };
    for next in allows {
        if let Opinion::Allow { input, updates } = &mut merged.opinion
            && let Opinion::Allow { input: edit, updates: more } = next.opinion
        {
            updates.extend(more);
            match (&*input, edit) {
                (Some(first), Some(second)) if first.fields().ok() != second.fields().ok() => {
                    return Err(failed(next.by, format!("and {} edited the input in different ways", merged.by)));
                }
                (None, Some(edit)) => (*input, merged.by) = (Some(edit), next.by),
                _ => {}
            }
        }
    }
    Ok(Some(merged))
}

fn name(hook: &Hook) -> String {
    match hook {
        Hook::Command { command, .. } => format!("hook `{}`", excerpt(command, 60)),
        Hook::Http { url, .. } => format!("hook {}", http::name(url)),
    }
}

fn failed(by: String, what: String) -> Report {
    tracing::warn!("{by} {what}");
    Report { by, what, failed: true }
}
