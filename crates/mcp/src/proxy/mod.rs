//! Relays lines between a client and a server, and holds each tool call back until the leader has decided it.

mod name;
mod screen;
mod server_process;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::time::Duration;

use askup_agents::rpc::{self, LINE_BYTES};
use askup_client::{Ask, Builder, Decider, Decision, Error, LeaseGuard, StateDir};
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{Notify, mpsc};
use tokio_util::bytes::Bytes;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};

pub use self::name::{BadName, ServerName};
use self::screen::{Line, Message, ToolCall, get_response_id, screen};
pub use self::server_process::ServerProcess;
use crate::batches::{BatchId, Batches};
use crate::calls::{Calls, Step};
use crate::leader::Leader;
use crate::wire;

/// Lines that may wait for a side that is not reading. Beyond that, the other side has to wait.
const QUEUED_LINES: usize = 64;
/// How long the server may be silent with its output open, once its input is closed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the leader may take over its last verdicts, once the client has ended its input.
const LAST_VERDICTS: Duration = Duration::from_secs(10);

/// The gate in front of one server.
pub struct Proxy {
    server: ServerName,
    leader: Leader,
    timeout: Option<Duration>,
}

type Judged = (ToolCall, Result<(Decision, Option<LeaseGuard>), Error>);
/// The `[concurrency]` slots of the calls that the server has not answered, by the JSON text of their ids.
type Leases = RefCell<HashMap<String, LeaseGuard>>;

impl Proxy {
    /// `asker` says who is asking. A call that nobody has decided within `timeout` is denied.
    pub fn new(server: ServerName, asker: Builder, state_dir: StateDir, timeout: Option<Duration>) -> Self {
        Self { server, leader: Leader::new(asker, state_dir), timeout }
    }

    /// Runs until the server's output ends, or stays silent after its input has ended. `notice` hears of each message that was refused unread.
    ///
    /// When the client's input ends, calls that wait for an answer are withdrawn, and the server's input is closed.
    pub async fn run(
        &self,
        client: (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
        server: (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
        notice: impl Fn(&str),
    ) -> io::Result<()> {
        let ((to_client, for_client), (to_server, for_server)) =
            (mpsc::channel(QUEUED_LINES), mpsc::channel(QUEUED_LINES));
        let batches = &RefCell::<Batches>::default();
        let leases = &Leases::default();
        let calls = Calls::new("Waiting for permission; `askup inbox` shows the request.");
        let gate =
            Gate { proxy: self, calls, batches, leases, to_client: to_client.clone(), to_server, notice: &notice };
        let server_activity = &Notify::new();
        let upstream = async {
            // A server that has closed its input may still have much to say.
            let feed = async { write_lines(for_server, server.1).await.or(Ok(())) };
            tokio::try_join!(gate.run(lines(client.0, "client")), feed)?;
            while tokio::time::timeout(CLOSE_TIMEOUT, server_activity.notified()).await.is_ok() {}
            Ok(())
        };
        let downstream = async move {
            let mut lines = lines(server.0, "server");
            while let Some(line) = lines.try_next().await? {
                server_activity.notify_one();
                let id = (!batches.borrow().is_empty() || !leases.borrow().is_empty())
                    .then(|| get_response_id(&line))
                    .flatten();
                drop(id.as_ref().and_then(|id| leases.borrow_mut().remove(&id.to_string())));
                let line = batches.borrow_mut().route_response(&id.unwrap_or_default(), line);
                send_line(&to_client, line).await;
            }
            let incomplete = batches.borrow_mut().drain();
            for line in incomplete {
                send_line(&to_client, Some(line)).await;
            }
            Ok(())
        };
        let relay = async {
            tokio::select! {
                biased;
                ended = downstream => ended,
                failed = upstream => failed,
            }
        };
        tokio::try_join!(relay, write_lines(for_client, client.1)).map(drop)
    }

    async fn judge(&self, call: ToolCall) -> Judged {
        let decision = async {
            let worker = self.leader.worker().await?;
            let ask = Ask::new(worker.tool(format!("mcp__{}__{}", self.server, call.tool), call.input.clone()));
            let decision = worker.ask(self.timeout.into_iter().fold(ask, Ask::timeout)).await?;
            let lease = worker.guard_lease(&decision);
            Ok((decision, lease))
        };
        let decision = decision.await;
        (call, decision)
    }
}

/// The way from the client to the server.
struct Gate<'a> {
    proxy: &'a Proxy,
    calls: Calls<'a, Judged>,
    batches: &'a RefCell<Batches>,
    leases: &'a Leases,
    to_client: mpsc::Sender<Bytes>,
    to_server: mpsc::Sender<Bytes>,
    notice: &'a dyn Fn(&str),
}

impl Gate<'_> {
    async fn run(mut self, mut lines: impl Stream<Item = io::Result<Bytes>> + Unpin) -> io::Result<()> {
        loop {
            tokio::select! {
                // A cancellation that has arrived goes before an approval that has.
                biased;
                line = lines.next() => match line.transpose()? {
                    Some(line) => self.take(&line).await,
                    None => break,
                },
                step = self.calls.next() => self.advance(step).await,
            }
        }
        self.finish().await;
        Ok(())
    }

    /// Completes the calls that the policy settles by itself, as a client that pipes its messages in expects.
    async fn finish(&mut self) {
        let leader = &self.proxy.leader;
        // The leader replies in order, so this comes after each of its immediate verdicts.
        let mut all_heard = pin!(tokio::time::timeout(LAST_VERDICTS, async { leader.worker().await?.status().await }));
        while !self.calls.is_empty() {
            tokio::select! {
                biased;
                step = self.calls.next() => match step {
                    Step::Finished((_, Ok((late, _)))) if late.by != Decider::Policy && late.is_allow() => {}
                    step => self.advance(step).await,
                },
                _ = &mut all_heard => break,
            }
        }
    }

    async fn take(&mut self, line: &Bytes) {
        let messages = match screen(line) {
            Line::Single(message) => return self.handle_message(line, message, None).await,
            Line::Batch(messages) => messages,
        };
        let request_ids = Vec::from_iter(messages.iter().filter_map(Message::get_request_id));
        let batch = self.batches.borrow_mut().open(request_ids.iter().filter(|id| !self.calls.is_open(id)));
        for message in messages {
            self.handle_message(line, message, Some(batch)).await;
        }
        let responses = self.batches.borrow_mut().release(batch);
        send_line(&self.to_client, responses).await;
    }

    async fn handle_message(&mut self, line: &Bytes, message: Message<'_>, batch: Option<BatchId>) {
        match message {
            Message::Other(text) => self.forward(line.slice_ref(text.as_bytes())).await,
            Message::Cancel { id, text } => {
                self.leases.borrow_mut().remove(&id.to_string());
                if !self.calls.cancel(&id) {
                    self.forward(line.slice_ref(text.as_bytes())).await;
                }
                let responses = self.batches.borrow_mut().cancel_request(&id);
                send_line(&self.to_client, responses).await;
            }
            Message::Call(call) if self.calls.is_open(&call.id) => {
                let error =
                    self.build_refusal(&call.id, wire::INVALID_REQUEST, "a call with the same id is still waiting");
                self.send_unrouted(&error, batch).await;
            }
            Message::Call(call) => {
                let (id, meta) = (call.id.clone(), call.meta.clone());
                self.calls.start(&id, &meta, self.proxy.judge(call));
            }
            Message::Refused { id, code, why } => {
                let error = self.build_refusal(id.as_ref().unwrap_or(&Value::Null), code, &why);
                match id {
                    Some(Value::Null) => self.send_unrouted(&error, batch).await,
                    Some(_) => self.reply(&error).await,
                    None => {}
                }
            }
        }
    }

    async fn advance(&self, step: Step<Judged>) {
        match step {
            Step::Progress(notifications) => {
                for notification in notifications {
                    self.reply(&notification).await;
                }
            }
            Step::Finished((call, Ok((decision, lease)))) if decision.is_allow() => {
                let id = call.id.clone();
                match call.into_line(decision.updated_input.as_ref()) {
                    Ok(line) => {
                        // A call with no id gets no response, so it cannot keep its slot.
                        self.leases
                            .borrow_mut()
                            .extend(lease.filter(|_| !id.is_null()).map(|lease| (id.to_string(), lease)));
                        self.forward(line.into()).await;
                    }
                    Err(error) => {
                        self.reply(&self.build_refusal(&id, rpc::INVALID_PARAMS, &format!("its edit: {error}"))).await
                    }
                }
            }
            Step::Finished((call, Ok((decision, _)))) => {
                self.fail(&call, format!("[askup] This call was denied: {}", decision.explanation())).await;
            }
            Step::Finished((call, Err(error))) => {
                self.fail(&call, format!("[askup] This call did not run, since it could not be judged: {error}")).await;
            }
        }
    }

    async fn fail(&self, call: &ToolCall, why: String) {
        match &call.id {
            Value::Null => (self.notice)(&why),
            id if call.wants_task => self.reply(&rpc::error(id, wire::INVALID_REQUEST, &why)).await,
            id => self.reply(&wire::response(id, &call.meta, wire::tool_result(Err(why)))).await,
        }
    }

    /// Reports a message that is not passed on, and returns the error response for it.
    fn build_refusal(&self, id: &Value, code: i64, cause: &str) -> Value {
        let message = format!("a message was not passed to the server: {}", askup_text::excerpt(cause, 300));
        (self.notice)(&message);
        rpc::error(id, code, &format!("[askup] {message}"))
    }

    /// Sends an error whose id is null or belongs to another request.
    async fn send_unrouted(&self, error: &Value, batch: Option<BatchId>) {
        match batch {
            Some(batch) => self.batches.borrow_mut().add_response(batch, error.to_string().into()),
            None => send_line(&self.to_client, Some(error.to_string().into())).await,
        }
    }

    async fn forward(&self, line: Bytes) {
        drop(self.to_server.send(line).await);
    }

    async fn reply(&self, message: &Value) {
        let line = self.batches.borrow_mut().route_response(&message["id"], message.to_string().into());
        send_line(&self.to_client, line).await;
    }
}

async fn send_line(sender: &mpsc::Sender<Bytes>, line: Option<Bytes>) {
    if let Some(line) = line {
        drop(sender.send(line).await);
    }
}

fn lines(reader: impl AsyncRead + Unpin, side: &'static str) -> impl Stream<Item = io::Result<Bytes>> + Unpin {
    let codec = AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), LINE_BYTES);
    FramedRead::with_capacity(reader, codec, 64 << 10).map_err(move |error| match error {
        AnyDelimiterCodecError::Io(error) => error,
        AnyDelimiterCodecError::MaxChunkLengthExceeded => {
            io::Error::other(format!("the {side} sent a line longer than {} MiB", LINE_BYTES >> 20))
        }
    })
}

async fn write_lines(mut lines: mpsc::Receiver<Bytes>, writer: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut writer = BufWriter::new(writer);
    while let Some(line) = lines.recv().await {
        writer.write_all(&askup_text::replace_lone_surrogates(&line)).await?;
        writer.write_u8(b'\n').await?;
        if lines.is_empty() {
            writer.flush().await?;
        }
    }
    Ok(())
}
