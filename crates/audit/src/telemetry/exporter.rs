//! Sends OTLP over HTTP from a thread of its own, so that a slow collector delays no decision.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use askup_http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use askup_http::{Http, Url};
use askup_policy::settings::Telemetry;
use crossbeam_channel::{Receiver, Sender};
use percent_encoding::percent_decode_str;
use tokio_util::sync::CancellationToken;

use super::otlp::{self, Counters};
use crate::{Entry, Error};

/// About how much memory may wait for the collector. More is dropped, and counted.
const QUEUE_BYTES: usize = 64 << 20;
const BATCH_EVENTS: usize = 4_096;
/// Keeps a request under the 4 MiB that collectors commonly accept.
const BATCH_BYTES: usize = 3 << 20;
const GATHER: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(5);
/// The least delay before each retry, where the collector names none. Up to half as much is added at random.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
const MAX_RETRY_AFTER: Duration = Duration::from_mins(10);
const RESPONSE_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Load {
    queued_bytes: AtomicUsize,
    dropped: AtomicU64,
    shutdown: CancellationToken,
}

pub(super) struct Exporter {
    running: Option<(Sender<Entry>, JoinHandle<()>)>,
    load: Arc<Load>,
}

struct Collector {
    http: Http,
    endpoint: Url,
    headers: HeaderMap,
    include_input: bool,
    /// A collector may take one signal and not the other.
    failing_signals: HashSet<&'static str>,
    /// The collector's `Retry-After` holds for all requests, not only the one that it answered.
    throttled_until: Instant,
}

impl Exporter {
    pub fn start(settings: &Telemetry) -> Result<Self, Error> {
        let endpoint = Url::parse(&settings.endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let endpoint = endpoint
            .ok_or_else(|| Error::Telemetry("`endpoint` must be a URL such as http://127.0.0.1:4318".into()))?;
        let mut headers = settings.headers_env.as_deref().map(headers_in).transpose()?.unwrap_or_default();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        let collector = Collector {
            http: Http::default(),
            endpoint,
            headers,
            include_input: settings.include_input,
            failing_signals: HashSet::new(),
            throttled_until: Instant::now(),
        };

        let failed = |error: std::io::Error| Error::Telemetry(error.to_string());
        let ((entries, queue), load) = (crossbeam_channel::unbounded(), Arc::<Load>::default());
        let shared = load.clone();
        let work = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => collector.run(&runtime, &queue, &shared),
            Err(error) => tracing::warn!("{}", failed(error)),
        };
        let thread = thread::Builder::new().name("askup-otlp".into()).spawn(work).map_err(failed)?;
        Ok(Self { running: Some((entries, thread)), load })
    }

    /// Never blocks.
    pub fn offer(&self, entry: Entry) {
        if let Some((entries, _)) = self.running.as_ref().filter(|_| self.load.queued_bytes.load(Relaxed) < QUEUE_BYTES)
        {
            self.load.queued_bytes.fetch_add(entry.rough_size(), Relaxed);
            let _ = entries.send(entry);
        } else {
            self.load.dropped.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if let Some((entries, thread)) = self.running.take() {
            self.load.shutdown.cancel();
            drop(entries);
            let _ = thread.join();
        }
    }
}

/// Parses `name=value,name=value` with percent-encoding, as in `OTEL_EXPORTER_OTLP_HEADERS`.
fn headers_in(variable: &str) -> Result<HeaderMap, Error> {
    let text = std::env::var(variable).map_err(|_| Error::Telemetry(format!("the variable {variable} is not set")))?;
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let mut value = HeaderValue::from_bytes(&percent_decode_str(value.trim()).collect::<Vec<_>>()).ok()?;
        value.set_sensitive(true);
        Some((name.trim().parse::<HeaderName>().ok()?, value))
    };
    let headers = text.split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect::<Option<_>>();
    headers.ok_or_else(|| Error::Telemetry(format!("the variable {variable} must hold name=value,name=value")))
}

impl Collector {
    fn run(mut self, runtime: &tokio::runtime::Runtime, queue: &Receiver<Entry>, load: &Load) {
        let mut counters = Counters::new();
        while let Ok(first) = queue.recv() {
            let (deadline, mut next, mut events, mut bytes) = (Instant::now() + GATHER, Ok(first), Vec::new(), 0);
            while let Ok(entry) = &next {
                load.queued_bytes.fetch_sub(entry.rough_size(), Relaxed);
                counters.count(entry);
                let event = otlp::event(entry, self.include_input);
                bytes += prost::Message::encoded_len(&event);
                events.push(event);
                if events.len() >= BATCH_EVENTS || bytes >= BATCH_BYTES {
                    break;
                }
                next = queue.recv_deadline(deadline);
            }
            let event_count = events.len() as u64;
            let rejected_count = runtime.block_on(self.send("logs", otlp::logs(events), &load.shutdown));
            load.dropped.fetch_add(rejected_count.unwrap_or(event_count).min(event_count), Relaxed);
            if rejected_count.is_none() && load.shutdown.is_cancelled() {
                return;
            }
            runtime.block_on(self.send("metrics", counters.encode(load.dropped.load(Relaxed)), &load.shutdown));
        }
    }

    /// Returns how many items the collector rejected, or `None` if it did not take the request. An outage is reported
    /// once. A leader that is stopping waits for no retry.
    async fn send(&mut self, signal: &'static str, body: Vec<u8>, shutdown: &CancellationToken) -> Option<u64> {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("{}/v1/{signal}", self.endpoint.path().trim_end_matches('/')));
        let mut delays = RETRY_DELAYS.into_iter();
        let (rejected_count, problem) = loop {
            if self.throttled_until > Instant::now() {
                shutdown.run_until_cancelled(tokio::time::sleep_until(self.throttled_until.into())).await?;
            }
            let posted = self.http.post_json(&url, self.headers.clone(), body.clone(), RESPONSE_BYTES);
            let (problem, retry_after) = match tokio::time::timeout(TIMEOUT, posted).await {
                // The specification forbids retrying a partial success.
                Ok(Ok(response)) if response.status.is_success() => match otlp::parse_partial_success(&response.body) {
                    Some((count, message)) => {
                        break (
                            Some(count),
                            Some(format!("it rejected {count}: {}", askup_text::excerpt(&message, 200))),
                        );
                    }
                    None => break (Some(0), None),
                },
                Ok(Ok(response)) => {
                    let message = askup_text::excerpt(&otlp::parse_status_message(&response.body), 200);
                    let problem = format!("it answered {} {message}", response.status).trim_end().to_owned();
                    if !matches!(response.status.as_u16(), 408 | 429 | 502..=504) {
                        break (None, Some(problem));
                    }
                    (problem, response.get_retry_after())
                }
                Ok(Err(error @ askup_http::Error::TooLong(_))) => break (None, Some(error.to_string())),
                Ok(Err(error)) => (error.to_string(), None),
                Err(_) => ("it did not answer".into(), None),
            };
            let delay = delays.next().map(|delay| delay.mul_f64(1.0 + fastrand::f64() / 2.0));
            self.throttled_until = Instant::now() + retry_after.or(delay).unwrap_or_default().min(MAX_RETRY_AFTER);
            if delay.is_none() {
                break (None, Some(problem));
            }
        };
        match problem {
            Some(problem) if self.failing_signals.insert(signal) => {
                tracing::warn!("cannot send {signal} to the telemetry collector: {problem}");
            }
            Some(_) => {}
            None => _ = self.failing_signals.remove(signal),
        }
        rejected_count
    }
}
