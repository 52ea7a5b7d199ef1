//! Being able to publish is not enough.

use askup_client::{Mode, ModeChange, Response, Selector};
use async_nats::{Client, Message, Subscriber};
use futures_util::StreamExt;
use rustix::process::Signal;
use tokio::runtime::Runtime;

use crate::nats::{Nats, hub, team, trust};
use crate::support::{DEADLINE, World, eventually};
use crate::{listed, runtime, says};

/// A client of the test's own server that has no key, and records what others publish.
struct Recorder {
    client: Client,
    heard: Subscriber,
    runtime: Runtime,
}

impl Recorder {
    fn of(nats: &Nats, subject: &'static str) -> Self {
        let runtime = runtime();
        let client = runtime.block_on(async_nats::connect(nats.url())).unwrap();
        let heard = runtime.block_on(client.subscribe(subject)).unwrap();
        // The server has the subscription once it has replied to something later.
        drop(runtime.block_on(client.request("nobody", "".into())));
        Self { client, heard, runtime }
    }

    fn next(&mut self) -> Message {
        self.runtime.block_on(async { tokio::time::timeout(DEADLINE, self.heard.next()).await }).unwrap().unwrap()
    }

    fn publish(&self, like: &Message, payload: &[u8]) {
        self.runtime.block_on(self.client.publish(like.subject.clone(), payload.to_vec().into())).unwrap();
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.runtime.block_on(self.client.drain()).unwrap();
    }
}

#[test]
#[ignore = "needs nats-server"]
fn an_answer_from_a_key_that_is_unknown_revoked_or_only_a_hosts_is_refused() {
    let (nats, (laptop, hosts), stranger) = (Nats::single(), team(1), World::new());
    let (url, host) = (&nats.url(), &hosts[0]);
    let leader = host.serve(&["--nats", url]);
    let _ask = host.ask_shell("a", "make");
    listed(&laptop, url, 1);
    let unshown = stranger.run(&["pending", "--json", "--nats", url]).exits(0);
    assert!(unshown.stdout.is_empty() && unshown.stderr.contains("is not trusted here"), "{unshown:?}");

    let is_refused = |world: &World| {
        let refusal = world.run(&["approve", "--all", "--nats", url]).exits(1);
        assert!(refusal.stderr.contains("box0 does not trust this host's key"), "{refusal:?}");
        host.pending(1);
    };
    trust(&stranger, "host", "box0", host);
    is_refused(&stranger);
    says(&leader, "is not trusted as a person's");
    trust(host, "host", "stranger", &stranger);
    is_refused(&stranger);
    host.run(&["key", "revoke", "laptop"]).exits(0);
    is_refused(&laptop);
}

#[test]
#[ignore = "needs nats-server"]
fn an_unsigned_answer_is_refused_and_so_is_one_recorded_before_a_restart() {
    let (nats, (laptop, hosts), runtime) = (Nats::single(), team(1), runtime());
    let (url, host) = (&nats.url(), &hosts[0]);
    let leader = host.serve(&["--nats", url]);
    let ask = host.ask_shell("a", "make");
    let hub = runtime.block_on(hub(&laptop, url));
    eventually("the request", || runtime.block_on(hub.snapshot()).unwrap().pending.pop());

    // A real answer that never arrives.
    let mut recorder = Recorder::of(&nats, "askup.call.>");
    leader.signal(Signal::STOP);
    runtime.spawn(async move { hub.answer(Selector::All, Response::allow()).await });
    let answer = recorder.next();
    drop((runtime, leader));

    let leader = host.serve(&["--nats", url]);
    let is_refused = |payload: &[u8], why: &str| {
        eventually(why, || {
            recorder.publish(&answer, payload);
            leader.stderr().contains(why).then_some(())
        });
        host.pending(1);
    };
    is_refused(&[&[0; 64], &answer.payload[64..]].concat(), "it has no valid signature");
    is_refused(&answer.payload, "it is from laptop, but stale");
    laptop.run(&["deny", "--all", "--nats", url]).exits(0);
    ask.finish().exits(1);
}

#[test]
#[ignore = "needs nats-server"]
fn a_repeated_answer_or_order_is_refused() {
    let (nats, (laptop, hosts), runtime) = (Nats::single(), team(1), runtime());
    let (url, host) = (&nats.url(), &hosts[0]);
    let leader = host.serve(&["--nats", url]);
    let _ask = host.ask_shell("a", "make");
    let hub = runtime.block_on(hub(&laptop, url));
    eventually("the request", || runtime.block_on(hub.snapshot()).unwrap().pending.pop());
    let mut recorder = Recorder::of(&nats, "askup.call.>");

    // An answer decides nothing twice in any case, but a change of mode would show if it were carried out again.
    runtime.block_on(hub.mode("a", Some(ModeChange::To(Mode::AcceptEdits)))).unwrap();
    let order = recorder.next();
    host.run(&["mode", "a", "default"]).exits(0);
    recorder.publish(&order, &order.payload);
    says(&leader, "it repeats one that laptop has sent before");
    assert_eq!(runtime.block_on(hub.mode("a", None)).unwrap().mode, Mode::Default);

    let mut calls = Recorder::of(&nats, "askup.call.>");
    let mut replies = Recorder::of(&nats, "askup.reply.>");
    assert_eq!(runtime.block_on(hub.answer(Selector::All, Response::allow())).unwrap().won.len(), 1);
    let (answer, outcome, _again) = (calls.next(), replies.next(), host.ask_shell("a", "make"));
    host.pending(1);
    calls.publish(&answer, &answer.payload);
    assert_eq!(replies.next().payload, outcome.payload, "the leader was asked again");
    host.pending(1);
}

#[test]
#[ignore = "needs nats-server"]
fn a_task_runs_neither_from_an_old_offer_nor_on_a_host_that_is_not_trusted() {
    let (nats, (laptop, hosts), stranger) = (Nats::single(), team(1), World::new());
    let (url, host) = (&nats.url(), &hosts[0]);
    laptop.write("swarm.toml", "[[agent]]\nname = 'a'\ncommand = 'echo once >> ran'");
    trust(&stranger, "person", "laptop", &laptop);
    let mut recorder = Recorder::of(&nats, "askup.task.>");
    let _leaders = [stranger.serve(&[]), host.serve(&[])];
    let unwanted = stranger.start(&["join", "--nats", url]).ready();
    let run = laptop.start(&["run", "swarm.toml", "--nats", url]);
    says(&unwanted, "laptop does not trust this host's key");
    says(&run, "is not trusted as a host's");
    drop(unwanted);

    let join = host.start(&["join", "--nats", url]).ready();
    run.finish().exits(0);
    let offer = recorder.next();
    recorder.publish(&offer, &offer.payload);
    recorder.publish(&offer, &offer.payload[1..]);
    says(&join, "refused a task: it has no valid signature");
    assert_eq!(std::fs::read_to_string(host.project().join("ran")).unwrap(), "once\n");
    assert!(!stranger.project().join("ran").exists());
}
