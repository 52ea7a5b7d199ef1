//! A text field that, unlike a library's, draws through the safe renderer: what is edited may be a worker's text.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::buffer::CellWidth;
use ratatui::text::Line;
use unicode_segmentation::UnicodeSegmentation;

use super::text::{DIM, PLAIN, Rows, Text, styled};

/// Each frame lays out the whole text.
pub const EDITED_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Editor {
    text: String,
    /// A byte offset.
    cursor: usize,
}

impl Editor {
    pub fn new(text: String) -> Self {
        Self { cursor: text.len(), text }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// False if the text would grow past the limit, in which case nothing is inserted.
    pub fn insert(&mut self, text: &str) -> bool {
        let fits = self.text.len() + text.len() <= EDITED_BYTES;
        if fits {
            self.text.insert_str(self.cursor, text);
            self.cursor += text.len();
        }
        fits
    }

    pub fn on_key(&mut self, key: KeyEvent) {
        let (before, after) = self.text.split_at(self.cursor);
        let left = self.cursor - before.graphemes(true).next_back().map_or(0, str::len);
        let right = self.cursor + after.graphemes(true).next().map_or(0, str::len);
        let word = before.trim_end().trim_end_matches(|character: char| !character.is_whitespace()).len();
        let (start, end) = self.line_at(self.cursor);
        let column = before[start..].chars().count();
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Left, false) => self.cursor = left,
            (KeyCode::Left, true) => self.cursor = word,
            (KeyCode::Right, _) => self.cursor = right,
            (KeyCode::Home, _) | (KeyCode::Char('a'), true) => self.cursor = start,
            (KeyCode::End, _) | (KeyCode::Char('e'), true) => self.cursor = end,
            (KeyCode::Up, _) if start > 0 => self.go_to(start - 1, column),
            (KeyCode::Down, _) if end < self.text.len() => self.go_to(end + 1, column),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => self.delete(left, self.cursor),
            (KeyCode::Delete, _) | (KeyCode::Char('d'), true) => self.delete(self.cursor, right),
            (KeyCode::Char('w'), true) => self.delete(word, self.cursor),
            (KeyCode::Char('u'), true) => self.delete(start, self.cursor),
            (KeyCode::Char('k'), true) => self.delete(self.cursor, end),
            (KeyCode::Char('j'), true) => _ = self.insert("\n"),
            (KeyCode::Char(character), false) => _ = self.insert(character.encode_utf8(&mut [0; 4])),
            _ => {}
        }
    }

    /// Appends the text after `prompt`, and gives the cursor's row and column.
    pub fn wrap(&self, prompt: &Text, columns: usize, rows: &mut Rows) -> (usize, usize) {
        let indent = prompt.width();
        let row = |gutter: Text, text: String| Line::from(vec![gutter, styled(text, PLAIN)]);
        let (mut gutter, mut text, mut used, mut cursor) = (prompt.clone(), String::new(), indent, None);
        // The space at the end is where the cursor stands after the last character.
        for (at, grapheme) in self.text.grapheme_indices(true).chain([(self.text.len(), " ")]) {
            let shown = askup_text::visible_lines(grapheme);
            let (shown, ends_line) = shown.strip_suffix('\n').map_or((&*shown, false), |shown| (shown, true));
            let width = usize::from(shown.cell_width());
            if used + width.max(1) > columns && used > indent {
                rows.push(row(gutter, std::mem::take(&mut text)));
                (gutter, used) = (styled(format!("{:>indent$}", "↳ "), DIM), indent);
            }
            cursor = cursor.or((at >= self.cursor).then_some((rows.len(), used)));
            text.push_str(shown);
            used += width;
            if ends_line {
                rows.push(row(gutter, std::mem::take(&mut text)));
                (gutter, used) = (styled(" ".repeat(indent), PLAIN), indent);
            }
        }
        rows.push(row(gutter, text));
        cursor.unwrap_or_default()
    }

    fn line_at(&self, at: usize) -> (usize, usize) {
        let start = self.text[..at].rfind('\n').map_or(0, |found| found + 1);
        (start, self.text[at..].find('\n').map_or(self.text.len(), |found| at + found))
    }

    fn go_to(&mut self, in_line: usize, column: usize) {
        let (start, end) = self.line_at(in_line);
        self.cursor = self.text[start..end].char_indices().nth(column).map_or(end, |(at, _)| start + at);
    }

    fn delete(&mut self, start: usize, end: usize) {
        self.text.replace_range(start..end, "");
        self.cursor = start;
    }
}
