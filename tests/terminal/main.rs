//! The terminal inbox on a real pseudo-terminal, with a real leader and real workers.

#[path = "../../crates/cli/backend.rs"]
mod backend;
#[path = "../vendors/models/mod.rs"]
mod models;
mod pty;
#[path = "../support/shop.rs"]
mod shop;
mod supervision;
#[path = "../support/mod.rs"]
mod support;

use std::io::Write;
use std::process::Stdio;

use askup_client::Approver;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use self::pty::Pty;
use self::support::{Process, World};

const ENTER: &str = "\r";
const CTRL_U: &str = "\x15";

fn inbox(world: &World) -> Pty {
    Pty::start(world.command(&["inbox"]), 80, 24)
}

#[track_caller]
fn decision(worker: Process, status: i32) -> Value {
    worker.finish().exits(status).json().remove(0)
}

/// Twenty workers, each waiting on the same three calls.
fn twenty_agents(world: &World) -> Vec<Process> {
    let calls = [
        ("Bash", json!({ "command": "cargo publish --dry-run" })),
        ("WebFetch", json!({ "url": "https://example.com/spec", "prompt": "Summarise it" })),
        ("Edit", json!({ "file_path": world.project().join("a.rs"), "old_string": "u32", "new_string": "u64" })),
    ];
    let start = |number| {
        let mut worker =
            Process::start(world.command(&["worker", "--agent", &format!("agent-{number}")]).stdin(Stdio::piped()));
        for (tool, input) in &calls {
            writeln!(worker.child.stdin.as_mut().unwrap(), "{}", json!({ "id": tool, "tool": tool, "input": input }))
                .unwrap();
        }
        worker
    };
    let workers = (1..=20).map(start).collect();
    world.pending(60);
    workers
}

#[track_caller]
fn assert_all_allowed(workers: Vec<Process>) {
    let decisions: Vec<_> = workers.into_iter().flat_map(|worker| worker.finish().json()).collect();
    assert_eq!(decisions.iter().filter(|line| line["behavior"] == "allow" && line["by"] == "person").count(), 60);
}

#[test]
fn sixty_requests_of_three_kinds_are_cleared_with_three_keys() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let workers = twenty_agents(&world);
    let inbox = inbox(&world);
    for waiting in [60, 40, 20] {
        inbox.on(&format!("{waiting} waiting from 20 agents"), "a");
    }
    inbox.sees("nothing waiting");
    assert_all_allowed(workers);
}

#[test]
fn a_review_of_all_marks_does_not_sweep_in_an_arrival() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let workers = twenty_agents(&world);
    let inbox = inbox(&world);
    inbox.on("60 waiting", "*");
    inbox.on("60 marked", "a");
    inbox.sees("60 requests");
    let late = world.ask_shell("late", "cargo publish --dry-run");
    inbox.on("61 waiting", "G");
    inbox.on("a allow", "a");
    assert_all_allowed(workers);
    assert_eq!(world.pending(1)[0]["agent"], "late");
    inbox.on("1 waiting from 1 agent", "d");
    assert_eq!(decision(late, 1)["by"], "person");
}

#[test]
fn a_person_edits_explains_teaches_and_answers_a_question() {
    let world = World::new();
    let _leader = world.serve(&["--disallowed-tools", "Bash(curl:*)"]);
    let mut inbox = inbox(&world);
    inbox.sees("Nobody is waiting");

    let worker = world.ask_shell("a", "make deploy");
    inbox.on("$ make deploy", "e");
    inbox.on("Edit the input", &format!("{CTRL_U}make check{ENTER}"));
    assert_eq!(decision(worker, 0)["updatedInput"], json!({ "command": "make check" }));
    assert!(inbox.written().contains('\x07'));

    let worker = world.ask_shell("a", "make release");
    inbox.on("$ make release", "D");
    inbox.on("tell the agent why", &format!("\x1b[200~not\rtoday\x1b[201~{ENTER}"));
    assert_eq!(decision(worker, 1)["message"], "not\ntoday");

    let first = world.ask_shell("a", "npm run build");
    inbox.sees("$ npm run build");
    let second = world.ask_shell("b", "npm run lint");
    inbox.on("2 waiting from 2", "A");
    inbox.on("Always allow", &format!("{CTRL_U}Bash(npm run:*)"));
    inbox.on("settles 2 waiting requests", ENTER);
    assert_eq!([decision(first, 0)["by"].take(), decision(second, 0)["by"].take()], ["person", "policy"]);
    assert!(
        std::fs::read_to_string(world.project().join(".askup/settings.local.json"))
            .unwrap()
            .contains("Bash(npm run:*)")
    );

    let input =
        json!({ "questions": [{ "question": "Which?", "options": [{ "label": "This" }, { "label": "That" }] }] });
    let worker = world.start(&["ask", "AskUserQuestion", &input.to_string()]);
    inbox.on("? Which?", "a");
    inbox.on("Question 1 of 1", &format!("j{ENTER}"));
    assert_eq!(decision(worker, 0)["updatedInput"]["answers"], json!({ "Which?": "That" }));

    inbox.on("Nobody is waiting", "3");
    inbox.on("Bash make release", "q");
    assert_eq!(inbox.finish(), Some(0));
}

#[test]
fn it_says_that_the_leader_is_lost_and_catches_up() {
    let world = World::new();
    let leader = world.serve(&[]);
    let before = world.ask_shell("a", "make before");
    let inbox = inbox(&world);
    inbox.sees("$ make before");
    drop(leader);
    inbox.sees("Lost the leader");
    let _leader = world.serve(&[]);
    let after = world.ask_shell("b", "make after");
    inbox.on("2 waiting from 2", "a");
    assert_eq!(decision(before, 0)["by"], "person");
    inbox.on("$ make after", "d");
    assert_eq!(decision(after, 1)["by"], "person");
}

#[test]
fn an_answer_given_just_before_leaving_is_delivered() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let worker = world.ask_shell("a", "make");
    let mut inbox = inbox(&world);
    inbox.on("$ make", "aq");
    inbox.finish();
    assert_eq!(decision(worker, 0)["by"], "person");
}

#[test]
fn it_follows_a_resize_and_sends_no_colour_or_foreign_escape() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let _worker = world.ask_shell("a", "make '\x1b]52;c;eA==\x07'");
    let mut command = world.command(&["inbox"]);
    command.env("NO_COLOR", "1");
    let inbox = Pty::start(command, 80, 24);
    inbox.sees("⟨ESC⟩]52;c;eA==⟨U+0007⟩");
    inbox.resize(30, 8);
    inbox.sees("askup needs");
    inbox.resize(132, 40);
    inbox.until("a larger frame, with the selection in reverse and no colour", |screen| {
        let cells = || (0..40).flat_map(|row| (0..132).filter_map(move |column| screen.cell(row, column)));
        screen.cell(38, 131).is_some_and(|cell| cell.contents() == "╯")
            && screen.cell(2, 100).is_some_and(vt100::Cell::inverse)
            && cells().all(|cell| cell.fgcolor() == vt100::Color::Default)
    });
    assert!(!inbox.written().contains("\x1b]52"));
}

#[test]
fn ctrl_c_and_signals_restore_the_terminal() {
    let world = World::new();
    let _leader = world.serve(&[]);
    for signal in [None, Some(Signal::TERM), Some(Signal::HUP)] {
        let mut inbox = inbox(&world);
        inbox.sees("Nobody is waiting");
        match signal {
            Some(signal) => kill_process(Pid::from_child(&inbox.child), signal).unwrap(),
            None => inbox.send("\x03"),
        }
        assert_eq!(inbox.finish(), Some(0));
    }
}

/// Runs itself again on the pseudo-terminal, where it opens the inbox and panics when a request arrives.
#[test]
fn a_panic_restores_the_terminal_and_can_be_read() {
    const INSIDE: &str = "ASKUP_TEST_PANICS";
    if std::env::var_os(INSIDE).is_some() {
        return tokio::runtime::Runtime::new().unwrap().block_on(async {
            let approver = Approver::connect().await.unwrap();
            let bomb = async {
                let mut watch = approver.watch();
                while !matches!(watch.next().await.unwrap(), askup_client::Event::Pending(_)) {}
                panic!("the last words");
            };
            askup_inbox::terminal::run(&backend::create_workspace(approver.clone(), false).unwrap(), None, bomb)
                .await
                .unwrap();
        });
    }
    let world = World::new();
    let _leader = world.serve(&[]);
    let mut command = world.program(std::env::current_exe().unwrap());
    command.args(["--exact", "a_panic_restores_the_terminal_and_can_be_read", "--nocapture"]).env(INSIDE, "1");
    let mut inbox = Pty::start(command, 80, 40);
    inbox.on("Nobody is waiting", "");
    let _worker = world.ask_shell("a", "make");
    assert_eq!(inbox.finish(), Some(101));
    inbox.sees("the last words");
}

#[test]
fn without_a_terminal_it_says_what_to_do_and_without_a_leader_it_starts_one() {
    let world = World::new();
    assert!(world.run(&["inbox"]).exits(2).stderr.contains("askup pending"));
    let mut inbox = inbox(&world);
    inbox.sees("Nobody is waiting.");
    let asking = world.ask_shell("lint", "make");
    inbox.sees("$ make");
    world.run(&["deny", "--all"]).exits(0);
    decision(asking, 1);
    inbox.send("q");
    assert_eq!(inbox.finish(), Some(0));
    world.run(&["shutdown"]).exits(0);
}

#[test]
fn a_swarm_opens_the_inbox_with_live_output_modes_and_stopping() {
    let world = World::new();
    let _leader = world.serve(&[]);
    world.write(
        "agent.sh",
        "echo starting up\naskup ask Bash '{\"command\":\"make\"}' >/dev/null\necho got an answer\naskup recv\n",
    );
    world.write("swarm.toml", "[[agent]]\nname = \"solo\"\ncommand = [\"sh\", \"agent.sh\"]\n");
    let mut inbox = Pty::start(world.command(&["run", "swarm.toml"]), 130, 30);
    inbox.sees("starting up");
    inbox.on("$ make", "a");
    inbox.on("got an answer", "\t");
    inbox.on("Shift+Tab mode", "\x1b[Z");
    inbox.on("● acceptEdits", ENTER);
    inbox.on("solo · waiting for a message · acceptEdits", "x");
    inbox.on("Stop solo", ENTER);
    assert_eq!(inbox.finish(), Some(1));
}
