//! The lead's tools, outside any agent and inside one.

use serde_json::{Value, json};

use crate::client::{Client, call, cancel, ticket};
use crate::support::{World, eventually};

const LONG: f64 = 80.0;

fn spawn(lead: &mut Client, name: &str, script: &str) {
    let started = lead.call("spawn", json!({ "name": name, "command": ["sh", "-c", script] }));
    assert_eq!(started, Ok(json!({ "started": name })));
}

fn wait(lead: &mut Client) -> Value {
    lead.call("wait", json!({ "timeout_seconds": LONG })).unwrap()
}

/// Waits for the spawning of a child to be asked about, and allows it.
fn spawn_with_leave(world: &World, lead: &mut Client, name: &str, script: &str) {
    let id = lead.start_call("spawn", json!({ "name": name, "command": ["sh", "-c", script] }));
    let request = eventually("the spawn to be asked about", || {
        world.run(&["pending", "--json"]).json().into_iter().find(|request| request["tool"] == "Agent")
    });
    world.run(&["approve", ticket(&request)]).exits(0);
    assert_eq!(lead.result(id), Ok(json!({ "started": name })));
}

#[test]
fn a_lead_answers_its_children_in_bulk_and_only_within_its_grant() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let mut lead = Client::start(&world, &["mcp", "serve", "--may-approve", "Bash(touch:*)"]);
    for name in ["a", "b"] {
        spawn_with_leave(&world, &mut lead, name, "askup exec -- touch made && askup exec -- mkdir beyond; echo bye");
    }
    let waiting = world.pending(2);
    let held = wait(&mut lead);
    assert_eq!((&held["requests"][1]["input"]["command"], &held["all_ended"]), (&json!("touch made"), &json!(false)));
    let outcome = lead.call("approve", json!({ "group": held["requests"][0]["group"] })).unwrap();
    assert_eq!(outcome, json!({ "done": [waiting[0]["ticket"], waiting[1]["ticket"]], "not_done": [] }));

    let tickets = Vec::from_iter(world.pending(2).iter().map(|request| request["ticket"].clone()));
    assert_eq!(lead.call("requests", json!({})).unwrap()["requests"][0]["holder"], "person");
    let outcome = lead.call("approve", json!({ "tickets": tickets })).unwrap();
    assert!(outcome["done"] == json!([]) && outcome["not_done"][1]["why"].to_string().contains("grant"), "{outcome}");
    lead.call("deny", json!({ "tickets": tickets, "message": "No directories." })).unwrap();

    let ended = wait(&mut lead);
    assert_eq!(ended["all_ended"], true);
    assert!(["No directories.", "bye"].iter().all(|text| ended["agents"][1]["output"].to_string().contains(text)));
    assert_eq!(wait(&mut lead)["agents"][1].get("output"), None);
    assert_eq!(lead.call("wait", json!({ "agents": ["b"] })).unwrap()["agents"], json!([ended["agents"][1]]));
    assert_eq!(["made", "beyond"].map(|name| world.project().join(name).exists()), [true, false]);
    let log = world.run(&["log", "--json"]).json();
    assert_eq!(log.iter().filter(|request| request["by"] == "agent").count(), 4);
}

#[test]
fn spawn_tool_gives_a_worktree_and_merges_on_request() {
    let world = World::new();
    world.write("a.txt", "one\n");
    let run_shell =
        |script: &str| String::from_utf8(world.program("sh").args(["-ec", script]).output().unwrap().stdout).unwrap();
    run_shell(
        "git init -q; git config user.name t; git config user.email t@example.com; git add .; git commit -qm first",
    );
    let _leader = world.serve(&["--mode", "bypassPermissions"]);
    let mut lead = Client::start(&world, &["mcp", "serve"]);
    for option in ["worktree", "merge"] {
        let command = ["sh", "-c", &format!("echo > {option}.txt")].map(String::from);
        lead.call("spawn", json!({ "name": option, "command": command, option: true })).unwrap();
        assert_eq!(wait(&mut lead)["all_ended"], true);
    }
    assert_eq!(run_shell("git ls-tree --name-only HEAD; git status -s"), "a.txt\nmerge.txt\n");
    let worktrees = world.run(&["worktrees", "--json"]).json();
    assert_eq!(
        Vec::from_iter(worktrees.iter().map(|row| (&row["agent"], &row["state"]))),
        [(&json!("worktree"), &json!("unmerged"))]
    );
}

#[test]
fn outside_an_agent_it_is_never_the_person() {
    let world = World::new();
    let _leader = world.serve(&["--allowed-tools", "Bash(sleep:*)"]);
    world.run(&["spawn", "--name", "other", "--", "sleep", "80"]).exits(0);
    let _stranger = world.ask_shell("stranger", "touch x");
    let request = world.pending(1).remove(0);
    let mut lead = Client::start(&world, &["mcp", "serve", "--may-approve", "Bash"]);

    assert_eq!(lead.call("requests", json!({})), Ok(json!({ "requests": [] })));
    assert_eq!(lead.call("list", json!({})), Ok(json!({ "you": "lead", "may_approve": ["Bash"], "agents": [] })));
    for tool in ["approve", "deny", "pass_up"] {
        assert_eq!(lead.call(tool, json!({ "tickets": [request["ticket"]] })).unwrap()["done"], json!([]));
        lead.call(tool, json!({ "group": request["group"] })).unwrap_err();
        lead.call(tool, json!({ "agent": "stranger" })).unwrap_err();
    }
    lead.call("stop", json!({ "agent": "other" })).unwrap_err();
    assert_eq!(world.pending(1)[0]["ticket"], request["ticket"]);
    world.run(&["stop", "other"]).exits(0);
}

#[test]
fn inside_an_agent_its_flags_grant_nothing() {
    let world = World::new();
    let _leader = world.serve(&["--allowed-tools", "Bash(sh:*)"]);
    world.write("calls", call(1, "list", json!({})).to_string() + "\n");
    let script = "(cat calls; until [ -s replies ]; do sleep 0.05; done) | askup mcp serve --may-approve Bash >replies";
    world.write("swarm.toml", format!("[[agent]]\nname = 'boss'\nmay_approve = ['Bash(ls)']\ncommand = '{script}'"));
    world.run(&["run", "swarm.toml"]).exits(0);
    let reply: Value = std::fs::read_to_string(world.project().join("replies")).unwrap().parse().unwrap();
    let listed: Value = reply["result"]["content"][0]["text"].as_str().unwrap().parse().unwrap();
    assert_eq!(listed, json!({ "you": "boss", "may_approve": ["Bash(ls)"], "agents": [] }));
}

#[test]
fn a_lead_talks_to_a_child_and_stops_it() {
    let world = World::new();
    let _leader = world.serve(&["--mode", "bypassPermissions"]);
    let mut lead = Client::start(&world, &["mcp", "serve", "--name", "boss"]);
    spawn(&mut lead, "echo", r#"askup send boss "got $(askup recv)"; sleep 80"#);
    let abandoned = lead.start_call("wait", json!({ "timeout_seconds": LONG }));
    lead.send(cancel(abandoned));
    assert_eq!(lead.call("wait", json!({ "timeout_seconds": 0 })).unwrap()["all_ended"], false);
    lead.call("send", json!({ "to": "echo", "text": "hello" })).unwrap();
    assert_eq!(wait(&mut lead)["messages"], json!([{ "from": "echo", "text": "got hello" }]));
    assert_eq!(lead.call("receive", json!({})), Ok(json!({ "messages": [] })));
    lead.call("stop", json!({ "agent": "echo" })).unwrap();
    assert_eq!(lead.call("list", json!({})).unwrap()["agents"][0]["state"], "stopped");
    assert!(lead.received().iter().all(|reply| reply["id"] != abandoned));
}

#[test]
fn a_request_that_is_passed_up_goes_to_the_person_and_children_end_with_the_server() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let mut lead = Client::start(&world, &["mcp", "serve", "--may-approve", "Bash(touch:*)"]);
    spawn_with_leave(&world, &mut lead, "child", "askup exec -- touch made");
    let held = wait(&mut lead)["requests"][0]["ticket"].clone();
    assert_eq!(lead.call("pass_up", json!({ "tickets": [held] })).unwrap()["done"], json!([held]));
    assert_eq!(world.pending(1)[0]["holder"], Value::Null);
    lead.finish().exits(0);
    world.pending(0);
    eventually("the child to end", || {
        let agents = world.run(&["agents", "--json"]).json();
        agents.iter().all(|agent| agent["state"] != "running" && agent["state"] != "stopping").then_some(())
    });
}

#[test]
fn mistakes_are_explained_to_the_model() {
    let world = World::new();
    let mut lead = Client::start(&world, &["mcp", "serve"]);
    assert!(lead.call("list", json!({})).unwrap_err().contains("no leader is running"));
    let _leader = world.serve(&["--mode", "bypassPermissions", "--disallowed-tools", "Bash(rm:*)"]);
    for (tool, arguments, cause) in [
        ("spawn", json!({ "name": "a" }), "give a command"),
        ("spawn", json!({ "name": "a", "kind": "claude" }), "needs a prompt"),
        ("spawn", json!({ "name": "a", "kind": "gpt", "prompt": "Go." }), "not a kind of agent"),
        ("spawn", json!({ "name": "a", "command": ["true"], "cwd": "nowhere" }), "not a directory"),
        ("spawn", json!({ "name": "a", "command": ["true"], "deni": ["Bash"] }), "unknown field `deni`"),
        ("spawn", json!({ "name": "a", "command": ["rm", "nothing"] }), "denied"),
        ("spawn", json!({ "name": "a", "command": ["no-such-program"] }), "could not start"),
        ("approve", json!({}), "exactly one of"),
        ("approve", json!({ "tickets": ["?"] }), "ticket"),
        ("wait", json!({ "agents": ["nobody"] }), "no agent below you"),
        ("wait", json!({ "timeout_seconds": -1 }), "timeout_seconds"),
    ] {
        let why = lead.call(tool, arguments).unwrap_err();
        assert!(why.contains(cause), "{cause}: {why}");
    }
    lead.send("{");
    assert_eq!(lead.message(Value::Null)["error"]["code"], -32700);
    lead.send(call(1, "overrule", json!({})));
    assert_eq!(lead.message(1)["error"]["code"], -32602);
    lead.send(json!({ "id": 2, "method": "tools/list", "params": { "_meta": { "io.modelcontextprotocol/protocolVersion": "1" } } }));
    assert_eq!(lead.message(2)["error"]["data"], json!({ "supported": ["2026-07-28"], "requested": "1" }));
    world.run(&["mcp", "serve", "--may-approve", "Bash("]).exits(2);
}

#[test]
fn calls_that_are_piped_in_are_answered() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let mut lead = Client::start(&world, &["mcp", "serve"]);
    lead.send(call(1, "list", json!({})));
    let replies = lead.finish().exits(0).json();
    assert_eq!((&replies[0]["id"], &replies[0]["result"]["isError"]), (&json!(1), &json!(false)));
}

#[test]
fn batch_gets_one_array_of_responses() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let mut client = Client::start(&world, &["mcp", "serve"]);
    let notification = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    client.send(json!([notification]));
    let ping = json!({ "jsonrpc": "2.0", "id": 2, "method": "ping" });
    client.send(json!([crate::client::call(1, "list", json!({})), notification, ping]));
    let lines = client.finish().exits(0).json();
    assert_eq!(lines.len(), 1, "{lines:?}");
    assert_eq!(Vec::from_iter(lines[0].as_array().unwrap().iter().map(|response| &response["id"])), [2, 1]);
}

#[test]
fn lead_interrupts_and_resumes_its_child() {
    let world = World::new();
    let _leader = world.serve(&["--allowed-tools", "Agent", "--allowed-tools", "Bash"]);
    let mut lead = Client::start(&world, &["mcp", "serve"]);
    let command = ["sh", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/swarm/fake_agent.sh")];
    let child = json!({ "name": "a", "kind": "acp", "command": command, "prompt": "HANG", "sandbox": false, "max_tokens": 9000 });
    lead.call("spawn", child).unwrap();
    eventually("the prompt", || world.project().join("prompts").exists().then_some(()));
    lead.call("send", json!({ "to": "a", "text": "second", "interrupt": true })).unwrap();
    assert_eq!(wait(&mut lead)["agents"][0]["tokens"], 2000);
    assert_eq!(
        lead.call("send", json!({ "to": "a", "text": "third" })),
        Ok(json!({ "sent_to": "a", "resumed": true }))
    );
    let agent = &wait(&mut lead)["agents"][0];
    assert_eq!((&agent["tokens"], &agent["output"]), (&json!(3000), &json!("reply")));
    let agents = world.run(&["agents", "--json"]).json();
    assert!(agents.iter().any(|agent| agent["budget"]["maxTokens"] == 9000), "{agents:#?}");
}
