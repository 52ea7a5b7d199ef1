//! Change notification with no thread: a change that was made before [`ChangeQueue::drain`] is called is in its result.

use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// The `statfs` types of ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS, F2FS and bcachefs. Network and FUSE file systems can
/// change with no notification.
const LOCAL_FILE_SYSTEMS: [u32; 8] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010, 0xca45_1a4e];

/// Identifies a watched inode.
pub type WatchId = i32;

pub struct ChangeQueue {
    inotify: OwnedFd,
    mount_table: File,
    /// The number of watches that leaves half of the user's limit to other programs.
    pub capacity: usize,
}

impl ChangeQueue {
    pub fn new() -> io::Result<Self> {
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches")?;
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            mount_table: File::open("/proc/self/mountinfo")?,
            capacity: limit.trim().parse::<usize>().map_err(io::Error::other)? / 2,
        })
    }

    /// Watches the names in a directory, or the content of a file. Fails for a link, or a file system that is not local.
    pub fn watch(&self, path: &str, is_directory: bool) -> io::Result<WatchId> {
        if !LOCAL_FILE_SYSTEMS.contains(&(rustix::fs::statfs(path)?.f_type as u32)) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let flags = match is_directory {
            true => WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR,
            false if fs::symlink_metadata(path)?.is_file() => WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE,
            false => return Err(io::ErrorKind::Unsupported.into()),
        };
        Ok(inotify::add_watch(&self.inotify, path, flags | WatchFlags::DONT_FOLLOW)?)
    }

    /// Calls `on_change` for each change, with whether it ended the watch. Fails if changes were lost or the mount table
    /// changed, after which any path may have changed.
    pub fn drain(&self, mut on_change: impl FnMut(WatchId, bool)) -> io::Result<()> {
        if poll(&mut [PollFd::new(&self.mount_table, PollFlags::PRI)], Some(&Timespec::default()))? > 0 {
            return Err(io::Error::other("the mount table changed"));
        }
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            match reader.next() {
                Err(Errno::AGAIN) => return Ok(()),
                Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => return Err(Errno::OVERFLOW.into()),
                event => event.map(|event| on_change(event.wd(), event.events().contains(ReadFlags::IGNORED)))?,
            }
        }
    }
}
