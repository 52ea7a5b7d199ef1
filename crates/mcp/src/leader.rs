//! A connection that is made on first use, so that a client can start and list tools while no leader runs.

use std::time::Duration;

use askup_client::{Builder, Error, StateDir, Worker};
use tokio::sync::Mutex;
use tokio::time::timeout;

/// Long enough for a leader to restart, and shorter than any client's patience with a call.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Leader {
    builder: Builder,
    state_dir: StateDir,
    worker: Mutex<Option<Worker>>,
}

impl Leader {
    pub fn new(builder: Builder, state_dir: StateDir) -> Self {
        let builder = builder.state_dir(state_dir.clone()).patience(Duration::MAX);
        Self { builder, state_dir, worker: Mutex::default() }
    }

    /// A worker that is connected now. Callers are served in the order of their arrival.
    pub async fn worker(&self) -> Result<Worker, Error> {
        let connected = async {
            let mut slot = self.worker.lock().await;
            let worker = match &*slot {
                Some(worker) => worker,
                None => slot.insert(self.builder.clone().connect().await?),
            };
            worker.until_connected(true).await;
            Ok(worker.clone())
        };
        timeout(PATIENCE, connected).await.unwrap_or_else(|_| Err(Error::NoLeader(self.state_dir.path().into())))
    }
}
