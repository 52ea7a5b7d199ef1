//! Reads the whole journal on several threads, for results that do not depend on the order of requests.

use std::num::NonZero;
use std::ops::Range;
use std::thread;

use askup_mailbox::Journal;
use askup_protocol::record::Record;

use crate::entry::Joiner;
use crate::history::is_too_early;
use crate::{Entry, Error, Filter, History};

const MAX_THREADS: usize = 8;

pub(crate) fn get_thread_count() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS)
}

/// Maps each item on a thread of its own, and returns the results in order. `on_caller` runs first on this thread.
pub(crate) fn map_on_threads<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    map: impl Fn(I) -> T + Sync,
    on_caller: impl FnOnce(),
) -> Vec<T> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| map(item))));
        on_caller();
        let join = |thread: thread::ScopedJoinHandle<'_, T>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(join).collect()
    })
}

/// What one thread made of a range of segments.
#[derive(Default)]
struct Partial<T> {
    state: T,
    joiner: Joiner,
    /// Records about requests that were posted before the range.
    orphans: Vec<Record>,
}

impl History {
    /// Folds each matching request into one of several states, and returns them all.
    pub(crate) fn fold_in_parallel<T: Default + Send>(
        &self,
        filter: &Filter,
        add: impl Fn(&mut T, &Entry) + Sync,
    ) -> Result<Vec<T>, Error> {
        let add = |state: &mut T, entry: Entry| {
            if filter.matches(&entry) {
                add(state, &entry);
            }
        };
        let (journal, Range { start, end }) = (&self.journal, self.journal.segments());
        let step = (end - start).div_ceil(get_thread_count() as u64).max(1);
        let ranges = (start..end).step_by(step as usize).map(|first| first..end.min(first + step));
        let (sender, finished_segments) = crossbeam_channel::unbounded();
        let partials = map_on_threads(
            ranges.zip(std::iter::repeat(sender)),
            |(range, sender)| fold_range(journal, range, filter, &add, || _ = sender.send(())),
            || finished_segments.iter().zip(1..).for_each(|((), count)| self.report_segments(count)),
        );

        let (mut states, mut state, mut joiner) = (Vec::new(), T::default(), Joiner::default());
        journal.base(|record| joiner.apply(record).into_iter().for_each(|entry| add(&mut state, entry)))?;
        for partial in partials {
            let partial = partial?;
            partial
                .orphans
                .into_iter()
                .filter_map(|record| joiner.apply(record))
                .for_each(|entry| add(&mut state, entry));
            joiner.open.extend(partial.joiner.open);
            states.push(partial.state);
        }
        joiner.open.into_values().for_each(|entry| add(&mut state, entry));
        states.push(state);
        Ok(states)
    }
}

fn fold_range<T: Default>(
    journal: &Journal,
    range: Range<u64>,
    filter: &Filter,
    add: &impl Fn(&mut T, Entry),
    on_segment_done: impl Fn(),
) -> Result<Partial<T>, Error> {
    let (mut partial, mut is_early) = (Partial::<T>::default(), true);
    for segment in journal.walk(range.start).take(range.count()) {
        let segment = segment?;
        is_early &= is_too_early(&segment, filter);
        if !is_early {
            segment.decode_all(|record| {
                if partial.joiner.is_orphan(&record) {
                    partial.orphans.push(record);
                } else if let Some(entry) = partial.joiner.apply(record) {
                    add(&mut partial.state, entry);
                }
            })?;
        }
        on_segment_done();
    }
    Ok(partial)
}
