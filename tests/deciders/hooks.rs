use askup_client::Decider::{Classifier, Hook, Person, Policy};
use askup_client::Input;
use serde_json::{Value, json};

use crate::rig::{Rig, WAITS, allows, hook, is_gone, says};

/// Settings in which both a hook and the classifier could allow a shell command.
fn both(command: &str) -> Value {
    json!({"hooks": hook(command), "permissions": {"allow": ["Bash(prompt: builds the project)"]}})
}

#[test]
fn what_a_coordinators_hook_settles_reaches_neither_the_inbox_nor_the_model() {
    let rig = Rig::start(both(&format!("{WAITS}; {}", allows())), &[]);
    let asked = rig.ask(&rig.coordinator(), "make");
    rig.started(1);
    assert_eq!(rig.inbox(), []);
    rig.release();
    assert!(asked.allowed_by(Hook).reason.contains("hook `sleep"));
    rig.never_shown(1);
    assert_eq!(rig.model.calls(), 0);
}

#[test]
fn a_coordinator_gets_the_hooks_then_the_model_then_the_person() {
    let rig = Rig::start(both("echo $$ >> started"), &[]);
    let coordinator = rig.coordinator();
    let asked = rig.ask(&coordinator, "make");
    rig.model.next().fits("builds", "high");
    asked.allowed_by(Classifier);
    rig.never_shown(1);

    let asked = rig.ask(&coordinator, "make deploy");
    let question = rig.model.next();
    assert_eq!(rig.inbox(), []);
    question.nothing_fits();
    rig.person("deny", &rig.pending("had no opinion"));
    asked.denied_by(Person);
    let runs = std::fs::read_to_string(rig.world.project().join("started")).unwrap().lines().count();
    assert_eq!((runs, rig.model.calls()), (2, 2), "neither has a second turn in the race");
}

#[test]
fn in_a_race_the_request_appears_at_once_and_vanishes_when_the_hook_wins() {
    let rig = Rig::start(both(&format!("{WAITS}; {}", allows())), &[]);
    let follower = rig.world.start(&["pending", "--json", "--follow"]);
    let asked = rig.ask(&rig.agent("a"), "make");
    crate::support::eventually("the arrival", || follower.stdout().contains("make").then_some(()));
    let (ticket, question) = (rig.pending("").ticket, rig.model.next());
    rig.release();
    asked.allowed_by(Hook);
    question.is_dropped();
    crate::support::eventually("the departure", || follower.stdout().contains(r#""closed":true"#).then_some(()));
    rig.world.run(&["deny", &ticket.to_string()]).exits(1);
}

#[test]
fn when_the_person_wins_or_the_worker_cancels_the_hook_and_the_model_call_end() {
    let rig = Rig::start(both(WAITS), &[]);
    let agent = rig.agent("a");
    let asked = rig.ask(&agent, "make");
    let (child, question) = (rig.started(1), rig.model.next());
    rig.person("approve", &rig.pending(""));
    asked.allowed_by(Person);
    is_gone(&child);
    question.is_dropped();

    let asked = rig.ask(&agent, "make again");
    let (child, question) = (rig.started(2), rig.model.next());
    asked.cancel();
    is_gone(&child);
    question.is_dropped();
}

#[test]
fn a_slow_hook_delays_no_other_request() {
    let script = format!("if grep -q slow; then {WAITS}; fi; {}", allows());
    let rig = Rig::start(json!({"hooks": hook(&script)}), &[]);
    let agent = rig.coordinator();
    let slow = rig.ask(&agent, "make slow");
    rig.started(1);
    rig.ask(&agent, "make quick").allowed_by(Hook);
    rig.ask(&agent, "ls").allowed_by(Policy);
    rig.release();
    slow.allowed_by(Hook);
}

#[test]
fn a_broken_hook_never_allows_and_the_person_sees_why() {
    let cases = [
        ("Crash", format!("{}; kill -9 $$", allows()), 60.0, "killed by signal 9"),
        ("Fail", format!("{}; echo oops >&2; exit 1", allows()), 60.0, "status 1: oops"),
        ("Hang", format!("{}; sleep 120", allows()), 0.3, "timed out"),
        ("Flood", format!("{}; yes ''", allows()), 60.0, "more than 4 MiB"),
        ("Rubbish", "echo allow".into(), 60.0, "not a JSON object"),
        ("Missing", "./no-such-hook".into(), 60.0, "was not found"),
    ];
    let groups = cases.iter().map(|(tool, command, timeout, _)| {
        json!({"matcher": tool, "hooks": [{"type": "command", "command": command, "timeout": timeout}]})
    });
    let rig = Rig::start(json!({"hooks": {"PermissionRequest": groups.collect::<Value>()}}), &[]);
    for agent in [rig.agent("a"), rig.coordinator()] {
        for (tool, _, _, why) in &cases {
            let asked = rig.post(&agent, agent.tool(*tool, json!({})));
            let request = rig.pending(why);
            assert!(rig.world.run(&["pending"]).stdout.contains(why));
            rig.person("deny", &request);
            asked.denied_by(Person);
        }
    }
}

#[test]
fn edited_input_is_judged_again() {
    let edit = |to: &str| says(json!({"behavior": "allow", "updatedInput": {"command": to}}));
    let script = format!(
        "case $(cat) in *first*) {};; *second*) {};; *third*) {};; *) {};; esac",
        edit("make -n"),
        edit("make && git push"),
        edit("npm publish"),
        edit("echo x >> .git/config"),
    );
    let permissions = json!({"deny": ["Bash(git push:*)"], "ask": ["Bash(npm publish:*)"]});
    let rig = Rig::start(json!({"hooks": hook(&script), "permissions": permissions}), &[]);
    for agent in [rig.agent("a"), rig.coordinator()] {
        assert_eq!(rig.ask(&agent, "make first").allowed_by(Hook).updated_input, Some(Input::shell("make -n")));
        assert!(rig.ask(&agent, "make second").denied_by(Policy).reason.contains("git push"));
        for (command, why) in [("make third", "npm publish"), ("make fourth", ".git")] {
            let asked = rig.ask(&agent, command);
            rig.person("approve", &rig.pending(why));
            assert_eq!(asked.allowed_by(Person).updated_input, None);
        }
    }
}

#[test]
fn a_headless_agent_gets_the_hooks_and_then_a_deny() {
    let stop = says(json!({"behavior": "deny", "message": "Enough.", "interrupt": true}));
    let script = format!("case $(cat) in *good*) {};; *awful*) {stop};; *crash*) exit 3;; esac", allows());
    let rig = Rig::start(json!({"hooks": hook(&script)}), &[]);
    let agent = rig.headless();
    rig.ask(&agent, "make good").allowed_by(Hook);
    rig.ask(&agent, "make other").denied_by(Policy);
    assert!(rig.ask(&agent, "make crash").denied_by(Policy).reason.contains("status 3"));
    let stopped = rig.ask(&agent, "make awful").denied_by(Hook);
    assert_eq!((stopped.message.as_deref(), stopped.stop), (Some("Enough."), true));
    rig.never_shown(4);
}

#[test]
fn a_rule_from_a_hook_settles_the_next_request() {
    let rules = json!([{"toolName": "Bash", "ruleContent": "make *"}]);
    let update = json!({"type": "addRules", "rules": rules, "behavior": "allow", "destination": "session"});
    let rig =
        Rig::start(json!({"hooks": hook(&says(json!({"behavior": "allow", "updatedPermissions": [update]})))}), &[]);
    let agent = rig.agent("a");
    rig.ask(&agent, "make one").allowed_by(Hook);
    rig.ask(&agent, "make two").allowed_by(Policy);
}

#[test]
fn an_opened_request_is_not_approved_under_the_persons_eyes() {
    let rig = Rig::start(both(&format!("{WAITS}; {}", allows())), &[]);
    let asked = rig.ask(&rig.agent("a"), "make");
    let (request, question, child) = (rig.pending(""), rig.model.next(), rig.started(1));
    rig.wait(rig.approver.open(vec![request.ticket]));
    question.fits("builds", "high");
    rig.release();
    is_gone(&child);
    rig.person("deny", &rig.pending("hook `sleep"));
    asked.denied_by(Person);
}

#[test]
fn the_hooks_of_an_untrusted_project_do_not_run() {
    let rig = Rig::start(json!({}), &[]);
    rig.world.write(".askup/settings.json", json!({"hooks": hook(&format!(": > ran; {}", allows()))}).to_string());
    rig.ask(&rig.headless(), "make").denied_by(Policy);
    assert!(!rig.world.project().join("ran").exists());
}

#[test]
fn a_coordinators_hooks_come_before_auto_modes_model() {
    let denies = says(json!({"behavior": "deny"}));
    let script = format!("case $(cat) in *good*) {};; *bad*) {denies};; esac", allows());
    let rig = Rig::auto(json!({"hooks": hook(&script)}));
    let coordinator = rig.coordinator();
    rig.ask(&coordinator, "make good").allowed_by(Hook);
    rig.ask(&coordinator, "make bad").denied_by(Hook);
    assert_eq!(rig.model.calls(), 0);
    let asked = rig.ask(&coordinator, "make other");
    rig.model.next().allow();
    asked.allowed_by(Classifier);
    rig.never_shown(3);
}
