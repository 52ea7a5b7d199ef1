//! The tree of agents and their runs, from queued to forgotten.

mod slots;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use askup_protocol::record::{Agent, Asker, Key, Process, Record, Run};
use askup_protocol::{AgentId, AgentState, Code, Fault, Launch, Progress, RunId, RunSpec, Tally, Usage};
use foldhash::HashMap;

use self::slots::RunSlots;
pub use self::slots::Slot;
use crate::machine::effects::Output;
use crate::machine::principal::Principal;
use crate::machine::query::ProjectDefaults;
use crate::machine::refuse;

/// How many agents that have ended can still be waited for or resumed.
const MAX_ENDED_AGENTS: usize = 2048;
/// How many runs stay listed after they finish.
const MAX_FINISHED_RUNS: usize = 16;

/// A process whose descendants are not the person.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supervisor {
    Runner(AgentId),
    /// What a dead runner leaves behind is reparented below its scheduler.
    Scheduler,
}

struct RunEntry {
    record: Arc<Run>,
    agents: BTreeSet<AgentId>,
    live_count: usize,
    slots: RunSlots,
}

/// Other components can only read an entry.
pub struct AgentEntry {
    pub record: Agent,
    pub asker: Arc<Asker>,
    pub children: BTreeSet<AgentId>,
    /// How many of it and its descendants have not ended.
    pub live_subtree_size: usize,
    pub slot: Slot,
    pub progress: Progress,
    /// The part of `progress.usage` that earlier runners reported.
    pub earlier_usage: Usage,
    /// `None` until its settings have loaded.
    pub defaults: Option<Arc<ProjectDefaults>>,
}

impl AgentEntry {
    /// Returns whether it has neither ended nor been told to stop.
    pub fn is_active(&self) -> bool {
        matches!(self.record.state, AgentState::Queued | AgentState::Running)
    }

    pub fn is_live(&self) -> bool {
        !self.record.state.has_ended()
    }

    pub fn runner_process(&self) -> Option<Process> {
        self.record.owner_process.filter(|_| self.record.attached)
    }
}

#[derive(Default)]
pub struct AgentTree {
    runs: HashMap<RunId, RunEntry>,
    agents: BTreeMap<AgentId, AgentEntry>,
    by_name: HashMap<String, Vec<AgentId>>,
    live_count: usize,
    ended: VecDeque<AgentId>,
    finished_runs: VecDeque<RunId>,
    supervisors: HashMap<Process, Supervisor>,
}

fn create_asker(record: &Agent) -> Arc<Asker> {
    let spec = &record.spec;
    Arc::new(Asker {
        name: spec.name.clone(),
        agent: Some(record.id),
        run: Some(record.run),
        dir: record.worktree.as_ref().unwrap_or(&spec.dir).clone(),
        coordinator: spec.coordinator,
        headless: spec.headless,
    })
}

impl AgentTree {
    pub fn live_count(&self) -> usize {
        self.live_count
    }

    pub fn get(&self, id: AgentId) -> Result<&AgentEntry, Fault> {
        self.find(id).ok_or_else(|| Fault::new(Code::NotFound, format!("there is no agent {id}")))
    }

    pub fn find(&self, id: AgentId) -> Option<&AgentEntry> {
        self.agents.get(&id)
    }

    pub fn is_active(&self, id: AgentId) -> bool {
        self.find(id).is_some_and(AgentEntry::is_active)
    }

    /// Parents come before their children.
    pub fn iter(&self) -> impl Iterator<Item = &AgentEntry> {
        self.agents.values()
    }

    /// Oldest first.
    pub fn iter_named(&self, name: &str) -> impl Iterator<Item = &AgentEntry> {
        self.by_name.get(name).into_iter().flatten().filter_map(|id| self.find(*id))
    }

    /// Nearest first.
    pub fn ancestors(&self, agent: AgentId) -> impl Iterator<Item = AgentId> {
        self.lineage(agent).skip(1).map(|entry| entry.record.id)
    }

    /// The agent, then its ancestors.
    pub fn lineage(&self, agent: AgentId) -> impl Iterator<Item = &AgentEntry> {
        std::iter::successors(self.find(agent), |entry| self.find(entry.record.parent?))
    }

    /// Returns whether `principal` may see `subject` and its requests. `subject` is `None` for a guest.
    pub fn is_visible(&self, principal: Principal, subject: Option<AgentId>) -> bool {
        match (principal.agent(), subject) {
            (Some(viewer), Some(agent)) => self.ancestors(agent).any(|ancestor| ancestor == viewer),
            _ => principal == Principal::Person,
        }
    }

    /// Returns the agent in whose process tree `agent` was spawned.
    pub fn find_enclosing_runner(&self, agent: AgentId) -> Option<AgentId> {
        let spawners =
            self.lineage(agent).map_while(|entry| self.find(entry.record.parent.filter(|_| entry.record.spawned)?));
        spawners
            .map(|entry| &entry.record)
            .find(|record| record.spec.launch != Launch::InProcess)
            .map(|record| record.id)
    }

    /// Returns the agent with this name or id: the live one, or else the latest. `run` limits the search.
    pub fn resolve_name(&self, run: Option<RunId>, name: &str) -> Result<&AgentEntry, Fault> {
        let is_in_run = |entry: &&AgentEntry| run.is_none_or(|run| entry.record.run == run);
        let named: Vec<&AgentEntry> = self.iter_named(name).filter(is_in_run).collect();
        let live: Vec<AgentId> = named.iter().filter(|entry| entry.is_live()).map(|entry| entry.record.id).collect();
        match live[..] {
            [only] => self.get(only),
            [] => named.last().copied().or_else(|| self.find(name.parse().ok()?).filter(is_in_run)).ok_or_else(|| {
                Fault::new(Code::NotFound, format!("there is no agent named {name:?}; `askup agents` lists them"))
            }),
            _ => refuse(Code::Conflict, format!("several agents are named {name}; use one of the ids {live:?}")),
        }
    }

    pub fn get_run(&self, id: RunId) -> Option<&Arc<Run>> {
        self.runs.get(&id).map(|run| &run.record)
    }

    pub fn list_run_agents(&self, run: RunId) -> Vec<AgentId> {
        self.runs.get(&run).into_iter().flat_map(|run| &run.agents).copied().collect()
    }

    pub fn is_run_live(&self, run: RunId) -> bool {
        self.runs.get(&run).is_some_and(|run| run.live_count > 0)
    }

    pub fn is_run_listed(&self, run: RunId) -> bool {
        self.is_run_live(run) || self.finished_runs.contains(&run)
    }

    /// Oldest first.
    pub fn list_runs(&self) -> BTreeSet<RunId> {
        self.runs.keys().copied().collect()
    }

    pub fn get_supervisor(&self, process: Process) -> Option<Supervisor> {
        self.supervisors.get(&process).copied()
    }

    pub fn supervisor_processes(&self) -> impl Iterator<Item = Process> {
        self.supervisors.keys().copied()
    }

    pub fn restore_run(&mut self, record: Arc<Run>) {
        let entry = RunEntry { record, agents: BTreeSet::new(), live_count: 0, slots: RunSlots::default() };
        self.runs.insert(entry.record.id, entry);
    }

    /// Makes `scheduler` the scheduler of a live run.
    pub fn set_scheduler(&mut self, output: &mut Output, run: RunId, scheduler: Process) {
        if let Some(run) = self.runs.get_mut(&run) {
            Arc::make_mut(&mut run.record).scheduler = Some(scheduler);
            output.record(Record::Run(Arc::clone(&run.record)));
            self.supervisors.entry(scheduler).or_insert(Supervisor::Scheduler);
        }
    }

    /// Adds an agent, without recording it. Its run and its parent must be present.
    pub fn restore_agent(&mut self, record: Agent, defaults: Option<Arc<ProjectDefaults>>) {
        let (id, is_live) = (record.id, !record.state.has_ended());
        let Some(run) = self.runs.get_mut(&record.run) else { return };
        run.agents.insert(id);
        if let Some(parent) = record.parent.and_then(|parent| self.agents.get_mut(&parent)) {
            parent.children.insert(id);
        }
        self.by_name.entry(record.spec.name.clone()).or_default().push(id);
        let slot = Slot::new(is_live && record.attached && record.state != AgentState::Queued);
        let (asker, (children, progress, earlier_usage)) = (create_asker(&record), Default::default());
        let entry =
            AgentEntry { record, asker, children, live_subtree_size: 0, slot, progress, earlier_usage, defaults };
        self.agents.insert(id, entry);
        if is_live { self.count_as_live(id) } else { self.ended.push_back(id) }
    }

    fn count_as_live(&mut self, id: AgentId) {
        let Some(entry) = self.agents.get(&id) else { return };
        self.supervisors.extend(entry.runner_process().map(|process| (process, Supervisor::Runner(id))));
        if let Some(run) = self.runs.get_mut(&entry.record.run) {
            run.live_count += 1;
            self.supervisors.extend(run.record.scheduler.map(|process| (process, Supervisor::Scheduler)));
        }
        self.live_count += 1;
        self.adjust_subtree_sizes(id, 1);
    }

    fn adjust_subtree_sizes(&mut self, agent: AgentId, change: isize) {
        for id in self.ancestors(agent).chain([agent]).collect::<Vec<_>>() {
            if let Some(entry) = self.agents.get_mut(&id) {
                entry.live_subtree_size = entry.live_subtree_size.saturating_add_signed(change);
            }
            self.recount_slot(id);
        }
    }

    /// Changes and records an agent. Returns the supervisors that this removed.
    pub fn update(
        &mut self,
        output: &mut Output,
        id: AgentId,
        change: impl FnOnce(&mut Agent),
    ) -> Vec<(Process, Supervisor)> {
        let Some(entry) = self.agents.get_mut(&id) else { return Vec::new() };
        let (was_live, earlier_runner) = (entry.is_live(), entry.runner_process());
        change(&mut entry.record);
        entry.asker = Some(create_asker(&entry.record))
            .filter(|asker| *asker != entry.asker)
            .unwrap_or_else(|| Arc::clone(&entry.asker));
        output.record(Record::Agent(Arc::new(entry.record.clone())));
        output.effects.tallies.remove(&id);
        match (was_live, entry.is_live()) {
            (true, true) => {
                self.supervisors.extend(entry.runner_process().map(|runner| (runner, Supervisor::Runner(id))))
            }
            (true, false) => return self.count_as_ended(id, earlier_runner),
            (false, true) => {
                let run = entry.record.run;
                entry.slot.reset();
                entry.earlier_usage = entry.progress.usage.unwrap_or_default();
                output.record(Record::Progress {
                    agent: id,
                    progress: entry.progress.clone(),
                    earlier_usage: entry.earlier_usage,
                });
                self.ended.retain(|other| *other != id);
                self.finished_runs.retain(|other| *other != run);
                // The scheduler of a finished run supervises nothing any more.
                if let Some(run) = self.runs.get_mut(&run).filter(|run| run.live_count == 0) {
                    Arc::make_mut(&mut run.record).scheduler = None;
                    output.record(Record::Run(Arc::clone(&run.record)));
                }
                self.count_as_live(id);
            }
            (false, false) => {}
        }
        Vec::new()
    }

    fn count_as_ended(&mut self, id: AgentId, runner: Option<Process>) -> Vec<(Process, Supervisor)> {
        let Some(entry) = self.agents.get_mut(&id) else { return Vec::new() };
        entry.slot.reset();
        entry.progress.activity = None;
        let scheduler = self.runs.get_mut(&entry.record.run).and_then(|run| {
            run.live_count -= 1;
            run.record.scheduler.filter(|_| run.live_count == 0)
        });
        self.live_count -= 1;
        self.adjust_subtree_sizes(id, -1);
        self.ended.push_back(id);
        let is_unused = |scheduler: &Process| {
            !self.runs.values().any(|run| run.live_count > 0 && run.record.scheduler == Some(*scheduler))
        };
        let processes = runner.into_iter().chain(scheduler.filter(is_unused));
        processes.filter_map(|process| self.supervisors.remove_entry(&process)).collect()
    }

    pub fn update_tally(&mut self, output: &mut Output, id: AgentId, change: impl FnOnce(&mut Tally)) {
        if let Some(entry) = self.agents.get_mut(&id) {
            change(&mut entry.record.tally);
            output.effects.tallies.insert(id, entry.record.tally);
        }
    }

    pub fn restore_tally(&mut self, id: AgentId, tally: Tally) {
        self.agents.entry(id).and_modify(|entry| entry.record.tally = tally);
    }

    /// Records `progress`, unless only its time of last activity has changed.
    pub fn set_progress(&mut self, output: &mut Output, id: AgentId, progress: Progress) {
        let Some(entry) = self.agents.get_mut(&id) else { return };
        entry.progress.last_activity_at = progress.last_activity_at;
        if entry.progress != progress {
            entry.progress = progress.clone();
            output.record(Record::Progress { agent: id, progress, earlier_usage: entry.earlier_usage });
        }
    }

    pub fn restore_progress(&mut self, id: AgentId, progress: Progress, earlier_usage: Usage) {
        if let Some(entry) = self.agents.get_mut(&id) {
            let activity = progress.activity.filter(|_| entry.record.attached && entry.is_live());
            (entry.progress, entry.earlier_usage) = (Progress { activity, ..progress }, earlier_usage);
        }
    }

    /// Returns whether the defaults changed.
    pub fn set_defaults(&mut self, id: AgentId, defaults: &Arc<ProjectDefaults>) -> bool {
        self.agents
            .get_mut(&id)
            .is_some_and(|entry| entry.defaults.replace(Arc::clone(defaults)).as_ref() != Some(defaults))
    }

    /// Lists `run` as finished, and returns the agents that are no longer listed as a result.
    pub fn list_as_finished(&mut self, run: RunId) -> Vec<AgentId> {
        self.finished_runs.push_back(run);
        let excess = self.finished_runs.len().saturating_sub(MAX_FINISHED_RUNS);
        let unlisted: Vec<RunId> = self.finished_runs.drain(..excess).collect();
        unlisted.into_iter().flat_map(|run| self.list_run_agents(run)).collect()
    }

    /// Stops listing the finished runs that have the name of `spec`, and returns their agents.
    pub fn unlist_earlier_runs(&mut self, spec: &RunSpec) -> Vec<AgentId> {
        let is_replaced = |run: &RunId| self.get_run(*run).is_none_or(|run| run.spec.name == spec.name);
        let (unlisted, listed): (VecDeque<RunId>, _) = self.finished_runs.iter().copied().partition(is_replaced);
        self.finished_runs = listed;
        unlisted.into_iter().flat_map(|run| self.list_run_agents(run)).collect()
    }

    /// Returns the oldest ended agent past the limit that has no children, whose calls its rules would still judge.
    pub fn find_expired(&self) -> Option<AgentId> {
        let expired_count = self.ended.len().checked_sub(MAX_ENDED_AGENTS).filter(|count| *count > 0)?;
        let is_leaf = |id: &AgentId| self.find(*id).is_none_or(|entry| entry.children.is_empty());
        self.ended.iter().copied().take(expired_count).find(is_leaf)
    }

    /// Removes an ended agent. Returns its run if that is removed with it.
    pub fn remove(&mut self, output: &mut Output, id: AgentId) -> Option<RunId> {
        self.ended.retain(|other| *other != id);
        let AgentEntry { record, .. } = self.agents.remove(&id)?;
        if let Some(parent) = record.parent.and_then(|parent| self.agents.get_mut(&parent)) {
            parent.children.remove(&id);
        }
        let namesakes = self.by_name.entry(record.spec.name.clone()).or_default();
        namesakes.retain(|other| *other != id);
        if namesakes.is_empty() {
            self.by_name.remove(&record.spec.name);
        }
        output.effects.tallies.remove(&id);
        output.record(Record::Dropped(vec![Key::Agent(id), Key::Tally(id), Key::Progress(id)]));
        self.runs.get_mut(&record.run).is_some_and(|run| run.agents.remove(&id) && run.agents.is_empty()).then(|| {
            self.runs.remove(&record.run);
            output.drop_record(Key::Run(record.run));
            record.run
        })
    }
}
