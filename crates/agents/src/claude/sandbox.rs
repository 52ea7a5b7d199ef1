//! What Claude Code needs inside a sandbox.

use askup_sandbox::{Destination, VendorSpec};

use crate::Options;
use crate::sandbox::{choose_endpoints, join_names, read_settings};

/// The model's API, and the servers that renew a login.
const DEFAULT_HOSTS: [&str; 4] = ["api.anthropic.com", "claude.ai", "console.anthropic.com", "platform.claude.com"];
/// The variable that selects a cloud provider, the prefix of its variables, and its directory in the home directory.
const CLOUD_PROVIDERS: [(&str, &str, &str); 2] =
    [("CLAUDE_CODE_USE_BEDROCK", "AWS_", ".aws"), ("CLAUDE_CODE_USE_VERTEX", "GOOGLE_", ".config/gcloud")];

pub fn describe_sandbox(options: &Options) -> VendorSpec {
    let (directory, home) =
        (options.find_directory("CLAUDE_CONFIG_DIR", ".claude"), options.variable("HOME").unwrap_or_default());
    let settings = read_settings(&directory.join("settings.json"));
    let mut endpoints = options.find_endpoint_variables(&["ANTHROPIC_"]);
    endpoints.extend(settings["env"]["ANTHROPIC_BASE_URL"].as_str().and_then(Destination::from_url));
    let providers = CLOUD_PROVIDERS
        .iter()
        .filter(|(switch, ..)| options.variable(switch).is_some() || !settings["env"][switch].is_null());
    let (provider_prefixes, provider_directories): (Vec<&str>, Vec<_>) =
        providers.map(|(_, prefix, name)| (*prefix, home.join(name))).unzip();
    VendorSpec {
        variable_prefixes: ["ANTHROPIC_", "CLAUDE_"].into_iter().chain(provider_prefixes).map(String::from).collect(),
        variables: vec![("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")],
        copied_files: Vec::from_iter(
            options.variable("CLAUDE_CONFIG_DIR").is_none().then(|| home.join(".claude.json")),
        ),
        read_only: [join_names(&directory, "settings.json settings.local.json"), provider_directories].concat(),
        shared: join_names(&directory, "CLAUDE.md agents commands hooks local plugins rules skills"),
        scratch: join_names(&directory, "session-env shell-snapshots"),
        tool_paths: join_names(&directory, "plans projects"),
        endpoints: choose_endpoints(endpoints, &DEFAULT_HOSTS),
        directories: vec![directory],
        ..VendorSpec::default()
    }
}
