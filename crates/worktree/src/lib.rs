//! Worktrees, diffs and the merge queue. It knows no vendor and decides nothing.
//!
//! A worktree's life is [`Resolver::resolve`], [`Registry::open`], [`Worktree::create`], [`Worktree::run_setup`], the
//! agent's work, [`Worktree::create_candidate`], [`Registry::merge`] and [`Worktree::close`]. [`PrivateGit`] makes git
//! work inside a sandbox.
//!
//! On the host, this crate runs no hook, filter or merge driver on a sandboxed agent's content. It hands those to an
//! [`Executor`].

mod candidate;
mod config;
mod create;
mod diff;
mod error;
mod executor;
mod git;
mod include;
mod options;
mod private;
mod queue;
mod registry;
mod remove;
mod repository;
mod resolve;
mod snapshot;
mod status;
mod storage;
mod submodule;
mod transfer;
mod untrusted;
mod verify;
mod watch;

pub use candidate::Candidate;
pub use create::{Worktree, WorktreeOwner};
pub use diff::{Diff, Diffstat, FileChange, MAX_PATCH_BYTES, diff_commit};
pub use error::{Error, Result};
pub use executor::{Executor, Script};
pub use options::{MergeStrategy, WorktreeOptions};
pub use private::{GitMount, PrivateGit};
pub use queue::{MergeOutcome, QueueEntry, QueuePhase, QueueProgress};
pub use registry::{Registry, WorktreeRecord};
pub use remove::RELEASE_TIMEOUT;
pub use repository::{Checkout, initialize_repository};
pub use resolve::Resolver;
pub use status::{WorktreeReport, WorktreeState, WorktreeStatus};
pub use transfer::{MAX_PACK_BYTES, PackedWork, list_known_commits};

/// The variables that bind git to one repository, index or commit in progress. Git exports them to its hooks, so a
/// process that inherited them would act on the hook's repository from any directory.
pub const REPOSITORY_VARIABLES: [&str; 20] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_ATTR_SOURCE",
    "GIT_AUTHOR_DATE",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_CONFIG_PARAMETERS",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NAMESPACE",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REFLOG_ACTION",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];
