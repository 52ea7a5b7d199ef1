//! The leader's state machine: [`Input`]s in, [`Effects`] and [`Query`]s out. It has no file, process table or clock.
//!
//! The driver calls [`Machine::recover`] once, and then [`Machine::handle`] for each input with the current time.
//! After any number of inputs it:
//!
//! 1. takes the queries, runs them in any order, and hands back each result as [`Input::QueryCompleted`];
//! 2. takes the effects, and writes their records as one atomic batch, sends the `early` frames, syncs, and sends the
//!    `durable` frames.
//!
//! [`Machine::next_wake`] says when an [`Input::Tick`] is due.
//!
//! `state` has the components, each with private fields and no knowledge of the others' internals. `dispatch` has no
//! state: it routes each input to them.

mod dispatch;
mod effects;
mod job;
mod principal;
pub mod query;
mod state;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use askup_protocol::record::{LeaderOptions, Process};
use askup_protocol::{ClientId, Code, Fault, Side, Timestamp, ToLeader, limits};

pub use self::dispatch::Options;
use self::effects::Output;
pub use self::effects::{ConnId, Effects, Frames};
pub use self::job::{Finding, Job, JobId, Task};
use self::query::{Query, QueryId, QueryOutput};

/// Something that happened outside the machine.
#[expect(clippy::large_enum_variant, reason = "nearly every input is the large one, which a box would only slow down")]
pub enum Input {
    /// A process connected. `pid` comes from the kernel, and is `None` if the leader's PID namespace lacks the process.
    Connected {
        conn: ConnId,
        side: Side,
        pid: Option<u32>,
    },
    Received(ConnId, ToLeader),
    Disconnected(ConnId),
    QueryCompleted(QueryId, Result<QueryOutput, Fault>),
    JobCompleted(JobId, Box<Finding>),
    /// A settings file may have changed. Every query from now on must see its new content.
    SettingsChanged,
    /// The problems of the settings in use, which front ends must show.
    Problems(Vec<String>),
    /// A process from [`Effects::watch_processes`] has exited.
    ProcessExited(Process),
    /// The result, in segments and bytes, of a pruning from [`Effects::prunes`].
    Pruned {
        client: ClientId,
        seq: u64,
        result: Result<(u64, u64), String>,
    },
    /// Only time has passed.
    Tick,
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// How long a worker may be disconnected before its requests are withdrawn.
    pub reconnect_timeout: Duration,
    /// How long an ancestor may hold a request without answering before the request moves up.
    pub escalation_timeout: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { reconnect_timeout: limits::GRACE, escalation_timeout: limits::HOLD }
    }
}

/// Work that continues once a query, a job or a request is ready.
type Callback<T = ()> = Box<dyn FnOnce(&mut Machine, T)>;

#[derive(Default)]
pub struct Machine {
    timeouts: Timeouts,
    started_at: Timestamp,
    output: Output,
    /// Callbacks that run before [`Machine::handle`] returns, once no component is in the middle of a change.
    ready_callbacks: VecDeque<Callback>,

    connections: state::Connections,
    clients: state::Clients,
    watchers: state::Watchers,
    requests: state::Requests,
    history: state::History,
    denials: state::Denials,
    agents: state::AgentTree,
    guests: state::Guests,
    policies: state::Policies,
    messages: state::Messages,
    leases: state::Leases,
    budgets: state::Budgets,
    queries: state::Queries,
    jobs: state::Jobs,
}

impl Machine {
    pub fn handle(&mut self, now: Timestamp, input: Input) {
        self.output.now = now;
        // Timers come first, so that nothing is allowed after its deadline.
        self.fire_timers();
        self.dispatch_input(input);
        self.run_ready_callbacks();
    }

    /// Returns the oldest query that the driver has not taken yet.
    pub fn pop_query(&mut self) -> Option<(QueryId, Query)> {
        self.queries.pop_unsent()
    }

    /// Returns the effects of the inputs since the last call.
    pub fn take_effects(&mut self) -> Effects {
        self.output.take_effects()
    }

    /// Returns when the next [`Input::Tick`] is due. An idle machine has no such time.
    pub fn next_wake(&self) -> Option<Timestamp> {
        self.output.timers.next_deadline().into_iter().chain(self.queries.next_deadline()).min()
    }

    /// Returns whether nothing is pending, no agent is live, and no process but `leader_pid` is connected.
    pub fn is_idle(&self, leader_pid: u32) -> bool {
        self.requests.is_empty()
            && self.agents.live_count() == 0
            && self.leases.is_empty()
            && self.connections.are_all_from(leader_pid)
    }

    pub fn has_pending_queries(&self) -> bool {
        self.queries.next_deadline().is_some()
    }

    /// Returns whether so many frames of `conn` wait for queries that the driver should stop reading from it.
    pub fn is_backlogged(&self, conn: ConnId) -> bool {
        self.connections.is_backlogged(conn)
    }

    pub fn options(&self) -> &Arc<LeaderOptions> {
        self.policies.options()
    }

    fn run_ready_callbacks(&mut self) {
        while let Some(callback) = self.ready_callbacks.pop_front() {
            callback(self, ());
        }
    }
}

fn refuse<T>(code: Code, message: impl Into<String>) -> Result<T, Fault> {
    Err(Fault::new(code, message))
}

fn check_size(subject: &str, byte_count: usize, limit: usize) -> Result<(), Fault> {
    if byte_count > limit {
        return refuse(Code::Limit, format!("{subject} takes {byte_count} bytes, and the limit is {limit}"));
    }
    Ok(())
}
