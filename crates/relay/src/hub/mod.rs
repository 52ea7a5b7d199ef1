//! The answering side: all hosts behind one ordinary [`Approver`].

mod board;
mod feed;
mod route;
mod server;
mod tagging;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use askup_client::{Approver, Watch};
use askup_protocol::{Event, Timestamp};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::board::Board;
use self::feed::Feeds;
pub(crate) use self::tagging::Tagging;
use crate::bus::{Bus, ELECTION, PAUSE};
use crate::call::Line;
use crate::error::{Error, Result, nats};
use crate::tail::Tail;
use crate::{Config, Peer, PublicKey, Role, mirror, relay};

/// The tag of this host, whose leader is reached directly, so that it can be answered whatever becomes of NATS.
const LOCAL: u32 = 0;

struct Hub {
    bus: Bus,
    began: Timestamp,
    board: Mutex<Board>,
    local: OnceCell<Approver>,
    lines: Mutex<HashMap<PublicKey, Arc<Line>>>,
}

/// An approver for this host's leader, if it has one, and for all hosts that it trusts. It returns once it knows what
/// they have pending, and from then on outlasts any outage.
///
/// Tickets and ids of other hosts carry their tags. An answer is one transaction on each host that it touches. The hub
/// has no socket, so no other process can answer through it.
pub async fn hub(config: &Config) -> Result<Approver> {
    let client = Approver::builder().state_dir(config.state_dir.clone()).dir("/");
    let local = match client.clone().connect_approver().await {
        Err(askup_client::Error::NoLeader(_)) => None,
        Ok(local) if local.status().await?.caller.is_some() => return Err(Error::InsideAgent),
        local => Some(local?),
    };
    let hub = Arc::new(Hub {
        bus: Bus::connect(config).await?,
        began: Timestamp::now(),
        board: Mutex::default(),
        local: OnceCell::new_with(local),
        lines: Mutex::default(),
    });
    let mut watch = hub.local.get().map(Approver::watch);
    if let Some(watch) = &mut watch {
        hub.note_local(vec![watch.next().await?]);
    }
    let (mut tasks, (ready, mut is_ready)) = (JoinSet::new(), watch::channel(false));
    tasks.spawn(Arc::clone(&hub).follow_local(client.clone(), watch));
    tasks.spawn(Arc::clone(&hub).follow_hosts(ready));
    if timeout(ELECTION, is_ready.wait_for(|is_ready| *is_ready)).await.is_err() {
        let trouble = hub.board.lock().trouble.clone();
        return Err(trouble.map_or_else(|| nats("read from JetStream")("it takes too long"), Error::Invalid));
    }
    Ok(client.connect_approver_to(Arc::new(server::Server { hub, _tasks: tasks })).await?)
}

impl Hub {
    async fn follow_local(self: Arc<Self>, client: askup_client::Builder, watch: Option<Watch>) {
        let connect = || client.patience(Duration::MAX).connect_approver();
        let Ok(local) = self.local.get_or_try_init(connect).await else { return };
        let mut watch = watch.unwrap_or_else(|| local.watch());
        while let Ok(events) = watch.next_batch().await {
            self.note_local(events);
        }
    }

    fn note_local(&self, events: Vec<Event>) {
        let mut board = self.board.lock();
        board.apply(LOCAL, events);
        board.show(LOCAL, "this host");
    }

    async fn follow_hosts(self: Arc<Self>, ready: watch::Sender<bool>) {
        let feeds = Mutex::new(Feeds::default());
        let read = async {
            loop {
                let Err(error) = self.read(&feeds, &ready).await;
                self.board.lock().set_trouble(Some(error.to_string()));
                sleep(PAUSE).await;
            }
        };
        let sweep = async {
            loop {
                sleep(4 * PAUSE).await;
                feeds.lock().sweep(&self);
            }
        };
        tokio::select! {
            never = read => never,
            never = sweep => never,
        }
    }

    async fn read(&self, feeds: &Mutex<Feeds>, ready: &watch::Sender<bool>) -> Result<!> {
        let mut tail = Tail::open(&self.bus, mirror::stream()).await?;
        self.board.lock().set_trouble(None);
        loop {
            if tail.is_caught_up && !*ready.borrow() && feeds.lock().are_whole() {
                feeds.lock().sweep(self);
                ready.send_replace(true);
            }
            let was_caught_up = tail.is_caught_up;
            let Some((message, age)) = tail.next().await? else { continue };
            let out_of_step = feeds.lock().receive(self, &message, age);
            // What is stored may start with a beat of an epoch that has since been replaced.
            if let Some(host) = out_of_step.filter(|_| was_caught_up) {
                self.bus.send(&mirror::resend_subject(host), &[bytes::Bytes::new()], None).await?;
            }
        }
    }

    fn line(&self, host: &Peer) -> Arc<Line> {
        let new = || Line::new(self.bus.clone(), host.clone(), Role::Host, relay::call_subject(host.key)).into();
        Arc::clone(self.lines.lock().entry(host.key).or_insert_with(new))
    }
}
