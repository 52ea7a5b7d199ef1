//! What vendors' agents say. The first byte picks an adapter or a hook, and the rest is the agent's output. The leader
//! denies every call, so no allow may reach the agent.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a panic is how a target reports")]

mod support;

use std::sync::LazyLock;

use askup_agents::hook::{Event, HookVendor, Opinion};
use askup_agents::{Kind, Options, drive};
use askup_client::record::LeaderOptions;
use askup_client::{Behavior, Decider, Decision, Layer, Mode, RuleSet, Source, StateDir, Worker};
use askup_leader::{Background, Leader};
use askup_policy::Places;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;

static LEADER: LazyLock<(Runtime, Worker, Background)> = LazyLock::new(|| {
    let state = StateDir::new(support::scratch("state"));
    drop(std::fs::remove_dir_all(state.path()));
    let rules = RuleSet { deny: vec!["*".into()], ..RuleSet::default() };
    let layers = vec![Layer::new(Source::CliArg, "the fuzzer", rules).into()];
    let options = LeaderOptions { layers, mode: Some(Mode::DontAsk), ..LeaderOptions::default() };
    let leader = Leader::builder(state.clone()).places(Places::default()).options(options).spawn().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let worker = runtime.block_on(Worker::builder().state_dir(state).dir("/p").connect()).unwrap();
    (runtime, worker, leader)
});

fn adapter(kind: Kind, said: &[u8]) -> Vec<Value> {
    let (runtime, worker, _) = &*LEADER;
    let command = vec!["agent".into()];
    let (options, mut heard) = (Options { command, ..Options::new(kind, "Go.", "/p") }, Vec::new());
    let (mut agent, stdout) = tokio::io::duplex(said.len() + 1);
    let speak = async move {
        // Replies come in order, so once this is back the adapter has begun.
        worker.status().await.unwrap();
        drop(agent.write_all(said).await);
        for _ in 0..3 {
            worker.consult(worker.shell("wait")).await.unwrap();
        }
    };
    let listen = drive(&options, &mut heard, stdout, worker, &|_| {}, std::future::pending());
    runtime.block_on(async { tokio::join!(biased; listen, speak) });
    lines(&heard).collect()
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = Value> {
    bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}

fn converse(choice: usize, said: &[u8]) -> Vec<Value> {
    let heard = adapter(["claude", "codex", "acp", "gemini", "opencode"][choice].parse().unwrap(), said);
    let offered = lines(said).filter_map(|line| line["params"]["options"].as_array().cloned()).flatten();
    let refusals: Vec<_> = offered.filter(|option| option["kind"] == "reject_once").collect();
    for message in &heard {
        // OpenCode's plugin also waits for the budget, whose reply has no message.
        assert!(message["params"]["allow"] != true || message["params"]["message"] == "");
        let (result, chosen) = (&message["result"], &message["result"]["outcome"]["optionId"]);
        assert_ne!(message["response"]["response"]["behavior"], "allow");
        assert!(result["decision"] != "accept" && result["action"] != "accept");
        assert!(chosen.is_null() || refusals.iter().any(|option| option["optionId"] == *chosen));
    }
    heard
}

fn hook(vendor: HookVendor, input: &[u8]) {
    let Ok(Some(request)) = vendor.parse_request(input, &mut Event::BeforeTool) else { return };
    assert!(!request.calls.is_empty());
    let reply = request.format_reply(&Opinion::Decided(Decision::new(Behavior::Deny, Decider::Person, "no"))).unwrap();
    assert!(reply.to_string().contains("\"deny\""));
    request.format_reply(&Opinion::Decided(Decision::new(Behavior::Allow, Decider::Person, "yes")));
}

fn seeds() -> Vec<Vec<u8>> {
    let seeds = include_str!("../vendors.txt").split("\n\n").map(|seed| format!("{}\n", seed.trim()).into_bytes());
    let seeds: Vec<_> = seeds.collect();
    for (choice, refusal) in [(0, json!("deny")), (1, json!("decline")), (2, json!("no"))] {
        let heard = Value::from(converse(choice, &seeds[choice][1..])).to_string();
        assert!(heard.contains(&refusal.to_string()), "a seed is not answered: {heard}");
    }
    seeds
}

libfuzzer_sys::fuzz_target!(init: support::plant(seeds()), |data: &[u8]| {
    match data.split_first().map(|(choice, rest)| (usize::from(choice % 8), rest)) {
        Some((choice @ 0..5, said)) => drop(converse(choice, said)),
        Some((choice, input)) => hook(HookVendor::list().nth((choice - 5) % 3).unwrap(), input),
        None => {}
    }
});
