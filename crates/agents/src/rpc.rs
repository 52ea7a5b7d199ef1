//! A small JSON-RPC peer, one message a line, as Codex, ACP and MCP use it.
//!
//! [`Pipe`] moves lines. [`Peer`] numbers requests and matches responses to them, and does no I/O.

use std::collections::HashMap;
use std::io;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};

use crate::json::Json;
pub use crate::json::parse;

/// Bytes in one line. A message can hold a tool's largest input twice.
pub const LINE_BYTES: usize = 64 << 20;

pub const INVALID_PARAMS: i64 = -32602;
pub const METHOD_NOT_FOUND: i64 = -32601;

#[derive(Debug, thiserror::Error)]
pub enum PipeError {
    #[error("a line is longer than {} MiB", LINE_BYTES >> 20)]
    TooLong,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Lines in both directions. Sending only queues, and [`Pipe::next`] writes while it waits to read, so two peers that
/// both have much to say cannot block each other.
pub struct Pipe<R, W> {
    reader: FramedRead<R, AnyDelimiterCodec>,
    writer: W,
    unwritten: BytesMut,
    unflushed: bool,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Pipe<R, W> {
    pub fn new(reader: R, writer: W) -> Self {
        let codec = AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), LINE_BYTES);
        Self { reader: FramedRead::new(reader, codec), writer, unwritten: BytesMut::new(), unflushed: false }
    }

    pub fn send(&mut self, message: &Value) {
        self.send_line(message.to_string().as_bytes());
    }

    /// Queues a line as it is. It must hold no line break.
    pub fn send_line(&mut self, line: &[u8]) {
        self.unwritten.put_slice(line);
        self.unwritten.put_u8(b'\n');
        self.unflushed = true;
    }

    /// The next line without its line break, or `None` at the end. It is safe to use in `select!`.
    ///
    /// What is sent to a peer that has closed its input is dropped: its last words and its end are still to be read.
    pub async fn next(&mut self) -> Result<Option<Bytes>, PipeError> {
        loop {
            tokio::select! {
                biased;
                _ = write_all(&mut self.writer, &mut self.unwritten), if self.unflushed => {
                    self.unwritten.clear();
                    self.unflushed = false;
                }
                line = self.reader.next() => return line.transpose().map_err(|error| match error {
                    AnyDelimiterCodecError::MaxChunkLengthExceeded => PipeError::TooLong,
                    AnyDelimiterCodecError::Io(error) => error.into(),
                }),
            }
        }
    }

    /// Writes all that is queued.
    pub async fn flush(&mut self) -> io::Result<()> {
        write_all(&mut self.writer, &mut self.unwritten).await
    }
}

async fn write_all(writer: &mut (impl AsyncWrite + Unpin), bytes: &mut impl Buf) -> io::Result<()> {
    writer.write_all_buf(bytes).await?;
    writer.flush().await
}

/// The error in a response.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: i64,
    pub message: String,
    pub data: Value,
}

/// A message from the other side. `T` is what this side attached to its request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Incoming<T> {
    Request { id: Value, method: String, params: Value },
    Notification { method: String, params: Value },
    Response { to: T, result: Result<Value, Failure> },
}

#[derive(Debug, thiserror::Error)]
#[error("a message is neither a JSON-RPC request, a notification, nor the response to an open request")]
pub struct NotRpc;

/// This side's open requests.
#[derive(Debug)]
pub struct Peer<T> {
    last_id: u64,
    open: HashMap<u64, T>,
}

impl<T> Default for Peer<T> {
    fn default() -> Self {
        Self { last_id: 0, open: HashMap::new() }
    }
}

impl<T> Peer<T> {
    /// A request to send. `tag` comes back with its response.
    pub fn request(&mut self, method: &str, params: Value, tag: T) -> Value {
        self.last_id += 1;
        self.open.insert(self.last_id, tag);
        json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params })
    }

    /// What was attached to each request that has no response yet.
    pub fn open(&self) -> impl Iterator<Item = &T> {
        self.open.values()
    }

    pub fn receive(&mut self, mut message: Value) -> Result<Incoming<T>, NotRpc> {
        let (id, params) = (message.take_key("id"), message.take_key("params"));
        match message.take_key("method") {
            Value::String(method) if id.is_null() => Ok(Incoming::Notification { method, params }),
            Value::String(method) => Ok(Incoming::Request { id, method, params }),
            _ => {
                let to = id.as_u64().and_then(|id| self.open.remove(&id)).ok_or(NotRpc)?;
                let result = match message.take_key("error") {
                    Value::Null => Ok(message.take_key("result")),
                    mut error => Err(Failure {
                        code: error["code"].as_i64().unwrap_or_default(),
                        message: error["message"].as_str().unwrap_or("an error with no message").into(),
                        data: error.take_key("data"),
                    }),
                };
                Ok(Incoming::Response { to, result })
            }
        }
    }
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": method, "params": params })
}

pub fn response(id: &Value, result: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "result": result })
}

pub fn error(id: &Value, code: i64, message: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_finds_its_request_once() {
        let mut peer = Peer::default();
        let (first, second) = (peer.request("a", json!({}), 'a'), peer.request("b", json!({}), 'b'));
        let failure = Failure { code: 7, message: "no".into(), data: Value::Null };
        let failed = peer.receive(error(&second["id"], 7, "no")).unwrap();
        assert_eq!(failed, Incoming::Response { to: 'b', result: Err(failure) });
        let answer = response(&first["id"], json!(1));
        assert_eq!(peer.receive(answer.clone()).unwrap(), Incoming::Response { to: 'a', result: Ok(json!(1)) });
        assert!(peer.receive(answer).is_err());
    }

    #[tokio::test]
    async fn two_peers_that_both_write_much_do_not_block() {
        let (near, far) = tokio::io::duplex(64);
        let talk = async |stream| {
            let (reader, writer) = tokio::io::split(stream);
            let mut pipe = Pipe::new(reader, writer);
            pipe.send(&json!("x".repeat(10_000)));
            let line = pipe.next().await.unwrap().unwrap();
            pipe.flush().await.unwrap();
            line.len()
        };
        assert_eq!(tokio::join!(talk(near), talk(far)), (10_002, 10_002));
    }
}
