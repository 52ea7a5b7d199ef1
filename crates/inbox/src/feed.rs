//! The leader's events, for a front end that must also notice a leader that is connected but suspended.

use std::time::Duration;

use askup_client::{Approver, Error};
use askup_protocol::Event;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) enum Update {
    Events(Vec<Event>),
    /// The journal has new records, so a history on screen is out of date. Decisions by rule cause no event.
    JournalChanged,
}

/// Like a [`Watch`](askup_client::Watch), but it also yields [`Event::Disconnected`] when the leader misses a
/// heartbeat, and a new snapshot when it responds again.
pub(crate) struct Feed {
    updates: mpsc::Receiver<Result<Update, Error>>,
    _task: AbortOnDropHandle<()>,
}

impl Feed {
    pub fn start(approver: &Approver) -> Self {
        let (sender, updates) = mpsc::channel(1);
        let approver = approver.clone();
        let task = tokio::spawn(async move {
            let Err(error) = forward_updates(&approver, &sender).await;
            drop(sender.send(Err(error)).await);
        });
        Self { updates, _task: AbortOnDropHandle::new(task) }
    }

    /// Cancel-safe. An error means that the leader refuses this watcher.
    pub async fn next(&mut self) -> Result<Update, Error> {
        self.updates.recv().await.unwrap_or(Err(Error::Closed))
    }
}

async fn forward_updates(approver: &Approver, sender: &mpsc::Sender<Result<Update, Error>>) -> Result<!, Error> {
    let send = async |update| sender.send(Ok(update)).await.map_err(|_| Error::Closed);
    let mut sync_count = None;
    loop {
        let mut watch = approver.watch();
        let forward_events = async {
            loop {
                send(Update::Events(watch.next_batch().await?)).await?;
            }
        };
        let wait_for_missed_heartbeat = async {
            // A fault is a response too.
            while let Ok(status) = timeout(HEARTBEAT_TIMEOUT, approver.status()).await {
                if let Ok(status) = status
                    && sync_count.replace(status.syncs) != Some(status.syncs)
                {
                    send(Update::JournalChanged).await?;
                }
                sleep(HEARTBEAT_INTERVAL).await;
            }
            Ok(())
        };
        let result: Result<(), Error> = tokio::select! {
            result = forward_events => result,
            result = wait_for_missed_heartbeat => result,
        };
        result?;
        send(Update::Events(vec![Event::Disconnected])).await?;
        drop(approver.status().await);
    }
}
