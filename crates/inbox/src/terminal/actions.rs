//! What each key does.

use std::collections::BTreeSet;
use std::sync::Arc;

use askup_protocol::{Answer, Behavior, Op, Pending, Response, ToolKind};
use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::app::{App, Focus};
use super::dialog::{Dialog, Kind, Prompt, PromptPurpose};
use super::editor::{EDITED_BYTES, Editor};
use super::guard::{REACTION, REPEAT, TYPING_LOOKAHEAD};
use super::jobs::{Action, Job};
use super::list::{Batch, Row};
use super::reader::{Reader, Subject};
use super::text::{PLAIN, WARN};
use super::{Left, help};
use crate::view::{self, Editable, Form};

pub const VIA: &str = "the terminal inbox";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Allow,
    Always,
    Edit,
    Deny,
    Explain,
    Never,
    Stop,
}

/// A key's action, postponed until it is clear that the key was not part of typed text.
pub enum Deferred {
    /// Enter in a text field. If more text follows, it is a line break instead.
    Submit,
    Allow(Batch),
}

impl Verb {
    fn of(key: KeyCode) -> Option<Self> {
        Some(match key.as_char()? {
            'a' => Self::Allow,
            'A' => Self::Always,
            'e' => Self::Edit,
            'd' => Self::Deny,
            'D' => Self::Explain,
            'N' => Self::Never,
            'x' => Self::Stop,
            _ => return None,
        })
    }

    fn allows(self) -> bool {
        matches!(self, Self::Allow | Self::Always | Self::Edit)
    }
}

/// How many rows a key moves by. The extremes are the start and the end.
pub fn movement(key: KeyCode, page: isize) -> Option<isize> {
    Some(match key {
        KeyCode::Up | KeyCode::Char('k') => -1,
        KeyCode::Down | KeyCode::Char('j') => 1,
        KeyCode::PageUp => -page,
        KeyCode::PageDown => page,
        KeyCode::Home | KeyCode::Char('g') => isize::MIN,
        KeyCode::End | KeyCode::Char('G') => isize::MAX,
        _ => return None,
    })
}

impl App {
    pub fn on_terminal(&mut self, event: Event) {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.on_key(key),
            Event::Paste(text) => self.on_paste(&text.replace("\r\n", "\n").replace('\r', "\n")),
            _ => {}
        }
    }

    fn on_paste(&mut self, text: &str) {
        self.cancel_deferred();
        let editor =
            if self.filtering { Some(self.get_filter_editor()) } else { self.dialog.as_mut().and_then(Dialog::editor) };
        if editor.is_some_and(|editor| !editor.insert(text)) {
            self.notify(format!("Not pasted: a field holds {} KiB", EDITED_BYTES >> 10), WARN);
        } else if self.filtering {
            self.apply_filter();
        }
    }

    fn on_key(&mut self, key: KeyEvent) {
        self.notice = None;
        let is_unmodified = key.modifiers.difference(KeyModifiers::SHIFT).is_empty();
        let is_text = is_unmodified && matches!(key.code, KeyCode::Char(_) | KeyCode::Enter | KeyCode::Backspace);
        let is_interrupt = key.modifiers == KeyModifiers::CONTROL && key.code == KeyCode::Char('c');
        let cancels_deferred = match self.deferred {
            Some((Deferred::Allow(_), _)) => is_unmodified && self.guard.cancels_allow(key.code),
            _ => is_text || key.code == KeyCode::Esc,
        };
        if cancels_deferred || is_interrupt {
            self.cancel_deferred()
        } else {
            self.run_deferred()
        }

        if is_interrupt {
            self.left = Some(Left::Interrupted);
        } else if self.drawn.cramped {
            self.left = (key.code == KeyCode::Char('q') && self.dialog.is_none()).then_some(Left::Quit);
        } else if self.dialog.is_some() {
            self.in_dialog(key);
        } else if self.filtering {
            self.in_filter(key);
        } else if self.guard.is_typing() && is_text && !matches!(key.code, KeyCode::Char('j' | 'k')) {
            self.discard_typing();
        } else if is_unmodified {
            if self.reader.is_some() {
                self.in_reader(key.code)
            } else {
                self.in_panes(key.code)
            }
            if self.dialog.as_ref().is_some_and(|dialog| dialog.kind.has_consequences()) {
                self.guard.record_dialog_opened(self.now);
            }
        }
    }

    /// Carries out the deferred action, if there is one.
    pub fn run_deferred(&mut self) {
        match self.deferred.take() {
            Some((Deferred::Submit, _)) => self.submit_dialog(),
            Some((Deferred::Allow(requests), _)) if self.inbox.is_connected() => {
                self.send(&requests, Response::allow())
            }
            _ => {}
        }
    }

    fn cancel_deferred(&mut self) {
        match self.deferred.take() {
            Some((Deferred::Submit, _)) => {
                _ = self.dialog.as_mut().and_then(Dialog::editor).map(|text| text.insert("\n"))
            }
            Some((Deferred::Allow(_), _)) => self.discard_typing(),
            None => {}
        }
    }

    fn discard_typing(&mut self) {
        self.guard.record_typing(self.now);
        self.notify("Typing ignored: no text field is open", WARN);
    }

    /// A character with no binding shows that the person is typing text, so the following ones are no commands either.
    pub fn on_unbound_key(&mut self, key: KeyCode) {
        if matches!(key, KeyCode::Char(_)) {
            self.discard_typing();
        }
    }

    fn in_panes(&mut self, key: KeyCode) {
        match (self.focus, key) {
            (_, KeyCode::Char('q')) => self.left = Some(Left::Quit),
            (_, KeyCode::Char('?')) => self.reader = Some(help::reader(self.inbox.problems())),
            (_, KeyCode::Char('2')) => (self.focus, self.denials.stale) = (Focus::Denials, true),
            (_, KeyCode::Char('3')) => (self.focus, self.history.stale) = (Focus::History, true),
            (_, KeyCode::Char('1')) => self.focus = Focus::Requests,
            (_, KeyCode::Char('4')) => self.focus = Focus::Overview,
            (_, KeyCode::Char('+')) => self.open_start_dialog(),
            (Focus::Review, KeyCode::Esc) => self.leave_review(),
            (Focus::Review, _) => self.on_review_key(key),
            (Focus::Transcript, KeyCode::Esc) => self.focus = self.focus_before_transcript,
            (Focus::Transcript, _) if let Some(by) = movement(key, self.transcript.get_page_rows()) => {
                self.transcript.scroll(by)
            }
            (Focus::Transcript, _) => self.on_agent_key(key),
            (Focus::History, KeyCode::Char('/')) => self.filtering = true,
            (Focus::History, KeyCode::Esc) if !self.history.query.text().is_empty() => self.set_filter(""),
            (Focus::Requests, KeyCode::Tab) => (self.agent, self.focus) = (self.selected_agent(), Focus::Agents),
            (Focus::Requests, _) => self.in_requests(key),
            (_, KeyCode::Tab | KeyCode::Esc) => self.focus = Focus::Requests,
            (Focus::Agents, _) => self.in_agents(key),
            (Focus::Overview, _) => self.on_overview_key(key),
            (Focus::Denials | Focus::History, _) => {
                let past = if self.focus == Focus::Denials { &mut self.denials } else { &mut self.history };
                if let Some(by) = movement(key, 10) {
                    past.step(by);
                } else if matches!(key, KeyCode::Enter | KeyCode::Char('r')) {
                    self.reader = past.reader();
                    self.guard.hold(self.now + REACTION);
                } else {
                    self.on_unbound_key(key);
                }
            }
        }
    }

    fn in_requests(&mut self, key: KeyCode) {
        if let Some(by) = movement(key, self.drawn.rows.len().cast_signed()) {
            return self.list.step(&self.inbox, by);
        }
        if let Some(verb) = Verb::of(key) {
            return self.answer_selection(verb);
        }
        let (row, seen) = (self.list.selected(&self.inbox), self.guard.seen());
        match key {
            KeyCode::Enter if let Some(row) = row => {
                // The reader shows it afresh, so the newest requests may come along.
                self.read(row.batch(&self.inbox, self.inbox.revision()).into_iter().collect());
            }
            KeyCode::Right | KeyCode::Char('l') if let Some(row) = row => self.list.unfolded = Some(row.group.id()),
            KeyCode::Left | KeyCode::Char('h') if let Some(row) = row => {
                self.list.select(Some(Row { request: None, ..row }));
                self.list.unfolded = None;
            }
            KeyCode::Char(' ') if let Some(batch) = row.and_then(|row| row.batch(&self.inbox, seen)) => {
                self.list.toggle_marks(batch);
                self.list.step(&self.inbox, 1);
            }
            KeyCode::Char('*') => {
                let rows = self.drawn.rows.iter().filter_map(|id| Row::find(&self.inbox, *id));
                self.list.toggle_marks(rows.filter_map(|row| row.batch(&self.inbox, seen)).flatten().collect());
            }
            KeyCode::Char('/') => self.filtering = true,
            KeyCode::Esc if self.list.has_marks() => self.list.clear_marks(),
            KeyCode::Esc if !self.filter.text().is_empty() => self.set_filter(""),
            KeyCode::BackTab | KeyCode::Char('f')
                if row.is_some_and(|row| row.request.is_none() && row.group.agents().len() > 1) =>
            {
                self.notify("Several agents ask this; Tab goes to the agents", PLAIN);
            }
            KeyCode::BackTab if row.is_some() => self.open_mode_picker(),
            KeyCode::Char('v' | '=')
                if let Some(merge) = row.map(Row::first).filter(|first| first.call.kind() == ToolKind::Merge) =>
            {
                self.open_review(&merge.ticket.to_string(), key == KeyCode::Char('='));
            }
            KeyCode::Char('t' | 'f' | 'v' | '=') => self.on_agent_key(key),
            _ => self.on_unbound_key(key),
        }
    }

    fn in_agents(&mut self, key: KeyCode) {
        let agents = self.inbox.agents();
        let Some(index) = self.agent.as_ref().and_then(|agent| agents.position(agent)) else { return };
        if let Some(by) = movement(key, 10) {
            let index = index.saturating_add_signed(by).min(agents.rows().len() - 1);
            self.agent = Some(agents.rows()[index].key.clone());
        } else if key == KeyCode::Enter {
            self.show_agent_requests();
        } else {
            self.on_agent_key(key);
        }
    }

    /// Returns the field that `/` edits on this screen.
    pub fn get_filter_editor(&mut self) -> &mut Editor {
        if self.focus == Focus::History { &mut self.history.query } else { &mut self.filter }
    }

    fn in_filter(&mut self, key: KeyEvent) {
        self.filtering = !matches!(key.code, KeyCode::Enter | KeyCode::Esc);
        self.guard.record_text_field_closed(self.now);
        match key.code {
            KeyCode::Enter => self.guard.hold(self.now + REACTION),
            KeyCode::Esc => self.set_filter(""),
            _ => {
                self.get_filter_editor().on_key(key);
                self.apply_filter();
            }
        }
    }

    pub fn set_filter(&mut self, text: &str) {
        *self.get_filter_editor() = Editor::new(text.into());
        self.apply_filter();
    }

    fn apply_filter(&mut self) {
        if self.focus == Focus::History {
            return self.history.restart_search();
        }
        self.inbox.set_filter(self.filter.text());
        self.list.clear_marks();
        self.list.step(&self.inbox, isize::MIN);
        self.guard.hold(self.now + REPEAT);
    }

    fn in_reader(&mut self, key: KeyCode) {
        let Some(reader) = &mut self.reader else { return };
        let verb = Verb::of(key);
        let allows = verb.is_some_and(Verb::allows) || key == KeyCode::Char('r');
        match (key, &reader.subject) {
            _ if let Some(by) = movement(key, reader.page()) => reader.scroll(by),
            (KeyCode::Char(' '), _) => reader.scroll(reader.page()),
            (KeyCode::Esc | KeyCode::Char('q' | '?'), _) => self.reader = None,
            _ if allows && !reader.read => {
                reader.scroll(reader.page());
                self.guard.hold(self.now + REACTION);
            }
            (KeyCode::Char('r'), &Subject::Denial(ticket)) => {
                if self.may_act() {
                    self.ops.push(Op::Overrule(ticket));
                    self.reader = None;
                }
            }
            (_, Subject::Requests(batches)) if let Some(verb) = verb => {
                let batches = batches.clone();
                if self.may_act() {
                    self.act(verb, batches);
                }
            }
            _ => self.on_unbound_key(key),
        }
    }

    fn in_dialog(&mut self, key: KeyEvent) {
        let Some(dialog) = &mut self.dialog else { return };
        let has_text_field = dialog.editor().is_some();
        let is_unseen = self.guard.take_dialog_unseen(self.now) && !key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            // The key that opened it began a word: `exit` and Enter would allow the command with `xit` appended.
            KeyCode::Char(character) if is_unseen && (has_text_field || !matches!(character, 'j' | 'k')) => {
                self.dialog = None;
                self.discard_typing();
            }
            KeyCode::Esc => {
                self.dialog = None;
                if has_text_field {
                    self.guard.record_text_field_closed(self.now);
                }
            }
            KeyCode::Char(_) if dialog.sent => self.discard_typing(),
            _ if dialog.sent => {}
            KeyCode::Enter if has_text_field => self.deferred = Some((Deferred::Submit, self.now + TYPING_LOOKAHEAD)),
            KeyCode::Enter if dialog.has_unread_rows => {
                dialog.show_next_page();
                self.guard.hold(self.now + REACTION);
            }
            KeyCode::Enter => {
                if self.may_act() {
                    self.submit_dialog();
                }
            }
            KeyCode::Char(character) if !has_text_field && !matches!(character, 'j' | 'k' | ' ') => {
                self.discard_typing()
            }
            _ => dialog.on_key(key),
        }
    }

    fn submit_dialog(&mut self) {
        let Some(dialog) = self.dialog.as_mut().filter(|_| self.inbox.is_connected()) else { return };
        if dialog.editor().is_some() {
            self.guard.record_text_field_closed(self.now);
        }
        if let Kind::Stop { agent: Some(agent), .. } = &dialog.kind {
            self.ops.push(Op::Stop { agent: agent.clone() });
            self.dialog = None;
            return;
        }
        if let Kind::Mode(picker) = &dialog.kind {
            if let Some(op) = picker.build_op() {
                self.ops.push(op);
                self.dialog = None;
            }
            return;
        }
        if let Kind::Prompt(Prompt { editor, purpose: PromptPurpose::Comment { content_key, line_index }, .. }) =
            &dialog.kind
        {
            self.review.set_comment(content_key, *line_index, editor.text());
            self.dialog = None;
            return;
        }
        match dialog.kind.build_action() {
            Ok(Some(action)) => return self.start_action(action),
            Ok(None) => {}
            Err(error) => return dialog.error = Some(error),
        }
        match dialog.submit() {
            // A rule must not be saved on the strength of requests that someone else has answered.
            Ok(Some(response))
                if dialog.requests.iter().any(|request| self.inbox.request(request.ticket).is_some()) =>
            {
                dialog.sent = true;
                let requests = dialog.requests.clone();
                self.send(&requests, response);
            }
            Ok(_) => {}
            Err(error) => dialog.error = Some(error),
        }
    }

    fn start_action(&mut self, action: Action) {
        match &mut self.dialog {
            Some(dialog) if action.has_typed_text() => dialog.sent = true,
            _ => {
                // The overview shows the queue's progress, and has no key that allows.
                (self.dialog, self.focus) = (None, Focus::Overview);
            }
        }
        self.unconfirmed += 1;
        self.jobs.push(Job::Act(action));
    }

    fn may_act(&mut self) -> bool {
        let admitted = self.guard.admit(self.now);
        if !admitted {
            self.notify("Key ignored: the screen had only just changed", WARN);
        }
        admitted && self.inbox.is_connected()
    }

    fn answer_selection(&mut self, verb: Verb) {
        if self.inbox.listed() == 0 || !self.may_act() {
            // The text that was meant for the field that did not open comes next.
            if matches!(verb, Verb::Explain | Verb::Edit) {
                self.guard.record_typing(self.now);
            }
            return;
        }
        let (row, marked) = (self.list.selected(&self.inbox), self.list.has_marks());
        let batches = match row.and_then(|row| row.batch(&self.inbox, self.guard.seen())) {
            _ if marked => self.list.marked_batches(&self.inbox),
            Some(batch) => vec![batch],
            None => return self.notify("Key ignored: the screen had only just changed", WARN),
        };
        let asks_questions =
            || row.is_some_and(|row| matches!(Form::of(&row.first().call), Some(Form::Questions { .. })));
        let seen_whole = !marked && (row.map(Row::id) == self.drawn.whole || asks_questions());
        if verb.allows() && !seen_whole { self.read(batches) } else { self.act(verb, batches) }
    }

    fn read(&mut self, batches: Vec<Batch>) {
        self.ops.push(Op::Open(batches.iter().flatten().map(|request| request.ticket).collect()));
        self.reader = Some(Reader::of_requests(batches, &self.inbox, self.wall));
        self.guard.hold(self.now + REACTION);
    }

    /// For a verb that allows, the person has seen all of each batch.
    fn act(&mut self, verb: Verb, mut batches: Vec<Batch>) {
        let form = |batch: &Batch| Form::of(&batch.first()?.call);
        if verb.allows() && batches.len() > 1 {
            batches.retain(|batch| form(batch).is_none());
        }
        let form = batches.first().and_then(form).filter(|_| verb.allows());
        let mut offered: Vec<String> = Vec::new();
        for rule in batches.iter().filter_map(|batch| batch.first()).flat_map(|request| &request.suggestions) {
            offered.extend((!offered.contains(rule)).then(|| rule.clone()));
        }
        let (several, mut requests) = (batches.len() > 1, batches.concat());
        let Some(first) = requests.first().cloned() else {
            return self.notify("Questions and plans are answered one at a time", WARN);
        };
        let has_new_input = matches!(form, Some(Form::Questions { .. })) || verb == Verb::Edit && !several;
        let exclusion = has_new_input.then(|| view::retain_same_input(&mut requests, &first.call)).flatten();
        let kind = match verb {
            _ if let Some(form) = form => Kind::form(form),
            Verb::Allow => {
                self.reader = None;
                self.deferred = Some((Deferred::Allow(requests), self.now + self.guard.get_lookahead()));
                return;
            }
            Verb::Deny => {
                self.reader = None;
                return self.send(&requests, Response::deny());
            }
            Verb::Explain => Kind::Message(Editor::default()),
            Verb::Always => Kind::rule(Behavior::Allow, offered),
            Verb::Never => Kind::rule(Behavior::Deny, offered),
            Verb::Edit if first.call.kind().is_reserved() => return self.notify("This request cannot be edited", WARN),
            Verb::Edit if several => return self.notify("Only one input can be edited at a time", WARN),
            Verb::Edit if first.call.input.as_str().len() > EDITED_BYTES => {
                return self.notify(format!("Too long to edit here; use askup approve {} --input", first.ticket), WARN);
            }
            Verb::Edit => Kind::Edit(Editor::new(Editable::of(&first.call).text)),
            Verb::Stop => {
                let names =
                    Vec::from_iter(requests.iter().map(|request| request.agent.as_str()).collect::<BTreeSet<_>>());
                Kind::Stop { agent: None, names: view::clip(&names.join(", "), 400) }
            }
        };
        self.ops.push(Op::Open(requests.iter().map(|request| request.ticket).collect()));
        self.dialog = Some(Dialog::new(kind, requests).with_warning(exclusion));
    }

    fn send(&mut self, requests: &[Arc<Pending>], response: Response) {
        for request in requests {
            self.list.unmark(request);
            self.answering.extend(self.inbox.request(request.ticket).map(|request| request.ticket));
        }
        self.unconfirmed += 1;
        self.ops.push(Op::Answer(Answer { select: view::shown(requests), response: response.via(VIA) }));
    }
}
