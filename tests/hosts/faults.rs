//! Everything that can fail does, one after another, under load.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use askup_client::{Approver, Ask, Behavior, Pending, Response, Selector, Ticket, Worker};
use tokio::time::sleep;

use crate::nats::{Nats, hub, team, url_of};
use crate::proxy::Proxy;
use crate::support::eventually;
use crate::{listed, runtime, text};

const PACE: Duration = Duration::from_millis(40);
/// The person on the laptop allows all of these. The one at each host races to deny the first.
const LANES: [&str; 3] = ["raced", "remote", "remote"];

/// What one host's workers and approvers have been told.
#[derive(Default)]
struct Ledger {
    decisions: Mutex<BTreeMap<String, Behavior>>,
    wins: Mutex<Vec<(u64, Behavior)>>,
    /// Decisions in each lane.
    counts: [AtomicUsize; LANES.len()],
}

async fn ask(worker: Worker, lane: usize, ledger: Arc<Ledger>, is_over: Arc<AtomicBool>) {
    for number in (0..).take_while(|_| !is_over.load(Relaxed)) {
        let id = format!("{}-{lane}-{number}", LANES[lane]);
        let decision = worker.ask(Ask::from(worker.shell(&format!("make {id}"))).id(&id)).await.unwrap();
        ledger.decisions.lock().unwrap().insert(id, decision.behavior);
        ledger.counts[lane].fetch_add(1, Relaxed);
        sleep(PACE).await;
    }
}

async fn answer(approver: Approver, which: impl Fn(&Pending) -> bool, behavior: Behavior, ledger: Arc<Ledger>) {
    loop {
        sleep(PACE).await;
        let pending = approver.snapshot().await.unwrap().pending;
        let shown = pending.iter().filter(|request| which(request)).map(|request| (request.ticket, request.digest));
        if let Ok(outcome) = approver.answer(Selector::Shown(shown.collect()), Response::new(behavior)).await {
            ledger.wins.lock().unwrap().extend(outcome.won.iter().map(|ticket| (ticket.number, behavior)));
        }
    }
}

#[test]
#[ignore = "needs nats-server"]
fn no_request_is_lost_decided_twice_or_left_listed() {
    let (mut nats, (laptop, hosts), runtime) = (Nats::start(3, ""), team(3), runtime());
    let (url, proxy, is_over) = (&nats.url(), Proxy::to(&nats.ports), Arc::<AtomicBool>::default());
    let serve = |index: usize| hosts[index].serve(&["--nats", if index == 2 { &proxy.url } else { url }]);
    let mut leaders = [0, 1, 2].map(|index| Some(serve(index)));
    let (hub, ledgers, mut workers) = (runtime.block_on(hub(&laptop, url)), <[Arc<Ledger>; 3]>::default(), Vec::new());
    for (index, (host, ledger)) in hosts.iter().zip(&ledgers).enumerate() {
        let (worker, name) = (runtime.block_on(host.client().connect()).unwrap(), format!("box{index}"));
        let lane = |lane| runtime.spawn(ask(worker.clone(), lane, Arc::clone(ledger), Arc::clone(&is_over)));
        workers.extend((0..LANES.len()).map(lane));
        let local = runtime.block_on(host.client().connect_approver()).unwrap();
        runtime.spawn(answer(local, |request| request.id.starts_with("raced"), Behavior::Deny, Arc::clone(ledger)));
        let is_there = move |request: &Pending| request.host.as_ref() == Some(&name) && request.agent != "bystander";
        runtime.spawn(answer(hub.clone(), is_there, Behavior::Allow, Arc::clone(ledger)));
    }
    let goes_on = |what: &str, lanes: std::ops::Range<usize>| {
        let counts =
            || ledgers.iter().flat_map(|ledger| &ledger.counts[lanes.clone()]).map(|count| count.load(Relaxed));
        let (before, began): (Vec<_>, _) = (counts().collect(), Instant::now());
        eventually(what, || counts().zip(&before).all(|(now, before)| now >= before + 10).then_some(()));
        println!("{what}: {:.1?}", began.elapsed());
    };
    let (local, all) = (|what| goes_on(what, 0..1), |what| goes_on(what, 0..LANES.len()));
    let lists_bystander = |is_listed: bool| {
        let pending = || runtime.block_on(hub.snapshot()).unwrap().pending;
        eventually("the listing", || {
            (pending().iter().any(|request| request.agent == "bystander") == is_listed).then_some(())
        });
    };
    all("answers from the start");

    let stream_leader = runtime.block_on(async {
        let jetstream = async_nats::jetstream::new(async_nats::connect(url_of(&nats.ports[..1])).await.unwrap());
        let info = jetstream.get_stream("ASKUP_MIRROR").await.unwrap().cached_info().clone();
        assert_eq!(info.config.num_replicas, 3);
        info.cluster.unwrap().leader.unwrap()
    });
    nats.kill(stream_leader[1..].parse().unwrap());
    local("local answers without a node");
    all("all answers without a node");

    let bystander = hosts[0].ask_shell("bystander", "make");
    lists_bystander(true);
    (0..3).for_each(|node| nats.kill(node));
    hosts[0].run(&["approve", "--agent", "bystander"]).exits(0);
    bystander.finish().exits(0);
    local("local answers without the cluster");
    nats.revive();
    all("all answers after the cluster is back");
    lists_bystander(false);

    leaders[1] = None;
    leaders[1] = Some(serve(1));
    all("all answers after a leader was killed");

    let bystander = hosts[2].ask_shell("bystander", "make");
    lists_bystander(true);
    proxy.cut(true);
    hosts[2].run(&["deny", "--agent", "bystander"]).exits(0);
    bystander.finish().exits(1);
    local("local answers on a host that is cut off");
    lists_bystander(false);
    assert!(laptop.run(&["pending", "--nats", url]).exits(0).stderr.contains("box2 has gone silent"));
    proxy.cut(false);
    all("all answers after the host has rejoined");

    is_over.store(true, Relaxed);
    eventually("every request to be decided", || workers.iter().all(|worker| worker.is_finished()).then_some(()));
    workers.into_iter().for_each(|worker| runtime.block_on(worker).unwrap());
    eventually("an empty inbox", || runtime.block_on(hub.snapshot()).unwrap().pending.is_empty().then_some(()));
    listed(&laptop, url, 0);
    for (host, ledger) in hosts.iter().zip(&ledgers) {
        let log = host.run(&["log", "--json"]).exits(0).json();
        let log = || log.iter().filter(|line| line["agent"] != "bystander");
        let behavior = |line: &serde_json::Value| serde_json::from_value::<Behavior>(line["behavior"].clone()).unwrap();
        let (told, wins) = (ledger.decisions.lock().unwrap(), ledger.wins.lock().unwrap());
        assert_eq!(log().count(), told.len());
        assert_eq!(log().map(|line| (text(line, "id").to_owned(), behavior(line))).collect::<BTreeMap<_, _>>(), *told);
        let logged: HashSet<_> =
            log().map(|line| (text(line, "ticket").parse::<Ticket>().unwrap().number, behavior(line))).collect();
        assert!(wins.iter().all(|win| logged.contains(win)));
        assert_eq!(wins.iter().collect::<HashSet<_>>().len(), wins.len(), "two answers won one request");
        println!("{} requests, {} wins reported", told.len(), wins.len());
    }
}
