//! Joins the leaders of many hosts over NATS JetStream. It decides nothing.
//!
//! ```text
//! leader ─ relay ── pages of events, on a stream ──▶ hub ─ any front end
//!                ◀── signed calls, and outcomes ───
//! ```
//!
//! [`relay`] is one more approver of its own leader, which stays the only arbiter of its requests. [`hub`] merges all
//! hosts behind an ordinary approver. [`submit`] puts a swarm on a work queue, from which hosts that [`join`] take it.
//!
//! NATS is trusted with nothing but delivery. Every message is signed by a key in the receiver's [`Keyring`], and no
//! stream holds the only copy of anything: whatever NATS loses is sent again.

mod bus;
mod call;
mod config;
mod error;
mod hub;
mod keyring;
mod keys;
mod linux;
mod listing;
mod mirror;
mod notices;
mod relay;
mod seal;
mod tail;
mod tasks;

pub use config::Config;
pub use error::Error;
pub use hub::hub;
pub use keyring::{Keyring, Role};
pub use keys::{Peer, PublicKey};
pub use notices::Notices;
pub use relay::relay;
pub use tasks::{LOST_AFTER, Terms, join, submit};
