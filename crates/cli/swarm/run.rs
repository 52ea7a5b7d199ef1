//! `askup run` and `askup resume`.

use std::collections::BTreeSet;
use std::io;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use askup_agents::Kind;
use askup_client::Approver;
use askup_inbox::terminal;
use askup_policy::{Places, Store};
use askup_protocol::RunId;
use askup_relay::Config;
use askup_swarm::{History, Host, Interrupts, Plan, PromptTask, RunRequest, RunSource, Swarm};

use super::follow::RunFollower;
use super::live::Live;
use super::{BudgetFlags, WorktreeFlags, detach, summary};
use crate::flags::{self, PolicyFlags};
use crate::{hosts, output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup run --kind claude --prompt 'Fix the flaky test.' --verify 'cargo test' --count 3
  askup run swarm.toml
  askup run swarm.toml --failed
  askup run swarm.toml --detach --unattended-timeout 1h
  askup run swarm.toml --nats nats://hub:4222    # on the hosts that run `askup join`
  git ls-files '*.py' | askup run review.toml --each - --parallel 4
  askup run --each crates.txt -- askup exec -- cargo test -p {item}")]
pub struct Run {
    /// The swarm file
    #[arg(required_unless_present_any = ["command", "kind", "prompt"])]
    file: Option<PathBuf>,
    /// Start one agent for each line of this file, or of standard input with `-`; the line replaces {item}
    #[arg(long, value_name = "FILE")]
    each: Option<PathBuf>,
    /// At most this many agents at once
    #[arg(short = 'j', long, value_name = "N")]
    parallel: Option<NonZeroU32>,
    /// Continue the agents that have not succeeded, in their worktrees and conversations
    #[arg(long)]
    failed: bool,
    /// With no terminal, deny a request that has waited this long; the default is no limit
    #[arg(long, value_name = "TIME", value_parser = flags::duration)]
    unattended_timeout: Option<Duration>,
    /// Instead of a swarm file, the command to run for each line
    #[arg(last = true, value_name = "CMD", conflicts_with = "file", requires = "each")]
    command: Vec<String>,
    #[command(flatten)]
    display: DisplayFlags,
    #[command(flatten)]
    nats: hosts::Nats,
    /// With --nats, how long a host may be silent before its agents count as lost [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = flags::duration, requires = "urls")]
    lost_after: Option<Duration>,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten, next_help_heading = "A task with no swarm file")]
    task: TaskFlags,
    #[command(flatten)]
    budget: BudgetFlags,
}

#[derive(clap::Args)]
// Clap leaves the group of a struct with a flattened field empty.
#[group(args = ["kind", "prompt", "count", "name", "model", "base", "setup", "verify", "no_sandbox"])]
#[group(conflicts_with_all = ["file", "each", "command"], requires_all = ["kind", "prompt"])]
struct TaskFlags {
    /// The vendor: claude, codex, gemini, opencode or acp
    #[arg(long)]
    kind: Option<Kind>,
    /// The task; each agent gets a sandbox and a worktree, and its work becomes a Merge request
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Make this many attempts, of which one can be merged
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU32>,
    /// The agent's name; the default is the prompt's first words
    #[arg(long)]
    name: Option<String>,
    /// The vendor's model
    #[arg(long)]
    model: Option<String>,
    #[command(flatten)]
    worktree: WorktreeFlags,
    /// Run the agent on the host
    #[arg(long)]
    no_sandbox: bool,
}

#[derive(clap::Args)]
struct DisplayFlags {
    /// Run in the background, and print the run's id
    #[arg(short, long)]
    detach: bool,
    #[arg(long, hide = true)]
    in_background: bool,
    /// Print lines on a terminal too, instead of opening the inbox
    #[arg(long)]
    no_inbox: bool,
    /// Print only waiting requests, failures and the summary
    #[arg(short, long)]
    quiet: bool,
    /// Print the summary as one JSON object for each agent, and all else to standard error
    #[arg(long)]
    json: bool,
}

impl Run {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        anyhow::ensure!(!self.display.detach || self.nats.urls.is_none(), "--detach cannot be used with --nats");
        if self.display.detach && !self.display.in_background {
            return detach::start();
        }
        let request = self.build_request()?;
        let relay = self.nats.config()?.map(|config| {
            anyhow::Ok(RelayTarget {
                config,
                root: hosts::project_root(self.file.as_deref())?,
                lost_after: self.lost_after.unwrap_or(askup_relay::LOST_AFTER),
                answer_flags: self.nats.urls.as_ref().map(|urls| format!(" --nats {urls}")).unwrap_or_default(),
            })
        });
        self.display.execute_request(&request, self.failed, relay.transpose()?)
    }

    fn build_request(&self) -> anyhow::Result<RunRequest> {
        let TaskFlags { kind, prompt, count, name, model, worktree, no_sandbox } = &self.task;
        let WorktreeFlags { base, setup, verify } = worktree;
        let source = match (kind, &self.file) {
            (Some(kind), _) => RunSource::Prompt(Box::new(PromptTask {
                kind: kind.to_string(),
                prompt: prompt.clone().unwrap_or_default(),
                count: count.unwrap_or(NonZeroU32::MIN),
                name: name.clone(),
                model: model.clone(),
                base: base.clone(),
                setup: setup.clone(),
                verify: verify.clone(),
                sandbox: !no_sandbox,
            })),
            (None, Some(file)) => RunSource::File(file.clone()),
            (None, None) => RunSource::Command(self.command.clone()),
        };
        Ok(RunRequest {
            directory: get_working_directory()?,
            source,
            items: self.each.as_deref().map(askup_swarm::read_items).transpose()?,
            parallel: self.parallel,
            unattended_timeout: self.unattended_timeout,
            budget: self.budget.build_budget()?,
            policy: self.policy.resolve()?,
        })
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup resume        # after a reboot, or after Ctrl-C
  askup resume 4k --detach")]
pub struct Resume {
    /// The run; the default is the latest that was started in this directory
    #[arg(value_name = "RUN")]
    run: Option<RunId>,
    #[command(flatten)]
    display: DisplayFlags,
}

impl Resume {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        if self.display.detach && !self.display.in_background {
            return detach::start();
        }
        let request = RunRequest::load(Host::of_this_program()?.state_dir(), self.run, &get_working_directory()?)?;
        self.display.execute_request(&request, true, None)
    }
}

/// Where a run with `--nats` goes.
struct RelayTarget {
    config: Config,
    root: PathBuf,
    lost_after: Duration,
    /// What `askup approve` needs to reach the run's requests.
    answer_flags: String,
}

impl DisplayFlags {
    fn execute_request(
        &self,
        request: &RunRequest,
        only_failed: bool,
        relay: Option<RelayTarget>,
    ) -> anyhow::Result<ExitCode> {
        let host = Host::of_this_program()?;
        let Swarm { mut plan, unattended_timeout, unattended_settings, scratch, warnings } = request.build_swarm()?;
        warnings.into_iter().for_each(output::say);
        if self.in_background || !terminal::is_available() {
            plan.run.request_timeout = unattended_timeout;
            plan.run.settings.extend(unattended_settings);
        }
        anyhow::ensure!(
            !only_failed || scratch.is_none(),
            "--failed cannot continue in a new scratch copy; run it all"
        );
        anyhow::ensure!(relay.is_none() || scratch.is_none(), "a scratch copy is on this host alone; leave out --nats");
        let history = History::open(host.state_dir(), &mut plan, only_failed)?;
        if let Some(cutoff) = crate::record::upkeep::cutoff_in_settings(&plan.run.settings)? {
            drop(askup_swarm::prune_runs(host.state_dir(), cutoff).inspect_err(|error| output::say(error.to_string())));
        }
        if let Some(original) = scratch {
            let copy = askup_swarm::move_to_scratch(&mut plan, &original)?;
            output::say(format!("working in a scratch copy: {}", copy.display()));
        }
        if plan.tasks.is_empty() {
            output::say("the list is empty, so there is nothing to run");
            return Ok(ExitCode::SUCCESS);
        }
        if relay.is_none() {
            offer_trust(&plan)?;
        } else {
            // The id means another run on another host.
            plan.tasks.iter_mut().for_each(|task| task.options.earlier_run = None);
        }
        crate::block_on(self.execute_plan(&host, request, plan, history, relay))
    }

    async fn execute_plan(
        &self,
        host: &Host,
        request: &RunRequest,
        plan: Plan,
        mut history: History,
        relay: Option<RelayTarget>,
    ) -> anyhow::Result<ExitCode> {
        let started_at = Instant::now();
        let names = plan.tasks.iter().map(|task| task.spec.name.clone()).collect();
        let file = PathBuf::from(&plan.run.name);
        let has_inbox = !(self.no_inbox || self.json) && terminal::is_available();
        let answer_flags = relay.as_ref().map(|relay| relay.answer_flags.clone()).unwrap_or_default();
        let spans_hosts = relay.is_some();
        let (run, watch, approver, interrupts) = match relay {
            None => {
                let leader = host.leader().await?;
                let approver = Approver::connect().await?;
                // A watcher that has its snapshot before the first agent starts misses no decision.
                let mut watch = approver.watch_everything();
                watch.next().await?;
                let interrupts = Interrupts::catch()?;
                let run = askup_swarm::Run::start(&leader, plan).await?;
                if let Err(error) = request.save(host.state_dir(), run.id()) {
                    output::say(format!("{error}; `askup resume` will not find this run"));
                }
                (run, Some(watch), Some(approver), interrupts)
            }
            Some(RelayTarget { config, root, lost_after, .. }) => {
                let approver = if has_inbox { Some(askup_relay::hub(&config).await?) } else { None };
                let run = askup_relay::submit(&config, plan, &root, lost_after).await?;
                hosts::start_relay(config, if has_inbox { drop } else { output::say })?;
                (run, None, approver, Interrupts::catch()?)
            }
        };
        history.record_start(run.id());
        if self.in_background {
            detach::let_go(host.state_dir(), run.id())?;
        }
        let mut live = Live::new(run.id(), run.agents(), names, file);
        (live.quiet, live.on_stderr, live.answer_flags) = (self.quiet || self.in_background, self.json, answer_flags);
        let run_id = run.id();
        let follower = RunFollower { run, watch, live: &mut live, history, interrupts };
        let workspace =
            approver.filter(|_| has_inbox).map(|approver| crate::backend::create_workspace(approver, spans_hosts));
        follower.follow_run(workspace.transpose()?.as_ref()).await;

        let worktrees = askup_swarm::read_worktree_reports(host.state_dir(), run_id).await;
        let result = if self.json {
            summary::print_json(&live, &worktrees)
        } else {
            summary::print(&live, &worktrees, started_at.elapsed())
        };
        match result {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(output::status(live.all_succeeded())),
        }
    }
}

/// Offers each untrusted settings file of the plan's projects once.
fn offer_trust(plan: &Plan) -> anyhow::Result<()> {
    let (store, mut offered_files) = (Store::new(Places::from_env()), Vec::new());
    for directory in plan.tasks.iter().map(|task| &task.spec.dir).collect::<BTreeSet<_>>() {
        if !store.untrusted(directory)?.iter().all(|file| offered_files.contains(file)) {
            crate::policy::trust::offer(&store, directory)?;
            offered_files.extend(store.untrusted(directory)?);
        }
    }
    Ok(())
}

fn get_working_directory() -> anyhow::Result<PathBuf> {
    std::env::current_dir().context("cannot find the working directory")
}
