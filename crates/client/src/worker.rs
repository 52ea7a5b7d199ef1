use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use askup_protocol::{
    Acting, AgentId, AgentSpec, Call, Decision, Digest, FromLeader, Input, Launch, Message, Op, Post, Purpose, Reply,
    StateDir, Status, Ticket, Timestamp, ToLeader, Undecided,
};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::link::{Link, Release};
use crate::named::{Named, OnDecision};
use crate::{Approver, Ask, Builder, Error};

/// Sends an operation, and takes the expected reply apart.
macro_rules! call {
    ($client:expr, $op:expr) => {
        call!($client, $op, Reply::Done => ())
    };
    ($client:expr, $op:expr, $reply:pat => $value:expr) => {
        match $client.call($op).await? {
            $reply => Ok($value),
            _ => Err(Error::Unexpected),
        }
    };
}
pub(crate) use call;

/// The side that asks. Clones share one connection, on which any number of requests can be in flight.
///
/// When the last clone is dropped, the leader withdraws whatever is still pending.
#[derive(Clone)]
pub struct Worker {
    link: Arc<Link>,
    named: Arc<Named>,
    acting: Option<Acting>,
    dir: Arc<Path>,
    reader: Arc<MessageReader>,
}

#[derive(Default)]
struct MessageReader {
    /// The numbers of the messages in the latest reply that are not yet marked as read.
    unread_numbers: Mutex<BTreeSet<u64>>,
    /// The leader tells readers apart by client, so clones of one worker take turns in [`Worker::recv`].
    recv_lock: tokio::sync::Mutex<()>,
}

/// The `[concurrency]` slots of an allowed call. Dropping it frees them.
#[must_use = "dropping the guard frees the slots"]
pub struct LeaseGuard {
    worker: Worker,
    ticket: Ticket,
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.worker.send_detached(Op::ReleaseLease(self.ticket));
    }
}

/// A request in flight. Dropping it cancels the request, and takes it out of the inbox.
#[must_use = "dropping a request cancels it"]
pub struct Posted {
    _request: Option<Arc<Release>>,
}

/// The policy's immediate answer to [`Worker::consult`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Consulted {
    Decided(Decision),
    Undecided(Undecided),
}

impl Consulted {
    pub(crate) fn from_reply(reply: FromLeader) -> Result<Self, Error> {
        match reply {
            FromLeader::Undecided { undecided, .. } => Ok(Self::Undecided(undecided)),
            reply => decision_in(reply).map(Self::Decided),
        }
    }
}

impl Worker {
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Connects with the defaults, waiting up to 10 s for a leader.
    pub async fn connect() -> Result<Self, Error> {
        Self::builder().connect().await
    }

    pub(crate) fn new(link: Arc<Link>) -> Self {
        let dir = link.shared().endpoint.hello.dir.as_path().into();
        Self { link, named: Named::new(), acting: None, dir, reader: Arc::default() }
    }

    pub fn state_dir(&self) -> &StateDir {
        &self.link.shared().endpoint.state_dir
    }

    /// This worker's working directory.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A call made from this worker's directory.
    pub fn tool(&self, tool: impl Into<String>, input: impl Into<Input>) -> Call {
        Call::new(tool, input.into(), self.dir())
    }

    /// A `Bash` call made from this worker's directory.
    pub fn shell(&self, command: &str) -> Call {
        Call::shell(command, self.dir())
    }

    /// Registers `callback` for the request, and then posts it. The callback runs once, on the connection's task, so it
    /// should be quick.
    ///
    /// ```no_run
    /// # async fn example(worker: askup_client::Worker) -> Result<(), askup_client::Error> {
    /// let request = worker.post(worker.shell("git push"), |decision| println!("{decision:?}"))?;
    /// drop(request); // Cancels it, unless it has been decided.
    /// # Ok(()) }
    /// ```
    pub fn post(
        &self,
        ask: impl Into<Ask>,
        callback: impl FnOnce(Result<Decision, Error>) + Send + 'static,
    ) -> Result<Posted, Error> {
        let ask = ask.into();
        // The table of callbacks is shared between threads, and this spares callers a `Sync` bound.
        let callback = Mutex::new(callback);
        let callback: OnDecision = Box::new(move |result| callback.into_inner()(result));
        let request = match ask.id.clone() {
            Some(id) => self.named.join(id, Digest::of(&ask.call), callback, |finish| self.submit(ask, finish))?,
            None => Some(Arc::new(self.submit(ask, callback)?)),
        };
        Ok(Posted { _request: request })
    }

    /// Posts the request and waits for its decision, through any outage of the leader. Dropping the future cancels it.
    pub async fn ask(&self, ask: impl Into<Ask>) -> Result<Decision, Error> {
        let (sender, receiver) = oneshot::channel();
        let _request = self.post(ask, |decision| drop(sender.send(decision)))?;
        receiver.await.unwrap_or(Err(Error::Closed))
    }

    /// Returns the guard to hold while the call that `decision` allowed runs, if it matched a `[concurrency]` rule.
    /// Without a guard, the slot is held until this client ends.
    pub fn guard_lease(&self, decision: &Decision) -> Option<LeaseGuard> {
        decision.lease.map(|ticket| LeaseGuard { worker: self.clone(), ticket })
    }

    /// Gets the policy's verdict at once. An allow or a deny is logged; anything else leaves nothing pending.
    pub async fn consult(&self, call: Call) -> Result<Consulted, Error> {
        let post = |seq| ToLeader::Post(self.plain_post(seq, Purpose::Consult(call)));
        Consulted::from_reply(self.link.exchange(post).await?)
    }

    /// Asks to start an agent, as a child of the caller if that is an agent. If allowed, the agent is queued; starting
    /// its runner is up to the caller, and is what the `askup-swarm` crate does.
    pub async fn spawn(&self, spec: AgentSpec) -> Result<AgentId, Error> {
        let reply = self.link.exchange(|seq| ToLeader::Post(self.plain_post(seq, Purpose::Spawn(spec.into())))).await?;
        let decision = decision_in(reply)?;
        decision.spawned.ok_or_else(|| Error::SpawnDenied(decision.into()))
    }

    /// Spawns an agent that lives inside this program, and returns the worker that speaks for it. It starts in this
    /// worker's directory and, if it has a parent, in `bubble` mode; `configure` can change that.
    ///
    /// ```no_run
    /// # async fn example(worker: askup_client::Worker) -> Result<(), askup_client::Error> {
    /// let lead = worker.subagent("lead", |spec| spec.may_approve.push("Bash(cargo build:*)".into())).await?;
    /// let builder = lead.subagent("builder", |_| {}).await?;
    /// // `lead.approver()` now sees this request, and may allow it.
    /// builder.ask(builder.shell("cargo build")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn subagent(
        &self,
        name: impl Into<String>,
        configure: impl FnOnce(&mut AgentSpec),
    ) -> Result<Self, Error> {
        let mut spec = AgentSpec::new(name, Launch::InProcess, self.dir());
        configure(&mut spec);
        let dir = spec.dir.as_path().into();
        let acting = Acting { agent: self.spawn(spec).await?, owner: self.link.shared().endpoint.hello.client };
        Ok(Self {
            link: Arc::clone(&self.link),
            named: Named::new(),
            acting: Some(acting),
            dir,
            reader: Arc::default(),
        })
    }

    /// The agent that this worker speaks for, if it came from [`Worker::subagent`].
    pub fn agent(&self) -> Option<AgentId> {
        self.acting.map(|acting| acting.agent)
    }

    /// This agent's say over its descendants: it sees their requests, may deny any, and may allow within its grant.
    pub fn approver(&self) -> Approver {
        Approver::new(Arc::clone(&self.link), self.acting)
    }

    /// Sends a message. It is on disk when this returns.
    pub async fn send(&self, to: impl Into<String>, text: impl Into<String>) -> Result<(), Error> {
        self.approver().send(to, text, false).await
    }

    /// The unread messages, in order; with `wait`, at least one. They stay unread until [`Worker::mark_read`], but no
    /// other client gets them meanwhile.
    pub async fn messages(&self, wait: bool) -> Result<Vec<Message>, Error> {
        self.fetch_messages(wait, None).await
    }

    /// As [`Worker::messages`], for at most `limit` messages.
    pub async fn fetch_messages(&self, wait: bool, limit: Option<u32>) -> Result<Vec<Message>, Error> {
        let messages: Vec<Message> = call!(self, Op::Recv { wait, limit }, Reply::Messages(messages) => messages)?;
        *self.reader.unread_numbers.lock() = messages.iter().map(|message| message.number).collect();
        Ok(messages)
    }

    /// Marks this message, and all before it that this worker has fetched, as read.
    pub async fn mark_read(&self, message: &Message) -> Result<(), Error> {
        let mut numbers: Vec<u64> = self.reader.unread_numbers.lock().extract_if(..message.number, |_| true).collect();
        numbers.push(message.number);
        call!(self, Op::Received { numbers })
    }

    /// Waits for the next message, and marks it as read.
    pub async fn recv(&self) -> Result<Message, Error> {
        let _lock = self.reader.recv_lock.lock().await;
        let message = self.fetch_messages(true, Some(1)).await?.pop().ok_or(Error::Unexpected)?;
        self.mark_read(&message).await?;
        Ok(message)
    }

    pub async fn status(&self) -> Result<Status, Error> {
        call!(self, Op::Status, Reply::Status(status) => status)
    }

    /// Waits until the connection is up, or down.
    pub async fn until_connected(&self, connected: bool) {
        drop(self.link.shared().connected.subscribe().wait_for(|now| *now == connected).await);
    }

    /// Sends any operation. The typed methods are all built on this.
    pub async fn call(&self, op: Op) -> Result<Reply, Error> {
        self.link.call(self.acting, op).await
    }

    /// Sends `op` in order with this client's other messages, and ignores the reply.
    pub(crate) fn send_detached(&self, op: Op) {
        let message = |seq| ToLeader::Op { seq, acting: self.acting, op };
        drop(self.link.shared().submit_detached(message, None, Box::new(drop)));
    }

    fn submit(&self, ask: Ask, callback: OnDecision) -> Result<Release, Error> {
        let Ask { call, id, timeout, subagent, transcript, on_behalf_of, lease_holder } = ask;
        let (deadline, has_transcript) = (timeout.map(|timeout| Timestamp::now() + timeout), transcript.is_some());
        let purpose = match on_behalf_of {
            Some(agent) => Purpose::OnBehalf(agent, call),
            None => Purpose::Ask(call),
        };
        let post = |seq| Post { id, subagent, deadline, has_transcript, lease_holder, ..self.plain_post(seq, purpose) };
        let callback = Box::new(|reply: Result<FromLeader, Error>| callback(reply.and_then(decision_in)));
        self.link.shared().submit(|seq| ToLeader::Post(post(seq)), transcript, callback)
    }

    fn plain_post(&self, seq: u64, purpose: Purpose) -> Post {
        Post { acting: self.acting, ..Post::new(seq, purpose) }
    }
}

pub(crate) fn decision_in(reply: FromLeader) -> Result<Decision, Error> {
    match reply {
        FromLeader::Decided { decision, .. } => Ok(Arc::unwrap_or_clone(decision)),
        _ => Err(Error::Unexpected),
    }
}
