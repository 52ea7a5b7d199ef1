//! The leader of askup: a state machine, and the server that drives it.
//!
//! [`machine`] decides, and has no socket, disk or clock. [`Leader`] gives it those. To embed a leader:
//!
//! ```no_run
//! use askup_leader::Leader;
//! use askup_protocol::StateDir;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let leader = Leader::builder(StateDir::from_env()?).start()?;
//! leader.serve_until(std::future::pending()).await?;
//! # Ok(()) }
//! ```

mod cached_files;
mod calls;
pub mod evaluation;
pub mod group;
pub mod machine;
mod server;

pub use askup_hooks::{BoxFuture, Case, Decider, Opinion};
pub use server::{Background, Builder, Error, Leader};
