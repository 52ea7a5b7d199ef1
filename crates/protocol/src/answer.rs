use std::fmt;

use askup_terms::{Destination, Input, Mode};
use serde::{Deserialize, Serialize};

use crate::{Behavior, Decider, Digest, Ticket};

/// One response to one or many requests. It is one transaction: after a crash, all of it happened or none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub select: Selector,
    pub response: Response,
}

/// Which requests an answer is for. An interactive front end always names the tickets that were on screen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selector {
    Tickets(Vec<Ticket>),
    /// Tickets, each only if it stands for the call with that digest.
    Shown(Vec<(Ticket, Digest)>),
    /// A group, by its id or an unambiguous start of it.
    Group(String),
    /// All requests of the agents with this name.
    Agent(String),
    /// All that the caller can see.
    All,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Response {
    pub behavior: Behavior,
    /// Allow this input instead. It is checked against the deny rules again.
    pub input: Option<Input>,
    /// Words for the agent.
    pub message: Option<String>,
    /// With a deny: also stop the agent and all below it.
    pub stop: bool,
    /// "Always": save rules with the answer's behaviour. Only a person can.
    pub teach: Option<Teach>,
    /// Also set the mode of each agent that asked, as when leaving `plan`. Only a person can.
    pub mode: Option<Mode>,
    /// The front end, for the log: "the command line", "Telegram user 12".
    pub via: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Teach {
    /// The rules to save. `None` takes each request's suggestions.
    pub rules: Option<Vec<String>>,
    pub to: Destination,
}

impl Response {
    pub fn new(behavior: Behavior) -> Self {
        Self { behavior, input: None, message: None, stop: false, teach: None, mode: None, via: None }
    }

    pub fn allow() -> Self {
        Self::new(Behavior::Allow)
    }

    pub fn deny() -> Self {
        Self::new(Behavior::Deny)
    }

    #[must_use]
    pub fn with_message(self, message: impl Into<String>) -> Self {
        Self { message: Some(message.into()), ..self }
    }

    #[must_use]
    pub fn with_input(self, input: Input) -> Self {
        Self { input: Some(input), ..self }
    }

    #[must_use]
    pub fn via(self, front_end: impl Into<String>) -> Self {
        Self { via: Some(front_end.into()), ..self }
    }
}

/// What became of an answer. It is sent only once the decisions are on disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// The requests that this answer decided.
    pub won: Vec<Ticket>,
    /// The requests that it did not, and why.
    pub lost: Vec<(Ticket, Loss)>,
    /// The rules that it saved.
    pub saved: Vec<String>,
    /// How many other waiting requests the saved rules settled.
    pub also_settled: u64,
    /// What the caller should know, such as a request for which there was no rule to save.
    pub warnings: Vec<String>,
}

/// Why an answer did not decide a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loss {
    /// Another decider was first.
    Decided { behavior: Behavior, by: Decider, reason: String },
    /// Its worker cancelled it or went away.
    Withdrawn,
    /// It is not pending, and was not closed lately.
    NotPending,
    /// It is still pending, but the caller may not give this answer.
    NotPermitted(String),
}

impl fmt::Display for Loss {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decided { behavior, by, reason } => {
                write!(formatter, "already decided: {behavior} by {by} ({reason})")
            }
            Self::Withdrawn => formatter.write_str("withdrawn by its worker"),
            Self::NotPending => formatter.write_str("not pending; `askup log` shows what became of past requests"),
            Self::NotPermitted(why) => formatter.write_str(why),
        }
    }
}

impl From<Ticket> for Selector {
    fn from(ticket: Ticket) -> Self {
        Self::Tickets(vec![ticket])
    }
}

impl From<Vec<Ticket>> for Selector {
    fn from(tickets: Vec<Ticket>) -> Self {
        Self::Tickets(tickets)
    }
}
