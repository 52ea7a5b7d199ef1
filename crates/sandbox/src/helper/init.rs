//! The first process of a sandbox. When it exits, the kernel kills all others.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{self, PidfdFlags, WaitOptions};
use serde::{Deserialize, Serialize};

use super::namespaces::{Listener, Namespaces};
use super::watcher::MountWatcher;
use super::{monitor, mounts};
use crate::error::IoContext;
use crate::layout::Mount;
use crate::{Refusal, ReservedPath, ResourceLimits, channel, paths, placeholder, system};

/// After SIGTERM, the interval at which it checks whether it is the last process.
const SHUTDOWN_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MONITOR_INTERVAL: Duration = Duration::from_millis(100);

/// What the runner sends to the init process, on its standard input.
#[derive(Serialize, Deserialize)]
pub struct InitPlan {
    pub user_id: u32,
    pub group_id: u32,
    pub outer_mounts: Vec<(OsString, Mount)>,
    pub inner_mounts: Vec<(OsString, Mount)>,
    /// As in [`crate::layout::Layout`].
    pub link_following: Vec<(OsString, bool)>,
    pub reserved: Vec<ReservedPath>,
    pub listeners: Vec<Listener>,
    /// The limits that no cgroup enforces.
    pub limits: ResourceLimits,
}

#[derive(Serialize, Deserialize)]
pub enum InitMessage {
    /// It carries the sockets of these listeners, then the root directory, then a pidfd of the init process.
    Ready(Vec<Listener>),
    Refused(Refusal),
}

pub fn run() -> io::Result<i32> {
    let runner = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let signals = system::create_signal_descriptor(&[libc::SIGCHLD, libc::SIGTERM])?;
    let (plan, _): (InitPlan, _) = channel::receive(&runner)?;
    let host_path =
        |entry: &ReservedPath| Path::new(paths::HOST_ROOT).join(entry.path.strip_prefix("/").unwrap_or(&entry.path));
    let reserved_on_host: Vec<ReservedPath> =
        plan.reserved.iter().map(|entry| ReservedPath { path: host_path(entry), ..*entry }).collect();
    let locks = placeholder::lock_parents(&reserved_on_host)?;
    let result = reserved_on_host
        .iter()
        .try_for_each(placeholder::create_placeholder)
        .and_then(|()| serve(&plan, &runner, &signals));

    // The runner does this too, unless it was killed.
    system::signal_namespace(libc::SIGKILL);
    drop(locks);
    for entry in &plan.reserved {
        drop(system::detach_mount(entry.path.as_os_str().as_bytes()));
    }
    placeholder::remove_unused_placeholders(&plan.reserved);
    result.map(|()| 0)
}

/// Returns the directory of the user namespaces' limits, which stays writable through that descriptor.
fn build_file_system(plan: &InitPlan) -> io::Result<File> {
    for (path, mode) in [(paths::UNREADABLE_FILE, 0o000), (paths::EMPTY_FILE, 0o444)] {
        File::options().write(true).create_new(true).mode(mode).open(path)?;
    }
    mounts::mount_all(&plan.outer_mounts, paths::HOST_ROOT.as_ref())?;
    system::detach_mount(paths::HOST_ROOT.as_bytes()).context("unmount the host's root directory")?;
    fs::remove_dir(paths::HOST_ROOT)?;
    let flags = libc::MS_REMOUNT | libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
    system::mount(c"proc", "/proc", flags, "hidepid=ptraceable").context("hide the vendor's processes")?;
    let namespace_limits = mounts::open_path("/proc/sys/user")?;
    if plan.user_id == 0 {
        // The kernel lets root write global settings even without capabilities.
        mounts::protect_path("/proc/sys".as_ref()).context("protect /proc/sys")?;
    }
    mounts::seal_mount("/".as_ref())?;
    // Mounts that are repaired later must propagate to the commands' namespace.
    system::mount(c"none", "/", libc::MS_REC | libc::MS_SHARED, "").context("share the mounts")?;
    Ok(namespace_limits)
}

fn serve(plan: &InitPlan, runner: &UnixStream, signals: &OwnedFd) -> io::Result<()> {
    // Each bind mount needs a descriptor while the file system is built.
    let descriptor_limit = process::getrlimit(process::Resource::Nofile);
    process::setrlimit(
        process::Resource::Nofile,
        process::Rlimit { current: descriptor_limit.maximum, ..descriptor_limit },
    )?;
    let namespace_limits = build_file_system(plan)?;
    let watcher = MountWatcher::start(plan)?;
    let (namespaces, listeners, mut descriptors) = Namespaces::create(plan, namespace_limits)?;
    let namespace_listener = Namespaces::listen()?;
    descriptors.push(mounts::open_path("/")?.into());
    descriptors.push(process::pidfd_open(process::getpid(), PidfdFlags::empty())?);
    channel::send(runner, &InitMessage::Ready(listeners), &descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
    drop(descriptors);
    runner.set_nonblocking(true)?;

    let (has_limits, mut is_terminating, mut last_check) =
        (plan.limits != ResourceLimits::default(), false, Instant::now());
    loop {
        let sources = [runner.as_fd(), signals.as_fd(), namespace_listener.as_fd(), watcher.as_fd()];
        let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        let timeout = is_terminating.then_some(SHUTDOWN_POLL_INTERVAL).or(has_limits.then_some(MONITOR_INTERVAL));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, timeout.as_ref()))?;
        let [is_runner_gone, has_signal, has_client, has_file_event] =
            sources.map(|source| !source.revents().is_empty());
        if has_file_event {
            watcher.repair_mounts()?;
        }
        if has_client && let Ok((client, _)) = namespace_listener.accept() {
            drop(namespaces.send(&client));
        }
        is_terminating |= has_signal && read_termination_request(signals);
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
        if is_runner_gone || (is_terminating && !system::signal_namespace(0)) {
            return Ok(());
        }
        if has_limits && last_check.elapsed() >= MONITOR_INTERVAL {
            last_check = Instant::now();
            if let Some(refusal) = monitor::enforce_limits(plan.limits) {
                drop(channel::send(runner, &InitMessage::Refused(refusal), &[]));
            }
        }
    }
}

/// Reads the pending signals. Returns whether one is a SIGTERM from outside the sandbox.
fn read_termination_request(signals: &OwnedFd) -> bool {
    let (mut record, mut is_requested) = ([0_u8; size_of::<libc::signalfd_siginfo>()], false);
    while rustix::io::read(signals, &mut record).is_ok() {
        // The fields start with the signal, errno, code and sender. A sender outside the PID namespace has the id 0.
        is_requested |= record[..4] == libc::SIGTERM.to_ne_bytes() && record[12..16] == [0; 4];
    }
    is_requested
}
