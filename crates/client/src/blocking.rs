//! The SDK for programs with no async runtime. Do not call it from inside one.
//!
//! ```no_run
//! use askup_client::{Worker, blocking};
//!
//! let worker = blocking::Worker::connect(Worker::builder().name("script"))?;
//! println!("{}", worker.ask(worker.shell("make install"))?.behavior);
//! # Ok::<(), askup_client::Error>(())
//! ```
//!
//! There is no background thread: the connection is served by whichever caller is waiting.

use std::sync::Arc;

use askup_protocol::{Call, Decision, Event, Outcome, Response, Selector, Snapshot};
use tokio::runtime::Runtime;

use crate::{Ask, Builder, Error};

/// An async client, with the runtime that serves it. Threads can share it, each with its own request in flight.
#[derive(Clone)]
pub struct Blocking<T> {
    client: T,
    runtime: Arc<Runtime>,
}

pub type Worker = Blocking<crate::Worker>;
pub type Approver = Blocking<crate::Approver>;
pub type Watch = Blocking<crate::Watch>;

impl<T> Blocking<T> {
    fn start(connect: impl Future<Output = Result<T, Error>>) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = Arc::new(runtime.map_err(|error| Error::system("start a runtime", &error))?);
        Ok(Self { client: runtime.block_on(connect)?, runtime })
    }

    /// Runs any method of the async client: `worker.run(async |worker| worker.send("lead", "done").await)`.
    pub fn run<R>(&self, method: impl AsyncFnOnce(&T) -> R) -> R {
        self.runtime.block_on(method(&self.client))
    }
}

impl Worker {
    pub fn connect(options: Builder) -> Result<Self, Error> {
        Self::start(options.connect())
    }

    /// See [`crate::Worker::shell`].
    pub fn shell(&self, command: &str) -> Call {
        self.client.shell(command)
    }

    /// See [`crate::Worker::ask`].
    pub fn ask(&self, ask: impl Into<Ask>) -> Result<Decision, Error> {
        self.runtime.block_on(self.client.ask(ask))
    }
}

impl Approver {
    pub fn connect(options: Builder) -> Result<Self, Error> {
        Self::start(options.connect_approver())
    }

    /// See [`crate::Approver::snapshot`].
    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        self.runtime.block_on(self.client.snapshot())
    }

    /// See [`crate::Approver::answer`].
    pub fn answer(&self, select: impl Into<Selector>, response: Response) -> Result<Outcome, Error> {
        self.runtime.block_on(self.client.answer(select, response))
    }

    /// See [`crate::Approver::watch`].
    pub fn watch(&self) -> Watch {
        Watch { client: self.run(async |approver| approver.watch()), runtime: Arc::clone(&self.runtime) }
    }
}

impl Watch {
    /// See [`crate::Watch::next_batch`].
    pub fn next_batch(&mut self) -> Result<Vec<Event>, Error> {
        self.runtime.block_on(self.client.next_batch())
    }
}
