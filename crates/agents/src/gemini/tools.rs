//! Gemini CLI's requests have no input, so each call is recovered from the fields meant for display.

use std::path::{Component, Path, PathBuf};

use askup_client::{Call, ToolCheck};
use serde_json::{Value, json};

use crate::acp::tools;
use crate::json::Json;

/// The calls of a request, or `None` if they cannot be told with certainty.
pub fn recover_calls(tool_call: &Value, directory: &Path) -> Option<Vec<Call>> {
    let title = tool_call["title"].as_str()?;
    let explanation = tool_call.items("content").iter().find_map(|content| content["content"]["text"].as_str());
    let single_call = |tool: &str, input: Value| Some(vec![Call::new(tool, input.into(), directory)]);
    let mcp = &tool_call["_meta"]["gemini-cli"]["mcp"];
    if let Some((server, tool)) = mcp["server_name"].as_str().zip(mcp["tool_name"].as_str()) {
        // Rules go by the name alone, which is certain.
        return single_call(&format!("mcp__{server}__{tool}"), json!({ "summary": title, "details": explanation }));
    }
    // Gemini CLI puts the tool's name before whatever id the model gave.
    match tool_call["toolCallId"].as_str()?.split_once("__")?.0 {
        "run_shell_command" => Some(convert_shell_command(title, &parse_shell_directory(explanation?, directory)?)),
        "write_file" | "replace" => tools::edits(tool_call, directory),
        "read_file" => tools::reads(tool_call, directory),
        "list_directory" => single_call(
            "Glob",
            json!({ "pattern": "*", "path": resolve_path(directory, reject_truncated_path(title)?) }),
        ),
        "glob" => {
            let (pattern, path) = match Vec::from_iter(title.strip_prefix('\'')?.split("' within "))[..] {
                [pattern] => (pattern.strip_suffix('\'')?, "."),
                [pattern, path] if !path.ends_with('\'') => (pattern, reject_truncated_path(path)?),
                _ => return None,
            };
            single_call("Glob", json!({ "pattern": pattern, "path": resolve_path(directory, path) }))
        }
        "web_fetch" => {
            let prompt = || title.strip_prefix("Processing URLs and instructions from prompt: \"")?.strip_suffix('"');
            let text = title
                .strip_prefix("Fetching content from: ")
                .or_else(|| prompt().filter(|text| !text.ends_with("...")));
            convert_fetch_prompt(text?, directory)
        }
        // Only a request names the server, so this call ran unasked.
        tool if tool.starts_with("mcp_") => Some(vec![tools::unrecovered(tool_call, directory)]),
        "activate_skill" => single_call("Skill", json!({ "skill": title.strip_prefix('"')?.split_once('"')?.0 })),
        "google_web_search" => single_call(
            "WebSearch",
            json!({ "query": title.strip_prefix("Searching the web for: \"")?.strip_suffix('"')? }),
        ),
        tool => single_call(find_notes_tool(tool)?, json!({ "summary": title })),
    }
}

/// askup's name for a tool that only keeps the agent's notes or reads its own output.
pub fn find_notes_tool(tool: &str) -> Option<&'static str> {
    match tool {
        "read_background_output" | "list_background_processes" => Some("TaskOutput"),
        "write_todos" | "update_topic" | "complete_task" => Some("TodoWrite"),
        _ => tool.starts_with("tracker_").then_some("TodoWrite"),
    }
}

/// Gemini CLI fetches every word of a prompt that looks like a URL.
pub fn convert_fetch_prompt(prompt: &str, directory: &Path) -> Option<Vec<Call>> {
    let words = prompt.split(is_space);
    let call = |url| Call::new("WebFetch", json!({ "url": url, "prompt": prompt }).into(), directory);
    Some(Vec::from_iter(words.filter(|word| word.contains("://")).map(call))).filter(|calls| !calls.is_empty())
}

/// White space, as JavaScript has it.
pub fn is_space(character: char) -> bool {
    character.is_whitespace() && character != '\u{85}' || character == '\u{feff}'
}

/// Gemini CLI takes a leading `bash -c` off a command as text, so `bash -c git push` runs `git push`, where bash would run
/// `git`. Unless both readings agree, a person must allow the command, and the rules see both.
pub fn convert_shell_command(command: &str, cwd: &Path) -> Vec<Call> {
    let command = command.trim_matches(is_space);
    let (mut script, mut is_unambiguous) = (command, true);
    while let Some((program, rest)) = script.split_once(is_space) {
        let name = program.rsplit(['/', '\\']).next().unwrap_or(program).trim_matches(['\'', '"']).to_lowercase();
        let (flag, rest) = rest.trim_start_matches(is_space).split_once(is_space).unwrap_or_default();
        let rest = rest.trim_matches(is_space);
        match name.trim_end_matches(".exe") {
            "sh" | "bash" | "zsh" if flag.eq_ignore_ascii_case("-c") => {}
            "cmd" | "powershell" | "pwsh" => {}
            _ => break,
        }
        let quoted = |quote: char, special: &[char]| {
            rest.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(special))
        };
        let inner = quoted('\'', &['\'']).or_else(|| quoted('"', &['"', '$', '`', '\\']));
        script = inner.unwrap_or(rest).trim_matches(is_space);
        is_unambiguous &=
            inner == Some(script) && flag == "-c" && ["sh", "bash", "/bin/sh", "/bin/bash"].contains(&program);
    }
    let call = Call::shell(command, cwd);
    if is_unambiguous {
        return vec![call];
    }
    let check = ToolCheck::Ask("Gemini CLI may run this without the shell at its start".into());
    let stripped = Some(script).filter(|script| !script.is_empty() && !script.starts_with(['\'', '"']));
    [call.with_check(check)].into_iter().chain(stripped.map(|script| Call::shell(script, cwd))).collect()
}

/// Reads `[in DIR] (DESCRIPTION) [background]`. The model chooses both, so only one reading may name a directory.
fn parse_shell_directory(explanation: &str, directory: &Path) -> Option<PathBuf> {
    if explanation.starts_with("[current working directory ") {
        return Some(directory.into());
    }
    let text = explanation.strip_prefix("[in ")?;
    let candidates = text.match_indices(']').map(|(end, _)| resolve_path(directory, &text[..end]));
    match &Vec::from_iter(candidates.filter(|path| path.is_dir()).take(2))[..] {
        [only] => Some(only.clone()),
        _ => None,
    }
}

/// A long path is shown with its middle left out.
fn reject_truncated_path(path: &str) -> Option<&str> {
    (!path.contains("...")).then_some(path)
}

/// Joins as Node does, which takes `..` out of the text before it looks at any link.
pub fn resolve_path(directory: &Path, path: &str) -> PathBuf {
    directory.join(path).components().fold(PathBuf::new(), |mut resolved, component| {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
        }
        resolved
    })
}

pub fn create_grep_input(pattern: &str, path: &Path, glob: Option<&str>) -> Value {
    let mut input = json!({ "pattern": pattern, "path": path, "output_mode": "content" });
    if let Some(glob) = glob {
        input["glob"] = glob.into();
    }
    input
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_with_two_readings_is_not_guessed() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = scratch.path();
        for name in ["a", "b"] {
            std::fs::create_dir(directory.join(name)).unwrap();
        }
        assert_eq!(parse_shell_directory("[current working directory /x] (y)", directory).unwrap(), directory);
        assert_eq!(
            parse_shell_directory("[in a] (lists [all] files) [background]", directory).unwrap(),
            directory.join("a")
        );
        assert_eq!(parse_shell_directory("[in a] (x/../b]", directory), None);
        assert_eq!(parse_shell_directory("in a", directory), None);
    }

    #[test]
    fn a_shell_that_gemini_would_take_off_is_judged_both_ways() {
        let judged = |command| {
            let show = |call: Call| call.input.text("command").unwrap() + if call.check.is_some() { "?" } else { "" };
            Vec::from_iter(convert_shell_command(command, "/p".as_ref()).into_iter().map(show))
        };
        for plain in ["git push", "bash run.sh now", "bash -c 'git push'", "sh -c \"bash -c 'ls'\""] {
            assert_eq!(judged(plain), [plain]);
        }
        assert_eq!(judged("\u{a0}git push"), ["git push"]);
        for wrapped in ["bash -c git push", "BASH -C 'git push'", "sh -c 'sh -c git push'", "cmd /c git push"] {
            assert_eq!(judged(wrapped), [format!("{wrapped}?"), "git push".into()]);
        }
    }

    #[test]
    fn what_was_cut_short_is_not_recovered() {
        let recover = |tool: &str, title: &str| {
            recover_calls(&json!({ "toolCallId": format!("{tool}__1"), "title": title }), "/p".as_ref())
        };
        let fetch =
            |prompt: &str| recover("web_fetch", &format!("Processing URLs and instructions from prompt: \"{prompt}\""));
        assert_eq!(fetch("compare https://a.test and https://b.test").unwrap().len(), 2);
        assert_eq!(fetch("compare https://a.test and ..."), None);
        assert_eq!(recover("list_directory", "src/.../deep"), None);
        assert_eq!(recover("glob", "'*' within a' within b"), None);
        assert_eq!(recover("glob", "'*.rs' within src").unwrap()[0].input.text("path").unwrap(), "/p/src");
        assert_eq!(recover("a_new_tool", "ls"), None);
    }
}
