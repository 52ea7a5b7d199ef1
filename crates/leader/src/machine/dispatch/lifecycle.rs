//! An agent's life after it is declared: admitted, attached, reported on, stopped, ended, resumed and forgotten.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use askup_protocol::record::{Address, Agent, BudgetScope, Session, Standing};
use askup_protocol::{
    Activity, AgentId, AgentState, ClientId, Code, Event, Exit, Fault, Launch, Progress, Reply, Report, Resumed, RunId,
    SandboxRefusal, Usage, limits,
};

use super::operations::{Invocation, Step};
use super::requests::deny_stopped_agent;
use crate::machine::principal::Principal;
use crate::machine::query::{CheckProcess, LoadPolicy, ProjectDefaults};
use crate::machine::state::{AgentEntry, Condition, Peer, Slot, Timer, Topic};
use crate::machine::{Machine, check_size, refuse};

/// How much of the end of an agent's output is kept.
const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// A process closes its socket a moment before it can be seen to have exited.
const EXIT_DELAY: Duration = Duration::from_millis(250);

impl Machine {
    pub(super) fn get_active_agent(&self, agent: AgentId) -> Result<&AgentEntry, Fault> {
        match self.agents.get(agent)? {
            entry if entry.is_active() => Ok(entry),
            entry => refuse(Code::Conflict, format!("{} is {}", entry.asker.name, entry.record.state)),
        }
    }

    /// Returns `agent` if `principal` is its runner.
    pub(super) fn get_own_agent(&self, principal: Principal, agent: AgentId) -> Result<&AgentEntry, Fault> {
        match self.agents.get(agent)? {
            entry if principal == Principal::Runner(agent) => Ok(entry),
            entry => refuse(Code::NotPermitted, format!("this process does not supervise {}", entry.asker.name)),
        }
    }

    /// Changes an agent, records it, and tells the watchers.
    pub(super) fn update_agent(&mut self, agent: AgentId, change: impl FnOnce(&mut Agent)) {
        for (process, supervisor) in self.agents.update(&mut self.output, agent, change) {
            self.connections.retain_supervisor(process, supervisor);
        }
        self.announce_agent(agent);
    }

    pub(super) fn update_slot(&mut self, agent: AgentId, change: impl FnOnce(&mut Slot)) {
        if let Some(run) = self.agents.update_slot(agent, change) {
            self.schedule_announcement(agent);
            // Deferred, so that parents whose wait ends in the same step take their slots back first.
            self.defer(move |machine| machine.fill_slots(run));
        }
    }

    fn fill_slots(&mut self, run: RunId) {
        while let Some(agent) = self.agents.admit_next(run) {
            self.start_if_ready(agent);
            self.schedule_announcement(agent);
            self.wake_parked(&Topic::Agent(agent));
        }
    }

    /// An agent runs once it has both a runner and a slot.
    fn start_if_ready(&mut self, agent: AgentId) {
        let is_ready = |entry: &AgentEntry| {
            entry.record.attached && entry.slot.is_held && entry.record.state == AgentState::Queued
        };
        if self.agents.find(agent).is_some_and(is_ready) {
            let now = self.output.now;
            self.update_agent(agent, |record| (record.state, record.started_at) = (AgentState::Running, Some(now)));
        }
    }

    /// Returns whether `peer` runs where a runner for the agent may start.
    fn may_launch(&self, peer: &Peer, record: &Agent) -> bool {
        // An ancestor's sandbox could otherwise take the identity of a child that has wider rules.
        let may_resume = peer.principal.agent().is_none()
            || peer.ancestry.shares_pid_namespace && self.agents.is_visible(peer.principal, Some(record.id));
        record.spec.launch != Launch::InProcess
            && (peer.principal.agent() == self.agents.find_enclosing_runner(record.id)
                || record.was_resumed && may_resume)
    }

    /// Only an agent's owner may speak of its life or, until it has a runner, a process where one may start.
    fn check_supervisor(&self, peer: &Peer, agent: AgentId) -> Result<&AgentEntry, Fault> {
        match self.agents.get(agent)? {
            entry if entry.record.owner == peer.client => Ok(entry),
            entry if !entry.record.attached && self.may_launch(peer, &entry.record) => Ok(entry),
            entry => refuse(Code::NotPermitted, format!("this process does not supervise {}", entry.asker.name)),
        }
    }

    pub(super) fn admit_agent(&mut self, peer: &Peer, agent: AgentId) -> Result<Step, Fault> {
        let run = self.check_supervisor(peer, agent)?.record.run;
        self.agents.request_slot(agent);
        self.start_if_ready(agent);
        self.fill_slots(run);
        self.schedule_announcement(agent);
        Ok(Step::Park(Condition::HasSlot(agent)))
    }

    pub(super) fn attach_runner(&mut self, peer: &Peer, agent: AgentId) -> Result<Step, Fault> {
        let AgentEntry { record, asker, .. } = self.check_supervisor(peer, agent)?;
        if !record.attached {
            if record.state != AgentState::Queued {
                return refuse(Code::Conflict, format!("{} is {}, and cannot be started", asker.name, record.state));
            }
            // Taking over a supervisor's process would give the processes below it another identity.
            let process = peer.process().filter(|process| self.agents.get_supervisor(*process).is_none());
            let Some(process) = process.filter(|_| self.may_launch(peer, record)) else {
                return refuse(Code::NotPermitted, "a runner must be a process of its own, which the leader can see");
            };
            self.transfer_ownership(agent, record.owner, Some(peer.client));
            self.connections.set_peer(Peer { principal: Principal::Runner(agent), ..peer.clone() });
            self.guests.remove(&peer.guest);
            self.update_agent(agent, |record| {
                (record.owner, record.owner_process, record.attached) = (peer.client, Some(process), true);
            });
        }
        self.admit_agent(peer, agent)
    }

    fn transfer_ownership(&mut self, agent: AgentId, from: ClientId, to: Option<ClientId>) {
        self.output.timers.cancel(Timer::CheckOwner(agent));
        self.clients.remove_owned_agent(from, agent);
        to.inspect(|client| self.clients.add_owned_agent(*client, agent));
    }

    pub(super) fn record_start(&mut self, peer: &Peer, agent: AgentId, pid: u32, restarts: u32) -> Result<Step, Fault> {
        self.check_supervisor(peer, agent)?;
        self.update_agent(agent, |record| (record.pid, record.restarts) = (Some(pid), restarts));
        Ok(Step::DONE)
    }

    pub(super) fn apply_report(&mut self, principal: Principal, agent: AgentId, report: Report) -> Result<Step, Fault> {
        let entry = self.get_own_agent(principal, agent)?;
        if entry.is_live() {
            let earlier_usage = entry.progress.usage.unwrap_or_default();
            let mut progress = merge_report(entry.progress.clone(), entry.earlier_usage, report)?;
            progress.last_activity_at = Some(self.output.now);
            self.charge_usage(agent, earlier_usage, progress.usage.unwrap_or_default());
            self.agents.set_progress(&mut self.output, agent, progress);
            self.schedule_announcement(agent);
        }
        Ok(Step::DONE)
    }

    pub(super) fn enter_worktree(
        &mut self,
        invocation: &Invocation,
        agent: AgentId,
        dir: PathBuf,
    ) -> Result<Step, Fault> {
        self.get_own_agent(invocation.principal, agent)?;
        let record = &self.agents.get(agent)?.record;
        if !dir.is_absolute() {
            return refuse(Code::Invalid, "the worktree's directory must be an absolute path");
        }
        let run_settings = self.agents.get_run(record.run).map_or(&[][..], |run| &run.spec.settings);
        let declared_context = self.policies.get_settings_context(&record.spec.dir, run_settings);
        let worktree_context = self.policies.get_settings_context(&dir, run_settings);
        Ok(self.continue_after(invocation, LoadPolicy(declared_context), move |machine, invocation, declared| {
            Ok(machine.continue_after(invocation, LoadPolicy(worktree_context), move |machine, _, worktree| {
                // A spawned child takes its ancestors' rules along, which must not carry it into another project.
                if machine.agents.get(agent)?.record.spawned && worktree.project != declared.project {
                    let message = format!("{} is not a worktree of {}", dir.display(), declared.project.display());
                    return refuse(Code::NotPermitted, message);
                }
                machine.agents.set_defaults(agent, &Arc::new(ProjectDefaults::from(worktree)));
                machine.update_agent(agent, |record| record.worktree = Some(dir));
                machine.policies.invalidate_contexts();
                machine.reevaluate_changed_contexts();
                Ok(Step::DONE)
            }))
        }))
    }

    pub(super) fn report_end(
        &mut self,
        invocation: &Invocation,
        agent: AgentId,
        mut exit: Exit,
    ) -> Result<Step, Fault> {
        let Some(entry) = self.agents.find(agent).filter(|entry| entry.is_live()) else { return Ok(Step::DONE) };
        if !exit.state.has_ended() {
            return refuse(Code::Invalid, format!("an agent cannot end as {}", exit.state));
        }
        exit.output.drain(..exit.output.ceil_char_boundary(exit.output.len().saturating_sub(MAX_OUTPUT_BYTES)));
        let Err(fault) = self.check_supervisor(&invocation.peer, agent) else {
            self.end_agent(agent, exit);
            return Ok(Step::DONE);
        };
        // Whoever started a runner may report its end, once that runner has exited.
        let runner =
            entry.runner_process().filter(|_| self.may_launch(&invocation.peer, &entry.record)).ok_or(fault.clone())?;
        Ok(self.continue_after(invocation, CheckProcess(runner), move |machine, _, is_running| {
            if machine.agents.find(agent).is_some_and(|entry| entry.is_live() && entry.runner_process() == Some(runner))
            {
                if is_running {
                    return Err(fault);
                }
                machine.end_agent(agent, exit);
            }
            Ok(Step::DONE)
        }))
    }

    /// Tells an agent and all below it to stop. Those with no runner end at once.
    pub(super) fn stop_agent(&mut self, agent: AgentId) {
        let Some(entry) = self.agents.find(agent).filter(|entry| entry.live_subtree_size > 0) else { return };
        let children = entry.children.clone();
        if entry.is_active() && entry.record.attached {
            self.update_agent(agent, |record| record.state = AgentState::Stopping);
            self.abandon_requests(agent);
            self.wake_parked(&Topic::Agent(agent));
        } else if entry.is_active() {
            self.end_agent(agent, Exit::new(AgentState::Stopped));
        }
        children.into_iter().for_each(|child| self.stop_agent(child));
    }

    /// Denies the open, paused and waiting calls of an agent that is no longer active, and moves up those that it holds.
    fn abandon_requests(&mut self, agent: AgentId) {
        for ticket in self.requests.iter_tickets_of(&Address::Agent(agent)).collect::<Vec<_>>() {
            self.decide_request(ticket, deny_stopped_agent());
        }
        let Some(entry) = self.agents.find(agent) else { return };
        let (run, is_live, has_grant) = (entry.record.run, entry.is_live(), !entry.record.spec.may_approve.is_empty());
        self.release_leases(|lease| lease.agent == Some(agent) && !(is_live && lease.is_held));
        self.defer(move |machine| machine.wake_parked(&Topic::Budgets(run)));
        if has_grant {
            let held = self.requests.iter().filter(|open| open.holder == Some(agent));
            for ticket in held.map(|open| open.request.ticket).collect::<Vec<_>>() {
                self.escalate_request(ticket, "is gone");
            }
        }
    }

    fn end_agent(&mut self, agent: AgentId, mut exit: Exit) {
        let Some(entry) = self.agents.find(agent).filter(|entry| entry.is_live()) else { return };
        let (run, owner, children) = (entry.record.run, entry.record.owner, entry.children.clone());
        // A vendor's agent reads its messages when it is resumed.
        let keeps_messages = matches!(entry.record.spec.launch, Launch::Vendor { .. });
        if exit.state == AgentState::Stopped && exit.detail.is_none() && self.find_exhaustion(agent).is_some() {
            exit.detail = Some("its budget is exhausted".into());
        }
        let now = self.output.now;
        self.update_agent(agent, |record| {
            (record.state, record.ended_at, record.exit) = (exit.state, Some(now), Some(exit))
        });
        let has_run_finished = !self.agents.is_run_live(run);
        self.transfer_ownership(agent, owner, None);
        self.abandon_requests(agent);
        if !keeps_messages {
            self.messages.clear(&mut self.output, &Address::Agent(agent));
        }
        // What it spawned lived in its process tree, which is gone. Children that the person declared go on.
        for child in children {
            if self.agents.find(child).is_some_and(|child| child.record.spawned) {
                self.stop_agent(child);
                self.await_owner(child);
            }
        }
        for id in [agent].into_iter().chain(self.agents.ancestors(agent)).collect::<Vec<_>>() {
            self.wake_parked(&Topic::Agent(id));
        }
        self.defer(move |machine| {
            machine.fill_slots(run);
            machine.forget_expired_agents();
        });
        if has_run_finished {
            self.policies.revoke_session_allows(&mut self.output, Session::Run(run));
            let unlisted = self.agents.list_as_finished(run);
            self.announce_unlisted(unlisted);
        }
    }

    fn forget_expired_agents(&mut self) {
        while let Some(agent) = self.agents.find_expired() {
            self.abandon_requests(agent);
            self.announce(Some(agent), Event::AgentForgotten(agent));
            self.policies.set_standing(&mut self.output, Address::Agent(agent), Standing::default());
            self.messages.clear(&mut self.output, &Address::Agent(agent));
            self.budgets.remove(&mut self.output, BudgetScope::Agent(agent));
            if let Some(run) = self.agents.remove(&mut self.output, agent) {
                self.budgets.remove(&mut self.output, BudgetScope::Run(run));
                self.policies.end_session(&mut self.output, Session::Run(run));
            }
        }
    }

    pub(super) fn resume_agent(&mut self, invocation: &Invocation, name: &str, schedule: bool) -> Result<Step, Fault> {
        let (peer, principal) = (&invocation.peer, invocation.principal);
        let agent = self.resolve_agent(principal, name)?;
        if principal.agent().is_some() && (schedule || !self.agents.is_visible(principal, Some(agent))) {
            return refuse(Code::NotPermitted, "only the person or an ancestor can resume an agent");
        }
        let AgentEntry { record, asker, .. } = self.agents.get(agent)?;
        let (run, spec) = (record.run, Arc::clone(&record.spec));
        let is_repeat = record.was_resumed && record.state == AgentState::Queued && record.owner == peer.client;
        if spec.launch == Launch::InProcess {
            return refuse(
                Code::Invalid,
                format!("{} lived inside another program, and cannot be resumed", asker.name),
            );
        }
        if !is_repeat {
            if !record.state.has_ended() {
                return refuse(Code::Conflict, format!("{} is {}, and has not ended", asker.name, record.state));
            }
            self.check_agent_capacity(1)?;
            let was_listed = self.agents.is_run_listed(run);
            self.clients.add_owned_agent(peer.client, agent);
            self.update_agent(agent, |record| {
                (record.state, record.owner, record.owner_process) = (AgentState::Queued, peer.client, peer.process());
                (record.attached, record.was_resumed) = (false, true);
                (record.pid, record.ended_at, record.exit) = (None, None, None);
            });
            if !was_listed {
                self.agents.list_run_agents(run).into_iter().for_each(|other| self.announce_agent(other));
            }
            self.refresh_defaults(vec![agent]);
        }
        if schedule {
            self.set_scheduler(peer, run);
        }
        let run = self.agents.get_run(run).map(|run| run.spec.clone()).unwrap_or_default();
        let agent = self.describe_agent(agent).ok_or_else(|| Fault::new(Code::NotFound, "the agent's run is gone"))?;
        Ok(Step::Reply(Reply::Resumed(Box::new(Resumed { agent, spec, run }))))
    }

    /// Handles a client's goodbye. Its queued agents have the reconnect timeout in which to get their runners.
    pub(super) fn release_owned_agents(&mut self, client: ClientId) {
        for agent in self.clients.list_owned_agents(client).into_iter().rev() {
            match self.agents.find(agent).filter(|entry| entry.is_live()).map(|entry| &entry.record) {
                Some(record) if record.spec.launch == Launch::InProcess => {
                    self.end_agent(agent, Exit::new(AgentState::Done))
                }
                Some(record) if !record.attached => self.update_agent(agent, |record| record.owner_process = None),
                _ => {}
            }
        }
    }

    pub(super) fn await_owner(&mut self, agent: AgentId) {
        if let Some(entry) = self.agents.find(agent).filter(|entry| entry.is_live()) {
            let Agent { attached, state, owner_process, .. } = entry.record;
            // Only an owner that said goodbye may have left a runner that is yet to attach.
            let expects_runner = !attached && state == AgentState::Queued && owner_process.is_none();
            let delay = if expects_runner { self.timeouts.reconnect_timeout } else { EXIT_DELAY };
            self.output.set_timer(Timer::CheckOwner(agent), delay);
        }
    }

    pub(super) fn check_owner(&mut self, agent: AgentId) {
        let Some(record) = self.agents.find(agent).map(|entry| &entry.record) else { return };
        let owner = record.owner;
        match record.owner_process {
            _ if self.clients.get_conn(owner).is_some() => {}
            Some(process) => self.submit_query(CheckProcess(process), move |machine, is_running| {
                machine.finish_owner_check(agent, owner, is_running.unwrap_or(true));
            }),
            None => self.finish_owner_check(agent, owner, false),
        }
    }

    fn finish_owner_check(&mut self, agent: AgentId, owner: ClientId, is_running: bool) {
        let is_unchanged = |entry: &&AgentEntry| entry.is_live() && entry.record.owner == owner;
        let Some(record) = self.agents.find(agent).filter(is_unchanged).map(|entry| &entry.record) else { return };
        let exit = match record.state {
            _ if self.clients.get_conn(owner).is_some() => return,
            _ if is_running => return self.output.set_timer(Timer::CheckOwner(agent), self.timeouts.reconnect_timeout),
            AgentState::Stopping => Exit::new(AgentState::Stopped),
            AgentState::Queued if !record.attached => {
                Exit::new(AgentState::Skipped).because("nobody was left to start it")
            }
            _ => Exit::new(AgentState::Lost).because("its runner vanished"),
        };
        self.end_agent(agent, exit);
    }
}

/// `earlier_usage` is the part of the usage that earlier runners reported.
fn merge_report(mut progress: Progress, earlier_usage: Usage, mut report: Report) -> Result<Progress, Fault> {
    let truncate = |text: &mut String| text.truncate(text.floor_char_boundary(limits::SUMMARY_BYTES));
    for (subject, text) in [("the conversation id", &report.conversation_id), ("the branch", &report.branch)] {
        check_size(subject, text.as_ref().map_or(0, String::len), 4 * limits::NAME_BYTES)?;
    }
    match &mut report.activity {
        Some(Activity::Call { tool, summary }) => [tool, summary].into_iter().for_each(truncate),
        Some(Activity::Stalled { detail, .. }) => truncate(detail),
        _ => {}
    }
    for mut refusal in report.sandbox_refusals {
        let (SandboxRefusal::Path(target) | SandboxRefusal::Host(target)) = &mut refusal;
        truncate(target);
        if progress.sandbox_refusals.len() < limits::SANDBOX_REFUSALS && !progress.sandbox_refusals.contains(&refusal) {
            progress.sandbox_refusals.push(refusal);
        }
    }
    // Totals never fall, so a report that is repeated or overtaken is charged once.
    let known = progress.usage.unwrap_or_default();
    let add = |earlier: u64, reported: u64, known: u64| earlier.saturating_add(reported).max(known);
    let usage = report.usage.map(|usage| Usage {
        input_tokens: add(earlier_usage.input_tokens, usage.input_tokens, known.input_tokens),
        output_tokens: add(earlier_usage.output_tokens, usage.output_tokens, known.output_tokens),
        cached_tokens: add(earlier_usage.cached_tokens, usage.cached_tokens, known.cached_tokens),
        cost_micros: usage
            .cost_micros
            .map(|cost| add(earlier_usage.cost_micros.unwrap_or(0), cost, 0))
            .max(known.cost_micros),
    });
    Ok(Progress {
        activity: report.activity.or(progress.activity),
        usage: usage.or(progress.usage),
        conversation_id: report.conversation_id.or(progress.conversation_id),
        branch: report.branch.or(progress.branch),
        ..progress
    })
}
