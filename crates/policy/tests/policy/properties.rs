//! What must hold for any rules and any call.

use askup_policy::Rule;
use askup_terms::{Mode, RuleSet, Ruling};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::tree::{Tree, evaluate};

const PROGRAMS: &[&str] = &[
    "git",
    "git push",
    "git commit -m",
    "npm test",
    "npm run",
    "make",
    "rm",
    "rm -rf",
    "cat",
    "ls",
    "grep -r a",
    "cp",
    "mv",
    "touch",
    "tee",
    "python3",
    "./run.sh",
    "curl",
    "sed -i s/a/b/",
    "sudo rm",
    "timeout 5 make",
    "A=1 make",
    "cd",
    "$CMD",
];
const PATHS: &[&str] = &[
    "notes.txt",
    ".env",
    "src",
    "src/app.ts",
    "src/*.ts",
    "secrets/key.pem",
    "link-out",
    "link-env",
    "link-outdir/new",
    "{outside}/data.txt",
    "~/notes/todo.txt",
    ".git/config",
    "new/[id] (1).ts",
    "../outside/lib",
];
const WORDS: &[&str] = &["", "", "--force", "-f", "$X", "'a  b'", "\"it's (1)\"", "a\\\\b", "'a|b'", "$(pwd)", "build"];
const PATTERNS: &[&str] =
    &["./**", "/src/**", ".env", "*.pem", "secrets", "src/*.ts", "~/notes/**", "/{outside}/**", "/{outside}/lib", "*"];
const OTHER_RULES: &[&str] = &[
    "Bash",
    "Read",
    "Edit",
    "Write",
    "WebFetch",
    "WebFetch(domain:a.test)",
    "WebFetch(domain:*.test)",
    "mcp__db",
    "mcp__db__get",
    "Agent(Plan)",
    "Bash(* --force)",
    "Bash(git * -f)",
    "Bash(curl * | sh)",
    "Skill(review)",
];
const OTHER_CALLS: &[&str] = &[
    "WebFetch https://a.test/x",
    "WebFetch http://b.test",
    "mcp__db__get",
    "mcp__db__put",
    "Agent Plan",
    "Skill review",
];

fn rule() -> impl Strategy<Value = String> {
    prop_oneof![
        3 => (select(PROGRAMS), select(&["", ":*", " *", "*"][..])).prop_map(|(words, end)| format!("Bash({words}{end})")),
        2 => (select(&["Read", "Edit", "Write"][..]), select(PATTERNS)).prop_map(|(tool, path)| format!("{tool}({path})")),
        1 => select(OTHER_RULES).prop_map(str::to_owned),
    ]
}

fn rules() -> impl Strategy<Value = RuleSet> {
    let list = |most| prop::collection::vec(rule(), 0..most);
    (list(8), list(2), list(2)).prop_map(|(allow, ask, deny)| RuleSet { allow, ask, deny })
}

fn call() -> impl Strategy<Value = String> {
    let argument = || prop_oneof![select(WORDS), select(PATHS)];
    let command = (select(PROGRAMS), argument(), argument(), select(&["", "", "", " > out.log", " 2>&1"][..]));
    let command = command.prop_map(|(program, one, other, redirect)| format!("{program} {one} {other}{redirect}"));
    prop_oneof![
        4 => (prop::collection::vec(command, 1..3), select(&[" && ", " | ", "; "][..])).prop_map(|(commands, joint)| commands.join(joint)),
        2 => (select(&["Read", "Edit", "Write"][..]), select(PATHS)).prop_map(|(tool, path)| format!("{tool} {path}")),
        1 => select(OTHER_CALLS).prop_map(str::to_owned),
    ]
}

fn holds<S: Strategy>(strategy: S, property: impl Fn(S::Value) -> Result<(), TestCaseError>) {
    let config = Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    TestRunner::new(config).run(&strategy, property).unwrap();
}

fn ruling(tree: &Tree, rules: &RuleSet, mode: Mode, call: &str) -> Ruling {
    let expand = |list: &[String]| list.iter().map(|rule| tree.expand(rule)).collect();
    let rules = RuleSet { allow: expand(&rules.allow), ask: expand(&rules.ask), deny: expand(&rules.deny) };
    tree.verdict(&tree.judge(rules, mode), call).ruling
}

#[test]
fn a_deny_rule_never_widens_access() {
    let tree = Tree::new();
    holds((rules(), rule(), select(&Mode::ALL[..]), call()), |(mut rules, added, mode, call)| {
        let before = ruling(&tree, &rules, mode, &call);
        rules.deny.push(added);
        prop_assert!(ruling(&tree, &rules, mode, &call) >= before);
        Ok(())
    });
}

#[test]
fn an_allow_rule_never_narrows_access_nor_lifts_a_deny_rule() {
    let tree = Tree::new();
    holds((rules(), rule(), call()), |(mut rules, added, call)| {
        let before = ruling(&tree, &rules, Mode::Default, &call);
        rules.allow.push(added);
        let after = ruling(&tree, &rules, Mode::Default, &call);
        prop_assert!(after <= before && (after == Ruling::Deny) == (before == Ruling::Deny));
        Ok(())
    });
}

#[test]
fn the_order_of_rules_does_not_matter() {
    let tree = Tree::new();
    let shuffled = rules().prop_flat_map(|rules| {
        let [allow, ask, deny] = [&rules.allow, &rules.ask, &rules.deny].map(|list| Just(list.clone()).prop_shuffle());
        (Just(rules), (allow, ask, deny).prop_map(|(allow, ask, deny)| RuleSet { allow, ask, deny }))
    });
    holds((shuffled, select(&Mode::ALL[..]), call()), |((rules, shuffled), mode, call)| {
        prop_assert_eq!(ruling(&tree, &rules, mode, &call), ruling(&tree, &shuffled, mode, &call));
        Ok(())
    });
}

#[test]
fn offered_rules_allow_their_own_request_once_saved() {
    let (tree, offers) = (Tree::new(), std::cell::Cell::new(0));
    holds((rules(), select(&[Mode::Default, Mode::AcceptEdits, Mode::Auto][..]), call()), |(mut rules, mode, call)| {
        let offered = tree.verdict(&tree.judge(rules.clone(), mode), &call).suggestions;
        offers.set(offers.get() + usize::from(!offered.is_empty()));
        for rule in &offered {
            prop_assert_ne!(
                askup_policy::validate_rule(rule, Ruling::Allow).unwrap().breadth(),
                Some(askup_policy::Breadth::RunsAnything)
            );
        }
        rules.allow.extend(offered.iter().cloned());
        prop_assert!(offered.is_empty() || tree.verdict(&tree.judge(rules, mode), &call).ruling == Ruling::Allow);
        Ok(())
    });
    assert!(offers.get() > 200, "only {} calls had an offer", offers.get());
}

#[test]
fn any_text_is_a_rule_or_an_error_and_judges_without_a_panic() {
    let tree = Tree::new();
    let text = r#"(Bash|Read|Edit|WebFetch|Agent|mcp__a)?\(?[a-cé*?:/.~!{},\[\]\\()|'" $-]{0,12}\)?"#;
    holds((text, call()), |(rule, call)| {
        for ruling in [Ruling::Allow, Ruling::Deny].into_iter().filter(|ruling| Rule::parse(&rule, *ruling).is_ok()) {
            let mut rules = RuleSet::default();
            rules.list_mut(ruling).push(rule.clone());
            let judge = tree.judge(rules, Mode::Default);
            prop_assert!(!evaluate(&judge, &tree.call(&call)).reason.is_empty());
            prop_assert_eq!(judge.review().len(), 1);
        }
        Ok(())
    });
}
