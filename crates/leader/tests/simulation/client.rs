//! A client that behaves as the SDK does, over a connection that delays and loses frames.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use askup_leader::machine::ConnId;
use askup_protocol::{Acting, AgentId, ClientId, FromLeader, Hello, Op, Pending, Side, Ticket, ToLeader, VERSION};

pub const DIR: &str = "/simulated";

pub struct Client {
    pub id: ClientId,
    pub side: Side,
    pub conn: Option<ConnId>,
    /// Its process was killed, so it never connects again.
    pub is_dead: bool,
    pub outgoing: VecDeque<ToLeader>,
    pub incoming: VecDeque<FromLeader>,
    /// What is unanswered, to be sent again after a reconnection.
    pub waiting: BTreeMap<u64, ToLeader>,
    /// What a person has on screen.
    pub screen: BTreeMap<Ticket, Arc<Pending>>,
    /// The slots of its calls that are running.
    pub leases: Vec<Ticket>,
    /// The tokens that it has reported, as a runner.
    pub token_count: u64,
    last_seq: u64,
}

/// Someone who can ask: a guest, a runner's agent, or an agent inside a client.
#[derive(Clone, Copy)]
pub struct Actor {
    pub client: usize,
    pub agent: Option<AgentId>,
    pub acting: Option<Acting>,
}

impl Client {
    pub fn new(number: usize, side: Side) -> Self {
        let (outgoing, incoming, waiting, screen) = Default::default();
        Self {
            id: ClientId(number as u128),
            side,
            conn: None,
            is_dead: false,
            outgoing,
            incoming,
            waiting,
            screen,
            leases: Vec::new(),
            token_count: 0,
            last_seq: 0,
        }
    }

    pub fn submit(&mut self, message: impl FnOnce(u64) -> ToLeader) {
        self.last_seq += 1;
        let message = message(self.last_seq);
        self.waiting.insert(self.last_seq, message.clone());
        self.outgoing.push_back(message);
    }

    pub fn operate(&mut self, acting: Option<Acting>, op: Op) {
        self.submit(|seq| ToLeader::Op { seq, acting, op });
    }

    pub fn release(&mut self, seq: u64) -> Option<ToLeader> {
        self.waiting.remove(&seq).inspect(|_| self.outgoing.push_back(ToLeader::Release { seq }))
    }

    pub fn connect(&mut self, conn: ConnId) {
        let (open, name) = (self.waiting.keys().copied().collect(), Some(format!("guest-{}", self.id.0)));
        let hello = Hello { client: self.id, open, name, dir: DIR.into(), coordinator: false, headless: false };
        self.conn = Some(conn);
        self.outgoing =
            [ToLeader::Hello { version: VERSION, hello }].into_iter().chain(self.waiting.values().cloned()).collect();
        if self.side == Side::Approver {
            self.outgoing.push_back(ToLeader::Watch { acting: None, settled: false });
        }
    }

    /// Frames that had not arrived are lost.
    pub fn disconnect(&mut self) -> Option<ConnId> {
        self.incoming.clear();
        self.conn.take()
    }
}
