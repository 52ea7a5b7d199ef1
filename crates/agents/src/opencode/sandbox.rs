//! What OpenCode needs inside a sandbox.

use askup_sandbox::{Destination, VendorSpec};
use serde_json::Value;

use crate::sandbox::{choose_endpoints, join_names, read_settings};
use crate::{Error, Options, files};

const VARIABLE_PREFIXES: [&str; 5] = ["ANTHROPIC_", "GEMINI_", "GOOGLE_", "OPENAI_", "OPENCODE_"];
/// Its own service and the most common providers. Any other is a `Network` request.
const DEFAULT_HOSTS: [&str; 6] = [
    "opencode.ai",
    "models.dev",
    "api.anthropic.com",
    "api.openai.com",
    "generativelanguage.googleapis.com",
    "openrouter.ai",
];

pub fn describe_sandbox(options: &Options) -> Result<VendorSpec, Error> {
    let [config, data, state, cache] = [
        ("XDG_CONFIG_HOME", ".config"),
        ("XDG_DATA_HOME", ".local/share"),
        ("XDG_STATE_HOME", ".local/state"),
        ("XDG_CACHE_HOME", ".cache"),
    ]
    .map(|(variable, default)| options.find_directory(variable, default).join("opencode"));
    let mut config_files = join_names(&config, "config.json opencode.json opencode.jsonc");
    config_files.extend(options.variable("OPENCODE_CONFIG"));
    let inline_config =
        options.variables().remove(super::CONFIG_VARIABLE).and_then(|text| serde_json::from_str(&text).ok());
    let settings: Vec<Value> = config_files.iter().map(|path| read_settings(path)).chain(inline_config).collect();
    let providers = settings
        .iter()
        .filter_map(|settings| settings["provider"].as_object())
        .flat_map(|providers| providers.values());
    let mut endpoints = options.find_endpoint_variables(&VARIABLE_PREFIXES);
    endpoints.extend(providers.filter_map(|provider| Destination::from_url(provider["options"]["baseURL"].as_str()?)));
    // The inline configuration can contain keys.
    let variable_prefixes = VARIABLE_PREFIXES.into_iter().chain([super::CONFIG_VARIABLE]).map(String::from);
    Ok(VendorSpec {
        variable_prefixes: variable_prefixes.chain(options.list_api_key_variables()).collect(),
        variables: vec![("OPENCODE_DISABLE_AUTOUPDATE", "1")],
        read_only: [
            config_files,
            join_names(&config, "plugin plugins tool tools"),
            vec![files::vendor_dir(options, "opencode")?],
        ]
        .concat(),
        shared: [join_names(&config, "AGENTS.md skill skills"), join_names(&cache, "bin")].concat(),
        scratch: join_names(&data, "snapshot tool-output"),
        endpoints: choose_endpoints(endpoints, &DEFAULT_HOSTS),
        ignored_hosts: vec!["models.dev", "models.opencode.ai"],
        directories: vec![config, data, state, cache],
        ..VendorSpec::default()
    })
}
