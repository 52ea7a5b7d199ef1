//! The review screen: one agent's diff with its files, or several attempts side by side.

use std::collections::HashMap;
use std::sync::Arc;

use crossterm::event::KeyCode;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::actions::movement;
use super::app::{App, Focus};
use super::dialog::{Dialog, Kind, Prompt, PromptPurpose};
use super::guard::REACTION;
use super::jobs::{Action, Job};
use super::sheet::{self, style_spans};
use super::text::{
    ACCENT, BAD, DIM, GOOD, Hints, KEY, PLAIN, Pane, Rows, SELECTED, WARN, highlight, scroll_to, spread, styled,
    wrap_all,
};
use crate::view::{self, Comment, DiffLineKind, DiffRow, LineKind};
use crate::workspace::{Review, ReviewTarget};

/// A comment's mark, the line number and the sign.
pub const GUTTER_COLUMNS: usize = 9;
const FILE_LIST_COLUMNS: u16 = 32;
const MIN_DIFF_COLUMNS: u16 = 45;
const QUEUE_ROWS: u16 = 8;

struct DiffPane {
    review: Arc<Review>,
    /// The index of the selected line.
    cursor: usize,
    /// The first row on screen.
    top: usize,
}

#[derive(Default)]
pub struct ReviewScreen {
    /// Empty while they load.
    panes: Vec<DiffPane>,
    selected: usize,
    page_rows: usize,
    /// The comments that have not been sent, by [`Review::get_content_key`].
    pub comments: HashMap<String, Vec<Comment>>,
    pub is_highlighting: bool,
}

impl ReviewScreen {
    /// Replaces the comment on `line_index` of the content with `content_key`. An empty `text` removes it.
    pub fn set_comment(&mut self, content_key: &str, line_index: usize, text: &str) {
        let comments = self.comments.entry(content_key.into()).or_default();
        comments.retain(|comment| comment.line_index != line_index);
        comments.extend((!text.trim().is_empty()).then(|| Comment { line_index, text: text.into() }));
    }
}

impl App {
    /// `id` is a worktree's id or the ticket of a `Merge` request.
    pub fn open_review(&mut self, id: &str, with_attempts: bool) {
        if self.focus != Focus::Review {
            (self.focus_before_review, self.focus) = (self.focus, Focus::Review);
        }
        self.review.panes.clear();
        self.jobs.push(Job::LoadReview { target: ReviewTarget::new(id, &self.inbox), with_attempts });
    }

    pub fn leave_review(&mut self) {
        if self.focus == Focus::Review {
            self.focus = self.focus_before_review;
            self.review.panes.clear();
        }
    }

    pub fn on_reviews_loaded(&mut self, reviews: Result<Vec<Review>, String>) {
        match reviews {
            _ if self.focus != Focus::Review || !self.review.panes.is_empty() => {}
            Ok(reviews) => {
                let to_pane = |review| DiffPane { review: Arc::new(review), cursor: 0, top: 0 };
                (self.review.panes, self.review.selected) = (reviews.into_iter().map(to_pane).collect(), 0);
            }
            Err(error) => {
                self.leave_review();
                self.notify(error, BAD);
            }
        }
        self.guard.hold(self.now + REACTION);
    }

    pub fn on_review_key(&mut self, key: KeyCode) {
        let screen = &mut self.review;
        let pane_count = screen.panes.len();
        let Some(pane) = screen.panes.get_mut(screen.selected) else { return };
        let (review, cursor) = (Arc::clone(&pane.review), pane.cursor);
        let comments = screen.comments.get(&review.get_content_key()).cloned().unwrap_or_default();
        let mut file_starts = review.diff.files().iter().map(|file| file.line_index);
        let kind = match key {
            _ if let Some(offset) = movement(key, screen.page_rows.cast_signed()) => {
                pane.cursor = cursor.saturating_add_signed(offset).min(review.diff.get_line_count().saturating_sub(1));
                return;
            }
            KeyCode::Char(']' | '[') => {
                let start = if key == KeyCode::Char(']') {
                    file_starts.find(|start| *start > cursor)
                } else {
                    file_starts.rfind(|start| *start < cursor)
                };
                // The heading goes to the top of the pane.
                (pane.cursor, pane.top) = start.map_or((cursor, pane.top), |start| (start, usize::MAX));
                return;
            }
            KeyCode::Tab | KeyCode::Right | KeyCode::Char('l') => {
                return screen.selected = (screen.selected + 1) % pane_count;
            }
            KeyCode::BackTab | KeyCode::Left | KeyCode::Char('h') => {
                return screen.selected = (screen.selected + pane_count - 1) % pane_count;
            }
            KeyCode::Char('=') => return self.open_review(&review.id, pane_count == 1),
            KeyCode::Char('c') | KeyCode::Enter if let Some(location) = review.diff.format_location(cursor) => {
                let text =
                    comments.into_iter().find(|comment| comment.line_index == cursor).map(|comment| comment.text);
                let purpose = PromptPurpose::Comment { content_key: review.get_content_key(), line_index: cursor };
                Kind::Prompt(Prompt::new(format!("Comment on {location}"), purpose).with_text(text.unwrap_or_default()))
            }
            KeyCode::Char('s') => {
                let title = format!(
                    "Send {} to {}, with these words",
                    view::count(comments.len(), "comment"),
                    review.agent_name
                );
                Kind::Prompt(Prompt::new(title, PromptPurpose::Feedback { review, comments }))
            }
            KeyCode::Char('m') => {
                let mut question = format!("Merge {} into {}?", review.branch, review.into);
                question.extend(
                    (!comments.is_empty())
                        .then(|| format!(" You have not sent {}.", view::count(comments.len(), "comment"))),
                );
                let warnings = review.notes.iter().filter(|line| line.kind == LineKind::Warning);
                question.extend(warnings.flat_map(|line| &line.spans).map(|span| format!("\n! {}", span.text)));
                Kind::Confirm { verb: "merge", question, action: Action::Merge(review) }
            }
            KeyCode::Char('x') if review.can_discard => {
                let question =
                    format!("Discard {}? This stops {} and removes its worktree.", review.branch, review.agent_name);
                Kind::Confirm { verb: "discard", question, action: Action::Discard(review) }
            }
            _ => return self.on_unbound_key(key),
        };
        self.dialog = Some(Dialog::new(kind, Vec::new()));
    }

    pub fn draw_review(&mut self, area: Rect, buffer: &mut Buffer) -> Hints {
        let queue_rows = if self.work.queues.is_empty() { 0 } else { QUEUE_ROWS.min(area.height / 3) };
        let [area, queue_area] = Layout::vertical([Constraint::Fill(1), Constraint::Length(queue_rows)]).areas(area);
        self.draw_merge_queue(queue_area, buffer);
        let (pane_count, selected) = (self.review.panes.len(), self.review.selected);
        let Some(pane) = self.review.panes.get(selected) else {
            Pane { title: "Review".into(), ..Pane::default() }.draw(&[styled("Loading…", DIM).into()], area, buffer);
            return vec![("Esc", "back")];
        };
        let mut hints = vec![("c", "comment"), ("s", "send"), ("m", "merge")];
        hints.extend(pane.review.can_discard.then_some(("x", "discard")));
        hints.extend((pane_count > 1).then_some(("Tab", "next attempt")));
        hints.extend((pane_count == 1 && pane.review.is_attempt).then_some(("=", "attempts")));
        hints.extend([("[ ]", "files"), ("Esc", "back")]);

        if pane_count == 1 {
            let list_columns = if area.width >= FILE_LIST_COLUMNS + 68 { FILE_LIST_COLUMNS } else { 0 };
            let [list_area, diff_area] =
                Layout::horizontal([Constraint::Length(list_columns), Constraint::Fill(1)]).areas(area);
            draw_file_list(pane, list_area, buffer);
            self.draw_diff(0, diff_area, buffer);
        } else {
            let column_count = pane_count.min(usize::from(area.width / MIN_DIFF_COLUMNS)).max(1);
            let areas = Layout::horizontal(vec![Constraint::Fill(1); column_count]).split(area);
            let first = scroll_to(selected, 0, column_count, pane_count);
            areas.iter().zip(first..).for_each(|(area, index)| self.draw_diff(index, *area, buffer));
        }
        hints
    }

    fn draw_diff(&mut self, index: usize, area: Rect, buffer: &mut Buffer) {
        let (screen, inner) = (&mut self.review, Pane::inner(area));
        let (width, is_focused) = (usize::from(inner.width), index == screen.selected);
        let Some(DiffPane { review, cursor, top }) = screen.panes.get_mut(index) else { return };
        let mut rows = wrap_all(&sheet::render_lines(&review.notes), width);
        let max_note_rows = usize::from(inner.height) / 3;
        if rows.len() > max_note_rows {
            rows.truncate(max_note_rows.saturating_sub(1));
            rows.push(styled("… more; m shows all warnings", DIM).into());
        }
        let height = usize::from(inner.height) - rows.len();

        let layout = review.diff.get_layout(width.saturating_sub(GUTTER_COLUMNS));
        let (first_row, row_count) = (layout.get_first_row(*cursor), layout.get_row_count());
        *top = scroll_to(layout.get_first_row(*cursor + 1).saturating_sub(1), *top, height, row_count).min(first_row);
        let (visible_rows, comments) =
            (*top..*top + height, screen.comments.get(&review.get_content_key()).map_or(&[][..], Vec::as_slice));
        let lines = layout.get_lines(&(*top..*top + 2 * height));
        if !review.diff.is_highlighted(&lines) && !std::mem::replace(&mut screen.is_highlighting, true) {
            self.jobs.push(Job::Highlight(Arc::clone(review), lines));
        }
        rows.extend(review.diff.render_rows(&layout, visible_rows).iter().map(|row| {
            let has_comment =
                !row.is_continuation && comments.iter().any(|comment| comment.line_index == row.line_index);
            let mut line = render_diff_row(row, has_comment);
            if row.line_index == *cursor && is_focused {
                line.spans.iter_mut().take(2).for_each(|span| span.style = SELECTED);
            }
            line
        }));
        rows.extend((row_count == 0).then(|| styled("No changes.", DIM).into()));

        screen.page_rows = height;
        let mut title =
            format!("{} → {} · {}", review.agent_name, review.into, view::count(review.diff.files().len(), "file"));
        title.extend((!comments.is_empty()).then(|| format!(" · {}", view::count(comments.len(), "comment"))));
        let pane = Pane { title, focused: is_focused, remark: None };
        pane.scrolled(*top > 0, *top + height < row_count).draw(&rows, area, buffer);
    }
}

pub fn render_diff_row(row: &DiffRow, has_comment: bool) -> Line<'static> {
    let (sign, style) = match row.kind {
        DiffLineKind::File => ("▌", KEY),
        DiffLineKind::Hunk => (" ", ACCENT.dim()),
        DiffLineKind::Note => ("!", WARN),
        DiffLineKind::Added => ("+", GOOD),
        DiffLineKind::Removed => ("-", BAD),
        DiffLineKind::Kept => (" ", PLAIN),
    };
    let number = match row.new_number.or(row.old_number) {
        _ if row.is_continuation => "↳".into(),
        number => number.map(|number| number.to_string()).unwrap_or_default(),
    };
    let gutter = [
        styled(if has_comment { "●" } else { " " }, WARN),
        styled(format!("{number:>5} "), DIM),
        styled(format!("{sign} "), style.bold()),
    ];
    // Sixteen colours cannot show both syntax and removal, and what is removed matters less.
    let text = match row.kind {
        DiffLineKind::Removed => row.spans.iter().map(|span| styled(&span.text, BAD)).collect(),
        _ => style_spans(&row.spans, style),
    };
    gutter.into_iter().chain(text).collect()
}

fn draw_file_list(pane: &DiffPane, area: Rect, buffer: &mut Buffer) {
    let (diff, inner) = (&pane.review.diff, Pane::inner(area));
    let (selected, height, file_count) =
        (diff.get_file_index(pane.cursor), usize::from(inner.height), diff.files().len());
    let top = scroll_to(selected, 0, height, file_count);
    let render_file = |(index, file): (usize, &view::DiffFile)| {
        let counts = vec![styled(format!(" +{}", file.insertions), GOOD), styled(format!(" −{}", file.deletions), BAD)];
        let line = spread(vec![styled(&file.path, PLAIN)], counts, inner.width.into());
        if index == selected { highlight(line, true) } else { line }
    };
    let rows: Rows = diff.files().iter().enumerate().skip(top).take(height).map(render_file).collect();
    Pane { title: "Files".into(), ..Pane::default() }
        .scrolled(top > 0, top + height < file_count)
        .draw(&rows, area, buffer);
}
