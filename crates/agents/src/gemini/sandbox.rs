//! What Gemini CLI needs inside a sandbox.

use askup_sandbox::VendorSpec;

use crate::sandbox::{choose_endpoints, join_names};
use crate::{Error, Options, files};

const VARIABLE_PREFIXES: [&str; 3] = ["CODE_ASSIST_", "GEMINI_", "GOOGLE_"];
/// The model's API for a key, for Vertex AI and for a login, and the servers that renew a login.
const DEFAULT_HOSTS: [&str; 5] = [
    "generativelanguage.googleapis.com",
    "aiplatform.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "oauth2.googleapis.com",
    "www.googleapis.com",
];

pub fn describe_sandbox(options: &Options) -> Result<VendorSpec, Error> {
    let directory = options.find_directory("GEMINI_CLI_HOME", "").join(".gemini");
    let mut read_only = join_names(&directory, ".env policies settings.json trustedFolders.json");
    read_only.push(files::vendor_dir(options, "gemini")?);
    read_only.extend(options.variable("GOOGLE_APPLICATION_CREDENTIALS"));
    Ok(VendorSpec {
        variable_prefixes: VARIABLE_PREFIXES.map(String::from).into(),
        read_only,
        shared: join_names(&directory, "GEMINI.md commands extensions skills"),
        tool_paths: join_names(&directory, "tmp"),
        endpoints: choose_endpoints(options.find_endpoint_variables(&VARIABLE_PREFIXES), &DEFAULT_HOSTS),
        ignored_hosts: vec!["play.googleapis.com"],
        directories: vec![directory],
        ..VendorSpec::default()
    })
}
