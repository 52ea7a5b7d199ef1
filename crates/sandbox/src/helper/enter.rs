//! Starts a program inside a running sandbox, and stands in for it on the host until it exits.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{self, Pid, PidfdFlags, Signal};
use rustix::thread::{ThreadNameSpaceType as Namespace, move_into_thread_name_spaces};
use serde::{Deserialize, Serialize};

use super::namespaces::Namespaces;
use super::tracer::{self, VendorRules};
use super::{create_argument_error, execute_command, exit_with_result};
use crate::error::IoContext;
use crate::{ResourceLimits, channel, limits, system};

/// The program's variables carry this prefix until it starts, so that `LD_PRELOAD` and the like have no effect on the host.
pub const VARIABLE_PREFIX: &str = "ASKUP_INNER_";

/// The first argument of the helper. The program and its arguments follow.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EnterOptions {
    /// The host's id of the sandbox's init process.
    pub init_id: i32,
    pub directory: OsString,
    pub cgroup: Option<PathBuf>,
    /// The rlimits of a program outside any sandbox.
    pub limits: ResourceLimits,
    /// The program keeps the caller's session, and with it the controlling terminal.
    pub is_interactive: bool,
    pub is_vendor: bool,
    /// As in [`crate::VendorSpec`].
    pub variable_prefixes: Vec<String>,
    pub subprograms: Vec<String>,
    /// Directories in which a command could replace a program, which therefore never counts as the vendor.
    pub untrusted_directories: Vec<OsString>,
}

impl EnterOptions {
    /// Encodes the options in hexadecimal, because an argument cannot contain a zero byte.
    pub fn encode(&self) -> io::Result<String> {
        let bytes = channel::encode_body(self)?;
        Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    fn decode(text: &str) -> Option<Self> {
        let bytes = (0..text.len()).step_by(2).map(|index| u8::from_str_radix(text.get(index..index + 2)?, 16).ok());
        let bytes: Vec<u8> = bytes.collect::<Option<_>>()?;
        channel::decode_message(&bytes).ok()
    }
}

/// Parses the arguments and joins the cgroup, if there is one.
fn prepare_command(arguments: &[OsString]) -> io::Result<(EnterOptions, Command)> {
    let [options, program, arguments @ ..] = arguments else { return Err(create_argument_error()) };
    let options = options.to_str().and_then(EnterOptions::decode).ok_or_else(create_argument_error)?;
    options.cgroup.as_deref().map_or(Ok(()), limits::join_cgroup)?;
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        Some((OsString::from_vec(name.as_bytes().strip_prefix(VARIABLE_PREFIX.as_bytes())?.into()), value))
    });
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(variables);
    Ok((options, command))
}

/// Runs a program on the host, under resource limits.
pub fn run_with_limits(arguments: Vec<OsString>) -> io::Result<i32> {
    let (options, mut command) = prepare_command(&arguments)?;
    options.limits.apply_rlimits()?;
    Ok(execute_command(&mut command))
}

pub fn open_init_process(init_id: i32) -> io::Result<OwnedFd> {
    process::pidfd_open(Pid::from_raw(init_id).ok_or_else(create_argument_error)?, PidfdFlags::empty())
        .context("find the sandbox, which may have ended")
}

pub fn run(arguments: Vec<OsString>) -> io::Result<i32> {
    let (options, mut command) = prepare_command(&arguments)?;
    let init = open_init_process(options.init_id)?;
    system::leave_session_keyring().context("leave the session keyring")?;
    // This process keeps the host's mounts, because it needs the host's `/proc`.
    move_into_thread_name_spaces(init.as_fd(), Namespace::USER | Namespace::PROCESS_ID).context("enter the sandbox")?;
    let (mut start_signal, mut start_sender) = io::pipe()?;
    let Some(child) = system::fork_process()? else {
        drop(start_sender);
        let mut start = || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            start_signal.read_exact(&mut [0])?;
            enter_namespaces(&init, &options)?;
            Ok(execute_command(&mut command))
        };
        exit_with_result(start())
    };
    system::forward_signals(child);
    let rules = options.is_vendor.then(|| VendorRules::attach(child, &options, &command)).transpose()?;
    io::Write::write_all(&mut start_sender, &[0])?;
    tracer::wait_for_exit(child, rules.as_ref())
}

fn enter_namespaces(init: &OwnedFd, options: &EnterOptions) -> io::Result<()> {
    let kinds = Namespace::MOUNT
        | Namespace::NETWORK
        | Namespace::INTER_PROCESS_COMMUNICATION
        | Namespace::HOST_NAME_AND_NIS_DOMAIN_NAME;
    move_into_thread_name_spaces(init.as_fd(), kinds).context("enter the sandbox")?;
    if !options.is_interactive {
        process::setsid()?;
    }
    system::close_extra_descriptors_on_exec()?;
    let enter = if options.is_vendor { Namespaces::enter_as_vendor } else { Namespaces::enter_as_command };
    enter(Namespaces::fetch()?, options.directory.as_ref())?;
    // Entering a user namespace can reset this.
    Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
}
