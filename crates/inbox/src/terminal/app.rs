//! The terminal inbox's state, and what the leader's events and replies do to it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use askup_protocol::{Answer, Behavior, Event, Loss, Op, Pending, Reply, RunId, Selector, Ticket, Timestamp};
use ratatui::style::Style;

use super::Left;
use super::actions::Deferred;
use super::dialog::Dialog;
use super::editor::Editor;
use super::guard::{Guard, REACTION};
use super::jobs::Job;
use super::list::{List, RowId};

use super::overview::OverviewList;
use super::past::{Entry, Past};
use super::preview::Preview;
use super::reader::Reader;
use super::review::ReviewScreen;
use super::text::{BAD, GOOD, PLAIN, Text, WARN, styled};
use super::transcript::TranscriptPane;
use crate::view::{self, AgentKey, Change, Detail, Inbox, Summary, WorkState};
use crate::workspace::Review;

const NOTICE: Duration = Duration::from_secs(6);
/// Ages are shown to the second.
const TICK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Focus {
    Requests,
    Agents,
    Denials,
    History,
    Overview,
    Transcript,
    Review,
}

/// What the last frame showed of the requests. Keys act on this, never on what has changed since.
#[derive(Default)]
pub struct Drawn {
    pub rows: Vec<RowId>,
    /// The row whose input, directories and reasons were all in the detail pane.
    pub whole: Option<RowId>,
    pub output: bool,
    /// The screen was too small to show anything.
    pub cramped: bool,
}

/// A review, or the message of the error that prevented loading it.
pub type LoadedReview = Result<Arc<Review>, String>;

pub struct App {
    pub inbox: Inbox,
    pub now: Instant,
    pub wall: Timestamp,
    /// For the loop to send to the leader.
    pub ops: Vec<Op>,
    /// For the loop to run in the background.
    pub jobs: Vec<Job>,
    /// How many answers the leader has not replied to.
    pub unconfirmed: usize,
    pub left: Option<Left>,
    pub work: WorkState,
    pub transcript: TranscriptPane,
    pub overview: OverviewList,
    pub review: ReviewScreen,
    /// The selected `Merge` request, and its diff once that is loaded.
    pub card_diff: Option<(Ticket, Option<LoadedReview>)>,

    pub focus: Focus,
    pub focus_before_transcript: Focus,
    pub focus_before_review: Focus,
    pub list: List,
    pub agent: Option<AgentKey>,
    pub agent_top: usize,
    pub denials: Past,
    pub history: Past,
    pub unread_denials: usize,
    pub filter: Editor,
    pub filtering: bool,
    pub reader: Option<Reader>,
    pub dialog: Option<Dialog>,

    pub guard: Guard,
    /// An action and the time at which it is due.
    pub deferred: Option<(Deferred, Instant)>,
    pub drawn: Drawn,
    pub preview: Preview,
    pub detail: Option<(Arc<Pending>, Detail)>,
    pub notice: Option<(Text, Instant)>,
    /// Requests that this inbox has answered, and that are still listed.
    pub answering: HashSet<Ticket>,
    /// Since the last frame, a request of the selected group ended without this inbox's doing, or with it.
    pub taken: Option<bool>,
    pub was_connected: bool,
    ring_at: Option<Instant>,
}

impl App {
    pub fn new(first: Option<RunId>, now: Instant, wall: Timestamp) -> Self {
        Self {
            inbox: Inbox::with_first_run(first),
            now,
            wall,
            ops: Vec::new(),
            jobs: Vec::new(),
            unconfirmed: 0,
            left: None,
            work: WorkState::default(),
            transcript: TranscriptPane::default(),
            overview: OverviewList::default(),
            review: ReviewScreen::default(),
            card_diff: None,
            focus_before_transcript: Focus::Requests,
            focus_before_review: Focus::Requests,
            focus: Focus::Requests,
            list: List::default(),
            agent: None,
            agent_top: 0,
            denials: Past::default(),
            history: Past::default(),
            unread_denials: 0,
            filter: Editor::default(),
            filtering: false,
            reader: None,
            dialog: None,
            guard: Guard::default(),
            deferred: None,
            drawn: Drawn::default(),
            preview: Preview::default(),
            detail: None,
            notice: None,
            answering: HashSet::new(),
            taken: None,
            was_connected: false,
            ring_at: None,
        }
    }

    pub fn set_time(&mut self, now: Instant, wall: Timestamp) {
        (self.now, self.wall) = (now, wall);
        self.guard.advance(now);
        if self.deferred.as_ref().is_some_and(|(_, due)| *due <= now) {
            self.run_deferred();
        }
        self.notice.take_if(|(_, until)| *until <= now);
        self.ops.extend(self.preview.ask(now));
    }

    /// When the screen next changes with no event. An empty inbox never does.
    pub fn next_wake(&self) -> Option<Instant> {
        let shows_ages = self.inbox.waiting() > 0 || self.focus != Focus::Requests;
        let notice = self.notice.as_ref().map(|(_, until)| *until);
        let times = [
            shows_ages.then(|| self.now + TICK),
            self.guard.next_change(),
            self.preview.due(),
            notice,
            self.ring_at,
            self.deferred.as_ref().map(|(_, due)| *due),
        ];
        times.into_iter().flatten().min()
    }

    /// Whether to ring now. A request that a hook settles at once never rings.
    pub fn take_ring(&mut self) -> bool {
        self.ring_at.take_if(|at| *at <= self.now).is_some() && self.inbox.waiting() > 0
    }

    pub fn notify(&mut self, text: impl AsRef<str>, style: Style) {
        self.notice = Some((styled(view::clip(text.as_ref(), 1000), style), self.now + NOTICE));
    }

    /// The agent under the cursor, or the one that made the selected request.
    pub fn selected_agent(&self) -> Option<AgentKey> {
        match self.focus {
            Focus::Agents | Focus::Transcript => self.agent.clone(),
            Focus::Overview => self.overview.get_selected_agent(),
            _ => self.list.selected(&self.inbox).map(|row| AgentKey::of(row.first())).or_else(|| self.agent.clone()),
        }
    }

    /// Whether the screen shows worktrees or merge queues, which must then be monitored.
    pub fn shows_work(&self) -> bool {
        matches!(self.focus, Focus::Agents | Focus::Overview | Focus::Transcript | Focus::Review)
    }

    /// Takes the events of one frame. A request that came and went among them would never be drawn, so it is not listed.
    pub fn on_events(&mut self, events: Vec<Event>) {
        let mut closed = std::collections::BTreeSet::new();
        let lasts = |event: &Event| match event {
            Event::Closed { ticket, .. } => {
                closed.insert(*ticket);
                true
            }
            Event::Pending(request) => !closed.contains(&request.ticket),
            _ => true,
        };
        let lasting: Vec<_> = events.into_iter().rev().filter(lasts).collect();
        self.history.stale |= !closed.is_empty();
        lasting.into_iter().rev().for_each(|event| self.on_event(event));
    }

    pub fn on_event(&mut self, event: Event) {
        let was_empty = self.inbox.waiting() == 0 && self.was_connected;
        let selected = self.list.selected(&self.inbox).map(|row| row.group.id());
        for change in self.inbox.apply(event) {
            match change {
                Change::Connected => {
                    self.answering.clear();
                    self.guard.hold(self.now + REACTION);
                    self.preview.inbox_changed(self.now);
                    (self.denials.stale, self.history.stale, self.was_connected) = (true, true, true);
                }
                Change::Arrived(_) => self.preview.inbox_changed(self.now),
                Change::Closed { request, .. } => {
                    let by_another = !self.answering.remove(&request.ticket);
                    if selected == Some(request.group) {
                        self.taken = self.taken.max(Some(by_another));
                    }
                    let had_marks = self.list.has_marks();
                    self.list.unmark(&request);
                    // With the last mark gone, a key meant for the marks would fall on the selection.
                    if had_marks && !self.list.has_marks() {
                        self.guard.hold(self.now + REACTION);
                    }
                    self.preview.inbox_changed(self.now);
                    self.history.stale = true;
                }
                Change::Denied(denial) => {
                    self.notify(
                        format!("The {} denied {}: {}", denial.by, denial.agent, Summary::of(&denial.call)),
                        WARN,
                    );
                    self.unread_denials += 1;
                    (self.denials.stale, self.history.stale) = (true, true);
                }
                _ => {}
            }
        }
        if was_empty && self.inbox.waiting() > 0 {
            self.ring_at = Some(self.now + REACTION);
        }
    }

    pub fn on_reply(&mut self, op: Op, reply: Result<Reply, askup_client::Error>) {
        match (op, reply.map_err(|error| error.to_string())) {
            (Op::Answer(answer), reply) => self.on_outcome(answer, reply),
            (Op::Preview { rules }, reply) => {
                let count = reply.map(|reply| if let Reply::Tickets(tickets) = reply { tickets.len() } else { 0 });
                self.preview.replied(&rules, count, self.now);
            }
            (op, Err(error)) => {
                self.denials.loading &= op != Op::Denials;
                self.notify(error, BAD);
            }
            (_, Ok(Reply::Denials(denials))) => {
                self.denials.loading = false;
                self.denials.add_page(denials.iter().rev().map(Entry::of_denial), true, None);
            }
            (_, Ok(Reply::Mode(report))) => {
                self.notify(
                    view::describe_mode_change(&report),
                    if report.set_aside.is_empty() { PLAIN } else { WARN },
                );
            }
            (Op::Overrule(_), Ok(_)) => {
                self.denials.stale = true;
                self.notify("Allowed once; the agent is told to retry", GOOD);
            }
            (Op::Stop { .. }, Ok(_)) => self.notify("Stopped", PLAIN),
            (_, Ok(_)) => {}
        }
    }

    fn on_outcome(&mut self, Answer { select, response }: Answer, reply: Result<Reply, String>) {
        self.unconfirmed = self.unconfirmed.saturating_sub(1);
        let outcome = match reply {
            Ok(Reply::Outcome(outcome)) => Ok(outcome),
            Ok(_) => Err(askup_client::Error::Unexpected.to_string()),
            Err(error) => Err(error),
        };
        // What was won stays in `answering` until its event, which comes on another connection.
        let won: HashSet<_> = outcome.iter().flat_map(|outcome| &outcome.won).collect();
        if let Selector::Shown(tickets) = &select {
            tickets
                .iter()
                .filter(|(ticket, _)| !won.contains(ticket))
                .for_each(|(ticket, _)| _ = self.answering.remove(ticket));
        }
        let refusal = match &outcome {
            Ok(outcome) => outcome
                .lost
                .iter()
                .find_map(|(_, loss)| matches!(loss, Loss::NotPermitted(_)).then(|| loss.to_string())),
            Err(error) => Some(error.clone()),
        };
        let is_for = |dialog: &&mut Dialog| dialog.sent && view::shown(&dialog.requests) == select;
        if let Some(dialog) = self.dialog.as_mut().filter(is_for) {
            (dialog.sent, dialog.error) = (false, refusal.filter(|_| won.is_empty()));
            if dialog.error.is_some() {
                return;
            }
            (self.dialog, self.reader) = (None, None);
            self.guard.hold(self.now + REACTION);
        }
        match outcome {
            Ok(outcome) => {
                let clean = outcome.lost.is_empty() && outcome.warnings.is_empty();
                let style = if response.behavior == Behavior::Allow { GOOD } else { PLAIN };
                self.notify(view::outcome(response.behavior, &outcome), if clean { style } else { WARN });
            }
            Err(error) => self.notify(error, BAD),
        }
    }
}
