//! The interface by which the owner of an agent's process observes and gates it.

use std::any::Any;

use askup_client::{AgentEvent, Call, Decision};

/// A resource that an allowed call holds. It is dropped when the call ends.
pub type CallGuard = Box<dyn Any>;

/// The caller's side of [`drive`](crate::drive). Any of its futures may be dropped before it completes.
#[expect(async_fn_in_trait, reason = "the driver runs on one thread, so the futures need not be `Send`")]
pub trait Supervisor {
    fn record_event(&self, event: AgentEvent);

    /// Runs before each turn starts, and before model replies that no call gates. An error ends the agent with [`Error::Budget`](crate::Error::Budget). Within a turn
    /// the leader enforces budgets: the usage of a reply is recorded before its calls are posted.
    async fn wait_for_budget(&self) -> Result<(), String> {
        Ok(())
    }

    /// Runs after `call` is allowed and before the vendor is told. An error denies the call with that message.
    async fn prepare_call(&self, _call: &Call, _decision: &Decision) -> Result<Option<CallGuard>, String> {
        Ok(None)
    }

    /// Runs when the model is idle, its mailbox is empty and it has no live child. `Some(text)` starts another turn, and
    /// `None` ends the agent. If a message arrives first, this is dropped, and called again after that turn.
    async fn wait_while_idle(&self, _answer: &str) -> Option<String> {
        None
    }
}

/// A closure is a supervisor that only observes.
impl<F: Fn(AgentEvent)> Supervisor for F {
    fn record_event(&self, event: AgentEvent) {
        self(event);
    }
}
