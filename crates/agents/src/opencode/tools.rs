//! OpenCode's tool calls in askup's tool names.

use std::path::Path;

use askup_client::{Call, ToolCheck};
use serde_json::{Value, json};

use crate::gemini::tools::{create_grep_input, is_space, resolve_path};
use crate::json::{self, Json};
use crate::{Error, codex};

/// Converts the parameters of the plugin's `call` notification, in which the input's `content` is raw. `servers` are the names of the MCP servers.
pub fn convert_call(params: &Value, servers: &[String]) -> Result<Vec<Call>, Error> {
    let (tool, input, directory) = (params.text("tool")?, &params["input"], params.path("directory")?);
    let decoded;
    let input = if tool == "write" || input["content"].is_null() {
        input
    } else {
        let fields = input.as_object().into_iter().flatten();
        let decode = |(key, value): (&String, &Value)| {
            (key.clone(), if key == "content" { json::decode_raw(value) } else { value.clone() })
        };
        decoded = Value::from_iter(fields.map(decode));
        &decoded
    };
    let create_call = |tool: &str, input: Value| Call::new(tool, input.into(), &directory);
    let resolve_field = |key: &str| resolve_path(&directory, input[key].as_str().unwrap_or("."));
    // OpenCode opens an absolute path as it is, and normalizes only a relative one.
    let file_path = match input["filePath"].as_str().map(Path::new) {
        Some(path) if path.is_absolute() => path.into(),
        _ => resolve_field("filePath"),
    };
    let call = match tool {
        "bash" => Call::shell(input.text("command")?, resolve_field("workdir")),
        "read" | "lsp" => create_call("Read", json!({ "file_path": file_path })),
        "write" => {
            let input = json::create_input(&json!({ "file_path": file_path }), &[("content", &input["content"])]);
            Call::new("Write", input, &directory)
        }
        "edit" => {
            let mut edit =
                json!({ "file_path": file_path, "old_string": input["oldString"], "new_string": input["newString"] });
            if input["replaceAll"] == true {
                edit["replace_all"] = true.into();
            }
            create_call("Edit", edit)
        }
        "apply_patch" => return Ok(convert_patch(input.text("patchText")?, &directory)),
        "glob" => create_call("Glob", json!({ "pattern": input["pattern"], "path": resolve_field("path") })),
        "grep" => {
            let (pattern, glob) = (input.text("pattern")?, input["include"].as_str());
            create_call("Grep", create_grep_input(pattern, &resolve_field("path"), glob))
        }
        "webfetch" => create_call("WebFetch", json!({ "url": input["url"] })),
        "websearch" => create_call("WebSearch", json!({ "query": input["query"] })),
        "skill" => create_call("Skill", json!({ "skill": input["name"] })),
        // `invalid` only tells the model that a call was malformed.
        "todowrite" | "invalid" => create_call("TodoWrite", input.clone()),
        "task" => {
            let root = params.path("worktree")?;
            let paths = find_mentions(input.text("prompt")?).map(|mention| match mention.strip_prefix("~/") {
                Some(path) => resolve_path(&std::env::home_dir().unwrap_or_default(), path.trim_start_matches('/')),
                None => resolve_path(&root, mention),
            });
            let reads =
                paths.filter(|path| path.exists()).map(|path| create_call("Read", json!({ "file_path": path })));
            return Ok(reads.chain([create_call("Agent", input.clone())]).collect());
        }
        _ => {
            // OpenCode joins the two names with an underscore, so more than one server can match.
            let qualify =
                |server: &String| Some(format!("mcp__{server}__{}", tool.strip_prefix(server)?.strip_prefix('_')?));
            let names = Vec::from_iter(servers.iter().filter_map(qualify));
            if !names.is_empty() {
                return Ok(names.iter().map(|name| create_call(name, input.clone())).collect());
            }
            // A custom tool must not pass for one of askup's, which all start with a capital or with `mcp__`.
            let is_ambiguous = tool.starts_with(char::is_uppercase) || tool.starts_with("mcp__");
            create_call(&if is_ambiguous { format!("opencode_{tool}") } else { tool.into() }, input.clone())
        }
    };
    Ok(vec![call])
}

/// Returns the name that OpenCode gives an MCP server in the names of its tools.
pub fn sanitize_server_name(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_")
}

fn convert_patch(text: &str, directory: &Path) -> Vec<Call> {
    let calls = codex::tools::patch(text, directory);
    // JavaScript and Rust disagree on whether these are white space, which is trimmed from a path.
    if !text.lines().any(|line| line.contains("***") && line.contains(['\u{feff}', '\u{85}'])) {
        return calls;
    }
    let check = ToolCheck::Refuse("a path in this patch has an invisible character".into());
    calls.into_iter().map(|call| call.with_check(check.clone())).collect()
}

/// Finds each `@path` in a sub-agent's prompt. OpenCode attaches those files with no call.
fn find_mentions(prompt: &str) -> impl Iterator<Item = &str> {
    prompt.match_indices('@').filter_map(|(index, _)| {
        let word =
            prompt[index + 1..].split(|character| is_space(character) || matches!(character, '`' | ',')).next()?;
        // A path ends before a dot that no name follows. Only its first character is exempt.
        let is_end = |(index, _): &(usize, &str)| *index > 0 && !word[index + 1..].starts_with(|next| next != '.');
        let path = &word[..word.match_indices('.').find(is_end).map_or(word.len(), |(index, _)| index)];
        (!path.is_empty()).then_some(path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(tool: &str, input: Value) -> Vec<String> {
        let params = json!({ "tool": tool, "input": input, "directory": "/p", "worktree": "/p" });
        let calls = convert_call(&params, &["db".into(), "db_admin".into()]).unwrap();
        calls.iter().map(|call| format!("{} {}", call.tool, call.input.text("file_path").unwrap_or_default())).collect()
    }

    #[test]
    fn mentions_end_where_opencode_ends_them() {
        let mentions = Vec::from_iter(find_mentions("See @.env, @../a.txt. and @src/b.rs`x` @a..b @"));
        assert_eq!(mentions, [".env", "../a.txt", "src/b.rs", "a"]);
    }

    #[test]
    fn ambiguous_mcp_name_is_judged_for_each_server() {
        assert_eq!(convert("db_admin_drop", json!({})), ["mcp__db__admin_drop ", "mcp__db_admin__drop "]);
        assert_eq!(convert("TodoWrite", json!({})), ["opencode_TodoWrite "]);
    }

    #[test]
    fn patch_header_needs_no_space_after_colon() {
        let patch = "*** Begin Patch\n*** Add File: a\n+x\n*** Update File:b\n*** Move to:c\n@@\n-1\n+2\n*** End Patch";
        assert_eq!(convert("apply_patch", json!({ "patchText": patch })), ["Write a", "Edit c", "Edit b"]);
    }
}
