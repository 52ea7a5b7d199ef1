//! The tokio server that drives the machine on one thread. A pool runs its queries, and the mailbox syncs on another.

mod background;
mod connection;
mod delivery;
mod driver;
mod executor;
mod file_watch;
mod inputs;
mod jobs;
mod pool;
mod snapshots;
mod sockets;

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use askup_hooks::{Decider, Runner};
use askup_mailbox::{Disk, Mailbox, Observer, RealDisk};
use askup_policy::{Places, Store};
use askup_protocol::record::LeaderOptions;
use askup_protocol::{Context, Scope, Side, StateDir, Timestamp};
use tokio::sync::{mpsc, oneshot};
use tokio::task::LocalSet;

pub use self::background::Background;
use self::driver::Driver;
use self::executor::Executor;
use self::file_watch::FileWatch;
use self::sockets::{Claim, FileIdentity};
use crate::machine::{Input, Machine, Options, Timeouts};

/// How long connections wait for the recovered requests to be evaluated, so that a first snapshot shows their verdicts.
const RECOVERY_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another leader{} is already running in {}", .pid.map(|pid| format!(" (process {pid})")).unwrap_or_default(), .dir.display())]
    AlreadyRunning { dir: PathBuf, pid: Option<u32> },
    #[error("cannot {action} {}: {cause}", .path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("the state directory {} was removed or replaced, so nothing more can be recorded", .0.display())]
    StateRemoved(PathBuf),
    #[error(transparent)]
    Settings(#[from] askup_policy::Error),
    #[error(transparent)]
    Mailbox(#[from] askup_mailbox::Error),
}

/// How to start a [`Leader`].
#[must_use]
pub struct Builder {
    state_dir: StateDir,
    options: Options,
    places: Option<Places>,
    timeouts: Timeouts,
    deciders: Vec<Arc<dyn Decider>>,
    observer: Option<Observer>,
    retention: Option<Duration>,
    disk: Arc<dyn Disk>,
    exit_when_idle: Option<Duration>,
}

/// A leader that owns its directory and has recovered its state. Clients can connect, and are served once
/// [`Leader::serve_until`] runs.
pub struct Leader {
    claim: Claim,
    state_dir: StateDir,
    machine: Machine,
    mailbox: Mailbox,
    executor: Arc<Executor>,
    inputs: mpsc::UnboundedReceiver<Input>,
    file_watch: FileWatch,
    failure: oneshot::Receiver<askup_mailbox::Error>,
    exit_when_idle: Option<Duration>,
}

impl Builder {
    /// Rules, settings files and a mode for every agent.
    pub fn options(self, options: LeaderOptions) -> Self {
        Self { options: Options::Given(Arc::new(options)), ..self }
    }

    /// For a leader that askup starts by itself. It exits after being idle this long, and takes over the options of a
    /// leader that left work behind.
    pub fn automatic(self, idle: Duration) -> Self {
        Self { options: Options::Inherited, exit_when_idle: Some(idle), ..self }
    }

    /// Where settings are looked for. The default comes from the environment.
    pub fn places(self, places: Places) -> Self {
        Self { places: Some(places), ..self }
    }

    pub fn timeouts(self, timeouts: Timeouts) -> Self {
        Self { timeouts, ..self }
    }

    /// Adds a decider, which runs with the `PermissionRequest` hooks.
    pub fn decider(mut self, decider: impl Decider) -> Self {
        self.deciders.push(Arc::new(decider));
        self
    }

    /// Sees every record once it is on disk.
    pub fn observer(self, observer: Option<Observer>) -> Self {
        Self { observer, ..self }
    }

    /// How long history is kept. The default is for ever.
    pub fn retention(self, retention: Option<Duration>) -> Self {
        Self { retention, ..self }
    }

    /// What the journal is written through. Tests put faults behind it.
    pub fn disk(self, disk: Arc<dyn Disk>) -> Self {
        Self { disk, ..self }
    }

    /// Takes the directory, checks the settings, recovers the mailbox and opens the sockets.
    pub fn start(self) -> Result<Leader, Error> {
        let Self { state_dir, options, places, timeouts, deciders, observer, retention, disk, exit_when_idle } = self;
        let mut claim = Claim::take(&state_dir)?;
        let mut places = places.unwrap_or_else(Places::from_env);
        places.state = Some(state_dir.path().into());
        let store = Store::new(places);
        if let Options::Given(options) = &options {
            // A file or rule that every agent depends on is refused now, not at each request.
            let scope = Scope { dir: "/".into(), settings: options.settings.clone(), layers: options.layers.clone() };
            store.judge(&Context::single(scope, options.mode))?;
        }

        let ((input_sender, inputs), watch_channel) = (mpsc::unbounded_channel(), std::sync::mpsc::channel());
        let executor = Arc::new(Executor::new(store, Runner::new(deciders), input_sender, watch_channel.0.clone()));

        let ((failed, failure), space_executor) = (oneshot::channel(), Arc::clone(&executor));
        let mailbox_options = askup_mailbox::Options {
            on_failure: Some(Box::new(|error| drop(failed.send(error)))),
            space_observer: Some(Box::new(move |warning| space_executor.set_space_warning(warning))),
            observer,
            retention,
            disk,
            ..Default::default()
        };
        let (mailbox, live) = Mailbox::open(state_dir.mailbox(), mailbox_options)?;
        let machine = Machine::recover(options, timeouts, live, Timestamp::now());
        executor.hide_credentials(&machine.options().settings);
        let required_files = vec![FileIdentity::read(state_dir.lock())?, FileIdentity::read(state_dir.mailbox())?];
        let file_watch = FileWatch::start(Arc::clone(&executor), watch_channel, required_files)
            .map_err(|cause| Error::Io { action: "watch", path: state_dir.path().into(), cause })?;
        claim.listen()?;
        Ok(Leader { claim, state_dir, machine, mailbox, executor, inputs, file_watch, failure, exit_when_idle })
    }
}

impl Leader {
    pub fn builder(state_dir: StateDir) -> Builder {
        Builder {
            state_dir,
            options: Options::Given(Arc::default()),
            places: None,
            timeouts: Timeouts::default(),
            deciders: Vec::new(),
            observer: None,
            retention: None,
            disk: Arc::new(RealDisk),
            exit_when_idle: None,
        }
    }

    /// The options in force, which may be inherited.
    pub fn options(&self) -> &LeaderOptions {
        self.machine.options()
    }

    /// Serves until `stop` completes or a person asks it to stop, then syncs and closes. What is pending stays so for
    /// the next leader. It fails, with nothing more sent, if the journal cannot be written or is removed.
    pub async fn serve_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { mut claim, state_dir, machine, mailbox, executor, inputs, file_watch, failure, exit_when_idle } =
            self;
        let driver = Rc::new(Driver::new(machine, mailbox, executor, exit_when_idle));
        askup_os::scheduling::request_short_slice();
        let tasks = LocalSet::new();
        let serving = tasks.spawn_local(Rc::clone(&driver).run());
        for side in [Side::Worker, Side::Approver] {
            let (driver, listener) = (Rc::clone(&driver), claim.listener(side)?);
            tasks.spawn_local(async move {
                _ = tokio::time::timeout(RECOVERY_WAIT, driver.wait_until(|machine| !machine.has_pending_queries()))
                    .await;
                connection::accept(driver, listener, side).await;
            });
        }
        tasks.spawn_local(Rc::clone(&driver).forward_inputs(inputs));
        tasks.spawn_local(Rc::clone(&driver).run_timer());
        let result = tasks
            .run_until(async {
                tokio::select! {
                    biased;
                    () = file_watch.wait_for_state_removal() => Err(Error::StateRemoved(state_dir.path().into())),
                    Ok(error) = failure => Err(error.into()),
                    () = stop => Ok(()),
                    // A panic in the machine leaves it in an unknown state, from which nothing may be decided.
                    served = serving => served.map_err(|panic| std::panic::resume_unwind(panic.into_panic())),
                }
            })
            .await;
        claim.remove_own_sockets();
        if matches!(result, Err(Error::StateRemoved(_))) {
            // Closing would write the index by its path, which may be another leader's by now.
            driver.close_connections();
            std::mem::forget(driver);
        } else {
            driver.flush();
            driver.close_mailbox();
        }
        drop(tasks);
        result
    }
}
