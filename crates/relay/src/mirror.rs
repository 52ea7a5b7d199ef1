//! Keeps a copy of one leader's listing on a stream.
//!
//! The copy is an *epoch* of numbered pages: a snapshot, then changes. A new epoch drops the last from the stream, and
//! is the one cure for everything: a failed publish, a leader's restart, a reader that missed a page, a long log.

use std::time::{Duration, Instant};

use askup_client::Watch;
use askup_client::view::View;
use askup_protocol::{Event, Ticket, Timestamp};
use async_nats::jetstream::stream;
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::bus::{Bus, PAUSE};
use crate::call::{Session, Stamp};
use crate::error::{Result, nats};
use crate::listing::{apply_event, weight};
use crate::{Notices, PublicKey};

/// A host with nothing to say says so this often.
pub(crate) const BEAT: Duration = Duration::from_secs(2);
/// What a dead host left on the stream is dropped after this long. A live one starts a new epoch in half the time.
const KEPT: Duration = Duration::from_mins(20);
const STREAM_BYTES: i64 = 512 << 20;
const PAGE_BYTES: usize = 256 << 10;
/// An epoch ends when its changes outweigh its snapshot by this much.
const SLACK_BYTES: usize = 128 << 10;
/// Changes that wait beyond this are given up for a snapshot.
const QUEUED_BYTES: usize = 64 << 20;

pub(crate) fn stream() -> stream::Config {
    let (name, subjects) = ("ASKUP_MIRROR".into(), vec!["askup.mirror.>".into()]);
    stream::Config {
        name,
        subjects,
        max_age: KEPT,
        max_bytes: STREAM_BYTES,
        allow_rollup: true,
        ..stream::Config::default()
    }
}

/// Any message here asks a host for a new epoch. It needs no signature, as a host obliges once in a beat at most.
pub(crate) fn resend_subject(host: PublicKey) -> String {
    format!("askup.resend.{host}")
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Page {
    pub epoch: Timestamp,
    /// Its place in the epoch. A beat has the number that the next page will have.
    pub number: u64,
    pub stamp: Stamp,
    pub content: Content,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Content {
    Snapshot { events: Vec<Event>, is_last: bool },
    Changes(Vec<Event>),
    Beat,
}

#[derive(Default)]
struct State {
    /// `None` until the leader has been heard.
    listing: Option<View>,
    /// The changes since the last page, or `None` if a new epoch is due.
    unsent: Option<(Vec<Event>, usize)>,
    /// How often `unsent` has been taken, and how many of those takings are stored.
    taken: u64,
    stored: u64,
    is_asked_again: bool,
}

pub(crate) struct Mirror {
    bus: Bus,
    session: Session,
    state: Mutex<State>,
    changed: Notify,
    stored: Notify,
}

struct Epoch {
    id: Timestamp,
    began: Instant,
    /// A server that was lost may be back without the snapshot, so an epoch lasts for one connection.
    connection: u64,
    pages: u64,
    bytes_left: usize,
}

impl Mirror {
    pub fn new(bus: Bus, session: Session) -> Self {
        Self { bus, session, state: Mutex::default(), changed: Notify::new(), stored: Notify::new() }
    }

    /// Mirrors until the leader refuses the watcher. However slow NATS is, the leader is read at once.
    pub async fn run(&self, mut watch: Watch, notices: &Notices) -> Result<()> {
        let subject = resend_subject(self.bus.keyring.own().key);
        let mut asked = self.bus.client.subscribe(subject).await.map_err(nats("subscribe"))?;
        let listen = async {
            loop {
                tokio::select! {
                    events = watch.next_batch() => self.note(events?),
                    Some(_) = asked.next() => self.state.lock().is_asked_again = true,
                }
            }
        };
        let publish = async {
            let (mut last_epoch, mut failing) = (Timestamp::default(), None);
            loop {
                let Err(error) = self.publish(&mut last_epoch).await;
                let stored = self.state.lock().stored;
                self.state.lock().unsent = None;
                // An election, or a stream that is being created, is over before it is worth a word.
                failing.take_if(|(stored_then, _)| *stored_then != stored);
                if failing.get_or_insert((stored, Instant::now())).1.elapsed() > BEAT {
                    notices.say(format!("{error}; until that mends, only this host can answer its requests"));
                }
                sleep(PAUSE).await;
            }
        };
        tokio::select! {
            ended = listen => ended,
            never = publish => never,
        }
    }

    /// Waits until the stream no longer lists these closed tickets, so that whoever answered does not see them again.
    pub async fn until_unlisted(&self, tickets: &[Ticket]) {
        let mut needed = None;
        loop {
            let stored = self.stored.notified();
            {
                let state = self.state.lock();
                let is_listed =
                    |ticket| state.listing.as_ref().is_some_and(|listing| listing.pending().contains_key(ticket));
                if !tickets.iter().any(is_listed) {
                    let has_unsent = state.unsent.as_ref().is_none_or(|(events, _)| !events.is_empty());
                    if state.stored >= *needed.get_or_insert(state.taken + u64::from(has_unsent)) {
                        return;
                    }
                }
            }
            stored.await;
        }
    }

    fn note(&self, events: Vec<Event>) {
        let state = &mut *self.state.lock();
        for event in events {
            apply_event(state.listing.get_or_insert_default(), &event);
            match (event, &mut state.unsent) {
                (Event::Snapshot(_) | Event::Disconnected, unsent) | (_, unsent @ Some((_, QUEUED_BYTES..))) => {
                    *unsent = None
                }
                (event, Some((unsent, bytes))) => {
                    *bytes += weight(&event);
                    unsent.push(event);
                }
                (_, None) => {}
            }
        }
        self.changed.notify_one();
    }

    async fn publish(&self, last_epoch: &mut Timestamp) -> Result<!> {
        self.bus.stream(stream()).await?;
        while self.state.lock().listing.is_none() {
            self.changed.notified().await;
        }
        loop {
            // Readers take the greater for the later, even within one millisecond.
            *last_epoch = Timestamp::now().max(Timestamp(last_epoch.0 + 1));
            let mut epoch = Epoch {
                id: *last_epoch,
                began: Instant::now(),
                connection: self.bus.connections(),
                pages: 0,
                bytes_left: SLACK_BYTES,
            };
            self.publish_snapshot(&mut epoch).await?;
            while self.publish_changes(&mut epoch).await? {}
        }
    }

    async fn publish_snapshot(&self, epoch: &mut Epoch) -> Result<()> {
        let mut events = Vec::new();
        {
            let state = &mut *self.state.lock();
            (state.unsent, state.is_asked_again, state.taken) = (Some((Vec::new(), 0)), false, state.taken + 1);
            if let Some(listing) = &state.listing {
                events = listing.diff_since(&View::default());
                events.push(Event::Problems(listing.problems().to_vec()));
            }
        }
        epoch.bytes_left += events.iter().map(weight).sum::<usize>();
        self.publish_pages(epoch, events, |events, is_last| Content::Snapshot { events, is_last }).await
    }

    /// Waits for changes and publishes them, or else a beat. Says whether the epoch goes on.
    async fn publish_changes(&self, epoch: &mut Epoch) -> Result<bool> {
        let is_quiet = timeout(BEAT, self.changed.notified()).await.is_err();
        let (events, bytes, is_asked_again) = {
            let state = &mut *self.state.lock();
            let Some((events, bytes)) = state.unsent.as_mut().map(std::mem::take) else { return Ok(false) };
            state.taken += u64::from(!events.is_empty());
            (events, bytes, state.is_asked_again)
        };
        if !events.is_empty() {
            self.publish_pages(epoch, events, |events, _| Content::Changes(events)).await?;
        } else if is_quiet {
            self.store("beat", epoch, Content::Beat, true).await?;
        }
        epoch.bytes_left = epoch.bytes_left.saturating_sub(bytes);
        Ok(epoch.connection == self.bus.connections()
            && epoch.bytes_left > 0
            && epoch.began.elapsed() < if is_asked_again { BEAT } else { KEPT / 2 })
    }

    async fn publish_pages(
        &self,
        epoch: &mut Epoch,
        events: Vec<Event>,
        content: fn(Vec<Event>, bool) -> Content,
    ) -> Result<()> {
        let mut events = events.into_iter().peekable();
        while events.peek().is_some() {
            let (mut page, mut bytes) = (Vec::new(), 0);
            while let Some(event) = events.next_if(|_| bytes < PAGE_BYTES) {
                bytes += weight(&event);
                page.push(event);
            }
            self.store("pages", epoch, content(page, events.peek().is_none()), epoch.pages == 0).await?;
            epoch.pages += 1;
        }
        let state = &mut *self.state.lock();
        state.stored = state.taken;
        self.stored.notify_waiters();
        Ok(())
    }

    async fn store(&self, kind: &str, epoch: &Epoch, content: Content, replaces: bool) -> Result<()> {
        let subject = format!("askup.mirror.{}.{kind}", self.bus.keyring.own().key);
        let page = Page { epoch: epoch.id, number: epoch.pages, stamp: self.session.stamp(), content };
        let id = u128::from(page.epoch.0) << 64 | u128::from(page.number);
        self.bus.store(&subject, self.bus.seal(&subject, id, &page)?, replaces).await
    }
}
