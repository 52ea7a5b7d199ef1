//! `askup check`, `rules`, `init`, `trust` and `schema`, through the real binary.

mod support;

use std::io::Write;
use std::process::Stdio;

use serde_json::json;
use support::{Process, World, eventually};

#[test]
fn check_explains_each_part_and_offers_a_rule_that_works() {
    let world = World::new();
    let asked = world.run(&["check", "--", "ls && npm test"]).exits(1);
    for expected in ["ask: `npm test`", "allow  ls ", "askup rules add 'Bash(npm test:*)'"] {
        assert!(asked.stdout.contains(expected), "{}", asked.stdout);
    }
    world.run(&["rules", "add", "Bash(npm test:*)"]).exits(0);
    let allowed = world.run(&["check", "--json", "--", "npm", "test"]).exits(0).json();
    assert!(allowed[0]["reason"].as_str().unwrap().contains("settings.local.json (localSettings)"));
    world.run(&["check", "--disallowed-tools", "Bash(npm:*)", "Bash", r#"{"command":"npm test"}"#]).exits(1);
    world.run(&["rules", "remove", "Bash(npm test *)"]).exits(0);
    world.run(&["check", "--", "npm", "test"]).exits(1);
    assert!(world.run(&["rules", "remove", "Bash(npm test *)"]).exits(2).stderr.contains("there is no rule"));
    assert!(world.run(&["check", "git", "status"]).exits(2).stderr.contains("askup check -- CMD"));
}

#[test]
fn check_shows_control_characters_as_text() {
    let shown = World::new().run(&["check", "--", "ls; cat '/\u{1b}[2J'"]).exits(1);
    assert!(!shown.stdout.contains('\u{1b}'), "{:?}", shown.stdout);
}

#[test]
fn a_batch_answers_each_line_at_once_and_by_that_line_alone() {
    let world = World::new();
    world.write(".askup/settings.json", r#"{"permissions":{"deny":["Bash"]}}"#);
    let mut batch = Process::start(world.command(&["check", "--batch"]).stdin(Stdio::piped()));
    let mut answered = 0;
    let mut answer = |line: &str| -> serde_json::Value {
        write!(batch.child.stdin.as_mut().unwrap(), "\r\n{line}\r\n").unwrap();
        answered += 1;
        eventually("an answer", || {
            batch.stdout().lines().nth(answered - 1).map(|line| serde_json::from_str(line).unwrap())
        })
    };
    assert_eq!(answer("\u{feff}{\"tool\":\"Bash\",\"input\":{\"command\":\"ls\"},\"other\":1}")["verdict"], "allow");
    assert!(answer("not JSON")["error"].is_string());

    let make = json!({ "settings": "case.json", "tool": "Bash", "input": { "command": "make" } }).to_string();
    world.write("case.json", r#"{"permissions":{"allow":["Bash(make)","Bash("]}}"#);
    let allowed = answer(&make);
    assert_eq!((&allowed["verdict"], allowed["warnings"].as_array().unwrap().len()), (&json!("allow"), 1));
    world.write("case.json", "{\n,");
    assert!(answer(&make)["error"].as_str().unwrap().contains("case.json:2"));
    batch.finish().exits(0);
}

#[test]
fn init_writes_trusted_rules_once_and_says_what_they_risk() {
    let world = World::new();
    world.write("Cargo.toml", "");
    let file = world.write(".askup/settings.json", "// Ours.\n{\"permissions\": {\"allow\": [\"Bash(curl:*)\"]}}\n");
    assert!(world.run(&["init", "--print"]).exits(0).stdout.contains("Bash(cargo test:*)"));
    world.run(&["check", "--", "cargo", "test"]).exits(1);

    assert!(world.run(&["init"]).exits(0).stderr.contains("runs its code"));
    world.run(&["check", "--", "cargo", "test"]).exits(0);
    world.run(&["check", "--", "curl", "example.test"]).exits(1);
    let written = std::fs::read_to_string(&file).unwrap();
    assert!(written.starts_with("// Ours.") && !written.contains("(go test"));
    world.run(&["init"]).exits(0);
    assert_eq!(std::fs::read_to_string(&file).unwrap(), written);
    world.run(&["init", "--preset", "cobol"]).exits(2);
}

#[test]
fn init_allows_the_users_registries_but_not_the_projects() {
    let world = World::new();
    world.write("package.json", "{}");
    world.write("registry", "https://project.test/");
    let npm =
        world.write("bin/npm", "#!/bin/sh\ncat registry 2>/dev/null || echo https://me:secret@user.test:8443/npm/\n");
    std::fs::set_permissions(&npm, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let print_rules = |arguments: &[&str]| {
        let path = format!("{}:/usr/bin:/bin", npm.parent().unwrap().display());
        Process::start(world.command(arguments).env("PATH", path)).finish().exits(0).stdout
    };
    let rules = print_rules(&["init", "--print"]);
    assert!(rules.contains("Network(user.test:8443)"), "{rules}");
    assert!(!["project.test", "secret", "Unsandboxed"].iter().any(|text| rules.contains(text)), "{rules}");
    assert!(!print_rules(&["init", "--print", "--no-registries"]).contains("Network("));
}

#[test]
fn init_counts_past_calls_that_would_have_asked() {
    let world = World::new();
    let project = world.write("Cargo.toml", "").parent().unwrap().to_owned();
    let format_call = |cwd: &std::path::Path, command: &str| {
        let block = json!({"type": "tool_use", "id": command, "name": "Bash", "input": {"command": command}});
        format!("{}\n", json!({"cwd": cwd, "message": {"content": [block]}}))
    };
    let session: String = ["ls", "cargo test", "cargo publish"].map(|command| format_call(&project, command)).concat();
    world.write("claude/projects/a/1.jsonl", &session);
    world.write("claude/projects/b/2.jsonl", format_call("/other".as_ref(), "make"));
    let mut init = world.command(&["init", "--no-registries"]);
    let report = Process::start(init.env("CLAUDE_CONFIG_DIR", project.join("claude"))).finish().exits(0).stderr;
    assert!(
        report.contains("Of 3 past calls") && report.contains("1 would have asked with these rules, and 2 without"),
        "{report}"
    );
}

#[test]
fn init_writes_a_swarm_file_and_never_overwrites_one() {
    let world = World::new();
    world.write("pnpm-lock.yaml", "");
    let manifest = world.write("package.json", r#"{"scripts": {"test": "vitest"}}"#);
    world.run(&["init", "--swarm", "--no-registries"]).exits(0);
    let path = manifest.with_file_name("swarm.toml");
    let text = std::fs::read_to_string(&path).unwrap();
    assert!(
        text.contains("setup = \"pnpm install --frozen-lockfile\"") && text.contains("verify = \"pnpm test\""),
        "{text}"
    );
    askup_swarm::Swarm::read(&path, None).unwrap();
    assert!(world.run(&["init", "--swarm", "--no-registries"]).exits(2).stderr.contains("swarm.toml"));
}

#[test]
fn trust_shows_accepts_and_forgets() {
    let world = World::new();
    world.write(".claude/settings.json", r#"{"permissions":{"allow":["Bash(make:*)"]}}"#);
    assert!(world.run(&["check", "--", "make"]).exits(1).stderr.contains("askup trust"));
    assert!(world.run(&["trust", "--show"]).exits(1).stdout.contains("allow Bash(make:*)"));
    world.run(&["check", "--", "make"]).exits(1);
    world.run(&["trust"]).exits(0);
    world.run(&["check", "--", "make"]).exits(0);
    world.run(&["trust", "--revoke"]).exits(0);
    world.run(&["check", "--", "make"]).exits(1);
}

#[test]
fn rules_are_listed_with_their_sources_and_flaws() {
    let world = World::new();
    world.run(&["rules", "add", "--deny", "--to", "user", "Bash(git push:*)"]).exits(0);
    assert!(world.run(&["rules", "add", "Bash(git push origin)", "Bash(make)"]).exits(0).stderr.contains("shadowed"));
    world.run(&["rules", "add", "--deny", "Bash(rm"]).exits(2);
    let listed = world.run(&["rules", "--json"]).exits(0).json();
    let listed: Vec<_> = listed.iter().map(|rule| json!([rule["source"], rule["behavior"], rule["flaw"]])).collect();
    let expected = json!([
        ["userSettings", "deny", null],
        ["localSettings", "allow", "shadowed"],
        ["localSettings", "allow", null]
    ]);
    assert_eq!(json!(listed), expected);
}

#[test]
fn the_schema_is_the_published_one() {
    assert_eq!(World::new().run(&["schema", "settings"]).exits(0).stdout, include_str!("../schemas/settings.json"));
}
