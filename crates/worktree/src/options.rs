//! How an agent's worktree is created and merged.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::repository::Checkout;

/// How a branch's commits are added to the target branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MergeStrategy {
    /// One merge commit for each branch.
    #[default]
    Merge,
    /// The branch's commits, replayed on the target.
    Rebase,
    /// One ordinary commit for each branch.
    Squash,
}

impl FromStr for MergeStrategy {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        [Self::Merge, Self::Rebase, Self::Squash]
            .into_iter()
            .find(|strategy| name.eq_ignore_ascii_case(&strategy.to_string()))
            .ok_or_else(|| format!("unknown merge strategy {name:?}; expected merge, rebase or squash"))
    }
}

impl fmt::Display for MergeStrategy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Merge => "merge",
            Self::Rebase => "rebase",
            Self::Squash => "squash",
        })
    }
}

/// The worktree settings of one agent. Opening the same resolved options again reuses the worktree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorktreeOptions {
    /// The revision that the worktree starts from. `None` is `HEAD`.
    pub base: Option<String>,
    /// A shell command that runs in a new worktree, before the agent.
    pub setup: Option<String>,
    /// A shell command that must succeed before the branch is merged.
    pub verify: Option<String>,
    /// Whether the finished work becomes a `Merge` request.
    pub merge: bool,
    pub strategy: MergeStrategy,
    /// How many times a failure to merge is returned to the agent.
    pub max_returns: u32,
    /// Shared by attempts at one task, of which at most one is merged.
    pub attempt_group: Option<String>,
    /// The worktree's id. It is empty until the options are resolved.
    pub id: String,
    /// The target branch, set when the options are resolved. `None` if `HEAD` was detached.
    pub into: Option<String>,
    /// Whether `into` comes from `base` or from a parent agent, and so outranks the branch checked out later.
    pub is_target_fixed: bool,
    /// The checkout that the worktree is made from, set when the options are resolved.
    pub source: Option<Checkout>,
    /// The worktree itself, set when the options are resolved. It need not exist yet.
    pub checkout: Option<Checkout>,
    /// The agent's directory, relative to the root of the checkout.
    pub subdirectory: PathBuf,
}

impl WorktreeOptions {
    /// Returns the agent's working directory, once the options are resolved.
    pub fn get_agent_directory(&self) -> Option<PathBuf> {
        Some(self.checkout.as_ref()?.root.components().chain(self.subdirectory.components()).collect())
    }
}

impl Default for WorktreeOptions {
    fn default() -> Self {
        Self {
            base: None,
            setup: None,
            verify: None,
            merge: false,
            strategy: MergeStrategy::default(),
            max_returns: 3,
            attempt_group: None,
            id: String::new(),
            into: None,
            is_target_fixed: false,
            source: None,
            checkout: None,
            subdirectory: PathBuf::new(),
        }
    }
}
