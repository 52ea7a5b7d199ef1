use askup_client::Decider::{Classifier, Hook, Person};
use askup_client::{Ask, Transcript, Turn};
use serde_json::json;

use crate::rig::{Rig, WAITS, allows, hook, is_gone};

#[track_caller]
fn logs_once(rig: &Rig, by: &str, count: usize) {
    let log = rig.world.run(&["log", "--json"]).exits(0).json();
    assert_eq!(log.iter().map(|line| line["by"].as_str()).collect::<Vec<_>>(), vec![Some(by); count]);
}

#[test]
fn a_killed_leaders_hooks_end_and_start_again() {
    let mut rig = Rig::start(json!({"hooks": hook(&format!("{WAITS}; {}", allows()))}), &[]);
    let asked = [rig.agent("a"), rig.coordinator(), rig.headless()].map(|agent| rig.ask(&agent, "make"));
    let children = [1, 2, 3].map(|count| rig.started(count));
    rig.kill_leader();
    children.iter().for_each(|child| is_gone(child));

    rig.restart();
    rig.started(6);
    assert_eq!(rig.inbox().len(), 1);
    rig.release();
    asked.into_iter().for_each(|asked| drop(asked.allowed_by(Hook)));
    logs_once(&rig, "hook", 3);
}

#[test]
fn a_killed_leaders_model_call_starts_again_with_its_transcript() {
    let mut rig = Rig::auto(json!({}));
    let transcript = Transcript::from(vec![Turn::Instruction("Build it.".into())]);
    let asked = rig.post(&rig.agent("a"), Ask::new(rig.shell("make")).transcript(&transcript));
    let first = rig.model.next();
    rig.restart();
    let second = rig.model.next();
    assert!(second.text.contains("Build it.") && second.text == first.text);
    first.block("Too late.");
    second.allow();
    asked.allowed_by(Classifier);
    logs_once(&rig, "classifier", 1);
}

#[test]
fn an_opened_request_stays_opened() {
    let mut rig = Rig::start(json!({"hooks": hook(&format!("{WAITS}; {}", allows()))}), &[]);
    let asked = rig.ask(&rig.agent("a"), "make");
    let request = rig.pending("");
    rig.wait(rig.approver.open(vec![request.ticket]));
    rig.kill_leader();
    rig.release();
    rig.restart();
    rig.person("deny", &rig.pending("hook `sleep"));
    asked.denied_by(Person);
}

#[test]
fn what_went_to_a_person_does_not_go_back_to_the_model() {
    let mut rig = Rig::auto(json!({}));
    let asked = rig.ask(&rig.agent("a"), "make");
    rig.model.next().finish(json!({}), "length");
    rig.pending("cut off");
    rig.restart();
    rig.person("deny", &rig.pending("restarted"));
    asked.denied_by(Person);
    assert_eq!(rig.model.calls(), 1);
}
