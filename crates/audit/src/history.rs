use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use askup_mailbox::{Hash, Journal, Position, Segment, Verified};
use askup_protocol::Ticket;
use askup_protocol::record::Record;
use foldhash::HashMap;

use crate::entry::{Joiner, ticket_of};
use crate::{Entry, Error, Filter};

/// About how much memory may hold ended requests back behind an older one that is still open.
const REORDER_BYTES: usize = 32 << 20;

/// Told how many of how many steps of some long work are done.
pub type Progress = Box<dyn Fn(u64, u64)>;

/// The requests in a journal.
pub struct History {
    pub(crate) journal: Journal,
    progress: Progress,
}

impl History {
    /// Opens the journal of the mailbox in `dir`. One that does not exist is empty.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self { journal: Journal::open(dir)?, progress: Box::new(|_, _| ()) })
    }

    #[must_use]
    pub fn with_progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    fn report(&self, done: u64, total: u64) {
        (self.progress)(done, total);
    }

    pub(crate) fn report_segments(&self, done: u64) {
        self.report(done, self.journal.segments().end - self.journal.segments().start);
    }

    /// See [`Journal::verify`].
    pub fn verify(&self, known: Option<Hash>) -> Result<Verified, Error> {
        let mut done = 0;
        Ok(self.journal.verify(known, || {
            done += 1;
            self.report_segments(done);
        })?)
    }

    /// Passes on the records that can bear on `filter`, oldest first, and returns where they end.
    fn read<E: From<Error>>(
        &self,
        filter: &Filter,
        mut each: impl FnMut(Record) -> Result<(), E>,
    ) -> Result<Position, E> {
        let mut records = Vec::new();
        self.journal.base(|record| records.push(record)).map_err(Error::from)?;
        records.drain(..).try_for_each(&mut each)?;
        let (mut end, mut is_early) = (self.journal.start(), true);
        for (segment, done) in self.journal.walk(0).zip(1..) {
            let segment = segment.map_err(Error::from)?;
            is_early &= is_too_early(&segment, filter);
            for frame in segment.frames().iter().filter(|_| !is_early) {
                segment.decode(frame, |record| records.push(record)).map_err(Error::from)?;
                records.drain(..).try_for_each(&mut each)?;
            }
            end = segment.end();
            self.report_segments(done);
        }
        Ok(end)
    }

    /// Passes on the matching requests as they end, and then those that are pending.
    pub fn for_each<E: From<Error>>(
        &self,
        filter: &Filter,
        mut each: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut joiner = Joiner::default();
        let mut offer = |entry: Entry| if filter.matches(&entry) { each(entry) } else { Ok(()) };
        self.read(filter, |record| joiner.apply(record).map_or(Ok(()), &mut offer))?;
        joiner.pending().into_iter().try_for_each(offer)
    }

    /// Passes on the matching requests in the order of their posting. So that memory stays bounded, one that waited
    /// while tens of thousands of later ones ended comes when it ended.
    pub fn in_order<E: From<Error>>(&self, filter: &Filter, each: impl FnMut(Entry) -> Result<(), E>) -> Result<(), E> {
        self.read_in_order(filter, each).map(drop)
    }

    fn read_in_order<E: From<Error>>(
        &self,
        filter: &Filter,
        mut each: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(Joiner, Position), E> {
        let (mut joiner, mut open, mut ended, mut held) = (Joiner::default(), BTreeSet::new(), BTreeMap::new(), 0);
        let end = self.read(filter, |record| {
            if matches!(&record, Record::Posted { request, .. } if !joiner.open.contains_key(&request.ticket)) {
                open.insert(joiner.posted);
            }
            let Some(entry) = joiner.apply(record) else { return Ok(()) };
            open.remove(&entry.order);
            if filter.matches(&entry) {
                held += entry.rough_size();
                ended.insert(entry.order, entry);
            }
            while let Some(first) = ended.first_entry()
                && (held > REORDER_BYTES || open.first().is_none_or(|open| open > first.key()))
            {
                held -= first.get().rough_size();
                each(first.remove())?;
            }
            Ok::<_, E>(())
        })?;
        ended.extend(
            joiner.pending().into_iter().filter(|entry| filter.matches(entry)).map(|entry| (entry.order, entry)),
        );
        ended.into_values().try_for_each(each)?;
        Ok((joiner, end))
    }

    /// The last `count` matching requests, oldest first. It reads backwards, and no further than it must.
    pub fn last(&self, filter: &Filter, count: usize) -> Result<Vec<Entry>, Error> {
        let mut search =
            Backwards { filter, count, later: HashMap::default(), joiner: Joiner::default(), found: Vec::new() };
        let mut records = Vec::new();
        'search: {
            for (number, done) in self.journal.segments().rev().zip(1..) {
                let segment = self.journal.segment(number)?;
                if is_too_early(&segment, filter) && segment.frames().iter().any(|frame| !frame.is_empty()) {
                    break 'search;
                }
                for frame in segment.frames().iter().rev() {
                    segment.decode(frame, |record| records.push(record))?;
                    if search.completed_by(&mut records) {
                        break 'search;
                    }
                }
                self.report_segments(done);
            }
            self.journal.base(|record| records.push(record))?;
            search.completed_by(&mut records);
        }
        search.found.reverse();
        Ok(search.found)
    }

    /// Passes on the matching requests so far, or the `last` few, and from then on each that ends. `None` comes
    /// before each wait, and pending requests are left for when they end. It returns only on an error.
    pub fn follow<E: From<Error>>(
        &self,
        filter: &Filter,
        last: Option<usize>,
        mut each: impl FnMut(Option<Entry>) -> Result<(), E>,
    ) -> Result<std::convert::Infallible, E> {
        let mut recent = VecDeque::new();
        let (mut joiner, end) = self.read_in_order(filter, |entry| match last {
            // It is passed on when it ends, and must not come twice.
            _ if entry.ending.is_none() => Ok(()),
            None => each(Some(entry)),
            Some(count) => {
                recent.push_back(entry);
                recent.drain(..recent.len().saturating_sub(count));
                Ok(())
            }
        })?;
        self.report(1, 1);
        let mut follower = self.journal.follow(end).map_err(Error::from)?;
        let mut batch = Vec::from(recent);
        loop {
            batch.drain(..).map(Some).chain([None]).try_for_each(&mut each)?;
            let ended = follower.wait().map_err(Error::from)?.into_iter().filter_map(|record| joiner.apply(record));
            batch.extend(ended.filter(|entry| filter.matches(entry)));
        }
    }
}

/// A request is written after it is posted, so a segment written before `since` holds none that match.
pub(crate) fn is_too_early(segment: &Segment, filter: &Filter) -> bool {
    filter.since.is_some_and(|since| segment.frames().iter().all(|frame| frame.written_at() < since))
}

struct Backwards<'a> {
    filter: &'a Filter,
    count: usize,
    /// What happened to requests whose posting has not been reached, latest first.
    later: HashMap<Ticket, Vec<Record>>,
    joiner: Joiner,
    found: Vec<Entry>,
}

impl Backwards<'_> {
    /// Takes records from the end of `records`, and says whether enough has been found.
    fn completed_by(&mut self, records: &mut Vec<Record>) -> bool {
        while self.found.len() < self.count
            && let Some(record) = records.pop()
        {
            let wanted = |ticket: &Ticket| self.filter.ticket.is_none_or(|wanted| wanted == *ticket);
            let Some(ticket) = ticket_of(&record).filter(wanted) else { continue };
            if !matches!(record, Record::Posted { .. }) {
                self.later.entry(ticket).or_default().push(record);
                continue;
            }
            let later = self.later.remove(&ticket).into_iter().flatten().rev();
            let ended = [record].into_iter().chain(later).find_map(|record| self.joiner.apply(record));
            self.found
                .extend(ended.or_else(|| self.joiner.open.remove(&ticket)).filter(|entry| self.filter.matches(entry)));
        }
        self.found.len() >= self.count
    }
}
