//! Agents' log files: writing with rotation, and following.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use askup_os::watch::{Change, Watcher};
use askup_protocol::{RunId, StateDir};
use tokio::sync::Notify;

use crate::error::{IoContext, Result};

/// A log of this size is renamed to `NAME.log.1`, so that an agent cannot fill the journal's disk.
const ROTATION_BYTES: u64 = 128 << 20;
/// A longer line is split.
const MAX_LINE_BYTES: usize = 64 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Creates `directory` and its missing ancestors with mode 0700.
pub fn create_private_directory(directory: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory).with_path("create", directory)
}

/// Takes a shared lock that keeps `run_directory` from being pruned until the returned file is closed.
pub fn lock_run_directory(run_directory: &Path) -> Option<File> {
    File::open(run_directory).ok().filter(|directory| directory.try_lock_shared().is_ok())
}

/// Returns the runs that have a directory, in no particular order.
pub fn list_runs(state_dir: &StateDir) -> impl Iterator<Item = RunId> {
    let entries = fs::read_dir(state_dir.runs()).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Returns the latest run in which an agent called `name` has a log, considering only `run` if that is set.
pub fn find_latest_run(state_dir: &StateDir, name: &str, run: Option<RunId>) -> Option<RunId> {
    let runs = list_runs(state_dir).filter(|candidate| run.is_none_or(|run| run == *candidate) && !name.contains('/'));
    runs.filter(|run| state_dir.agent_log(*run, name).exists()).max()
}

/// Appends to a log. Write errors are ignored, since the agent must keep running.
pub(crate) struct LogWriter {
    path: PathBuf,
    file: Option<File>,
    length: u64,
}

impl LogWriter {
    pub fn open(path: PathBuf) -> Self {
        let file = File::options().create(true).append(true).mode(0o600).open(&path).ok();
        let length = file.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |metadata| metadata.len());
        Self { path, file, length }
    }

    pub fn append(&mut self, bytes: &[u8]) {
        if self.length >= ROTATION_BYTES && fs::rename(&self.path, self.path.with_added_extension("1")).is_ok() {
            *self = Self::open(self.path.clone());
        }
        if self.file.as_mut().is_some_and(|file| file.write_all(bytes).is_ok()) {
            self.length += bytes.len() as u64;
        }
    }

    /// Returns a reader of all that is appended from now on.
    pub fn create_reader(&self) -> LogReader {
        LogReader::open_at(self.path.clone(), self.length)
    }
}

/// Reads a log that may not exist yet, may grow and may be rotated. A read of 0 bytes means that nothing is new.
pub struct LogReader {
    path: PathBuf,
    file: Option<File>,
}

impl LogReader {
    pub fn new(path: PathBuf) -> Self {
        Self::open_at(path, 0)
    }

    /// Returns a reader that starts at byte `offset` of the current file.
    pub fn open_at(path: PathBuf, offset: u64) -> Self {
        let file = File::open(&path).and_then(|mut file| file.seek(SeekFrom::Start(offset)).map(|_| file)).ok();
        Self { path, file }
    }
}

impl Read for LogReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            // Opened before the read, so that the end of a file that is rotated in between is not skipped.
            let current_file = File::open(&self.path).ok();
            if let Some(file) = &mut self.file
                && let length @ 1.. = file.read(buffer)?
            {
                return Ok(length);
            }
            let get_inode = |file: &Option<File>| Some(file.as_ref()?.metadata().ok()?.ino());
            if current_file.is_none() || get_inode(&current_file) == get_inode(&self.file) {
                return Ok(0);
            }
            self.file = current_file;
        }
    }
}

/// Signals that a log may have grown. It polls if the directory cannot be watched, as when no inotify watch is left.
pub struct ChangeWatcher {
    changes: Arc<Notify>,
    watcher: Option<Watcher>,
}

impl ChangeWatcher {
    /// Watches the files that have the stem of `log_path`, whatever their extension.
    pub fn new(log_path: &Path) -> Self {
        let (changes, stem) = (Arc::new(Notify::new()), log_path.with_extension(""));
        let sender = Arc::clone(&changes);
        let on_change = move |change: Change| {
            if change.path.is_none_or(|path| path.with_extension("") == stem) {
                sender.notify_one();
            }
        };
        let directory = log_path.parent().unwrap_or(log_path);
        let watcher = Watcher::new(on_change).and_then(|mut watcher| watcher.watch(directory).map(|()| watcher));
        Self { changes, watcher: watcher.ok() }
    }

    /// It is cancel safe.
    pub async fn wait_for_change(&self) {
        match self.watcher {
            Some(_) => self.changes.notified().await,
            None => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
}

/// Splits a byte stream into lines that are safe to print on a terminal.
#[derive(Default)]
pub struct LineSplitter {
    partial_line: Vec<u8>,
}

impl LineSplitter {
    /// Calls `on_line` with each line that `bytes` completes.
    pub fn push(&mut self, bytes: &[u8], mut on_line: impl FnMut(&str) -> io::Result<()>) -> io::Result<()> {
        for segment in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.partial_line.extend_from_slice(segment);
            if segment.ends_with(b"\n") || self.partial_line.len() >= MAX_LINE_BYTES {
                self.finish(&mut on_line)?;
            }
        }
        Ok(())
    }

    /// Calls `on_line` with the last line, if that had no line feed.
    pub fn finish(&mut self, mut on_line: impl FnMut(&str) -> io::Result<()>) -> io::Result<()> {
        if self.partial_line.is_empty() {
            return Ok(());
        }
        let line = String::from_utf8_lossy(&self.partial_line);
        let result = on_line(&askup_text::visible_lines(line.trim_end_matches(['\n', '\r'])));
        self.partial_line.clear();
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn watcher_polls_when_it_cannot_watch() {
        let watcher = ChangeWatcher::new("/nonexistent/a.log".as_ref());
        assert!(watcher.watcher.is_none());
        tokio::time::timeout(Duration::from_secs(60), watcher.wait_for_change()).await.unwrap();
    }

    #[test]
    fn reader_continues_across_rotation() {
        let directory = tempfile::tempdir().unwrap();
        let mut writer = LogWriter::open(directory.path().join("a.log"));
        writer.append(b"skipped ");
        let mut reader = writer.create_reader();
        writer.append(b"old ");
        writer.length = ROTATION_BYTES;
        writer.append(b"new");
        assert_eq!(io::read_to_string(&mut reader).unwrap(), "old new");
        assert_eq!(fs::read(directory.path().join("a.log")).unwrap(), b"new");
    }
}
