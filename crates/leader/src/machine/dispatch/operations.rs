//! Operations. Each is carried out once; one that waits for a condition is parked until its topic changes.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use askup_protocol::record::{Address, Record};
use askup_protocol::{
    Acting, AgentId, ClientId, Code, Fault, FromLeader, Launch, Op, Reply, RunId, Status, Ticket, WaitReason,
};

use crate::machine::principal::{Permission, Principal};
use crate::machine::query::{LoadPolicy, ReadStatus, ServerStatus, TypedQuery};
use crate::machine::state::{Condition, Parked, Peer, QueuedPost, ReplyState, Timer, Topic};
use crate::machine::{Machine, refuse};

/// How long the reply to a change of policy waits for the requests that the change may settle.
const REEVALUATION_WAIT: Duration = Duration::from_secs(2);

/// One operation of one client.
#[derive(Clone)]
pub(super) struct Invocation {
    pub peer: Rc<Peer>,
    pub seq: u64,
    pub principal: Principal,
}

pub(super) enum Step {
    /// Carrying out the operation again would do no harm.
    Reply(Reply),
    /// It must not be carried out twice, so its reply is stored. That is sent once these requests are evaluated again.
    Stored(Reply, Vec<Ticket>),
    Park(Condition),
    /// A callback will call [`Machine::resume_operation`].
    Pending,
}

impl Step {
    pub const DONE: Self = Self::Reply(Reply::Done);

    pub fn store(reply: Reply) -> Self {
        Self::Stored(reply, Vec::new())
    }
}

impl Machine {
    pub(super) fn handle_operation(&mut self, peer: &Rc<Peer>, seq: u64, acting: Option<Acting>, operation: Op) {
        let result = self.resolve_principal(peer, acting).and_then(|principal| {
            let invocation = Invocation { peer: Rc::clone(peer), seq, principal };
            let step = match self.clients.get_reply(peer.client, seq) {
                None => {
                    principal.check_permission(Permission::for_operation(&operation))?;
                    self.check_reply_capacity(peer.client)?;
                    self.start_operation(&invocation, operation)?
                }
                Some(ReplyState::Replied(reply)) => Step::Reply(Reply::clone(reply)),
                Some(ReplyState::Parked(_) | ReplyState::Running) => return Ok(()),
                Some(_) => return refuse(Code::Conflict, "this number was already used for a request"),
            };
            self.apply_step(&invocation, step)
        });
        if let Err(fault) = result {
            self.send_unsynced(peer.client, &FromLeader::Failed { seq, fault });
        }
    }

    /// Continues an operation that returned [`Step::Pending`], unless its client has released it.
    pub(super) fn resume_operation(&mut self, invocation: &Invocation, result: Result<Step, Fault>) {
        let (client, seq) = (invocation.peer.client, invocation.seq);
        if matches!(self.clients.get_reply(client, seq), Some(ReplyState::Running)) {
            self.clients.remove_reply(client, seq);
            if let Err(fault) = result.and_then(|step| self.apply_step(invocation, step)) {
                self.send_unsynced(client, &FromLeader::Failed { seq, fault });
            }
            self.clients.remove_if_unused(client);
        }
    }

    /// Continues an operation with `callback` once `query` has succeeded.
    pub(super) fn continue_after<Q: TypedQuery>(
        &mut self,
        invocation: &Invocation,
        query: Q,
        callback: impl FnOnce(&mut Self, &Invocation, Q::Output) -> Result<Step, Fault> + 'static,
    ) -> Step {
        let invocation = invocation.clone();
        self.submit_query(query, move |machine, result| {
            let result = result.and_then(|output| callback(machine, &invocation, output));
            machine.resume_operation(&invocation, result);
        });
        Step::Pending
    }

    fn apply_step(&mut self, invocation: &Invocation, step: Step) -> Result<(), Fault> {
        let (client, seq) = (invocation.peer.client, invocation.seq);
        match step {
            Step::Reply(reply) => self.send_durable(client, &FromLeader::Replied { seq, reply }),
            Step::Stored(reply, tickets) => {
                self.output.record(Record::Replied { client, seq, reply: reply.clone() });
                self.clients.set_reply(client, seq, ReplyState::Replied(Box::new(reply.clone())));
                if tickets.is_empty() {
                    self.send_durable(client, &FromLeader::Replied { seq, reply });
                } else {
                    self.output.set_timer(Timer::Reply(client, seq), REEVALUATION_WAIT);
                    self.clients.delay_reply(client, seq, tickets.clone());
                    self.wait_for_requests(
                        tickets,
                        |open| open.is_stale,
                        move |machine, _| {
                            machine.send_delayed_reply(client, seq);
                        },
                    );
                }
            }
            Step::Park(condition) => match self.poll_condition(client, &condition)? {
                Some(reply) => self.send_durable(client, &FromLeader::Replied { seq, reply }),
                None => self.park(client, seq, invocation.principal.agent(), condition, None),
            },
            Step::Pending => _ = self.clients.set_reply(client, seq, ReplyState::Running),
        }
        Ok(())
    }

    pub(super) fn send_delayed_reply(&mut self, client: ClientId, seq: u64) {
        self.output.timers.cancel(Timer::Reply(client, seq));
        if let Some(tickets) = self.clients.take_delayed_reply(client, seq)
            && let Some(ReplyState::Replied(reply)) = self.clients.get_reply(client, seq)
        {
            let mut reply = Reply::clone(reply);
            if let Reply::Outcome(outcome) = &mut reply {
                outcome.also_settled =
                    tickets.iter().filter(|ticket| self.requests.get(**ticket).is_none()).count() as u64;
            }
            self.send_durable(client, &FromLeader::Replied { seq, reply });
        }
    }

    fn start_operation(&mut self, invocation: &Invocation, operation: Op) -> Result<Step, Fault> {
        let (peer, principal) = (&*invocation.peer, invocation.principal);
        Ok(match operation {
            Op::Status => self.continue_after(invocation, ReadStatus, |machine, invocation, server| {
                Ok(Step::Reply(Reply::Status(machine.build_status(invocation.principal, server))))
            }),
            Op::Context => {
                let context = self.policies.get_context(&self.agents, &self.get_asker(peer, principal)?)?;
                let query = LoadPolicy(Arc::clone(&context));
                self.continue_after(invocation, query, |_, _, _| Ok(Step::Reply(Reply::Context(context))))
            }
            // A process outside every agent is one of the person's own, and may be the scheduler of a run.
            Op::Agents => {
                Step::Reply(Reply::Agents(self.list_agents(principal.agent().map_or(Principal::Person, |_| principal))))
            }
            Op::History => Step::Reply(Reply::History(self.list_history(principal))),
            Op::Denials => Step::Reply(Reply::Denials(self.list_denials(principal))),

            Op::Answer(answer) => self.start_answer(invocation, answer)?,
            Op::PassUp(select) => Step::store(Reply::Outcome(self.pass_up(principal, &select)?)),
            Op::Open(tickets) => {
                self.mark_opened(&tickets);
                Step::DONE
            }
            Op::Preview { rules } => self.preview_rules(invocation, rules),
            Op::Overrule(ticket) => self.overrule_denial(ticket).map(|()| Step::store(Reply::Done))?,
            Op::Mode { agent, change } => {
                self.change_mode(invocation, self.resolve_asker(principal, &agent)?, change)?
            }
            Op::PreviewMode { agent, mode } => self.preview_mode(invocation, &agent, mode, None)?,
            Op::ApplyMode { agent, mode, previewed } => self.preview_mode(invocation, &agent, mode, Some(previewed))?,

            Op::Send { to, text, interrupt } => {
                self.send_message(invocation, &to, text, interrupt).map(|()| Step::store(Reply::Done))?
            }
            Op::Recv { wait: true, limit } => Step::Park(Condition::HasMessage(peer.get_address(principal), limit)),
            Op::Recv { wait: false, limit } => {
                let address = peer.get_address(principal);
                Step::Reply(Reply::Messages(self.messages.claim(&mut self.output, &address, peer.client, limit)))
            }
            Op::AwaitInterrupt => Step::Park(Condition::HasInterrupt(peer.get_address(principal))),
            Op::Received { numbers } => {
                self.messages.mark_read(&mut self.output, &peer.get_address(principal), &numbers);
                Step::DONE
            }

            Op::OpenRun { run, agents } => self.open_run(invocation, run, agents)?,
            Op::InheritBudgets { run, earlier_run } => self.inherit_budgets(run, earlier_run),
            Op::Resume { agent, schedule } => self.resume_agent(invocation, &agent, schedule)?,
            Op::Admit(agent) => self.admit_agent(peer, agent)?,
            Op::Attach(agent) => self.attach_runner(peer, agent)?,
            Op::Started { agent, pid, restarts } => self.record_start(peer, agent, pid, restarts)?,
            Op::Report { agent, report } => self.apply_report(principal, agent, report)?,
            Op::EnterWorktree { agent, dir } => self.enter_worktree(invocation, agent, dir)?,
            Op::AwaitBudget(agent) => self.await_budget(principal, agent)?,
            Op::AwaitStop(agent) => Step::Park(Condition::MustStop(agent)),
            Op::EndIfIdle { agent, .. }
                if self.agents.is_active(agent) && self.messages.has_unread(&Address::Agent(agent)) =>
            {
                return refuse(Code::Conflict, "the agent has an unread message");
            }
            Op::End { agent, exit } | Op::EndIfIdle { agent, exit } => self.report_end(invocation, agent, exit)?,
            Op::Stop { agent } => {
                let agent = self.resolve_agent(principal, &agent)?;
                if principal.agent().is_some_and(|own| own != agent) && !self.agents.is_visible(principal, Some(agent))
                {
                    return refuse(Code::NotPermitted, "an agent can stop only itself and agents below it");
                }
                self.stop_agent(agent);
                Step::Park(Condition::SubtreeEnded(agent))
            }
            Op::Wait { agent } => match self.resolve_agent(principal, &agent)? {
                agent if principal.agent() == Some(agent) => {
                    return refuse(Code::Invalid, "an agent cannot wait for itself");
                }
                agent => Step::Park(Condition::Ended(agent)),
            },
            Op::ReleaseLease(ticket) => {
                if self.leases.get(ticket).is_some_and(|lease| lease.client == peer.client && lease.is_held) {
                    self.release_lease(ticket);
                }
                Step::DONE
            }

            Op::Prune { before } => {
                self.output.effects.prunes.push((peer.client, invocation.seq, before));
                Step::Pending
            }
            Op::Shutdown => {
                self.output.effects.shut_down = true;
                Step::store(Reply::Done)
            }
        })
    }

    pub(super) fn get_own_run(&self, principal: Principal) -> Option<RunId> {
        Some(self.agents.find(principal.agent()?)?.record.run)
    }

    /// Returns the agent with this name or id. An agent can name only those of its own run.
    pub(super) fn resolve_agent(&self, principal: Principal, name: &str) -> Result<AgentId, Fault> {
        let run = principal.agent().map(|agent| self.agents.get(agent)).transpose()?.map(|entry| entry.record.run);
        Ok(self.agents.resolve_name(run, name)?.record.id)
    }

    fn build_status(&self, principal: Principal, server: ServerStatus) -> Status {
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: server.pid,
            started_at: self.started_at,
            caller: principal.agent().and_then(|agent| self.describe_agent(agent)),
            has_cost_limit: principal.agent().is_some_and(|agent| self.has_cost_limit(agent)),
            pending: self.requests.len() as u64,
            agents: self.agents.live_count() as u64,
            syncs: server.sync_count,
            problems: self.watchers.problems().clone(),
            secret_variables: server.secret_variables,
            watchers: self.watchers.count_people() as u64,
            is_auto: server.exits_when_idle,
            is_over_budget: self.is_over_budget(principal.agent()),
        }
    }

    /// Returns the reply if `condition` holds, and a fault if it never will.
    fn poll_condition(&mut self, client: ClientId, condition: &Condition) -> Result<Option<Reply>, Fault> {
        let done_if = |is_true: bool| is_true.then_some(Reply::Done);
        Ok(match *condition {
            Condition::HasSlot(agent) => done_if(self.get_active_agent(agent)?.slot.is_held),
            Condition::MustStop(agent) => done_if(!self.agents.get(agent)?.is_active()),
            Condition::Ended(agent) if self.agents.get(agent)?.is_live() => None,
            Condition::Ended(agent) => self.describe_agent(agent).map(Reply::Agent),
            Condition::SubtreeEnded(agent) => {
                done_if(self.agents.find(agent).is_none_or(|entry| entry.live_subtree_size == 0))
            }
            Condition::HasMessage(ref address, limit) => {
                let messages = self.messages.claim(&mut self.output, address, client, limit);
                (!messages.is_empty()).then_some(Reply::Messages(messages))
            }
            Condition::HasInterrupt(ref address) => done_if(self.messages.has_interrupt(address)),
            Condition::WithinBudget(agent, _) => {
                self.get_active_agent(agent)?;
                done_if(self.request_budget_if_exhausted(agent))
            }
        })
    }

    pub(super) fn park(
        &mut self,
        client: ClientId,
        seq: u64,
        caller: Option<AgentId>,
        condition: Condition,
        post: Option<QueuedPost>,
    ) {
        let caller = caller.and_then(|agent| self.agents.find(agent));
        let wait = caller.and_then(|caller| {
            let reason = match condition {
                Condition::Ended(other) => WaitReason::Agent(self.agents.find(other)?.asker.name.clone()),
                // A vendor's driver listens for messages all the time, busy or not.
                Condition::HasMessage(..) if !matches!(caller.record.spec.launch, Launch::Vendor { .. }) => {
                    WaitReason::Message
                }
                Condition::WithinBudget(..) => WaitReason::Budget,
                _ => return None,
            };
            Some((caller.record.id, reason))
        });
        self.clients.park(client, seq, Parked { condition, waiter: wait.as_ref().map(|(agent, _)| *agent), post });
        if let Some((agent, reason)) = wait {
            self.update_slot(agent, |slot| slot.waits.push((client, seq, reason)));
        }
    }

    pub(super) fn end_wait(&mut self, client: ClientId, seq: u64, waiter: Option<AgentId>) {
        if let Some(agent) = waiter {
            self.update_slot(agent, |slot| slot.waits.retain(|wait| (wait.0, wait.1) != (client, seq)));
        }
    }

    pub(super) fn wake_parked(&mut self, topic: &Topic) {
        for (client, seq) in self.clients.list_parked(topic) {
            let Some(ReplyState::Parked(parked)) = self.clients.get_reply(client, seq) else { continue };
            let frame = match self.poll_condition(client, &parked.condition.clone()) {
                Ok(None) => continue,
                Ok(Some(reply)) => FromLeader::Replied { seq, reply },
                Err(fault) => FromLeader::Failed { seq, fault },
            };
            let Some(ReplyState::Parked(parked)) = self.clients.remove_reply(client, seq) else { continue };
            match parked.post {
                Some(post) => self.resume_post(post),
                None => self.send_durable(client, &frame),
            }
            self.end_wait(client, seq, parked.waiter);
        }
    }

    pub(super) fn finish_pruning(&mut self, client: ClientId, seq: u64, result: Result<(u64, u64), String>) {
        let frame = match result {
            Ok((segments, bytes)) => FromLeader::Replied { seq, reply: Reply::Pruned { segments, bytes } },
            Err(message) => FromLeader::Failed { seq, fault: Fault::new(Code::Storage, message) },
        };
        self.clients.remove_reply(client, seq);
        self.send_unsynced(client, &frame);
        self.clients.remove_if_unused(client);
    }
}
