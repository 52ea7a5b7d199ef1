//! Commands for agents that people start themselves.

mod hook;
mod install;

pub use hook::Hook;
pub use install::Install;
