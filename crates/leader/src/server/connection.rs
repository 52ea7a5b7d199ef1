//! Accepting connections, and feeding their frames to the machine.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use askup_protocol::{Code, Fault, FromLeader, Side, Socket, VERSION, frame, limits};
use rustix::process::{Resource, getrlimit};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::spawn_local;

use super::delivery::Outbox;
use super::driver::Driver;
use crate::machine::{ConnId, Input};

/// A connection gives way to the others after this many frames.
const FRAMES_PER_TURN: usize = 128;
/// How long to leave new connections queued when there are no file descriptors for them.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(super) async fn accept(driver: Rc<Driver>, listener: UnixListener, side: Side) {
    let (open, most) = (Rc::new(()), most_connections(side));
    loop {
        match listener.accept().await {
            Ok((socket, _)) if Rc::strong_count(&open) > most => {
                let message = format!("the leader has {most} connections, which is the limit");
                let message = if most < limits::CONNECTIONS { message + " under its `ulimit -Hn`" } else { message };
                Outbox::new(socket).iter().for_each(|outbox| turn_away(outbox, Fault::new(Code::Limit, &message)));
            }
            Ok((socket, _)) => {
                let (driver, open) = (Rc::clone(&driver), Rc::clone(&open));
                spawn_local(async move {
                    serve(&driver, socket, side).await;
                    drop(open);
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Workers never get the last file descriptors, which the person and the journal need.
fn most_connections(side: Side) -> usize {
    let files = getrlimit(Resource::Nofile).current.and_then(|files| usize::try_from(files).ok());
    let room = files.filter(|_| side == Side::Worker).map(|files| files.saturating_sub((files / 16).clamp(32, 256)));
    room.map_or(limits::CONNECTIONS, |room| room.clamp(1, limits::CONNECTIONS))
}

async fn serve(driver: &Rc<Driver>, socket: UnixStream, side: Side) {
    let peer = socket.peer_cred().ok().filter(|peer| peer.uid() == rustix::process::geteuid().as_raw());
    let Ok(outbox) = Outbox::new(socket) else { return };
    let Some(peer) = peer else {
        return turn_away(&outbox, Fault::new(Code::NotPermitted, "this leader serves only its own user"));
    };
    let pid = peer.pid().and_then(|pid| u32::try_from(pid).ok()).filter(|pid| *pid != 0);
    let conn = driver.register(side, pid, &outbox);
    match read_frames(driver, conn, side, &outbox.socket).await {
        Ok(()) => outbox.close(),
        Err(fault) => turn_away(&outbox, fault),
    }
    driver.unregister(side, conn);
}

fn turn_away(outbox: &Arc<Outbox>, fault: Fault) {
    let mut bytes = Vec::new();
    if frame::encode(&FromLeader::Refused(fault), &mut bytes).is_ok() {
        outbox.send(&bytes);
    }
    outbox.close();
}

/// Ends with `Ok` when the client goes, and with a fault when it sends what is not a frame.
async fn read_frames(driver: &Rc<Driver>, conn: ConnId, side: Side, socket: &Socket) -> Result<(), Fault> {
    let too_large = |_| Fault::new(Code::Limit, format!("a frame may take at most {} bytes", limits::FRAME_BYTES));
    let (mut frames, mut handled) = (frame::Reader::default(), 0);
    while frames.fill(socket).await {
        while let Some(body) = frames.take().map_err(too_large)? {
            if handled == 0
                && let Some(version) = frame::version(body).filter(|version| *version != VERSION)
            {
                let message = format!(
                    "the leader speaks protocol {VERSION} and this client {version}; restart the leader with the same askup"
                );
                return Err(Fault::new(Code::Version, message));
            }
            let message = frame::decode(body).map_err(|error| Fault::new(Code::Invalid, error.to_string()))?;
            driver.enqueue(side, Input::Received(conn, message), body.len());
            handled += 1;
            if handled % FRAMES_PER_TURN == 0 {
                driver.yield_to_others().await;
            }
        }
        driver.wait_until(|machine| !machine.is_backlogged(conn)).await;
    }
    Ok(())
}
