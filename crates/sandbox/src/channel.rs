//! Messages with file descriptors over a Unix stream socket: a 32-bit length, then bincode.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};

/// The kernel's limit for one message.
const MAX_DESCRIPTORS: usize = 253;
const MAX_MESSAGE_BYTES: usize = 16 << 20;

pub fn encode_body(message: &impl Serialize) -> io::Result<Vec<u8>> {
    bincode::serde::encode_to_vec(message, bincode::config::standard()).map_err(io::Error::other)
}

fn encode_message(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = encode_body(message)?;
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    Ok([&length.to_le_bytes()[..], &body].concat())
}

pub fn decode_message<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    let config = bincode::config::standard().with_limit::<{ 8 * MAX_MESSAGE_BYTES }>();
    Ok(bincode::serde::decode_from_slice(body, config).map_err(io::Error::other)?.0)
}

/// Returns the length of the next message and its descriptors.
fn receive_header(socket: BorrowedFd) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let (mut control, mut header) = (RecvAncillaryBuffer::new(&mut space), [0; 4]);
    let buffers = &mut [IoSliceMut::new(&mut header)];
    let received =
        rustix::io::retry_on_intr(|| rustix::net::recvmsg(socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    let descriptors = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    match u32::from_le_bytes(header) as usize {
        _ if received.bytes < header.len() => Err(io::ErrorKind::UnexpectedEof.into()),
        length @ ..=MAX_MESSAGE_BYTES => Ok((length, descriptors)),
        length => Err(io::Error::other(format!("a message of {length} bytes exceeds {MAX_MESSAGE_BYTES} bytes"))),
    }
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let frame = encode_message(message)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other(format!("a message has more than {MAX_DESCRIPTORS} descriptors")));
    }
    let sent = rustix::net::sendmsg(socket, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)?;
    socket.write_all(&frame[sent..])
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let (length, descriptors) = receive_header(socket.as_fd())?;
    let mut body = vec![0; length];
    socket.read_exact(&mut body)?;
    Ok((decode_message(&body)?, descriptors))
}

pub async fn send_async(socket: &mut tokio::net::UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&encode_message(message)?).await
}

pub async fn receive_async<T: DeserializeOwned>(socket: &mut tokio::net::UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let (length, descriptors) = socket.async_io(Interest::READABLE, || receive_header(socket.as_fd())).await?;
    let mut body = vec![0; length];
    socket.read_exact(&mut body).await?;
    Ok((decode_message(&body)?, descriptors))
}

/// Serializes a path as bytes, because serde's own form rejects paths that are not UTF-8.
pub mod path_bytes {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}
