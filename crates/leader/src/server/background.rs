//! A leader on a thread of its own, for programs that embed one.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use tokio::sync::oneshot;

use super::{Builder, Error};

/// A leader that is serving in the background. Dropping it stops the leader cleanly.
#[must_use = "dropping it stops the leader"]
pub struct Background(Option<(oneshot::Sender<()>, Serving)>);

type Serving = JoinHandle<Result<(), Error>>;

impl Builder {
    /// Starts the leader on a new thread, and returns once it accepts connections.
    pub fn spawn(self) -> Result<Background, Error> {
        let ((stop, stopped), (ready, started)) = (oneshot::channel(), mpsc::channel());
        let path = self.state_dir.path().to_owned();
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.map_err(|cause| Error::Io { action: "start a runtime for", path, cause })?;
            let leader = self.start()?;
            _ = ready.send(());
            runtime.block_on(leader.serve_until(async { _ = stopped.await }))
        });
        let mut background = Background(Some((stop, thread)));
        if started.recv().is_err() {
            background.stop()?;
        }
        Ok(background)
    }
}

impl Background {
    /// Stops the leader, and gives the error that had stopped it already, if one did.
    pub fn stop(&mut self) -> Result<(), Error> {
        let Some((stop, thread)) = self.0.take() else { return Ok(()) };
        drop(stop);
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            tracing::error!(%error, "the leader stopped");
        }
    }
}
