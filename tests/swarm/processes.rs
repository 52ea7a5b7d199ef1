//! However an agent ends, none of its processes is left; and it outlives all that it does not need.

use std::fs;

use rustix::process::{Pid, Signal};

use crate::support::{Process, World, eventually};
use crate::{AWAIT_GO, agent, is_alive, kill};

/// Leaves a process in the background, an orphan in a session of its own, and one that ignores SIGTERM.
const LITTER: &str = r#"
sleep 600 & echo $! > $ASKUP_AGENT.background
(setsid sh -c 'echo $$ > $ASKUP_AGENT.orphan; exec sleep 600' &)
sh -c 'trap "" TERM; echo $$ > $ASKUP_AGENT.stubborn; exec sleep 600' &
until [ -s $ASKUP_AGENT.orphan ] && [ -s $ASKUP_AGENT.stubborn ]; do sleep 0.02; done
echo $PPID > $ASKUP_AGENT.runner
echo $$ > $ASKUP_AGENT.main
"#;

const SPAWN_CHILD: &str = "askup spawn --name child -- sh child.sh";

/// Starts `parent`, which spawns `child`. Both litter, and the parent then waits for `go`.
fn littering(world: &World, keys: &str) -> (Process, Vec<Pid>) {
    world.write("child.sh", format!("{LITTER} exec sleep 600"));
    let script = format!("{SPAWN_CHILD}\n{LITTER}{AWAIT_GO}");
    let run =
        world.start_swarm(&[&agent("parent", &format!("allow = ['Bash(sh child.sh)']\n{keys}"), &script)], &["--json"]);
    (run, [litter_of(world, "parent"), litter_of(world, "child")].concat())
}

fn litter_of(world: &World, name: &str) -> Vec<Pid> {
    ["main", "background", "orphan", "stubborn"].map(|part| world.pid(&format!("{name}.{part}"))).into()
}

#[track_caller]
fn assert_gone(processes: &[Pid]) {
    let left: Vec<Pid> = processes.iter().copied().filter(|process| is_alive(*process)).collect();
    left.iter().copied().for_each(kill);
    assert_eq!(left, []);
}

#[test]
fn nothing_is_left_after_the_normal_end() {
    let world = World::new();
    let (run, processes) = littering(&world, "");
    assert!(processes.iter().all(|process| is_alive(*process)));
    world.write("go", "");
    let run = run.finish().exits(0);
    assert_gone(&processes);
    assert_eq!(run.agent("child")["state"], "stopped");
}

#[test]
fn nothing_is_left_when_stop_returns() {
    let world = World::new();
    let (run, processes) = littering(&world, "");
    world.run(&["stop", "parent"]).exits(0);
    assert_gone(&processes);
    assert_eq!(run.finish().exits(1).agent("parent")["state"], "stopped");
}

#[test]
fn nothing_is_left_after_ctrl_c() {
    let world = World::new();
    let (run, processes) = littering(&world, &agent("later", "after = ['parent']", "touch ran"));
    run.signal(Signal::INT);
    let run = run.finish().exits(1);
    assert_gone(&processes);
    assert_eq!((&run.agent("parent")["state"], &run.agent("later")["state"]), (&"stopped".into(), &"skipped".into()));
    assert!(!world.has("ran"));
}

#[test]
fn nothing_is_left_after_a_time_limit() {
    let world = World::new();
    let (run, processes) =
        littering(&world, &format!("timeout = 8\n{}", agent("declared", "parent = 'parent'", "sleep 600")));
    let run = run.finish().exits(1);
    assert_gone(&processes);
    assert_eq!(
        (&run.agent("parent")["state"], &run.agent("parent")["detail"]),
        (&"failed".into(), &"time limit of 8s".into())
    );
    assert_eq!(run.agent("declared")["state"], "stopped");
}

#[test]
fn an_agent_does_not_outlive_its_runner() {
    let world = World::new();
    let (run, processes) = littering(&world, "");
    let (of_parent, of_child) = processes.split_at(4);
    kill(world.pid("child.runner"));
    world.agent_in_state("child", "lost");
    eventually("the child's processes to end", || of_child.iter().all(|process| !is_alive(*process)).then_some(()));
    assert!(of_parent.iter().all(|process| is_alive(*process)));
    kill(world.pid("parent.runner"));
    assert_eq!(run.finish().exits(1).agent("parent")["state"], "lost");
    assert_gone(of_parent);
}

#[test]
fn an_agent_gets_to_clean_up() {
    let world = World::new();
    let run = world
        .start_swarm(&[&agent("tidy", "", "trap 'echo > cleaned; exit' TERM; echo > ready; sleep 600 & wait")], &[]);
    world.read("ready");
    run.signal(Signal::TERM);
    run.finish().exits(1);
    assert!(world.has("cleaned"));
}

#[test]
fn a_flooding_agent_can_be_stopped() {
    let world = World::new();
    let run = world.start_swarm(&[&agent("flood", "", "echo > ready; exec yes")], &["--quiet"]);
    world.read("ready");
    world.run(&["stop", "flood"]).exits(0);
    run.finish().exits(1);
}

#[test]
fn a_new_leader_adopts_agents_that_outlived_the_leader_and_the_run() {
    let world = World::new();
    let leader = world.serve(&[]);
    let script = "echo $$ > pid; askup exec -- touch made; echo done; exit 3";
    let run = world.start_swarm(&[&agent("lone", "", script)], &[]);
    let ticket = world.pending(1)[0]["ticket"].clone();
    drop((run, leader));

    let _leader = world.serve(&[]);
    assert_eq!(world.agent_in_state("lone", "running")["pid"], world.pid("pid").as_raw_pid());
    assert_eq!((&world.pending(1)[0]["ticket"], &world.pending(1)[0]["agent"]), (&ticket, &"lone".into()));
    world.run(&["approve", "--all"]).exits(0);
    assert_eq!(world.run(&["wait", "lone"]).exits(3).stdout, "done\n");
    assert!(world.has("made"));
}

#[tokio::test]
async fn a_run_replaces_its_leader_and_is_not_its_ancestor() {
    let world = World::new();
    let run = world.start_swarm(&[&agent("patient", "", "askup exec -- touch made")], &[]);
    world.pending(1);
    for _ in 0..2 {
        let leader = world.client().connect().await.unwrap().status().await.unwrap().pid;
        let status = fs::read_to_string(format!("/proc/{leader}/status")).unwrap();
        assert!(!status.contains(&format!("PPid:\t{}\n", run.child.id())));
        let leader = Pid::from_raw(leader.try_into().unwrap()).unwrap();
        kill(leader);
        eventually("the leader to die", || (!is_alive(leader)).then_some(()));
        world.pending(1);
    }
    world.run(&["approve", "--all"]).exits(0);
    run.finish().exits(0);
    assert!(world.has("made"));
}

#[test]
fn a_killed_run_leaves_nothing_queued() {
    let world = World::new();
    let _leader = world.serve(&["--grace", "1h"]);
    let run = world.start_swarm(&["parallel = 1\n", &agent("first", "", AWAIT_GO), &agent("second", "", "true")], &[]);
    assert!(world.agent_in_state("first", "running")["pid"].is_u64());
    drop(run);
    world.agent_in_state("second", "skipped");
    world.write("go", "");
    world.agent_in_state("first", "done");
}

#[test]
fn what_goes_on_in_the_background_keeps_no_pipe_of_its_caller() {
    let world = World::new();
    world.write("swarm.toml", agent("detached", "", AWAIT_GO));
    for start in [format!("spawn --name spawned -- sh -c '{AWAIT_GO}'"), "run --detach swarm.toml".into()] {
        world.shell(&format!("{} {start} 3>&1", crate::support::ASKUP));
    }
    world.write("go", "");
    world.run(&["wait"]).exits(0);
}

#[test]
fn counts_reach_front_ends_and_outlast_the_leader() {
    let world = World::new();
    let leader = world.serve(&[]);
    let script = format!("{AWAIT_GO}; askup exec -- ls; askup exec -- ls; askup exec -- touch made");
    let run = world.start_swarm(&[&agent("counted", "", &script)], &["--json"]);
    world.agent_in_state("counted", "running");
    let mut watch = askup_client::blocking::Approver::connect(world.client()).unwrap().watch();
    watch.next_batch().unwrap();
    world.write("go", "");
    let is_current =
        |event: &askup_client::Event| matches!(event, askup_client::Event::Agent(agent) if agent.tally.forwarded == 1);
    while !watch.next_batch().unwrap().iter().any(is_current) {}
    drop(leader);
    world.pending(1);
    world.run(&["deny", "--all"]).exits(0);
    let counted = run.finish().agent("counted");
    assert_eq!(["allowed", "forwarded", "denied"].map(|count| counted[count].clone()), [2, 1, 1]);
}
