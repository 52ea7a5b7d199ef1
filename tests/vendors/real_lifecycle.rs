//! Follow-ups, resumption and budgets under `askup run`, with each vendor's real program in its sandbox.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::harness::{Person, Stage, for_each_vendor};
use crate::models::{Conversation, Model, Step};
use crate::support::{ASKUP, Process, eventually};

for_each_vendor!(
    conversation_survives_interrupt_end_and_crash,
    budget_is_passed_by_at_most_one_reply,
    budget_stops_replies_that_ask_nothing
);

/// The scripted model reports 7 input and 2 output tokens for each reply, beside 3 cached ones.
const TOKENS_PER_REPLY: usize = 9;

fn start_askup(stage: &Stage, arguments: &[&str]) -> Process {
    Process::start(stage.program(ASKUP).args(arguments))
}

fn start_swarm(stage: &Stage, kind: &str, extra_keys: &str) -> Process {
    let swarm = format!("[[agent]]\nname = 'a'\nkind = '{kind}'\nprompt = 'Message 1.'\nsandbox = true\n{extra_keys}");
    stage.world.write("swarm.toml", swarm);
    start_askup(stage, &["run", "swarm.toml"])
}

fn query_agent(stage: &Stage) -> Value {
    stage.world.run(&["agents", "--json"]).json().pop().unwrap_or_default()
}

/// Runs one command for each numbered message. The first and third keep running.
fn select_step(conversation: &Conversation) -> Step {
    let message_count = (1..=4).filter(|number| conversation.was_told(&format!("Message {number}."))).count();
    match message_count {
        _ if conversation.results.len() >= message_count => Step::say("Done."),
        1 | 3 => Step::Shell(format!("touch step-{message_count}; sleep 100")),
        _ => Step::Shell(format!("touch step-{message_count}")),
    }
}

fn conversation_survives_interrupt_end_and_crash(kind: &str) {
    let stage = Stage::new(|_| Model::start(select_step));
    let world = &stage.world;
    let wait_for_step = |number: u32| eventually("the step's file", || world.read(&format!("step-{number}")));
    let leader = world.serve(&[]);
    let run = start_swarm(&stage, kind, "");
    wait_for_step(1);
    start_askup(&stage, &["send", "--interrupt", "a", "Message 2."]).finish().exits(0);
    run.finish().exits(0);
    wait_for_step(2);

    start_askup(&stage, &["send", "a", "Message 3."]).finish().exits(0);
    wait_for_step(3);
    let runner_pid = find_runner(query_agent(&stage)["pid"].as_u64().unwrap());
    leader.signal(Signal::KILL);
    leader.finish();
    kill_process(runner_pid, Signal::KILL).unwrap();

    let _leader = world.start(&["serve"]);
    let has_ended = || {
        query_agent(&stage)["state"]
            .as_str()
            .is_some_and(|state| ["done", "failed", "lost", "stopped"].contains(&state))
    };
    eventually("the leader to notice the lost runner", || has_ended().then_some(()));
    start_askup(&stage, &["send", "a", "Message 4."]).finish().exits(0);
    eventually("the last message", || stage.model.heard("Message 4.").then_some(()));
    let conversation = stage.model.seen().pop().unwrap();
    assert!((1..=4).all(|number| conversation.was_told(&format!("Message {number}."))), "{conversation:?}");
    eventually("the agent to end", || has_ended().then_some(()));
    assert_eq!(query_agent(&stage)["state"], "done");
}

/// Returns the runner of the agent whose main process is `agent_pid`.
fn find_runner(agent_pid: u64) -> Pid {
    let read_parent = |pid: &u64| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    let is_runner =
        |pid: &u64| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|text| text.contains("runner"));
    let pid = std::iter::successors(Some(agent_pid), read_parent).find(is_runner).unwrap();
    Pid::from_raw(pid.try_into().unwrap()).unwrap()
}

fn budget_is_passed_by_at_most_one_reply(kind: &str) {
    let stage =
        Stage::new(|_| Model::start(|conversation| Step::Shell(format!("echo {}", conversation.results.len()))));
    let world = &stage.world;
    let _leader = world.serve(&[]);
    let run = start_swarm(&stage, kind, &format!("max_tokens = {}", 2 * TOKENS_PER_REPLY + 1));
    assert_eq!(world.pending(1)[0]["tool"], "Budget");
    assert!((2..=3).contains(&stage.model.seen().len()), "{} replies", stage.model.seen().len());
    world.answer(&["approve"]);
    eventually("another reply", || (stage.model.seen().len() > 3).then_some(()));
    assert_eq!(world.answer(&["deny"])["tool"], "Budget");
    run.finish().exits(1);
    assert!(stage.model.seen().len() <= 6, "{} replies", stage.model.seen().len());
}

fn budget_stops_replies_that_ask_nothing(kind: &str) {
    let stage = Stage::new(|_| {
        Model::start(|conversation| {
            // A vendor that cannot be paused has sent this request, and cancels it.
            if conversation.results.len() >= 2 {
                std::thread::sleep(std::time::Duration::from_secs(2));
            }
            Step::tool("missing_tool", serde_json::json!({ "index": conversation.results.len() }))
        })
    });
    let world = &stage.world;
    let _leader = world.serve(&[]);
    let run = start_swarm(&stage, kind, &format!("max_tokens = {}", 2 * TOKENS_PER_REPLY - 1));
    let request = world.answer(&["deny"]);
    assert_eq!(request["tool"], "Budget");
    assert!(request["input"]["spent"].as_f64().unwrap() < (3 * TOKENS_PER_REPLY) as f64, "{request}");
    run.finish().exits(1);
}
