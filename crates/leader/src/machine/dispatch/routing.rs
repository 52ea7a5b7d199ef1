//! Which ancestor holds a request, and how it moves up the tree.

use askup_protocol::record::{Record, Route};
use askup_protocol::{AgentId, Ticket};

use crate::machine::Machine;
use crate::machine::query::Evaluation;
use crate::machine::state::Timer;

impl Machine {
    /// Returns whether `granter` may allow the call. A spawned agent's grant counts only as far as its spawner's does.
    pub(super) fn is_covered_by_grant(&self, granter: AgentId, evaluation: &Evaluation) -> bool {
        self.agents.find(granter).is_some_and(|entry| {
            let spawner = entry.record.parent.filter(|_| entry.record.spawned);
            entry.is_active()
                && evaluation.covering_grants.contains(&granter)
                && spawner.is_none_or(|spawner| self.is_covered_by_grant(spawner, evaluation))
        })
    }

    /// Shows a request, held by the nearest ancestor of `below` whose grant covers it, or else by the person.
    pub(super) fn route_request(&mut self, ticket: Ticket, below: Option<AgentId>, cause: Option<String>) {
        let Some(open) = self.requests.get(ticket) else { return };
        let (agent, is_new) = (open.request.asker.agent, !open.is_shown);
        let start = below.or(agent).filter(|_| !open.is_person_only());
        let mut ancestors = start.into_iter().flat_map(|agent| self.agents.ancestors(agent));
        let holder = ancestors.find(|ancestor| self.is_covered_by_grant(*ancestor, &open.evaluation));
        drop(ancestors);
        let destination = match holder.and_then(|holder| self.agents.find(holder)) {
            Some(holder) => format!("held by {}", holder.asker.name),
            None => "waiting for the person".into(),
        };
        let reason = if let Some(cause) = &cause { format!("{cause}; {destination}") } else { destination };
        if let Some(open) = self.requests.get_mut(ticket) {
            (open.holder, open.is_shown) = (holder, true);
            open.notes.extend(cause);
        }
        if let Some(agent) = agent {
            if is_new {
                self.agents.update_tally(&mut self.output, agent, |tally| tally.forwarded += 1);
            }
            self.schedule_announcement(agent);
        }
        self.record_route(ticket, reason);
        match holder {
            Some(_) => self.output.set_timer(Timer::Escalation(ticket), self.timeouts.escalation_timeout),
            None if is_new => {}
            None => _ = self.output.timers.cancel(Timer::Escalation(ticket)),
        }
        self.publish_request(ticket);
    }

    pub(super) fn record_route(&mut self, ticket: Ticket, reason: String) {
        let Some(open) = self.requests.get(ticket) else { return };
        let holder = open.holder.and_then(|holder| Some((holder, self.agents.find(holder)?.asker.name.clone())));
        let route = Route { ticket, at: self.output.now, holder, opened: open.is_opened, why: reason };
        self.output.record(Record::Routed(route));
    }

    /// Moves a request above its holder. `cause` completes a sentence that starts with the holder's name.
    pub(super) fn escalate_request(&mut self, ticket: Ticket, cause: &str) {
        if let Some(holder) = self.requests.get(ticket).and_then(|open| self.agents.find(open.holder?)) {
            self.route_request(ticket, Some(holder.record.id), Some(format!("{} {cause}", holder.asker.name)));
        }
    }

    pub(super) fn escalate_after_timeout(&mut self, ticket: Ticket) {
        self.escalate_request(ticket, &format!("was silent for {:?}", self.timeouts.escalation_timeout));
    }
}
