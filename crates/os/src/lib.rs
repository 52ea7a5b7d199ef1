//! Operating-system interfaces: the process table, spawning, descriptor passing, file watching and bounded reads.

pub mod alarm;
pub mod bounded_read;
pub mod cached_lookup;
pub mod change_queue;
pub mod descriptor;
pub mod group_reaper;
pub mod process_table;
pub mod scheduling;
pub mod search_path;
pub mod signal;
pub mod spawn;
pub mod subreaper;
pub mod watch;
