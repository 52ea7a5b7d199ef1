//! File watching. This is the only module that uses `notify`.

use std::io;
use std::path::{Path, PathBuf};

use notify::event::{AccessKind, AccessMode, CreateKind, ModifyKind, RenameMode};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};

/// A change to a watched directory, or to one of its entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// `None` if events were lost, in which case any watched path may have changed.
    pub path: Option<PathBuf>,
    /// A file was closed after writing or renamed into place, or a directory was created.
    pub is_complete: bool,
}

/// Watches directories until it is dropped.
pub struct Watcher(RecommendedWatcher);

impl Watcher {
    /// `on_change` runs on the watcher's own thread, and must not block. Reads cause no change.
    pub fn new(mut on_change: impl FnMut(Change) + Send + 'static) -> io::Result<Self> {
        let handle_event = move |event: notify::Result<Event>| match event {
            Ok(event) if !event.need_rescan() => {
                let is_complete = match event.kind {
                    // The two halves of a rename are also reported separately.
                    EventKind::Modify(ModifyKind::Name(RenameMode::Both)) => return,
                    EventKind::Access(AccessKind::Close(AccessMode::Write))
                    | EventKind::Modify(ModifyKind::Name(RenameMode::To))
                    | EventKind::Create(CreateKind::Folder) => true,
                    _ => false,
                };
                event.paths.into_iter().for_each(|path| on_change(Change { path: Some(path), is_complete }));
            }
            _ => on_change(Change { path: None, is_complete: false }),
        };
        let config = Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        RecommendedWatcher::new(handle_event, config.with_follow_symlinks(false)).map(Self).map_err(io::Error::other)
    }

    /// Fails if `directory` does not exist, or the system's limit on watches is reached.
    pub fn watch(&mut self, directory: &Path) -> io::Result<()> {
        self.0.watch(directory, RecursiveMode::NonRecursive).map_err(io::Error::other)
    }

    /// Like [`Watcher::watch`], for `directory` and all directories below it. Symbolic links are not followed.
    pub fn watch_tree(&mut self, directory: &Path) -> io::Result<()> {
        self.0.watch(directory, RecursiveMode::Recursive).map_err(io::Error::other)
    }

    /// Does nothing if `directory` is not watched.
    pub fn unwatch(&mut self, directory: &Path) {
        drop(self.0.unwatch(directory));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn write_is_reported_as_complete_once_closed() {
        let (directory, (sender, changes)) = (tempfile::tempdir().unwrap(), mpsc::channel());
        let mut watcher = Watcher::new(move |change| drop(sender.send(change))).unwrap();
        watcher.watch(directory.path()).unwrap();
        let path = directory.path().join("file");
        std::fs::write(&path, "text").unwrap();
        let mut changes = std::iter::from_fn(|| changes.recv_timeout(Duration::from_secs(10)).ok());
        assert_eq!(changes.next(), Some(Change { path: Some(path.clone()), is_complete: false }));
        assert_eq!(changes.find(|change| change.is_complete).unwrap().path, Some(path));
    }
}
