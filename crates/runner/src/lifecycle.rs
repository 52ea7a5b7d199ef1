//! The steps of an agent's life, in order. Each step's logic is in its own module.

use std::time::Duration;

use askup_protocol::{AgentState, Exit, Launch};
use askup_worktree::Worktree;
use tokio::time::sleep;

use crate::context::AgentContext;
use crate::conversation::Conversation;
use crate::error::{Error, Result};
use crate::merge::{Delivery, MergeState};
use crate::process_tree::ProcessTree;
use crate::sandbox::{Authority, Sandbox, continue_children};
use crate::{command, vendor, worktree};

const DEFAULT_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(300);

/// One agent's life cycle.
pub(crate) struct Lifecycle<'a> {
    context: AgentContext<'a>,
    processes: ProcessTree,
    restart_count: u32,
    conversation: Conversation,
    has_started: bool,
}

impl<'a> Lifecycle<'a> {
    pub fn new(context: AgentContext<'a>, processes: ProcessTree) -> Self {
        Self { context, processes, restart_count: 0, conversation: Conversation::open(context), has_started: false }
    }

    /// Runs the agent to its end. No process of it is left afterwards.
    pub async fn run(&mut self) -> Exit {
        let mut worktree = None;
        let exit = self.run_steps(&mut worktree).await.unwrap_or_else(|error| {
            self.context.output.write_notice(&error.to_string());
            Exit { code: get_shell_status(&error), ..Exit::new(AgentState::Failed) }.because(error.to_string())
        });
        self.processes.terminate().await;
        if let Some(worktree) = worktree
            && let Err(error) = Box::pin(worktree::close(self.context, worktree)).await
        {
            self.context.output.write_notice(&error.to_string());
        }
        self.conversation.update_checkpoint(self.context, |checkpoint| {
            checkpoint.has_succeeded = exit.state == AgentState::Done && !self.context.stop.is_cancelled();
        });
        Exit { usage: self.conversation.get_usage(), ..exit }
    }

    async fn run_steps(&mut self, worktree: &mut Option<Worktree>) -> Result<Exit> {
        let context = self.context;
        *worktree = Box::pin(worktree::open(context)).await?;
        if let Some(worktree) = worktree {
            worktree::create(context, worktree).await?;
        }
        if !context.spec.agent.sandbox {
            self.processes.limiter = context.spec.options.sandbox.create_host_limiter();
            return self.run_task(None, worktree.as_mut()).await;
        }
        let Some(sandbox) = context.stop.run_until_cancelled(Box::pin(Sandbox::start_for_agent(context))).await else {
            return Ok(Exit::new(AgentState::Stopped));
        };
        let sandbox = sandbox?;
        self.processes.sandbox_process = Some(sandbox.get_process_id());
        let exit = sandbox
            .serve_during(Authority::from_runner(context), Box::pin(self.run_task(Some(&sandbox), worktree.as_mut())))
            .await;
        self.processes.sandbox_process = None;
        Box::pin(sandbox.close()).await.iter().for_each(|notice| context.output.write_notice(notice));
        exit?
    }

    /// Runs the agent and delivers its work, repeatedly for as long as the work is returned with feedback.
    async fn run_task(&mut self, sandbox: Option<&Sandbox>, worktree: Option<&mut Worktree>) -> Result<Exit> {
        let Some(worktree) = worktree else { return self.run_with_restarts(sandbox, None).await };
        worktree::run_setup(self.context, sandbox, worktree).await?;
        let (mut merge, mut follow_up) = (MergeState::default(), None);
        loop {
            let exit = self.run_with_restarts(sandbox, follow_up.as_deref()).await?;
            match merge.deliver(self.context, sandbox, worktree, exit).await? {
                Delivery::Finished(exit) => return Ok(exit),
                Delivery::Returned { feedback } => follow_up = Some(feedback),
            }
        }
    }

    /// Runs the agent until it succeeds, has no restart left, or is stopped.
    async fn run_with_restarts(&mut self, sandbox: Option<&Sandbox>, follow_up: Option<&str>) -> Result<Exit> {
        let AgentContext { spec, output, stop, .. } = self.context;
        let (mut backoff, max_restarts) = (spec.options.backoff.unwrap_or(DEFAULT_BACKOFF), spec.options.restarts);
        loop {
            let exit = self.run_attempt(sandbox, follow_up).await?;
            if exit.state != AgentState::Failed || self.restart_count == max_restarts || stop.is_cancelled() {
                return Ok(exit);
            }
            self.restart_count += 1;
            let cause = exit.detail.clone().unwrap_or_else(|| format!("status {}", exit.code.unwrap_or_default()));
            let delay = humantime::format_duration(backoff);
            output.write_notice(&format!(
                "failed ({cause}); restart {} of {max_restarts} in {delay}",
                self.restart_count
            ));
            if stop.run_until_cancelled(sleep(backoff)).await.is_none() {
                return Ok(exit);
            }
            backoff = backoff.saturating_mul(2).min(MAX_BACKOFF).max(backoff);
        }
    }

    /// Runs the agent's program once, and terminates the processes that it leaves behind.
    async fn run_attempt(&mut self, sandbox: Option<&Sandbox>, follow_up: Option<&str>) -> Result<Exit> {
        let (context, processes, restart_count) = (self.context, &mut self.processes, self.restart_count);
        if context.stop.is_cancelled() {
            return Ok(Exit::new(AgentState::Stopped));
        }
        if !std::mem::replace(&mut self.has_started, true)
            && let Some(result) = context.stop.run_until_cancelled(Box::pin(continue_children(context))).await
        {
            let errors = result.unwrap_or_else(|error| format!("cannot continue its children: {error}"));
            errors.lines().for_each(|line| context.output.write_notice(line.trim_start_matches("askup: ")));
        }
        let run_program = async |stdout, stderr| {
            let mut attempt =
                command::Attempt { context, conversation: &self.conversation, sandbox, processes, restart_count };
            let exit = match &context.spec.agent.launch {
                Launch::Command(argv) => command::run_command(&mut attempt, argv, stdout, stderr).await?,
                Launch::Vendor { .. } => Box::pin(vendor::run_vendor(&mut attempt, follow_up, stderr)).await?,
                Launch::InProcess => return Err(Error::Invalid("an in-process agent has no runner".into())),
            };
            let termination = processes.terminate().await;
            let survivors = termination.has_survivors.then(|| "some of its processes could not be ended".into());
            Ok(Exit { code: exit.code.or(termination.exit_code), detail: exit.detail.clone().or(survivors), ..exit })
        };
        let exit = context.output.capture(run_program).await;
        if let Some(sandbox) = sandbox {
            // A vendor's commands are scanned one by one.
            if matches!(context.spec.agent.launch, Launch::Command(_)) {
                sandbox.scan_output(Authority::from_runner(context), &context.output.get_tail());
            }
            // A failure is reported when the sandbox is closed.
            drop(sandbox.synchronize_git().await);
        }
        exit
    }
}

/// Returns the status that a shell gives a program that cannot be executed.
fn get_shell_status(error: &Error) -> Option<i32> {
    match error {
        Error::System { cause, .. } => Some(if cause.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }),
        _ => None,
    }
}
