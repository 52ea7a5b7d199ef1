//! Building a machine from the mailbox's live records.

use std::collections::BTreeMap;
use std::sync::Arc;

use askup_protocol::record::{BudgetScope, LeaderOptions, Record, Request, Route};
use askup_protocol::{Code, Context, Digest, Fault, Ticket, Timestamp};

use super::evaluations::create_unevaluated;
use crate::machine::state::{OpenRequest, ReplyState, Timer};
use crate::machine::{Machine, Timeouts};

/// Where a leader's own rules and mode come from.
#[derive(Clone, Debug)]
pub enum Options {
    Given(Arc<LeaderOptions>),
    /// Those of the last leader if it left work behind, so that its deny rules go on binding that work; else none.
    Inherited,
}

impl Machine {
    /// `live` is the mailbox's live records, in the order of their keys. The requests among them are evaluated again,
    /// since the settings may have changed while no leader ran.
    pub fn recover(options: Options, timeouts: Timeouts, live: Vec<Record>, now: Timestamp) -> Self {
        let mut machine = Self { timeouts, started_at: now, ..Self::default() };
        machine.output.now = now;
        let mut requests: Vec<(Arc<Request>, Arc<Context>)> = Vec::new();
        let mut routes: BTreeMap<Ticket, Route> = BTreeMap::new();
        for record in live {
            match record {
                Record::Posted { request, context, .. } => requests.push((request, context)),
                Record::Routed(route) => drop(routes.insert(route.ticket, route)),
                record => machine.restore_record(record),
            }
        }
        match options {
            Options::Given(options) => machine.policies.set_options(options),
            Options::Inherited if machine.agents.live_count() > 0 || !requests.is_empty() => {}
            Options::Inherited => machine.policies.set_options(Arc::default()),
        }
        machine.output.record(Record::Started { at: now, options: Arc::clone(machine.options()) });

        for run in machine.agents.list_runs() {
            if let Some(record) = machine.agents.get_run(run).filter(|_| !machine.agents.is_run_live(run)).cloned() {
                machine.agents.unlist_earlier_runs(&record.spec);
                machine.agents.list_as_finished(run);
            }
        }
        for (request, context) in requests {
            let route = routes.remove(&request.ticket);
            machine.reopen_request(request, context, route);
        }
        machine.start_reevaluation(machine.requests.list_tickets(|_| true));
        let listed = machine.agents.iter().filter(|entry| machine.agents.is_run_listed(entry.record.run));
        machine.refresh_defaults(listed.map(|entry| entry.record.id).collect());
        machine.clients.list_ids().into_iter().for_each(|client| machine.await_reconnection(client));
        machine.fire_timers();
        machine
    }

    fn restore_record(&mut self, record: Record) {
        let output = &mut self.output;
        match record {
            Record::Started { options, .. } => self.policies.set_options(options),
            Record::Reserved { below } => output.skip_ids_below(below),
            Record::Run(run) => {
                self.budgets.declare(BudgetScope::Run(run.id), run.spec.budget);
                self.agents.restore_run(run);
            }
            Record::Agent(agent) => {
                if !agent.state.has_ended() {
                    self.clients.add_owned_agent(agent.owner, agent.id);
                }
                self.budgets.declare(BudgetScope::Agent(agent.id), agent.spec.budget);
                self.agents.restore_agent(Arc::unwrap_or_clone(agent), None);
            }
            Record::Tallied { agent, tally } => self.agents.restore_tally(agent, tally),
            Record::Progress { agent, progress, earlier_usage } => {
                self.agents.restore_progress(agent, progress, earlier_usage)
            }
            Record::Budget { scope, status } => self.budgets.restore(scope, status),
            Record::Lease(lease) => {
                if lease.process.is_none() {
                    output.set_timer(Timer::Reconnect(lease.client), self.timeouts.reconnect_timeout);
                }
                self.leases.restore(output, lease);
            }
            Record::Standing { of, standing, at } => self.policies.restore_standing(output, of, standing, at),
            Record::SessionRules { of, layer, at } => self.policies.restore_session(output, of, layer, at),
            Record::Sent { to, message } => self.messages.restore(to, message),
            Record::Claimed { to, number, client } => {
                output.set_timer(Timer::Reconnect(client), self.timeouts.reconnect_timeout);
                self.messages.restore_claim(to, number, client);
            }
            Record::Denial(denial) => self.denials.restore(denial),
            Record::Decided { client, seq, digest, decision, ticket, .. } => {
                self.history.insert_outcome(ticket, Some(&decision));
                self.clients.set_reply(client, seq, ReplyState::Decided(digest, decision));
            }
            Record::Replied { client, seq, reply } => {
                _ = self.clients.set_reply(client, seq, ReplyState::Replied(Box::new(reply)))
            }
            Record::Posted { .. }
            | Record::Routed(_)
            | Record::Noted { .. }
            | Record::Withdrawn { .. }
            | Record::Delivered(_)
            | Record::Dropped(_) => {}
        }
    }

    fn reopen_request(&mut self, request: Arc<Request>, context: Arc<Context>, route: Option<Route>) {
        if request.asker.agent.is_none() {
            self.guests.insert(&request.asker, true, request.posted_at);
        }
        self.find_budget_scope(&request).inspect(|scope| _ = self.budgets.set_has_request(*scope, true));
        let fault = Fault::new(Code::Limit, "the leader has restarted, and is evaluating the call again");
        let evaluation = create_unevaluated(context, Digest::of(&request.call), fault);
        let mut open = OpenRequest::new(request, evaluation);
        if let Some(Route { ticket, holder, opened, .. }) = route {
            (open.is_shown, open.holder, open.is_opened) = (true, holder.map(|(holder, _)| holder), opened);
            if open.holder.is_some() {
                self.output.set_timer(Timer::Escalation(ticket), self.timeouts.escalation_timeout);
            }
        }
        self.open_request(open);
    }
}
