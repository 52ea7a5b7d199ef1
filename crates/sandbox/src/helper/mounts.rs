//! Performs the mounts of a table.
//!
//! Agents can write to some of the directories on the way, so no symbolic link is followed in any path.

use std::ffi::{CStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::error::IoContext;
use crate::layout::Mount;
use crate::paths;
use crate::placeholder::is_placeholder;
use crate::system::{self, format_descriptor_path};

/// Opens `path` below `root`. If its last component is a symbolic link, that link itself is opened.
fn open_below(root: impl AsFd, path: &Path) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    let resolve = ResolveFlags::NO_SYMLINKS;
    Ok(rustix::fs::openat2(root, path, flags, Mode::empty(), resolve)?.into())
}

pub fn open_path(path: impl AsRef<Path>) -> io::Result<File> {
    open_below(CWD, path.as_ref())
}

/// Opens the parent of `path`, and creates it first if it is missing.
fn open_parent(path: &Path) -> io::Result<(File, &Path)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    Ok((open_mount_point(parent, true)?, name.as_ref()))
}

/// Opens `path`, and creates it first if it is missing.
fn open_mount_point(path: &Path, is_directory: bool) -> io::Result<File> {
    match open_path(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let (parent, name) = open_parent(path)?;
            if is_directory {
                rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(0o755))?;
            } else {
                rustix::fs::openat(&parent, name, OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, Mode::RUSR)?;
            }
            open_below(&parent, name)
        }
        result => result,
    }
}

pub fn bind_mount(source: &File, target: &File, is_writable: bool) -> io::Result<()> {
    let tree: OwnedFd = system::clone_mount_tree(source.as_fd())?;
    if !is_writable {
        system::set_mount_read_only(tree.as_fd(), true)?;
    }
    system::attach_mount_tree(tree.as_fd(), target.as_fd())
}

fn mount_file_system(file_system: &CStr, target: &File, options: &str) -> io::Result<()> {
    system::mount(file_system, &format_descriptor_path(target), libc::MS_NOSUID | libc::MS_NODEV, options)
}

/// Performs `mounts` in order. Their sources are paths below `source_root`.
pub fn mount_all(mounts: &[(OsString, Mount)], source_root: &Path) -> io::Result<()> {
    let source_root = open_path(source_root)?;
    let open_source = |path: &Path| open_below(&source_root, path.strip_prefix("/").unwrap_or(path));
    // A source may be covered by an earlier mount, so all are opened first.
    let open_bind_source = |mount: &Mount| match mount {
        Mount::Bind { source, .. } | Mount::Overlay { lower: source, .. } => open_source(source).map(Some),
        _ => Ok(None),
    };
    let sources: Vec<io::Result<Option<File>>> = mounts.iter().map(|(_, mount)| open_bind_source(mount)).collect();
    let mut sealed: Vec<&Path> = Vec::new();
    for ((destination, mount), source) in mounts.iter().zip(sources) {
        let destination = Path::new(destination);
        let perform = || match (mount, source?) {
            (Mount::Bind { is_writable, .. }, Some(source)) => {
                bind_mount(&source, &open_mount_point(destination, source.metadata()?.is_dir())?, *is_writable)
            }
            (Mount::Overlay { storage, .. }, Some(lower)) => mount_overlay(&lower, &open_source(storage)?, destination),
            (Mount::Symlink(target), _) => create_symlink(target, destination),
            (Mount::Pinned, _) => open_mount_point(destination, true).and_then(|path| bind_mount(&path, &path, true)),
            (Mount::Protected, _) => protect_path(destination),
            (Mount::Hidden, _) if open_path(destination).is_ok_and(|path| !is_directory(&path)) => {
                hide_path(destination)
            }
            (Mount::Empty | Mount::Hidden, _) => {
                let has_children = || {
                    mounts
                        .iter()
                        .any(|(path, _)| Path::new(path).parent().is_some_and(|parent| parent.starts_with(destination)))
                };
                let is_needed = *mount == Mount::Empty || open_path(destination).is_ok() || has_children();
                if is_needed {
                    let options = if *mount == Mount::Empty { "mode=755" } else { "mode=311" };
                    mount_file_system(c"tmpfs", &open_mount_point(destination, true)?, options)?;
                    sealed.push(destination);
                }
                Ok(())
            }
            _ => Ok(()),
        };
        match { perform }() {
            // The path was removed after the layout was built.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => result.path_context("mount", destination)?,
        }
    }
    sealed.into_iter().try_for_each(seal_mount)
}

fn is_directory(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.is_dir())
}

/// Makes the mount at `path` read-only, but not the mounts below it.
pub fn seal_mount(path: &Path) -> io::Result<()> {
    system::set_mount_read_only(open_path(path)?.as_fd(), false).path_context("seal", path)
}

fn create_symlink(target: &Path, link: &Path) -> io::Result<()> {
    let (parent, name) = open_parent(link)?;
    match rustix::fs::symlinkat(target, &parent, name) {
        // The host's own link is visible there.
        Err(Errno::EXIST | Errno::ROFS) => Ok(()),
        result => Ok(result?),
    }
}

fn mount_overlay(lower: &File, storage: &File, destination: &Path) -> io::Result<()> {
    let (target, storage_path) = (open_mount_point(destination, true)?, format_descriptor_path(storage));
    for name in ["upper", "work"] {
        std::fs::create_dir_all(format!("{storage_path}/{name}"))?;
    }
    // Without `volatile`, unmounting would flush the whole file system that holds the storage.
    let options = format!(
        "lowerdir={},upperdir={storage_path}/upper,workdir={storage_path}/work,userxattr,volatile",
        format_descriptor_path(lower)
    );
    // Some file systems cannot hold an overlay. The cache is then private and writable, but starts empty.
    mount_file_system(c"overlay", &target, &options)
        .or_else(|_| bind_mount(&open_below(storage, "upper".as_ref())?, &target, true))
}

pub fn protect_path(path: &Path) -> io::Result<()> {
    let target = open_path(path)?;
    let metadata = target.metadata()?;
    // Tools that copy a tree fail on a socket.
    if is_placeholder(&metadata) && !metadata.is_dir() {
        return bind_mount(&open_path(paths::EMPTY_FILE)?, &target, false);
    }
    bind_mount(&target, &target, false)
}

pub fn hide_path(path: &Path) -> io::Result<()> {
    let target = open_path(path)?;
    if is_directory(&target) {
        return mount_file_system(c"tmpfs", &target, "mode=311").and_then(|()| seal_mount(path));
    }
    bind_mount(&open_path(paths::UNREADABLE_FILE)?, &target, false)
}
