//! Valkey Streams with `appendfsync always`, on a Unix socket, with no snapshots, rewrites or consumer groups.
//!
//! The client is a bare socket, so that no library's cost is put down to Valkey. Both sides pipeline their `XADD`s with
//! the blocking `XREAD` that follows.

use std::io::Write;
use std::process::Command;
use std::rc::Rc;

use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::Receiver;

use crate::common::{Process, World, eventually};
use crate::trial::Client;

pub const ANSWER: &[u8] = br#"{"behavior":"allow","by":"person"}"#;

pub fn start(mut server: Command, world: &World) -> (Process, String) {
    let socket = world.root().join("valkey.sock").display().to_string();
    server.args(["--port", "0", "--unixsocket", &socket, "--save", "", "--auto-aof-rewrite-percentage", "0"]);
    let server = Process::start(server.args(["--appendonly", "yes", "--appendfsync", "always"]));
    eventually("Valkey", || server.stdout().contains("Ready to accept").then_some(()));
    (server, socket)
}

struct Connection {
    /// As with askup's own client, the runtime watches it only for reading, which saves wake-ups.
    socket: BufReader<Receiver>,
    queued: Vec<u8>,
    line: Vec<u8>,
    /// The strings of the last reply, end to end, and where each one starts.
    strings: Vec<u8>,
    starts: Vec<usize>,
}

impl Connection {
    async fn open(address: &str) -> Self {
        let socket = UnixStream::connect(address).await.and_then(UnixStream::into_std).unwrap();
        let socket = BufReader::with_capacity(64 << 10, Receiver::from_owned_fd_unchecked(socket.into()).unwrap());
        let (queued, line, strings, starts) = Default::default();
        Self { socket, queued, line, strings, starts }
    }

    fn queue(queued: &mut Vec<u8>, words: &[&[u8]]) {
        write!(queued, "*{}\r\n", words.len()).unwrap();
        for word in words {
            write!(queued, "${}\r\n", word.len()).unwrap();
            queued.extend_from_slice(word);
            queued.extend_from_slice(b"\r\n");
        }
    }

    /// Sends what is queued, and reads this many replies, keeping the strings of the last.
    async fn exchange(&mut self, replies: usize) {
        assert_eq!(rustix::io::write(self.socket.get_ref(), &self.queued), Ok(self.queued.len()));
        self.queued.clear();
        for _ in 0..replies {
            self.strings.clear();
            self.starts.clear();
            let mut values = 1;
            while values > 0 {
                self.line.clear();
                self.socket.read_until(b'\n', &mut self.line).await.unwrap();
                let line = str::from_utf8(&self.line).unwrap();
                let count: usize = line[1..].trim_end().parse().map_err(|_| line).unwrap();
                values -= 1;
                if line.starts_with('*') {
                    values += count;
                } else {
                    let start = self.strings.len();
                    self.starts.push(start);
                    self.strings.resize(start + count + 2, 0);
                    self.socket.read_exact(&mut self.strings[start..]).await.unwrap();
                }
            }
            self.starts.push(self.strings.len());
        }
    }
}

fn string<'a>(strings: &'a [u8], starts: &[usize], place: usize) -> &'a [u8] {
    &strings[starts[place]..starts[place + 1] - 2]
}

pub async fn decide(address: &str, ready: impl FnOnce()) {
    let (mut connection, mut last, mut answers) = (Connection::open(address).await, b"0-0".to_vec(), 0);
    ready();
    loop {
        Connection::queue(&mut connection.queued, &[b"XREAD", b"BLOCK", b"0", b"STREAMS", b"requests", &last]);
        connection.exchange(answers + 1).await;
        // After the stream's name, each entry is its id, then `worker id` and `call json`.
        let Connection { queued, strings, starts, .. } = &mut connection;
        answers = (starts.len() - 2) / 5;
        for entry in 0..answers {
            let [id, worker, request] = [1, 2, 3].map(|field| string(strings, starts, entry * 5 + field));
            Connection::queue(queued, &[b"XADD", worker, request, b"answer", ANSWER]);
            id.clone_into(&mut last);
        }
    }
}

pub struct Worker {
    connection: Connection,
    /// The stream of its answers, in which each has the id of its request.
    name: String,
    sent: u64,
    calls: Rc<[Bytes]>,
    forwarded: bool,
}

impl Worker {
    pub async fn connect(address: &str, number: usize, calls: Rc<[Bytes]>, forwarded: bool) -> Self {
        Self {
            connection: Connection::open(address).await,
            name: format!("worker-{number}"),
            sent: 0,
            calls,
            forwarded,
        }
    }
}

impl Client for Worker {
    async fn round_trip(&mut self, call: usize) {
        let [last, id] = [self.sent, self.sent + 1].map(|number| format!("{number}-0"));
        let (connection, name) = (&mut self.connection, self.name.as_bytes());
        self.sent += 1;
        Connection::queue(
            &mut connection.queued,
            &[b"XADD", b"requests", b"*", name, id.as_bytes(), b"call", &self.calls[call]],
        );
        if self.forwarded {
            Connection::queue(&mut connection.queued, &[b"XREAD", b"BLOCK", b"0", b"STREAMS", name, last.as_bytes()]);
        }
        connection.exchange(1 + usize::from(self.forwarded)).await;
        assert!(!self.forwarded || string(&connection.strings, &connection.starts, 1) == id.as_bytes());
    }
}
