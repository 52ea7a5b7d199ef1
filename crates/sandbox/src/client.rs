//! The client of the command server, for processes inside a sandbox.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::error::IoContext;
use crate::{Reply, Request, channel, paths};

/// Returns whether this process is inside one of askup's sandboxes.
pub fn is_confined() -> bool {
    Path::new(paths::SERVER_SOCKET).exists()
}

/// Sends `request` with this process's standard streams. Closing the socket cancels the request.
pub fn send_request(request: &Request) -> io::Result<(Reply, UnixStream)> {
    let exchange = || -> io::Result<(Reply, UnixStream)> {
        let socket = UnixStream::connect(paths::SERVER_SOCKET)?;
        channel::send(&socket, request, &[rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()])?;
        Ok((channel::receive(&socket)?.0, socket))
    };
    exchange().context("reach the agent's runner")
}

/// Returns a connection to the service of the agent's runner that starts children.
pub fn connect_spawn_service() -> io::Result<UnixStream> {
    match send_request(&Request::Spawn)? {
        (Reply::Failed(message), _) => Err(io::Error::other(message)),
        (_, socket) => Ok(socket),
    }
}

/// Returns text for the model on what the sandbox has refused, given the error lines of a command.
pub(crate) fn explain_failure(error_lines: Vec<String>) -> io::Result<String> {
    match send_request(&Request::Explain { error_lines, directory: std::env::current_dir()? })?.0 {
        Reply::Explanation(text) => Ok(text),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
