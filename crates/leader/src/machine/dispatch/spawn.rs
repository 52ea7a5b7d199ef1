//! Declaring agents: by the person in a run, or by a spawn request that was allowed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use askup_protocol::record::{Agent, BudgetScope, Process, Record, Request, Run};
use askup_protocol::{
    AgentId, AgentSpec, AgentState, Budget, ClientId, Code, Fault, Launch, Mode, Reply, RunId, RunSpec, Tally, limits,
};
use foldhash::HashMap;

use super::Join;
use super::modes::{BUBBLE_NEEDS_PARENT, BYPASS_NEEDS_OPT_IN};
use super::operations::{Invocation, Step};
use crate::machine::principal::Principal;
use crate::machine::query::{LoadPolicy, ProjectDefaults, Validate};
use crate::machine::state::{PERSON, Peer};
use crate::machine::{Machine, refuse};

/// An agent's log file is named after it.
const MAX_NAME_BYTES: usize = 128;

type DirectoryDefaults = Result<(PathBuf, Arc<ProjectDefaults>), Fault>;

/// Where a new agent stands in the tree, and who answers for it.
struct Placement {
    run: RunId,
    parent: Option<AgentId>,
    is_spawned: bool,
    owner: ClientId,
    owner_process: Option<Process>,
}

impl Machine {
    pub(super) fn check_agent_capacity(&self, added_count: usize) -> Result<(), Fault> {
        if self.agents.live_count() + added_count > limits::AGENTS {
            return refuse(Code::Limit, format!("at most {} agents can be queued or running", limits::AGENTS));
        }
        Ok(())
    }

    pub(super) fn check_spawn(&self, parent: Option<AgentId>, spec: &AgentSpec) -> Result<(), Fault> {
        check_spec(spec)?;
        self.check_agent_capacity(1)?;
        let run = parent.map(|parent| self.agents.get(parent)).transpose()?.map(|entry| entry.record.run);
        // Two copies of one program on the SDK name their agents alike.
        let is_name_taken = self.agents.iter_named(&spec.name).any(|other| {
            other.is_live() && run.map_or(spec.launch != Launch::InProcess, |run| other.record.run == run)
        });
        match parent {
            _ if is_name_taken => {
                refuse(Code::Conflict, format!("an agent named {} is already running; pick another name", spec.name))
            }
            Some(parent) if self.agents.lineage(parent).count() >= limits::DEPTH => {
                refuse(Code::Limit, format!("the tree of agents may be only {} deep", limits::DEPTH))
            }
            Some(_) => Ok(()),
            None => check_root_mode(spec.mode, self.options().allow_bypass),
        }
    }

    /// Queues the agent of a spawn request that was allowed. Much may have changed while that waited.
    pub(super) fn spawn_agent(
        &mut self,
        request: &Request,
        spec: &AgentSpec,
        defaults: Option<Arc<ProjectDefaults>>,
    ) -> Result<AgentId, Fault> {
        let spawner = &request.asker;
        self.check_spawn(spawner.agent, spec)?;
        let run =
            spawner.run.unwrap_or_else(|| self.create_run(RunSpec { name: spec.name.clone(), ..RunSpec::default() }));
        let (coordinator, headless) = (spec.coordinator || spawner.coordinator, spec.headless || spawner.headless);
        let spec = Arc::new(AgentSpec { parent: None, coordinator, headless, ..spec.clone() });
        let (owner, parent) = (request.client, spawner.agent);
        let owner_process = self.find_peer(owner).and_then(|peer| peer.process());
        Ok(self.declare_agent(
            spec,
            Placement { run, parent, is_spawned: parent.is_some(), owner, owner_process },
            defaults,
        ))
    }

    pub(super) fn open_run(
        &mut self,
        invocation: &Invocation,
        run: RunSpec,
        specs: Vec<AgentSpec>,
    ) -> Result<Step, Fault> {
        if specs.is_empty() || run.parallel == Some(0) {
            return refuse(Code::Invalid, "a run needs at least one agent and one slot");
        }
        let may_bypass = self.options().allow_bypass || run.allow_bypass;
        check_root_mode(run.mode, may_bypass)?;
        check_budget("the run", run.budget)?;
        self.check_agent_capacity(specs.len())?;
        let specs: Vec<Arc<AgentSpec>> = specs.into_iter().map(Arc::new).collect();
        let order = sort_parents_first(&specs)?;
        for spec in &specs {
            check_spec(spec)?;
            check_root_mode(spec.mode.filter(|mode| *mode != Mode::Bubble || spec.parent.is_none()), may_bypass)?;
        }
        let validate = Validate { layers: run.layers.clone(), agents: specs.clone(), ..Validate::default() };
        Ok(self.continue_after(invocation, validate, move |machine, invocation, ()| {
            // An agent whose settings do not load could get no decision, so it is not started.
            let dirs: BTreeSet<PathBuf> = specs.iter().map(|spec| spec.dir.clone()).collect();
            let (run_settings, invocation) = (run.settings.clone(), invocation.clone());
            let join = Join::new(machine, dirs.len(), move |machine, defaults: Vec<DirectoryDefaults>| {
                let defaults = defaults.into_iter().collect::<Result<BTreeMap<_, _>, Fault>>();
                let step =
                    defaults.and_then(|defaults| machine.declare_run(&invocation.peer, run, &specs, order, &defaults));
                machine.resume_operation(&invocation, step);
            });
            for dir in dirs {
                let (join, context) = (join.share(), machine.policies.get_settings_context(&dir, &run_settings));
                machine.submit_query(LoadPolicy(context), move |machine, loaded| {
                    join.complete(machine, [loaded.map(|loaded| (dir, Arc::new(loaded.into())))]);
                });
            }
            Ok(Step::Pending)
        }))
    }

    fn declare_run(
        &mut self,
        peer: &Peer,
        run: RunSpec,
        specs: &[Arc<AgentSpec>],
        order: Vec<Arc<AgentSpec>>,
        defaults: &BTreeMap<PathBuf, Arc<ProjectDefaults>>,
    ) -> Result<Step, Fault> {
        self.check_agent_capacity(specs.len())?;
        let run = self.create_run(run);
        let mut ids: HashMap<String, AgentId> = HashMap::default();
        for spec in order {
            let parent = spec.parent.as_ref().and_then(|name| ids.get(name).copied());
            let placement =
                Placement { run, parent, is_spawned: false, owner: peer.client, owner_process: peer.process() };
            let (name, defaults) = (spec.name.clone(), defaults.get(&spec.dir).cloned());
            ids.insert(name, self.declare_agent(spec, placement, defaults));
        }
        self.set_scheduler(peer, run);
        let agents = specs.iter().filter_map(|spec| ids.get(&spec.name).copied()).collect();
        Ok(Step::store(Reply::Run { run, agents }))
    }

    pub(super) fn set_scheduler(&mut self, peer: &Peer, run: RunId) {
        let Some(process) = peer.process() else { return };
        self.agents.set_scheduler(&mut self.output, run, process);
        let own_peers = self
            .connections
            .peers()
            .filter(|other| other.principal == Principal::Guest && other.process() == Some(process));
        for other in own_peers.map(|other| Peer::clone(other)).collect::<Vec<Peer>>() {
            self.connections.set_peer(Peer { principal: Principal::Scheduler, ..other });
        }
    }

    fn create_run(&mut self, spec: RunSpec) -> RunId {
        let unlisted = self.agents.unlist_earlier_runs(&spec);
        self.announce_unlisted(unlisted);
        let id = RunId::local(self.output.allocate_id());
        self.budgets.declare(BudgetScope::Run(id), spec.budget);
        let run = Arc::new(Run { id, spec, scheduler: None, started_at: self.output.now });
        self.output.record(Record::Run(Arc::clone(&run)));
        self.agents.restore_run(run);
        id
    }

    fn declare_agent(
        &mut self,
        spec: Arc<AgentSpec>,
        placement: Placement,
        defaults: Option<Arc<ProjectDefaults>>,
    ) -> AgentId {
        let Placement { run, parent, is_spawned, owner, owner_process } = placement;
        let (id, is_in_process) = (AgentId::local(self.output.allocate_id()), spec.launch == Launch::InProcess);
        self.budgets.declare(BudgetScope::Agent(id), spec.budget);
        let record = Agent {
            id,
            run,
            parent,
            spawned: is_spawned,
            spec,
            state: if is_in_process { AgentState::Running } else { AgentState::Queued },
            owner,
            owner_process,
            attached: false,
            pid: owner_process.filter(|_| is_in_process).map(|process| process.pid),
            restarts: 0,
            tally: Tally::default(),
            started_at: is_in_process.then_some(self.output.now),
            ended_at: None,
            exit: None,
            worktree: None,
            was_resumed: false,
        };
        self.agents.restore_agent(record, defaults);
        self.clients.add_owned_agent(owner, id);
        self.update_agent(id, |_| {});
        if self.clients.get_conn(owner).is_none() {
            self.await_owner(id);
        }
        id
    }
}

fn check_spec(spec: &AgentSpec) -> Result<(), Fault> {
    let name = &spec.name;
    let is_valid_name = name.chars().all(|character| character.is_alphanumeric() || "-_.".contains(character))
        && (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with(['.', '-'])
        && ![PERSON, "askup"].contains(&name.as_str());
    let message = match &spec.launch {
        _ if !is_valid_name => {
            format!(
                "{name:?} cannot name an agent; use up to 128 letters, digits, `-`, `_` and `.`, and not `person` or `askup`"
            )
        }
        _ if !spec.dir.is_absolute() => format!("the directory of {name} must be absolute"),
        Launch::InProcess if spec.sandbox => "only an agent with a runner has a sandbox".into(),
        Launch::Command(arguments) if arguments.is_empty() => format!("{name} has no command"),
        _ => return check_budget(name, spec.budget),
    };
    refuse(Code::Invalid, message)
}

fn check_budget(owner: &str, budget: Budget) -> Result<(), Fault> {
    if budget.max_tokens == Some(0) || budget.max_cost_micros == Some(0) {
        return refuse(Code::Invalid, format!("the budget of {owner} must be greater than zero"));
    }
    Ok(())
}

fn check_root_mode(mode: Option<Mode>, may_bypass: bool) -> Result<(), Fault> {
    match mode {
        Some(Mode::BypassPermissions) if !may_bypass => refuse(Code::Invalid, BYPASS_NEEDS_OPT_IN),
        Some(Mode::Bubble) => refuse(Code::Invalid, BUBBLE_NEEDS_PARENT),
        _ => Ok(()),
    }
}

/// Orders a run's agents by depth, and refuses repeated names, unknown parents and cycles.
fn sort_parents_first(specs: &[Arc<AgentSpec>]) -> Result<Vec<Arc<AgentSpec>>, Fault> {
    let mut by_name = HashMap::default();
    if let Some(repeat) = specs.iter().find(|spec| by_name.insert(spec.name.as_str(), *spec).is_some()) {
        return refuse(Code::Conflict, format!("two agents are named {}", repeat.name));
    }
    let mut order = Vec::with_capacity(specs.len());
    for spec in specs {
        let (mut depth, mut current) = (1, spec);
        while let Some(parent) = &current.parent {
            let Some(next) = by_name.get(parent.as_str()) else {
                return refuse(Code::NotFound, format!("the parent of {}, {parent}, is not in the run", current.name));
            };
            (depth, current) = (depth + 1, next);
            if depth > limits::DEPTH {
                let message = format!("the parents of {} form a cycle, or are over {} deep", spec.name, limits::DEPTH);
                return refuse(Code::Limit, message);
            }
        }
        order.push((depth, spec));
    }
    order.sort_by_key(|(depth, _)| *depth);
    Ok(order.into_iter().map(|(_, spec)| Arc::clone(spec)).collect())
}
