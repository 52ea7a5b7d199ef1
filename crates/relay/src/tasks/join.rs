//! A host's side of the work queue: pulls offers while it has free slots, and claims them.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use askup_protocol::frame;
use askup_protocol::record::LeaderOptions;
use askup_swarm::{Halt, Host, Leader};
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{AckKind, Message};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::{ANY, Claim, LOST_AFTER, OFFER_AGAIN, Offer, Order, Word, checked_label, queue_subject, run_subject, work};
use crate::bus::{Bus, PAUSE};
use crate::call::Line;
use crate::error::{Error, Result, nats};
use crate::keys::random_id;
use crate::seal::Opener;
use crate::{Config, Notices, Peer, Role};

/// How long one pull waits at the server.
const PULL: Duration = Duration::from_secs(4);
const ACTION: &str = "pull from the work queue";

/// What a host takes, and how it runs it.
pub struct Terms {
    /// How many tasks at once. A task is an agent that has no parent, with all below it.
    pub slots: NonZeroUsize,
    /// It takes the tasks that have one of these, or none.
    pub labels: Vec<String>,
    /// What stands here for the root of a swarm's project, as an absolute path.
    pub dir: PathBuf,
    /// Added to each run, besides the host's settings and its leader's flags.
    pub policy: LeaderOptions,
}

pub(super) struct Joined {
    pub bus: Bus,
    pub leader: Leader,
    pub terms: Terms,
    pub notices: Notices,
    /// Set when the host is leaving.
    pub halt: watch::Receiver<Option<Halt>>,
    slots: Arc<Semaphore>,
    working: TaskTracker,
}

/// Takes tasks from the people that this host trusts, and keeps a leader alive for them. `ready` is called once it
/// is connected. When `halt` is set, it ends its tasks, hands them back and returns.
pub async fn join(
    config: &Config,
    host: &Host,
    terms: Terms,
    mut halt: watch::Receiver<Option<Halt>>,
    notices: Notices,
    ready: impl FnOnce(),
) -> Result<()> {
    let labels = terms.labels.iter().map(String::as_str).chain([ANY]).map(checked_label);
    let labels: BTreeSet<String> = labels.collect::<Result<_>>()?;
    let bus = tokio::select! {
        bus = Bus::connect_in_time(config, &notices) => bus,
        _ = halt.changed() => return Ok(()),
    };
    let (leader, slots) = (host.leader().await?, Semaphore::new(terms.slots.get().min(Semaphore::MAX_PERMITS)).into());
    let joined =
        Arc::new(Joined { bus, leader, terms, notices, halt: halt.clone(), slots, working: TaskTracker::new() });
    if joined.bus.keyring.all(Role::Person).len() == 1 {
        joined.notices.say("no other host may send tasks here until `askup key trust --as person` names it".into());
    }
    ready();
    let pull = async {
        let mut pullers = HashMap::new();
        loop {
            let people = joined.bus.keyring.all(Role::Person);
            pullers.retain(|key, _| people.iter().any(|person| person.key == *key));
            for person in people {
                let puller = |label: &String| {
                    AbortOnDropHandle::new(tokio::spawn(Arc::clone(&joined).pull(person.clone(), label.clone())))
                };
                pullers.entry(person.key).or_insert_with(|| labels.iter().map(puller).collect::<Vec<_>>());
            }
            sleep(4 * PAUSE).await;
        }
    };
    tokio::select! {
        never = pull => never,
        never = joined.leader.keep_alive(|text| joined.notices.say(text)) => never,
        _ = halt.changed() => {}
    }
    joined.working.close();
    joined.working.wait().await;
    Ok(())
}

impl Joined {
    async fn pull(self: Arc<Self>, person: Peer, label: String) {
        loop {
            if let Err(error) = self.pull_until_idle(&person, &label).await {
                self.notices.say(format!("{error}; trying again"));
                sleep(if matches!(error, Error::Untrusted(..)) { OFFER_AGAIN } else { 2 * PAUSE }).await;
            }
        }
    }

    /// Returns when a pull brings nothing, which is also how a queue that has been lost looks.
    async fn pull_until_idle(self: &Arc<Self>, person: &Peer, label: &str) -> Result<()> {
        let (name, filter_subject) = (format!("{}_{label}", person.key), queue_subject(person.key, label));
        let queue = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject,
            ack_wait: OFFER_AGAIN,
            max_waiting: 1 << 16,
            inactive_threshold: Duration::from_hours(1),
            ..pull::Config::default()
        };
        let stream = self.bus.stream(super::stream()).await?;
        let queue: PullConsumer = stream.get_or_create_consumer(&name, queue).await.map_err(nats(ACTION))?;
        let mut opener = Opener::default();
        loop {
            // A slot is not held while waiting, or an empty queue could keep it from a full one.
            drop(self.slots.acquire().await);
            let mut batch = queue.batch().max_messages(1).expires(PULL).messages().await.map_err(nats(ACTION))?;
            let Ok(Some(message)) = timeout(PULL + PAUSE, batch.next()).await else { return Ok(()) };
            let message = message.map_err(nats(ACTION))?;
            let taken = match Arc::clone(&self.slots).try_acquire_owned() {
                Ok(slot) => self.consider(&mut opener, person, &message, slot).await.map(|()| AckKind::Ack),
                Err(_) => Ok(AckKind::Nak(None)),
            };
            message.ack_with(*taken.as_ref().unwrap_or(&AckKind::Nak(None))).await.map_err(nats(ACTION))?;
            taken?;
        }
    }

    /// An error leaves the offer to other hosts.
    async fn consider(
        self: &Arc<Self>,
        opener: &mut Opener,
        person: &Peer,
        message: &Message,
        slot: OwnedSemaphorePermit,
    ) -> Result<()> {
        let offer = match opener.open(&self.bus.keyring, Role::Person, &message.subject, &message.payload) {
            Ok(opened) => opened.filter(|opened| opened.from.key == person.key),
            Err(rejection) => {
                self.notices.say(format!("refused a task: {rejection}"));
                None
            }
        };
        let Some(Offer { run, family, stamp }) = offer.and_then(|offer| frame::decode(&offer.body).ok()) else {
            return Ok(());
        };
        let line = Line::new(self.bus.clone(), person.clone(), Role::Person, run_subject(person.key, run));
        line.use_stamp(stamp);
        let (claim, began, mut may_be_granted) = (Claim { family, id: random_id()? }, Instant::now(), false);
        loop {
            match line.call(&Word::Claim(claim), OFFER_AGAIN).await {
                Ok(Order::Take(assignment)) => {
                    break drop(self.working.spawn(work::carry_out(Arc::clone(self), line, claim, *assignment, slot)));
                }
                // A grant that is not followed up would make the task count as lost.
                Err(Error::NoReply(_)) if began.elapsed() < LOST_AFTER => may_be_granted = true,
                Err(Error::Unreachable(_)) if may_be_granted && began.elapsed() < LOST_AFTER => sleep(PAUSE).await,
                Ok(_) | Err(Error::Unreachable(_)) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
