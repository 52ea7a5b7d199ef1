//! The proxy in front of a server that echoes, so that the client sees whatever reached it.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::client::{Client, call, cancel, ticket};
use crate::support::{World, eventually};

fn proxy(world: &World, flags: &[&str]) -> Client {
    Client::start(world, &[&["mcp", "proxy", "--name", "db"], flags, &["--", "tee", "reached"]].concat())
}

/// Ends the session, and gives all that the server was sent.
fn reached(world: &World, client: Client) -> String {
    client.finish().exits(0);
    fs::read_to_string(world.project().join("reached")).unwrap()
}

#[test]
fn lines_pass_byte_for_byte_even_if_the_input_ends_at_once() {
    let world = World::new();
    let _leader = world.serve(&["--allowed-tools", "mcp__db__get"]);
    let mut client = proxy(&world, &[]);
    let lines = [
        "{ \"id\" : 1.0, \"method\":\"initialize\", \"params\":{\"z\":1e400,\"a\":\"\\u00e9é\"} }\r",
        "",
        r#"[{"id":2,"method":"ping"} , {"id":"s1","result":{}}]"#,
        r#"{"method":"notifications/cancelled","params":{"requestId":1}}"#,
        r#" {"id":3,"method":"tools\/call","params":{"name":"get","arguments":{"n": 12345678901234567890123}}}"#,
        &call(4, "get", json!({ "text": "x".repeat(8 << 20) })).to_string(),
    ];
    lines.iter().for_each(|line| client.send(line));
    let finished = client.finish().exits(0);
    assert!(finished.stdout == lines.join("\n") + "\n", "{:.900}", finished.stdout);
}

#[test]
fn calls_wait_together_and_each_gets_its_own_answer() {
    let world = World::new();
    let _leader = world.serve(&["--disallowed-tools", "mcp__db__drop"]);
    let mut client = proxy(&world, &["--agent", "desk"]);
    (0..200).for_each(|id| client.send(call(id, "put", json!({ "row": id }))));
    client.send(json!({ "id": "ping", "method": "ping" }));
    assert_eq!(client.message("ping")["method"], "ping");
    assert!(client.call("drop", json!({})).unwrap_err().contains("mcp__db__drop"));

    let waiting = world.pending(200);
    assert_eq!((&waiting[0]["tool"], &waiting[0]["agent"]), (&json!("mcp__db__put"), &json!("desk")));
    world.run(&["deny", ticket(&waiting[0]), "--message", "Not that row."]).exits(0);
    assert_eq!(client.result(0), Err("[askup] This call was denied: Not that row.".into()));
    world.run(&["approve", ticket(&waiting[1]), "--input", r#"{"row":-1}"#]).exits(0);
    world.run(&["approve", "--all"]).exits(0);
    client.message(199);

    let calls = Vec::from_iter(reached(&world, client).lines().skip(1).map(|line| line.parse::<Value>().unwrap()));
    let rest = (2..200).map(|id| call(id, "put", json!({ "row": id })));
    assert_eq!(calls, Vec::from_iter([call(1, "put", json!({ "row": -1 }))].into_iter().chain(rest)));
}

#[test]
fn a_call_that_was_cancelled_or_abandoned_never_runs() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let mut client = proxy(&world, &[]);
    client.send(call(1, "put", json!({})));
    client.send(call("1", "put", json!({ "other": true })));
    let waiting = world.pending(2);
    client.send(cancel(1));
    assert_eq!(world.pending(1)[0]["input"]["other"], true);
    world.run(&["approve", ticket(&waiting[0])]).exits(1);
    assert_eq!(client.received(), [] as [Value; 0]);
    assert_eq!(reached(&world, client), "");
    world.pending(0);
}

#[test]
fn no_spelling_takes_a_denied_call_to_the_server() {
    let world = World::new();
    let _leader = world.serve(&["--allowed-tools", "mcp__db", "--disallowed-tools", "mcp__db__drop"]);
    let mut client = proxy(&world, &[]);
    let (ping, get) = (json!({ "id": 2, "method": "ping" }), call(3, "get", json!({})));
    client.send(json!([call(1, "drop", json!({})), ping, get]));
    client.send(r#"{"method":"tools/call","params":{"name":"dr\u006fp"}}"#);
    client.send(r#"{"id":4,"method":"ping","Method":"tools/call","params":{"name":"drop"}}"#);
    client.send(r#"{"id":5,"method":"tools/call","params":{"name":"get","name":"drop"}}"#);
    client.send(r#"{"id":6,"method":"tools/call","params":{"name":"drop","task":{}}}"#);
    client.send(r#"{"id":7,"method":"tools/call","params":{"name":"drop"},}"#);
    // The server echoes, so this is its response to the batch's other requests.
    let responses = [2, 3].map(|id| json!({ "id": id, "result": {} }));
    eventually("the allowed call", || client.received().contains(&get).then_some(()));
    responses.iter().for_each(|response| client.send(response));
    let batch = eventually("the batch's array", || client.received().into_iter().find(Value::is_array));
    assert_eq!((&batch[0]["result"]["isError"], &batch.as_array().unwrap()[1..]), (&json!(true), &responses[..]));
    let code = |id: Value| client.message(id)["error"]["code"].as_i64().unwrap();
    assert_eq!([json!(4), json!(5), json!(6), json!(null)].map(code), [-32600, -32602, -32600, -32700]);
    assert_eq!(reached(&world, client), format!("{ping}\n{get}\n{}\n{}\n", responses[0], responses[1]));
}

#[test]
fn a_waiting_call_reports_rising_progress_and_outlasts_the_leader() {
    let world = World::new();
    let leader = world.serve(&[]);
    let mut client = proxy(&world, &[]);
    let mut put = call(1, "put", json!({}));
    put["params"]["_meta"] = json!({ "progressToken": "t" });
    client.send(&put);
    client.send(call(1, "other", json!({})));
    assert_eq!(client.message(1)["error"]["code"], -32600);
    world.pending(1);
    leader.signal(Signal::KILL);
    leader.finish();

    let progress = eventually("two reports", || {
        let reports = client.received().into_iter().filter(|message| message["params"]["progressToken"] == "t");
        Some(Vec::from_iter(reports.map(|report| report["params"]["progress"].as_f64().unwrap())))
            .filter(|progress| progress.len() >= 2)
    });
    assert!(progress[0] < progress[1] && progress[1] < 0.0, "{progress:?}");
    let _leader = world.serve(&[]);
    world.run(&["approve", ticket(&world.pending(1)[0])]).exits(0);
    eventually("the call to run", || client.received().contains(&put).then_some(()));
}

#[test]
fn with_no_leader_calls_fail_until_there_is_one() {
    let world = World::new();
    let mut client = proxy(&world, &["--timeout", "0.05"]);
    assert!(client.call("get", json!({})).unwrap_err().contains("no leader is running"));
    let _leader = world.serve(&["--allowed-tools", "mcp__db__get"]);
    assert!(client.call("put", json!({})).unwrap_err().contains("denied"));
    let get = call(1, "get", json!({}));
    client.send(&get);
    assert_eq!(reached(&world, client), format!("{get}\n"));
}

#[test]
fn the_proxy_ends_with_its_server_and_the_server_with_its_proxy() {
    let world = World::new();
    let mut client = Client::start(&world, &["mcp", "proxy", "--name", "db", "--", "sh", "-c", "echo '{}'; exit 7"]);
    eventually("the proxy to exit", || client.process.child.try_wait().unwrap());
    assert_eq!(client.finish().exits(7).stdout, "{}\n");

    let deaf = r#"echo '{"id":0}'; exec sleep 100"#;
    let client = Client::start(&world, &["mcp", "proxy", "--name", "db", "--", "sh", "-c", deaf]);
    client.message(0);
    client.process.signal(Signal::TERM);
    client.finish().exits(128 + 15);

    assert!(world.run(&["mcp", "proxy", "--", "no-such-server"]).exits(2).stderr.contains("cannot run no-such-server"));
}

#[test]
fn a_server_whose_command_shows_no_name_is_gated_too() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let mut client = Client::start(&world, &["mcp", "proxy", "--", "sh", "-c", "tee reached"]);
    client.send(call(1, "put", json!({})));
    let tool = world.pending(1)[0]["tool"].as_str().unwrap().to_owned();
    assert!(tool.starts_with("mcp__server-") && tool.ends_with("__put"), "{tool}");
    assert_eq!(reached(&world, client), "");
}

#[test]
fn lone_surrogate_reaches_neither_peer() {
    let world = World::new();
    let _leader = world.serve(&["--allowed-tools", "mcp__db"]);
    let server = r#"printf '%s\n' '{"id":0,"result":"\ud83d"}'; cat > reached"#;
    let mut client = Client::start(&world, &["mcp", "proxy", "--name", "db", "--", "sh", "-c", server]);
    assert_eq!(client.message(0)["result"], "\u{fffd}");
    client.send(r#"{"id":1,"method":"tools/call","params":{"name":"dr\ud800op"}}"#);
    client.send(r#"{"method":"ping","params":["\udc00\ud83d\ude00"]}"#);
    assert!(client.message(1)["error"]["message"].as_str().unwrap().contains("surrogate"));
    assert_eq!(reached(&world, client).trim(), r#"{"method":"ping","params":["\ufffd\ud83d\ude00"]}"#);
}

#[test]
fn server_behind_launcher_does_not_outlive_proxy() {
    let world = World::new();
    // `None` closes the proxy's input.
    for signal in [Some(Signal::TERM), Some(Signal::KILL), None] {
        let launcher = r#"sleep 600 2>/dev/null & echo "{\"id\":0,\"result\":$!}"; wait"#;
        let client = Client::start(&world, &["mcp", "proxy", "--name", "db", "--", "sh", "-c", launcher]);
        let stat_path = format!("/proc/{}/stat", client.message(0)["result"]);
        signal.into_iter().for_each(|signal| client.process.signal(signal));
        client.finish();
        eventually("the server to end", || {
            fs::read_to_string(&stat_path).ok().is_none_or(|stat| stat.contains(") Z")).then_some(())
        });
    }
}

#[test]
fn concurrency_slot_is_freed_when_server_responds() {
    let world = World::new();
    let settings = json!({"permissions": {"allow": ["mcp__db"]}, "concurrency": {"mcp__db": 1}});
    world.write("../home/.config/askup/settings.json", settings.to_string());
    let _leader = world.serve(&[]);
    let respond = r#"s/.*"id":\([0-9]*\).*/{"id":\1,"result":{}}/"#;
    let mut client = Client::start(&world, &["mcp", "proxy", "--name", "db", "--", "sed", "-u", respond]);
    (1..=3).for_each(|id| client.send(call(id, "get", json!({}))));
    (1..=3).for_each(|id| assert_eq!(client.message(id)["result"], json!({})));
}
