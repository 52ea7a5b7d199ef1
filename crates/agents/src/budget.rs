//! Enforces budgets where the leader cannot. The leader holds back the calls of an agent whose budget is exhausted, but a
//! model can also spend tokens on replies that ask for nothing, such as polling a running command. A vendor that reports
//! its next model request is held there, and any other is interrupted.

use std::future::pending;
use std::mem;

use askup_client::{Usage, Worker};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, OptionFuture};
use serde_json::Value;

use crate::session::{Phase, Session};
use crate::{Error, Supervisor};

pub struct BudgetGate<'a, S> {
    worker: &'a Worker,
    supervisor: &'a S,
    held_messages: Vec<Value>,
    /// The pending [`Supervisor::wait_for_budget`] for `held_messages`.
    release: Option<LocalBoxFuture<'a, Result<(), String>>>,
    /// The pending query of whether a budget is exhausted. It asks nobody, since the reply may be the last.
    query: Option<LocalBoxFuture<'a, bool>>,
    /// The session's usage when the latest query started.
    queried_usage: Option<Usage>,
    /// The value of [`Session::reply_count`] at the first query since the budget was last known to hold.
    queried_reply_count: u64,
    is_exhausted: bool,
}

impl<'a, S: Supervisor> BudgetGate<'a, S> {
    pub fn new(worker: &'a Worker, supervisor: &'a S) -> Self {
        Self {
            worker,
            supervisor,
            held_messages: Vec::new(),
            release: None,
            query: None,
            queried_usage: None,
            queried_reply_count: 0,
            is_exhausted: false,
        }
    }

    /// Holds `message` until [`BudgetGate::wait_for_release`] returns it.
    pub fn hold_message(&mut self, message: Value) {
        self.held_messages.push(message);
        self.release = Some(self.supervisor.wait_for_budget().boxed_local());
    }

    /// Discards what is known of the budgets, since the leader has let the agent go on.
    pub fn reset(&mut self) {
        (self.query, self.is_exhausted) = (None, false);
    }

    /// Returns whether the model is getting another reply under an exhausted budget, so that its turn must be interrupted.
    pub fn is_overrun(&mut self, session: &Session) -> bool {
        let has_new_usage = mem::replace(&mut self.queried_usage, session.usage) != session.usage;
        if session.phase != Phase::Working || session.is_interrupting {
            self.reset();
        } else if has_new_usage && !self.is_exhausted {
            self.queried_reply_count = session.reply_count;
            self.query =
                Some(self.worker.status().map(|status| status.is_ok_and(|status| status.is_over_budget)).boxed_local());
        }
        self.is_exhausted && (session.is_continuing || session.reply_count > self.queried_reply_count)
    }

    /// Completes with the held messages once they can be sent, or with none after a query. It is cancel-safe, and
    /// releases nothing while `is_usage_pending`.
    pub async fn wait_for_release(&mut self, is_usage_pending: bool) -> Result<Vec<Value>, Error> {
        tokio::select! {
            Some(result) = OptionFuture::from(self.release.as_mut()), if !is_usage_pending => {
                self.release = None;
                self.reset();
                result.map(|()| mem::take(&mut self.held_messages)).map_err(Error::Budget)
            }
            Some(is_exhausted) = OptionFuture::from(self.query.as_mut()) => {
                (self.query, self.is_exhausted) = (None, is_exhausted);
                Ok(Vec::new())
            }
            else => pending().await,
        }
    }

    pub fn has_held_messages(&self) -> bool {
        !self.held_messages.is_empty()
    }
}
