//! NATS JetStream with `sync_interval: always`, on loopback, through `async-nats`.
//!
//! Streams republish what they have stored, which spares consumers and acknowledgements. NATS syncs each message by
//! itself, so the workers are spread over several pairs of streams that can sync at once.

use std::process::Command;
use std::rc::Rc;

use async_nats::jetstream::stream::{Config, Republish};
use async_nats::{Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;

use crate::common::{Process, World, eventually};
use crate::trial::Client;
use crate::valkey::ANSWER;

const SHARDS: usize = 16;

pub async fn start(mut server: Command, world: &World) -> (Process, String) {
    world.write("nats.conf", "listen: 127.0.0.1:-1\njetstream { store_dir: nats, sync_interval: always }");
    let server = Process::start(server.args(["-c", "nats.conf"]).env("GOGC", "400"));
    let address = eventually("NATS", || {
        let log = Some(server.stderr()).filter(|log| log.contains("Server is ready"))?;
        Some(log.split_once("client connections on ")?.1.lines().next()?.to_owned())
    });
    let streams = async_nats::jetstream::new(async_nats::connect(&address).await.unwrap());
    for (kind, shard) in ["request", "answer"].into_iter().flat_map(|kind| (0..SHARDS).map(move |shard| (kind, shard)))
    {
        let source = format!("{kind}.{shard}.>");
        let republish = Republish { destination: format!("stored.{source}"), source, headers_only: false };
        let (name, subjects) = (format!("{kind}-{shard}"), vec![republish.source.clone()]);
        let config = Config { name, subjects, republish: Some(republish), ..Config::default() };
        streams.create_stream(config).await.unwrap();
    }
    (server, address)
}

async fn subscribe(address: &str, subject: String) -> (async_nats::Client, Subscriber) {
    let client = async_nats::connect(address).await.unwrap();
    let subscriber = client.subscribe(subject).await.unwrap();
    // The server answers this only after it has taken the subscription.
    async_nats::jetstream::new(client.clone()).query_account().await.unwrap();
    (client, subscriber)
}

pub async fn decide(address: &str, ready: impl FnOnce()) {
    let (client, mut requests) = subscribe(address, "stored.request.>".into()).await;
    ready();
    while let Some(request) = requests.next().await {
        let subject = request.subject.replace("stored.request", "answer");
        client.publish(subject, [&request.payload[..8], ANSWER].concat().into()).await.unwrap();
    }
}

pub struct Worker {
    client: async_nats::Client,
    answers: Subscriber,
    subject: Subject,
    sent: u64,
    calls: Rc<[Bytes]>,
}

impl Worker {
    pub async fn connect(address: &str, number: usize, calls: Rc<[Bytes]>) -> Self {
        let place = format!("{}.{number}", number % SHARDS);
        let (client, answers) = subscribe(address, format!("stored.answer.{place}")).await;
        Self { client, answers, subject: format!("request.{place}").into(), sent: 0, calls }
    }
}

impl Client for Worker {
    async fn round_trip(&mut self, call: usize) {
        self.sent += 1;
        let id = self.sent.to_le_bytes();
        self.client.publish(self.subject.clone(), [&id[..], &self.calls[call]].concat().into()).await.unwrap();
        assert!(self.answers.next().await.unwrap().payload.starts_with(&id));
    }
}
