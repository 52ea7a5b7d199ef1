//! The host directory that holds an agent's `/tmp`, its private caches and its sandbox's own files.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::error::IoContext;
use crate::{ReservedPath, channel, placeholder};

/// Lists the placeholders of the sandbox. It is written only while the directory is locked.
const MANIFEST_NAME: &str = "reserved";

/// It is removed when it is dropped, with the placeholders that no other sandbox uses.
#[derive(Debug)]
pub struct Storage {
    path: PathBuf,
    _lock: File,
}

impl Storage {
    /// Creates a directory with a random name in `parent`.
    pub fn create(parent: &Path) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        let directory = builder.prefix("sandbox-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent);
        let path = directory.path_context("create a directory in", parent)?.keep().canonicalize()?;
        let lock = File::open(&path)?;
        lock.lock()?;
        Ok(Self { path, _lock: lock })
    }

    /// Removes the storage and the placeholders of each sandbox in `parent` whose owner was killed.
    pub fn remove_abandoned(parent: &Path) {
        for path in fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if path.join(MANIFEST_NAME).exists()
                && let Ok(lock) = File::open(&path)
                && lock.try_lock().is_ok()
            {
                drop(Self { path, _lock: lock });
            }
        }
    }

    pub(crate) fn record_placeholders(&self, reserved: &[ReservedPath]) -> io::Result<()> {
        fs::write(self.path.join(MANIFEST_NAME), channel::encode_body(&reserved)?)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn create_directory(&self, name: impl AsRef<Path>) -> io::Result<PathBuf> {
        let path = self.path.join(name);
        fs::create_dir_all(&path).path_context("create", &path)?;
        Ok(path)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let manifest = fs::read(self.path.join(MANIFEST_NAME)).unwrap_or_default();
        placeholder::remove_unused_placeholders(
            &channel::decode_message::<Vec<ReservedPath>>(&manifest).unwrap_or_default(),
        );
        if fs::remove_dir_all(&self.path).is_err() {
            // Overlay work directories and Go's module cache deny access to their owner.
            grant_owner_access(&self.path);
            drop(fs::remove_dir_all(&self.path));
        }
    }
}

fn grant_owner_access(root: &Path) {
    let mut pending = vec![root.to_owned()];
    while let Some(directory) = pending.pop() {
        drop(fs::set_permissions(&directory, Permissions::from_mode(0o700)));
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        pending.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
}
