//! Answers found in the transcripts that Claude Code keeps: one JSON object a line, under `projects/`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use askup_protocol::Timestamp;
use askup_terms::{Call, Context, Input, Scope};
use foldhash::{HashMap, HashSet};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Learner;
use crate::{Error, Filter, Progress};

/// What the result of a call that was not let run says, in lower case. Newer versions also mark the line.
const REFUSALS: [&str; 7] =
    ["doesn't want to", "was rejected", "been denied", "was denied", "haven't granted", "hook error", "blocked"];
/// Modes in which a call that ran need not have been shown to anyone.
const UNATTENDED_MODES: [&str; 2] = ["bypassPermissions", "auto"];

/// What was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transcripts {
    pub files: u64,
    /// Calls that were left out because they ran in a mode that asks nobody.
    pub unattended: u64,
    /// Lines that are not JSON of the known shape.
    pub unreadable: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    cwd: Option<PathBuf>,
    timestamp: Option<String>,
    permission_mode: Option<String>,
    tool_denial_kind: Option<String>,
    permission_decision: Option<Recorded>,
    #[serde(borrow)]
    message: Option<Message<'a>>,
}

/// Who decided, which newer versions note beside a result.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Recorded {
    decision: String,
    source: String,
}

#[derive(Deserialize)]
struct Message<'a> {
    /// Text, or a list of blocks.
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Block<'a> {
    r#type: String,
    #[serde(alias = "tool_use_id")]
    id: Option<String>,
    name: Option<String>,
    input: Option<Input>,
    is_error: Option<bool>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

enum Answer {
    /// The person allowed it.
    Approved,
    /// It ran, and the transcript does not say who allowed it.
    Ran,
    Refused,
    /// Settings or a hook allowed it, or it failed, perhaps before anyone was asked.
    Other,
}

impl Block<'_> {
    fn answer(&self, row: &Row<'_>) -> Answer {
        let text = self.content.map_or("", RawValue::get);
        let start = text[..text.floor_char_boundary(600)].to_lowercase();
        let recorded = row.permission_decision.as_ref();
        match self.is_error {
            _ if row.tool_denial_kind.is_some() || recorded.is_some_and(|it| it.decision == "reject") => {
                Answer::Refused
            }
            _ if recorded.is_some_and(|it| it.decision == "accept" && it.source.starts_with("user_")) => {
                Answer::Approved
            }
            _ if recorded.is_some() => Answer::Other,
            None | Some(false) => Answer::Ran,
            _ if start.starts_with("\"exit code") => Answer::Ran,
            _ if REFUSALS.iter().any(|words| start.contains(words)) => Answer::Refused,
            _ => Answer::Other,
        }
    }
}

/// Receives what transcripts hold.
pub(super) trait TranscriptSink {
    /// Whether to read a session that started in `directory`.
    fn accepts_session(&self, _directory: &Path) -> bool {
        true
    }

    /// Called once for every call, whatever became of it.
    fn record_call(&mut self, _call: &Call) {}

    fn record_answer(&mut self, _context: &Arc<Context>, _call: &Call, _is_approved: bool) -> Result<(), Error> {
        Ok(())
    }
}

impl TranscriptSink for Learner<'_> {
    fn record_answer(&mut self, context: &Arc<Context>, call: &Call, is_approved: bool) -> Result<(), Error> {
        if is_approved { self.approve(context, call) } else { self.refuse(context, call, false) }
    }
}

struct Reader<'a> {
    sink: &'a mut dyn TranscriptSink,
    filter: &'a Filter,
    /// A resumed session repeats the calls of the one before.
    seen: HashSet<String>,
    /// The last mode of each session, by its transcript's path without the extension.
    unattended: HashMap<PathBuf, bool>,
    read: Transcripts,
}

impl Learner<'_> {
    /// Learns from the transcripts in or below `path`. Of `filter`, only the tools, directory and times count.
    pub fn read_claude(&mut self, path: &Path, filter: &Filter, progress: &Progress) -> Result<Transcripts, Error> {
        read_transcripts(path, filter, progress, self)
    }
}

pub(super) fn read_transcripts(
    path: &Path,
    filter: &Filter,
    progress: &Progress,
    sink: &mut dyn TranscriptSink,
) -> Result<Transcripts, Error> {
    let failed = |path: &Path, cause| Error::Transcript { path: path.into(), cause };
    let mut files = Vec::new();
    path.metadata().map_err(|cause| failed(path, cause))?;
    for entry in ignore::WalkBuilder::new(path).standard_filters(false).build() {
        let file = entry.map_err(|error| failed(path, io::Error::other(error)))?.into_path();
        files.extend(
            Some(file)
                .filter(|file| file.is_file() && (file == path || file.extension().is_some_and(|end| end == "jsonl"))),
        );
    }
    // A session comes before its sub-agents, which lie in a directory named after it and share its mode.
    files.sort_by_key(|file| (file.components().count(), file.clone()));
    let (seen, unattended, read) = Default::default();
    let mut reader = Reader { sink, filter, seen, unattended, read };
    for file in &files {
        let lines =
            File::open(file).map(|file| BufReader::new(file).split(b'\n')).map_err(|cause| failed(file, cause))?;
        reader.session(file, lines.map(|line| line.map_err(|cause| failed(file, cause))))?;
        progress(reader.read.files, files.len() as u64);
    }
    Ok(reader.read)
}

impl Reader<'_> {
    fn session(&mut self, file: &Path, lines: impl Iterator<Item = Result<Vec<u8>, Error>>) -> Result<(), Error> {
        let mut unattended = file.ancestors().any(|dir| self.unattended.get(dir) == Some(&true));
        let (mut context, mut open) = (None::<Arc<Context>>, HashMap::default());
        for line in lines {
            let line = line?;
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            let Ok(row) = serde_json::from_slice::<Row<'_>>(line) else {
                self.read.unreadable += u64::from(!line.is_empty());
                continue;
            };
            unattended = row.permission_mode.as_deref().map_or(unattended, |mode| UNATTENDED_MODES.contains(&mode));
            // The session's project is where it started; later lines follow its `cd`.
            let cwd = row.cwd.as_ref().filter(|cwd| cwd.is_absolute());
            if context.is_none() && cwd.is_some_and(|cwd| !self.sink.accepts_session(cwd)) {
                return Ok(());
            }
            context = context
                .or_else(|| Some(Arc::new(Context::single(Scope { dir: cwd?.clone(), ..Scope::default() }, None))));
            let blocks = row
                .message
                .as_ref()
                .and_then(|message| serde_json::from_str::<Vec<Block<'_>>>(message.content?.get()).ok());
            let Some((context, blocks)) = context.as_ref().zip(blocks) else { continue };
            for block in blocks {
                match (block.r#type.as_str(), &block.id, &block.name, &block.input) {
                    ("tool_use", Some(id), Some(tool), Some(input)) if self.seen.insert(id.clone()) => {
                        let cwd = cwd.unwrap_or(&context.levels[0].scope.dir);
                        let call = Call::new(tool, input.clone(), cwd);
                        self.sink.record_call(&call);
                        open.insert(id.clone(), call);
                    }
                    ("tool_result", Some(id), ..) => match (open.remove(id), block.answer(&row)) {
                        (Some(call), Answer::Refused) => self.sink.record_answer(context, &call, false)?,
                        (Some(_), Answer::Ran) if unattended => self.read.unattended += 1,
                        (Some(call), Answer::Approved | Answer::Ran) if self.matches(&call, &row) => {
                            self.sink.record_answer(context, &call, true)?
                        }
                        _ => {}
                    },
                    _ => {}
                }
            }
        }
        self.unattended.insert(file.with_extension(""), unattended);
        self.read.files += 1;
        Ok(())
    }

    fn matches(&self, call: &Call, row: &Row<'_>) -> bool {
        let at = row
            .timestamp
            .as_ref()
            .and_then(|time| time.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok());
        self.filter.matches_call(call, &call.cwd, at.map_or_else(Timestamp::now, Timestamp))
    }
}
