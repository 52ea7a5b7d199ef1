//! Translates each vendor's approval protocol into askup's. It holds no policy.
//!
//! [`Options::program`] says how to start a vendor's agent, and [`drive`] talks to the started process until its work
//! ends. The caller owns the process, its standard error and its descendants. [`hook`] is for sessions that people
//! start themselves.
//!
//! ```no_run
//! use std::process::Stdio;
//! use askup_agents::{Options, drive};
//!
//! # async fn example(worker: askup_client::Worker) -> Result<(), Box<dyn std::error::Error>> {
//! let options = Options::new("claude".parse()?, "Fix the failing test.", "/srv/site");
//! let program = options.program()?;
//! let mut child = tokio::process::Command::new(&program.name)
//!     .args(&program.arguments)
//!     .envs(program.environment)
//!     .current_dir(&options.dir)
//!     .stdin(Stdio::piped())
//!     .stdout(Stdio::piped())
//!     .kill_on_drop(true)
//!     .spawn()?;
//! let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).ok_or("no pipes")?;
//! let print_event = |event| println!("{event:?}");
//! let finished = drive(&options, stdin, stdout, &worker, &print_event, std::future::pending()).await;
//! finished.result?;
//! # Ok(()) }
//! ```

mod acp;
mod approvals;
mod budget;
mod claude;
mod codex;
mod driver;
mod error;
mod files;
mod gemini;
pub mod hook;
mod input;
mod json;
mod opencode;
mod options;
pub mod rpc;
mod sandbox;
mod session;
mod supervisor;
mod team;
mod usage;
mod vendor;

pub use driver::{Finished, drive};
pub use error::Error;
pub use options::{McpServer, Options, Program, SANDBOX_NOTE};
pub use supervisor::{CallGuard, Supervisor};
pub use vendor::{BrokenRelease, Kind, UnknownKind, Vendor};
