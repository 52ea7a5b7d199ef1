//! Reads an agent's transcript, backwards in pages or forwards as it grows.
//!
//! A vendor's agent has `NAME.jsonl`, with one [`Entry`] on each line. A plain command has only `NAME.log`, each line of
//! which is read as an [`AgentEvent::Output`].

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use askup_protocol::{AgentEvent, OutputStream, RunId, StateDir, Timestamp};
use serde::{Deserialize, Serialize};

use crate::log::{ChangeWatcher, LogReader};

/// The maximum size of one page or batch, and so of one line.
pub(crate) const MAX_READ_BYTES: usize = 1 << 20;

/// One event of a transcript. Its texts are not yet safe for a terminal or a page.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// `None` for a plain command's output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    #[serde(flatten)]
    pub event: AgentEvent,
}

/// Consecutive entries, and their byte range in the file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub entries: Vec<Entry>,
    /// Pass this to [`Transcript::read_page`] for the preceding page. It is 0 for the first page.
    pub start: u64,
    /// Pass this to [`Transcript::follow`] for the entries after this page.
    pub end: u64,
}

/// The transcript of one agent, which need not have started.
#[derive(Clone, Debug)]
pub struct Transcript {
    pub(crate) events_path: PathBuf,
    log_path: PathBuf,
}

#[derive(Clone, Copy)]
enum Format {
    Events,
    Text,
}

impl Format {
    /// Returns `None` for a damaged line.
    fn parse_line(self, line: &[u8]) -> Option<Entry> {
        let create_output =
            || AgentEvent::Output { stream: OutputStream::Stdout, text: String::from_utf8_lossy(line).into() };
        match self {
            Self::Events => serde_json::from_slice(line).ok(),
            Self::Text => Some(Entry { at: None, event: create_output() }),
        }
    }
}

impl Transcript {
    pub fn new(state_dir: &StateDir, run: RunId, name: &str) -> Self {
        let log_path = state_dir.agent_log(run, name);
        Self { events_path: log_path.with_extension("jsonl"), log_path }
    }

    /// Returns whether the agent has recorded events, as opposed to plain output or nothing.
    pub fn has_events(&self) -> bool {
        self.events_path.exists()
    }

    /// Returns the last `max_entries` complete lines before the byte offset `end`, or before the end of the file.
    pub fn read_page(&self, end: Option<u64>, max_entries: usize) -> io::Result<Page> {
        let Some((path, format)) = self.find_file() else { return Ok(Page::default()) };
        let file = File::open(path)?;
        let end = end.unwrap_or(u64::MAX).min(file.metadata()?.len());
        let window_start = end.saturating_sub(MAX_READ_BYTES as u64);
        let mut window = vec![0; (end - window_start) as usize];
        file.read_exact_at(&mut window, window_start)?;
        let mut lines: Vec<&[u8]> = window.split_inclusive(|byte| *byte == b'\n').collect();
        let partial_line = lines.pop_if(|line| !line.ends_with(b"\n") && line.len() < MAX_READ_BYTES);
        let end = end - partial_line.map_or(0, <[u8]>::len) as u64;
        // The window may begin in the middle of a line, which then belongs to the preceding page.
        let first_index = lines.len().saturating_sub(max_entries).max(usize::from(window_start > 0 && lines.len() > 1));
        let lines = &lines[first_index..];
        let start = end - lines.iter().map(|line| line.len() as u64).sum::<u64>();
        Ok(Page { entries: lines.iter().filter_map(|line| format.parse_line(line)).collect(), start, end })
    }

    /// Returns the first `max_entries` complete lines from the byte offset `start` on. If the file has been rotated and
    /// is shorter than that, the page is empty and starts at the file's end.
    pub fn read_page_after(&self, start: u64, max_entries: usize) -> io::Result<Page> {
        let Some((path, format)) = self.find_file() else { return Ok(Page::default()) };
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        let start = start.min(length);
        let mut window = vec![0; (length - start).min(MAX_READ_BYTES as u64) as usize];
        file.read_exact_at(&mut window, start)?;
        let is_complete = |line: &&[u8]| line.ends_with(b"\n") || line.len() == MAX_READ_BYTES;
        let lines =
            Vec::from_iter(window.split_inclusive(|byte| *byte == b'\n').take_while(is_complete).take(max_entries));
        let end = start + lines.iter().map(|line| line.len() as u64).sum::<u64>();
        Ok(Page { entries: lines.iter().filter_map(|line| format.parse_line(line)).collect(), start, end })
    }

    /// Returns a reader of the entries from the byte `offset` on.
    pub fn follow(&self, offset: u64) -> Follower {
        Follower { transcript: self.clone(), offset, source: None, partial_line: Vec::new(), watcher: None }
    }

    fn find_file(&self) -> Option<(&PathBuf, Format)> {
        // A runner creates the events file first, so the log is tested first.
        let has_log = self.log_path.exists();
        if self.has_events() {
            Some((&self.events_path, Format::Events))
        } else {
            has_log.then_some((&self.log_path, Format::Text))
        }
    }
}

/// Reads a transcript as it grows, across rotations.
pub struct Follower {
    transcript: Transcript,
    offset: u64,
    source: Option<(BufReader<LogReader>, Format)>,
    partial_line: Vec<u8>,
    /// Created by the first wait.
    watcher: Option<ChangeWatcher>,
}

impl Follower {
    /// Returns the next complete entries without waiting. The batch is empty if there are none.
    pub fn read_batch(&mut self) -> io::Result<Vec<Entry>> {
        if self.source.is_none() {
            let open =
                |(path, format): (&PathBuf, _)| (BufReader::new(LogReader::open_at(path.clone(), self.offset)), format);
            self.source = self.transcript.find_file().map(open);
        }
        let Some((reader, format)) = &mut self.source else { return Ok(Vec::new()) };
        let (mut entries, mut batch_length) = (Vec::new(), 0);
        while entries.is_empty() || batch_length < MAX_READ_BYTES {
            let capacity = MAX_READ_BYTES - self.partial_line.len();
            batch_length += reader.take(capacity as u64).read_until(b'\n', &mut self.partial_line)?;
            if !self.partial_line.ends_with(b"\n") && self.partial_line.len() < MAX_READ_BYTES {
                break;
            }
            entries.extend(format.parse_line(&self.partial_line));
            self.partial_line.clear();
        }
        Ok(entries)
    }

    /// Waits for at least one new entry. It is cancel safe.
    pub async fn next_batch(&mut self) -> io::Result<Vec<Entry>> {
        loop {
            match (self.read_batch()?, &self.watcher) {
                (entries, _) if !entries.is_empty() => return Ok(entries),
                (_, Some(watcher)) => watcher.wait_for_change().await,
                (_, None) => self.watcher = Some(ChangeWatcher::new(&self.transcript.log_path)),
            }
        }
    }

    /// Returns the last line of an agent that has ended, if that line has no line feed.
    pub fn finish(self) -> Option<Entry> {
        self.source.filter(|_| !self.partial_line.is_empty())?.1.parse_line(&self.partial_line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::LogWriter;

    fn create_transcript(directory: &tempfile::TempDir) -> Transcript {
        Transcript { events_path: directory.path().join("a.jsonl"), log_path: directory.path().join("a.log") }
    }

    fn join_output(entries: &[Entry]) -> String {
        entries.iter().map(|entry| crate::render::render_event(&entry.event)).collect()
    }

    #[test]
    fn pages_and_follower_cover_each_line_once() {
        let directory = tempfile::tempdir().unwrap();
        let transcript = create_transcript(&directory);
        let mut log = LogWriter::open(transcript.log_path.clone());
        log.append(b"1\n2\n3\npart");
        let last_page = transcript.read_page(None, 2).unwrap();
        assert_eq!(join_output(&last_page.entries), "2\n3\n");
        let first_page = transcript.read_page(Some(last_page.start), 2).unwrap();
        assert_eq!((join_output(&first_page.entries).as_str(), first_page.start), ("1\n", 0));
        assert_eq!(transcript.read_page_after(first_page.end, 9).unwrap(), last_page);
        let mut follower = transcript.follow(last_page.end);
        assert_eq!(follower.read_batch().unwrap(), []);
        log.append(b"ial\nend");
        assert_eq!(join_output(&follower.read_batch().unwrap()), "partial\n");
        assert_eq!(join_output(follower.finish().as_slice()), "end");
    }

    #[test]
    fn follower_waits_for_events_file_and_skips_damaged_lines() {
        let directory = tempfile::tempdir().unwrap();
        let transcript = create_transcript(&directory);
        let mut follower = transcript.follow(0);
        assert_eq!(follower.read_batch().unwrap(), []);
        let lines = "{\"at\":1,\"ty\n{\"at\":2,\"type\":\"text\",\"text\":\"hello\"}\n";
        std::fs::write(&transcript.events_path, lines).unwrap();
        let expected = Entry { at: Some(Timestamp(2)), event: AgentEvent::Text { text: "hello".into() } };
        assert_eq!(follower.read_batch().unwrap(), [expected]);
    }
}
