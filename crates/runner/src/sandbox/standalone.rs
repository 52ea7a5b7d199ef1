//! Sandboxes that belong to no agent.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use askup_protocol::StateDir;
use askup_sandbox::{Enforcement, Limiter, ResourceLimits};
use tokio::signal::unix::{SignalKind, signal};

use super::{Authority, Sandbox, SandboxRequest};
use crate::Host;
use crate::error::{Error, IoContext, Result};

/// Returns the exit code, or 128 plus the signal.
pub(super) fn convert_exit_status(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Runs `command` in a new sandbox, on this process's standard streams and terminal. Returns its exit status.
pub async fn run_in_sandbox(
    request: SandboxRequest<'_>,
    command: &Command,
    write_notice: &dyn Fn(&str),
) -> Result<i32> {
    // The terminal sends SIGINT to the command too, and the sandbox must be served until that has exited.
    let _interrupts = signal(SignalKind::interrupt()).with_action("catch SIGINT")?;
    let mut termination = signal(SignalKind::terminate()).with_action("catch SIGTERM")?;
    let sandbox = Sandbox::start(request).await?;
    sandbox.notices.iter().for_each(|notice| write_notice(notice));
    let run_command = async {
        let mut command = tokio::process::Command::from(sandbox.inner.wrap_interactive(command)?);
        tokio::select! {
            status = command.kill_on_drop(true).status() => status.map(convert_exit_status),
            _ = termination.recv() => Ok(128 + libc::SIGTERM),
        }
    };
    let status = sandbox.serve_during(Authority::from_rules(write_notice), run_command).await;
    sandbox.close().await.iter().for_each(|notice| write_notice(notice));
    status?.with_action("run the command in the sandbox")
}

/// Runs a traced program in a real sandbox. Returns how resource limits would be enforced.
pub async fn check_sandbox(host: &Host) -> Result<&'static str> {
    let scratch = tempfile::tempdir().with_action("create a temporary directory")?;
    let (directory, host) =
        (scratch.path().join("project"), Host::new(StateDir::new(scratch.path().join("state")), host.program()));
    std::fs::create_dir(&directory).with_path("create", &directory)?;
    let sandbox = Sandbox::start(SandboxRequest::for_directory(&host, &directory)).await?;
    let mut command = Command::new("/bin/sh");
    // The inner shell has another standard output, so it is confined like a vendor's command.
    command.args(["-c", "/bin/sh -c : >/dev/null"]).current_dir(&directory);
    let run_command =
        tokio::process::Command::from(sandbox.wrap_agent(&command, true).with_action("enter the sandbox")?).output();
    let output = sandbox.serve_during(Authority::from_rules(&|_| {}), run_command).await;
    sandbox.close().await;
    let output = output?.with_action("run a command in the sandbox")?;
    if !output.status.success() {
        return Err(Error::Invalid(format!(
            "a command fails in the sandbox: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    Ok(match Limiter::new(ResourceLimits { max_processes: Some(1), max_memory_bytes: None }).get_enforcement() {
        Enforcement::Cgroup => "cgroup v2",
        Enforcement::Rlimits => "rlimits, since cgroup v2 is not delegated",
    })
}
