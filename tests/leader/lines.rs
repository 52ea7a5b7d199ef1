//! `askup worker`, and a handle on one for the other tests.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Finished, Process, World, eventually};

pub struct Lines(pub Process);

impl Lines {
    pub fn start(command: &mut Command) -> Self {
        Self(Process::start(command.stdin(Stdio::piped())))
    }

    pub fn named(world: &World, name: &str) -> Self {
        Self::start(&mut world.command(&["worker", "--agent", name]))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.child.stdin.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub fn send(&mut self, line: Value) {
        self.write(format!("{line}\n"));
    }

    pub fn shell(&mut self, id: &str, command: &str) {
        self.send(json!({ "id": id, "tool": "Bash", "input": { "command": command } }));
    }

    #[track_caller]
    pub fn replies(&self, count: usize) -> Vec<Value> {
        let output = eventually("replies", || Some(self.0.stdout()).filter(|text| text.lines().count() >= count));
        output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn finish(self) -> Finished {
        self.0.finish().exits(0)
    }
}

#[test]
fn an_id_sent_again_gets_the_stored_decision_and_belongs_to_one_client() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let mut worker = Lines::named(&world, "a");
    worker.shell("r1", "make");
    worker.shell("r1", "make");
    world.pending(1);
    world.run(&["approve", "--all"]).exits(0);
    worker.replies(2);
    worker.shell("r1", "make");
    worker.replies(3);
    worker.shell("r1", "make install");
    let replies = worker.finish().json();
    assert_eq!(replies[0]["behavior"], "allow");
    assert_eq!([&replies[1], &replies[2]], [&replies[0]; 2]);
    assert!(replies[3]["error"].as_str().unwrap().contains("already used"), "{replies:?}");

    let mut next_run = Lines::named(&world, "a");
    next_run.shell("r1", "make");
    world.pending(1);
    world.run(&["deny", "--all"]).exits(0);
    assert_eq!(next_run.finish().json()[0]["behavior"], "deny");
}

#[test]
fn a_cancelled_request_leaves_the_inbox_and_gets_no_line() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let mut worker = Lines::named(&world, "a");
    worker.shell("r1", "make");
    let ticket = crate::text(&world.pending(1)[0], "ticket");
    worker.send(json!({ "cancel": "r1" }));
    world.pending(0);
    assert!(world.run(&["approve", &ticket]).exits(1).stderr.contains("withdrawn"));
    assert_eq!(worker.finish().stdout, "");
    assert_eq!(world.run(&["log", "--json"]).json()[0]["behavior"], Value::Null);
}

#[test]
fn lines_as_people_save_them_are_read_and_bad_ones_do_not_stop_the_rest() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let mut worker = Lines::named(&world, "a");
    worker.write("\u{feff}{\"id\":\"bom\",\"tool\":\"Bash\",\"input\":{\"command\":\"ls\"}}\r\n\r\n  \n");
    worker.write("{\"id\":\"no input\",\"tool\":\"Bash\"}\nrubbish\n");
    worker.write("{\"id\":\"twice\",\"tool\":\"Bash\",\"input\":{\"command\":\"ls\",\"command\":\"rm x\"}}\n");
    worker.write(b"{\"id\":\"latin\",\"tool\":\"Bash\",\"input\":{\"command\":\"ls caf\xe9\"}}\n");
    worker.write("{\"id\":7,\"tool\":\"Bash\",\"input\":{\"command\":\"ls café\"}}");
    let replies = worker.finish().json();
    let allowed: Vec<_> = replies.iter().filter(|line| line["behavior"] == "allow").map(|line| &line["id"]).collect();
    assert_eq!(allowed, [&json!("bom"), &json!(7)]);
    let errors: Vec<_> = replies.iter().filter_map(|line| line["error"].as_str()).collect();
    assert_eq!(errors.len(), 4, "{replies:?}");
    assert!(errors.iter().any(|error| error.starts_with("line 5:")), "{errors:?}");
    assert!(errors.iter().any(|error| error.contains("appears twice")), "{errors:?}");
}

#[test]
fn a_tools_own_check_can_only_make_the_verdict_stricter() {
    let world = World::new();
    let _leader = world.serve(&["--allowed-tools", "Deploy"]);
    let mut worker = Lines::named(&world, "a");
    worker.send(json!({ "id": "no", "tool": "Deploy", "input": {}, "check": { "refuse": "it is Friday" } }));
    worker.send(json!({ "id": "ask", "tool": "Deploy", "input": {}, "check": { "ask": "production" } }));
    assert!(crate::text(&worker.replies(1)[0], "reason").contains("it is Friday"));
    assert_eq!(world.pending(1)[0]["personOnly"], true);
}

#[test]
fn requests_are_withdrawn_when_the_program_that_reads_the_decisions_dies() {
    let world = World::new();
    let _leader = world.serve(&["--grace", "600"]);
    let mut worker = world.command(&["worker"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(worker.stdin.take().unwrap(), r#"{{"id":"r1","tool":"Deploy","input":{{}}}}"#).unwrap();
    world.pending(1);
    drop(worker.stdout.take());
    world.pending(0);
    assert_eq!(worker.wait().unwrap().code(), Some(2));
}
