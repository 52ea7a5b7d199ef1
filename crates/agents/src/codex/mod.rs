//! Codex.

mod adapter;
mod command;
mod hook;
mod questions;
mod sandbox;
mod thread;
pub mod tools;
mod usage;

use crate::hook::HookContract;
use crate::session::Adapter;
use crate::{BrokenRelease, Error, Options, Program, Vendor};

pub struct Codex;

impl Vendor for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn display_name(&self) -> &'static str {
        "Codex"
    }

    fn reserved_flags(&self) -> &'static [&'static str] {
        &["--listen"]
    }

    fn newest_broken_release(&self) -> Option<BrokenRelease> {
        Some(BrokenRelease {
            version: [0, 146, 0],
            defect: "it can type more commands into an approved terminal, without asking",
        })
    }

    fn project_paths(&self) -> &'static [&'static str] {
        &[".codex/config.toml", ".codex/agents"]
    }

    fn build_program(&self, options: &Options) -> Result<Program, Error> {
        command::build_program(options)
    }

    fn describe_sandbox(&self, options: &Options) -> Result<askup_sandbox::VendorSpec, Error> {
        Ok(sandbox::describe_sandbox(options, &self.build_program(options)?))
    }

    fn create_adapter<'a>(&self, options: &'a Options, _is_plan_mode: bool) -> Box<dyn Adapter + 'a> {
        Box::new(adapter::CodexAdapter::new(options))
    }

    fn hook_contract(&self) -> Option<&'static dyn HookContract> {
        Some(&Self)
    }

    fn format_open_command(&self, conversation_id: &str) -> Option<Vec<String>> {
        Some(["codex", "resume", conversation_id].map(String::from).into())
    }

    fn login_command(&self) -> Option<&'static str> {
        Some("codex login")
    }
}
