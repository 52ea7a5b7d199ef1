//! Gives the machine its inputs and the time, and carries out its queries and effects.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use askup_mailbox::{Batch, Mailbox};
use askup_os::process_table;
use askup_protocol::record::Process;
use askup_protocol::{ClientId, Fault, Side, Socket, Timestamp};
use foldhash::{HashMap, HashSet};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{AbortHandle, spawn_local};

use super::delivery::{Gate, Outbox, Parcel};
use super::executor::{Executor, to_process_id};
use super::inputs::Inputs;
use super::jobs;
use super::pool::{Pool, Task};
use crate::machine::query::{Query, QueryId, QueryOutput, ServerStatus};
use crate::machine::{ConnId, Effects, Input, Job, JobId, Machine};

/// How many queries of one batch may run on the leader's own thread. The rest go to the pool.
const MAX_INLINE_QUERIES: usize = 128;
/// With this many inputs waiting, the leader's thread is the bottleneck, so other cores evaluate some batches.
const OVERLOAD_INPUT_COUNT: u64 = 64;
/// How many such batches may be in flight for each other core.
const OFFLOADED_BATCHES_PER_CORE: usize = 4;
/// The share of the pool that runs them. They never block.
const OFFLOAD_SHARE: &str = "";
/// How long to wait before trying again to watch a process, when there is no file descriptor for it.
const WATCH_RETRY_DELAY: Duration = Duration::from_millis(250);

pub(super) struct Driver {
    machine: RefCell<Machine>,
    /// Set while the machine runs, and so for good if it panics.
    is_handling: Cell<bool>,
    mailbox: Mailbox,
    executor: Arc<Executor>,
    /// Each offloaded batch holds a weak reference.
    pool: Arc<Pool>,
    max_offloaded_batches: usize,

    inputs: RefCell<Inputs>,
    has_inputs: Notify,
    batch_finished: Notify,
    outboxes: RefCell<HashMap<ConnId, Arc<Outbox>>>,
    /// The connections whose trace has not started. The trace needs the socket, even if the client has closed it.
    untraced: RefCell<HashMap<ConnId, Arc<Outbox>>>,
    last_conn: Cell<u64>,
    gate: Arc<Gate>,
    jobs: RefCell<HashMap<JobId, AbortHandle>>,
    watched_processes: RefCell<HashSet<Process>>,

    /// When the timer task next wakes.
    wake_at: Cell<Option<Timestamp>>,
    wake_time_changed: Notify,
    idle_timeout: Option<Duration>,
    exit_at: Cell<Option<Timestamp>>,
    is_shut_down: Cell<bool>,
}

impl Driver {
    pub fn new(machine: Machine, mailbox: Mailbox, executor: Arc<Executor>, idle_timeout: Option<Duration>) -> Self {
        Self {
            machine: RefCell::new(machine),
            is_handling: Cell::new(false),
            mailbox,
            executor,
            pool: Arc::new(Pool::new()),
            max_offloaded_batches: OFFLOADED_BATCHES_PER_CORE
                * thread::available_parallelism().map_or(0, |cores| cores.get() - 1),
            inputs: RefCell::default(),
            has_inputs: Notify::new(),
            batch_finished: Notify::new(),
            outboxes: RefCell::default(),
            untraced: RefCell::default(),
            last_conn: Cell::new(0),
            gate: Arc::default(),
            jobs: RefCell::default(),
            watched_processes: RefCell::default(),
            wake_at: Cell::new(None),
            wake_time_changed: Notify::new(),
            idle_timeout,
            exit_at: Cell::new(None),
            is_shut_down: Cell::new(false),
        }
    }

    /// A batch's frames leave in the order of connection ids, so workers, who are waiting, come before approvers.
    pub fn register(self: &Rc<Self>, side: Side, pid: Option<u32>, outbox: &Arc<Outbox>) -> ConnId {
        self.last_conn.update(|last| last + 1);
        let conn = ConnId(u64::from(side == Side::Approver) << 63 | self.last_conn.get());
        self.outboxes.borrow_mut().insert(conn, Arc::clone(outbox));
        self.untraced.borrow_mut().extend(pid.map(|_| (conn, Arc::clone(outbox))));
        self.enqueue(side, Input::Connected { conn, side, pid }, 0);
        conn
    }

    pub fn unregister(self: &Rc<Self>, side: Side, conn: ConnId) {
        self.enqueue(side, Input::Disconnected(conn), 0);
        self.outboxes.borrow_mut().remove(&conn);
    }

    /// The machine has its turn once every connection that is ready has been read. Evaluating many calls in a row, with
    /// no system call between them, keeps the code for that in the processor's caches.
    pub fn enqueue(self: &Rc<Self>, side: Side, input: Input, byte_count: usize) {
        if self.inputs.borrow().is_empty() {
            self.has_inputs.notify_one();
        }
        self.inputs.borrow_mut().push(side, input, byte_count);
        while self.inputs.borrow().is_full() && !self.is_handling.get() {
            self.run_batch();
        }
    }

    fn enqueue_internal(self: &Rc<Self>, input: Input) {
        self.enqueue(Side::Approver, input, 0);
    }

    /// Passes on the inputs that other threads send.
    pub async fn forward_inputs(self: Rc<Self>, mut receiver: UnboundedReceiver<Input>) {
        let mut inputs = Vec::new();
        while receiver.recv_many(&mut inputs, MAX_INLINE_QUERIES).await > 0 {
            inputs.drain(..).for_each(|input| self.enqueue_internal(input));
            if !receiver.is_empty() {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Lets the other connections have their turn, and waits until all that workers have sent so far is handled.
    pub async fn yield_to_others(&self) {
        let (_, arrived_count) = self.inputs.borrow().progress();
        tokio::task::yield_now().await;
        while self.inputs.borrow().progress().0 < arrived_count {
            tokio::task::yield_now().await;
        }
    }

    /// Waits until `condition` holds for the machine.
    pub async fn wait_until(&self, condition: impl Fn(&Machine) -> bool) {
        while !condition(&self.machine.borrow()) {
            self.batch_finished.notified().await;
        }
    }

    /// Returns when the leader is to stop.
    pub async fn run(self: Rc<Self>) {
        loop {
            assert!(!self.is_handling.get(), "the leader's state machine panicked");
            self.run_batch();
            if self.is_shut_down.get() || !self.update_wake_time() {
                return;
            }
            if self.inputs.borrow().is_empty() {
                self.has_inputs.notified().await;
            } else {
                tokio::task::yield_now().await;
            }
        }
    }

    fn run_batch(self: &Rc<Self>) {
        let Some(mut effects) = self.run_machine() else { return };
        effects.start_jobs.drain(..).for_each(|job| self.start_job(job));
        for job in &effects.cancel_jobs {
            self.jobs.borrow_mut().remove(job).inspect(|task| task.abort());
        }
        effects.watch_processes.drain(..).for_each(|process| self.watch_process(process));
        effects.prunes.drain(..).for_each(|(client, seq, before)| self.prune(client, seq, before));
        self.is_shut_down.update(|already| already || effects.shut_down);
        self.commit(effects);
        self.batch_finished.notify_waiters();
    }

    /// Handles one batch of inputs, and starts the queries that follow. Returns `None` once the machine has panicked.
    fn run_machine(&self) -> Option<Effects> {
        if self.is_handling.replace(true) {
            return None;
        }
        let (mut machine, now) = (self.machine.borrow_mut(), Timestamp::now());
        if let Some(problems) = self.executor.take_problems() {
            machine.handle(now, Input::Problems(problems));
        }
        let (mut tasks, mut offloaded, mut inline_count) = (Vec::new(), Vec::new(), 0);
        let should_offload = self.should_offload();
        let mut run_queries = |machine: &mut Machine| {
            while let Some((id, query)) = machine.pop_query() {
                if should_offload && matches!(query, Query::Evaluate(_)) {
                    offloaded.push((id, query));
                    continue;
                }
                match self.run_inline(&query, inline_count) {
                    Some(result) => {
                        drop(query);
                        inline_count += 1;
                        machine.handle(now, Input::QueryCompleted(id, result));
                    }
                    None => tasks.push((self.executor.get_project(&query), self.create_task(id, query))),
                }
            }
        };
        run_queries(&mut machine);
        for input in self.inputs.borrow_mut().take_batch() {
            machine.handle(now, input);
            // At once, so that the connection's next frame does not have to be queued.
            run_queries(&mut machine);
        }
        if !offloaded.is_empty() {
            tasks.push((Path::new(OFFLOAD_SHARE).into(), self.create_offload_task(offloaded)));
        }
        if !tasks.is_empty() {
            self.pool.submit(tasks);
        }
        self.is_handling.set(false);
        Some(machine.take_effects())
    }

    fn run_inline(&self, query: &Query, inline_count: usize) -> Option<Result<QueryOutput, Fault>> {
        match query {
            Query::ReadStatus(_) => Some(Ok(QueryOutput::ReadStatus(ServerStatus {
                pid: std::process::id(),
                sync_count: self.mailbox.syncs(),
                exits_when_idle: self.idle_timeout.is_some(),
                secret_variables: self.executor.list_secret_variables(),
            }))),
            _ if inline_count >= MAX_INLINE_QUERIES => None,
            query => self.executor.run_without_blocking(query),
        }
    }

    fn create_task(&self, id: QueryId, query: Query) -> Task {
        let connection =
            if let Query::TraceProcess(trace) = &query { self.untraced.borrow_mut().remove(&trace.conn) } else { None };
        let executor = Arc::clone(&self.executor);
        Box::new(move || executor.run(id, query, connection))
    }

    fn should_offload(&self) -> bool {
        let (taken_count, arrived_count) = self.inputs.borrow().progress();
        arrived_count - taken_count >= OVERLOAD_INPUT_COUNT && Arc::weak_count(&self.pool) < self.max_offloaded_batches
    }

    /// A query that could block moves on to its project's share, so that it delays no other project.
    fn create_offload_task(&self, queries: Vec<(QueryId, Query)>) -> Task {
        let (executor, pool) = (Arc::clone(&self.executor), Arc::downgrade(&self.pool));
        Box::new(move || {
            for (id, query) in queries {
                if let Some(result) = executor.run_without_blocking(&query) {
                    drop(query);
                    executor.send_input(Input::QueryCompleted(id, result));
                } else if let Some(pool) = pool.upgrade() {
                    let (project, executor) = (executor.get_project(&query), Arc::clone(&executor));
                    pool.submit([(project, Box::new(move || executor.run(id, query, None)) as Task)]);
                }
            }
        })
    }

    fn commit(&self, effects: Effects) {
        let Effects { records, early, durable, reserves_ids, close, .. } = effects;
        let outboxes = self.outboxes.borrow();
        let get_outbox = |conn| outboxes.get(&conn).cloned();
        let (early, durable) = (Parcel::pack(early, &close, get_outbox), Parcel::pack(durable, &[], get_outbox));
        let mut batch = Batch { records, sync: reserves_ids || durable.is_some(), ..Batch::default() };
        if reserves_ids {
            self.gate.shut();
        }
        if let Some(early) = early {
            let gate = Arc::clone(&self.gate);
            batch.on_written = Some(Box::new(move || gate.pass(early)));
        }
        if batch.sync {
            let gate = reserves_ids.then(|| Arc::clone(&self.gate));
            batch.on_synced = Some(Box::new(move || {
                gate.inspect(|gate| gate.open());
                durable.into_iter().for_each(Parcel::send);
            }));
        }
        if batch.sync || batch.on_written.is_some() || !batch.records.is_empty() {
            self.mailbox.commit(batch);
        }
    }

    fn start_job(self: &Rc<Self>, job: Job) {
        let (driver, id) = (Rc::clone(self), job.id);
        let task = spawn_local(async move {
            let finding = jobs::run(job, &driver.executor.hooks, &driver.executor.classifiers).await;
            driver.jobs.borrow_mut().remove(&id);
            driver.enqueue_internal(Input::JobCompleted(id, Box::new(finding)));
        });
        self.jobs.borrow_mut().insert(id, task.abort_handle());
    }

    fn watch_process(self: &Rc<Self>, process: Process) {
        if self.watched_processes.borrow_mut().insert(process) {
            let driver = Rc::clone(self);
            spawn_local(async move {
                while wait_for_exit(process).await.is_err() {
                    tokio::time::sleep(WATCH_RETRY_DELAY).await;
                }
                driver.watched_processes.borrow_mut().remove(&process);
                driver.enqueue_internal(Input::ProcessExited(process));
            });
        }
    }

    fn prune(&self, client: ClientId, seq: u64, before: Timestamp) {
        let executor = Arc::clone(&self.executor);
        self.mailbox.prune(before, move |result| {
            let result = result.map(|pruned| (pruned.segments, pruned.bytes)).map_err(|error| error.to_string());
            executor.send_input(Input::Pruned { client, seq, result });
        });
    }

    /// Returns whether the leader is to go on.
    fn update_wake_time(&self) -> bool {
        let machine = self.machine.borrow();
        let is_idle = || self.inputs.borrow().is_empty() && machine.is_idle(std::process::id());
        let idle_timeout = self.idle_timeout.filter(|_| is_idle());
        self.exit_at.set(idle_timeout.map(|timeout| self.exit_at.get().unwrap_or_else(|| Timestamp::now() + timeout)));
        let wake_at = machine.next_wake().into_iter().chain(self.exit_at.get()).min();
        if self.wake_at.replace(wake_at) != wake_at {
            self.wake_time_changed.notify_one();
        }
        self.exit_at.get().is_none_or(|exit_at| Timestamp::now() < exit_at)
    }

    pub async fn run_timer(self: Rc<Self>) {
        loop {
            let Some(wake_at) = self.wake_at.get() else {
                self.wake_time_changed.notified().await;
                continue;
            };
            if tokio::time::timeout(wake_at.since(Timestamp::now()), self.wake_time_changed.notified()).await.is_err() {
                self.wake_at.set(None);
                self.enqueue_internal(Input::Tick);
            }
        }
    }

    /// Handles the inputs that are left, and writes and sends their effects.
    pub fn flush(&self) {
        while let Some(effects) = self.run_machine() {
            self.commit(effects);
            if self.inputs.borrow().is_empty() {
                break;
            }
        }
    }

    pub fn close_connections(&self) {
        self.outboxes.take().values().for_each(|outbox| outbox.close());
    }

    pub fn close_mailbox(&self) {
        self.mailbox.close();
    }
}

async fn wait_for_exit(process: Process) -> std::io::Result<()> {
    let pidfd = tokio::task::spawn_blocking(move || process_table::open_pidfd(to_process_id(process))).await??;
    match pidfd {
        Some(pidfd) => Socket::new(pidfd)?.readable().await.map(drop),
        None => Ok(()),
    }
}
