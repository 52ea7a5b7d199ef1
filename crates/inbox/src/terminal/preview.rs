//! Asks the leader how many waiting requests the rules on screen would settle, without keeping it busy.

use std::time::{Duration, Instant};

use askup_protocol::Op;

/// Lets the selection, or the typing, come to rest.
const REST: Duration = Duration::from_millis(120);
const REFRESH: Duration = Duration::from_millis(500);
/// The leader spends at most about one part in this many on refreshing a count.
const IDLE_RATIO: u32 = 20;

#[derive(Default)]
pub struct Preview {
    rules: Vec<String>,
    /// The count, or why the leader refuses the rules.
    result: Option<Result<usize, String>>,
    due: Option<Instant>,
    asked: Option<Instant>,
    took: Duration,
}

impl Preview {
    /// What is known of `rules`, which are the ones on screen now.
    pub fn of(&mut self, rules: &[String], now: Instant) -> Option<&Result<usize, String>> {
        if self.rules != rules {
            (self.rules, self.result, self.due) = (rules.into(), None, Some(now + REST));
        }
        self.result.as_ref()
    }

    pub fn inbox_changed(&mut self, now: Instant) {
        self.due.get_or_insert(now + REFRESH.max(self.took * IDLE_RATIO));
    }

    pub fn due(&self) -> Option<Instant> {
        self.due.filter(|_| self.asked.is_none() && !self.rules.is_empty())
    }

    pub fn ask(&mut self, now: Instant) -> Option<Op> {
        self.due().filter(|due| *due <= now)?;
        (self.due, self.asked) = (None, Some(now));
        Some(Op::Preview { rules: self.rules.clone() })
    }

    pub fn replied(&mut self, rules: &[String], result: Result<usize, String>, now: Instant) {
        self.took = self.asked.take().map_or(Duration::ZERO, |asked| now - asked).min(REFRESH);
        if self.rules == rules {
            self.result = Some(result);
        }
    }
}
