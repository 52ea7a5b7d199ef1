//! Any agent that speaks version 1 of the Agent Client Protocol.

mod adapter;
mod sandbox;
pub mod tools;

use std::path::Path;

use askup_client::{Call, Usage};
use serde_json::Value;

pub use self::adapter::AcpAdapter;
use crate::json::Json;
use crate::session::{Adapter, Session};
use crate::{Error, McpServer, Options, Program, Vendor};

/// What differs between the programs that speak ACP. The defaults follow the specification.
pub trait AcpProfile {
    /// Returns the calls that `tool_call` makes, or `None` if they cannot be recovered with certainty.
    fn recover_calls(&self, tool_call: &Value, directory: &Path) -> Option<Vec<Call>> {
        tools::calls(tool_call, directory)
    }

    /// Returns the program's own MCP servers that must be declared again so that their calls ask.
    fn list_replacement_servers(&self, _options: &Options) -> Result<Vec<McpServer>, Error> {
        Ok(Vec::new())
    }

    /// Whether the model is chosen on the command line, and not by `session/set_config_option`.
    fn has_model_flag(&self) -> bool {
        false
    }

    /// Escapes the value of a variable in an MCP server's environment.
    fn escape_variable(&self, value: String) -> String {
        value
    }

    /// Parses the `usage` of a response to `session/prompt`.
    fn parse_turn_usage(&self, usage: &Value) -> Usage {
        Usage {
            input_tokens: usage.count("inputTokens"),
            output_tokens: usage.count("outputTokens").saturating_add(usage.count("thoughtTokens")),
            cached_tokens: usage.count("cachedReadTokens"),
            cost_micros: None,
        }
    }

    /// Handles an `agent_thought_chunk`.
    fn handle_thought(&self, _text: &str, _session: &mut Session) {}
}

pub struct Acp;

impl Vendor for Acp {
    fn name(&self) -> &'static str {
        "acp"
    }

    fn display_name(&self) -> &'static str {
        "the ACP agent"
    }

    fn reserved_flags(&self) -> &'static [&'static str] {
        &[]
    }

    fn build_program(&self, options: &Options) -> Result<Program, Error> {
        Ok(options.base_program("", Vec::new()))
    }

    fn describe_sandbox(&self, options: &Options) -> Result<askup_sandbox::VendorSpec, Error> {
        Ok(sandbox::describe_sandbox(options))
    }

    fn create_adapter<'a>(&self, options: &'a Options, _is_plan_mode: bool) -> Box<dyn Adapter + 'a> {
        Box::new(AcpAdapter::new(options, &Self))
    }
}

impl AcpProfile for Acp {}
