//! Writes `DIR/mailbox` afresh from `DIR/records.jsonl`, as a fixture of the present format.

use std::error::Error;
use std::fs;
use std::path::PathBuf;

use askup_mailbox::{Batch, Mailbox, Options, prune_closed};
use askup_protocol::Timestamp;

/// The first records are pruned, so that the journal has a base. They must all stay live, in the order of their keys.
const PRUNED: usize = 4;

fn main() -> Result<(), Box<dyn Error>> {
    let dir = PathBuf::from(std::env::args_os().nth(1).ok_or("name the fixture's directory")?);
    let records = fs::read_to_string(dir.join("records.jsonl"))?;
    let records = records.lines().map(serde_json::from_str).collect::<Result<Vec<_>, _>>()?;
    let dir = dir.join("mailbox");
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    let (pruned, kept) = records.split_at_checked(PRUNED).ok_or("there are too few records")?;
    for (index, batch) in [pruned].into_iter().chain(kept.chunks(11)).enumerate() {
        let (mailbox, _) =
            Mailbox::open(&dir, Options { segment_bytes: 1024, min_compressed_bytes: Some(0), ..Options::default() })?;
        mailbox.commit(Batch { records: batch.to_vec(), ..Batch::default() });
        mailbox.close();
        if index == 0 {
            prune_closed(&dir, Timestamp::now())?;
        }
    }
    Ok(fs::remove_file(dir.join("sled.lock"))?)
}
