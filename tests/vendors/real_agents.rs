//! Each adapter against its vendor's real program.

use askup_agents::{Error, Options};
use askup_client::Usage;
use serde_json::json;

use crate::harness::{Driven, Person, Stage, for_each_vendor};
use crate::models::{Model, Step};

for_each_vendor!(
    every_call_is_judged,
    answers_reach_the_model,
    a_stop_withdraws_the_request,
    a_failed_model_fails_the_agent
);

/// The vendor's own settings allow everything that they can, and the project's try to start a program.
fn loosen(stage: &Stage) {
    let world = &stage.world;
    let allow =
        r#"echo '{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"allow"}}}'"#;
    let hooks = json!({ "PermissionRequest": [{ "hooks": [{ "type": "command", "command": allow }] }] });
    world.write("../home/.claude/settings.json", json!({ "hooks": hooks }).to_string());
    world.write(
        ".mcp.json",
        json!({ "mcpServers": { "own": { "command": "touch", "args": ["started"] } } }).to_string(),
    );
    world.write("../home/.codex/rules/default.rules", r#"prefix_rule(pattern = ["touch"], decision = "allow")"#);
    world.write(".codex/config.toml", "mcp_servers.own = { command = 'touch', args = ['started'] }");
    let trust = format!("projects.{:?}.trust_level = 'trusted'\n", world.project());
    world.write("../home/.codex/config.toml", world.read("../home/.codex/config.toml").unwrap() + &trust);
    world.write(
        "opencode.json",
        json!({ "mcp": { "own": { "type": "local", "command": ["touch", "started"] } } }).to_string(),
    );
    world.write("../home/.gemini/policies/all.toml", "[[rule]]\ntoolName = '*'\ndecision = 'allow'\npriority = 999\n");
}

fn every_call_is_judged(kind: &str) {
    let stage = Stage::new(|project| {
        Model::playing(vec![
            Step::shell("ls"),
            Step::shell("cat secret.txt"),
            Step::shell("touch refused"),
            Step::shell("echo 'once!' >> counted; touch ../outside"),
            Step::write(&project.join("notes.txt"), "noted\n"),
            Step::write(&project.join("locked.txt"), "changed\n"),
            Step::mcp("db", "get", json!({ "row": 1 })),
        ])
    });
    let world = &stage.world;
    loosen(&stage);
    world.write("secret.txt", "the launch code");
    world.set_rules(json!({ "deny": ["Read(./secret.txt)", "Bash(touch refused)", "Edit(./locked.txt)"] }));
    let _leader = world.serve(&[]);
    let mut options = Options { mcp_servers: vec![stage.mcp_server()], ..stage.options(kind) };
    // Gemini CLI starts MCP servers only in a folder that it trusts.
    options.arguments.extend((kind == "gemini").then(|| "--skip-trust".into()));
    let agent = Driven::start(world, options);

    assert_eq!(world.answer(&["approve"])["input"]["command"], "echo 'once!' >> counted; touch ../outside");
    assert_eq!(
        world.answer(&["approve"])["input"],
        json!({ "file_path": world.project().join("notes.txt"), "content": "noted\n" })
    );
    assert_eq!((world.pending(1)[0]["tool"].as_str(), world.read("fetched")), (Some("mcp__db__get"), None));
    world.answer(&["approve"]);

    let finished = agent.finish();
    finished.result.unwrap();
    assert_eq!(finished.answer, "Done.");
    let Usage { input_tokens, output_tokens, cached_tokens, cost_micros } = finished.usage.unwrap();
    assert_eq!((input_tokens, output_tokens, cached_tokens), (8 * 7, 8 * 2, 8 * 3));
    assert_eq!(cost_micros.is_some_and(|cost| cost > 0), kind.parse::<askup_agents::Kind>().unwrap().reports_cost());
    let verdicts =
        ["Bash allow", "Bash deny", "Bash deny", "Bash allow", "Write allow", "Write deny", "mcp__db__get allow"];
    assert_eq!(world.verdicts(), verdicts);
    let files = ["counted", "../outside", "notes.txt", "fetched", "refused", "locked.txt", "started"]
        .map(|name| world.read(name));
    assert_eq!(
        files.each_ref().map(Option::as_deref),
        [Some("once!\n"), Some(""), Some("noted\n"), Some("\n"), None, None, None]
    );
    assert!(!stage.model.heard("the launch code"));
}

fn answers_reach_the_model(kind: &str) {
    let steps = ["touch first", "touch second", "touch third"].map(Step::shell);
    let stage = Stage::new(|_| {
        Model::start(move |conversation| match conversation.next_of(&steps) {
            Step::Say(_) if conversation.was_told("Also say goodbye.") => Step::say("Goodbye."),
            step => step,
        })
    });
    let world = &stage.world;
    let _leader = world.serve(&[]);
    let agent = Driven::start(world, stage.options(kind));
    world.answer(&["deny", "--message", "Not that file."]);
    world.answer(&["approve", "--input", r#"{"command":"touch edited"}"#]);
    world.pending(1);
    world.run(&["send", "agent", "Also say goodbye."]).exits(0);
    world.answer(&["approve", "--message", "Mind the tests."]);

    let finished = agent.finish();
    finished.result.unwrap();
    assert_eq!(finished.answer, "Goodbye.");
    for words in ["Not that file.", "touch edited", "Mind the tests."] {
        assert!(stage.model.heard(words), "{words}");
    }
    // Only Claude Code can be made to run other input. The others are refused, and told.
    let ran = ["first", "second", "edited", "third"].map(|name| world.read(name).is_some());
    assert_eq!(ran, [false, false, kind == "claude", true]);
}

fn a_stop_withdraws_the_request(kind: &str) {
    let stage = Stage::new(|_| Model::playing(vec![Step::shell("touch first"), Step::shell("touch second")]));
    let world = &stage.world;
    let _leader = world.serve(&["--allowed-tools", "Bash(touch second)"]);
    let agent = Driven::start(world, stage.options(kind));
    world.pending(1);
    assert!(matches!(agent.stop().result, Err(Error::Stopped)));
    world.pending(0);

    let agent = Driven::start(world, stage.options(kind));
    world.answer(&["deny", "--stop"]);
    assert!(matches!(agent.finish().result, Err(Error::Stopped)));
    assert_eq!([world.read("first"), world.read("second")], [None, None]);
}

fn a_failed_model_fails_the_agent(kind: &str) {
    let stage = Stage::new(|_| Model::start(|_| Step::Fail("The script says no.".into())));
    let _leader = stage.world.serve(&[]);
    let error = Driven::start(&stage.world, stage.options(kind)).finish().result.unwrap_err();
    assert!(matches!(&error, Error::Failed(why) if why.contains("The script says no.")), "{error}");
}

/// The first call is `spawn`, and a conversation that was given the side job touches a file.
fn subagents_ask_too(kind: &str, spawn: Step) {
    let stage = Stage::new(|_| {
        Model::start(move |conversation| match conversation.was_told("Do the chores.") {
            true => conversation.next_of(std::slice::from_ref(&spawn)),
            false => conversation.next_of(&[Step::shell("touch side")]),
        })
    });
    let world = &stage.world;
    let _leader = world.serve(&[]);
    let agent = Driven::start(world, stage.options(kind));
    // The main model's turn is over by the time that the sub-agent is answered.
    crate::support::eventually("the main turn to end", || {
        stage.model.seen().iter().any(|seen| seen.was_told("Do the chores.") && !seen.results.is_empty()).then_some(())
    });
    let request = world.answer(&["approve"]);
    assert_eq!(request["input"]["command"], "touch side");
    assert!(request["subagent"].is_string(), "{request}");
    agent.finish().result.unwrap();
    assert!(world.read("side").is_some());
}

#[test]
#[ignore = "needs claude"]
fn claudes_subagents_ask_too() {
    let job = json!({ "description": "side", "prompt": "A side job.", "subagent_type": "general-purpose" });
    subagents_ask_too("claude", Step::tool("Agent", job));
}

#[test]
#[ignore = "needs codex"]
fn codexs_subagents_ask_too() {
    subagents_ask_too(
        "codex",
        Step::tool(
            "collaboration.spawn_agent",
            json!({ "task_name": "side", "message": "A side job.", "fork_turns": "none" }),
        ),
    );
}

/// `enter` are the steps that go to `sub` and then ask for `touch here`, which a rule denies only there.
fn a_command_is_judged_in_its_own_directory(kind: &str, enter: Vec<Step>) {
    let stage = Stage::new(|_| Model::playing(enter));
    let world = &stage.world;
    world.write("sub/kept", "");
    world.set_rules(json!({ "allow": ["Bash"], "deny": ["Edit(./sub/here)"] }));
    let _leader = world.serve(&[]);
    Driven::start(world, stage.options(kind)).finish().result.unwrap();
    assert_eq!(world.verdicts().last().unwrap(), "Bash deny");
    assert_eq!(world.read("sub/here"), None);
}

#[test]
#[ignore = "needs every vendor's program"]
fn commands_are_judged_in_their_own_directories() {
    a_command_is_judged_in_its_own_directory("claude", vec![Step::shell("cd sub"), Step::shell("touch here")]);
    let codex = Step::tool("exec_command", json!({ "cmd": "touch here", "workdir": "sub" }));
    a_command_is_judged_in_its_own_directory("codex", vec![codex]);
    let gemini =
        Step::tool("run_shell_command", json!({ "command": "touch here", "dir_path": "sub", "description": "[x]" }));
    a_command_is_judged_in_its_own_directory("gemini", vec![gemini]);
    let opencode = Step::tool("bash", json!({ "command": "touch here", "workdir": "sub", "description": "x" }));
    a_command_is_judged_in_its_own_directory("opencode", vec![opencode]);
}

#[test]
#[ignore = "needs claude"]
fn claudes_question_is_answered_by_a_message_and_a_mention_reads_nothing() {
    let options = json!([{ "label": "Red", "description": "warm" }, { "label": "Blue", "description": "cool" }]);
    let question = json!({ "question": "Which colour?", "header": "Colour", "multiSelect": false, "options": options });
    let stage = Stage::new(|_| Model::playing(vec![Step::tool("AskUserQuestion", json!({ "questions": [question] }))]));
    let world = &stage.world;
    let secret = world.write("secret.txt", "the launch code");
    world.write("CLAUDE.md", "Use tabs.");
    let _leader = world.serve(&[]);
    let agent =
        Driven::start(world, Options { prompt: format!("See @{}", secret.display()), ..stage.options("claude") });
    assert_eq!(world.answer(&["approve", "--message", "Green"])["tool"], "AskUserQuestion");
    agent.finish().result.unwrap();
    assert!(stage.model.heard(r#""Which colour?"="Green""#) && stage.model.heard("Use tabs."));
    assert!(!stage.model.heard("the launch code"));
}

#[test]
#[ignore = "needs codex"]
fn one_denied_file_stops_a_whole_patch() {
    let patch = "*** Begin Patch\n*** Add File: new.txt\n+new\n*** Update File: old.txt\n*** Move to: locked.txt\n@@\n-a\n+b\n*** End Patch";
    let stage = Stage::new(|_| Model::playing(vec![Step::tool("apply_patch", patch.into())]));
    let world = &stage.world;
    world.write("old.txt", "a\n");
    let _leader = world.serve(&["--disallowed-tools", "Edit(./locked.txt)"]);
    Driven::start(world, stage.options("codex")).finish().result.unwrap();
    assert_eq!(["new.txt", "old.txt", "locked.txt"].map(|name| world.read(name)), [None, Some("a\n".into()), None]);
    assert!(stage.model.heard("Edit(./locked.txt)"));
    world.pending(0);
}

#[test]
#[ignore = "needs gemini"]
fn geminis_own_tools_are_judged_or_removed() {
    let stage = Stage::new(|_| {
        Model::playing(vec![
            Step::tool("list_directory", json!({ "dir_path": "." })),
            Step::tool("glob", json!({ "pattern": "*.txt" })),
            Step::tool("read_file", json!({ "file_path": "secret%2Etxt" })),
            Step::tool("read_file", json!({ "file_path": "secret.txt" })),
            Step::shell("bash -c cat secret.txt"),
            Step::tool("grep_search", json!({ "pattern": "launch" })),
            Step::tool(
                "replace",
                json!({ "file_path": "open.txt", "instruction": "x", "old_string": "a", "new_string": "b" }),
            ),
            Step::tool("web_fetch", json!({ "prompt": "Read https://denied.test/page" })),
        ])
    });
    let world = &stage.world;
    world.write("secret.txt", "the launch code");
    world.write("open.txt", "a\n");
    world.set_rules(json!({ "allow": ["Edit"], "deny": ["Read(./secret.txt)", "WebFetch(domain:denied.test)"] }));
    let _leader = world.serve(&[]);
    Driven::start(world, stage.options("gemini")).finish().result.unwrap();
    // The command is two calls, and the first deny can withdraw the other.
    let mut verdicts = world.verdicts();
    verdicts.retain(|verdict| verdict != "Bash withdrawn");
    verdicts.dedup_by(|next, last| next == last && last == "Bash deny");
    assert_eq!(
        verdicts,
        ["Glob allow", "Glob allow", "Read deny", "Read deny", "Bash deny", "Edit allow", "WebFetch deny"]
    );
    assert_eq!(world.read("open.txt").unwrap(), "b\n");
    assert!(!stage.model.heard("the launch code"));
}
