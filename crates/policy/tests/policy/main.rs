//! The permission model, through its public API and on a real file tree.
#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod cases;
mod files;
mod levels;
mod presets;
mod properties;
mod review;
mod sandbox;
mod store;
mod tree;
mod trust;
