//! Reads a stream from its start and then as it grows, and notices within seconds if that has stopped working.

use std::time::{Duration, Instant, SystemTime};

use async_nats::jetstream::consumer::{AckPolicy, push};
use async_nats::jetstream::{self, stream};
use async_nats::{Message, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::timeout;

use crate::bus::Bus;
use crate::error::{Result, nats};

const HEARTBEAT: Duration = Duration::from_secs(1);
const ACTION: &str = "read from JetStream";

pub(crate) struct Tail {
    bus: Bus,
    messages: Subscriber,
    /// The same moment, by the server's clock and by this process's.
    opened: (SystemTime, Instant),
    delivered: u64,
    /// All that was stored before the tail was opened has been read.
    pub is_caught_up: bool,
}

impl Tail {
    pub async fn open(bus: &Bus, stream: stream::Config) -> Result<Self> {
        let (stream, inbox) = (bus.stream(stream).await?, bus.client.new_inbox());
        let messages = bus.client.subscribe(inbox.clone()).await.map_err(nats(ACTION))?;
        let consumer = push::Config {
            deliver_subject: inbox,
            ack_policy: AckPolicy::None,
            flow_control: true,
            idle_heartbeat: HEARTBEAT,
            num_replicas: 1,
            memory_storage: true,
            inactive_threshold: 5 * HEARTBEAT,
            ..push::Config::default()
        };
        let consumer = stream.create_consumer(consumer).await.map_err(nats(ACTION))?;
        let info = consumer.cached_info();
        let is_caught_up = info.num_pending == 0 && info.delivered.consumer_sequence == 0;
        Ok(Self {
            bus: bus.clone(),
            messages,
            opened: (info.created.into(), Instant::now()),
            delivered: 0,
            is_caught_up,
        })
    }

    /// The next message and its age, or `None` after a second of quiet. After an error, open another tail.
    pub async fn next(&mut self) -> Result<Option<(Message, Duration)>> {
        let message = timeout(3 * HEARTBEAT, self.messages.next()).await.ok().flatten();
        let message = message.ok_or("the server has gone silent").map_err(nats(ACTION))?;
        if message.status.is_some() {
            return self.obey(message).await.map(|()| None);
        }
        let message = jetstream::Message { message, context: self.bus.jetstream.clone() };
        let info = message.info().map_err(nats(ACTION))?;
        self.delivered += 1;
        self.check_count(info.consumer_sequence)?;
        let age = self.opened.0.duration_since(info.published.into()).map(|age| age + self.opened.1.elapsed());
        self.is_caught_up |= info.pending == 0 || age.is_err();
        Ok(Some((message.message, age.unwrap_or_default())))
    }

    /// Handles a heartbeat, or the server's question whether it may send more.
    async fn obey(&mut self, message: Message) -> Result<()> {
        let header = |name: &str| Some(message.headers.as_ref()?.get(name)?.to_string());
        match message.reply.as_ref().map(ToString::to_string).or_else(|| header("Nats-Consumer-Stalled")) {
            Some(subject) => self.bus.send(&subject, &[Bytes::new()], None).await?,
            None => self.is_caught_up = true,
        }
        header("Nats-Last-Consumer").and_then(|count| count.parse().ok()).map_or(Ok(()), |sent| self.check_count(sent))
    }

    fn check_count(&self, sent: u64) -> Result<()> {
        if sent == self.delivered { Ok(()) } else { Err(nats(ACTION)("a message went missing")) }
    }
}
