//! Reads the journal: the log, policy replay, suggested rules, statistics and telemetry.
//!
//! A [`History`] joins the journal's records into one [`Entry`] for each request. It needs no leader, and never
//! delays one that is running.

mod entry;
mod filter;
mod history;
mod judges;
mod line;
mod parallel;
mod relocation;
mod replay;
mod search;
pub mod stats;
mod subject;
pub mod suggest;
pub mod telemetry;

pub use entry::{Ending, Entry, Step};
pub use filter::{Fate, Filter};
pub use history::{History, Progress};
pub use line::{Csv, Line, Secrets, moment};
pub use replay::{Change, Replayed};
pub use search::{Cursor, Page};
pub use stats::Stats;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Journal(#[from] askup_mailbox::Error),
    #[error(transparent)]
    Policy(#[from] askup_policy::Error),
    #[error("cannot read Claude Code's transcripts in {}: {cause}", path.display())]
    Transcript { path: std::path::PathBuf, cause: std::io::Error },
    #[error("cannot export telemetry: {0}")]
    Telemetry(String),
}
