//! Runs sled in a short-lived child process.
//!
//! Once used, sled keeps seven threads that wake every second for as long as the process lives, and a damaged sled
//! can hang or abort. Neither can touch the leader from another process.

use std::io::{self, BufWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use super::store::Job;
use crate::layout::Layout;

const FLAG: &str = "--mailbox-index";
/// Ends the output of a job that succeeded.
const DONE: &[u8] = b"\0done";

static HOSTED: AtomicBool = AtomicBool::new(false);

/// Call this first in `main`, so that a mailbox can run sled in a child process of the same program. In such a child
/// it does the job and exits. In a program that does not call it, sled runs on a thread.
pub fn host_index() {
    HOSTED.store(true, Ordering::Relaxed);
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_some_and(|flag| flag == FLAG)
        && let Some(dir) = arguments.next()
    {
        let served = serve(&Layout(dir.into())).inspect_err(|error| eprint!("{error}"));
        std::process::exit(if served.is_ok() { 0 } else { 2 });
    }
}

fn serve(layout: &Layout) -> io::Result<()> {
    let (mut length, mut job) = ([0; 8], Vec::new());
    io::stdin().read_exact(&mut length)?;
    if io::stdin().take(u64::from_le_bytes(length)).read_to_end(&mut job)? as u64 != u64::from_le_bytes(length) {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // The pipe ends when the leader does. The next leader is quicker to replay this update than to wait for it.
    thread::Builder::new().spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        std::process::exit(2);
    })?;
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    Job(job).perform(&layout.index(), &mut out)?;
    out.write_all(DONE).and_then(|()| out.flush())
}

/// Does a job over about `bytes` of data, and returns its output. One that takes far too long is given up.
pub(super) fn run(layout: &Layout, job: Job, bytes: u64) -> io::Result<Vec<u8>> {
    // Workers wait for a load, and nobody for an update.
    let patience = (Duration::from_secs(2) + Duration::from_micros(bytes / 10)) * if job.0.is_empty() { 1 } else { 10 };
    if !HOSTED.load(Ordering::Relaxed) {
        let (dir, mut out) = (layout.index(), Vec::new());
        return within(patience, move || job.perform(&dir, &mut out).map(|()| out));
    }
    let mut command = Command::new(this_program()?);
    // In a group of its own, a Ctrl-C meant for the leader does not reach it.
    command.arg0("askup").arg(FLAG).arg(&layout.0).process_group(0);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let output = within(patience, move || {
        let (Some(mut stdin), Some(mut stdout), Some(stderr)) = pipes else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        stdin.write_all(&(job.0.len() as u64).to_le_bytes()).and_then(|()| stdin.write_all(&job.0))?;
        drop(job);
        let mut output = Vec::new();
        stdout.read_to_end(&mut output)?;
        let Some(length) = output.strip_suffix(DONE).map(<[u8]>::len) else {
            return Err(io::Error::other(format!("sled failed: {}", io::read_to_string(stderr)?.trim())));
        };
        output.truncate(length);
        Ok(output)
    });
    let _ = child.kill().and_then(|()| child.wait());
    output
}

/// On Linux this is the running program even after an upgrade has replaced its file.
fn this_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}

fn within(patience: Duration, work: impl FnOnce() -> io::Result<Vec<u8>> + Send + 'static) -> io::Result<Vec<u8>> {
    let (done, result) = crossbeam_channel::bounded(1);
    thread::Builder::new().name("askup-sled".into()).spawn(move || done.send(work()).is_ok())?;
    result.recv_timeout(patience).map_err(|_| io::Error::other("sled hung or panicked"))?
}
