//! `askup doctor`, and the files that askup generates for the system.

mod support;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use support::{Process, World};

/// The failed checks, each with what was found and its fix. Only `bin` is on the `PATH`.
fn failures(world: &World, status: i32) -> Vec<String> {
    let doctor = Process::start(world.command(&["doctor", "--json"]).env("PATH", world.project().join("bin")));
    let failed = doctor.finish().exits(status).json().into_iter().filter(|finding| finding["status"] == "fail");
    failed.map(|finding| ["check", "found", "fix"].map(|key| finding[key].as_str().unwrap()).join(": ")).collect()
}

#[test]
fn doctor_passes_a_new_and_a_working_installation() {
    let world = World::new();
    assert_eq!(failures(&world, 0), [""; 0]);
    let _leader = world.serve(&[]);
    world.ask_shell("a", "ls").finish().exits(0);
    assert_eq!(failures(&world, 0), [""; 0]);
}

#[test]
fn doctor_names_each_fault_and_its_fix() {
    let world = World::new();
    let leader = world.serve(&[]);
    world.ask_shell("a", "ls findable").finish().exits(0);
    world.run(&["shutdown"]).exits(0);
    leader.finish();
    let segment = world.state().mailbox().join("journal/0000000001.log");
    let mut bytes = fs::read(&segment).unwrap();
    let place = bytes.windows(8).position(|window| window == b"findable").unwrap();
    bytes[place] ^= 1;
    fs::write(segment, bytes).unwrap();
    fs::set_permissions(world.state().path(), fs::Permissions::from_mode(0o755)).unwrap();
    let keyless = r#"{"classifier":{"api":"anthropic","url":"http://127.0.0.1:9","model":"m","keyEnv":"NO_SUCH_KEY"}}"#;
    world.write("../home/.config/askup/settings.json", keyless);
    let claude = world.write("bin/claude", "#!/bin/sh\necho 1.0\n");
    fs::set_permissions(claude, fs::Permissions::from_mode(0o755)).unwrap();
    let stale = r#"{"hooks":{"PreToolUse":[{"hooks":[{"type":"command","command":"/gone/askup hook claude"}]}]}}"#;
    world.write("../home/.claude/settings.json", stale);

    let found = failures(&world, 1).join("\n");
    for expected in
        ["chmod 700", "askup repair", "NO_SUCH_KEY", "/gone/askup, which is gone: run `askup install claude`"]
    {
        assert!(found.contains(expected), "{expected} is not in {found}");
    }
    world.write(".askup/settings.json", "{\n]");
    assert!(failures(&world, 1).join("\n").contains(".askup/settings.json:2"));
}

#[test]
fn bash_completes_a_command_and_its_flags() {
    let world = World::new();
    world.write("askup.bash", world.run(&["completions", "bash"]).exits(0).stdout);
    let complete = "source askup.bash; COMP_WORDS=(askup approve --alw); COMP_CWORD=2; _askup askup --alw approve; echo $COMPREPLY";
    assert_eq!(Process::start(world.program("bash").args(["-c", complete])).finish().stdout, "--always\n");
}

#[test]
fn there_is_a_man_page_for_each_command_and_a_unit_for_this_program() {
    let world = World::new();
    world.run(&["man", "--dir", "pages"]).exits(0);
    assert!(fs::read_to_string(world.project().join("pages/askup-approve.1")).unwrap().contains(".SH OPTIONS"));
    let unit = Process::start(world.command(&["systemd"]).env("ASKUP_DIR", "/a 100%")).finish().exits(0).stdout;
    assert!(unit.contains("askup\" serve\nEnvironment=\"ASKUP_DIR=/a 100%%\"\n"), "{unit}");
}
