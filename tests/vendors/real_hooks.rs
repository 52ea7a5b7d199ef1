//! `askup install` and `askup hook` under each vendor's real program.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use askup_agents::rpc::{Peer, notification};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use serde_json::{Value, json};

use crate::harness::{Person, Stage};
use crate::models::{Model, Step};
use crate::support::{Process, eventually};

const FILES: [&str; 4] = ["allowed", "denied", "open", "asked"];

/// The model touches each of [`FILES`], which have an allow rule, a deny rule, none, and an ask rule.
fn stage(vendor: &str) -> Stage {
    let stage = Stage::new(|_| Model::playing(FILES.map(|name| Step::Shell(format!("touch {name}"))).into()));
    stage.world.set_rules(
        json!({ "allow": ["Bash(touch allowed)"], "deny": ["Bash(touch denied)"], "ask": ["Bash(touch asked)"] }),
    );
    stage.world.run(&["install", vendor]).exits(0);
    stage
}

/// Which of [`FILES`] were made. They are removed, for the next run.
fn made(stage: &Stage) -> Vec<&'static str> {
    FILES.into_iter().filter(|name| std::fs::remove_file(stage.world.project().join(name)).is_ok()).collect()
}

/// With the vendor's own permissions wide open, only the hook stands in the way: of denies and asks, and of everything
/// once askup's settings are broken or its program is gone.
fn binds_with_no_leader(stage: &Stage, settings: &str, program: &str, arguments: &[&str]) {
    let run = || {
        Process::start(stage.program(program).args(arguments)).finish();
        made(stage)
    };
    assert_eq!(run(), ["allowed", "open"]);
    assert!(stage.model.heard("Bash(touch denied)"));
    stage.world.write("../home/.config/askup/settings.json", "{");
    assert_eq!(run(), [""; 0]);
    stage.world.set_rules(json!({}));
    stage.world.write(settings, stage.world.read(settings).unwrap().replace("/askup-hook", "/missing/askup-hook"));
    assert_eq!(run(), [""; 0]);
}

#[test]
#[ignore = "needs claude"]
fn claudes_hook_binds_with_no_leader() {
    let arguments = ["--print", "Go.", "--permission-mode", "default", "--allowed-tools", "Bash"];
    binds_with_no_leader(&stage("claude"), "../home/.claude/settings.json", "claude", &arguments);
}

#[test]
#[ignore = "needs codex"]
fn codexs_hook_binds_with_no_leader() {
    let arguments =
        ["exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust", "--sandbox=danger-full-access", "Go."];
    binds_with_no_leader(&stage("codex"), "../home/.codex/hooks.json", "codex", &arguments);
}

#[test]
#[ignore = "needs gemini"]
fn geminis_hook_binds_with_no_leader() {
    let arguments = ["--skip-trust", "--yolo", "--prompt", "Go."];
    binds_with_no_leader(&stage("gemini"), "../home/.gemini/settings.json", "gemini", &arguments);
}

#[test]
#[ignore = "needs claude"]
fn claudes_prompts_reach_the_inbox() {
    let stage = stage("claude");
    let _leader = stage.world.serve(&[]);
    let claude = Process::start(stage.program("claude").args(["--print", "Go.", "--permission-mode", "default"]));
    let request = stage.world.answer(&["approve", "--input", r#"{"command":"touch asked"}"#]);
    assert_eq!(request["input"]["command"], "touch open");
    // The edit is made, and then the model's own call is refused: an ask has no prompt to go to.
    claude.finish().exits(0);
    assert_eq!(made(&stage), ["allowed", "asked"]);
    assert!(stage.model.heard("Bash(touch asked)"));
}

#[test]
#[ignore = "needs codex"]
fn codexs_prompts_reach_the_inbox() {
    let stage = stage("codex");
    let _leader = stage.world.serve(&[]);
    let mut codex = Process::start(stage.program("codex").arg("app-server").stdin(Stdio::piped()));
    let (mut stdin, mut peer) = (codex.child.stdin.take().unwrap(), Peer::default());
    let mut call = |method: &str, params: Value| {
        let request = peer.request(method, params, ());
        writeln!(stdin, "{request}").unwrap();
        let is_response = |line: &Value| line["id"] == request["id"] && line["method"].is_null();
        let response = eventually(method, || codex.stdout().lines().flat_map(serde_json::from_str).find(is_response));
        if method == "initialize" {
            writeln!(stdin, "{}", notification("initialized", json!({}))).unwrap();
        }
        response
    };
    call("initialize", json!({ "clientInfo": { "name": "test", "version": "1" } }));
    let thread = json!({ "approvalPolicy": "untrusted", "sandbox": "danger-full-access", "config": { "bypass_hook_trust": true } });
    let thread = call("thread/start", thread)["result"]["thread"]["id"].clone();
    call("turn/start", json!({ "threadId": thread, "input": [{ "type": "text", "text": "Go." }] }));

    assert_eq!(stage.world.answer(&["approve"])["input"]["command"], "touch open");
    eventually("the turn to end", || codex.stdout().contains("turn/completed").then_some(()));
    assert_eq!(made(&stage), ["allowed", "open"]);
    drop(stdin);
    codex.finish();
}

#[test]
#[ignore = "needs claude"]
fn claudes_prompt_is_answered_in_the_inbox_or_its_own_terminal() {
    let slow = "touch running; until [ -e go ]; do sleep 0.05; done";
    let stage = Stage::new(|_| Model::playing(["touch asked", slow, "touch refused"].map(Step::shell).into()));
    let world = &stage.world;
    world.run(&["install", "claude"]).exits(0);
    world.set_rules(json!({ "ask": ["Bash(touch asked)"] }));
    let onboarded = json!({
        "hasCompletedOnboarding": true,
        "customApiKeyResponses": { "approved": ["sk-ant-made-up"] },
        "projects": { world.project().to_str().unwrap(): { "hasTrustDialogAccepted": true } },
    });
    world.write("../home/.claude.json", onboarded.to_string());
    let _leader = world.serve(&[]);

    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
    let name = ptsname(&master, Vec::new()).unwrap();
    let terminal = || File::options().read(true).write(true).open(name.to_str().unwrap()).unwrap();
    let mut claude = stage.program("claude");
    claude.args(["--permission-mode", "default", "Go."]).env("TERM", "xterm").stdin(terminal()).stdout(terminal());
    let mut claude = Killed(claude.spawn().unwrap());
    let mut keyboard = File::from(master);
    let mut screen = keyboard.try_clone().unwrap();
    std::thread::spawn(move || std::io::copy(&mut screen, &mut std::io::sink()));

    assert_eq!(world.answer(&["approve"])["input"]["command"], "touch asked");
    // A key that comes before the prompt is drawn is lost, so it is pressed until it has an effect.
    world.pending(1);
    eventually("the command to start", || world.read("running").or_else(|| keyboard.write_all(b"\r").ok().and(None)));
    world.pending(0);
    world.write("go", "");
    assert_eq!(world.pending(1)[0]["input"]["command"], "touch refused");
    eventually("the refusal to withdraw it", || {
        keyboard.write_all(b"\x1b").unwrap();
        world.run(&["pending", "--json"]).json().is_empty().then_some(())
    });
    assert!(claude.0.try_wait().unwrap().is_none());
    assert_eq!(world.verdicts(), ["Bash allow", "Bash withdrawn", "Bash withdrawn"]);
    assert_eq!([world.read("asked"), world.read("refused")], [Some(String::new()), None]);
}

struct Killed(std::process::Child);

impl Drop for Killed {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}
