//! Failures that people met in other tools. `docs/testing.md` names each report, and the tests elsewhere for the rest.

use std::fs;

use askup_client::Decider::{Agent, Classifier, Hook, Person, Policy};
use askup_client::{AgentState, Mode, Op, Reply, Response, Worker};
use serde_json::json;

use crate::denials::blocked;
use crate::rig::{Rig, allows, hook};

/// A lead that may approve `make`, and its child.
fn team(rig: &Rig) -> (Worker, Worker) {
    let lead = rig.wait(rig.agent("program").subagent("lead", |spec| spec.may_approve.push("Bash(make:*)".into())));
    let child = rig.wait(lead.subagent("child", |_| {}));
    (lead, child)
}

#[test]
fn a_childs_request_passes_through_the_same_hooks() {
    let rig = Rig::start(json!({"hooks": hook(&allows())}), &[]);
    let (lead, child) = team(&rig);
    for agent in [&lead, &child] {
        rig.ask(agent, "make").allowed_by(Hook);
    }
}

#[test]
fn a_child_is_not_asked_about_what_the_settings_allow() {
    let rig = Rig::start(json!({"permissions": {"allow": ["Bash(npm test:*)"]}}), &[]);
    let grandchild = rig.wait(team(&rig).1.subagent("grandchild", |_| {}));
    rig.ask(&grandchild, "npm test").allowed_by(Policy);
}

#[test]
fn the_person_overrules_the_classifier_for_one_call_of_a_child() {
    let rig = Rig::start(json!({}), &[]);
    let (lead, child) = team(&rig);
    rig.wait(rig.approver.mode("lead", Some(askup_client::ModeChange::To(Mode::Auto))));
    blocked(&rig, &child, "make deploy");
    rig.wait(rig.approver.overrule(rig.wait(rig.approver.denials())[0].ticket));
    rig.ask(&lead, "make deploy").denied_by(Classifier);
    rig.ask(&child, "make deploy").allowed_by(Person);
}

#[test]
fn a_parent_sees_what_its_child_waits_for_and_how_that_ended_across_a_restart() {
    let mut rig = Rig::start(json!({}), &[]);
    let (lead, child) = team(&rig);
    let asked = rig.ask(&child, "make docs");
    let ticket = rig.pending("").ticket;
    rig.restart();
    assert_eq!(rig.wait(rig.approver.status()).pending, 1);

    let parent = lead.approver();
    let child = || rig.wait(parent.agents()).into_iter().find(|agent| agent.name == "child").unwrap();
    assert_eq!(rig.wait(parent.snapshot()).pending[0].call, rig.shell("make docs"));
    assert!(child().waiting_for.is_some());
    rig.wait(parent.answer(ticket, Response::allow()));
    let decision = asked.allowed_by(Agent);
    let settled = rig.wait(parent.history()).into_iter().find(|settled| settled.ticket == ticket).unwrap();
    assert_eq!(settled.decision.as_deref(), Some(&decision));
    assert_eq!((child().state, child().waiting_for.clone(), child().tally.allowed), (AgentState::Running, None, 1));
}

#[test]
fn stopping_a_child_ends_its_request_and_frees_its_parent() {
    let rig = Rig::start(json!({}), &[]);
    let (lead, child) = team(&rig);
    let asked = rig.ask(&child, "./deploy.sh");
    rig.pending("");
    let wait = lead.call(Op::Wait { agent: "child".into() });
    let (ended, ()) = rig.wait(async { tokio::try_join!(biased; wait, rig.approver.stop("child")) });
    assert!(matches!(ended, Reply::Agent(child) if child.state == AgentState::Stopped));
    assert!(asked.denied_by(Policy).stop && rig.inbox().is_empty());
}

#[test]
fn always_saves_a_short_rule_with_no_secret_or_none_at_all() {
    let rig = Rig::start(json!({}), &[]);
    let agent = rig.agent("a");
    let secret = format!("ghp_{}", "aB3dE6gH9".repeat(4));
    for command in [
        format!("curl -H 'Authorization: Bearer {secret}' https://example.com/"),
        format!("TOKEN={secret} ./publish.sh"),
        format!("./login.sh {secret}"),
        format!("python3 <<'END'\nprint(\"a) {secret}\")\nEND"),
        "git commit -m \"$(cat <<'END'\nA long \"story\" (told)\nEND\n)\"".into(),
        "make docs".into(),
    ] {
        let asked = rig.ask(&agent, &command);
        rig.world.run(&["approve", &rig.pending("").ticket.to_string(), "--always"]).exits(0);
        asked.allowed_by(Person);
    }
    let saved = fs::read_to_string(rig.world.project().join(".askup/settings.local.json")).unwrap();
    assert!(!saved.contains(&secret) && !saved.contains("END"), "{saved}");
    assert!(rig.wait(rig.approver.status()).problems.is_empty());
    rig.ask(&agent, "make docs").allowed_by(Policy);
}
