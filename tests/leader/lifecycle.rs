//! Starting, stopping, and workers that go away.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use askup_client::Side;
use rustix::process::Signal;

use crate::support::{Process, World, eventually};

#[test]
fn a_second_leader_is_told_so_and_changes_nothing() {
    let world = World::new();
    let first = world.serve(&[]);
    let worker = world.ask_shell("a", "make");
    world.pending(1);
    let second = world.run(&["serve", "--allowed-tools", "Bash"]).exits(2);
    assert!(second.stderr.contains(&format!("another leader (process {})", first.child.id())), "{second:?}");
    world.run(&["deny", "--all"]).exits(0);
    worker.finish().exits(1);
    assert_eq!(fs::metadata(world.state().path()).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_clean_stop_keeps_what_is_pending_and_removes_the_sockets() {
    let world = World::new();
    let worker = world.ask_shell("early", "make");
    let leader = world.serve(&[]);
    world.pending(1);
    leader.signal(Signal::TERM);
    leader.finish().exits(0);
    assert!(!world.state().socket(Side::Worker).exists());
    assert!(world.run(&["pending"]).exits(2).stderr.contains("no leader is running"));

    let leader = world.serve(&[]);
    world.run(&["approve", "--all"]).exits(0);
    worker.finish().exits(0);
    world.run(&["shutdown"]).exits(0);
    leader.finish().exits(0);
}

#[test]
fn a_state_directory_of_any_length_works() {
    let world = World::new();
    let dir = world.root().join(["long name é"; 30].join("/"));
    let _leader = Process::start(world.command(&["serve"]).env("ASKUP_DIR", &dir)).ready();
    Process::start(world.command(&["exec", "--", "true"]).env("ASKUP_DIR", &dir)).finish().exits(0);
}

#[test]
fn a_request_is_withdrawn_when_its_worker_is_interrupted_or_stays_gone() {
    let world = World::new();
    let _leader = world.serve(&["--grace", "0.2"]);
    for signal in [Signal::TERM, Signal::KILL] {
        let worker = world.ask_shell("a", "make");
        world.pending(1);
        worker.signal(signal);
        world.pending(0);
    }
    assert!(world.run(&["log", "--json"]).json().iter().all(|line| line["behavior"].is_null()));
}

#[test]
fn exec_passes_on_the_status_and_keeps_its_own_apart() {
    let world = World::new();
    let _leader = world.serve(&["--allowed-tools", "Bash", "--disallowed-tools", "Bash(rm:*)"]);
    world.run(&["exec", "--", "sh", "-c", "exit 7"]).exits(7);
    assert_eq!(world.run(&["exec", "--", "echo", "$HOME;", "a  b"]).stdout, "$HOME; a  b\n");
    assert!(world.run(&["exec", "--", "rm", "x"]).exits(126).stderr.contains("Bash(rm:*)"));
    world.run(&["exec", "--", "no-such-program"]).exits(127);
    world.run(&["exec", "--timeout", "soon", "--", "true"]).exits(125);
}

#[test]
fn an_automatic_leader_exits_when_idle_and_inherits_the_rules_that_bound_waiting_work() {
    let world = World::new();
    let leader = world.serve(&["--disallowed-tools", "Bash(rm:*)"]);
    let worker = world.ask_shell("a", "make");
    world.pending(1);
    drop(leader);
    let leader = world.serve(&["--auto", "0.2"]);
    world.ask_shell("b", "rm x").finish().exits(1);
    world.run(&["approve", "--all"]).exits(0);
    worker.finish().exits(0);
    leader.finish().exits(0);
}

#[test]
fn an_idle_leader_sets_no_timer_on_any_thread() {
    let world = World::new();
    let leader = world.serve(&[]);
    world.run(&["ask", "--timeout", "600", "Bash", r#"{"command":"ls"}"#]).exits(0);
    // The kernel shows each sleeping thread's system call and its arguments, and so whether it has a time-out.
    let sleeps_for_ever = |task: fs::DirEntry| {
        let call = fs::read_to_string(task.path().join("syscall")).unwrap_or_default();
        let number = call.split_whitespace().next().and_then(|number| number.parse::<i64>().ok());
        let timeout = call.split_whitespace().nth(4).unwrap_or_default();
        if number == Some(libc::SYS_futex) { timeout == "0x0" } else { timeout.ends_with("ffffffff") }
    };
    let tasks = format!("/proc/{}/task", leader.child.id());
    eventually("every thread to sleep without a time-out", || {
        fs::read_dir(&tasks).unwrap().map(Result::unwrap).all(sleeps_for_ever).then_some(())
    });
}
