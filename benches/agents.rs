//! What it costs to run agents: many trivial ones beside `xargs`, a leader's start, and a runner's private memory.
//!
//! `cargo bench --bench agents [-- AGENTS PARALLEL ROUNDS]`
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod common;

use std::fs;

use common::process::{megabytes, time_process};
use common::{World, eventually, header, median, row, shown};

fn main() {
    let [agents, parallel, rounds] = common::numbers([1000, 64, 5]);
    let world = World::new();
    let run = |world: &World, agents: usize| {
        let swarm =
            format!("parallel = {parallel}\n[[agent]]\nname = 'a'\ncount = {agents}\ncommand = ['sh', '-c', 'true']");
        world.write("trivial.toml", swarm);
        time_process(world.command(&["run", "trivial.toml"]).stderr(std::process::Stdio::null()), b"").0
    };
    let _leader = world.serve(&[]);

    header(&[&format!("agents, {parallel} at a time"), "`xargs`", "`askup run`", "ratio"]);
    for agents in [agents / 10, agents] {
        let xargs = || {
            let mut xargs = world.program("xargs");
            time_process(
                xargs.args(["-P", &parallel.to_string(), "-n", "1", "sh", "-c"]),
                "true\n".repeat(agents).as_bytes(),
            )
            .0
        };
        let (of_xargs, of_askup): (Vec<_>, Vec<_>) = (0..rounds).map(|_| (xargs(), run(&world, agents))).unzip();
        let (xargs, askup) = (median(of_xargs), median(of_askup));
        row([agents.to_string(), shown(xargs), shown(askup), format!("{:.2}", askup.div_duration_f64(xargs))]);
    }

    let without_leader = || {
        let world = World::new();
        (run(&world, 1), world.run(&["shutdown"]).exits(0)).0
    };
    let (with, without): (Vec<_>, Vec<_>) = (0..rounds * 4).map(|_| (run(&world, 1), without_leader())).unzip();
    println!(
        "\nOne agent takes {} with a leader running, and {} where one must be started.",
        shown(median(with)),
        shown(median(without))
    );

    header(&["a runner's memory, as one of", "private", "with its share of the rest"]);
    for count in [1, parallel] {
        row([count.to_string()].into_iter().chain(runner_memory(&world, count).map(|size| format!("{size:.2} MB"))));
    }
}

/// The most that any of `count` runners with a sleeping agent takes, in megabytes: private, and proportional.
fn runner_memory(world: &World, count: usize) -> [f64; 2] {
    let swarm = format!(
        "[[agent]]\nname = 'of{count}'\ncount = {count}\ncommand = 'echo $PPID > $ASKUP_AGENT; exec sleep 600'"
    );
    world.write("idle.toml", swarm);
    let run = world.start(&["run", "idle.toml"]);
    let runner = |number| {
        let path = world.project().join(format!("of{count}-{number}"));
        eventually("an agent", || fs::read_to_string(&path).ok()?.trim().parse::<u32>().ok())
    };
    let runners: Vec<u32> = (1..=count).map(runner).collect();
    let most = |field: &str| runners.iter().map(|runner| megabytes(*runner, field)).fold(0.0, f64::max);
    let memory = [most("Private_"), most("Pss:")];
    run.signal(rustix::process::Signal::INT);
    run.finish();
    memory
}
