//! The least that any program could take on this machine.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use super::{World, time};

/// About the size of a request.
pub const SMALL: usize = 300;

/// A file of zeros, which is the cheapest kind to sync.
pub struct Disk(File);

impl Disk {
    pub fn new(world: &World) -> Self {
        let file = File::create(world.root().join("floor")).unwrap();
        file.write_all_at(&[0; 4096], 0).and_then(|()| file.sync_all()).unwrap();
        Self(file)
    }

    /// One write and one `fdatasync`.
    pub fn sync(&self, bytes: usize) -> Duration {
        let data = vec![fastrand::u8(..); bytes];
        time(|| self.0.write_all_at(&data, 0).and_then(|()| self.0.sync_data()).unwrap())
    }
}

/// Another process, which sends back what it gets on a Unix socket.
pub struct Echo(UnixStream, Child);

impl Echo {
    pub fn new() -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (input, output) = (OwnedFd::from(theirs.try_clone().unwrap()), OwnedFd::from(theirs));
        Self(ours, Command::new("cat").stdin(input).stdout(output).spawn().unwrap())
    }

    pub fn round_trip(&mut self) -> Duration {
        let mut bytes = [0; SMALL];
        time(|| self.0.write_all(&bytes).and_then(|()| self.0.read_exact(&mut bytes)).unwrap())
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        drop(self.1.kill().and_then(|()| self.1.wait()));
    }
}
