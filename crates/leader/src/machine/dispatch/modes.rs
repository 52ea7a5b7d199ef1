//! Showing, previewing and changing an agent's or a guest's mode.

use std::sync::Arc;

use askup_policy::Judge;
use askup_protocol::record::{Address, Asker, Request, Standing};
use askup_protocol::{Available, Code, Fault, Mode, ModeChange, ModePreview, ModeReport, Reply, Ruling, Ticket};

use super::evaluations::EvaluationResult;
use super::operations::{Invocation, Step};
use crate::machine::principal::Principal;
use crate::machine::query::{Evaluation, LoadPolicy, LoadedPolicy, PlanTransition};
use crate::machine::state::{AgentEntry, ModeOverride, get_address};
use crate::machine::{Machine, refuse};

pub(super) const BYPASS_NEEDS_OPT_IN: &str =
    "bypassPermissions needs --allow-bypass on `askup serve` or `askup run`, and must not be switched off";
pub(super) const BUBBLE_NEEDS_PARENT: &str = "bubble mode is only for an agent that has a parent";

impl Machine {
    /// Returns the agent with this name or id, or else the guest with this name.
    pub(super) fn resolve_asker(&self, principal: Principal, name: &str) -> Result<Arc<Asker>, Fault> {
        let agent = self.resolve_agent(principal, name).and_then(|agent| self.agents.get(agent));
        match (agent, self.guests.get(name)) {
            (Ok(entry), Some(guest)) if entry.record.ended_at.is_some_and(|ended_at| guest.last_seen_at > ended_at) => {
                Ok(Arc::clone(&guest.asker))
            }
            (Ok(entry), _) => Ok(Arc::clone(&entry.asker)),
            (Err(fault), Some(guest)) if fault.code == Code::NotFound => Ok(Arc::clone(&guest.asker)),
            (Err(fault), _) => Err(fault),
        }
    }

    /// Returns the mode as it is shown, which is `bubble` for a child that follows its parent.
    fn get_shown_mode(&self, asker: &Asker, judge: Option<&Judge>) -> Mode {
        let own = asker
            .agent
            .and_then(|agent| self.policies.get_own_mode(&self.agents, &self.agents.find(agent)?.record, None));
        own.filter(|mode| *mode == Mode::Bubble).or(judge.map(Judge::mode)).or(own).unwrap_or_default()
    }

    /// As [`Self::get_shown_mode`], from what is known of the agent's settings.
    pub(super) fn get_agent_mode(&self, entry: &AgentEntry) -> Mode {
        let (own, defaults) =
            (self.policies.get_own_mode(&self.agents, &entry.record, None), entry.defaults.as_deref());
        match (own, defaults) {
            (Some(Mode::Auto), Some(defaults)) if !defaults.available.auto => Mode::Default,
            (Some(Mode::BypassPermissions), Some(defaults)) if !defaults.available.bypass => Mode::Default,
            _ => own.or(defaults.map(|defaults| defaults.mode)).unwrap_or_default(),
        }
    }

    fn get_available_modes(&self, asker: &Asker, judge: Option<&Judge>, is_classifier_available: bool) -> Available {
        let Available { bypass, auto } = judge.map(Judge::available).unwrap_or_default();
        Available {
            bypass: bypass && self.policies.may_bypass(&self.agents, asker.run),
            auto: auto && is_classifier_available,
        }
    }

    pub(super) fn check_mode(
        &self,
        asker: &Asker,
        judge: Option<&Judge>,
        is_classifier_available: bool,
        mode: Mode,
    ) -> Result<(), Fault> {
        let available = self.get_available_modes(asker, judge, is_classifier_available);
        let message = match mode {
            Mode::BypassPermissions if !available.bypass => BYPASS_NEEDS_OPT_IN,
            Mode::Auto if !available.auto => "auto needs a classifier that is answering, and must not be switched off",
            Mode::Bubble if asker.agent.is_none_or(|agent| self.agents.ancestors(agent).next().is_none()) => {
                BUBBLE_NEEDS_PARENT
            }
            _ => return Ok(()),
        };
        refuse(Code::Invalid, message)
    }

    /// `judge` is the asker's under its present mode. Returns the requests that are evaluated again as a result.
    pub(super) fn set_mode(&mut self, asker: &Asker, judge: Option<&Judge>, mode: Mode) -> Vec<Ticket> {
        let address = get_address(asker);
        let (earlier, standing) = (self.get_shown_mode(asker, judge), self.policies.get_standing(&address));
        if earlier == mode && standing.mode.is_none_or(|chosen| chosen == mode) {
            return Vec::new();
        }
        let before_plan = if earlier == Mode::Plan { standing.before_plan } else { Some(earlier) };
        let standing =
            Standing { mode: Some(mode), before_plan: before_plan.filter(|_| mode == Mode::Plan), ..standing };
        self.policies.set_standing(&mut self.output, address, standing);
        asker.agent.inspect(|agent| self.announce_agent(*agent));
        self.reevaluate_changed_contexts()
    }

    pub(super) fn find_mode_after_call(&self, request: &Request, evaluation: &Evaluation) -> Option<Mode> {
        match evaluation.plan_transition? {
            PlanTransition::Enter => Some(Mode::Plan),
            PlanTransition::Exit => (self.get_shown_mode(&request.asker, evaluation.judge.as_deref()) == Mode::Plan)
                .then(|| self.policies.get_standing(&get_address(&request.asker)).before_plan.unwrap_or_default()),
        }
    }

    fn build_mode_report(&self, asker: &Asker, loaded: &LoadedPolicy) -> Reply {
        let judge = Some(&*loaded.judge);
        Reply::Mode(ModeReport {
            mode: self.get_shown_mode(asker, judge),
            available: self.get_available_modes(asker, judge, loaded.is_classifier_available),
            set_aside: loaded.judge.set_aside().iter().map(ToString::to_string).collect(),
        })
    }

    pub(super) fn change_mode(
        &mut self,
        invocation: &Invocation,
        asker: Arc<Asker>,
        change: Option<ModeChange>,
    ) -> Result<Step, Fault> {
        let context = self.policies.get_context(&self.agents, &asker)?;
        Ok(self.continue_after(invocation, LoadPolicy(Arc::clone(&context)), move |machine, invocation, current| {
            let (judge, is_classifier_available) = (Some(&*current.judge), current.is_classifier_available);
            let mode = match change {
                None => return Ok(Step::Reply(machine.build_mode_report(&asker, &current))),
                Some(ModeChange::To(mode)) => mode,
                Some(ModeChange::Next) => {
                    let available = machine.get_available_modes(&asker, judge, is_classifier_available);
                    machine.get_shown_mode(&asker, judge).next(available)
                }
            };
            machine.check_mode(&asker, judge, is_classifier_available, mode)?;
            let next_context =
                machine.policies.build_context(&machine.agents, &asker, Some((&get_address(&asker), mode)))?;
            Ok(machine.continue_after(invocation, LoadPolicy(next_context), move |machine, invocation, next| {
                if !machine.has_context(&asker, &context) {
                    return machine.change_mode(invocation, asker, change);
                }
                let tickets = machine.set_mode(&asker, Some(&current.judge), mode);
                Ok(Step::Stored(machine.build_mode_report(&asker, &next), tickets))
            }))
        }))
    }

    /// Replies with what `mode` would settle or, given the `previewed` tickets, sets it if it allows no other request.
    pub(super) fn preview_mode(
        &mut self,
        invocation: &Invocation,
        name: &str,
        mode: Mode,
        previewed: Option<Vec<Ticket>>,
    ) -> Result<Step, Fault> {
        let (asker, invocation) = (self.resolve_asker(invocation.principal, name)?, invocation.clone());
        let address = get_address(&asker);
        let mode_override: ModeOverride<'_> = Some((&address, mode));
        let tickets = self.requests.list_tickets(|other| match (asker.agent, other.agent) {
            (Some(agent), Some(other)) => self.agents.lineage(other).any(|entry| entry.record.id == agent),
            _ => get_address(other) == address,
        });
        self.evaluate_hypothetically(
            tickets,
            |machine, query| {
                if let Ok(context) =
                    machine.policies.build_context(&machine.agents, &query.request.asker, mode_override)
                {
                    query.context = context;
                }
            },
            move |machine, results| {
                let step = machine.build_mode_preview(results).and_then(|preview| match previewed {
                    None => Ok(Step::Reply(Reply::ModePreview(preview))),
                    Some(mut previewed) => {
                        previewed.sort_unstable();
                        match preview.allowed.iter().find(|ticket| previewed.binary_search(ticket).is_err()) {
                            Some(ticket) => {
                                refuse(Code::Conflict, format!("{mode} would allow {ticket}, which was not previewed"))
                            }
                            None => machine.change_mode(&invocation, asker, Some(ModeChange::To(mode))),
                        }
                    }
                });
                machine.resume_operation(&invocation, step);
            },
        );
        Ok(Step::Pending)
    }

    fn build_mode_preview(&self, results: Vec<(Ticket, EvaluationResult)>) -> Result<ModePreview, Fault> {
        let mut preview = ModePreview::default();
        for (ticket, result) in results {
            let (verdict, Some(open)) = (&result?.verdict, self.requests.get(ticket).filter(|open| open.is_shown))
            else {
                continue;
            };
            match verdict.ruling {
                Ruling::Deny => preview.denied.push(ticket),
                _ if open.hook_objection.is_some() || verdict == open.verdict() => {}
                Ruling::Allow => preview.allowed.push(ticket),
                Ruling::Ask => preview.allowed.extend(verdict.to_classifier.then_some(ticket)),
            }
        }
        Ok(preview)
    }

    /// A guest is only a name, so another day's program of that name must not find itself in this one's mode.
    pub(super) fn expire_guest(&mut self, name: String) {
        let is_connected =
            self.connections.peers().any(|peer| peer.principal.agent().is_none() && peer.guest.name == name);
        let address = Address::Guest(name);
        if is_connected || self.requests.iter_tickets_of(&address).next().is_some() {
            self.policies.renew_standing(&mut self.output, address);
        } else {
            self.policies.set_standing(&mut self.output, address, Standing::default());
        }
    }
}
