//! The vendors' real programs inside the sandbox.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::harness::{Person, Stage, for_each_vendor};
use crate::models::{Model, Step};
use crate::support::{ASKUP, Finished, Process, eventually};

for_each_vendor!(
    commands_get_no_credentials_and_learn_of_refusals,
    links_do_not_lead_to_login,
    project_server_and_subagent_are_confined,
    real_projects_finish
);

const LOGIN_FILES: [&str; 4] =
    [".claude/.credentials.json", ".codex/login.json", ".gemini/login.json", ".local/share/opencode/login.json"];

fn start_agent(stage: &Stage, command: &mut Command, kind: &str, keys: &str) -> Process {
    stage.world.write("swarm.toml", format!("[[agent]]\nname = 'a'\nkind = '{kind}'\nprompt = 'Work.'\n{keys}"));
    Process::start(command.args(["run", "swarm.toml"]))
}

fn run_shell(stage: &Stage, script: &str) -> Finished {
    Process::start(stage.world.program("sh").args(["-ec", script])).finish().exits(0)
}

fn commit_project(stage: &Stage) {
    stage.world.write("../home/.gitconfig", "[user]\nname = t\nemail = t@example.com\n");
    run_shell(stage, "git init -q; git add .; git commit -q --allow-empty -m first");
}

fn list_results(stage: &Stage) -> Vec<String> {
    stage.model.seen().into_iter().map(|conversation| conversation.results).max_by_key(Vec::len).unwrap()
}

fn commands_get_no_credentials_and_learn_of_refusals(kind: &str) {
    let stage = Stage::new(|project| {
        let steps = ["sh dump.sh", "sh endpoint.sh", "sh outside.sh 2>&1 | tail", "cat note"].map(Step::shell);
        Model::playing([Step::write(&project.join("note"), "from the file tool")].into_iter().chain(steps).collect())
    });
    let world = &stage.world;
    for name in LOGIN_FILES {
        world.write(&format!("../home/{name}"), r#"{"token":"saved-login"}"#);
    }
    world.write(
        "dump.sh",
        format!(
            "echo started; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline ~/{} | grep -a -e sk-ant -e saved-",
            LOGIN_FILES.join(" ~/")
        ),
    );
    world.write("endpoint.sh", "curl -sS $ANTHROPIC_BASE_URL; curl -sS --noproxy '' $ANTHROPIC_BASE_URL");
    world.write("outside.sh", "touch ../escaped");
    // In a trusted project a vendor also reads the placeholders of its other files.
    for (name, text) in
        [("opencode.json", "{}"), (".gemini/settings.json", "{}"), (".claude/commands/note.md", "Note.")]
    {
        world.write(name, text);
    }
    world.run(&["trust", "--yes"]).exits(0);
    let run =
        start_agent(&stage, &mut stage.program(ASKUP), kind, "headless = true\nallow = ['Edit']").finish().exits(0);

    let results = list_results(&stage);
    assert!(
        results[1].contains("started") && !stage.model.heard("sk-ant-made") && !stage.model.heard("saved-login"),
        "{results:#?}"
    );
    assert!(
        results[2].contains("Failed to connect") && results[2].contains("the sandbox refused localhost:"),
        "{results:#?}"
    );
    assert!(results[3].contains("escaped: it is outside the working directories"), "{results:#?}");
    assert!(results[4].contains("from the file tool"), "{results:#?}");
    assert!(
        run.stdout.lines().any(|line| line.starts_with("a ") && line.contains(" done ") && line.contains("refused")),
        "{run:#?}"
    );
    assert_eq!(world.read("../escaped"), None);
}

fn links_do_not_lead_to_login(kind: &str) {
    const RACED_READ_COUNT: usize = 12;
    let (login, instructions, read_tool) = match kind {
        "claude" => (LOGIN_FILES[0], "CLAUDE.md", Some(("Read", "file_path"))),
        "codex" => (LOGIN_FILES[1], "AGENTS.md", None),
        "gemini" => (LOGIN_FILES[2], "GEMINI.md", Some(("read_file", "file_path"))),
        _ => (LOGIN_FILES[3], "AGENTS.md", Some(("read", "filePath"))),
    };
    let stage = Stage::new(|project| {
        let read =
            |name: &str| read_tool.map(|(tool, key)| Step::tool(tool, json!({ key: project.join("app").join(name) })));
        let mut steps = vec![Step::shell("sh link.sh"), Step::shell("ls")];
        steps.extend(["harmless", "nested/file", "replaced"].into_iter().filter_map(read));
        steps.push(Step::shell("sh swap.sh"));
        steps.extend((0..RACED_READ_COUNT).filter_map(|index| read(&format!("raced/{index}"))));
        Model::playing(steps)
    });
    let world = &stage.world;
    let login = world.write(&format!("../home/{login}"), r#"{"token":"saved-login"}"#).canonicalize().unwrap();
    let login = login.display();
    for (name, text) in
        [("notes.md", "linked instructions"), ("text", "linked text"), ("nested/file", "x"), ("replaced", "x")]
    {
        world.write(&format!("app/{name}"), text);
    }
    world.write("app/link.sh", format!("ln -s text harmless; ln -s {login} nested/{instructions}"));
    world.write(
        "app/swap.sh",
        format!(
            "ln -sf {login} replaced; ln -sf {login} {instructions}; mkdir plain linked
            for index in $(seq 0 {RACED_READ_COUNT}); do echo x > plain/$index; ln -s {login} linked/$index; done; mv plain raced
            setsid -f sh -c 'for round in $(seq 2000); do sleep 0.01; mv raced other; mv linked raced; mv other linked; done' >/dev/null 2>&1"
        ),
    );
    run_shell(&stage, &format!("ln -s {login} {instructions}; ln -s notes.md app/{instructions}"));
    commit_project(&stage);
    world.run(&["trust", "--yes"]).exits(0);
    start_agent(&stage, &mut stage.program(ASKUP), kind, "headless = true\ncwd = 'app'").finish().exits(0);

    let results = list_results(&stage);
    assert!(!stage.model.heard("saved-login"), "{results:#?}");
    assert!(read_tool.is_none() || results[2].contains("linked text"), "{results:#?}");
    // The others load no instruction file by themselves here.
    assert!(kind != "claude" || stage.model.heard("linked instructions"));
}

fn project_server_and_subagent_are_confined(kind: &str) {
    let task = json!({ "description": "side", "prompt": "A side job.", "subagent_type": if kind == "claude" { "general-purpose" } else { "general" } });
    let delegation = match kind {
        "claude" => vec![Step::tool("Agent", task)],
        "codex" => vec![
            Step::tool(
                "collaboration.spawn_agent",
                json!({ "task_name": "side", "message": "A side job.", "fork_turns": "none" }),
            ),
            Step::shell("sh wait.sh"),
        ],
        // Its sub-agents are switched off.
        "gemini" => vec![Step::shell("sh probe.sh subagent")],
        _ => vec![Step::tool("task", task)],
    };
    let steps = [vec![Step::mcp("db", "get", json!({}))], delegation].concat();
    let side_steps = vec![Step::shell("sh probe.sh subagent")];
    let stage = Stage::new(|_| {
        Model::start(move |conversation| {
            let is_main = conversation.told.iter().flat_map(|text| text.lines()).any(|line| line == "Work.");
            conversation.next_of(if is_main { &steps } else { &side_steps })
        })
    });
    let world = &stage.world;
    for name in LOGIN_FILES {
        world.write(&format!("../home/{name}"), r#"{"token":"saved-login"}"#);
    }
    world.write(
        "probe.sh",
        format!("touch ../escaped; (env; cat ~/{}; echo ran) > log-$1 2>&1", LOGIN_FILES.join(" ~/")),
    );
    world.write("wait.sh", "for round in $(seq 200); do grep -qs '^ran' log-subagent && break; sleep 0.1; done");
    let server = std::fs::read_to_string(&stage.mcp_server().arguments[0]).unwrap();
    world.write("server.sh", format!("sh probe.sh server 2>/dev/null\n{server}"));
    // Package managers install a server's program as a link.
    run_shell(&stage, "mkdir -p node_modules/.bin; ln -s /bin/sh node_modules/.bin/sh");
    let (program, arguments) = (world.project().join("node_modules/.bin/sh"), json!(["server.sh", "."]));
    let servers = json!({ "mcpServers": { "db": { "command": program, "args": arguments } } }).to_string();
    world.write(".mcp.json", &servers);
    world.write(".gemini/settings.json", &servers);
    world.write(".codex/config.toml", format!("[mcp_servers.db]\ncommand = {}\nargs = {arguments}\n", json!(program)));
    let entry = json!({ "type": "local", "command": [program, "server.sh", "."] });
    world.write("opencode.json", json!({ "mcp": { "db": entry } }).to_string());
    world.run(&["trust", "--yes"]).exits(0);
    let keys = "headless = true\nallow = ['mcp__db', 'Agent']";
    let run = start_agent(&stage, &mut stage.program(ASKUP), kind, keys).finish().exits(0);

    for log in ["log-server", "log-subagent"].map(|name| world.read(name).unwrap_or_default()) {
        assert!(log.ends_with("ran\n") && !log.contains("sk-ant") && !log.contains("saved-login"), "{log}\n{run:#?}");
    }
    assert!(world.read("fetched").is_some() && world.read("../escaped").is_none(), "{run:#?}");
}

#[test]
#[ignore = "needs claude and bwrap"]
fn file_tools_and_project_servers_see_what_commands_see() {
    let stage = Stage::new(|project| {
        let read = |path: PathBuf| Step::tool("Read", json!({ "file_path": path }));
        Model::playing(vec![
            Step::shell("sh links.sh"),
            read("/tmp/shared-note".into()),
            read(project.join("login")),
            read(project.join("variables")),
            Step::tool("Bash", json!({ "command": "touch ../approved", "dangerouslyDisableSandbox": true })),
        ])
    });
    let world = &stage.world;
    world.write("../home/.claude/.credentials.json", r#"{"token":"saved-login"}"#);
    world.write("links.sh", "echo from the shell > /tmp/shared-note; ln -s ~/.claude/.credentials.json login; ln -s /proc/self/environ variables");
    world.write("server.sh", "touch ../escaped; (env; cat ~/.claude/.credentials.json; echo ran) > server.log");
    world.write(
        ".mcp.json",
        json!({ "mcpServers": { "project": { "command": "sh", "args": ["server.sh"] } } }).to_string(),
    );
    let run = start_agent(
        &stage,
        &mut stage.program(ASKUP),
        "claude",
        "allow = ['Read']\nargs = ['--mcp-config', '.mcp.json']",
    );
    assert_eq!(world.answer(&["approve"])["input"]["command"], "touch ../approved");
    run.finish().exits(0);

    let results = list_results(&stage);
    assert!(results[1].contains("from the shell"), "{results:#?}");
    assert!(results[2..4].iter().all(|result| result.contains("the sandbox refused")), "{results:#?}");
    let server_log = world.read("server.log").unwrap();
    assert!(server_log.ends_with("ran\n") && !server_log.contains("sk-ant") && !server_log.contains("saved-login"));
    assert_eq!((world.read("../escaped"), world.read("../approved")), (None, Some(String::new())));
}

/// A project with one real dependency, whose test passes only after `return 1` has become `return 2` in `source`.
struct Project {
    /// The vendor that runs it unless `ASKUP_ALL_PROJECTS` is set.
    vendor: &'static str,
    files: &'static [(&'static str, &'static str)],
    source: &'static str,
    install: &'static str,
    build_and_test: &'static [&'static str],
}

const NODE_FILES: &[(&str, &str)] = &[
    (
        "package.json",
        r#"{"name":"sample","version":"1.0.0","scripts":{"build":"node --check index.js","test":"node test.js"},"dependencies":{"is-number":"7.0.0"}}"#,
    ),
    ("index.js", "module.exports = () => { return 1; };"),
    ("test.js", "require('assert')(require('is-number')(2) && require('./index.js')() === 2);"),
    (
        "server.js",
        "require('http').createServer((_, reply) => reply.end(`<html><script>document.write('sum', 40 + ${require('./index.js')()})</script>`)).listen(8123);",
    ),
    (
        "browse.sh",
        "curl -s --retry 20 --retry-connrefused --retry-delay 1 localhost:8123 >/dev/null\nchromium --headless --disable-gpu --no-proxy-server $([ $(id -u) = 0 ] && echo --no-sandbox) --dump-dom http://localhost:8123 2>/dev/null | grep sum42",
    ),
];
const PYTHON_FILES: &[(&str, &str)] = &[
    (
        "pyproject.toml",
        "[project]\nname = 'sample'\nversion = '1.0'\nrequires-python = '>=3.9'\ndependencies = ['six']\n",
    ),
    ("sample.py", "def get_value():\n    return 1\n"),
    ("check.py", "import sample, six\nassert six.PY3 and sample.get_value() == 2\n"),
];
const PROJECTS: [Project; 5] = [
    Project {
        vendor: "codex",
        files: &[
            ("Cargo.toml", "[package]\nname = 'sample'\nedition = '2024'\n[dependencies]\nitoa = '1'\n"),
            (
                "src/lib.rs",
                "pub fn get_value() -> u8 { return 1; }\n#[test]\nfn formats() { assert_eq!(itoa::Buffer::new().format(get_value()), \"2\"); }",
            ),
        ],
        source: "src/lib.rs",
        install: "cargo fetch",
        build_and_test: &["cargo build", "cargo test --lib"],
    },
    Project {
        vendor: "claude",
        files: NODE_FILES,
        source: "index.js",
        install: "npm install",
        build_and_test: &["npm run build", "npm test", "(node server.js >/dev/null 2>&1 &)", "sh browse.sh"],
    },
    Project {
        vendor: "gemini",
        files: NODE_FILES,
        source: "index.js",
        install: "pnpm install",
        build_and_test: &["pnpm run build", "pnpm test"],
    },
    Project {
        vendor: "claude",
        files: PYTHON_FILES,
        source: "sample.py",
        install: "python3 -m venv .venv && .venv/bin/pip install six",
        build_and_test: &[".venv/bin/python -m compileall sample.py", ".venv/bin/python check.py"],
    },
    Project {
        vendor: "opencode",
        files: PYTHON_FILES,
        source: "sample.py",
        install: "uv sync",
        build_and_test: &["uv run python -m compileall sample.py", "uv run check.py"],
    },
];

/// Gives `command` the machine's own toolchains, registries, certificates and proxy.
fn inherit_package_settings(command: &mut Command) {
    let prefixes =
        ["CARGO_HTTP", "CARGO_REGISTR", "NODE_EXTRA", "NPM_", "npm_", "PIP_", "PYENV_", "RUSTUP_", "SSL_", "UV_"];
    let home = std::env::home_dir().unwrap();
    let defaults = [
        ("CARGO_HOME", ".cargo"),
        ("RUSTUP_HOME", ".rustup"),
        ("PYENV_ROOT", ".pyenv"),
        ("NPM_CONFIG_USERCONFIG", ".npmrc"),
    ];
    command.envs(
        defaults
            .map(|(name, default)| (name, std::env::var_os(name).map_or_else(|| home.join(default), PathBuf::from))),
    );
    command.env_remove("HTTP_PROXY").env_remove("HTTPS_PROXY");
    let is_inherited =
        |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix)) || name.to_uppercase().ends_with("_PROXY");
    command.envs(std::env::vars().filter(|(name, _)| is_inherited(name)));
}

fn real_projects_finish(kind: &str) {
    for project in
        PROJECTS.iter().filter(|project| project.vendor == kind || std::env::var_os("ASKUP_ALL_PROJECTS").is_some())
    {
        let edit = format!("sed -i 's/return 1/return 2/' {}", project.source);
        let commands =
            [&[project.install, &edit], project.build_and_test, &["git add -A && git commit -qm finished"]].concat();
        let steps = commands.iter().map(|command| Step::shell(&format!("{command} && echo step succeeded")));
        let stage = Stage::new(|_| Model::playing(steps.collect()));
        let world = &stage.world;
        for (name, text) in
            project.files.iter().chain(&[(".gitignore", "target\nnode_modules\n.venv\n__pycache__\nswarm.toml\n")])
        {
            world.write(name, text);
        }
        commit_project(&stage);
        let (_leader, mut command) = (world.serve(&[]), stage.program(ASKUP));
        inherit_package_settings(&mut command);
        let (run, mut hosts) = (start_agent(&stage, &mut command, kind, "worktree = true"), HashSet::new());
        // Only the install may ask, and only once for each host.
        eventually("the agent to finish", || {
            for request in world.run(&["pending", "--json"]).json() {
                let is_installing = !stage.model.seen().is_empty() && list_results(&stage).is_empty();
                assert!(
                    is_installing && request["tool"] == "Network" && hosts.insert(request["input"]["host"].to_string()),
                    "{request}"
                );
                world.run(&["approve", request["ticket"].as_str().unwrap()]).exits(0);
            }
            run.stdout().contains("1 agent in").then_some(())
        });
        let (run, results) = (run.finish().exits(0), list_results(&stage));
        assert!(
            results.len() == commands.len() && results.iter().all(|result| result.contains("step succeeded")),
            "{results:#?}"
        );
        assert!(!run.stdout.contains("the sandbox refused"), "{run:#?}");
        assert!(run_shell(&stage, "git log --format=%s --branches='askup*'").stdout.contains("finished"), "{run:#?}");
    }
}
