//! The operations that need storage, policy or a runner, which this crate does not depend on.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use askup_protocol::{AgentEvent, AgentInfo, RunId, Settled, Ticket};
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use crate::view::{TranscriptPage, TranscriptPosition};

pub type BackendError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, Default)]
pub struct HistoryPage {
    /// Newest first.
    pub entries: Vec<Arc<Settled>>,
    /// The cursor of the next page, unless this is the last.
    pub next: Option<String>,
}

/// The methods that return no future may block.
pub trait Backend: Send + Sync {
    /// Returns false if the approver also sees other hosts, whose requests are not in this host's journal.
    fn has_complete_journal(&self) -> bool;

    /// Returns up to `count` ended requests that contain each word of `query`, from `cursor` on.
    fn search_history(&self, query: &str, cursor: Option<&str>, count: usize) -> Result<HistoryPage, BackendError>;

    fn find_past_request(&self, ticket: Ticket) -> Result<Option<Arc<Settled>>, BackendError>;

    /// Returns the statistics of the last `days`, or of all time, as the JSON of `askup stats`.
    fn compute_statistics(&self, days: Option<u32>) -> Result<serde_json::Value, BackendError>;

    fn read_transcript(
        &self,
        agent: &AgentInfo,
        position: TranscriptPosition,
        max_events: usize,
    ) -> Result<TranscriptPage<AgentEvent>, BackendError>;

    /// Returns a stream that yields whenever the transcript of `agent` may have grown.
    fn watch_transcript(&self, agent: &AgentInfo) -> BoxStream<'static, ()>;

    fn list_vendor_kinds(&self) -> Vec<&'static str>;

    /// Starts `count` sandboxed agents in worktrees of `project`, under a scheduler that outlives this process.
    fn start_task<'a>(
        &'a self,
        project: &'a Path,
        kind: &'a str,
        prompt: &'a str,
        count: NonZeroU32,
    ) -> BoxFuture<'a, Result<RunId, BackendError>>;

    /// Returns a command that runs `askup SUBCOMMAND` on the same state directory.
    fn build_command(&self, subcommand: &str) -> tokio::process::Command;
}
