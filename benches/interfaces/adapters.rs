//! Each vendor's adapter, with this program standing in for the vendor's.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use askup_agents::{Options, drive};
use serde_json::{Value, json};

use crate::common::{DEADLINE, block_on, time};
use crate::{Case, Interface};

struct Vendor(BufReader<UnixStream>);

impl Vendor {
    /// Says these lines, and waits for a line with `word` in it.
    fn exchange(&mut self, lines: &str, word: &str) {
        self.0.get_mut().write_all(lines.as_bytes()).unwrap();
        assert!(self.0.by_ref().lines().any(|line| line.unwrap().contains(word)), "the adapter never said {word}");
    }
}

fn lines(messages: &[Value]) -> String {
    messages.iter().map(|message| format!("{message}\n")).collect()
}

pub fn start<'a>(case: &'a Case, kind: &str) -> Interface<'a> {
    let ((ours, theirs), client) = (UnixStream::pair().unwrap(), case.world.client());
    let environment = vec![("HOME".into(), case.world.root().display().to_string())];
    let options = Options {
        command: vec!["stand-in".into()],
        environment,
        ..Options::new(kind.parse().unwrap(), "Go.", case.world.project())
    };
    ours.set_read_timeout(Some(DEADLINE)).unwrap();
    theirs.set_nonblocking(true).unwrap();
    std::thread::spawn(move || {
        block_on(async {
            let (output, input) = tokio::net::UnixStream::from_std(theirs).unwrap().into_split();
            drive(&options, input, output, &client.connect().await.unwrap(), &|_| {}, std::future::pending()).await
        })
    });
    let mut vendor = Vendor(BufReader::new(ours));
    vendor.exchange("", "initialize");
    for (reply, word) in handshake(kind) {
        vendor.exchange(&lines(&[reply]), word);
    }
    let steps = request(case, kind);
    Box::new(move || time(|| steps.iter().for_each(|(lines, word)| vendor.exchange(lines, word))))
}

fn handshake(kind: &str) -> Vec<(Value, &'static str)> {
    let result = |id: u32, result| json!({ "id": id, "result": result });
    match kind {
        "claude" => {
            let response = json!({ "subtype": "success", "request_id": "initialize" });
            vec![(json!({ "type": "control_response", "response": response }), "Go.")]
        }
        "codex" => vec![
            (result(1, json!({ "codexHome": "/nonexistent" })), r#""id":2"#),
            (result(2, json!({})), r#""id":3"#),
            (
                result(
                    3,
                    json!({ "thread": { "id": "t" }, "approvalPolicy": "untrusted", "approvalsReviewer": "user" }),
                ),
                "Go.",
            ),
        ],
        _ => {
            vec![
                (result(1, json!({ "protocolVersion": 1 })), "session/new"),
                (result(2, json!({ "sessionId": "s" })), "Go."),
            ]
        }
    }
}

/// What the vendor says for one call, and the word that it waits for after each part.
fn request(case: &Case, kind: &str) -> Vec<(String, &'static str)> {
    let (input, cwd, is_shell) = (case.input(), &case.call.cwd, case.call.tool == "Bash");
    let rpc = |method: &str, params| json!({ "id": "ask", "method": method, "params": params });
    match kind {
        "claude" => {
            let control =
                |request| lines(&[json!({ "type": "control_request", "request_id": "ask", "request": request })]);
            let place =
                json!({ "subtype": "hook_callback", "input": { "tool_use_id": "1", "cwd": cwd, "tool_input": input } });
            let call =
                json!({ "subtype": "can_use_tool", "tool_use_id": "1", "tool_name": case.call.tool, "input": input });
            vec![(control(place), "PreToolUse"), (control(call), "allow")]
        }
        "codex" if is_shell => {
            let params = json!({ "threadId": "t", "itemId": "1", "command": input["command"], "cwd": cwd });
            vec![(lines(&[rpc("item/commandExecution/requestApproval", params)]), "accept")]
        }
        "codex" => {
            let change = json!({ "path": input["file_path"], "diff": input["content"], "kind": { "type": "add" } });
            let item = json!({ "type": "fileChange", "id": "1", "changes": [change] });
            let started = json!({ "method": "item/started", "params": { "threadId": "t", "item": item } });
            let ask = rpc("item/fileChange/requestApproval", json!({ "threadId": "t", "itemId": "1" }));
            let last = json!({ "threadId": "t", "item": { "type": "fileChange", "id": "1" } });
            vec![(lines(&[json!({ "method": "item/completed", "params": last }), started, ask]), "accept")]
        }
        _ => {
            let diff = json!({ "type": "diff", "path": input["file_path"], "newText": input["content"] });
            let call = match is_shell {
                true => json!({ "toolCallId": "1", "kind": "execute", "rawInput": input }),
                false => json!({ "toolCallId": "1", "kind": "edit", "content": [diff] }),
            };
            let options = json!([{ "kind": "allow_once", "optionId": "yes" }]);
            vec![(lines(&[rpc("session/request_permission", json!({ "toolCall": call, "options": options }))]), "yes")]
        }
    }
}
