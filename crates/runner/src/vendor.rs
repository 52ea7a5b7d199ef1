//! Runs a vendor's agent.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::pin::pin;
use std::process::Command;
use std::time::Duration;

use askup_agents::{CallGuard, Finished, Kind, Supervisor, drive};
use askup_policy::{Places, Store, VendorTrust};
use askup_protocol::{AgentEvent, AgentSpec, AgentState, Call, Decision, Exit, Launch, command_line};
use askup_sandbox::VendorSpec;
use tokio::net::unix::pipe;
use tokio::time::timeout;

use crate::command::Attempt;
use crate::context::AgentContext;
use crate::conversation::Conversation;
use crate::error::{Error, IoContext, Result};
use crate::sandbox::Sandbox;
use crate::{Options, Origin};

/// How long a vendor's program may take to exit once its work is done and its input is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Fails if the agent is a vendor's and could not be run safely with `options`. `has_cost_limit` is whether any
/// `max_cost_usd` binds it: its own, an ancestor's or the run's.
pub fn check_vendor(spec: &AgentSpec, options: &Options, has_cost_limit: bool) -> Result<()> {
    let Some(options) = build_vendor_options(spec, options)? else { return Ok(()) };
    if options.prompt.trim().is_empty() {
        return Err(Error::Invalid("the prompt is empty".into()));
    }
    let kind = options.kind.resolve(&options.command);
    if has_cost_limit && !kind.reports_cost() {
        let name = kind.display_name();
        return Err(Error::Invalid(format!("{name} reports no cost, so max_cost_usd cannot limit it; use max_tokens")));
    }
    Ok(options.check()?)
}

/// Returns what the agent's program needs inside a sandbox beyond what its commands get.
pub(crate) fn describe_sandbox(context: AgentContext<'_>) -> Result<VendorSpec> {
    let Some(options) = build_vendor_options(&context.spec.agent, &context.spec.options)? else {
        return Ok(VendorSpec::default());
    };
    Ok(options.vendor().describe_sandbox(&options)?)
}

/// Returns `None` if the agent is not a vendor's.
fn build_vendor_options(spec: &AgentSpec, options: &Options) -> Result<Option<askup_agents::Options>> {
    let Launch::Vendor { kind, command } = &spec.launch else { return Ok(None) };
    let kind = kind.parse::<Kind>().map_err(|error| Error::Invalid(error.to_string()))?;
    let defaults = askup_agents::Options::new(kind, spec.prompt.clone().unwrap_or_default(), &spec.dir);
    Ok(Some(askup_agents::Options {
        model: options.model.clone(),
        command: command.clone(),
        arguments: options.args.clone(),
        environment: options.env.clone().into_iter().collect(),
        may_approve: !spec.may_approve.is_empty(),
        sandbox: spec.sandbox,
        stall_timeout: options.stall_timeout.unwrap_or(defaults.stall_timeout),
        ..defaults
    }))
}

/// Runs a vendor's agent until it has no more work. It continues the agent's conversation if there is one. `feedback`
/// is a message from askup to begin with.
pub(crate) async fn run_vendor(attempt: &mut Attempt<'_>, feedback: Option<&str>, stderr: OwnedFd) -> Result<Exit> {
    let (context, conversation) = (attempt.context, attempt.conversation);
    let options = build_vendor_options(&context.spec.agent, &context.spec.options)?;
    let mut options = options.ok_or_else(|| Error::Invalid("the agent has no kind".into()))?;
    options.is_trusted = is_project_trusted(context, &options);
    let task = std::mem::take(&mut options.prompt);
    // Feedback quotes the project's output, so the classifier must not take it as the person's words.
    options.spawned = context.spec.origin == Origin::SpawnedByAgent || feedback.is_some();
    loop {
        options.resume = conversation.get_id();
        let task = options.resume.is_none().then_some(task.as_str());
        options.prompt = Vec::from_iter(task.into_iter().chain(feedback)).join("\n\n");
        let stderr = stderr.try_clone().with_action("duplicate a pipe")?;
        let (Finished { result, answer, .. }, exit_code) = run_process(attempt, &options, stderr).await?;
        let exit = match result {
            Ok(()) => Exit::with_code(0),
            Err(askup_agents::Error::Stopped) => Exit::new(AgentState::Stopped),
            Err(error @ askup_agents::Error::Budget(_)) => Exit::new(AgentState::Stopped).because(error.to_string()),
            Err(error @ askup_agents::Error::Resume(_)) if options.resume.is_some() => {
                context.output.write_notice(&format!("{error}; starting a new one with the original prompt"));
                conversation.forget_id();
                attempt.processes.terminate().await;
                continue;
            }
            Err(error) => Exit::with_code(exit_code.filter(|code| *code != 0).unwrap_or(1)).because(error.to_string()),
        };
        return Ok(Exit { output: answer, ..exit });
    }
}

/// Returns whether the person has accepted every file of the project that the vendor would load.
fn is_project_trusted(context: AgentContext<'_>, options: &askup_agents::Options) -> bool {
    let reason = match Store::new(Places::from_env()).check_vendor_files(&options.dir, options.vendor().project_paths())
    {
        Ok(VendorTrust::Accepted) => return true,
        Ok(VendorTrust::NoFiles) => return false,
        Ok(VendorTrust::Unaccepted(_)) => "run `askup trust` to accept its files".into(),
        Err(error) => error.to_string(),
    };
    context
        .output
        .write_notice(&format!("the project's sub-agents, skills, commands and MCP servers are not loaded: {reason}"));
    false
}

/// Spawns and drives one process of the vendor. Also returns its exit code, if it has exited.
async fn run_process(
    attempt: &mut Attempt<'_>,
    options: &askup_agents::Options,
    stderr: OwnedFd,
) -> Result<(Finished, Option<i32>)> {
    let (context, conversation) = (attempt.context, attempt.conversation);
    let program = options.program()?;
    let create_pipes = || -> io::Result<_> {
        let ((stdin, child_stdin), (child_stdout, stdout)) = (pipe::pipe()?, pipe::pipe()?);
        Ok((stdin, stdout, child_stdin.into_blocking_fd()?, child_stdout.into_blocking_fd()?))
    };
    let (stdin, stdout, child_stdin, child_stdout) = create_pipes().with_action("create a pipe")?;
    let mut command = Command::new(&program.name);
    context.apply_environment(command.args(&program.arguments));
    command.envs(program.environment);
    let streams = [child_stdin.into(), child_stdout.into(), stderr.into()];
    let pid = attempt.spawn(command, streams).map_err(|error| explain_spawn_error(error, &options.dir));
    attempt.report_started(pid.with_path("run", program.name.as_ref())?);

    conversation.start_process();
    let supervisor = VendorSupervisor { context, conversation, options, sandbox: attempt.sandbox };
    let mut session = pin!(drive(options, stdin, stdout, context.worker, &supervisor, context.stop.cancelled()));
    let mut process_exit = pin!(async {
        let exit_code = attempt.processes.wait_for_main_process().await;
        // A process that the program left behind could keep its standard output open.
        attempt.processes.terminate().await;
        exit_code
    });
    Ok(tokio::select! {
        biased;
        exit_code = &mut process_exit => (session.await, Some(exit_code)),
        finished = &mut session => (finished, timeout(EXIT_TIMEOUT, process_exit).await.ok()),
    })
}

/// The kernel reports a missing program and a missing working directory with the same error.
fn explain_spawn_error(error: io::Error, directory: &Path) -> io::Error {
    if error.kind() != io::ErrorKind::NotFound || !directory.is_dir() {
        return error;
    }
    io::Error::new(
        error.kind(),
        "it was not found; install it and put it on PATH, or give its path as the agent's `command`",
    )
}

struct VendorSupervisor<'a> {
    context: AgentContext<'a>,
    conversation: &'a Conversation,
    options: &'a askup_agents::Options,
    sandbox: Option<&'a Sandbox>,
}

impl VendorSupervisor<'_> {
    fn format_open_command(&self, conversation_id: &str) -> Option<String> {
        let askup_agents::Options { kind, command, dir, .. } = self.options;
        let argv = kind.resolve(command).format_open_command(conversation_id)?;
        Some(format!("{} && {}", command_line(&["cd".into(), dir.to_str()?.to_owned()]), command_line(&argv)))
    }
}

impl Supervisor for VendorSupervisor<'_> {
    fn record_event(&self, event: AgentEvent) {
        if let AgentEvent::Conversation { id } = &event {
            self.conversation.update_checkpoint(self.context, |checkpoint| {
                checkpoint.open_command = self.format_open_command(id);
            });
        }
        if let (AgentEvent::ToolResult { .. }, Some(sandbox)) = (&event, self.sandbox) {
            sandbox.finish_call();
        }
        self.conversation.record_event(self.context, event);
    }

    async fn prepare_call(&self, call: &Call, decision: &Decision) -> Result<Option<CallGuard>, String> {
        match self.sandbox {
            Some(sandbox) => sandbox.prepare_call(self.context, call, decision).await,
            None => Ok(None),
        }
    }

    async fn wait_for_budget(&self) -> Result<(), String> {
        self.context.worker.await_budget(self.context.spec.id).await.map_err(|error| error.to_string())
    }
}
