//! Lets identical questions share one answer.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use blake3::Hash;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};

const KEPT_FOR: Duration = Duration::from_secs(300);
const MOST_KEPT: usize = 1024;

/// Answers of the last few minutes.
pub(crate) struct Recent<T> {
    answers: HashMap<Hash, T>,
    oldest_first: VecDeque<(Instant, Hash)>,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { answers: HashMap::new(), oldest_first: VecDeque::new() }
    }
}

impl<T: Clone> Recent<T> {
    pub(crate) fn get(&mut self, question: &Hash, now: Instant) -> Option<T> {
        self.expire(now);
        self.answers.get(question).cloned()
    }

    pub(crate) fn insert(&mut self, question: Hash, answer: T, now: Instant) {
        if self.answers.insert(question, answer).is_none() {
            self.oldest_first.push_back((now, question));
        }
        self.expire(now);
    }

    fn expire(&mut self, now: Instant) {
        while let Some((_, question)) =
            self.oldest_first.pop_front_if(|(since, _)| self.answers.len() > MOST_KEPT || now - *since >= KEPT_FOR)
        {
            self.answers.remove(&question);
        }
    }
}

/// Calls that are under way. It holds them weakly, so a call is dropped with the last of those who wait for it.
pub(crate) struct Running<T> {
    calls: HashMap<Hash, WeakShared<BoxFuture<'static, T>>>,
    sweep_at: usize,
}

impl<T> Default for Running<T> {
    fn default() -> Self {
        Self { calls: HashMap::new(), sweep_at: 0 }
    }
}

impl<T: Clone> Running<T> {
    /// The call for `question`. It is `call` unless one is under way already.
    pub(crate) fn join(&mut self, question: Hash, call: BoxFuture<'static, T>) -> Shared<BoxFuture<'static, T>> {
        let under_way = |call: &WeakShared<_>| call.upgrade().filter(|call: &Shared<_>| call.peek().is_none());
        if let Some(call) = self.calls.get(&question).and_then(under_way) {
            return call;
        }
        if self.calls.len() >= self.sweep_at {
            self.calls.retain(|_, call| under_way(call).is_some());
            self.sweep_at = self.calls.len() * 2 + 16;
        }
        let call = call.shared();
        self.calls.extend(call.downgrade().map(|weak| (question, weak)));
        call
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_are_forgotten_by_age_and_by_count() {
        let (mut recent, start) = (Recent::default(), Instant::now());
        let question = |number: usize| blake3::hash(&number.to_le_bytes());
        (0..=MOST_KEPT).for_each(|number| recent.insert(question(number), number, start));
        assert_eq!((recent.get(&question(0), start), recent.get(&question(1), start)), (None, Some(1)));
        assert_eq!(recent.get(&question(1), start + KEPT_FOR), None);
    }
}
