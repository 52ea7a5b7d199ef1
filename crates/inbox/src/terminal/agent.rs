//! The selected agent's pane, and the keys that steer it.

use crossterm::event::KeyCode;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::app::{App, Focus};
use super::dialog::{Dialog, Kind, Prompt, PromptPurpose};
use super::jobs::{Action, Job};
use super::modes::ModePicker;
use super::sheet::fact;
use super::text::{BAD, DIM, GOOD, Hints, PLAIN, Pane, Paragraph, Text, WARN, styled, wrap_all};
use crate::view::{AgentCard, AgentKey, Urgency};

/// Returns the sign for `urgency` with a space after it, and the style for its label.
pub fn style_urgency(urgency: Urgency) -> (Text, Style) {
    let (sign, sign_style, label_style) = match urgency {
        Urgency::NeedsPerson => ("◆ ", WARN, WARN),
        Urgency::Problem => ("✗ ", BAD, BAD),
        Urgency::Active => ("● ", GOOD, PLAIN),
        Urgency::Done => ("✓ ", GOOD, DIM),
        Urgency::Blocked | Urgency::Inactive => ("○ ", DIM, DIM),
    };
    (styled(sign, sign_style), label_style)
}

impl App {
    pub fn get_selected_card(&self) -> Option<AgentCard> {
        let agents = self.inbox.agents();
        Some(AgentCard::new(agents.get_row(&self.selected_agent()?)?, agents, self.wall))
    }

    /// Handles a key that acts on the selected agent, on any screen that has one.
    pub fn on_agent_key(&mut self, key: KeyCode) {
        let Some(card) = self.get_selected_card() else { return self.on_unbound_key(key) };
        let kind = match (key, &card.key) {
            (KeyCode::BackTab, _) => return self.open_mode_picker(),
            (KeyCode::Char('t'), _) => return self.open_transcript(),
            (KeyCode::Char('v' | '='), _) => return self.open_agent_review(key == KeyCode::Char('=')),
            (KeyCode::Char('x'), AgentKey::Launched(id)) => {
                Kind::Stop { agent: Some(id.to_string()), names: card.name }
            }
            (KeyCode::Char('x'), AgentKey::Guest(_)) => {
                return self.notify(
                    "askup did not start this agent; x on its request denies that and tells it to stop",
                    PLAIN,
                );
            }
            (KeyCode::Char('f'), &AgentKey::Launched(agent)) if card.accepts_messages => Kind::Prompt(Prompt::new(
                format!("Follow-up for {}", card.name),
                PromptPurpose::Message { agent, interrupt: false },
            )),
            (KeyCode::Char('i'), &AgentKey::Launched(agent)) if card.is_conversation && !card.has_ended => {
                let title = format!("Interrupt {}, and say what to do instead", card.name);
                Kind::Prompt(Prompt::new(title, PromptPurpose::Message { agent, interrupt: true }))
            }
            (KeyCode::Char('R'), &AgentKey::Launched(agent)) if card.is_conversation && card.has_ended => {
                Kind::Confirm {
                    verb: "resume",
                    question: format!("Resume {} in its conversation and worktree?", card.name),
                    action: Action::SendMessage { agent, text: String::new(), interrupt: false },
                }
            }
            _ => return self.on_unbound_key(key),
        };
        self.dialog = Some(Dialog::new(kind, Vec::new()));
    }

    pub fn open_mode_picker(&mut self) {
        if let Some(AgentCard { key, name, .. }) = self.get_selected_card().filter(|_| self.inbox.is_connected()) {
            self.jobs.push(Job::PreviewModes(key.clone()));
            self.dialog = Some(Dialog::new(Kind::Mode(ModePicker::new(key, name)), Vec::new()));
        }
    }

    pub fn open_transcript(&mut self) {
        if self.focus != Focus::Transcript {
            (self.agent, self.focus_before_transcript, self.focus) =
                (self.selected_agent(), self.focus, Focus::Transcript);
        }
    }

    /// Opens the selected agent's `Merge` request or else its worktree.
    pub fn open_agent_review(&mut self, with_attempts: bool) {
        let Some(key) = self.selected_agent() else { return };
        let ticket = self
            .inbox
            .merges()
            .map(|(ticket, _)| ticket)
            .find(|ticket| self.inbox.request(*ticket).is_some_and(|request| AgentKey::of(request) == key));
        let worktree = self.inbox.agents().get_by_key(&key).and_then(|agent| self.work.find_worktree(agent));
        match ticket.map(|ticket| ticket.to_string()).or_else(|| worktree.map(|worktree| worktree.id.clone())) {
            Some(id) => self.open_review(&id, with_attempts),
            None => self.notify("This agent has no worktree to review", PLAIN),
        }
    }

    /// Returns the keys that apply to the selected agent now.
    pub fn list_agent_hints(&self) -> Hints {
        let Some(card) = self.get_selected_card() else { return Vec::new() };
        let has_worktree =
            self.inbox.agents().get_by_key(&card.key).is_some_and(|agent| self.work.find_worktree(agent).is_some());
        let hints = [
            (("v", "review"), has_worktree),
            (("f", "follow up"), card.accepts_messages),
            (("i", "interrupt"), card.is_conversation && !card.has_ended),
            (("R", "resume"), card.is_conversation && card.has_ended),
            (("x", "stop"), card.can_stop),
            (("Shift+Tab", "mode"), !card.has_ended),
        ];
        hints.into_iter().filter_map(|(hint, applies)| applies.then_some(hint)).collect()
    }

    /// Draws the selected agent's transcript, below its facts unless a request has the focus.
    pub fn draw_agent(&mut self, area: Rect, buffer: &mut Buffer) {
        let inner = Pane::inner(area);
        let (width, height) = (usize::from(inner.width), usize::from(inner.height));
        let card = self.get_selected_card();
        let Some((card, AgentKey::Launched(id), Some(mode))) =
            card.as_ref().map(|card| (card, card.key.clone(), card.mode))
        else {
            let (title, text) = match card {
                Some(guest) => (guest.name, "A guest: askup did not start it, so its output is elsewhere."),
                None => ("Output".into(), "No agent is selected. + starts a task, and `askup run FILE` a swarm."),
            };
            return Pane { title, ..Pane::default() }.draw(
                &wrap_all(&[Paragraph::new(text, DIM)], width),
                area,
                buffer,
            );
        };
        let mut rows = wrap_all(&describe_agent(card, self.focus), width);
        rows.truncate(height / 2);
        rows.extend((!rows.is_empty()).then(Default::default));

        self.drawn.output = true;
        self.transcript.set_agent(self.inbox.agents().get(id));
        let (transcript_rows, has_more_above) = self.transcript.lay_out(width, height.saturating_sub(rows.len()));
        rows.extend(transcript_rows);
        self.jobs.extend(self.transcript.take_job());
        let mut title = format!("{} · {} · {mode}", card.name, card.status.label);
        title.extend(card.spending.iter().map(|spending| format!(" · {}", spending.text)));
        let pane = Pane { title, focused: self.focus == Focus::Transcript, remark: None };
        pane.scrolled(has_more_above, !self.transcript.is_following()).draw(&rows, area, buffer);
    }
}

fn describe_agent(card: &AgentCard, focus: Focus) -> Vec<Paragraph> {
    let refusals =
        card.sandbox_refusals.iter().map(|text| Paragraph::after(styled("! ", WARN), vec![styled(text, WARN)]));
    let detail = Some(&card.status.detail).filter(|detail| !detail.is_empty() && focus != Focus::Requests);
    let label = if card.has_ended { "ended" } else { "now" };
    let detail = detail.map(|detail| fact(label, [styled(detail, style_urgency(card.status.urgency).1)]));
    let facts = card.facts.iter().filter(|_| matches!(focus, Focus::Agents | Focus::Transcript));
    let facts = facts.map(|(label, value)| fact(&label.to_lowercase(), [styled(value, PLAIN)]));
    detail.into_iter().chain(refusals).chain(facts).collect()
}
