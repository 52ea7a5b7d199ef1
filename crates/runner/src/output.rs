//! Routes an agent's output to its log, to its launcher, and to the tail that its exit holds.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd};

use askup_protocol::{AgentEvent, AgentId, Launch, OutputStream, StateDir, Timestamp, frame};
use futures_util::future::join_all;
use rustix::io::Errno;
use tokio::net::unix::pipe;
use tokio::sync::Notify;

use crate::error::{IoContext, Result};
use crate::log::{LogReader, LogWriter};
use crate::pool::MAX_CHUNK_BYTES;
use crate::render::render_event_briefly;
use crate::transcript::{Entry, MAX_READ_BYTES, Transcript};
use crate::{RunnerEvent, RunnerMessage, RunnerSpec, Stream};

/// How much of the end of its output an agent's exit holds.
const TAIL_BYTES: usize = 8 << 10;
/// Bounds the final read of a pipe that a surviving process keeps filling.
const MAX_DRAIN_CHUNKS: usize = 1024;

pub(crate) struct Output<'a> {
    agent: AgentId,
    launcher: BorrowedFd<'a>,
    /// A spawner gets the two streams separately and with backpressure, as from a pipe. A scheduler gets them merged,
    /// and never delays the agent.
    is_spawned: bool,
    state: RefCell<State>,
    has_backlog: Notify,
}

struct State {
    log: LogWriter,
    /// Only a vendor's agent has a transcript of events.
    events: Option<LogWriter>,
    tail: VecDeque<u8>,
    /// Encoded messages for which the launcher's pipe had no room.
    unsent_messages: VecDeque<Vec<u8>>,
    /// While a scheduler lags, output is only logged, and is forwarded later from this position.
    unsent_log: Option<LogReader>,
    is_launcher_closed: bool,
}

/// The read end of one of an agent's streams.
struct Source {
    pipe: pipe::Receiver,
    stream: Stream,
}

impl Source {
    /// Also returns the write end.
    fn create(stream: Stream) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        rustix::fs::fcntl_setfl(&reader, rustix::fs::OFlags::NONBLOCK)?;
        Ok((Self { pipe: pipe::Receiver::from_owned_fd_unchecked(reader.into())?, stream }, writer.into()))
    }
}

impl<'a> Output<'a> {
    pub fn new(spec: &RunnerSpec, launcher: BorrowedFd<'a>, state_dir: &StateDir) -> Self {
        let events_path = Transcript::new(state_dir, spec.run, &spec.agent.name).events_path;
        let events = matches!(spec.agent.launch, Launch::Vendor { .. }).then(|| LogWriter::open(events_path));
        let state = State {
            events,
            log: LogWriter::open(state_dir.agent_log(spec.run, &spec.agent.name)),
            tail: VecDeque::new(),
            unsent_messages: VecDeque::new(),
            unsent_log: None,
            is_launcher_closed: false,
        };
        let is_spawned = spec.has_spawner();
        Self { agent: spec.id, launcher, is_spawned, state: state.into(), has_backlog: Notify::new() }
    }

    /// Sends `event` to the launcher, now or when its pipe has room.
    pub fn send_event(&self, event: RunnerEvent) {
        self.state.borrow_mut().enqueue(self.agent, event);
        self.try_flush_or_notify();
    }

    /// Records `bytes` as the agent's output.
    pub fn write(&self, stream: Stream, bytes: &[u8]) {
        if let Some(events) = &mut self.state.borrow_mut().events {
            let stream = if stream == Stream::Stdout { OutputStream::Stdout } else { OutputStream::Stderr };
            append_event(events, AgentEvent::Output { stream, text: String::from_utf8_lossy(bytes).into() });
        }
        self.write_log(stream, bytes);
    }

    /// Records `event` in the transcript, and its brief form as the agent's output.
    pub fn write_event(&self, event: AgentEvent) {
        let text = render_event_briefly(&event);
        if let Some(events) = &mut self.state.borrow_mut().events {
            append_event(events, event);
        }
        self.write_log(Stream::Stdout, text.as_bytes());
    }

    fn write_log(&self, stream: Stream, bytes: &[u8]) {
        let mut state = self.state.borrow_mut();
        if !self.is_spawned && !state.unsent_messages.is_empty() && state.unsent_log.is_none() {
            state.unsent_log = Some(state.log.create_reader());
        }
        state.log.append(bytes);
        state.tail.extend(bytes);
        let excess_length = state.tail.len().saturating_sub(TAIL_BYTES);
        state.tail.drain(..excess_length);
        if state.unsent_log.is_none() {
            for chunk in bytes.chunks(MAX_CHUNK_BYTES) {
                state.enqueue(self.agent, RunnerEvent::Output(stream, chunk.into()));
            }
        }
        drop(state);
        self.try_flush_or_notify();
    }

    /// Records a line from the runner itself.
    pub fn write_notice(&self, text: &str) {
        let is_mid_line = self.state.borrow().tail.back().is_some_and(|byte| *byte != b'\n');
        self.write(Stream::Stderr, format!("{}askup: {text}\n", if is_mid_line { "\n" } else { "" }).as_bytes());
    }

    pub fn get_tail(&self) -> String {
        let mut state = self.state.borrow_mut();
        let tail = state.tail.make_contiguous();
        let continuation_length = tail.iter().take(3).take_while(|byte| **byte & 0xc0 == 0x80).count();
        String::from_utf8_lossy(&tail[continuation_length..]).into_owned()
    }

    /// Calls `run` with the write ends of a standard output and a standard error pipe, and records what they receive.
    pub async fn capture<T>(&self, run: impl AsyncFnOnce(OwnedFd, OwnedFd) -> Result<T>) -> Result<T> {
        let (stdout_source, stdout) = Source::create(Stream::Stdout).with_action("create a pipe")?;
        let mut sources = vec![stdout_source];
        // A shared pipe keeps the two streams in order.
        let stderr = if self.is_spawned {
            let (source, stderr) = Source::create(Stream::Stderr).with_action("create a pipe")?;
            sources.push(source);
            stderr
        } else {
            stdout.try_clone().with_action("create a pipe")?
        };
        let copy_all = async {
            join_all(sources.iter().map(|source| self.copy_stream(source))).await;
            std::future::pending::<Infallible>().await
        };
        let result = tokio::select! {
            biased;
            result = run(stdout, stderr) => result,
            never = copy_all => match never {},
        };
        sources.iter().for_each(|source| self.drain_stream(source));
        result
    }

    /// Sends queued messages whenever the launcher's pipe has room.
    pub async fn flush_continuously(&self) -> ! {
        loop {
            self.has_backlog.notified().await;
            self.flush().await;
        }
    }

    /// Waits until the launcher has received everything or has closed its pipe.
    pub async fn flush(&self) {
        if self.try_flush().is_ok() {
            return;
        }
        // The pipe is registered only while it is full, since each read from it would otherwise wake every runner.
        let Ok(pipe) = self.launcher.try_clone_to_owned().and_then(pipe::Sender::from_owned_fd_unchecked) else {
            return;
        };
        while pipe.writable().await.is_ok() && pipe.try_io(|| self.try_flush()).is_err() {}
    }

    /// Copies `source` until it is closed. It is cancel safe.
    async fn copy_stream(&self, source: &Source) {
        let mut chunk = [0; MAX_CHUNK_BYTES];
        while source.pipe.readable().await.is_ok() {
            match source.pipe.try_read(&mut chunk) {
                Ok(length @ 1..) => self.write(source.stream, &chunk[..length]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => return,
            }
            if self.is_spawned {
                self.flush().await;
            }
            // An agent that floods its pipe must not keep the runner from handling a stop.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Records what remains in a pipe whose writers have exited.
    fn drain_stream(&self, source: &Source) {
        let mut chunk = [0; MAX_CHUNK_BYTES];
        for _ in 0..MAX_DRAIN_CHUNKS {
            match rustix::io::read(&source.pipe, &mut chunk) {
                Ok(length @ 1..) => self.write(source.stream, &chunk[..length]),
                _ => return,
            }
        }
    }

    fn try_flush_or_notify(&self) {
        if self.try_flush().is_err() {
            self.has_backlog.notify_one();
        }
    }

    /// Fails with `WouldBlock` if the launcher's pipe is full.
    fn try_flush(&self) -> io::Result<()> {
        let mut state = self.state.borrow_mut();
        loop {
            if state.unsent_messages.is_empty() {
                state.enqueue_from_log(self.agent);
            }
            let Some(message) = state.unsent_messages.front() else { return Ok(()) };
            match rustix::io::write(self.launcher, message) {
                Ok(_) => drop(state.unsent_messages.pop_front()),
                Err(Errno::AGAIN) => return Err(io::ErrorKind::WouldBlock.into()),
                Err(_) => {
                    (state.unsent_messages, state.unsent_log, state.is_launcher_closed) = (VecDeque::new(), None, true)
                }
            }
        }
    }
}

/// An event that is too long for a reader is replaced with a notice.
fn append_event(events: &mut LogWriter, event: AgentEvent) {
    let Ok(mut line) = serde_json::to_vec(&Entry { at: Some(Timestamp::now()), event }) else { return };
    if line.len() >= MAX_READ_BYTES {
        let text = format!("askup: an event of {} bytes was not recorded\n", line.len());
        return append_event(events, AgentEvent::Output { stream: OutputStream::Stderr, text });
    }
    line.push(b'\n');
    events.append(&line);
}

impl State {
    fn enqueue(&mut self, agent: AgentId, event: RunnerEvent) {
        let mut bytes = Vec::new();
        if !self.is_launcher_closed && frame::encode(&RunnerMessage { agent, event }, &mut bytes).is_ok() {
            self.unsent_messages.push_back(bytes);
        }
    }

    /// Queues the next chunk of `unsent_log`, or clears that field at the log's end.
    fn enqueue_from_log(&mut self, agent: AgentId) {
        let Some(log) = &mut self.unsent_log else { return };
        let mut chunk = [0; MAX_CHUNK_BYTES];
        match log.read(&mut chunk) {
            Ok(length @ 1..) => self.enqueue(agent, RunnerEvent::Output(Stream::Stdout, chunk[..length].into())),
            _ => self.unsent_log = None,
        }
    }
}
