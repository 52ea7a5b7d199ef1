//! Signed calls from one host to another, each carried out once at most.
//!
//! A call quotes a [`Stamp`] that the callee issued lately, and the callee remembers the ids of the calls that it took
//! for as long as their stamps are good. So a recorded call is a repeat at first and stale afterwards, and stale too
//! once the callee has restarted. No two clocks are ever compared.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use askup_protocol::frame;
use async_nats::{Message, StatusCode};
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::bus::Bus;
use crate::error::{Error, Result, nats};
use crate::keys::random_id;
use crate::seal::{Opened, Opener, Rejection};
use crate::{Notices, Peer, PublicKey, Role};

/// How long a stamp is good for.
const FRESH: Duration = Duration::from_secs(60);
/// How long a caller waits in silence, for each megabyte begun, before it sends the same call again.
const RESEND: Duration = Duration::from_secs(2);
const QUEUED_CALLS: usize = 1024;

/// A moment in the life of one callee.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Stamp {
    session: u128,
    uptime: Duration,
}

/// The source of a callee's stamps.
#[derive(Clone, Copy)]
pub(crate) struct Session {
    id: u128,
    began: Instant,
}

impl Session {
    pub fn new() -> Result<Self> {
        Ok(Self { id: random_id()?, began: Instant::now() })
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { session: self.id, uptime: self.began.elapsed() }
    }

    fn is_fresh(&self, stamp: Stamp) -> bool {
        stamp.session == self.id && self.began.elapsed().checked_sub(stamp.uptime).is_some_and(|age| age < FRESH)
    }
}

#[derive(Serialize, Deserialize)]
enum Verdict<R> {
    Done(R),
    Stale,
    Untrusted,
}

/// The subject is signed, so a reply fits only the call that it was made for.
fn reply_subject(caller: PublicKey, id: u128) -> String {
    format!("askup.reply.{caller}.{id:x}")
}

/// The calling end.
pub(crate) struct Line {
    bus: Bus,
    pub callee: Peer,
    /// What the callee is to this host.
    role: Role,
    subject: String,
    stamp: Mutex<Option<Stamp>>,
}

impl Line {
    pub fn new(bus: Bus, callee: Peer, role: Role, subject: String) -> Self {
        Self { bus, callee, role, subject, stamp: Mutex::default() }
    }

    /// Saves the round trip that would otherwise fetch one.
    pub fn use_stamp(&self, stamp: Stamp) {
        *self.stamp.lock() = Some(stamp);
    }

    /// Of the errors, only [`Error::NoReply`] leaves it open whether the call was carried out.
    pub async fn call<R: DeserializeOwned>(&self, body: &impl Serialize, patience: Duration) -> Result<R> {
        let name = || self.callee.name.clone();
        let attempts = async {
            loop {
                match self.attempt(body).await? {
                    (Verdict::Done(reply), _) => return Ok(reply),
                    // The first sending may have reached the callee before it restarted.
                    (Verdict::Stale, 2..) => return Err(Error::NoReply(name())),
                    (Verdict::Stale, _) => {}
                    (Verdict::Untrusted, _) if self.role == Role::Host => {
                        return Err(Error::Untrusted(name(), Role::Person));
                    }
                    (Verdict::Untrusted, _) => return Err(Error::Untrusted(name(), Role::Host)),
                }
            }
        };
        timeout(patience, attempts).await.unwrap_or_else(|_| Err(Error::NoReply(name())))
    }

    /// Sends one call until it has a reply. Gives that, and how many sendings may have arrived.
    async fn attempt<R: DeserializeOwned>(&self, body: &impl Serialize) -> Result<(Verdict<R>, u32)> {
        let (bus, id, stamp) = (&self.bus, random_id()?, *self.stamp.lock());
        bus.check()?;
        let (parts, inbox) = (bus.seal(&self.subject, id, &(stamp, body))?, reply_subject(bus.keyring.own().key, id));
        let silence = RESEND * (1 + (parts.iter().map(Bytes::len).sum::<usize>() >> 20) as u32);
        let mut replies = bus.client.subscribe(inbox.clone()).await.map_err(nats("subscribe"))?;
        let (mut opener, mut sent) = (Opener::default(), 0);
        loop {
            match bus.send(&self.subject, &parts, Some(&inbox)).await {
                Ok(()) => sent += 1,
                Err(error) if sent == 0 => return Err(error),
                Err(_) => {}
            }
            while let Ok(message) = timeout(silence, replies.next()).await {
                let message = message.ok_or_else(|| Error::NoReply(self.callee.name.clone()))?;
                if message.status == Some(StatusCode::NO_RESPONDERS) && sent == 1 {
                    return Err(Error::Unreachable(self.callee.name.clone()));
                }
                if let Ok(Some(reply)) = opener.open(&bus.keyring, self.role, &inbox, &message.payload)
                    && reply.from.key == self.callee.key
                {
                    let (stamp, verdict) = frame::decode(&reply.body)?;
                    self.use_stamp(stamp);
                    return Ok((verdict, sent));
                }
            }
        }
    }
}

/// A call that is signed by a trusted key, fresh, and not a repeat.
pub(crate) struct Incoming<Q> {
    pub from: Peer,
    pub body: Q,
    pub responder: Responder,
}

#[derive(Clone)]
pub(crate) struct Responder {
    bus: Bus,
    session: Session,
    subject: String,
    id: u128,
    sent: Arc<OnceLock<Vec<Bytes>>>,
}

impl Responder {
    pub async fn reply(self, reply: impl Serialize) {
        self.send(Verdict::Done(reply)).await;
    }

    /// A caller that gets no reply sends its call again.
    async fn send(self, verdict: Verdict<impl Serialize>) {
        let Ok(parts) = self.bus.seal(&self.subject, self.id, &(self.session.stamp(), verdict)) else { return };
        drop(self.bus.send(&self.subject, self.sent.get_or_init(|| parts), None).await);
    }
}

/// The called end.
pub(crate) struct Service<Q> {
    calls: mpsc::Receiver<Incoming<Q>>,
    _gate: AbortOnDropHandle<()>,
}

impl<Q: DeserializeOwned + Send + 'static> Service<Q> {
    /// Takes calls from keys that are trusted in `role`, and tells `notices` of the others.
    pub async fn start(bus: Bus, session: Session, subject: String, role: Role, notices: Notices) -> Result<Self> {
        let mut messages = bus.client.subscribe(subject).await.map_err(nats("subscribe"))?;
        let mut gate =
            Gate { bus, session, role, opener: Opener::default(), taken: HashMap::new(), order: VecDeque::new() };
        let (sender, calls) = mpsc::channel(QUEUED_CALLS);
        let gate = tokio::spawn(async move {
            while let Some(message) = messages.next().await {
                match gate.admit(&message).await {
                    Ok(Some(call)) => drop(sender.send(call).await),
                    Ok(None) => {}
                    Err(why) => notices.say(format!("refused a message over NATS: {why}")),
                }
            }
        });
        Ok(Self { calls, _gate: AbortOnDropHandle::new(gate) })
    }

    /// It is safe to use in `select!`.
    pub async fn next(&mut self) -> Option<Incoming<Q>> {
        self.calls.recv().await
    }
}

struct Gate {
    bus: Bus,
    session: Session,
    role: Role,
    opener: Opener,
    /// The calls whose stamps may still be good, each with its reply once that is known.
    taken: HashMap<(PublicKey, u128), Arc<OnceLock<Vec<Bytes>>>>,
    order: VecDeque<(Instant, (PublicKey, u128))>,
}

impl Gate {
    async fn admit<Q: DeserializeOwned>(&mut self, message: &Message) -> Result<Option<Incoming<Q>>, String> {
        let Opened { from, id, body } =
            match self.opener.open(&self.bus.keyring, self.role, &message.subject, &message.payload) {
                Ok(Some(opened)) => opened,
                Ok(None) => return Ok(None),
                Err(rejection) => {
                    if let Rejection::Untrusted { key, id, .. } = rejection {
                        self.responder(key, id).send(Verdict::<()>::Untrusted).await;
                    }
                    return Err(rejection.to_string());
                }
            };
        while let Some((_, old)) = self.order.pop_front_if(|(at, _)| at.elapsed() > FRESH) {
            self.taken.remove(&old);
        }
        let responder = self.responder(from.key, id);
        if let Some(first) = self.taken.get(&(from.key, id)) {
            // Its caller may have missed the reply.
            drop(self.bus.send(&responder.subject, first.get().map_or(&[], Vec::as_slice), None).await);
            return Err(format!("it repeats one that {} has sent before", from.name));
        }
        let (stamp, body): (Option<Stamp>, Q) = frame::decode(&body).map_err(|error| error.to_string())?;
        if !stamp.is_some_and(|stamp| self.session.is_fresh(stamp)) {
            responder.send(Verdict::<()>::Stale).await;
            return stamp.map_or(Ok(None), |_| Err(format!("it is from {}, but stale", from.name)));
        }
        self.taken.insert((from.key, id), Arc::clone(&responder.sent));
        self.order.push_back((Instant::now(), (from.key, id)));
        Ok(Some(Incoming { from, body, responder }))
    }

    fn responder(&self, caller: PublicKey, id: u128) -> Responder {
        let (bus, subject) = (self.bus.clone(), reply_subject(caller, id));
        Responder { bus, session: self.session, subject, id, sent: Arc::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_good_only_with_its_issuer_and_for_a_while() {
        let session = Session { began: Instant::now() - 2 * FRESH, ..Session::new().unwrap() };
        let now = session.stamp();
        assert!(session.is_fresh(now));
        assert!(!Session { id: session.id + 1, ..session }.is_fresh(now));
        assert!(!session.is_fresh(Stamp { uptime: now.uptime - FRESH, ..now }));
        assert!(!session.is_fresh(Stamp { uptime: now.uptime + 10 * FRESH, ..now }));
    }
}
