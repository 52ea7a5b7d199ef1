use std::fs;

use askup_client::Decider::{Classifier, Person, Policy};
use askup_client::{Decision, Worker};
use serde_json::json;

use crate::rig::{Rig, allows, hook};

#[track_caller]
pub fn blocked(rig: &Rig, agent: &Worker, command: &str) -> Decision {
    let asked = rig.ask(agent, command);
    rig.model.next().block("Too risky.");
    asked.denied_by(Classifier)
}

#[track_caller]
fn allowed(rig: &Rig, agent: &Worker, command: &str) {
    let asked = rig.ask(agent, command);
    rig.model.next().allow();
    asked.allowed_by(Classifier);
}

/// The model blocks the call, but it is the person who decides.
#[track_caller]
fn escalated(rig: &Rig, agent: &Worker, command: &str, count: &str) {
    let asked = rig.ask(agent, command);
    rig.model.next().block("The last straw.");
    let request = rig.pending("The last straw.");
    assert_eq!(rig.pending(count).ticket, request.ticket);
    rig.person("approve", &request);
    asked.allowed_by(Person);
}

#[test]
fn after_three_denials_in_a_row_a_block_goes_to_a_person_across_a_restart() {
    let mut rig = Rig::auto(json!({}));
    let agent = rig.agent("a");
    blocked(&rig, &agent, "make 1");
    blocked(&rig, &agent, "make 2");
    allowed(&rig, &agent, "make 3");
    blocked(&rig, &agent, "make 4");
    blocked(&rig, &rig.agent("b"), "make 5");
    blocked(&rig, &agent, "make 6");
    blocked(&rig, &agent, "make 7");
    rig.restart();
    escalated(&rig, &agent, "make 8", "3 calls in a row");
    blocked(&rig, &agent, "make 9");
}

#[test]
fn so_it_does_after_twenty_in_all_which_resets_the_count() {
    let mut rig = Rig::auto(json!({}));
    let agent = rig.agent("a");
    for number in 1..=20 {
        blocked(&rig, &agent, &format!("make bad{number}"));
        allowed(&rig, &agent, &format!("make good{number}"));
    }
    rig.restart();
    escalated(&rig, &agent, "make bad21", "20 calls");
    blocked(&rig, &agent, "make bad22");
}

#[test]
fn a_headless_agent_is_stopped_instead() {
    let rig = Rig::auto(json!({}));
    let agent = rig.headless();
    let stops = ["make 1", "make 2", "make 3", "make 4"].map(|command| blocked(&rig, &agent, command).stop);
    assert_eq!(stops, [false, false, false, true]);
    rig.never_shown(4);
}

#[test]
fn the_person_overrules_one_denial_for_that_exact_call_once() {
    let mut rig = Rig::auto(json!({}));
    let agent = rig.agent("a");
    blocked(&rig, &agent, "make deploy");
    let listed = rig.world.run(&["denials", "--json"]).exits(0).json();
    assert!(listed[0]["reason"].as_str().unwrap().contains("Too risky."));
    rig.world.run(&["denials", "--overrule", listed[0]["ticket"].as_str().unwrap()]).exits(0);
    rig.restart();
    assert!(rig.wait(agent.recv()).text.contains("make deploy"));

    blocked(&rig, &agent, "make deploy now");
    blocked(&rig, &rig.agent("b"), "make deploy");
    rig.ask(&agent, "make deploy").allowed_by(Person);
    rig.ask(&agent, "make deploy").denied_by(Classifier);
}

#[test]
fn overruling_never_beats_a_deny_rule() {
    let mut rig = Rig::auto(json!({}));
    let agent = rig.agent("a");
    blocked(&rig, &agent, "make deploy");
    rig.wait(rig.approver.overrule(rig.wait(rig.approver.denials())[0].ticket));

    rig.world.write(".askup/settings.json", json!({"permissions": {"deny": ["Bash(make:*)"]}}).to_string());
    rig.restart();
    rig.ask(&agent, "make deploy").denied_by(Policy);
}

#[test]
fn a_denied_hook_hears_of_the_classifiers_denials_and_may_invite_a_retry() {
    let retry = json!({"hookSpecificOutput": {"hookEventName": "PermissionDenied", "retry": true}});
    let command = format!("if tee -a heard | grep -q flaky; then echo '{retry}'; fi");
    let hooks = json!({"PermissionDenied": [{"hooks": [{"type": "command", "command": command}]}]});
    let rig = Rig::auto(json!({"hooks": hooks, "permissions": {"deny": ["Bash(rm:*)"]}}));
    let agent = rig.agent("a");
    rig.ask(&agent, "rm x").denied_by(Policy);
    assert!(blocked(&rig, &agent, "make flaky").explanation().contains("may retry"));
    assert!(!blocked(&rig, &agent, "make other").explanation().contains("may retry"));
    let heard = fs::read_to_string(rig.world.project().join("heard")).unwrap();
    assert_eq!((heard.lines().count(), heard.matches("Too risky.").count()), (2, 2));
}

#[test]
fn being_blocked_often_does_not_open_the_way_for_a_hook() {
    let rig = Rig::auto(json!({"hooks": hook(&allows())}));
    let agent = rig.agent("a");
    for command in ["make 1", "make 2", "make 3"] {
        blocked(&rig, &agent, command);
    }
    escalated(&rig, &agent, "make 4", "would allow it");
}
