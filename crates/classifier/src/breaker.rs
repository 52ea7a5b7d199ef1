use std::time::{Duration, Instant};

const FAILURES_TO_OPEN: u32 = 5;
const PAUSE: Duration = Duration::from_secs(30);
/// The longest that a server's `retry-after` is obeyed.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// Stops calls to a model that keeps failing, so that requests reach a person at once rather than after a time-out.
///
/// After the pause, calls pass again: one success closes the breaker, and one failure opens it anew.
#[derive(Default)]
pub(crate) struct Breaker {
    failures: u32,
    open: Option<(Instant, String)>,
}

impl Breaker {
    /// Why no call may be made now, if none may.
    pub(crate) fn refusal(&self, now: Instant) -> Option<String> {
        let (until, why) = self.open.as_ref().filter(|(until, _)| now < *until)?;
        Some(format!("the classifier is paused for {}s, because {why}", (*until - now).as_secs() + 1))
    }

    pub(crate) fn succeeded(&mut self) {
        self.failures = 0;
    }

    /// `retry_after` is how long the server asked to be left alone.
    pub(crate) fn failed(&mut self, now: Instant, why: &str, retry_after: Option<Duration>) {
        self.failures = self.failures.saturating_add(1);
        let repeated = self.failures >= FAILURES_TO_OPEN;
        if let Some(pause) = retry_after.max(repeated.then_some(PAUSE)) {
            let why =
                if repeated { format!("{} calls failed in a row; last, {why}", self.failures) } else { why.into() };
            self.open = self.open.take().max(Some((now + pause.min(LONGEST_PAUSE), why)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_after_five_failures_in_a_row_and_tries_again_after_the_pause() {
        let (mut breaker, start) = (Breaker::default(), Instant::now());
        for _ in 0..2 {
            breaker.succeeded();
            (0..4).for_each(|_| breaker.failed(start, "down", None));
        }
        assert_eq!(breaker.refusal(start), None);
        breaker.failed(start, "down", None);
        assert!(breaker.refusal(start).unwrap().ends_with("5 calls failed in a row; last, down"));

        assert_eq!(breaker.refusal(start + PAUSE), None);
        breaker.failed(start + PAUSE, "down", None);
        assert!(breaker.refusal(start + PAUSE).is_some());

        breaker.succeeded();
        breaker.failed(start + PAUSE * 2, "down", None);
        assert_eq!(breaker.refusal(start + PAUSE * 2), None);
    }

    #[test]
    fn a_server_is_left_alone_for_as_long_as_it_asks_within_reason() {
        let (mut breaker, start) = (Breaker::default(), Instant::now());
        breaker.failed(start, "busy", Some(Duration::MAX));
        breaker.failed(start, "busy", Some(Duration::from_secs(1)));
        assert!(breaker.refusal(start + PAUSE).is_some());
        assert_eq!(breaker.refusal(start + LONGEST_PAUSE), None);
    }
}
