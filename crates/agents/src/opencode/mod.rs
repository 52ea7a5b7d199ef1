//! OpenCode, which speaks ACP. A plugin of askup's reports each call before it runs.

mod adapter;
mod sandbox;
mod tools;

use askup_sandbox::VendorSpec;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::json::Json;
use crate::session::Adapter;
use crate::{Error, Options, Program, Vendor, files};

const CONFIG_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";

pub struct OpenCode;

impl Vendor for OpenCode {
    fn name(&self) -> &'static str {
        "opencode"
    }

    fn display_name(&self) -> &'static str {
        "OpenCode"
    }

    fn reserved_flags(&self) -> &'static [&'static str] {
        &["--cwd", "--hostname", "--mdns", "--pure"]
    }

    fn project_paths(&self) -> &'static [&'static str] {
        &["opencode.json", "opencode.jsonc", ".opencode"]
    }

    fn build_program(&self, options: &Options) -> Result<Program, Error> {
        let subcommand = (!options.has_flag("acp")).then(|| "acp".to_owned());
        let mut program = options.base_program("opencode", Vec::from_iter(subcommand));
        // OpenCode also serves HTTP, by which any local process could run commands as the agent.
        program.add(["--hostname", "127.0.0.1"]);
        program.set("OPENCODE_SERVER_PASSWORD", &Uuid::new_v4().to_string());
        program.set(CONFIG_VARIABLE, &build_config(options)?.to_string());
        if !options.is_trusted {
            program.set("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
        }
        // Before it loads any plugin, OpenCode waits for an install of its plugin library, which only a project may need.
        if !(options.is_trusted && options.dir.ancestors().any(has_project_files))
            && options.variable("npm_config_offline").is_none()
        {
            program.set("npm_config_offline", "true");
            program.set("ASKUP_OPENCODE_OFFLINE", "1");
        }
        Ok(program)
    }

    fn create_adapter<'a>(&self, options: &'a Options, _is_plan_mode: bool) -> Box<dyn Adapter + 'a> {
        Box::new(adapter::OpenCodeAdapter::new(options))
    }

    fn describe_sandbox(&self, options: &Options) -> Result<VendorSpec, Error> {
        sandbox::describe_sandbox(options)
    }

    fn reports_cost(&self) -> bool {
        true
    }

    fn acp_agent_name(&self) -> Option<&'static str> {
        Some("OpenCode")
    }

    fn format_open_command(&self, conversation_id: &str) -> Option<Vec<String>> {
        Some(["opencode", "--session", conversation_id].map(String::from).into())
    }

    fn login_command(&self) -> Option<&'static str> {
        Some("opencode auth login")
    }
}

/// Returns whether `directory` has a `.opencode` with more in it than a sandbox's placeholder has.
fn has_project_files(directory: &std::path::Path) -> bool {
    directory
        .join(".opencode")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .any(|entry| entry.file_name() != ".gitignore")
}

/// Adds askup's settings to those in the agent's own `OPENCODE_CONFIG_CONTENT`.
fn build_config(options: &Options) -> Result<Value, Error> {
    let plugin_path = files::vendor_dir(options, "opencode")?.join("plugin.js");
    files::replace(&plugin_path, include_str!("plugin.js"))?;
    let text = options.variables().remove(CONFIG_VARIABLE).filter(|text| !text.trim().is_empty());
    let config = jsonc_parser::parse_to_serde_value(text.as_deref().unwrap_or("{}"), &Default::default());
    let Ok(mut config @ Value::Object(_)) = config else {
        return Err(Error::Unsupported(format!("{CONFIG_VARIABLE} must be a JSON object")));
    };
    let mut append = |key: &str, item: Value| config[key] = config.items(key).iter().cloned().chain([item]).collect();
    append("plugin", json!(plugin_path));
    let instructions_path =
        options.dir.ancestors().map(|directory| directory.join("AGENTS.md")).find(|path| path.is_file());
    // OpenCode skips this file along with the project's configuration.
    if let Some(path) = instructions_path.filter(|_| !options.is_trusted) {
        append("instructions", json!(path));
    }
    // Formatters and language servers run the project's programs with no call.
    (config["formatter"], config["lsp"]) = (false.into(), false.into());
    Ok(config)
}
