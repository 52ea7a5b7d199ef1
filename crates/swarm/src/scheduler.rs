//! Starts each of a run's agents when its turn comes.

use std::collections::HashMap;
use std::sync::Arc;

use askup_client::Worker;
use askup_protocol::{AgentId, AgentInfo, AgentState, Exit, Op, RunId};
use askup_runner::{Origin, PoolCommand, RunnerEvent, RunnerMessage, RunnerPool, RunnerSpec};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use tokio::sync::mpsc;

use crate::error::{Error, Result};
use crate::plan::find_cycle;
use crate::{Halt, Progress, Task};

enum Phase {
    /// This many of the agents that it comes after have yet to succeed.
    Waiting(usize),
    Admitting,
    /// It has a runner, which may have reported an error.
    Running(Option<String>),
    Ending,
}

struct Entry {
    id: AgentId,
    task: Task,
    phase: Phase,
    dependents: Vec<usize>,
    /// Its end as the leader reported it, held until its runner's last messages have arrived.
    final_state: Option<FinalState>,
}

type FinalState = Result<Arc<AgentInfo>, askup_client::Error>;

enum Step {
    Admitted(usize, Result<(), askup_client::Error>),
    Ended(usize, FinalState),
    Acknowledged,
}

pub(crate) struct Scheduler {
    pub worker: Worker,
    pub pool: RunnerPool,
    pub run: RunId,
    pub secret_variables: Vec<String>,
    pub progress: mpsc::Sender<Progress>,
}

/// For each task, those that come after it. It is an error if some could never start.
pub(crate) fn list_dependents(tasks: &[Task]) -> Result<Vec<Vec<usize>>> {
    let indexes: HashMap<&str, usize> = tasks.iter().map(|task| task.spec.name.as_str()).zip(0..).collect();
    let mut dependents = vec![Vec::new(); tasks.len()];
    for (index, task) in tasks.iter().enumerate() {
        for name in &task.after {
            let unknown = || Error::Invalid(format!("{} comes after {name}, which is not in the run", task.spec.name));
            dependents[*indexes.get(name.as_str()).ok_or_else(unknown)?].push(index);
        }
    }
    match find_cycle(tasks.len(), |task| &dependents[task]) {
        Some(task) => Err(Error::Invalid(format!("{} would wait for itself", tasks[task].spec.name))),
        None => Ok(dependents),
    }
}

impl Scheduler {
    pub async fn run(
        self,
        agents: impl Iterator<Item = (AgentId, Task, Vec<usize>)>,
        commands: mpsc::UnboundedReceiver<Halt>,
    ) {
        let entry = |(id, task, dependents): (_, Task, _)| Entry {
            id,
            phase: Phase::Waiting(task.after.len()),
            task,
            dependents,
            final_state: None,
        };
        let entries: Vec<Entry> = agents.map(entry).collect();
        let indexes = entries.iter().map(|entry| entry.id).zip(0..).collect();
        Schedule { unended_count: entries.len(), entries, indexes, steps: FuturesUnordered::new(), scheduler: self }
            .run(commands)
            .await;
    }
}

struct Schedule {
    scheduler: Scheduler,
    entries: Vec<Entry>,
    indexes: HashMap<AgentId, usize>,
    steps: FuturesUnordered<BoxFuture<'static, Step>>,
    unended_count: usize,
}

impl Schedule {
    async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Halt>) {
        for index in 0..self.entries.len() {
            // Asked at once, since the leader forgets ended agents when there are many.
            let (worker, id) = (self.scheduler.worker.clone(), self.entries[index].id);
            self.steps.push(async move { Step::Ended(index, worker.wait(id).await) }.boxed());
            if self.entries[index].task.done_before {
                self.finish_agent(index, Some(Exit::with_code(0).because("in an earlier run")));
            } else {
                self.admit_if_ready(index);
            }
        }
        let mut has_pool = true;
        while self.unended_count > 0 {
            tokio::select! {
                biased;
                Some(command) = commands.recv() => self.halt_run(command).await,
                Some(step) = self.steps.next() => self.handle_step(step).await,
                report = self.scheduler.pool.next_message(), if has_pool => match report {
                    Some(report) => self.handle_message(report).await,
                    None => {
                        has_pool = false;
                        self.end_orphaned_agents();
                    }
                },
                else => break,
            }
        }
    }

    fn admit_if_ready(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        if matches!(entry.phase, Phase::Waiting(0)) {
            entry.phase = Phase::Admitting;
            let (worker, id) = (self.scheduler.worker.clone(), entry.id);
            self.steps.push(async move { Step::Admitted(index, worker.admit(id).await) }.boxed());
        }
    }

    /// The agent has no runner, or none any more. `exit` is its end, unless the runner has reported that.
    fn finish_agent(&mut self, index: usize, exit: Option<Exit>) {
        let entry = &mut self.entries[index];
        entry.phase = Phase::Ending;
        let (worker, id) = (self.scheduler.worker.clone(), entry.id);
        if let Some(final_state) = entry.final_state.take() {
            self.steps.push(std::future::ready(Step::Ended(index, final_state)).boxed());
        } else if let Some(exit) = exit {
            self.steps.push(async move { worker.end(id, exit).map(|_| Step::Acknowledged).await }.boxed());
        }
    }

    fn skip_agent(&mut self, index: usize, cause: String) {
        if matches!(self.entries[index].phase, Phase::Waiting(_) | Phase::Admitting) {
            self.finish_agent(index, Some(Exit::new(AgentState::Skipped).because(cause)));
        }
    }

    async fn halt_run(&mut self, command: Halt) {
        (0..self.entries.len()).for_each(|index| self.skip_agent(index, "the run was stopped".into()));
        let order = match command {
            Halt::Stop => PoolCommand::Stop,
            Halt::Kill => PoolCommand::Kill,
        };
        drop(self.scheduler.pool.send_command(&order).await);
    }

    async fn handle_step(&mut self, step: Step) {
        match step {
            Step::Admitted(index, _) if !matches!(self.entries[index].phase, Phase::Admitting) => {}
            Step::Admitted(index, Ok(())) => self.start_runner(index).await,
            Step::Admitted(index, Err(error)) => self.skip_agent(index, error.to_string()),
            Step::Ended(index, final_state) => self.record_end(index, final_state).await,
            Step::Acknowledged => {}
        }
    }

    async fn start_runner(&mut self, index: usize) {
        let Entry { id, task, phase, .. } = &mut self.entries[index];
        *phase = Phase::Running(None);
        let spec = RunnerSpec {
            id: *id,
            run: self.scheduler.run,
            agent: task.spec.clone(),
            options: task.options.clone(),
            secret_variables: self.scheduler.secret_variables.clone(),
            origin: Origin::Declared,
            is_resumed: false,
        };
        if let Err(error) = self.scheduler.pool.send_command(&PoolCommand::Start(spec.into())).await {
            self.finish_agent(index, Some(Exit::new(AgentState::Failed).because(error.to_string())));
        }
    }

    async fn record_end(&mut self, index: usize, final_state: FinalState) {
        let entry = &mut self.entries[index];
        if matches!(entry.phase, Phase::Running(_)) {
            entry.final_state = Some(final_state);
            return;
        }
        entry.phase = Phase::Ending;
        self.unended_count -= 1;
        let name = self.entries[index].task.spec.name.clone();
        let state = final_state.as_ref().map_or(AgentState::Lost, |agent| agent.state);
        for dependent in std::mem::take(&mut self.entries[index].dependents) {
            match (&mut self.entries[dependent].phase, state) {
                (Phase::Waiting(count), AgentState::Done) => {
                    *count -= 1;
                    self.admit_if_ready(dependent);
                }
                (_, AgentState::Failed) => self.skip_agent(dependent, format!("{name} failed")),
                (_, AgentState::Done) => {}
                _ => self.skip_agent(dependent, format!("{name} was {state}")),
            }
        }
        let progress = match final_state {
            Ok(agent) => Progress::Ended { task: index, agent },
            Err(error) => Progress::Notice(format!("cannot tell how {name} ended: {error}")),
        };
        drop(self.scheduler.progress.send(progress).await);
    }

    async fn handle_message(&mut self, RunnerMessage { agent, event }: RunnerMessage) {
        let Some(&index) = self.indexes.get(&agent) else { return };
        match (event, &mut self.entries[index].phase) {
            (RunnerEvent::Output(_, bytes), _) => {
                drop(self.scheduler.progress.send(Progress::Output { task: index, bytes }).await)
            }
            (RunnerEvent::Failed(cause), Phase::Running(runner_error)) => *runner_error = Some(cause),
            (RunnerEvent::Exited { error: cause }, Phase::Running(runner_error)) => {
                let exit = cause.map(|cause| Exit::new(AgentState::Lost).because(runner_error.take().unwrap_or(cause)));
                self.finish_agent(index, exit);
            }
            (RunnerEvent::TimedOut, _) => self.stop_children(index),
            _ => {}
        }
    }

    /// Declared children are not among their parent's processes, so its runner cannot end them.
    fn stop_children(&mut self, index: usize) {
        let parent = &self.entries[index].task.spec.name;
        for child in self.entries.iter().filter(|entry| entry.task.spec.parent.as_ref() == Some(parent)) {
            let (worker, agent) = (self.scheduler.worker.clone(), child.id.to_string());
            self.steps.push(async move { worker.call(Op::Stop { agent }).map(|_| Step::Acknowledged).await }.boxed());
        }
    }

    /// The fork server was killed, and the runners have ended since. The leader knows how.
    fn end_orphaned_agents(&mut self) {
        for index in 0..self.entries.len() {
            if matches!(self.entries[index].phase, Phase::Running(_)) {
                self.finish_agent(index, Some(Exit::new(AgentState::Lost).because("its fork server was killed")));
            }
        }
    }
}
