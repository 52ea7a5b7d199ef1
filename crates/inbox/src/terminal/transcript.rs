//! A window on one agent's transcript. It follows the end until the person scrolls up, and holds a bounded part.

use std::collections::VecDeque;
use std::sync::Arc;

use askup_protocol::{AgentId, AgentInfo};
use ratatui::text::Line;

use super::jobs::Job;
use super::sheet::style_spans;
use super::text::{ACCENT, BAD, BOLD, DIM, GOOD, KEY, PLAIN, Paragraph, Rows, WARN, safe, styled, wrap_all};
use crate::view::{ItemKind, LineKind, TranscriptItem, TranscriptPage, TranscriptPosition};

const MAX_ROWS: usize = 5000;

struct LoadedPage {
    start: u64,
    end: u64,
    paragraphs: Vec<Paragraph>,
    rows: Rows,
}

#[derive(Default)]
pub struct TranscriptPane {
    agent: Option<Arc<AgentInfo>>,
    pages: VecDeque<LoadedPage>,
    width: usize,
    height: usize,
    /// How many loaded rows are below the viewport.
    rows_below: usize,
    /// The transcript ended with the last page when that was read.
    has_last_page: bool,
    /// The file has changed since the last read began.
    is_stale: bool,
    is_loading: bool,
    /// The page that is to replace all others.
    jump: Option<TranscriptPosition>,
    error: Option<String>,
}

impl TranscriptPane {
    pub fn agent(&self) -> Option<&Arc<AgentInfo>> {
        self.agent.as_ref()
    }

    pub fn set_agent(&mut self, agent: Option<&Arc<AgentInfo>>) {
        if self.agent.as_ref().map(|agent| agent.id) != agent.map(|agent| agent.id) {
            *self = Self { agent: agent.cloned(), jump: Some(TranscriptPosition::Last), ..Self::default() };
        }
    }

    pub fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    pub fn is_following(&self) -> bool {
        self.rows_below == 0 && (self.has_last_page || self.jump == Some(TranscriptPosition::Last))
    }

    pub fn get_page_rows(&self) -> isize {
        self.height.saturating_sub(1).max(1).cast_signed()
    }

    /// Scrolls down by `row_count`. The extremes of `isize` jump to the start and the end.
    pub fn scroll(&mut self, row_count: isize) {
        match row_count {
            isize::MIN => self.jump = Some(TranscriptPosition::After(0)),
            isize::MAX => self.jump = Some(TranscriptPosition::Last),
            _ => self.rows_below = self.rows_below.saturating_add_signed(-row_count),
        }
    }

    fn get_row_count(&self) -> usize {
        self.pages.iter().map(|page| page.rows.len()).sum()
    }

    /// Returns the job that loads what the viewport needs next.
    pub fn take_job(&mut self) -> Option<Job> {
        let agent = self.agent.clone().filter(|_| !self.is_loading)?;
        let rows_above = self.get_row_count().saturating_sub(self.rows_below + self.height);
        let position = match (self.jump, self.pages.front(), self.pages.back()) {
            (Some(jump), ..) => jump,
            _ if self.error.is_some() => return None,
            (_, _, Some(last)) if self.rows_below < self.height && (self.is_stale || !self.has_last_page) => {
                TranscriptPosition::After(last.end)
            }
            (_, Some(first), _) if rows_above < self.height && first.start > 0 => {
                TranscriptPosition::Before(first.start)
            }
            _ => return None,
        };
        self.is_stale &= matches!(position, TranscriptPosition::Before(_));
        self.is_loading = true;
        Some(Job::ReadTranscript(agent, position))
    }

    pub fn add_page(&mut self, agent: AgentId, position: TranscriptPosition, page: Result<TranscriptPage, String>) {
        if self.agent.as_ref().is_none_or(|shown| shown.id != agent) {
            return;
        }
        let (was_following, is_jump) = (self.is_following(), self.jump.take_if(|jump| *jump == position).is_some());
        (self.is_loading, self.error) = (false, page.as_ref().err().cloned());
        let Ok(TranscriptPage { items, start, end, is_last }) = page else { return };
        let paragraphs: Vec<_> = items.iter().flat_map(render_item).collect();
        let page = LoadedPage { start, end, rows: wrap_all(&paragraphs, self.width), paragraphs };
        let (first_start, last_end) =
            (self.pages.front().map(|page| page.start), self.pages.back().map(|page| page.end));
        match position {
            _ if is_jump => {
                self.rows_below =
                    if position == TranscriptPosition::Last { 0 } else { page.rows.len().saturating_sub(self.height) };
                (self.pages, self.has_last_page) = ([page].into(), is_last);
            }
            TranscriptPosition::Before(_) if Some(end) == first_start && start < end => {
                self.pages.push_front(page);
                while self.get_row_count() > MAX_ROWS
                    && let Some(last) = self.pages.pop_back_if(|last| last.rows.len() < self.rows_below)
                {
                    (self.rows_below, self.has_last_page) = (self.rows_below - last.rows.len(), false);
                }
            }
            TranscriptPosition::After(_) if Some(start) == last_end && (is_last || !was_following) => {
                self.rows_below += if was_following { 0 } else { page.rows.len() };
                self.has_last_page = is_last;
                self.pages.extend((start < end).then_some(page));
                while let spare_count = self.get_row_count().saturating_sub(MAX_ROWS.max(self.rows_below + self.height))
                    && self.pages.pop_front_if(|first| spare_count > first.rows.len()).is_some()
                {}
            }
            // The log was rotated, or grows faster than it is read.
            _ => self.jump = self.jump.or(Some(TranscriptPosition::Last)),
        }
    }

    /// Returns the rows for a viewport of `width` and `height`, and whether there are more above them.
    pub fn lay_out(&mut self, width: usize, height: usize) -> (Vec<Line<'static>>, bool) {
        if std::mem::replace(&mut self.width, width) != width {
            self.pages.iter_mut().for_each(|page| page.rows = wrap_all(&page.paragraphs, width));
        }
        let max_rows_below = self.get_row_count().saturating_sub(height);
        (self.height, self.rows_below) = (height, self.rows_below.min(max_rows_below));
        let skipped_count = max_rows_below - self.rows_below;
        let rows: Rows =
            self.pages.iter().flat_map(|page| &page.rows).skip(skipped_count).take(height).cloned().collect();
        match &self.error {
            Some(error) => (wrap_all(&[Paragraph::new(safe(error), WARN)], width), false),
            None if rows.is_empty() && self.jump.is_none() => (vec![styled("No output yet.", DIM).into()], false),
            None => (rows, skipped_count > 0),
        }
    }
}

/// An agent's own text is indented or has a gutter, so that it cannot pass for a verdict or a message.
fn render_item(item: &TranscriptItem) -> Vec<Paragraph> {
    let label = &item.label;
    let (gutter, style) = match item.kind {
        ItemKind::Message => (styled(format!("{label} › "), KEY), BOLD),
        ItemKind::Reply => (styled("  ", DIM), PLAIN),
        ItemKind::Call => (styled(format!("▸ {label} "), ACCENT), PLAIN),
        ItemKind::Allowed => (styled("✓ ", GOOD), DIM),
        ItemKind::Denied => (styled("✗ ", BAD), BAD),
        ItemKind::Result => (styled("  │ ", DIM), DIM),
        ItemKind::Error => (styled("  ! ", BAD), DIM),
        ItemKind::Notice => (styled(format!("! {label} "), WARN), WARN),
        ItemKind::Output => (styled("", DIM), PLAIN),
    };
    let template = Paragraph::after(gutter, Vec::new());
    let is_quoted = matches!(item.kind, ItemKind::Result | ItemKind::Error);
    let render_line = |(index, line): (usize, &crate::view::Line)| {
        let mut spans = style_spans(&line.spans, if line.kind == LineKind::Cut { DIM } else { style });
        spans.insert(0, styled(line.kind.gutter(), DIM));
        let gutter = if index == 0 || is_quoted { &template.gutter } else { &template.hanging };
        let hanging = if item.kind == ItemKind::Output { styled("↳ ", DIM) } else { template.hanging.clone() };
        Paragraph { gutter: gutter.clone(), hanging, spans }
    };
    let separator = matches!(item.kind, ItemKind::Message | ItemKind::Reply | ItemKind::Call).then(Paragraph::default);
    let label_only = item.lines.is_empty().then(|| template.clone());
    separator.into_iter().chain(label_only).chain(item.lines.iter().enumerate().map(render_line)).collect()
}
