//! The leader's limits on counts. Past one comes a refusal that names it, and others are served as before.

use std::os::unix::net::UnixStream;
use std::sync::mpsc;

use askup_client::{AgentSpec, Code, Consulted, Error, Exit, Launch, Op, RunSpec, Side, limits};
use futures_util::future::try_join_all;
use rustix::process::Signal;
use serde_json::json;

use crate::block_on;
use crate::support::{ASKUP, DEADLINE, Process, World};

fn serve_under(world: &World, ulimit: &str) -> Process {
    let script = format!("ulimit {ulimit} && exec '{ASKUP}' serve --allowed-tools 'Bash(echo:*)'");
    Process::start(world.program("sh").args(["-c", &script])).ready()
}

#[track_caller]
fn assert_limit<T>(result: Result<T, Error>, limit: usize) {
    let error = result.err().unwrap();
    assert!(error.code() == Some(Code::Limit) && error.to_string().contains(&limit.to_string()), "{error}");
}

#[test]
fn a_flooding_agent_is_refused_at_its_share_and_holds_up_nobody() {
    let world = World::new();
    let _leader = world.serve(&["--allowed-tools", "Bash(make)"]);
    block_on(async {
        let flooder = world.client().name("flooder").connect().await.unwrap();
        let quiet = world.client().name("quiet").connect().await.unwrap();
        let (sender, refusals) = mpsc::channel();
        let post = |_| {
            let sender = sender.clone();
            flooder.post(flooder.tool("T", json!({})), move |reply| drop(sender.send(reply))).unwrap()
        };
        let _flood: Vec<_> = (0..=limits::PENDING_PER_AGENT).map(post).collect();
        assert!(quiet.ask(quiet.shell("make")).await.unwrap().is_allow());
        assert!(refusals.try_recv().is_err(), "the other agent had to wait for the whole flood");

        assert_limit(refusals.recv_timeout(DEADLINE).unwrap(), limits::PENDING_PER_AGENT);
        let _waiting = quiet.post(quiet.shell("make install"), drop).unwrap();
        assert_eq!(quiet.status().await.unwrap().pending, limits::PENDING_PER_AGENT as u64 + 1);
    });
}

#[test]
fn a_hundred_thousand_nested_levels_are_not_allowed_and_fit_in_a_gigabyte() {
    let world = World::new();
    let _leader = serve_under(&world, "-v 1048576");
    block_on(async {
        let worker = world.client().connect().await.unwrap();
        for (open, close) in
            [("(", ")"), ("( ", " )"), ("echo $(", ")"), ("echo \"$(", ")\""), ("{ ", "; }"), ("echo <(", ")")]
        {
            let nested = |depth| worker.shell(&format!("{}echo a{}", open.repeat(depth), close.repeat(depth)));
            let verdict = worker.consult(nested(100_000)).await.unwrap();
            assert!(matches!(verdict, Consulted::Undecided(_)), "{open}: {verdict:?}");
        }
        assert!(worker.ask(worker.shell("(echo $(echo a))")).await.unwrap().is_allow());
    });
}

#[test]
fn agents_are_limited_in_number_and_in_depth() {
    let world = World::new();
    let _leader = world.serve(&[]);
    block_on(async {
        let program = world.client().connect().await.unwrap();
        let spec = |number| AgentSpec::new(format!("a{number}"), Launch::InProcess, world.project());
        let agents = (0..=limits::AGENTS).map(spec).collect();
        assert_limit(program.call(Op::OpenRun { run: RunSpec::default(), agents }).await, limits::AGENTS);

        let mut deepest = program.clone();
        for depth in 0..limits::DEPTH {
            deepest = deepest.subagent(format!("d{depth}"), |_| {}).await.unwrap();
        }
        assert_limit(deepest.subagent("deeper", |_| {}).await, limits::DEPTH);
        program.call(Op::End { agent: deepest.agent().unwrap(), exit: Exit::with_code(0) }).await.unwrap();
        assert_eq!(program.status().await.unwrap().agents, limits::DEPTH as u64 - 1);
    });
}

#[test]
fn messages_are_limited_in_size_and_in_how_many_are_unread() {
    let world = World::new();
    let _leader = world.serve(&[]);
    block_on(async {
        let program = world.client().connect().await.unwrap();
        let reader = program.subagent("reader", |_| {}).await.unwrap();
        assert_limit(program.send("reader", "x".repeat(limits::MESSAGE_BYTES + 1)).await, limits::MESSAGE_BYTES);
        try_join_all((0..limits::UNREAD_MESSAGES).map(|_| program.send("reader", "x"))).await.unwrap();
        assert_limit(program.send("reader", "x").await, limits::UNREAD_MESSAGES);
        reader.recv().await.unwrap();
        program.send("reader", "x").await.unwrap();
    });
}

#[test]
fn a_full_worker_socket_refuses_the_next_and_leaves_the_person_a_way_in() {
    let world = World::new();
    let leader = serve_under(&world, "-n 128");
    let worker = world.ask_shell("a", "make");
    world.pending(1);
    worker.signal(Signal::STOP);
    drop(leader);

    let _leader = serve_under(&world, "-n 128");
    let crowd: Vec<_> = (0..200).map(|_| UnixStream::connect(world.state().socket(Side::Worker)).unwrap()).collect();
    worker.signal(Signal::CONT);
    let refused = world.ask_shell("b", "make").finish().exits(2);
    assert!(format!("{refused:?}").contains("96 connections, which is the limit"), "{refused:?}");
    world.run(&["approve", "--all"]).exits(0);
    drop(crowd);
    worker.finish().exits(0);
}
