//! Evaluating open requests again when the policy changes, and waiting for that.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use askup_policy::Verdict;
use askup_protocol::record::{Asker, BudgetScope, Request};
use askup_protocol::{AgentId, Behavior, Code, Context, Digest, Fault, RunId, Ticket};
use foldhash::HashMap;

use super::Join;
use crate::machine::query::{Evaluate, Evaluation, LoadPolicy, ProjectDefaults};
use crate::machine::state::{AgentEntry, OpenRequest, Stage, StageState};
use crate::machine::{Callback, Machine};

pub(super) type EvaluationResult = Result<Arc<Evaluation>, Fault>;

/// An interned context, a call, the ancestors with grants, and the ticket of a spawn, which is never shared.
type BatchKey = (*const Context, Digest, Vec<AgentId>, Option<Ticket>);

/// Returns the evaluation of a call that could not be evaluated. It waits for the person.
pub(super) fn create_unevaluated(context: Arc<Context>, digest: Digest, fault: Fault) -> Arc<Evaluation> {
    let has_timed_out = fault.code == Code::Limit;
    Arc::new(Evaluation { has_timed_out, ..Evaluation::new(context, digest, Verdict::unevaluated(fault.message)) })
}

impl Machine {
    pub(super) fn build_evaluate(
        &mut self,
        request: Arc<Request>,
        previous: Option<Arc<Evaluation>>,
    ) -> Result<Evaluate, Fault> {
        let context = self.policies.get_context(&self.agents, &request.asker)?;
        // Nobody inside a budget's scope may extend it.
        let subject = match self.find_budget_scope(&request) {
            Some(BudgetScope::Agent(agent)) => Some(agent),
            Some(BudgetScope::Run(_)) => None,
            None => request.asker.agent,
        };
        let ancestors = subject.into_iter().flat_map(|agent| self.agents.lineage(agent).skip(1));
        let grants = ancestors
            .filter(|entry| !entry.record.spec.may_approve.is_empty())
            .map(|entry| (entry.record.id, Arc::clone(&entry.record.spec), entry.asker.dir.clone()))
            .collect();
        let (mut confines_spawn, mut spawn_context) = (false, None);
        if let Some(spec) = &request.spawn {
            let spawner = request.asker.agent.and_then(|agent| self.agents.find(agent));
            confines_spawn =
                spec.sandbox || spawner.is_some_and(|spawner| spawner.record.spec.launch.confines_spawns());
            let run = request.asker.run.and_then(|run| self.agents.get_run(run));
            spawn_context =
                Some(self.policies.get_settings_context(&spec.dir, run.map_or(&[], |run| &run.spec.settings)));
        }
        Ok(Evaluate { request, context, grants, confines_spawn, spawn_context, trial_rules: None, previous })
    }

    /// Returns whether neither the settings nor the asker's context has changed since `evaluation` was asked for.
    pub(super) fn is_current(&mut self, request: &Request, evaluation: &Evaluation, generation: u64) -> bool {
        generation == self.policies.generation() && self.has_context(&request.asker, &evaluation.context)
    }

    pub(super) fn has_context(&mut self, asker: &Arc<Asker>, context: &Arc<Context>) -> bool {
        // An asker that has no context any more gets no other evaluation.
        self.policies.get_context(&self.agents, asker).map_or(true, |current| current == *context)
    }

    /// Groups open requests that one query can evaluate. A swarm's agents often wait for the very same call.
    pub(super) fn batch_evaluations(
        &mut self,
        tickets: impl IntoIterator<Item = Ticket>,
        mut customize: impl FnMut(&mut Self, &mut Evaluate),
    ) -> Vec<(Evaluate, Vec<Ticket>)> {
        let mut batches: Vec<(Evaluate, Vec<Ticket>)> = Vec::new();
        let mut indexes: HashMap<BatchKey, usize> = HashMap::default();
        for ticket in tickets {
            let Some(open) = self.requests.get(ticket) else { continue };
            let (request, digest, previous) = (Arc::clone(&open.request), open.digest, Arc::clone(&open.evaluation));
            let spawn_ticket = request.spawn.as_ref().map(|_| ticket);
            let Ok(mut query) = self.build_evaluate(request, Some(previous)) else { continue };
            customize(self, &mut query);
            let key =
                (Arc::as_ptr(&query.context), digest, query.grants.iter().map(|grant| grant.0).collect(), spawn_ticket);
            let index = *indexes.entry(key).or_insert(batches.len());
            match batches.get_mut(index) {
                Some((_, batch)) => batch.push(ticket),
                None => batches.push((query, vec![ticket])),
            }
        }
        batches
    }

    /// Evaluates open requests as `customize` says, without changing them. `callback` gets the results by ticket.
    pub(super) fn evaluate_hypothetically(
        &mut self,
        tickets: Vec<Ticket>,
        customize: impl FnMut(&mut Self, &mut Evaluate),
        callback: impl FnOnce(&mut Self, Vec<(Ticket, EvaluationResult)>) + 'static,
    ) {
        let batches = self.batch_evaluations(tickets, customize);
        let join = Join::new(self, batches.len(), |machine, mut results: Vec<(Ticket, EvaluationResult)>| {
            results.sort_by_key(|(ticket, _)| *ticket);
            callback(machine, results);
        });
        for (query, batch) in batches {
            let join = join.share();
            self.submit_query(query, move |machine, result| {
                join.complete(machine, batch.into_iter().map(|ticket| (ticket, result.clone())));
            });
        }
    }

    pub(super) fn handle_settings_change(&mut self) {
        self.policies.increment_generation();
        self.start_reevaluation(self.requests.list_tickets(|_| true));
        let live_agents = self.agents.iter().filter(|entry| entry.is_live()).map(|entry| entry.record.id);
        self.refresh_defaults(live_agents.collect());
    }

    /// Evaluates again the open requests whose context has changed, and returns them.
    pub(super) fn reevaluate_changed_contexts(&mut self) -> Vec<Ticket> {
        let mut tickets = self.requests.list_tickets(|_| true);
        tickets.retain(|ticket| {
            let open = self.requests.get(*ticket);
            let open = open.map(|open| (Arc::clone(&open.request.asker), Arc::clone(&open.evaluation.context)));
            open.is_some_and(|(asker, context)| !self.has_context(&asker, &context))
        });
        self.start_reevaluation(tickets.clone());
        tickets
    }

    /// A request that is already stale is left alone: its evaluation is checked when it completes.
    pub(super) fn start_reevaluation(&mut self, mut tickets: Vec<Ticket>) {
        tickets.retain(|ticket| self.requests.get(*ticket).is_some_and(|open| !open.is_stale));
        let generation = self.policies.generation();
        for (query, batch) in self.batch_evaluations(tickets, |_, _| {}) {
            for ticket in &batch {
                self.requests.get_mut(*ticket).into_iter().for_each(|open| open.is_stale = true);
            }
            let (context, digest) = (Arc::clone(&query.context), query.previous.as_ref().map(|earlier| earlier.digest));
            self.submit_query(query, move |machine, result| {
                let create_failure = |fault: Fault| create_unevaluated(context, digest.unwrap_or(Digest(0)), fault);
                machine.finish_reevaluation(batch, &result.unwrap_or_else(create_failure), generation);
            });
        }
    }

    fn finish_reevaluation(&mut self, tickets: Vec<Ticket>, evaluation: &Arc<Evaluation>, generation: u64) {
        let mut outdated = Vec::new();
        for ticket in tickets {
            let Some(open) = self.requests.get_mut(ticket) else { continue };
            open.is_stale = false;
            let request = Arc::clone(&open.request);
            if self.is_current(&request, evaluation, generation) {
                self.republish_after(ticket, |machine| machine.replace_evaluation(ticket, evaluation));
            } else {
                outdated.push(ticket);
            }
        }
        self.start_reevaluation(outdated);
    }

    fn replace_evaluation(&mut self, ticket: Ticket, evaluation: &Arc<Evaluation>) {
        let Some(open) = self.requests.get_mut(ticket) else { return };
        let earlier = std::mem::replace(&mut open.evaluation, Arc::clone(evaluation));
        if earlier.verdict != evaluation.verdict {
            // The model's part starts again, unless it may have had its turn before a restart: asking it again could
            // count a block twice, or turn one into an allow.
            let stays_with_person = earlier.judge.is_none() && open.is_shown && evaluation.verdict.to_classifier;
            open.escalation_reason =
                stays_with_person.then(|| "auto mode: it was waiting for the person when the leader restarted".into());
            for stage in [Stage::Screen, Stage::Classify, Stage::Describe] {
                if let StageState::Running(job) = open.set_stage(stage, StageState::Due) {
                    self.jobs.cancel(&mut self.output, job);
                }
            }
        }
        self.resume_request(ticket);
        let holder = self.requests.get(ticket).and_then(|open| open.holder);
        if holder.is_some_and(|holder| !self.is_covered_by_grant(holder, evaluation)) {
            self.escalate_request(ticket, "may no longer allow it");
        }
    }

    /// Acts on a request's evaluation after the request was stale or reserved.
    pub(super) fn resume_request(&mut self, ticket: Ticket) {
        let Some(open) = self.requests.get_mut(ticket).filter(|open| !open.is_stale) else { return };
        self.ready_callbacks.extend(open.observers.drain(..));
        let (request, evaluation) = (Arc::clone(&open.request), Arc::clone(&open.evaluation));
        // A deny rule beats the allow that has reserved the request. Anything else leaves it to that answer.
        if open.reservation.is_some_and(|behavior| behavior == Behavior::Deny || !evaluation.verdict.is_final_deny()) {
            return;
        }
        let has_objection = open.hook_objection.is_some() && evaluation.is_final_allow();
        match self.decide_by_policy(&request, &evaluation).filter(|decision| !(has_objection && decision.is_allow())) {
            Some(decision) => drop(self.decide_request(ticket, decision)),
            None => self.advance_request(ticket),
        }
    }

    pub(super) fn set_reservation(&mut self, ticket: Ticket, reservation: Option<Behavior>) {
        if let Some(open) = self.requests.get_mut(ticket) {
            open.reservation = reservation;
            if reservation.is_none() {
                self.defer(move |machine| machine.resume_request(ticket));
            }
        }
    }

    /// Runs `callback` once `is_blocked` holds for none of `tickets` that is still open. That may be at once.
    pub(super) fn wait_for_requests(
        &mut self,
        tickets: Vec<Ticket>,
        is_blocked: fn(&OpenRequest) -> bool,
        callback: impl FnOnce(&mut Self, Vec<Ticket>) + 'static,
    ) {
        self.scan_requests(tickets, 0, is_blocked, Box::new(callback));
    }

    fn scan_requests(
        &mut self,
        tickets: Vec<Ticket>,
        start: usize,
        is_blocked: fn(&OpenRequest) -> bool,
        callback: Callback<Vec<Ticket>>,
    ) {
        // Starting at the last blocked request keeps a long wait linear.
        let mut indexes = (start..tickets.len()).chain(0..start);
        let blocked = indexes.find(|index| self.requests.get(tickets[*index]).is_some_and(is_blocked));
        match blocked.and_then(|index| Some((index, self.requests.get_mut(tickets[index])?))) {
            Some((index, open)) => {
                open.observers
                    .push(Box::new(move |machine, ()| machine.scan_requests(tickets, index, is_blocked, callback)));
            }
            None => callback(self, tickets),
        }
    }

    /// Returns a directory from which the agent's project can be found. An ended agent's worktree may have been removed.
    fn find_project_directory<'a>(&'a self, entry: &'a AgentEntry) -> &'a PathBuf {
        let spawner = entry.record.parent.filter(|_| entry.record.spawned).and_then(|parent| self.agents.find(parent));
        match spawner {
            _ if entry.is_live() => &entry.asker.dir,
            Some(spawner) if entry.record.spec.dir.starts_with(&spawner.asker.dir) => {
                self.find_project_directory(spawner)
            }
            _ => &entry.record.spec.dir,
        }
    }

    /// Loads what the settings say about these agents, once for each run and directory.
    pub(super) fn refresh_defaults(&mut self, agents: Vec<AgentId>) {
        let mut groups: BTreeMap<(RunId, PathBuf), Vec<AgentId>> = BTreeMap::new();
        for entry in agents.into_iter().filter_map(|agent| self.agents.find(agent)) {
            groups
                .entry((entry.record.run, self.find_project_directory(entry).clone()))
                .or_default()
                .push(entry.record.id);
        }
        let generation = self.policies.generation();
        for ((run, dir), group) in groups {
            let run_settings = self.agents.get_run(run).map_or(&[][..], |run| &run.spec.settings);
            let context = self.policies.get_settings_context(&dir, run_settings);
            self.submit_query(LoadPolicy(context), move |machine, loaded| {
                let Ok(loaded) = loaded else { return };
                let defaults = Arc::new(ProjectDefaults::from(loaded));
                for agent in group {
                    let is_first = machine.agents.find(agent).is_some_and(|entry| entry.defaults.is_none());
                    if (is_first || generation == machine.policies.generation())
                        && machine.agents.set_defaults(agent, &defaults)
                    {
                        machine.announce_agent(agent);
                    }
                }
            });
        }
    }
}
