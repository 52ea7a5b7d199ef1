//! `askup hook`, given what the vendors give it.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::Person;
use crate::support::{Process, World};

const VENDORS: [&str; 3] = ["claude", "codex", "gemini"];

fn world() -> World {
    let world = World::new();
    world.set_rules(json!({ "allow": ["Bash(make:*)"], "ask": ["Bash(git push:*)"], "deny": ["Bash(curl:*)", "Read(./secret.txt)"] }));
    world
}

fn event(world: &World, name: &str, tool: &str, input: Value) -> Value {
    json!({ "session_id": "0000-abc123", "cwd": world.project(), "hook_event_name": name, "tool_name": tool, "tool_input": input })
}

fn before(world: &World, vendor: &str, command: &str) -> Value {
    let (name, tool) = if vendor == "gemini" { ("BeforeTool", "run_shell_command") } else { ("PreToolUse", "Bash") };
    event(world, name, tool, json!({ "command": command }))
}

fn permission(world: &World, command: &str) -> Value {
    event(world, "PermissionRequest", "Bash", json!({ "command": command }))
}

fn start(world: &World, vendor: &str, input: impl ToString) -> Process {
    let mut hook = Process::start(world.program(env!("CARGO_BIN_EXE_askup-hook")).arg(vendor).stdin(Stdio::piped()));
    hook.child.stdin.take().unwrap().write_all(input.to_string().as_bytes()).unwrap();
    hook
}

/// The verdict in any vendor's form, or "none".
#[track_caller]
fn verdict(hook: Process) -> String {
    let output = hook.finish().exits(0).json().pop().unwrap_or_default();
    let specific = &output["hookSpecificOutput"];
    let places = [&output["decision"], &specific["permissionDecision"], &specific["decision"]["behavior"]];
    places.into_iter().find_map(Value::as_str).unwrap_or("none").into()
}

#[test]
fn the_verdict_is_the_same_with_and_without_a_leader() {
    let world = world();
    let check = || {
        for (command, expected) in [
            ("make test", ["allow", "none", "allow"]),
            ("make && curl a.test", ["deny"; 3]),
            ("git push", ["ask", "deny", "ask"]),
            ("echo x > .git/config", ["ask", "deny", "ask"]),
            ("./deploy.sh", ["none"; 3]),
        ] {
            assert_eq!(
                VENDORS.map(|vendor| verdict(start(&world, vendor, before(&world, vendor, command)))),
                expected,
                "{command}"
            );
        }
        for vendor in ["claude", "codex"] {
            let verdicts =
                ["make", "curl a.test"].map(|command| verdict(start(&world, vendor, permission(&world, command))));
            assert_eq!(verdicts, ["allow", "deny"]);
        }
    };
    check();
    let leader = world.serve(&[]);
    check();
    world.pending(0);
    // A killed leader leaves its socket behind.
    leader.signal(Signal::KILL);
    leader.finish();
    check();
}

#[test]
fn every_failure_is_an_ask_or_a_deny() {
    let world = world();
    let fails_closed = |input: &dyn Fn(&str) -> String| {
        assert_eq!(
            VENDORS.map(|vendor| verdict(start(&world, vendor, input(vendor)))),
            ["ask", "deny", "ask"],
            "{}",
            input("claude")
        );
    };
    for garbage in ["", "not JSON", "[]", "{}", r#"{"hook_event_name":"#, &"[".repeat(10_000)] {
        fails_closed(&|_| garbage.into());
    }
    for (key, value) in [
        ("cwd", json!("relative")),
        ("cwd", Value::Null),
        ("tool_name", json!(7)),
        ("tool_input", json!("ls")),
        ("hook_event_name", json!("BeforeCall")),
    ] {
        fails_closed(&|vendor| {
            let mut input = before(&world, vendor, "make");
            input[key] = value.clone();
            input.to_string()
        });
    }
    fails_closed(&|vendor| before(&world, if vendor == "gemini" { "claude" } else { "gemini" }, "make").to_string());
    world.write(".askup/settings.json", r#"{"permissions": {"deny": ["#);
    fails_closed(&|vendor| before(&world, vendor, "make").to_string());
    let output = start(&world, "claude", permission(&world, "make")).finish().exits(0).json();
    assert!(output[0]["systemMessage"].as_str().unwrap().contains("settings.json"), "{output:?}");
}

#[test]
fn a_leader_that_hangs_gets_an_ask_before_the_vendor_gives_up() {
    let world = world();
    let leader = world.serve(&[]);
    leader.signal(Signal::STOP);
    let hooks = VENDORS.map(|vendor| start(&world, vendor, before(&world, vendor, "make")));
    assert_eq!(hooks.map(verdict), ["ask", "deny", "ask"]);
}

#[test]
fn each_vendors_file_tools_meet_the_same_rule() {
    let world = world();
    world.write("secret.txt", "");
    let patch = "*** Begin Patch\n*** Add File: fine\n+x\n*** Delete File: secret.txt\n*** End Patch";
    for (vendor, tool, input, expected) in [
        ("claude", "Read", json!({ "file_path": "secret.txt" }), "deny"),
        ("claude", "Agent", json!({ "subagent_type": "Plan", "isolation": "remote" }), "ask"),
        ("claude", "Monitor", json!({ "command": "tail -f secret.txt" }), "deny"),
        ("codex", "apply_patch", json!({ "command": patch }), "deny"),
        ("codex", "view_image", json!({ "path": "secret.txt" }), "deny"),
        ("gemini", "read_file", json!({ "file_path": "nowhere/../secret.txt" }), "deny"),
        ("gemini", "read_file", json!({ "file_path": "secret%2Etxt" }), "ask"),
        ("gemini", "read_file", json!({ "file_path": "@secret.txt" }), "ask"),
        ("gemini", "read_file", json!({ "file_path": "README.md" }), "allow"),
        ("gemini", "read_many_files", json!({ "include": ["README.md", "secret.txt"] }), "deny"),
        ("gemini", "write_file", json!({ "file_path": "secret.txt", "content": "" }), "deny"),
        ("gemini", "grep_search", json!({ "pattern": "x" }), "ask"),
    ] {
        let name = if vendor == "gemini" { "BeforeTool" } else { "PreToolUse" };
        assert_eq!(
            verdict(start(&world, vendor, event(&world, name, tool, input.clone()))),
            expected,
            "{tool} {input}"
        );
    }
}

#[test]
fn the_projects_rules_follow_the_model_out_of_it() {
    let world = World::new();
    world.write(".askup/settings.json", r#"{"permissions": {"deny": ["Bash(curl:*)"]}}"#);
    let mut input = before(&world, "codex", "curl a.test");
    input["cwd"] = json!(world.root());
    assert_eq!(verdict(start(&world, "codex", &input)), "deny");
}

#[test]
fn no_rule_lets_a_planning_session_act() {
    let world = world();
    for mut input in [before(&world, "claude", "make"), permission(&world, "make")] {
        input["permission_mode"] = "plan".into();
        assert_eq!(verdict(start(&world, "claude", input)), "none");
    }
}

#[test]
fn a_prompt_waits_in_the_inbox_until_it_is_answered_or_the_hook_is_ended() {
    let world = world();
    let _leader = world.serve(&[]);
    let edit = ["approve", "--input", r#"{"command":"./deploy.sh --dry-run"}"#];

    let hook = start(&world, "claude", permission(&world, "./deploy.sh"));
    assert_eq!(world.answer(&edit)["agent"], "claude-abc123");
    let decision = json!({ "behavior": "allow", "updatedInput": { "command": "./deploy.sh --dry-run" } });
    assert_eq!(hook.finish().json()[0]["hookSpecificOutput"]["decision"], decision);

    // Codex could only run the original.
    let hook = start(&world, "codex", permission(&world, "./deploy.sh"));
    world.answer(&edit);
    assert_eq!(verdict(hook), "deny");

    let hook = start(&world, "claude", permission(&world, "./deploy.sh"));
    world.pending(1);
    hook.signal(Signal::TERM);
    assert_eq!(verdict(hook), "none");
    world.pending(0);
}

#[test]
fn a_result_in_the_transcript_withdraws_the_request() {
    let world = world();
    let _leader = world.serve(&[]);
    let line = |year: u32, block: Value| {
        format!(
            "{}\n",
            json!({ "timestamp": format!("{year}-01-01T00:00:00.000Z"), "message": { "content": [block] } })
        )
    };
    let call = |id: &str, command: &str| {
        line(2000, json!({ "type": "tool_use", "id": id, "name": "Bash", "input": { "command": command } }))
    };
    let result = |id: &str, year| line(year, json!({ "type": "tool_result", "tool_use_id": id }));
    let earlier = [
        call("old", "./deploy.sh"),
        result("old", 2000),
        call("other", "ls"),
        call("this", "./deploy.sh"),
        result("other", 9000),
    ];
    let mut input = permission(&world, "./deploy.sh");
    input["transcript_path"] = json!(world.write("../session.jsonl", earlier.concat()));

    let hook = start(&world, "claude", input);
    world.pending(1);
    world.write("../session.jsonl", earlier.concat() + &result("this", 9000));
    assert_eq!(verdict(hook), "none");
    world.pending(0);
}

#[test]
fn a_faulty_input_is_answered_in_its_own_events_terms_and_deny_rules_hold() {
    let world = world();
    for vendor in VENDORS {
        let mut input = before(&world, vendor, "curl a.test");
        input["cwd"] = Value::Null;
        assert!(start(&world, vendor, &input).finish().stdout.contains("Bash(curl:*)"));
        assert_eq!(verdict(start(&world, vendor, &input)), "deny");
        input["hook_event_name"] = "PostToolUse".into();
        assert_eq!(verdict(start(&world, vendor, &input)), "none");
    }
    let output = start(&world, "claude", event(&world, "PermissionRequest", "Bash", json!(7))).finish().json();
    assert!(output[0]["systemMessage"].is_string() && output[0]["hookSpecificOutput"].is_null(), "{output:?}");
}

#[test]
fn another_projects_deny_and_ask_rules_bind_calls_made_in_it() {
    let world = World::new();
    let rules = json!({ "permissions": { "deny": ["Bash(curl:*)"], "ask": ["Bash(ls:*)"] } });
    world.write("../other/.askup/settings.json", rules.to_string());
    let check = || {
        let verdicts = ["curl a.test", "ls", "./deploy.sh"].map(|command| {
            let mut input = before(&world, "codex", command);
            input["cwd"] = json!(world.root().join("other"));
            verdict(start(&world, "codex", &input))
        });
        assert_eq!(verdicts, ["deny", "deny", "none"]);
    };
    check();
    let _leader = world.serve(&[]);
    check();
}

#[test]
fn only_a_person_lets_a_planning_session_act() {
    let world = World::new();
    let allow =
        json!({ "hookSpecificOutput": { "hookEventName": "PermissionRequest", "decision": { "behavior": "allow" } } });
    let hook = json!({ "type": "command", "command": format!("grep -q hooked && echo '{allow}'") });
    let settings = json!({ "hooks": { "PermissionRequest": [{ "hooks": [hook] }] } });
    world.write("../home/.config/askup/settings.json", settings.to_string());
    let _leader = world.serve(&[]);
    let planning = |command| {
        let mut input = permission(&world, command);
        input["permission_mode"] = "plan".into();
        start(&world, "claude", input)
    };
    assert_eq!(verdict(start(&world, "claude", permission(&world, "./hooked"))), "allow");
    assert_eq!(verdict(planning("./hooked")), "none");
    let hook = planning("./asked");
    world.answer(&["approve"]);
    assert_eq!(verdict(hook), "allow");
}

#[test]
fn a_prompt_leaves_the_inbox_when_its_session_dies() {
    let world = world();
    let _leader = world.serve(&[]);
    let input = std::fs::File::open(world.write("../input", permission(&world, "./deploy.sh").to_string())).unwrap();
    let mut hook = world.command(&["hook", "claude"]).stdin(input).stdout(Stdio::piped()).spawn().unwrap();
    world.pending(1);
    drop(hook.stdout.take());
    world.pending(0);
    assert!(hook.wait().unwrap().success());
}

#[test]
fn secret_file_asks_although_vendor_allows_reads() {
    let world = World::new();
    world.write(".env", "TOKEN=value\n");
    let check = || {
        for (tool, input) in [("Read", json!({ "file_path": ".env" })), ("Bash", json!({ "command": "cat .env" }))] {
            assert_eq!(verdict(start(&world, "claude", event(&world, "PreToolUse", tool, input))), "ask", "{tool}");
        }
    };
    check();
    let _leader = world.serve(&[]);
    check();
}

#[test]
fn ask_rule_of_visited_project_binds_at_prompt() {
    let world = world();
    world.write("../other/.askup/settings.json", json!({ "permissions": { "ask": ["Bash(make:*)"] } }).to_string());
    let _leader = world.serve(&[]);
    let mut input = permission(&world, "make");
    input["cwd"] = json!(world.root().join("other"));
    let hook = start(&world, "codex", input);
    assert_eq!(world.answer(&["deny"])["input"]["command"], "make");
    assert_eq!(verdict(hook), "deny");
}

#[test]
fn prompt_starts_leader_and_codex_gets_its_own_prompt_back() {
    let world = world();
    let claude_hook = start(&world, "claude", permission(&world, "./deploy.sh"));
    world.pending(1);
    assert_eq!(verdict(start(&world, "codex", permission(&world, "./other.sh"))), "none");
    assert_eq!(world.answer(&["approve"])["input"]["command"], "./deploy.sh");
    assert_eq!(verdict(claude_hook), "allow");
    world.run(&["shutdown"]).exits(0);
}

#[test]
fn pre_tool_use_hook_binds_with_and_without_leader() {
    let world = World::new();
    let hook = json!({ "type": "command", "command": "if grep -q blocked; then echo no >&2; exit 2; fi" });
    let settings = json!({ "hooks": { "PreToolUse": [{ "hooks": [hook] }] } });
    world.write("../home/.config/askup/settings.json", settings.to_string());
    let judge = |command| verdict(start(&world, "claude", before(&world, "claude", command)));
    let commands = ["ls blocked", "ls", "./deploy.sh", "echo hello"];
    assert_eq!(commands.map(judge), ["deny", "allow", "none", "allow"]);
    let settings = world.write("../flags.json", json!({ "permissions": { "ask": ["Bash(echo:*)"] } }).to_string());
    let _leader = world.serve(&["--settings", settings.to_str().unwrap()]);
    assert_eq!(commands.map(judge), ["deny", "allow", "none", "ask"]);
}

#[test]
fn description_rule_of_visited_project_asks() {
    let world = world();
    world.write("../other/.askup/settings.json", r#"{"permissions":{"deny":["Bash(prompt: deploys)"]}}"#);
    let mut input = before(&world, "gemini", "make");
    input["tool_input"]["dir_path"] = json!(world.root().join("other"));
    assert_eq!(verdict(start(&world, "gemini", input)), "ask");
}

#[test]
fn skill_that_claude_prompts_for_is_not_allowed_as_text() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let start_hook = |name| start(&world, "claude", event(&world, name, "Skill", json!({ "skill": "deploy" })));
    assert_eq!(verdict(start_hook("PreToolUse")), "none");
    let hook = start_hook("PermissionRequest");
    assert_eq!(world.answer(&["approve"])["suggestions"], json!(["Skill(deploy)"]));
    assert_eq!(verdict(hook), "allow");
}

#[test]
fn patch_in_codex_shell_command_meets_edit_rules() {
    let world = World::new();
    world.set_rules(json!({ "deny": ["Edit(./src/generated/**)"] }));
    for (prefix, path, expected) in
        [("", "src/generated/a", "deny"), ("cd src && ", "generated/a", "deny"), ("", "src/a", "none")]
    {
        let command =
            format!("{prefix}apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: {path}\n+a\n*** End Patch\nEOF");
        assert_eq!(verdict(start(&world, "codex", before(&world, "codex", &command))), expected, "{command}");
    }
}
