//! Authority only narrows down the tree.

use serde_json::Value;

use crate::support::{Process, World, eventually};
use crate::{AWAIT_GO, agent};

/// Lets any agent spawn `sh SCRIPT`.
const SPAWNING: &str = "[permissions]\nallow = ['Bash(sh:*)']\n";

fn asking(command: &str) -> String {
    format!(r#"askup ask Bash '{{"command":"{command}"}}' > $ASKUP_AGENT.decision"#)
}

fn decision(world: &World, name: &str) -> Value {
    world.read(&format!("{name}.decision")).parse().unwrap()
}

fn ticket_of<'a>(pending: &'a [Value], agent: &str) -> &'a str {
    pending.iter().find(|request| request["agent"] == agent).unwrap()["ticket"].as_str().unwrap()
}

/// `d1` to `d5`, each spawned by the one before and all in one slot. `d1` and `d3` may approve `make`, and each
/// answers what it is told to.
fn chain(world: &World, command: &str) -> Process {
    let script = format!(
        r#"depth=$1
        if [ $depth = 5 ]; then {}; exit; fi
        if [ $depth = 4 ]; then grant=; else grant='--may-approve=Bash(make:*)'; fi
        if [ $depth = 3 ]; then grant=; fi
        askup spawn --name d$((depth + 1)) $grant -- sh chain.sh $((depth + 1))
        (askup approve $(askup recv); echo $? > d$depth.status) &
        askup wait d$((depth + 1))"#,
        asking(command)
    );
    world.write("chain.sh", script);
    world.start_swarm(
        &["parallel = 1\n", SPAWNING, &agent("d1", "may_approve = ['Bash(make:*)']", "sh chain.sh 1")],
        &[],
    )
}

#[test]
fn a_request_from_depth_five_reaches_the_nearest_grant() {
    let world = World::new();
    let run = chain(&world, "make release");
    let pending = world.pending(1);
    assert_eq!((&pending[0]["agent"], &pending[0]["holder"]), (&"d5".into(), &"d3".into()));
    let tree = world.run(&["agents"]).stdout;
    assert!(tree.contains("\n└─ d2 ") && tree.contains("\n         └─ d5 "), "{tree}");
    world.run(&["send", "d3", ticket_of(&pending, "d5")]).exits(0);
    run.finish().exits(0);
    assert_eq!(
        (&decision(&world, "d5")["behavior"], &decision(&world, "d5")["by"]),
        (&"allow".into(), &"agent".into())
    );
}

#[test]
fn a_request_that_no_grant_covers_reaches_the_person() {
    let world = World::new();
    let run = chain(&world, "make release && ./deploy.sh");
    let pending = world.pending(1);
    assert_eq!(pending[0]["holder"], Value::Null);
    world.run(&["send", "d3", ticket_of(&pending, "d5")]).exits(0);
    assert_eq!(world.read("d3.status"), "1");
    world.run(&["approve", "--all"]).exits(0);
    run.finish().exits(0);
    assert_eq!(decision(&world, "d5")["by"], "person");
}

#[test]
fn an_agent_can_approve_only_its_descendants_within_its_grant() {
    let world = World::new();
    let grant = "may_approve = ['Bash(make:*)', 'Edit', 'Bash(git:*)']";
    let tries = format!(
        "{} &\n{AWAIT_GO}\nfor name in top lead sibling beyond safety asked within; do\n\
         askup approve $(cat $name.ticket); echo $? > $name.status; done\n\
         askup approve --all; echo > tried; wait",
        asking("make own")
    );
    let hook = format!(
        r#"askup ask Write '{{"file_path":"{}/.git/hooks/pre-commit","content":""}}'"#,
        world.project().display()
    );
    let tables = [
        "[permissions]\nask = ['Bash(git push:*)']\n".into(),
        agent("top", grant, &asking("make top")),
        agent("lead", &format!("parent = 'top'\n{grant}"), &tries),
        agent("sibling", "parent = 'top'", &asking("make sibling")),
        agent("beyond", "parent = 'lead'", &asking("./deploy.sh")),
        agent("safety", "parent = 'lead'", &hook),
        agent("asked", "parent = 'lead'", &asking("git push")),
        agent("within", "parent = 'lead'", &asking("make within")),
    ];
    let run = world.start_swarm(&[&tables.concat()], &[]);
    let pending = world.pending(7);
    for request in &pending {
        world.write(&format!("{}.ticket", request["agent"].as_str().unwrap()), request["ticket"].as_str().unwrap());
    }
    world.write("go", "");
    world.read("tried");
    for refused in ["top", "lead", "sibling", "beyond", "safety", "asked"] {
        assert_eq!(world.read(&format!("{refused}.status")), "1", "{refused}");
    }
    assert_eq!((world.read("within.status"), &decision(&world, "within")["by"]), ("0".into(), &"agent".into()));
    world.pending(6);
    world.run(&["deny", "--all"]).exits(0);
    run.finish().exits(1);
}

#[test]
fn a_new_name_a_clean_environment_or_a_new_session_gains_nothing() {
    let world = World::new();
    let disguised = r#"askup ask --agent trusted Bash '{"command":"make release"}' &
        until [ -s ticket ]; do sleep 0.02; done
        askup approve $(cat ticket); echo $? > status; wait"#;
    world.write("disguised.sh", disguised);
    let script = "(env -i PATH=$PATH ASKUP_DIR=$ASKUP_DIR setsid sh disguised.sh &)\n".to_owned() + AWAIT_GO;
    let tables = [agent("trusted", "allow = ['Bash(make:*)']", AWAIT_GO), agent("plain", "", &script)];
    let run = world.start_swarm(&[&tables.concat()], &[]);
    world.write("ticket", ticket_of(&world.pending(1), "plain"));
    assert_eq!(world.read("status"), "1");
    world.pending(1);
    world.write("go", "");
    run.finish().exits(0);
}

/// What becomes of a child's write, when a headless parent spawns it with these flags. `None` if the spawn is refused.
fn write_by_child(flags: &str, file: &str) -> Option<Value> {
    let world = World::new();
    std::fs::create_dir(world.root().join("elsewhere")).unwrap();
    world.write("child.sh", format!(r#"askup ask Write "{{\"file_path\":\"$PWD/{file}\",\"content\":\"\"}}" > "$1""#));
    let script =
        format!("askup spawn --name child --wait {flags} -- sh $PWD/child.sh $PWD/child.decision; echo > ended");
    let keys = "mode = 'dontAsk'\nallow = ['Edit(allowed.txt)']";
    world
        .swarm(&[SPAWNING, &agent("parent", keys, &script)], &["--allow-bypass", "--unattended-timeout", "1s"])
        .exits(0);
    world.has("child.decision").then(|| decision(&world, "child")["behavior"].clone())
}

#[test]
fn a_spawned_child_gets_no_wider_mode_rule_or_directory() {
    assert_eq!(write_by_child("", "allowed.txt"), Some("allow".into()));
    assert_eq!(write_by_child("--deny Edit", "allowed.txt"), Some("deny".into()));
    for flags in ["", "--mode acceptEdits", "--mode bypassPermissions", "--allow Edit", "--mode default --allow Edit"] {
        assert_ne!(write_by_child(flags, "other.txt"), Some("allow".into()), "{flags}");
    }
    assert_ne!(
        write_by_child("--cwd ../elsewhere --mode acceptEdits --allow Edit", "allowed.txt"),
        Some("allow".into())
    );
}

#[test]
fn a_grandchild_of_a_plan_agent_cannot_write() {
    let world = World::new();
    let write = "askup exec -- touch written; echo $? > status";
    let tables = [
        agent("planner", "mode = 'plan'", "true"),
        agent("child", "parent = 'planner'\nmode = 'acceptEdits'", "true"),
        agent("grandchild", "parent = 'child'\nmode = 'acceptEdits'\nallow = ['Bash', 'Edit']", write),
    ];
    world.swarm(&[&tables.concat()], &[]).exits(0);
    assert_eq!((world.read("status"), world.has("written")), ("126".into(), false));
}

#[test]
fn spawning_is_judged_as_its_command_and_its_type() {
    let world = World::new();
    let script = "askup spawn --name a --wait -- touch denied; echo $? > status
        askup spawn --name b --type intern --wait -- true; echo $? >> status
        askup spawn --name c --wait -- mkdir approved; echo $? >> status";
    let run = world.start_swarm(&[&agent("parent", "deny = ['Bash(touch:*)', 'Agent(intern)']", script)], &[]);
    assert_eq!(world.pending(1)[0]["tool"], "Agent");
    world.run(&["approve", "--all"]).exits(0);
    run.finish().exits(0);
    assert_eq!((world.read("status"), world.has("denied"), world.has("approved")), ("1\n1\n0".into(), false, true));
}

#[test]
fn a_request_moves_up_when_its_holder_dies() {
    let world = World::new();
    let tables = [
        agent("lead", "may_approve = ['Bash(make:*)']", AWAIT_GO),
        agent("worker", "parent = 'lead'", &asking("make x")),
    ];
    let run = world.start_swarm(&[&tables.concat()], &[]);
    assert_eq!(world.pending(1)[0]["holder"], "lead");
    world.write("go", "");
    eventually("the request to move up", || world.pending(1)[0]["holder"].is_null().then_some(()));
    world.run(&["approve", "--all"]).exits(0);
    run.finish().exits(0);
}

#[test]
fn a_lead_in_the_only_slot_hears_of_each_request_and_each_end() {
    let world = World::new();
    let lead = r#"askup pending --follow --json | while read -r line; do askup approve --all; done &
        for name in one two; do askup spawn --name $name -- askup exec -- mkdir $name; done
        askup wait > ends"#;
    let keys =
        "allow = ['Bash(askup exec -- mkdir one)', 'Bash(askup exec -- mkdir two)']\nmay_approve = ['Bash(mkdir:*)']";
    world.swarm(&["parallel = 1\n", &agent("lead", keys, lead)], &[]).exits(0);
    assert_eq!(world.shell("sort ends"), "one: done\ntwo: done");
    assert!(world.has("one") && world.has("two"));
}

#[test]
fn the_person_starts_agents_in_any_mode_but_never_against_a_deny_rule() {
    for mode in ["plan", "dontAsk"] {
        let world = World::new();
        let _leader = world.serve(&["--mode", mode, "--disallowed-tools", "Agent(intern)"]);
        world.run(&["spawn", "--name", "intern", "--wait", "--", "touch", "ran"]).exits(1);
        world
            .run(&["spawn", "--name", "reader", "--wait", "--", crate::support::ASKUP, "exec", "touch", "ran"])
            .exits(126);
        assert!(!world.has("ran"), "{mode}");
    }
}
