//! An agent's worktree, from its creation to its release.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use askup_protocol::{Activity, Report, RunId, StateDir};
use askup_terms::Context;
use askup_worktree::{
    Executor, Registry, Script, Worktree, WorktreeOptions, WorktreeOwner, WorktreeRecord, WorktreeReport,
};
use serde::{Deserialize, Serialize};

use crate::context::AgentContext;
use crate::error::{IoContext, Result};
use crate::sandbox::{Authority, Sandbox, SandboxRequest};
use crate::{Host, Origin, RunnerSpec, SandboxOptions};

const REPORT_EXTENSION: &str = "worktree";

/// Returns `spec` with the agent's directory inside its worktree, if it has one.
pub(crate) fn relocate_spec(spec: &RunnerSpec) -> Cow<'_, RunnerSpec> {
    let mut spec = Cow::Borrowed(spec);
    if let Some(directory) = spec.options.worktree.as_ref().and_then(WorktreeOptions::get_agent_directory) {
        spec.to_mut().agent.dir = directory;
    }
    spec
}

/// Records the agent's worktree, if it has one, and takes hold of it.
pub(crate) async fn open(context: AgentContext<'_>) -> Result<Option<Worktree>> {
    let RunnerSpec { agent, options, run, origin, .. } = context.spec;
    let Some(options) = &options.worktree else { return Ok(None) };
    let owner = WorktreeOwner {
        agent: &agent.name,
        run: &run.to_string(),
        is_sandboxed: agent.sandbox,
        is_base_untrusted: *origin == Origin::SpawnedByAgent,
    };
    Ok(Some(get_registry(context).open(options, owner).await?))
}

/// Creates the branch and the files, and tells the leader that the agent works there.
pub(crate) async fn create(context: AgentContext<'_>, worktree: &mut Worktree) -> Result<()> {
    let AgentContext { spec, worker, stop, .. } = context;
    let branch = Some(worktree.record().branch.clone());
    worker.report(spec.id, Report { activity: Some(Activity::SettingUp), branch, ..Report::default() });
    let creation = async {
        worktree.create().await?;
        worker.enter_worktree(spec.id, &spec.agent.dir).await?;
        if spec.agent.sandbox {
            let SandboxRequest { context, options, .. } = SandboxRequest::for_agent(context).await?;
            worktree
                .set_sandbox_profile(serde_json::to_value(SandboxProfile { context, options }).unwrap_or_default())?;
        }
        Ok(())
    };
    stop.run_until_cancelled(Box::pin(creation)).await.unwrap_or(Ok(()))
}

/// Runs the `setup` command, unless it has succeeded in this worktree before.
pub(crate) async fn run_setup(
    context: AgentContext<'_>,
    sandbox: Option<&Sandbox>,
    worktree: &mut Worktree,
) -> Result<()> {
    let executor = AgentExecutor { context, sandbox, root: worktree.record().checkout.root.clone() };
    context.stop.run_until_cancelled(Box::pin(worktree.run_setup(&executor))).await.transpose()?;
    report_activity(context, Activity::Working);
    Ok(())
}

/// Releases the worktree, removes it unless it holds work, and stores its report for the run's summary.
pub(crate) async fn close(context: AgentContext<'_>, worktree: Worktree) -> Result<()> {
    if worktree.record().options.merge {
        // This runner may have been stopped while it processed the queue.
        get_registry(context).recover().await?;
    }
    let report = worktree.close().await?;
    let path = context.host.state_dir().run_dir(context.spec.run).join(&report.id).with_extension(REPORT_EXTENSION);
    serde_json::to_vec(&report)
        .map_err(io::Error::from)
        .and_then(|json| fs::write(&path, json))
        .with_path("write", &path)
}

/// Returns the report of each worktree that `run` has used, in order of the agents' names.
pub async fn read_worktree_reports(state_dir: &StateDir, run: RunId) -> Vec<WorktreeReport> {
    let paths = fs::read_dir(state_dir.run_dir(run)).into_iter().flatten().flatten().map(|entry| entry.path());
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == REPORT_EXTENSION));
    let mut reports: Vec<WorktreeReport> =
        paths.filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok()).collect();
    // A runner that was killed has left no report, nor has one on another host.
    let registry = Registry::new(state_dir.path());
    for record in registry.list().unwrap_or_default() {
        if record.run == run.to_string()
            && reports.iter().all(|report| report.id != record.id)
            && let Ok(status) = registry.inspect(&record).await
        {
            reports.push(WorktreeReport::new(&record, &status));
        }
    }
    reports.sort_by(|left, right| left.agent.cmp(&right.agent));
    reports
}

pub(crate) fn get_registry(context: AgentContext<'_>) -> Registry {
    Registry::new(context.host.state_dir().path())
}

pub(crate) fn report_activity(context: AgentContext<'_>, activity: Activity) {
    context.worker.report(context.spec.id, Report { activity: Some(activity), ..Report::default() });
}

/// Runs scripts with the agent's environment: in its own sandbox for its worktree, and in a new one for other checkouts.
pub(crate) struct AgentExecutor<'a> {
    pub context: AgentContext<'a>,
    pub sandbox: Option<&'a Sandbox>,
    /// The root of the agent's worktree.
    pub root: PathBuf,
}

impl Executor for AgentExecutor<'_> {
    async fn execute(&self, script: Script) -> io::Result<i32> {
        let mut command = script.to_command();
        self.context.apply_environment(&mut command);
        command.current_dir(&script.checkout).env("PWD", &script.checkout);
        if !script.is_sandboxed {
            return script.run_command(command).await;
        }
        let result = match self.sandbox.filter(|_| script.checkout == self.root) {
            Some(sandbox) => run_in_sandbox(sandbox, script, &command).await,
            None => {
                let request = SandboxRequest::for_agent(self.context).await.map_err(io::Error::other)?;
                Box::pin(run_in_new_sandbox(request, Authority::from_runner(self.context), script, &command)).await
            }
        };
        result.map_err(io::Error::other)
    }

    fn build_link_guard(&self, checkout: &Path) -> io::Result<Vec<OsString>> {
        askup_sandbox::build_link_guard(self.context.host.program(), checkout).map_err(io::Error::other)
    }
}

/// What a sandbox like an agent's is made from, after its runner has gone.
#[derive(Serialize, Deserialize)]
struct SandboxProfile {
    context: Context,
    options: SandboxOptions,
}

/// Runs scripts for the worktree of an agent that has ended, with this process's environment. A sandboxed script gets a
/// new sandbox under that agent's rules, in which nobody can be asked.
pub struct DetachedExecutor<'a> {
    pub host: &'a Host,
    pub record: &'a WorktreeRecord,
    pub write_notice: &'a dyn Fn(&str),
}

impl Executor for DetachedExecutor<'_> {
    async fn execute(&self, script: Script) -> io::Result<i32> {
        let command = script.to_command();
        if !script.is_sandboxed {
            return script.run_command(command).await;
        }
        let mut request = SandboxRequest::for_directory(self.host, &script.checkout);
        request.original_checkout = Some(self.record.source.root.clone());
        if let Ok(SandboxProfile { context, options }) = serde_json::from_value(self.record.sandbox_profile.clone()) {
            (request.context, request.options) = (context, options);
        }
        let authority = Authority::from_rules(self.write_notice);
        Box::pin(run_in_new_sandbox(request, authority, script, &command)).await.map_err(io::Error::other)
    }

    fn build_link_guard(&self, checkout: &Path) -> io::Result<Vec<OsString>> {
        askup_sandbox::build_link_guard(self.host.program(), checkout).map_err(io::Error::other)
    }
}

async fn run_in_sandbox(sandbox: &Sandbox, script: Script, command: &Command) -> Result<i32> {
    sandbox.synchronize_git().await?;
    let status =
        script.run_command(sandbox.wrap_command(command)?).await.with_action("run a command in the sandbox")?;
    sandbox.synchronize_git().await.map(|()| status)
}

async fn run_in_new_sandbox(
    request: SandboxRequest<'_>,
    authority: Authority<'_>,
    script: Script,
    command: &Command,
) -> Result<i32> {
    let mut request = request.relocate(&script.checkout);
    request.publishes_commits = script.publishes_git;
    let sandbox = Sandbox::start(request).await?;
    let status = sandbox.serve_during(authority, run_in_sandbox(&sandbox, script, command)).await;
    sandbox.close().await;
    status?
}
