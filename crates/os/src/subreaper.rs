//! Adopting, listing, signalling and reaping a process's descendants.

use std::{fs, io};

use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

/// Makes orphaned descendants children of this process, so that none can leave its tree.
pub fn become_subreaper() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Fails if the kernel was built without `CONFIG_PROC_CHILDREN`, which [`list_children`] needs.
pub fn check_kernel_support() -> io::Result<()> {
    fs::metadata("/proc/thread-self/children").map(drop)
}

/// Returns the children of all threads of `parent`.
pub fn list_children(parent: Pid) -> Vec<Pid> {
    let children = crate::process_table::list_children(parent.as_raw_pid().unsigned_abs());
    children.into_iter().filter_map(|pid| Pid::from_raw(pid.try_into().ok()?)).collect()
}

/// Returns `roots` and all their descendants, parents first.
pub fn list_subtrees(roots: Vec<Pid>) -> Vec<Pid> {
    let (mut processes, mut index) = (roots, 0);
    while let Some(&parent) = processes.get(index) {
        processes.extend(list_children(parent));
        index += 1;
    }
    processes
}

/// Sends `signal` to each process, skipping those that have exited or belong to another user.
pub fn signal_all(processes: impl IntoIterator<Item = Pid>, signal: Signal) {
    for pid in processes {
        let _ = process::kill_process(pid, signal);
    }
}

/// Reaps every child that has exited. Returns whether any child remains.
pub fn reap_children(mut on_exit: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => on_exit(pid, status),
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// Returns the exit status, or 128 plus the number of the terminating signal.
pub fn get_exit_code(status: WaitStatus) -> i32 {
    status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or(0))
}
