//! The flaws that `askup rules` reports.

use askup_policy::{Flaw, PRESETS, Preset};
use askup_terms::Mode;

use crate::tree::{Tree, rules};

#[test]
fn the_last_allow_rule_has_its_flaw() {
    let tree = Tree::new();
    for (written, expected) in [
        ("allow `Bash(cargo test:*)`", None),
        ("allow `Bash(python3:*)`", Some("broad")),
        ("allow `Bash(rm:*)`", Some("broad")),
        ("allow `Read(~/**)`", Some("broad")),
        ("deny `Bash(git:*)`, allow `Bash(git add *)`", Some("shadowed")),
        ("deny `Bash(git add)`, allow `Bash(git add *)`", None),
        ("ask `Bash`, allow `Bash(make)`", Some("shadowed")),
        ("allow `Bash(make test:*)` `Bash(make test *)`", Some("shadowed")),
        ("deny `Read(src)`, allow `Edit(/src/deep/*.ts)`", Some("shadowed")),
        ("deny `Edit(/src/*.ts)`, allow `Edit(/src/**)`", None),
        ("deny `mcp__db`, allow `mcp__db__get`", Some("shadowed")),
        ("ask `WebFetch(domain:*.test)`, allow `WebFetch(domain:a.test)`", Some("shadowed")),
        ("allow `Bash(cd * && make)`", Some("dead")),
        ("allow `Bash(done)`", Some("dead")),
        ("allow `Read(/etc/hosts)`", Some("dead")),
        ("allow `Edit(.git/**)`", Some("dead")),
        ("allow `Bash(prompt: builds)`", Some("dead")),
    ] {
        let reviewed = tree.judge(rules(written), Mode::Default).review();
        assert_eq!(reviewed.last().unwrap().flaw.as_ref().map(Flaw::kind), expected, "{written}");
    }
}

#[test]
fn no_preset_rule_is_shadowed_or_dead() {
    let reviewed = Tree::new().judge(Preset::rules(PRESETS), Mode::Default).review();
    let flawed: Vec<_> =
        reviewed.iter().filter(|rule| rule.flaw.is_some()).map(|rule| (&rule.rule.rule, &rule.flaw)).collect();
    assert_eq!(flawed, []);
}
