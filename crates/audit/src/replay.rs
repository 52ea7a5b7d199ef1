//! Judges past requests again, each in its recorded context.

use std::path::Path;
use std::sync::Arc;

use askup_policy::{Judge, Store};
use askup_terms::{Call, Context, Ruling, Scope};
use foldhash::HashMap;

use crate::judges::{Judges, StillDisk};
use crate::parallel::{get_thread_count, map_on_threads};
use crate::{Entry, Error, Filter, History};

/// About how much memory the requests that are judged together take.
const CHUNK_BYTES: usize = 16 << 20;

/// A request that is now judged differently.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub entry: Entry,
    pub verdict: Ruling,
    pub reason: String,
}

impl Change {
    pub fn allows_what_a_person_refused(&self) -> bool {
        self.verdict == Ruling::Allow && self.entry.refused_by_person()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Replayed {
    pub judged: u64,
    /// How many requests could not be judged because their settings no longer load, and the first cause.
    pub skipped: Option<(u64, Arc<askup_policy::Error>)>,
}

impl History {
    /// Passes on each matching request whose verdict differs now, oldest first. With `file`, which must be absolute,
    /// that takes the place of each request's flag settings or, if it had none, of its project's. Hooks and the classifier
    /// do not run.
    pub fn replay<E: From<Error>>(
        &self,
        store: &Store,
        file: Option<&Path>,
        filter: &Filter,
        mut each: impl FnMut(Change) -> Result<(), E>,
    ) -> Result<Replayed, E> {
        if let Some(file) = file {
            // A broken file must fail a check even where there is no history.
            let scope = Scope { dir: "/".into(), ..Scope::default() };
            store.judge_with(&Context::single(scope, None), file).map_err(Error::from)?;
        }
        let (mut judges, mut replayed) = (Judges::new(store, file), Replayed::default());
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        // Earlier records say what kind of agent a spawner is, so none may be passed over.
        self.in_order(&Filter { since: None, ..filter.clone() }, |entry| {
            if filter.since.is_some_and(|since| entry.request.posted_at < since) {
                return Ok(());
            }
            match judges.of(&entry.relocate_context()) {
                Ok(judge) => {
                    replayed.judged += 1;
                    bytes += entry.rough_size();
                    chunk.push((entry, judge));
                }
                Err(error) => replayed.skipped.get_or_insert((0, error)).0 += 1,
            }
            if bytes < CHUNK_BYTES {
                return Ok(());
            }
            bytes = 0;
            changes(&mut chunk).try_for_each(&mut each)
        })?;
        changes(&mut chunk).try_for_each(each)?;
        Ok(replayed)
    }
}

/// Empties `chunk`, judging it on all cores.
fn changes(chunk: &mut Vec<(Entry, Arc<Judge>)>) -> impl Iterator<Item = Change> {
    let shares = chunk.chunks(chunk.len().div_ceil(get_thread_count()).max(1));
    let verdicts = map_on_threads(shares, judge_all, || ()).into_iter().flatten();
    let judged = chunk.drain(..).zip(verdicts);
    judged.filter_map(|((entry, _), changed)| changed.map(|(verdict, reason)| Change { entry, verdict, reason }))
}

/// The new verdict and its reason for each request where it differs. Agents repeat themselves, so each call is judged once.
fn judge_all(share: &[(Entry, Arc<Judge>)]) -> Vec<Option<(Ruling, String)>> {
    let (disk, mut known) = (StillDisk::default(), HashMap::<(usize, &Call), _>::default());
    let judged = share.iter().map(|(entry, judge)| {
        let evaluate = |call: &Call| match call.parse().map(|tool_call| judge.evaluate(call, &tool_call, &disk)) {
            Ok(verdict) => (verdict.ruling, verdict.reason),
            Err(error) => (Ruling::Deny, error.to_string()),
        };
        let key = (Arc::as_ptr(judge).addr(), &entry.request.call);
        let own = &*known.entry(key).or_insert_with(|| evaluate(&entry.relocate_call()));
        let spawned = entry.spawned_command().map(|command| evaluate(&command));
        let (ruling, reason) = spawned.as_ref().filter(|(ruling, _)| *ruling >= own.0).unwrap_or(own);
        (*ruling != entry.ruling).then(|| (*ruling, reason.clone()))
    });
    judged.collect()
}
