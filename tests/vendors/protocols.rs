//! The adapters against shell scripts that speak, or misspeak, the vendors' protocols.

use std::time::Duration;

use askup_agents::{Error, Options};
use serde_json::{Value, json};

use crate::harness::{Driven, Person, ask_from_orphan};
use crate::support::{World, eventually};

const PROTOCOLS: [&str; 3] = ["claude", "codex", "acp"];

/// A stand-in's script. It keeps what it hears in the file `heard`.
#[derive(Clone)]
struct Script(&'static str, String);

impl Script {
    /// Has done the handshake, and heard the prompt.
    fn started(kind: &'static str) -> Self {
        let (script, result) =
            (Self(kind, String::new()).hear(), |id: u32, result| json!({ "id": id, "result": result }));
        match kind {
            "claude" => script.say(
                json!({ "type": "control_response", "response": { "subtype": "success", "request_id": "initialize" } }),
            ),
            "codex" => {
                let thread =
                    json!({ "thread": { "id": "t" }, "approvalPolicy": "untrusted", "approvalsReviewer": "user" });
                let script = script.say(result(1, json!({ "codexHome": "/nonexistent" }))).hear().hear();
                script.say(result(2, json!({}))).hear().say(result(3, thread))
            }
            _ => script
                .say(result(1, json!({ "protocolVersion": 1 })))
                .hear()
                .say(result(2, json!({ "sessionId": "s" }))),
        }
        .hear()
    }

    fn run(self, line: &str) -> Self {
        Self(self.0, format!("{}{line}\n", self.1))
    }

    fn hear(self) -> Self {
        self.run(r#"read -r line; printf '%s\n' "$line" >> heard"#)
    }

    fn say(self, message: impl ToString) -> Self {
        self.run(&format!("printf '%s\\n' {}", shlex::try_quote(&message.to_string()).unwrap()))
    }

    /// Asks, as Claude Code does, for a command.
    fn claude_asks(self, id: &str, world: &World, command: &str) -> Self {
        let request = |id: &str, request| json!({ "type": "control_request", "request_id": id, "request": request });
        let place = json!({ "subtype": "hook_callback", "input": { "tool_use_id": id, "cwd": world.project() } });
        let call = json!({ "subtype": "can_use_tool", "tool_use_id": id, "tool_name": "Bash", "input": { "command": command } });
        self.say(request("place", place)).hear().say(request(id, call))
    }

    fn acp_asks(self, tool_call: Value) -> Self {
        let options =
            ["allow_always", "allow_once", "reject_once"].map(|kind| json!({ "kind": kind, "optionId": kind }));
        self.say(json!({ "id": "ask", "method": "session/request_permission", "params": { "toolCall": tool_call, "options": options } }))
    }

    fn acp_ends(self) -> Self {
        self.say(json!({ "id": 3, "result": { "stopReason": "end_turn" } }))
    }

    /// The script then listens until its input is closed.
    fn start(self, world: &World) -> Driven {
        let command = vec!["sh".into(), "-c".into(), format!("{}cat >> heard", self.1)];
        let environment = vec![("HOME".into(), world.root().to_str().unwrap().into())];
        Driven::start(
            world,
            Options { command, environment, ..Options::new(self.0.parse().unwrap(), "Go.", world.project()) },
        )
    }
}

fn heard(world: &World) -> Vec<Value> {
    world.read("heard").unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_broken_protocol_is_an_error_and_never_an_allow() {
    let world = World::new();
    let _leader = world.serve(&["--allowed-tools", "Bash"]);
    let [claude, codex, acp] = PROTOCOLS.map(Script::started);
    let content = |kind: &str, block: Value| json!({ "type": kind, "message": { "content": [block] } });
    let lasting_only =
        json!({ "toolCall": { "toolCallId": "1" }, "options": [{ "kind": "allow_always", "optionId": "allow" }] });
    let mut scripts = vec![
        claude.clone().say(json!({ "type": "control_request", "request_id": "1", "request": { "subtype": "can_use_tool", "tool": "Bash" } })),
        claude
            .say(content("assistant", json!({ "type": "tool_use", "id": "1", "name": "Bash" })))
            .say(content("user", json!({ "type": "tool_result", "tool_use_id": "1" }))),
        codex.say(json!({ "id": 0, "method": "item/commandExecution/requestApproval", "params": { "threadId": "t", "itemId": "1", "argv": ["ls"] } })),
        acp.say(json!({ "id": 0, "method": "session/request_permission", "params": lasting_only })),
        Script("acp", String::new()).hear().say(json!({ "id": 1, "result": { "protocolVersion": 2 } })),
    ];
    scripts.extend(PROTOCOLS.into_iter().flat_map(|kind| ["{\"cut", "{}"].map(|line| Script::started(kind).say(line))));
    for script in scripts {
        let text = script.1.clone();
        let result = script.start(&world).finish().result;
        assert!(matches!(result, Err(Error::Protocol(_))), "{result:?} from\n{text}");
    }
    let heard = world.read("heard").unwrap();
    assert!(!heard.contains("\"allow") && !heard.contains("accept"), "{heard}");
}

#[test]
fn a_request_that_the_leader_cannot_take_is_refused_at_once_and_the_agent_hears_why() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let meta = json!({ "codex_approval_kind": "mcp_tool_call", "tool_name": "t".repeat(300), "tool_params": {} });
    let params = json!({ "threadId": "t", "serverName": "s", "_meta": meta });
    let request = json!({ "id": "ask", "method": "mcpServer/elicitation/request", "params": params });
    Script::started("codex").say(request).hear().hear().run("exit 0").start(&world).finish().result.unwrap_err();
    let heard = Value::from(heard(&world)).to_string();
    assert!(heard.contains(r#""action":"decline""#) && heard.contains("the limit is 256"), "{heard}");
}

#[test]
fn an_agent_that_exits_early_has_failed_and_leaves_nothing_pending() {
    let world = World::new();
    let _leader = world.serve(&[]);
    for kind in PROTOCOLS {
        let script = Script(kind, String::new()).say("A banner.").run("exit 0");
        assert!(matches!(script.start(&world).finish().result, Err(Error::Exited)));
    }
    let script = Script::started("claude").claude_asks("1", &world, "./deploy.sh");
    let agent = script.run("until [ -e go ]; do sleep 0.02; done; exit 0").start(&world);
    world.pending(1);
    world.write("go", "");
    assert!(matches!(agent.finish().result, Err(Error::Exited)));
    world.pending(0);
}

#[test]
fn many_requests_wait_at_once_and_each_gets_its_own_answer() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let script = ["a", "b", "c"]
        .iter()
        .fold(Script::started("claude"), |script, id| script.claude_asks(id, &world, &format!("./{id}")));
    let script = script.hear().say(json!({ "type": "control_cancel_request", "request_id": "b" })).hear();
    let agent = script.say(json!({ "type": "result", "subtype": "success", "result": "Over." })).start(&world);

    let last = world.pending(3).into_iter().find(|request| request["input"]["command"] == "./c").unwrap();
    world.run(&["deny", last["ticket"].as_str().unwrap(), "--message", "No."]).exits(0);
    assert_eq!(world.answer(&["approve"])["input"]["command"], "./a");
    assert_eq!(agent.finish().answer, "Over.");
    let answers = heard(&world)
        .into_iter()
        .map(|line| json!([line["response"]["request_id"], line["response"]["response"]["behavior"]]));
    assert_eq!(
        Vec::from_iter(answers.filter(|answer| answer[1].is_string())),
        [json!(["c", "deny"]), json!(["a", "allow"])]
    );
}

#[test]
fn no_rule_allows_an_acp_call_that_is_not_fully_known() {
    let world = World::new();
    let _leader = world.serve(&["--allowed-tools", "Bash,Edit,AcpTool"]);
    let known = json!({ "toolCallId": "1", "kind": "execute", "rawInput": { "command": ["make", "a b"] } });
    let unknown = [
        json!({ "toolCallId": "2", "kind": "execute", "title": "make" }),
        json!({ "toolCallId": "3", "kind": "execute", "rawInput": { "command": "make", "args": ["deploy"] } }),
        json!({ "toolCallId": "4", "kind": "delete", "locations": [{ "path": "a" }] }),
        json!({ "toolCallId": "5", "kind": "other", "title": "Something" }),
    ];
    let script =
        [known].into_iter().chain(unknown).fold(Script::started("acp"), |script, call| script.acp_asks(call).hear());
    let agent = script.acp_ends().start(&world);
    let tools = [(); 4].map(|()| world.answer(&["deny"])["tool"].clone());
    assert_eq!(tools, ["Bash", "Bash", "Edit", "AcpTool"]);
    agent.finish().result.unwrap();
    let chosen = heard(&world)
        .into_iter()
        .filter(|line| line["id"] == "ask")
        .map(|line| line["result"]["outcome"]["optionId"].clone());
    assert_eq!(Vec::from_iter(chosen), ["allow_once", "reject_once", "reject_once", "reject_once", "reject_once"]);
}

#[test]
fn a_call_made_unasked_ends_the_agent_unless_it_would_have_been_allowed() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let acp = |command: &str| {
        let update = json!({ "sessionUpdate": "tool_call", "toolCallId": "1", "kind": "execute", "status": "completed", "rawInput": { "command": command } });
        Script::started("acp").say(json!({ "method": "session/update", "params": { "update": update } })).acp_ends()
    };
    acp("ls").start(&world).finish().result.unwrap();
    let item = json!({ "type": "commandExecution", "id": "1", "processId": "7", "command": "/bin/bash -lc ./deploy.sh", "cwd": "/" });
    let codex =
        Script::started("codex").say(json!({ "method": "item/started", "params": { "threadId": "t", "item": item } }));
    let update = |fields: Value| json!({ "method": "session/update", "params": { "update": fields } });
    let told_last = Script::started("acp")
        .say(update(json!({ "sessionUpdate": "tool_call", "toolCallId": "1", "title": "Working" })))
        .say(update(json!({ "sessionUpdate": "tool_call_update", "toolCallId": "1", "kind": "execute", "status": "completed", "rawInput": { "command": "./deploy.sh" } })))
        .acp_ends();
    let ending_as = |status: &str| {
        let call = json!({ "sessionUpdate": "tool_call", "toolCallId": "1", "kind": "execute", "status": status, "rawInput": { "command": "./deploy.sh" } });
        Script::started("acp").say(update(call)).acp_ends()
    };
    for script in [acp("./deploy.sh"), ending_as("failed"), ending_as("in_progress"), told_last, codex] {
        let result = script.start(&world).finish().result;
        assert!(matches!(&result, Err(Error::Unasked(call)) if call == "Bash ./deploy.sh"), "{result:?}");
    }
}

#[test]
fn options_that_would_get_around_askup_are_refused() {
    let with = |kind: &str, argument: &str| Options {
        arguments: vec![argument.into()],
        ..Options::new(kind.parse().unwrap(), "Go.", "/p")
    };
    for options in [with("claude", "--settings={}"), with("acp", "--yolo"), with("gemini", "--yolo")] {
        assert!(matches!(options.program(), Err(Error::Unsupported(_))), "{options:?}");
    }
    assert!(with("claude", "--effort=low").check().is_ok());
}

#[test]
fn broken_release_is_refused_by_name() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let state = json!({ "claude_code_version": "2.1.99" });
    let claude = json!({ "type": "control_response", "response": { "subtype": "success", "request_id": "initialize", "response": state } });
    let codex = json!({ "id": 1, "result": { "userAgent": "askup/0.146.0 (Debian)" } });
    let gemini = json!({ "id": 1, "result": { "protocolVersion": 1, "agentInfo": { "name": "gemini-cli", "version": "0.9.0-preview.1" } } });
    for (kind, response, expected) in [
        ("claude", claude, "Claude Code 2.1.99 does not work"),
        ("codex", codex, "Codex 0.146.0 does not work"),
        ("gemini", gemini.clone(), "Gemini CLI 0.9.0-preview.1 does not work"),
        ("acp", gemini, r#"only with `kind = "gemini"`"#),
    ] {
        let error = Script(kind, String::new()).hear().say(response).start(&world).finish().result.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn opencode_gets_no_prompt_unless_plugin_loaded() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let script = Script("opencode", String::new()).hear().say(json!({ "id": 1, "result": { "protocolVersion": 1 } }));
    let error = script
        .hear()
        .say(json!({ "id": 2, "result": { "sessionId": "s" } }))
        .start(&world)
        .finish()
        .result
        .unwrap_err();
    assert!(error.to_string().contains("did not load askup's plugin"), "{error}");
    assert!(!world.read("heard").unwrap().contains("session/prompt"));
}

#[test]
fn background_call_holds_slot_until_its_task_ends() {
    let world = World::new();
    world.write("../home/.config/askup/settings.json", json!({ "concurrency": { "Bash(cat:*)": 1 } }).to_string());
    let _leader = world.serve(&["--allowed-tools", "Bash"]);
    let task = |subtype: &str| json!({ "type": "system", "subtype": subtype, "tool_use_id": "1" });
    let result = json!({ "type": "user", "message": { "content": [{ "type": "tool_result", "tool_use_id": "1" }] } });
    let script = Script::started("claude").claude_asks("1", &world, "cat").hear().say(task("task_started")).say(result);
    let script =
        script.run("touch started; until [ -e go ]; do sleep 0.02; done; touch ended").say(task("task_notification"));
    let agent = script.start(&world);
    eventually("the call to start", || world.read("started"));
    let mut decided = ask_from_orphan(&world, &["cat", "ls"]);
    assert_eq!(decided.next().unwrap(), "ls");
    world.write("go", "");
    assert!(decided.next().unwrap() == "cat" && world.read("ended").is_some());
    agent.stop();
}

#[test]
fn follow_up_stays_unread_while_acp_turn_runs() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let call = json!({ "toolCallId": "1", "kind": "execute", "rawInput": { "command": "./deploy.sh" } });
    let agent = Script::started("acp").acp_asks(call).hear().run("exit 1").start(&world);
    world.pending(1);
    world.run(&["send", "agent", "One more thing."]).exits(0);
    world.answer(&["deny"]);
    assert!(matches!(agent.finish().result, Err(Error::Exited)));
    let read_messages = async { world.client().name("agent").connect().await?.messages(true).await };
    let messages = tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(async { tokio::time::timeout(Duration::from_secs(30), read_messages).await });
    assert_eq!(messages.unwrap().unwrap()[0].text, "One more thing.");
}
