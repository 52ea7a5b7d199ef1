//! The command server, through which a sandboxed process asks its runner for something. Nothing in a request is trusted.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use crate::channel::{self, path_bytes};
use crate::{Authorization, Destination, Refusal, system};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// From a shim: run this simple command on the host if an approval covers it.
    RunCommand {
        arguments: Vec<OsString>,
        #[serde(with = "path_bytes")]
        directory: PathBuf,
    },
    /// From `askup exec`: ask for this command line, and run it if it is allowed on the host as a whole.
    AskLine {
        line: String,
        #[serde(with = "path_bytes")]
        directory: PathBuf,
        timeout: Option<Duration>,
        is_outside: bool,
    },
    /// The sandbox answers this itself.
    Explain {
        error_lines: Vec<String>,
        #[serde(with = "path_bytes")]
        directory: PathBuf,
    },
    /// From `askup diff`, `merge` or `worktrees`, with its arguments: run it on the host, with the agent's authority.
    RunWorktreeCommand { arguments: Vec<String> },
    /// Hand the connection over to the service that starts children.
    Spawn,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// The command ran on the host and exited with this status.
    Exited(i32),
    /// The caller goes on inside the sandbox.
    Proceed {
        edited_line: Option<String>,
        message: Option<String>,
    },
    /// The fetch of a `git pull` ran on the host. The caller runs the rest inside.
    Fetched,
    Denied(String),
    Failed(String),
    Explanation(String),
}

/// The sender of a request.
pub struct Caller {
    pub socket: UnixStream,
    /// Its standard input, output and error.
    pub streams: Vec<OwnedFd>,
}

impl Caller {
    /// Sends `reply`, and closes the caller's streams here so that their readers can see the end.
    pub async fn send_reply(&mut self, reply: &Reply) -> io::Result<()> {
        self.streams.clear();
        channel::send_async(&mut self.socket, reply).await
    }

    /// Waits until the calling process has exited, even if it executes another program first.
    pub async fn wait_for_exit(&self) {
        let id = self.socket.peer_cred().ok().and_then(|peer| Pid::from_raw(peer.pid()?));
        let process = id.and_then(|id| rustix::process::pidfd_open(id, PidfdFlags::empty()).ok());
        if let Some(Ok(process)) = process.map(system::register_descriptor) {
            drop(process.readable().await);
        }
    }

    pub async fn wait_for_disconnect(&mut self) {
        while self.socket.read_u8().await.is_ok() {}
    }
}

/// Makes the decisions for a sandbox. Its futures run on the task that polls [`crate::Sandbox::serve`].
#[expect(async_fn_in_trait, reason = "the futures need not be Send")]
pub trait SandboxHost {
    /// Decides on connections to `destination`. `is_private` is true once it is known to have a private address.
    async fn authorize_connection(&self, destination: &Destination, is_private: bool) -> Authorization;

    /// Is called once for each destination that the proxy refuses without authorization: a port of `localhost`, or a host
    /// of the vendor's telemetry.
    async fn log_refused_connection(&self, destination: &Destination);

    /// Replies to any request but [`Request::Explain`].
    async fn handle_request(&self, request: Request, caller: Caller);

    /// Is called once for each distinct refusal.
    fn record_refusal(&self, refusal: &Refusal);
}
