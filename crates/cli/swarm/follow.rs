//! Shows a run until it is over, and passes the person's interrupts on to it.

use std::pin::pin;
use std::time::Duration;

use askup_client::Watch;
use askup_inbox::terminal::{self, Left};
use askup_inbox::workspace::Workspace;
use askup_protocol::AgentState;
use askup_swarm::{History, Interrupts, Progress, Run};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::live::Live;

/// How long to wait at the end for the leader's last events, or for it to record agents that were killed.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

pub struct RunFollower<'a> {
    pub run: Run,
    /// `None` for a run on other hosts, whose progress includes their events.
    pub watch: Option<Watch>,
    pub live: &'a mut Live,
    pub history: History,
    pub interrupts: Interrupts,
}

impl RunFollower<'_> {
    /// With `inbox_workspace`, the run is shown in the inbox for as long as the person keeps that open.
    pub async fn follow_run(mut self, inbox_workspace: Option<&Workspace>) {
        let (stopper, run_ended, id) = (self.run.stopper(), Notify::new(), self.run.id());
        let mut inbox = pin!(async { Some(terminal::run(inbox_workspace?, Some(id), run_ended.notified()).await) });
        let mut kill_deadline = pin!(sleep(Duration::MAX));
        let (mut is_inbox_open, mut is_watching, mut interrupt_count) = (inbox_workspace.is_some(), true, 0);
        loop {
            tokio::select! {
                progress = self.run.next() => match progress {
                    Some(progress) => self.record_progress(progress),
                    None => break,
                },
                Some(events) = async { Some(self.watch.as_mut()?.next_batch().await) }, if is_watching => match events {
                    Ok(events) => events.into_iter().for_each(|event| self.live.event(event)),
                    Err(error) => {
                        self.live.notice(&format!("waiting requests are no longer shown: {error}"));
                        is_watching = false;
                    }
                },
                Some(result) = &mut inbox, if is_inbox_open => {
                    is_inbox_open = false;
                    match result {
                        Ok(Left::Interrupted) => stopper.stop(),
                        Ok(_) => self.live.notice("the run goes on; `askup inbox` answers it, and Ctrl-C ends it"),
                        Err(error) => self.live.notice(&format!("the inbox failed: {error}")),
                    }
                }
                () = self.interrupts.next() => {
                    interrupt_count += 1;
                    if interrupt_count == 1 {
                        self.live.notice("stopping; Ctrl-C again kills the agents at once");
                        stopper.stop();
                    } else {
                        stopper.kill();
                        kill_deadline.set(sleep(SHUTDOWN_TIMEOUT));
                    }
                }
                () = &mut kill_deadline => break,
            }
            if is_inbox_open { self.live.hold() } else { self.live.print() }
        }
        if is_inbox_open {
            run_ended.notify_one();
            inbox.await;
        }
        drop(timeout(SHUTDOWN_TIMEOUT, self.read_last_events()).await);
        self.live.print();
    }

    async fn read_last_events(&mut self) {
        while !self.live.has_seen_every_end()
            && let Some(watch) = &mut self.watch
            && let Ok(event) = watch.next().await
        {
            self.live.event(event);
        }
    }

    fn record_progress(&mut self, progress: Progress) {
        if let Progress::Ended { task, agent } = &progress
            && agent.state == AgentState::Done
        {
            self.history.record_success(*task);
        }
        self.live.progress(progress);
    }
}
