//! The thread that notices changed settings files, and the removal of the state directory.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use askup_os::watch::{Change, Watcher};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::executor::Executor;
use super::sockets::FileIdentity;

/// Some editors save by moving the old file away first. Its deny rules must not lapse in between.
const SAVE_DELAY: Duration = Duration::from_millis(150);
/// How often the files are read when the system has run out of watches.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two updates of the watches, each of which takes time for every file in use.
const UPDATE_INTERVAL: Duration = Duration::from_millis(10);

pub(super) enum WatchEvent {
    /// The store may have read files that are not watched yet.
    FilesLoaded,
    FileChanged {
        is_complete: bool,
    },
    Stop,
}

/// Dropping it ends the thread.
pub(super) struct FileWatch {
    shared: Arc<Shared>,
}

struct Shared {
    executor: Arc<Executor>,
    events: Sender<WatchEvent>,
    /// The directory entries whose change could change a settings file, and the directories that hold them.
    relevant_paths: Mutex<HashSet<PathBuf>>,
    /// Entries of the state directory without which the leader must not go on.
    required_files: Vec<FileIdentity>,
    state_removed: Notify,
}

struct WatchThread {
    shared: Arc<Shared>,
    watcher: Option<Watcher>,
    /// For each file, its path below the nearest directory above it that exists.
    entries: HashMap<PathBuf, PathBuf>,
    directories: HashSet<PathBuf>,
    is_incomplete: bool,
}

impl FileWatch {
    pub fn start(
        executor: Arc<Executor>,
        (events, receiver): (Sender<WatchEvent>, Receiver<WatchEvent>),
        required_files: Vec<FileIdentity>,
    ) -> io::Result<Self> {
        let (relevant_paths, state_removed) = Default::default();
        let shared = Arc::new(Shared { executor, events, relevant_paths, required_files, state_removed });
        let observer = Arc::clone(&shared);
        let watcher = Watcher::new(move |change| observer.handle_change(&change));
        let watcher = watcher.inspect_err(|error| tracing::warn!(%error, "cannot watch the settings files")).ok();
        let (entries, directories) = Default::default();
        let mut watch =
            WatchThread { shared: Arc::clone(&shared), watcher, entries, directories, is_incomplete: false };
        watch.update_watches();
        thread::Builder::new().name("askup-settings".into()).spawn(move || watch.run(&receiver))?;
        Ok(Self { shared })
    }

    pub async fn wait_for_state_removal(&self) {
        self.shared.state_removed.notified().await;
    }
}

impl Drop for FileWatch {
    fn drop(&mut self) {
        drop(self.shared.events.send(WatchEvent::Stop));
    }
}

impl Shared {
    /// Runs on the watcher's thread. It reads no file, so that a change binds the requests that follow it.
    fn handle_change(&self, Change { path, is_complete }: &Change) {
        if path.as_ref().is_none_or(|path| self.required_files.iter().any(|file| file.path().starts_with(path))) {
            self.check_state_directory();
        }
        if path.as_ref().is_none_or(|path| self.relevant_paths.lock().contains(path)) {
            if let Some(path) = path.as_ref().filter(|_| *is_complete) {
                self.executor.snapshots.store().invalidate(path);
                self.executor.announce_settings_change();
            }
            drop(self.events.send(WatchEvent::FileChanged { is_complete: *is_complete }));
        }
    }

    fn check_state_directory(&self) {
        if !self.required_files.iter().all(FileIdentity::is_in_place) {
            self.state_removed.notify_one();
        }
    }
}

impl WatchThread {
    fn run(mut self, events: &Receiver<WatchEvent>) {
        // A file can change between being read and being watched.
        let mut reload_at = Some(Instant::now() + SAVE_DELAY);
        loop {
            let first = match reload_at {
                Some(deadline) => events.recv_timeout(deadline.saturating_duration_since(Instant::now())),
                None => events.recv().map_err(RecvTimeoutError::from),
            };
            for event in first.into_iter().chain(events.try_iter()) {
                match event {
                    WatchEvent::Stop => return,
                    WatchEvent::FilesLoaded => {}
                    WatchEvent::FileChanged { is_complete: true } => reload_at = Some(Instant::now()),
                    WatchEvent::FileChanged { is_complete: false } => reload_at = Some(Instant::now() + SAVE_DELAY),
                }
            }
            if reload_at.take_if(|deadline| *deadline <= Instant::now()).is_some() {
                self.reload_settings();
                reload_at = self.is_incomplete.then(|| Instant::now() + POLL_INTERVAL);
            }
            if self.update_watches() {
                reload_at.get_or_insert(Instant::now() + SAVE_DELAY);
                thread::sleep(UPDATE_INTERVAL);
            }
        }
    }

    fn reload_settings(&mut self) {
        // A directory may have been created, removed or replaced, so every watch is set again before the files are read.
        self.entries.clear();
        let earlier = std::mem::take(&mut self.directories);
        self.is_incomplete = false;
        self.update_watches();
        if let Some(watcher) = &mut self.watcher {
            earlier.difference(&self.directories).for_each(|directory| watcher.unwatch(directory));
        }
        self.shared.check_state_directory();
        if self.shared.executor.snapshots.store().reload() {
            self.shared.executor.announce_settings_change();
        }
    }

    /// Watches the files that the store uses, and no others. Returns whether any was new.
    fn update_watches(&mut self) -> bool {
        let mut earlier = std::mem::take(&mut self.entries);
        let mut has_new_files = false;
        for file in self.shared.executor.snapshots.store().watched() {
            let entry = earlier.remove(&file).unwrap_or_else(|| {
                has_new_files = true;
                file.ancestors().find(|entry| entry.parent().is_none_or(Path::is_dir)).unwrap_or(&file).to_owned()
            });
            self.entries.insert(file, entry);
        }
        if !has_new_files && earlier.is_empty() && !self.directories.is_empty() {
            return false;
        }
        let required = self.shared.required_files.iter().map(FileIdentity::path);
        let entries = || self.entries.values().map(PathBuf::as_path);
        let directories: HashSet<PathBuf> =
            entries().chain(required).filter_map(Path::parent).map(Path::to_owned).collect();
        *self.shared.relevant_paths.lock() = entries().map(Path::to_owned).chain(directories.iter().cloned()).collect();
        match &mut self.watcher {
            Some(watcher) => {
                self.directories.difference(&directories).for_each(|directory| watcher.unwatch(directory));
                for directory in directories.difference(&self.directories) {
                    self.is_incomplete |= watcher.watch(directory).is_err();
                }
            }
            None => self.is_incomplete = true,
        }
        self.directories = directories;
        has_new_files
    }
}
