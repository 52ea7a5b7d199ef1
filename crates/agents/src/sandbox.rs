//! Helpers for describing what a vendor's program needs inside a sandbox.

use std::path::{Path, PathBuf};

use askup_sandbox::Destination;
use serde_json::Value;

use crate::Options;

impl Options {
    /// Returns the directory in the variable `name`, or else `default` in the home directory.
    pub(crate) fn find_directory(&self, name: &str, default: &str) -> PathBuf {
        self.variable(name).unwrap_or_else(|| self.variable("HOME").unwrap_or_default().join(default))
    }

    /// Returns the endpoints in the variables whose names start with one of `prefixes` and end like a base URL's.
    pub(crate) fn find_endpoint_variables(&self, prefixes: &[&str]) -> Vec<Destination> {
        let is_endpoint = |name: &str| {
            prefixes.iter().any(|prefix| name.starts_with(prefix))
                && ["_BASE_URL", "_API_BASE", "_API_ENDPOINT", "_ASSIST_ENDPOINT"]
                    .iter()
                    .any(|suffix| name.ends_with(suffix))
        };
        self.variables()
            .iter()
            .filter(|(name, _)| is_endpoint(name))
            .filter_map(|(_, url)| Destination::from_url(url))
            .collect()
    }

    /// Returns the names of all variables that hold some provider's API key.
    pub(crate) fn list_api_key_variables(&self) -> Vec<String> {
        self.variables().into_keys().filter(|name| name.ends_with("_API_KEY")).collect()
    }
}

/// Returns `configured`, or if that is empty, the HTTPS port of each of `default_hosts`.
pub fn choose_endpoints(configured: Vec<Destination>, default_hosts: &[&str]) -> Vec<Destination> {
    if configured.is_empty() {
        default_hosts.iter().filter_map(|host| Destination::parse(host, 443)).collect()
    } else {
        configured
    }
}

/// Returns `directory` joined with each of the space-separated `names`.
pub fn join_names(directory: &Path, names: &str) -> Vec<PathBuf> {
    names.split(' ').map(|name| directory.join(name)).collect()
}

/// Returns the JSON, with or without comments, in the file at `path`, or `null`.
pub fn read_settings(path: &Path) -> Value {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default()).unwrap_or_default()
}
