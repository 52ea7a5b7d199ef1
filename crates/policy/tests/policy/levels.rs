//! What the leader reads off a verdict: ancestors, grants, auto mode, descriptions and the sandbox.

use std::sync::Arc;

use askup_policy::{Cause, Disk, Grant, Judge};
use askup_terms::Mode::{AcceptEdits, Auto, BypassPermissions, Default as Manual, Plan};
use askup_terms::Ruling::{Allow, Ask, Deny};
use askup_terms::{Context, Layer, Level, Mode, Role, RuleSet, Scope, Source, ToolCheck};

use crate::tree::{Tree, evaluate, rules};

fn level(tree: &Tree, written: &str, mode: Mode, role: Role) -> Level {
    Level { scope: Arc::new(tree.scope(rules(written))), mode: Some(mode), role, sandboxed: false }
}

fn judge<const N: usize>(tree: &Tree, levels: [Level; N]) -> Arc<Judge> {
    tree.store.judge(&Context { levels: levels.into() }).unwrap()
}

fn with_classifier() -> Tree {
    let tree = Tree::new();
    tree.write("home/.config/askup/settings.json", r#"{"classifier":{"api":"openai","model":"m"}}"#);
    tree
}

#[test]
fn a_spawned_child_is_allowed_only_what_its_parent_is() {
    let tree = Tree::new();
    let child = level(&tree, "allow `Bash`", BypassPermissions, Role::Judge);
    let both = judge(&tree, [child, level(&tree, "allow `Bash(make:*)`", Manual, Role::Judge)]);
    assert_eq!(tree.verdict(&both, "make").ruling, Allow);
    assert_eq!(tree.verdict(&both, "cargo build").ruling, Ask);
}

#[test]
fn a_child_gains_nothing_by_its_directory() {
    let tree = Tree::new();
    let mut child = level(&tree, "", Manual, Role::Judge);
    child.scope = Arc::new(Scope { dir: tree.root.join("outside"), ..tree.scope(rules("allow `Bash(make:*)`")) });
    let both = judge(&tree, [child, level(&tree, "allow `Bash(make:*)`", Manual, Role::Judge)]);
    assert_eq!(evaluate(&both, &askup_terms::Call::shell("make", tree.root.join("outside"))).ruling, Ask);
}

#[test]
fn a_limit_brings_only_its_deny_rules_ask_rules_and_plan_mode() {
    let tree = Tree::new();
    let own = || level(&tree, "allow `Bash`", Manual, Role::Judge);
    let limited =
        judge(&tree, [own(), level(&tree, "ask `Bash(git push:*)`, deny `Bash(rm:*)`", Mode::DontAsk, Role::Limit)]);
    assert_eq!(["make", "git push", "rm a"].map(|call| tree.verdict(&limited, call).ruling), [Allow, Ask, Deny]);
    let planning = judge(&tree, [own(), level(&tree, "", Plan, Role::Limit)]);
    assert_eq!(["ls", "touch a", "Write a"].map(|call| tree.verdict(&planning, call).ruling), [Allow, Deny, Deny]);
}

#[test]
fn a_grant_covers_only_what_merely_has_no_rule() {
    let tree = Tree::new();
    let judge = tree.judge(rules("allow `Bash(make:*)`, ask `Bash(git push:*)`"), Manual);
    let grant = Grant::new(&rules("`Bash(git:*)` `Edit(./**)`").allow, &tree.project().join("src")).unwrap();
    for (call, covered) in [
        ("make && git commit", true),
        ("git commit && cargo build", false),
        ("git push", false),
        ("Write src/a", true),
        ("Write docs/a", false),
        ("Write src/.git/config", false),
    ] {
        let call = tree.call(call);
        assert_eq!(judge.covers(&grant, &call, &call.parse().unwrap(), &Disk), covered, "{call:?}");
    }
    assert!(Grant::new(&["Bash(prompt: is safe)".into()], &tree.project()).is_err());
}

#[test]
fn auto_mode_sends_the_model_only_what_it_may_settle() {
    let tree = with_classifier();
    let written = "allow `Bash(python3:*)` `Bash(*)` `Agent` `Bash(cargo test:*)`, ask `Bash(git push:*)`";
    let auto = judge(&tree, [level(&tree, written, Auto, Role::Judge)]);
    for (call, ruling, to_classifier) in [
        ("cargo test", Allow, false),
        ("Write a.txt", Allow, false),
        ("TodoWrite", Allow, false),
        ("python3 a.py", Ask, true),
        ("Agent Explore", Ask, true),
        ("rm .git/index.lock", Ask, true),
        ("git push", Ask, false),
        ("Write .git/hooks/pre-commit", Ask, false),
        ("rm -rf ~", Ask, false),
        ("askup approve --all", Ask, false),
        ("ExitPlanMode", Ask, false),
    ] {
        let verdict = tree.verdict(&auto, call);
        assert_eq!((verdict.ruling, verdict.to_classifier), (ruling, to_classifier), "{call}");
    }
    let set_aside: Vec<_> = auto.set_aside().into_iter().map(|citation| citation.rule).collect();
    assert_eq!(set_aside, ["Bash(python3:*)", "Bash(*)", "Agent"]);

    let under_manual = judge(&tree, [level(&tree, "", Auto, Role::Judge), level(&tree, "", AcceptEdits, Role::Judge)]);
    assert!(!tree.verdict(&under_manual, "make").to_classifier);
}

#[test]
fn auto_mode_needs_a_classifier() {
    let tree = Tree::new();
    let judge = judge(&tree, [level(&tree, "", Auto, Role::Judge)]);
    assert_eq!((judge.mode(), judge.available().auto), (Manual, false));
}

#[test]
fn an_allow_description_counts_only_where_every_asking_level_has_it() {
    let tree = with_classifier();
    let child = || level(&tree, "allow `Bash(prompt: builds)`, deny `Bash(prompt: deletes)`", Manual, Role::Judge);
    let texts = |judge: &Judge, call| -> Vec<_> {
        tree.verdict(judge, call).descriptions.into_iter().map(|found| found.text).collect()
    };
    let alone = judge(&tree, [child()]);
    assert_eq!(texts(&alone, "make"), ["deletes", "builds"]);
    assert_eq!(texts(&alone, "ls"), ["deletes"]);
    assert_eq!(texts(&alone, "rm -rf ~"), ["deletes"]);
    assert!(texts(&alone, "Write a").is_empty());
    assert_eq!(texts(&judge(&tree, [child(), level(&tree, "", Manual, Role::Judge)]), "make"), ["deletes"]);
}

#[test]
fn a_tools_own_check_only_tightens() {
    let tree = Tree::new();
    let judge = tree.judge(rules("allow `Deploy`"), BypassPermissions);
    let checked = |check| evaluate(&judge, &tree.call("Deploy").with_check(check));
    assert_eq!(checked(ToolCheck::Refuse("frozen".into())).ruling, Deny);
    assert!(checked(ToolCheck::Ask("cut off".into())).needs_person());
}

#[test]
fn a_list_of_tools_denies_all_others() {
    let tree = Tree::new();
    let layer = Layer {
        tools: Some(vec!["Read".into(), "Task".into()]),
        ..Layer::new(Source::CliArg, "flags", RuleSet::default())
    };
    let judge =
        tree.store.judge_alone(Scope { layers: vec![layer.into()], ..tree.scope(RuleSet::default()) }, None).unwrap();
    assert_eq!(
        ["Read README.md", "Agent Plan", "ls"].map(|call| tree.verdict(&judge, call).ruling),
        [Allow, Allow, Deny]
    );
}

#[test]
fn the_sandbox_allows_commands_but_lifts_no_guard() {
    let tree = Tree::new();
    let confined = Level {
        sandboxed: true,
        ..level(&tree, "ask `Bash` `Bash(git push:*)`, deny `Bash(curl:*)`", Manual, Role::Judge)
    };
    let judge = judge(&tree, [confined]);
    assert_eq!(tree.verdict(&judge, "python3 a.py > out").cause, Cause::Sandbox);
    let outside = r#"Bash {"command":"make","dangerouslyDisableSandbox":true}"#;
    for (call, ruling) in
        [("git push", Ask), ("curl a", Deny), ("touch .git/config", Ask), ("Write {outside}/a", Ask), (outside, Ask)]
    {
        assert_eq!(tree.verdict(&judge, call).ruling, ruling, "{call}");
    }
}

#[test]
fn the_sandbox_alone_allows_no_read_of_a_secret() {
    let tree = Tree::new();
    let confined = Level { sandboxed: true, ..level(&tree, "allow `Read(.env.local)`", Manual, Role::Judge) };
    let judge = judge(&tree, [confined]);
    for call in [
        "cat .env",
        "cat ~/.aws/credentials",
        "grep -r a src",
        "make < .env",
        "source .env",
        "cp .env a",
        "ed .env",
        "gzip .env",
    ] {
        assert_eq!(tree.verdict(&judge, call).ruling, Ask, "{call}");
    }
    for call in ["make < .env.local", "ls -l .env", "cp README.md new.env", "openssl genrsa -out new.key"] {
        assert_eq!(tree.verdict(&judge, call).cause, Cause::Sandbox, "{call}");
    }
}

#[test]
fn a_confinement_lists_what_to_hide_and_what_to_keep_from_writes() {
    let tree = Tree::new();
    for file in ["project/.venv/.env/python", "outside/shown/deep/.env", "home/.local/state/askup/journal"] {
        tree.write(file, "");
    }
    let written = tree.expand("deny `Edit(/docs/**)` `Read(/{outside}/PRIVATE/*.txt)`, ask `Read(build)`");
    let judge = tree.judge(rules(&written), Manual);
    let found = judge
        .find_confinement(&askup_policy::SearchScope {
            deep: &[tree.root.join("outside/shown")],
            shallow: &[tree.root.join("home")],
        })
        .unwrap();
    let names = |paths: &[std::path::PathBuf]| {
        paths.iter().map(|path| path.strip_prefix(&tree.root).unwrap().to_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names(&found.writable), "project");
    assert_eq!(names(&found.read_only), "project/.claude project/.git project/.vscode project/docs");
    assert!(names(&found.reserved_directories).contains("project/.askup"));
    assert!(names(&found.reserved_files).contains("project/.mcp.json"));
    assert_eq!(names(&found.denied), "outside/private/key.txt project/build");
    assert_eq!(
        names(&found.secrets),
        "home/.ssh outside/shown/deep/.env project/.env project/.env.local project/secrets/key.pem project/src/.env"
    );
}
