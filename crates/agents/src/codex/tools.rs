//! Codex's commands, patches and MCP calls, in askup's tool names.

use std::path::Path;

use askup_client::{Call, ToolCheck};
use serde_json::{Value, json};

use crate::Error;
use crate::json::{Json, create_input, decode_raw};

/// Where a shell is the system's, and not a program of the model's own making.
const SHELL_DIRS: &[&str] = &["/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin", "/run/current-system/sw/bin"];

/// The call in a request to run a command, or in the item that reports one.
pub fn command(request: &Value, dir: &Path) -> Result<Call, Error> {
    let network = &request["networkApprovalContext"];
    if let Some(host) = network["host"].as_str() {
        return Ok(Call::new("WebFetch", json!({ "url": format!("https://{host}/") }).into(), dir));
    }
    let call = Call::shell(&script(request.text("command")?), request.path("cwd")?);
    let doubt = match (request["kind"].as_str(), request["environmentId"].as_str()) {
        (None | Some("command"), None | Some("local")) => return Ok(call),
        (None | Some("command"), Some(environment)) => format!("Codex would run this in the environment {environment}"),
        (Some(kind), _) => format!("Codex marks this as {kind}, not as a plain command"),
    };
    Ok(call.with_check(ToolCheck::Ask(doubt)))
}

/// What the model wrote, without the `/bin/bash -lc` that Codex puts around it.
fn script(command: &str) -> String {
    let is_system_shell = |shell: &Path| {
        ["bash", "zsh", "sh"].iter().any(|name| SHELL_DIRS.iter().any(|dir| Path::new(dir).join(name) == shell))
    };
    match shlex::split(command).as_deref() {
        Some([shell, flags, script]) if is_system_shell(shell.as_ref()) && matches!(&**flags, "-c" | "-lc") => {
            script.clone()
        }
        _ => command.into(),
    }
}

/// The calls of a `fileChange` item: one for each path that it writes. Each `diff` is raw text.
pub fn file_changes(item: &Value, dir: &Path) -> Result<Vec<Call>, Error> {
    let mut calls = Vec::new();
    for change in item.items("changes") {
        let (path, kind) = (change.path("path")?, &change["kind"]);
        if kind["type"] == "add" && change.text("diff")?.starts_with('"') {
            calls.push(Call::new(
                "Write",
                create_input(&json!({ "file_path": path }), &[("content", &change["diff"])]),
                dir,
            ));
            continue;
        }
        let Value::String(diff) = decode_raw(&change["diff"]) else {
            return Err(Error::Protocol("a patch has a change with no diff".into()));
        };
        let (old, new, to) = match kind.text("type")? {
            "delete" => (Some(diff), None, None),
            "update" => {
                let (old, new) = sides(diff.lines());
                (Some(old), Some(new), kind["move_path"].as_str())
            }
            other => return Err(Error::Protocol(format!("a patch has a change of the kind {other:?}"))),
        };
        push_change(&mut calls, &path.to_string_lossy(), old, new, to, dir);
    }
    Ok(calls)
}

/// The calls of a patch in the `apply_patch` tool's own format, which is how hooks get it.
pub fn patch(text: &str, dir: &Path) -> Vec<Call> {
    // Codex trims a header's line. Taking too many lines for headers only judges more paths.
    let header = |line: &str| {
        let (action, path) = line.trim().strip_prefix("*** ")?.split_once(" File:")?;
        Some((action.to_owned(), path.trim().to_owned()))
    };
    let (lines, mut calls) = (Vec::from_iter(text.lines()), Vec::new());
    for section in lines.chunk_by(|_, next| header(next).is_none()) {
        let Some((action, path)) = section.first().and_then(|line| header(line)) else { continue };
        let to = section.iter().find_map(|line| line.trim().strip_prefix("*** Move to:").map(str::trim));
        let (old, new) = sides(section.iter().skip(1).copied());
        push_change(&mut calls, &path, (action != "Add").then_some(old), (action != "Delete").then_some(new), to, dir);
    }
    calls
}

/// Codex applies `apply_patch <<EOF`, alone or after `cd DIRECTORY &&`, itself. So its paths are judged too.
pub fn convert_shell_command(command: &str, cwd: &Path) -> Vec<Call> {
    let mut calls = vec![Call::shell(command, cwd)];
    let words = command.split_once("<<").and_then(|(start, _)| shlex::split(&start.replace("&&", " && ")));
    let directory = match &Vec::from_iter(words.iter().flatten().map(String::as_str))[..] {
        ["apply_patch" | "applypatch"] => cwd.into(),
        ["cd", directory, "&&", "apply_patch" | "applypatch"] => cwd.join(directory),
        _ => return calls,
    };
    calls.extend(patch(command, &directory));
    calls
}

fn push_change(
    calls: &mut Vec<Call>,
    path: &str,
    old: Option<String>,
    new: Option<String>,
    to: Option<&str>,
    dir: &Path,
) {
    // Unlike `json!`, this moves the texts.
    let (tool, fields) = match (old, new) {
        (None, new) => ("Write", vec![("content", Value::from(new))]),
        (old, None) => ("Edit", vec![("old_string", old.into()), ("new_string", "".into()), ("delete", true.into())]),
        (old, new) => ("Edit", vec![("old_string", old.into()), ("new_string", new.into())]),
    };
    let mut input = Value::from_iter(fields);
    if let Some(to) = to {
        let mut arrival = input.clone();
        (arrival["file_path"], arrival["moved_from"], input["move_to"]) = (to.into(), path.into(), to.into());
        calls.push(Call::new(tool, arrival.into(), dir));
    }
    input["file_path"] = path.into();
    calls.push(Call::new(tool, input.into(), dir));
}

/// The text before and after, from the lines of a diff.
fn sides<'a>(diff: impl Iterator<Item = &'a str>) -> (String, String) {
    let (mut old, mut new) = (String::new(), String::new());
    for (mark, text) in diff.filter_map(|line| line.split_at_checked(1)) {
        for (side, own_mark) in [(&mut old, "-"), (&mut new, "+")] {
            if mark == own_mark || mark == " " {
                side.extend([text, "\n"]);
            } else if mark == "@" && !side.is_empty() {
                side.push_str("…\n");
            }
        }
    }
    (old, new)
}

pub fn mcp(server: &str, tool: &str, arguments: &Value, dir: &Path) -> Call {
    let input = if arguments.is_object() { arguments.clone() } else { json!({}) };
    Call::new(format!("mcp__{server}__{tool}"), input.into(), dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_systems_shell_is_unwrapped() {
        assert_eq!(script(r#"/bin/bash -lc "touch 'a b' && echo "'$HOME!'"#), "touch 'a b' && echo $HOME!");
        for kept in ["/work/bash -c ls", "bash -c ls", "/bin/bash -c ls extra", "/bin/bash -ic ls", "/bin/bash -c 'ls"]
        {
            assert_eq!(script(kept), kept);
        }
    }

    #[test]
    fn a_patch_names_every_path_that_it_writes() {
        let text = "*** Begin Patch\n*** Add File: a\n+x\n  *** Update File: b\r\n*** Move to: c\n@@\n k\n-1\n+2\n\
                    *** Delete File: d\n*** End Patch\n";
        let calls = patch(text, Path::new("/p"));
        let seen =
            Vec::from_iter(calls.iter().map(|call| format!("{} {}", call.tool, call.input.text("file_path").unwrap())));
        assert_eq!(seen, ["Write a", "Edit c", "Edit b", "Edit d"]);
        assert_eq!(calls[0].input.text("content").unwrap(), "x\n");
        assert_eq!(["old_string", "new_string"].map(|key| calls[2].input.text(key).unwrap()), ["k\n1\n", "k\n2\n"]);
    }
}
