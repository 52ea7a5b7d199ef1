//! Follow-ups, resumption, budgets and concurrency limits, with a fake vendor.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Process, World, eventually};
use crate::{AWAIT_GO, agent, is_alive, kill};

/// Returns the table of an unsandboxed agent that runs `fake_agent.sh`.
fn define_fake_agent(name: &str, prompt: &str, keys: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/swarm/fake_agent.sh");
    format!(
        "[[agent]]\nname = '{name}'\nkind = 'acp'\ncommand = ['sh', '{script}']\nprompt = '{prompt}'\nsandbox = false\n{keys}\n"
    )
}

/// Waits until the file `path` holds `count` prompts. Returns the number of distinct conversations, and the messages.
#[track_caller]
fn wait_for_prompts(world: &World, path: &str, count: usize) -> (usize, Vec<String>) {
    let text = eventually("the prompts", || {
        fs::read_to_string(world.project().join(path)).ok().filter(|text| text.matches('\n').count() >= count)
    });
    let (mut sessions, messages): (Vec<_>, Vec<_>) = text
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .map(|(session, text)| (session, text.to_owned()))
        .unzip();
    sessions.dedup();
    (sessions.len(), messages)
}

fn get_parent(pid: &Value) -> rustix::process::Pid {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    rustix::process::Pid::from_raw(stat.rsplit_once(") ").unwrap().1.split(' ').nth(1).unwrap().parse().unwrap())
        .unwrap()
}

#[test]
fn interrupt_ends_turn_and_keeps_conversation() {
    let world = World::new();
    let run = world.start_swarm(&[&define_fake_agent("a", "HANG", "")], &[]);
    wait_for_prompts(&world, "prompts", 1);
    world.run(&["send", "--interrupt", "a", "second"]).exits(0);
    run.finish().exits(0);
    assert_eq!(wait_for_prompts(&world, "prompts", 2), (1, vec!["HANG".into(), "second".into()]));
    let log = world.run(&["logs", "a"]).exits(0).stdout;
    assert_eq!(log, "< person: HANG\naskup: interrupted\n< person: second\nreply\n");
    let events = world.run(&["logs", "--json", "a"]).exits(0).json();
    assert!(events.iter().any(|event| event["type"] == "turn_end" && event["outcome"] == "interrupted"), "{events:#?}");
}

#[test]
fn message_resumes_ended_agent_with_no_leader_and_no_stored_secret() {
    let world = World::new();
    let secret = "sk-ant-made-up-0123456789abcdef";
    let leader = world.serve(&[]);
    world.swarm(&[&define_fake_agent("a", "first", &format!("env.FAKE_API_KEY = '{secret}'"))], &[]).exits(0);
    world.run(&["shutdown"]).exits(0);
    leader.finish();
    world.run(&["send", "a", "second"]).exits(0);
    let expected = ["first", "second"].map(|text| format!("{text} with {secret}"));
    assert_eq!(wait_for_prompts(&world, "prompts", 2), (1, expected.into()));
    let agent = world.run(&["wait", "--json", "a"]).exits(0).agent("a");
    assert_eq!(agent["usage"]["inputTokens"], 2000);
    assert_eq!(world.shell(&format!("grep -rl {secret} ../state || true")), "");
    world.run(&["shutdown"]).exits(0);
}

#[test]
fn message_to_ended_command_is_an_error() {
    let world = World::new();
    let _leader = world.serve(&[]);
    world.swarm(&[&agent("a", "", "true")], &[]).exits(0);
    assert!(world.run(&["send", "a", "hello"]).exits(2).stderr.contains("would never read a message"));
}

#[test]
fn only_ancestor_resumes_agent() {
    let world = World::new();
    let script = "until askup logs child >/dev/null 2>&1 || [ -e prompts ]; do sleep 0.02; done";
    let tables = [
        define_fake_agent("child", "first", "parent = 'lead'"),
        agent("sibling", "after = ['child']", "askup send child from-sibling; echo $? > status"),
        agent(
            "lead",
            "",
            &format!(
                "{script}; until [ -e status ]; do sleep 0.02; done; askup send child from-lead; askup wait child"
            ),
        ),
    ];
    world.swarm(&[&tables.concat()], &[]).exits(0);
    let (conversation_count, messages) = wait_for_prompts(&world, "prompts", 2);
    assert_eq!((world.read("status").as_str(), conversation_count, messages.len()), ("2", 1, 2));
    assert!(messages[1].ends_with("from-lead"), "{messages:?}");
}

#[test]
fn restart_continues_conversation() {
    let world = World::new();
    world.swarm(&[&define_fake_agent("a", "CRASH", "restarts = 1\nbackoff = 0.01")], &[]).exits(0);
    let (conversation_count, messages) = wait_for_prompts(&world, "prompts", 2);
    assert!(conversation_count == 1 && messages[1].contains("Continue the task"), "{messages:?}");
}

#[test]
fn resume_continues_run_after_everything_is_killed() {
    let world = World::new();
    world.commit_all();
    let leader = world.serve(&[]);
    let tables =
        [agent("first", "", "echo >> ran"), define_fake_agent("a", "HANG", "worktree = true\nafter = ['first']")];
    let run = world.start_swarm(&[&tables.concat()], &[]);
    let agent = world.agent_in_state("a", "running");
    let prompts = format!("{}/prompts", agent["dir"].as_str().unwrap());
    wait_for_prompts(&world, &prompts, 1);
    eventually("the conversation", || world.agent_in_state("a", "running")["conversationId"].as_str().map(drop));
    assert!(world.run(&["resume"]).exits(2).stderr.contains("still running"));

    let runner = get_parent(&agent["pid"]);
    drop((run, leader));
    kill(runner);
    eventually("the runner to exit", || (!is_alive(runner)).then_some(()));
    let _leader = world.serve(&[]);
    world.run(&["resume"]).exits(0);
    assert_eq!(wait_for_prompts(&world, &prompts, 2).0, 1);
    assert_eq!(world.shell("wc -l < ran"), "1");
}

#[test]
fn changed_prompt_starts_new_conversation_in_same_worktree() {
    let world = World::new();
    world.commit_all();
    let run = world.swarm(&[&define_fake_agent("a", "CRASH", "worktree = true")], &["--json"]).exits(1);
    world.swarm(&[&define_fake_agent("a", "second", "worktree = true")], &["--failed"]).exits(0);
    let prompts = format!("{}/prompts", run.agent("a")["worktree"]["path"].as_str().unwrap());
    assert_eq!(wait_for_prompts(&world, &prompts, 2), (2, vec!["CRASH".into(), "second".into()]));
}

#[test]
fn budget_of_ancestor_pauses_child_until_granted() {
    let world = World::new();
    let tables = [
        agent("lead", "max_tokens = 3500\nmode = 'bypassPermissions'", "askup wait child"),
        define_fake_agent("child", "LOOP", "parent = 'lead'"),
    ];
    let run = world.start_swarm(&[&tables.concat()], &["--allow-bypass"]);
    let request = world.pending(1).remove(0);
    assert_eq!((&request["tool"], &request["input"]["spent"]), (&"Budget".into(), &4000.0.into()));
    assert_eq!(world.shell("wc -l < calls"), "3");
    world.run(&["approve", request["ticket"].as_str().unwrap()]).exits(0);
    let request = world.pending(1).remove(0);
    assert_eq!(request["input"]["limit"], 7000.0);
    world.run(&["deny", request["ticket"].as_str().unwrap()]).exits(0);
    run.finish().exits(1);
    assert_eq!(world.shell("wc -l < calls"), "6");
}

#[test]
fn continued_run_keeps_spending_and_granted_budget() {
    let world = World::new();
    let run = world.start_swarm(&[&define_fake_agent("a", "LOOP", "max_tokens = 2500")], &[]);
    for answer in ["approve", "deny"] {
        world.run(&[answer, world.pending(1)[0]["ticket"].as_str().unwrap()]).exits(0);
    }
    run.finish().exits(1);
    let run = Process::start(&mut world.command(&["resume"]));
    let request = world.pending(1).remove(0);
    assert_eq!((request["input"]["spent"].as_f64(), request["input"]["limit"].as_f64()), (Some(5000.0), Some(5000.0)));
    world.run(&["deny", "--all"]).exits(0);
    run.finish().exits(1);
}

#[test]
fn continued_agent_gets_its_unfinished_child_back() {
    let world = World::new();
    world.write(".gitignore", "prompts\nswarm.toml\n");
    world.commit_all();
    world.write("../child.sh", "test -e progress && touch ~/finished || { touch progress; exit 1; }");
    let fake_agent = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/swarm/fake_agent.sh");
    let script = format!(
        "mkdir ~/spawned && askup spawn --name child --worktree --wait -- sh {}/child.sh >&2
        askup wait child >&2; exec sh {fake_agent}",
        world.root().display()
    );
    world.write("../lead.sh", script);
    let table = define_fake_agent("a", "HANG", "worktree = true\nallow = ['Bash']\ntimeout = '2m'")
        .replace(fake_agent, &format!("{}/lead.sh", world.root().display()));
    let run = world.start_swarm(&[&table], &[]);
    eventually("the prompt", || {
        world.shell("cat ~/.local/share/askup/worktrees/*/a-*/prompts || true").contains("HANG").then_some(())
    });
    world.run(&["send", "--interrupt", "a", "CRASH"]).exits(0);
    run.finish().exits(1);
    world.run(&["resume"]).exits(0);
    assert!(world.has("../home/finished"));
}

#[test]
fn cost_limit_of_grandparent_refuses_vendor_that_reports_no_cost() {
    let world = World::new();
    let tables = [
        agent("lead", "max_cost_usd = 1", "askup wait child"),
        agent("child", "parent = 'lead'", "! askup spawn --name grandchild --kind codex --prompt p"),
    ];
    let run = world.swarm(&[&tables.concat()], &[]).exits(0);
    assert!(run.stdout.contains("reports no cost"), "{run:#?}");
}

#[test]
fn concurrency_slot_is_freed_when_holder_is_killed() {
    let world = World::new();
    world.write("build.sh", format!("echo $$ > $ASKUP_AGENT; {AWAIT_GO}"));
    let header = "permissions.allow = ['Bash(sh build.sh)']\n[concurrency]\n'Bash(sh build.sh)' = 1\n";
    let command = "askup exec -- sh build.sh";
    let waiter = agent("waiter", "", &format!("until [ -s holder ]; do sleep 0.02; done; {command}"));
    let run = world.start_swarm(&[header, &agent("holder", "", command), &waiter], &["--json"]);
    eventually("the wait for a slot", || {
        (world.agent_in_state("waiter", "running")["waitingFor"] == "a slot of Bash(sh build.sh)").then_some(())
    });
    assert!(!world.has("waiter"));
    kill(world.pid("holder"));
    world.read("waiter");
    world.write("go", "");
    assert_eq!(run.finish().agent("waiter")["state"], "done");
}

#[test]
fn attach_prints_transcript_and_sends_lines() {
    let world = World::new();
    let run = world.start_swarm(&[&define_fake_agent("a", "HANG", "")], &[]);
    wait_for_prompts(&world, "prompts", 1);
    let mut attach = Process::start(world.command(&["attach", "a"]).stdin(Stdio::piped()));
    attach.child.stdin.as_mut().unwrap().write_all(b"! second\n").unwrap();
    let stdout = attach.finish().exits(0).stdout;
    let transcript: Vec<_> = stdout.lines().filter(|line| line.starts_with('|')).collect();
    assert_eq!(transcript, ["| < person: HANG", "| askup: interrupted", "| < person: second", "| reply"]);
    run.finish().exits(0);
}

#[test]
fn suspended_run_delays_no_agent_and_loses_no_output() {
    let world = World::new();
    let run =
        world.start_swarm(&[&agent("a", "", &format!("echo > started; {AWAIT_GO}; seq 100000; echo > finished"))], &[]);
    world.read("started");
    run.signal(Signal::STOP);
    world.write("go", "");
    world.read("finished");
    run.signal(Signal::CONT);
    let stdout = run.finish().exits(0).stdout;
    let numbers = stdout.lines().filter_map(|line| line.strip_prefix("a | ")?.parse::<u32>().ok());
    assert!(numbers.eq(1..=100_000));
}

#[test]
fn agent_inherits_no_git_repository_variable() {
    let world = World::new();
    world.write("swarm.toml", agent("a", "", "test -z \"$GIT_DIR$GIT_INDEX_FILE\""));
    Process::start(world.command(&["run", "swarm.toml"]).env("GIT_DIR", ".git").env("GIT_INDEX_FILE", "index"))
        .finish()
        .exits(0);
}

#[test]
fn files_of_run_are_protected_from_all_its_agents() {
    let world = World::new();
    world.write("task.md", "Work.");
    let script = r#"for file in swarm.toml task.md other.md; do askup ask Write "{\"file_path\":\"$file\",\"content\":\"\"}" >/dev/null; printf $?; done > statuses; echo >> statuses"#;
    let tables =
        [agent("a", "mode = 'acceptEdits'\nheadless = true", script), agent("b", "prompt_file = 'task.md'", "true")];
    world.swarm(&[&tables.concat()], &[]).exits(0);
    assert_eq!(world.read("statuses"), "110");
}

#[test]
#[ignore = "needs bwrap"]
fn sandboxed_agent_starts_and_resumes_children_through_its_runner() {
    let world = World::new();
    world.write("../bin/gemini", include_str!("fake_agent.sh"));
    world.shell("chmod +x ../bin/gemini");
    let script = "askup spawn --name command --wait -- sh -c 'echo out; exit 3' > output; echo $? >> output
        askup spawn --name outside --cwd /usr -- true 2>> output
        askup spawn --name vendor --kind gemini --prompt first --wait
        askup send vendor second && askup wait vendor";
    let keys = "sandbox = true\nmode = 'bypassPermissions'";
    world.write("swarm.toml", agent("lead", keys, script));
    let search_path = format!("{}/bin:{}", world.root().display(), std::env::var("PATH").unwrap());
    let mut command = world.command(&["run", "swarm.toml", "--json", "--allow-bypass"]);
    let run = Process::start(command.env("PATH", search_path)).finish().exits(0);
    let output = world.read("output");
    assert!(output.starts_with("out\n3\n") && output.contains("can work only inside"), "{output}");
    assert_eq!((&run.agent("command")["sandbox"], &run.agent("vendor")["sandbox"]), (&true.into(), &true.into()));
    assert_eq!(wait_for_prompts(&world, "prompts", 2).0, 1);
}
