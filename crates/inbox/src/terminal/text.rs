//! Styles, and fitting safe text into columns. No meaning rests on colour alone.

use ratatui::buffer::{Buffer, CellWidth};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding, Widget};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthChar;

pub const PLAIN: Style = Style::new();
pub const DIM: Style = Style::new().dim();
pub const BOLD: Style = Style::new().bold();
pub const ACCENT: Style = Style::new().cyan();
pub const KEY: Style = Style::new().cyan().bold();
pub const SELECTED: Style = Style::new().cyan().reversed();
pub const GOOD: Style = Style::new().green();
pub const BAD: Style = Style::new().red();
pub const WARN: Style = Style::new().yellow();
pub const NEEDS: Style = Style::new().yellow().bold().underlined();

pub type Text = Span<'static>;
pub type Rows = Vec<Line<'static>>;
/// Keys, and what they do.
pub type Hints = Vec<(&'static str, &'static str)>;

pub fn styled(text: impl Into<String>, style: Style) -> Text {
    let mut text = text.into();
    if starts_with_mark(&text) {
        text.insert(0, '◌');
    }
    Span::styled(text, style)
}

/// A combining mark with no letter before it takes no cell, and would not be drawn.
fn starts_with_mark(text: &str) -> bool {
    text.chars().next().is_some_and(|first| first.width() == Some(0))
}

/// Untrusted text on one line.
pub fn safe(text: &str) -> String {
    askup_text::visible(text).into()
}

/// Exactly `columns` wide: padded, or cut with a mark.
pub fn fit(text: &str, columns: usize) -> String {
    let text = askup_text::truncate(text, columns);
    format!("{text}{}", " ".repeat(columns.saturating_sub(askup_text::width(&text))))
}

/// `left` and `right` at the two ends of a row. If they do not both fit, `left` is cut with a mark.
pub fn spread(left: Vec<Text>, right: Vec<Text>, columns: usize) -> Line<'static> {
    let right = if right.iter().map(Span::width).sum::<usize>() < columns { right } else { Vec::new() };
    let mut room = columns - right.iter().map(Span::width).sum::<usize>();
    let fits = left.iter().map(Span::width).sum::<usize>() <= room;
    let mut spans = Vec::new();
    for span in left {
        if !fits && span.width() >= room {
            spans.push(styled(fit(&format!("{} ", span.content), room), span.style));
            room = 0;
            break;
        }
        room -= span.width();
        spans.push(span);
    }
    spans.push(styled(" ".repeat(room), PLAIN));
    spans.extend(right);
    spans.into()
}

/// The row as the selection: a bar where the keys act, and only bold elsewhere.
pub fn highlight(mut row: Line<'static>, focused: bool) -> Line<'static> {
    row.spans.iter_mut().for_each(|span| span.style = if focused { SELECTED } else { span.style.bold() });
    row
}

/// Text that wraps, with one gutter before its first row and another before the rest.
#[derive(Clone, Default)]
pub struct Paragraph {
    pub gutter: Text,
    pub hanging: Text,
    pub spans: Vec<Text>,
}

impl Paragraph {
    pub fn new(text: impl Into<String>, style: Style) -> Self {
        Self { spans: vec![styled(text, style)], ..Self::default() }
    }

    /// Later rows are indented as far as `gutter` is wide.
    pub fn after(gutter: Text, spans: Vec<Text>) -> Self {
        Self { hanging: styled(" ".repeat(gutter.width()), PLAIN), gutter, spans }
    }

    /// Appends the rows. They break after a space where there is one, and keep every character, spaces included.
    pub fn wrap(&self, columns: usize, rows: &mut Rows) {
        let mut row = vec![self.gutter.clone()];
        let mut room = columns.saturating_sub(self.gutter.width());
        let full = columns.saturating_sub(self.hanging.width());
        let lines =
            self.spans.iter().flat_map(|span| span.content.split('\n').enumerate().map(move |line| (span, line)));
        for (span, (line_index, mut rest)) in lines {
            if line_index > 0 {
                rows.push(std::mem::replace(&mut row, vec![self.hanging.clone()]).into());
                room = full;
            }
            while !rest.is_empty() {
                room = room.saturating_sub(starts_with_mark(rest).into());
                let (mut end, used) = prefix(rest, room);
                if end < rest.len() {
                    let after_space = rest[..end].rfind(' ').map(|space| space + 1);
                    let word_fits_below = row.len() > 1 && rest.bytes().take(full).any(|byte| byte == b' ');
                    end = after_space.unwrap_or(if word_fits_below { 0 } else { end });
                    if end == 0 && row.len() == 1 {
                        end = rest.graphemes(true).next().map_or(rest.len(), str::len);
                    }
                }
                row.push(styled(&rest[..end], span.style));
                (rest, room) = (&rest[end..], room - used);
                if !rest.is_empty() {
                    rows.push(std::mem::replace(&mut row, vec![self.hanging.clone()]).into());
                    room = full;
                }
            }
        }
        rows.push(row.into());
    }
}

/// The bytes and columns of the longest start of `text` that fits in `columns`.
fn prefix(text: &str, columns: usize) -> (usize, usize) {
    if text.bytes().take(columns + 1).all(|byte| byte.is_ascii()) {
        return (text.len().min(columns), text.len().min(columns));
    }
    let mut used = 0;
    for (at, grapheme) in text.grapheme_indices(true) {
        let width = usize::from(grapheme.cell_width());
        if used + width > columns {
            return (at, used);
        }
        used += width;
    }
    (text.len(), used)
}

pub fn wrap_all(paragraphs: &[Paragraph], columns: usize) -> Rows {
    let mut rows = Vec::new();
    paragraphs.iter().for_each(|paragraph| paragraph.wrap(columns, &mut rows));
    rows
}

pub fn draw_rows<'a>(rows: impl IntoIterator<Item = &'a Line<'static>>, area: Rect, buffer: &mut Buffer) {
    for (row, line) in area.rows().zip(rows) {
        buffer.set_line(row.x, row.y, line, row.width);
    }
}

/// The place of a list, and below it the place of what is selected there.
pub fn halves(area: Rect) -> [Rect; 2] {
    Layout::vertical([Constraint::Fill(4), Constraint::Fill(5)]).areas(area)
}

/// A box with a title, and perhaps a remark in its lower edge.
#[derive(Default)]
pub struct Pane {
    pub title: String,
    pub focused: bool,
    pub remark: Option<Text>,
}

impl Pane {
    pub fn inner(area: Rect) -> Rect {
        Self::block().inner(area)
    }

    /// Says in the lower edge that there are rows out of sight.
    pub fn scrolled(self, above: bool, below: bool) -> Self {
        let arrows = format!("{}{}", if above { "↑" } else { "" }, if below { "↓" } else { "" });
        Self { remark: (above || below).then(|| styled(format!("{arrows} more"), PLAIN)), ..self }
    }

    pub fn draw<'a>(self, rows: impl IntoIterator<Item = &'a Line<'static>>, area: Rect, buffer: &mut Buffer) {
        let label = |text: &str, style: Style| {
            let text = askup_text::truncate(text, usize::from(area.width).saturating_sub(4));
            Line::styled(format!(" {text} "), style.not_dim())
        };
        let (border, title) = if self.focused { (ACCENT, KEY) } else { (DIM, PLAIN) };
        let mut block = Self::block().border_style(border).title(label(&self.title, title));
        if let Some(remark) = self.remark {
            block = block.title_bottom(label(&remark.content, remark.style).right_aligned());
        }
        block.render(area, buffer);
        draw_rows(rows, Self::inner(area), buffer);
    }

    fn block() -> Block<'static> {
        Block::bordered().border_type(BorderType::Rounded).padding(Padding::horizontal(1))
    }
}

/// The first row to show, so that row `focus` of `total` is in sight and the view moves as little as it can.
pub fn scroll_to(focus: usize, top: usize, height: usize, total: usize) -> usize {
    top.min(total.saturating_sub(height)).min(focus).max((focus + 1).saturating_sub(height.max(1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_draws_every_character_at_any_width() {
        let alphabet = ["a", "word", " ", " ", "日", "\u{301}", "🦀", "ｶﾞ", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        let bare = |text: String| text.replace([' ', '◌'], "");
        for _ in 0..500 {
            let mut piece =
                |_| (0..random.usize(..20)).map(|_| alphabet[random.usize(..alphabet.len())]).collect::<String>();
            let pieces: Vec<_> = (0..3).map(&mut piece).collect();
            let paragraph =
                Paragraph::after(styled("  ", DIM), pieces.iter().map(|text| styled(text, PLAIN)).collect());
            let width = random.u16(8..30);
            let rows = wrap_all(&[paragraph], width.into());
            let mut buffer = Buffer::empty(Rect::new(0, 0, width, rows.len() as u16));
            draw_rows(&rows, buffer.area, &mut buffer);
            assert_eq!(
                bare(buffer.content.iter().map(|cell| cell.symbol()).collect()),
                bare(pieces.concat()),
                "{width}"
            );
        }
    }
}
