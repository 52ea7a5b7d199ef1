//! A full-screen view of text that does not fit a pane. What it shows is fixed when it opens.

use std::collections::BTreeSet;

use askup_protocol::{Ticket, Timestamp};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::list::Batch;
use super::sheet::{self, Origins, Sheet};
use super::text::{DIM, KEY, PLAIN, Pane, Paragraph, Rows, WARN, safe, styled, wrap_all};
use crate::view::{self, Detail, Extent, Form, Inbox};

/// What a key in the reader can answer.
pub enum Subject {
    Requests(Vec<Batch>),
    Denial(Ticket),
    Nothing,
}

pub struct Reader {
    pub subject: Subject,
    title: String,
    paragraphs: Vec<Paragraph>,
    rows: Rows,
    /// The size that `rows` were last drawn in.
    size: (usize, usize),
    top: usize,
    /// Its last row has been on screen.
    pub read: bool,
}

impl Reader {
    pub fn new(title: impl Into<String>, paragraphs: Vec<Paragraph>, subject: Subject) -> Self {
        Self { subject, title: title.into(), paragraphs, rows: Vec::new(), size: (0, 0), top: 0, read: false }
    }

    pub fn of_requests(batches: Vec<Batch>, inbox: &Inbox, now: Timestamp) -> Self {
        let mut paragraphs = Vec::new();
        for batch in &batches {
            let Some(first) = batch.first() else { continue };
            let agents: BTreeSet<_> = batch.iter().map(|request| safe(&request.agent)).collect();
            let directories: BTreeSet<_> = batch.iter().map(|request| view::directory(request)).collect();
            let mut grounds: BTreeSet<_> = batch.iter().map(|request| view::ground(request)).collect();
            grounds.remove(&view::ground(first));
            let origins = Origins {
                warnings: inbox.group(first.group).map(|group| inbox.list_warnings(group)).unwrap_or_default(),
                other_grounds: grounds.iter().map(String::as_str).collect(),
                agents: agents.iter().map(String::as_str).collect(),
                agent_count: agents.len(),
                directories: directories.iter().map(String::as_str).collect(),
                directory_count: directories.len(),
            };
            let detail = Detail::of(first, Extent::Full);
            let count = styled(format!("  {}", view::count(batch.len(), "request")), DIM);
            paragraphs.push(Paragraph::after(styled("▌ ", KEY), vec![styled(&detail.tool, KEY), count]));
            let sheet = Sheet::of(&detail, &origins, None, now);
            paragraphs.extend(sheet.essential.into_iter().chain(sheet.rest).chain([Paragraph::default()]));
            if let Some(Form::Questions { .. }) = detail.form {
                paragraphs.extend(sheet::body(&detail.body).into_iter().chain([Paragraph::default()]));
            }
        }
        paragraphs.pop();
        Self::new(view::count(batches.iter().map(Vec::len).sum(), "request"), paragraphs, Subject::Requests(batches))
    }

    pub fn page(&self) -> isize {
        self.size.1.saturating_sub(1).max(1).cast_signed()
    }

    pub fn scroll(&mut self, by: isize) {
        self.top = self.top.saturating_add_signed(by);
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer) {
        let inner = Pane::inner(area);
        let (width, height) = (inner.width.into(), inner.height.into());
        if width != self.size.0 {
            self.rows = wrap_all(&self.paragraphs, width);
        }
        self.size = (width, height);
        self.top = self.top.min(self.rows.len().saturating_sub(height));
        let end = self.rows.len().min(self.top + height);
        self.read |= end == self.rows.len();
        let (more, style) = if end < self.rows.len() { (" ↓ more", WARN) } else { ("", PLAIN) };
        let place = format!("lines {}–{end} of {}{more}", self.top + 1, self.rows.len());
        let remark = (self.rows.len() > height).then(|| styled(place, style));
        Pane { title: self.title.clone(), focused: true, remark }.draw(&self.rows[self.top..end], area, buffer);
    }
}
