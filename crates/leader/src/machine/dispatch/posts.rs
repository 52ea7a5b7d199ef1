//! A post's way from its frame, through evaluation, to a decision or an open request.

use std::sync::Arc;

use askup_protocol::record::{Asker, Record, Request};
use askup_protocol::{
    Behavior, Code, Decider, Decision, Digest, Fault, FromLeader, Post, Purpose, Ruling, Ticket, Undecided, limits,
};

use super::requests::Conclusion;
use crate::calls;
use crate::machine::principal::{Permission, Principal};
use crate::machine::query::Evaluation;
use crate::machine::state::{OpenRequest, Peer, PostKind, PostState, QueuedFrame, QueuedPost, ReplyState};
use crate::machine::{ConnId, Machine, check_size, refuse};

/// Whose request a post is, and how it is to be decided.
pub(super) type CheckedPost = (Arc<Asker>, PostKind);

impl Machine {
    pub(super) fn check_post(&self, peer: &Peer, post: &Post) -> Result<CheckedPost, Fault> {
        let principal = self.resolve_principal(peer, post.acting)?;
        principal.check_permission(Permission::for_post(&post.purpose))?;
        for (subject, name) in [("the id", &post.id), ("the sub-agent's name", &post.subagent)] {
            check_size(subject, name.as_ref().map_or(0, String::len), limits::NAME_BYTES)?;
        }
        let (call, asker, kind) = match &post.purpose {
            Purpose::Spawn(_) => return Ok((self.get_asker(peer, principal)?, PostKind::Ask)),
            Purpose::Ask(call) => (call, self.get_asker(peer, principal)?, PostKind::Ask),
            Purpose::Consult(call) => (call, self.get_asker(peer, principal)?, PostKind::Consult),
            Purpose::OnBehalf(agent, call) => {
                let entry = self.agents.get(*agent)?;
                let scheduler = self.agents.get_run(entry.record.run).and_then(|run| run.scheduler);
                if principal != Principal::Runner(*agent)
                    && scheduler.is_none_or(|process| peer.process() != Some(process))
                {
                    return refuse(Code::NotPermitted, format!("this process does not supervise {}", entry.asker.name));
                }
                (call, Arc::clone(&entry.asker), PostKind::OnBehalf)
            }
            Purpose::Authorize { agent, run, call } => {
                let asker = match self.agents.resolve_name(run.or(self.get_own_run(principal)), agent) {
                    Ok(entry) => Arc::clone(&entry.asker),
                    // A branch outlives the leader's memory of its agent.
                    Err(_) => {
                        Arc::new(Asker { name: agent.clone(), dir: call.cwd.clone(), ..Asker::clone(&peer.guest) })
                    }
                };
                check_size("the agent's name", asker.name.len(), limits::NAME_BYTES)?;
                (call, asker, PostKind::Authorize(principal))
            }
        };
        check_size("the tool's name", call.tool.len(), limits::NAME_BYTES)?;
        check_size("the input", call.input.as_str().len(), limits::INPUT_BYTES)?;
        if call.tool.trim().is_empty() || !call.cwd.is_absolute() {
            return refuse(Code::Invalid, "a call needs a tool's name and an absolute directory");
        }
        calls::check_purpose(&post.purpose, call)?;
        Ok((asker, kind))
    }

    fn build_post(&self, peer: &Peer, post: Post, (asker, kind): CheckedPost) -> QueuedPost {
        let Post { seq, id, subagent, purpose, deadline, has_transcript, lease_holder, .. } = post;
        let (call, spawn) = match purpose {
            Purpose::Ask(call) | Purpose::Consult(call) => (call, None),
            Purpose::OnBehalf(_, call) | Purpose::Authorize { call, .. } => (call, None),
            Purpose::Spawn(spec) => (calls::describe_spawn(&spec, &asker.dir), Some(spec)),
        };
        let (id, client) = (id.unwrap_or_else(|| format!("r{seq}")), peer.client);
        let (ticket, posted_at) = (Ticket::local(0), self.output.now);
        let request =
            Request { ticket, client, seq, id, asker, subagent, call, spawn, posted_at, deadline, has_transcript };
        QueuedPost { request: Arc::new(request), kind, lease_holder, state: PostState::Unevaluated }
    }

    /// Queues a post behind its connection's other frames, and starts its evaluation.
    pub(super) fn enqueue_post(&mut self, peer: &Peer, post: Post, checked: CheckedPost) {
        let is_repeat = self.clients.get_reply(peer.client, post.seq).is_some();
        let post = self.build_post(peer, post, checked);
        let index = self.connections.push_back(peer.conn, QueuedFrame::Post(post));
        if is_repeat { self.drain_frames(peer.conn) } else { self.evaluate_post(peer.conn, index, None) }
    }

    /// Handles a post that has no frame queued before it.
    pub(super) fn handle_first_post(&mut self, peer: &Peer, post: Post) {
        match self.check_post(peer, &post) {
            Ok(checked) => self.commit_post(peer.conn, self.build_post(peer, post, checked)),
            Err(fault) => self.send_unsynced(peer.client, &FromLeader::Failed { seq: post.seq, fault }),
        }
    }

    fn evaluate_post(&mut self, conn: ConnId, index: u64, previous: Option<Arc<Evaluation>>) {
        let Some(post) = self.connections.get_post(conn, index) else { return };
        post.state = PostState::Evaluating;
        let (request, generation) = (Arc::clone(&post.request), self.policies.generation());
        let finish = move |machine: &mut Self, result| {
            if let Some(post) = machine.connections.get_post(conn, index) {
                post.state = PostState::Evaluated(result, generation);
                machine.drain_frames(conn);
            }
        };
        match self.build_evaluate(request, previous) {
            Ok(query) => self.submit_query(query, finish),
            Err(fault) => self.defer(move |machine| finish(machine, Err(fault))),
        }
    }

    /// Takes the first post of `conn` as far as it can go. If it needs an evaluation, it returns to the queue's front.
    pub(super) fn commit_post(&mut self, conn: ConnId, mut post: QueuedPost) {
        let (client, seq) = (post.request.client, post.request.seq);
        let result = match std::mem::replace(&mut post.state, PostState::Unevaluated) {
            _ if self.clients.get_reply(client, seq).is_some() => self.handle_repeated_post(&post),
            _ if matches!(post.kind, PostKind::Ask | PostKind::Consult)
                && self.is_over_budget(post.request.asker.agent) =>
            {
                return self.pause_post(post);
            }
            PostState::Evaluated(Ok(evaluation), generation)
                if self.is_current(&post.request, &evaluation, generation) =>
            {
                self.accept_post(post, evaluation)
            }
            PostState::Evaluated(Err(fault), _) => Err(fault),
            state => {
                let previous =
                    if let PostState::Evaluated(Ok(evaluation), _) = state { Some(evaluation) } else { None };
                let index = self.connections.push_front(conn, post);
                return self.evaluate_post(conn, index, previous);
            }
        };
        if let Err(fault) = result {
            self.send_unsynced(client, &FromLeader::Failed { seq, fault });
        }
    }

    /// Handles a `seq` that the client has sent before.
    fn handle_repeated_post(&mut self, post: &QueuedPost) -> Result<(), Fault> {
        let (client, seq, digest) = (post.request.client, post.request.seq, Digest::of(&post.request.call));
        match self.clients.get_reply(client, seq) {
            Some(ReplyState::Decided(earlier, decision)) if *earlier == digest => {
                let decision = Arc::clone(decision);
                decision.lease.inspect(|ticket| self.rebind_lease(*ticket, &post.lease_holder));
                self.deliver_decision(client, seq, decision);
            }
            Some(&ReplyState::Open(ticket))
                if let Some(open) = self.requests.get_mut(ticket)
                    && open.digest == digest =>
            {
                open.lease_holder = post.lease_holder.clone();
                self.advance_request(ticket);
            }
            Some(ReplyState::Parked(parked))
                if parked.post.as_ref().is_some_and(|other| other.request.call == post.request.call) => {}
            _ => return refuse(Code::Conflict, "this id was already used for another tool, input or directory"),
        }
        Ok(())
    }

    /// Gives an evaluated post its ticket, records it, and decides or opens it.
    pub(super) fn accept_post(&mut self, post: QueuedPost, evaluation: Arc<Evaluation>) -> Result<(), Fault> {
        let QueuedPost { mut request, kind, lease_holder, .. } = post;
        self.check_reply_capacity(request.client)?;
        if let Some(spec) = &request.spawn {
            check_size("the input", request.call.input.as_str().len(), limits::INPUT_BYTES)?;
            self.check_spawn(request.asker.agent, spec)?;
        }
        let decision = match kind {
            PostKind::Authorize(principal) => Some(self.authorize_call(principal, &request, &evaluation)),
            _ => self.decide_by_policy(&request, &evaluation),
        };
        let verdict = &evaluation.verdict;
        if decision.is_none() {
            if kind == PostKind::Consult {
                let explicit = !verdict.is_open()
                    || verdict.exposes_secret()
                    || evaluation.needs_screening()
                    || evaluation.has_pre_tool_hooks;
                let undecided = Undecided { reason: verdict.reason.clone(), explicit };
                self.send_unsynced(request.client, &FromLeader::Undecided { seq: request.seq, undecided });
                return Ok(());
            }
            self.requests.check_capacity(&request)?;
        }

        let run_timeout = request.asker.run.and_then(|run| self.agents.get_run(run)?.spec.request_timeout);
        let (ticket, now) = (Ticket::local(self.output.allocate_id()), self.output.now);
        let numbered = Arc::make_mut(&mut request);
        numbered.deadline = numbered.deadline.into_iter().chain(run_timeout.map(|timeout| now + timeout)).min();
        (numbered.ticket, numbered.posted_at) = (ticket, now);
        let (context, ruling, reason) = (Arc::clone(&evaluation.context), verdict.ruling, verdict.reason.clone());
        self.output.record(Record::Posted { request: Arc::clone(&request), context, ruling, reason });
        if let Some(decision) = decision {
            let _span = OpenRequest::create_span(&request).entered();
            // A hook of an agent that askup did not launch exits before its call starts, so it cannot hold a slot.
            let takes_lease = kind == PostKind::Ask || kind == PostKind::Consult && request.asker.agent.is_some();
            let (request, digest, evaluation) = (&request, evaluation.digest, &evaluation);
            let conclusion =
                Conclusion { request, digest, evaluation, was_shown: false, takes_lease, lease_holder: &lease_holder };
            self.conclude_request(&conclusion, decision.into());
        } else {
            self.open_request(OpenRequest { lease_holder, ..OpenRequest::new(request, evaluation) });
            self.advance_request(ticket);
        }
        Ok(())
    }

    /// Decides a call with the authority of `principal` itself, so that nobody is asked.
    fn authorize_call(&self, principal: Principal, request: &Request, evaluation: &Evaluation) -> Decision {
        let verdict = &evaluation.verdict;
        let deny = |reason: &str| Decision::new(Behavior::Deny, Decider::Policy, reason);
        let Some(agent) = principal.agent().and_then(|agent| self.agents.find(agent)) else {
            let allow = || Decision::new(Behavior::Allow, Decider::Person, "the person ran the command");
            return if super::requests::binds_person(verdict) { deny(&verdict.reason) } else { allow() };
        };
        if !self.agents.is_visible(principal, request.asker.agent) {
            deny("an agent can authorize only the work of agents below it")
        } else if verdict.ruling != Ruling::Allow && !verdict.is_open() {
            deny(&verdict.reason)
        } else if evaluation.needs_screening() || evaluation.has_pre_tool_hooks {
            deny("a hook or a `prompt:` rule must check the call, so it needs the person")
        } else if self.is_covered_by_grant(agent.record.id, evaluation) {
            let reason = format!("approved by agent {} within its grant", agent.asker.name);
            Decision::new(Behavior::Allow, Decider::Agent, reason)
        } else {
            deny("this agent's grant (may_approve) does not cover all of the request")
        }
    }
}
