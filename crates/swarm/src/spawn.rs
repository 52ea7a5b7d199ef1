//! Starts one agent, as a child of the caller if that is an agent.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use askup_client::Worker;
use askup_protocol::{AgentId, AgentInfo, AgentSpec, AgentState, Exit, Launch, Op, Reply, RunId, RunSpec, Status};
use askup_runner::{Checkpoint, Origin, PoolCommand, RunnerEvent, RunnerPool, RunnerSpec, Stream, log, sandbox};
use askup_worktree::{Checkout, Registry, Resolver, WorktreeOptions};

use crate::error::{Error, IoContext, Result};
use crate::{Host, Options, rules, spawn_service};

/// An agent that has started or is waiting for a slot. Dropping this leaves it running.
pub struct Spawned {
    id: AgentId,
    worker: Worker,
    pool: RunnerPool,
    /// Output that arrived before [`RunnerEvent::Launched`].
    early_output: VecDeque<RunnerEvent>,
    runner_error: Option<String>,
    has_runner_exited: bool,
}

/// Asks the leader whether the caller may start this agent, and if so starts its runner. A refusal is
/// [`askup_client::Error::SpawnDenied`].
///
/// The runner is a descendant of this process or, from inside a sandbox, of the calling agent's runner.
///
/// ```no_run
/// use askup_client::{AgentSpec, Launch, Worker};
/// use askup_swarm::{Host, Options, spawn};
///
/// # async fn example(worker: Worker) -> Result<(), askup_swarm::Error> {
/// let host = Host::new(worker.state_dir().clone(), "askup");
/// let spec = AgentSpec::new("tests", Launch::Command(vec!["cargo".into(), "test".into()]), worker.dir());
/// let ended = spawn(&host, &worker, spec, Options::default()).await?.wait(|_, _| {}).await?;
/// println!("{}", ended.state);
/// # Ok(()) }
/// ```
pub async fn spawn(host: &Host, worker: &Worker, mut spec: AgentSpec, mut options: Options) -> Result<Spawned> {
    if sandbox::is_confined() {
        let (id, pool) = spawn_service::request_spawn(spec, options).await?;
        return Ok(Spawned::wait_for_launch(id, worker, pool).await);
    }
    let status = worker.status().await?;
    spec.sandbox |= status.caller.as_ref().is_some_and(|parent| parent.sandbox);
    resolve_sandbox_directory(&mut spec)?;
    if let Some(parent) = &status.caller {
        restrict_child(parent, &spec, &options)?;
    }
    if let Some(worktree) = &mut options.worktree {
        resolve_worktree(host, worker, worktree, &spec, status.caller.as_deref()).await?;
    }
    start_agent(host, worker, &status, spec, options).await
}

/// Spawns again the calling agent's unfinished children of `earlier_run`, in their worktrees and conversations.
pub async fn continue_children(host: &Host, earlier_run: RunId) -> Result<()> {
    let worker = connect_worker(host).await?;
    let status = worker.status().await?;
    let parent =
        status.caller.as_ref().ok_or_else(|| Error::Invalid("only an agent has children to continue".into()))?;
    let mut failures = Vec::new();
    for (mut spec, options) in Checkpoint::list_unfinished_children(host.state_dir(), earlier_run, &parent.name) {
        // The stored directory is the one in its worktree.
        if let Some(WorktreeOptions { source: Some(source), subdirectory, .. }) = &options.worktree {
            spec.dir = source.root.join(subdirectory).components().collect();
        }
        let (name, options) = (spec.name.clone(), Options { earlier_run: Some(earlier_run), ..options });
        (spec.sandbox, spec.parent) = (spec.sandbox || parent.sandbox, None);
        let result = async {
            // The parent may be confined more narrowly than it was.
            restrict_child(parent, &spec, &Options::default())?;
            start_agent(host, &worker, &status, spec, options).await
        };
        failures.extend(result.await.err().map(|error| format!("cannot continue {name}: {error}")));
    }
    failures.is_empty().ok_or_else(|| Error::Invalid(failures.join("; ")))
}

/// Asks the leader for the agent, and starts its runner. `status` is the caller's.
async fn start_agent(
    host: &Host,
    worker: &Worker,
    status: &Status,
    mut spec: AgentSpec,
    options: Options,
) -> Result<Spawned> {
    askup_runner::check_vendor(&spec, &options, status.has_cost_limit || spec.budget.max_cost_micros.is_some())?;
    let mut secret_variables = rules::secret_variables(&RunSpec::default(), [&spec]);
    secret_variables.extend_from_slice(&status.secret_variables);
    let pool = RunnerPool::start(host)?;
    let id = worker.spawn(spec.clone()).await?;
    let (run, origin) = match &status.caller {
        Some(parent) => (parent.run, Origin::SpawnedByAgent),
        None => (find_run(worker, id).await?, Origin::SpawnedByPerson),
    };
    spec.parent = status.caller.as_ref().map(|parent| parent.name.clone());
    let spec = RunnerSpec { id, run, agent: spec, options, secret_variables, origin, is_resumed: false };
    Spawned::launch(host, worker, pool, spec).await
}

/// Makes a sandboxed agent's directory a real path, so that its runner can tell if a link has replaced it since.
pub(crate) fn resolve_sandbox_directory(spec: &mut AgentSpec) -> Result<()> {
    if spec.sandbox {
        spec.dir = spec.dir.canonicalize().with_path("find", &spec.dir)?;
    }
    Ok(())
}

/// Fails if the child would get something that the leader cannot judge, or that its parent's sandbox withholds.
fn restrict_child(parent: &AgentInfo, spec: &AgentSpec, options: &Options) -> Result<()> {
    if options.exceeds_agent_spec() {
        let message = "an agent cannot give its child variables, arguments for a vendor, setup or verify commands, or \
                       more access in a sandbox, since the leader would not see them; put them in the child's command";
        return Err(Error::Invalid(message.into()));
    }
    if parent.sandbox {
        if matches!(&spec.launch, Launch::Vendor { command, .. } if !command.is_empty()) {
            let message = "a sandboxed agent cannot give its child both a kind and a command, since that program would \
                           get the vendor's keys and files; omit one of them, or declare the child in the swarm file";
            return Err(Error::Invalid(message.into()));
        }
        if !spec.dir.starts_with(&parent.dir) || spec.layers.iter().any(|layer| !layer.directories.is_empty()) {
            return Err(Error::Invalid(format!(
                "a sandboxed agent's child can work only inside {}",
                parent.dir.display()
            )));
        }
    }
    Ok(())
}

/// Resolves the options of a new worktree. A child's is made from its parent's checkout, and merges into its branch.
async fn resolve_worktree(
    host: &Host,
    worker: &Worker,
    options: &mut WorktreeOptions,
    spec: &AgentSpec,
    parent: Option<&AgentInfo>,
) -> Result<()> {
    options.id.clear();
    let registry = Registry::new(host.state_dir().path());
    let mut resolver = Resolver::new(&registry);
    let Some(parent) = parent else { return Ok(resolver.resolve(options, &spec.name, &spec.dir).await?) };

    // The parent, or an agent that spawned it, could have written the configuration of any other repository.
    let checkout = Checkout::discover(&find_trusted_directory(worker, parent).await?).await?;
    let directory = spec.dir.canonicalize().with_path("find", &spec.dir)?;
    if Checkout::discover(&directory).await? != checkout {
        let root = checkout.root.display();
        return Err(Error::Invalid(format!("a child's worktree can be made only from its parent's checkout, {root}")));
    }
    if options.base.is_some() {
        return Err(Error::Invalid("a child's worktree starts from its parent's branch, so it takes no base".into()));
    }
    // The parent can still replace `directory` or create a repository in it, so git does not run there again.
    resolver.resolve(options, &spec.name, &checkout.root).await?;
    options.subdirectory = directory.strip_prefix(&checkout.root).map(PathBuf::from).unwrap_or_default();
    Ok(())
}

/// Returns the directory of the outermost sandboxed agent that contains the directory of `caller`, or else its own.
async fn find_trusted_directory(worker: &Worker, caller: &AgentInfo) -> Result<PathBuf> {
    let Reply::Context(context) = worker.call(Op::Context).await? else {
        return Err(askup_client::Error::Unexpected.into());
    };
    let outermost = context.levels.iter().rfind(|level| level.sandboxed && caller.dir.starts_with(&level.scope.dir));
    Ok(outermost.map_or(&caller.dir, |level| &level.scope.dir).clone())
}

/// Connects to the leader. Outside an agent it starts one if none runs; inside, a new leader would be part of the agent.
pub async fn connect_worker(host: &Host) -> Result<Worker> {
    if std::env::var_os("ASKUP_AGENT").is_none() {
        return Ok(host.leader().await?.worker().clone());
    }
    Ok(Worker::builder().state_dir(host.state_dir().clone()).connect().await?)
}

async fn find_run(worker: &Worker, id: AgentId) -> Result<RunId> {
    let agents = worker.approver().agents().await?;
    Ok(agents.iter().find(|agent| agent.id == id).ok_or(askup_client::Error::Unexpected)?.run)
}

impl Spawned {
    /// Starts the runner of a queued agent, and waits until the agent no longer depends on this process.
    pub(crate) async fn launch(host: &Host, worker: &Worker, mut pool: RunnerPool, spec: RunnerSpec) -> Result<Self> {
        let id = spec.id;
        log::create_private_directory(&host.state_dir().run_dir(spec.run))?;
        pool.send_command(&PoolCommand::Start(spec.into())).await?;
        Ok(Self::wait_for_launch(id, worker, pool).await)
    }

    async fn wait_for_launch(id: AgentId, worker: &Worker, pool: RunnerPool) -> Self {
        let worker = worker.clone();
        let mut child =
            Self { id, worker, pool, early_output: VecDeque::new(), runner_error: None, has_runner_exited: false };
        while let Some(event) = child.receive_event().await {
            match event {
                RunnerEvent::Launched => break,
                RunnerEvent::Output(..) => child.early_output.push_back(event),
                _ => {}
            }
        }
        child
    }

    pub fn id(&self) -> AgentId {
        self.id
    }

    /// Returns whether it ended without having started, as when its program does not exist. [`Spawned::wait`] says why.
    pub fn failed_to_start(&self) -> bool {
        self.has_runner_exited
    }

    /// Waits for its end, and passes all that it writes to `on_output`. The caller holds no slot meanwhile.
    pub async fn wait(&mut self, mut on_output: impl FnMut(Stream, &[u8])) -> Result<Arc<AgentInfo>> {
        let (worker, id) = (self.worker.clone(), self.id);
        let copy_output = async {
            while let Some(event) = self.next_event().await {
                if let RunnerEvent::Output(stream, bytes) = event {
                    on_output(stream, &bytes);
                }
            }
        };
        Ok(tokio::join!(worker.wait(id), copy_output).0?)
    }

    /// Tells its runner to end it and all below it. This needs no leader.
    pub async fn stop(&mut self) -> Result<()> {
        Ok(self.pool.send_command(&PoolCommand::Stop).await?)
    }

    /// Returns `None` once the runner has exited and the leader knows of the agent's end.
    pub(crate) async fn next_event(&mut self) -> Option<RunnerEvent> {
        match self.early_output.pop_front() {
            None => self.receive_event().await,
            event => event,
        }
    }

    async fn receive_event(&mut self) -> Option<RunnerEvent> {
        if self.has_runner_exited {
            return None;
        }
        let error = match self.pool.next_message().await.map(|message| message.event) {
            Some(RunnerEvent::Exited { error }) => error,
            Some(RunnerEvent::Failed(error)) => {
                return Some(RunnerEvent::Failed(self.runner_error.insert(error).clone()));
            }
            Some(event) => return Some(event),
            None => Some("its fork server failed".into()),
        };
        self.has_runner_exited = true;
        if let Some(error) = error {
            let exit = Exit::new(AgentState::Lost).because(self.runner_error.take().unwrap_or(error));
            drop(self.worker.end(self.id, exit).await);
        }
        None
    }
}
