//! Enforces resource limits on the sum of a sandbox's commands, where no cgroup does.
//!
//! `RLIMIT_DATA` bounds only one process, and `RLIMIT_NPROC` does not apply to root.

use std::fs;

use rustix::process::{Pid, Signal};

use crate::{Refusal, ResourceLimits};

struct ProcessUsage {
    id: Pid,
    anonymous_bytes: u64,
}

/// Kills the newest processes above `max_processes`, or the largest one above `max_memory_bytes`.
pub fn enforce_limits(limits: ResourceLimits) -> Option<Refusal> {
    let mut processes = list_commands();
    let kill = |process: &ProcessUsage| rustix::process::kill_process(process.id, Signal::KILL).unwrap_or_default();
    if let Some(limit) = limits.max_processes
        && let Some(excess @ [_, ..]) = processes.get(limit as usize..)
    {
        excess.iter().for_each(kill);
        return Some(Refusal::ProcessLimit(limit));
    }
    let limit = limits
        .max_memory_bytes
        .filter(|limit| processes.iter().map(|process| process.anonymous_bytes).sum::<u64>() > *limit)?;
    processes.sort_by_key(|process| process.anonymous_bytes);
    kill(processes.last()?);
    Some(Refusal::MemoryLimit(limit))
}

/// Returns the live processes in the commands' namespaces, by ascending id.
fn list_commands() -> Vec<ProcessUsage> {
    let outer_network = fs::read_link("/proc/self/ns/net").ok();
    let read_usage = |entry: fs::DirEntry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        if Some(fs::read_link(entry.path().join("ns/net")).ok()?) == outer_network {
            return None;
        }
        let counts = fs::read_to_string(entry.path().join("statm")).ok()?;
        let mut page_counts = counts.split(' ').skip(1).map(|count| count.parse::<u64>().ok());
        let (resident, shared) = (page_counts.next()??, page_counts.next()??);
        Some(ProcessUsage { id, anonymous_bytes: resident.saturating_sub(shared) * rustix::param::page_size() as u64 })
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read_usage).collect()
}
