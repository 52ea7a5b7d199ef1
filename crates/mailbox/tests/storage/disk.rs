//! A disk that knows what has been synced, fails on demand, and can show what a power cut would leave.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, ThreadId};

use askup_mailbox::{Disk, RealDisk};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    /// This operation fails, and later ones work.
    Once(u64),
    /// This operation and all later ones fail.
    From(u64),
    /// No file can grow once they hold this many bytes in all.
    Full(u64),
}

struct Contents {
    /// Keeps the inode's number from being reused.
    _file: File,
    durable: Vec<u8>,
    unsynced: Vec<(u64, Vec<u8>)>,
}

#[derive(Default)]
pub struct State {
    fault: Fault,
    pub operations: u64,
    pub syncs: u64,
    pub failed: bool,
    /// The threads on which a write or sync of the journal itself has failed.
    pub failed_on: Vec<ThreadId>,
    used: u64,
    files: HashMap<u64, Contents>,
    durable_names: BTreeMap<OsString, u64>,
}

pub struct FaultyDisk {
    journal: PathBuf,
    state: Mutex<State>,
}

fn overwrite(image: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    image.resize(image.len().max(offset + bytes.len()), 0);
    image[offset..offset + bytes.len()].copy_from_slice(bytes);
}

impl State {
    fn step(&mut self, growth: u64) -> io::Result<()> {
        self.operations += 1;
        let error = match self.fault {
            Fault::Once(at) if self.operations == at => io::Error::other("a planted fault"),
            Fault::From(at) if self.operations >= at => io::Error::other("a planted fault"),
            Fault::Full(room) if self.used + growth > room => io::ErrorKind::StorageFull.into(),
            _ => {
                self.used += growth;
                return Ok(());
            }
        };
        self.failed = true;
        let thread = thread::current();
        if !matches!(thread.name(), Some("askup-zero" | "askup-maintain")) {
            self.failed_on.push(thread.id());
        }
        Err(error)
    }

    fn contents(&mut self, file: &File) -> &mut Contents {
        let new = || Contents { _file: file.try_clone().unwrap(), durable: Vec::new(), unsynced: Vec::new() };
        self.files.entry(file.metadata().unwrap().ino()).or_insert_with(new)
    }
}

impl FaultyDisk {
    pub fn new(mailbox: &Path, fault: Fault) -> Self {
        Self { journal: mailbox.join("journal"), state: Mutex::new(State { fault, ..State::default() }) }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn heal(&self) {
        self.state().fault = Fault::None;
    }

    fn names(&self) -> BTreeMap<OsString, u64> {
        let entries = self.journal.read_dir().into_iter().flatten().map(Result::unwrap);
        entries.map(|entry| (entry.file_name(), entry.metadata().unwrap().ino())).collect()
    }

    /// Writes out a mailbox as a power cut might leave this one. With seed 0 all that was not synced is lost;
    /// otherwise each piece of each such write lands, vanishes or is garbled.
    pub fn power_cut(&self, seed: u64, into: &Path) {
        const PIECE: usize = 64;
        let (state, mut rng) = (self.state(), fastrand::Rng::with_seed(seed));
        let names = if seed == 0 || rng.bool() { state.durable_names.clone() } else { self.names() };
        fs::create_dir_all(into.join("journal")).unwrap();
        for (name, inode) in names {
            let Some(contents) = state.files.get(&inode) else { continue };
            let mut image = contents.durable.clone();
            for (offset, bytes) in contents.unsynced.iter().filter(|_| seed != 0) {
                for (index, piece) in bytes.chunks(PIECE).enumerate() {
                    let at = *offset as usize + index * PIECE;
                    // Writing a sector's own bytes over it cannot change it.
                    let is_same = contents.durable.get(at..at + piece.len()) == Some(piece);
                    match rng.u8(..8) {
                        0 => {}
                        1 if !is_same => {
                            overwrite(&mut image, at, &piece.iter().map(|_| rng.u8(..)).collect::<Vec<_>>())
                        }
                        _ => overwrite(&mut image, at, piece),
                    }
                }
            }
            fs::write(into.join("journal").join(name), image).unwrap();
        }
    }
}

impl Disk for FaultyDisk {
    fn write(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut state = self.state();
        let result = state.step((offset + bytes.len() as u64).saturating_sub(file.metadata()?.len()));
        let written = if result.is_ok() { bytes } else { &bytes[..bytes.len() / 2] };
        state.contents(file).unsynced.push((offset, written.to_vec()));
        RealDisk.write(file, written, offset).and(result)
    }

    /// As on Linux, a failed sync forgets the writes: they can still be read, but no later sync stores them.
    fn sync(&self, file: &File) -> io::Result<()> {
        let mut state = self.state();
        let unsynced = std::mem::take(&mut state.contents(file).unsynced);
        state.step(0)?;
        state.syncs += 1;
        for (offset, bytes) in unsynced {
            overwrite(&mut state.contents(file).durable, offset as usize, &bytes);
        }
        Ok(())
    }

    fn sync_dir(&self, dir: &File) -> io::Result<()> {
        let mut state = self.state();
        state.step(0)?;
        if dir.metadata()?.ino() == self.journal.metadata()?.ino() {
            state.durable_names = self.names();
        }
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.step(0).and_then(|()| RealDisk.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.step(0).and_then(|()| RealDisk.remove(path))
    }
}
