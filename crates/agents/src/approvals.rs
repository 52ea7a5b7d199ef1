//! Posts a vendor's requests to the leader, and holds each allowed call's guards until the call ends.

use std::collections::HashMap;

use askup_client::{AgentEvent, Ask, Behavior, Call, Consulted, Decider, Decision, Transcript, Turn, Worker};
use futures_util::future::{AbortHandle, Abortable, LocalBoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;

use crate::session::{ApprovalRequest, create_denial, summarize_call};
use crate::{CallGuard, Error, Supervisor};

/// The journal has the whole input.
const MAX_LOGGED_FIELD_BYTES: usize = 64 << 10;

/// A decision with the guards that it acquired.
type GuardedDecision = (Decision, Vec<CallGuard>);
/// A request's id with its outcome.
type Completion = (String, GuardedDecision);

pub struct Approvals<'a, S> {
    context: AskContext<'a, S>,
    /// By request id.
    open_requests: HashMap<String, (ApprovalRequest, AbortHandle)>,
    decisions: FuturesUnordered<Abortable<LocalBoxFuture<'a, Completion>>>,
    audits: FuturesUnordered<LocalBoxFuture<'a, Result<(), Error>>>,
    /// By call id.
    guards: HashMap<String, Vec<CallGuard>>,
}

pub struct AskContext<'a, S> {
    pub worker: &'a Worker,
    pub supervisor: &'a S,
    pub transcript: &'a Transcript,
    /// The MCP server named `askup` is the one that askup added.
    pub has_own_server: bool,
}

impl<'a, S: Supervisor> Approvals<'a, S> {
    pub fn new(context: AskContext<'a, S>) -> Self {
        Self {
            context,
            open_requests: HashMap::new(),
            decisions: FuturesUnordered::new(),
            audits: FuturesUnordered::new(),
            guards: HashMap::new(),
        }
    }

    /// Queues `request`. It reaches the leader when [`Approvals::next_decision`] is polled.
    pub fn insert(&mut self, request: ApprovalRequest) {
        self.record_calls(&request.call_id, &request.calls, request.subagent.as_ref());
        let key = request.request_id.to_string();
        let decision = AskContext { ..self.context }.decide_request(request.calls.clone(), request.subagent.clone());
        let completion_key = key.clone();
        let (decision, abort) = abortable(decision.map(|outcome| (completion_key, outcome)).boxed_local());
        self.decisions.push(decision);
        if let Some((_, replaced)) = self.open_requests.insert(key, (request, abort)) {
            replaced.abort();
        }
    }

    pub fn withdraw(&mut self, request_id: &Value) {
        if let Some((_, abort)) = self.open_requests.remove(&request_id.to_string()) {
            abort.abort();
        }
    }

    pub fn withdraw_all(&mut self) -> Vec<ApprovalRequest> {
        self.decisions.clear();
        self.open_requests.drain().map(|(_, (request, _))| request).collect()
    }

    pub fn release_call(&mut self, call_id: &str) {
        self.guards.remove(call_id);
    }

    pub fn is_empty(&self) -> bool {
        self.open_requests.is_empty() && self.audits.is_empty()
    }

    pub fn audit_calls(&mut self, call_id: &str, calls: Vec<Call>) {
        self.record_calls(call_id, &calls, None);
        let worker = self.context.worker;
        for call in calls {
            self.audits.push(Box::pin(async move {
                let summary = summarize_call(&call);
                match worker.consult(call).await? {
                    Consulted::Decided(decision) if decision.is_allow() => Ok(()),
                    _ => Err(Error::Unasked(summary)),
                }
            }));
        }
    }

    /// Returns the next decided request, or `None` for an audit that passed or a request that was withdrawn. It is
    /// cancel-safe, and never completes while nothing is open.
    pub async fn next_decision(&mut self) -> Result<Option<(ApprovalRequest, Decision)>, Error> {
        let (key, (decision, guards)) = tokio::select! {
            biased;
            Some(audit) = self.audits.next() => return audit.map(|()| None),
            Some(completion) = self.decisions.next() => match completion {
                Ok(completion) => completion,
                Err(_aborted) => return Ok(None),
            },
            else => std::future::pending().await,
        };
        let Some((request, _)) = self.open_requests.remove(&key) else { return Ok(None) };
        let (id, reason) = (request.call_id.clone(), decision.reason.clone());
        if decision.is_allow() && !guards.is_empty() {
            self.guards.entry(id.clone()).or_default().extend(guards);
        }
        let verdict = AgentEvent::Verdict { id, behavior: decision.behavior, by: decision.by, reason };
        self.context.supervisor.record_event(verdict);
        Ok(Some((request, decision)))
    }

    fn record_calls(&self, call_id: &str, calls: &[Call], subagent: Option<&String>) {
        for call in calls {
            self.context.supervisor.record_event(AgentEvent::ToolCall {
                id: call_id.into(),
                tool: call.tool.clone(),
                input: call.input.abbreviate_fields(MAX_LOGGED_FIELD_BYTES),
                subagent: subagent.cloned(),
            });
        }
    }
}

impl<S: Supervisor> AskContext<'_, S> {
    /// Posts all `calls` at once. The first deny withdraws the others.
    async fn decide_request(self, calls: Vec<Call>, subagent: Option<String>) -> GuardedDecision {
        let mut decisions = FuturesUnordered::from_iter(calls.iter().map(|call| self.decide_call(call, &subagent)));
        let (mut combined, mut all_guards) = (None, Vec::new());
        while combined.as_ref().is_none_or(Decision::is_allow)
            && let Some(outcome) = decisions.next().await
        {
            let (decision, guards) = outcome.unwrap_or_else(|reason| (create_denial(reason), Vec::new()));
            combined = Some(combine_decisions(combined, decision));
            all_guards.extend(guards);
        }
        // The classifier sees the turns before a call, and the call itself only once.
        for call in &calls {
            self.transcript.push(Turn::Call { tool: call.tool.clone(), input: call.input.clone() });
        }
        let decision = combined.unwrap_or_else(|| create_denial("the vendor's request names no call"));
        (decision, all_guards)
    }

    async fn decide_call(&self, call: &Call, subagent: &Option<String>) -> Result<GuardedDecision, String> {
        let ask = subagent.iter().fold(Ask::new(call.clone()).transcript(self.transcript), Ask::subagent);
        let decision =
            self.ask_leader(ask).await.map_err(|error| format!("askup could not judge this call: {error}"))?;
        let lease = self.worker.guard_lease(&decision).map(|lease| Box::new(lease) as CallGuard);
        let guard = if decision.is_allow() { self.supervisor.prepare_call(call, &decision).await? } else { None };
        Ok((decision, Vec::from_iter(lease.into_iter().chain(guard))))
    }

    async fn ask_leader(&self, ask: Ask) -> Result<Decision, askup_client::Error> {
        // askup's own tools need no allow rule, since the leader judges what each then does. Deny and ask rules still bind.
        if self.has_own_server && is_askup_tool(&ask.call().tool) {
            match self.worker.consult(ask.call().clone()).await? {
                Consulted::Decided(decision) => return Ok(decision),
                Consulted::Undecided(undecided) if undecided.explicit => {}
                Consulted::Undecided(_) => {
                    return Ok(Decision::new(Behavior::Allow, Decider::Policy, "it is one of askup's own tools"));
                }
            }
        }
        self.worker.ask(ask).await
    }
}

/// A name with more underscores could belong to another server.
fn is_askup_tool(tool: &str) -> bool {
    tool.strip_prefix("mcp__askup__").is_some_and(|name| !name.starts_with('_') && !name.contains("__"))
}

/// Folds `next` into the decision on a request of several calls.
fn combine_decisions(previous: Option<Decision>, next: Decision) -> Decision {
    let behavior = if next.stop { Behavior::Deny } else { next.behavior };
    match previous {
        Some(previous) if behavior == Behavior::Allow => Decision {
            updated_input: next.updated_input.or(previous.updated_input),
            message: next.message.or(previous.message),
            ..next
        },
        _ => Decision { behavior, ..next },
    }
}
