//! Claude Code.

mod adapter;
mod command;
mod hook;
mod sandbox;
pub mod tools;
mod usage;

use crate::hook::HookContract;
use crate::session::Adapter;
use crate::{BrokenRelease, Error, Options, Program, Vendor};

pub struct Claude;

impl Vendor for Claude {
    fn name(&self) -> &'static str {
        "claude"
    }

    fn display_name(&self) -> &'static str {
        "Claude Code"
    }

    fn reserved_flags(&self) -> &'static [&'static str] {
        command::RESERVED_FLAGS
    }

    fn newest_broken_release(&self) -> Option<BrokenRelease> {
        Some(BrokenRelease {
            version: [2, 1, 231],
            defect: "it reads any file that a message mentions with `@`, without asking",
        })
    }

    fn project_paths(&self) -> &'static [&'static str] {
        &[
            ".mcp.json",
            ".claude/settings.json",
            ".claude/settings.local.json",
            ".claude/agents",
            ".claude/commands",
            ".claude/skills",
        ]
    }

    fn build_program(&self, options: &Options) -> Result<Program, Error> {
        Ok(command::build_program(options))
    }

    fn describe_sandbox(&self, options: &Options) -> Result<askup_sandbox::VendorSpec, Error> {
        Ok(sandbox::describe_sandbox(options))
    }

    fn create_adapter<'a>(&self, options: &'a Options, is_plan_mode: bool) -> Box<dyn Adapter + 'a> {
        Box::new(adapter::ClaudeAdapter::new(options, is_plan_mode))
    }

    fn reports_cost(&self) -> bool {
        true
    }

    fn hook_contract(&self) -> Option<&'static dyn HookContract> {
        Some(&Self)
    }

    fn format_open_command(&self, conversation_id: &str) -> Option<Vec<String>> {
        Some(["claude", "--resume", conversation_id].map(String::from).into())
    }

    fn login_command(&self) -> Option<&'static str> {
        Some("claude auth login")
    }
}
