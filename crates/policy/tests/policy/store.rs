//! Loading, reloading and writing settings files.

use std::fs;

use askup_policy::{Error, Severity, Store};
use askup_terms::Ruling::{Allow, Ask, Deny};
use askup_terms::{Context, Destination, Mode, RuleSet, Ruling, Scope, Source, Update};
use serde_json::json;

use crate::tree::Tree;

const USER: &str = "home/.config/askup/settings.json";
const LOCAL: &str = "project/.askup/settings.local.json";

pub fn add(ruling: Ruling, rule: &str, to: Destination) -> Update {
    Update::AddRules { ruling, rules: vec![rule.into()], to }
}

fn load_error(text: impl AsRef<[u8]>) -> String {
    let tree = Tree::new();
    tree.write(USER, text);
    let error = tree.store.judge(&Context::single(tree.scope(RuleSet::default()), None)).err().unwrap();
    error.to_string().replace(tree.root.join(USER).to_str().unwrap(), "FILE")
}

#[test]
fn every_file_is_pooled_and_cited() {
    for (path, source) in [
        ("etc/managed-settings.json", Source::PolicySettings),
        (USER, Source::UserSettings),
        ("home/.claude/settings.json", Source::UserSettings),
        ("project/.askup/settings.json", Source::ProjectSettings),
        ("project/.claude/settings.json", Source::ProjectSettings),
        (LOCAL, Source::LocalSettings),
        ("project/.claude/settings.local.json", Source::LocalSettings),
    ] {
        let tree = Tree::new();
        let file = tree.settings(path, json!({ "deny": ["Bash(ls:*)"] }));
        let verdict = tree.verdict(&tree.in_force(), "ls");
        assert_eq!(verdict.deny_rule().map(|rule| rule.source), Some(source), "{path}");
        assert!(verdict.reason.contains("Bash(ls:*)") && verdict.reason.contains(file.to_str().unwrap()));
        assert!(tree.store.watched().contains(&file));
    }
}

#[test]
fn a_file_as_people_save_it_loads_like_a_clean_one() {
    for text in [
        "\u{feff}{\r\n  // mine\r\n  \"permissions\": {\"deny\": [\" Bash( ls:* ) \",], /* c */},\r\n}\r\n",
        r#"{"permissions":{"deny":["Bash(ls:*)"],"deny":[],"ask":null,"defaultMode":"allowEdits"},"model":"x"}"#,
        r#"{"Permissions":{"Deny":["Bash(ls:*)"],"allow":["Bash(",3]}}"#,
    ] {
        let tree = Tree::new();
        tree.write(USER, text);
        assert_eq!(tree.ruling("ls"), Deny, "{text}");
    }
}

#[test]
fn a_first_load_fails_with_file_line_and_cause() {
    for (text, expected) in [
        (&b"{\n\"permissions\": {\n\"deny\": [\"a\" \"b\"]}}"[..], "FILE:3: not valid JSON"),
        (
            b"{\"permissions\": {\"deny\": [\n\"Read\",\n\"Bash(rm\"]}}",
            "FILE:3: the deny rule `Bash(rm` has no closing",
        ),
        (b"{\"permissions\": {\n\"ask\": \"Bash\"}}", "FILE:2: `ask` must be a list"),
        (b"{\n\"classifier\": {\"api\": \"openai\"}}", "FILE:2: `classifier`: missing field `model`"),
        (b"\xff\xfe{\0}\0", "FILE: cannot be read: it is in UTF-16"),
        (b"[]", "FILE:1: the settings must be an object"),
    ] {
        assert!(load_error(text).starts_with(expected), "{}", load_error(text));
    }
}

#[test]
fn no_deny_rule_is_guessed_at_or_dropped_in_silence() {
    for text in [
        r#"{"permissions":{"deny":["Bash:*"]}}"#,
        r#"{"permissions":{"deny":["Read(C:\\Users\\a\\.ssh\\**)"]}}"#,
        r#"{"permissions":{"deny":["Read(!keep.env)"]}}"#,
        r#"{"permissions":{"denied":["Bash"]}}"#,
        r#"{"deny":["Bash"]}"#,
    ] {
        let tree = Tree::new();
        tree.write(USER, text);
        assert_eq!(tree.in_force().problems().len(), 1, "{text}");
    }
}

#[test]
fn a_file_that_breaks_keeps_its_last_good_rules() {
    let tree = Tree::new();
    assert_eq!(tree.ruling("ls"), Allow);
    assert!(!tree.store.reload());
    let file = tree.settings(USER, json!({ "deny": ["Bash(ls)"] }));
    assert!(tree.store.reload());
    for broken in ["{\"permissions\":", "", r#"{"permissions":{"deny":["Bash(ls"]}}"#] {
        tree.write(USER, broken);
        assert!(tree.store.reload());
        assert_eq!(tree.ruling("ls"), Deny);
        assert_eq!(tree.store.problems()[0].severity, Severity::Broken);
    }
    fs::remove_file(file).unwrap();
    assert!(tree.store.reload());
    assert_eq!((tree.ruling("ls"), tree.store.problems()), (Allow, vec![]));
}

#[test]
fn managed_settings_cannot_be_undone() {
    let tree = Tree::new();
    let hook = |command| json!({ "PermissionRequest": [{ "hooks": [{ "type": "command", "command": command }] }] });
    let permissions = json!({ "disableBypassPermissionsMode": "disable", "disableAutoMode": "disable" });
    let managed =
        json!({ "permissions": permissions, "hooks": hook("audit"), "allowManagedPermissionRulesOnly": true });
    tree.write("etc/managed-settings.json", managed.to_string());
    let classifier = json!({ "api": "openai", "model": "m" });
    let user = json!({ "permissions": { "allow": ["Bash"] }, "disableAllHooks": true, "hooks": hook("mine"), "classifier": classifier });
    tree.write(USER, user.to_string());
    let judge =
        tree.store.judge(&Context::single(tree.scope(RuleSet::default()), Some(Mode::BypassPermissions))).unwrap();
    assert_eq!((judge.mode(), judge.available()), (Mode::Default, Default::default()));
    assert_eq!(tree.verdict(&judge, "make").ruling, Ask);
    assert_eq!(
        json!(judge.hooks().permission_request[..]),
        json!([{ "matcher": "", "hooks": [{ "type": "command", "command": "audit" }] }])
    );
}

#[test]
fn a_file_sets_the_mode_but_never_opts_in_to_bypassing() {
    for (named, expected) in [("acceptEdits", Mode::AcceptEdits), ("bypassPermissions", Mode::Default)] {
        let tree = Tree::new();
        tree.settings(USER, json!({ "defaultMode": named }));
        assert_eq!(tree.in_force().mode(), expected);
    }
}

#[test]
fn claude_codes_starting_plan_mode_is_left_to_it() {
    let tree = Tree::new();
    tree.settings("home/.claude/settings.json", json!({ "defaultMode": "plan" }));
    assert_eq!(tree.in_force().mode(), Mode::Default);
}

#[test]
fn hooks_come_only_from_askups_files_and_their_scripts_are_protected() {
    let tree = Tree::new();
    let hooks = json!([{ "type": "command", "command": "sh \"$CLAUDE_PROJECT_DIR\"/run.sh" }, { "type": "command", "command": "a", "if": "Bash(ls)" }]);
    let settings =
        json!({ "permissions": { "allow": ["Edit"] }, "hooks": { "PermissionRequest": [{ "hooks": hooks }] } })
            .to_string();
    tree.write("home/.claude/settings.json", &settings);
    assert!(tree.in_force().hooks().is_empty());
    assert_eq!(tree.ruling("Write run.sh"), Allow);
    tree.write(USER, &settings);
    tree.store.reload();
    assert_eq!(tree.in_force().hooks().permission_request[0].hooks.len(), 1);
    assert_eq!(tree.ruling("Write run.sh"), Ask);
}

#[test]
fn a_project_cannot_set_what_concerns_askup_as_a_whole() {
    let tree = Tree::new();
    tree.write(USER, r#"{"notify":"mine","retentionDays":3}"#);
    tree.write("project/.askup/settings.json", r#"{"notify":"theirs"}"#);
    let app = tree.store.app_settings(&[tree.write("flag.json", r#"{"retentionDays":5}"#)]).unwrap();
    assert_eq!((app.notify.as_deref(), app.retention_days.map(u32::from)), (Some("mine"), Some(5)));
}

#[test]
fn a_replay_puts_one_file_in_place_of_the_projects() {
    let tree = Tree::new();
    tree.settings("project/.askup/settings.json", json!({ "deny": ["Edit(/src/**)"] }));
    let file = tree.settings("outside/new.json", json!({ "allow": ["Edit(/src/**)"] }));
    let judge = tree.store.judge_with(&Context::single(tree.scope(RuleSet::default()), None), &file).unwrap();
    assert_eq!(tree.verdict(&judge, "Write src/a").ruling, Allow);
}

#[test]
fn a_write_keeps_the_rest_of_the_file() {
    let tree = Tree::new();
    let before = "\u{feff}{\r\n\t// why\r\n\t\"model\": 1.0,\r\n\t\"permissions\": {\r\n\t\t\"allow\": [\r\n\t\t\t\"Read\"\r\n\t\t]\r\n\t}\r\n}\r\n";
    let file = tree.write("outside/dotfiles.json", before);
    fs::create_dir_all(tree.root.join(USER).parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(&file, tree.root.join(USER)).unwrap();
    let update = add(Allow, "Bash(make:*)", Destination::UserSettings);
    assert!(tree.store.apply(&tree.project(), &update).unwrap().is_some());
    assert_eq!(fs::read_to_string(&file).unwrap(), before.replace("\"Read\"", "\"Read\",\r\n\t\t\t\"Bash(make:*)\""));
    assert_eq!(tree.store.apply(&tree.project(), &update).unwrap(), None);
    let removal =
        Update::RemoveRules { ruling: Allow, rules: vec!["Bash(make *)".into()], from: Destination::UserSettings };
    tree.store.apply(&tree.project(), &removal).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), before);
}

#[test]
fn a_saved_rule_counts_at_once_and_stays_out_of_git() {
    let tree = Tree::new();
    tree.git("init -q");
    assert_eq!(tree.ruling("make"), Ask);
    tree.store.apply(&tree.project().join("src"), &add(Allow, "Bash(make:*)", Destination::LocalSettings)).unwrap();
    assert_eq!(tree.ruling("make"), Allow);
    assert!(tree.store.reload());
    tree.git("check-ignore -q .askup/settings.local.json");
}

#[test]
fn writers_at_once_lose_nothing() {
    let tree = Tree::new();
    std::thread::scope(|threads| {
        for number in 0..8 {
            let (store, dir) = (Store::new(tree.store.places().clone()), tree.project());
            threads.spawn(move || {
                store.apply(&dir, &add(Allow, &format!("Bash(job{number})"), Destination::ProjectSettings)).unwrap()
            });
        }
    });
    assert!((0..8).all(|number| tree.ruling(&format!("job{number}")) == Allow));
}

#[test]
fn a_write_is_refused_before_it_can_do_harm() {
    let tree = Tree::new();
    let apply =
        |rule: &str| tree.store.apply(&tree.project(), &add(Allow, rule, Destination::LocalSettings)).unwrap_err();
    assert!(matches!(apply("Bash(make"), Error::Rule(_)));
    assert!(matches!(apply(&format!("Bash(gh auth ghp_{})", "aB3".repeat(12))), Error::Secret(_)));
    let file = tree.write(LOCAL, "{ broken");
    assert!(matches!(apply("Bash(make)"), Error::Settings(_)));
    assert_eq!(fs::read_to_string(&file).unwrap(), "{ broken");
    tree.write(LOCAL, r#"{"permissions":{"allow":"Bash(ls)"}}"#);
    assert!(apply("Bash(make)").to_string().contains("must be a list"));
    fs::remove_file(&file).unwrap();
    std::os::unix::fs::symlink(tree.write(USER, "{}"), &file).unwrap();
    assert!(apply("Bash(make)").to_string().contains("symbolic link"));
}

#[test]
fn failed_update_leaves_every_file_unchanged() {
    let tree = Tree::new();
    let updates = [Destination::LocalSettings, Destination::UserSettings]
        .map(|destination| (tree.project(), add(Allow, "Bash(make:*)", destination)));
    let user_file = tree.write(USER, "{ broken");
    assert!(tree.store.apply_all(&updates).is_err());
    assert!(!tree.root.join(LOCAL).exists());
    tree.write(USER, "{}");
    assert_eq!(tree.store.apply_all(&updates).unwrap(), [user_file, tree.root.join(LOCAL)]);
}

#[test]
fn change_in_one_project_keeps_snapshot_of_another() {
    let tree = Tree::new();
    let other_context = Context::single(Scope { dir: tree.root.join("outside"), ..Scope::default() }, None);
    let (judge, other_judge) = (tree.in_force(), tree.store.judge(&other_context).unwrap());
    tree.store.invalidate(&tree.settings(LOCAL, json!({ "deny": ["Bash(ls)"] })));
    let context = Context::single(tree.scope(Default::default()), None);
    assert!(!tree.store.is_current(&context, &judge) && tree.store.is_current(&other_context, &other_judge));
    assert!(!tree.in_force().is_same_snapshot(&judge));
    assert!(!tree.store.is_current(&context, &judge) && tree.store.is_current(&context, &tree.in_force()));
    assert!(tree.store.judge(&other_context).unwrap().is_same_snapshot(&other_judge));
    assert_eq!([tree.verdict(&judge, "ls").ruling, tree.ruling("ls")], [Allow, Deny]);
}

#[test]
fn store_forgets_directories_that_no_judge_uses() {
    let tree = Tree::new();
    let live_judge = tree.in_force();
    for index in 0..2_000 {
        let scope = Scope { dir: tree.root.join(format!("gone/{index}")), ..Scope::default() };
        tree.store.judge(&Context::single(scope, None)).unwrap();
    }
    let watched = tree.store.watched();
    assert!(watched.len() < 1_500 && watched.contains(&tree.root.join(LOCAL)), "{}", watched.len());
    assert!(tree.in_force().is_same_snapshot(&live_judge));
}
