use std::fs;
use std::path::PathBuf;

use crate::error::{Doing, Result, if_present};

/// The names of the files in a mailbox's directory.
#[derive(Clone, Debug)]
pub(crate) struct Layout(pub PathBuf);

impl Layout {
    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    pub fn segment(&self, number: u64) -> PathBuf {
        self.journal().join(format!("{number:010}.log"))
    }

    /// The records that were live where the oldest segment begins. It exists once something has been pruned.
    pub fn base(&self) -> PathBuf {
        self.journal().join("base")
    }

    /// A position that the journal is known to have reached on disk.
    pub fn head(&self) -> PathBuf {
        self.journal().join("head")
    }

    /// Zeroed space that becomes the next segment.
    pub fn spare(&self) -> PathBuf {
        self.journal().join("spare")
    }

    /// Space that pruning frees when the disk is full.
    pub fn reserve(&self) -> PathBuf {
        self.0.join("reserve")
    }

    pub fn index(&self) -> PathBuf {
        self.0.join("sled")
    }

    /// The numbers of the segments that exist, in order.
    pub fn segments(&self) -> Result<Vec<u64>> {
        let dir = self.journal();
        let mut numbers = Vec::new();
        for entry in if_present(fs::read_dir(&dir)).doing("list", &dir)?.into_iter().flatten() {
            let name = entry.doing("list", &dir)?.file_name();
            numbers.extend(name.to_str().and_then(|name| name.strip_suffix(".log")?.parse::<u64>().ok()));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }
}
