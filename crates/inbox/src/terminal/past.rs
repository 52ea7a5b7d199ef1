//! The lists of recent denials and of requests that have ended.

use std::cell::OnceCell;
use std::sync::Arc;

use askup_protocol::{Behavior, Call, Denial, Settled, Ticket, Timestamp};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::editor::Editor;
use super::jobs::Job;
use super::panes::draw_clipped;
use super::reader::{Reader, Subject};
use super::sheet::{self, fact};
use super::text::{
    BAD, DIM, GOOD, PLAIN, Pane, Paragraph, Rows, Text, fit, halves, highlight, safe, scroll_to, spread, styled,
};
use crate::view::{self, Body, Extent, Summary};

/// The next page is loaded when the selection is this close to the last entry.
const PREFETCHED_ENTRIES: usize = 30;

pub struct Entry {
    ticket: Ticket,
    agent: String,
    call: Call,
    at: Timestamp,
    verdict: Text,
    by: String,
    facts: Vec<(&'static str, String)>,
    can_retry: bool,
    summary: OnceCell<Summary>,
    preview: OnceCell<Vec<Paragraph>>,
}

impl Entry {
    fn new(ticket: Ticket, agent: &str, call: &Call, at: Timestamp) -> Self {
        Self {
            ticket,
            agent: safe(agent),
            call: call.clone(),
            at,
            verdict: styled("– gone ", DIM),
            by: String::new(),
            facts: vec![("in", call.cwd.display().to_string())],
            can_retry: false,
            summary: OnceCell::new(),
            preview: OnceCell::new(),
        }
    }

    pub fn of_denial(denial: &Arc<Denial>) -> Self {
        let mut entry = Self::new(denial.ticket, &denial.agent, &denial.call, denial.at);
        entry.verdict = if denial.overruled { styled("↻ retry", GOOD) } else { styled("✗ deny ", BAD) };
        (entry.by, entry.can_retry) = (denial.by.to_string(), !denial.overruled);
        entry.facts.push(("why", denial.reason.clone()));
        entry
    }

    pub fn of_settled(settled: &Arc<Settled>) -> Self {
        let mut entry = Self::new(settled.ticket, &settled.agent, &settled.call, settled.at);
        match &settled.decision {
            None => entry.facts.push(("why", "its worker withdrew it".into())),
            Some(decision) => {
                entry.verdict = if decision.behavior == Behavior::Allow {
                    styled("✓ allow", GOOD)
                } else {
                    styled("✗ deny ", BAD)
                };
                entry.by = decision.by.to_string();
                entry.facts.push(("why", decision.reason.clone()));
                entry.facts.extend(decision.updated_input.iter().map(|input| ("edited", input.to_string())));
                entry.facts.extend(decision.message.iter().map(|message| ("said", message.clone())));
                entry.facts.extend(decision.saved.iter().map(|rule| ("saved", rule.clone())));
            }
        }
        entry.facts.push(("waited", view::age(settled.at.since(settled.posted_at))));
        entry
    }

    fn title(&self) -> String {
        format!("{} · {} · ticket {}", safe(&self.call.tool), self.agent, self.ticket)
    }

    fn paragraphs(&self, extent: Extent) -> Vec<Paragraph> {
        let shown = |text: &str| if extent == Extent::Full { safe(text) } else { view::clip(text, 600) };
        let facts = self.facts.iter().map(|(label, text)| fact(label, [styled(shown(text), PLAIN)]));
        let body = sheet::body(&Body::of(&self.call, &[], extent));
        body.into_iter().chain([Paragraph::default()]).chain(facts).collect()
    }
}

#[derive(Default)]
pub struct Past {
    /// Newest first.
    entries: Vec<Entry>,
    selected: usize,
    top: usize,
    /// The leader has more than `entries` holds.
    pub stale: bool,
    pub loading: bool,
    /// The words to search for.
    pub query: Editor,
    /// Where the page after `entries` begins.
    pub next_cursor: Option<String>,
    first_page_length: usize,
}

impl Past {
    /// Takes `entries` newest first. A first page replaces all others, and the selection stays on its ticket.
    pub fn add_page(&mut self, entries: impl Iterator<Item = Entry>, is_first_page: bool, next_cursor: Option<String>) {
        let selected = self.entries.get(self.selected).map(|entry| entry.ticket);
        if is_first_page {
            self.entries = entries.collect();
            self.first_page_length = self.entries.len();
        } else {
            self.entries.extend(entries);
        }
        self.selected = self.entries.iter().position(|entry| Some(entry.ticket) == selected).unwrap_or(0);
        self.next_cursor = next_cursor;
    }

    /// Returns the search that the history needs next. It is not refreshed under a person who has paged back.
    pub fn take_search_job(&mut self) -> Option<Job> {
        let cursor = match &self.next_cursor {
            _ if self.loading => return None,
            _ if self.stale && self.selected < self.first_page_length.max(1) => None,
            Some(cursor) if self.selected + PREFETCHED_ENTRIES >= self.entries.len() => Some(cursor.clone()),
            _ => return None,
        };
        (self.stale, self.loading) = (self.stale && cursor.is_some(), true);
        Some(Job::SearchHistory { query: self.query.text().into(), cursor })
    }

    /// Starts over after `query` has changed.
    pub fn restart_search(&mut self) {
        (self.selected, self.stale, self.next_cursor) = (0, true, None);
    }

    pub fn step(&mut self, by: isize) {
        self.selected = self.selected.saturating_add_signed(by).min(self.entries.len().saturating_sub(1));
    }

    pub fn reader(&self) -> Option<Reader> {
        let entry = self.entries.get(self.selected)?;
        let subject = if entry.can_retry { Subject::Denial(entry.ticket) } else { Subject::Nothing };
        Some(Reader::new(entry.title(), entry.paragraphs(Extent::Full), subject))
    }

    pub fn draw(&mut self, title: &str, when_empty: &str, now: Timestamp, area: Rect, buffer: &mut Buffer) {
        let pane = Pane { title: title.into(), focused: true, remark: None };
        let Some(selected) = self.entries.get(self.selected) else {
            return pane.draw(&[styled(if self.loading { "" } else { when_empty }, DIM).into()], area, buffer);
        };
        let [upper, lower] = halves(area);
        let (width, height) = (usize::from(Pane::inner(upper).width), usize::from(Pane::inner(upper).height));
        self.top = scroll_to(self.selected, self.top, height, self.entries.len());
        let row = |(index, entry): (usize, &Entry)| {
            let summary = entry.summary.get_or_init(|| Summary::of(&entry.call));
            let left = vec![
                entry.verdict.clone(),
                styled(format!(" {} ", fit(&entry.by, 10)), DIM),
                styled(fit(&entry.agent, 12), PLAIN),
                styled(format!(" {} ", summary.tool), DIM),
                styled(&summary.text, PLAIN),
            ];
            let row = spread(left, vec![styled(format!(" {:>4}", view::age(now.since(entry.at))), DIM)], width);
            if index == self.selected { highlight(row, true) } else { row }
        };
        let rows: Rows = self.entries.iter().enumerate().skip(self.top).take(height).map(row).collect();
        pane.scrolled(self.top > 0, self.top + height < self.entries.len()).draw(&rows, upper, buffer);
        let paragraphs = selected.preview.get_or_init(|| selected.paragraphs(Extent::Preview));
        draw_clipped(selected.title(), paragraphs, &[], "Enter reads all", lower, buffer);
    }
}
