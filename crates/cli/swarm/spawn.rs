//! `askup spawn`: starts one agent.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context as _;
use askup_agents::Kind;
use askup_client::Worker;
use askup_protocol::{AgentSpec, Launch};
use askup_swarm::{Host, Interrupts, Options, Prompt, Spawned, Stream, WorktreeOptions};
use askup_terms::{Layer, Mode, RuleSet, Source};

use super::{BudgetFlags, Echo, WorktreeFlags, control};
use crate::{flags, output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup spawn --name tests --wait -- cargo test
  askup spawn --name docs --kind claude --prompt 'Bring docs/ up to date.' --mode acceptEdits
  askup spawn --name lead --may-approve 'Bash(cargo build:*)' -- sh lead.sh")]
pub struct Spawn {
    /// The agent's name
    #[arg(long)]
    name: String,
    /// Print its output, wait for its end, and pass on its exit status
    #[arg(long)]
    wait: bool,
    /// Its mode; the default for a child is bubble
    #[arg(long)]
    mode: Option<Mode>,
    /// An allow rule; a child is never allowed more than its parent
    #[arg(long, value_name = "RULE")]
    allow: Vec<String>,
    /// An ask rule
    #[arg(long, value_name = "RULE")]
    ask: Vec<String>,
    /// A deny rule
    #[arg(long, value_name = "RULE")]
    deny: Vec<String>,
    /// A rule for what it may allow to its own descendants
    #[arg(long, value_name = "RULE")]
    may_approve: Vec<String>,
    /// Its working directory; the default is the current one
    #[arg(long, value_name = "DIR", alias = "dir")]
    cwd: Option<PathBuf>,
    /// What `Agent(…)` rules match; the default is its name
    #[arg(long = "type", value_name = "TYPE")]
    agent_type: Option<String>,
    /// Run a vendor's agent: claude, codex, gemini, opencode or acp
    #[arg(long, requires = "task")]
    kind: Option<Kind>,
    /// Its task
    #[arg(long, value_name = "TEXT", group = "task")]
    prompt: Option<String>,
    /// A Markdown file that holds its task
    #[arg(long, value_name = "FILE", group = "task")]
    prompt_file: Option<PathBuf>,
    /// The model of a vendor's agent
    #[arg(long, requires = "kind")]
    model: Option<String>,
    /// Run it in a sandbox, which is the default with --kind
    #[arg(long)]
    sandbox: bool,
    /// Run a vendor's agent without a sandbox
    #[arg(long, conflicts_with = "sandbox")]
    no_sandbox: bool,
    /// Give it a git worktree and a branch of its own; a child's starts from, and merges into, its parent's branch
    #[arg(long)]
    worktree: bool,
    /// Make its finished work a Merge request; this implies --worktree
    #[arg(long)]
    merge: bool,
    #[command(flatten)]
    worktree_flags: WorktreeFlags,
    /// Let hooks and the classifier go first, before anyone is shown its requests
    #[arg(long)]
    coordinator: bool,
    /// Deny what would need asking
    #[arg(long)]
    headless: bool,
    /// End it after this long
    #[arg(long, value_name = "TIME", value_parser = flags::duration)]
    timeout: Option<Duration>,
    /// Start it again after a failure, up to this many times
    #[arg(long, value_name = "N", default_value_t = 0)]
    restarts: u32,
    /// The program and its arguments
    #[arg(value_name = "CMD", trailing_var_arg = true, required_unless_present = "kind")]
    command: Vec<String>,
    #[command(flatten)]
    budget: BudgetFlags,
}

impl Spawn {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (wait, name) = (self.wait, self.name.clone());
        let (spec, options) = self.describe()?;
        crate::block_on(async {
            let host = Host::of_this_program()?;
            // A leader that an agent started would be part of that agent.
            let leader = if std::env::var_os("ASKUP_AGENT").is_none() { Some(host.leader().await?) } else { None };
            let worker = match &leader {
                Some(leader) => leader.worker().clone(),
                None => Worker::connect().await?,
            };
            let mut interrupts = Interrupts::catch()?;
            let spawned = tokio::select! {
                spawned = askup_swarm::spawn(&host, &worker, spec, options) => spawned,
                () = interrupts.next() => anyhow::bail!("interrupted"),
            };
            let mut child = match spawned {
                Err(denied @ askup_swarm::Error::Client(askup_client::Error::SpawnDenied(_))) => {
                    return Ok(output::fail(&denied.into(), output::REFUSED));
                }
                spawned => spawned?,
            };
            if child.failed_to_start() {
                return Ok(control::pass_on(&*child.wait(|_, _| {}).await?));
            }
            if !wait {
                writeln!(io::stdout(), "{name}")?;
                return Ok(ExitCode::SUCCESS);
            }
            let Some(leader) = leader else { return follow(&mut child, interrupts).await };
            tokio::select! {
                status = follow(&mut child, interrupts) => status,
                never = leader.keep_alive(output::say) => never,
            }
        })
    }

    fn describe(self) -> anyhow::Result<(AgentSpec, Options)> {
        let dir = self.cwd.unwrap_or_else(|| ".".into());
        let dir = dir.canonicalize().with_context(|| format!("cannot work in {}", dir.display()))?;
        anyhow::ensure!(dir.is_dir(), "{} is not a directory", dir.display());
        let launch = match self.kind {
            Some(kind) => Launch::Vendor { kind: kind.to_string(), command: self.command },
            None => Launch::Command(self.command),
        };
        let rules = |flags: Vec<String>| flags.iter().flat_map(|flag| RuleSet::split(flag)).collect();
        let own = RuleSet { allow: rules(self.allow), ask: rules(self.ask), deny: rules(self.deny) };
        let layer = Layer::new(Source::CliArg, format!("askup spawn --name {}", self.name), own);
        askup_policy::validate_layer(&layer)?.iter().for_each(|warning| output::say(warning.to_string()));
        let mut spec = AgentSpec {
            agent_type: self.agent_type,
            prompt: self.prompt,
            mode: self.mode,
            layers: if layer.is_empty() { Vec::new() } else { vec![layer.into()] },
            may_approve: rules(self.may_approve),
            coordinator: self.coordinator,
            headless: self.headless,
            sandbox: self.sandbox || (matches!(launch, Launch::Vendor { .. }) && !self.no_sandbox),
            budget: self.budget.build_budget()?,
            ..AgentSpec::new(self.name, launch, dir)
        };
        if let Some(path) = &self.prompt_file {
            let prompt = Prompt::read(path)?;
            prompt.apply_to(&mut spec);
            askup_swarm::restrict_mode(&mut spec, prompt.mode_limit, None);
            prompt.warnings.into_iter().for_each(output::say);
        }
        let (time_limit, restarts, model) = (self.timeout, self.restarts, self.model);
        let Self { worktree_flags: WorktreeFlags { base, setup, verify }, merge, .. } = self;
        let worktree = Some(WorktreeOptions { base, setup, verify, merge, ..WorktreeOptions::default() })
            .filter(|options| self.worktree || *options != WorktreeOptions::default());
        Ok((spec, Options { time_limit, restarts, model, worktree, ..Options::default() }))
    }
}

async fn follow(child: &mut Spawned, mut interrupts: Interrupts) -> anyhow::Result<ExitCode> {
    let (mut out, mut err) = (Echo::new(io::stdout()), Echo::new(io::stderr()));
    // The child is seen to its end even if nobody reads any more.
    let mut echo =
        |stream, bytes: &[u8]| drop(if stream == Stream::Stdout { out.write(bytes) } else { err.write(bytes) });
    let ended = tokio::select! {
        ended = child.wait(&mut echo) => ended?,
        () = interrupts.next() => {
            child.stop().await?;
            tokio::select! {
                ended = child.wait(&mut echo) => ended?,
                () = interrupts.next() => return Ok(output::status(false)),
            }
        }
    };
    drop((out.finish(), err.finish()));
    Ok(control::pass_on(&ended))
}
