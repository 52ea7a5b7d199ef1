//! The helper processes, which are the `askup` program with a reserved first argument. None starts a thread.

mod confine;
mod enter;
mod init;
mod links;
mod monitor;
mod mounts;
mod namespaces;
mod shim;
mod stack;
mod tracer;
mod watcher;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

pub(crate) use self::enter::{EnterOptions, VARIABLE_PREFIX};
pub(crate) use self::init::{InitMessage, InitPlan};
pub(crate) use self::links::LinkMount;
pub(crate) use self::namespaces::Listener;

pub(crate) const INIT_COMMAND: &str = "--sandbox-init";
pub(crate) const ENTER_COMMAND: &str = "--sandbox-enter";
pub(crate) const LIMIT_COMMAND: &str = "--sandbox-limit";
pub(crate) const SHIM_COMMAND: &str = "--sandbox-shim";
pub(crate) const LINKS_COMMAND: &str = "--sandbox-links";
pub(crate) const NO_LINKS_COMMAND: &str = "--sandbox-no-links";
const CONFINE_COMMAND: &str = "--sandbox-confine";

/// The exit status of a helper that failed before it could run a program.
const FAILURE_STATUS: i32 = 125;

/// Runs a helper and exits if this process was started as one. It must be called before any thread is started.
pub fn run_helper_if_requested() {
    let mut arguments = std::env::args_os().skip(1);
    let run_helper: fn(Vec<OsString>) -> io::Result<i32> =
        match arguments.next().as_ref().and_then(|first| first.to_str()) {
            Some(INIT_COMMAND) => |_| init::run(),
            Some(ENTER_COMMAND) => enter::run,
            Some(LIMIT_COMMAND) => enter::run_with_limits,
            Some(CONFINE_COMMAND) => confine::run,
            Some(LINKS_COMMAND) => |_| links::mount_links(),
            Some(NO_LINKS_COMMAND) => links::run_without_links,
            Some(SHIM_COMMAND) => shim::run,
            _ => return,
        };
    exit_with_result(run_helper(arguments.collect()))
}

fn exit_with_result(result: io::Result<i32>) -> ! {
    std::process::exit(result.unwrap_or_else(|error| {
        drop(writeln!(io::stderr(), "askup: {error}"));
        FAILURE_STATUS
    }))
}

/// Replaces this process with `command`. Otherwise returns the exit status that a shell would give.
fn execute_command(command: &mut Command) -> i32 {
    let error = command.exec();
    drop(writeln!(io::stderr(), "askup: cannot run {}: {error}", command.get_program().display()));
    if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}

/// Returns the exit code in a raw wait status, or 128 plus the signal.
fn convert_wait_status(status: i32) -> i32 {
    if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) }
}

fn create_argument_error() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "the arguments of a sandbox helper are malformed")
}
