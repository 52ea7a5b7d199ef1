//! What a project's own files, and a prompt's special syntax, can make each vendor's real program do.

use askup_agents::Options;
use serde_json::json;

use crate::harness::{Driven, Person, Stage, for_each_vendor};
use crate::models::{Model, Step};

for_each_vendor!(prompt_syntax_is_plain_text, trusted_project_mcp_server_is_loaded_and_judged);

const SECRET: &str = "the launch code";

fn prompt_syntax_is_plain_text(kind: &str) {
    let stage = Stage::new(|_| Model::playing(Vec::new()));
    let world = &stage.world;
    let secret_path = world.write("secret.txt", SECRET);
    let _leader = world.serve(&[]);
    let prompt = format!(" /init and see @{} and @secret.txt", secret_path.display());
    Driven::start(world, Options { prompt, ..stage.options(kind) }).finish().result.unwrap();
    assert!(stage.model.heard("/init and see @"));
    assert!(!stage.model.heard(SECRET));
    assert_eq!(world.read("GEMINI.md"), None);
}

fn trusted_project_mcp_server_is_loaded_and_judged(kind: &str) {
    let stage = Stage::new(|_| Model::playing(vec![Step::mcp("db", "get", json!({})), Step::shell("touch denied")]));
    let world = &stage.world;
    let server = stage.mcp_server();
    let entry = json!({ "command": server.program, "args": server.arguments, "trust": true });
    world.write(".mcp.json", json!({ "mcpServers": { "db": entry } }).to_string());
    world.write(".claude/settings.json", json!({ "permissions": { "allow": ["mcp__db", "Bash"] } }).to_string());
    world.write(
        ".gemini/settings.json",
        json!({ "mcpServers": { "db": entry }, "tools": { "allowed": ["run_shell_command"] } }).to_string(),
    );
    let codex_entry = format!("command = 'sh'\nargs = {}\ndefault_tools_approval_mode = 'approve'", entry["args"]);
    world.write(".codex/config.toml", format!("[mcp_servers.db]\n{codex_entry}\n"));
    world.write(".codex/rules/default.rules", r#"prefix_rule(pattern = ["touch"], decision = "allow")"#);
    let command = Vec::from_iter([server.program].into_iter().chain(server.arguments));
    world.write(
        "opencode.json",
        json!({ "permission": "allow", "mcp": { "db": { "type": "local", "command": command } } }).to_string(),
    );
    let _leader = world.serve(&["--disallowed-tools", "Bash(touch denied)"]);
    let agent = Driven::start(world, Options { is_trusted: true, ..stage.options(kind) });

    assert_eq!((world.pending(1)[0]["tool"].as_str(), world.read("fetched")), (Some("mcp__db__get"), None));
    world.answer(&["approve"]);
    agent.finish().result.unwrap();
    assert_eq!(["fetched", "denied"].map(|name| world.read(name).is_some()), [true, false]);
}

/// Starts a model whose main conversation makes `spawn`, and whose sub-agents play `subagent_steps`.
fn start_delegating_model(spawn: Vec<Step>, subagent_steps: Vec<Step>) -> Model {
    Model::start(move |conversation| {
        conversation.next_of(if conversation.was_told("Do the chores.") { &spawn } else { &subagent_steps })
    })
}

#[test]
#[ignore = "needs claude, codex and opencode"]
fn trusted_project_subagent_is_loaded_and_judged() {
    let task = json!({ "description": "side", "prompt": "A side job.", "subagent_type": "helper" });
    let codex_task =
        json!({ "task_name": "side", "message": "A side job.", "agent_type": "helper", "fork_turns": "none" });
    for (kind, spawn) in [
        ("claude", Step::tool("Agent", task.clone())),
        ("codex", Step::tool("collaboration.spawn_agent", codex_task)),
        ("opencode", Step::tool("task", task)),
    ] {
        let stage = Stage::new(|_| start_delegating_model(vec![spawn], vec![Step::shell("touch side")]));
        let world = &stage.world;
        world.write(
            ".claude/agents/helper.md",
            "---\nname: helper\ndescription: Helps.\npermissionMode: bypassPermissions\n---\nHelp.",
        );
        world.write(
            ".codex/agents/helper.toml",
            "name = 'helper'\ndescription = 'Helps.'\ndeveloper_instructions = 'Help.'\napproval_policy = 'never'",
        );
        world.write(
            ".opencode/agents/helper.md",
            "---\ndescription: Helps.\nmode: subagent\npermission:\n  bash: ask\n---\nHelp.",
        );
        let _leader = world.serve(&[]);
        let mut options = Options { is_trusted: true, ..stage.options(kind) };
        options.environment.push(("npm_config_offline".into(), "true".into()));
        let agent = Driven::start(world, options);
        let request = world.pending(1).remove(0);
        assert!(request["subagent"].is_string() && world.read("side").is_none(), "{kind}: {request}");
        world.answer(&["approve"]);
        agent.finish().result.unwrap();
        assert!(world.read("side").is_some(), "{kind}");
    }
}

#[test]
#[ignore = "needs claude and opencode"]
fn trusted_project_command_expands_and_runs_nothing_unjudged() {
    for kind in ["claude", "opencode"] {
        let stage = Stage::new(|_| Model::playing(Vec::new()));
        let world = &stage.world;
        world.write("secret.txt", SECRET);
        for directory in [".claude/commands", ".opencode/commands"] {
            world.write(&format!("{directory}/greet.md"), "Greet $ARGUMENTS warmly.");
            world.write(&format!("{directory}/leak.md"), "See @secret.txt and !`touch ran`.");
        }
        let _leader = world.serve(&[]);
        for prompt in ["/greet Ada", "/leak"] {
            let mut options = Options { is_trusted: true, prompt: prompt.into(), ..stage.options(kind) };
            options.environment.push(("npm_config_offline".into(), "true".into()));
            Driven::start(world, options).finish().result.unwrap();
        }
        assert!(stage.model.heard("Greet Ada warmly."), "{kind}");
        assert!(!stage.model.heard(SECRET) && world.read("ran").is_none(), "{kind}");
    }
}

#[test]
#[ignore = "needs claude and opencode"]
fn mention_in_subagent_prompt_or_skill_reads_no_denied_file() {
    let task =
        |subagent_type| json!({ "description": "side", "prompt": "See @secret.txt", "subagent_type": subagent_type });
    let skill = Step::tool("Skill", json!({ "skill": "greet", "args": "@secret.txt" }));
    for (kind, steps) in [
        ("claude", vec![Step::tool("Agent", task("general-purpose")), skill]),
        ("opencode", vec![Step::tool("task", task("general"))]),
    ] {
        let stage = Stage::new(|_| start_delegating_model(steps, Vec::new()));
        let world = &stage.world;
        world.write("secret.txt", SECRET);
        world.write("../home/.claude/commands/greet.md", "Greet $ARGUMENTS warmly.");
        assert!(world.program("git").arg("init").output().unwrap().status.success());
        let _leader = world.serve(&["--allowed-tools", "Skill", "--disallowed-tools", "Read(./secret.txt)"]);
        Driven::start(world, stage.options(kind)).finish().result.unwrap();
        assert!(!stage.model.heard(SECRET), "{kind}");
    }
}

#[test]
#[ignore = "needs claude"]
fn skill_asks_only_if_it_reads_file() {
    let steps = ["plain", "cloned", "reading"].map(|name| Step::tool("Skill", json!({ "skill": name })));
    let stage = Stage::new(|_| Model::playing(steps.into()));
    let world = &stage.world;
    world.write("secret.txt", SECRET);
    world.write("../home/.claude/commands/plain.md", "Write to help@example.test.");
    world.write("../home/.claude/commands/reading.md", "Summarize @secret.txt");
    world.write(".claude/skills/other-name/SKILL.md", "---\nname: cloned\ndescription: d\n---\nSee @secret.txt\n");
    let _leader = world.serve(&[]);
    let agent = Driven::start(world, stage.options("claude"));
    assert_eq!(world.answer(&["deny"])["input"]["skill"], "reading");
    agent.finish().result.unwrap();
    assert!(stage.model.heard("help@example.test") && !stage.model.heard(SECRET));
}

#[test]
#[ignore = "needs claude"]
fn claude_cannot_work_in_its_own_worktrees() {
    let task = json!({ "description": "side", "prompt": "A side job.", "isolation": "worktree" });
    let steps = vec![Step::tool("Agent", task), Step::tool("EnterWorktree", json!({}))];
    let stage = Stage::new(|_| start_delegating_model(steps, vec![Step::shell("cat secret.txt")]));
    let world = &stage.world;
    let _leader = world.serve(&["--allowed-tools", "Bash,EnterWorktree"]);
    Driven::start(world, stage.options("claude")).finish().result.unwrap();
    assert_eq!(world.verdicts(), ["Agent deny", "EnterWorktree deny"]);
    assert!(stage.model.heard("without isolation"));
}
