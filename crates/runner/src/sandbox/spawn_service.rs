//! Hands a sandbox's request to start or resume a child to a process on the host.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use askup_protocol::RunId;
use askup_sandbox::{Caller, Reply};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::context::AgentContext;
use crate::environment::ANY_VENDOR_PREFIXES;
use crate::{Checkpoint, RunnerSpec};

/// The hidden subcommand that serves the request.
pub const SPAWN_SERVICE_COMMAND: &str = "spawn-service";

/// Returns once the service has exited, so that the sandbox's limit on open requests also bounds these processes.
pub(super) async fn serve_spawn_request(context: AgentContext<'_>, mut caller: Caller) -> io::Result<()> {
    caller.send_reply(&Reply::Proceed { edited_line: None, message: None }).await?;
    let mut command = build_service_command(context);
    command.stdin(OwnedFd::from(caller.socket.into_std()?));
    run_service(command).await.map(drop)
}

/// Has the service spawn the agent's unfinished children of the run that this one continues. Returns its error output.
pub(crate) async fn continue_children(context: AgentContext<'_>) -> io::Result<String> {
    let RunnerSpec { agent, options, is_resumed, .. } = context.spec;
    // An agent that starts afresh spawns its children again itself.
    let earlier_run = options.earlier_run.filter(|_| options.conversation_id.is_some() && !is_resumed);
    let has_children =
        |run: &RunId| !Checkpoint::list_unfinished_children(context.host.state_dir(), *run, &agent.name).is_empty();
    let Some(earlier_run) = earlier_run.filter(has_children) else { return Ok(String::new()) };
    let mut command = build_service_command(context);
    command.arg(earlier_run.to_string()).stdin(Stdio::null());
    run_service(command).await
}

fn build_service_command(context: AgentContext<'_>) -> Command {
    let mut command = context.host.build_command(SPAWN_SERVICE_COMMAND).into_std();
    // The agent's other variables, such as `PATH`, could name files that it can write.
    let is_vendor_variable =
        |(name, _): &(&String, _)| ANY_VENDOR_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    command
        .envs(context.spec.options.env.iter().filter(is_vendor_variable))
        .env("ASKUP_AGENT", &context.spec.agent.name);
    command
}

async fn run_service(mut command: Command) -> io::Result<String> {
    let ((error_sender, mut error_receiver), mut errors) = (pipe::pipe()?, String::new());
    command.stdout(Stdio::null()).stderr(error_sender.into_blocking_fd()?);
    askup_os::spawn::spawn_supervised(command)?;
    error_receiver.read_to_string(&mut errors).await.map(|_| errors)
}
