use askup_protocol::record::{Key, Record};
use foldhash::{HashMap, HashSet};

/// Records to put, and with `None`, keys to remove.
pub(crate) type Delta = HashMap<Key, Option<Record>>;

/// How the live records differ from those in sled. A request that comes and goes between two updates leaves nothing.
#[derive(Default)]
pub(crate) struct Changes {
    stored: HashSet<Key>,
    delta: Delta,
    /// How much journal a start would have to replay.
    pub journal_bytes: u64,
}

impl Changes {
    pub fn after(stored: HashSet<Key>) -> Self {
        Self { stored, ..Self::default() }
    }

    pub fn apply(&mut self, record: Record) {
        record.closes(|key| {
            if self.stored.contains(&key) {
                self.delta.insert(key, None);
            } else {
                self.delta.remove(&key);
            }
        });
        self.restore(record);
    }

    /// Takes a record from a snapshot, in which it closes nothing.
    pub fn restore(&mut self, record: Record) {
        if let Some(key) = record.key() {
            self.delta.insert(key, Some(record));
        }
    }

    /// Hands the difference over, and counts it as stored.
    pub fn take(&mut self) -> Delta {
        for (key, record) in &self.delta {
            match record {
                Some(_) => self.stored.insert(key.clone()),
                None => self.stored.remove(key),
            };
        }
        self.journal_bytes = 0;
        std::mem::take(&mut self.delta)
    }
}
