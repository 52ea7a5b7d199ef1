//! What a tab is sent whenever its screen changes. Every text in it is safe to draw as text.

use std::sync::Arc;
use std::time::Duration;

use askup_protocol::{AgentId, Pending, Timestamp};
use askup_text::{excerpt, visible};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::tab::{Page, Screen, Tab, Window};
use crate::view::{self, AgentCard, Detail, Extent, Group, Inbox, Overview, PlanChoice};
use crate::workspace::{WorkMonitor, Workspace};

/// Changes that come faster than a screen shows them share a frame.
const FRAME_GAP: Duration = Duration::from_millis(10);
/// Ages move on, and tunnels close a connection that is silent.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// The same for frames that hold the overview, or that only announce more of a transcript.
const SLOW_FRAME_GAP: Duration = Duration::from_millis(100);
const NAMED_AGENTS: usize = 12;
const PREVIEW_DIRECTORIES: usize = 50;

/// One connection's frames. What is large is sent only when it has changed.
struct Sender {
    tab: Arc<Tab>,
    changes: watch::Receiver<()>,
    next: Instant,
    detailed: Option<(Arc<Pending>, Extent)>,
    workspace: Workspace,
    /// It runs only while the page shows its state.
    work_monitor: Option<WorkMonitor>,
    watched_agent: Option<AgentId>,
    transcript_changes: BoxStream<'static, ()>,
    transcript_revision: u64,
}

/// Server-sent events, each a frame as JSON. A slow reader skips frames.
pub(super) fn stream(tab: Arc<Tab>, workspace: Workspace) -> impl Stream<Item = String> {
    let mut changes = tab.changes();
    // A new tab has nothing to say before its first snapshot.
    if tab.screen().inbox.is_connected() {
        changes.mark_changed();
    }
    let sender = Sender {
        tab,
        changes,
        next: Instant::now(),
        detailed: None,
        workspace,
        work_monitor: None,
        watched_agent: None,
        transcript_changes: stream::pending().boxed(),
        // A reconnected page must see another revision than its last.
        transcript_revision: Timestamp::now().0,
    };
    stream::unfold(sender, async |mut sender| {
        sleep_until(sender.next).await;
        let mut gap = if sender.tab.screen().page == Page::Overview { SLOW_FRAME_GAP } else { FRAME_GAP };
        tokio::select! {
            _ = sender.changes.changed() => {}
            _ = sender.transcript_changes.next() => (sender.transcript_revision, gap) = (sender.transcript_revision + 1, SLOW_FRAME_GAP),
            () = WorkMonitor::wait_for_change(&mut sender.work_monitor) => {}
            () = sleep(HEARTBEAT) => {}
        }
        sender.next = Instant::now() + gap;
        Some((format!("data: {}\n\n", sender.frame()), sender))
    })
}

impl Sender {
    fn frame(&mut self) -> Value {
        let tab = Arc::clone(&self.tab);
        let (screen, now) = (tab.screen(), Timestamp::now());
        let (inbox, agents) = (&screen.inbox, screen.inbox.agents());
        let selected = screen.selected_group().zip(screen.selected);
        let marked = screen.marks.iter().filter_map(|id| inbox.group(*id));
        let position = selected.map(|(group, _)| inbox.groups_in(..group.place()).count());
        let arrival = screen.arrival.as_ref().filter(|request| inbox.request(request.ticket).is_some());
        let mut frame = json!({
            "drawn": tab.drawn(&screen, selected.iter().map(|(group, _)| group.id()).collect()),
            "look": screen.look,
            "connected": inbox.is_connected(),
            "problems": inbox.problems().iter().chain(&screen.refusal).collect::<Vec<_>>(),
            "waiting": inbox.waiting(),
            "endings": screen.endings,
            "marked": marked.map(Group::count).sum::<usize>(),
            "marks": screen.marks,
            "missingTicket": screen.missing_ticket,
            "arrival": arrival.map(|request| json!({
                "ticket": request.ticket,
                "text": excerpt(&format!("{} asks to use {}", request.agent, request.call.tool), 120),
            })),
            "groups": list(inbox.groups(), screen.rows, position, |group| row(group, &screen, now)),
            "agents": list(
                agents.rows().iter(),
                screen.agent_rows,
                screen.agent.as_ref().and_then(|key| agents.position(key)),
                |row| json!({ "key": row.key, "name": row.name, "depth": row.depth, "waitingCount": agents.waiting(&row.key), "status": agents.get_status(&row.key), "mode": agents.get_by_key(&row.key).map(|info| info.mode) }),
            ),
            "group": selected.map(|(group, selected)| members(inbox, group, selected.extent, now)),
            "agent": screen.agent.as_ref().and_then(|key| agents.get_row(key)).map(|row| AgentCard::new(row, agents, now)),
        });
        if let Some((group, selected)) = selected {
            let is_sent = |(request, extent): &_| Arc::ptr_eq(request, group.first()) && *extent == selected.extent;
            if !self.detailed.as_ref().is_some_and(is_sent) {
                frame["detail"] = detail(group.first(), selected.extent);
                self.detailed = Some((Arc::clone(group.first()), selected.extent));
            }
        }
        self.watch_transcript(&screen);
        frame["transcriptRevision"] = self.transcript_revision.into();
        self.add_work(&screen, now, &mut frame);
        frame
    }

    fn watch_transcript(&mut self, screen: &Screen) {
        let agent = screen.agent.as_ref().and_then(|key| screen.inbox.agents().get_by_key(key));
        if self.watched_agent != agent.map(|agent| agent.id) {
            self.watched_agent = agent.map(|agent| agent.id);
            self.transcript_changes =
                agent.map_or(stream::pending().boxed(), |agent| self.workspace.backend().watch_transcript(agent));
        }
    }

    fn add_work(&mut self, screen: &Screen, now: Timestamp, frame: &mut Value) {
        self.work_monitor.take_if(|_| screen.page == Page::Other);
        let work = match screen.page {
            Page::Other => view::WorkState::default(),
            _ => self.work_monitor.get_or_insert_with(|| WorkMonitor::start(&self.workspace)).get_state().clone(),
        };
        let agents = screen.inbox.agents();
        let agent = screen.agent.as_ref().and_then(|key| agents.get_by_key(key));
        frame["worktree"] = json!(agent.and_then(|agent| work.find_worktree(agent)));
        frame["overview"] =
            json!((screen.page == Page::Overview).then(|| Overview::build(agents, &work.worktrees, now)));
        frame["queues"] = json!(work.queues);
    }
}

fn list<T>(
    items: impl ExactSizeIterator<Item = T>,
    window: Window,
    selected: Option<usize>,
    row: impl Fn(T) -> Value,
) -> Value {
    let (total, count) = (items.len(), window.count.into());
    let first = window.first.min(total.saturating_sub(count));
    json!({ "total": total, "first": first, "selected": selected, "rows": items.skip(first).take(count).map(row).collect::<Value>() })
}

fn row(group: &Group, screen: &Screen, now: Timestamp) -> Value {
    let before = screen.inbox.groups_in(..group.place()).next_back();
    json!({
        "key": group.id(),
        "ticket": group.first().ticket,
        "summary": group.summary(),
        "count": group.count(),
        "agents": agent_names(group, 3),
        "age": view::age(now.since(group.since())),
        "marked": screen.marks.contains(&group.id()),
        "personOnly": group.needs_person(),
        "holder": group.first().holder.as_deref().map(visible),
        "sameRule": before.is_some_and(|before| before.place().family == group.place().family),
    })
}

fn agent_names(group: &Group, most: usize) -> String {
    let named = group.agents().take(most).collect::<Vec<_>>().join(", ");
    match group.agents().len().saturating_sub(most) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// Who waits in a group, and where.
pub(super) fn members(inbox: &Inbox, group: &Group, extent: Extent, now: Timestamp) -> Value {
    let most = if extent == Extent::Full { usize::MAX } else { PREVIEW_DIRECTORIES };
    json!({
        "key": group.id(),
        "count": group.count(),
        "agents": agent_names(group, NAMED_AGENTS),
        "directories": group.directories().take(most).collect::<Vec<_>>(),
        "personOnly": group.needs_person(),
        "warnings": inbox.list_warnings(group),
        "otherGrounds": group.other_grounds().take(most).collect::<Vec<_>>(),
        "hasMoreGrounds": group.other_grounds().nth(most).is_some(),
        "moreDirectories": group.directories().len().saturating_sub(most),
        "age": view::age(now.since(group.since())),
        "timeLeft": group.first().deadline.map(|deadline| view::age(deadline.since(now))),
    })
}

/// A request's [`Detail`], with what the page's dialogs start from.
pub(super) fn detail(request: &Pending, extent: Extent) -> Value {
    let mut detail = json!(Detail::of(request, extent));
    detail["suggestions"] = json!(request.suggestions);
    detail["scopes"] = json!(view::SCOPES);
    detail["planChoices"] = json!(PlanChoice::ALL.map(|choice| (choice, choice.label())));
    detail
}
