//! Dropping what old runs left in the state directory.

use std::fs::{self, DirEntry, File};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use askup_protocol::{StateDir, Timestamp};

use crate::error::{IoContext, Result};
use crate::history;

/// Removes the logs of the runs that are over and wrote nothing since `before`, and says how many runs that was.
pub fn prune_runs(state_dir: &StateDir, before: Timestamp) -> Result<usize> {
    let before = UNIX_EPOCH + Duration::from_millis(before.0);
    let is_old = |entry: &DirEntry| entry.metadata().and_then(|entry| entry.modified()).is_ok_and(|at| at < before);
    let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
    let mut removed = 0;
    for run in entries(&state_dir.runs()).filter(is_old).map(|run| run.path()) {
        if entries(&run).all(|file| is_old(&file))
            && let Ok(lock) = File::open(&run)
            && lock.try_lock().is_ok()
        {
            fs::remove_dir_all(&run).with_path("remove", &run)?;
            removed += 1;
        }
    }
    for record in entries(&history::get_directory(state_dir)).filter(is_old).map(|record| record.path()) {
        if File::open(&record).is_ok_and(|record| record.try_lock().is_ok()) {
            fs::remove_file(&record).with_path("remove", &record)?;
        }
    }
    Ok(removed)
}
