//! The environment that an agent inherits.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use askup_os::search_path::find_program;
use askup_protocol::Launch;

use crate::RunnerSpec;
use crate::context::AgentContext;

/// For each kind of agent, the prefixes of the variables that hold its own credentials.
const VENDOR_PREFIXES: [(&str, &[&str]); 5] = [
    ("claude", &["ANTHROPIC_", "CLAUDE_"]),
    ("codex", &["OPENAI_", "CODEX_"]),
    ("gemini", &["GEMINI_", "GOOGLE_"]),
    ("opencode", ANY_VENDOR_PREFIXES),
    ("acp", ANY_VENDOR_PREFIXES),
];
pub(crate) const ANY_VENDOR_PREFIXES: &[&str] =
    &["ANTHROPIC_", "CLAUDE_", "OPENAI_", "CODEX_", "GEMINI_", "GOOGLE_", "OPENCODE_"];

impl AgentContext<'_> {
    /// Gives `command` the agent's working directory and environment.
    pub fn apply_environment(&self, command: &mut Command) {
        let RunnerSpec { agent, options, secret_variables, .. } = self.spec;
        let own_prefixes = VENDOR_PREFIXES
            .iter()
            .find(|(vendor, _)| matches!(&agent.launch, Launch::Vendor { kind, .. } if kind == vendor))
            .map_or(&[][..], |(_, prefixes)| prefixes);
        let is_foreign = |name: &&str| !own_prefixes.iter().any(|prefix| name.starts_with(prefix));
        for name in
            secret_variables.iter().map(String::as_str).filter(is_foreign).chain(askup_worktree::REPOSITORY_VARIABLES)
        {
            command.env_remove(name);
        }
        command.env_remove("ASKUP_PROMPT").current_dir(&agent.dir).env("PWD", &agent.dir).envs(&options.env);
        command.env("ASKUP_AGENT", &agent.name).env("ASKUP_DIR", self.host.state_dir().path());
        let search_path = match options.env.get("PATH") {
            Some(own_path) => prepend_program_directory(self.host.program(), own_path.as_ref()),
            None => self.search_path.map(PathBuf::from),
        };
        command.envs(search_path.map(|search_path| ("PATH", search_path)));
        if let (Some(prompt), Launch::Command(_)) = (&agent.prompt, &agent.launch) {
            command.env("ASKUP_PROMPT", prompt);
        }
        if agent.sandbox {
            command.env(crate::sandbox::AGENT_IS_SANDBOXED, "1");
        }
    }
}

/// Returns a `PATH` on which `askup` resolves to `program`, or `None` if it does on this process's.
pub(crate) fn build_search_path(program: &Path) -> Option<PathBuf> {
    prepend_program_directory(program, &env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into()))
}

/// Returns `None` if `search_path` resolves `askup` to `program`, since prepending could shadow other programs.
fn prepend_program_directory(program: &Path, search_path: &OsStr) -> Option<PathBuf> {
    if find_program(search_path, "askup").and_then(|path| path.canonicalize().ok()).is_some_and(|path| path == program)
    {
        return None;
    }
    let directories = std::iter::once(program.parent()?.into()).chain(env::split_paths(search_path));
    env::join_paths(directories).ok().map(PathBuf::from)
}
