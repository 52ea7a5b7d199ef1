use std::sync::Arc;
use std::time::Duration;

use askup_protocol::record::Process;
use askup_protocol::{AgentId, Call, LeaseHolder, Turn};
use parking_lot::Mutex;

/// A call, with the options for asking about it. A bare [`Call`] converts into one.
///
/// ```
/// use std::time::Duration;
/// use askup_client::{Ask, Call};
///
/// let ask = Ask::new(Call::shell("make deploy", "/srv/site")).id("deploy-1").timeout(Duration::from_secs(600));
/// assert_eq!(ask.call().input.text("command").as_deref(), Some("make deploy"));
/// ```
#[derive(Clone, Debug)]
pub struct Ask {
    pub(crate) call: Call,
    pub(crate) id: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) subagent: Option<String>,
    pub(crate) transcript: Option<Transcript>,
    pub(crate) on_behalf_of: Option<AgentId>,
    pub(crate) lease_holder: LeaseHolder,
}

impl Ask {
    pub fn new(call: Call) -> Self {
        Self {
            call,
            id: None,
            timeout: None,
            subagent: None,
            transcript: None,
            on_behalf_of: None,
            lease_holder: LeaseHolder::Client,
        }
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Names the request. Asking again under the same id gives the same decision, for as long as this client lives;
    /// using the id for another call is an error.
    #[must_use]
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// The leader denies the request if nobody has decided it in this time.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Says which of the agent's own sub-agents made the call. It is shown, and has no bearing on the verdict.
    #[must_use]
    pub fn subagent(self, name: impl Into<String>) -> Self {
        Self { subagent: Some(name.into()), ..self }
    }

    /// Posts a `Network` or `Merge` call as `agent`'s. Only that agent's runner or its run's scheduler may.
    #[must_use]
    pub fn on_behalf_of(self, agent: AgentId) -> Self {
        Self { on_behalf_of: Some(agent), ..self }
    }

    /// Keeps the call's `[concurrency]` slot until this process exits, so that the slot survives an `exec`.
    #[must_use]
    pub fn lease_until_exit(self) -> Self {
        Self { lease_holder: LeaseHolder::Process, ..self }
    }

    /// For a runner: the call is that of the first process in `ancestry`, whose ancestors follow it.
    #[must_use]
    pub fn relayed_for(self, ancestry: Vec<Process>) -> Self {
        Self { lease_holder: LeaseHolder::Relayed(ancestry), ..self }
    }

    /// Offers a transcript. It is sent only if auto mode's classifier needs it.
    #[must_use]
    pub fn transcript(self, transcript: &Transcript) -> Self {
        Self { transcript: Some(transcript.clone()), ..self }
    }
}

impl From<Call> for Ask {
    fn from(call: Call) -> Self {
        Self::new(call)
    }
}

/// The person's instructions and an agent's calls so far. Clones share the same turns.
///
/// ```
/// use askup_client::{Transcript, Turn};
///
/// let transcript = Transcript::default();
/// transcript.push(Turn::Instruction("Fix the failing test.".into()));
/// assert_eq!(transcript.turns().len(), 1);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Transcript(Arc<Mutex<Vec<Turn>>>);

impl Transcript {
    pub fn push(&self, turn: Turn) {
        self.0.lock().push(turn);
    }

    pub fn turns(&self) -> Vec<Turn> {
        self.0.lock().clone()
    }
}

impl From<Vec<Turn>> for Transcript {
    fn from(turns: Vec<Turn>) -> Self {
        Self(Arc::new(Mutex::new(turns)))
    }
}
