//! One client's connection: the callbacks that wait for replies, and the task that carries frames both ways.

use std::sync::Arc;
use std::time::Duration;

use askup_protocol::{Acting, Code, FromLeader, Op, Reply, Socket, ToLeader, frame};
use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::AbortHandle;

use crate::connect::{Endpoint, Pause};
use crate::{Error, Transcript};

/// Acknowledgements ride along with the next frame, or go by themselves once they fill this many bytes.
const LAZY_BYTES: usize = 2048;

pub(crate) type Callback = Box<dyn FnOnce(Result<FromLeader, Error>) + Send + Sync>;

/// The handle that all clones of a client share. Dropping the last one says goodbye.
pub(crate) struct Link {
    shared: Arc<Shared>,
    driver: AbortHandle,
}

pub(crate) struct Shared {
    pub endpoint: Endpoint,
    waiting: DashMap<u64, Waiting, foldhash::fast::RandomState>,
    outgoing: Mutex<Outgoing>,
    must_write: Notify,
    pub connected: watch::Sender<bool>,
}

struct Waiting {
    /// Kept to be sent again after a reconnection.
    message: ToLeader,
    callback: Callback,
    transcript: Option<Transcript>,
}

#[derive(Default)]
struct Outgoing {
    socket: Option<Arc<Socket>>,
    buffer: Vec<u8>,
    written: usize,
    last_seq: u64,
    /// The latest message has no reply yet, so more may be about to follow it, and share a write.
    is_busy: bool,
    /// Why nothing more can be sent.
    ended: Option<Error>,
}

impl Outgoing {
    fn push(&mut self, message: &ToLeader) -> Result<(), Error> {
        Ok(frame::encode(message, &mut self.buffer)?)
    }

    /// Writes what the socket takes now, and says whether that was everything. A broken socket is left to the reader.
    fn flush(&mut self) -> bool {
        while let Some(socket) = &self.socket
            && self.written < self.buffer.len()
        {
            match socket.send(&self.buffer[self.written..]) {
                Ok(count) => self.written += count,
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return false,
                Err(_) => break,
            }
        }
        self.written = 0;
        self.buffer.clear();
        self.buffer.shrink_to(64 << 10);
        true
    }
}

impl Link {
    pub async fn open(endpoint: Endpoint, patience: Duration) -> Result<Arc<Self>, Error> {
        let stream = endpoint.first_connection(patience).await?;
        let shared = Arc::new(Shared {
            endpoint,
            waiting: DashMap::with_hasher_and_shard_amount(Default::default(), 2),
            outgoing: Mutex::default(),
            must_write: Notify::new(),
            connected: watch::Sender::new(true),
        });
        let socket = shared.adopt(stream)?;
        let driver = tokio::spawn(Arc::clone(&shared).drive(socket)).abort_handle();
        Ok(Arc::new(Self { shared, driver }))
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// Sends a message and waits for its reply. Dropping the future releases it.
    pub async fn exchange(&self, message: impl FnOnce(u64) -> ToLeader) -> Result<FromLeader, Error> {
        let (sender, receiver) = oneshot::channel();
        let _release = self.shared.submit(message, None, Box::new(|reply| drop(sender.send(reply))))?;
        receiver.await.unwrap_or(Err(Error::Closed))
    }

    pub async fn call(&self, acting: Option<Acting>, op: Op) -> Result<Reply, Error> {
        match self.exchange(|seq| ToLeader::Op { seq, acting, op }).await? {
            FromLeader::Replied { reply, .. } => Ok(reply),
            _ => Err(Error::Unexpected),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.driver.abort();
        let mut outgoing = self.shared.outgoing.lock();
        // If the goodbye does not get through, the leader withdraws what is open after its grace period.
        if outgoing.push(&ToLeader::Goodbye).is_ok() {
            outgoing.flush();
        }
        drop(outgoing);
        self.shared.end(&Error::Closed);
    }
}

/// Releases a request or operation when dropped, unless it has been answered.
pub(crate) struct Release {
    shared: Arc<Shared>,
    seq: u64,
}

impl Drop for Release {
    fn drop(&mut self) {
        let Some(_abandoned) = self.shared.waiting.remove(&self.seq) else { return };
        let mut outgoing = self.shared.outgoing.lock();
        if outgoing.push(&ToLeader::Release { seq: self.seq }).is_ok() && !outgoing.flush() {
            self.shared.must_write.notify_one();
        }
    }
}

impl Shared {
    /// Registers `callback` under a new `seq`, and only then queues the message, so that no reply can miss it.
    pub fn submit(
        self: &Arc<Self>,
        message: impl FnOnce(u64) -> ToLeader,
        transcript: Option<Transcript>,
        callback: Callback,
    ) -> Result<Release, Error> {
        Ok(Release { seq: self.submit_detached(message, transcript, callback)?, shared: Arc::clone(self) })
    }

    /// As [`Self::submit`], for a message that is never cancelled. Returns its `seq`.
    pub fn submit_detached(
        &self,
        message: impl FnOnce(u64) -> ToLeader,
        transcript: Option<Transcript>,
        callback: Callback,
    ) -> Result<u64, Error> {
        // The lock spans both steps, so that a reconnection sends the message exactly once.
        let mut outgoing = self.outgoing.lock();
        if let Some(error) = &outgoing.ended {
            return Err(error.clone());
        }
        outgoing.last_seq += 1;
        let seq = outgoing.last_seq;
        let message = message(seq);
        outgoing.push(&message)?;
        self.waiting.insert(seq, Waiting { message, callback, transcript });
        if std::mem::replace(&mut outgoing.is_busy, true) || !outgoing.flush() {
            self.must_write.notify_one();
        }
        Ok(seq)
    }

    /// Makes `socket` the connection, and queues a hello followed by all that is unanswered.
    fn adopt(&self, socket: Socket) -> Result<Arc<Socket>, Error> {
        let socket = Arc::new(socket);
        let mut outgoing = self.outgoing.lock();
        let mut open: Vec<u64> = self.waiting.iter().map(|entry| *entry.key()).collect();
        open.sort_unstable();
        (outgoing.socket, outgoing.written) = (Some(Arc::clone(&socket)), 0);
        outgoing.buffer.clear();
        outgoing.push(&self.endpoint.hello(open.clone()))?;
        open.iter().filter_map(|seq| self.waiting.get(seq)).try_for_each(|waiting| outgoing.push(&waiting.message))?;
        Ok(socket)
    }

    async fn drive(self: Arc<Self>, mut socket: Arc<Socket>) {
        let (mut pause, mut was_served) = (Pause::default(), false);
        let error = loop {
            let read = tokio::select! {
                biased;
                read = self.read_replies(&socket, &mut pause, &mut was_served) => read,
                never = self.write_frames(&socket) => never,
            };
            if let Err(error) = read {
                break error;
            }
            self.outgoing.lock().socket = None;
            drop(socket);
            self.connected.send_replace(false);
            match self.adopt(self.endpoint.reconnection(&mut pause).await) {
                Ok(next) => socket = next,
                Err(error) => break error,
            }
            self.connected.send_replace(true);
        };
        self.end(&error);
    }

    async fn write_frames(&self, socket: &Socket) -> Result<(), Error> {
        loop {
            if self.outgoing.lock().flush() {
                self.must_write.notified().await;
            } else {
                socket.writable().await;
            }
        }
    }

    /// Ends with `Ok` when the connection is lost, and with an error when trying again would not help.
    async fn read_replies(&self, socket: &Socket, pause: &mut Pause, was_served: &mut bool) -> Result<(), Error> {
        let mut frames = frame::Reader::default();
        while frames.fill(socket).await {
            while let Some(body) = frames.take().map_err(|_| Error::Unexpected)? {
                match frame::decode(body)? {
                    // Others took its place during an outage, which its requests must outlast.
                    FromLeader::Refused(fault) if fault.code == Code::Limit && *was_served => return Ok(()),
                    FromLeader::Refused(fault) => return Err(fault.into()),
                    FromLeader::Welcome { .. } => (*pause, *was_served) = (Pause::default(), true),
                    FromLeader::NeedTranscript { seq } => self.send_transcript(seq),
                    FromLeader::Failed { seq, fault } => self.complete(seq, Err(fault.into())),
                    reply @ (FromLeader::Decided { seq, .. }
                    | FromLeader::Undecided { seq, .. }
                    | FromLeader::Replied { seq, .. }) => self.complete(seq, Ok(reply)),
                    FromLeader::SnapshotStart | FromLeader::SnapshotEnd | FromLeader::Event(_) => {
                        return Err(Error::Unexpected);
                    }
                }
            }
        }
        Ok(())
    }

    fn complete(&self, seq: u64, reply: Result<FromLeader, Error>) {
        let Some((_, waiting)) = self.waiting.remove(&seq) else {
            // The call was cancelled just as it got its slot, and will not run.
            if let Ok(FromLeader::Decided { decision, .. }) = reply
                && let Some(ticket) = decision.lease
            {
                let release = |seq| ToLeader::Op { seq, acting: None, op: Op::ReleaseLease(ticket) };
                drop(self.submit_detached(release, None, Box::new(drop)));
            }
            return;
        };
        let mut outgoing = self.outgoing.lock();
        outgoing.is_busy &= seq != outgoing.last_seq;
        if outgoing.push(&ToLeader::Release { seq }).is_ok() && outgoing.buffer.len() >= LAZY_BYTES {
            self.must_write.notify_one();
        }
        drop(outgoing);
        (waiting.callback)(reply);
    }

    fn send_transcript(&self, seq: u64) {
        let Some(transcript) = self.waiting.get(&seq).and_then(|waiting| waiting.transcript.clone()) else { return };
        let mut outgoing = self.outgoing.lock();
        if outgoing.push(&ToLeader::Transcript { seq, turns: Some(transcript.turns()) }).is_err() {
            drop(outgoing.push(&ToLeader::Transcript { seq, turns: None }));
        }
        self.must_write.notify_one();
    }

    /// Fails everything that is waiting, and all that is submitted later.
    fn end(&self, error: &Error) {
        let mut outgoing = self.outgoing.lock();
        outgoing.ended.get_or_insert_with(|| error.clone());
        outgoing.socket = None;
        drop(outgoing);
        let open: Vec<u64> = self.waiting.iter().map(|entry| *entry.key()).collect();
        for (_, waiting) in open.iter().filter_map(|seq| self.waiting.remove(seq)) {
            (waiting.callback)(Err(error.clone()));
        }
    }
}
