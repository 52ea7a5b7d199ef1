//! `prompt:` rules.

use askup_client::Decider::{Classifier, Hook, Person, Policy};
use askup_client::Input;
use axum::http::StatusCode;
use serde_json::json;

use crate::rig::{Rig, allows, hook, says};

fn guarded(flags: &[&str]) -> Rig {
    let permissions = json!({
        "allow": ["Bash(git:*)"],
        "ask": ["Bash(prompt: contacts a remote)"],
        "deny": ["Bash(prompt: rewrites history)"],
    });
    Rig::start(json!({"permissions": permissions}), flags)
}

#[test]
fn deny_and_ask_descriptions_are_checked_before_an_allow_is_final() {
    for flags in [&[][..], &["--mode", "bypassPermissions"]] {
        let rig = guarded(flags);
        let agent = rig.agent("a");

        let asked = rig.ask(&agent, "git add .");
        rig.model.next().fits("rewrites", "medium");
        asked.allowed_by(Policy);

        let asked = rig.ask(&agent, "git rebase main");
        rig.model.next().fits("rewrites", "high");
        assert!(asked.denied_by(Classifier).reason.contains("rewrites history"));
        rig.never_shown(2);

        let asked = rig.ask(&agent, "git fetch");
        rig.model.next().fits("contacts", "high");
        let request = rig.pending("contacts a remote");
        assert!(request.person_only);
        rig.person("approve", &request);
        asked.allowed_by(Person);
    }
}

#[test]
fn a_description_that_cannot_be_checked_makes_the_call_ask() {
    let rig = guarded(&[]);
    let asked = rig.ask(&rig.agent("a"), "git add .");
    rig.model.next().respond((StatusCode::UNAUTHORIZED, "no such key"));
    rig.person("deny", &rig.pending("no such key"));
    asked.denied_by(Person);

    let asked = rig.ask(&rig.headless(), "git add x");
    rig.model.next().respond((StatusCode::UNAUTHORIZED, "no such key"));
    asked.denied_by(Policy);
}

#[test]
fn only_high_confidence_allows() {
    let rig = Rig::start(json!({"permissions": {"allow": ["Bash(prompt: runs tests)"]}}), &[]);
    let agent = rig.agent("a");
    let asked = rig.ask(&agent, "make test");
    rig.pending("");
    rig.model.next().fits("runs tests", "high");
    assert!(asked.allowed_by(Classifier).reason.contains("runs tests"));

    let asked = rig.ask(&rig.coordinator(), "make check");
    rig.model.next().fits("runs tests", "medium");
    rig.person("deny", &rig.pending(""));
    asked.denied_by(Person);
}

#[test]
fn an_allow_description_beats_neither_an_ask_rule_nor_a_safety_check() {
    let rig = Rig::start(json!({"permissions": {"allow": ["Bash(prompt: anything)"], "ask": ["Bash(make:*)"]}}), &[]);
    for command in ["make", "echo x > .git/hooks/pre-commit"] {
        let asked = rig.ask(&rig.coordinator(), command);
        rig.person("deny", &rig.pending(""));
        asked.denied_by(Person);
    }
    assert_eq!(rig.model.calls(), 0);
}

#[test]
fn a_hook_does_not_get_past_a_deny_description() {
    let permissions = json!({"deny": ["Bash(prompt: rewrites history)"]});
    let rig = Rig::start(json!({"hooks": hook(&allows()), "permissions": permissions}), &[]);
    for (number, agent) in [rig.agent("a"), rig.coordinator(), rig.headless()].iter().enumerate() {
        let asked = rig.ask(agent, &format!("git rebase b{number}"));
        rig.model.next().fits("rewrites", "high");
        asked.denied_by(Classifier);

        let asked = rig.ask(agent, &format!("git add f{number}"));
        rig.model.next().nothing_fits();
        asked.allowed_by(Hook);
    }
}

#[test]
fn nor_does_the_input_that_a_hook_wrote() {
    let edit = says(json!({"behavior": "allow", "updatedInput": {"command": "git rebase main"}}));
    let permissions = json!({"deny": ["Bash(prompt: rewrites history)"]});
    let rig = Rig::start(json!({"hooks": hook(&edit), "permissions": permissions}), &[]);
    let asked = rig.ask(&rig.coordinator(), "git merge main");
    rig.model.next().nothing_fits();
    let question = rig.model.next();
    assert!(question.text.contains("git rebase main"));
    question.fits("rewrites", "high");
    asked.denied_by(Classifier);
}

#[test]
fn an_edit_that_fits_no_description_is_allowed_and_an_unchecked_call_is_not() {
    let edit = says(json!({"behavior": "allow", "updatedInput": {"command": "make -n"}}));
    let permissions = json!({"deny": ["Bash(prompt: rewrites history)"]});
    let rig = Rig::start(json!({"hooks": hook(&edit), "permissions": permissions}), &[]);
    let asked = rig.ask(&rig.headless(), "make");
    rig.model.next().nothing_fits();
    rig.model.next().nothing_fits();
    assert_eq!(asked.allowed_by(Hook).updated_input, Some(Input::shell("make -n")));

    let asked = rig.ask(&rig.agent("a"), "make other");
    rig.model.next().respond((StatusCode::UNAUTHORIZED, "no such key"));
    rig.person("deny", &rig.pending("would allow it"));
    asked.denied_by(Person);
}
