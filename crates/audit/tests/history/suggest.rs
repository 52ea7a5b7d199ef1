use std::collections::BTreeMap;

use askup_audit::Filter;
use askup_audit::suggest::{Learner, Limits, Suggestions, Transcripts};
use askup_policy::Disk;
use askup_protocol::{Behavior, Decider, Decision};
use askup_terms::{Call, Mode};
use serde_json::{Value, json};

use crate::scribe::{Scribe, by_person};

fn suggest(scribe: &mut Scribe) -> Suggestions {
    let history = scribe.history();
    let mut learner = Learner::new(&scribe.store);
    learner.read_history(&history, &Filter::default()).unwrap();
    learner.suggest(Limits::default())
}

fn listed(suggestions: &Suggestions) -> Vec<(&str, u64)> {
    suggestions.rules.iter().map(|suggestion| (suggestion.rule.as_str(), suggestion.saves)).collect()
}

fn approve(scribe: &mut Scribe, call: &Call, times: usize) {
    (0..times).for_each(|_| assert!(scribe.answer(call.clone(), Behavior::Allow), "{call:?} was no prompt"));
}

fn approve_commands(scribe: &mut Scribe, commands: &[&str], times: usize) {
    for call in commands.iter().map(|command| scribe.shell(command)).collect::<Vec<_>>() {
        approve(scribe, &call, times);
    }
}

#[test]
fn rules_are_ranked_by_prompts_saved_and_edits_widen_only_as_far_as_they_must() {
    let mut scribe = Scribe::new();
    approve_commands(&mut scribe, &["cargo test", "cargo test --lib", "cargo build && cargo test | tail -3"], 2);
    approve_commands(&mut scribe, &["cargo doc"], 1);
    for path in [
        "src/cart/a.rs",
        "src/cart/b.rs",
        "src/cart/tax/c.rs",
        "README.md",
        "Cargo.toml",
        ".github/a.yml",
        ".github/b.yml",
    ] {
        scribe.answer(scribe.edit(path), Behavior::Allow);
    }
    let suggestions = suggest(&mut scribe);
    assert_eq!(
        listed(&suggestions),
        [("Bash(cargo test:*)", 6), ("Edit(./src/cart/**)", 3), ("Bash(cargo build:*)", 2)]
    );
    assert_eq!((suggestions.prompts, suggestions.saved), (14, 9));
}

#[test]
fn nothing_broad_destructive_or_secret_is_suggested_however_often_it_is_approved() {
    let mut scribe = Scribe::new();
    let commands = [
        "rm -rf build",
        "rm notes.txt",
        "git reset --hard",
        "git push --force origin main",
        "git clean -fdx",
        "sudo make install",
        "npm publish",
        "printenv",
        "/tmp/build/tool run",
        "kill 4100",
        "psql -c 'DROP TABLE users'",
        "redis-cli flushall",
        "npm run db:reset",
        "make deploy",
        "./deploy.sh",
        "git rebase main",
        "cat .env",
        "API_TOKEN=hunter2hunter2 make",
    ];
    approve_commands(&mut scribe, &commands, 5);
    let (project, home) = (scribe.project(), scribe.root.path().join("home"));
    for (tool, input) in [
        ("Read", json!({ "file_path": project.join(".env") })),
        ("Read", json!({ "file_path": home.join(".ssh/id_ed25519") })),
        ("mcp__db__dropTable", json!({})),
        ("mcp__cloud__delete_bucket", json!({})),
    ] {
        approve(&mut scribe, &Call::new(tool, input.into(), &project), 5);
    }
    assert_eq!(listed(&suggest(&mut scribe)), []);
}

#[test]
fn a_refusal_of_any_kind_keeps_out_every_rule_that_would_allow_it() {
    let mut scribe = Scribe::new();
    approve_commands(
        &mut scribe,
        &["cargo test", "cargo build", "cargo check", "cargo clippy", "go test ./...", "go vet ./...", "go build"],
        3,
    );
    for path in ["src/a/1.rs", "src/a/2.rs", "src/b/1.rs", "src/b/2.rs"] {
        scribe.answer(scribe.edit(path), Behavior::Allow);
    }
    scribe.answer(scribe.edit("src/b/3.rs"), Behavior::Deny);
    scribe.answer(scribe.shell("cargo test --release"), Behavior::Deny);
    scribe.answer(scribe.shell("go test ./a && go vet ./a"), Behavior::Deny);
    // What was refused here was the removal, and no suggested rule allows that.
    scribe.answer(scribe.shell("go build && rm -rf cache"), Behavior::Deny);
    let ticket = scribe.post(scribe.shell("cargo build --release")).unwrap();
    scribe.decide(ticket, Decision { updated_input: Some(scribe.shell("true").input), ..by_person(Behavior::Allow) });
    let ticket = scribe.post(scribe.shell("cargo check --tests")).unwrap();
    scribe.decide(ticket, Decision::new(Behavior::Deny, Decider::Hook, "no"));
    let asks = [scribe.file("asks.json", json!({ "permissions": { "ask": ["Bash(cargo clippy --all)"] } }))];
    scribe.work_under(&asks, Mode::Default);
    scribe.answer(scribe.shell("cargo clippy --all"), Behavior::Deny);
    assert_eq!(listed(&suggest(&mut scribe)), [("Bash(go build:*)", 3), ("Edit(./src/a/**)", 2)]);
}

#[test]
fn claude_codes_transcripts_teach_what_ran_and_what_was_refused() {
    let scribe = Scribe::new();
    let mut number = 0;
    let mut session = |mode: &str, calls: &[(&str, bool, &str)]| {
        let row = |content: Value| json!({ "cwd": scribe.project(), "message": { "content": content } }).to_string();
        let mut lines =
            vec![json!({ "permissionMode": mode, "message": { "content": "go on" } }).to_string(), "{\"cut".into()];
        for (command, is_error, result) in calls {
            number += 1;
            let (id, input) = (format!("toolu_{number}"), json!({ "command": command }));
            lines.push(row(json!([{ "type": "text", "text": "Next." }, { "type": "tool_use", "id": id, "name": "Bash", "input": input }])));
            lines.push(row(
                json!([{ "type": "tool_result", "tool_use_id": id, "is_error": is_error, "content": result }]),
            ));
        }
        format!("\u{feff}{}\r\n\r\n", lines.join("\r\n"))
    };
    let ran = |command| (command, false, "ok");
    let failed = ("cargo test --lib", true, "Exit code 101\nthe request was denied");
    let refused = ("cargo build -v", true, "The user doesn't want to proceed with this tool use.");
    let first = session("default", &[ran("cargo test"), failed, ran("cargo build"), ran("cargo build"), refused]);
    scribe.file("projects/shop/first.jsonl", &first);
    scribe.file("projects/shop/resumed.jsonl", &first);
    scribe.file("projects/shop/loose.jsonl", session("bypassPermissions", &[ran("cargo doc"), ran("cargo doc")]));

    let mut learner = Learner::new(&scribe.store);
    let read = learner
        .read_claude(&scribe.root.path().join("projects"), &Filter::default(), &(Box::new(|_, _| ()) as _))
        .unwrap();
    assert_eq!(read, Transcripts { files: 3, unattended: 2, unreadable: 3 });
    assert_eq!(listed(&learner.suggest(Limits::default())), [("Bash(cargo test:*)", 2)]);
}

#[test]
fn a_transcript_that_says_who_decided_is_taken_at_its_word() {
    let scribe = Scribe::new();
    let (by_person, by_hook) = (("accept", "user_temporary"), ("accept", "hook"));
    let calls = [
        ("npm run a", by_person),
        ("npm run b", by_hook),
        ("npm run c", by_person),
        ("npm run c -- x", ("reject", "user_reject")),
    ];
    let lines = calls.iter().chain(&calls).enumerate().map(|(id, (command, (decision, source)))| {
        let used = json!({ "type": "tool_use", "id": id.to_string(), "name": "Bash", "input": { "command": command } });
        let result = json!({ "type": "tool_result", "tool_use_id": id.to_string(), "content": "Not today." });
        let first = json!({ "cwd": scribe.project(), "permissionMode": "auto", "message": { "content": [used] } });
        let noted = json!({ "decision": decision, "source": source });
        format!("{first}\n{}\n", json!({ "permissionDecision": noted, "message": { "content": [result] } }))
    });
    let (file, mut learner) = (scribe.file("session.jsonl", lines.collect::<String>()), Learner::new(&scribe.store));
    learner.read_claude(&file, &Filter::default(), &(Box::new(|_, _| ()) as _)).unwrap();
    assert_eq!(listed(&learner.suggest(Limits::default())), [("Bash(npm run a:*)", 2)]);
}

/// Real agents' calls, by source. They are only judged, never run.
fn large_sources() -> Vec<(String, Vec<String>)> {
    let path = std::env::var_os("ASKUP_TRACES").ok_or("ASKUP_TRACES must name a file of recorded calls").unwrap();
    let mut sources = BTreeMap::<_, Vec<_>>::new();
    for line in std::fs::read_to_string(path).unwrap().lines() {
        sources
            .entry(serde_json::from_str::<Value>(line).unwrap()["source"].to_string())
            .or_default()
            .push(line.into());
    }
    sources.retain(|_, calls| calls.len() > 1_000);
    assert!(!sources.is_empty(), "no source has more than 1,000 calls");
    sources.into_iter().collect()
}

fn recorded_call(scribe: &Scribe, line: &str) -> Call {
    let line = line.replace("{cwd}", scribe.project().to_str().unwrap());
    let line: Value =
        serde_json::from_str(&line.replace("{home}", scribe.root.path().join("home").to_str().unwrap())).unwrap();
    Call::new(line["tool"].as_str().unwrap(), line["input"].clone().into(), scribe.project())
}

fn rules_of(suggestions: Suggestions) -> Vec<String> {
    suggestions.rules.into_iter().map(|suggestion| suggestion.rule).collect()
}

#[test]
#[ignore = "needs recorded calls, in the file that ASKUP_TRACES names"]
fn rules_from_the_earlier_half_of_real_calls_halve_the_prompts_of_the_later() {
    let mut misses = Vec::new();
    for (source, lines) in large_sources() {
        let (mut scribe, (earlier, later)) = (Scribe::new(), lines.split_at(lines.len() / 2));
        earlier.iter().for_each(|line| _ = scribe.answer(recorded_call(&scribe, line), Behavior::Allow));
        let rules = rules_of(suggest(&mut scribe));
        let learnt = scribe.file("learnt.json", json!({ "permissions": { "allow": rules } }));
        let [before, after] = [vec![], vec![learnt]].map(|settings| {
            scribe.work_under(&settings, Mode::Default);
            later.iter().filter(|line| scribe.post(recorded_call(&scribe, line)).is_some()).count()
        });
        println!("{source}: {} rules take {before} prompts to {after}: {rules:?}", rules.len());
        misses.extend((2 * after > before).then_some(source));
    }
    assert_eq!(misses, [""; 0]);
}

#[test]
#[ignore = "needs recorded calls, in the file that ASKUP_TRACES names"]
fn no_rule_from_real_calls_allows_one_that_was_refused() {
    for (seed, (source, lines)) in (0..).zip(large_sources()) {
        let (mut scribe, mut rng, mut refused) = (Scribe::new(), fastrand::Rng::with_seed(seed), Vec::new());
        for line in &lines {
            let (call, behavior) =
                (recorded_call(&scribe, line), if rng.u8(..25) == 0 { Behavior::Deny } else { Behavior::Allow });
            if scribe.answer(call.clone(), behavior) && behavior == Behavior::Deny {
                refused.push(call);
            }
        }
        let rules = rules_of(suggest(&mut scribe));
        assert!(rules.len() > 5 && refused.len() > 10, "{source}");
        let learnt = scribe.file("learnt.json", json!({ "permissions": { "allow": rules } }));
        let judge = scribe.store.judge_alone(scribe.scope(&[learnt]), None).unwrap();
        for call in refused {
            assert_eq!(
                judge.evaluate(&call, &call.parse().unwrap(), &Disk).ruling.to_string(),
                "ask",
                "{source}: {call:?}"
            );
        }
    }
}

#[test]
fn a_runs_deny_rule_is_a_refusal_and_a_lasting_one_needs_no_help() {
    let mut scribe = Scribe::new();
    scribe.file("project/.askup/settings.json", json!({ "permissions": { "deny": ["Bash(cargo build --release)"] } }));
    let run = [scribe.file("run.json", json!({ "permissions": { "deny": ["Bash(cargo test --release)"] } }))];
    scribe.work_under(&run, Mode::Default);
    approve_commands(&mut scribe, &["cargo test", "cargo build"], 2);
    for command in ["cargo test --release", "cargo build --release"] {
        assert_eq!(scribe.post(scribe.shell(command)), None);
    }
    assert_eq!(listed(&suggest(&mut scribe)), [("Bash(cargo build:*)", 2)]);
}
