//! Restores a mount after the host has replaced or removed its mount point.
//!
//! A mount covers a file, not a name. When an editor saves by renaming, or git removes a file, the kernel drops the mount.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};

use super::{InitPlan, mounts};
use crate::error::IoContext;
use crate::layout::Mount;
use crate::{ReservedPath, placeholder, system};

/// How long the host's program gets to create the file again before a placeholder takes its name.
const REPLACEMENT_DELAY: Duration = Duration::from_millis(100);

pub struct MountWatcher<'a> {
    events: OwnedFd,
    directories: HashMap<i32, &'a Path>,
    mounts: BTreeMap<&'a Path, &'a Mount>,
    reserved: &'a [ReservedPath],
}

impl<'a> MountWatcher<'a> {
    pub fn start(plan: &'a InitPlan) -> io::Result<Self> {
        const HINT: &str =
            "watch protected files (raise the sysctls fs.inotify.max_user_instances and max_user_watches)";
        let mounts = plan.outer_mounts.iter().map(|(path, mount)| (Path::new(path), mount));
        // Every system has secrets in `/etc`, and a user has a limited number of watches.
        let mounts: BTreeMap<_, _> = mounts
            .filter(|(path, mount)| matches!(mount, Mount::Hidden | Mount::Protected) && !path.starts_with("/etc"))
            .collect();
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).context(HINT)?;
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_TO | WatchFlags::MOVED_FROM;
        let mut directories = HashMap::new();
        for directory in mounts.keys().filter_map(|path| path.parent()).collect::<BTreeSet<_>>() {
            match inotify::add_watch(&events, directory, flags) {
                Err(rustix::io::Errno::NOENT) => {}
                watch => drop(directories.insert(watch.context(HINT)?, directory)),
            }
        }
        Ok(Self { events, directories, mounts, reserved: &plan.reserved })
    }

    /// Handles the pending events. All processes of the sandbox are stopped while a mount is missing.
    pub fn repair_mounts(&self) -> io::Result<()> {
        let mut changed = self.read_changed_paths()?;
        changed.retain(|path| !is_mount_point(path));
        if changed.is_empty() {
            return Ok(());
        }
        system::signal_namespace(libc::SIGSTOP);
        std::thread::sleep(REPLACEMENT_DELAY);
        changed.extend(self.read_changed_paths()?);
        for path in changed.into_iter().filter(|path| !is_mount_point(path)) {
            let reserved = self.reserved.iter().find(|entry| entry.path == path);
            let cover_path =
                if self.mounts.get(path) == Some(&&Mount::Hidden) { mounts::hide_path } else { mounts::protect_path };
            match reserved.map_or(Ok(()), placeholder::create_placeholder).and_then(|()| cover_path(path)) {
                // Its creation will be another event.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => result.path_context("restore the mount over", path)?,
            }
        }
        system::signal_namespace(libc::SIGCONT);
        Ok(())
    }

    fn read_changed_paths(&self) -> io::Result<BTreeSet<&'a Path>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut reader, mut changed) = (inotify::Reader::new(&self.events, &mut buffer), BTreeSet::new());
        loop {
            match reader.next() {
                Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => changed.extend(self.mounts.keys()),
                Ok(event) => {
                    let Some((directory, name)) = self.directories.get(&event.wd()).zip(event.file_name()) else {
                        continue;
                    };
                    let path = directory.join(OsStr::from_bytes(name.to_bytes()));
                    changed.extend(self.mounts.get_key_value(path.as_path()).map(|(path, _)| *path));
                }
                Err(rustix::io::Errno::AGAIN) => return Ok(changed),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl AsFd for MountWatcher<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

fn is_mount_point(path: &Path) -> bool {
    let status = rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
    status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
