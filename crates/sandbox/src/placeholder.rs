//! Keeps a protected name from being created.
//!
//! Only an existing path can be mounted read-only, so a placeholder takes the name while any sandbox needs it. For a
//! file it is a socket inode, which git neither lists nor cleans. For a directory it is a directory that ignores itself.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode};

use crate::ReservedPath;
use crate::error::IoContext;

/// The sticky bit distinguishes a placeholder from the person's own file.
const MARKER_BIT: u32 = 0o1000;
const IGNORE_RULES: &str = "# askup reserves this directory while a sandbox runs.\n*\n";

pub fn is_placeholder(metadata: &Metadata) -> bool {
    metadata.mode() & MARKER_BIT != 0 && (metadata.is_dir() || metadata.file_type().is_socket())
}

/// Takes a shared lock on each parent directory, which tells other sandboxes that the placeholders are in use.
pub fn lock_parents(reserved: &[ReservedPath]) -> io::Result<Vec<File>> {
    let parents: BTreeSet<&Path> = reserved.iter().filter_map(|entry| entry.path.parent()).collect();
    let lock_parent = |parent: &Path| {
        let directory = File::open(parent)?;
        directory.lock_shared().map(|()| directory)
    };
    parents.into_iter().map(|parent| lock_parent(parent).path_context("lock", parent)).collect()
}

/// Creates the placeholder unless the path exists or its directory cannot be written.
pub fn create_placeholder(ReservedPath { path, is_directory }: &ReservedPath) -> io::Result<()> {
    let result = if *is_directory {
        // The person may go on to keep keys in it.
        DirBuilder::new().mode(0o700 | MARKER_BIT).create(path).and_then(|()| {
            io::Write::write_all(&mut File::create_new(path.join(".gitignore"))?, IGNORE_RULES.as_bytes())
        })
    } else {
        rustix::fs::mknodat(CWD, path, FileType::Socket, Mode::from_raw_mode(0o400 | MARKER_BIT), 0)
            .map_err(io::Error::from)
    };
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::ReadOnlyFilesystem) => Ok(()),
        // The owner of a directory could make it writable.
        Err(error) if error.kind() == ErrorKind::PermissionDenied && !is_parent_owned(path) => Ok(()),
        result => result.path_context("reserve", path),
    }
}

fn is_parent_owned(path: &Path) -> bool {
    let metadata = path.parent().and_then(|parent| parent.metadata().ok());
    metadata.is_none_or(|metadata| metadata.uid() == rustix::process::geteuid().as_raw())
}

/// Removes the placeholders in each directory that no sandbox has locked.
pub fn remove_unused_placeholders(reserved: &[ReservedPath]) {
    for ReservedPath { path, .. } in reserved {
        let Some(parent) = path.parent().and_then(|parent| File::open(parent).ok()) else { continue };
        if parent.try_lock().is_ok()
            && let Ok(metadata) = path.symlink_metadata()
            && is_placeholder(&metadata)
        {
            drop(if metadata.is_dir() { release_directory(path) } else { fs::remove_file(path) });
        }
    }
}

/// Removes a placeholder directory, or makes it an ordinary one if the host has put files in it.
fn release_directory(path: &Path) -> io::Result<()> {
    let ignore_file = path.join(".gitignore");
    match fs::read_to_string(&ignore_file).unwrap_or_default().strip_prefix(IGNORE_RULES) {
        Some("") => fs::remove_file(&ignore_file)?,
        Some(added_rules) => fs::write(&ignore_file, format!("/.gitignore\n{added_rules}"))?,
        None => {}
    }
    fs::remove_dir(path).or_else(|_| fs::set_permissions(path, Permissions::from_mode(0o700)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_stay_until_last_lock_is_released() {
        let root = tempfile::tempdir().unwrap();
        let reserved = [(".askup", true), (".claude", true), (".envrc", false)]
            .map(|(name, is_directory)| ReservedPath { path: root.path().join(name), is_directory });
        let lock = lock_parents(&reserved).unwrap();
        reserved.iter().for_each(|entry| create_placeholder(entry).unwrap());
        fs::write(root.path().join(".claude/settings.json"), "{}").unwrap();
        remove_unused_placeholders(&reserved);
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 3);

        drop(lock);
        remove_unused_placeholders(&reserved);
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
        assert_eq!(fs::read_dir(root.path().join(".claude")).unwrap().count(), 1);
        assert!(!is_placeholder(&root.path().join(".claude").metadata().unwrap()));
    }
}
