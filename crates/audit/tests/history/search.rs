//! Paged search and parallel statistics agree with a sequential read.

use askup_audit::{Entry, Error, Filter};
use askup_protocol::{Behavior, Decision};

use crate::scribe::{Scribe, by_person};

/// Many small segments, in which decisions often come several segments after their requests.
fn write_history(seed: u64) -> Scribe {
    let (mut scribe, mut rng, mut pending) = (Scribe::new(), fastrand::Rng::with_seed(seed), Vec::new());
    for index in 0..1_500 {
        let word = if rng.u8(..) < 4 { "Zebra" } else { "common" };
        pending.extend(scribe.post(scribe.shell(&format!("make {word} \"target {index}\""))));
        while rng.usize(..pending.len() + 1) > 20 {
            let message = (rng.u8(..) < 4).then(|| "see the zebra".into());
            scribe.decide(
                pending.swap_remove(rng.usize(..pending.len())),
                Decision { message, ..by_person(Behavior::Deny) },
            );
        }
    }
    scribe
}

#[test]
fn pages_contain_exactly_the_matching_requests() {
    for seed in 0..3 {
        let mut scribe = write_history(seed);
        let history = scribe.history();
        for (query, page_size) in [("ZEBRA", 2), ("\"target", 400), ("", 700), ("absent", 5)] {
            let mut expected = Vec::new();
            let filter = Filter { text: Some(query.into()), ..Filter::default() };
            let mut add = |entry: Entry| expected.extend(entry.ending.is_some().then_some(entry.request.ticket));
            history.in_order(&filter, |entry| Ok::<_, Error>(entry).map(&mut add)).unwrap();
            expected.reverse();
            let (mut found, mut cursor) = (Vec::new(), None);
            loop {
                let page = history.search(&Filter::default(), query, cursor, page_size).unwrap();
                found.extend(page.entries.iter().map(|entry| entry.request.ticket));
                let Some(next) = page.next else { break };
                cursor = Some(next.to_string().parse().unwrap());
            }
            assert_eq!(found, expected, "seed {seed}, query {query}");
        }
        assert!(history.search(&Filter::default(), "command", None, 5).unwrap().entries.len() == 5);
        assert!(history.search(&Filter::default(), "command\":", None, 5).unwrap().entries.is_empty());
    }
}

#[test]
fn statistics_count_requests_that_span_segments_once() {
    let mut scribe = write_history(7);
    let history = scribe.history();
    let pending_count =
        history.last(&Filter::default(), 2_000).unwrap().iter().filter(|entry| entry.ending.is_none()).count() as u64;
    let stats = history.stats(&Filter::default()).unwrap();
    assert_eq!((stats.requests, stats.prompts, stats.pending), (1_500, 1_500, pending_count));
    assert_eq!((stats.denied, stats.waiting.requests), (1_500 - pending_count, 1_500 - pending_count));
}
