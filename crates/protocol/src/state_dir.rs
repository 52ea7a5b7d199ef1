use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::RunId;

/// The shortest `sun_path` among the systems that askup runs on.
const SOCKET_PATH_BYTES: usize = 104;

/// Where a leader keeps its sockets, its mailbox and its agents' logs. Only its owner can enter it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateDir(PathBuf);

/// One of the leader's two sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Worker,
    Approver,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot tell where askup's state lives; set ASKUP_DIR or HOME")]
pub struct NoStateDir;

impl StateDir {
    /// A relative path is taken from the current directory now, so that it means the same to an agent elsewhere.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self(std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().into()))
    }

    /// `$ASKUP_DIR`, or else `askup` in the XDG state directory.
    pub fn from_env() -> Result<Self, NoStateDir> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let state_home = || {
            let named = variable("XDG_STATE_HOME").filter(|path| path.is_absolute());
            named.or_else(|| Some(env::home_dir()?.join(".local/state")))
        };
        variable("ASKUP_DIR").or_else(|| Some(state_home()?.join("askup"))).map(Self::new).ok_or(NoStateDir)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Each socket has a directory to itself, so that a sandbox can be given one alone, and keep it across restarts.
    pub fn socket_dir(&self, side: Side) -> PathBuf {
        self.0.join(match side {
            Side::Worker => "worker",
            Side::Approver => "approver",
        })
    }

    pub fn socket(&self, side: Side) -> PathBuf {
        self.socket_dir(side).join("socket")
    }

    /// Calls `use_path` with a path to the socket that is short enough to bind or connect to.
    pub fn with_socket_path<T>(&self, side: Side, use_path: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let path = self.socket(side);
        if path.as_os_str().len() < SOCKET_PATH_BYTES || cfg!(not(target_os = "linux")) {
            return use_path(&path);
        }
        let dir = File::open(self.socket_dir(side))?;
        use_path(Path::new(&format!("/proc/self/fd/{}/socket", dir.as_raw_fd())))
    }

    /// The file that the running leader holds a lock on.
    pub fn lock(&self) -> PathBuf {
        self.0.join("leader.lock")
    }

    /// The journal and sled.
    pub fn mailbox(&self) -> PathBuf {
        self.0.join("mailbox")
    }

    /// Holds a directory for each run.
    pub fn runs(&self) -> PathBuf {
        self.0.join("runs")
    }

    pub fn run_dir(&self, run: RunId) -> PathBuf {
        self.runs().join(run.to_string())
    }

    /// The file that an agent's runner appends its output to.
    pub fn agent_log(&self, run: RunId, agent: &str) -> PathBuf {
        self.run_dir(run).join(format!("{agent}.log"))
    }
}
