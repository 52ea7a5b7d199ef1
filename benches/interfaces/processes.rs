//! The interfaces that are commands.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use crate::common::{process::time_process, time};
use crate::{Case, Interface};

/// A whole process for each call.
fn each_time<'a>(case: &'a Case, arguments: Vec<String>, input: String) -> Interface<'a> {
    Box::new(move || time_process(case.world.command(&[]).args(&arguments), input.as_bytes()).0)
}

/// One process for all calls, which answers each line with one that holds `word`. It ends with its input.
fn line_by_line<'a>(
    case: &'a Case,
    arguments: &[&str],
    word: &'a str,
    line: impl Fn(u64) -> String + 'a,
) -> Interface<'a> {
    #[expect(clippy::zombie_processes, reason = "there are only a few in the whole run")]
    let child = case.world.command(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output, mut id) = (child.stdin.unwrap(), BufReader::new(child.stdout.unwrap()), 0);
    Box::new(move || {
        id += 1;
        let (line, mut reply) = (line(id) + "\n", String::new());
        let time = time(|| input.write_all(line.as_bytes()).and_then(|()| output.read_line(&mut reply)).unwrap());
        assert!(reply.contains(word), "{reply}");
        time
    })
}

pub fn worker(case: &Case) -> Interface<'_> {
    let line = |id| format!(r#"{{"id":{id},"tool":"{}","input":{}}}"#, case.call.tool, case.call.input);
    line_by_line(case, &["worker"], "allow", line)
}

/// The case's input goes to a tool of a server that does nothing. The time includes that server's reply.
pub fn mcp_proxy(case: &Case) -> Interface<'_> {
    let (name, server) = (if case.is_forwarded { "unknown" } else { "known" }, std::env::current_exe().unwrap());
    let line = |id| {
        let params = format!(r#"{{"name":"work","arguments":{}}}"#, case.call.input);
        format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#)
    };
    line_by_line(case, &["mcp", "proxy", "--name", name, "--", server.to_str().unwrap(), MCP_SERVER], "served", line)
}

/// The flag with which this program is that server.
pub const MCP_SERVER: &str = "--mcp-server";

pub fn serve_mcp() {
    for (id, _) in (1..).zip(std::io::stdin().lines()) {
        println!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":[{{"type":"text","text":"served"}}]}}}}"#);
    }
}

pub fn ask(case: &Case) -> Interface<'_> {
    each_time(case, vec!["ask".into(), case.call.tool.clone(), "-".into()], case.call.input.to_string())
}

/// The time includes the command's own.
pub fn exec(case: &Case) -> Option<Interface<'_>> {
    let command = case.call.input.text("command").filter(|command| !command.contains('\n'))?;
    let words = ["exec", "--"].into_iter().chain(command.split(' '));
    Some(each_time(case, words.map(String::from).collect(), String::new()))
}

pub fn check(case: &Case) -> Option<Interface<'_>> {
    let input = case.call.input.to_string();
    let fits_in_an_argument = input.len() < 128 << 10;
    (fits_in_an_argument && !case.is_forwarded)
        .then(|| each_time(case, vec!["check".into(), case.call.tool.clone(), input], String::new()))
}

pub fn hook<'a>(case: &'a Case, vendor: &str) -> Option<Interface<'a>> {
    let event = match (vendor, case.is_forwarded) {
        ("gemini", true) => return None,
        ("gemini", false) => "BeforeTool",
        (_, true) => "PermissionRequest",
        (_, false) => "PreToolUse",
    };
    let (tool, input) = match (vendor, &*case.call.tool, case.input()) {
        ("gemini", "Bash", input) => ("run_shell_command", input),
        ("gemini", _, input) => ("write_file", input),
        ("codex", "Write", input) => {
            let lines: String = input["content"].as_str()?.lines().map(|line| format!("+{line}\n")).collect();
            (
                "apply_patch",
                json!({ "command": format!("*** Begin Patch\n*** Add File: big.rs\n{lines}*** End Patch") }),
            )
        }
        (_, tool, input) => (tool, input),
    };
    let cwd = &case.call.cwd;
    let firing =
        json!({ "session_id": "s", "cwd": cwd, "hook_event_name": event, "tool_name": tool, "tool_input": input });
    Some(each_time(case, vec!["hook".into(), vendor.into()], firing.to_string()))
}
