//! Prevents a key from answering anything other than what the person meant it for.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crossterm::event::KeyCode;

use crate::view::Revision;

/// A key this soon after an answer or an unexpected change of the screen was meant for the previous screen.
pub const REACTION: Duration = Duration::from_millis(500);
/// A key this soon after the previous one is a bounce or an auto-repeat.
pub const REPEAT: Duration = Duration::from_millis(150);
/// Keys at shorter intervals than this belong to one run of typing.
pub const TYPING_GAP: Duration = Duration::from_secs(1);
/// How long a key that may be the start of more text waits for the next character.
pub const TYPING_LOOKAHEAD: Duration = Duration::from_millis(400);
/// The same for an allow when nothing suggests typing. It ends within [`REACTION`], so it slows no series of answers.
const WORD_LOOKAHEAD: Duration = Duration::from_millis(250);
/// For this long after a text field closed, the person may still believe that it is open.
const TEXT_FIELD_MEMORY: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Guard {
    /// When each of the revisions after `seen` was first drawn.
    drawn: VecDeque<(Instant, Revision)>,
    seen: Revision,
    held_until: Option<Instant>,
    /// Set while characters are being typed with no text field open.
    typing_until: Option<Instant>,
    text_field_closed_at: Option<Instant>,
    dialog_opened_at: Option<Instant>,
    /// The time of the last answering key, admitted or not, and of the one before it.
    attempts: [Option<Instant>; 2],
}

impl Guard {
    pub fn drew(&mut self, now: Instant, revision: Revision) {
        if revision > self.drawn.back().map_or(self.seen, |(_, revision)| *revision) {
            self.drawn.push_back((now, revision));
        }
    }

    pub fn advance(&mut self, now: Instant) {
        while let Some((_, revision)) = self.drawn.pop_front_if(|(at, _)| *at + REACTION <= now) {
            self.seen = revision;
        }
        self.held_until.take_if(|until| *until <= now);
        self.typing_until.take_if(|until| *until <= now);
        self.text_field_closed_at.take_if(|at| *at + TEXT_FIELD_MEMORY <= now);
    }

    /// The arrivals that have been on screen long enough to be answered.
    pub fn seen(&self) -> Revision {
        self.seen
    }

    pub fn hold(&mut self, until: Instant) {
        self.held_until = self.held_until.max(Some(until));
    }

    pub fn is_held(&self) -> bool {
        self.held_until.is_some()
    }

    /// Returns whether an answering key may act now. Either way it blocks the next one for [`REACTION`].
    pub fn admit(&mut self, now: Instant) -> bool {
        let is_admitted = !self.is_held();
        self.hold(now + REACTION);
        self.attempts = [Some(now), self.attempts[0]];
        is_admitted
    }

    /// Records a character that was typed with no text field open.
    pub fn record_typing(&mut self, now: Instant) {
        self.typing_until = Some(now + TYPING_GAP);
        self.hold(now + TYPING_GAP);
    }

    pub fn is_typing(&self) -> bool {
        self.typing_until.is_some()
    }

    pub fn record_text_field_closed(&mut self, now: Instant) {
        self.text_field_closed_at = Some(now);
    }

    /// Returns how long an admitted allow must wait for a following character, which would show that the key was the
    /// start of a word or of an auto-repeat.
    pub fn get_lookahead(&self) -> Duration {
        if self.text_field_closed_at.is_some() { TYPING_LOOKAHEAD } else { WORD_LOOKAHEAD }
    }

    /// Returns whether `key`, which came within the lookahead of an allow, shows that the allow was not meant.
    pub fn cancels_allow(&self, key: KeyCode) -> bool {
        // Terminals report no key release, and repeat after up to a second.
        let may_be_auto_repeat = matches!(self.attempts, [Some(last), Some(previous)] if last < previous + TYPING_GAP);
        let expects_text = self.text_field_closed_at.is_some();
        match key {
            // These letters are rare in text, so they keep navigating.
            KeyCode::Char('j' | 'k' | 'q') => false,
            KeyCode::Char('a') => expects_text || may_be_auto_repeat,
            KeyCode::Char(character) => expects_text || character.is_alphabetic() || character == ' ',
            KeyCode::Enter => expects_text,
            _ => matches!(key, KeyCode::Backspace | KeyCode::Esc),
        }
    }

    /// Records that a key opened a dialog whose submission allows, merges, discards or stops.
    pub fn record_dialog_opened(&mut self, now: Instant) {
        self.dialog_opened_at = Some(now);
        self.hold(now + REACTION);
    }

    /// Returns whether this is the first key in such a dialog, and came before the person could have seen it.
    pub fn take_dialog_unseen(&mut self, now: Instant) -> bool {
        self.dialog_opened_at.take().is_some_and(|opened_at| now < opened_at + REACTION)
    }

    pub fn next_change(&self) -> Option<Instant> {
        self.held_until.into_iter().chain(self.drawn.front().map(|(at, _)| *at + REACTION)).min()
    }
}
