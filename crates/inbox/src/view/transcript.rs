//! An agent's events as the items of a transcript.

use askup_protocol::{AgentEvent, Behavior, Call, TurnOutcome};
use askup_text::visible_lines;
use serde::{Deserialize, Serialize};

use super::fields::get_command;
use super::markdown::render_markdown;
use super::{Line, LineKind, Span, Summary, Tone, clip, count};

const MAX_TEXT_BYTES: usize = 32 << 10;
const MAX_TEXT_LINES: usize = 400;
const MAX_RESULT_BYTES: usize = 4 << 10;
const MAX_RESULT_LINES: usize = 12;
const LABEL_COLUMNS: usize = 60;

/// Selects a page of a transcript by byte offsets in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TranscriptPosition {
    Last,
    Before(u64),
    After(u64),
}

/// Consecutive events or items, and their byte range in the transcript's file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TranscriptPage<T = TranscriptItem> {
    pub items: Vec<T>,
    pub start: u64,
    pub end: u64,
    /// No complete event followed the page when it was read.
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ItemKind {
    /// A prompt or a follow-up.
    Message,
    /// The model's text.
    Reply,
    Call,
    Allowed,
    Denied,
    Result,
    Error,
    /// A stall, an interrupt or a failed turn.
    Notice,
    /// A plain command's output.
    Output,
}

/// One event as safe text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TranscriptItem {
    pub kind: ItemKind,
    /// The sender, the tool or the verdict. It may be empty.
    pub label: String,
    pub lines: Vec<Line>,
}

impl TranscriptPage<AgentEvent> {
    /// Drops the events that say nothing to a reader, such as usage totals.
    pub fn render(self) -> TranscriptPage {
        let Self { items, start, end, is_last } = self;
        TranscriptPage { items: items.into_iter().filter_map(render_event).collect(), start, end, is_last }
    }
}

fn render_event(event: AgentEvent) -> Option<TranscriptItem> {
    let render_text = |text: &str| render_limited(text, MAX_TEXT_BYTES, MAX_TEXT_LINES, split_lines);
    let render_brief = |text: &str| render_limited(text, MAX_RESULT_BYTES, MAX_RESULT_LINES, split_lines);
    let (kind, label, lines) = match event {
        AgentEvent::UserMessage { from, text } => (ItemKind::Message, from, render_text(&text)),
        AgentEvent::Text { text } => {
            (ItemKind::Reply, String::new(), render_limited(&text, MAX_TEXT_BYTES, MAX_TEXT_LINES, render_markdown))
        }
        AgentEvent::ToolCall { tool, input, .. } => {
            let call = Call::new(tool, input.into(), "/");
            let text = get_command(&call).unwrap_or_else(|| Summary::of(&call).text);
            (ItemKind::Call, call.tool, render_brief(&text))
        }
        AgentEvent::Verdict { behavior: Behavior::Allow, reason, .. } => {
            (ItemKind::Allowed, "allowed".into(), render_brief(&reason))
        }
        AgentEvent::Verdict { reason, .. } => (ItemKind::Denied, "denied".into(), render_brief(&reason)),
        AgentEvent::ToolResult { output, .. } if output.trim().is_empty() => return None,
        AgentEvent::ToolResult { output, is_error, .. } => {
            (if is_error { ItemKind::Error } else { ItemKind::Result }, String::new(), render_brief(&output))
        }
        AgentEvent::Stall { cause, detail } => (ItemKind::Notice, cause.to_string(), render_brief(&detail)),
        AgentEvent::TurnEnd { outcome: TurnOutcome::Interrupted, .. } => {
            (ItemKind::Notice, "interrupted".into(), Vec::new())
        }
        AgentEvent::TurnEnd { error: Some(error), .. } => (ItemKind::Notice, "failed".into(), render_brief(&error)),
        AgentEvent::Output { text, .. } => (ItemKind::Output, String::new(), render_text(&text)),
        _ => return None,
    };
    Some(TranscriptItem { kind, label: clip(&label, LABEL_COLUMNS), lines })
}

/// Renders the start of `text`, and marks the cut if there is one.
fn render_limited(text: &str, max_bytes: usize, max_lines: usize, render: fn(&str) -> Vec<Line>) -> Vec<Line> {
    let start = &text[..text.floor_char_boundary(max_bytes)];
    let (start, rest) = text.split_at(start.split_inclusive('\n').take(max_lines).map(str::len).sum());
    let mut lines = render(start);
    if !rest.is_empty() {
        let text = count(rest.lines().count(), "more line");
        lines.push(Line { kind: LineKind::Cut, spans: vec![Span { text, tone: Tone::Plain }] });
    }
    lines
}

fn split_lines(text: &str) -> Vec<Line> {
    let to_span = |line| Span { text: render_output_line(line), tone: Tone::Plain };
    text.lines().map(|line| Line { kind: LineKind::Prose, spans: vec![to_span(line)] }).collect()
}

/// Makes a line of a program's output safe. Sequences that only set colours are dropped, and all others are spelt out.
pub(crate) fn render_output_line(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first = parts.next().unwrap_or_default().to_owned();
    let text = parts.fold(first, |text, part| {
        match part.trim_start_matches(|character| matches!(character, '0'..='9' | ';' | ':')).strip_prefix('m') {
            Some(rest) => text + rest,
            None => text + "\x1b[" + part,
        }
    });
    visible_lines(&text).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::Body;

    #[test]
    fn a_result_is_cut_with_a_mark_and_stays_text() {
        let output = format!("\x1b[1;31merror\x1b[m\r\n\x1b[2Jgone\rx\n{}", "more\n".repeat(30));
        let item = render_event(AgentEvent::ToolResult { id: "1".into(), output, is_error: true }).unwrap();
        let text = Body { lines: item.lines, cut: false }.plain();
        assert!(text.starts_with("error\n⟨ESC⟩[2Jgone⟨CR⟩x\n") && text.ends_with("… 20 more lines"), "{text}");
    }
}
