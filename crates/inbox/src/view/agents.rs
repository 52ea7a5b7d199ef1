use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, OnceLock};

use askup_protocol::{AgentId, AgentInfo, AgentState, Pending, RunId, Ticket, limits};

use super::{AgentStatus, Urgency};

/// An agent that askup launched, or a guest: a worker known only by the name that it gave.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AgentKey {
    Launched(AgentId),
    Guest(String),
}

impl AgentKey {
    /// The inverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        text.strip_prefix("guest:")
            .map(|name| Self::Guest(name.into()))
            .or_else(|| text.parse().ok().map(Self::Launched))
    }

    /// Returns the text by which an operation names the agent.
    pub fn to_operand(&self) -> String {
        match self {
            Self::Launched(id) => id.to_string(),
            Self::Guest(name) => name.clone(),
        }
    }

    pub fn of(request: &Pending) -> Self {
        request.agent_id.map_or_else(|| Self::Guest(request.agent.clone()), Self::Launched)
    }
}

/// A launched agent's id, which never has a colon, or `guest:NAME`.
impl fmt::Display for AgentKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Launched(id) => id.fmt(formatter),
            Self::Guest(name) => write!(formatter, "guest:{name}"),
        }
    }
}

impl serde::Serialize for AgentKey {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One line of the tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentRow {
    pub key: AgentKey,
    /// Safe text.
    pub name: String,
    pub depth: usize,
    /// No sibling follows it.
    pub last: bool,
}

/// The tree of agents, and the guests that are waiting.
#[derive(Debug, Default)]
pub struct Agents {
    launched: HashMap<AgentId, Arc<AgentInfo>>,
    /// Each agent's pending requests, those that no ancestor holds first.
    waiting: HashMap<AgentKey, BTreeMap<(bool, Ticket), Arc<Pending>>>,
    first_run: Option<RunId>,
    /// Laid out on first use after an agent comes or goes.
    rows: OnceLock<(Vec<AgentRow>, HashMap<AgentKey, usize>)>,
}

impl Agents {
    pub fn get(&self, id: AgentId) -> Option<&Arc<AgentInfo>> {
        self.launched.get(&id)
    }

    /// Returns the launched agents in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<AgentInfo>> {
        self.launched.values()
    }

    /// Returns `None` for a guest.
    pub fn get_by_key(&self, key: &AgentKey) -> Option<&AgentInfo> {
        if let AgentKey::Launched(id) = key { self.launched.get(id).map(Arc::as_ref) } else { None }
    }

    pub fn get_row(&self, key: &AgentKey) -> Option<&AgentRow> {
        self.rows().get(self.position(key)?)
    }

    /// Returns the oldest request of the agent that waits for the person, or else its oldest.
    pub fn get_first_request(&self, key: &AgentKey) -> Option<&Arc<Pending>> {
        self.waiting.get(key)?.values().next()
    }

    pub fn get_status(&self, key: &AgentKey) -> AgentStatus {
        AgentStatus::new(self.get_by_key(key), self.get_first_request(key).map(Arc::as_ref))
    }

    /// Whether the agent `id`, or one of its descendants, has not ended.
    pub fn has_live_subtree(&self, id: AgentId) -> bool {
        let rows = &self.rows()[self.position(&AgentKey::Launched(id)).unwrap_or(self.rows().len())..];
        let Some((root, rest)) = rows.split_first() else { return false };
        let mut subtree = std::iter::once(root).chain(rest.iter().take_while(|row| row.depth > root.depth));
        subtree.any(|row| self.get_by_key(&row.key).is_some_and(|agent| !agent.state.has_ended()))
    }

    /// How many of its requests wait.
    pub fn waiting(&self, key: &AgentKey) -> usize {
        self.waiting.get(key).map_or(0, BTreeMap::len)
    }

    /// How many agents and guests have a request waiting.
    pub fn blocked(&self) -> usize {
        self.waiting.len()
    }

    /// How many agents are at work, as opposed to waiting for anything.
    pub fn running(&self) -> usize {
        let is_active = |agent: &&Arc<AgentInfo>| {
            agent.state == AgentState::Running
                && self.get_status(&AgentKey::Launched(agent.id)).urgency == Urgency::Active
        };
        self.iter().filter(is_active).count()
    }

    /// Each agent followed by its descendants, oldest first, and then the guests by name.
    pub fn rows(&self) -> &[AgentRow] {
        &self.rows.get_or_init(|| self.lay_out()).0
    }

    /// Its index in [`Agents::rows`].
    pub fn position(&self, key: &AgentKey) -> Option<usize> {
        self.rows.get_or_init(|| self.lay_out()).1.get(key).copied()
    }

    pub(super) fn with_first_run(first_run: Option<RunId>) -> Self {
        Self { first_run, ..Self::default() }
    }

    pub(super) fn insert(&mut self, agent: Arc<AgentInfo>) {
        if self.launched.insert(agent.id, agent).is_none() {
            self.rows.take();
        }
    }

    pub(super) fn forget(&mut self, id: AgentId) {
        if self.launched.remove(&id).is_some() {
            self.rows.take();
        }
    }

    /// Adds `request`, or replaces an earlier version of it.
    pub(super) fn insert_request(&mut self, request: &Arc<Pending>) {
        let requests = self.waiting.entry(AgentKey::of(request)).or_default();
        if requests.is_empty() && request.agent_id.is_none() {
            self.rows.take();
        }
        requests.remove(&(request.holder.is_none(), request.ticket));
        requests.insert((request.holder.is_some(), request.ticket), Arc::clone(request));
    }

    pub(super) fn remove_request(&mut self, request: &Pending) {
        let key = AgentKey::of(request);
        let Some(requests) = self.waiting.get_mut(&key) else { return };
        requests.remove(&(request.holder.is_some(), request.ticket));
        if requests.is_empty() {
            self.waiting.remove(&key);
            if request.agent_id.is_none() {
                self.rows.take();
            }
        }
    }

    fn lay_out(&self) -> (Vec<AgentRow>, HashMap<AgentKey, usize>) {
        let mut agents: Vec<&AgentInfo> = self.launched.values().map(Arc::as_ref).collect();
        agents.sort_unstable_by_key(|agent| (Some(agent.run) != self.first_run, agent.id));
        let mut children = HashMap::<_, Vec<_>>::new();
        for agent in agents {
            children.entry(agent.parent.filter(|parent| self.launched.contains_key(parent))).or_default().push(agent);
        }
        let mut rows = Vec::new();
        descend(&children, None, 0, &mut rows);

        let mut guests: Vec<_> = (self.waiting.keys())
            .filter_map(|key| if let AgentKey::Guest(name) = key { Some(name) } else { None })
            .collect();
        // So that `w-2` comes before `w-10`.
        guests.sort_by_cached_key(|name| (name.trim_end_matches(|c: char| c.is_ascii_digit()), name.len(), *name));
        rows.extend(guests.into_iter().map(|name| AgentRow {
            key: AgentKey::Guest(name.clone()),
            name: askup_text::visible(name).into(),
            depth: 0,
            last: false,
        }));
        let positions = rows.iter().enumerate().map(|(index, row)| (row.key.clone(), index)).collect();
        (rows, positions)
    }
}

type Children<'a> = HashMap<Option<AgentId>, Vec<&'a AgentInfo>>;

fn descend(children: &Children, parent: Option<AgentId>, depth: usize, rows: &mut Vec<AgentRow>) {
    let Some(siblings) = children.get(&parent).filter(|_| depth <= limits::DEPTH) else { return };
    for (index, agent) in siblings.iter().enumerate() {
        let name = agent.host.as_ref().map_or_else(|| agent.name.clone(), |host| format!("{}@{host}", agent.name));
        let (key, last) = (AgentKey::Launched(agent.id), index + 1 == siblings.len());
        rows.push(AgentRow { key, name: askup_text::visible(&name).into(), depth, last });
        descend(children, Some(agent.id), depth + 1, rows);
    }
}
