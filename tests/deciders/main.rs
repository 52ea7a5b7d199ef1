//! Hooks, the classifier and their race with the person, through the real binary.

mod auto_mode;
mod denials;
mod descriptions;
mod eval;
mod hooks;
mod model;
mod pre_tool_use;
mod reports;
mod restart;
mod rig;
#[path = "../support/mod.rs"]
mod support;
