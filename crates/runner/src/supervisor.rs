//! A runner's entry point: attaches to the leader, runs the life cycle, enforces stops, and reports the end.

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use askup_client::Worker;
use askup_protocol::{AgentState, Code, Exit, Launch};
use futures_util::future::join;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::context::AgentContext;
use crate::error::{Error, IoContext, Result};
use crate::lifecycle::Lifecycle;
use crate::output::Output;
use crate::process_tree::ProcessTree;
use crate::{Host, Interrupts, RunnerEvent, RunnerSpec, log};

/// How often a runner with no leader checks that the state directory still exists.
const STATE_DIRECTORY_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Runs one agent in a newly forked process. Returns the exit status: 0 if the leader was told of the agent's end.
pub(crate) fn run_runner(host: &Host, search_path: Option<&Path>, spec: &RunnerSpec, launcher: BorrowedFd) -> i32 {
    // A panic must not unwind into the fork server's loop.
    let result = std::panic::catch_unwind(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
        let _lock = log::lock_run_directory(&host.state_dir().run_dir(spec.run));
        let output = Output::new(spec, launcher, host.state_dir());
        let result = runtime.block_on(supervise(host, search_path, spec, &output));
        if let Err(error) = &result {
            output.send_event(RunnerEvent::Failed(askup_text::excerpt(&error.to_string(), 600)));
        }
        runtime.block_on(output.flush());
        // The process is about to exit, which is faster than shutting the runtime down.
        std::mem::forget(runtime);
        result.ok()
    });
    i32::from(!matches!(result, Ok(Some(()))))
}

async fn supervise(host: &Host, search_path: Option<&Path>, spec: &RunnerSpec, output: &Output<'_>) -> Result<()> {
    let spec = &*crate::worktree::relocate_spec(spec);
    let mut interrupts = Interrupts::catch()?;
    let processes = ProcessTree::new().with_action("become the agent's subreaper")?;
    askup_os::signal::unblock_signals();
    let builder = Worker::builder().state_dir(host.state_dir().clone()).dir(&spec.agent.dir).patience(Duration::MAX);
    let worker = tokio::select! {
        worker = builder.connect() => worker?,
        () = interrupts.next() => return Err(Error::Invalid("it was stopped while there was no leader".into())),
    };
    let stop = CancellationToken::new();
    let context = AgentContext { host, spec, worker: &worker, output, stop: &stop, search_path };
    let may_start = tokio::select! {
        result = attach(context) => match result {
            Ok(()) => true,
            Err(error) if error.code() == Some(Code::Conflict) => false,
            Err(error) => return Err(error.into()),
        },
        () = interrupts.next() => false,
        () = wait_for_state_directory_removal(&worker) => return Ok(()),
    };
    if !may_start {
        return report_end(context, Some(Exit::new(AgentState::Stopped))).await;
    }
    let mut lifecycle = pin!(run_until_idle(context, processes));
    let time_limit = spec.options.time_limit.unwrap_or(Duration::MAX);
    let interruption = tokio::select! {
        biased;
        () = interrupts.next() => Exit::new(AgentState::Stopped),
        result = worker.await_stop(spec.id) => match result {
            Ok(()) => Exit::new(AgentState::Stopped),
            Err(error) => Exit::new(AgentState::Stopped).because(error.to_string()),
        },
        () = sleep(time_limit) => {
            output.send_event(RunnerEvent::TimedOut);
            Exit::new(AgentState::Failed).because(format!("time limit of {}", humantime::format_duration(time_limit)))
        }
        () = wait_for_state_directory_removal(&worker) => Exit::new(AgentState::Stopped),
        exit = &mut lifecycle => return report_end(context, exit).await,
        never = output.flush_continuously() => never,
    };
    stop.cancel();
    let Exit { state, detail, .. } = interruption;
    let exit = lifecycle.await;
    report_end(context, exit.map(|exit| Exit { state, detail: detail.or(exit.detail), ..exit })).await
}

/// Runs the life cycle, and runs it again if a message reaches a vendor's agent just as it finishes. Returns `None` if
/// the leader has recorded the end.
async fn run_until_idle(context: AgentContext<'_>, processes: ProcessTree) -> Option<Exit> {
    let AgentContext { spec, worker, stop, .. } = context;
    let mut lifecycle = Lifecycle::new(context, processes);
    loop {
        let exit = lifecycle.run().await;
        if exit.state != AgentState::Done || !matches!(spec.agent.launch, Launch::Vendor { .. }) {
            return Some(exit);
        }
        match stop.run_until_cancelled(worker.end_if_idle(spec.id, exit.clone())).await {
            Some(Ok(true)) => return None,
            Some(Ok(false)) => {}
            _ => return Some(exit),
        }
    }
}

async fn attach(AgentContext { spec, worker, output, .. }: AgentContext<'_>) -> Result<(), askup_client::Error> {
    // A spawner that waited for its child's slot could be waiting for its own.
    let release_spawner = async {
        if spec.has_spawner()
            && let Ok(status) = worker.status().await
            && status.caller.is_some_and(|agent| agent.id == spec.id && agent.state == AgentState::Queued)
        {
            output.send_event(RunnerEvent::Launched);
        }
    };
    join(worker.attach(spec.id), release_spawner).await.0
}

/// Does nothing if `exit` is `None`.
async fn report_end(AgentContext { spec, worker, output, .. }: AgentContext<'_>, exit: Option<Exit>) -> Result<()> {
    let Some(mut exit) = exit else { return Ok(()) };
    if exit.output.is_empty() {
        exit.output = output.get_tail();
    }
    tokio::select! {
        result = worker.end(spec.id, exit) => Ok(result?),
        () = wait_for_state_directory_removal(worker) => Ok(()),
    }
}

/// Without the state directory no leader can return, so the runner has nothing left to wait for.
async fn wait_for_state_directory_removal(worker: &Worker) {
    loop {
        worker.until_connected(false).await;
        let is_disconnected = timeout(STATE_DIRECTORY_CHECK_INTERVAL, worker.until_connected(true)).await.is_err();
        if is_disconnected && !worker.state_dir().path().exists() {
            return;
        }
    }
}
