//! The diffs that a tab has open. An action names one by its handle, and so applies to exactly what was shown.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Refusal;
use crate::workspace::Review;

/// The attempts at one task, and the diffs that were open before them.
const MAX_OPEN_REVIEWS: usize = 24;
const MAX_ROW_COUNT: usize = 512;

#[derive(Default)]
pub(super) struct OpenReviews(VecDeque<(u32, Arc<Review>)>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RowRequest {
    pub handle: u32,
    columns: usize,
    first: usize,
    count: usize,
}

impl OpenReviews {
    /// Keeps `review`, and returns its description for the page.
    pub fn insert(&mut self, review: Review) -> Value {
        // Random, so that a handle from before a reconnection names no other review.
        let (handle, mut description) = (fastrand::u32(..), json!(review));
        description["handle"] = handle.into();
        description["files"] = json!(review.diff.files());
        self.0.truncate(MAX_OPEN_REVIEWS - 1);
        self.0.push_front((handle, Arc::new(review)));
        description
    }

    pub fn get(&self, handle: u32) -> Result<Arc<Review>, Refusal> {
        let found = self.0.iter().find(|(known, _)| *known == handle).map(|(_, review)| Arc::clone(review));
        found.ok_or_else(|| Refusal::new("This diff is no longer open. Reload the page."))
    }
}

/// Highlights and returns the requested rows. It blocks.
pub(super) fn render_rows(review: &Review, request: &RowRequest) -> Value {
    let (diff, rows) = (&review.diff, request.first..request.first.saturating_add(request.count.min(MAX_ROW_COUNT)));
    let layout = diff.get_layout(request.columns);
    diff.highlight(&layout.get_lines(&rows));
    let file_rows = (request.first == 0)
        .then(|| Vec::from_iter(diff.files().iter().map(|file| layout.get_first_row(file.line_index))));
    json!({ "rowCount": layout.get_row_count(), "fileRows": file_rows, "rows": diff.render_rows(&layout, rows) })
}
