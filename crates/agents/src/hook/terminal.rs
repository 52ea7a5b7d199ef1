//! Notices that the person answered in Claude Code's own prompt. It ends the hook on "no", but not on "yes".

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use askup_os::watch::Watcher;
use askup_terms::Fields;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::claude::tools::ToolUse;
use crate::json::{self, Json};

/// How far from the transcript's end the call is looked for.
const TAIL_BYTES: u64 = 4 << 20;

/// Resolves once the prompt has closed or the call has a result; with `None` if there is no way to tell.
pub async fn answered(context: &Value, tool_use: &ToolUse) -> Option<()> {
    let main = context.path("transcript_path").ok()?;
    // The status is the quicker sign, but it is the whole session's, and a sub-agent's prompt may not be showing yet.
    let (transcript, status) = match context["agent_id"].as_str() {
        Some(id) => (main.with_extension("").join(format!("subagents/agent-{id}.jsonl")), None),
        None => (main.clone(), status_file(&main)),
    };
    let (changed, mut changes) = mpsc::channel(1);
    let mut watcher = Watcher::new(move |_| _ = changed.try_send(())).ok()?;
    for dir in status.iter().chain([&transcript]).filter_map(|file| file.parent()) {
        drop(watcher.watch(dir));
    }
    let mut results = Results::new(transcript, tool_use);
    let mut was_waiting = false;
    loop {
        match status.as_deref().and_then(is_waiting) {
            Some(false) if was_waiting => return Some(()),
            waiting => was_waiting |= waiting == Some(true),
        }
        if results.has_new() == Some(true) {
            return Some(());
        }
        changes.recv().await?;
    }
}

fn status_file(transcript: &Path) -> Option<PathBuf> {
    let pid: u32 = std::env::var("CLAUDE_PID").ok()?.parse().ok()?;
    Some(transcript.ancestors().nth(3)?.join(format!("sessions/{pid}.json")))
}

fn is_waiting(status_file: &Path) -> Option<bool> {
    Some(json::parse(&fs::read(status_file).ok()?).ok()?["status"].as_str()? == "waiting")
}

/// Follows a transcript. The hook is not told the call's id, so it knows the call by its tool and subject.
struct Results<'a> {
    path: PathBuf,
    tool: &'a str,
    input: Fields,
    since: String,
    read: u64,
    ids: HashSet<String>,
}

impl<'a> Results<'a> {
    fn new(path: PathBuf, tool_use: &'a ToolUse) -> Self {
        let read = path.metadata().map_or(0, |file| file.len().saturating_sub(TAIL_BYTES));
        let since = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        Self { path, tool: &tool_use.tool, input: tool_use.parse_fields(), since, read, ids: HashSet::new() }
    }

    fn has_new(&mut self) -> Option<bool> {
        let (mut file, mut line) = (BufReader::new(File::open(&self.path).ok()?), Vec::new());
        file.seek(SeekFrom::Start(self.read)).ok()?;
        while file.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            self.read += line.len() as u64;
            let entry = json::parse(&line).unwrap_or_default();
            let is_new = entry["timestamp"].as_str().is_some_and(|time| *time >= *self.since);
            for block in entry["message"].items("content") {
                if self.is_the_call(block) {
                    self.ids.extend(block["id"].as_str().map(String::from));
                } else if is_new && block["tool_use_id"].as_str().is_some_and(|id| self.ids.contains(id)) {
                    return Some(true);
                }
            }
            line.clear();
        }
        Some(false)
    }

    fn is_the_call(&self, block: &Value) -> bool {
        let Self { tool, input, .. } = self;
        let same = |key: &str| input.get(key) == block["input"].get(key);
        block["type"] == "tool_use" && block["name"] == **tool && ["command", "file_path", "url"].into_iter().all(same)
    }
}
