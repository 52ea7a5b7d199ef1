//! Waits for changes in directories.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use askup_os::watch::Watcher;
use tokio::sync::Notify;

/// A user has only 128 inotify instances by default, and a swarm can have more agents.
const INTERVAL_WITHOUT_WATCHER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(crate) enum WatchScope {
    Directory,
    Tree,
}

pub(crate) struct ChangeWatcher {
    watcher: Option<Watcher>,
    changed: Arc<Notify>,
}

impl ChangeWatcher {
    /// Watches those of `directories` that exist.
    pub fn new(directories: impl IntoIterator<Item = (PathBuf, WatchScope)>) -> Self {
        let changed = Arc::new(Notify::new());
        let sender = changed.clone();
        let watcher = Watcher::new(move |_| sender.notify_one()).and_then(|mut watcher| {
            for (directory, scope) in directories.into_iter().filter(|(directory, _)| directory.is_dir()) {
                match scope {
                    WatchScope::Directory => watcher.watch(&directory)?,
                    WatchScope::Tree => watcher.watch_tree(&directory)?,
                }
            }
            Ok(watcher)
        });
        Self { watcher: watcher.ok(), changed }
    }

    /// Returns once something may have changed since the last call.
    pub async fn wait_for_change(&self) {
        match self.watcher {
            Some(_) => self.changed.notified().await,
            None => tokio::time::sleep(INTERVAL_WITHOUT_WATCHER).await,
        }
    }
}
