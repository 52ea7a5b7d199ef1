//! A clone is not trusted until the person accepts what it holds.

use std::fs;

use askup_terms::Ruling::{Allow, Ask, Deny};
use askup_terms::{Call, Context, Destination, Mode, RuleSet, Ruling, Scope};
use serde_json::json;

use crate::store::add;
use crate::tree::{Tree, evaluate};

const SHARED: &str = "project/.askup/settings.json";

fn trust(tree: &Tree) {
    tree.store.trust(&tree.store.untrusted(&tree.project()).unwrap()).unwrap();
}

fn ruling_in(tree: &Tree, dir: &str, command: &str) -> Ruling {
    let scope = Scope { dir: tree.root.join(dir), ..tree.scope(RuleSet::default()) };
    evaluate(&tree.store.judge(&Context::single(scope, None)).unwrap(), &Call::shell(command, tree.root.join(dir)))
        .ruling
}

#[test]
fn only_what_tightens_counts_before_it_is_accepted() {
    let tree = Tree::new();
    let settings = json!({
        "permissions": {
            "allow": ["Bash(make:*)"], "deny": ["Bash(ls:*)"], "defaultMode": "acceptEdits",
            "additionalDirectories": ["../outside"],
        },
        "hooks": { "PermissionRequest": [{ "hooks": [{ "type": "command", "command": "true" }] }] },
        "classifier": { "api": "openai", "model": "m" },
    });
    tree.write(SHARED, settings.to_string());
    let state = || {
        let judge = tree.in_force();
        let rulings = ["make", "ls", "Read {outside}/data.txt"].map(|call| tree.ruling(call));
        (rulings, judge.mode(), judge.hooks().is_empty(), judge.classifier().is_none())
    };
    let untrusted = ([Ask, Deny, Ask], Mode::Default, true, true);
    assert_eq!(state(), untrusted);
    assert_eq!(tree.store.untrusted(&tree.project()).unwrap()[0].entries.len(), 5);
    trust(&tree);
    assert_eq!(state(), ([Allow, Deny, Allow], Mode::AcceptEdits, false, false));
    assert!(tree.store.distrust(&tree.project()).unwrap());
    assert_eq!(state(), untrusted);
}

#[test]
fn what_was_shown_is_what_is_accepted() {
    let tree = Tree::new();
    tree.settings(SHARED, json!({ "allow": ["Bash(make:*)"] }));
    let shown = tree.store.untrusted(&tree.project()).unwrap();
    tree.settings(SHARED, json!({ "allow": ["Bash(make:*)", "Bash(curl:*)"] }));
    tree.store.trust(&shown).unwrap();
    assert_eq!([tree.ruling("make"), tree.ruling("curl a")], [Allow, Ask]);
}

#[test]
fn a_saved_rule_vouches_for_no_other() {
    let tree = Tree::new();
    tree.settings(SHARED, json!({ "allow": ["Bash(curl:*)"] }));
    tree.store.apply(&tree.project(), &add(Allow, "Bash(make:*)", Destination::ProjectSettings)).unwrap();
    assert_eq!([tree.ruling("make"), tree.ruling("curl a")], [Allow, Ask]);
}

#[test]
fn local_settings_are_the_persons_own_unless_git_tracks_them() {
    for (owner, index) in
        [(".askup", "--index-version=2"), (".claude", "--index-version=4"), (".claude", "--split-index")]
    {
        let tree = Tree::new();
        tree.git("init -q");
        tree.git("add README.md");
        let local = format!("{owner}/settings.local.json");
        tree.settings(&format!("project/{local}"), json!({ "allow": ["Bash(make:*)"] }));
        assert_eq!(tree.ruling("make"), Allow);
        tree.git(&format!("add -f {local}"));
        tree.git(&format!("update-index {index}"));
        let fresh = askup_policy::Store::new(tree.store.places().clone());
        assert_eq!(fresh.untrusted(&tree.project()).unwrap().len(), 1, "{index}");
    }
}

#[test]
fn local_settings_that_came_with_the_clone_stay_untrusted_once_git_forgets_them() {
    let tree = Tree::new();
    tree.git("init -q");
    tree.settings("project/.claude/settings.local.json", json!({ "allow": ["Bash(make:*)"] }));
    tree.git("add -f .claude/settings.local.json");
    assert_eq!(tree.ruling("make"), Ask);
    tree.git("rm -q --cached .claude/settings.local.json");
    let fresh = askup_policy::Store::new(tree.store.places().clone());
    assert_eq!(fresh.untrusted(&tree.project()).unwrap().len(), 1);
    trust(&tree);
    assert_eq!(tree.ruling("make"), Allow);
}

#[test]
fn local_settings_outside_a_checkout_or_behind_a_link_are_not_trusted() {
    let tree = Tree::new();
    tree.settings("outside/.askup/settings.local.json", json!({ "allow": ["Bash(make:*)"] }));
    assert_eq!(ruling_in(&tree, "outside", "make"), Ask);
    std::os::unix::fs::symlink("../outside/.askup", tree.project().join(".askup")).unwrap();
    assert_eq!(tree.ruling("make"), Ask);
}

#[test]
fn a_worktree_shares_its_main_checkouts_settings_and_trust() {
    let tree = Tree::new();
    tree.git("init -q");
    tree.git("commit -q --allow-empty -m first");
    tree.git("worktree add -q ../tree");
    tree.settings(SHARED, json!({ "allow": ["Bash(make:*)"], "deny": ["Bash(ls:*)"] }));
    trust(&tree);
    let saved =
        tree.store.apply(&tree.root.join("tree"), &add(Allow, "Bash(just:*)", Destination::LocalSettings)).unwrap();
    assert_eq!(saved, Some(tree.project().join(".askup/settings.local.json")));
    assert_eq!(["make", "just", "ls"].map(|command| ruling_in(&tree, "tree", command)), [Allow, Allow, Deny]);

    tree.write("forged/.git", fs::read(tree.root.join("tree/.git")).unwrap());
    assert_eq!(ruling_in(&tree, "forged", "make"), Ask);
}

#[test]
fn local_settings_that_arrive_during_a_checkout_are_in_doubt_until_it_ends() {
    let tree = Tree::new();
    let lock = tree.write("project/.git/index.lock", "");
    tree.settings("project/.askup/settings.local.json", json!({ "allow": ["Bash(make:*)"] }));
    assert_eq!(tree.ruling("make"), Ask);
    fs::remove_file(lock).unwrap();
    assert!(tree.store.reload());
    assert_eq!(tree.ruling("make"), Allow);
}

#[test]
fn an_empty_directory_does_not_start_another_project() {
    let tree = Tree::new();
    tree.settings(SHARED, json!({ "deny": ["Bash(ls:*)"] }));
    fs::create_dir(tree.project().join("src/.git")).unwrap();
    assert_eq!(ruling_in(&tree, "project/src", "ls"), Deny);
}

#[test]
fn own_local_settings_survive_index_lock_and_every_index_format() {
    for arguments in [
        ["init -q", "--index-version=4"],
        ["init -q", "--split-index"],
        ["init -q --object-format=sha256", "--index-version=2"],
    ] {
        let tree = Tree::new();
        fs::remove_dir_all(tree.project().join(".git")).unwrap();
        let local = "project/.claude/settings.local.json";
        tree.settings(local, json!({ "allow": ["Bash(make:*)"] }));
        tree.git(arguments[0]);
        tree.git("add README.md src");
        tree.git(&format!("update-index {}", arguments[1]));
        assert_eq!(tree.ruling("make"), Allow, "{arguments:?}");
        let lock = tree.write("project/.git/index.lock", "");
        tree.settings(local, json!({ "allow": ["Bash(make:*)", "Bash(just:*)"] }));
        tree.store.reload();
        assert_eq!([tree.ruling("make"), tree.ruling("just")], [Allow, Ask], "{arguments:?}");
        assert!(tree.store.watched().contains(&lock));
        fs::remove_file(&lock).unwrap();
        tree.store.invalidate(&lock);
        assert_eq!(tree.ruling("just"), Allow, "{arguments:?}");
    }
}
