//! What one browser tab is looking at.

use std::collections::HashSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use askup_client::Approver;
use askup_protocol::{Event, GroupId, Pending, Ticket};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Refusal;
use super::reviews::OpenReviews;
use crate::feed::{Feed, Update};
use crate::view::{AgentKey, Change, Extent, Group, Inbox, Place, Revision};

const OPEN_TABS: usize = 64;
/// A phone drops its connection whenever it sleeps. This many tabs are kept for their return.
const ABSENT_TABS: usize = 3;
/// Marked groups are reviewed on one page.
const MARKS: usize = 200;
const FILTER_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct Tabs {
    /// Oldest first.
    all: Mutex<Vec<Arc<Tab>>>,
    made: AtomicU32,
}

pub(super) struct Tab {
    pub id: u32,
    pub reviews: Mutex<OpenReviews>,
    screen: Mutex<Screen>,
    changed: watch::Sender<()>,
    _follower: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(super) struct Screen {
    pub inbox: Inbox,
    pub filter: String,
    pub selected: Option<Selected>,
    pub marks: HashSet<GroupId>,
    pub rows: Window,
    pub agent_rows: Window,
    pub agent: Option<AgentKey>,
    pub page: Page,
    /// The ticket that the page last asked for, if it is not pending.
    pub missing_ticket: Option<String>,
    /// The number of the last [`Look`].
    pub look: u64,
    /// Rises when the history or the denials may have changed.
    pub endings: u64,
    /// The last request that began to wait for the person.
    pub arrival: Option<Arc<Pending>>,
    /// Why the leader will not be watched.
    pub refusal: Option<String>,
}

/// Which screen a tab shows, as far as that changes its frames.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Page {
    Overview,
    /// An agent or a review, which shows worktrees and merge queues.
    Work,
    #[default]
    Other,
}

#[derive(Clone, Copy)]
pub(super) struct Selected {
    pub group: GroupId,
    place: Place,
    pub extent: Extent,
}

/// The part of a list that a tab has room for.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Window {
    pub first: usize,
    pub count: u8,
}

/// A change in what a tab looks at. None of it answers anything.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Look {
    number: u64,
    page: Option<Page>,
    filter: Option<String>,
    rows: Option<Window>,
    agent_rows: Option<Window>,
    /// Selects the group of the request with this ticket.
    ticket: Option<String>,
    /// Moves the selection by this many groups.
    step: isize,
    /// Shows the selected request whole.
    expand: bool,
    mark_all: Option<bool>,
    toggle: Vec<GroupId>,
    /// An agent's key, or an empty text for none.
    agent: Option<String>,
    /// The person is reading the selected request.
    open: bool,
}

/// Names the requests that a page drew: those of these groups that had arrived by then and passed that filter.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Drawn {
    pub tab: u32,
    pub revision: Revision,
    pub filter: String,
    pub groups: Vec<GroupId>,
}

impl Default for Window {
    fn default() -> Self {
        Self { first: 0, count: 48 }
    }
}

impl Tabs {
    pub fn get(&self, id: u32) -> Result<Arc<Tab>, Refusal> {
        let found = self.all.lock().iter().find(|tab| tab.id == id).cloned();
        found.ok_or_else(|| Refusal::new("This page was away too long. Look at the request again."))
    }

    /// The tab with this id if it is still kept, or else a new one.
    pub fn resume(&self, id: Option<u32>, approver: &Approver) -> Result<Arc<Tab>, Refusal> {
        if let Some(tab) = id.and_then(|id| self.get(id).ok()) {
            return Ok(tab);
        }
        let mut all = self.all.lock();
        let is_absent = |tab: &Arc<Tab>| tab.changed.receiver_count() == 0;
        while all.iter().filter(|tab| is_absent(tab)).count() > ABSENT_TABS
            && let Some(oldest) = all.iter().position(is_absent)
        {
            all.remove(oldest);
        }
        if all.len() >= OPEN_TABS {
            return Err(Refusal(format!("The inbox is open in {OPEN_TABS} tabs already. Close one.")));
        }
        let tab = Arc::new_cyclic(|tab| Tab {
            id: self.made.fetch_add(1, Ordering::Relaxed),
            reviews: Mutex::default(),
            screen: Mutex::default(),
            changed: watch::Sender::new(()),
            _follower: AbortOnDropHandle::new(tokio::spawn(follow(tab.clone(), Feed::start(approver)))),
        });
        all.push(Arc::clone(&tab));
        Ok(tab)
    }
}

async fn follow(tab: Weak<Tab>, mut feed: Feed) {
    loop {
        let update = feed.next().await;
        let Some(tab) = tab.upgrade() else { return };
        match update {
            Ok(Update::Events(events)) => tab.change(|screen| screen.apply(events)),
            Ok(Update::JournalChanged) => tab.change(|screen| screen.endings += 1),
            Err(error) => {
                return tab.change(|screen| {
                    screen.inbox.apply(Event::Disconnected);
                    screen.refusal = Some(Refusal::from(error).0);
                });
            }
        }
    }
}

impl Tab {
    pub fn screen(&self) -> MutexGuard<'_, Screen> {
        self.screen.lock()
    }

    /// Changes the screen, and has it sent.
    pub fn change<T>(&self, change: impl FnOnce(&mut Screen) -> T) -> T {
        let result = change(&mut self.screen());
        self.changed.send_replace(());
        result
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn drawn(&self, screen: &Screen, groups: Vec<GroupId>) -> Drawn {
        Drawn { tab: self.id, revision: screen.inbox.revision(), filter: screen.filter.clone(), groups }
    }
}

impl Screen {
    pub fn selected_group(&self) -> Option<&Group> {
        self.inbox.group(self.selected?.group)
    }

    /// Those of the drawn requests that still wait. There is at least one.
    pub fn requests(&self, drawn: &Drawn) -> Result<Vec<Arc<Pending>>, Refusal> {
        if drawn.filter != self.filter {
            return Err(Refusal::new("The filter has changed. Look at the request again."));
        }
        let groups = drawn.groups.iter().take(MARKS).filter_map(|id| self.inbox.group(*id));
        let requests: Vec<_> = groups.flat_map(|group| group.requests_as_of(drawn.revision)).cloned().collect();
        if requests.is_empty() {
            return Err(Refusal::new("That no longer waits: another decider was first, or it was withdrawn."));
        }
        Ok(requests)
    }

    /// Gives the tickets that the person has now opened.
    pub fn look(&mut self, look: Look) -> Vec<Ticket> {
        self.look = look.number;
        self.page = look.page.unwrap_or(self.page);
        self.rows = look.rows.unwrap_or(self.rows);
        self.agent_rows = look.agent_rows.unwrap_or(self.agent_rows);
        if let Some(mut filter) = look.filter {
            filter.truncate(filter.floor_char_boundary(FILTER_BYTES));
            self.inbox.set_filter(&filter);
            self.filter = filter;
            self.selected = self.selected_group().map(Selected::of);
        }
        if let Some(ticket) = look.ticket {
            let request = ticket.parse().ok().and_then(|ticket| self.inbox.request(ticket));
            self.missing_ticket = request.is_none().then_some(ticket);
            let group = request.and_then(|request| self.inbox.group(request.group));
            self.selected = group.map(Selected::of).or(self.selected);
        }
        if let Some(group) = self.selected.and_then(|selected| self.stepped(selected.place, look.step)) {
            self.selected = Some(Selected::of(group));
        }
        if let Some(selected) = self.selected.as_mut().filter(|_| look.expand) {
            selected.extent = Extent::Full;
        }
        if let Some(all) = look.mark_all {
            self.marks = self.inbox.groups().take(if all { MARKS } else { 0 }).map(Group::id).collect();
        }
        for group in look.toggle {
            if !self.marks.remove(&group) && self.marks.len() < MARKS {
                self.marks.insert(group);
            }
        }
        if let Some(key) = look.agent {
            self.agent = AgentKey::parse(&key);
        }
        self.settle();
        let opened = self.selected_group().filter(|_| look.open);
        opened.into_iter().flat_map(Group::requests).map(|request| request.ticket).collect()
    }

    fn stepped(&self, from: Place, step: isize) -> Option<&Group> {
        match step {
            ..0 => self.inbox.groups_in(..from).rev().take(step.unsigned_abs()).last(),
            _ => self.inbox.groups_in((Excluded(from), Unbounded)).take(step.unsigned_abs()).last(),
        }
    }

    fn apply(&mut self, events: Vec<Event>) {
        for change in events.into_iter().flat_map(|event| self.inbox.apply(event)) {
            match change {
                Change::Arrived(request) if request.holder.is_none() => self.arrival = Some(request),
                Change::Updated { previous, request } if previous.holder.is_some() && request.holder.is_none() => {
                    self.arrival = Some(request);
                }
                Change::Closed { .. } | Change::Denied(_) | Change::Connected => self.endings += 1,
                _ => {}
            }
        }
        self.settle();
    }

    /// Lets go of groups that have left. The selection passes to a neighbour, and otherwise never moves by itself.
    fn settle(&mut self) {
        self.marks.retain(|group| self.inbox.group(*group).is_some());
        self.selected = match (self.selected, self.selected_group()) {
            (Some(selected), Some(group)) => Some(Selected { place: group.place(), ..selected }),
            (selected, _) => {
                let place = selected.map(|selected| selected.place).unwrap_or_default();
                self.inbox.groups_in(place..).next().or_else(|| self.inbox.groups().next_back()).map(Selected::of)
            }
        };
    }
}

impl Selected {
    fn of(group: &Group) -> Self {
        Self { group: group.id(), place: group.place(), extent: Extent::Preview }
    }
}
