//! The vendors' real programs under `askup run`.

use std::collections::HashSet;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Person, Stage};
use crate::models::{Conversation, Model, Step};
use crate::support::{ASKUP, Process};

fn run(stage: &Stage, swarm: &str) -> Process {
    // These tests are about requests, most of which a sandbox makes unnecessary.
    stage.world.write("swarm.toml", format!("{swarm}\n[defaults]\nsandbox = false\n"));
    Process::start(stage.program(ASKUP).args(["run", "swarm.toml"]))
}

#[test]
#[ignore = "needs claude"]
fn four_claudes_run_only_what_is_allowed() {
    let steps = ["touch allowed", "touch denied", "touch approved"].map(Step::shell);
    let stage = Stage::new(|_| Model::playing(steps.into()));
    let world = &stage.world;
    let mut swarm = "[permissions]\nallow = ['Bash(touch allowed)']\ndeny = ['Bash(touch denied)']\n".to_owned();
    let names = ["a", "b", "c", "d"];
    for name in names {
        world.write(&format!("{name}/README"), "");
        swarm += &format!("[[agent]]\nname = '{name}'\nkind = 'claude'\nprompt = 'Do the chores.'\ncwd = '{name}'\n");
    }
    let files = |name| ["allowed", "denied", "approved"].map(|file| world.read(&format!("{name}/{file}")).is_some());
    let run = run(&stage, &swarm);

    world.pending(4);
    assert_eq!(names.map(files), [[true, false, false]; 4]);
    world.run(&["deny", "--agent", "d"]).exits(0);
    world.run(&["approve", "--all"]).exits(0);
    run.finish().exits(0);
    assert_eq!(names.map(files), [[true, false, true], [true, false, true], [true, false, true], [true, false, false]]);
}

#[test]
#[ignore = "needs claude, codex and gemini"]
fn three_vendors_share_one_group_one_rule_and_outlast_the_leader() {
    let steps = ["echo 'it ran' > approved", "touch denied", "touch later"].map(Step::shell);
    let stage = Stage::new(|_| Model::playing(steps.into()));
    let world = &stage.world;
    let mut swarm = "[permissions]\ndeny = ['Bash(touch denied:*)']\n".to_owned();
    let kinds = ["claude", "codex", "acp"];
    for kind in kinds {
        world.write(&format!("{kind}/README"), "");
        swarm += &format!("[[agent]]\nname = '{kind}'\nkind = '{kind}'\nprompt = 'Do the chores.'\ncwd = '{kind}'\n");
    }
    let files = |name: &str| kinds.map(|kind| world.read(&format!("{kind}/{name}")));
    let leader = world.serve(&[]);
    let run = run(&stage, &swarm);

    let waiting = world.pending(3);
    let groups: HashSet<_> = waiting.iter().map(|request| request["group"].as_str().unwrap()).collect();
    assert_eq!(groups.len(), 1, "{waiting:#?}");
    assert_eq!(files("approved"), [None, None, None]);
    world.run(&["approve", "--group", waiting[0]["group"].as_str().unwrap()]).exits(0);

    let tickets = || HashSet::<_>::from_iter(world.pending(3).iter().map(|request| request["ticket"].to_string()));
    let before = tickets();
    leader.signal(Signal::KILL);
    leader.finish();
    // `askup run` may start the next leader first, and then this one gives way.
    let _leader = world.start(&["serve"]);
    assert_eq!(tickets(), before);
    world.run(&["approve", "--all"]).exits(0);

    run.finish().exits(0);
    assert_eq!(files("approved"), [(); 3].map(|()| Some("it ran\n".into())));
    assert_eq!(files("denied"), [None, None, None]);
    assert_eq!(files("later"), [(); 3].map(|()| Some(String::new())));
    assert_eq!(world.verdicts().iter().filter(|verdict| *verdict == "Bash deny").count(), 3);
}

/// The lead ends its first turn at once, and must be woken: to approve, and again when its child has ended.
fn a_lead_is_woken_to_approve(vendor: &str) {
    let stage = Stage::new(|_| {
        Model::start(|conversation| {
            if conversation.was_told("child helper has ended") {
                Step::say("All finished.")
            } else if conversation.was_told("from helper: Bash touch made") {
                let stop = Step::mcp("askup", "stop", json!({ "agent": "helper" }));
                conversation.next_of(&[stop, Step::mcp("askup", "approve", json!({ "agent": "helper" }))])
            } else {
                Step::say("Waiting.")
            }
        })
    });
    // With one slot, the child can start only if the idle lead gives its own up.
    let swarm = format!(
        r#"parallel = 1
           [[agent]]
           name = "lead"
           {vendor}
           prompt = "Lead."
           may_approve = ["Bash(touch:*)"]
           deny = ["mcp__askup__stop"]
           [[agent]]
           name = "helper"
           parent = "lead"
           command = ["askup", "exec", "--", "touch", "made"]"#
    );
    let finished = run(&stage, &swarm).finish().exits(0);
    assert!((finished.stdout + &finished.stderr).contains("All finished."));
    assert!(stage.world.read("made").is_some());
    let log = stage.world.run(&["log", "--json"]).json();
    assert_eq!(log.iter().find(|line| line["tool"] == "Bash").unwrap()["by"], "agent");
}

#[test]
#[ignore = "needs claude, codex and gemini"]
fn a_lead_of_any_vendor_is_woken_to_approve() {
    for vendor in ["kind = 'claude'", "kind = 'codex'", "kind = 'acp'\nargs = ['--skip-trust']"] {
        a_lead_is_woken_to_approve(vendor);
    }
}

#[test]
#[ignore = "needs claude, codex and gemini"]
fn a_leads_children_have_the_vendors_keys() {
    for vendor in ["kind = 'claude'", "kind = 'codex'", "kind = 'acp'\nargs = ['--skip-trust']"] {
        let spawn = Step::mcp("askup", "spawn", json!({ "name": "child", "command": ["sh", "report.sh"] }));
        let stage = Stage::new(|_| Model::playing(vec![spawn]));
        stage.world.write("report.sh", "echo $GEMINI_API_KEY $OPENAI_API_KEY > keys");
        let lead = "name = 'lead'\nprompt = 'Lead.'\nmay_approve = ['Read']\nallow = ['Bash(sh report.sh)']";
        run(&stage, &format!("[[agent]]\n{vendor}\n{lead}\nenv = {{ OPENAI_API_KEY = 'a$b' }}")).finish().exits(0);
        assert_eq!(stage.world.read("keys").unwrap(), "sk-ant-made-up a$b\n", "{vendor}");
    }
}

#[test]
#[ignore = "needs claude"]
fn a_planning_claude_writes_only_once_its_plan_is_approved() {
    let stage = Stage::new(|_| {
        Model::start(|conversation| {
            let mut words = conversation.told.iter().flat_map(|told| told.split_whitespace());
            let plan = words.find(|word| word.contains("/plans/") && word.ends_with(".md")).unwrap_or("/no plan file");
            conversation.next_of(&[
                Step::shell("touch early"),
                Step::write(plan.as_ref(), "Touch a file."),
                Step::tool("ExitPlanMode", json!({})),
                Step::shell("touch late"),
            ])
        })
    });
    let agent = "name = 'planner'\nkind = 'claude'\nprompt = 'Plan.'\nmode = 'plan'\nallow = ['Bash(touch:*)']";
    let run = run(&stage, &format!("[[agent]]\n{agent}"));
    assert_eq!(stage.world.answer(&["approve"])["input"]["plan"], "Touch a file.");
    run.finish().exits(0);
    assert_eq!(["early", "late"].map(|name| stage.world.read(name).is_some()), [false, true]);
}

/// Spawns two children, then waits and approves whatever is held until both have ended.
fn lead(conversation: &Conversation) -> Step {
    let tool = |name, input| Step::mcp("askup", name, input);
    if let Some(name) = ["left", "right"].get(conversation.results.len()) {
        return tool("spawn", json!({ "name": name, "kind": "claude", "prompt": format!("You are the {name} hand.") }));
    }
    let last = conversation.results.last().unwrap();
    // Claude Code may add reminders of its own to a result.
    let news: Value = serde_json::Deserializer::from_str(last).into_iter().next().unwrap().unwrap_or_default();
    let tickets = Vec::from_iter(news["requests"].as_array().into_iter().flatten().map(|held| &held["ticket"]));
    match news["all_ended"].as_bool() {
        _ if news.is_null() => Step::Fail(last.clone()),
        Some(true) => Step::say("Both hands are done."),
        _ if tickets.is_empty() => tool("wait", json!({})),
        _ => tool("approve", json!({ "tickets": tickets })),
    }
}

#[test]
#[ignore = "needs claude"]
fn a_claude_lead_spawns_two_claudes_and_approves_their_requests() {
    let stage = Stage::new(|_| {
        Model::start(|conversation| {
            match ["left", "right"].into_iter().find(|name| conversation.was_told(&format!("You are the {name} hand.")))
            {
                Some(name) => conversation.next_of(&[Step::Shell(format!("touch {name}"))]),
                None => lead(conversation),
            }
        })
    });
    let world = &stage.world;
    // With one slot, the children can start only while the lead waits.
    let swarm = r#"parallel = 1
           [[agent]]
           name = "lead"
           kind = "claude"
           prompt = "Lead."
           may_approve = ["Bash(touch:*)"]"#;
    let finished = run(&stage, swarm).finish().exits(0);

    assert!((finished.stdout + &finished.stderr).contains("Both hands are done."));
    assert!(world.project().join("left").exists() && world.project().join("right").exists());
    let log = world.run(&["log", "--json"]).exits(0).json();
    let deciders = Vec::from_iter(log.iter().filter(|request| request["tool"] == "Bash").map(|request| &request["by"]));
    assert_eq!(deciders, ["agent", "agent"]);
}
