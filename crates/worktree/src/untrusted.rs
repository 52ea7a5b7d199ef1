//! Reads and writes a directory that a sandboxed agent can modify at the same time.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

use crate::git::to_path;

/// Directories nested more deeply are not listed.
const MAX_DEPTH: usize = 32;
/// The largest ref file or reflog that is read.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// A directory in which no operation follows a symbolic link or blocks on a special file.
pub(crate) struct UntrustedDirectory(OwnedFd);

impl UntrustedDirectory {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    fn open_directory(&self, path: &Path, creates: bool) -> io::Result<OwnedFd> {
        path.components().try_fold(self.0.try_clone()?, |parent, component| {
            let Component::Normal(name) = component else { return Err(ErrorKind::InvalidInput.into()) };
            if creates {
                // If this fails for any reason but that the directory exists, so does `openat`.
                _ = fs::mkdirat(&parent, name, Mode::RWXU);
            }
            Ok(fs::openat(&parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
        })
    }

    fn open_parent<'a>(&self, path: &'a Path, creates: bool) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.open_directory(parent, creates)?, name))
    }

    /// Opens a regular file for reading.
    pub fn open_file(&self, path: impl AsRef<Path>) -> io::Result<File> {
        let (parent, name) = self.open_parent(path.as_ref(), false)?;
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(fs::openat(parent, name, flags, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(ErrorKind::InvalidInput.into()) }
    }

    pub fn read_text(&self, path: impl AsRef<Path>) -> Option<String> {
        let mut bytes = Vec::new();
        self.open_file(path).ok()?.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Returns the paths of the regular files below `directory`, each starting with `directory`.
    pub fn list_files(&self, directory: &str) -> Vec<PathBuf> {
        let (mut files, mut directories) = (Vec::new(), vec![PathBuf::from(directory)]);
        while let Some(directory) = directories.pop() {
            let Ok(descriptor) = self.open_directory(&directory, false) else { continue };
            for entry in fs::Dir::read_from(&descriptor).into_iter().flatten().map_while(Result::ok) {
                let name = entry.file_name();
                let Ok(status) = fs::statat(&descriptor, name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
                let path = directory.join(to_path(name.to_bytes()));
                match FileType::from_raw_mode(status.st_mode) {
                    _ if matches!(name.to_bytes(), b"." | b"..") => {}
                    FileType::RegularFile => files.push(path),
                    FileType::Directory if path.components().count() < MAX_DEPTH => directories.push(path),
                    _ => {}
                }
            }
        }
        files.sort();
        files
    }

    /// Makes `destination` a hard link to the regular file at `path`.
    pub fn link_file(&self, path: &Path, destination: &Path) -> io::Result<()> {
        let (parent, name) = self.open_parent(path, false)?;
        fs::linkat(parent, name, fs::CWD, destination, AtFlags::empty())?;
        if destination.symlink_metadata()?.is_file() { Ok(()) } else { std::fs::remove_file(destination) }
    }

    pub fn remove_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let (parent, name) = self.open_parent(path.as_ref(), false)?;
        Ok(fs::unlinkat(parent, name, AtFlags::empty())?)
    }

    /// Moves the file or link at `path` to the same path in `destination`, and removes the parents that this empties.
    ///
    /// Returns `false` if there is none.
    pub fn move_file(&self, path: &Path, destination: &Self) -> io::Result<bool> {
        let is_file = |(parent, name): &(OwnedFd, &OsStr)| {
            fs::statat(parent, *name, AtFlags::SYMLINK_NOFOLLOW)
                .is_ok_and(|status| FileType::from_raw_mode(status.st_mode) != FileType::Directory)
        };
        let Some((parent, name)) = self.open_parent(path, false).ok().filter(is_file) else { return Ok(false) };
        fs::renameat(parent, name, destination.open_parent(path, true)?.0, name)?;
        for (parent, name) in path.ancestors().skip(1).flat_map(|directory| self.open_parent(directory, false)) {
            _ = fs::unlinkat(parent, name, AtFlags::REMOVEDIR);
        }
        Ok(true)
    }

    /// Replaces a file under git's lock protocol. `write` runs with the lock held, and returns whether to go on.
    ///
    /// Returns `false` if the file is locked or `write` declined.
    pub fn replace_file(&self, path: &str, write: impl FnOnce(&mut File) -> io::Result<bool>) -> io::Result<bool> {
        let (parent, name) = self.open_parent(path.as_ref(), true)?;
        let mut lock_name = name.to_owned();
        lock_name.push(".lock");
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut lock = match fs::openat(&parent, &lock_name, flags, Mode::RUSR | Mode::WUSR) {
            Err(rustix::io::Errno::EXIST) => return Ok(false),
            descriptor => File::from(descriptor?),
        };
        let result = write(&mut lock)
            .and_then(|is_written| Ok(is_written && fs::renameat(&parent, &lock_name, &parent, name).map(|()| true)?));
        if !matches!(result, Ok(true)) {
            _ = fs::unlinkat(&parent, &lock_name, AtFlags::empty());
        }
        result
    }

    /// Returns `false` if the file is locked.
    pub fn write_file(&self, path: &str, content: impl AsRef<[u8]>) -> io::Result<bool> {
        self.replace_file(path, |file| file.write_all(content.as_ref()).map(|()| true))
    }
}
