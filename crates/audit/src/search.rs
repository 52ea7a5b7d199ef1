//! Pages of ended requests, newest first, that contain some words.
//!
//! Decoding is most of the cost of reading, so a segment is decoded only if its bytes contain the longest word, or if it
//! holds a part of a request that another segment matched.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use askup_mailbox::Segment;
use askup_protocol::Ticket;
use askup_protocol::record::Record;
use foldhash::{HashMap, HashSet};
use regex::bytes::{Regex, RegexBuilder};

use crate::entry::{Joiner, ticket_of};
use crate::filter::contains_in_values;
use crate::parallel::{get_thread_count, map_on_threads};
use crate::{Entry, Error, Filter, History};

/// The position of a request in the order of posting. It stays valid while the journal grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    /// Zero stands for the base.
    segment: u64,
    index: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.segment, self.index)
    }
}

impl FromStr for Cursor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse =
            |(segment, index): (&str, &str)| Some(Self { segment: segment.parse().ok()?, index: index.parse().ok()? });
        text.split_once('.').and_then(parse).ok_or_else(|| format!("{text:?} is not a history cursor"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Page {
    /// Newest first.
    pub entries: Vec<Entry>,
    /// Where the next page begins, unless this is the last.
    pub next: Option<Cursor>,
}

struct Search<'a> {
    history: &'a History,
    filter: &'a Filter,
    words: Vec<String>,
    /// The records of each ticket that are not in the segment of its posting, by segment.
    orphans: HashMap<Ticket, BTreeMap<u64, Vec<Record>>>,
    decoded_segments: HashSet<u64>,
    /// Requests that may match by their decision, and whose posting has not been reached.
    expected_tickets: HashSet<Ticket>,
}

impl History {
    /// Returns up to `count` ended requests posted before `before` that match `filter` and contain each word of `query`,
    /// in any letter case, in their agent, tool, input values, reason or message.
    pub fn search(&self, filter: &Filter, query: &str, before: Option<Cursor>, count: usize) -> Result<Page, Error> {
        let words = query.split_whitespace().map(str::to_lowercase).collect();
        let (orphans, decoded_segments, expected_tickets) = Default::default();
        let mut search = Search { history: self, filter, words, orphans, decoded_segments, expected_tickets };
        let (prefilter, journal) = (build_prefilter(query), &self.journal);
        // Segments after the cursor are read too, since a match in one can be the decision of an earlier request.
        let numbers = journal.segments().rev();
        let read_segment = |number: &u64| {
            let segment = journal.segment(*number)?;
            let may_match = prefilter.as_ref().is_none_or(|pattern| pattern.is_match(segment.as_bytes()));
            Ok::<_, Error>((*number, segment, may_match))
        };
        let mut found = Vec::new();
        let mut add_entries = |segment: u64, entries: Vec<Entry>| {
            let entries = entries.into_iter().map(|entry| (Cursor { segment, index: entry.order }, entry));
            found.extend(entries.filter(|(cursor, _)| before.is_none_or(|before| *cursor < before)));
            found.len() > count
        };
        'search: {
            for chunk in Vec::from_iter(numbers).chunks(get_thread_count()) {
                for result in map_on_threads(chunk, read_segment, || ()) {
                    let (number, segment, may_match) = result?;
                    if (may_match || !search.expected_tickets.is_empty())
                        && add_entries(number, search.find_entries(number, Some(&segment), may_match)?)
                    {
                        break 'search;
                    }
                }
            }
            add_entries(0, search.find_entries(0, None, true)?);
        }
        let next = (found.len() > count).then(|| found.get(count.checked_sub(1)?).map(|(cursor, _)| *cursor)).flatten();
        Ok(Page { entries: found.into_iter().take(count).map(|(_, entry)| entry).collect(), next })
    }
}

/// Matches the bytes of any segment that could contain all words of `query`.
fn build_prefilter(query: &str) -> Option<Regex> {
    let run = query.split(|character: char| !character.is_ascii_alphanumeric()).max_by_key(|run| run.len())?;
    // JSON may write any letter or digit as an escape.
    RegexBuilder::new(&format!(r"(?i:{run})|\\u00(?:3[0-9]|[4-7])")).unicode(false).build().ok()
}

impl Search<'_> {
    /// Joins the records of a segment, or with `None` of the base. Returns its requests, and the tickets of its orphans.
    fn decode_segment(&mut self, number: u64, segment: Option<&Segment>) -> Result<(Vec<Entry>, Vec<Ticket>), Error> {
        let (mut joiner, mut entries, mut orphan_tickets) = (Joiner::default(), Vec::new(), Vec::new());
        let apply = |record: Record| match ticket_of(&record).filter(|_| joiner.is_orphan(&record)) {
            Some(ticket) => {
                orphan_tickets.push(ticket);
                self.orphans.entry(ticket).or_default().entry(number).or_default().push(record);
            }
            None => entries.extend(joiner.apply(record)),
        };
        match segment {
            Some(segment) => segment.decode_all(apply)?,
            None => self.history.journal.base(apply)?,
        }
        self.decoded_segments.insert(number);
        entries.extend(joiner.open.into_values());
        Ok((entries, orphan_tickets))
    }

    /// Returns the matching requests that were posted in a segment, newest first.
    fn find_entries(&mut self, number: u64, segment: Option<&Segment>, may_match: bool) -> Result<Vec<Entry>, Error> {
        let (entries, orphan_tickets) = self.decode_segment(number, segment)?;
        self.expected_tickets.extend(orphan_tickets.into_iter().filter(|_| may_match));
        let mut matches = Vec::new();
        for entry in entries {
            if self.expected_tickets.remove(&entry.request.ticket) || may_match {
                let entry = if entry.ending.is_some() { Some(entry) } else { self.complete_entry(entry, number)? };
                matches.extend(entry.filter(|entry| self.is_match(entry)));
            }
        }
        matches.sort_unstable_by_key(|entry| std::cmp::Reverse(entry.order));
        Ok(matches)
    }

    /// Applies the records of later segments to a request of segment `number`. Returns `None` if it is still pending.
    fn complete_entry(&mut self, entry: Entry, number: u64) -> Result<Option<Entry>, Error> {
        let (ticket, journal, mut joiner) = (entry.request.ticket, &self.history.journal, Joiner::default());
        joiner.open.insert(ticket, entry);
        for later in journal.segments().filter(|later| *later > number) {
            if !self.decoded_segments.contains(&later) {
                self.decode_segment(later, Some(&journal.segment(later)?))?;
            }
            let records = self.orphans.get_mut(&ticket).and_then(|by_segment| by_segment.remove(&later));
            if let Some(entry) = records.into_iter().flatten().find_map(|record| joiner.apply(record)) {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    fn is_match(&self, entry: &Entry) -> bool {
        let (request, message) = (&entry.request, entry.decision().and_then(|decision| decision.message.as_deref()));
        let texts = [&request.asker.name, &request.call.tool, entry.last_reason(), message.unwrap_or_default()];
        let has_word = |word: &String| {
            texts.iter().any(|text| text.to_lowercase().contains(word))
                || contains_in_values(request.call.input.as_str(), word)
        };
        self.filter.matches(entry) && self.words.iter().all(has_word)
    }
}
