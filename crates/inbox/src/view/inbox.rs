use std::collections::{BTreeMap, HashMap};
use std::ops::RangeBounds;
use std::sync::{Arc, OnceLock};

use askup_client::view::{Change, View};
use askup_protocol::{Event, GroupId, MergeCall, Pending, RunId, Ticket, ToolCall, ToolKind};
use serde_json::Value;

use super::{Agents, Group, Place, Revision, reserved};

/// How much of an input a filter searches.
const FILTERED_BYTES: usize = 4096;

/// A [`View`] with its requests grouped and filtered. An event costs time logarithmic in what is pending; only a snapshot or a new filter walks it.
#[derive(Debug, Default)]
pub struct Inbox {
    view: View,
    arrivals: HashMap<Ticket, Arrival>,
    /// The parsed input of each pending `Merge` request.
    merges: BTreeMap<Ticket, Box<MergeCall>>,
    groups: BTreeMap<Place, Group>,
    places: HashMap<GroupId, Place>,
    /// For each rule on offer: its family's number, and how many groups are in it.
    families: HashMap<String, (u64, usize)>,
    groups_made: u64,
    listed: usize,
    revision: Revision,
    agents: Agents,
    problems: Vec<String>,
    first_run: Option<RunId>,
    filter: Vec<String>,
}

#[derive(Debug)]
struct Arrival {
    revision: Revision,
    /// What a filter searches, in lower case. It is built on first use.
    search_text: OnceLock<String>,
}

impl Inbox {
    /// An empty inbox that lists the agents of `run`, and the groups that they start, before all others.
    pub fn with_first_run(run: Option<RunId>) -> Self {
        Self { first_run: run, agents: Agents::with_first_run(run), ..Self::default() }
    }

    /// Applies `event`, and returns the changes in order.
    pub fn apply(&mut self, event: Event) -> Vec<Change> {
        let changes = self.view.apply(event);
        for change in &changes {
            match change {
                Change::Arrived(request) => {
                    self.revision.0 += 1;
                    self.arrivals
                        .insert(request.ticket, Arrival { revision: self.revision, search_text: OnceLock::new() });
                    if request.call.kind() == ToolKind::Merge
                        && let Ok(ToolCall::Merge(merge)) = request.call.parse()
                    {
                        self.merges.insert(request.ticket, merge);
                    }
                    self.agents.insert_request(request);
                    self.list(self.revision, Arc::clone(request));
                }
                Change::Updated { request, .. } => {
                    self.agents.insert_request(request);
                    let revision = self.arrivals.get(&request.ticket).map_or(self.revision, |arrival| arrival.revision);
                    self.list(revision, Arc::clone(request));
                }
                Change::Closed { request, .. } => self.remove(request),
                Change::Agent { agent, .. } => self.agents.insert(Arc::clone(agent)),
                Change::AgentForgotten(agent) => self.agents.forget(agent.id),
                Change::Problems { .. } => {
                    self.problems = self.view.problems().iter().map(|text| askup_text::visible(text).into()).collect();
                }
                Change::Denied(_) | Change::Settled(_) | Change::Connected | Change::Disconnected => {}
            }
        }
        changes
    }

    /// False before the first snapshot, and while the leader is lost. What is listed then may be out of date.
    pub fn is_connected(&self) -> bool {
        self.view.is_connected()
    }

    /// What every front end must show, as safe text.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    pub fn agents(&self) -> &Agents {
        &self.agents
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// How many requests wait, whatever the filter.
    pub fn waiting(&self) -> usize {
        self.view.pending().len()
    }

    /// How many of them pass the filter.
    pub fn listed(&self) -> usize {
        self.listed
    }

    pub fn request(&self, ticket: Ticket) -> Option<&Arc<Pending>> {
        self.view.pending().get(&ticket)
    }

    /// Whether this request still waits, and had arrived by `revision`.
    pub fn had(&self, ticket: Ticket, revision: Revision) -> bool {
        self.arrivals.get(&ticket).is_some_and(|arrival| arrival.revision <= revision)
    }

    pub fn group(&self, id: GroupId) -> Option<&Group> {
        self.groups.get(self.places.get(&id)?)
    }

    /// Returns the pending `Merge` requests.
    pub fn merges(&self) -> impl Iterator<Item = (Ticket, &MergeCall)> {
        self.merges.iter().map(|(ticket, merge)| (*ticket, &**merge))
    }

    /// Returns what must be shown with `group` before an allow: what leaves the sandbox, and the other waiting merges
    /// that change the same files.
    pub fn list_warnings(&self, group: &Group) -> Vec<String> {
        group.host_warnings().cloned().chain(self.list_overlaps(group.first().ticket)).collect()
    }

    /// Returns a warning for each other waiting merge that changes some of the files that the merge `ticket` does.
    pub fn list_overlaps(&self, ticket: Ticket) -> Vec<String> {
        let others = self.merges().map(|(_, other)| other);
        self.merges.get(&ticket).map(|merge| reserved::list_overlaps(merge, others)).unwrap_or_default()
    }

    /// In the order in which they appeared, but with those that are offered the same rule next to each other.
    pub fn groups(&self) -> impl DoubleEndedIterator<Item = &Group> + ExactSizeIterator {
        self.groups.values()
    }

    /// Part of [`Inbox::groups`], found without walking what comes before it.
    pub fn groups_in(&self, places: impl RangeBounds<Place>) -> impl DoubleEndedIterator<Item = &Group> {
        self.groups.range(places).map(|(_, group)| group)
    }

    /// Keeps in the groups only requests whose agent, tool, directory, host or input has every word of `text`, in any
    /// letter case. `@NAME` is exactly that agent. An empty text keeps all.
    pub fn set_filter(&mut self, text: &str) {
        self.filter = text.split_whitespace().map(str::to_lowercase).collect();
        self.groups.clear();
        self.places.clear();
        self.families.clear();
        self.listed = 0;
        let with_revision =
            |request: &Arc<Pending>| Some((self.arrivals.get(&request.ticket)?.revision, Arc::clone(request)));
        let mut requests: Vec<_> = self.view.pending().values().filter_map(with_revision).collect();
        requests.sort_unstable_by_key(|(arrived, _)| *arrived);
        for (arrived, request) in requests {
            self.list(arrived, request);
        }
    }

    fn list(&mut self, arrived: Revision, request: Arc<Pending>) {
        if !self.passes_filter(&request) {
            return;
        }
        if let Some(group) = self.places.get(&request.group).and_then(|place| self.groups.get_mut(place)) {
            self.listed -= group.count();
            group.insert(arrived, request);
            self.listed += group.count();
            return;
        }
        self.groups_made += 1;
        let number = self.groups_made;
        let family = request.suggestions.first().map_or(number, |rule| {
            let (family, groups) = self.families.entry(rule.clone()).or_insert((number, 0));
            *groups += 1;
            *family
        });
        let place = Place { other_run: self.first_run.is_some() && request.run != self.first_run, family, number };
        self.places.insert(request.group, place);
        self.groups.insert(place, Group::new(place, arrived, request));
        self.listed += 1;
    }

    fn remove(&mut self, request: &Pending) {
        self.arrivals.remove(&request.ticket);
        self.merges.remove(&request.ticket);
        self.agents.remove_request(request);
        if let Some(group) = self.places.get(&request.group).and_then(|place| self.groups.get_mut(place)) {
            self.listed -= group.count();
            group.remove(request.ticket);
            self.listed += group.count();
            if group.count() == 0 {
                self.drop_group(request.group);
            }
        }
    }

    fn drop_group(&mut self, id: GroupId) {
        if let Some(group) = self.places.remove(&id).and_then(|place| self.groups.remove(&place))
            && let Some(rule) = group.rule
        {
            match self.families.get_mut(&rule) {
                Some((_, groups)) if *groups > 1 => *groups -= 1,
                _ => _ = self.families.remove(&rule),
            }
        }
    }

    fn passes_filter(&self, request: &Pending) -> bool {
        if self.filter.is_empty() {
            return true;
        }
        let Some(arrival) = self.arrivals.get(&request.ticket) else { return false };
        let text = arrival.search_text.get_or_init(|| build_search_text(request));
        let is_agent = |word: &str| word.strip_prefix('@').is_some_and(|name| name == request.agent.to_lowercase());
        self.filter.iter().all(|word| is_agent(word) || text.contains(word))
    }
}

/// Returns the agent, tool, directory and host of `request` and the values in its input, without JSON's keys or escapes.
fn build_search_text(request: &Pending) -> String {
    fn append_values(value: &Value, text: &mut String) {
        match value {
            _ if text.len() >= FILTERED_BYTES => {}
            Value::String(string) => text.extend([&string[..string.floor_char_boundary(FILTERED_BYTES)], " "]),
            Value::Array(items) => items.iter().for_each(|item| append_values(item, text)),
            Value::Object(fields) => fields.values().for_each(|field| append_values(field, text)),
            scalar => *text += &format!("{scalar} "),
        }
    }
    let (call, mut values) = (&request.call, String::new());
    append_values(&serde_json::from_str(call.input.as_str()).unwrap_or_default(), &mut values);
    let (directory, cwd) = (super::directory(request), call.cwd.display());
    format!("{} {} {directory} {cwd} {values}", request.agent, call.tool).to_lowercase()
}
