//! Turns each host's pages back into its listing, and notices when it falls silent.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use askup_protocol::{Event, Snapshot, Timestamp, frame};
use async_nats::Message;

use super::{Hub, Tagging};
use crate::mirror::{BEAT, Content, Page};
use crate::seal::{Opened, Opener, Rejection};
use crate::{Peer, PublicKey, Role};

/// After this long, a host's requests may have been settled unseen, and are no longer listed.
const SILENCE: Duration = Duration::from_secs(10);
const MOST_STRANGERS: usize = 100;

#[derive(Default)]
pub(super) struct Feeds {
    opener: Opener,
    hosts: BTreeMap<PublicKey, Feed>,
    /// When each host that is not trusted was last heard.
    strangers: HashMap<PublicKey, Instant>,
}

struct Feed {
    host: Peer,
    epoch: Timestamp,
    next: u64,
    /// The snapshot, until its last page has come.
    unfinished: Option<Snapshot>,
    /// When the listing was last known to be right.
    heard: Option<Instant>,
}

impl Feeds {
    /// Takes a message from the stream. Names its host if that must start a new epoch for this reader to follow it.
    pub fn receive(&mut self, hub: &Hub, message: &Message, age: Duration) -> Option<PublicKey> {
        let (keyring, at) = (&hub.bus.keyring, Instant::now().checked_sub(age));
        let Opened { from, body, .. } = match self.opener.open(keyring, Role::Host, &message.subject, &message.payload)
        {
            Err(Rejection::Untrusted { key, .. }) if self.strangers.len() < MOST_STRANGERS => {
                self.strangers.insert(key, at?);
                return None;
            }
            opened => opened.ok()?.filter(|opened| opened.from.key != keyring.own().key)?,
        };
        let page: Page = frame::decode(&body).ok()?;
        self.strangers.remove(&from.key);
        let new = || Feed { host: from.clone(), epoch: Timestamp(0), next: 0, unfinished: None, heard: None };
        let is_in_step = self.hosts.entry(from.key).or_insert_with(new).receive(hub, page, at);
        (!is_in_step).then_some(from.key)
    }

    /// No live host is half-way through a snapshot.
    pub fn are_whole(&self) -> bool {
        !self.opener.is_receiving(BEAT) && !self.hosts.values().any(|feed| feed.unfinished.is_some() && feed.is_live())
    }

    /// Hides the hosts that are silent or no longer trusted, and says so.
    pub fn sweep(&mut self, hub: &Hub) {
        let (mut board, mut absences) = (hub.board.lock(), Vec::new());
        self.hosts.retain(|key, feed| {
            let is_trusted = hub.bus.keyring.find(Role::Host, *key).is_some();
            if !(is_trusted && feed.is_live()) && board.hide(key.tag()) && is_trusted {
                absences.push(format!("{} has gone silent, so its requests are not shown", feed.host.name));
            }
            is_trusted
        });
        self.strangers.retain(|_, heard| heard.elapsed() < SILENCE);
        absences.extend(self.strangers.keys().min().map(|key| {
            let others = Some(self.strangers.len() - 1).filter(|others| *others > 0);
            format!(
                "the host whose key starts with {key:.8}{} is not trusted here, and is not shown; see `askup key --help`",
                others.map(|others| format!(", like {others} more,")).unwrap_or_default()
            )
        }));
        board.set_absences(absences);
    }
}

impl Feed {
    fn is_live(&self) -> bool {
        self.heard.is_some_and(|heard| heard.elapsed() < SILENCE)
    }

    /// False if pages before this one are missing.
    fn receive(&mut self, hub: &Hub, Page { epoch, number, stamp, content }: Page, at: Option<Instant>) -> bool {
        // A host whose clock was put back is followed again once its later epoch has fallen silent.
        if epoch > self.epoch || epoch < self.epoch && !self.is_live() {
            if number != 0 {
                return false;
            }
            (self.epoch, self.next, self.unfinished) = (epoch, 0, Some(Snapshot::default()));
        }
        if epoch != self.epoch || number != self.next {
            return epoch < self.epoch || number < self.next;
        }
        let (tag, mut board) = (self.host.key.tag(), hub.board.lock());
        let checked = |events: Vec<Event>| events.into_iter().filter_map(|event| Tagging::of(&self.host).event(event));
        self.next += u64::from(!matches!(content, Content::Beat));
        match content {
            Content::Beat => {}
            Content::Changes(events) => board.apply(tag, checked(events).collect()),
            Content::Snapshot { events, is_last } => {
                let snapshot = self.unfinished.get_or_insert_default();
                checked(events).for_each(|event| match event {
                    Event::Pending(request) => snapshot.pending.push(request),
                    Event::Agent(agent) => snapshot.agents.push(agent),
                    Event::Problems(problems) => snapshot.problems = problems,
                    _ => {}
                });
                board.apply(tag, self.unfinished.take_if(|_| is_last).map(Event::Snapshot).into_iter().collect());
            }
        }
        self.heard = self.heard.max(at);
        if self.is_live() && self.unfinished.is_none() {
            hub.line(&self.host).use_stamp(stamp);
            board.show(tag, &self.host.name);
        }
        true
    }
}
