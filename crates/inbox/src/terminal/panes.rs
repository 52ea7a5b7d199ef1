//! The panes of the inbox: agents, waiting groups, the selected request and the selected agent.

use std::sync::Arc;

use askup_protocol::{AgentState, Mode, Ticket, ToolKind};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::agent::style_urgency;
use super::app::{App, Focus};
use super::jobs::Job;
use super::list::Row;
use super::review::{GUTTER_COLUMNS, render_diff_row};
use super::sheet::{Origins, Sheet};
use super::text::{
    ACCENT, BAD, DIM, PLAIN, Pane, Paragraph, Rows, Text, WARN, fit, highlight, safe, scroll_to, spread, styled,
    wrap_all,
};
use crate::view::{self, AgentRow, Detail, Extent, Urgency};
use crate::workspace::ReviewTarget;

/// The detail pane names this many of a group's agents and directories. The reader names all.
const NAMED_AGENTS: usize = 5;
const NAMED_DIRECTORIES: usize = 64;
/// A preview has the leader judge each different call, while other requests wait. Past this many, only a dialog asks.
const PREVIEWED_CALLS: usize = 1000;

impl App {
    pub fn draw_agents(&mut self, area: Rect, buffer: &mut Buffer) {
        let (agents, inner) = (self.inbox.agents(), Pane::inner(area));
        let (all, height, focused) = (agents.rows(), usize::from(inner.height), self.focus == Focus::Agents);
        let selected = self.selected_agent().and_then(|agent| agents.position(&agent));
        let top = scroll_to(selected.unwrap_or(0), self.agent_top, height, all.len());
        let line = |(index, row): (usize, &AgentRow)| {
            let line = self.agent_line(row, inner.width.into());
            if Some(index) == selected { highlight(line, focused) } else { line }
        };
        let rows: Rows = all.iter().enumerate().skip(top).take(height).map(line).collect();
        let pane = Pane { title: format!("Agents {}", all.len()), focused, remark: None };
        pane.scrolled(top > 0, top + height < all.len()).draw(&rows, area, buffer);
        self.agent_top = top;
    }

    fn agent_line(&self, row: &AgentRow, width: usize) -> Line<'static> {
        let waiting = self.inbox.agents().waiting(&row.key);
        let (status, info) = (self.inbox.agents().get_status(&row.key), self.inbox.agents().get_by_key(&row.key));
        let (sign, style) = style_urgency(status.urgency);
        let status = match info {
            None => styled("guest", DIM),
            Some(info) if waiting > 0 || status.urgency == Urgency::Active => short_mode(info.mode),
            Some(info) if status.urgency == Urgency::Blocked && info.state == AgentState::Running => {
                styled("waiting", style)
            }
            Some(_) => styled(status.label, style),
        };
        let branch = match row.depth {
            0 => String::new(),
            depth => format!("{}{}", "  ".repeat((depth - 1).min(width / 8)), if row.last { "└ " } else { "├ " }),
        };
        let count = if waiting == 0 { "   ".into() } else { format!(" {waiting:>2}") };
        let left = vec![styled(branch, DIM), sign, styled(&row.name, PLAIN)];
        spread(left, vec![styled(" ", PLAIN), status, styled(count, WARN)], width)
    }

    pub fn draw_requests(&mut self, area: Rect, buffer: &mut Buffer) {
        let (inner, focused) = (Pane::inner(area), self.focus == Focus::Requests);
        let window = self.list.window(&self.inbox, inner.height.into());
        let selected = self.list.selected(&self.inbox).map(Row::id);
        let digits = window.rows.iter().map(|row| row.group.count().ilog10() as usize + 1).max().unwrap_or(0).max(2);
        let names = window.rows.iter().map(|row| askup_text::width(&who(*row))).max().unwrap_or(0);
        let names = names.min(usize::from(inner.width) / 5);
        let family = |index: Option<usize>| window.rows.get(index?).map(|row| row.group.place().family);
        let line = |(index, row): (usize, &Row)| {
            // A bracket joins the rows that one rule would cover.
            let joins = |other| family(other) == family(Some(index));
            let bracket = match (joins(index.checked_sub(1)), joins(Some(index + 1))) {
                (false, false) => " ",
                (false, true) => "╭",
                (true, true) => "│",
                (true, false) => "╰",
            };
            let line = self.request_line(*row, bracket, digits, names, inner.width.into());
            if Some(row.id()) == selected { highlight(line, focused) } else { line }
        };
        let mut rows: Rows = window.rows.iter().enumerate().map(line).collect();
        if rows.is_empty() && self.was_connected {
            rows.push(
                styled(
                    if self.inbox.waiting() == 0 { "Nobody is waiting." } else { "Nothing passes the filter." },
                    DIM,
                )
                .into(),
            );
        }
        let mut title = format!("Waiting {}", self.inbox.listed());
        if !self.filter.text().is_empty() {
            title += &format!(" of {} · /{}", self.inbox.waiting(), view::clip(self.filter.text(), 30));
        } else if self.inbox.groups().len() < self.inbox.listed() {
            title += &format!(" in {}", view::count(self.inbox.groups().len(), "group"));
        }
        if let marked @ 1.. = self.list.marked() {
            title += &format!(" · {marked} marked");
        }
        self.drawn.rows = window.rows.iter().map(|row| row.id()).collect();
        Pane { title, focused, remark: None }.scrolled(window.above, window.below).draw(&rows, area, buffer);
    }

    fn request_line(&self, row: Row, bracket: &str, digits: usize, names: usize, width: usize) -> Line<'static> {
        let (first, count) = (row.first(), if row.request.is_some() { 1 } else { row.group.count() });
        let mark = match self.list.marked_in(row) {
            0 if self.answering.contains(&first.ticket) => styled("…", DIM),
            0 if row.request.map_or(row.group.needs_person(), |one| one.person_only) => styled("!", WARN.bold()),
            0 => styled(" ", PLAIN),
            marked => styled(if marked == count { "●" } else { "◐" }, ACCENT),
        };
        let mut left = vec![mark, styled(bracket, DIM)];
        let mut right = vec![styled(format!(" {:>3}", view::age(self.wall.since(first.posted_at))), DIM)];
        if row.request.is_some() {
            let indent = " ".repeat(digits + 2);
            left.extend([
                styled(indent + &safe(&first.agent), PLAIN),
                styled(format!("  {}  {}", first.ticket, view::directory(first)), DIM),
            ]);
            return spread(left, right, width);
        }
        let summary = row.group.summary();
        let count = if count == 1 { " ".repeat(digits + 2) } else { format!("{count:>digits$}× ") };
        left.extend([
            styled(count, WARN.bold()),
            styled(format!("{} ", get_tool_label(first.call.kind(), &summary.tool)), ACCENT),
            styled(&summary.text, PLAIN),
        ]);

        right.insert(0, styled(format!(" {}", fit(&who(row), names)), DIM));
        spread(left, right, width)
    }

    pub fn draw_detail(&mut self, area: Rect, buffer: &mut Buffer) {
        let merge =
            self.list.selected(&self.inbox).map(Row::first).filter(|request| request.call.kind() == ToolKind::Merge);
        let diff = merge.map(|request| request.ticket).map(|ticket| self.render_card_diff(ticket, area));
        let Some(row) = self.list.selected(&self.inbox) else { return };
        let request = row.first();
        self.detail.take_if(|(shown, _)| !Arc::ptr_eq(shown, request));
        let (_, detail) =
            self.detail.get_or_insert_with(|| (Arc::clone(request), Detail::of(request, Extent::Preview)));
        let (origins, count) = match row.request {
            Some(_) => (
                Origins {
                    agents: vec![&detail.agent],
                    agent_count: 1,
                    directories: vec![&detail.directory],
                    directory_count: 1,
                    other_grounds: Vec::new(),
                    warnings: self.inbox.list_warnings(row.group),
                },
                1,
            ),
            None => {
                let (agents, directories) = (row.group.agents(), row.group.directories());
                let origins = Origins {
                    agent_count: agents.len(),
                    directory_count: directories.len(),
                    agents: agents.take(NAMED_AGENTS).collect(),
                    directories: directories.take(NAMED_DIRECTORIES).collect(),
                    // More than this cannot fit, which is all that the rest would show.
                    other_grounds: row.group.other_grounds().take(area.height.into()).collect(),
                    warnings: self.inbox.list_warnings(row.group),
                };
                (origins, row.group.count())
            }
        };
        let calls = self.inbox.groups().len() + self.inbox.waiting() - self.inbox.listed();
        let rules = if calls <= PREVIEWED_CALLS { request.suggestions.as_slice() } else { &[] };
        // An open dialog has the preview to itself.
        let settles = self.dialog.is_none().then(|| self.preview.of(rules, self.now)?.clone().ok()).flatten();
        let mut sheet = Sheet::of(detail, &origins, settles, self.wall);
        let more_hint = if diff.is_some() { "v shows the diff" } else { "Enter reads all" };
        sheet.rest.extend(diff.into_iter().flat_map(|diff| std::iter::once(Paragraph::default()).chain(diff)));
        let which = if count == 1 { format!("ticket {}", detail.ticket) } else { view::count(count, "request") };
        let fits =
            draw_clipped(format!("{} · {which}", detail.tool), &sheet.essential, &sheet.rest, more_hint, area, buffer);
        let whole = fits && !detail.body.cut && origins.directory_count <= NAMED_DIRECTORIES;
        self.drawn.whole = whole.then(|| row.id());
    }

    /// Returns the start of the diff for the card of the `Merge` request `ticket`, and loads it if it is not there.
    fn render_card_diff(&mut self, ticket: Ticket, area: Rect) -> Vec<Paragraph> {
        if self.card_diff.as_ref().is_none_or(|(shown, _)| *shown != ticket) {
            self.jobs.push(Job::LoadCardDiff(ticket, ReviewTarget::new(&ticket.to_string(), &self.inbox)));
            self.card_diff = Some((ticket, None));
        }
        match self.card_diff.as_ref().and_then(|(_, diff)| diff.as_ref()) {
            Some(Ok(review)) => {
                let layout =
                    review.diff.get_layout(usize::from(Pane::inner(area).width).saturating_sub(GUTTER_COLUMNS));
                let rows = review.diff.render_rows(&layout, 0..area.height.into());
                rows.iter()
                    .map(|row| Paragraph { spans: render_diff_row(row, false).spans, ..Paragraph::default() })
                    .collect()
            }
            Some(Err(error)) => vec![Paragraph::new(safe(error), WARN)],
            None => Vec::new(),
        }
    }
}

/// Draws what fits, and says so if some did not. True if all of `essential` did.
pub fn draw_clipped(
    title: String,
    essential: &[Paragraph],
    rest: &[Paragraph],
    more_hint: &str,
    area: Rect,
    buffer: &mut Buffer,
) -> bool {
    let (width, height) = (usize::from(Pane::inner(area).width), usize::from(Pane::inner(area).height));
    let mut rows = wrap_all(essential, width);
    let fits = rows.len() <= height;
    rows.extend(wrap_all(rest, width));
    let remark =
        (rows.len() > height).then(|| styled(format!("… more · {more_hint}"), if fits { PLAIN } else { WARN.bold() }));
    Pane { title, focused: false, remark }.draw(&rows, area, buffer);
    fits
}

fn who(row: Row) -> String {
    match row.group.agents().len() {
        1 => safe(&row.first().agent),
        count => format!("{count} agents"),
    }
}

fn short_mode(mode: Mode) -> Text {
    match mode {
        Mode::AcceptEdits => styled("edits", ACCENT),
        Mode::BypassPermissions => styled("bypass", BAD.bold()),
        Mode::Default | Mode::Bubble => styled(mode.name(), DIM),
        Mode::Plan | Mode::DontAsk | Mode::Auto => styled(mode.name(), ACCENT),
    }
}

/// The two longest of the usual names would leave a row no room for its subject.
fn get_tool_label(kind: ToolKind, tool: &str) -> &str {
    match kind {
        ToolKind::Question => "Question",
        ToolKind::ExitPlan => "Plan",
        _ => tool,
    }
}
