//! The Rust SDK against the real leader.

use std::sync::{Arc, mpsc};

use askup_client::{Behavior, Decider, Error, Event, Layer, Loss, Mode, Response, RuleSet, Source, blocking};

use crate::block_on;
use crate::support::{DEADLINE, World};

#[test]
fn a_callback_gets_its_decision_and_dropping_a_request_cancels_it() {
    let world = World::new();
    let _leader = world.serve(&[]);
    block_on(async {
        let worker = world.client().connect().await.unwrap();
        let (sender, decisions) = mpsc::channel();
        let post = |command: &'static str| {
            let sender = sender.clone();
            worker
                .post(worker.shell(command), move |decision| {
                    sender.send((command, decision.unwrap().behavior)).unwrap()
                })
                .unwrap()
        };
        let (_kept, dropped) = (post("make kept"), post("make dropped"));
        world.pending(2);
        drop(dropped);
        assert_eq!(world.pending(1)[0]["input"]["command"], "make kept");
        world.run(&["approve", "--all"]).exits(0);
        assert_eq!(decisions.recv_timeout(DEADLINE).unwrap(), ("make kept", Behavior::Allow));
    });
}

#[test]
fn threads_share_a_blocking_worker_across_a_restart() {
    let world = World::new();
    let leader = world.serve(&[]);
    let worker = blocking::Worker::connect(world.client()).unwrap();
    std::thread::scope(|scope| {
        let asks: Vec<_> = (0..8).map(|_| scope.spawn(|| worker.ask(worker.shell("make")).unwrap())).collect();
        world.pending(8);
        drop(leader);
        let _leader = world.serve(&[]);
        world.run(&["approve", "--all"]).exits(0);
        assert!(asks.into_iter().all(|ask| ask.join().unwrap().is_allow()));
    });
}

#[test]
fn a_lead_answers_its_team_only_within_its_grant() {
    let world = World::new();
    let _leader = world.serve(&[]);
    block_on(async {
        let program = world.client().connect().await.unwrap();
        let lead = program.subagent("lead", |spec| spec.may_approve.push("Bash(make:*)".into())).await.unwrap();
        let middle = lead.subagent("middle", |spec| spec.may_approve.push("Bash".into())).await.unwrap();
        let child = middle.subagent("child", |_| {}).await.unwrap();
        let mut watch = middle.approver().watch();
        assert!(matches!(watch.next().await.unwrap(), Event::Snapshot(_)));
        let ask = |command: &str| {
            let (child, call) = (child.clone(), child.shell(command));
            tokio::spawn(async move { child.ask(call).await.unwrap() })
        };
        let mut next = async || loop {
            if let Event::Pending(request) = watch.next().await.unwrap() {
                break request;
            }
        };

        let (_beyond, request) = (ask("cargo publish"), next().await);
        assert_eq!(request.holder, None, "a grant is no wider than its granter's");
        let outcome = middle.approver().answer(request.ticket, Response::allow()).await.unwrap();
        assert!(matches!(outcome.lost[..], [(_, Loss::NotPermitted(_))]));

        let (within, request) = (ask("make docs"), next().await);
        assert_eq!(request.holder.as_deref(), Some("middle"));
        assert!(child.approver().answer(request.ticket, Response::allow()).await.unwrap().won.is_empty());
        middle.approver().pass_up(request.ticket).await.unwrap();
        assert_eq!(next().await.holder.as_deref(), Some("lead"));
        lead.approver().answer(request.ticket, Response::allow()).await.unwrap();
        assert_eq!(within.await.unwrap().by, Decider::Agent);
    });
}

#[test]
fn a_spawned_child_gains_nothing_by_its_mode_or_rules_and_spawning_can_be_denied() {
    let world = World::new();
    let _leader = world.serve(&["--disallowed-tools", "Agent(intruder)"]);
    block_on(async {
        let program = world.client().connect().await.unwrap();
        let planner = program.subagent("planner", |spec| spec.mode = Some(Mode::Plan)).await.unwrap();
        let child = planner.subagent("child", |_| {}).await.unwrap();
        let rules = RuleSet { allow: vec!["Bash".into()], ..RuleSet::default() };
        let widen = |spec: &mut askup_client::AgentSpec| {
            spec.mode = Some(Mode::AcceptEdits);
            spec.layers.push(Arc::new(Layer::new(Source::CliArg, "the test", rules)));
        };
        let grandchild = child.subagent("grandchild", widen).await.unwrap();
        assert_eq!(grandchild.ask(grandchild.shell("touch a")).await.unwrap().behavior, Behavior::Deny);
        assert!(matches!(planner.subagent("intruder", |_| {}).await, Err(Error::SpawnDenied(_))));
    });
}

#[test]
fn each_call_of_a_burst_gets_its_own_verdict() {
    let world = World::new();
    world.write("private.txt", "");
    std::os::unix::fs::symlink("private.txt", world.project().join("link")).unwrap();
    let _leader = world.serve(&["--disallowed-tools", "Read(private.txt)"]);
    block_on(async {
        let worker = world.client().connect().await.unwrap();
        // A burst overloads the leader's thread, and a link cannot be followed from the kernel's cache.
        let cases = [("cat link", Behavior::Deny), ("cat a", Behavior::Allow), ("cat private.txt", Behavior::Deny)];
        let check_verdict = async |(command, expected): &(&str, Behavior)| {
            assert_eq!(worker.ask(worker.shell(command)).await.unwrap().behavior, *expected, "{command}");
        };
        futures_util::future::join_all(cases.iter().cycle().take(1500).map(check_verdict)).await;
    });
}
