//! What an unknown ACP agent needs inside a sandbox.

use std::path::Path;

use askup_sandbox::VendorSpec;

use crate::Options;

const VARIABLE_PREFIXES: [&str; 6] = ["ANTHROPIC_", "CLAUDE_", "CODEX_", "GEMINI_", "GOOGLE_", "OPENAI_"];
/// Where programs keep their files, before their own name: a variable, its default, and the name's prefix.
const DIRECTORY_CONVENTIONS: [(&str, &str, &str); 4] = [
    ("HOME", "", "."),
    ("XDG_CONFIG_HOME", ".config", ""),
    ("XDG_DATA_HOME", ".local/share", ""),
    ("XDG_STATE_HOME", ".local/state", ""),
];
/// Programs whose directories hold the person's other credentials, not an agent's.
const LAUNCHERS: &str =
    "aws bash bun bunx cargo deno docker env gh git go java node npm npx pipx pnpm python python3 sh ssh uv uvx yarn";

/// Guesses by convention. Its model endpoint is a `Network` request, unless a base URL variable names it.
pub fn describe_sandbox(options: &Options) -> VendorSpec {
    let program = options.command.first().and_then(|word| Path::new(word).file_name()?.to_str()).unwrap_or_default();
    let is_launcher = program.is_empty() || LAUNCHERS.split(' ').any(|launcher| launcher == program);
    // An adapter such as `claude-code-acp` starts the real agent, which needs its own files.
    let mentions = |name: &&str| options.command.iter().any(|word| word.contains(name) && word.contains("acp"));
    let subprograms: Vec<&str> = ["claude", "codex"].into_iter().filter(mentions).collect();
    let names = subprograms.iter().copied().chain((!is_launcher).then_some(program));
    let list_directories = |name: &str| {
        DIRECTORY_CONVENTIONS.map(|(variable, default, prefix)| {
            options.find_directory(variable, default).join(format!("{prefix}{name}"))
        })
    };
    let mut prefixes = Vec::from(VARIABLE_PREFIXES.map(String::from));
    prefixes.extend((!is_launcher).then(|| format!("{}_", program.to_uppercase().replace('-', "_"))));
    VendorSpec {
        directories: names.flat_map(list_directories).filter(|directory| directory.is_dir()).collect(),
        endpoints: options.find_endpoint_variables(&Vec::from_iter(prefixes.iter().map(String::as_str))),
        variable_prefixes: [prefixes, options.list_api_key_variables()].concat(),
        subprograms: subprograms.into_iter().map(String::from).collect(),
        ..VendorSpec::default()
    }
}
