//! Groups, bulk answers, races and edits.

use std::collections::{HashMap, HashSet};
use std::fs;

use askup_client::{Behavior, Loss, Response, Selector};
use futures_util::future::join_all;
use serde_json::json;

use crate::support::{Process, World};
use crate::{block_on, text};

#[test]
fn sixteen_agents_in_different_directories_form_one_group() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let start = |number| {
        let dir = world.root().join(format!("project {number}"));
        fs::create_dir(&dir).unwrap();
        Process::start(world.command(&["exec", "--", "touch", dir.join("done").to_str().unwrap()]).current_dir(dir))
    };
    let workers: Vec<_> = (0..16).map(start).collect();
    let groups: HashSet<_> = world.pending(16).iter().map(|line| text(line, "group")).collect();
    assert_eq!(groups.len(), 1);
    let _other = world.ask_shell("other", "touch other");
    world.pending(17);

    world.run(&["approve", "--group", groups.iter().next().unwrap()]).exits(0);
    workers.into_iter().for_each(|worker| drop(worker.finish().exits(0)));
    assert!((0..16).all(|number| world.root().join(format!("project {number}/done")).exists()));
    assert_eq!(world.pending(1)[0]["agent"], "other");
}

#[test]
fn of_two_racing_approvers_exactly_one_wins_and_the_worker_gets_its_answer() {
    let world = World::new();
    let _leader = world.serve(&[]);
    block_on(async {
        let worker = world.client().connect().await.unwrap();
        let asks = (0..1000).map(|number| {
            let (worker, id) = (worker.clone(), format!("q{number}"));
            tokio::spawn(async move {
                (id.clone(), worker.ask(askup_client::Ask::new(worker.shell("make")).id(id)).await.unwrap())
            })
        });
        let asks: Vec<_> = asks.collect();
        let pending = tokio::task::block_in_place(|| world.pending(1000));
        let approvers =
            [world.client().connect_approver().await.unwrap(), world.client().connect_approver().await.unwrap()];

        let mut winners = HashMap::new();
        for (number, line) in pending.iter().enumerate() {
            let ticket: askup_client::Ticket = text(line, "ticket").parse().unwrap();
            let racers = [Behavior::Allow, Behavior::Deny].into_iter().enumerate().map(|(side, behavior)| {
                let approver = approvers[(side + number) % 2].clone();
                tokio::spawn(async move { (behavior, approver.answer(ticket, Response::new(behavior)).await.unwrap()) })
            });
            let mut outcomes: Vec<_> = join_all(racers).await.into_iter().map(Result::unwrap).collect();
            outcomes.sort_by_key(|(_, outcome)| outcome.won.is_empty());
            let [(winner, won), (_, lost)] = &outcomes[..] else { unreachable!() };
            assert_eq!((&won.won[..], &won.lost[..], &lost.won[..]), (&[ticket][..], &[][..], &[][..]));
            assert!(matches!(&lost.lost[..], [(_, Loss::Decided { behavior, .. })] if behavior == winner), "{lost:?}");
            winners.insert(text(line, "id"), *winner);
        }
        for (id, decision) in join_all(asks).await.into_iter().map(Result::unwrap) {
            assert_eq!(decision.behavior, winners[&id]);
        }
    });
}

#[test]
fn a_bulk_answer_decides_what_it_can_and_reports_the_rest() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let (first, second) = (world.ask_shell("a", "make a"), world.ask_shell("b", "make b"));
    let tickets: Vec<_> = world.pending(2).iter().map(|line| text(line, "ticket")).collect();
    world.run(&["deny", "--agent", "a"]).exits(0);
    let answered = world.run(&["approve", &tickets[0], &tickets[1]]).exits(1);
    assert!(answered.stderr.contains("already decided: deny by person"), "{answered:?}");
    first.finish().exits(1);
    second.finish().exits(0);
}

#[test]
fn an_edit_runs_as_edited_unless_a_deny_rule_covers_it() {
    let world = World::new();
    let _leader = world.serve(&["--disallowed-tools", "Bash(touch forbidden)"]);
    for (edit, status, exits) in [("touch edited", 0, 0), ("touch forbidden", 1, 126)] {
        let worker = world.start(&["exec", "--", "touch", "original"]);
        world.pending(1);
        world.run(&["approve", "--all", "--input", &json!({ "command": edit }).to_string()]).exits(status);
        worker.finish().exits(exits);
    }
    let made: Vec<_> = fs::read_dir(world.project()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(made, ["edited"]);
}

#[test]
fn an_answer_bound_to_another_digest_decides_nothing() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let _worker = world.ask_shell("a", "make");
    let ticket = text(&world.pending(1)[0], "ticket").parse().unwrap();
    let outcome = block_on(async {
        let approver = world.client().connect_approver().await.unwrap();
        approver.answer(Selector::Shown(vec![(ticket, askup_client::Digest(1))]), Response::allow()).await.unwrap()
    });
    assert!(outcome.won.is_empty());
    world.pending(1);
}

#[test]
fn always_saves_the_offered_rule_and_settles_what_else_it_covers() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let workers = [("a", "cargo test"), ("b", "cargo test --lib"), ("c", "cargo publish")]
        .map(|(name, line)| world.ask_shell(name, line));
    world.pending(3);
    assert!(world.run(&["approve", "--agent", "a", "--always"]).exits(0).stdout.contains("settled 1 more"));
    let [first, second, _third] = workers;
    assert_eq!(first.finish().json()[0]["by"], "person");
    assert!(text(&second.finish().exits(0).json()[0], "reason").contains("settings.local.json"));
    assert_eq!(world.pending(1)[0]["agent"], "c");

    world.run(&["approve", "--all", "--always", "--rule", "Bash(unclosed"]).exits(2);
    world.pending(1);
}

#[test]
fn the_worker_socket_takes_no_answer_from_a_guest() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let _worker = world.ask_shell("a", "make");
    world.pending(1);
    let refusal = block_on(async {
        world.client().connect().await.unwrap().approver().answer(Selector::All, Response::allow()).await.unwrap_err()
    });
    assert_eq!(refusal.code(), Some(askup_client::Code::NotPermitted));
    world.pending(1);
}

#[test]
fn an_edit_with_a_misspelt_field_leaves_the_request_waiting() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let worker = world.start(&["exec", "--", "touch", "first"]);
    world.pending(1);
    assert!(world.run(&["approve", "--all", "--input", r#"{"cmd":"ls"}"#]).exits(1).stderr.contains("`command`"));
    world.run(&["approve", "--all", "--input", r#"{"command":"echo second"}"#]).exits(0);
    assert_eq!(worker.finish().exits(0).stdout, "second\n");
}
