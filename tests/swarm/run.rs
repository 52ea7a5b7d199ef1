//! Scheduling, output and the options of `askup run`.

use std::fs;

use crate::support::{ASKUP, Process, World, eventually};
use crate::{AWAIT_GO, agent};

#[test]
fn output_is_prefixed_made_safe_and_logged() {
    let world = World::new();
    let script = r"echo hello from $ASKUP_AGENT; echo warning >&2; printf '\033[2Jlast'";
    let run = world.swarm(&[&agent("w", "count = 2", script)], &[]).exits(0);
    assert!(run.stdout.contains("w-2 | hello from w-2\n") && run.stdout.contains("w-1 | warning\n"), "{run:#?}");
    assert!(run.stdout.contains("[2Jlast\n") && !run.stdout.contains('\x1b'), "{run:#?}");
    assert_eq!(world.run(&["logs", "w-1"]).exits(0).stdout, "hello from w-1\nwarning\n\x1b[2Jlast");
    world.run(&["logs", "nobody"]).exits(2);
}

#[test]
fn no_line_of_many_busy_agents_is_lost_or_mixed() {
    let world = World::new();
    let run = world.swarm(&[&agent("w", "count = 6", "seq 30000")], &[]).exits(0);
    for number in 1..=6 {
        let prefix = format!("w-{number} | ");
        let lines = run.stdout.lines().filter_map(|line| line.strip_prefix(&prefix));
        assert!(lines.map(|line| line.parse::<u32>().unwrap()).eq(1..=30000));
    }
}

#[test]
fn no_more_than_parallel_run_at_once() {
    let world = World::new();
    let run = world.start_swarm(&["parallel = 2\n", &agent("w", "count = 5", AWAIT_GO)], &[]);
    world.agent_in_state("w-1", "running");
    world.agent_in_state("w-2", "running");
    let agents = world.run(&["agents", "--json"]).json();
    assert_eq!(agents.iter().filter(|agent| agent["state"] == "queued").count(), 3);
    world.write("go", "");
    run.finish().exits(0);
}

#[test]
fn a_failure_skips_its_dependents_and_only_they_run_again() {
    let world = World::new();
    let tables = [
        agent("last", "after = ['flaky']", "echo last >> order"),
        agent("flaky", "after = ['first']\nparent = 'first'", "echo flaky >> order; test -e fixed"),
        agent("first", "", "echo first >> order"),
    ];
    let tables = tables.each_ref().map(String::as_str);
    world.swarm(&tables, &["--failed"]).exits(2);
    let run = world.swarm(&tables, &["--json"]).exits(1);
    assert_eq!(
        (&run.agent("last")["state"], &run.agent("last")["detail"]),
        (&"skipped".into(), &"flaky failed".into())
    );
    world.write("fixed", "");
    world.swarm(&tables, &["--failed"]).exits(0);
    world.swarm(&tables, &["--failed"]).exits(0);
    assert_eq!(world.read("order"), "first\nflaky\nflaky\nlast");
}

#[test]
fn restarts_back_off_and_run_out() {
    let world = World::new();
    let script = "echo >> $ASKUP_AGENT; test $(wc -l < $ASKUP_AGENT) -ge 3";
    let tables = [
        agent("recovers", "restarts = 5\nbackoff = '10ms'", script),
        agent("fails", "restarts = 1\nbackoff = 0.01", script),
    ];
    let run = world.swarm(&[&tables.concat()], &["--json"]).exits(1);
    assert_eq!((&run.agent("recovers")["state"], &run.agent("recovers")["restarts"]), (&"done".into(), &2.into()));
    assert_eq!((&run.agent("fails")["state"], &run.agent("fails")["restarts"]), (&"failed".into(), &1.into()));
    assert!(run.stderr.contains("restart 2 of 5 in 20ms"), "{run:#?}");
}

#[test]
fn a_missing_program_fails_its_agent_by_name() {
    let world = World::new();
    let run = world.swarm(&["[[agent]]\nname = 'a'\ncommand = ['no-such-program']"], &[]).exits(1);
    assert!(run.stdout.contains("cannot run no-such-program"), "{run:#?}");
    let spawn = world.run(&["spawn", "--name", "b", "--", "no-such-program"]).exits(127);
    assert!(spawn.stderr.contains("cannot run no-such-program"), "{spawn:#?}");
}

#[test]
fn a_program_is_found_and_started_as_a_shell_would() {
    let world = World::new();
    world.write("first/tool", "echo not executable");
    world.write("second/tool", "echo $1 $GREETING; grep -E '^Sig(Blk|Ign)' /proc/self/status > signals");
    world.shell("chmod +x second/tool");
    let table = |path: &str| {
        format!("[[agent]]\nname = 'a'\ncommand = ['tool', 'hello']\nenv = {{ PATH = '{path}', GREETING = 'there' }}")
    };
    let run = world.swarm(&[&table("none:first:second:/usr/bin:/bin")], &[]).exits(0);
    assert!(run.stdout.contains("hello there"), "{run:#?}");
    for line in world.shell("cat signals").lines() {
        let signals = u64::from_str_radix(line.rsplit('\t').next().unwrap(), 16).unwrap();
        // SIGPIPE, SIGTERM and SIGCHLD.
        assert_eq!(signals & (1 << 12 | 1 << 14 | 1 << 16), 0, "{line}");
    }
    assert!(world.swarm(&[&table("first")], &[]).exits(1).stdout.contains("cannot run tool: Permission denied"));
}

#[test]
fn a_missing_vendors_program_comes_with_advice() {
    let world = World::new();
    let table =
        "[[agent]]\nname = 'a'\nkind = 'claude'\nsandbox = false\nprompt = 'Go.'\ncommand = ['no-such-program']";
    let run = world.swarm(&[table], &[]).exits(1);
    assert!(run.stdout.contains("cannot run no-such-program: it was not found; install it"), "{run:#?}");
}

#[test]
fn a_mistake_in_the_file_starts_nothing() {
    let world = World::new();
    let run = world.swarm(&[&agent("a", "", "touch ran"), "paralel = 2"], &[]).exits(2);
    assert!(run.stderr.contains("swarm.toml:7: unknown key `paralel`"), "{run:#?}");
    assert!(!world.has("ran") && !world.state().path().exists());
}

#[test]
fn each_line_is_one_agent_and_stays_text() {
    let world = World::new();
    world.write("list", "\u{feff}a b\r\n\r\n$(touch injected)\r\n");
    world.run(&["run", "--each", "list", "--", "mkdir", "made {item}"]).exits(0);
    assert!(world.has("made a b") && world.has("made $(touch injected)") && !world.has("injected"));
    world.swarm(&[&agent("w", "", r#"echo "$ASKUP_ITEM" > $ASKUP_AGENT"#)], &["--each", "list"]).exits(0);
    assert_eq!(world.read("w-2"), "$(touch injected)");
    world.swarm(&[&agent("w", "", "echo {item}")], &["--each", "list"]).exits(2);
}

#[test]
fn front_matter_allows_tools_to_its_own_agent() {
    let world = World::new();
    world.write("task.md", "\u{feff}---\r\nallowed-tools: Bash(make release)\r\n---\r\nShip it.\r\n");
    let script = r#"askup ask Bash '{"command":"make release"}'; echo "$? $ASKUP_PROMPT" > $ASKUP_AGENT"#;
    let tables = [
        agent("with", "prompt_file = 'task.md'\nheadless = true", script),
        agent("without", "headless = true", script),
    ];
    world.swarm(&[&tables.concat()], &[]).exits(0);
    assert_eq!((world.read("with"), world.read("without")), ("0 Ship it.".into(), "1 ".into()));
}

#[test]
fn an_agent_gets_this_askup_and_no_key_of_askups() {
    let world = World::new();
    world.write(
        "settings.json",
        r#"{"classifier":{"api":"openai","url":"http://127.0.0.1:1/v1","model":"m","keyEnv":"JUDGE"}}"#,
    );
    world.write(
        "swarm.toml",
        format!("settings = 'settings.json'\n{}", agent("a", "", "env > env; command -v askup > found")),
    );
    let hidden = [("JUDGE", "hush"), ("NATS_PASSWORD", "hush"), ("ASKUP_NATS_CREDS", "hush")];
    Process::start(world.command(&["run", "swarm.toml"]).envs(hidden).env("PLAIN", "kept")).finish().exits(0);
    let env = world.read("env");
    assert!(!env.contains("hush") && env.contains("PLAIN=kept"), "{env}");
    assert_eq!(fs::canonicalize(world.read("found")).unwrap(), fs::canonicalize(ASKUP).unwrap());
}

#[test]
fn a_detached_run_can_be_followed_answered_and_awaited() {
    let world = World::new();
    let tables = [
        agent("a", "", "echo before; askup exec -- touch made; echo after"),
        agent("b", "after = ['a']", "echo > second"),
    ];
    let id = world.swarm(&[&tables.concat()], &["--detach"]).exits(0).stdout;
    world.pending(1);
    let tree = world.run(&["agents"]).exits(0).stdout;
    assert!(tree.lines().any(|line| line.starts_with("a ") && line.contains("waiting for")), "{tree}");
    let follower = world.start(&["logs", "-f", "a"]);
    eventually("the log so far", || (follower.stdout() == "before\n").then_some(()));
    let waiter = world.start(&["wait", "--run", id.trim()]);
    world.run(&["approve", "--all"]).exits(0);
    assert_eq!(follower.finish().exits(0).stdout, "before\nafter\n");
    waiter.finish().exits(0);
    assert!(world.has("second"));
}

#[test]
fn spawn_passes_on_both_streams_and_the_status() {
    let world = World::new();
    let spawn =
        world.run(&["spawn", "--name", "a", "--wait", "--", "sh", "-c", "echo out; echo err >&2; exit 7"]).exits(7);
    assert_eq!((&*spawn.stdout, &*spawn.stderr), ("out\n", "err\n"));
}

#[test]
fn a_stopped_agent_that_was_queued_skips_its_dependents() {
    let world = World::new();
    let tables =
        [agent("a", "", AWAIT_GO), agent("b", "after = ['a']", "touch ran"), agent("c", "after = ['b']", "touch ran")];
    let run = world.start_swarm(&[&tables.concat()], &[]);
    world.agent_in_state("a", "running");
    world.run(&["stop", "b"]).exits(0);
    assert_eq!(world.agent_in_state("c", "skipped")["detail"], "b was stopped");
    world.write("go", "");
    run.finish().exits(1);
    assert!(!world.has("ran"));
}

#[test]
fn more_ends_than_the_leader_remembers_are_all_reported() {
    let world = World::new();
    let run =
        world.swarm(&[&agent("a", "", "false"), &agent("b", "after = ['a']\ncount = 3000", "true")], &[]).exits(1);
    assert!(run.stdout.lines().last().unwrap().contains("1 failed, 3000 skipped"));
}

#[test]
fn pruning_removes_the_logs_of_runs_that_are_over() {
    let world = World::new();
    let _leader = world.serve(&[]);
    world.swarm(&[&agent("old", "", "echo old")], &[]).exits(0);
    world.run(&["spawn", "--name", "live", "--", "sh", "-c", &format!("echo live; {}", AWAIT_GO)]).exits(0);
    assert_eq!(world.run(&["prune", "--before", "1h", "--json"]).exits(0).json()[0]["runs"], 0);
    assert_eq!(world.run(&["prune", "--before", "now", "--json"]).exits(0).json()[0]["runs"], 1);
    world.run(&["run", "swarm.toml", "--failed"]).exits(2);
    world.write("go", "");
    assert_eq!(world.run(&["logs", "-f", "live"]).exits(0).stdout, "live\n");

    world.shell("touch -d '3 days ago' $ASKUP_DIR/runs/* $ASKUP_DIR/runs/*/*");
    world.write("keep.json", r#"{"retentionDays":2}"#);
    eventually("the old run's logs to go", || {
        world.run(&["run", "swarm.toml", "--settings", "keep.json"]).exits(0);
        (!world.shell("ls $ASKUP_DIR/runs/*").contains("live.log")).then_some(())
    });
}

#[test]
fn broken_settings_start_nothing() {
    let world = World::new();
    world.write("broken.json", "{\n\"permissions\":");
    world.write("other/.askup/settings.json", r#"{"permissions":{"deny":["Bash("]}}"#);
    let run = world.swarm(&["settings = 'broken.json'\n", &agent("a", "", "touch ran")], &[]).exits(2);
    assert!(run.stderr.contains("broken.json:2"), "{run:?}");
    world.swarm(&[&agent("a", "", "touch ran"), &agent("b", "cwd = 'other'", "true")], &[]).exits(2);
    world.run(&["spawn", "--name", "a", "--cwd", "other", "--wait", "--", "touch", "../ran"]).exits(2);
    assert!(!world.has("ran"));
}

#[test]
fn the_requests_that_a_run_prints_hold_no_secret() {
    let world = World::new();
    let script = "askup exec --timeout 0.5 -- deploy --password hunter2hunter2 2>/dev/null || true";
    let run = world.swarm(&[&agent("w", "", script)], &[]).exits(0);
    assert!(run.stdout.contains("denied: Bash deploy --password") && !run.stdout.contains("hunter2"), "{run:#?}");
}

#[test]
fn a_result_can_be_awaited_after_the_leader_has_gone() {
    let world = World::new();
    world.swarm(&[&agent("a", "", "exit 7")], &[]).exits(1);
    world.run(&["shutdown"]).exits(0);
    world.run(&["wait", "a"]).exits(7);
}

#[test]
fn a_prompt_too_long_for_a_variable_fails_its_agent() {
    let world = World::new();
    let run = world.swarm(&[&agent("a", &format!("prompt = '{}'", "x".repeat(130_000)), "touch ran")], &[]).exits(1);
    assert!(run.stdout.contains("at most 128000 bytes") && !world.has("ran"), "{run:#?}");
}
