//! The server behind the proxy, with all that a launcher such as `npx` or `sh -c` starts for it.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use askup_os::group_reaper::GroupReaper;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

/// How long the server may take to exit after its input is closed, and again after SIGTERM.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// A process group that does not outlive this process.
pub struct ServerProcess {
    child: Child,
    group: Pid,
    reaper: GroupReaper,
}

impl ServerProcess {
    pub fn spawn(program: &str, arguments: &[String]) -> io::Result<(Self, (ChildStdout, ChildStdin))> {
        let reaper = GroupReaper::default();
        reaper.start()?;
        let mut command = Command::new(program);
        let mut child =
            command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or(io::ErrorKind::NotFound)?;
        reaper.register_group(group);
        let pipes = child.stdout.take().zip(child.stdin.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((Self { child, group, reaper }, pipes))
    }

    /// Waits for the server to exit if `is_graceful`, then terminates its group, then kills it.
    pub async fn stop(mut self, is_graceful: bool) -> io::Result<ExitStatus> {
        if !is_graceful || timeout(EXIT_TIMEOUT, self.child.wait()).await.is_err() {
            _ = kill_process_group(self.group, Signal::TERM);
            _ = timeout(EXIT_TIMEOUT, self.child.wait()).await;
        }
        _ = kill_process_group(self.group, Signal::KILL);
        self.reaper.unregister_group(self.group);
        _ = self.child.start_kill();
        self.child.wait().await
    }
}
