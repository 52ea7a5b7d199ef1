//! Supervises one agent's processes, log and connection. It schedules and decides nothing.
//!
//! ```text
//! launcher ─ fork server ─┬─ runner ─ agent ─ …
//!                         └─ runner ─ agent ─ … ─ fork server ─ runner ─ a child that the agent spawned
//! ```
//!
//! A runner is the subreaper of its agent, so the leader can attribute any process and the runner can terminate them
//! all. The fork server kills what a dead runner leaves behind. Neither depends on the launcher or the leader.
//!
//! A launcher starts runners through a [`RunnerPool`]. `lifecycle` lists the steps of an agent's life.

mod checkpoint;
mod command;
mod context;
mod conversation;
mod environment;
mod error;
mod fork_server;
mod host;
mod lifecycle;
pub mod log;
mod merge;
mod output;
mod pool;
mod process_tree;
pub mod render;
pub mod sandbox;
mod signals;
mod spec;
mod supervisor;
pub mod transcript;
mod vendor;
mod worktree;

pub use askup_worktree::WorktreeOptions;
pub use checkpoint::Checkpoint;
pub use error::{Error, IoContext};
pub use fork_server::run_fork_server;
pub use host::{Host, Leader};
pub use merge::build_merge_call;
pub use pool::{FORK_SERVER_COMMAND, PoolCommand, RunnerEvent, RunnerMessage, RunnerPool, Stream};
pub use signals::Interrupts;
pub use spec::{Options, Origin, RunnerSpec, SandboxOptions};
pub use vendor::check_vendor;
pub use worktree::{DetachedExecutor, read_worktree_reports};
