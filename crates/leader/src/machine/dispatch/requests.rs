//! Opening, deciding and withdrawing requests.

use std::sync::Arc;

use askup_policy::{Cause, Verdict};
use askup_protocol::record::{Record, Request};
use askup_protocol::{
    AgentState, Behavior, ClientId, Decider, Decision, Digest, Event, FromLeader, LeaseHolder, Ruling, Ticket,
};

use super::budgets::LEADER_CLIENT;
use crate::calls;
use crate::machine::Machine;
use crate::machine::query::Evaluation;
use crate::machine::state::{HistoryEntry, OpenRequest, ReplyState, StageState, Timer};

/// What is known of a request when it is decided.
pub(super) struct Conclusion<'a> {
    pub request: &'a Arc<Request>,
    pub digest: Digest,
    /// Of the call that an allow lets run, which may be an edit of the request's.
    pub evaluation: &'a Evaluation,
    pub was_shown: bool,
    pub takes_lease: bool,
    pub lease_holder: &'a LeaseHolder,
}

/// Returns whether the verdict denies even what the person does directly. A mode is only for agents.
pub(super) fn binds_person(verdict: &Verdict) -> bool {
    verdict.is_final_deny() && !matches!(verdict.cause, Cause::Mode(_))
}

pub(super) fn deny_stopped_agent() -> Decision {
    Decision { stop: true, ..Decision::new(Behavior::Deny, Decider::Policy, "the agent was stopped, or has ended") }
}

impl Machine {
    /// Returns the decision, if no hook, model, agent or person is needed for it.
    pub(super) fn decide_by_policy(&mut self, request: &Request, evaluation: &Evaluation) -> Option<Decision> {
        let verdict = &evaluation.verdict;
        let by_policy = |behavior| Some(Decision::new(behavior, Decider::Policy, verdict.reason.clone()));
        match request.asker.agent.map(|agent| self.agents.find(agent).map(|entry| entry.record.state)) {
            None | Some(Some(AgentState::Queued | AgentState::Running)) => {}
            Some(Some(AgentState::Done)) if calls::follows_work(&request.call) => {}
            Some(_) => return Some(deny_stopped_agent()),
        }
        if request.spawn.is_some() && request.asker.agent.is_none() && evaluation.judge.is_some() {
            let allow = || Some(Decision::new(Behavior::Allow, Decider::Person, "started from outside any agent"));
            return if binds_person(verdict) { by_policy(Behavior::Deny) } else { allow() };
        }
        if verdict.is_final_deny() {
            return by_policy(Behavior::Deny);
        }
        if evaluation.is_final_allow() {
            return by_policy(Behavior::Allow);
        }
        if evaluation.judge.is_some()
            && let Some(ticket) = self.denials.take_overruled(&mut self.output, request)
        {
            let reason = format!("the person overruled the denial of {ticket}");
            return Some(Decision::new(Behavior::Allow, Decider::Person, reason));
        }
        by_policy(Behavior::Deny).filter(|_| verdict.ruling == Ruling::Deny)
    }

    pub(super) fn open_request(&mut self, open: OpenRequest) {
        let request = Arc::clone(&open.request);
        if let Some(deadline) = request.deadline {
            self.output.timers.set(Timer::RequestDeadline(request.ticket), deadline);
        }
        if request.client != LEADER_CLIENT {
            self.clients.set_reply(request.client, request.seq, ReplyState::Open(request.ticket));
        }
        self.requests.insert(open);
        if let Some(agent) = request.asker.agent {
            if calls::follows_work(&request.call) {
                self.update_slot(agent, |slot| slot.final_request_count += 1);
            }
            self.schedule_announcement(agent);
        }
    }

    /// Takes a request out of the table, so that nobody else can decide it, and cancels all that waits for it.
    fn claim_request(&mut self, ticket: Ticket) -> Option<Box<OpenRequest>> {
        let mut open = self.requests.remove(ticket)?;
        if open.request.deadline.is_some() {
            self.output.timers.cancel(Timer::RequestDeadline(ticket));
        }
        if open.holder.is_some() {
            self.output.timers.cancel(Timer::Escalation(ticket));
        }
        for state in open.stages {
            if let StageState::Running(job) = state {
                self.jobs.cancel(&mut self.output, job);
            }
        }
        self.ready_callbacks.extend(open.observers.drain(..));
        if let Some(agent) = open.request.asker.agent.filter(|_| calls::follows_work(&open.request.call)) {
            self.update_slot(agent, |slot| slot.final_request_count -= 1);
        }
        Some(open)
    }

    /// Decides an open request, and returns the decision as it was recorded.
    pub(super) fn decide_request(
        &mut self,
        ticket: Ticket,
        decision: impl Into<Arc<Decision>>,
    ) -> Option<Arc<Decision>> {
        self.decide_edited_request(ticket, decision.into(), None)
    }

    /// As [`Self::decide_request`]. `edit` is the evaluation of the decision's edited input.
    pub(super) fn decide_edited_request(
        &mut self,
        ticket: Ticket,
        decision: Arc<Decision>,
        edit: Option<&Evaluation>,
    ) -> Option<Arc<Decision>> {
        let open = self.claim_request(ticket)?;
        let _span = open.span.enter();
        let conclusion = Conclusion {
            request: &open.request,
            digest: open.digest,
            evaluation: edit.unwrap_or(&open.evaluation),
            was_shown: open.is_shown,
            takes_lease: !open.request.call.kind().is_reserved(),
            lease_holder: &open.lease_holder,
        };
        Some(self.conclude_request(&conclusion, decision))
    }

    pub(super) fn conclude_request(
        &mut self,
        conclusion: &Conclusion<'_>,
        mut decision: Arc<Decision>,
    ) -> Arc<Decision> {
        let &Conclusion { request, digest, evaluation, was_shown, .. } = conclusion;
        if decision.is_allow() {
            self.complete_allow(conclusion, &mut decision);
        }
        let (decision, &Request { ticket, client, seq, .. }) = (self.history.intern_decision(decision), &**request);
        tracing::debug!(behavior = %decision.behavior, by = %decision.by, "decided");
        let at = self.output.now;
        self.output.record(Record::Decided { ticket, client, seq, digest, decision: Arc::clone(&decision), at });
        if client == LEADER_CLIENT {
            self.apply_budget_decision(request, &decision);
        } else {
            self.clients.set_reply(client, seq, ReplyState::Decided(digest, Arc::clone(&decision)));
            match decision.lease {
                Some(_) => self.request_lease(conclusion),
                None => self.deliver_decision(client, seq, Arc::clone(&decision)),
            }
        }
        if let Some(agent) = request.asker.agent {
            let is_allow = decision.is_allow();
            self.agents.update_tally(&mut self.output, agent, |tally| {
                *if is_allow { &mut tally.allowed } else { &mut tally.denied } += 1;
            });
        }
        self.record_closure(request, Some(&decision), was_shown);
        self.track_denial(request, &decision, &evaluation.verdict.cause);

        // A mode or a stop can settle other requests, so they follow all the decisions of a bulk answer.
        if let Some(mode) = decision.mode {
            let (asker, judge) = (Arc::clone(&request.asker), evaluation.judge.clone());
            self.defer(move |machine| drop(machine.set_mode(&asker, judge.as_deref(), mode)));
        }
        if let Some(agent) = request.asker.agent.filter(|agent| decision.stop && self.agents.is_active(*agent)) {
            self.defer(move |machine| machine.stop_agent(agent));
        }
        decision
    }

    /// Adds to an allow what follows from its call: a new agent, a mode, access to the host, or a lease.
    fn complete_allow(&mut self, conclusion: &Conclusion<'_>, decision: &mut Arc<Decision>) {
        let &Conclusion { request, evaluation, takes_lease, .. } = conclusion;
        if let Some(spec) = &request.spawn {
            match self.spawn_agent(request, spec, evaluation.spawn_defaults.clone()) {
                Ok(agent) => Arc::make_mut(decision).spawned = Some(agent),
                Err(fault) => return *decision = Decision::new(Behavior::Deny, Decider::Policy, fault.message).into(),
            }
        } else if takes_lease && !evaluation.verdict.concurrency.is_empty() {
            Arc::make_mut(decision).lease = Some(request.ticket);
        }
        if let Some(mode) = self.find_mode_after_call(request, evaluation).filter(|_| decision.mode.is_none()) {
            Arc::make_mut(decision).mode = Some(mode);
        }
        if !evaluation.verdict.host_access.is_empty() {
            Arc::make_mut(decision).host_access = evaluation.verdict.host_access.clone();
        }
    }

    /// Sends a recorded decision to its client, unless it still waits for a lease.
    pub(super) fn deliver_decision(&mut self, client: ClientId, seq: u64, decision: Arc<Decision>) {
        if !decision.lease.is_some_and(|ticket| self.leases.is_waiting(ticket)) {
            self.send_durable(client, &FromLeader::Decided { seq, decision });
        }
    }

    pub(super) fn withdraw_request(&mut self, ticket: Ticket, reason: &str) {
        let Some(open) = self.claim_request(ticket) else { return };
        open.span.in_scope(|| tracing::debug!(reason, "withdrawn"));
        self.output.record(Record::Withdrawn { ticket, at: self.output.now, why: reason.into() });
        self.record_closure(&open.request, None, open.is_shown);
    }

    fn record_closure(&mut self, request: &Arc<Request>, decision: Option<&Arc<Decision>>, was_shown: bool) {
        let agent = request.asker.agent;
        if was_shown {
            self.announce(agent, Event::Closed { ticket: request.ticket, decision: decision.cloned() });
        }
        let (request, decision, ended_at) = (Arc::clone(request), decision.cloned(), self.output.now);
        let entry = HistoryEntry { request, decision, was_shown, ended_at };
        self.watchers.announce_settled(&mut self.output, &self.agents, agent, || entry.to_settled());
        self.history.push(entry);
        agent.inspect(|agent| self.schedule_announcement(*agent));
    }

    pub(super) fn deny_at_deadline(&mut self, ticket: Ticket) {
        let decision = Decision::new(Behavior::Deny, Decider::Timeout, "nobody answered before the deadline");
        self.decide_request(ticket, decision);
    }

    pub(super) fn add_note(&mut self, ticket: Ticket, text: String) {
        self.record_note(ticket, text.clone());
        self.republish_after(ticket, |machine| {
            machine.requests.get_mut(ticket).into_iter().for_each(|open| open.notes.push(text.clone()));
        });
    }

    pub(super) fn record_note(&mut self, ticket: Ticket, text: String) {
        self.output.record(Record::Noted { ticket, at: self.output.now, text, model_call: None });
    }
}
