//! The dispatcher: routes each input to the components, and holds no state of its own.

mod answers;
mod budgets;
mod connections;
mod deciders;
mod denials;
mod edits;
mod evaluations;
mod hook_approvals;
mod leases;
mod lifecycle;
mod messages;
mod modes;
mod operations;
mod posts;
mod recovery;
mod requests;
mod routing;
mod rules;
mod spawn;
mod views;

use std::cell::RefCell;
use std::rc::Rc;

use askup_protocol::{Code, Fault};

pub use self::recovery::Options;
use super::query::{QUERY_TIMEOUT, TypedQuery};
use super::state::Timer;
use super::{Callback, Input, Machine};

impl Machine {
    pub(super) fn dispatch_input(&mut self, input: Input) {
        match input {
            Input::Connected { conn, side, pid } => self.handle_connect(conn, side, pid),
            Input::Received(conn, message) => self.handle_frame(conn, message),
            Input::Disconnected(conn) => self.handle_disconnect(conn),
            Input::QueryCompleted(id, result) => {
                if let Some(callback) = self.queries.complete(id) {
                    callback(self, result);
                }
            }
            Input::JobCompleted(id, finding) => {
                if let Some(callback) = self.jobs.complete(id) {
                    callback(self, (id, *finding));
                }
            }
            Input::SettingsChanged => self.handle_settings_change(),
            Input::Problems(problems) => self.watchers.set_problems(&mut self.output, problems),
            Input::ProcessExited(process) => self.release_leases(|lease| lease.process == Some(process)),
            Input::Pruned { client, seq, result } => self.finish_pruning(client, seq, result),
            Input::Tick => {}
        }
    }

    pub(super) fn fire_timers(&mut self) {
        while let Some(timer) = self.output.timers.pop_due(self.output.now) {
            match timer {
                Timer::RequestDeadline(ticket) => self.deny_at_deadline(ticket),
                Timer::Escalation(ticket) => self.escalate_after_timeout(ticket),
                Timer::Reconnect(client) => self.withdraw_after_timeout(client),
                Timer::ForgetClient(client) => self.release_replies(client, "its worker is gone", |_, _| true),
                Timer::CheckOwner(agent) => self.check_owner(agent),
                Timer::SessionEnd(session) => self.end_guest_session(session),
                Timer::GuestExpiry(name) => self.expire_guest(name),
                Timer::AnnounceAgent(agent) => self.announce_agent(agent),
                Timer::Reply(client, seq) => self.send_delayed_reply(client, seq),
            }
        }
        while let Some(callback) = self.queries.pop_expired(self.output.now) {
            let message = format!("the file system or the process table did not answer within {QUERY_TIMEOUT:?}");
            callback(self, Err(Fault::new(Code::Limit, message)));
        }
        self.run_ready_callbacks();
    }

    fn submit_query<Q: TypedQuery>(
        &mut self,
        query: Q,
        callback: impl FnOnce(&mut Self, Result<Q::Output, Fault>) + 'static,
    ) {
        self.queries.submit(self.output.now, query, callback);
    }

    /// Runs `callback` once the current change is complete.
    fn defer(&mut self, callback: impl FnOnce(&mut Self) + 'static) {
        self.ready_callbacks.push_back(Box::new(|machine, ()| callback(machine)));
    }
}

/// Collects the results of concurrent work, and runs a callback with all of them.
struct Join<T>(Rc<RefCell<JoinState<T>>>);

struct JoinState<T> {
    results: Vec<T>,
    remaining_count: usize,
    callback: Option<Callback<Vec<T>>>,
}

impl<T: 'static> Join<T> {
    /// `callback` runs once [`Self::complete`] has been called `count` times.
    fn new(machine: &mut Machine, count: usize, callback: impl FnOnce(&mut Machine, Vec<T>) + 'static) -> Self {
        let state = JoinState { results: Vec::new(), remaining_count: count + 1, callback: Some(Box::new(callback)) };
        let join = Self(Rc::new(RefCell::new(state)));
        join.share().complete(machine, []);
        join
    }

    fn share(&self) -> Self {
        Self(Rc::clone(&self.0))
    }

    fn complete(self, machine: &mut Machine, results: impl IntoIterator<Item = T>) {
        let mut state = self.0.borrow_mut();
        state.results.extend(results);
        state.remaining_count -= 1;
        if state.remaining_count == 0
            && let Some(callback) = state.callback.take()
        {
            let results = std::mem::take(&mut state.results);
            machine.defer(|machine| callback(machine, results));
        }
    }
}
