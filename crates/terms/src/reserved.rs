//! The inputs of the calls that only askup itself posts. They are always JSON, inside an [`Input`].

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Call, Input};

/// A connection from a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NetworkCall {
    /// A host name or an IP address.
    pub host: String,
    pub port: u16,
    /// `host` resolves to a loopback, link-local or private address, so only a rule for that exact name allows it.
    #[serde(default, rename = "privateAddress", skip_serializing_if = "std::ops::Not::not")]
    pub private_address: bool,
    /// Set if the outcome is known without the rules. The call is then posted for the log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled: Option<SettledConnection>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SettledConnection {
    /// Allowed, because an approved command line names the host.
    ApprovedCommand,
    /// Refused, because it is a vendor's telemetry.
    Telemetry,
    /// Refused, because it is a port of the host's loopback interface that is not forwarded.
    HostPort,
}

/// A merge of an agent's branch. Only the first four fields and `repository` affect the verdict.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MergeCall {
    pub branch: String,
    pub commit: String,
    pub into: String,
    /// Every changed path, relative to the repository's root, including both paths of a rename.
    pub files: Vec<String>,
    /// The root of the checkout that `files` are relative to. The default is the root of the agent's project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<PathBuf>,
    /// The agent's own description of its work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<VerifyResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diffstat: Vec<FileDiffstat>,
    /// Other waiting branches that change some of the same files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overlapping_branches: Vec<String>,
    /// Ignored files that the agent created, which are removed with its worktree.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_files: Vec<String>,
}

/// The result of running `verify` on a branch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VerifyResult {
    pub command: String,
    pub passed: bool,
    /// The last lines of the command's output.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

/// The changed line counts of one file. Both are 0 for a binary file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileDiffstat {
    pub path: String,
    pub insertions: u64,
    pub deletions: u64,
}

/// A budget that has run out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BudgetCall {
    /// The name of the agent that has the budget, or `run`.
    pub scope: String,
    pub unit: BudgetUnit,
    pub spent: f64,
    pub limit: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BudgetUnit {
    Tokens,
    Usd,
}

impl NetworkCall {
    pub fn to_call(&self, cwd: impl Into<PathBuf>) -> Call {
        Call::new("Network", Input::of(self), cwd)
    }
}

impl MergeCall {
    pub fn to_call(&self, cwd: impl Into<PathBuf>) -> Call {
        Call::new("Merge", Input::of(self), cwd)
    }
}

impl BudgetCall {
    pub fn to_call(&self, cwd: impl Into<PathBuf>) -> Call {
        Call::new("Budget", Input::of(self), cwd)
    }
}
