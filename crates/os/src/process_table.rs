//! The process table, as `/proc` shows it. This is the only module that parses `/proc/PID`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// How often one step of [`trace_ancestry`] is retried when an ancestor exits during the walk.
const MAX_TRACE_RETRIES: usize = 16;

/// A process id and the process's start time, which together identify a process until the next boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessId {
    pub pid: u32,
    pub start_ticks: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessInfo {
    pub id: ProcessId,
    /// Zero if the parent is outside this PID namespace.
    pub parent_pid: u32,
    /// All threads have exited. A process whose main thread alone has exited shows as a zombie, but still runs.
    pub has_exited: bool,
}

/// The result of [`trace_ancestry`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ancestry {
    /// The process, then its ancestors, nearest first.
    pub processes: Vec<ProcessId>,
    /// The walk reached a process with no parent in this PID namespace.
    pub is_complete: bool,
}

/// Returns `None` if the process does not exist, `/proc` hides it, or it cannot be read.
pub fn read_process_info(pid: u32) -> Option<ProcessInfo> {
    try_read_process_info(pid).ok().flatten()
}

/// As [`read_process_info`], but fails if this process is out of descriptors or memory, which says nothing about `pid`.
pub fn try_read_process_info(pid: u32) -> io::Result<Option<ProcessInfo>> {
    let mut stat = [0; 1024];
    let length =
        keep_resource_error(File::open(format!("/proc/{pid}/stat")).and_then(|mut file| file.read(&mut stat)))?;
    Ok(length.and_then(|length| parse_stat(pid, &stat[..length])))
}

fn keep_resource_error<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => {
            Err(error)
        }
        result => Ok(result.ok()),
    }
}

fn parse_stat(pid: u32, stat: &[u8]) -> Option<ProcessInfo> {
    // A process chooses its own name, which may contain parentheses, so the fields start after the last one.
    let fields = stat.rsplit(|byte| *byte == b')').next()?;
    let mut fields = str::from_utf8(fields).ok()?.split_ascii_whitespace();
    let is_zombie = matches!(fields.next()?, "Z" | "X");
    let parent_pid = fields.next()?.parse().ok()?;
    let thread_count: u32 = fields.nth(15)?.parse().ok()?;
    let start_ticks = fields.nth(1)?.parse().ok()?;
    Some(ProcessInfo { id: ProcessId { pid, start_ticks }, parent_pid, has_exited: is_zombie && thread_count <= 1 })
}

/// Returns whether any thread of `process` still runs. It is taken to run while a lack of resources prevents the check.
pub fn is_running(process: ProcessId) -> bool {
    try_read_process_info(process.pid)
        .map_or(true, |info| info.is_some_and(|info| info.id == process && !info.has_exited))
}

/// Walks from `pid` to the root of the process tree, through zombies too.
///
/// Every process in the result was an ancestor during the walk, even if ancestors exit or their ids are reused.
pub fn trace_ancestry(pid: u32) -> Ancestry {
    walk_ancestry(pid, read_process_info)
}

/// As [`trace_ancestry`], but fails if this process is out of descriptors or memory.
pub fn try_trace_ancestry(pid: u32) -> io::Result<Ancestry> {
    let mut failure = None;
    let ancestry =
        walk_ancestry(pid, |pid| try_read_process_info(pid).map_err(|error| failure = Some(error)).ok().flatten());
    failure.map_or(Ok(ancestry), Err)
}

fn walk_ancestry(pid: u32, mut read: impl FnMut(u32) -> Option<ProcessInfo>) -> Ancestry {
    let mut chain: Vec<ProcessInfo> = read(pid).into_iter().collect();
    let mut retry_count = 0;
    while let Some(&child) = chain.last()
        && child.parent_pid != 0
        && retry_count < MAX_TRACE_RETRIES
    {
        let parent = read(child.parent_pid);
        // A child is reparented before its parent's id can be reused, so an unchanged child proves the read above.
        match read(child.id.pid).filter(|current| current.id == child.id) {
            Some(current) if current.parent_pid == child.parent_pid => match parent {
                Some(parent) => chain.push(parent),
                None => break,
            },
            current => {
                retry_count += 1;
                chain.pop();
                chain.extend(current);
            }
        }
    }
    let is_complete = chain.last().is_some_and(|root| root.parent_pid == 0);
    Ancestry { processes: chain.into_iter().map(|info| info.id).collect(), is_complete }
}

/// Returns whether `pid` is known to be in the PID namespace that `/proc` was mounted for.
pub fn shares_pid_namespace(pid: u32) -> io::Result<bool> {
    // `NSpid` has one id for each nested namespace. Unlike `ns/pid`, it is readable for a process that is not dumpable.
    Ok(keep_resource_error(fs::read(format!("/proc/{pid}/status")))?.is_some_and(|status| {
        let ids = status.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"NSpid:"));
        ids.is_none_or(|ids| ids.iter().filter(|byte| **byte == b'\t').count() == 1)
    }))
}

/// Returns the children of all threads of `pid`.
pub fn list_children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.flat_map(|list| list.split(' ').filter_map(|pid| pid.parse().ok()).collect::<Vec<u32>>()).collect()
}

/// Returns the program and arguments of `pid`, or nothing if it cannot be read.
pub fn read_arguments(pid: u32) -> Vec<Vec<u8>> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    bytes.split_inclusive(|byte| *byte == 0).map(|word| word.strip_suffix(b"\0").unwrap_or(word).to_vec()).collect()
}

/// Opens a descriptor that becomes readable when `process` exits. Returns `None` if it has exited already.
pub fn open_pidfd(process: ProcessId) -> io::Result<Option<OwnedFd>> {
    let Some(pid) = i32::try_from(process.pid).ok().and_then(Pid::from_raw) else { return Ok(None) };
    let pidfd = pidfd_open(pid, PidfdFlags::empty());
    if is_running(process) { Ok(Some(pidfd?)) } else { Ok(None) }
}

/// Returns whether the process that connected `socket` has exited. Until then its id has meant no other process.
///
/// Linux before 6.5 cannot tell, and the result is then `false`.
#[expect(unsafe_code, reason = "rustix does not have SO_PEERPIDFD")]
pub fn has_peer_exited(socket: impl AsFd) -> bool {
    let (mut pidfd, mut length): (RawFd, _) = (-1, size_of::<RawFd>() as libc::socklen_t);
    let (socket, value) = (socket.as_fd().as_raw_fd(), (&raw mut pidfd).cast());
    // SAFETY: the kernel writes at most `length` bytes to `pidfd`.
    if unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERPIDFD, value, &raw mut length) } != 0 {
        return matches!(Errno::from_io_error(&io::Error::last_os_error()), Some(Errno::SRCH | Errno::INVAL));
    }
    // SAFETY: the call succeeded, so `pidfd` is a new descriptor that nothing else owns.
    let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd) };
    poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_info(pid: u32, start_ticks: u64, parent_pid: u32) -> Option<ProcessInfo> {
        Some(ProcessInfo { id: ProcessId { pid, start_ticks }, parent_pid, has_exited: false })
    }

    /// Walks from pid 30, where each read returns the next of `reads`.
    fn walk(reads: &[Option<ProcessInfo>]) -> (Vec<u32>, bool) {
        let mut reads = reads.iter();
        let ancestry = walk_ancestry(30, |_| *reads.next().unwrap());
        (ancestry.processes.iter().map(|process| process.pid).collect(), ancestry.is_complete)
    }

    #[test]
    fn name_cannot_forge_later_fields() {
        let stat = b"7 (x) S 1 \xff) S 42 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 999 0";
        assert_eq!(parse_stat(7, stat), build_info(7, 999, 42));
    }

    #[test]
    fn zombie_with_live_threads_has_not_exited() {
        let has_exited = |thread_count: u32| {
            let stat = format!("7 (x) Z 42 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 {thread_count} 0 999 0");
            parse_stat(7, stat.as_bytes()).unwrap().has_exited
        };
        assert_eq!((has_exited(1), has_exited(2)), (true, false));
    }

    #[test]
    fn walk_follows_reparenting_and_ignores_reused_id() {
        let (child, adopted, reused) = (build_info(30, 5, 20), build_info(30, 5, 10), build_info(20, 5, 0));
        assert_eq!(walk(&[child, reused, adopted, build_info(10, 1, 0), adopted]), (vec![30, 10], true));
    }

    #[test]
    fn hidden_parent_or_exited_process_is_incomplete() {
        let child = build_info(30, 5, 20);
        assert_eq!(walk(&[child, None, child]), (vec![30], false));
        assert_eq!(walk(&[child, build_info(20, 1, 0), None]), (vec![], false));
    }

    #[test]
    fn traces_own_process() {
        let ancestry = trace_ancestry(std::process::id());
        assert_eq!(ancestry.processes[1].pid, std::os::unix::process::parent_id());
        assert!(is_running(ancestry.processes[0]) && shares_pid_namespace(std::process::id()).unwrap());
    }
}
