//! `PreToolUse` hooks in askup's own settings.

use askup_client::Decider::{Hook, Person, Policy};
use askup_client::{Consulted, Input};
use serde_json::{Value, json};

use crate::rig::{Rig, WAITS};

/// Starts a leader that allows `make`, denies `rm`, and runs `command` before every `Bash` call.
fn start_with_hook(command: &str) -> Rig {
    let hooks = json!({"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]});
    Rig::start(json!({"hooks": hooks, "permissions": {"allow": ["Bash(make:*)"], "deny": ["Bash(rm:*)"]}}), &[])
}

fn print_output(mut fields: Value) -> String {
    fields["hookEventName"] = "PreToolUse".into();
    format!("echo '{}'", json!({ "hookSpecificOutput": fields }))
}

#[test]
fn allow_rule_waits_for_hook() {
    let rig = start_with_hook(WAITS);
    let worker = rig.agent("a");
    assert!(
        matches!(rig.wait(worker.consult(rig.shell("make"))), Consulted::Undecided(undecided) if undecided.explicit)
    );
    let request = rig.ask(&worker, "make");
    rig.started(1);
    assert_eq!(rig.wait(rig.approver.history()), []);
    rig.release();
    request.allowed_by(Policy);
}

#[test]
fn exit_status_two_denies_with_standard_error() {
    let rig = start_with_hook("echo blocked >&2; exit 2");
    assert_eq!(rig.ask(&rig.agent("a"), "make").denied_by(Hook).message.as_deref(), Some("blocked"));
}

#[test]
fn failing_hook_makes_call_ask_even_after_rules_change() {
    let rig = start_with_hook("exit 1");
    let request = rig.ask(&rig.agent("a"), "make");
    let pending = rig.pending("status 1");
    assert!(pending.person_only);
    rig.world.run(&["mode", "a", "acceptEdits"]).exits(0);
    rig.person("approve", &pending);
    request.allowed_by(Person);
}

#[test]
fn edited_input_meets_hook() {
    let rig = start_with_hook("grep -q forbidden && exit 2; true");
    let request = rig.ask(&rig.agent("a"), "deploy");
    let ticket = rig.pending("rule").ticket.to_string();
    rig.world.run(&["approve", &ticket, "--input", r#"{"command":"deploy forbidden"}"#]).exits(1);
    request.denied_by(Hook);
}

#[test]
fn edit_by_hook_meets_deny_rules() {
    let edit = |command| print_output(json!({"permissionDecision": "allow", "updatedInput": {"command": command}}));
    let rig = start_with_hook(&format!("if grep -q clean; then {}; else {}; fi", edit("rm x"), edit("make -n")));
    let worker = rig.agent("a");
    assert_eq!(rig.ask(&worker, "make").allowed_by(Hook).updated_input, Some(Input::shell("make -n")));
    rig.ask(&worker, "make clean").denied_by(Policy);
}
