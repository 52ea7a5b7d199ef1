//! Budgets: an agent under an exhausted budget is paused before its next call, and the leader asks for more.

use std::sync::Arc;

use askup_protocol::record::{BudgetScope, Request};
use askup_protocol::{AgentId, ClientId, Decider, Decision, Digest, Fault, LeaseHolder, Reply, RunId, Ticket, Usage};

use super::evaluations::create_unevaluated;
use super::operations::Step;
use crate::calls;
use crate::machine::Machine;
use crate::machine::principal::Principal;
use crate::machine::query::Evaluation;
use crate::machine::state::{Condition, Exhaustion, PostKind, PostState, QueuedFrame, QueuedPost, Topic};

/// The client of the requests that the leader posts itself. Their `seq` is the number of the budget's agent or run.
pub(super) const LEADER_CLIENT: ClientId = ClientId(u128::MAX);

impl Machine {
    /// Returns the scopes whose budgets bind `agent`, nearest first.
    fn list_budget_scopes(&self, agent: AgentId) -> impl Iterator<Item = BudgetScope> {
        let run = self.agents.find(agent).map(|entry| BudgetScope::Run(entry.record.run));
        self.agents.lineage(agent).map(|entry| BudgetScope::Agent(entry.record.id)).chain(run)
    }

    pub(super) fn find_exhaustion(&self, agent: AgentId) -> Option<Exhaustion> {
        self.list_budget_scopes(agent).find_map(|scope| self.budgets.find_exhaustion(scope))
    }

    pub(super) fn has_cost_limit(&self, agent: AgentId) -> bool {
        let mut statuses = self.list_budget_scopes(agent).filter_map(|scope| self.budgets.get_status(scope));
        statuses.any(|status| status.limit.max_cost_micros.is_some())
    }

    pub(super) fn inherit_budgets(&mut self, run: RunId, earlier_run: RunId) -> Step {
        self.budgets.inherit(&mut self.output, BudgetScope::Run(run), BudgetScope::Run(earlier_run));
        for agent in self.agents.list_run_agents(run) {
            let name = self.agents.find(agent).map_or("", |entry| &entry.record.spec.name);
            if let Ok(earlier) = self.agents.resolve_name(Some(earlier_run), name).map(|entry| entry.record.id) {
                self.budgets.inherit(&mut self.output, BudgetScope::Agent(agent), BudgetScope::Agent(earlier));
            }
        }
        Step::store(Reply::Done)
    }

    pub(super) fn is_over_budget(&self, agent: Option<AgentId>) -> bool {
        !self.budgets.is_empty()
            && agent.is_some_and(|agent| self.agents.is_active(agent) && self.find_exhaustion(agent).is_some())
    }

    /// Returns the budget that `request` asks to extend, if the leader posted it.
    pub(super) fn find_budget_scope(&self, request: &Request) -> Option<BudgetScope> {
        let run = RunId::local(request.seq);
        let scope = if request.asker.run == Some(run) {
            BudgetScope::Run(run)
        } else {
            BudgetScope::Agent(AgentId::local(request.seq))
        };
        (request.client == LEADER_CLIENT).then_some(scope)
    }

    /// Charges the growth from `earlier` to `current` to the agent, its ancestors and its run.
    pub(super) fn charge_usage(&mut self, agent: AgentId, earlier: Usage, current: Usage) {
        let count_tokens = |usage: Usage| usage.input_tokens.saturating_add(usage.output_tokens);
        let tokens = count_tokens(current).saturating_sub(count_tokens(earlier));
        let cost_micros = current.cost_micros.unwrap_or(0).saturating_sub(earlier.cost_micros.unwrap_or(0));
        for scope in self.list_budget_scopes(agent).filter(|_| (tokens, cost_micros) != (0, 0)).collect::<Vec<_>>() {
            if self.budgets.charge(&mut self.output, scope, tokens, cost_micros)
                && let BudgetScope::Agent(owner) = scope
            {
                self.schedule_announcement(owner);
            }
        }
    }

    pub(super) fn await_budget(&mut self, principal: Principal, agent: AgentId) -> Result<Step, Fault> {
        Ok(Step::Park(Condition::WithinBudget(agent, self.get_own_agent(principal, agent)?.record.run)))
    }

    pub(super) fn pause_post(&mut self, post: QueuedPost) {
        let (client, seq, asker) = (post.request.client, post.request.seq, Arc::clone(&post.request.asker));
        if let Some((agent, run)) = asker.agent.zip(asker.run) {
            self.park(client, seq, Some(agent), Condition::WithinBudget(agent, run), Some(post));
            self.request_budget_if_exhausted(agent);
        }
    }

    pub(super) fn resume_post(&mut self, post: QueuedPost) {
        if let Some(conn) = self.clients.get_conn(post.request.client) {
            self.connections.push_back(conn, QueuedFrame::Post(post));
            self.defer(move |machine| machine.drain_frames(conn));
        }
    }

    /// Returns whether `agent` is within all its budgets. If not, makes sure that there is one request for more.
    pub(super) fn request_budget_if_exhausted(&mut self, agent: AgentId) -> bool {
        let (Some(exhaustion), Some(entry)) = (self.find_exhaustion(agent), self.agents.find(agent)) else {
            return true;
        };
        let Exhaustion { scope, unit, spent, limit } = exhaustion;
        let (seq, owner) = match scope {
            BudgetScope::Agent(owner) => (owner.number, self.agents.find(owner).map(|owner| owner.asker.name.as_str())),
            BudgetScope::Run(run) => (run.number, None),
        };
        if !self.budgets.set_has_request(scope, true) {
            let request = Request {
                ticket: Ticket::local(0),
                client: LEADER_CLIENT,
                seq,
                id: "budget".into(),
                asker: Arc::clone(&entry.asker),
                subagent: None,
                call: calls::describe_budget(owner, unit, spent, limit, &entry.asker.dir),
                spawn: None,
                posted_at: self.output.now,
                deadline: None,
                has_transcript: false,
            };
            self.evaluate_budget_request(Arc::new(request));
        }
        false
    }

    fn evaluate_budget_request(&mut self, request: Arc<Request>) {
        let Ok(query) = self.build_evaluate(Arc::clone(&request), None) else {
            return self.close_budget_request(&request);
        };
        let (context, generation) = (Arc::clone(&query.context), self.policies.generation());
        self.submit_query(query, move |machine, result: Result<Arc<Evaluation>, Fault>| {
            let evaluation =
                result.unwrap_or_else(|fault| create_unevaluated(context, Digest::of(&request.call), fault));
            if !machine.is_current(&request, &evaluation, generation) {
                return machine.evaluate_budget_request(request);
            }
            let (kind, state) = (PostKind::OnBehalf, PostState::Unevaluated);
            let post = QueuedPost { request: Arc::clone(&request), kind, lease_holder: LeaseHolder::Client, state };
            if let Err(fault) = machine.accept_post(post, evaluation) {
                tracing::warn!(%fault, "cannot ask for more budget, so the agent is stopped");
                request.asker.agent.inspect(|agent| machine.stop_agent(*agent));
                machine.close_budget_request(&request);
            }
        });
    }

    /// An allow grants the declared amount again, and a deny stops all that the budget binds.
    pub(super) fn apply_budget_decision(&mut self, request: &Arc<Request>, decision: &Decision) {
        self.output.effects.delivered.push((request.client, request.seq));
        let (Some(scope), Some(asker)) = (self.find_budget_scope(request), request.asker.agent) else { return };
        let stopped_agents = match scope {
            _ if decision.is_allow() => {
                calls::get_budget_unit(&request.call)
                    .inspect(|unit| self.budgets.extend(&mut self.output, scope, *unit));
                Vec::new()
            }
            // The asker has ended, so another agent asks when it needs to.
            _ if !self.agents.is_active(asker) => Vec::new(),
            // An agent's deny reaches only below itself.
            _ if decision.by == Decider::Agent => vec![asker],
            BudgetScope::Agent(owner) => vec![owner],
            BudgetScope::Run(run) => self.agents.list_run_agents(run),
        };
        if let BudgetScope::Agent(owner) = scope {
            self.schedule_announcement(owner);
        }
        let request = Arc::clone(request);
        self.defer(move |machine| {
            stopped_agents.into_iter().for_each(|agent| machine.stop_agent(agent));
            machine.close_budget_request(&request);
        });
    }

    fn close_budget_request(&mut self, request: &Request) {
        if let Some((scope, run)) = self.find_budget_scope(request).zip(request.asker.run) {
            self.budgets.set_has_request(scope, false);
            self.defer(move |machine| machine.wake_parked(&Topic::Budgets(run)));
        }
    }
}
