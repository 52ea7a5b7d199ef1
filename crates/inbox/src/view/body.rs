//! A call's whole input as lines of safe text.

use std::ops::Range;
use std::time::{Duration, Instant};

use askup_protocol::{Call, Part, Pending, Ruling, ToolCall, ToolKind};
use askup_text::{visible, visible_lines};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use similar::{Algorithm, DiffTag};

use super::fields::{RawFields, has_claim, is_shell};
use super::reserved;
use super::summary::clip;

const PREVIEW_LINES: usize = 200;
const PREVIEW_BYTES: usize = 16 << 10;
/// Past this many lines, a full body writes line breaks as `⟨LF⟩`, so that its memory is in proportion to the input.
const FULL_LINES: usize = 200_000;
/// A larger edit is shown as all of the old text and then all of the new.
const DIFFED_BYTES: usize = 256 << 10;
const DIFF_TIME: Duration = Duration::from_millis(50);
const NAME_COLUMNS: usize = 200;

/// How much of an input to lay out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Extent {
    /// At most 200 lines and 16 KiB.
    Preview,
    Full,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Body {
    pub lines: Vec<Line>,
    /// Part of the input is left out, and a `Cut` line says so. Offer [`Extent::Full`] before an approval.
    pub cut: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Line {
    pub kind: LineKind,
    pub spans: Vec<Span>,
}

/// Draw each kind with its [`LineKind::gutter`], so that a worker's text cannot pass for another kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LineKind {
    /// A field's name, with its value unless the lines below hold that.
    Field,
    /// The first line of a command.
    Command,
    /// A later line of a command, or a line of a field's value.
    Text,
    Added,
    Removed,
    /// A line that an edit leaves as it is.
    Kept,
    /// Says what was left out.
    Cut,
    /// What askup's own request asks for.
    Heading,
    /// A remark by askup.
    Note,
    Warning,
    /// A check that succeeded.
    Passed,
    /// The totals of a merge. Its files follow as `Kept` lines.
    Diffstat,
    /// A line of a transcript.
    Prose,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Span {
    pub text: String,
    pub tone: Tone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Plain,
    /// The name of a field.
    Label,
    /// A part of a command that needs permission.
    Needs,
    // Markdown.
    Strong,
    Emphasis,
    Code,
    // Syntax highlighting.
    Comment,
    Constant,
    Keyword,
    Name,
    String,
}

impl LineKind {
    /// Two columns to draw before the line, or none.
    pub fn gutter(self) -> &'static str {
        match self {
            Self::Field | Self::Prose => "",
            Self::Diffstat => "± ",
            Self::Command => "$ ",
            Self::Text => "│ ",
            Self::Added => "+ ",
            Self::Removed => "- ",
            Self::Kept => "  ",
            Self::Cut => "… ",
            Self::Heading => "» ",
            Self::Note => "· ",
            Self::Warning => "! ",
            Self::Passed => "✓ ",
        }
    }
}

impl Body {
    /// Lays out every field of the input, but for a `description` that is only the worker's claim about the call.
    pub fn of(call: &Call, parts: &[Part], extent: Extent) -> Self {
        Self::build(call, parts, extent, None)
    }

    /// As [`Body::of`], but a write over an existing file of this host is a diff against that file. The result holds
    /// text that the request does not, so it must not be sent to a third party.
    pub fn of_pending(request: &Pending, extent: Extent) -> Self {
        let call = &request.call;
        let read_existing_file = || {
            let Ok(ToolCall::Write { paths }) = call.parse() else { return None };
            askup_os::bounded_read::read_to_string(&call.cwd.join(paths.first()?), DIFFED_BYTES as u64).ok()
        };
        let is_local_write = request.host.is_none() && call.kind() == ToolKind::Write;
        Self::build(call, &request.parts, extent, is_local_write.then_some(&read_existing_file))
    }

    fn build(
        call: &Call,
        parts: &[Part],
        extent: Extent,
        read_existing_file: Option<&dyn Fn() -> Option<String>>,
    ) -> Self {
        let bytes_left = if extent == Extent::Full { usize::MAX } else { PREVIEW_BYTES };
        let mut writer = Writer { body: Self::default(), extent, bytes_left };
        let card = call.kind().is_reserved().then(|| reserved::describe_call(&call.parse().ok()?, extent)).flatten();
        match (card, RawFields::of(&call.input)) {
            (Some(lines), _) => lines.iter().for_each(|(kind, text)| writer.write_card_line(*kind, text)),
            (None, Some(fields)) => writer.call(call, fields, parts, read_existing_file),
            (None, None) => writer.block(LineKind::Text, call.input.as_str()),
        }
        if writer.body.cut {
            let text = format!("cut here; the whole input has {} bytes", call.input.as_str().len());
            writer.body.lines.push(Line { kind: LineKind::Cut, spans: vec![Span { text, tone: Tone::Plain }] });
        }
        // A card can leave out part of a list by itself.
        writer.body.cut |= writer.body.lines.iter().any(|line| line.kind == LineKind::Cut);
        writer.body
    }

    /// The lines with their gutters, for a place that has no styles.
    pub fn plain(&self) -> String {
        let line = |line: &Line| {
            let spans = line.spans.iter().map(|span| span.text.as_str());
            std::iter::once(line.kind.gutter()).chain(spans).collect::<String>()
        };
        self.lines.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

struct Writer {
    body: Body,
    extent: Extent,
    bytes_left: usize,
}

impl Writer {
    fn write_card_line(&mut self, kind: LineKind, text: &str) {
        // A line break in a name must not start another line of askup's own kind.
        if kind == LineKind::Text { self.block(kind, text) } else { self.block(kind, &visible(text)) }
    }

    fn call(
        &mut self,
        call: &Call,
        mut fields: RawFields,
        parts: &[Part],
        read_existing_file: Option<&dyn Fn() -> Option<String>>,
    ) {
        let is_write = call.kind() == ToolKind::Write;
        if has_claim(call) {
            fields.take::<String>("description");
        }
        if is_shell(call)
            && let Some(command) = fields.take::<String>("command")
        {
            self.command(&command, parts);
        }
        if let Some(path) = fields.0.remove("file_path") {
            self.field("file_path", path);
        }
        if is_write
            && !fields.0.contains_key("old_string")
            && !fields.0.contains_key("edits")
            && let Some(content) = fields.take::<String>("content")
        {
            self.fields(fields);
            let existing = read_existing_file.and_then(|read| read()).unwrap_or_default();
            if content.is_empty() {
                self.labelled("content", "\"\"");
            }
            if !existing.is_empty() {
                self.block(LineKind::Note, "It replaces the existing file:");
            }
            return self.diff(&existing, &content);
        }
        if is_write
            && let Some(edits) = fields.0.get("edits").copied()
            && let Ok(edits) = serde_json::from_str::<Vec<_>>(edits.get())
        {
            fields.0.remove("edits");
            self.fields(fields);
            for (index, edit) in edits.into_iter().enumerate() {
                self.labelled("edit", &(index + 1).to_string());
                self.edit(RawFields(edit));
            }
            return;
        }
        if is_write { self.edit(fields) } else { self.fields(fields) }
    }

    fn edit(&mut self, mut fields: RawFields) {
        let change = fields.get::<String>("old_string").zip(fields.get::<String>("new_string"));
        if change.is_some() {
            fields.0.retain(|name, _| name != "old_string" && name != "new_string");
        }
        self.fields(fields);
        if let Some((old, new)) = change {
            self.diff(&old, &new);
        }
    }

    /// Short values first, so that a long one cannot push them out of sight.
    fn fields(&mut self, fields: RawFields) {
        let mut fields: Vec<_> = fields.0.into_iter().collect();
        fields.sort_by_key(|(_, value)| value.get().len() > NAME_COLUMNS || value.get().contains("\\n"));
        for (name, value) in fields {
            self.field(&name, value);
        }
    }

    fn field(&mut self, name: &str, value: &RawValue) {
        match serde_json::from_str::<String>(value.get()) {
            Ok(text) if text.contains('\n') => {
                self.labelled(name, "");
                self.block(LineKind::Text, &text);
            }
            // The quotes stay where they tell a string from a number, or show spaces at its ends.
            Ok(text)
                if !text.is_empty() && text.trim() == text && serde_json::from_str::<&RawValue>(&text).is_err() =>
            {
                self.labelled(name, &text);
            }
            _ => self.labelled(name, value.get()),
        }
    }

    fn labelled(&mut self, name: &str, value: &str) {
        if self.start(LineKind::Field) {
            let plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
            let name = if plain { name.into() } else { format!("\"{}\"", name.replace('"', "\\\"")) };
            self.span(&(name + ": "), Tone::Label);
            self.span(value, Tone::Plain);
        }
    }

    fn command(&mut self, command: &str, parts: &[Part]) {
        let mut needed: Vec<Range<usize>> =
            parts.iter().filter(|part| part.ruling != Ruling::Allow).map(|part| part.span.clone()).collect();
        needed.retain(|span| command.get(span.clone()).is_some());
        needed.sort_unstable_by_key(|span| span.start);
        self.start(LineKind::Command);
        let mut done = 0;
        for span in needed {
            let (start, end) = (span.start.max(done), span.end.max(done));
            self.flow(LineKind::Text, &command[done..start], Tone::Plain);
            self.flow(LineKind::Text, &command[start..end], Tone::Needs);
            done = end;
        }
        self.flow(LineKind::Text, &command[done..], Tone::Plain);
    }

    fn diff(&mut self, old: &str, new: &str) {
        if old.is_empty() || new.is_empty() || old.len() + new.len() > DIFFED_BYTES {
            for (kind, text) in [(LineKind::Removed, old), (LineKind::Added, new)] {
                if !text.is_empty() {
                    self.block(kind, text.strip_suffix('\n').unwrap_or(text));
                }
            }
            return;
        }
        // A line break that only one side ends in shows as an empty line.
        let (old, new) = old.strip_suffix('\n').zip(new.strip_suffix('\n')).unwrap_or((old, new));
        let (old, new): (Vec<_>, Vec<_>) = (old.split('\n').collect(), new.split('\n').collect());
        let deadline = Some(Instant::now() + DIFF_TIME);
        for change in similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline) {
            let (tag, before, after) = change.as_tag_tuple();
            if tag == DiffTag::Equal {
                old[before].iter().for_each(|line| self.block(LineKind::Kept, line));
            } else {
                old[before].iter().for_each(|line| self.block(LineKind::Removed, line));
                new[after].iter().for_each(|line| self.block(LineKind::Added, line));
            }
        }
    }

    fn block(&mut self, kind: LineKind, text: &str) {
        if self.start(kind) {
            self.flow(kind, text, Tone::Plain);
        }
    }

    /// Continues the last line with `text`, and starts a line of `kind` at each line break.
    fn flow(&mut self, kind: LineKind, mut text: &str, tone: Tone) {
        while self.body.lines.len() < FULL_LINES
            && let Some((line, rest)) = text.split_once('\n')
        {
            self.span(line, tone);
            if !self.start(kind) {
                return;
            }
            text = rest;
        }
        self.span(text, tone);
    }

    /// Starts a line, if there is room for one.
    fn start(&mut self, kind: LineKind) -> bool {
        self.body.cut |= self.extent == Extent::Preview && self.body.lines.len() >= PREVIEW_LINES;
        if !self.body.cut {
            self.body.lines.push(Line { kind, spans: Vec::new() });
        }
        !self.body.cut
    }

    fn span(&mut self, text: &str, tone: Tone) {
        let Some(line) = self.body.lines.last_mut().filter(|_| !text.is_empty() && !self.body.cut) else { return };
        let taken = &text[..text.floor_char_boundary(self.bytes_left)];
        self.bytes_left -= taken.len();
        self.body.cut = taken.len() < text.len();
        let text = if taken.contains('\n') { visible(taken) } else { visible_lines(taken) };
        line.spans.push(Span { text: text.into(), tone });
    }
}

/// A name or a short remark as safe text.
pub(super) fn name(text: &str) -> String {
    clip(text, NAME_COLUMNS)
}
