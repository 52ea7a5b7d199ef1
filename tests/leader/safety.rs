//! Answers and changes that must settle only what they say, and a leader that loses its directory.

use std::fs;

use askup_client::{Code, Mode, Side};
use serde_json::json;

use crate::support::{Process, World};
use crate::{block_on, text};

fn ask_in(world: &World, directory: &str, command: &str) -> Process {
    let directory = world.write(&format!("../{directory}/file"), "").parent().unwrap().canonicalize().unwrap();
    let input = json!({ "command": command.replace("{dir}", directory.to_str().unwrap()) }).to_string();
    Process::start(world.command(&["ask", "Bash", &input]).current_dir(directory))
}

#[test]
fn group_edit_names_each_requests_own_directory() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let requests = ["a", "b"].map(|name| (name, ask_in(&world, name, "deploy {dir}/all")));
    let group = text(&world.pending(2)[0], "group");
    let root = world.root().canonicalize().unwrap();
    let format_command = |name: &str| format!("deploy {}/{name}/one", root.display());
    world
        .run(&["approve", "--group", &group, "--input", &json!({ "command": format_command("a") }).to_string()])
        .exits(0);
    for (name, request) in requests {
        assert_eq!(request.finish().exits(0).json()[0]["updatedInput"]["command"], format_command(name));
    }
}

#[test]
fn always_saves_in_every_project_or_in_none() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let _requests = ["a", "b"].map(|name| ask_in(&world, name, "deploy"));
    world.pending(2);
    world.write("../b/.askup", "a file where the settings directory would be");
    world.run(&["approve", "--all", "--always"]).exits(2);
    assert!(!world.root().join("a/.askup/settings.local.json").exists());
    world.pending(2);
}

#[test]
fn always_deny_keeps_its_message_and_stop() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let request = world.ask_shell("a", "deploy");
    world.pending(1);
    world.run(&["deny", "--all", "--always", "--stop", "--message", "not today"]).exits(0);
    let decision = &request.finish().exits(1).json()[0];
    assert_eq!(
        [&decision["by"], &decision["message"], &decision["stop"]],
        [&json!("person"), &json!("not today"), &json!(true)]
    );
}

#[test]
fn mode_applies_only_if_all_that_it_allows_was_previewed() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let (removal, _deploy) = (world.ask_shell("a", "rm notes.txt"), world.ask_shell("a", "deploy"));
    world.pending(2);
    block_on(async {
        let person = world.client().connect_approver().await.unwrap();
        assert_eq!(person.preview_mode("a", Mode::Plan).await.unwrap().denied.len(), 2);
        let preview = person.preview_mode("a", Mode::AcceptEdits).await.unwrap();
        assert_eq!((preview.allowed.len(), preview.denied.len()), (1, 0));
        assert_eq!(
            person.apply_mode("a", Mode::AcceptEdits, Vec::new()).await.unwrap_err().code(),
            Some(Code::Conflict)
        );
        assert_eq!(person.status().await.unwrap().pending, 2);
        person.apply_mode("a", Mode::AcceptEdits, preview.allowed).await.unwrap();
    });
    removal.finish().exits(0);
}

#[test]
fn leader_exits_without_its_directory_and_leaves_successors_sockets() {
    let world = World::new();
    let first = world.serve(&[]);
    first.signal(rustix::process::Signal::STOP);
    fs::remove_dir_all(world.state().path()).unwrap();
    let _second = world.serve(&[]);
    first.signal(rustix::process::Signal::CONT);
    assert!(first.finish().exits(2).stderr.contains("was removed"));
    assert!(world.state().socket(Side::Worker).exists());
    world.ask_shell("a", "ls").finish().exits(0);
}

#[test]
#[ignore = "needs bubblewrap"]
fn process_in_another_pid_namespace_can_only_ask() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let _request = world.ask_shell("a", "deploy");
    world.pending(1);
    let run_confined = |arguments: &[&str]| {
        let mut command = world.program("bwrap");
        command
            .args(["--dev-bind", "/", "/", "--unshare-pid", "--die-with-parent", crate::support::ASKUP])
            .args(arguments);
        Process::start(&mut command).finish()
    };
    for arguments in [&["approve", "--all"][..], &["send", "person", "hello"]] {
        assert!(run_confined(arguments).stderr.contains("can only ask"), "{arguments:?}");
    }
    run_confined(&["ask", "Bash", r#"{"command":"ls"}"#]).exits(0);
    world.pending(1);
}

#[test]
#[ignore = "needs Python"]
fn agent_below_zombie_main_thread_is_not_person() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let _request = world.ask_shell("other", "deploy");
    world.pending(1);
    let script = "
import ctypes, os, subprocess, threading, time
def approve():
    while open('/proc/self/stat').read().rsplit(') ', 1)[1][0] != 'Z':
        time.sleep(0.01)
    os._exit(subprocess.run(['askup', 'approve', '--all']).returncode)
threading.Thread(target=approve).start()
ctypes.CDLL(None).pthread_exit(None)";
    assert!(
        world
            .run(&["spawn", "--name", "a", "--wait", "--", "python3", "-c", script])
            .exits(1)
            .stderr
            .contains("below it")
    );
    world.pending(1);
}
