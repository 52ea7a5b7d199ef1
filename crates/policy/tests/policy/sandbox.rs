//! A sandboxed agent's calls: what leaves the sandbox, and which rules cover it.

use std::sync::Arc;

use askup_policy::{Disk, Grant, Judge, Verdict};
use askup_terms::Ruling::{Allow, Ask, Deny};
use askup_terms::{Call, Layer, MergeCall, Mode, RuleSet, Scope, Source};
use serde_json::json;

use crate::tree::{Tree, evaluate, rules};

fn build_judge(tree: &Tree, rule_text: &str) -> Judge {
    tree.judge(rules(rule_text), Mode::Default).with_sandbox(true)
}

fn build_judge_with_layer(tree: &Tree, layer: Layer, mode: Mode) -> Arc<Judge> {
    tree.store.judge_alone(Scope { layers: vec![layer.into()], ..tree.scope(RuleSet::default()) }, Some(mode)).unwrap()
}

fn build_host_call(tree: &Tree, command: &str) -> Call {
    Call::new("Bash", json!({ "command": command, "dangerouslyDisableSandbox": true }).into(), tree.project())
}

fn build_merge_call(tree: &Tree, files: &[&str]) -> Call {
    let files = files.iter().map(ToString::to_string).collect();
    MergeCall { into: "main".into(), files, ..MergeCall::default() }.to_call(tree.project())
}

fn list_host_commands(verdict: &Verdict) -> Vec<&str> {
    verdict.host_access.commands.iter().map(|command| command.text.as_str()).collect()
}

#[test]
fn only_host_command_leaves_sandbox() {
    let tree = Tree::new();
    let line = "sh run.sh && git push origin topic > /tmp/push.log";
    let verdict = tree.verdict(&build_judge(&tree, "allow `Bash(git push:*)`"), line);
    assert_eq!((verdict.ruling, list_host_commands(&verdict)), (Allow, vec!["git push origin topic"]));
    assert!(verdict.host_access.commands[0].matches(&["git", "push", "origin", "topic"], &tree.project()));
    let verdict = tree.verdict(&build_judge(&tree, ""), line);
    assert!(verdict.ruling == Ask && verdict.reason.contains("outside the sandbox"), "{verdict:?}");
    assert!(tree.verdict(&tree.judge(RuleSet::default(), Mode::Default), line).host_access.is_empty());
}

#[test]
fn bash_rule_does_not_cover_project_code_on_host() {
    let tree = Tree::new();
    for (rule_text, command, expected) in [
        ("allow `Bash(make:*)`", "make test", Ask),
        ("allow `Bash`", "make test", Ask),
        ("allow `Bash(make test | tail)`", "make test | tail", Ask),
        ("allow `Bash(sudo:*)`", "sudo make test", Ask),
        ("allow `Unsandboxed(make test)`", "make test", Allow),
        ("allow `Unsandboxed(make test)`", "make test | tail -3", Allow),
        ("allow `Unsandboxed(make test)`", "make test; cat notes.txt", Ask),
        ("allow `Unsandboxed(make test)`", "make deploy", Ask),
        ("allow `Unsandboxed`, deny `Unsandboxed(make deploy)`", "make deploy", Deny),
        ("allow `Bash(uname:*)`", "uname -a", Allow),
        ("", "uname -a", Ask),
        ("allow `Unsandboxed`, deny `Network(a.test)`", "curl https://a.test", Deny),
    ] {
        let verdict = evaluate(&build_judge(&tree, rule_text), &build_host_call(&tree, command));
        assert_eq!(
            (verdict.ruling, verdict.host_access.whole_line),
            (expected, expected != Deny),
            "{rule_text}: {verdict:?}"
        );
    }
    assert_eq!(tree.verdict(&build_judge(&tree, "deny `Unsandboxed`"), "make").ruling, Allow);
    assert_eq!(tree.verdict(&build_judge(&tree, "deny `Unsandboxed`"), "git push").ruling, Deny);
    assert_eq!(tree.verdict(&tree.judge(rules("allow `Unsandboxed(make)`"), Mode::Default), "make").ruling, Ask);
}

#[test]
fn classifier_and_bash_grant_cannot_allow_project_code_on_host() {
    let tree = Tree::new();
    let judge = tree.judge(rules("allow `Bash(prompt: builds)`"), Mode::Auto).with_sandbox(true);
    let call = build_host_call(&tree, "make test");
    let verdict = evaluate(&judge, &call);
    assert!(!verdict.to_classifier && verdict.descriptions.is_empty(), "{verdict:?}");
    for (rule, expected) in [("Bash(make:*)", false), ("Unsandboxed(make:*)", true)] {
        let grant = Grant::new(&[rule.into()], &tree.project()).unwrap();
        assert_eq!(judge.covers(&grant, &call, &call.parse().unwrap(), &Disk), expected, "{rule}");
    }
}

#[test]
fn git_on_host_asks_if_agent_controls_hook_or_configuration() {
    let hooks_path = "[core]\n\thooksPath = \"scripts/hooks\"\n";
    for (files, command) in [
        (&[("project/.git/hooks/pre-push", "")][..], "git push"),
        (&[("project/.git/config", hooks_path)], "git push"),
        (&[("home/.gitconfig", "[includeIf \"gitdir:~/\"] path = more\n"), ("home/more", hooks_path)], "git push"),
        (&[("project/.git/config", "[include]\npath = ../shared.gitconfig\n")], "git push"),
        (&[("project/src/.git/HEAD", "")], "git -C src push"),
        (&[("project/src/HEAD", "")], "cd src/deep && git push"),
        (&[("project/src/HEAD", "")], "git push src"),
        (&[("project/copy.git/HEAD", "")], "git push copy"),
        (&[], "sh run.sh && git push -q made-by-script main"),
        (&[], "git push -fo origin made-by-script"),
        (&[], "git push --repo=./made-by-script"),
        (&[("project/.git/config", "[remote \"origin\"]\nurl = build/copy.git\n")], "git push origin main"),
        (&[("project/.git/config", "[remote \"backup\"]\npushurl = ./copy.git\n")], "git push"),
        (&[("project/.git/config", "[credential]\nhelper = \"!sh run.sh\"\n")], "git fetch"),
        (&[], "sh run.sh && git -C src push"),
        (&[], "git -C {outside} push"),
    ] {
        let tree = Tree::new();
        files.iter().for_each(|(path, text)| drop(tree.write(path, text)));
        let verdict = tree.verdict(&build_judge(&tree, "allow `Bash(git:*)` `Read`"), command);
        assert_eq!(verdict.ruling, Ask, "{files:?} {command}: {}", verdict.reason);
        assert_eq!(tree.verdict(&build_judge(&tree, "allow `Unsandboxed(git:*)` `Read`"), command).ruling, Allow);
    }
    let tree = Tree::new();
    tree.write("project/.git/hooks/pre-commit", "");
    assert_eq!(tree.verdict(&build_judge(&tree, "allow `Bash(git:*)`"), "git commit -m a && git push").ruling, Allow);
}

#[test]
fn git_on_host_is_covered_for_remote_outside_working_directories() {
    let tree = Tree::new();
    let config = "[remote \"fork\"]\nurl = ../fork.git\n[remote \"copy\"]\nurl = copy\n[credential]\nhelper = store\n";
    tree.write("project/.git/config", config);
    let judge = build_judge(&tree, "allow `Bash(git:*)`");
    for command in ["git push -u fork src", "git fetch --depth 1 fork main", "git push git@a.test:a/b.git main"] {
        assert_eq!(tree.verdict(&judge, command).ruling, Allow, "{command}");
    }
    assert_eq!(tree.verdict(&judge, "git push $(cat notes.txt)").ruling, Ask);
}

#[test]
fn git_on_host_asks_if_index_has_embedded_repository() {
    let tree = Tree::new();
    for arguments in ["init -q", "init -q nested", "-C nested commit -q --allow-empty -m first", "add nested"] {
        tree.git(arguments);
    }
    assert_eq!(tree.verdict(&build_judge(&tree, "allow `Bash(git:*)`"), "git fetch").ruling, Ask);
}

#[test]
fn answer_covers_only_named_hosts_without_rule() {
    let tree = Tree::new();
    let judge = build_judge(&tree, "allow `Network(a.test)` `Bash(curl:*)`");
    let verdict = tree.verdict(&judge, "curl https://a.test/ http://B.test:8080/ http://localhost:3000/");
    let hosts: Vec<String> = verdict.host_access.hosts.iter().map(ToString::to_string).collect();
    assert_eq!((verdict.ruling, hosts), (Ask, vec!["b.test:8080".to_owned()]));
    assert_eq!(verdict.suggestions, ["Network(b.test:8080)"]);
}

#[test]
fn merge_needs_rule_for_every_path() {
    let tree = Tree::new();
    for (rule_text, mode, files, expected) in [
        ("allow `Merge(docs/**)`", Mode::Default, &["docs/a.md", "docs/b/c.md"][..], Allow),
        ("allow `Merge(docs/**)`", Mode::Default, &["docs/a.md", "src/docs/a.md"], Ask),
        ("allow `Merge(docs/**)`", Mode::Default, &[], Ask),
        ("allow `Merge(docs/**)`", Mode::Default, &["docs/../src/a.rs"], Ask),
        ("allow `Edit`", Mode::AcceptEdits, &["a"], Ask),
        ("allow `Edit`", Mode::Auto, &["a"], Ask),
        ("", Mode::BypassPermissions, &["a"], Allow),
        ("allow `Merge`", Mode::BypassPermissions, &[".claude/settings.json"], Ask),
        ("allow `Merge`", Mode::Default, &[".worktreeinclude"], Ask),
        ("allow `Merge`, deny `Merge(*.LOCK)`", Mode::Default, &["a", "b/Cargo.lock"], Deny),
        ("allow `Merge`, deny `Edit(/src/**)`", Mode::Default, &["src/a.rs"], Ask),
    ] {
        let verdict = evaluate(&tree.judge(rules(rule_text), mode), &build_merge_call(&tree, files));
        assert_eq!((verdict.ruling, verdict.to_classifier), (expected, false), "{rule_text} {files:?}");
    }
    let call = build_merge_call(&tree, &["docs/a.md", "docs/b.md", "README.md"]);
    assert_eq!(evaluate(&build_judge(&tree, ""), &call).suggestions, ["Merge(/README.md)", "Merge(docs/**)"]);
}

#[test]
fn protected_path_of_layer_is_safety_check() {
    let tree = Tree::new();
    let protected = vec![tree.project().join("swarm/run.toml")];
    let layer = Layer { protected, ..Layer::new(Source::CliArg, "a test", RuleSet::default()) };
    let judge = build_judge_with_layer(&tree, layer, Mode::BypassPermissions);
    for call in
        [tree.call("Write swarm/run.toml"), tree.call("rm -r swarm"), build_merge_call(&tree, &["swarm/run.toml"])]
    {
        assert!(evaluate(&judge, &call).needs_person(), "{call:?}");
    }
    assert_eq!(tree.verdict(&judge, "Write swarm/notes.md").ruling, Allow);
}

#[test]
fn concurrency_rule_matches_any_part_of_call() {
    let tree = Tree::new();
    tree.write("project/.askup/settings.json", r#"{"concurrency":{"Bash(cargo build:*)":2,"mcp__db":1}}"#);
    let list_limits = |call: &str| tree.verdict(&tree.in_force(), call).concurrency;
    assert_eq!(list_limits("cd src && timeout 60 cargo build -q"), [("Bash(cargo build:*)".to_owned(), 2)]);
    assert_eq!(list_limits("mcp__db__get"), [("mcp__db".to_owned(), 1)]);
    assert_eq!((list_limits("cargo test"), list_limits("$COMMAND")), (vec![], vec![]));
    let concurrency = [("Bash(make)".to_owned(), 0)].into();
    let layer = Layer { concurrency, ..Layer::new(Source::CliArg, "a test", RuleSet::default()) };
    assert!(askup_policy::validate_layer(&layer).unwrap_err().to_string().contains("0 slots"));
}
