//! Finds programs on `PATH`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Returns the first executable file called `name` in the absolute directories of `search_path`.
pub fn find_program(search_path: &OsStr, name: impl AsRef<Path>) -> Option<PathBuf> {
    let is_executable =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let directories = env::split_paths(search_path).filter(|directory| directory.is_absolute());
    directories.map(|directory| directory.join(&name)).find(is_executable)
}

/// Returns this process's `PATH` for askup's own programs: without relative entries, and with those in projects last.
///
/// An agent can write directories such as `.venv/bin`, and could otherwise shadow `git` or `bwrap` there.
pub fn build_trusted_path() -> OsString {
    let (home, current) = (env::home_dir(), env::current_dir().ok());
    let is_project = |directory: &Path| {
        directory.parent().is_some()
            && home.as_ref().is_none_or(|home| !home.starts_with(directory))
            && (current.as_deref() == Some(directory) || directory.join(".git").exists())
    };
    let search_path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let mut directories = Vec::from_iter(env::split_paths(&search_path).filter(|directory| directory.is_absolute()));
    directories.sort_by_cached_key(|directory| directory.ancestors().any(is_project));
    env::join_paths(directories).unwrap_or_default()
}
