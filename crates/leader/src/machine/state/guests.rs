//! The guests that this leader has seen, by name.

use std::sync::Arc;

use askup_protocol::Timestamp;
use askup_protocol::record::Asker;
use foldhash::HashMap;

/// Past this many, the guests that are neither connected nor waiting are forgotten.
const MAX_IDLE_GUESTS: usize = 2048;

pub struct Guest {
    pub asker: Arc<Asker>,
    /// A guest that gave no name reads the person's messages, and has no mailbox of its own.
    pub has_mailbox: bool,
    pub last_seen_at: Timestamp,
}

#[derive(Default)]
pub struct Guests {
    by_name: HashMap<String, Guest>,
    count_after_sweep: usize,
}

impl Guests {
    pub fn insert(&mut self, asker: &Arc<Asker>, is_named: bool, now: Timestamp) {
        if self.by_name.len() >= 2 * self.count_after_sweep + MAX_IDLE_GUESTS {
            // A connection or an open request holds another reference.
            self.by_name.retain(|_, guest| Arc::strong_count(&guest.asker) > 1);
            self.count_after_sweep = self.by_name.len();
        }
        let has_mailbox = is_named || self.get(&asker.name).is_some_and(|guest| guest.has_mailbox);
        self.by_name.insert(asker.name.clone(), Guest { asker: Arc::clone(asker), has_mailbox, last_seen_at: now });
    }

    /// Forgets the guest of this very connection.
    pub fn remove(&mut self, asker: &Arc<Asker>) {
        if self.get(&asker.name).is_some_and(|guest| Arc::ptr_eq(&guest.asker, asker)) {
            self.by_name.remove(&asker.name);
        }
    }

    pub fn get(&self, name: &str) -> Option<&Guest> {
        self.by_name.get(name)
    }
}
