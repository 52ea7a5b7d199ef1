//! A patch from git as rows of one height, so that a front end can draw any part of it without laying out the rest.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use askup_text::{visible, visible_lines};
use askup_worktree::{Diff, MAX_PATCH_BYTES};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use unicode_segmentation::UnicodeSegmentation;

use super::highlight::Highlighter;
use super::{Span, Tone};

/// Lines are highlighted in chunks of this many, each starting from the grammar's initial state.
const CHUNK_LINES: usize = 64;
const MIN_COLUMNS: usize = 10;
/// Headers that repeat the file's name or hold only object ids. All others, such as a change of mode, are shown.
const REDUNDANT_HEADERS: [&str; 4] = ["index ", "--- ", "+++ ", "similarity index "];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DiffLineKind {
    File,
    Hunk,
    /// A remark by git about the file.
    Note,
    Added,
    Removed,
    Kept,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DiffFile {
    /// Safe text.
    pub path: String,
    pub insertions: u64,
    pub deletions: u64,
    /// The index of its heading among the lines.
    pub line_index: usize,
}

#[derive(Debug)]
struct DiffLine {
    kind: DiffLineKind,
    file_index: usize,
    old_number: Option<u32>,
    new_number: Option<u32>,
    /// Without its prefix, and not yet safe.
    text: String,
}

/// One row on screen: a line, or a part of a line that is too wide.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DiffRow {
    pub kind: DiffLineKind,
    pub line_index: usize,
    pub is_continuation: bool,
    pub old_number: Option<u32>,
    pub new_number: Option<u32>,
    pub spans: Vec<Span>,
}

/// A person's remark on the line at `line_index`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Comment {
    pub line_index: usize,
    pub text: String,
}

#[derive(Debug, Default)]
pub struct DiffView {
    files: Vec<DiffFile>,
    lines: Vec<DiffLine>,
    highlighted_chunks: Mutex<HashMap<usize, Arc<Vec<Vec<Span>>>>>,
    last_layout: Mutex<Option<Arc<DiffLayout>>>,
}

/// Where each line starts when rows are `columns` wide.
#[derive(Debug)]
pub struct DiffLayout {
    columns: usize,
    /// The first row of each line, and then the number of rows.
    first_rows: Vec<usize>,
}

impl DiffLayout {
    pub fn get_row_count(&self) -> usize {
        self.first_rows.last().copied().unwrap_or(0)
    }

    pub fn get_first_row(&self, line_index: usize) -> usize {
        self.first_rows.get(line_index).copied().unwrap_or(self.get_row_count())
    }

    /// Returns the indexes of the lines that `rows` belong to.
    pub fn get_lines(&self, rows: &Range<usize>) -> Range<usize> {
        let first_rows = &self.first_rows[..self.first_rows.len().saturating_sub(1)];
        let start = first_rows.partition_point(|row| *row <= rows.start).saturating_sub(1);
        start..first_rows.partition_point(|row| *row < rows.end).max(start)
    }
}

impl DiffView {
    pub fn new(diff: &Diff) -> Self {
        let mut view = Self::default();
        let mut changes = diff.diffstat.files.iter();
        let patch = String::from_utf8_lossy(diff.patch.as_deref().unwrap_or_default());
        let (mut last_header, mut numbers) = ("", None::<(u32, u32)>);
        for line in patch.split_terminator('\n') {
            let (kind, text) = match (line.split_at_checked(1), numbers) {
                // A file that changes its type has two patches under one header.
                _ if line.starts_with("diff --git ") => {
                    numbers = None;
                    if std::mem::replace(&mut last_header, line) != line {
                        let change = changes.next();
                        let (insertions, deletions) = change.map_or((0, 0), |file| (file.insertions, file.deletions));
                        view.push_file(change.map_or(line, |file| &file.path), insertions, deletions);
                    }
                    continue;
                }
                (Some(("@", _)), _) => {
                    numbers = Some(parse_hunk_start(line).unwrap_or_default());
                    (DiffLineKind::Hunk, line)
                }
                (Some(("+", text)), Some(_)) => (DiffLineKind::Added, text),
                (Some(("-", text)), Some(_)) => (DiffLineKind::Removed, text),
                (Some((" ", text)), Some(_)) => (DiffLineKind::Kept, text),
                _ if REDUNDANT_HEADERS.iter().any(|prefix| line.starts_with(prefix)) => continue,
                _ if matches!(line, "new file mode 100644" | "deleted file mode 100644") => {
                    (DiffLineKind::Hunk, line.trim_end_matches(" mode 100644"))
                }
                _ => (DiffLineKind::Note, line),
            };
            let take_number = |number: &mut u32, skipped_kind| {
                let is_counted = matches!(kind, DiffLineKind::Added | DiffLineKind::Removed | DiffLineKind::Kept);
                (is_counted && kind != skipped_kind).then(|| std::mem::replace(number, number.saturating_add(1)))
            };
            let (old_number, new_number) = numbers.as_mut().map_or((None, None), |(old, new)| {
                (take_number(old, DiffLineKind::Added), take_number(new, DiffLineKind::Removed))
            });
            view.push_line(kind, text, old_number, new_number);
        }
        if diff.patch.is_none() {
            let notice =
                format!("The diff is larger than {} MiB, so only its files are listed.", MAX_PATCH_BYTES >> 20);
            view.push_line(DiffLineKind::Note, &notice, None, None);
            changes.for_each(|file| view.push_file(&file.path, file.insertions, file.deletions));
        }
        view
    }

    fn push_file(&mut self, path: &str, insertions: u64, deletions: u64) {
        let (path, line_index) = (visible(path).into_owned(), self.lines.len());
        self.files.push(DiffFile { path: path.clone(), insertions, deletions, line_index });
        self.push_line(DiffLineKind::File, &path, None, None);
    }

    fn push_line(&mut self, kind: DiffLineKind, text: &str, old_number: Option<u32>, new_number: Option<u32>) {
        let file_index = self.files.len().saturating_sub(1);
        self.lines.push(DiffLine { kind, file_index, old_number, new_number, text: text.into() });
    }

    pub fn files(&self) -> &[DiffFile] {
        &self.files
    }

    pub fn get_line_count(&self) -> usize {
        self.lines.len()
    }

    /// Returns the index of the file that the line at `line_index` belongs to.
    pub fn get_file_index(&self, line_index: usize) -> usize {
        self.lines.get(line_index).map_or(0, |line| line.file_index)
    }

    /// Returns the layout for rows of `columns`. It is computed again only when `columns` changes.
    pub fn get_layout(&self, columns: usize) -> Arc<DiffLayout> {
        let (mut last_layout, columns) = (self.last_layout.lock(), columns.max(MIN_COLUMNS));
        last_layout.take_if(|layout| layout.columns != columns);
        Arc::clone(last_layout.get_or_insert_with(|| {
            let mut first_rows = vec![0];
            for line in &self.lines {
                let row_count = if line.text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
                    line.text.len().div_ceil(columns).max(1)
                } else {
                    wrap_spans(&render_plain(&line.text), columns).len()
                };
                first_rows.push(first_rows[first_rows.len() - 1] + row_count);
            }
            Arc::new(DiffLayout { columns, first_rows })
        }))
    }

    /// Returns the chunks of `lines` that [`DiffView::highlight`] has not processed.
    fn find_plain_chunks(&self, lines: &Range<usize>) -> Vec<usize> {
        let highlighted_chunks = self.highlighted_chunks.lock();
        let chunks = lines.start / CHUNK_LINES..lines.end.min(self.lines.len()).div_ceil(CHUNK_LINES);
        chunks.filter(|chunk| !highlighted_chunks.contains_key(chunk)).collect()
    }

    pub fn is_highlighted(&self, lines: &Range<usize>) -> bool {
        self.find_plain_chunks(lines).is_empty()
    }

    /// Highlights `lines` for later calls of [`DiffView::render_rows`]. It can take tens of milliseconds.
    pub fn highlight(&self, lines: &Range<usize>) {
        for chunk in self.find_plain_chunks(lines) {
            let mut highlighter = None;
            let highlight_line = |line: &DiffLine| match self.files.get(line.file_index) {
                Some(file) if line.old_number.or(line.new_number).is_some() => {
                    highlighter.get_or_insert_with(|| Highlighter::for_path(&file.path)).highlight_line(&line.text)
                }
                _ => {
                    highlighter = None;
                    render_plain(&line.text)
                }
            };
            let spans = self.lines.iter().skip(chunk * CHUNK_LINES).take(CHUNK_LINES).map(highlight_line).collect();
            self.highlighted_chunks.lock().insert(chunk, Arc::new(spans));
        }
    }

    /// Returns `rows` of `layout`. A line that has not been highlighted is plain.
    pub fn render_rows(&self, layout: &DiffLayout, rows: Range<usize>) -> Vec<DiffRow> {
        let lines = layout.get_lines(&rows);
        let skipped_count = rows.start.saturating_sub(layout.get_first_row(lines.start));
        let render_line = |line_index: usize| {
            let DiffLine { kind, old_number, new_number, ref text, .. } = self.lines[line_index];
            let chunk = self.highlighted_chunks.lock().get(&(line_index / CHUNK_LINES)).cloned();
            let row_count = layout.get_first_row(line_index + 1) - layout.get_first_row(line_index);
            // Spans that split a grapheme can wrap differently from the plain text that the layout measured.
            let highlighted = chunk.map(|chunk| wrap_spans(&chunk[line_index % CHUNK_LINES], layout.columns));
            let parts = highlighted.filter(|parts| parts.len() == row_count);
            let parts = parts.unwrap_or_else(|| wrap_spans(&render_plain(text), layout.columns));
            parts.into_iter().enumerate().map(move |(index, spans)| DiffRow {
                kind,
                line_index,
                is_continuation: index > 0,
                old_number: old_number.filter(|_| index == 0),
                new_number: new_number.filter(|_| index == 0),
                spans,
            })
        };
        lines.flat_map(render_line).skip(skipped_count).take(rows.len()).collect()
    }

    /// Returns "src/a.rs:12" for the line at `line_index`, as safe text.
    pub fn format_location(&self, line_index: usize) -> Option<String> {
        let line = self.lines.get(line_index)?;
        let path = &self.files.get(line.file_index)?.path;
        Some(match (line.new_number, line.old_number) {
            (Some(number), _) => format!("{path}:{number}"),
            (None, Some(number)) => format!("{path}:{number} (removed)"),
            (None, None) => path.clone(),
        })
    }

    /// Returns one message for the agent: `summary`, and then each of `comments` with the line that it is about.
    pub fn format_feedback(&self, summary: &str, comments: &[Comment]) -> String {
        let mut comments: Vec<&Comment> = comments.iter().collect();
        comments.sort_by_key(|comment| comment.line_index);
        let format_comment = |comment: &Comment| {
            let location = self.format_location(comment.line_index).unwrap_or_default();
            let line = self.lines.get(comment.line_index).filter(|line| line.old_number.or(line.new_number).is_some());
            let quote = line.map(|line| format!("> {}\n", super::clip(line.text.trim(), 200))).unwrap_or_default();
            format!("{location}\n{quote}{}", comment.text.trim())
        };
        let introduction = (!comments.is_empty()).then(|| "Review comments on your changes:".to_owned());
        let summary = Some(summary.trim().to_owned()).filter(|summary| !summary.is_empty());
        let parts = summary.into_iter().chain(introduction).chain(comments.into_iter().map(format_comment));
        parts.collect::<Vec<_>>().join("\n\n")
    }
}

/// Parses the first old and new line numbers of `@@ -1,2 +3,4 @@`.
fn parse_hunk_start(header: &str) -> Option<(u32, u32)> {
    let mut numbers = header.split(' ').skip(1).map(|range| range.get(1..)?.split(',').next()?.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

fn render_plain(text: &str) -> Vec<Span> {
    vec![Span { text: visible_lines(text).into(), tone: Tone::Plain }]
}

/// Splits `spans` into at least one row of at most `columns`.
fn wrap_spans(spans: &[Span], columns: usize) -> Vec<Vec<Span>> {
    let (mut rows, mut row, mut row_width) = (Vec::new(), Vec::new(), 0);
    for Span { text, tone } in spans {
        let mut start = 0;
        for (index, grapheme) in text.grapheme_indices(true) {
            let width = askup_text::width(grapheme);
            if row_width + width > columns {
                row.push(Span { text: text[start..index].into(), tone: *tone });
                rows.push(std::mem::take(&mut row));
                (start, row_width) = (index, 0);
            }
            row_width += width;
        }
        row.push(Span { text: text[start..].into(), tone: *tone });
    }
    rows.push(row);
    rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::samples::create_diff;

    const PATCH: &str = "diff --git a/a.rs b/a.rs\nold mode 100644\nnew mode 100755\nindex 1..2\n--- a/a.rs\n+++ b/a.rs\n\
        @@ -7,2 +7,2 @@\n fn main() {\n--- not a header\n+let 名前 = \"\u{202e}0123456789\";\n";

    fn get_text(row: &DiffRow) -> String {
        row.spans.iter().map(|span| span.text.as_str()).collect()
    }

    #[test]
    fn rows_hold_every_character_at_any_width() {
        let view = DiffView::new(&create_diff("a.rs", PATCH));
        let expected = "a.rsold mode 100644new mode 100755@@ -7,2 +7,2 @@fn main() {-- not a headerlet 名前 = \"⟨U+202E⟩0123456789\";";
        for columns in 10..40 {
            let layout = view.get_layout(columns);
            let rows: Vec<_> =
                (0..layout.get_row_count()).flat_map(|row| view.render_rows(&layout, row..row + 1)).collect();
            assert!(rows.iter().all(|row| askup_text::width(&get_text(row)) <= columns));
            assert_eq!(rows.iter().map(get_text).collect::<String>(), expected);
            view.highlight(&(0..view.get_line_count()));
        }
        let row = view.render_rows(&view.get_layout(80), 4..5).remove(0);
        assert_eq!((row.new_number, &row.spans[0]), (Some(7), &Span { text: "fn".into(), tone: Tone::Keyword }));
    }

    #[test]
    fn feedback_quotes_each_line_in_order() {
        let view = DiffView::new(&create_diff("a.rs", PATCH));
        let comments =
            [(5, "Keep it"), (4, "Rename")].map(|(line_index, text)| Comment { line_index, text: text.into() });
        let expected = "Almost.\n\nReview comments on your changes:\n\na.rs:7\n> fn main() {\nRename\n\n\
            a.rs:8 (removed)\n> -- not a header\nKeep it";
        assert_eq!(view.format_feedback("Almost.", &comments), expected);
    }
}
