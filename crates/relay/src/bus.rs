//! A connection to NATS, with the subjects and streams that askup uses on it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::account::Account;
use async_nats::jetstream::context::{AccountErrorKind, CreateStreamError, CreateStreamErrorKind};
use async_nats::jetstream::{self, ErrorCode, stream};
use async_nats::{Client, ConnectErrorKind};
use bytes::Bytes;
use serde::Serialize;
use tokio::time::sleep;

use crate::error::{Error, Result, nats};
use crate::{Config, Keyring, Notices, seal};

/// How long JetStream may take to reply before the attempt is made again.
const PATIENCE: Duration = Duration::from_secs(3);
/// The pause between attempts at anything.
pub(crate) const PAUSE: Duration = Duration::from_millis(250);
/// How long a command waits for a cluster that is electing its leaders.
pub(crate) const ELECTION: Duration = Duration::from_secs(30);
/// The server counts headers against its limit on a payload.
const HEADER_BYTES: usize = 128;
const LARGEST_PART: usize = 512 << 10;
const MIN_STREAM_BYTES: i64 = 2 << 20;

#[derive(Clone)]
pub(crate) struct Bus {
    pub client: Client,
    pub jetstream: jetstream::Context,
    pub keyring: Arc<Keyring>,
}

impl Bus {
    /// Makes one attempt. Once it is connected, it reconnects for ever.
    pub async fn connect(config: &Config) -> Result<Self> {
        let client = config.options()?.connect(&config.servers).await.map_err(|error| {
            let hint = match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => "credentials go",
                ConnectErrorKind::Tls => "certificates go",
                _ => "",
            };
            let hint = (!hint.is_empty()).then(|| format!("; {hint} in {}", config.keyring.dir().display()));
            nats(&format!("connect to NATS at {}", config.describe()))(format!("{error}{}", hint.unwrap_or_default()))
        })?;
        let builder = jetstream::ContextBuilder::new().timeout(PATIENCE).ack_timeout(PATIENCE);
        let jetstream = match &config.domain {
            Some(domain) => builder.domain(domain).build(client.clone()),
            None => builder.build(client.clone()),
        };
        // A leaf node has no JetStream of its own, and forwards its API to the server that has.
        if !client.server_info().jetstream
            && jetstream.query_account().await.is_err_and(|error| error.kind() != AccountErrorKind::TimedOut)
        {
            return Err(Error::Invalid(format!(
                "NATS at {} has no JetStream; start it with --jetstream or, for a leaf node, write its hub's JetStream \
                 domain in {}",
                config.describe(),
                config.keyring.dir().join("domain").display()
            )));
        }
        Ok(Self { client, jetstream, keyring: Arc::clone(&config.keyring) })
    }

    /// Tries until it succeeds.
    pub async fn connect_in_time(config: &Config, notices: &Notices) -> Self {
        loop {
            match Self::connect(config).await {
                Ok(bus) => return bus,
                Err(error) => notices.say(format!("{error}; trying again")),
            }
            sleep(4 * PAUSE).await;
        }
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// How often it has connected.
    pub fn connections(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    /// Fails while there is no connection, so that nothing is queued and then delivered much later.
    pub fn check(&self) -> Result<()> {
        if self.is_connected() { Ok(()) } else { Err(Error::Unreachable("NATS".into())) }
    }

    /// Creates the stream on first use. One that exists is left as its operator has set it.
    pub async fn stream(&self, config: stream::Config) -> Result<stream::Stream> {
        self.check()?;
        if let Ok(stream) = self.jetstream.get_stream(&config.name).await {
            return Ok(stream);
        }
        let action = format!("open the stream {}", config.name);
        let account = self.jetstream.query_account().await.map_err(nats(&action))?;
        // Which server holds the streams cannot be told from the one that is connected, so it is asked for replicas.
        let mut attempt = fit_to_account(config.clone(), &account, 3);
        loop {
            let result = self.jetstream.get_or_create_stream(attempt.clone()).await;
            let code = match result.as_ref().map_err(CreateStreamError::kind) {
                Err(CreateStreamErrorKind::JetStream(error)) => Some(error.error_code()),
                _ => None,
            };
            match code {
                Some(ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED | ErrorCode::NO_LIMITS) if attempt.num_replicas > 1 => {
                    attempt = fit_to_account(config.clone(), &account, 1);
                }
                // The server reserves `max_bytes` out of its own `max_file_store`, which no account's limits show.
                Some(ErrorCode::STORAGE_RESOURCES_EXCEEDED) if attempt.max_bytes > MIN_STREAM_BYTES => {
                    attempt.max_bytes /= 4;
                }
                _ => return result.map_err(nats(&action)),
            }
        }
    }

    /// Signs a message for one subject, in as many parts as the server's limit calls for.
    pub fn seal(&self, subject: &str, id: u128, message: &impl Serialize) -> Result<Vec<Bytes>> {
        let room = self.client.max_payload().saturating_sub(HEADER_BYTES).min(LARGEST_PART);
        seal::seal(&self.keyring, subject, id, message, room)
    }

    /// Publishes outside JetStream. If nobody listens, the server says so on `complaints`.
    pub async fn send(&self, subject: &str, parts: &[Bytes], complaints: Option<&str>) -> Result<()> {
        self.check()?;
        for (part, number) in parts.iter().cloned().zip(1..) {
            let sent = match complaints.filter(|_| number == parts.len()) {
                Some(reply) => self.client.publish_with_reply(subject.to_owned(), reply.to_owned(), part).await,
                None => self.client.publish(subject.to_owned(), part).await,
            };
            sent.map_err(nats("publish"))?;
        }
        Ok(())
    }

    /// Publishes to a stream, and waits until it is stored. With `replaces`, the subject's earlier messages are dropped.
    pub async fn store(&self, subject: &str, parts: Vec<Bytes>, mut replaces: bool) -> Result<()> {
        for part in parts {
            self.check()?;
            let mut message = jetstream::message::PublishMessage::build().payload(part);
            if std::mem::take(&mut replaces) {
                message = message.header("Nats-Rollup", "sub");
            }
            let stored = async { self.jetstream.send_publish(subject.to_owned(), message).await?.await };
            stored.await.map_err(nats("publish to JetStream"))?;
        }
        Ok(())
    }
}

/// Sets the replica count and a byte limit, which the server reserves, of at most a quarter of the account's storage.
fn fit_to_account(config: stream::Config, account: &Account, num_replicas: usize) -> stream::Config {
    let limits = account.tiers.get(&format!("R{num_replicas}")).map_or(&account.limits, |tier| &tier.limits);
    let storage_share = limits.max_storage.map(|bytes| bytes / 4 / num_replicas as i64);
    let bounds = [storage_share, limits.storage_max_stream_bytes].into_iter().flatten().filter(|bytes| *bytes > 0);
    stream::Config { num_replicas, max_bytes: bounds.fold(config.max_bytes, i64::min), ..config }
}
