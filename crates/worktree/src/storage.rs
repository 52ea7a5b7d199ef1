//! Small files that several askup processes share: atomic writes, locks and removal.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{IoContext, Result};

pub(crate) fn create_private_directory(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).with_path("create", path)
}

/// Returns `None` if the file does not exist.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read(path) {
        Err(error) if askup_os::bounded_read::is_missing(&error) => Ok(None),
        bytes => serde_json::from_slice(&bytes.with_path("read", path)?).map(Some).with_path("parse", path),
    }
}

/// Replaces the file atomically.
pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace_json(path, value, false).with_path("write", path)
}

/// Like [`write_json`], and the content survives a power loss.
pub(crate) fn write_json_durably(path: &Path, value: &impl Serialize) -> Result<()> {
    replace_json(path, value, true).with_path("write", path)
}

fn replace_json(path: &Path, value: &impl Serialize, is_durable: bool) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(&serde_json::to_vec(value)?)?;
    if is_durable {
        file.as_file().sync_data()?;
    }
    Ok(file.persist(path).map(drop)?)
}

/// Returns the sorted entries of `directory`, or none if it cannot be read.
pub(crate) fn list_directory(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(directory).into_iter().flatten().flatten().map(|e| e.path()).collect();
    paths.sort();
    paths
}

/// Copies an index with its modification time, which git compares with its entries'. A missing source removes the copy.
pub(crate) fn copy_index(source: &Path, destination: &Path) -> Result<()> {
    match File::open(source) {
        Err(error) if error.kind() == ErrorKind::NotFound => remove_file(destination),
        file => copy_open_file(file.with_path("read", source)?, destination).with_path("write", destination),
    }
}

/// Copies the content and modification time of `source`.
pub(crate) fn copy_open_file(mut source: File, destination: &Path) -> io::Result<()> {
    let mut copy = tempfile::NamedTempFile::new_in(destination.parent().unwrap_or(destination))?;
    io::copy(&mut source, copy.as_file_mut())?;
    copy.as_file().set_modified(source.metadata()?.modified()?)?;
    Ok(copy.persist(destination).map(drop)?)
}

pub(crate) fn remove_file(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_path("remove", path),
    }
}

/// Removes a directory tree, if it exists, including directories that a build made read-only.
pub(crate) async fn remove_tree(path: &Path) -> Result<()> {
    let root = path.to_owned();
    let removal = run_blocking(move || match fs::remove_dir_all(&root) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let mut directories = vec![root.clone()];
            while let Some(directory) = directories.pop() {
                fs::set_permissions(&directory, Permissions::from_mode(0o700))?;
                directories.extend(list_directory(&directory).into_iter().filter(|p| !p.is_symlink() && p.is_dir()));
            }
            fs::remove_dir_all(&root)
        }
        result => result,
    });
    removal.await.with_path("remove", path)
}

pub(crate) async fn run_blocking<T: Send + 'static>(
    operation: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(operation).await?
}

/// Returns a file name that identifies `parts`.
pub(crate) fn hash_paths(parts: &[&Path]) -> String {
    let bytes = parts.iter().map(|part| part.as_os_str().as_bytes()).collect::<Vec<_>>().join(&0);
    blake3::hash(&bytes).to_hex()[..16].into()
}

pub(crate) fn generate_suffix() -> String {
    // Forked runners would share the state of the thread's generator.
    let time = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    format!("{:06x}", fastrand::Rng::with_seed(time ^ (u64::from(std::process::id()) << 40)).u32(..1 << 24))
}

/// An exclusive advisory lock, which the kernel releases however its holder ends.
#[derive(Debug)]
pub(crate) struct FileLock(File);

impl FileLock {
    pub async fn acquire(path: &Path) -> Result<Self> {
        if let Some(lock) = Self::try_acquire(path)? {
            return Ok(lock);
        }
        let file = open_lock_file(path)?;
        run_blocking(move || file.lock().map(|()| Self(file))).await.with_path("lock", path)
    }

    /// Locks the directory itself, which leaves no file in it.
    pub async fn acquire_directory(path: &Path) -> Result<Self> {
        let file = File::open(path).with_path("open", path)?;
        run_blocking(move || file.lock().map(|()| Self(file))).await.with_path("lock", path)
    }

    pub fn try_acquire(path: &Path) -> Result<Option<Self>> {
        let file = open_lock_file(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_path("lock", path),
        }
    }

    pub fn is_held(path: &Path) -> bool {
        File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Returns a descriptor that keeps the lock held for as long as a child process has it open.
    pub fn duplicate(&self) -> io::Result<File> {
        self.0.try_clone()
    }
}

fn open_lock_file(path: &Path) -> Result<File> {
    File::options().create(true).truncate(false).read(true).write(true).open(path).with_path("open", path)
}
