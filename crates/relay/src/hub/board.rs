//! The listings of all hosts as one, and its watchers.

use std::collections::BTreeMap;
use std::sync::Arc;

use askup_client::view::View;
use askup_protocol::{Event, Pending, Snapshot, Ticket};
use tokio::sync::broadcast;

use crate::listing::apply_event;

/// A watcher that falls further behind starts again with a snapshot.
const QUEUED_BATCHES: usize = 4096;

pub(super) type Batch = Arc<Vec<Event>>;

#[derive(Default)]
struct Pane {
    name: String,
    listing: View,
    is_shown: bool,
}

/// Hosts go by their tags.
pub(super) struct Board {
    panes: BTreeMap<u32, Pane>,
    watchers: broadcast::Sender<Batch>,
    /// Why the stream cannot be read.
    pub trouble: Option<String>,
    /// Which hosts are left out, and why.
    pub absences: Vec<String>,
    announced: Vec<String>,
}

impl Default for Board {
    fn default() -> Self {
        let (panes, trouble, absences, announced) = Default::default();
        Self { panes, watchers: broadcast::Sender::new(QUEUED_BATCHES), trouble, absences, announced }
    }
}

impl Board {
    pub fn apply(&mut self, host: u32, events: Vec<Event>) {
        let pane = self.panes.entry(host).or_default();
        let (mut changes, mut has_problems) = (Vec::with_capacity(events.len()), false);
        for event in events {
            let is_whole = matches!(event, Event::Snapshot(_) | Event::Disconnected);
            let earlier = is_whole.then(|| std::mem::take(&mut pane.listing));
            apply_event(&mut pane.listing, &event);
            has_problems |= is_whole || matches!(event, Event::Problems(_));
            match earlier {
                Some(earlier) => changes.extend(pane.listing.diff_since(&earlier)),
                None if matches!(event, Event::Problems(_)) => {}
                None => changes.push(event),
            }
        }
        if pane.is_shown {
            self.announce(changes);
        }
        if has_problems {
            self.announce_problems();
        }
    }

    pub fn show(&mut self, host: u32, name: &str) {
        let pane = self.panes.entry(host).or_default();
        if !std::mem::replace(&mut pane.is_shown, true) {
            pane.name = name.into();
            let arrivals = pane.listing.diff_since(&View::default());
            self.announce(arrivals);
            self.announce_problems();
        }
    }

    /// Takes a host's requests and agents off the board, and says whether it had any at work.
    pub fn hide(&mut self, host: u32) -> bool {
        let pane = self.panes.entry(host).or_default();
        let was_busy = pane.listing.is_busy();
        if std::mem::take(&mut pane.is_shown) {
            let departures = View::default().diff_since(&pane.listing);
            self.announce(departures);
            self.announce_problems();
        }
        was_busy
    }

    pub fn set_trouble(&mut self, trouble: Option<String>) {
        self.trouble = trouble;
        self.announce_problems();
    }

    pub fn set_absences(&mut self, absences: Vec<String>) {
        self.absences = absences;
        self.announce_problems();
    }

    pub fn is_shown(&self, host: u32) -> bool {
        self.panes.get(&host).is_some_and(|pane| pane.is_shown)
    }

    pub fn hosts(&self) -> Vec<u32> {
        self.panes.iter().filter(|(_, pane)| pane.is_shown).map(|(host, _)| *host).collect()
    }

    pub fn pending(&self) -> impl Iterator<Item = &Arc<Pending>> {
        self.shown().flat_map(|pane| pane.listing.pending().values())
    }

    /// A request as its host last listed it, even if that host has gone silent since.
    pub fn find(&self, ticket: Ticket) -> Option<&Arc<Pending>> {
        self.panes.get(&ticket.host)?.listing.pending().get(&ticket)
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut pending: Vec<_> = self.pending().cloned().collect();
        pending.sort_by_key(|request| request.posted_at);
        let agents = self.shown().flat_map(|pane| pane.listing.agents().values()).cloned().collect();
        Snapshot { pending, agents, problems: self.announced.clone() }
    }

    pub fn watch(&self) -> (Snapshot, broadcast::Receiver<Batch>) {
        (self.snapshot(), self.watchers.subscribe())
    }

    fn shown(&self) -> impl Iterator<Item = &Pane> {
        self.panes.values().filter(|pane| pane.is_shown)
    }

    fn announce(&self, events: Vec<Event>) {
        if !events.is_empty() {
            drop(self.watchers.send(events.into()));
        }
    }

    fn announce_problems(&mut self) {
        let of_hosts =
            self.shown().flat_map(|pane| pane.listing.problems().iter().map(|text| format!("{}: {text}", pane.name)));
        let problems: Vec<_> = self.trouble.iter().chain(&self.absences).cloned().chain(of_hosts).collect();
        if problems != self.announced {
            self.announce(vec![Event::Problems(problems.clone())]);
            self.announced = problems;
        }
    }
}
