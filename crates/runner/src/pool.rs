//! The launcher's handle to a fork server, and the messages between the two.

use std::process::Stdio;

use askup_protocol::{AgentId, frame};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::error::{Error, IoContext, Result};
use crate::{Host, RunnerSpec};

/// The hidden subcommand that calls [`crate::run_fork_server`].
pub const FORK_SERVER_COMMAND: &str = "runner";

/// All runners of a pool write to one pipe, where only writes of up to `PIPE_BUF` bytes are atomic.
pub(crate) const MAX_CHUNK_BYTES: usize = 4000;

#[derive(Debug, Serialize, Deserialize)]
pub enum PoolCommand {
    Start(Box<RunnerSpec>),
    /// Asks every runner to stop its agent.
    Stop,
    /// Kills all runners and agents immediately.
    Kill,
}

/// One of an agent's output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Encoded, a message must fit in `PIPE_BUF` bytes.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunnerMessage {
    pub agent: AgentId,
    pub event: RunnerEvent,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RunnerEvent {
    /// A spawned agent has started or is waiting for a slot, and no longer depends on its spawner.
    Launched,
    Output(Stream, Vec<u8>),
    TimedOut,
    /// The runner could not supervise the agent, for this reason.
    Failed(String),
    /// The runner and its descendants have exited. `error` is set if it did not report the agent's end to the leader.
    Exited {
        error: Option<String>,
    },
}

/// A fork server and its runners. Dropping the pool leaves them running.
pub struct RunnerPool {
    commands: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    messages: FramedRead<Box<dyn AsyncRead + Send + Sync + Unpin>, LengthDelimitedCodec>,
}

impl RunnerPool {
    pub fn start(host: &Host) -> Result<Self> {
        askup_os::subreaper::check_kernel_support()
            .with_action("supervise agents without /proc/thread-self/children")?;
        let mut command = host.build_command(FORK_SERVER_COMMAND);
        command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        askup_os::spawn::close_inherited_descriptors(command.as_std_mut());
        let mut server = command.spawn().with_path("run", host.program())?;
        match (server.stdin.take(), server.stdout.take()) {
            (Some(commands), Some(stdout)) => {
                Ok(Self { commands: Box::new(commands), messages: FramedRead::new(Box::new(stdout), frame::codec()) })
            }
            _ => Err(Error::Invalid("the fork server has no pipes".into())),
        }
    }

    /// Returns a pool whose fork server is, or is represented by, the peer of `socket`.
    pub fn from_socket(socket: UnixStream) -> Self {
        let (reader, writer) = socket.into_split();
        Self { commands: Box::new(writer), messages: FramedRead::new(Box::new(reader), frame::codec()) }
    }

    /// The fork server never blocks, so this completes as soon as that process is scheduled.
    pub async fn send_command(&mut self, command: &PoolCommand) -> Result<()> {
        let mut bytes = Vec::new();
        frame::encode(command, &mut bytes).map_err(askup_client::Error::from)?;
        self.commands.write_all(&bytes).await.with_action("write to the fork server")
    }

    /// Returns the next message, or `None` once the fork server and all its runners have exited. It is cancel safe.
    pub async fn next_message(&mut self) -> Option<RunnerMessage> {
        frame::decode(&self.messages.next().await?.ok()?).ok()
    }
}
