//! All that stands between a question and the back end: sharing, the cap, the breaker, retries and the time-out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use askup_policy::settings;
use askup_text::excerpt;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::backend::{Backend, Completion, Ending, Failure, Prompt, Usage};
use crate::breaker::Breaker;
use crate::sharing::{Recent, Running};
use crate::{ModelCall, NoAnswer, Stage};

const ATTEMPTS: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(400);

pub(crate) struct Gateway {
    pub(crate) settings: settings::Classifier,
    backend: Box<dyn Backend>,
    slots: Semaphore,
    breaker: Mutex<Breaker>,
    recent: Mutex<Recent<Arc<str>>>,
    running: Mutex<Running<Arc<Exchange>>>,
}

struct Exchange {
    /// Text that fits the question's schema.
    reply: Result<Arc<str>, NoAnswer>,
    /// Taken by the first who sees it, so that it is counted once.
    record: Mutex<Option<ModelCall>>,
}

impl Gateway {
    pub(crate) fn new(settings: settings::Classifier, backend: Box<dyn Backend>) -> Self {
        let slots = Semaphore::new(settings.max_concurrent.get().min(Semaphore::MAX_PERMITS));
        let (breaker, recent, running) = Default::default();
        Self { settings, backend, slots, breaker, recent, running }
    }

    pub(crate) fn refusal(&self) -> Option<String> {
        self.breaker.lock().refusal(Instant::now())
    }

    /// Asks, and adds to `calls` the model call that it took, if any. `read` refuses a reply that is off its schema.
    pub(crate) async fn ask<T>(
        self: &Arc<Self>,
        stage: Stage,
        prompt: Prompt,
        read: impl Fn(&str) -> Option<T> + Copy + Send + Sync + 'static,
        calls: &mut Vec<ModelCall>,
    ) -> Result<T, NoAnswer> {
        let question = prompt.digest();
        let known = self.recent.lock().get(&question, Instant::now());
        let reply = match known {
            Some(reply) => reply,
            None => {
                let gateway = Arc::clone(self);
                let call = async move {
                    let (reply, record) = gateway.call(stage, &prompt, move |text| read(text).is_some()).await;
                    if let Ok(reply) = &reply {
                        gateway.recent.lock().insert(question, Arc::clone(reply), Instant::now());
                    }
                    Arc::new(Exchange { reply, record: Mutex::new(record) })
                };
                let call = self.running.lock().join(question, call.boxed());
                let exchange = call.await;
                calls.extend(exchange.record.lock().take());
                exchange.reply.clone()?
            }
        };
        read(&reply).ok_or_else(|| NoAnswer::Unavailable(off_schema(&reply)))
    }

    async fn call(
        &self,
        stage: Stage,
        prompt: &Prompt,
        fits: impl Fn(&str) -> bool,
    ) -> (Result<Arc<str>, NoAnswer>, Option<ModelCall>) {
        let _slot = self.slots.acquire().await;
        if let Some(why) = self.refusal() {
            return (Err(NoAnswer::Unavailable(why)), None);
        }
        let (start, limit) = (Instant::now(), self.settings.timeout.0);
        let completion = tokio::time::timeout(limit, self.retrying(prompt, start + limit))
            .await
            .unwrap_or_else(|_| Err(Failure::Lasting(format!("the model did not answer within {limit:?}"))));
        let usage = completion.as_ref().map(|completion| completion.usage).unwrap_or_default();
        let record = self.record(stage, usage, start.elapsed());

        let reply = match completion.and_then(|completion| usable(completion, fits)) {
            Ok(text) => {
                self.breaker.lock().succeeded();
                Ok(text.into())
            }
            Err(Failure::TooLong) => Err(NoAnswer::TooLong),
            Err(Failure::Lasting(why)) => Err(self.failed(&why, None)),
            Err(Failure::Passing { why, retry_after }) => Err(self.failed(&why, retry_after)),
        };
        (reply, Some(record))
    }

    async fn retrying(&self, prompt: &Prompt, deadline: Instant) -> Result<Completion, Failure> {
        let mut attempt = 1;
        loop {
            let result = self.backend.complete(prompt).await;
            let Err(Failure::Passing { retry_after, .. }) = &result else { return result };
            let backoff = (FIRST_BACKOFF * attempt).mul_f64(0.75 + fastrand::f64() / 2.0);
            let wait = retry_after.unwrap_or(backoff);
            if attempt == ATTEMPTS || wait >= deadline.saturating_duration_since(Instant::now()) {
                return result;
            }
            tokio::time::sleep(wait).await;
            attempt += 1;
        }
    }

    fn failed(&self, why: &str, retry_after: Option<Duration>) -> NoAnswer {
        let why = excerpt(why, 400);
        tracing::warn!("classifier: {why}");
        self.breaker.lock().failed(Instant::now(), &why, retry_after);
        NoAnswer::Unavailable(why)
    }

    fn record(&self, stage: Stage, usage: Usage, time: Duration) -> ModelCall {
        let cost = self.settings.prices.map(|prices| {
            let fresh = usage.input.saturating_sub(usage.cached) as f64 * prices.input;
            let cached = usage.cached as f64 * prices.cached_input.unwrap_or(prices.input);
            (fresh + cached + usage.output as f64 * prices.output) / 1e6
        });
        tracing::debug!(%stage, ?usage, ?time, "model call");
        ModelCall { stage, model: self.settings.model.clone(), usage, time, cost }
    }
}

fn usable(Completion { text, ending, .. }: Completion, fits: impl Fn(&str) -> bool) -> Result<String, Failure> {
    Err(Failure::Lasting(match ending {
        Ending::Finished if fits(&text) => return Ok(text),
        Ending::Finished => off_schema(&text),
        Ending::CutOff => "the model's answer was cut off".into(),
        Ending::Refused => "the model refused to answer".into(),
        Ending::Other(why) => format!("the model stopped early ({why})"),
    }))
}

fn off_schema(text: &str) -> String {
    format!("the model's answer does not fit its schema: {}", excerpt(text, 120))
}
