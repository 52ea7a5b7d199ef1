//! Taking a state directory: its lock, and its two sockets.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use askup_protocol::{Side, StateDir};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Error;

const SIDES: [Side; 2] = [Side::Worker, Side::Approver];
/// A leader that was just killed holds its lock until the kernel has torn it down.
const DYING_LEADER: Duration = Duration::from_millis(750);

/// The right to lead in one directory. The kernel drops the lock however the process ends.
pub(super) struct Claim {
    state_dir: StateDir,
    listeners: Vec<(Side, UnixListener)>,
    sockets: Vec<FileIdentity>,
    _lock: File,
}

/// A path, and the file that was there. Another leader's file at the same path has another identity.
pub(super) struct FileIdentity {
    path: PathBuf,
    device_and_inode: (u64, u64),
}

impl FileIdentity {
    pub fn read(path: PathBuf) -> Result<Self, Error> {
        let metadata = fs::metadata(&path).map_err(failed("examine", &path))?;
        Ok(Self { path, device_and_inode: (metadata.dev(), metadata.ino()) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_in_place(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|metadata| (metadata.dev(), metadata.ino()) == self.device_and_inode)
    }
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action, path: path.into(), cause }
}

fn private_dir(path: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed("create", path))?;
    fs::set_permissions(path, Permissions::from_mode(0o700)).map_err(failed("make private", path))
}

impl Claim {
    /// Changes nothing if another leader has the directory.
    pub fn take(state_dir: &StateDir) -> Result<Self, Error> {
        private_dir(state_dir.path())?;
        let path = state_dir.lock();
        let mut lock = File::options().create(true).append(true).open(&path).map_err(failed("open", &path))?;
        let start = Instant::now();
        while let Err(error) = lock.try_lock() {
            match error {
                TryLockError::WouldBlock if start.elapsed() < DYING_LEADER => thread::sleep(Duration::from_millis(2)),
                TryLockError::WouldBlock => {
                    let pid = fs::read_to_string(&path).ok().and_then(|text| text.trim().parse().ok());
                    return Err(Error::AlreadyRunning { dir: state_dir.path().into(), pid });
                }
                TryLockError::Error(cause) => return Err(failed("lock", &path)(cause)),
            }
        }
        lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id())).map_err(failed("write", &path))?;
        // Each worker takes a descriptor, and the usual soft limit is a thousand.
        let limit = getrlimit(Resource::Nofile);
        if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
            tracing::warn!(%error, "cannot raise the limit on open files");
        }
        Ok(Self { state_dir: state_dir.clone(), listeners: Vec::new(), sockets: Vec::new(), _lock: lock })
    }

    pub fn listen(&mut self) -> Result<(), Error> {
        // The approver's comes first: a client that finds only the worker's takes itself to be in a sandbox.
        for side in SIDES.into_iter().rev() {
            private_dir(&self.state_dir.socket_dir(side))?;
            let path = self.state_dir.socket(side);
            // Whoever holds the lock knows that any socket there is stale.
            drop(fs::remove_file(&path));
            let bound = self.state_dir.with_socket_path(side, |path| UnixListener::bind(path));
            self.listeners.push((side, bound.map_err(failed("listen on", &path))?));
            self.sockets.push(FileIdentity::read(path)?);
        }
        Ok(())
    }

    pub fn listener(&mut self, side: Side) -> Result<tokio::net::UnixListener, Error> {
        let index =
            self.listeners.iter().position(|(other, _)| *other == side).ok_or(io::ErrorKind::NotConnected.into());
        let listener = index.map(|index| self.listeners.swap_remove(index).1).and_then(|listener| {
            listener.set_nonblocking(true)?;
            tokio::net::UnixListener::from_std(listener)
        });
        listener.map_err(failed("listen on", &self.state_dir.socket(side)))
    }

    /// Call it while the listeners are open, since an open socket's inode cannot be reused.
    pub fn remove_own_sockets(&self) {
        self.sockets
            .iter()
            .filter(|socket| socket.is_in_place())
            .for_each(|socket| drop(fs::remove_file(socket.path())));
    }
}
