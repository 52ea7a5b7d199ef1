//! The durable mailbox of askup: a write-ahead journal in front of sled.
//!
//! The journal is the truth and the audit trail. sled holds the records that were live at one point in it, so that
//! start-up replays only what came later. [`Mailbox`] writes; [`Journal`] reads, with or without a running writer.

mod archive;
mod disk;
mod error;
mod follow;
mod format;
mod index;
mod journal;
mod layout;
mod mailbox;
mod prune;
mod recover;
mod repair;
mod segment;
mod space;
mod stored;
mod writer;

pub use disk::{Disk, RealDisk};
pub use error::{Damage, Error};
pub use follow::Follower;
pub use format::{Hash, JOURNAL_FORMAT, Position};
pub use index::{INDEX_FORMAT, host_index};
pub use journal::{Journal, Verified};
pub use mailbox::{Batch, Callback, Mailbox, Observer, Options, SpaceObserver};
pub use prune::{Pruned, prune_closed};
pub use recover::Recovery;
pub use repair::{Repaired, repair};
pub use segment::{Frame, Segment};
pub use space::check_free_space;
