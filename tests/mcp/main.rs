//! `askup mcp proxy` and `askup mcp serve`.

mod client;
mod proxy;
mod real;
mod serve;
#[path = "../support/mod.rs"]
mod support;
