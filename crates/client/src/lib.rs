//! The worker and approver SDK of askup.
//!
//! A [`Worker`] asks the leader whether a tool call may run, and waits for the one decision:
//!
//! ```no_run
//! use askup_client::Worker;
//!
//! # async fn example() -> Result<(), askup_client::Error> {
//! let worker = Worker::builder().name("reviewer").connect().await?;
//! let decision = worker.ask(worker.shell("cargo test")).await?;
//! if decision.is_allow() {
//!     // Run it, using `decision.updated_input` if that is set.
//! }
//! # Ok(()) }
//! ```
//!
//! An [`Approver`] sees what is pending and answers one request or many:
//!
//! ```no_run
//! use askup_client::{Approver, Event, Response};
//!
//! # async fn example() -> Result<(), askup_client::Error> {
//! let approver = Approver::connect().await?;
//! let mut watch = approver.watch();
//! loop {
//!     if let Event::Pending(request) = watch.next().await? {
//!         let outcome = approver.answer(request.ticket, Response::deny().with_message("Not today.")).await?;
//!         println!("decided {}, lost {}", outcome.won.len(), outcome.lost.len());
//!     }
//! }
//! # }
//! ```
//!
//! Both outlast any outage of the leader: they reconnect and send again what is unanswered. [`blocking`] has the same
//! for programs with no async runtime.

mod approver;
mod ask;
pub mod blocking;
mod connect;
mod error;
mod link;
mod named;
mod once;
mod supervision;
pub mod view;
mod watch;
mod worker;

pub use approver::Approver;
pub use ask::{Ask, Transcript};
pub use askup_protocol::*;
pub use connect::{Builder, Dial};
pub use error::Error;
pub use watch::Watch;
pub use worker::{Consulted, LeaseGuard, Posted, Worker};
