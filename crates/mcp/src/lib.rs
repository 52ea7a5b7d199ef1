//! The Model Context Protocol on standard input and output, in both its forms: with the `initialize` handshake, and
//! without. It holds no policy.
//!
//! [`Proxy`] stands between a client and a server, and lets a tool call through only once the leader allows it.
//! [`Server`] gives a model the tools to lead other agents.

mod batches;
mod calls;
mod leader;
mod proxy;
mod serve;
mod wire;

pub use proxy::{BadName, Proxy, ServerName, ServerProcess};
pub use serve::{Guest, Server};
