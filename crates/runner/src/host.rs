//! Connects to this host's leader, starts one, and restarts it.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use askup_client::{Builder, Worker};
use askup_protocol::StateDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;

use crate::error::{Error, IoContext, Result};

/// How long a leader that another process started may be down before it is replaced. Also the retry interval.
const RESTART_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a leader that won the lock first may take to accept connections.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Where agents run: a state directory, and the `askup` program that provides leaders and runners.
#[derive(Clone, Debug)]
pub struct Host {
    state_dir: StateDir,
    program: PathBuf,
}

/// A connection to the leader.
#[derive(Clone)]
pub struct Leader {
    host: Host,
    worker: Worker,
    was_started_here: bool,
}

impl Host {
    /// `program` is a path, or a name to look up on `PATH`.
    pub fn new(state_dir: StateDir, program: impl Into<PathBuf>) -> Self {
        Self { state_dir, program: program.into() }
    }

    /// Returns the host whose program is the current executable.
    pub fn of_this_program() -> Result<Self> {
        let state_dir = StateDir::from_env().map_err(askup_client::Error::from)?;
        Ok(Self::new(state_dir, std::env::current_exe().with_action("find this program")?))
    }

    pub fn state_dir(&self) -> &StateDir {
        &self.state_dir
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Connects to the running leader, or starts one that exits when it is idle.
    ///
    /// The new leader is an orphan, so the calling process must not be a subreaper.
    pub async fn leader(&self) -> Result<Leader> {
        let connect = |timeout| Builder::default().state_dir(self.state_dir.clone()).patience(timeout).connect();
        let (worker, was_started_here) = match connect(Duration::ZERO).await {
            Err(askup_client::Error::NoLeader(_)) => match self.start_leader().await {
                Ok(()) => (connect(STARTUP_TIMEOUT).await?, true),
                Err(error) => (connect(STARTUP_TIMEOUT).await.map_err(|_| error)?, false),
            },
            result => (result?, false),
        };
        Ok(Leader { host: self.clone(), worker, was_started_here })
    }

    /// Returns a command that runs `askup SUBCOMMAND` on this state directory.
    pub fn build_command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.arg(subcommand).env("ASKUP_DIR", self.state_dir.path());
        command
    }

    async fn start_leader(&self) -> Result<()> {
        let mut command = self.build_command("serve");
        command.arg("--auto").env_remove("ASKUP_AGENT").current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        askup_os::spawn::daemonize(command.as_std_mut());
        let mut child = command.spawn().with_path("run", &self.program)?;
        let (mut first_line, mut error_output) = (String::new(), String::new());
        if let Some(stdout) = child.stdout.take() {
            BufReader::new(stdout).read_line(&mut first_line).await.with_action("read the new leader's output")?;
        }
        child.wait().await.with_action("wait for the new leader")?;
        if first_line.starts_with("ready") {
            return Ok(());
        }
        if let Some(mut stderr) = child.stderr.take() {
            drop(timeout(RESTART_TIMEOUT, stderr.read_to_string(&mut error_output)).await);
        }
        Err(Error::Leader(error_output.trim().trim_start_matches("askup: ").into()))
    }
}

impl Leader {
    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn worker(&self) -> &Worker {
        &self.worker
    }

    /// Starts a leader whenever none is running, and reports each attempt to `notify`.
    pub async fn keep_alive(&self, mut notify: impl FnMut(String)) -> ! {
        let mut was_started_here = self.was_started_here;
        let reconnect = || async { timeout(RESTART_TIMEOUT, self.worker.until_connected(true)).await.is_ok() };
        loop {
            self.worker.until_connected(false).await;
            // The process that started the leader may be restarting it with other flags.
            if !was_started_here && reconnect().await {
                continue;
            }
            let result = self.host.start_leader().await;
            was_started_here = result.is_ok();
            match (result, reconnect().await) {
                (Ok(()), _) => notify("the leader went away, and a new one has taken over".into()),
                (Err(error), false) => notify(format!("{error}; trying again")),
                (Err(_), true) => {}
            }
        }
    }
}
