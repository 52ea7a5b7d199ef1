//! The calls that are open: each can be cancelled, and reports progress while it lasts.

use std::collections::HashMap;
use std::time::Duration;

use askup_agents::rpc;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, Abortable, LocalBoxFuture};
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// It gives its key in `by_id`, and its result.
type Work<'a, T> = Abortable<LocalBoxFuture<'a, (Option<String>, T)>>;

pub struct Calls<'a, T> {
    work: FuturesUnordered<Work<'a, T>>,
    by_id: HashMap<String, Open>,
    /// What a progress notification says.
    status: &'static str,
    next_progress: Instant,
}

struct Open {
    abort: AbortHandle,
    progress_token: Option<Value>,
    reports: u32,
}

pub enum Step<T> {
    Finished(T),
    /// Notifications for the client.
    Progress(Vec<Value>),
}

impl<'a, T> Calls<'a, T> {
    pub fn new(status: &'static str) -> Self {
        Self { work: FuturesUnordered::new(), by_id: HashMap::new(), status, next_progress: Instant::now() }
    }

    pub fn is_empty(&self) -> bool {
        self.work.is_empty()
    }

    pub fn is_open(&self, id: &Value) -> bool {
        key(id).is_some_and(|key| self.by_id.contains_key(&key))
    }

    /// `id` must not be open. It is null for a call that has none.
    pub fn start(&mut self, id: &Value, meta: &Value, work: impl Future<Output = T> + 'a) {
        if self.by_id.is_empty() {
            self.next_progress = Instant::now() + PROGRESS_EVERY;
        }
        let (key, (abort, registration)) = (key(id), AbortHandle::new_pair());
        if let Some(key) = &key {
            let progress_token = meta.get("progressToken").filter(|token| !token.is_null()).cloned();
            self.by_id.insert(key.clone(), Open { abort, progress_token, reports: 0 });
        }
        self.work.push(Abortable::new(Box::pin(async move { (key, work.await) }), registration));
    }

    /// Whether the call was open. If so it will never finish, even if its result is ready.
    pub fn cancel(&mut self, id: &Value) -> bool {
        key(id).and_then(|key| self.by_id.remove(&key)).map(|open| open.abort.abort()).is_some()
    }

    /// Drives all calls. It never returns while none is open, and is safe to use in `select!`.
    pub async fn next(&mut self) -> Step<T> {
        loop {
            tokio::select! {
                biased;
                Some(finished) = self.work.next() => if let Ok((key, result)) = finished {
                    key.and_then(|key| self.by_id.remove(&key));
                    return Step::Finished(result);
                },
                () = sleep_until(self.next_progress), if !self.by_id.is_empty() => return Step::Progress(self.progress()),
                else => std::future::pending().await,
            }
        }
    }

    fn progress(&mut self) -> Vec<Value> {
        self.next_progress = Instant::now() + PROGRESS_EVERY;
        let report = |open: &mut Open| {
            let token = open.progress_token.as_ref()?;
            open.reports += 1;
            // Progress must rise, and a server that takes the call over may count from zero.
            let progress = -1.0 / f64::from(open.reports);
            let params = json!({ "progressToken": token, "progress": progress, "message": self.status });
            Some(rpc::notification("notifications/progress", params))
        };
        self.by_id.values_mut().filter_map(report).collect()
    }
}

/// `1` and `1.0` are one id, and `"1"` is another.
pub fn key(id: &Value) -> Option<String> {
    match id.as_f64() {
        Some(number) if id.is_f64() => Some(number.to_string()),
        _ => (!id.is_null()).then(|| id.to_string()),
    }
}
