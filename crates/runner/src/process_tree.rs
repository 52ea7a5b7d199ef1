//! The processes below a runner.

use std::io;
use std::process::Command;
use std::time::Duration;

use askup_os::subreaper::{self, get_exit_code, list_children, signal_all};
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::timeout;

/// The time between SIGTERM and SIGKILL.
const TERMINATE_TIMEOUT: Duration = Duration::from_secs(3);
/// A process that survives SIGKILL for this long belongs to another user or is blocked in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
const KILL_INTERVAL: Duration = Duration::from_millis(20);
const SANDBOX_POLL_INTERVAL: Duration = Duration::from_millis(5);

pub(crate) struct ProcessTree {
    child_exits: unix::Signal,
    /// The agent's first process, until it is reaped.
    main_process: Option<Pid>,
    /// The main process stands in for one in a sandbox, which gets its signals directly.
    is_wrapped: bool,
    /// The bubblewrap process of the agent's sandbox. It and its init process outlive [`Self::terminate`].
    pub sandbox_process: Option<Pid>,
    /// The resource limits of an agent that has no sandbox. Its cgroup can be removed only after the processes.
    pub limiter: Option<askup_sandbox::Limiter>,
}

/// The result of [`ProcessTree::terminate`].
#[derive(Default)]
pub(crate) struct Termination {
    /// The main process's exit code, if it was still running.
    pub exit_code: Option<i32>,
    pub has_survivors: bool,
}

impl ProcessTree {
    pub fn new() -> io::Result<Self> {
        subreaper::become_subreaper()?;
        Ok(Self {
            child_exits: unix::signal(SignalKind::child())?,
            main_process: None,
            is_wrapped: false,
            sandbox_process: None,
            limiter: None,
        })
    }

    /// Spawns `command` as the main process.
    pub fn spawn(&mut self, command: Command, is_wrapped: bool) -> io::Result<Pid> {
        let pid = askup_os::spawn::spawn_supervised(command)?;
        (self.main_process, self.is_wrapped) = (Some(pid), is_wrapped);
        Ok(pid)
    }

    /// Returns the main process's exit code, and reaps orphans while waiting. It is cancel safe.
    pub async fn wait_for_main_process(&mut self) -> i32 {
        loop {
            self.child_exits.recv().await;
            if let Some(pid) = self.main_process
                && let Ok(Some((_, status))) = process::waitpid(Some(pid), WaitOptions::NOHANG)
            {
                self.main_process = None;
                return get_exit_code(status);
            }
            for child in list_foreign_children().filter(|child| Some(*child) != self.main_process) {
                let _ = process::waitpid(Some(child), WaitOptions::NOHANG);
            }
        }
    }

    /// Terminates every descendant of this process: SIGTERM, then SIGKILL.
    pub async fn terminate(&mut self) -> Termination {
        let mut termination = Termination::default();
        let exit_code = &mut termination.exit_code;
        if !self.reap_children(exit_code) {
            return termination;
        }
        let mut processes = self.list_processes();
        processes.retain(|pid| !(self.is_wrapped && self.main_process == Some(*pid)));
        signal_all(processes.iter().copied(), Signal::TERM);
        signal_all(processes, Signal::CONT);
        if timeout(TERMINATE_TIMEOUT, self.wait_until_empty(exit_code)).await.is_ok() {
            return termination;
        }
        let kill_all = async {
            loop {
                signal_all(self.list_processes(), Signal::KILL);
                if timeout(KILL_INTERVAL, self.wait_until_empty(exit_code)).await.is_ok() {
                    break;
                }
            }
        };
        termination.has_survivors = timeout(KILL_TIMEOUT, kill_all).await.is_err();
        termination
    }

    async fn wait_until_empty(&mut self, exit_code: &mut Option<i32>) {
        while self.reap_children(exit_code) {
            // An orphan in a sandbox is a child of its init process, so its exit sends no signal here.
            let interval = if self.sandbox_process.is_some() { SANDBOX_POLL_INTERVAL } else { Duration::MAX };
            drop(timeout(interval, self.child_exits.recv()).await);
        }
    }

    /// Returns whether any child remains, and sets `exit_code` if the main process was reaped.
    fn reap_children(&mut self, exit_code: &mut Option<i32>) -> bool {
        let mut record_exit = |pid, status| {
            if self.main_process.take_if(|main_process| *main_process == pid).is_some() {
                *exit_code = Some(get_exit_code(status));
            }
        };
        if self.sandbox_process.is_none() {
            return subreaper::reap_children(record_exit);
        }
        let exits =
            list_foreign_children().filter_map(|child| process::waitpid(Some(child), WaitOptions::NOHANG).ok()?);
        exits.for_each(|(pid, status)| record_exit(pid, status));
        !self.list_processes().is_empty()
    }

    /// Returns the processes that [`Self::terminate`] ends.
    fn list_processes(&self) -> Vec<Pid> {
        let Some(bubblewrap) = self.sandbox_process else {
            return subreaper::list_subtrees(list_children(process::getpid()));
        };
        let list_roots = |child| match child == bubblewrap {
            true => list_children(child).into_iter().flat_map(list_children).collect(),
            false => vec![child],
        };
        subreaper::list_subtrees(list_foreign_children().flat_map(list_roots).collect())
    }
}

/// Returns the children in other sessions. One in the runner's own session was spawned by other code, which reaps it.
fn list_foreign_children() -> impl Iterator<Item = Pid> {
    let session = process::getsid(None);
    list_children(process::getpid()).into_iter().filter(move |child| process::getsid(Some(*child)) != session)
}
