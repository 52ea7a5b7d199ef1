//! Free disk space: the warning before it runs out, and the reserve that lets pruning work once it has.

use std::fs::{self, File};
use std::path::Path;

use crate::error::{Doing, Result, if_present};
use crate::layout::Layout;

const LOW_SPACE_BYTES: u64 = 256 << 20;
const MAX_RESERVE_BYTES: u64 = 4 << 20;

fn get_free_bytes(directory: &Path) -> Option<u64> {
    rustix::fs::statvfs(directory).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Returns a warning if the file system that holds `directory` is nearly full.
pub fn check_free_space(directory: &Path) -> Option<String> {
    is_space_low(directory).then(|| {
        format!(
            "the disk that holds {} has less than {} MiB free, and the leader stops when it is full; free some space, \
             or drop old history with `askup prune --before 30d`",
            directory.display(),
            LOW_SPACE_BYTES >> 20
        )
    })
}

pub(crate) fn is_space_low(directory: &Path) -> bool {
    get_free_bytes(directory).is_some_and(|bytes| bytes < LOW_SPACE_BYTES)
}

/// Allocates the reserve, unless it exists. It takes at most an eighth of the free space.
pub(crate) fn create_reserve(layout: &Layout) -> Result<()> {
    let (path, length) = (layout.reserve(), MAX_RESERVE_BYTES.min(get_free_bytes(&layout.0).unwrap_or(0) / 8));
    if length == 0 || fs::metadata(&path).is_ok_and(|metadata| metadata.len() >= length) {
        return Ok(());
    }
    let file = File::create(&path).doing("create", &path)?;
    rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, length)
        .map_err(Into::into)
        .doing("allocate", &path)
}

/// Returns whether there was a reserve.
pub(crate) fn release_reserve(layout: &Layout) -> Result<bool> {
    Ok(if_present(fs::remove_file(layout.reserve())).doing("remove", &layout.reserve())?.is_some())
}
