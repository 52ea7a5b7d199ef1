//! Spawning processes that inherit only their standard streams.
#![expect(unsafe_code, reason = "`pre_exec`, `fork` and `close_range` have no safe form")]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal};

/// Spawns `command` in a new session, with only its standard streams. The kernel kills it when the calling thread
/// exits. The caller must reap the returned process.
pub fn spawn_supervised(mut command: Command) -> io::Result<Pid> {
    let parent = process::getpid();
    let bind_to_parent = move || {
        process::setsid()?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have exited before the signal was requested.
        if process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::PIPE.into()) }
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(bind_to_parent) };
    Ok(Pid::from_child(&close_inherited_descriptors(&mut command).spawn()?))
}

/// Makes `command` double-fork: the spawned process exits at once, and its child runs the program in a new session,
/// with only its standard streams.
pub fn daemonize(command: &mut Command) -> &mut Command {
    let detach = || {
        // SAFETY: the child of a fork has one thread, and what follows is async-signal-safe.
        if unsafe { fork() }?.is_some() {
            exit_immediately(0);
        }
        Ok(process::setsid().map(drop)?)
    };
    // SAFETY: the closure only makes system calls.
    close_inherited_descriptors(unsafe { command.pre_exec(detach) })
}

/// Closes every descriptor above standard error when `command` is executed. An inherited descriptor could reach past a
/// sandbox or keep a lock or pipe open, so spawning fails if they cannot be closed (before Linux 5.11).
pub fn close_inherited_descriptors(command: &mut Command) -> &mut Command {
    let set_close_on_exec = || {
        // SAFETY: with `CLOSE_RANGE_CLOEXEC` no descriptor is closed until the next exec.
        match unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(set_close_on_exec) }
}

/// Proof that this process had one thread when the value was created. Its holder must not start another.
pub struct SingleThreaded(());

impl SingleThreaded {
    /// Fails if this process has more than one thread.
    pub fn verify() -> io::Result<Self> {
        match fs::read_dir("/proc/self/task")?.count() {
            1 => Ok(Self(())),
            _ => Err(io::Error::other("the process has more than one thread")),
        }
    }

    /// Returns the child's id in the parent, and `None` in the child.
    pub fn fork(&self) -> io::Result<Option<Pid>> {
        // SAFETY: no other thread exists, so none holds a lock that the child would inherit.
        unsafe { fork() }
    }
}

/// # Safety
///
/// In a multi-threaded process the child may call only async-signal-safe functions.
unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the caller upholds the restriction on the child.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Exits a forked process without running its parent's exit handlers.
pub fn exit_immediately(code: i32) -> ! {
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(code) }
}
