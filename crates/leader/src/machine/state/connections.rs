//! Connections: who each one is, and its frames that wait for a query. A connection's frames are handled in order.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use askup_protocol::record::{Address, Asker, Process, Request};
use askup_protocol::{ClientId, Fault, LeaseHolder, ToLeader};
use foldhash::HashMap;

use super::{PERSON, Supervisor};
use crate::machine::ConnId;
use crate::machine::principal::Principal;
use crate::machine::query::{Ancestry, Evaluation};

/// Past either limit on queued frames, the driver stops reading from the connection.
const MAX_QUEUED_FRAMES: usize = 1024;
const MAX_QUEUED_BYTES: usize = 32 << 20;

/// The client at the far end of a connection that has sent its hello.
#[derive(Clone)]
pub struct Peer {
    pub conn: ConnId,
    pub client: ClientId,
    pub principal: Principal,
    pub ancestry: Rc<Ancestry>,
    /// How it asks when it is not an agent.
    pub guest: Arc<Asker>,
    pub is_named: bool,
}

impl Peer {
    pub fn process(&self) -> Option<Process> {
        self.ancestry.processes.first().copied()
    }

    /// Returns the mailbox that `principal` reads and sends from on this connection.
    pub fn get_address(&self, principal: Principal) -> Address {
        match principal.agent() {
            Some(agent) => Address::Agent(agent),
            None => Address::Guest(if self.is_named { self.guest.name.clone() } else { PERSON.into() }),
        }
    }
}

pub enum QueuedFrame {
    /// Not looked at yet.
    Message(Box<ToLeader>),
    Post(QueuedPost),
    Disconnect,
}

/// A valid post that is not committed yet. Its request gets its ticket and times when it is.
pub struct QueuedPost {
    pub request: Arc<Request>,
    pub kind: PostKind,
    pub lease_holder: LeaseHolder,
    pub state: PostState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostKind {
    Ask,
    Consult,
    OnBehalf,
    Authorize(Principal),
}

pub enum PostState {
    Unevaluated,
    Evaluating,
    /// The result, and the settings generation that it is for.
    Evaluated(Result<Arc<Evaluation>, Fault>, u64),
}

enum Phase {
    /// It holds the supervisors that were removed since the trace began, as the trace may still find them.
    Tracing(Vec<(Process, Supervisor)>),
    AwaitingHello(Principal, Rc<Ancestry>),
    Greeted(Rc<Peer>),
}

struct Connection {
    pid: Option<u32>,
    phase: Phase,
    queue: VecDeque<(QueuedFrame, usize)>,
    /// The index, among all frames ever queued, of the first in `queue`.
    first_index: u64,
    queued_bytes: usize,
}

#[derive(Default)]
pub struct Connections {
    connections: HashMap<ConnId, Connection>,
    tracing: Vec<ConnId>,
}

impl Connections {
    pub fn insert(&mut self, conn: ConnId, pid: Option<u32>) {
        let (phase, queue) = (Phase::Tracing(Vec::new()), VecDeque::new());
        self.connections.insert(conn, Connection { pid, phase, queue, first_index: 0, queued_bytes: 0 });
        self.tracing.push(conn);
    }

    /// Drops the connection with its queued frames, and returns its peer if it had sent a hello.
    pub fn remove(&mut self, conn: ConnId) -> Option<Rc<Peer>> {
        if let Phase::Greeted(peer) = self.connections.remove(&conn)?.phase { Some(peer) } else { None }
    }

    pub fn len(&self) -> usize {
        self.connections.len()
    }

    pub fn are_all_from(&self, pid: u32) -> bool {
        self.connections.values().all(|connection| connection.pid == Some(pid))
    }

    pub fn retain_supervisor(&mut self, process: Process, supervisor: Supervisor) {
        for conn in &self.tracing {
            if let Some(Connection { phase: Phase::Tracing(removed), .. }) = self.connections.get_mut(conn) {
                removed.push((process, supervisor));
            }
        }
    }

    /// Returns the supervisors that were removed while `conn` was being traced.
    pub fn finish_tracing(&mut self, conn: ConnId) -> Vec<(Process, Supervisor)> {
        self.tracing.retain(|other| *other != conn);
        match self.connections.get_mut(&conn) {
            Some(Connection { phase: Phase::Tracing(removed), .. }) => std::mem::take(removed),
            _ => Vec::new(),
        }
    }

    pub fn set_identity(&mut self, conn: ConnId, principal: Principal, ancestry: Ancestry) {
        self.set_phase(conn, Phase::AwaitingHello(principal, Rc::new(ancestry)));
    }

    /// Returns the identity of a connection that has not sent its hello.
    pub fn get_identity(&self, conn: ConnId) -> Option<(Principal, Rc<Ancestry>)> {
        match &self.connections.get(&conn)?.phase {
            Phase::AwaitingHello(principal, ancestry) => Some((*principal, Rc::clone(ancestry))),
            _ => None,
        }
    }

    pub fn set_peer(&mut self, peer: Peer) {
        self.set_phase(peer.conn, Phase::Greeted(Rc::new(peer)));
    }

    fn set_phase(&mut self, conn: ConnId, phase: Phase) {
        if let Some(connection) = self.connections.get_mut(&conn) {
            connection.phase = phase;
        }
    }

    pub fn get_peer(&self, conn: ConnId) -> Option<&Rc<Peer>> {
        if let Phase::Greeted(peer) = &self.connections.get(&conn)?.phase { Some(peer) } else { None }
    }

    pub fn peers(&self) -> impl Iterator<Item = &Rc<Peer>> {
        self.connections.keys().filter_map(|conn| self.get_peer(*conn))
    }

    /// Returns whether a new frame of `conn` must wait behind a query.
    pub fn is_blocked(&self, conn: ConnId) -> bool {
        let is_blocked =
            |connection: &Connection| !connection.queue.is_empty() || matches!(connection.phase, Phase::Tracing(_));
        self.connections.get(&conn).is_some_and(is_blocked)
    }

    pub fn is_backlogged(&self, conn: ConnId) -> bool {
        self.connections.get(&conn).is_some_and(|connection| {
            connection.queue.len() >= MAX_QUEUED_FRAMES || connection.queued_bytes >= MAX_QUEUED_BYTES
        })
    }

    /// Returns the frame's index, for [`Self::get_post`].
    pub fn push_back(&mut self, conn: ConnId, frame: QueuedFrame) -> u64 {
        let Some(connection) = self.connections.get_mut(&conn) else { return 0 };
        let byte_count = if let QueuedFrame::Post(post) = &frame { post.request.call.input.as_str().len() } else { 0 };
        connection.queued_bytes += byte_count;
        connection.queue.push_back((frame, byte_count));
        connection.first_index + connection.queue.len() as u64 - 1
    }

    /// Puts back the frame that [`Self::pop_ready`] has just returned, and returns its index.
    pub fn push_front(&mut self, conn: ConnId, post: QueuedPost) -> u64 {
        let Some(connection) = self.connections.get_mut(&conn) else { return 0 };
        connection.queue.push_front((QueuedFrame::Post(post), 0));
        connection.first_index -= 1;
        connection.first_index
    }

    pub fn get_post(&mut self, conn: ConnId, index: u64) -> Option<&mut QueuedPost> {
        let connection = self.connections.get_mut(&conn)?;
        let offset = usize::try_from(index.checked_sub(connection.first_index)?).ok()?;
        if let (QueuedFrame::Post(post), _) = connection.queue.get_mut(offset)? { Some(post) } else { None }
    }

    /// Returns the first frame, unless it or the connection waits for a query.
    pub fn pop_ready(&mut self, conn: ConnId) -> Option<QueuedFrame> {
        let connection = self.connections.get_mut(&conn).filter(|found| !matches!(found.phase, Phase::Tracing(_)))?;
        let (frame, byte_count) = connection.queue.pop_front_if(|(frame, _)| {
            !matches!(frame, QueuedFrame::Post(QueuedPost { state: PostState::Evaluating, .. }))
        })?;
        connection.first_index += 1;
        connection.queued_bytes -= byte_count;
        Some(frame)
    }
}
