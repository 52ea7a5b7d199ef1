//! Nothing is lost when the leader dies.

use rustix::process::Signal;
use serde_json::Value;

use crate::lines::Lines;
use crate::support::World;
use crate::text;

fn tickets(lines: &[Value]) -> Vec<[String; 3]> {
    lines.iter().map(|line| ["ticket", "agent", "id"].map(|key| text(line, key))).collect()
}

#[test]
fn a_hundred_requests_outlive_a_killed_leader_under_the_same_tickets() {
    let world = World::new();
    let leader = world.serve(&[]);
    let workers: Vec<_> =
        (0..100).map(|number| world.ask_shell(&format!("w{number}"), &format!("make t{number}"))).collect();
    let before = tickets(&world.pending(100));
    leader.signal(Signal::KILL);
    let _leader = world.serve(&[]);

    assert_eq!(tickets(&world.run(&["pending", "--json"]).json()), before);
    world.run(&["approve", "--all"]).exits(0);
    for worker in workers {
        assert_eq!(worker.finish().exits(0).json()[0]["by"], "person");
    }
    assert_eq!(tickets(&world.run(&["log", "--json"]).json()), before);
}

#[test]
fn a_decision_waits_for_a_worker_that_is_suspended_past_the_grace_period() {
    let world = World::new();
    let leader = world.serve(&[]);
    let (decided, undecided) = (world.ask_shell("decided", "make a"), world.ask_shell("undecided", "make b"));
    world.pending(2);
    [&decided, &undecided].iter().for_each(|worker| worker.signal(Signal::STOP));
    drop(leader);
    let leader = world.serve(&[]);
    world.run(&["deny", "--agent", "decided", "--message", "no"]).exits(0);
    drop(leader);

    let _leader = world.serve(&["--grace", "0.2"]);
    world.pending(0);
    [&decided, &undecided].iter().for_each(|worker| worker.signal(Signal::CONT));
    assert_eq!(decided.finish().exits(1).json()[0]["message"], "no");
    assert_eq!(world.pending(1)[0]["agent"], "undecided");
    world.run(&["approve", "--all"]).exits(0);
    undecided.finish().exits(0);
}

#[test]
fn a_deadline_and_rules_for_the_run_survive_a_restart() {
    let world = World::new();
    let leader = world.serve(&[]);
    let mut worker = Lines::named(&world, "a");
    worker.shell("taught", "make docs");
    world.pending(1);
    world.run(&["approve", "--all", "--always=run"]).exits(0);
    let hurried = world.start(&["ask", "--timeout", "4", "Deploy", "{}"]);
    crate::support::eventually("the request", || (world.run(&["log", "--json"]).json().len() == 2).then_some(()));
    drop(leader);

    let _leader = world.serve(&[]);
    worker.shell("again", "make docs");
    assert!(text(&worker.replies(2)[1], "reason").contains("session"));
    assert_eq!(hurried.finish().exits(1).json()[0]["by"], "timeout");
    assert!(!world.project().join(".askup").exists());
}

#[test]
fn following_reports_what_left_while_the_leader_was_away() {
    let world = World::new();
    let leader = world.serve(&[]);
    let follower = Lines(world.start(&["pending", "--json", "--follow"]));
    let _worker = world.ask_shell("a", "make");
    let ticket = text(&follower.replies(1)[0], "ticket");
    drop(leader);
    let _leader = world.serve(&["--allowed-tools", "Bash(make)"]);
    assert_eq!(follower.replies(2)[1], serde_json::json!({ "ticket": ticket, "closed": true }));
}

#[tokio::test]
async fn fetched_message_stays_with_its_reader_across_restart() {
    let world = World::new();
    let leader = world.serve(&[]);
    for text in ["first", "second"] {
        world.run(&["send", "person", text]).exits(0);
    }
    let reader = world.client().connect().await.unwrap();
    assert_eq!(reader.fetch_messages(false, Some(1)).await.unwrap()[0].text, "first");
    leader.signal(Signal::KILL);
    let _leader = world.serve(&[]);
    assert_eq!(world.run(&["recv", "--json"]).exits(0).json()[0]["text"], "second");
}
