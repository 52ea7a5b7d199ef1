//! Many worker processes at once, each of which must get exactly its own answers. Calls are posted, never run.

use std::collections::{BTreeMap, HashMap};
use std::{fs, thread};

use askup_client::{Event, Response, blocking};
use serde_json::{Value, json};

use crate::lines::Lines;
use crate::support::World;
use crate::text;

const WORKERS: usize = 64;

/// The approver's choice, which the test can work out again from the id alone.
fn approver_allows(id: &str) -> bool {
    id.bytes().map(usize::from).sum::<usize>() % 3 != 0
}

fn replay(world: &World, runs: Vec<Vec<Value>>) {
    let _leader = world.serve(&["--disallowed-tools", "Bash(git push:*)"]);
    let approver = blocking::Approver::connect(world.client()).unwrap();
    let mut watch = approver.watch();
    thread::spawn(move || {
        while let Ok(events) = watch.next_batch() {
            for event in events {
                let requests = match event {
                    Event::Snapshot(snapshot) => snapshot.pending,
                    Event::Pending(request) => vec![request],
                    Event::Disconnected => return,
                    _ => continue,
                };
                for request in requests {
                    let response = if approver_allows(&request.id) { Response::allow() } else { Response::deny() };
                    let message = format!("{} {}", request.agent, request.id);
                    approver.answer(request.ticket, response.with_message(message)).unwrap();
                }
            }
        }
    });

    // Every worker uses the same ids, so a reply that went astray would be taken for another's.
    let mut calls: Vec<Vec<Value>> = vec![Vec::new(); WORKERS];
    for (number, run) in runs.into_iter().enumerate() {
        calls[number % WORKERS].extend(run);
    }
    let mut workers: Vec<_> = (0..WORKERS).map(|number| Lines::named(world, &format!("w{number}"))).collect();
    thread::scope(|scope| {
        for (worker, calls) in workers.iter_mut().zip(&calls) {
            scope.spawn(move || {
                for (id, call) in calls.iter().enumerate() {
                    worker.send(json!({ "id": format!("r{id}"), "tool": call["tool"], "input": call["input"] }));
                }
            });
        }
    });

    let mut decisions = HashMap::new();
    for (number, worker) in workers.into_iter().enumerate() {
        for reply in worker.finish().json() {
            let (agent, id) = (format!("w{number}"), text(&reply, "id"));
            if reply["by"] == "person" {
                assert_eq!(reply["message"], format!("{agent} {id}"));
                assert_eq!(reply["behavior"] == "allow", approver_allows(&id));
            } else {
                assert_eq!(reply["by"], "policy", "{reply}");
            }
            assert!(decisions.insert((agent, id), reply).is_none(), "a second decision");
        }
    }
    assert_eq!(decisions.len(), calls.iter().map(Vec::len).sum::<usize>());
    for kind in [["allow", "policy"], ["deny", "policy"], ["allow", "person"], ["deny", "person"]] {
        assert!(decisions.values().any(|reply| reply["behavior"] == kind[0] && reply["by"] == kind[1]), "no {kind:?}");
    }

    for line in world.run(&["log", "--json"]).exits(0).json() {
        let (agent, id) = (text(&line, "agent"), text(&line, "id"));
        assert_eq!(
            line["tool"],
            calls[agent[1..].parse::<usize>().unwrap()][id[1..].parse::<usize>().unwrap()]["tool"]
        );
        let reply = decisions.remove(&(agent, id)).expect("each request is logged once");
        assert_eq!([&line["behavior"], &line["by"]], [&reply["behavior"], &reply["by"]]);
    }
    assert!(decisions.is_empty(), "{} requests are not in the log", decisions.len());
    world.run(&["log", "--verify"]).exits(0);
}

#[test]
fn made_up_runs_each_get_their_own_answers() {
    let commands = ["ls", "make all", "git push origin", "cat a.txt", "npm test", "rm -r build"];
    let call = |step: usize| json!({ "tool": "Bash", "input": { "command": commands[step % commands.len()] } });
    replay(&World::new(), (0..WORKERS).map(|run| (run..run + 20).map(call).collect()).collect());
}

#[test]
#[ignore = "needs recorded calls, in the file that ASKUP_TRACES names"]
fn recorded_runs_each_get_their_own_answers() {
    let path = std::env::var_os("ASKUP_TRACES").expect("ASKUP_TRACES must name a file of recorded calls");
    let world = World::new();
    let recorded = fs::read_to_string(path).unwrap().replace("{cwd}", world.project().to_str().unwrap());
    let mut runs: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for line in recorded.replace("{home}", world.root().join("home").to_str().unwrap()).lines() {
        let call: Value = serde_json::from_str(line).unwrap();
        runs.entry(format!("{} {}", call["source"], call["run"])).or_default().push(call);
    }
    replay(&world, runs.into_values().collect());
}
