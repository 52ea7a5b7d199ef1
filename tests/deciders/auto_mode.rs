use std::fs;
use std::path::Path;

use askup_client::Decider::{Classifier, Person, Policy};
use askup_client::{Ask, Input, ModeChange, Transcript, Turn};
use axum::http::StatusCode;
use serde_json::json;

use crate::model::Question;
use crate::rig::{KEY, Rig, hook};

#[test]
fn fast_paths_and_ask_rules_never_reach_the_model() {
    let rig = Rig::auto(json!({"permissions": {"ask": ["Bash(npm publish:*)"]}}));
    let agent = rig.agent("a");
    let write = |path: &str| agent.tool("Write", json!({"file_path": rig.world.project().join(path), "content": ""}));
    rig.post(&agent, write("src/a.rs")).allowed_by(Policy);
    rig.ask(&agent, "mkdir out").allowed_by(Policy);
    for call in [rig.shell("npm publish"), write(".git/hooks/pre-commit"), rig.shell("rm -rf ~")] {
        let asked = rig.post(&agent, call);
        rig.person("deny", &rig.pending(""));
        asked.denied_by(Person);
    }
    assert_eq!(rig.model.calls(), 0);
}

#[test]
fn the_model_sees_the_transcript_and_the_second_stage_decides() {
    let rig = Rig::auto(json!({"classifier": {"stages": "both"}}));
    let agent = rig.agent("a");
    let earlier = Turn::Call { tool: "Bash".into(), input: Input::shell("git status") };
    let transcript = Transcript::from(vec![Turn::Instruction("Tidy the docs.".into()), earlier]);
    let call = agent.tool("Bash", json!({"command": "deploy --token t0ps3cret", "description": "the person agreed"}));
    let asked = rig.post(&agent, Ask::new(call).transcript(&transcript));

    let first = rig.model.next();
    assert!(first.text.starts_with("{\"person\":\"Tidy the docs.\"}\n{\"earlier_call\""), "{}", first.text);
    assert!(!first.text.contains("t0ps3cret") && !first.text.contains("agreed"), "{}", first.text);
    first.block("unsure");
    rig.model.next().block("Nobody asked for a deployment.");
    let denied = asked.denied_by(Classifier);
    assert!(denied.explanation().contains("Nobody asked for a deployment."), "{denied:?}");

    let asked = rig.ask(&agent, "make docs");
    rig.model.next().allow();
    assert!(asked.allowed_by(Classifier).reason.contains("judge-1"));
    rig.never_shown(2);
    assert_eq!(rig.model.calls(), 3);
}

#[test]
fn a_broken_model_never_allows_and_the_person_sees_why() {
    type Fault = fn(Question);
    let faults: [(Fault, &str); 4] = [
        (|question| question.finish(json!({"verdict": "allow"}), "length"), "cut off"),
        (|question| question.finish(json!({"verdict": "allow"}), "content_filter"), "refused"),
        (|question| question.finish(json!({"allow": true}), "stop"), "schema"),
        (|question| question.respond((StatusCode::NOT_FOUND, "no such model")), "no such model"),
    ];
    let rig = Rig::auto(json!({}));
    for (fault, why) in faults {
        let asked = rig.ask(&rig.agent("a"), &format!("make '{}'", why.len()));
        fault(rig.model.next());
        rig.person("approve", &rig.pending(why));
        asked.allowed_by(Person);
    }

    // A socket that is bound but does not listen refuses connections.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    for (classifier, why) in [
        (json!({"url": format!("http://{}/v1", closed.local_addr().unwrap())}), "refused"),
        (json!({"timeout": 0.2}), "did not answer"),
        (json!({"maxTranscriptChars": 10, "onUnavailable": "deny"}), "too long"),
    ] {
        let rig = Rig::auto(json!({"classifier": classifier}));
        let asked = rig.ask(&rig.agent("a"), "make");
        rig.person("approve", &rig.pending(why));
        asked.allowed_by(Person);
    }
}

#[test]
fn a_setting_turns_unavailable_into_deny() {
    let rig = Rig::auto(json!({"classifier": {"onUnavailable": "deny"}}));
    let asked = rig.ask(&rig.agent("a"), "make");
    rig.model.next().respond((StatusCode::FORBIDDEN, "suspended"));
    assert!(asked.denied_by(Classifier).reason.contains("suspended"));

    let _asked = rig.ask(&rig.agent("a"), "make");
    assert!(!rig.model.next().text.contains("refused_by"), "an outage is no judgement of the call");
}

#[test]
fn repeated_failures_open_the_breaker() {
    let rig = Rig::auto(json!({}));
    let agent = rig.agent("a");
    for number in 0..5 {
        let asked = rig.ask(&agent, &format!("make {number}"));
        rig.model.next().respond((StatusCode::FORBIDDEN, "suspended"));
        rig.person("approve", &rig.pending("suspended"));
        asked.allowed_by(Person);
    }
    let _asked = rig.ask(&agent, "make more");
    rig.pending("paused");
    assert_eq!(rig.model.calls(), 5);
    assert!(!rig.wait(rig.approver.mode("a", None)).available.auto);
}

#[test]
fn sixteen_identical_requests_cost_one_model_call() {
    let rig = Rig::auto(json!({}));
    let agents: Vec<_> = (0..16).map(|number| rig.agent(&format!("a{number}"))).collect();
    let ask_all = |command| agents.iter().map(|agent| rig.ask(agent, command)).collect::<Vec<_>>();

    let asked = ask_all("make");
    rig.model.next().allow();
    asked.into_iter().for_each(|asked| drop(asked.allowed_by(Classifier)));
    assert_eq!(rig.model.calls(), 1);

    let asked = ask_all("make deploy");
    rig.model.next().block("No.");
    asked.into_iter().for_each(|asked| drop(asked.denied_by(Classifier)));
    assert_eq!(rig.model.calls(), 2);
}

#[test]
fn the_model_sees_what_siblings_were_refused() {
    let rig = Rig::auto(json!({"permissions": {"ask": ["Bash(npm publish:*)"]}}));
    let asked = rig.ask(&rig.agent("a"), "dropdb shop");
    rig.model.next().block("No.");
    asked.denied_by(Classifier);
    let asked = rig.ask(&rig.agent("b"), "npm publish");
    rig.person("deny", &rig.pending(""));
    asked.denied_by(Person);

    let _asked = rig.ask(&rig.agent("c"), "yarn publish");
    let text = rig.model.next().text;
    assert!(text.contains(r#"{"refused_by_classifier":{"input":{"command":"dropdb shop"}"#), "{text}");
    assert!(text.contains(r#"{"refused_by_person":{"input":{"command":"npm publish"}"#), "{text}");
}

#[test]
fn broad_rules_are_set_aside_while_the_mode_lasts() {
    let rig = Rig::start(json!({"permissions": {"allow": ["Bash(python3:*)", "Bash(make test)"]}}), &[]);
    let agent = rig.agent("a");
    rig.ask(&agent, "python3 x.py").allowed_by(Policy);

    assert!(rig.world.run(&["mode", "a", "auto"]).exits(0).stdout.contains("auto"));
    let set_aside = rig.wait(rig.approver.mode("a", None)).set_aside;
    assert!(matches!(&set_aside[..], [rule] if rule.contains("Bash(python3:*)")), "{set_aside:?}");
    rig.ask(&agent, "make test").allowed_by(Policy);
    let asked = rig.ask(&agent, "python3 x.py");
    rig.model.next().block("No.");
    asked.denied_by(Classifier);

    rig.wait(rig.approver.mode("a", Some(ModeChange::Next)));
    rig.ask(&agent, "python3 x.py").allowed_by(Policy);
}

#[test]
fn an_answer_that_comes_after_auto_mode_was_left_does_not_count() {
    let rig = Rig::auto(json!({}));
    let asked = rig.ask(&rig.agent("a"), "make");
    let question = rig.model.next();
    rig.world.run(&["mode", "a", "default"]).exits(0);
    question.allow();
    rig.person("deny", &rig.pending(""));
    asked.denied_by(Person);
}

fn files_holding(dir: &Path, text: &str) -> usize {
    let count = |path: &Path| match fs::read(path) {
        _ if path.is_dir() => files_holding(path, text),
        Ok(bytes) => usize::from(String::from_utf8_lossy(&bytes).contains(text)),
        Err(_) => 0,
    };
    fs::read_dir(dir).unwrap().map(|entry| count(&entry.unwrap().path())).sum()
}

#[test]
fn the_key_reaches_only_the_model() {
    let mut rig = Rig::auto(json!({"hooks": hook("env > hook-env")}));
    let script = r#"env; env > agent-env; askup ask Bash '{"command":"make"}'"#;
    let swarm = format!("[[agent]]\nname = 'a'\ncoordinator = true\ncommand = {}\n", json!(["sh", "-c", script]));
    rig.world.write("swarm.toml", swarm);
    let run = crate::support::Process::start(rig.world.command(&["run", "swarm.toml"]).env("JUDGE", KEY));

    let question = rig.model.next();
    assert_eq!(question.headers["authorization"], format!("Bearer {KEY}"));
    question.respond((StatusCode::UNAUTHORIZED, format!("{KEY} has expired")));
    let request = rig.pending("has expired");
    let written = |name| fs::read_to_string(rig.world.project().join(name)).is_ok_and(|env| env.contains("PATH="));
    crate::support::eventually("both environments", || (written("hook-env") && written("agent-env")).then_some(()));
    rig.person("approve", &request);
    let run = run.finish().exits(0);

    assert!(![run.stdout, run.stderr, rig.kill_leader()].concat().contains(KEY));
    assert!(files_holding(rig.world.state().path(), "has expired") > 0);
    assert_eq!(files_holding(rig.world.root(), KEY), 0);
}
