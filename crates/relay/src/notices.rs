//! What a person should know of work that goes on in the background.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_secs(60);
const MOST_IN_WINDOW: usize = 30;

/// Passes each text on once a minute at most, and few in all, so that neither an outage nor a stranger floods a log.
#[derive(Clone)]
pub struct Notices {
    sink: Arc<dyn Fn(String) + Send + Sync>,
    recent: Arc<Mutex<(Instant, HashSet<String>)>>,
}

impl Notices {
    pub fn new(sink: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self { sink: Arc::new(sink), recent: Arc::new(Mutex::new((Instant::now(), HashSet::new()))) }
    }

    pub(crate) fn say(&self, text: String) {
        let (since, said) = &mut *self.recent.lock();
        if since.elapsed() > WINDOW {
            (*since, *said) = (Instant::now(), HashSet::new());
        }
        if said.len() < MOST_IN_WINDOW && said.insert(text.clone()) {
            (self.sink)(text);
        }
    }
}
