//! Claude Code, Codex and ACP agents, and the vendors' hooks.

mod harness;
mod hook;
mod install;
#[path = "../support/markdown.rs"]
mod markdown;
mod models;
mod protocols;
mod real_agents;
mod real_control;
mod real_guide;
mod real_hooks;
mod real_lifecycle;
mod real_merge;
mod real_project;
mod real_sandbox;
mod real_swarm;
#[path = "../support/mod.rs"]
mod support;
