//! Timing processes, and reading the kernel's accounts of them.

use std::fs;
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// The sum of the numbers after `field` in one of a process's files.
fn total(path: impl AsRef<std::path::Path>, field: &str) -> u64 {
    let text = fs::read_to_string(path).unwrap_or_default();
    let lines = text.lines().filter(|line| line.contains(field));
    lines.map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()).sum()
}

/// A field of `smaps_rollup`, such as `Rss:`, `Pss:` or `Private_`.
pub fn megabytes(pid: u32, field: &str) -> f64 {
    total(format!("/proc/{pid}/smaps_rollup"), field) as f64 / 1024.0
}

pub fn peak_megabytes(pid: u32) -> f64 {
    total(format!("/proc/{pid}/status"), "VmHWM:") as f64 / 1024.0
}

/// How often any of its threads has been given a processor.
pub fn wake_ups(pid: u32) -> u64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    threads.map(|thread| total(thread.path().join("status"), "ctxt_switches:")).sum()
}

/// User and system time, with that of the children it has waited for.
pub fn cpu(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    let ticks: u64 = fields.skip(11).take(4).map(|field| field.parse::<u64>().unwrap()).sum();
    Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32
}

/// From the start of a process to its successful exit, with its input written and its output read.
pub fn time_process(command: &mut Command, input: &[u8]) -> (Duration, String) {
    const FITS_IN_A_PIPE: usize = 4096;
    let (start, mut output) = (Instant::now(), Vec::new());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let stdin = child.stdin.take().unwrap();
    // A process that reads nothing may be gone already.
    let write = move || drop({ stdin }.write_all(input));
    std::thread::scope(|scope| {
        if input.len() <= FITS_IN_A_PIPE {
            write()
        } else {
            drop(scope.spawn(write))
        }
        child.stdout.take().unwrap().read_to_end(&mut output).unwrap();
    });
    let (status, time) = (child.wait().unwrap(), start.elapsed());
    let output = String::from_utf8(output).unwrap();
    assert!(status.success(), "{:?} ended with {status}: {output:.400}", command.get_args().next());
    (time, output)
}

/// Lets this process, and those that it starts, hold thousands of connections.
pub fn allow_many_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}
