use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use askup_terms::{Call, HostAccess, Ruling};
use serde::{Deserialize, Serialize};

use crate::{AgentId, AgentInfo, Decider, Decision, Digest, GroupId, RunId, Ticket, Timestamp};

/// A request that is waiting for an answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    pub ticket: Ticket,
    /// The worker's own id for it.
    pub id: String,
    pub agent: String,
    /// `None` for a guest: a worker that askup did not launch, which has only the name that it gave.
    pub agent_id: Option<AgentId>,
    /// The vendor's own sub-agent that made the call, as the agent claims.
    pub subagent: Option<String>,
    pub run: Option<RunId>,
    /// The agent's working directory, which the group abstracts.
    pub dir: PathBuf,
    pub call: Call,
    pub digest: Digest,
    pub group: GroupId,
    /// Why the policy did not settle it.
    pub reason: String,
    /// For a shell command, the parts that need permission.
    pub parts: Vec<Part>,
    /// What an allow lets the call do outside the agent's sandbox.
    pub host_access: HostAccess,
    /// The narrowest reusable rules that would allow it.
    pub suggestions: Vec<String>,
    /// An ask rule or a safety check wants a person, so no agent can allow it.
    pub person_only: bool,
    /// The ancestor whose grant covers it. The person can answer it all the same.
    pub holder: Option<String>,
    /// What hooks, the classifier and ancestors did with it so far.
    pub notes: Vec<String>,
    pub posted_at: Timestamp,
    pub deadline: Option<Timestamp>,
    /// Set by a relay, for a request of another host.
    pub host: Option<String>,
}

/// One part of a shell command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// Byte offsets into the input's `command`.
    pub span: Range<usize>,
    pub ruling: Ruling,
    pub reason: String,
}

/// A request that has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settled {
    pub ticket: Ticket,
    pub agent: String,
    pub run: Option<RunId>,
    pub call: Call,
    /// `None` if it was withdrawn.
    pub decision: Option<Arc<Decision>>,
    /// It had been in the inbox.
    pub forwarded: bool,
    pub posted_at: Timestamp,
    pub at: Timestamp,
}

/// A recent denial that the person can overrule. A deny rule's never is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    pub ticket: Ticket,
    pub agent: String,
    pub agent_id: Option<AgentId>,
    pub run: Option<RunId>,
    pub call: Call,
    pub by: Decider,
    pub reason: String,
    pub at: Timestamp,
    /// The person has overruled it, and the agent has not made the call again yet.
    pub overruled: bool,
}

/// All that the caller can see. An agent sees only its descendants and their requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Oldest first.
    pub pending: Vec<Arc<Pending>>,
    /// Parents before their children.
    pub agents: Vec<Arc<AgentInfo>>,
    /// What every front end must show, such as a settings file that has stopped parsing.
    pub problems: Vec<String>,
}

/// A change in what a watcher can see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// Replaces all that came before. It is the first event, and the first after each reconnection.
    Snapshot(Snapshot),
    /// A request arrived, or a listed one has a new holder, reason or note. Its call never changes.
    Pending(Arc<Pending>),
    /// A request left the inbox, with this decision or, if withdrawn, none. Ignore a ticket that is not listed.
    Closed { ticket: Ticket, decision: Option<Arc<Decision>> },
    /// Any request ended, those that rules settle included. Sent only to watchers that ask for it.
    Settled(Arc<Settled>),
    /// An agent is new, or has changed.
    Agent(Arc<AgentInfo>),
    /// An agent that ended some time ago is no longer listed.
    AgentForgotten(AgentId),
    /// A hook, the classifier or a mode denied a call that no person saw.
    Denied(Arc<Denial>),
    /// Replaces the snapshot's problems.
    Problems(Vec<String>),
    /// The client lost the leader, and is trying to reach it again. The leader never sends this.
    Disconnected,
}
