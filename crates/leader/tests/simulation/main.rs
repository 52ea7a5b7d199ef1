//! The real state machine and policy, in a simulated world of clients, disk, clock, hooks and model.
//!
//! Each seed builds a tree of agents, runs random requests, answers, messages, rule changes and faults against it, and
//! checks the promises at every step. Queries complete late, in any order, with outdated results, or never.
//!
//! Then the faults stop, and every request must end. `ASKUP_SEEDS=100000` runs more seeds, and `ASKUP_SEED=N` starts at
//! N; a failure prints the seed that replays it.
#![expect(clippy::panic, clippy::unwrap_used, reason = "a test stops at its first surprise")]

mod actions;
mod client;
mod environment;
mod oracle;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{iter, thread};

use askup_policy::{Places, Store};

use self::world::World;

const STEPS: usize = 300;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn the_promises_hold_under_faults() {
    let scratch = tempfile::tempdir().unwrap();
    let settings = scratch.path().join("settings.json");
    std::fs::write(&settings, r#"{"classifier":{"api":"openai","url":"http://127.0.0.1:9/v1","model":"m"}}"#).unwrap();
    let (first, count) = (setting("ASKUP_SEED", 0), setting("ASKUP_SEEDS", 120));
    let (next, seen) = (AtomicU64::new(first), Mutex::new(BTreeMap::<String, u64>::new()));
    let run_seeds = || {
        let store = Rc::new(Store::new(Places::default()));
        for seed in iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < first + count)
        {
            let run = catch_unwind(AssertUnwindSafe(|| {
                let mut world = World::new(seed, Rc::clone(&store), &settings);
                (0..STEPS).for_each(|_| world.step());
                world.calm_down();
                world.oracle.seen
            }));
            let Ok(reached) = run else {
                next.store(first + count, Ordering::Relaxed);
                panic!("replay with ASKUP_SEED={seed} ASKUP_SEEDS=1");
            };
            let mut seen = seen.lock().unwrap();
            reached.into_iter().for_each(|(kind, count)| *seen.entry(kind).or_default() += count);
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(run_seeds)))
    });
    let seen = seen.into_inner().unwrap();
    println!("{seen:#?}");

    // A simulation that never reaches a path proves nothing about it.
    let deciders = ["policy", "hook", "classifier", "agent", "person"];
    let kinds = deciders.iter().flat_map(|by| [format!("allow by {by}"), format!("deny by {by}")]);
    let requests = ["deny by timeout", "withdrawn", "lost race", "overruled", "power cut"];
    let agents = ["depth 4", "lost runner", "message read", "waiting for a slot"];
    let queries = ["stale evaluation", "query lost", "pre-tool hook passed"];
    let limits =
        ["lease waited", "lease survived a restart", "budget extended", "budget denied", "budget survived a restart"];
    for kind in kinds.chain(requests.into_iter().chain(agents).chain(queries).chain(limits).map(String::from)) {
        assert!(count < 100 || seen.contains_key(&kind), "no seed reached: {kind}");
    }
}
