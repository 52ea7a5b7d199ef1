//! A run in progress.

use std::collections::HashMap;
use std::sync::Arc;

use askup_protocol::{AgentId, AgentInfo, Event, Op, RunId};
use askup_runner::{RunnerPool, log};
use askup_worktree::{Registry, Resolver, WorktreeReport};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::error::Result;
use crate::scheduler::{self, Scheduler};
use crate::{Host, Leader, Plan, Task, rules};

/// How much progress may wait for a slow reader. Runners keep further output in their logs.
const BACKLOG: usize = 256;

/// News from a run. `task` is an index into the plan's tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Progress {
    /// The next bytes that an agent wrote, to either stream. They are not yet safe for a terminal; see [`log::LineSplitter`].
    Output { task: usize, bytes: Vec<u8> },
    /// An agent has ended, after all its output.
    Ended { task: usize, agent: Arc<AgentInfo> },
    /// What became of an agent's worktree. This comes when all agents have ended.
    Work { task: usize, work: WorktreeReport },
    /// Something that the person should know.
    Notice(String),
    /// What another host's leader says of the run. A run on this host has none: its leader can be watched.
    Event(Event),
}

/// How a run is ended early; see [`Stopper`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Halt {
    Stop,
    Kill,
}

/// Runs a plan's agents on this host, and keeps a leader alive for them.
///
/// Dropping it leaves the running agents running; those that have not started never will.
///
/// ```no_run
/// use askup_swarm::{Host, Progress, Run, Swarm};
///
/// # async fn example(host: Host) -> Result<(), askup_swarm::Error> {
/// let plan = Swarm::read("swarm.toml".as_ref(), None)?.plan;
/// let mut run = Run::start(&host.leader().await?, plan).await?;
/// while let Some(progress) = run.next().await {
///     if let Progress::Ended { agent, .. } = progress {
///         println!("{}: {}", agent.name, agent.state);
///     }
/// }
/// # Ok(()) }
/// ```
pub struct Run {
    id: RunId,
    agents: Vec<AgentId>,
    progress: mpsc::Receiver<Progress>,
    stopper: Stopper,
    _scheduler: AbortOnDropHandle<()>,
}

/// Stops a run from elsewhere.
#[derive(Clone)]
pub struct Stopper(mpsc::UnboundedSender<Halt>);

impl Run {
    /// Checks the worktree options, declares the run, and begins to start its agents. On an error none has started.
    pub async fn start(leader: &Leader, plan: Plan) -> Result<Self> {
        let Plan { run, mut tasks } = plan;
        tasks.iter_mut().for_each(|task| crate::restrict_mode(&mut task.spec, task.mode_limit, run.mode));
        let (worker, dependents) = (leader.worker().clone(), scheduler::list_dependents(&tasks)?);
        tasks.iter_mut().try_for_each(|task| crate::spawn::resolve_sandbox_directory(&mut task.spec))?;
        let worktree_ids = resolve_worktrees(leader.host(), &mut tasks).await?;
        let pool = RunnerPool::start(leader.host())?;
        let mut secret_variables = rules::secret_variables(&run, tasks.iter().map(|task| &task.spec));
        secret_variables.extend(worker.status().await?.secret_variables);
        let (id, agents) = worker.open_run(run, tasks.iter().map(|task| task.spec.clone()).collect()).await?;
        if let Some(earlier_run) = tasks.iter().find_map(|task| task.options.earlier_run) {
            worker.call(Op::InheritBudgets { run: id, earlier_run }).await?;
        }
        log::create_private_directory(&worker.state_dir().run_dir(id))?;
        let entries =
            agents.clone().into_iter().zip(tasks).zip(dependents).map(|((id, task), after)| (id, task, after));
        let leader = leader.clone();
        Ok(Self::driven_by(id, agents, |sender, commands| async move {
            let scheduler = Scheduler { worker, pool, run: id, secret_variables, progress: sender.clone() };
            let _lock = log::lock_run_directory(&leader.host().state_dir().run_dir(id));
            tokio::select! {
                () = scheduler.run(entries, commands) => {}
                never = leader.keep_alive(|notice| drop(sender.try_send(Progress::Notice(notice)))) => never,
            }
            if worktree_ids.is_empty() {
                return;
            }
            for work in askup_runner::read_worktree_reports(leader.host().state_dir(), id).await {
                if let Some(&task) = worktree_ids.get(&work.id) {
                    drop(sender.send(Progress::Work { task, work }).await);
                }
            }
        }))
    }

    /// A run with a scheduler of the caller's own, such as one for other hosts. It is over when that returns.
    pub fn driven_by<F: Future<Output = ()> + Send + 'static>(
        id: RunId,
        agents: Vec<AgentId>,
        scheduler: impl FnOnce(mpsc::Sender<Progress>, mpsc::UnboundedReceiver<Halt>) -> F,
    ) -> Self {
        let ((sender, progress), (stopper, halts)) = (mpsc::channel(BACKLOG), mpsc::unbounded_channel());
        let scheduler = AbortOnDropHandle::new(tokio::spawn(scheduler(sender, halts)));
        Self { id, agents, progress, stopper: Stopper(stopper), _scheduler: scheduler }
    }

    pub fn id(&self) -> RunId {
        self.id
    }

    /// The agents' ids, in the order of the plan's tasks.
    pub fn agents(&self) -> &[AgentId] {
        &self.agents
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// The next news, or `None` once the run is over and no process of it is left. It is safe to use in `select!`.
    pub async fn next(&mut self) -> Option<Progress> {
        self.progress.recv().await
    }

    /// Whether [`Run::next`] would have to wait.
    pub fn is_quiet(&self) -> bool {
        self.progress.is_empty()
    }
}

/// Resolves the worktree options of the tasks that will run, and returns each one's index by its worktree's id.
async fn resolve_worktrees(host: &Host, tasks: &mut [Task]) -> Result<HashMap<String, usize>> {
    let registry = Registry::new(host.state_dir().path());
    let (mut resolver, mut indexes) = (Resolver::new(&registry), HashMap::new());
    for (index, Task { spec, options, done_before, .. }) in tasks.iter_mut().enumerate() {
        if let Some(worktree) = options.worktree.as_mut().filter(|_| !*done_before) {
            if indexes.is_empty() {
                registry.recover().await?;
            }
            resolver.resolve(worktree, &spec.name, &spec.dir).await?;
            indexes.insert(worktree.id.clone(), index);
        }
    }
    Ok(indexes)
}

impl Stopper {
    /// Skips the agents that have not started, and ends the others: SIGTERM, then SIGKILL after a few seconds.
    pub fn stop(&self) {
        self.halt(Halt::Stop);
    }

    /// As [`Stopper::stop`], with no grace.
    pub fn kill(&self) {
        self.halt(Halt::Kill);
    }

    pub fn halt(&self, how: Halt) {
        _ = self.0.send(how);
    }
}
