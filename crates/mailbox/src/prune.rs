use std::fs;
use std::path::Path;
use std::sync::Arc;

use askup_protocol::Timestamp;

use crate::disk::{Output, sync_parent};
use crate::error::{Doing, Result, if_present};
use crate::layout::Layout;
use crate::recover::Live;
use crate::stored::FrameBuilder;
use crate::{Disk, Error, Journal, Mailbox, Options, archive, space};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pruned {
    pub segments: u64,
    pub bytes: u64,
}

/// Does what [`Mailbox::prune`] does, with no mailbox open. The caller must hold the leader's lock.
pub fn prune_closed(dir: &Path, before: Timestamp) -> Result<Pruned, Error> {
    let layout = Layout(dir.into());
    let mut closed = Pruned::default();
    if space::is_space_low(dir) {
        // Both are made again, and pruning has to write before it can remove anything.
        if_present(fs::remove_dir_all(layout.index())).doing("remove", &layout.index())?;
        if_present(fs::remove_file(layout.spare())).doing("remove", &layout.spare())?;
        // Opening the mailbox takes space, so the segments that are already closed go first.
        closed = prune(&layout, &Options::default().disk, before)?;
    }
    let build_options = || Options { min_compressed_bytes: None, ..Options::default() };
    let (done, result) = crossbeam_channel::bounded(1);
    let failed = done.clone();
    let on_failure = Box::new(move |error| drop(failed.try_send(Err(error))));
    let (mailbox, _) = Mailbox::open(dir, Options { on_failure: Some(on_failure), ..build_options() })?;
    mailbox.prune(before, move |pruned| drop(done.try_send(pruned)));
    mailbox.close();
    let pruned = result.recv().map_err(|_| Error::Stopped)??;
    // Opening it again replaces sled's files, which may hold bytes of what was pruned.
    Mailbox::open(dir, build_options())?;
    Ok(Pruned { segments: closed.segments + pruned.segments, bytes: closed.bytes + pruned.bytes })
}

/// Drops the oldest segments, as far as they hold nothing written after `before`. What was live at the cut goes into
/// the base first. It never touches the newest segment, so the writer goes on meanwhile.
pub(crate) fn prune(layout: &Layout, disk: &Arc<dyn Disk>, before: Timestamp) -> Result<Pruned> {
    let journal = Journal::open(&layout.0)?;
    if journal.segments().is_empty() {
        return Ok(Pruned::default());
    }
    let uses_reserve = space::is_space_low(&layout.0) && space::release_reserve(layout)?;
    let (mut live, mut start) = (None, journal.start());
    for number in journal.segments().start..journal.segments().end.saturating_sub(1) {
        let segment = journal.segment(number)?;
        if segment.frames().iter().any(|frame| !frame.is_empty() && frame.written_at() > before) {
            break;
        }
        let live = match &mut live {
            Some(live) => live,
            None => {
                let live = live.insert(Live::default());
                journal.base(|record| live.restore(record))?;
                live
            }
        };
        segment.frames().iter().try_for_each(|frame| segment.check_chain(frame))?;
        segment.decode_all(|record| live.apply(record))?;
        start = segment.end().next_segment();
    }
    if let Some(live) = live {
        let mut frame = FrameBuilder::default();
        frame.begin();
        live.into_sorted().iter().try_for_each(|record| frame.add(record))?;
        let mut base = Output::create(disk, layout.base().with_extension("new"))?;
        base.write(&start.to_header(), 0)?;
        base.write(frame.finish(start, 0, Timestamp::now()).0, start.offset)?;
        base.publish(layout.base())?;
    }
    let mut pruned = Pruned::default();
    for number in layout.segments()?.into_iter().filter(|number| *number < start.segment) {
        let path = layout.segment(number);
        pruned.bytes += fs::metadata(&path).doing("read", &path)?.len();
        pruned.segments += 1;
        disk.remove(&path).doing("remove", &path)?;
    }
    sync_parent(&**disk, &layout.base())?;
    pruned.bytes += archive::remove_unused_inputs(layout, &**disk)?;
    if uses_reserve {
        _ = space::create_reserve(layout);
    }
    Ok(pruned)
}
