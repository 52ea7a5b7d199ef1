//! Connections: identity, the hello, the order of frames, and what becomes of a client that has gone.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use askup_protocol::record::{Address, Asker, Process};
use askup_protocol::{Acting, ClientId, Code, Fault, FromLeader, Hello, Launch, Side, ToLeader, VERSION, limits};
use foldhash::HashSet;

use super::budgets::LEADER_CLIENT;
use crate::machine::principal::Principal;
use crate::machine::query::{Ancestry, TraceProcess};
use crate::machine::state::{Peer, QueuedFrame, ReplyState, Supervisor, Timer, Topic};
use crate::machine::{ConnId, Machine, check_size, refuse};

/// How long decisions are kept for a client that vanished without a goodbye. It may only be suspended.
const REPLY_RETENTION: Duration = Duration::from_hours(7 * 24);

impl Machine {
    pub(super) fn handle_connect(&mut self, conn: ConnId, side: Side, pid: Option<u32>) {
        self.connections.insert(conn, pid);
        let needs_ancestors = self.agents.supervisor_processes().next().is_some() || !self.leases.is_empty();
        match pid {
            Some(pid) => self.submit_query(TraceProcess { conn, pid, needs_ancestors }, move |machine, ancestry| {
                machine.finish_tracing(conn, side, ancestry);
            }),
            None => self.finish_tracing(conn, side, Ok(Ancestry::default())),
        }
    }

    fn finish_tracing(&mut self, conn: ConnId, side: Side, ancestry: Result<Ancestry, Fault>) {
        let removed_supervisors = self.connections.finish_tracing(conn);
        let identity = ancestry.and_then(|ancestry| {
            let principal = match (side, self.identify(&ancestry, &removed_supervisors)) {
                (Side::Worker, principal) => principal,
                (Side::Approver, Principal::Guest | Principal::Scheduler) => Principal::Person,
                (Side::Approver, _) => {
                    let message = "only a process that is traced to outside every agent can answer as the person";
                    return refuse(Code::InsideAgent, message);
                }
            };
            Ok((principal, ancestry))
        });
        match identity {
            Ok((principal, ancestry)) => self.connections.set_identity(conn, principal, ancestry),
            Err(fault) => self.refuse_connection(conn, fault),
        }
        self.drain_frames(conn);
    }

    /// Returns the principal of a process on the worker socket. Each but `Untraced` needs positive evidence.
    fn identify(&self, ancestry: &Ancestry, removed_supervisors: &[(Process, Supervisor)]) -> Principal {
        let find_removed =
            |process| removed_supervisors.iter().find(|(other, _)| *other == process).map(|found| found.1);
        let mut outside = Principal::Guest;
        for (depth, process) in ancestry.processes.iter().enumerate() {
            match (self.agents.get_supervisor(*process).or_else(|| find_removed(*process)), depth) {
                (Some(Supervisor::Runner(agent)), 0) => return Principal::Runner(agent),
                (Some(Supervisor::Runner(agent)), _) => return Principal::Agent(agent),
                (Some(Supervisor::Scheduler), 0) => outside = Principal::Scheduler,
                (Some(Supervisor::Scheduler), _) if outside == Principal::Guest => outside = Principal::Launcher,
                _ => {}
            }
        }
        // `/proc` may hide the rest of the ancestry. No supervisor is among it if all are younger than the part in view.
        let has_no_hidden_supervisor = ancestry.processes.last().is_some_and(|oldest| {
            let mut supervisors =
                self.agents.supervisor_processes().chain(removed_supervisors.iter().map(|pair| pair.0));
            ancestry.is_complete || supervisors.all(|other| other == *oldest || other.start_ticks > oldest.start_ticks)
        });
        if ancestry.shares_pid_namespace && has_no_hidden_supervisor { outside } else { Principal::Untraced }
    }

    /// Returns the principal for `acting`, or the connection's principal if `acting` is `None`.
    pub(super) fn resolve_principal(&self, peer: &Peer, acting: Option<Acting>) -> Result<Principal, Fault> {
        let Some(Acting { agent, owner }) = acting else { return Ok(peer.principal) };
        match self.agents.find(agent).map(|entry| &entry.record) {
            Some(record)
                if record.spec.launch == Launch::InProcess
                    && record.owner == owner
                    && self.agents.find_enclosing_runner(agent) == peer.principal.agent() =>
            {
                Ok(Principal::Agent(agent))
            }
            _ => refuse(Code::NotPermitted, format!("this client does not speak for agent {agent}")),
        }
    }

    pub(super) fn get_asker(&self, peer: &Peer, principal: Principal) -> Result<Arc<Asker>, Fault> {
        match principal.agent() {
            Some(agent) => Ok(Arc::clone(&self.agents.get(agent)?.asker)),
            None => Ok(Arc::clone(&peer.guest)),
        }
    }

    pub(super) fn find_peer(&self, client: ClientId) -> Option<Rc<Peer>> {
        self.connections.get_peer(self.clients.get_conn(client)?).cloned()
    }

    pub(super) fn handle_frame(&mut self, conn: ConnId, message: ToLeader) {
        // A post is evaluated while those before it still are. It is committed in its turn.
        let message = match (message, self.connections.get_peer(conn).cloned()) {
            (ToLeader::Post(post), Some(peer)) => match self.check_post(&peer, &post) {
                Ok(checked) => return self.enqueue_post(&peer, post, checked),
                Err(_) => ToLeader::Post(post),
            },
            (message, _) => message,
        };
        if self.connections.is_blocked(conn) {
            self.connections.push_back(conn, QueuedFrame::Message(Box::new(message)));
        } else {
            self.dispatch_message(conn, message);
        }
    }

    pub(super) fn handle_disconnect(&mut self, conn: ConnId) {
        self.connections.push_back(conn, QueuedFrame::Disconnect);
        self.drain_frames(conn);
    }

    /// Handles the queued frames of `conn`, up to the first that waits for a query.
    pub(super) fn drain_frames(&mut self, conn: ConnId) {
        while let Some(frame) = self.connections.pop_ready(conn) {
            match frame {
                QueuedFrame::Message(message) => self.dispatch_message(conn, *message),
                QueuedFrame::Post(post) => self.commit_post(conn, post),
                QueuedFrame::Disconnect => self.remove_connection(conn),
            }
            self.run_ready_callbacks();
        }
    }

    fn dispatch_message(&mut self, conn: ConnId, message: ToLeader) {
        let result = match (self.connections.get_peer(conn).cloned(), message) {
            (Some(peer), message) => self.dispatch_peer_message(&peer, message),
            (None, message) => match (self.connections.get_identity(conn), message) {
                (Some(identity), ToLeader::Hello { version: VERSION, hello }) => {
                    self.handle_hello(conn, identity, hello)
                }
                (Some(_), _) => refuse(Code::Version, "expected a hello of this version"),
                (None, _) => Ok(()),
            },
        };
        if let Err(fault) = result {
            self.refuse_connection(conn, fault);
        }
    }

    /// A fault from here ends the connection.
    fn dispatch_peer_message(&mut self, peer: &Rc<Peer>, message: ToLeader) -> Result<(), Fault> {
        match message {
            ToLeader::Post(post) => self.handle_first_post(peer, post),
            ToLeader::Op { seq, acting, op } => self.handle_operation(peer, seq, acting, op),
            ToLeader::Release { seq } => self.release_reply(peer.client, seq, "its worker cancelled it"),
            ToLeader::Transcript { seq, turns } => self.handle_transcript(peer.client, seq, turns),
            ToLeader::Watch { acting, settled } => self.add_watcher(peer, acting, settled)?,
            ToLeader::Goodbye => self.handle_goodbye(peer),
            ToLeader::Hello { .. } => return refuse(Code::Invalid, "a second hello on one connection"),
        }
        Ok(())
    }

    fn handle_hello(
        &mut self,
        conn: ConnId,
        (principal, ancestry): (Principal, Rc<Ancestry>),
        hello: Hello,
    ) -> Result<(), Fault> {
        let Hello { client, open, name, dir, coordinator, headless } = hello;
        if !dir.is_absolute() {
            return refuse(Code::Invalid, "the working directory must be an absolute path");
        }
        if client == LEADER_CLIENT {
            return refuse(Code::Invalid, "this client id is reserved");
        }
        // Traces finish in any order, so this may be a connection that the client has given up since.
        if self.clients.is_superseded(client, conn) {
            return refuse(Code::Conflict, "this client has a newer connection");
        }
        let is_named = name.is_some();
        let name = name.unwrap_or_else(|| dir.file_name().map_or("guest".into(), |name| name.to_string_lossy().into()));
        check_size("the agent's name", name.len(), limits::NAME_BYTES)?;
        let guest = Arc::new(Asker { name, agent: None, run: None, dir, coordinator, headless });
        if matches!(principal, Principal::Guest | Principal::Scheduler) {
            self.guests.insert(&guest, is_named, self.output.now);
            self.policies.renew_standing(&mut self.output, Address::Guest(guest.name.clone()));
        }
        self.policies.trim_contexts(self.connections.len() + self.agents.live_count());

        if let Some(earlier) = self.clients.get_conn(client) {
            self.output.effects.close.push(earlier);
            self.remove_connection(earlier);
        }
        self.connections.set_peer(Peer { conn, client, principal, ancestry, guest, is_named });
        self.clients.set_conn(client, Some(conn));
        let owner_timers = self.clients.list_owned_agents(client).into_iter().map(Timer::CheckOwner);
        for timer in owner_timers.chain([Timer::Reconnect(client), Timer::ForgetClient(client)]) {
            self.output.timers.cancel(timer);
        }
        let open: HashSet<u64> = open.into_iter().collect();
        self.release_replies(client, "its worker cancelled it", |seq, _| !open.contains(&seq));
        self.output.effects.early.push(conn, &FromLeader::Welcome { agent: principal.agent() });
        Ok(())
    }

    fn refuse_connection(&mut self, conn: ConnId, fault: Fault) {
        self.output.effects.early.push(conn, &FromLeader::Refused(fault));
        self.output.effects.close.push(conn);
        self.remove_connection(conn);
    }

    fn handle_goodbye(&mut self, peer: &Peer) {
        self.release_replies(peer.client, "its worker ended", |_, _| true);
        self.release_leases(|lease| lease.client == peer.client && !(lease.until_exit && lease.process.is_some()));
        self.release_owned_agents(peer.client);
        self.output.effects.close.push(peer.conn);
        self.remove_connection(peer.conn);
    }

    fn remove_connection(&mut self, conn: ConnId) {
        let Some(peer) = self.connections.remove(conn) else { return };
        self.remove_watcher(conn);
        self.clients.set_conn(peer.client, None);
        // The client sends these again if it reconnects.
        self.release_replies(peer.client, "", |_, state| matches!(state, ReplyState::Parked(_)));
        self.release_messages(peer.client);
        self.await_reconnection(peer.client);
    }

    fn release_messages(&mut self, client: ClientId) {
        for address in self.messages.release_claims(&mut self.output, client) {
            self.wake_parked(&Topic::Mailbox(address));
        }
    }

    /// Starts the timers for a client that is not connected.
    pub(super) fn await_reconnection(&mut self, client: ClientId) {
        if self.clients.count_replies(client) > 0 || self.has_untraced_lease(client) {
            self.output.set_timer(Timer::Reconnect(client), self.timeouts.reconnect_timeout);
        }
        self.clients.list_owned_agents(client).into_iter().for_each(|agent| self.await_owner(agent));
    }

    pub(super) fn withdraw_after_timeout(&mut self, client: ClientId) {
        let reason = format!("its worker was gone for {:?}", self.timeouts.reconnect_timeout);
        self.release_replies(client, &reason, |_, state| matches!(state, ReplyState::Open(_)));
        self.revoke_untraced_leases(client);
        self.release_messages(client);
        if self.clients.count_replies(client) > 0 {
            self.output.set_timer(Timer::ForgetClient(client), REPLY_RETENTION);
        }
    }

    pub(super) fn release_replies(
        &mut self,
        client: ClientId,
        reason: &str,
        filter: impl Fn(u64, &ReplyState) -> bool,
    ) {
        self.clients.list_replies(client, filter).into_iter().for_each(|seq| self.release_reply(client, seq, reason));
        self.clients.remove_if_unused(client);
    }

    pub(super) fn release_reply(&mut self, client: ClientId, seq: u64, reason: &str) {
        match self.clients.remove_reply(client, seq) {
            Some(ReplyState::Open(ticket)) => self.withdraw_request(ticket, reason),
            Some(ReplyState::Decided(_, decision)) => {
                self.output.effects.delivered.push((client, seq));
                if let Some(ticket) = decision.lease.filter(|ticket| self.leases.is_waiting(*ticket)) {
                    self.release_lease(ticket);
                }
            }
            Some(ReplyState::Replied(_)) => self.output.effects.delivered.push((client, seq)),
            Some(ReplyState::Parked(parked)) => self.end_wait(client, seq, parked.waiter),
            Some(ReplyState::Running) | None => {}
        }
    }

    pub(super) fn check_reply_capacity(&self, client: ClientId) -> Result<(), Fault> {
        match self.clients.count_replies(client) {
            count @ limits::UNACKNOWLEDGED.. => {
                refuse(Code::Limit, format!("this client has {count} requests in flight, which is the limit"))
            }
            _ => Ok(()),
        }
    }

    /// Sends a reply that promises nothing. It waits for a sync only where it could overtake an earlier decision.
    pub(super) fn send_unsynced(&mut self, client: ClientId, frame: &FromLeader) {
        if let Some(conn) = self.clients.get_conn(client) {
            let effects = &mut self.output.effects;
            if self.clients.count_replies(client) == 0 { &mut effects.early } else { &mut effects.durable }
                .push(conn, frame);
        }
    }

    pub(super) fn send_durable(&mut self, client: ClientId, frame: &FromLeader) {
        if let Some(conn) = self.clients.get_conn(client) {
            self.output.effects.durable.push(conn, frame);
        }
    }
}
