//! The log, replay, suggestions, statistics and telemetry, over journals that the tests write.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail the test")]

mod log;
mod replay;
mod scribe;
mod search;
mod suggest;
mod telemetry;
