//! Keeps the state of worktrees and merge queues current while a screen shows it.
//!
//! This polls, since watching every file of every worktree would cost more than `git status` does.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, Instant};

use askup_worktree::Registry;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Workspace;
use crate::view::{self, QueueSummary, WorkState, WorktreeSummary};

const QUEUE_INTERVAL: Duration = Duration::from_millis(250);
const WORKTREE_INTERVAL: Duration = Duration::from_secs(2);
/// Inspecting worktrees takes at most one part in this many of the time.
const IDLE_RATIO: u32 = 10;
const OUTPUT_BYTES: u64 = 8 << 10;
const OUTPUT_LINES: usize = 12;

pub(crate) struct WorkMonitor {
    state: watch::Receiver<WorkState>,
    _task: AbortOnDropHandle<()>,
}

impl WorkMonitor {
    pub fn start(workspace: &Workspace) -> Self {
        let (sender, state) = watch::channel(WorkState::default());
        let registry = workspace.registry.clone();
        let task = tokio::spawn(async move {
            tokio::join!(poll_queues(&registry, &sender), poll_worktrees(&registry, &sender));
        });
        Self { state, _task: AbortOnDropHandle::new(task) }
    }

    pub fn get_state(&self) -> watch::Ref<'_, WorkState> {
        self.state.borrow()
    }

    /// Waits until the state of `monitor` changes, or for ever if it is `None`. Cancel-safe.
    pub async fn wait_for_change(monitor: &mut Option<Self>) {
        if let Some(monitor) = monitor
            && monitor.state.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

async fn poll_queues(registry: &Registry, sender: &watch::Sender<WorkState>) {
    loop {
        let summarize = |progress: askup_worktree::QueueProgress| QueueSummary {
            description: view::clip(&progress.to_string(), 300),
            output: read_last_lines(&progress.log).unwrap_or_default(),
        };
        let queues: Vec<_> = registry.read_queue_progress().into_iter().map(summarize).collect();
        sender.send_if_modified(|state| std::mem::replace(&mut state.queues, queues) != state.queues);
        sleep(QUEUE_INTERVAL).await;
    }
}

async fn poll_worktrees(registry: &Registry, sender: &watch::Sender<WorkState>) {
    loop {
        let (start, mut worktrees) = (Instant::now(), Vec::new());
        for record in registry.list().unwrap_or_default() {
            // A worktree that fails here is being removed, or `askup worktrees` names its error.
            if let Ok(status) = registry.inspect(&record).await {
                worktrees.push(WorktreeSummary::new(&record, &status));
            }
        }
        sender.send_if_modified(|state| std::mem::replace(&mut state.worktrees, worktrees) != state.worktrees);
        sleep(WORKTREE_INTERVAL.max(start.elapsed() * IDLE_RATIO)).await;
    }
}

fn read_last_lines(path: &Path) -> io::Result<Vec<String>> {
    let (mut file, length) = askup_os::bounded_read::open(path)?;
    file.seek(SeekFrom::Start(length.saturating_sub(OUTPUT_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(OUTPUT_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.lines().collect();
    Ok(lines[lines.len().saturating_sub(OUTPUT_LINES)..].iter().map(|line| view::render_output_line(line)).collect())
}
