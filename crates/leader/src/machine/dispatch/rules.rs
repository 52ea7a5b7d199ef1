//! Saving the rules that answers and hooks teach, and previewing them.

use std::path::PathBuf;
use std::sync::Arc;

use askup_protocol::record::{Asker, Session};
use askup_protocol::{Context, Destination, Fault, Reply, Role, Ticket, Update};

use super::operations::{Invocation, Step};
use crate::machine::Machine;
use crate::machine::query::{SaveSettings, Validate};

/// An update, with the session and the project that it is for.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct RuleUpdate {
    pub session: Session,
    /// The directory whose project's settings judge the asker.
    pub dir: PathBuf,
    pub update: Update,
}

impl RuleUpdate {
    pub fn new(asker: &Asker, context: &Context, update: Update) -> Self {
        let outermost = context.levels.iter().rfind(|level| level.role == Role::Judge);
        let session = asker.run.map_or_else(|| Session::Guests(asker.dir.clone()), Session::Run);
        Self { session, dir: outermost.map_or(&asker.dir, |level| &level.scope.dir).clone(), update }
    }

    pub fn added_rules(&self) -> &[String] {
        if let Update::AddRules { rules, .. } = &self.update { rules } else { &[] }
    }

    fn writes_file(&self) -> bool {
        match self.update {
            Update::AddRules { to, .. } | Update::AddDirectories { to, .. } | Update::RemoveRules { from: to, .. } => {
                to != Destination::Session
            }
            Update::SetMode(_) => false,
        }
    }
}

impl Machine {
    /// Validates all `updates` and writes those for files, all or none. Those for sessions are for `callback` to apply.
    pub(super) fn save_updates(
        &mut self,
        updates: Vec<RuleUpdate>,
        callback: impl FnOnce(&mut Self, Result<Vec<RuleUpdate>, Fault>) + 'static,
    ) {
        let query = SaveSettings(updates.iter().map(|update| (update.dir.clone(), update.update.clone())).collect());
        self.submit_query(query, |machine, result| {
            if updates.iter().any(RuleUpdate::writes_file) {
                machine.handle_settings_change();
            }
            callback(machine, result.map(|()| updates));
        });
    }

    pub(super) fn apply_session_updates(&mut self, updates: &[RuleUpdate]) {
        let mut has_changed = false;
        for RuleUpdate { session, dir, update } in updates {
            // A run that finished meanwhile takes no more rules.
            if !matches!(session, Session::Run(run) if !self.agents.is_run_live(*run)) {
                has_changed |= self.policies.update_session(&mut self.output, session, dir, update);
            }
        }
        if has_changed {
            self.reevaluate_changed_contexts();
        }
    }

    pub(super) fn end_guest_session(&mut self, session: Session) {
        self.policies.end_session(&mut self.output, session);
        self.reevaluate_changed_contexts();
    }

    /// Replies with the pending requests that these allow rules would settle.
    pub(super) fn preview_rules(&mut self, invocation: &Invocation, rules: Vec<String>) -> Step {
        let rules: Arc<[String]> = rules.into();
        let validate = Validate { allow_rules: Arc::clone(&rules), ..Validate::default() };
        self.continue_after(invocation, validate, move |machine, invocation, ()| {
            let candidates = machine.requests.iter().filter(|open| open.is_shown && !open.is_person_only());
            let (tickets, invocation) = (candidates.map(|open| open.request.ticket).collect(), invocation.clone());
            machine.evaluate_hypothetically(
                tickets,
                |_, query| query.trial_rules = Some(Arc::clone(&rules)),
                move |machine, mut results| {
                    results.retain(|(_, result)| result.as_ref().is_ok_and(|found| found.is_allowed_by_trial_rules));
                    let tickets: Vec<Ticket> = results.into_iter().map(|(ticket, _)| ticket).collect();
                    machine.resume_operation(&invocation, Ok(Step::Reply(Reply::Tickets(tickets))));
                },
            );
            Ok(Step::Pending)
        })
    }
}
