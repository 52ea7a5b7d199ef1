//! Runs a plain command as an agent.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use askup_protocol::{AgentState, Exit, Launch};
use futures_util::FutureExt;
use rustix::process::Pid;

use crate::RunnerEvent;
use crate::context::AgentContext;
use crate::conversation::Conversation;
use crate::error::{Error, IoContext, Result};
use crate::process_tree::ProcessTree;
use crate::sandbox::Sandbox;

/// Linux refuses to execute a program with a longer environment variable.
const MAX_VARIABLE_BYTES: usize = 128_000;

/// One execution of an agent's program.
pub(crate) struct Attempt<'a> {
    pub context: AgentContext<'a>,
    pub conversation: &'a Conversation,
    pub sandbox: Option<&'a Sandbox>,
    pub processes: &'a mut ProcessTree,
    pub restart_count: u32,
}

impl Attempt<'_> {
    /// Spawns the agent's program on these standard streams, in its sandbox or under its limits if it has any.
    pub fn spawn(&mut self, command: Command, [stdin, stdout, stderr]: [Stdio; 3]) -> io::Result<Pid> {
        let is_vendor = matches!(self.context.spec.agent.launch, Launch::Vendor { .. });
        let mut command = match (self.sandbox, &self.processes.limiter) {
            (Some(sandbox), _) => sandbox.wrap_agent(&command, is_vendor)?,
            (None, Some(limiter)) => limiter.wrap_command(self.context.host.program(), &command)?,
            (None, None) => command,
        };
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        self.processes.spawn(command, self.sandbox.is_some())
    }

    /// Reports `pid` to the leader without waiting for the reply, since the agent must be supervised meanwhile.
    pub fn report_started(&self, pid: Pid) {
        let AgentContext { spec, worker, output, .. } = self.context;
        let (worker, id, restart_count) = (worker.clone(), spec.id, self.restart_count);
        let pid = pid.as_raw_pid().unsigned_abs();
        let mut report = Box::pin(async move { worker.started(id, pid, restart_count).await });
        // The first poll queues the message, which orders it before the agent's end.
        if (&mut report).now_or_never().is_none() {
            tokio::spawn(report);
        }
        if spec.has_spawner() {
            output.send_event(RunnerEvent::Launched);
        }
    }
}

/// Runs `argv` until its first process exits or the agent is stopped.
pub(crate) async fn run_command(
    attempt: &mut Attempt<'_>,
    argv: &[String],
    stdout: OwnedFd,
    stderr: OwnedFd,
) -> Result<Exit> {
    let context = attempt.context;
    let (program, arguments) = argv.split_first().ok_or_else(|| Error::Invalid("the command is empty".into()))?;
    if context.spec.agent.prompt.as_ref().is_some_and(|prompt| prompt.len() > MAX_VARIABLE_BYTES) {
        let message = format!("a plain command's prompt may take at most {MAX_VARIABLE_BYTES} bytes; name a file");
        return Err(Error::Invalid(message));
    }
    let mut command = Command::new(program);
    context.apply_environment(command.args(arguments));
    let pid =
        attempt.spawn(command, [Stdio::null(), stdout.into(), stderr.into()]).with_path("run", program.as_ref())?;
    attempt.report_started(pid);
    let exit_code = context.stop.run_until_cancelled(attempt.processes.wait_for_main_process()).await;
    Ok(exit_code.map_or_else(|| Exit::new(AgentState::Stopped), Exit::with_code))
}
