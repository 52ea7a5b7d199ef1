use std::path::PathBuf;

use askup_os::bounded_read;
use serde_json::{Map, json};

use crate::{Options, Program};

const MAX_TEMPLATE_BYTES: u64 = 1 << 20;

pub const RESERVED_FLAGS: &[&str] = &[
    "--dangerously-skip-permissions",
    "--input-format",
    "--output-format",
    "--permission-mode",
    "--permission-prompt-tool",
    "--permission-prompts",
    "--settings",
    "--worktree",
    "-w",
];

pub fn build_program(options: &Options) -> Program {
    let mut program = options.base_program("claude", Vec::new());
    // The host hears only of asks, so everything is made one. Each other key closes a way around the host.
    let settings = json!({
        "permissions": { "ask": ["*"] },
        "disableAllHooks": true,
        "disableSkillShellExecution": true,
        "useAutoModeDuringPlan": false,
        "sandbox": { "autoAllowBashIfSandboxed": false },
    });
    program.add(["--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"]);
    // Stream events mark the end of each model reply, when its usage is known.
    program.add(["--include-partial-messages"]);
    program.add(["--permission-prompt-tool", "stdio", "--permission-mode", "default"]);
    program.add(["--settings", &settings.to_string()]);
    program.set("CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS", "1");
    if !options.is_trusted && !options.has_flag("--setting-sources") {
        // A repository's settings can start programs unasked. As an added directory, it still gives its CLAUDE.md.
        program.add(["--setting-sources", "user", "--add-dir", &options.dir.to_string_lossy()]);
        program.set("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1");
    }
    if let Some(model) = &options.model {
        program.add([&format!("--model={model}")]);
    }
    if let Some(conversation_id) = &options.resume {
        program.add(["--resume", conversation_id]);
    }
    let servers = Map::from_iter(options.all_mcp_servers().iter().map(|server| (server.name.clone(), server.entry())));
    if !servers.is_empty() {
        program.add(["--mcp-config", &json!({ "mcpServers": servers }).to_string()]);
    }
    program
}

/// Returns whether a definition of the command or skill `name` has an `@path`, which is read with no call. Returns `None`
/// if neither the user nor the project defines it.
pub fn has_file_mention(options: &Options, name: &str) -> Option<bool> {
    let project_directories = options.dir.ancestors().map(|directory| directory.join(".claude"));
    let directories = project_directories.chain([options.find_directory("CLAUDE_CONFIG_DIR", ".claude")]);
    let relative_paths = [format!("commands/{}.md", name.replace(':', "/")), format!("skills/{name}/SKILL.md")];
    let paths = directories.flat_map(|directory| relative_paths.each_ref().map(|path| directory.join(path)));
    let has_mention = |path: PathBuf| {
        let template = bounded_read::read(&path, MAX_TEMPLATE_BYTES).map(String::from_utf8_lossy_owned);
        let starts_word =
            |text: &str, index: usize| !text[..index].ends_with(|last: char| last.is_ascii_alphanumeric());
        template.map_or(true, |text| text.match_indices('@').any(|(index, _)| starts_word(&text, index)))
    };
    paths.filter(|path| path.exists()).map(has_mention).max()
}
