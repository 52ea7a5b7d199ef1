//! Gemini CLI, which speaks ACP.

mod hook;
mod sandbox;
mod servers;
pub mod tools;

use std::path::Path;

use askup_client::{Call, Usage};
use serde_json::Value;

use crate::acp::{Acp, AcpAdapter, AcpProfile};
use crate::hook::HookContract;
use crate::session::{Adapter, Session, classify_error_text};
use crate::{BrokenRelease, Error, McpServer, Options, Program, Vendor, files};

/// If this holds a policy, Gemini CLI ignores the one on its command line.
const SYSTEM_POLICY_DIRECTORY: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/GeminiCli/policies"
} else {
    "/etc/gemini-cli/policies"
};

pub struct Gemini;

/// Whether `command`, the command of an agent of kind `acp`, runs Gemini CLI. That is the default for an empty one.
pub fn is_gemini_command(command: &[String]) -> bool {
    let is_gemini = |word: &String| Path::new(word).ends_with("gemini") || word.contains("@google/gemini-cli");
    command.is_empty() || command.iter().any(is_gemini)
}

impl Vendor for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn display_name(&self) -> &'static str {
        "Gemini CLI"
    }

    fn reserved_flags(&self) -> &'static [&'static str] {
        &["--admin-policy", "--allowed-tools", "--approval-mode", "--worktree", "--yolo", "-w", "-y"]
    }

    fn newest_broken_release(&self) -> Option<BrokenRelease> {
        Some(BrokenRelease {
            version: [0, 61, 0],
            defect: "it does not name the MCP tool in a request, nor report usage during a turn",
        })
    }

    fn project_paths(&self) -> &'static [&'static str] {
        &[".gemini", ".agents/skills"]
    }

    fn build_program(&self, options: &Options) -> Result<Program, Error> {
        let mut system_policies = std::fs::read_dir(SYSTEM_POLICY_DIRECTORY).into_iter().flatten().flatten();
        if system_policies.any(|entry| entry.path().extension().is_some_and(|extension| extension == "toml")) {
            return Err(Error::Unsupported(format!(
                "Gemini CLI would not ask about every call, since the policies in {SYSTEM_POLICY_DIRECTORY} displace askup's"
            )));
        }
        let policy_path = files::vendor_dir(options, "gemini")?.join("policy.toml");
        let Some(policy_argument) = policy_path.to_str().filter(|path| !path.contains(',')) else {
            return Err(Error::Unsupported(format!(
                "Gemini CLI would split {policy_path:?} at its comma; choose another ASKUP_DIR"
            )));
        };
        files::replace(&policy_path, include_str!("policy.toml"))?;
        let mut program = options.base_program("gemini", Vec::new());
        if !options.has_flag("--acp") {
            program.add(["--acp"]);
        }
        program.add(["--approval-mode", "default", "--admin-policy", policy_argument]);
        if options.is_trusted {
            // `--skip-trust` takes effect only after the project's settings have been skipped.
            program.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
        }
        if let Some(model) = &options.model {
            program.add([&format!("--model={model}")]);
        }
        Ok(program)
    }

    fn describe_sandbox(&self, options: &Options) -> Result<askup_sandbox::VendorSpec, Error> {
        sandbox::describe_sandbox(options)
    }

    fn create_adapter<'a>(&self, options: &'a Options, _is_plan_mode: bool) -> Box<dyn Adapter + 'a> {
        Box::new(AcpAdapter::new(options, &Self))
    }

    fn hook_contract(&self) -> Option<&'static dyn HookContract> {
        Some(&Self)
    }

    fn acp_agent_name(&self) -> Option<&'static str> {
        Some("gemini-cli")
    }

    fn format_open_command(&self, conversation_id: &str) -> Option<Vec<String>> {
        Some(["gemini", "--resume", conversation_id].map(String::from).into())
    }

    fn login_command(&self) -> Option<&'static str> {
        Some("gemini")
    }
}

impl AcpProfile for Gemini {
    fn recover_calls(&self, tool_call: &Value, directory: &Path) -> Option<Vec<Call>> {
        tools::recover_calls(tool_call, directory)
    }

    fn list_replacement_servers(&self, options: &Options) -> Result<Vec<McpServer>, Error> {
        servers::list_trusted_servers(options)
    }

    fn has_model_flag(&self) -> bool {
        true
    }

    fn escape_variable(&self, value: String) -> String {
        value.replace('$', r"\$")
    }

    /// Gemini CLI counts cached tokens among its input tokens.
    fn parse_turn_usage(&self, usage: &Value) -> Usage {
        let usage = Acp.parse_turn_usage(usage);
        Usage { input_tokens: usage.input_tokens.saturating_sub(usage.cached_tokens), ..usage }
    }

    /// Gemini CLI reports a retry as the thought `[Retry 1/10] ERROR. Retrying in 5s...`.
    fn handle_thought(&self, text: &str, session: &mut Session) {
        let Some((_, report)) = text.strip_prefix("[Retry ").and_then(|text| text.split_once("] ")) else { return };
        let detail = report.rsplit_once(". Retrying in ").map_or(report, |(detail, _)| detail);
        session.report_stall(classify_error_text(detail), detail.into());
    }
}
