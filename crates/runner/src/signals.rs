use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{IoContext, Result};

/// The termination signals: SIGINT, SIGTERM, and SIGHUP unless that is ignored.
pub struct Interrupts(Vec<Signal>);

impl Interrupts {
    /// Installs handlers, after which these signals no longer terminate the process.
    pub fn catch() -> Result<Self> {
        let hangup = (!askup_os::signal::is_hangup_ignored()).then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        kinds.map(signal).collect::<Result<_, _>>().map(Self).with_action("handle signals")
    }

    /// Waits for the next signal. It is cancel safe.
    pub async fn next(&mut self) {
        std::future::poll_fn(|context| {
            let was_received = self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if was_received { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
