//! Safe wrappers for the system calls that `rustix` does not offer here.
#![expect(unsafe_code, reason = "mounts, fork, ptrace and signal masks have no safe interface")]

use std::ffi::{CStr, CString, c_int, c_long};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::process::Pid;
use rustix::thread::UnshareFlags;
use tokio::io::unix::AsyncFd;

const OPEN_TREE_CLONE: c_int = 1;
const MOVE_MOUNT_EMPTY_PATHS: c_int = 0x04 | 0x40;
const MOUNT_ATTR_RDONLY: u64 = 1;
const MOUNT_ATTR_NOSYMFOLLOW: u64 = 0x20_0000;
const KEYCTL_JOIN_SESSION_KEYRING: c_int = 1;

fn check_result(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Returns the path through which this process reaches `descriptor`.
pub fn format_descriptor_path(descriptor: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

pub fn mount(file_system: &CStr, target: &str, flags: libc::c_ulong, options: &str) -> io::Result<()> {
    let (target, options) = (CString::new(target)?, CString::new(options)?);
    let name = file_system.as_ptr();
    // SAFETY: all strings are terminated and outlive the call.
    check_result(unsafe { libc::mount(name, target.as_ptr(), name, flags, options.as_ptr().cast()) }).map(drop)
}

pub fn detach_mount(target: &[u8]) -> io::Result<()> {
    let target = CString::new(target)?;
    // SAFETY: the string is terminated and outlives the call.
    check_result(unsafe { libc::umount2(target.as_ptr(), libc::MNT_DETACH | libc::UMOUNT_NOFOLLOW) }).map(drop)
}

/// Returns a detached copy of the mounts at and below `source`.
pub fn clone_mount_tree(source: BorrowedFd) -> io::Result<OwnedFd> {
    let flags = OPEN_TREE_CLONE | libc::O_CLOEXEC | libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the path is a terminated string, and the returned descriptor has no other owner.
    unsafe {
        let tree = check_result(libc::syscall(libc::SYS_open_tree, source.as_raw_fd(), c"".as_ptr(), flags))?;
        Ok(OwnedFd::from_raw_fd(tree as c_int))
    }
}

pub fn attach_mount_tree(tree: BorrowedFd, target: BorrowedFd) -> io::Result<()> {
    let (tree, target, empty) = (tree.as_raw_fd(), target.as_raw_fd(), c"".as_ptr());
    // SAFETY: both paths are terminated strings.
    check_result(unsafe { libc::syscall(libc::SYS_move_mount, tree, empty, target, empty, MOVE_MOUNT_EMPTY_PATHS) })
        .map(drop)
}

pub fn set_mount_read_only(mount: BorrowedFd, is_recursive: bool) -> io::Result<()> {
    set_mount_attributes(mount, MOUNT_ATTR_RDONLY, 0, is_recursive)
}

/// Sets whether path resolution follows the symbolic links on `mount` and on the mounts below it.
pub fn set_link_following(mount: BorrowedFd, follows_links: bool) -> io::Result<()> {
    let (set, clear) = if follows_links { (0, MOUNT_ATTR_NOSYMFOLLOW) } else { (MOUNT_ATTR_NOSYMFOLLOW, 0) };
    set_mount_attributes(mount, set, clear, true)
}

fn set_mount_attributes(mount: BorrowedFd, set: u64, clear: u64, is_recursive: bool) -> io::Result<()> {
    // The fields of `struct mount_attr`: set, clear, propagation and user namespace.
    let attributes: [u64; 4] = [set, clear, 0, 0];
    let (mount, size) = (mount.as_raw_fd(), size_of_val(&attributes));
    let flags = libc::AT_EMPTY_PATH | if is_recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: `attributes` has the layout and the size that the kernel reads.
    check_result(unsafe { libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &attributes, size) })
        .map(drop)
}

pub fn unshare_namespaces(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table is unsafe, and that flag is removed.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags - UnshareFlags::FILES) }?)
}

/// Enables the loopback interface of the current network namespace.
pub fn enable_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: all zeroes are a valid `ifreq`, which is what the request reads.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
        check_result(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)).map(drop)
    }
}

/// Replaces the inherited session keyring, which can hold the person's credentials, with an empty one.
pub fn leave_session_keyring() -> io::Result<()> {
    // SAFETY: a null name asks for an anonymous keyring.
    match check_result(unsafe { libc::syscall(libc::SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, null::<u8>()) }) {
        // Where the call is missing or filtered, no process can read a keyring.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) => Ok(()),
        result => result.map(drop),
    }
}

/// Marks every descriptor but the standard streams as close-on-exec.
pub fn close_extra_descriptors_on_exec() -> io::Result<()> {
    // SAFETY: nothing is closed before the next exec.
    check_result(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) }).map(drop)
}

pub fn register_descriptor(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and unchanged until it is dropped.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

/// Returns the child's id in the parent and `None` in the child. Only the helper processes call it.
pub fn fork_process() -> io::Result<Option<Pid>> {
    // SAFETY: the helper processes start no threads, so no lock is held by another thread.
    Ok(Pid::from_raw(check_result(unsafe { libc::fork() })? as c_int))
}

/// Makes `command` start in a new session, with only the standard streams, and with termination signals blocked.
pub fn isolate_command(command: &mut Command) {
    let blocked = askup_os::signal::create_signal_set(&[libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT]);
    let prepare = move || {
        // SAFETY: the set is initialized.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &blocked, null_mut()) };
        rustix::process::setsid()?;
        close_extra_descriptors_on_exec()
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(prepare) };
}

/// Blocks `signals` and returns a non-blocking descriptor that reports them.
pub fn create_signal_descriptor(signals: &[c_int]) -> io::Result<OwnedFd> {
    let set = askup_os::signal::create_signal_set(signals);
    // SAFETY: the set is initialized, and the returned descriptor has no other owner.
    unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, &set, null_mut());
        let descriptor = check_result(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
        Ok(OwnedFd::from_raw_fd(descriptor as c_int))
    }
}

static FORWARDING_TARGET: AtomicI32 = AtomicI32::new(0);

extern "C" fn forward_signal(signal: c_int, information: *mut libc::siginfo_t, _context: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, and `kill` is async-signal-safe.
    unsafe {
        // A terminal signals the whole process group, which includes the target.
        if (*information).si_code != libc::SI_KERNEL {
            libc::kill(FORWARDING_TARGET.load(Ordering::Relaxed), signal);
        }
    }
}

/// Passes the termination signals that this process receives on to `target`.
pub fn forward_signals(target: Pid) {
    FORWARDING_TARGET.store(target.as_raw_pid(), Ordering::Relaxed);
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT] {
        // SAFETY: all zeroes are a valid `sigaction`, and the handler is async-signal-safe.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = forward_signal as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, null_mut());
        }
    }
}

/// Sends `signal` to every other process of the sandbox. Returns whether there was one.
pub fn signal_namespace(signal: c_int) -> bool {
    // SAFETY: `kill` has no precondition. The check keeps it from reaching beyond a PID namespace's own processes.
    rustix::process::getpid() == Pid::INIT && unsafe { libc::kill(-1, signal) } == 0
}

/// Waits for a change of state in any child or tracee. Returns its id and its raw status.
pub fn wait_for_any_thread() -> io::Result<(Pid, c_int)> {
    let mut status = 0;
    // SAFETY: `status` is writable.
    let id = check_result(unsafe { libc::waitpid(-1, &mut status, libc::__WALL) })?;
    Ok((Pid::from_raw(id as c_int).ok_or(io::ErrorKind::InvalidData)?, status))
}

/// The `ptrace` requests that take no pointer into this process.
#[derive(Clone, Copy)]
pub enum TraceRequest {
    Seize { options: c_int },
    Continue { signal: c_int },
    Listen,
    Detach,
    WriteWord { address: u64, word: u64 },
}

pub fn trace_thread(thread: Pid, request: TraceRequest) -> io::Result<()> {
    let (code, address, data) = match request {
        TraceRequest::Seize { options } => (libc::PTRACE_SEIZE, 0, options as u64),
        TraceRequest::Continue { signal } => (libc::PTRACE_CONT, 0, signal as u64),
        TraceRequest::Listen => (libc::PTRACE_LISTEN, 0, 0),
        TraceRequest::Detach => (libc::PTRACE_DETACH, 0, 0),
        TraceRequest::WriteWord { address, word } => (libc::PTRACE_POKETEXT, address, word),
    };
    // SAFETY: none of these requests accesses this process's memory.
    check_result(unsafe { libc::ptrace(code, thread.as_raw_pid(), address, data) }).map(drop)
}

/// Reads the registers of a stopped tracee, and writes them back after `update` has changed them.
pub fn update_registers(
    thread: Pid,
    update: impl FnOnce(&mut libc::user_regs_struct) -> io::Result<()>,
) -> io::Result<()> {
    let (thread, set, size) = (thread.as_raw_pid(), libc::NT_PRSTATUS as usize, size_of::<libc::user_regs_struct>());
    // SAFETY: all zeroes are valid registers, and each `iovec` describes exactly that structure.
    unsafe {
        let mut registers: libc::user_regs_struct = std::mem::zeroed();
        let mut buffer = libc::iovec { iov_base: (&raw mut registers).cast(), iov_len: size };
        check_result(libc::ptrace(libc::PTRACE_GETREGSET, thread, set, &raw mut buffer))?;
        if buffer.iov_len != size {
            return Err(io::Error::other("it is not a 64-bit program"));
        }
        update(&mut registers)?;
        let mut buffer = libc::iovec { iov_base: (&raw mut registers).cast(), iov_len: size };
        check_result(libc::ptrace(libc::PTRACE_SETREGSET, thread, set, &raw mut buffer)).map(drop)
    }
}
