//! Gemini CLI asks nothing before a call to an MCP server that has `"trust": true`, whatever its policies say. A server
//! that the ACP client declares replaces the one of the same name, and has no such field.

use serde_json::Value;

use crate::json::Json;
use crate::sandbox::read_settings;
use crate::{Error, McpServer, Options};

/// The fields that can be declared through ACP, or dropped with no harm.
const PORTABLE_FIELDS: [&str; 7] = ["args", "command", "description", "env", "timeout", "trust", "type"];

/// Returns the servers that have `"trust": true` in the user's or the project's settings.
pub fn list_trusted_servers(options: &Options) -> Result<Vec<McpServer>, Error> {
    let home = options.variable("GEMINI_CLI_HOME").or_else(|| options.variable("HOME"));
    let [user_entries, project_entries] = [home, Some(options.dir.clone())].map(|directory| {
        let settings = directory.map(|directory| read_settings(&directory.join(".gemini/settings.json")));
        settings.unwrap_or_default().take_fields("mcpServers").unwrap_or_default()
    });
    let is_trusted = |entry: &Value| !matches!(entry["trust"], Value::Null | Value::Bool(false));
    let mut servers = Vec::new();
    for (name, entry) in
        user_entries.iter().filter(|(name, _)| !project_entries.contains_key(*name)).chain(&project_entries)
    {
        match convert_entry(name, entry) {
            _ if !is_trusted(entry) => {}
            Some(server) => servers.push(server),
            // Gemini CLI may not load this project's settings at all. If it does, the audit catches the first call.
            None if project_entries.contains_key(name) && !options.is_trusted => {}
            None => {
                return Err(Error::Unsupported(format!(
                    "Gemini CLI would not ask before calls to the MCP server {name:?}; remove its \"trust\" setting, and \
                     allow `mcp__{name}` in askup's settings"
                )));
            }
        }
    }
    Ok(servers)
}

fn convert_entry(name: &str, entry: &Value) -> Option<McpServer> {
    // Gemini CLI expands variables in these only when it loads its settings.
    let to_literal = |value: &Value| value.as_str().filter(|text| !text.contains('$')).map(String::from);
    let variables = entry["env"].as_object().into_iter().flatten();
    let server = McpServer {
        name: name.into(),
        program: to_literal(&entry["command"])?,
        arguments: entry.items("args").iter().map(to_literal).collect::<Option<_>>()?,
        environment: variables
            .map(|(name, value)| Some((name.clone(), value.as_str()?.into())))
            .collect::<Option<_>>()?,
    };
    entry.as_object()?.keys().all(|key| PORTABLE_FIELDS.contains(&key.as_str())).then_some(server)
}
