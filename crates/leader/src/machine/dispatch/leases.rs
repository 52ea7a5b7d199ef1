//! Leases: an allow that matches a `[concurrency]` rule is recorded at once, and delivered when it has its slots.

use std::sync::Arc;

use askup_protocol::record::{Lease, Process};
use askup_protocol::{AgentId, ClientId, Code, Fault, FromLeader, LeaseHolder, Ticket};

use super::requests::Conclusion;
use crate::machine::Machine;
use crate::machine::principal::Principal;
use crate::machine::state::{Peer, ReplyState};

/// Returns the process that holds a lease of `peer`, followed by its ancestors.
fn get_holder_ancestry<'a>(peer: &'a Peer, holder: &'a LeaseHolder) -> &'a [Process] {
    match (holder, peer.principal) {
        (LeaseHolder::Relayed(ancestry), Principal::Runner(_)) if !ancestry.is_empty() => ancestry,
        _ => &peer.ancestry.processes,
    }
}

impl Machine {
    pub(super) fn request_lease(&mut self, conclusion: &Conclusion<'_>) {
        let (request, peer) = (conclusion.request, self.find_peer(conclusion.request.client));
        let ancestry = peer.as_deref().map_or(&[][..], |peer| get_holder_ancestry(peer, conclusion.lease_holder));
        let lease = Lease {
            ticket: request.ticket,
            client: request.client,
            seq: request.seq,
            agent: request.asker.agent,
            process: ancestry.first().copied(),
            limits: conclusion.evaluation.verdict.concurrency.clone(),
            enclosing: self.list_enclosing_leases(request.asker.agent, peer.as_deref(), ancestry),
            until_exit: *conclusion.lease_holder == LeaseHolder::Process,
            is_held: false,
        };
        self.leases.save(&mut self.output, lease);
        self.grant_leases();
    }

    /// Completes a lease that was requested before its client had posted the call again.
    pub(super) fn rebind_lease(&mut self, ticket: Ticket, holder: &LeaseHolder) {
        let Some(lease) = self.leases.get(ticket).cloned() else { return };
        let Some(peer) = self.find_peer(lease.client) else { return };
        let ancestry = get_holder_ancestry(&peer, holder);
        let (process, until_exit) = (ancestry.first().copied(), *holder == LeaseHolder::Process);
        if (lease.process, lease.until_exit) != (process, until_exit) {
            let enclosing = if lease.is_held {
                lease.enclosing.clone()
            } else {
                self.list_enclosing_leases(lease.agent, Some(&peer), ancestry)
            };
            self.leases.save(&mut self.output, Lease { process, until_exit, enclosing, ..Lease::clone(&lease) });
            self.defer(Self::grant_leases);
        }
    }

    /// Returns the held leases whose calls may be waiting for a call of `agent` by the first process of `ancestry`.
    fn list_enclosing_leases(&self, agent: Option<AgentId>, peer: Option<&Peer>, ancestry: &[Process]) -> Vec<Ticket> {
        // A sandboxed agent's process on the host is a child of the runner, not of the caller that waits for it.
        let is_host_command =
            agent.and_then(|agent| self.agents.find(agent)).is_some_and(|entry| entry.record.spec.sandbox)
                && peer.is_some_and(|peer| {
                    peer.ancestry.shares_pid_namespace && !matches!(peer.principal, Principal::Runner(_))
                });
        let ancestors = ancestry.get(1..).unwrap_or_default();
        let is_enclosing = |lease: &&Arc<Lease>| {
            let is_process_ancestor = lease.process.is_some_and(|process| ancestors.contains(&process));
            let Some(agent) = agent.filter(|agent| lease.agent != Some(*agent)) else {
                return is_process_ancestor || is_host_command;
            };
            // Another agent counts only if it was started during the holder's call. Ids come from one counter.
            let mut started_later =
                self.agents.lineage(agent).filter(|entry| entry.record.id.number > lease.ticket.number);
            started_later.any(|entry| is_process_ancestor || entry.record.spawned && entry.record.parent == lease.agent)
        };
        self.leases.iter_held().filter(is_enclosing).map(|lease| lease.ticket).collect()
    }

    pub(super) fn grant_leases(&mut self) {
        while let Some(lease) = self.leases.grant_next(&mut self.output) {
            if let Some(ReplyState::Decided(_, decision)) = self.clients.get_reply(lease.client, lease.seq) {
                self.deliver_decision(lease.client, lease.seq, Arc::clone(decision));
            }
            lease.agent.inspect(|agent| self.schedule_announcement(*agent));
        }
    }

    pub(super) fn release_lease(&mut self, ticket: Ticket) {
        self.remove_lease(ticket);
        self.grant_leases();
    }

    pub(super) fn release_leases(&mut self, filter: impl Fn(&Lease) -> bool) {
        let tickets = self.leases.list_tickets(filter);
        if !tickets.is_empty() {
            tickets.into_iter().for_each(|ticket| self.remove_lease(ticket));
            self.grant_leases();
        }
    }

    /// Removes a lease. If its allow may not have reached the client, that is dropped, so that it never runs unleased.
    fn remove_lease(&mut self, ticket: Ticket) {
        let Some(lease) = self.leases.remove(&mut self.output, ticket) else { return };
        if matches!(self.clients.get_reply(lease.client, lease.seq), Some(ReplyState::Decided(..))) {
            self.release_reply(lease.client, lease.seq, "");
            if !lease.is_held {
                let fault = Fault::new(Code::Ended, "the agent or process ended while its call waited for a slot");
                self.send_durable(lease.client, &FromLeader::Failed { seq: lease.seq, fault });
            }
            self.clients.remove_if_unused(lease.client);
        }
        lease.agent.inspect(|agent| self.schedule_announcement(*agent));
    }

    pub(super) fn has_untraced_lease(&self, client: ClientId) -> bool {
        !self.leases.list_tickets(|lease| lease.client == client && lease.process.is_none()).is_empty()
    }

    /// With no process to watch, a lease ends when its client has been gone for the reconnect timeout.
    pub(super) fn revoke_untraced_leases(&mut self, client: ClientId) {
        self.release_leases(|lease| lease.client == client && lease.process.is_none());
    }
}
