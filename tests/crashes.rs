//! SIGKILLs the real leader again and again under load, and then checks all that it had acknowledged against its log.
//!
//! `ASKUP_KILLS=1000` runs longer. The page cache outlives a kill, so power cuts are for the mailbox's own tests.

mod support;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use askup_client::{Approver, Ask, Behavior, Decision, Event, Response, Worker};
use serde_json::{Value, json};

use crate::support::{DEADLINE, World, eventually};

const SERVE: [&str; 7] =
    ["serve", "--allowed-tools", "Bash(allowed:*)", "--disallowed-tools", "Bash(denied:*)", "--grace", "3600"];
const WORKERS: usize = 4;
const REQUESTS_AT_ONCE: usize = 3;
const LAST_MESSAGE: &str = "last";

/// What the clients were told.
#[derive(Default)]
struct Told {
    /// The command and the decision, by request id.
    decisions: HashMap<String, (String, Decision)>,
    /// The request id, by ticket.
    shown: HashMap<String, String>,
    /// The answer that was said to have won, by ticket.
    won: HashMap<String, Behavior>,
}

#[derive(Default)]
struct Load {
    told: Mutex<Told>,
    is_over: AtomicBool,
}

impl Load {
    fn told(&self) -> MutexGuard<'_, Told> {
        self.told.lock().unwrap()
    }

    fn numbers(&self) -> impl Iterator<Item = usize> {
        (0..).take_while(|_| !self.is_over.load(Ordering::Relaxed))
    }

    async fn ask(self: Arc<Self>, worker: Worker, lane: String) {
        for number in self.numbers() {
            let id = format!("{lane}-{number}");
            let command = format!("{} {id}", ["allowed", "open", "denied", "open"][number % 4]);
            // The long ones fill segments, and call for updates of sled.
            let description = "word ".repeat(if number % 32 == 1 { 4000 } else { 1 });
            let call = worker.tool("Bash", json!({ "command": command, "description": description }));
            let decision = worker.ask(Ask::new(call).id(&id)).await.unwrap();
            self.told().decisions.insert(id, (command, decision));
        }
    }

    /// Races another approver for every request.
    async fn answer(self: Arc<Self>, approver: Approver, behavior: Behavior) {
        let mut watch = approver.watch();
        loop {
            let requests = watch.next_batch().await.unwrap().into_iter().flat_map(|event| match event {
                Event::Snapshot(snapshot) => snapshot.pending,
                Event::Pending(request) => vec![request],
                _ => Vec::new(),
            });
            let mut tickets = Vec::new();
            for request in requests {
                let earlier = self.told().shown.insert(request.ticket.to_string(), request.id.clone());
                assert!(earlier.is_none_or(|id| id == request.id), "{} was reused", request.ticket);
                tickets.push(request.ticket);
            }
            if !tickets.is_empty() {
                for ticket in approver.answer(tickets, Response::new(behavior)).await.unwrap().won {
                    assert_eq!(self.told().won.insert(ticket.to_string(), behavior), None, "{ticket} was won twice");
                }
            }
        }
    }

    async fn send(self: Arc<Self>, worker: Worker) -> Vec<String> {
        let mut sent = Vec::new();
        for text in self.numbers().map(|number| number.to_string()).chain([LAST_MESSAGE.into()]) {
            worker.send("person", &text).await.unwrap();
            sent.push(text);
        }
        sent
    }
}

async fn receive(worker: Worker) -> Vec<String> {
    let mut received = Vec::new();
    while received.last().is_none_or(|text| text != LAST_MESSAGE) {
        for message in worker.messages(true).await.unwrap() {
            worker.mark_read(&message).await.unwrap();
            received.push(message.text);
        }
    }
    received
}

fn sled_written_at(world: &World) -> Option<SystemTime> {
    let files = fs::read_dir(world.state().mailbox().join("sled")).ok()?;
    files.filter_map(|file| file.ok()?.metadata().ok()?.modified().ok()).max()
}

/// Gives how many of the leaders died before they were ready.
fn kill(world: &World, load: &Load, kills: usize) -> usize {
    let (mut random, mut start_up, mut unready) = (fastrand::Rng::with_seed(1), Duration::ZERO, 0);
    for round in 0..kills {
        let (mut leader, started) = (world.start(&SERVE), Instant::now());
        if round % 3 == 1 {
            thread::sleep(start_up.mul_f64(random.f64()));
        } else {
            leader = leader.ready();
            start_up = started.elapsed();
            let (goal, written_at) = (load.told().decisions.len() + random.usize(..40), sled_written_at(world));
            eventually("decisions", || (load.told().decisions.len() >= goal).then_some(()));
            while round % 30 == 5 && sled_written_at(world) == written_at {
                assert!(started.elapsed() < DEADLINE, "sled is never updated");
                thread::sleep(Duration::from_micros(500));
            }
            thread::sleep(Duration::from_micros(random.u64(..3000)));
        }
        assert_eq!(leader.child.try_wait().unwrap(), None, "a leader exited by itself");
        leader.child.kill().unwrap();
        let finished = leader.finish();
        assert!(!finished.stderr.contains("panicked"), "{}", finished.stderr);
        unready += usize::from(finished.stdout.is_empty());
    }
    unready
}

fn check_log(log: &[Value], told: &Told) {
    let text = |line: &Value, key| line[key].as_str().unwrap().to_owned();
    let tickets: HashMap<_, _> = log.iter().map(|line| (text(line, "ticket"), line)).collect();
    let ids: HashSet<_> = log.iter().map(|line| text(line, "id")).collect();
    assert_eq!([tickets.len(), ids.len(), told.decisions.len()], [log.len(); 3], "a request is missing or doubled");
    for line in log {
        let (command, decision) = &told.decisions[&text(line, "id")];
        let logged = json!([line["input"]["command"], line["behavior"], line["by"], line["reason"]]);
        assert_eq!(logged, json!([command, decision.behavior, decision.by, decision.reason]));
        let behavior = match command.split(' ').next() {
            Some("allowed") => Behavior::Allow,
            Some("denied") => Behavior::Deny,
            _ => told.won[&text(line, "ticket")],
        };
        assert_eq!(decision.behavior, behavior, "{line}");
    }
    told.shown.iter().for_each(|(ticket, id)| assert_eq!(tickets[ticket]["id"], *id));
}

#[test]
fn nothing_acknowledged_is_lost_or_changed_however_often_the_leader_is_killed() {
    let kills = std::env::var("ASKUP_KILLS").map_or(36, |kills| kills.parse().unwrap());
    let (world, load) = (World::new(), Arc::new(Load::default()));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let connect = |name: &str| runtime.block_on(world.client().name(name).connect()).unwrap();

    let first = world.start(&SERVE).ready();
    let approvers = [Behavior::Allow, Behavior::Deny].map(|behavior| {
        let approver = runtime.block_on(world.client().connect_approver()).unwrap();
        runtime.spawn(Arc::clone(&load).answer(approver, behavior))
    });
    let mut lanes = Vec::new();
    for name in (0..WORKERS).map(|number| format!("w{number}")) {
        let worker = connect(&name);
        let ask = |lane| runtime.spawn(Arc::clone(&load).ask(worker.clone(), format!("{name}-{lane}")));
        lanes.extend((0..REQUESTS_AT_ONCE).map(ask));
    }
    let (sender, receiver) =
        (runtime.spawn(Arc::clone(&load).send(connect("sender"))), runtime.spawn(receive(connect(""))));
    drop(first);

    let unready = kill(&world, &load, kills);
    load.is_over.store(true, Ordering::Relaxed);
    let _last = world.start(&SERVE).ready();
    eventually("the workers", || (lanes.iter().all(|lane| lane.is_finished()) && receiver.is_finished()).then_some(()));
    lanes.into_iter().for_each(|lane| runtime.block_on(lane).unwrap());
    let sent = runtime.block_on(sender).unwrap();
    assert_eq!(runtime.block_on(receiver).unwrap(), sent);
    eventually("the approvers", || Some(load.told()).filter(|told| told.won.len() == told.shown.len()).map(drop));
    assert!(approvers.iter().all(|approver| !approver.is_finished()), "an approver failed");

    world.pending(0);
    world.run(&["log", "--verify"]).exits(0);
    let log = world.run(&["log", "--json"]).exits(0).json();
    check_log(&log, &load.told());
    println!("{kills} kills, {unready} of them during start-up; {} decisions, {} messages", log.len(), sent.len());
    assert!(kills < 30 || unready > 0, "no kill met a leader that was starting");
}
