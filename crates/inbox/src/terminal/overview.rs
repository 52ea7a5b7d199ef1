//! The overview: every agent and unmerged branch by project and run, and the merge queues.

use askup_worktree::WorktreeState;
use crossterm::event::KeyCode;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::actions::movement;
use super::agent::style_urgency;
use super::app::{App, Focus};
use super::text::{
    ACCENT, BAD, BOLD, DIM, GOOD, Hints, PLAIN, Pane, Rows, WARN, fit, highlight, scroll_to, spread, styled,
};
use crate::view::{AgentKey, Overview, OverviewEntry, Urgency};

const NAME_COLUMNS: usize = 20;
const STATE_COLUMNS: usize = 19;
/// Below this width, a row leaves out the idle time and the spending.
const WIDE_COLUMNS: usize = 90;

/// An entry's agent and worktree id.
type EntryId = (Option<AgentKey>, Option<String>);

#[derive(Default)]
pub struct OverviewList {
    /// The entries of the last frame, in order.
    entries: Vec<EntryId>,
    selected: Option<EntryId>,
    top: usize,
}

impl OverviewList {
    pub fn get_selected_agent(&self) -> Option<AgentKey> {
        self.selected.as_ref()?.0.clone()
    }

    /// An entry keeps the selection when its agent gets a worktree or is forgotten.
    fn find_selected_index(&self) -> Option<usize> {
        let (agent, worktree) = self.selected.as_ref()?;
        self.entries
            .iter()
            .position(|entry| agent.is_some() && entry.0 == *agent || worktree.is_some() && entry.1 == *worktree)
    }

    fn move_selection(&mut self, offset: isize) {
        let index = self.find_selected_index().unwrap_or(0).saturating_add_signed(offset);
        self.selected = self.entries.get(index).or(self.entries.last()).cloned();
    }
}

impl App {
    pub fn on_overview_key(&mut self, key: KeyCode) {
        match (key, self.overview.selected.clone()) {
            _ if let Some(offset) = movement(key, 10) => self.overview.move_selection(offset),
            (KeyCode::Enter, Some((Some(_), _))) => self.open_transcript(),
            (KeyCode::Enter | KeyCode::Char('v' | '='), Some((_, Some(id)))) => {
                self.open_review(&id, key == KeyCode::Char('='))
            }
            (KeyCode::Char('r'), _) => self.show_agent_requests(),
            _ => self.on_agent_key(key),
        }
    }

    pub fn draw_overview(&mut self, area: Rect, buffer: &mut Buffer) -> Hints {
        let overview = Overview::build(self.inbox.agents(), &self.work.worktrees, self.wall);
        let entries = || overview.runs.iter().flat_map(|run| &run.entries);
        let get_id = |entry: &OverviewEntry| {
            (
                entry.agent.as_ref().map(|agent| agent.key.clone()),
                entry.worktree.as_ref().map(|worktree| worktree.id.clone()),
            )
        };
        self.overview.entries = entries().map(get_id).collect();
        self.overview.move_selection(0);

        let [list_area, lower_area] = Layout::vertical([Constraint::Fill(3), Constraint::Fill(2)]).areas(area);
        let inner = Pane::inner(list_area);
        let (width, height) = (usize::from(inner.width), usize::from(inner.height));
        let (mut rows, mut selected_row, mut project) = (Rows::new(), 0, None);
        for run in &overview.runs {
            if project.replace(&run.project) != Some(&run.project) {
                rows.push(styled(&run.project, BOLD).into());
            }
            let spending = run.spending.iter().map(|spending| styled(&spending.text, DIM)).collect();
            rows.push(spread(vec![styled(format!(" {}", run.title), ACCENT)], spending, width));
            for entry in &run.entries {
                let is_selected = self.overview.selected == Some(get_id(entry));
                selected_row = if is_selected { rows.len() } else { selected_row };
                rows.push(if is_selected {
                    highlight(render_entry(entry, width), true)
                } else {
                    render_entry(entry, width)
                });
            }
        }
        rows.extend(
            (overview.omitted_count > 0).then(|| styled(format!("… and {} more", overview.omitted_count), DIM).into()),
        );
        rows.extend(rows.is_empty().then(|| styled("No agents yet. + starts a task.", DIM).into()));
        // The headings of the first entry stay in sight with it.
        let top = if selected_row <= 2 { 0 } else { scroll_to(selected_row, self.overview.top, height, rows.len()) };
        self.overview.top = top;
        let pane = Pane { title: "Overview".into(), focused: true, remark: None };
        pane.scrolled(top > 0, top + height < rows.len()).draw(rows.iter().skip(top), list_area, buffer);
        if !self.draw_merge_queue(lower_area, buffer) {
            self.draw_agent(lower_area, buffer);
        }

        let selected = entries().find(|entry| self.overview.selected == Some(get_id(entry)));
        let mut hints = vec![("Enter", "open")];
        hints.extend(selected.and_then(|entry| entry.ticket).map(|_| ("r", "requests")));
        hints.extend(
            selected
                .and_then(|entry| entry.worktree.as_ref())
                .filter(|tree| tree.is_attempt)
                .map(|_| ("=", "attempts")),
        );
        hints.into_iter().chain([("+", "new task")]).chain(self.list_agent_hints()).chain([("?", "help")]).collect()
    }

    /// Draws the running merge queues with the output of their `verify`. Returns false if there is none.
    pub fn draw_merge_queue(&self, area: Rect, buffer: &mut Buffer) -> bool {
        let queues = &self.work.queues;
        let Some(height) = usize::from(Pane::inner(area).height).checked_div(queues.len()) else { return false };
        let mut rows = Rows::new();
        for queue in queues {
            rows.push(styled(&queue.description, WARN).into());
            let output = &queue.output[queue.output.len().saturating_sub(height.saturating_sub(1))..];
            rows.extend(output.iter().map(|line| Line::from(vec![styled("│ ", DIM), styled(line, PLAIN)])));
        }
        Pane { title: "Merge queue".into(), ..Pane::default() }.draw(&rows, area, buffer);
        true
    }

    /// Goes to the inbox, filtered to the selected agent's requests.
    pub fn show_agent_requests(&mut self) {
        let name = match self.selected_agent() {
            Some(AgentKey::Guest(name)) => name,
            Some(key) if let Some(agent) = self.inbox.agents().get_by_key(&key) => agent.name.clone(),
            _ => return,
        };
        self.focus = Focus::Requests;
        self.set_filter(&format!("@{name}"));
    }
}

fn render_entry(OverviewEntry { agent, worktree, .. }: &OverviewEntry, width: usize) -> Line<'static> {
    let is_unmerged = worktree.as_ref().is_some_and(|worktree| worktree.state == WorktreeState::Unmerged);
    let (urgency, label, detail) = match (agent, worktree) {
        (_, Some(worktree)) if is_unmerged => {
            (Urgency::NeedsPerson, "unmerged", worktree.unmerged_reason.as_deref().unwrap_or_default())
        }
        (Some(agent), _) => (agent.status.urgency, agent.status.label.as_str(), agent.status.detail.as_str()),
        (None, _) => (Urgency::Inactive, "", ""),
    };
    let name = agent.as_ref().map(|agent| format!("{}{}", "  ".repeat(agent.depth.min(4)), agent.name));
    let name = name.or_else(|| worktree.as_ref().map(|worktree| worktree.agent.clone())).unwrap_or_default();
    let (sign, label_style) = style_urgency(urgency);
    let left = vec![
        styled("  ", PLAIN),
        sign,
        styled(fit(&name, NAME_COLUMNS.min(width / 4)), PLAIN),
        styled(format!(" {} ", fit(label, STATE_COLUMNS)), label_style),
        styled(detail, DIM),
    ];
    let mut right = Vec::new();
    if let Some(agent) = agent.as_ref().filter(|_| width >= WIDE_COLUMNS) {
        right.extend(agent.idle_time.iter().map(|time| styled(format!("  idle {time}"), DIM)));
        right.extend(agent.spending.iter().map(|spending| {
            styled(format!("  {}", spending.text), if spending.percent >= Some(90) { WARN } else { DIM })
        }));
    }
    if let Some(worktree) = worktree.as_ref().filter(|worktree| worktree.file_count > 0) {
        right.extend([
            styled(format!("  +{}", worktree.insertions), GOOD),
            styled(format!(" −{}", worktree.deletions), BAD),
        ]);
    }
    spread(left, right, width)
}
