use std::path::PathBuf;
use std::sync::Arc;

use askup_terms::{Call, Turn};
use serde::{Deserialize, Serialize};

use crate::record::Process;
use crate::{AgentId, AgentSpec, ClientId, Decision, Event, Fault, Op, Reply, RunId, Timestamp, Undecided};

/// The version of the wire protocol. A leader refuses any other.
pub const VERSION: u32 = 2;

/// A client numbers its posts and operations with one rising `seq`. With its [`ClientId`], that is what a reply is
/// routed by, and what makes a repeat harmless.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToLeader {
    /// The first frame. It stays the first variant, with `version` first, so that any version can read that far.
    Hello {
        version: u32,
        hello: Hello,
    },
    Post(Post),
    Op {
        seq: u64,
        acting: Option<Acting>,
        op: Op,
    },
    /// The client no longer waits for `seq`: it has the reply, or has given up.
    Release {
        seq: u64,
    },
    /// Answers [`FromLeader::NeedTranscript`], with `None` if the transcript is too long to send.
    Transcript {
        seq: u64,
        turns: Option<Vec<Turn>>,
    },
    /// Asks for a snapshot and then events, for as long as this connection lasts.
    Watch {
        acting: Option<Acting>,
        settled: bool,
    },
    /// The client is ending, and releases everything.
    Goodbye,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub client: ClientId,
    /// On a reconnection, what the client still waits for and is about to send again. It releases all else.
    pub open: Vec<u64>,
    /// This and the fields below describe a guest. They are ignored for a process that belongs to an agent.
    pub name: Option<String>,
    /// The guest's working directory, which selects its project's settings.
    pub dir: PathBuf,
    pub coordinator: bool,
    pub headless: bool,
}

/// Proof that a client speaks for an agent that lives inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acting {
    pub agent: AgentId,
    pub owner: ClientId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Post {
    pub seq: u64,
    /// The caller's own id for the request. The default is `r` and the `seq`.
    pub id: Option<String>,
    pub acting: Option<Acting>,
    pub subagent: Option<String>,
    pub purpose: Purpose,
    /// When the request is denied if nobody has decided it.
    pub deadline: Option<Timestamp>,
    /// The client can supply a transcript if the classifier needs one.
    pub has_transcript: bool,
    pub lease_holder: LeaseHolder,
}

/// Whose end frees a call's `[concurrency]` slots, if they are not released first. Its descendants may borrow them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LeaseHolder {
    #[default]
    Client,
    /// The posting process, even if the client ends first.
    Process,
    /// The process for which a runner posts, followed by its ancestors. It counts only from a runner.
    Relayed(Vec<Process>),
}

impl Post {
    pub fn new(seq: u64, purpose: Purpose) -> Self {
        Self {
            seq,
            id: None,
            acting: None,
            subagent: None,
            purpose,
            deadline: None,
            has_transcript: false,
            lease_holder: LeaseHolder::Client,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// Decide this call, however long that takes.
    Ask(Call),
    /// Decide this call if the policy can at once, and otherwise say so.
    Consult(Call),
    /// Decide whether the caller may start this agent, and if so queue it.
    Spawn(Box<AgentSpec>),
    /// Decide this `Network` or `Merge` call as the agent's. Only its runner or its run's scheduler may post it.
    OnBehalf(AgentId, Call),
    /// Decide this `Merge` call of the named agent at once, with the caller's own authority: the person's, or an
    /// ancestor's grant. Deny rules bind. The agent may have ended.
    Authorize { agent: String, run: Option<RunId>, call: Call },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromLeader {
    /// The leader will not serve this connection. It stays the first variant, so that any version can read it.
    Refused(Fault),
    /// The connection is accepted, as this agent's if it belongs to one.
    Welcome {
        agent: Option<AgentId>,
    },
    Decided {
        seq: u64,
        decision: Arc<Decision>,
    },
    Undecided {
        seq: u64,
        undecided: Undecided,
    },
    Replied {
        seq: u64,
        reply: Reply,
    },
    Failed {
        seq: u64,
        fault: Fault,
    },
    NeedTranscript {
        seq: u64,
    },
    /// A snapshot can outgrow a frame, so it is sent as this, then an event for each item, then `SnapshotEnd`.
    SnapshotStart,
    SnapshotEnd,
    Event(Event),
}
