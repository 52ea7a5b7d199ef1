//! What front ends and ancestors are shown: requests, agents, and the events that change them.

use std::sync::Arc;
use std::time::Duration;

use askup_protocol::record::{Address, BudgetScope};
use askup_protocol::{
    Acting, AgentId, AgentInfo, AgentState, Event, Fault, FromLeader, Part, Pending, Ruling, Settled, Ticket,
    WaitReason,
};

use super::budgets::LEADER_CLIENT;
use crate::machine::principal::{Permission, Principal};
use crate::machine::state::{AgentEntry, OpenRequest, Peer, Timer};
use crate::machine::{ConnId, Machine};

/// How far watchers may lag behind a busy agent's counts, activity and wait reason.
const ANNOUNCEMENT_DELAY: Duration = Duration::from_millis(100);

impl Machine {
    pub(super) fn add_watcher(
        &mut self,
        peer: &Peer,
        acting: Option<Acting>,
        wants_settled: bool,
    ) -> Result<(), Fault> {
        let principal = self.resolve_principal(peer, acting)?;
        principal.check_permission(Permission::Answer)?;
        self.remove_watcher(peer.conn);
        let mut frames = std::mem::take(&mut self.output.effects.early);
        let visible = self
            .requests
            .iter()
            .filter(|open| open.is_shown && self.agents.is_visible(principal, open.request.asker.agent));
        let events = (self.list_agents(principal).into_iter().map(Event::Agent))
            .chain(visible.map(|open| Event::Pending(self.describe_request(open).into())))
            .chain([Event::Problems(self.watchers.problems().clone())]);
        for frame in [FromLeader::SnapshotStart]
            .into_iter()
            .chain(events.map(FromLeader::Event))
            .chain([FromLeader::SnapshotEnd])
        {
            frames.push(peer.conn, &frame);
        }
        self.output.effects.early = frames;
        self.watchers.insert(peer.conn, principal, wants_settled);
        principal.agent().inspect(|agent| self.update_slot(*agent, |slot| slot.watch_count += 1));
        Ok(())
    }

    pub(super) fn remove_watcher(&mut self, conn: ConnId) {
        if let Some(agent) = self.watchers.remove(conn).and_then(Principal::agent) {
            self.update_slot(agent, |slot| slot.watch_count -= 1);
        }
    }

    pub(super) fn announce(&mut self, subject: Option<AgentId>, event: Event) {
        self.watchers.announce(&mut self.output, &self.agents, subject, event);
    }

    pub(super) fn publish_request(&mut self, ticket: Ticket) {
        if let Some(pending) = self.describe_if_watched(ticket) {
            self.announce(pending.agent_id, Event::Pending(pending.into()));
        }
    }

    /// Runs `change`, and tells the watchers if a request that they list now looks different.
    pub(super) fn republish_after(&mut self, ticket: Ticket, change: impl FnOnce(&mut Self)) {
        let before = self.describe_if_watched(ticket);
        change(self);
        if before.is_some() && self.describe_if_watched(ticket) != before {
            self.publish_request(ticket);
        }
    }

    fn describe_if_watched(&self, ticket: Ticket) -> Option<Pending> {
        let open = self.requests.get(ticket).filter(|open| open.is_shown && !self.watchers.is_empty())?;
        Some(self.describe_request(open))
    }

    fn get_holder_name(&self, open: &OpenRequest) -> Option<String> {
        Some(self.agents.find(open.holder?)?.asker.name.clone())
    }

    /// It is built each time, since keeping it would double the memory of a waiting request.
    fn describe_request(&self, open: &OpenRequest) -> Pending {
        let (request, verdict) = (&open.request, open.verdict());
        let open_parts = verdict.parts.iter().filter(|part| part.ruling != Ruling::Allow);
        Pending {
            ticket: request.ticket,
            id: request.id.clone(),
            agent: request.asker.name.clone(),
            agent_id: request.asker.agent,
            subagent: request.subagent.clone(),
            run: request.asker.run,
            dir: request.asker.dir.clone(),
            call: request.call.clone(),
            digest: open.digest,
            group: open.group,
            reason: open.get_reason().clone(),
            parts: open_parts
                .map(|part| Part { span: part.span.clone(), ruling: part.ruling, reason: part.reason.clone() })
                .collect(),
            host_access: verdict.host_access.clone(),
            suggestions: verdict.suggestions.clone(),
            person_only: open.is_person_only(),
            holder: self.get_holder_name(open),
            notes: open.notes.clone(),
            posted_at: request.posted_at,
            deadline: request.deadline,
            host: None,
        }
    }

    pub(super) fn list_history(&self, principal: Principal) -> Vec<Arc<Settled>> {
        let visible = self.history.iter().filter(|entry| self.agents.is_visible(principal, entry.request.asker.agent));
        visible.map(|entry| entry.to_settled()).collect()
    }

    pub(super) fn list_agents(&self, principal: Principal) -> Vec<Arc<AgentInfo>> {
        let records = self.agents.iter().map(|entry| &entry.record);
        let listed = records.filter(|record| {
            self.agents.is_run_listed(record.run) && self.agents.is_visible(principal, Some(record.id))
        });
        listed.filter_map(|record| self.describe_agent(record.id)).collect()
    }

    pub(super) fn announce_agent(&mut self, agent: AgentId) {
        self.output.timers.cancel(Timer::AnnounceAgent(agent));
        if !self.watchers.is_empty()
            && let Some(info) = self.describe_agent(agent).filter(|info| {
                !info.state.has_ended() || info.ended_at == Some(self.output.now) || self.agents.is_run_listed(info.run)
            })
        {
            self.announce(Some(agent), Event::Agent(info));
        }
    }

    /// Announces the agent soon, once for any number of changes.
    pub(super) fn schedule_announcement(&mut self, agent: AgentId) {
        if !self.watchers.is_empty() && !self.output.timers.is_set(&Timer::AnnounceAgent(agent)) {
            self.output.set_timer(Timer::AnnounceAgent(agent), ANNOUNCEMENT_DELAY);
        }
    }

    pub(super) fn announce_unlisted(&mut self, agents: Vec<AgentId>) {
        agents.into_iter().for_each(|agent| self.announce(Some(agent), Event::AgentForgotten(agent)));
    }

    fn find_wait_reason(&self, entry: &AgentEntry) -> Option<WaitReason> {
        let AgentEntry { record, slot, .. } = entry;
        let oldest_request = self.requests.iter_tickets_of(&Address::Agent(record.id)).next();
        if let Some(open) = oldest_request.and_then(|ticket| self.requests.get(ticket)) {
            let ticket = open.request.ticket;
            return Some(match open.is_shown {
                _ if open.request.client == LEADER_CLIENT => WaitReason::Budget,
                true => WaitReason::Answer { ticket, holder: self.get_holder_name(open) },
                false => WaitReason::Deciders { ticket },
            });
        }
        let lease = || self.leases.find_awaited_rule(record.id).map(|rule| WaitReason::Lease { rule: rule.clone() });
        let queue = if slot.is_requested { WaitReason::Slot } else { WaitReason::Scheduler };
        let queue = (record.state == AgentState::Queued && !slot.is_held).then_some(queue);
        slot.waits.first().filter(|_| entry.is_live()).map(|(_, _, reason)| reason.clone()).or_else(lease).or(queue)
    }

    pub(super) fn describe_agent(&self, id: AgentId) -> Option<Arc<AgentInfo>> {
        let entry = self.agents.find(id)?;
        let (record, run) = (&entry.record, self.agents.get_run(entry.record.run)?);
        Some(Arc::new(AgentInfo {
            parent: record.parent,
            parent_name: record.parent.and_then(|parent| Some(self.agents.find(parent)?.asker.name.clone())),
            mode: self.get_agent_mode(entry),
            state: record.state,
            pid: record.pid,
            dir: entry.asker.dir.clone(),
            waiting_for: self.find_wait_reason(entry),
            restarts: record.restarts,
            tally: record.tally,
            started_at: record.started_at,
            ended_at: record.ended_at,
            exit: record.exit.clone(),
            project: entry.defaults.as_ref().map_or(&record.spec.dir, |defaults| &defaults.project).clone(),
            run_name: run.spec.name.clone(),
            run_started_at: run.started_at,
            progress: entry.progress.clone(),
            budget: self.budgets.get_status(BudgetScope::Agent(id)),
            run_budget: self.budgets.get_status(BudgetScope::Run(run.id)),
            ..AgentInfo::new(id, run.id, &record.spec)
        }))
    }
}
