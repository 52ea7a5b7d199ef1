//! Speaks the leader's protocol to front ends in this process.

use std::sync::Arc;
use std::{fmt, io};

use askup_client::Dial;
use askup_protocol::{Event, FromLeader, Snapshot, ToLeader, frame};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::WriteHalf;
use tokio::task::JoinSet;
use tokio_util::codec::FramedRead;

use super::Hub;

/// The hub's tasks end when the last approver or watch that holds this is dropped.
pub(super) struct Server {
    pub hub: Arc<Hub>,
    pub _tasks: JoinSet<()>,
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("all hosts")
    }
}

impl Dial for Server {
    fn dial(self: Arc<Self>) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        tokio::spawn(serve(Arc::clone(&self.hub), ours));
        Ok(theirs)
    }
}

/// A connection carries either operations or one watch.
async fn serve(hub: Arc<Hub>, mut stream: UnixStream) -> Option<()> {
    let (reader, mut writer) = stream.split();
    let (mut frames, mut calls, hub) = (FramedRead::new(reader, frame::codec()), FuturesUnordered::new(), &hub);
    loop {
        tokio::select! {
            Some(reply) = calls.next() => write(&mut writer, [reply]).await?,
            body = frames.next() => match frame::decode(&body?.ok()?).ok()? {
                ToLeader::Hello { .. } => write(&mut writer, [FromLeader::Welcome { agent: None }]).await?,
                ToLeader::Op { seq, op, .. } => calls.push(async move {
                    match hub.carry_out(op).await {
                        Ok(reply) => FromLeader::Replied { seq, reply },
                        Err(fault) => FromLeader::Failed { seq, fault },
                    }
                }),
                ToLeader::Watch { .. } => break,
                _ => {}
            },
        }
    }
    let (Snapshot { pending, agents, problems }, mut batches) = hub.board.lock().watch();
    let events = agents.into_iter().map(Event::Agent).chain(pending.into_iter().map(Event::Pending));
    let snapshot = events.chain([Event::Problems(problems)]).map(FromLeader::Event);
    let snapshot: Vec<_> =
        [FromLeader::SnapshotStart].into_iter().chain(snapshot).chain([FromLeader::SnapshotEnd]).collect();
    write(&mut writer, snapshot).await?;
    loop {
        tokio::select! {
            batch = batches.recv() => write(&mut writer, Arc::unwrap_or_clone(batch.ok()?).into_iter().map(FromLeader::Event)).await?,
            _ = frames.next() => return None,
        }
    }
}

async fn write(writer: &mut WriteHalf<'_>, messages: impl IntoIterator<Item = FromLeader>) -> Option<()> {
    let mut bytes = Vec::new();
    messages.into_iter().try_for_each(|message| frame::encode(&message, &mut bytes)).ok()?;
    writer.write_all(&bytes).await.ok()
}
