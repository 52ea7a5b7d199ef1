//! The commands of the worker side.

mod exec;
mod single;
mod worker;

use askup_client::{Behavior, Builder, Decider, Decision, Input, Mode, Worker};
pub use exec::Exec;
use serde::Serialize;
pub use single::Ask;
pub use worker::{Lines, reader_is_gone};

/// Who is asking, for a caller that askup did not launch. A launched agent is known by its process instead.
#[derive(clap::Args)]
struct Guest {
    /// The name that approvers see [default: $ASKUP_AGENT, or the directory's name]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Let hooks and the classifier go first, in turn, before anyone is shown a request
    #[arg(long)]
    coordinator: bool,
    /// Ask nobody: deny what rules and hooks leave open
    #[arg(long)]
    headless: bool,
}

impl Guest {
    fn builder(self) -> Builder {
        let builder = Worker::builder().coordinator(self.coordinator).headless(self.headless);
        self.agent.into_iter().fold(builder, Builder::name)
    }
}

/// A decision as JSON.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct DecisionLine<'a, Id> {
    id: Id,
    behavior: Behavior,
    by: Decider,
    reason: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    updated_input: Option<&'a Input>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stop: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<Mode>,
    /// The call holds a `[concurrency]` slot.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    lease: bool,
}

impl<'a, Id> DecisionLine<'a, Id> {
    fn new(id: Id, decision: &'a Decision) -> Self {
        let Decision { behavior, by, stop, mode, .. } = *decision;
        let (updated_input, message) = (decision.updated_input.as_ref(), decision.message.as_deref());
        Self {
            id,
            behavior,
            by,
            reason: &decision.reason,
            updated_input,
            message,
            stop,
            mode,
            lease: decision.lease.is_some(),
        }
    }
}

/// A request that was not taken, as JSON.
#[derive(Serialize)]
struct ErrorLine<Id> {
    id: Id,
    error: String,
}
