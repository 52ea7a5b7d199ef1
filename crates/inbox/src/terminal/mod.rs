//! The terminal inbox.
//!
//! `App` holds all state and touches no clock, socket or terminal: events and keys go in, operations and frames come
//! out. This module is the loop around it.

mod actions;
mod agent;
mod app;
mod dialog;
mod draw;
mod editor;
mod guard;
mod help;
mod jobs;
mod list;
mod modes;
mod overview;
mod panes;
mod past;
mod preview;
mod questions;
mod reader;
mod review;
mod screen;
mod sheet;
mod start;
#[cfg(test)]
mod tests;
mod text;
mod transcript;

use std::io::{self, IsTerminal};
use std::mem::take;
use std::pin::pin;
use std::time::{Duration, Instant};

use askup_protocol::{Op, RunId, Timestamp};
use crossterm::event::EventStream;
use futures_util::StreamExt;
use futures_util::stream::{self, FuturesUnordered};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep_until, timeout};

use self::app::App;
use self::screen::Screen;
use crate::feed::{Feed, Update};
use crate::workspace::{WorkMonitor, Workspace};

/// Under a flood of events, frames are at least this far apart. A key is always drawn at once.
const FRAME: Duration = Duration::from_millis(16);
/// How long leaving waits for the leader to confirm answers that are on their way.
const PARTING: Duration = Duration::from_secs(3);

/// Why the inbox closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Left {
    /// The person pressed `q`.
    Quit,
    /// The person pressed Ctrl-C, or the process got `SIGINT`, `SIGTERM` or `SIGHUP`.
    Interrupted,
    /// The caller's future finished.
    Ended,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the inbox needs a terminal; without one, use `askup pending`, `askup approve` and `askup deny`")]
    NoTerminal,
    #[error("cannot use the terminal: {0}")]
    Terminal(#[from] io::Error),
    #[error(transparent)]
    Leader(#[from] askup_client::Error),
    #[error("the leader has not confirmed the last answer; `askup pending` shows what still waits")]
    Unconfirmed,
}

/// Whether standard input and output are a terminal that can show the inbox.
pub fn is_available() -> bool {
    io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Shows the inbox until the person leaves or `until` finishes. The agents and requests of `first` are listed first.
///
/// The terminal is restored on return, on a panic, and if the future is dropped. Nothing else may print meanwhile.
/// From the first call on, `SIGINT`, `SIGTERM` and `SIGHUP` no longer end the process by themselves.
pub async fn run(workspace: &Workspace, first: Option<RunId>, until: impl Future<Output = ()>) -> Result<Left, Error> {
    if !is_available() {
        return Err(Error::NoTerminal);
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let approver = workspace.approver();
    let (mut feed, mut until) = (Feed::start(approver), pin!(until));
    let mut screen = Screen::enter()?;
    let mut terminal_events = EventStream::new();
    let (mut watched_agent, mut transcript_changes, mut work_monitor) = (None, stream::pending().boxed(), None);
    let mut app = App::new(first, Instant::now(), Timestamp::now());
    let (mut calls, mut jobs) = (FuturesUnordered::new(), FuturesUnordered::new());
    let (mut next_frame, mut stale) = (Instant::now(), true);
    let mut news = Vec::new();

    let left = loop {
        if stale && app.now >= next_frame {
            app.on_events(take(&mut news));
            screen.show(&mut app)?;
            (next_frame, stale) = (Instant::now() + FRAME, false);
        }
        let agent = app.transcript.agent();
        if std::mem::replace(&mut watched_agent, agent.map(|agent| agent.id)) != watched_agent {
            transcript_changes =
                agent.map_or(stream::pending().boxed(), |agent| workspace.backend().watch_transcript(agent));
        }
        if app.shows_work() != work_monitor.is_some() {
            work_monitor = app.shows_work().then(|| WorkMonitor::start(workspace));
        }
        for op in app.ops.drain(..) {
            calls.push(async move { (approver.call(op.clone()).await, op) });
        }
        jobs.extend(app.jobs.drain(..).map(|job| job.run(workspace)));
        if let Some(left) = app.left {
            break left;
        }
        let wake = if stale { Some(next_frame) } else { app.next_wake() };
        let woken = tokio::select! {
            update = feed.next() => Woken::Leader(update?),
            Some(result) = jobs.next() => Woken::Job(Box::new(result)),
            event = terminal_events.next() => match event {
                Some(event) => Woken::Terminal(event?),
                None => break Left::Interrupted,
            },
            Some((reply, op)) = calls.next() => Woken::Reply(Box::new((op, reply))),
            _ = transcript_changes.next(), if !stale => Woken::Transcript,
            () = WorkMonitor::wait_for_change(&mut work_monitor) => Woken::Work,
            () = sleep_until(wake.unwrap_or(next_frame).into()), if wake.is_some() => Woken::Redraw,
            () = &mut until => break Left::Ended,
            _ = interrupt.recv() => break Left::Interrupted,
            _ = terminate.recv() => break Left::Interrupted,
            _ = hangup.recv() => break Left::Interrupted,
        };
        app.set_time(Instant::now(), Timestamp::now());
        stale = true;
        match woken {
            Woken::Leader(Update::Events(events)) => news.extend(events),
            Woken::Leader(Update::JournalChanged) => app.history.stale = true,
            Woken::Job(result) => {
                app.on_events(take(&mut news));
                app.on_job_result(*result);
            }
            Woken::Terminal(event) => {
                app.on_events(take(&mut news));
                app.on_terminal(event);
                next_frame = app.now;
            }
            Woken::Reply(reply) => {
                app.on_events(take(&mut news));
                app.on_reply(reply.0, reply.1);
            }
            Woken::Transcript => app.transcript.mark_stale(),
            Woken::Work => {
                app.work = work_monitor.as_ref().map(|monitor| monitor.get_state().clone()).unwrap_or_default()
            }
            Woken::Redraw => {}
        }
    };
    drop((terminal_events, screen));

    // An answer given just before leaving must not be dropped unsent.
    let confirmed = timeout(PARTING, async {
        while app.unconfirmed > 0 {
            tokio::select! {
                Some((reply, op)) = calls.next() => app.on_reply(op, reply),
                Some(result) = jobs.next() => app.on_job_result(result),
                else => break,
            }
        }
    });
    if confirmed.await.is_err() && left == Left::Quit { Err(Error::Unconfirmed) } else { Ok(left) }
}

enum Woken {
    Leader(Update),
    Job(Box<jobs::JobResult>),
    Terminal(crossterm::event::Event),
    Reply(Box<(Op, Result<askup_protocol::Reply, askup_client::Error>)>),
    Transcript,
    Work,
    Redraw,
}
