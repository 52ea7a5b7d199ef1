//! A host's side: mirrors its leader, and brings back what people on other hosts do.

use std::fs::{File, TryLockError};
use std::sync::Arc;
use std::time::Duration;

use askup_client::{Approver, Worker};
use askup_protocol::{Answer, Code, Fault, Op, Reply, Selector};
use askup_swarm::Host;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::bus::{Bus, PAUSE};
use crate::call::{Incoming, Service, Session};
use crate::error::{Result, file};
use crate::mirror::Mirror;
use crate::{Config, Notices, Peer, PublicKey, Role};

/// How long a host may take over a call.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
/// How long an outcome is held back for the mirror to catch up with it.
const MIRROR_LAG: Duration = Duration::from_secs(1);
/// Characters of a front end's name, which with the key's must fit the leader's limit.
const FRONT_END_CHARACTERS: usize = 32;

pub(crate) fn call_subject(host: PublicKey) -> String {
    format!("askup.call.{host}")
}

/// Relays this host's leader for as long as it is polled, through any outage of NATS or of the leader.
///
/// A host has one relay at a time: any other waits, and takes over when the first ends.
pub async fn relay(config: Config, notices: Notices) -> Result<()> {
    let path = config.keyring.dir().join("relay.lock");
    let lock = File::create(&path).map_err(file("open", &path))?;
    while let Err(error) = lock.try_lock() {
        match error {
            TryLockError::WouldBlock => sleep(4 * PAUSE).await,
            TryLockError::Error(cause) => return Err(file("lock", &path)(cause)),
        }
    }
    let leader = Approver::builder().state_dir(config.state_dir.clone()).dir("/").patience(Duration::MAX);
    let leader = leader.connect_approver().await?;
    let (bus, session) = (Bus::connect_in_time(&config, &notices).await, Session::new()?);
    let subject = call_subject(bus.keyring.own().key);
    let mut service = Service::start(bus.clone(), session, subject, Role::Person, notices.clone()).await?;
    let mirror = Arc::new(Mirror::new(bus, session));
    let serve = async {
        let mut calls = JoinSet::new();
        while let Some(Incoming { from, body, responder }) = service.next().await {
            let (leader, mirror) = (leader.clone(), Arc::clone(&mirror));
            calls.spawn(async move {
                let reply = carry_out(&leader, &from, body).await;
                if let Ok(Reply::Outcome(outcome)) = &reply {
                    drop(timeout(MIRROR_LAG, mirror.until_unlisted(&outcome.won)).await);
                }
                responder.reply(reply).await;
            });
            while calls.try_join_next().is_some() {}
        }
    };
    tokio::select! {
        ended = mirror.run(leader.watch(), &notices) => ended,
        () = serve => Ok(()),
    }
}

async fn carry_out(leader: &Approver, from: &Peer, mut op: Op) -> Result<Reply, Fault> {
    match &mut op {
        Op::Answer(Answer { select: Selector::Shown(_), response }) => {
            let front_end = response.via.as_deref().unwrap_or("the relay");
            response.via = Some(format!("{front_end:.FRONT_END_CHARACTERS$} on {} (key {:.8})", from.name, from.key));
        }
        Op::Send { to, text, interrupt } => return send_follow_up(leader, to, text, *interrupt).await,
        Op::Open(_) | Op::Preview { .. } | Op::History | Op::Denials | Op::Overrule(_) => {}
        Op::Mode { .. } | Op::PreviewMode { .. } | Op::ApplyMode { .. } | Op::Stop { .. } => {}
        _ => return Err(Fault::new(Code::NotPermitted, "this cannot be done from another host")),
    }
    ask_leader(leader, op).await
}

/// Delivers a message, and resumes its recipient with this process's environment if it has ended.
async fn send_follow_up(leader: &Approver, to: &str, text: &str, interrupt: bool) -> Result<Reply, Fault> {
    let send = async {
        let host = Host::new(leader.state_dir().clone(), Host::of_this_program()?.program());
        let worker = Worker::builder().state_dir(host.state_dir().clone()).dir("/").connect().await?;
        askup_swarm::send_message(&host, &worker, to, text, interrupt).await
    };
    match timeout(PATIENCE, send).await {
        Ok(Ok(_)) => Ok(Reply::Done),
        Ok(Err(askup_swarm::Error::Client(askup_client::Error::Refused(fault)))) => Err(fault),
        Ok(Err(error)) => Err(Fault::new(Code::Invalid, error.to_string())),
        Err(_) => Err(Fault::new(Code::Unreachable, "the agent has not taken the message yet")),
    }
}

/// Gives up in the end, since an answer must not lie in wait for a leader that comes back much later.
pub(crate) async fn ask_leader(leader: &Approver, op: Op) -> Result<Reply, Fault> {
    match timeout(PATIENCE, leader.call(op)).await {
        Ok(Err(askup_client::Error::Refused(fault))) => Err(fault),
        Ok(reply) => reply.map_err(|error| Fault::new(Code::Unreachable, error.to_string())),
        Err(_) => Err(Fault::new(Code::Unreachable, "the leader did not reply")),
    }
}
