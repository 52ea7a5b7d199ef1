//! The mailbox against a model, on a disk that fails, tears and rots.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail the test")]

mod commit;
mod compression;
mod damage;
mod disk;
mod faults;
mod index;
mod reading;
mod workload;
