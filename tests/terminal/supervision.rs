//! The overview, transcripts, reviews and the history on a pseudo-terminal.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::models::{Model, Step};
use crate::pty::Pty;
use crate::shop::{self, AgentReaper, FIX_TOTAL, RENAME_TOTAL, format_agent};
use crate::support::{Process, World, eventually};
use crate::{ENTER, decision};

const RIGHT: &str = "\x1b[C";

fn open_inbox(world: &World) -> Pty {
    Pty::start(world.command(&["inbox"]), 120, 36)
}

#[test]
fn a_merge_is_reviewed_commented_on_and_landed() {
    let world = World::new();
    let (_leader, _reaper) = (world.serve(&[]), AgentReaper(&world));
    shop::create_repository(&world);
    let keys = format!("merge = true\n{}", shop::format_blocking_verify(&world));
    let wait_for_rename = "until [ -e \"$HOME/go\" ]; do sleep 0.1; done";
    let tables = [
        format_agent("rename", "merge = true", RENAME_TOTAL),
        format_agent("fix", &keys, &format!("{wait_for_rename}\n{FIX_TOTAL}")),
    ];
    let run = shop::start_swarm(&world, &tables);
    world.pending(1);
    world.write("../home/go", "");
    let inbox = open_inbox(&world);
    inbox.sees("also changes src/cart.rs");
    inbox.save_screen("merge");
    inbox.on("Merge askup/rename", "v");
    inbox.on("rename → main", "jjjjjjc");
    inbox.on("Comment on src/cart.rs:7", &format!("Keep the old name{ENTER}"));
    inbox.on("1 comment", "");
    inbox.save_screen("review");
    inbox.send("s");
    inbox.on("Send 1 comment to rename", ENTER);
    inbox.on("Merge askup/fix", "4");
    let denied = world.run(&["log", "--json"]).json().into_iter().find(|line| line["behavior"] == "deny").unwrap();
    assert!(world.run(&["why", denied["ticket"].as_str().unwrap()]).stdout.contains("Keep the old name"));

    inbox.on("unmerged", "g");
    inbox.save_screen("overview");
    inbox.on("rename · ", "v");
    inbox.on("rename → main", "x");
    inbox.on("Discard askup/rename", ENTER);
    inbox.on("To restore it", "1");

    world.write("NEWS", "moved");
    shop::run_git(&world, &["add", "NEWS"]);
    shop::run_git(&world, &["commit", "-qm", "Move the target"]);
    inbox.on("verify passed", "v");
    inbox.on("fix → main", "]");
    inbox.on("total_counts_each_unit", "m");
    inbox.on("into main?", ENTER);
    inbox.sees("│ running 12 tests");
    world.write("../release", "");
    run.finish();
    assert!(shop::read_cart(&world).contains("fn total(&self) -> u64"));
}

#[test]
fn a_transcript_follows_until_it_is_scrolled_up() {
    let world = World::new();
    let (_leader, _reaper) = (world.serve(&[]), AgentReaper(&world));
    let script = "seq -f 'line %g' 9000; while text=$(askup recv); do seq -f \"$text %g\" 3000; touch \"$text\"; done";
    world.run(&["spawn", "--name", "printer", "--", "sh", "-c", script]).exits(0);
    let inbox = open_inbox(&world);
    inbox.on("line 9000", "\tt");
    inbox.on("Esc back", "f");
    inbox.on("Follow-up for printer", &format!("second{ENTER}"));
    inbox.on("second 3000", "g");
    inbox.sees("line 1 ");
    world.run(&["send", "printer", "third"]).exits(0);
    eventually("the output", || world.project().join("third").exists().then_some(()));
    inbox.on("line 1 ", &"\x1b[6~".repeat(2));
    inbox.on("line 60 ", "G");
    inbox.sees("third 3000");
}

#[test]
fn the_history_outlasts_the_leader_and_is_live_and_searched() {
    let world = World::new();
    let leader = world.serve(&[]);
    decision(world.ask_shell("early", "ls before"), 0);
    drop(leader);
    let _leader = world.serve(&[]);
    let inbox = open_inbox(&world);
    inbox.on("Nobody is waiting", "3");
    inbox.sees("ls before");
    decision(world.ask_shell("late", "ls after"), 0);
    inbox.on("ls after", &format!("/AFTER{ENTER}"));
    inbox.until("only the match", |screen| {
        screen.contents().contains("ls after") && !screen.contents().contains("before")
    });
}

#[test]
fn the_history_is_paged_back_to_its_oldest_entry() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let mut worker = Process::start(world.command(&["worker"]).stdin(Stdio::piped()));
    decision(world.ask_shell("early", "ls oldest"), 0);
    for id in 0..150 {
        let line = json!({ "id": id, "tool": "Bash", "input": { "command": format!("ls part-{id}") } });
        writeln!(worker.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }
    worker.finish().exits(0);
    let inbox = open_inbox(&world);
    inbox.on("Nobody is waiting", "3");
    inbox.sees("ls part-149");
    eventually("the last page", || {
        inbox.send("G");
        inbox.get_contents().contains("$ ls oldest").then_some(())
    });
}

#[test]
fn an_ended_agent_is_resumed_after_a_confirmation() {
    let world = World::new();
    let (_leader, _reaper) = (world.serve(&[]), AgentReaper(&world));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/swarm/fake_agent.sh");
    let flags = ["spawn", "--name", "solo", "--kind", "acp", "--prompt", "first", "--no-sandbox", "--", "sh", script];
    world.run(&flags).exits(0);
    world.run(&["wait", "solo"]).exits(0);
    let inbox = open_inbox(&world);
    inbox.on("Nobody is waiting", "4");
    inbox.on("R resume", "R");
    inbox.on("Resume solo", ENTER);
    let sessions = eventually("a second prompt", || {
        let prompts = std::fs::read_to_string(world.project().join("prompts")).ok()?;
        let sessions: Vec<String> = prompts.lines().filter_map(|line| Some(line.split_once(' ')?.0.into())).collect();
        (sessions.len() == 2).then_some(sessions)
    });
    assert_eq!(sessions[0], sessions[1]);
}

#[test]
fn marks_outlast_a_suspended_leader() {
    let world = World::new();
    let leader = world.serve(&[]);
    let path = world.write("notes.txt", "one\ntwo\n");
    let _worker = world.start(&["ask", "Write", &json!({ "file_path": path, "content": "one\n2\n" }).to_string()]);
    let inbox = open_inbox(&world);
    inbox.on("- two", " ");
    inbox.sees("1 marked");
    leader.signal(Signal::STOP);
    inbox.sees("Lost the leader");
    leader.signal(Signal::CONT);
    inbox.on("1 marked", "d");
    inbox.sees("Denied 1 request");
}

#[test]
fn the_first_frame_of_a_run_replaces_what_the_terminal_held() {
    let world = World::new();
    world.write("swarm.toml", format_agent("solo", "", "askup exec -- make"));
    // The screen that the inbox switches to is not blank, as in a terminal that has only one.
    let script =
        format!("printf '\\033[?1049h\\033[H{}'; exec '{}' run swarm.toml", "#".repeat(300), crate::support::ASKUP);
    let mut command = world.program("sh");
    command.args(["-c", &script]);
    let mut inbox = Pty::start(command, 80, 24);
    inbox.until("a clean header", |screen| {
        let header = screen.rows(0, 80).next().unwrap_or_default();
        header.starts_with(" askup  1 waiting from 1 agent ")
            && !header.contains('…')
            && !screen.contents().contains('#')
    });
    inbox.on("$ make", "d");
    inbox.finish();
}

#[test]
#[ignore = "needs bubblewrap and Claude Code"]
fn attempts_are_started_steered_compared_and_merged() {
    let model = Model::start(|conversation| match conversation.was_told("Change course") {
        true => Step::say("Changed **course**."),
        false => conversation
            .next_of(&[Step::shell("echo $ASKUP_AGENT > author.txt; [ $ASKUP_AGENT = sign-2 ] || sleep 100")]),
    });
    let world = World::new();
    let (_leader, _reaper) = (world.serve(&[]), AgentReaper(&world));
    shop::create_repository(&world);
    model.settle_in(&world.root().join("home"));
    let mut command = world.command(&["inbox"]);
    model.equip(&mut command);
    let inbox = Pty::start(command, 120, 36);
    inbox.on("Nobody is waiting", "4+");
    inbox.on("claude", &format!("Sign\t\t\t{RIGHT}"));
    inbox.on("‹ 2 ›", ENTER);
    inbox.on("waiting for review", "G");
    inbox.on("sign-1 · running", ENTER);
    inbox.on("sleep 100", "i");
    inbox.on("Interrupt sign-1", &format!("Change course{ENTER}"));
    inbox.sees("Changed course.");
    inbox.save_screen("transcript");
    inbox.on("sign-1 · waiting for review", "=");
    inbox.sees("+ sign-1");
    inbox.save_screen("attempts");
    inbox.on("+ sign-2", "\tm");
    inbox.on("Merge askup/sign-2", ENTER);
    let read_author = || std::fs::read_to_string(world.project().join("author.txt")).ok();
    assert_eq!(eventually("the merge", read_author), "sign-2\n");
}
