//! Recent denials, and the person's power to overrule one.

use std::sync::Arc;

use askup_classifier::Refusal;
use askup_policy::Cause;
use askup_protocol::record::{Asker, Request, Standing};
use askup_protocol::{Decider, Decision, Denial, Event, Fault, Mode, Ticket};

use super::budgets::LEADER_CLIENT;
use super::deciders::CLASSIFIER_UNAVAILABLE;
use crate::machine::Machine;
use crate::machine::principal::Principal;
use crate::machine::state::{Denials, get_address};

/// How many of a run's refusals the classifier is shown.
const MAX_REFUSALS_SHOWN: usize = 20;

impl Machine {
    pub(super) fn track_denial(&mut self, request: &Request, decision: &Decision, cause: &Cause) {
        if decision.is_allow() {
            if self.policies.has_standings() {
                let address = get_address(&request.asker);
                let standing = Standing { denials_in_a_row: 0, ..self.policies.get_standing(&address) };
                self.policies.set_standing(&mut self.output, address, standing);
            }
            return;
        }
        let lacked_person = *cause == Cause::Mode(Mode::DontAsk) || request.asker.headless && cause.rule().is_none();
        if decision.by == Decider::Policy && (!lacked_person || decision.stop) || request.client == LEADER_CLIENT {
            return;
        }
        let Asker { name, agent, run, .. } = &*request.asker;
        let denial = Arc::new(Denial {
            ticket: request.ticket,
            agent: name.clone(),
            agent_id: *agent,
            run: *run,
            call: request.call.clone(),
            by: decision.by,
            reason: decision.reason.clone(),
            at: self.output.now,
            overruled: false,
        });
        if matches!(decision.by, Decider::Policy | Decider::Hook | Decider::Classifier) {
            self.announce(*agent, Event::Denied(Arc::clone(&denial)));
        }
        self.denials.insert(&mut self.output, denial);
    }

    pub(super) fn list_denials(&self, principal: Principal) -> Vec<Arc<Denial>> {
        let visible = self.denials.iter_all().filter(|denial| self.agents.is_visible(principal, denial.agent_id));
        let mut denials: Vec<Arc<Denial>> = visible.cloned().collect();
        denials.sort_by_key(|denial| (denial.at, denial.ticket));
        denials
    }

    pub(super) fn overrule_denial(&mut self, ticket: Ticket) -> Result<(), Fault> {
        if let Some(denial) = self.denials.overrule(&mut self.output, ticket)? {
            let (tool, input) = (&denial.call.tool, askup_text::truncate(denial.call.input.as_str(), 2000));
            let text = format!(
                "The person has approved a call that was denied. You may retry it once, unchanged: {tool} {input}"
            );
            // An agent that cannot be told may still retry by itself.
            drop(self.deliver_message(Denials::get_address(&denial), "askup".into(), text, false));
        }
        Ok(())
    }

    /// Returns what the person and the classifier have lately refused in the asker's run, oldest first.
    pub(super) fn list_related_refusals(&self, asker: &Asker) -> Vec<Refusal> {
        let is_related = |denial: &&Arc<Denial>| {
            denial.run == asker.run
                && (asker.run.is_some() || denial.call.cwd.starts_with(&asker.dir))
                && matches!(denial.by, Decider::Person | Decider::Classifier)
                && !denial.reason.starts_with(CLASSIFIER_UNAVAILABLE)
        };
        let to_refusal = |denial: &Arc<Denial>| Refusal {
            tool: denial.call.tool.clone(),
            input: denial.call.input.clone(),
            by_person: denial.by == Decider::Person,
        };
        let latest = self.denials.iter_recent().rev().filter(is_related).take(MAX_REFUSALS_SHOWN);
        let mut refusals: Vec<Refusal> = latest.map(to_refusal).collect();
        refusals.reverse();
        refusals
    }
}
