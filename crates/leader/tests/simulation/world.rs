//! The driver's side: the disk, the connections, the jobs, and crashes.

use std::mem;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use askup_leader::machine::query::{QUERY_TIMEOUT, QueryId, QueryOutput};
use askup_leader::machine::{ConnId, Input, Job, Machine, Options, Timeouts};
use askup_policy::Store;
use askup_protocol::record::{LeaderOptions, Process, Record};
use askup_protocol::{
    Acting, AgentState, Answer, Code, Event, Exit, Fault, FromLeader, Op, Post, Purpose, Reply, Response, Selector,
    Side, Timestamp, ToLeader,
};

use crate::client::{Actor, Client};
use crate::environment::Environment;
use crate::oracle::Oracle;

/// The first two clients are people, and the third is a guest that also opens the run.
pub const PEOPLE: usize = 2;
pub const GUEST: usize = 2;

pub fn pid(client: usize) -> u32 {
    100 + client as u32
}

pub struct World {
    pub random: fastrand::Rng,
    pub now: Timestamp,
    pub clients: Vec<Client>,
    pub actors: Vec<Actor>,
    pub jobs: Vec<Job>,
    pub oracle: Oracle,
    pub environment: Environment,
    /// The results of queries, computed when they were issued and not yet handed to the machine.
    pub query_results: Vec<(QueryId, Result<QueryOutput, Fault>)>,
    /// Out of 8, how many queries are delayed.
    delay_rate: u8,
    watched_processes: Vec<Process>,
    machine: Machine,
    last_conn: u64,
    /// The journal's batches, and how many of them are synced.
    journal: Vec<Vec<Record>>,
    synced: usize,
    after_sync: Vec<(ConnId, FromLeader)>,
}

impl World {
    pub fn new(seed: u64, store: Rc<Store>, settings: &Path) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut environment, now) = (Environment::new(store), Timestamp(1_000_000));
        (environment.has_request_hooks, environment.has_pre_tool_hooks) = (random.bool(), random.u8(..5) == 0);
        let options =
            Options::Given(Arc::new(LeaderOptions { settings: vec![settings.into()], ..LeaderOptions::default() }));
        let machine = Machine::recover(options, Timeouts::default(), Vec::new(), now);
        let clients = [Side::Approver, Side::Approver, Side::Worker].into_iter().enumerate();
        let (jobs, journal, after_sync, query_results, watched_processes) = Default::default();
        let mut oracle = Oracle::default();
        oracle.has_pre_tool_hooks = environment.has_pre_tool_hooks;
        let mut world = Self {
            clients: clients.map(|(number, side)| Client::new(number, side)).collect(),
            actors: vec![Actor { client: GUEST, agent: None, acting: None }],
            delay_rate: random.u8(..8),
            query_results,
            watched_processes,
            random,
            now,
            jobs,
            oracle,
            machine,
            environment,
            last_conn: 0,
            journal,
            synced: 0,
            after_sync,
        };
        world.open_run();
        world.exchange_all();
        world
    }

    pub fn handle(&mut self, input: Input) {
        self.machine.handle(self.now, input);
        self.run_queries();
        // The server makes one batch of any number of inputs.
        if self.random.u8(..4) > 0 {
            self.commit();
        }
    }

    fn run_queries(&mut self) {
        while let Some((id, query)) = self.machine.pop_query() {
            let result = self.environment.run_query(&query);
            if self.random.u8(..8) < self.delay_rate {
                self.query_results.push((id, result));
            } else {
                self.machine.handle(self.now, Input::QueryCompleted(id, result));
            }
        }
    }

    /// Hands the machine any one of the delayed results, or loses it.
    pub fn complete_query(&mut self, is_lost: bool) {
        if !self.query_results.is_empty() {
            let (id, result) = self.query_results.swap_remove(self.random.usize(..self.query_results.len()));
            if is_lost { self.oracle.count("query lost") } else { self.handle(Input::QueryCompleted(id, result)) }
        }
    }

    pub fn report_exits(&mut self) {
        let has_exited = |process: &mut Process| self.environment.exited_pids.contains(&process.pid);
        for process in self.watched_processes.extract_if(.., has_exited).collect::<Vec<_>>() {
            self.handle(Input::ProcessExited(process));
        }
    }

    pub fn commit(&mut self) {
        self.run_queries();
        let effects = self.machine.take_effects();
        effects.records.iter().for_each(|record| self.oracle.written(record));
        if effects.records.iter().any(|record| matches!(record, Record::Agent(_))) {
            self.oracle.check_slots();
        }
        self.oracle.check_leases();
        self.watched_processes.extend(effects.watch_processes);
        self.journal.push(effects.records);
        if effects.reserves_ids {
            self.sync();
        }
        effects.early.gathered().decode().for_each(|(conn, frame)| self.send(conn, frame.unwrap()));
        self.after_sync.extend(effects.durable.gathered().decode().map(|(conn, frame)| (conn, frame.unwrap())));
        self.jobs.extend(effects.start_jobs);
        // A cancelled job can still finish, and must then count for nothing.
        self.jobs.retain(|job| !effects.cancel_jobs.contains(&job.id) || self.random.u8(..4) == 0);
        // Only a trace that never completes may cost a client its connection.
        for client in
            self.clients.iter_mut().filter(|client| client.conn.is_some_and(|conn| effects.close.contains(&conn)))
        {
            let has_timed_out =
                matches!(client.incoming.back(), Some(FromLeader::Refused(Fault { code: Code::Limit, .. })));
            assert!(has_timed_out, "a client was turned away");
            client.disconnect();
        }
    }

    pub fn sync(&mut self) {
        self.journal[mem::replace(&mut self.synced, self.journal.len())..]
            .iter()
            .flatten()
            .for_each(|record| self.oracle.synced(record));
        mem::take(&mut self.after_sync).into_iter().for_each(|(conn, frame)| self.send(conn, frame));
    }

    fn send(&mut self, conn: ConnId, frame: FromLeader) {
        if let Some(client) = self.clients.iter_mut().find(|client| client.conn == Some(conn)) {
            self.oracle.sent(client, &frame);
            client.incoming.push_back(frame);
        }
    }

    /// A kill keeps all that was written. A power cut keeps what was synced, and any amount beyond.
    pub fn crash(&mut self, is_power_cut: bool) {
        if is_power_cut {
            self.journal.truncate(self.random.usize(self.synced..=self.journal.len()));
            self.oracle.count("power cut");
        }
        self.after_sync.clear();
        self.jobs.clear();
        self.query_results.clear();
        self.watched_processes.clear();
        self.clients.iter_mut().for_each(|client| _ = client.disconnect());
        let live = self.oracle.recover(self.journal.iter().flatten());
        self.sync();
        let options = live
            .iter()
            .find_map(|record| if let Record::Started { options, .. } = record { Some(options.clone()) } else { None });
        self.machine = Machine::recover(Options::Given(options.unwrap()), Timeouts::default(), live, self.now);
    }

    pub fn connect(&mut self, number: usize) {
        if self.clients[number].conn.is_none() && !self.clients[number].is_dead {
            self.last_conn += 1;
            let (conn, side) = (ConnId(self.last_conn), self.clients[number].side);
            self.clients[number].connect(conn);
            self.handle(Input::Connected { conn, side, pid: Some(pid(number)) });
        }
    }

    /// Moves a client's frames both ways, up to `count` each way, and says whether there were any.
    pub fn exchange(&mut self, number: usize, count: usize) -> bool {
        let Some(conn) = self.clients[number].conn else { return false };
        let had_frames = !self.clients[number].outgoing.is_empty() || !self.clients[number].incoming.is_empty();
        for _ in 0..count {
            let Some(message) = self.clients[number].outgoing.pop_front() else { break };
            if matches!(message, ToLeader::Post(_)) && self.random.u8(..16) == 0 {
                self.handle(Input::Received(conn, message.clone()));
            }
            self.handle(Input::Received(conn, message));
        }
        for _ in 0..count {
            let Some(frame) = self.clients[number].incoming.pop_front() else { break };
            self.receive(number, frame);
        }
        had_frames
    }

    fn receive(&mut self, number: usize, frame: FromLeader) {
        let client = &mut self.clients[number];
        match frame {
            FromLeader::Decided { seq, decision } => {
                client.leases.extend(decision.lease.filter(|_| client.waiting.contains_key(&seq)));
                // As the SDK does for a call that was cancelled meanwhile.
                if let Some(ticket) = decision.lease.filter(|ticket| !client.leases.contains(ticket)) {
                    client.operate(None, Op::ReleaseLease(ticket));
                }
                if let (Some(ToLeader::Post(Post { purpose: Purpose::Spawn(_), .. })), Some(agent)) =
                    (client.release(seq), decision.spawned)
                {
                    self.actors.push(Actor {
                        client: number,
                        agent: Some(agent),
                        acting: Some(Acting { agent, owner: client.id }),
                    });
                }
            }
            FromLeader::Replied { seq, reply } => match (client.release(seq), reply) {
                (Some(_), Reply::Run { agents, .. }) => {
                    for agent in agents {
                        self.clients.push(Client::new(self.clients.len(), Side::Worker));
                        self.clients.last_mut().unwrap().operate(None, Op::Attach(agent));
                    }
                }
                (Some(ToLeader::Op { op: Op::Attach(agent), .. }), _) => {
                    self.actors.push(Actor { client: number, agent: Some(agent), acting: None });
                }
                (Some(ToLeader::Op { acting, .. }), Reply::Messages(messages)) if !messages.is_empty() => {
                    client.operate(
                        acting,
                        Op::Received { numbers: messages.iter().map(|message| message.number).collect() },
                    );
                }
                _ => {}
            },
            FromLeader::Failed { seq, fault } => {
                let message = client.release(seq);
                if let Some(ToLeader::Op { op: Op::Attach(agent), .. }) = message {
                    client.operate(None, Op::End { agent, exit: Exit::new(AgentState::Stopped) });
                }
                if let Some(ToLeader::Op { op: op @ Op::OpenRun { .. }, .. }) = &message {
                    client.operate(None, op.clone());
                }
                assert!(
                    !matches!(message, Some(ToLeader::Post(Post { purpose: Purpose::Ask(_), .. })))
                        || matches!(fault.code, Code::Limit | Code::Ended),
                    "a good request was refused: {fault}"
                );
            }
            FromLeader::NeedTranscript { seq } => {
                client.outgoing.push_back(ToLeader::Transcript { seq, turns: Some(Vec::new()) })
            }
            FromLeader::SnapshotStart => client.screen.clear(),
            FromLeader::Event(Event::Pending(request)) => drop(client.screen.insert(request.ticket, request)),
            FromLeader::Event(Event::Closed { ticket, .. }) => drop(client.screen.remove(&ticket)),
            _ => {}
        }
    }

    /// Connects everyone, and moves frames until none is left.
    pub fn exchange_all(&mut self) {
        loop {
            self.commit();
            while !self.query_results.is_empty() {
                self.complete_query(false);
            }
            self.report_exits();
            self.commit();
            self.sync();
            let moved = (0..self.clients.len()).filter(|number| {
                self.connect(*number);
                self.exchange(*number, usize::MAX)
            });
            if moved.count() == 0 && self.query_results.is_empty() {
                return;
            }
        }
    }

    /// A cancelled call whose allow was lost with its connection keeps its slot until its caller ends, which this stands for.
    fn end_unclaimed_leases(&mut self) {
        for lease in self.oracle.list_leases().into_iter().filter(|lease| lease.is_held) {
            let client = &mut self.clients[lease.client.0 as usize];
            if !client.is_dead && !client.waiting.contains_key(&lease.seq) {
                client.operate(None, Op::ReleaseLease(lease.ticket));
            }
        }
    }

    /// With no more faults, and a person who answers what is on screen, every request and agent ends.
    pub fn calm_down(&mut self) {
        for _ in 0..200 {
            self.now = self.now + QUERY_TIMEOUT;
            self.handle(Input::Tick);
            self.exchange_all();
            (0..self.clients.len()).for_each(|number| self.end_calls(number, usize::MAX));
            while !self.jobs.is_empty() {
                self.finish_job();
            }
            self.exchange_all();
            let shown = self.clients[0].screen.keys().copied().collect();
            self.clients[0]
                .operate(None, Op::Answer(Answer { select: Selector::Tickets(shown), response: Response::deny() }));
            self.exchange_all();
            let is_asking =
                |client: &Client| client.waiting.values().any(|message| matches!(message, ToLeader::Post(_)));
            if self.clients.iter().any(is_asking) {
                self.end_unclaimed_leases();
                continue;
            }
            // The agents that run now end, and so let in those that wait for a slot.
            let runners = self.runners();
            runners.iter().for_each(|runner| self.end_runner(*runner));
            self.now = self.now + Duration::from_hours(24 * 30);
            self.handle(Input::Tick);
            self.exchange_all();
            let is_quiet = self.clients.iter().all(|client| client.waiting.is_empty() && client.screen.is_empty());
            self.end_unclaimed_leases();
            if is_quiet && self.runners().is_empty() {
                // The end of a dead runner's agent takes a few timers in a row.
                for _ in 0..4 {
                    self.now = self.now + Duration::from_hours(24 * 30);
                    self.handle(Input::Tick);
                    self.exchange_all();
                }
                assert_eq!(self.machine.next_wake(), None, "an idle leader would wake");
                return self.oracle.check_nothing_is_owed();
            }
        }
        let stuck: Vec<_> = self.clients.iter().map(|client| (&client.waiting, &client.screen)).collect();
        panic!("requests never ended: {stuck:?}\n{}", self.oracle.describe_unfinished_records());
    }
}
