//! All agents and their work by project and run, with what needs the person first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use askup_protocol::{AgentInfo, Ticket, Timestamp};
use askup_worktree::{WorktreeRecord, WorktreeState, WorktreeStatus};
use serde::Serialize;

use super::{AgentCard, AgentRow, Agents, Spending, Urgency, clip, describe_run, format_path, join_lines};

/// Further agents are only counted.
const MAX_ENTRIES: usize = 500;
const NAME_COLUMNS: usize = 300;

/// A worktree's state in safe text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorktreeSummary {
    pub id: String,
    pub agent: String,
    pub run: String,
    pub project: String,
    pub state: WorktreeState,
    pub file_count: usize,
    pub insertions: u64,
    pub deletions: u64,
    /// Why the last merge failed.
    pub unmerged_reason: Option<String>,
    /// It is one of several attempts at a task.
    pub is_attempt: bool,
}

impl WorktreeSummary {
    pub fn new(record: &WorktreeRecord, status: &WorktreeStatus) -> Self {
        let files = &status.diffstat.files;
        Self {
            id: record.id.clone(),
            agent: clip(&record.agent, NAME_COLUMNS),
            run: clip(&record.run, NAME_COLUMNS),
            project: format_path(&record.source.root, None),
            state: status.state,
            file_count: files.len(),
            insertions: files.iter().map(|file| file.insertions).sum(),
            deletions: files.iter().map(|file| file.deletions).sum(),
            unmerged_reason: record.unmerged_reason.as_deref().map(|reason| clip(&join_lines(reason), NAME_COLUMNS)),
            is_attempt: record.options.attempt_group.is_some(),
        }
    }
}

/// What a merge queue is doing, in safe text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct QueueSummary {
    pub description: String,
    /// The last lines of the running `verify`.
    pub output: Vec<String>,
}

/// What is on disk and not in the leader's events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WorkState {
    pub worktrees: Vec<WorktreeSummary>,
    pub queues: Vec<QueueSummary>,
}

impl WorkState {
    pub fn find_worktree(&self, agent: &AgentInfo) -> Option<&WorktreeSummary> {
        self.worktrees.iter().rfind(|worktree| worktree.agent == agent.name && worktree.run == agent.run.to_string())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// Those of one project are adjacent.
    pub runs: Vec<RunOverview>,
    pub omitted_count: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RunOverview {
    pub project: String,
    pub title: String,
    pub spending: Option<Spending>,
    pub entries: Vec<OverviewEntry>,
}

/// An agent, a worktree whose agent the leader no longer lists, or both.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct OverviewEntry {
    pub agent: Option<AgentCard>,
    pub worktree: Option<WorktreeSummary>,
    /// The agent's most urgent pending request.
    pub ticket: Option<Ticket>,
}

/// An entry before its card is built.
struct Candidate<'a> {
    row: Option<&'a AgentRow>,
    worktree: Option<&'a WorktreeSummary>,
    urgency: Urgency,
}

impl Overview {
    pub fn build(agents: &Agents, worktrees: &[WorktreeSummary], now: Timestamp) -> Self {
        let mut unclaimed: HashMap<_, _> =
            worktrees.iter().map(|tree| ((tree.run.clone(), &tree.agent), tree)).collect();
        // Each run is a list of subtrees, which are sorted whole so that children stay below their parents.
        let mut runs: BTreeMap<(String, String), Vec<Vec<Candidate>>> = BTreeMap::new();
        let mut run_key = Default::default();
        for row in agents.rows() {
            let info = agents.get_by_key(&row.key);
            let run = info.map(|info| info.run.to_string()).unwrap_or_default();
            let worktree = unclaimed.remove(&(run.clone(), &row.name));
            let is_unmerged = worktree.is_some_and(|worktree| worktree.state == WorktreeState::Unmerged);
            let urgency = if is_unmerged { Urgency::NeedsPerson } else { agents.get_status(&row.key).urgency };
            if row.depth == 0 {
                run_key = (info.map_or("Guests".into(), |info| format_path(&info.project, info.host.as_deref())), run);
                runs.entry(run_key.clone()).or_default().push(Vec::new());
            }
            let subtree = runs.get_mut(&run_key).and_then(|subtrees| subtrees.last_mut());
            subtree.into_iter().for_each(|subtree| subtree.push(Candidate { row: Some(row), worktree, urgency }));
        }
        let is_left_over = |tree: &&WorktreeSummary| {
            tree.state == WorktreeState::Unmerged && unclaimed.contains_key(&(tree.run.clone(), &tree.agent))
        };
        for worktree in worktrees.iter().filter(is_left_over) {
            let candidate = Candidate { row: None, worktree: Some(worktree), urgency: Urgency::NeedsPerson };
            runs.entry((worktree.project.clone(), worktree.run.clone())).or_default().push(vec![candidate]);
        }

        let get_urgency = |candidates: &Vec<Candidate>| candidates.iter().map(|candidate| candidate.urgency).min();
        let mut project_urgencies: HashMap<String, Option<Urgency>> = HashMap::new();
        let mut sorted_runs = Vec::new();
        for ((project, run), mut subtrees) in runs {
            subtrees.sort_by_cached_key(get_urgency);
            let candidates: Vec<Candidate> = subtrees.into_iter().flatten().collect();
            let urgency = get_urgency(&candidates);
            project_urgencies
                .entry(project.clone())
                .and_modify(|least| *least = urgency.min(*least))
                .or_insert(urgency);
            sorted_runs.push((project, urgency, run, candidates));
        }
        sorted_runs.sort_by_cached_key(|(project, urgency, run, _)| {
            (project_urgencies.get(project).copied(), project.clone(), *urgency, Reverse((run.len(), run.clone())))
        });

        let (mut overview, mut capacity) = (Self::default(), MAX_ENTRIES);
        for (project, _, run, mut candidates) in sorted_runs {
            overview.omitted_count += candidates.drain(capacity.min(candidates.len())..).len();
            capacity -= candidates.len();
            let info = candidates.iter().find_map(|candidate| agents.get_by_key(&candidate.row?.key));
            let title = match info {
                Some(info) => describe_run(info, now),
                None if run.is_empty() => "not launched by askup".into(),
                None => format!("run {run}"),
            };
            let spending = info.and_then(|info| info.run_budget.as_ref()).map(Spending::of_budget);
            let to_entry = |Candidate { row, worktree, .. }| OverviewEntry {
                agent: row.map(|row| AgentCard::new(row, agents, now)),
                worktree: worktree.cloned(),
                ticket: row.and_then(|row| agents.get_first_request(&row.key)).map(|request| request.ticket),
            };
            let entries: Vec<_> = candidates.into_iter().map(to_entry).collect();
            overview.runs.extend((!entries.is_empty()).then_some(RunOverview { project, title, spending, entries }));
        }
        overview
    }
}
