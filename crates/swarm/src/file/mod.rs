//! Reading a swarm file into a [`Plan`].

mod defaults;
mod prompt;
mod shape;
mod template;
#[cfg(test)]
mod tests;
mod text;

use std::collections::{BTreeSet, HashMap};
use std::num::{NonZeroU32, NonZeroU64};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use askup_protocol::{AgentSpec, Budget, Launch, RunSpec, limits};
use askup_terms::{Layer, Mode, RuleSet, Ruling, Source};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

pub use self::prompt::{Prompt, restrict_mode};
use self::shape::{Agent, Texts};
pub use self::template::for_each_item;
pub(crate) use self::template::number_task;
use self::text::Text;
pub use self::text::read_items;
use crate::error::{IoContext, Result};
use crate::plan::find_cycle;
use crate::{Options, Plan, SandboxOptions, Task, WorktreeOptions, rules};

/// How many agents run at once when there is one for each item, and nothing says otherwise.
pub const PARALLEL_ITEMS: u32 = 8;

/// This leaves room for a number within the leader's limit.
const NAME_BYTES: usize = 120;

/// Pairs of agents of which one comes after the other.
const MOST_LINKS: usize = 1_000_000;

/// What a swarm file says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Swarm {
    pub plan: Plan,
    /// How long a request may wait when the run has no terminal.
    pub unattended_timeout: Option<Duration>,
    /// A settings file to add when the run has no terminal.
    pub unattended_settings: Option<PathBuf>,
    /// The directory that the agents are to work in a copy of; see [`crate::move_to_scratch`].
    pub scratch: Option<PathBuf>,
    /// The parts of its prompt files that have no effect.
    pub warnings: Vec<String>,
}

/// The JSON Schema of a swarm file.
pub fn schema() -> serde_json::Value {
    let mut schema = schemars::schema_for!(shape::File).into();
    defaults::add_to_schema(&mut schema);
    schema
}

impl Swarm {
    /// Reads and checks a swarm file. With `items`, each agent that mentions the item, or else the file's only agent,
    /// becomes one for each.
    pub fn read(path: &Path, items: Option<&[String]>) -> Result<Self> {
        let source = Text::read(path)?;
        let path = std::path::absolute(path).with_path("find", path)?;
        let dir = path.parent().unwrap_or(&path);
        let dir = dir.canonicalize().with_path("find", dir)?;
        let origin = dir.join(path.file_name().unwrap_or_default()).display().to_string();
        Reader { source, origin, dir }.swarm(items)
    }
}

/// Fails unless `name` can be an agent's.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let has_valid_characters = name.chars().all(|character| character.is_alphanumeric() || "-_.".contains(character));
    if !has_valid_characters || !(1..=NAME_BYTES).contains(&name.len()) || name.starts_with(['.', '-']) {
        return Err(format!("a name is up to {NAME_BYTES} letters, digits, `-`, `_` and `.`"));
    }
    if ["person", "askup"].contains(&name) { Err(format!("the name {name} is reserved")) } else { Ok(()) }
}

struct Reader {
    source: Text,
    origin: String,
    dir: PathBuf,
}

/// The tasks that one `[[agent]]` table stands for.
struct Group<'a> {
    agent: &'a Agent,
    tasks: Range<usize>,
}

impl Reader {
    fn parse_file(&self) -> Result<shape::File> {
        let describe_error = |error: toml::de::Error| {
            let span = error.span().unwrap_or_default();
            let (message, line) = (error.message().replace(" field ", " key "), self.source.line(span.start));
            self.source.error(span, format!("{message}\n  {}", askup_text::excerpt(line, 100)))
        };
        let mut table = DeTable::parse(&self.source.text).map_err(describe_error)?;
        defaults::apply_defaults(table.get_mut()).map_err(|error| self.source.error(error.span(), *error.get_ref()))?;
        shape::File::deserialize(Deserializer::from(table)).map_err(describe_error)
    }

    fn swarm(&self, items: Option<&[String]>) -> Result<Swarm> {
        let file = self.parse_file()?;
        if file.agent.is_empty() {
            return Err(self.source.error(0..0, "there is no agent; add an [[agent]] table with a name and a command"));
        }
        let scratch = file.scratch.as_ref().map(|path| self.directory(&self.dir, path)).transpose()?;
        let (mut tasks, mut groups, mut items_used) = (Vec::new(), Vec::new(), false);
        let (mut prompt_files, mut warnings) = (BTreeSet::new(), Vec::new());
        for agent in file.agent.iter().map(Spanned::get_ref) {
            let mut template = self.task(agent, scratch.as_deref())?;
            if let Some(path) = &agent.prompt_file {
                let path = self.existing(&self.dir, path)?;
                let prompt = Prompt::read(&path)?;
                prompt.apply_to(&mut template.spec);
                template.mode_limit = prompt.mode_limit;
                if prompt_files.insert(path) {
                    warnings.extend(prompt.warnings);
                }
            }
            let items = items.filter(|_| file.agent.len() == 1 || template::mentions_item(&template));
            items_used |= items.is_some();
            let start = tasks.len();
            tasks.extend(self.instances(agent, template, items, limits::AGENTS - start)?);
            groups.push(Group { agent, tasks: start..tasks.len() });
        }
        if items.is_some() && !items_used {
            return Err(self.source.error(0..0, "--each needs an agent that mentions {item} or $ASKUP_ITEM"));
        }
        self.link(&groups, &mut tasks)?;
        let budget = self.read_budget(file.max_tokens, file.max_cost_usd.as_ref())?;
        self.check_vendors(&groups, &tasks, budget)?;
        let has_items = items_used || groups.iter().any(|group| group.agent.each.is_some());
        let shared = &file.permissions;
        // Skipping an allow rule is safe, unlike skipping a deny or ask rule.
        let allow_rules = shared.allow.iter().chain(groups.iter().flat_map(|group| group.agent.allow.iter()));
        let skipped_rules: BTreeSet<String> = allow_rules
            .filter_map(|rule| {
                let message = rules::check(Ruling::Allow, rule.get_ref()).err()?;
                Some(self.source.error(rule.span(), format!("{message}; the rule is ignored")).to_string())
            })
            .collect();
        warnings.extend(skipped_rules);
        let settings: Vec<_> =
            file.settings.iter().map(|path| self.existing(&self.dir, path)).collect::<Result<_>>()?;
        let unattended_settings =
            file.unattended_settings.as_ref().map(|path| self.existing(&self.dir, path)).transpose()?;
        let settings_files = settings.iter().chain(&unattended_settings).cloned();
        let read_limit = |(rule, slots): (&Spanned<String>, &NonZeroU32)| {
            rules::check(Ruling::Ask, rule.get_ref()).map_err(|message| self.source.error(rule.span(), message))?;
            Ok((rule.get_ref().clone(), slots.get()))
        };
        let layer = Layer {
            concurrency: file.concurrency.iter().map(read_limit).collect::<Result<_>>()?,
            protected: prompt_files.into_iter().chain(settings_files).chain([PathBuf::from(&self.origin)]).collect(),
            ..self.read_layer([&shared.allow, &shared.ask, &shared.deny])?
        };
        let run = RunSpec {
            name: self.origin.clone(),
            parallel: file.parallel.map(u32::from).or(has_items.then_some(PARALLEL_ITEMS)),
            settings,
            layers: vec![layer.into()],
            budget,
            ..RunSpec::default()
        };
        Ok(Swarm {
            plan: Plan { run, tasks },
            unattended_timeout: file.unattended_timeout.map(|time| time.0),
            unattended_settings,
            scratch,
            warnings,
        })
    }

    fn task(&self, agent: &Agent, scratch: Option<&Path>) -> Result<Task> {
        let (name, at_name) = (agent.name.get_ref(), |message: &str| self.source.error(agent.name.span(), message));
        check_name(name).map_err(|message| at_name(&message))?;
        let command = agent.command.as_ref().map(|command| command.get_ref().0.clone());
        let launch = match (agent.kind.as_ref().map(|kind| kind.get_ref().0.clone()), command) {
            (None, None) => return Err(at_name("this agent needs a command, or a kind and a prompt")),
            (None, Some(_)) if agent.model.is_some() || !agent.args.is_empty() => {
                return Err(at_name("model and args are for an agent with a kind; put arguments in the command"));
            }
            (None, Some(command)) => Launch::Command(command),
            (Some(_), _) if agent.prompt.is_none() && agent.prompt_file.is_none() => {
                return Err(at_name("an agent with a kind needs a prompt or a prompt_file"));
            }
            (Some(kind), command) => Launch::Vendor { kind, command: command.unwrap_or_default() },
        };
        let base = scratch.unwrap_or(&self.dir);
        let dir = agent.cwd.as_ref().map_or_else(|| Ok(base.into()), |cwd| self.directory(base, cwd))?;
        if let Some(cwd) = agent.cwd.as_ref().filter(|_| scratch.is_some() && !dir.starts_with(base)) {
            return Err(self.source.error(cwd.span(), "with scratch, a cwd must be inside that directory"));
        }
        let mode = agent.mode.as_ref();
        if let Some(mode) = mode.filter(|mode| mode.get_ref().0 == Mode::Bubble && agent.parent.is_none()) {
            return Err(self.source.error(mode.span(), "bubble mode is only for an agent that has a parent"));
        }
        let layer = self.read_layer([&agent.allow, &agent.ask, &agent.deny])?;
        let spec = AgentSpec {
            prompt: agent.prompt.clone(),
            mode: mode.map(|mode| mode.get_ref().0),
            layers: if layer.is_empty() { Vec::new() } else { vec![layer.into()] },
            budget: self.read_budget(agent.max_tokens, agent.max_cost_usd.as_ref())?,
            may_approve: self.rules(Ruling::Allow, &agent.may_approve)?,
            coordinator: agent.coordinator,
            headless: agent.headless,
            sandbox: agent.is_sandboxed(),
            ..AgentSpec::new(name, launch, dir)
        };
        if let Some(path) = agent.prompt_file.as_ref().filter(|_| agent.prompt.is_some()) {
            return Err(self.source.error(path.span(), "give a prompt or a prompt_file, not both"));
        }
        let options = Options {
            earlier_run: None,
            env: agent.env.clone(),
            time_limit: agent.timeout.map(|time| time.0),
            restarts: agent.restarts,
            backoff: agent.backoff.map(|time| time.0),
            model: agent.model.clone(),
            args: agent.args.clone(),
            stall_timeout: agent.stall_timeout.map(|time| time.0),
            conversation_id: None,
            sandbox: self.read_sandbox_options(agent)?,
            worktree: self.read_worktree_options(agent)?,
        };
        Ok(Task { label: agent.label.clone(), repeatable: agent.repeatable, options, ..Task::new(spec) })
    }

    fn read_budget(&self, max_tokens: Option<NonZeroU64>, max_cost_usd: Option<&Spanned<f64>>) -> Result<Budget> {
        crate::build_budget(max_tokens, max_cost_usd.map(|cost| *cost.get_ref()))
            .map_err(|message| self.source.error(max_cost_usd.map(Spanned::span).unwrap_or_default(), message))
    }

    fn check_vendors(&self, groups: &[Group], tasks: &[Task], run_budget: Budget) -> Result<()> {
        let specs: HashMap<&String, &AgentSpec> = tasks.iter().map(|task| (&task.spec.name, &task.spec)).collect();
        for group in groups {
            let Some(task) = tasks[group.tasks.clone()].first() else { continue };
            let lineage = std::iter::successors(Some(&task.spec), |spec| specs.get(spec.parent.as_ref()?).copied());
            let mut budgets = lineage.map(|spec| spec.budget).chain([run_budget]);
            askup_runner::check_vendor(
                &task.spec,
                &task.options,
                budgets.any(|budget| budget.max_cost_micros.is_some()),
            )
            .map_err(|error| self.source.error(group.agent.name.span(), error.to_string()))?;
        }
        Ok(())
    }

    fn read_sandbox_options(&self, agent: &Agent) -> Result<SandboxOptions> {
        Ok(SandboxOptions {
            readable_paths: agent
                .sandbox_read
                .iter()
                .map(|path| self.resolve_readable_path(path))
                .collect::<Result<_>>()?,
            host_ports: agent.host_ports.iter().map(|port| port.get()).collect(),
            max_memory_bytes: agent.max_memory.map(|size| size.0),
            max_processes: agent.max_processes.map(u32::from),
        })
    }

    /// Refuses a symbolic link below the swarm file's directory, since an agent of an earlier run could have created it.
    fn resolve_readable_path(&self, path: &Spanned<PathBuf>) -> Result<PathBuf> {
        let (real_path, given_path) = (self.existing(&self.dir, path)?, self.dir.join(path.get_ref()));
        let is_below = |link: &Path| {
            link.parent().and_then(|parent| parent.canonicalize().ok()).is_some_and(|real| real.starts_with(&self.dir))
        };
        // Without its trailing slash, a link to a directory is not followed.
        let given_path: PathBuf = given_path.components().collect();
        let Some(link) = given_path.ancestors().find(|link| link.is_symlink() && is_below(link)) else {
            return Ok(real_path);
        };
        let message = format!(
            "{} is a symbolic link that an agent could replace; if you mean {}, name that in `sandbox_read`",
            link.display(),
            real_path.display()
        );
        Err(self.source.error(path.span(), message))
    }

    fn read_worktree_options(&self, agent: &Agent) -> Result<Option<WorktreeOptions>> {
        if let Some(worktree) = agent.worktree.as_ref().filter(|worktree| agent.merge && !worktree.get_ref()) {
            return Err(self.source.error(worktree.span(), "merge = true needs a worktree"));
        }
        let has_worktree = agent.merge || agent.worktree.as_ref().is_some_and(|worktree| *worktree.get_ref());
        let read_text = |key: &str, value: &Option<Spanned<String>>| match value {
            Some(value) if !has_worktree => {
                Err(self.source.error(value.span(), format!("{key} needs worktree = true")))
            }
            // An empty value turns an inherited default off.
            value => Ok(value.as_ref().map(|value| value.get_ref().trim().to_owned()).filter(|text| !text.is_empty())),
        };
        let defaults = WorktreeOptions::default();
        let strategy = read_text("merge_strategy", &agent.merge_strategy)?.map(|name| name.parse()).transpose();
        let strategy_span = agent.merge_strategy.as_ref().map(Spanned::span).unwrap_or_default();
        let options = WorktreeOptions {
            strategy: strategy
                .map_err(|message: String| self.source.error(strategy_span, message))?
                .unwrap_or_default(),
            max_returns: agent.merge_retries.unwrap_or(defaults.max_returns),
            base: read_text("base", &agent.base)?,
            setup: read_text("setup", &agent.setup)?,
            verify: read_text("verify", &agent.verify)?,
            merge: agent.merge,
            ..defaults
        };
        Ok(has_worktree.then_some(options))
    }

    fn instances(&self, agent: &Agent, template: Task, items: Option<&[String]>, room: usize) -> Result<Vec<Task>> {
        let listed = agent.each.as_ref().filter(|_| items.is_none());
        let listed = listed.map(|path| read_items(&self.existing(&self.dir, path)?)).transpose()?;
        let items = items.or(listed.as_deref());
        let count = agent.count.as_ref().map(|count| count.get_ref().get() as usize);
        let at_count = agent.count.as_ref().map_or(agent.name.span(), Spanned::span);
        if items.map(<[_]>::len).or(count).unwrap_or(1) > room {
            return Err(self.source.error(at_count, format!("a swarm can have at most {} agents", limits::AGENTS)));
        }
        match (count, items) {
            (None, None) => Ok(vec![template]),
            (Some(count), None) => Ok((1..=count).map(|number| number_task(&template, number)).collect()),
            (None, Some(items)) => for_each_item(&template, items).map_err(|message| {
                self.source.error(agent.command.as_ref().map_or(agent.name.span(), Spanned::span), message)
            }),
            (Some(_), Some(_)) => Err(self.source.error(at_count, "give a count or a list for each, not both")),
        }
    }

    /// Resolves `after` and `parent`, whose names stand for one task or for all of a group.
    fn link(&self, groups: &[Group], tasks: &mut [Task]) -> Result<()> {
        let mut named: HashMap<String, (usize, Range<usize>)> = HashMap::new();
        for (index, Group { agent, tasks: range }) in groups.iter().enumerate() {
            let name = agent.name.get_ref();
            let instances = range.clone().map(|task| (tasks[task].spec.name.clone(), task..task + 1));
            for (name, range) in instances.filter(|(own, _)| own != name).chain([(name.clone(), range.clone())]) {
                if named.insert(name.clone(), (index, range)).is_some() {
                    return Err(self.source.error(agent.name.span(), format!("another agent is called {name}")));
                }
            }
        }
        let find = |name: &Spanned<String>| {
            let unknown = || self.source.error(name.span(), format!("no agent is called {}", name.get_ref()));
            named.get(name.get_ref()).cloned().ok_or_else(unknown)
        };
        let mut links = 0;
        let (mut waits_for, mut parents) = (vec![Vec::new(); groups.len()], vec![None; groups.len()]);
        for (index, Group { agent, tasks: range }) in groups.iter().enumerate() {
            let mut after = Vec::new();
            for name in &agent.after {
                let (group, earlier) = find(name)?;
                waits_for[index].push(group);
                after.extend(tasks[earlier].iter().map(|task| task.spec.name.clone()));
            }
            links += after.len() * range.len();
            if links > MOST_LINKS {
                let message =
                    format!("over {MOST_LINKS} pairs of agents wait for each other; put one agent between the groups");
                return Err(self.source.error(agent.name.span(), message));
            }
            let mut parent = None;
            if let Some(name) = &agent.parent {
                let (group, candidates) = find(name)?;
                let [only] = &tasks[candidates] else {
                    let message = format!("{0} is several agents; name one of them, such as {0}-1", name.get_ref());
                    return Err(self.source.error(name.span(), message));
                };
                let stays_for_children =
                    matches!(only.spec.launch, Launch::Vendor { .. }) && !only.spec.may_approve.is_empty();
                if stays_for_children && after.contains(&only.spec.name) {
                    let message = format!("{} stays until its children end, so none can come after it", only.spec.name);
                    return Err(self.source.error(name.span(), message));
                }
                (parents[index], parent) = (Some(group), Some(only.spec.name.clone()));
            }
            for task in &mut tasks[range.clone()] {
                (task.after, task.spec.parent) = (after.clone(), parent.clone());
            }
        }
        let circular = |group: usize, what: &str| {
            let name = &groups[group].agent.name;
            Err(self.source.error(name.span(), format!("{} {what}", name.get_ref())))
        };
        if let Some(group) = find_cycle(groups.len(), |group| &waits_for[group]) {
            return circular(group, "would wait for itself; check the `after` keys");
        }
        if let Some(group) = find_cycle(groups.len(), |group| parents[group].as_slice()) {
            return circular(group, "would be its own ancestor; check the `parent` keys");
        }
        self.inherit_sandbox(groups, &parents, tasks)
    }

    /// A child is judged by its parent's rules, which allow more to a sandboxed agent, so it must be confined too.
    fn inherit_sandbox(&self, groups: &[Group], parents: &[Option<usize>], tasks: &mut [Task]) -> Result<()> {
        let own = |group: usize| groups[group].agent.sandbox.as_ref();
        for (index, group) in groups.iter().enumerate() {
            let mut ancestors = std::iter::successors(parents[index], |parent| parents[*parent]).take(limits::DEPTH);
            if ancestors.any(|ancestor| groups[ancestor].agent.is_sandboxed()) {
                if let Some(refusal) = own(index).filter(|sandbox| !sandbox.get_ref()) {
                    return Err(self.source.error(refusal.span(), "a sandboxed agent's child is always sandboxed"));
                }
                tasks[group.tasks.clone()].iter_mut().for_each(|task| task.spec.sandbox = true);
            }
        }
        Ok(())
    }

    fn read_layer(&self, [allow, ask, deny]: [&Texts; 3]) -> Result<Layer> {
        let rules = RuleSet {
            allow: allow
                .iter()
                .map(Spanned::get_ref)
                .filter(|rule| rules::check(Ruling::Allow, rule).is_ok())
                .cloned()
                .collect(),
            ask: self.rules(Ruling::Ask, ask)?,
            deny: self.rules(Ruling::Deny, deny)?,
        };
        Ok(Layer::new(Source::CliArg, &self.origin, rules))
    }

    fn rules(&self, ruling: Ruling, texts: &Texts) -> Result<Vec<String>> {
        let checked = |rule: &Spanned<String>| match rules::check(ruling, rule.get_ref()) {
            Ok(()) => Ok(rule.get_ref().clone()),
            Err(message) => Err(self.source.error(rule.span(), message)),
        };
        texts.iter().map(checked).collect()
    }

    fn existing(&self, base: &Path, path: &Spanned<PathBuf>) -> Result<PathBuf> {
        let in_home = path.get_ref().strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        let full = in_home.unwrap_or_else(|| base.join(path.get_ref()));
        full.canonicalize().map_err(|error| self.source.error(path.span(), format!("{}: {error}", full.display())))
    }

    fn directory(&self, base: &Path, path: &Spanned<PathBuf>) -> Result<PathBuf> {
        let found = self.existing(base, path)?;
        if found.is_dir() {
            Ok(found)
        } else {
            Err(self.source.error(path.span(), format!("{} is not a directory", found.display())))
        }
    }
}
