use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::{Arc, OnceLock};

use askup_protocol::{GroupId, Pending, Selector, Ticket, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Summary, list_host_warnings, words};

/// Counts arrivals. Note it when drawing, and [`Group::requests_as_of`] leaves out whatever came later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision(pub u64);

/// Where a group stands in the list. It does not change while the group is listed under one filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    /// It was started by a request from outside the run that is put first.
    pub other_run: bool,
    /// Groups that are offered the same rule share this.
    pub family: u64,
    pub number: u64,
}

/// Waiting requests that are the same but for their agents' directories. It is never empty.
#[derive(Debug)]
pub struct Group {
    pub(super) place: Place,
    /// The rule that its family is filed under.
    pub(super) rule: Option<String>,
    first: Arc<Pending>,
    members: BTreeMap<Ticket, (Revision, Arc<Pending>)>,
    agents: BTreeMap<String, usize>,
    directories: BTreeMap<String, usize>,
    grounds: BTreeMap<String, usize>,
    host_warnings: BTreeMap<String, usize>,
    for_a_person: usize,
    summary: OnceLock<Summary>,
}

/// Selects exactly these requests, each only if its ticket still stands for the same call.
pub fn shown<'a>(requests: impl IntoIterator<Item = &'a Arc<Pending>>) -> Selector {
    Selector::Shown(requests.into_iter().map(|request| (request.ticket, request.digest)).collect())
}

impl Group {
    pub fn id(&self) -> GroupId {
        self.first.group
    }

    pub fn place(&self) -> Place {
        self.place
    }

    pub fn count(&self) -> usize {
        self.members.len()
    }

    /// The request that stands for the group: the one with the earliest ticket.
    pub fn first(&self) -> &Arc<Pending> {
        &self.first
    }

    /// Since when the first request has waited.
    pub fn since(&self) -> Timestamp {
        self.first.posted_at
    }

    pub fn summary(&self) -> &Summary {
        self.summary.get_or_init(|| Summary::of(&self.first.call))
    }

    /// In the order of their tickets.
    pub fn requests(&self) -> impl DoubleEndedIterator<Item = &Arc<Pending>> {
        self.requests_in(..)
    }

    pub fn requests_in(&self, tickets: impl RangeBounds<Ticket>) -> impl DoubleEndedIterator<Item = &Arc<Pending>> {
        self.members.range(tickets).map(|(_, (_, request))| request)
    }

    /// Those that had arrived by `revision`.
    pub fn requests_as_of(&self, revision: Revision) -> impl Iterator<Item = &Arc<Pending>> {
        self.members.values().filter(move |(arrived, _)| *arrived <= revision).map(|(_, request)| request)
    }

    /// The different agents that asked, sorted, as safe text.
    pub fn agents(&self) -> impl ExactSizeIterator<Item = &str> {
        self.agents.keys().map(String::as_str)
    }

    /// The different directories that the calls would run in, sorted, as safe text with any other host's name.
    pub fn directories(&self) -> impl ExactSizeIterator<Item = &str> {
        self.directories.keys().map(String::as_str)
    }

    /// Why some of the requests ask, where that is not why the first does. Show these with its reasons.
    pub fn other_grounds(&self) -> impl Iterator<Item = &str> {
        let shown = words::ground(&self.first);
        self.grounds.keys().map(String::as_str).filter(move |ground| *ground != shown)
    }

    /// What an allow would permit outside the sandbox, for any of the requests.
    pub(super) fn host_warnings(&self) -> impl Iterator<Item = &String> {
        self.host_warnings.keys()
    }

    /// Whether only a person can allow some of the requests.
    pub fn needs_person(&self) -> bool {
        self.for_a_person > 0
    }

    pub(super) fn new(place: Place, arrived: Revision, first: Arc<Pending>) -> Self {
        let mut group = Self {
            place,
            rule: first.suggestions.first().cloned(),
            first: Arc::clone(&first),
            members: BTreeMap::new(),
            agents: BTreeMap::new(),
            directories: BTreeMap::new(),
            grounds: BTreeMap::new(),
            host_warnings: BTreeMap::new(),
            for_a_person: 0,
            summary: OnceLock::new(),
        };
        group.insert(arrived, first);
        group
    }

    /// Adds a request, or replaces it with a newer account of the same call.
    pub(super) fn insert(&mut self, arrived: Revision, request: Arc<Pending>) {
        self.remove(request.ticket);
        *self.agents.entry(askup_text::visible(&request.agent).into()).or_default() += 1;
        *self.directories.entry(words::directory(&request)).or_default() += 1;
        *self.grounds.entry(words::ground(&request)).or_default() += 1;
        for warning in list_host_warnings(&request) {
            *self.host_warnings.entry(warning).or_default() += 1;
        }
        self.for_a_person += usize::from(request.person_only);
        self.members.insert(request.ticket, (arrived, request));
        self.find_first();
    }

    pub(super) fn remove(&mut self, ticket: Ticket) {
        if let Some((_, request)) = self.members.remove(&ticket) {
            count_down(&mut self.agents, &askup_text::visible(&request.agent));
            count_down(&mut self.directories, &words::directory(&request));
            count_down(&mut self.grounds, &words::ground(&request));
            list_host_warnings(&request).iter().for_each(|warning| count_down(&mut self.host_warnings, warning));
            self.for_a_person -= usize::from(request.person_only);
            self.find_first();
        }
    }

    fn find_first(&mut self) {
        if let Some((_, (_, first))) = self.members.first_key_value() {
            if first.digest != self.first.digest {
                self.summary.take();
            }
            self.first = Arc::clone(first);
        }
    }
}

fn count_down(counts: &mut BTreeMap<String, usize>, key: &str) {
    match counts.get_mut(key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => _ = counts.remove(key),
    }
}
