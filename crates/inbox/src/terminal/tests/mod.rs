//! The inbox with no terminal and no leader, on a clock that the tests own.

mod accidents;
mod keys;
mod screens;

use std::sync::Arc;
use std::time::{Duration, Instant};

use askup_protocol::{Answer, Event, Op, Outcome, Pending, Reply, Response, Selector, Snapshot, Ticket, Timestamp};
use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyModifiers};
use ratatui::Terminal;
use ratatui::backend::TestBackend;

use super::app::App;

struct Rig {
    app: App,
    terminal: Terminal<TestBackend>,
}

impl Rig {
    /// An 80×24 inbox that has shown these requests for a second.
    fn new(pending: impl IntoIterator<Item = Pending>) -> Self {
        let terminal = Terminal::new(TestBackend::new(80, 24)).unwrap();
        let mut rig = Self { app: App::new(None, Instant::now(), Timestamp(90_000)), terminal };
        rig.event(Event::Snapshot(Snapshot {
            pending: pending.into_iter().map(Arc::new).collect(),
            ..Snapshot::default()
        }));
        rig.wait(1000);
        rig
    }

    fn draw(&mut self) {
        self.terminal.draw(|frame| self.app.draw(frame)).unwrap();
    }

    fn resize(&mut self, width: u16, height: u16) {
        self.terminal.backend_mut().resize(width, height);
        self.draw();
    }

    fn wait(&mut self, millis: u64) {
        let time = Duration::from_millis(millis);
        self.app.set_time(self.app.now + time, self.app.wall + time);
        self.draw();
    }

    fn event(&mut self, event: Event) {
        self.app.on_event(event);
        self.draw();
    }

    fn arrive(&mut self, request: Pending) {
        self.event(Event::Pending(request.into()));
    }

    fn close(&mut self, number: u64) {
        self.event(Event::Closed { ticket: Ticket::local(number), decision: None });
    }

    fn key(&mut self, key: impl Into<KeyEvent>) {
        self.app.on_terminal(Input::Key(key.into()));
        self.draw();
    }

    /// Types at a person's pace. `\n` is Enter, `↓` the arrow, and `⌧` Ctrl-U.
    fn press(&mut self, keys: &str) {
        for key in keys.chars() {
            match key {
                '\n' => self.key(KeyCode::Enter),
                '\t' => self.key(KeyCode::Tab),
                '\x1b' => self.key(KeyCode::Esc),
                '↓' => self.key(KeyCode::Down),
                '⌧' => self.key(KeyEvent::new(KeyCode::Char('u'), KeyModifiers::CONTROL)),
                other => self.key(KeyCode::Char(other)),
            }
            self.wait(600);
        }
    }

    /// Replies to the operations that `reply` has a reply for.
    fn reply(&mut self, reply: impl Fn(&Op) -> Option<Reply>) {
        for op in std::mem::take(&mut self.app.ops) {
            match reply(&op) {
                Some(reply) => self.app.on_reply(op, Ok(reply)),
                None => self.app.ops.push(op),
            }
        }
        self.draw();
    }

    /// Lets each answer so far win, and gives its tickets' numbers and its response.
    fn answers(&mut self) -> Vec<(Vec<u64>, Response)> {
        let mut answers = Vec::new();
        for op in self.app.ops.extract_if(.., |op| matches!(op, Op::Answer(_))).collect::<Vec<_>>() {
            let Op::Answer(Answer { select: Selector::Shown(shown), response }) = op.clone() else { panic!("{op:?}") };
            let won: Vec<_> = shown.iter().map(|(ticket, _)| *ticket).collect();
            answers.push((won.iter().map(|ticket| ticket.number).collect(), response));
            won.iter().for_each(|ticket| self.close(ticket.number));
            self.app.on_reply(op, Ok(Reply::Outcome(Outcome { won, ..Outcome::default() })));
        }
        self.draw();
        answers
    }

    fn answered(&mut self) -> Vec<u64> {
        self.answers().into_iter().flat_map(|(tickets, _)| tickets).collect()
    }

    fn screen(&self) -> String {
        self.terminal.backend().to_string()
    }
}
