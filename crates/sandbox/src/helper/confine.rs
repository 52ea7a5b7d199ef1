//! Runs a program that a vendor has started, in the commands' namespaces.
//!
//! If it is a shell with a command line, its output is also scanned, and what the sandbox refused is appended to it.
//! That is how any vendor's model learns why a command failed.

use std::ffi::OsString;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{self, PidfdFlags, Signal};

use super::namespaces::Namespaces;
use super::{create_argument_error, execute_command, exit_with_result, tracer};
use crate::environment::split_variable;
use crate::refusal::ErrorScanner;
use crate::{client, system};

const SHELLS: [&str; 4] = ["bash", "dash", "sh", "zsh"];
const BUFFER_BYTES: usize = 64 << 10;

/// `arguments` are the executable, the count of its arguments, those arguments, and its variables.
pub fn run(arguments: Vec<OsString>) -> io::Result<i32> {
    let [executable, count, rest @ ..] = &arguments[..] else { return Err(create_argument_error()) };
    let count = count.to_str().and_then(|count| count.parse().ok());
    let Some(([name, arguments @ ..], variables)) = count.and_then(|count| rest.split_at_checked(count)) else {
        return Err(create_argument_error());
    };
    Namespaces::fetch()?.enter_as_command(&std::env::current_dir()?)?;
    let mut command = Command::new(executable);
    command
        .arg0(name)
        .args(arguments)
        .env_clear()
        .envs(variables.iter().filter_map(|entry| split_variable(entry.as_bytes())));

    let is_shell = Path::new(executable).file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell));
    let has_command_line = arguments.iter().any(|argument| argument == "-c" || argument == "-lc");
    if !is_shell || !has_command_line {
        return Ok(execute_command(&mut command));
    }
    // One pipe keeps the order of two streams that have one destination.
    let (errors, error_writer) = io::pipe()?;
    let output = (!are_output_streams_joined()).then(io::pipe).transpose()?;
    let Some(shell) = system::fork_process()? else {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        rustix::stdio::dup2_stdout(output.as_ref().map_or(&error_writer, |(_, writer)| writer))?;
        rustix::stdio::dup2_stderr(&error_writer)?;
        exit_with_result(Ok(execute_command(&mut command)))
    };
    drop(error_writer);
    system::forward_signals(shell);
    let streams = [(errors, rustix::stdio::stderr())]
        .into_iter()
        .chain(output.map(|(reader, _)| (reader, rustix::stdio::stdout())));
    let mut relay =
        Relay { streams: streams.collect(), buffer: vec![0; BUFFER_BYTES], scanner: ErrorScanner::default() };
    relay.copy_until(Some(process::pidfd_open(shell, PidfdFlags::empty())?))?;
    let status = tracer::wait_for_exit(shell, None)?;
    let error_lines = std::mem::take(&mut relay.scanner).finish();
    if (status != 0 || !error_lines.is_empty())
        && let Ok(explanation) = client::explain_failure(error_lines)
    {
        drop(io::stderr().write_all(explanation.as_bytes()));
    }
    // Background processes may still write.
    if relay.streams.iter().any(|(pipe, _)| has_writer(pipe)) && system::fork_process()?.is_none() {
        relay.copy_until(None)?;
    }
    Ok(status)
}

fn are_output_streams_joined() -> bool {
    let get_identity = |stream| rustix::fs::fstat(stream).ok().map(|status| (status.st_dev, status.st_ino));
    get_identity(rustix::stdio::stdout()) == get_identity(rustix::stdio::stderr())
}

/// Copies pipes to this process's standard streams, and scans what passes.
struct Relay {
    streams: Vec<(PipeReader, BorrowedFd<'static>)>,
    buffer: Vec<u8>,
    scanner: ErrorScanner,
}

impl Relay {
    /// Returns when all pipes are closed, or the process of `pidfd` has exited and its output is copied.
    fn copy_until(&mut self, pidfd: Option<OwnedFd>) -> io::Result<()> {
        while !self.streams.is_empty() {
            // The exit is polled first, so that whatever was written before it is seen as readable.
            let descriptors = pidfd.iter().map(AsFd::as_fd).chain(self.streams.iter().map(|(pipe, _)| pipe.as_fd()));
            let mut sources = Vec::from_iter(descriptors.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, None))?;
            let mut readiness = Vec::from_iter(sources.iter().map(|source| !source.revents().is_empty())).into_iter();
            let has_exited = pidfd.is_some() && readiness.next() == Some(true);
            self.streams.retain_mut(|(pipe, destination)| {
                if readiness.next() != Some(true) {
                    return true;
                }
                // The buffer is as large as a pipe, so one read empties it.
                let length = pipe.read(&mut self.buffer).unwrap_or(0);
                self.scanner.scan_bytes(&self.buffer[..length]);
                length > 0 && write_bytes(*destination, &self.buffer[..length]).is_ok()
            });
            if has_exited {
                break;
            }
        }
        Ok(())
    }
}

/// Writes all of `bytes`, even if the vendor has made `destination` non-blocking.
fn write_bytes(destination: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(destination, bytes) {
            Err(Errno::AGAIN | Errno::INTR) => {
                rustix::io::retry_on_intr(|| {
                    rustix::event::poll(&mut [PollFd::new(&destination, PollFlags::OUT)], None)
                })?;
            }
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

fn has_writer(pipe: &PipeReader) -> bool {
    let mut source = [PollFd::new(pipe, PollFlags::IN)];
    rustix::event::poll(&mut source, Some(&rustix::event::Timespec::default())).is_ok()
        && source[0].revents() != PollFlags::HUP
}
