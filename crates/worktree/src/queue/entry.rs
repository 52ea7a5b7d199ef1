//! A branch in the queue, and how its merge ended.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::candidate::Candidate;
use crate::registry::WorktreeRecord;

/// The most paths that a message names.
const MAX_LISTED_PATHS: usize = 20;

/// An approved merge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueEntry {
    /// Its options give the strategy, `setup` and `verify`.
    pub record: WorktreeRecord,
    pub candidate: Candidate,
    /// Whether the approval covers only the candidate's `files`, as a rule or a grant does.
    pub is_limited_to_files: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MergeOutcome {
    /// The target has moved to `commit`.
    Merged {
        commit: String,
    },
    Conflict {
        paths: Vec<String>,
    },
    /// `verify` or a hook failed on the merged tree. `message` ends with the output.
    Rejected {
        message: String,
    },
    /// The merge would change paths that the approval does not name, because the target has renamed them.
    UnapprovedPaths {
        paths: Vec<String>,
    },
    /// The checkout of the target branch has uncommitted changes to these paths.
    Overlap {
        checkout: PathBuf,
        paths: Vec<String>,
    },
    /// Another attempt at the same task was merged.
    Superseded {
        agent: String,
    },
    Failed {
        message: String,
    },
}

impl MergeOutcome {
    /// Returns whether more work on the branch can change this outcome.
    pub fn is_repairable(&self) -> bool {
        matches!(self, Self::Conflict { .. } | Self::Rejected { .. } | Self::UnapprovedPaths { .. })
    }
}

impl fmt::Display for MergeOutcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Merged { commit } => write!(formatter, "merged as {commit:.10}"),
            Self::Conflict { paths } => write!(formatter, "it conflicts in {}", format_paths(paths)),
            Self::Rejected { message } => write!(formatter, "on the merged tree, {message}"),
            Self::UnapprovedPaths { paths } => {
                write!(formatter, "the merge would change {}, which the approval does not name", format_paths(paths))
            }
            Self::Overlap { checkout, paths } => {
                write!(formatter, "{} has uncommitted changes to {}", checkout.display(), format_paths(paths))
            }
            Self::Superseded { agent } => write!(formatter, "the attempt of {agent} was merged instead"),
            Self::Failed { message } => formatter.write_str(message),
        }
    }
}

impl From<crate::Error> for MergeOutcome {
    fn from(error: crate::Error) -> Self {
        match error {
            crate::Error::Step { .. } => Self::Rejected { message: error.to_string() },
            _ => Self::Failed { message: error.to_string() },
        }
    }
}

fn format_paths(paths: &[String]) -> String {
    match paths.split_at_checked(MAX_LISTED_PATHS) {
        Some((listed, rest @ [_, ..])) => format!("{} and {} more", listed.join(", "), rest.len()),
        _ => paths.join(", "),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum QueuePhase {
    Merging,
    Verifying,
    /// The whole batch failed, and a part of it is being verified.
    Bisecting,
    /// The target branch and its checkout are being updated.
    Landing,
}

/// What a queue is doing. It displays as "verifying a, b for main".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueProgress {
    pub repository: PathBuf,
    pub into: String,
    pub phase: QueuePhase,
    pub agents: Vec<String>,
    /// How many times `verify` has started.
    pub verify_runs: u32,
    /// The output of the latest `verify`, written as it runs.
    pub log: PathBuf,
}

impl fmt::Display for QueueProgress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.phase {
            QueuePhase::Merging => "merging",
            QueuePhase::Verifying => "verifying",
            QueuePhase::Bisecting => "bisecting: verifying",
            QueuePhase::Landing => "landing",
        };
        write!(formatter, "{verb} {} on {}", format_paths(&self.agents), self.into)
    }
}
