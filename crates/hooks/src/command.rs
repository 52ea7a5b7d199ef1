use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use askup_os::group_reaper::GroupReaper;
use askup_text::excerpt;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

use crate::{EXCERPT, MAX_OUTPUT, Reply};

/// How long a hook's output may stay open after it has exited, for instance through a `tee` in the background.
const LINGER: Duration = Duration::from_secs(1);

/// Consumes an empty line, which is sent once the reaper knows the group. If the leader dies earlier, the hook never runs.
const WAIT_FOR_REGISTRATION: &str = "read -r _ || exit; ";

/// A burst of hooks starts a few at a time. A thread for each would take the processor from the leader.
static STARTING: Semaphore = Semaphore::const_new(2);

/// A running hook. Dropping it kills the hook's process group.
struct Group {
    child: Child,
    id: Pid,
    reaper: Arc<GroupReaper>,
}

impl Group {
    fn start(mut command: Command, reaper: Arc<GroupReaper>) -> io::Result<Self> {
        reaper.start()?;
        let child = command.spawn()?;
        let id = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).ok_or(io::ErrorKind::NotFound)?;
        reaper.register_group(id);
        Ok(Self { child, id, reaper })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // It fails only if the group is gone already.
        _ = kill_process_group(self.id, Signal::KILL);
        self.reaper.unregister_group(self.id);
    }
}

/// Runs `script` with `payload` on its standard input. An error says, after the hook's name, what went wrong.
pub(crate) async fn run(
    script: &str,
    payload: &str,
    project: &Path,
    hidden: &[String],
    reaper: &Arc<GroupReaper>,
) -> Result<Reply, String> {
    let mut command = Command::new("/bin/sh");
    // Not the call's directory: an agent could choose that, and so which `./check.sh` judges it.
    command.arg("-c").arg(format!("{WAIT_FOR_REGISTRATION}{script}")).current_dir(project).process_group(0);
    command.env("CLAUDE_PROJECT_DIR", project).env("ASKUP_PROJECT_DIR", project);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    for name in hidden {
        command.env_remove(name);
    }
    let reaper = Arc::clone(reaper);
    let turn = STARTING.acquire().await;
    let started = tokio::task::spawn_blocking(move || Group::start(command, reaper)).await;
    drop(turn);
    let mut group = started.map_err(io::Error::other).flatten().map_err(|error| {
        format!("could not be started in {}: {error}", excerpt(&project.to_string_lossy(), EXCERPT))
    })?;

    let child = &mut group.child;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (mut output, mut complaint) = (Vec::new(), Vec::new());
    let status = {
        let feed = async {
            // A hook need not read its input.
            if let Some(mut stdin) = stdin {
                _ = stdin.write_all(b"\n").await;
                _ = stdin.write_all(payload.as_bytes()).await;
            }
            Ok(())
        };
        let mut pipes = std::pin::pin!(async {
            tokio::try_join!(feed, collect(stdout, &mut output), collect(stderr, &mut complaint))
        });
        tokio::select! {
            closed = &mut pipes => {
                closed?;
                child.wait().await
            }
            status = child.wait() => {
                tokio::time::timeout(LINGER, pipes).await.ok().transpose()?;
                status
            }
        }
    };
    let status = status.map_err(|error| format!("could not be waited for: {error}"))?;
    let block_message = (status.code() == Some(2)).then(|| String::from_utf8_lossy(&complaint).trim().to_owned());
    Ok(Reply { output, block_message, failure: (!status.success()).then(|| describe(status, &complaint)) })
}

async fn collect(pipe: Option<impl AsyncRead + Unpin>, bytes: &mut Vec<u8>) -> Result<(), String> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    while pipe.read_buf(bytes).await.map_err(|error| format!("could not be read: {error}"))? > 0 {
        if bytes.len() > MAX_OUTPUT {
            return Err(format!("printed more than {} MiB", MAX_OUTPUT >> 20));
        }
    }
    Ok(())
}

fn describe(status: ExitStatus, complaint: &[u8]) -> String {
    let ending = match status.code() {
        Some(127) => "was not found".to_owned(),
        Some(126) => "is not executable".to_owned(),
        Some(code) => format!("exited with status {code}"),
        None => format!("was killed by signal {}", status.signal().unwrap_or_default()),
    };
    // The cause of a crash is usually in the last line.
    match String::from_utf8_lossy(complaint).lines().rfind(|line| !line.trim().is_empty()) {
        Some(line) => format!("{ending}: {}", excerpt(line, EXCERPT)),
        None => ending,
    }
}
