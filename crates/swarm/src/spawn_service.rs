//! Starts and resumes the children of a sandboxed agent, on the host.
//!
//! Inside a sandbox there is no vendor key, network or state directory to start a child with. So the agent's runner
//! hands each connection to a new `askup spawn-service` process. That process is below the runner, so the leader gives it
//! the agent's authority and no more, and it checks the request as it would any agent's.

use std::io;
use std::os::fd::AsFd;

use askup_client::Worker;
use askup_protocol::{AgentId, AgentSpec, Decision, frame, limits};
use askup_runner::{PoolCommand, RunnerEvent, RunnerMessage, RunnerPool};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::error::{Error, IoContext, Result};
use crate::{Host, Options, Sent, Spawned};

#[derive(Serialize, Deserialize)]
enum Request {
    Spawn(Box<(AgentSpec, Options)>),
    Send { to: String, text: String },
}

#[derive(Serialize, Deserialize)]
enum Reply {
    /// The connection continues as that of a [`RunnerPool`].
    Spawned(AgentId),
    Sent(Sent),
    Denied(Box<Decision>),
    Failed(String),
}

pub(crate) async fn request_spawn(spec: AgentSpec, options: Options) -> Result<(AgentId, RunnerPool)> {
    match exchange(&Request::Spawn(Box::new((spec, options)))).await? {
        (Reply::Spawned(id), socket) => Ok((id, RunnerPool::from_socket(socket))),
        _ => Err(askup_client::Error::Unexpected.into()),
    }
}

pub(crate) async fn request_send(to: &str, text: &str) -> Result<Sent> {
    match exchange(&Request::Send { to: to.into(), text: text.into() }).await? {
        (Reply::Sent(sent), _) => Ok(sent),
        _ => Err(askup_client::Error::Unexpected.into()),
    }
}

async fn exchange(request: &Request) -> Result<(Reply, UnixStream)> {
    let exchange = async {
        let mut socket = register_socket(askup_runner::sandbox::connect_spawn_service()?)?;
        write_frame(&mut socket, request).await?;
        io::Result::Ok((read_frame(&mut socket).await?, socket))
    };
    match exchange.await.with_action("reach the agent's runner")? {
        (Reply::Denied(decision), _) => Err(askup_client::Error::SpawnDenied(decision).into()),
        (Reply::Failed(message), _) => Err(Error::Invalid(message)),
        result => Ok(result),
    }
}

/// Serves the one request on standard input, which must be a socket.
pub async fn run_spawn_service(host: &Host) -> Result<()> {
    let socket = io::stdin().as_fd().try_clone_to_owned().and_then(|socket| register_socket(socket.into()));
    let (mut reader, mut writer) = socket.with_action("use standard input as a socket")?.into_split();
    let request = read_frame(&mut reader).await.with_action("read the request")?;
    let result = tokio::select! {
        result = execute_request(host, request) => result,
        // The caller has gone, which withdraws a request that is still pending.
        _ = reader.read_u8() => return Ok(()),
    };
    let (reply, child) = result.unwrap_or_else(|error| match error {
        Error::Client(askup_client::Error::SpawnDenied(decision)) => (Reply::Denied(decision), None),
        error => (Reply::Failed(error.to_string()), None),
    });
    write_frame(&mut writer, &reply).await.with_action("write the reply")?;
    if let Some(child) = child {
        // A caller that does not wait for its child closes the connection.
        drop(forward_events(child, reader, writer).await);
    }
    Ok(())
}

async fn execute_request(host: &Host, request: Request) -> Result<(Reply, Option<Spawned>)> {
    let worker = Worker::builder().state_dir(host.state_dir().clone()).connect().await?;
    if !worker.status().await?.caller.is_some_and(|agent| agent.sandbox) {
        return Err(Error::Invalid("the spawn service is only for a sandboxed agent".into()));
    }
    Ok(match request {
        Request::Spawn(arguments) => {
            let (spec, options) = *arguments;
            let child = crate::spawn(host, &worker, spec, options).await?;
            (Reply::Spawned(child.id()), Some(child))
        }
        Request::Send { to, text } => (Reply::Sent(crate::send_message(host, &worker, &to, &text, false).await?), None),
    })
}

/// Acts as the fork server of the caller's [`RunnerPool`]. It treats any command as [`PoolCommand::Stop`].
async fn forward_events(
    mut child: Spawned,
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let agent = child.id();
    if !child.failed_to_start() {
        write_frame(&mut writer, &RunnerMessage { agent, event: RunnerEvent::Launched }).await?;
    }
    let mut command_bytes = [0; size_of::<PoolCommand>()];
    loop {
        tokio::select! {
            event = child.next_event() => match event {
                Some(event) => write_frame(&mut writer, &RunnerMessage { agent, event }).await?,
                None => return write_frame(&mut writer, &RunnerMessage { agent, event: RunnerEvent::Exited { error: None } }).await,
            },
            length = reader.read(&mut command_bytes) => match length? {
                0 => return Ok(()),
                _ => child.stop().await.map_err(io::Error::other)?,
            },
        }
    }
}

fn register_socket(socket: std::os::unix::net::UnixStream) -> io::Result<UnixStream> {
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

async fn write_frame(writer: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let mut bytes = Vec::new();
    frame::encode(message, &mut bytes).map_err(io::Error::other)?;
    writer.write_all(&bytes).await
}

/// Reads no byte past the frame, so that another reader can take over.
async fn read_frame<T: DeserializeOwned>(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let length = u64::from(reader.read_u32_le().await?).min(limits::FRAME_BYTES as u64);
    let mut body = Vec::new();
    reader.take(length).read_to_end(&mut body).await?;
    frame::decode(&body).map_err(io::Error::other)
}
