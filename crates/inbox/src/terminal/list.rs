//! The list of waiting groups: its selection, scrolling and marks. Nothing here walks more than a screenful.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use askup_protocol::{GroupId, Pending, Ticket};

use crate::view::{Group, Inbox, Place, Revision};

/// Requests of one group, fixed when the person chose them. It is never empty.
pub type Batch = Vec<Arc<Pending>>;

/// What a row stands for: a group, or one request of the group that is unfolded.
pub type RowId = (GroupId, Option<Ticket>);

type Position = (Place, Option<Ticket>);

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub group: &'a Group,
    pub request: Option<&'a Arc<Pending>>,
}

impl<'a> Row<'a> {
    pub fn find(inbox: &'a Inbox, (group, ticket): RowId) -> Option<Self> {
        let group = inbox.group(group)?;
        let request = match ticket {
            Some(ticket) => Some(group.requests_in(ticket..=ticket).next()?),
            None => None,
        };
        Some(Self { group, request })
    }

    pub fn id(self) -> RowId {
        (self.group.id(), self.request.map(|request| request.ticket))
    }

    /// The request that the detail pane shows.
    pub fn first(self) -> &'a Arc<Pending> {
        self.request.unwrap_or(self.group.first())
    }

    pub fn batch(self, inbox: &Inbox, seen: Revision) -> Option<Batch> {
        let batch: Batch = match self.request {
            Some(request) => inbox.had(request.ticket, seen).then(|| Arc::clone(request)).into_iter().collect(),
            None => self.group.requests_as_of(seen).cloned().collect(),
        };
        (!batch.is_empty()).then_some(batch)
    }

    fn position(self) -> Position {
        (self.group.place(), self.id().1)
    }
}

/// The rows that fit, and whether more lie beyond them.
#[derive(Default)]
pub struct Window<'a> {
    pub rows: Vec<Row<'a>>,
    pub above: bool,
    pub below: bool,
}

#[derive(Default)]
pub struct List {
    cursor: Option<(RowId, Position)>,
    top: Position,
    pub unfolded: Option<GroupId>,
    marks: HashMap<GroupId, BTreeMap<Ticket, Arc<Pending>>>,
}

impl List {
    pub fn selected<'a>(&self, inbox: &'a Inbox) -> Option<Row<'a>> {
        Row::find(inbox, self.cursor?.0)
    }

    pub fn select(&mut self, row: Option<Row>) {
        self.cursor = row.map(|row| (row.id(), row.position()));
    }

    /// If the selected row is gone, selects the next, or else the last. True if the selection is now another row.
    pub fn repair(&mut self, inbox: &Inbox) -> bool {
        let before = self.cursor.map(|(id, _)| id);
        let next = || self.rows(inbox, self.cursor.map(|(_, position)| position), None).next();
        let row = self.selected(inbox).or_else(next).or_else(|| self.rows(inbox, None, None).next_back());
        self.select(row);
        row.map(Row::id) != before
    }

    pub fn step(&mut self, inbox: &Inbox, by: isize) {
        let here = self.cursor.map(|(_, position)| position);
        let others = |row: &Row| Some(row.position()) != here;
        let row = match by {
            isize::MIN => self.rows(inbox, None, None).next(),
            isize::MAX => self.rows(inbox, None, None).next_back(),
            _ if by < 0 => self.rows(inbox, None, here).rev().filter(others).take(by.unsigned_abs()).last(),
            _ => self.rows(inbox, here, None).filter(others).take(by.unsigned_abs()).last(),
        };
        if row.is_some() {
            self.select(row);
        }
    }

    /// Scrolls as little as keeps the selection in sight and the pane full.
    pub fn window<'a>(&mut self, inbox: &'a Inbox, height: usize) -> Window<'a> {
        let Some((_, here)) = self.cursor.filter(|_| height > 0) else { return Window::default() };
        let before: Vec<_> = self.rows(inbox, None, Some(here)).rev().skip(1).take(height).collect();
        let after: Vec<_> = self.rows(inbox, Some(here), None).take(height + 1).collect();
        let shown_before = before.iter().take_while(|row| row.position() >= self.top).count();
        let shown_before = shown_before.max(height.saturating_sub(after.len())).min(before.len()).min(height - 1);
        let rows: Vec<_> = before[..shown_before].iter().rev().chain(&after).take(height).copied().collect();
        let above = before.len() > shown_before;
        self.top = rows.first().filter(|_| above).map(|row| row.position()).unwrap_or_default();
        Window { above, below: shown_before + after.len() > height, rows }
    }

    /// The rows from `from` up to `to`, both included. At most one of them is given.
    fn rows<'a>(
        &self,
        inbox: &'a Inbox,
        from: Option<Position>,
        to: Option<Position>,
    ) -> impl DoubleEndedIterator<Item = Row<'a>> + use<'a> {
        fn bound<T>(value: Option<T>) -> Bound<T> {
            value.map_or(Bound::Unbounded, Bound::Included)
        }
        let unfolded = self.unfolded;
        inbox.groups_in((bound(from.map(|from| from.0)), bound(to.map(|to| to.0)))).flat_map(move |group| {
            let within = |end: Option<Position>| end.filter(|end| end.0 == group.place()).map(|end| end.1);
            let (first, last) = (within(from).flatten(), within(to));
            let members = (unfolded == Some(group.id()) && last != Some(None))
                .then(|| group.requests_in((bound(first), bound(last.flatten()))));
            let heading = first.is_none().then_some(None);
            heading
                .into_iter()
                .chain(members.into_iter().flatten().map(Some))
                .map(move |request| Row { group, request })
        })
    }

    /// How many of the row's requests are marked.
    pub fn marked_in(&self, row: Row) -> usize {
        let Some(marks) = self.marks.get(&row.group.id()) else { return 0 };
        row.request.map_or(marks.len(), |request| marks.contains_key(&request.ticket).into())
    }

    pub fn has_marks(&self) -> bool {
        !self.marks.is_empty()
    }

    pub fn marked(&self) -> usize {
        self.marks.values().map(BTreeMap::len).sum()
    }

    /// Marks all of `requests` or, if they all are already, unmarks them.
    pub fn toggle_marks(&mut self, requests: Vec<Arc<Pending>>) {
        let is_marked = |request: &Arc<Pending>| {
            self.marks.get(&request.group).is_some_and(|marks| marks.contains_key(&request.ticket))
        };
        if requests.iter().all(is_marked) {
            return requests.iter().for_each(|request| self.unmark(request));
        }
        for request in requests {
            self.marks.entry(request.group).or_default().insert(request.ticket, request);
        }
    }

    pub fn unmark(&mut self, request: &Pending) {
        if let Some(marks) = self.marks.get_mut(&request.group)
            && marks.remove(&request.ticket).is_some()
            && marks.is_empty()
        {
            self.marks.remove(&request.group);
        }
    }

    pub fn clear_marks(&mut self) {
        self.marks.clear();
    }

    /// The marked requests, in the list's order.
    pub fn marked_batches(&self, inbox: &Inbox) -> Vec<Batch> {
        let mut groups: Vec<_> = self.marks.iter().collect();
        groups.sort_unstable_by_key(|(id, _)| inbox.group(**id).map(Group::place));
        groups.into_iter().map(|(_, marks)| marks.values().cloned().collect()).collect()
    }
}
