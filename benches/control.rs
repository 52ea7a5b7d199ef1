//! How long a freed `[concurrency]` slot takes to reach the next caller, and a follow-up an idle vendor's input.
//!
//! `cargo bench --bench control [-- ROUNDS]`
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod common;

use std::pin::pin;
use std::time::{Duration, Instant};

use common::{World, block_on, eventually, spread, spread_header};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;

/// Long enough for the leader to queue a request, or for the agent to become idle.
const SETTLE_TIME: Duration = Duration::from_millis(20);

fn main() {
    let [round_count] = common::numbers([200]);
    spread_header("from, to");
    spread("a slot is freed, the next caller has its allow", block_on(measure_lease_handover(round_count)));
    spread("a follow-up is sent, the idle vendor has read it", block_on(measure_follow_up(round_count)));
}

async fn measure_lease_handover(round_count: usize) -> Vec<Duration> {
    let world = World::new();
    let settings = r#"{"permissions": {"allow": ["Bash(make)"]}, "concurrency": {"Bash(make)": 1}}"#;
    world.write("../home/.config/askup/settings.json", settings);
    let _leader = world.serve(&[]);
    let workers =
        [world.client().name("a").connect().await.unwrap(), world.client().name("b").connect().await.unwrap()];
    let acquire_slot = async |index: usize| {
        let worker = &workers[index % 2];
        worker.guard_lease(&worker.ask(worker.shell("make")).await.unwrap()).unwrap()
    };
    let (mut lease, mut times) = (acquire_slot(0).await, Vec::new());
    for index in 1..=round_count {
        let mut next_lease = pin!(acquire_slot(index));
        assert!(tokio::time::timeout(SETTLE_TIME, &mut next_lease).await.is_err(), "two callers held one slot");
        let start = Instant::now();
        drop(lease);
        lease = next_lease.await;
        times.push(start.elapsed());
    }
    times
}

/// The vendor is a script that appends each prompt to a FIFO. Its grant and its child keep it alive while it is idle.
async fn measure_follow_up(round_count: usize) -> Vec<Duration> {
    let world = World::new();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/swarm/fake_agent.sh");
    let swarm = format!(
        "[[agent]]\nname = 'a'\nkind = 'acp'\ncommand = ['sh', '{script}']\nprompt = 'Wait.'\nsandbox = false\n\
         may_approve = ['Read']\n[[agent]]\nname = 'child'\nparent = 'a'\ncommand = ['sleep', '600']"
    );
    world.write("swarm.toml", swarm);
    assert!(world.program("mkfifo").arg("prompts").status().unwrap().success());
    let fifo = pipe::OpenOptions::new().read_write(true).open_receiver(world.project().join("prompts")).unwrap();
    let mut prompts = BufReader::new(fifo).lines();
    let _leader = world.serve(&[]);
    let run = world.start(&["run", "swarm.toml"]);
    eventually("the agent", || run.stdout().contains("reply").then_some(()));
    prompts.next_line().await.unwrap();
    let (worker, mut times) = (world.client().connect().await.unwrap(), Vec::new());
    for _ in 0..round_count {
        tokio::time::sleep(SETTLE_TIME).await;
        let start = Instant::now();
        let read_prompt = async { prompts.next_line().await.map(|_| start.elapsed()) };
        let (sent, elapsed) = tokio::join!(worker.send("a", "Go on."), read_prompt);
        sent.unwrap();
        times.push(elapsed.unwrap());
    }
    run.signal(rustix::process::Signal::INT);
    run.finish();
    times
}
