//! Moves every program that a vendor starts into the commands' namespaces, with no help from the vendor.
//!
//! The kernel stops each traced process after `execve`, before the new program's first instruction. A program that still
//! has the protocol's standard output is the vendor itself, behind a launcher. Any other is made to execute the
//! `confine` helper instead, without the secret variables, and is no longer traced.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rustix::fs::StatVfsMountFlags;
use rustix::process::{Pid, Signal};

use super::stack::{InitialStack, WORD_BYTES, read_executed_path};
use super::{CONFINE_COMMAND, EnterOptions, convert_wait_status};
use crate::environment::{is_vendor_key, split_variable};
use crate::error::IoContext;
use crate::paths;
use crate::system::{self, TraceRequest, trace_thread};

const TRACE_OPTIONS: i32 = libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_EXITKILL;
/// A shorter value may occur in another variable by chance.
const MIN_SECRET_BYTES: usize = 12;

pub struct VendorRules {
    /// The device and inode of the protocol's standard output.
    protocol_output: (u64, u64),
    variable_prefixes: Vec<String>,
    secret_values: Vec<OsString>,
    subprograms: Vec<String>,
    program: OsString,
    untrusted_directories: Vec<OsString>,
}

impl VendorRules {
    /// Starts to trace `child`, with all the threads and processes that it creates.
    pub fn attach(child: Pid, options: &EnterOptions, command: &Command) -> io::Result<Self> {
        trace_thread(child, TraceRequest::Seize { options: TRACE_OPTIONS })
            .context("trace the vendor's program (the sysctl kernel.yama.ptrace_scope must be below 3)")?;
        let output = fs::metadata("/proc/self/fd/1")?;
        let variables = command.get_envs().filter_map(|(name, value)| Some((name, value?)));
        let keys = variables.filter(|(name, value)| is_vendor_key(&options.variable_prefixes, name, value));
        let secret_values = keys.map(|(_, value)| value.to_owned()).filter(|value| value.len() >= MIN_SECRET_BYTES);
        Ok(Self {
            protocol_output: (output.dev(), output.ino()),
            variable_prefixes: options.variable_prefixes.clone(),
            secret_values: secret_values.collect(),
            subprograms: options.subprograms.clone(),
            program: command.get_program().into(),
            untrusted_directories: options.untrusted_directories.clone(),
        })
    }

    fn is_vendor(&self, process_directory: &str) -> bool {
        let output = fs::metadata(format!("{process_directory}/fd/1"));
        let executable = format!("{process_directory}/exe");
        let is_subprogram = || {
            let path = fs::read_link(&executable).unwrap_or_default();
            path.file_stem().is_some_and(|name| self.subprograms.iter().any(|listed| name == listed.as_str()))
                && rustix::fs::statvfs(&executable).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
        };
        output.is_ok_and(|output| (output.dev(), output.ino()) == self.protocol_output)
            || is_spawn_helper(process_directory)
            || is_subprogram()
    }

    /// Returns whether a command could have replaced the program, as when a launcher finds `node` in the project.
    fn is_replaceable(&self, process_directory: &str) -> io::Result<bool> {
        let path = read_executed_path(process_directory)?;
        let is_untrusted = path.is_relative() || self.untrusted_directories.iter().any(|root| path.starts_with(root));
        let is_replaceable = is_untrusted && path != self.program;
        if is_replaceable {
            drop(writeln!(
                io::stderr(),
                "askup: {} gets no credentials, since an agent can replace it",
                path.display()
            ));
        }
        Ok(is_replaceable)
    }

    /// Returns whether a `NAME=VALUE` entry must not reach a command.
    fn is_secret(&self, entry: &[u8]) -> bool {
        // The vendor may also have loaded keys from its own files.
        let is_key =
            split_variable(entry).is_some_and(|(name, value)| is_vendor_key(&self.variable_prefixes, name, value));
        let has_value = |value: &OsString| entry.windows(value.len()).any(|window| window == value.as_bytes());
        is_key || self.secret_values.iter().any(has_value)
    }

    fn handle_exec(&self, process: Pid) -> io::Result<()> {
        let process_directory = format!("/proc/{}", process.as_raw_pid());
        if self.is_vendor(&process_directory) && !self.is_replaceable(&process_directory)? {
            system::update_registers(process, |registers| {
                let stack_pointer = machine::get_stack_pointer(registers);
                *stack_pointer = InitialStack::read(&process_directory, *stack_pointer)?
                    .relocate_variables(|entry| self.is_secret(entry))?;
                Ok(())
            })?;
            return trace_thread(process, TraceRequest::Continue { signal: 0 });
        }
        system::update_registers(process, |registers| {
            let executable = fs::read_link(format!("{process_directory}/exe"))?;
            let stack = InitialStack::read(&process_directory, *machine::get_stack_pointer(registers))?;
            let count = stack.argument_count.to_string();
            let prefix = [
                paths::HELPER.as_bytes(),
                CONFINE_COMMAND.as_bytes(),
                executable.as_os_str().as_bytes(),
                count.as_bytes(),
            ];
            let (path, arguments) = stack.write_argument_vector(&prefix, |entry| !self.is_secret(entry))?;
            // The helper gets an empty environment: the null pointer that precedes the arguments.
            let address = machine::prepare_execve(registers, path, arguments, arguments - WORD_BYTES);
            let write_word = |(word, index)| {
                trace_thread(process, TraceRequest::WriteWord { address: address + index * WORD_BYTES, word })
            };
            machine::EXECVE_CODE.into_iter().zip(0..).try_for_each(write_word)
        })?;
        trace_thread(process, TraceRequest::Detach)
    }

    fn resume_thread(&self, thread: Pid, status: i32) {
        let signal = libc::WSTOPSIG(status);
        let request = match status >> 16 {
            0 => TraceRequest::Continue { signal },
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => TraceRequest::Listen,
            libc::PTRACE_EVENT_EXEC => {
                if let Err(error) = self.handle_exec(thread)
                    && rustix::process::kill_process(thread, Signal::KILL).is_ok()
                {
                    drop(writeln!(io::stderr(), "askup: a program was killed because it cannot be confined: {error}"));
                }
                return;
            }
            _ => TraceRequest::Continue { signal: 0 },
        };
        // This fails only if the thread has been killed.
        drop(trace_thread(thread, request));
    }
}

/// Returns whether the vendor has executed itself with no environment, in order to start a command from that process.
/// The command's variables reach such a helper through a pipe, so only its next `execve` can be filtered.
fn is_spawn_helper(process_directory: &str) -> bool {
    let read_entry = |name: &str| fs::read(format!("{process_directory}/{name}"));
    read_entry("environ").is_ok_and(|variables| variables.is_empty())
        && read_entry("cmdline").is_ok_and(|arguments| arguments.starts_with(b"/proc/self/exe\0"))
}

/// Returns the exit status of `child`, and meanwhile applies `rules` to the processes that are traced.
pub fn wait_for_exit(child: Pid, rules: Option<&VendorRules>) -> io::Result<i32> {
    loop {
        match (system::wait_for_any_thread()?, rules) {
            ((thread, status), Some(rules)) if libc::WIFSTOPPED(status) => rules.resume_thread(thread, status),
            ((thread, status), _) if thread == child => return Ok(convert_wait_status(status)),
            _ => {}
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod machine {
    /// `mov eax, 59` (execve); `syscall`; `ud2`.
    pub const EXECVE_CODE: [u64; 2] = [u64::from_le_bytes([0xb8, 59, 0, 0, 0, 0x0f, 0x05, 0x0f]), 0x0b];

    pub fn get_stack_pointer(registers: &mut libc::user_regs_struct) -> &mut u64 {
        &mut registers.rsp
    }

    /// Sets the arguments of [`EXECVE_CODE`], and returns the address at which to write it.
    pub fn prepare_execve(registers: &mut libc::user_regs_struct, path: u64, arguments: u64, variables: u64) -> u64 {
        (registers.rdi, registers.rsi, registers.rdx) = (path, arguments, variables);
        registers.rip
    }
}

#[cfg(target_arch = "aarch64")]
mod machine {
    /// `mov x0, x3`; `svc 0`; `udf 0`. The return from the first `execve` overwrites `x0`.
    pub const EXECVE_CODE: [u64; 2] = [0xd400_0001_aa03_03e0, 0];

    pub fn get_stack_pointer(registers: &mut libc::user_regs_struct) -> &mut u64 {
        &mut registers.sp
    }

    /// Sets the arguments of [`EXECVE_CODE`], and returns the address at which to write it.
    pub fn prepare_execve(registers: &mut libc::user_regs_struct, path: u64, arguments: u64, variables: u64) -> u64 {
        registers.regs[1..4].copy_from_slice(&[arguments, variables, path]);
        registers.regs[8] = libc::SYS_execve as u64;
        registers.pc
    }
}
