//! The parts of the policy that are in no file: the leader's options, modes and session rules, and the contexts that
//! they make for each asker.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use askup_protocol::record::{Address, Agent, Asker, Key, LeaderOptions, Record, Session, Standing};
use askup_protocol::{
    Context, Destination, Fault, Launch, Layer, Level, Mode, Role, RuleSet, RunId, Scope, Source, Timestamp, Update,
};
use foldhash::{HashMap, HashSet};

use super::{AgentTree, Timer};
use crate::machine::effects::Output;

/// Guests have no run whose end would end their session rules and their modes.
const GUEST_SESSION_DURATION: Duration = Duration::from_hours(12);
/// How many contexts are cached beyond twice the number of connections and live agents.
const SPARE_CONTEXTS: usize = 128;

/// An asker, and a mode to assume for it in place of its own.
pub type ModeOverride<'a> = Option<(&'a Address, Mode)>;

#[derive(Default)]
pub struct Policies {
    options: Arc<LeaderOptions>,
    standings: HashMap<Address, Standing>,
    session_rules: HashMap<Session, Arc<Layer>>,
    /// Rises whenever a settings file may have changed.
    generation: u64,
    contexts_by_asker: HashMap<Arc<Asker>, Arc<Context>>,
    /// Askers with equal contexts share one, so that the driver can key its snapshots by address.
    interned_contexts: HashSet<Arc<Context>>,
    /// A request needs its context several times in a row.
    latest_context: Option<(Arc<Asker>, Arc<Context>)>,
}

impl Policies {
    pub fn options(&self) -> &Arc<LeaderOptions> {
        &self.options
    }

    pub fn set_options(&mut self, options: Arc<LeaderOptions>) {
        self.options = options;
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn increment_generation(&mut self) {
        self.generation += 1;
    }

    pub fn get_standing(&self, address: &Address) -> Standing {
        self.standings.get(address).copied().unwrap_or_default()
    }

    pub fn has_standings(&self) -> bool {
        !self.standings.is_empty()
    }

    pub fn set_standing(&mut self, output: &mut Output, address: Address, standing: Standing) {
        let earlier = self.get_standing(&address);
        if standing.mode != earlier.mode {
            self.invalidate_contexts();
        }
        if standing == earlier {
        } else if standing == Standing::default() {
            self.standings.remove(&address);
            if let Address::Guest(name) = &address {
                output.timers.cancel(Timer::GuestExpiry(name.clone()));
            }
            output.drop_record(Key::Standing(address));
        } else {
            self.standings.insert(address.clone(), standing);
            self.renew_standing(output, address);
        }
    }

    /// Records the standing with the current time. A guest keeps its mode for as long as it goes on working.
    pub fn renew_standing(&mut self, output: &mut Output, address: Address) {
        if let Some(&standing) = self.standings.get(&address) {
            output.record(Record::Standing { of: address.clone(), standing, at: output.now });
            self.restore_standing(output, address, standing, output.now);
        }
    }

    pub fn restore_standing(&mut self, output: &mut Output, address: Address, standing: Standing, since: Timestamp) {
        if let Address::Guest(name) = &address {
            output.timers.set(Timer::GuestExpiry(name.clone()), since + GUEST_SESSION_DURATION);
        }
        self.standings.insert(address, standing);
    }

    /// Applies `update` if its destination is the session, and returns whether it was. Relative directories start at `dir`.
    pub fn update_session(&mut self, output: &mut Output, session: &Session, dir: &Path, update: &Update) -> bool {
        let create_layer = || Layer::new(Source::Session, "an answer in this run", RuleSet::default());
        let mut layer = self.session_rules.get(session).map_or_else(create_layer, |layer| Layer::clone(layer));
        match update {
            Update::AddRules { ruling, rules, to: Destination::Session } => {
                let list = layer.rules.list_mut(*ruling);
                list.retain(|rule| !rules.contains(rule));
                list.extend(rules.iter().cloned());
            }
            Update::RemoveRules { ruling, rules, from: Destination::Session } => {
                layer.rules.list_mut(*ruling).retain(|rule| !rules.contains(rule));
            }
            Update::AddDirectories { directories, to: Destination::Session } => {
                layer.directories.extend(directories.iter().map(|directory| dir.join(directory)));
            }
            _ => return false,
        }
        self.save_session(output, session.clone(), layer);
        true
    }

    fn save_session(&mut self, output: &mut Output, session: Session, layer: Layer) {
        let layer = Arc::new(layer);
        output.record(Record::SessionRules { of: session.clone(), layer: Arc::clone(&layer), at: output.now });
        self.restore_session(output, session, layer, output.now);
    }

    pub fn restore_session(&mut self, output: &mut Output, session: Session, layer: Arc<Layer>, since: Timestamp) {
        if matches!(session, Session::Guests(_)) {
            output.timers.set(Timer::SessionEnd(session.clone()), since + GUEST_SESSION_DURATION);
        }
        self.session_rules.insert(session, layer);
        self.invalidate_contexts();
    }

    /// Drops what a finished run's session allows. Its restrictions stay, to bind an agent that is resumed.
    pub fn revoke_session_allows(&mut self, output: &mut Output, session: Session) {
        let Some(layer) = self.session_rules.get(&session) else { return };
        let rules = RuleSet { allow: Vec::new(), ..layer.rules.clone() };
        if rules.is_empty() {
            return self.end_session(output, session);
        }
        let layer = Layer::new(layer.source, layer.origin.clone(), rules);
        self.save_session(output, session, layer);
    }

    pub fn end_session(&mut self, output: &mut Output, session: Session) {
        if self.session_rules.remove(&session).is_some() {
            output.drop_record(Key::SessionRules(session));
            self.invalidate_contexts();
        }
    }

    /// Interned contexts stay, so that a context that has not changed keeps its address.
    pub fn invalidate_contexts(&mut self) {
        self.contexts_by_asker.clear();
        self.latest_context = None;
    }

    /// Bounds the caches, so that memory stays flat while directories come and go.
    pub fn trim_contexts(&mut self, asker_count: usize) {
        if self.contexts_by_asker.len().max(self.interned_contexts.len()) > SPARE_CONTEXTS + 2 * asker_count {
            self.invalidate_contexts();
            self.interned_contexts.clear();
        }
    }

    pub fn get_context(&mut self, agents: &AgentTree, asker: &Arc<Asker>) -> Result<Arc<Context>, Fault> {
        if let Some((_, context)) = self.latest_context.as_ref().filter(|(latest, _)| Arc::ptr_eq(latest, asker)) {
            return Ok(Arc::clone(context));
        }
        let context = match self.contexts_by_asker.get(asker) {
            Some(context) => Arc::clone(context),
            None => {
                let context = self.build_context(agents, asker, None)?;
                self.contexts_by_asker.insert(Arc::clone(asker), Arc::clone(&context));
                context
            }
        };
        self.latest_context = Some((Arc::clone(asker), Arc::clone(&context)));
        Ok(context)
    }

    pub fn build_context(
        &mut self,
        agents: &AgentTree,
        asker: &Asker,
        mode_override: ModeOverride<'_>,
    ) -> Result<Arc<Context>, Fault> {
        let levels = match asker.agent {
            Some(agent) => self.build_levels(agents, &agents.get(agent)?.record, mode_override)?,
            None => self.build_guest_levels(asker, mode_override),
        };
        Ok(self.intern_context(Context { levels }))
    }

    /// Returns the context of the settings alone that apply in `dir`, with a run's `run_settings`.
    pub fn get_settings_context(&mut self, dir: &Path, run_settings: &[PathBuf]) -> Arc<Context> {
        let settings = self.options.settings.iter().chain(run_settings).cloned().collect();
        self.intern_context(Context::single(Scope { dir: dir.into(), settings, layers: Vec::new() }, None))
    }

    fn intern_context(&mut self, context: Context) -> Arc<Context> {
        self.interned_contexts.get(&context).cloned().unwrap_or_else(|| {
            let context = Arc::new(context);
            self.interned_contexts.insert(Arc::clone(&context));
            context
        })
    }

    fn get_chosen_mode(&self, address: &Address, mode_override: ModeOverride<'_>) -> Option<Mode> {
        mode_override.filter(|(other, _)| *other == address).map(|(_, mode)| mode).or(self.get_standing(address).mode)
    }

    pub fn may_bypass(&self, agents: &AgentTree, run: Option<RunId>) -> bool {
        self.options.allow_bypass || run.and_then(|run| agents.get_run(run)).is_some_and(|run| run.spec.allow_bypass)
    }

    /// Returns the mode that the agent itself is in. `None` leaves it to the settings.
    pub fn get_own_mode(&self, agents: &AgentTree, agent: &Agent, mode_override: ModeOverride<'_>) -> Option<Mode> {
        let chosen = self.get_chosen_mode(&Address::Agent(agent.id), mode_override).or(agent.spec.mode);
        let mode = match agent.parent {
            Some(_) => chosen.or(Some(Mode::Bubble)),
            None => chosen.or(agents.get_run(agent.run).and_then(|run| run.spec.mode)).or(self.options.mode),
        };
        // The leader may have been restarted without the opt-in.
        let may_bypass = self.may_bypass(agents, Some(agent.run));
        mode.map(|mode| if mode == Mode::BypassPermissions && !may_bypass { Mode::Default } else { mode })
    }

    fn build_guest_levels(&self, asker: &Asker, mode_override: ModeOverride<'_>) -> Vec<Level> {
        let session = self.session_rules.get(&Session::Guests(asker.dir.clone()));
        let layers = self.options.layers.iter().chain(session).cloned().collect();
        let scope = Scope { dir: asker.dir.clone(), settings: self.options.settings.clone(), layers };
        let mode = self.get_chosen_mode(&Address::Guest(asker.name.clone()), mode_override).or(self.options.mode);
        Context::single(scope, mode.filter(|mode| *mode != Mode::BypassPermissions || self.options.allow_bypass)).levels
    }

    fn build_levels(
        &self,
        agents: &AgentTree,
        agent: &Agent,
        mode_override: ModeOverride<'_>,
    ) -> Result<Vec<Level>, Fault> {
        let (mode, sandboxed) = (self.get_own_mode(agents, agent, mode_override), agent.spec.sandbox);
        let own = Level { scope: Arc::new(self.build_scope(agents, agent)), mode, role: Role::Judge, sandboxed };
        let Some(parent) = agent.parent else { return Ok(vec![own]) };
        let parent = &agents.get(parent)?.record;
        let mut inherited = self.build_levels(agents, parent, mode_override)?;
        let (bubbles, dir) = (mode == Some(Mode::Bubble), own.scope.dir.clone());
        let mut levels =
            vec![if bubbles { Level { mode: Some(Mode::Default), role: Role::Limit, ..own } } else { own }];
        let relocate = |level: &Level| Arc::new(Scope { dir: dir.clone(), ..Scope::clone(&level.scope) });

        if agent.spawned {
            // Every level above judges the call as well, so a spawned child is allowed nothing that its parent is not.
            let is_confined = sandboxed || matches!(parent.spec.launch, Launch::Command(_) | Launch::InProcess);
            inherited.iter_mut().for_each(|level| level.sandboxed &= is_confined);
        }
        for level in inherited.iter_mut().filter(|level| level.role == Role::Judge) {
            match agent.spawned {
                // The person chose this child's directory and sandbox, so the parent's rules move there with it.
                false if bubbles => levels.push(Level { scope: relocate(level), sandboxed, ..level.clone() }),
                false => {}
                // A worktree of the directory that the child was spawned in stands for that directory.
                true if agent.worktree.is_some() && agent.spec.dir.starts_with(&level.scope.dir) => {
                    levels.push(Level { scope: relocate(level), ..level.clone() });
                }
                true => continue,
            }
            level.role = Role::Limit;
        }
        // Down a chain of plain children most levels are equal, and would cost one evaluation each.
        for level in inherited {
            if !levels.contains(&level) {
                levels.push(level);
            }
        }
        Ok(levels)
    }

    fn build_scope(&self, agents: &AgentTree, agent: &Agent) -> Scope {
        let run = agents.get_run(agent.run).map(|run| &run.spec);
        let session = self.session_rules.get(&Session::Run(agent.run));
        let shared_layers = self.options.layers.iter().chain(run.iter().flat_map(|run| &run.layers));
        Scope {
            dir: agent.worktree.as_ref().unwrap_or(&agent.spec.dir).clone(),
            settings: self.options.settings.iter().chain(run.iter().flat_map(|run| &run.settings)).cloned().collect(),
            layers: shared_layers.chain(&agent.spec.layers).chain(session).cloned().collect(),
        }
    }
}
