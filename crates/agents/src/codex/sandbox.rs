//! What Codex needs inside a sandbox.

use std::path::PathBuf;

use askup_sandbox::{Destination, VendorSpec};

use crate::sandbox::{choose_endpoints, join_names};
use crate::{Options, Program};

/// The model's API for a key and for a login, and the server that renews a login.
const DEFAULT_HOSTS: [&str; 3] = ["api.openai.com", "auth.openai.com", "chatgpt.com"];

pub fn describe_sandbox(options: &Options, program: &Program) -> VendorSpec {
    let directory = options.find_directory("CODEX_HOME", ".codex");
    // With rules of the user's own, Codex runs in a mirror of its directory.
    let active_directory =
        program.environment.iter().rfind(|(name, _)| name == "CODEX_HOME").map(|(_, path)| options.dir.join(path));
    let directories: Vec<PathBuf> = [directory.clone()].into_iter().chain(active_directory).collect();
    let join_all = |names: &str| directories.iter().flat_map(|directory| join_names(directory, names)).collect();

    let text = std::fs::read_to_string(directory.join("config.toml")).unwrap_or_default();
    // An argument of `-c` is a line of TOML.
    let documents = program.arguments.iter().chain([&text]).filter_map(|text| text.parse::<toml::Table>().ok());
    let (mut endpoints, mut variable_prefixes) =
        (options.find_endpoint_variables(&["OPENAI_"]), vec!["CODEX_".to_owned(), "OPENAI_".to_owned()]);
    let (mut tables, mut uses_custom_provider): (Vec<toml::Table>, _) = (documents.collect(), false);
    let mut provider_endpoints = Vec::new();
    while let Some(table) = tables.pop() {
        for (key, value) in table {
            match (key.as_str(), value) {
                ("openai_base_url" | "chatgpt_base_url", toml::Value::String(url)) => {
                    endpoints.extend(Destination::from_url(&url))
                }
                ("base_url", toml::Value::String(url)) => provider_endpoints.extend(Destination::from_url(&url)),
                ("env_key" | "bearer_token_env_var", toml::Value::String(name)) if !name.is_empty() => {
                    variable_prefixes.push(name)
                }
                ("model_provider", toml::Value::String(name)) => uses_custom_provider |= name != "openai",
                (_, toml::Value::Table(table)) => tables.push(table),
                _ => {}
            }
        }
    }
    provider_endpoints.extend(choose_endpoints(endpoints, if uses_custom_provider { &[] } else { &DEFAULT_HOSTS }));
    VendorSpec {
        variable_prefixes,
        read_only: join_all("config.toml hooks.json rules"),
        shared: join_all("AGENTS.md packages prompts skills"),
        scratch: join_all("shell_snapshots tmp"),
        endpoints: provider_endpoints,
        ignored_hosts: vec!["ab.chatgpt.com"],
        directories,
        ..VendorSpec::default()
    }
}
