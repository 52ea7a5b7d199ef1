use std::fs;

use askup_os::watch::Watcher;
use askup_protocol::record::Record;
use crossbeam_channel::Receiver;

use crate::error::{Doing, Result};
use crate::layout::Layout;
use crate::recover::create_dir;
use crate::{Error, Journal, Position, Segment};

/// Yields records as they are written. The kernel wakes it; it does not poll.
pub struct Follower {
    layout: Layout,
    segment: Option<Segment>,
    /// All before this has been passed on.
    position: Position,
    changes: Receiver<()>,
    _watcher: Watcher,
}

impl Journal {
    /// Follows the journal from `position` on. It need not exist yet.
    pub fn follow(&self, position: Position) -> Result<Follower, Error> {
        let dir = self.layout.journal();
        create_dir(&dir)?;
        let (changed, changes) = crossbeam_channel::bounded(1);
        let mut watcher = Watcher::new(move |_| _ = changed.try_send(())).doing("watch", &dir)?;
        watcher.watch(&dir).doing("watch", &dir)?;
        Ok(Follower { layout: self.layout.clone(), segment: None, position, changes, _watcher: watcher })
    }
}

impl Follower {
    /// Waits for more records, and returns them in order.
    pub fn wait(&mut self) -> Result<Vec<Record>, Error> {
        loop {
            // Once a later segment exists this one is complete, so the listing must come before the read.
            let later = self.layout.segments()?.into_iter().find(|number| *number > self.position.segment);
            let records = self.read_new()?;
            match later {
                _ if !records.is_empty() => return Ok(records),
                Some(segment) => (self.segment, self.position) = (None, Position { segment, ..Position::ORIGIN }),
                None => self.changes.recv().map_err(|_| Error::Stopped)?,
            }
        }
    }

    fn read_new(&mut self) -> Result<Vec<Record>> {
        let path = self.layout.segment(self.position.segment);
        let segment = match &mut self.segment {
            Some(segment) => segment.refresh().map(|()| segment)?,
            None if fs::exists(&path).doing("read", &path)? => self.segment.insert(Segment::read(path, 0)?),
            None => return Ok(Vec::new()),
        };
        let mut records = Vec::new();
        let seen = segment.frames().partition_point(|frame| frame.start.is_before(&self.position));
        segment.frames()[seen..].iter().try_for_each(|frame| segment.decode(frame, |record| records.push(record)))?;
        self.position = segment.end();
        Ok(records)
    }
}
