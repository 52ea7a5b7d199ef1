//! The swarm file and the scheduler. It decides nothing.
//!
//! [`Swarm::read`] turns a file into a [`Plan`], which is plain data, and [`Run`] executes one on this host.
//! [`spawn`] starts a single agent. Either way, [`askup_runner`] supervises the processes.

mod budget;
mod error;
mod file;
mod follow_up;
mod history;
mod merge;
mod plan;
mod request;
mod retention;
mod rules;
mod run;
mod scheduler;
mod scratch;
mod spawn;
mod spawn_service;
mod task;

pub use askup_runner::{
    Host, Interrupts, Leader, Options, SandboxOptions, Stream, WorktreeOptions, read_worktree_reports,
};
pub use budget::build_budget;
pub use error::Error;
pub use file::{PARALLEL_ITEMS, Prompt, Swarm, for_each_item, read_items, restrict_mode, schema};
pub use follow_up::{Sent, send_message};
pub use history::History;
pub use merge::{MergeReport, MergeRequest, is_inside_agent, merge_worktrees};
pub use plan::{Plan, Task};
pub use request::{RunRequest, RunSource};
pub use retention::prune_runs;
pub use run::{Halt, Progress, Run, Stopper};
pub use scratch::move_to_scratch;
pub use spawn::{Spawned, connect_worker, continue_children, spawn};
pub use spawn_service::run_spawn_service;
pub use task::{PromptTask, start_task};
