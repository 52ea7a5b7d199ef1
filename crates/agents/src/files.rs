//! Writing files that a vendor's program reads.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::{Error, Options};

/// A directory for one vendor's files. It is in askup's own, which agents may not change.
pub fn vendor_dir(options: &Options, name: &str) -> Result<PathBuf, Error> {
    let dir = options.state_dir()?.path().join("vendors").join(name);
    DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(Error::file("create", &dir))?;
    Ok(dir)
}

/// Gives a file this text in one step, and keeps its permissions. Through a symbolic link, the target is changed.
pub fn replace(path: &Path, text: &str) -> Result<(), Error> {
    let write = || -> io::Result<()> {
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let dir = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        fs::create_dir_all(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(text.as_bytes())?;
        if let Ok(old) = path.metadata() {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.as_file().sync_all()?;
        file.persist(&path).map(drop).map_err(|error| error.error)
    };
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    write().map_err(Error::file("write", path))
}

/// Returns the path in the environment variable `name`, unless it is unset or empty.
pub fn read_path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
