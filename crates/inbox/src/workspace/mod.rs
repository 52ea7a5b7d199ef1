//! What the terminal and the web inbox do besides answering: start and steer agents, review work, and search the past.

mod backend;
mod monitor;
mod review;

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use askup_client::Approver;
use askup_protocol::{AgentInfo, Code, Settled, Ticket};
use askup_worktree::{Checkout, Registry};
use serde::{Deserialize, Serialize};

pub use backend::{Backend, BackendError, HistoryPage};
pub(crate) use monitor::WorkMonitor;
pub(crate) use review::{Review, ReviewTarget};

use crate::view::{self, Summary, TranscriptPage, TranscriptPosition};

const HISTORY_PAGE_ENTRIES: usize = 100;
const TRANSCRIPT_PAGE_EVENTS: usize = 200;
pub(crate) const MAX_ATTEMPT_COUNT: u32 = 8;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Leader(#[from] askup_client::Error),
    #[error(transparent)]
    Worktree(#[from] askup_worktree::Error),
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
    #[error("cannot run askup: {0}")]
    Spawn(#[from] std::io::Error),
    #[error("{0}")]
    Refused(String),
}

/// The leader, the worktrees and the [`Backend`] that a front end acts on. Clones share them.
#[derive(Clone)]
pub struct Workspace {
    approver: Approver,
    registry: Registry,
    backend: Arc<dyn Backend>,
}

/// What a task can be started with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TaskOptions {
    /// Each project's root, and that as safe text.
    pub projects: Vec<(PathBuf, String)>,
    pub kinds: Vec<&'static str>,
    pub max_count: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TaskRequest {
    pub project: PathBuf,
    pub kind: String,
    pub prompt: String,
    pub count: u32,
}

impl Workspace {
    pub fn new(approver: Approver, backend: Arc<dyn Backend>) -> Self {
        Self { registry: Registry::new(approver.state_dir().path()), approver, backend }
    }

    pub fn approver(&self) -> &Approver {
        &self.approver
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Calls a blocking method of the backend off the async threads.
    pub(crate) async fn call_backend<T: Send + 'static>(
        &self,
        call: impl FnOnce(&dyn Backend) -> Result<T, BackendError> + Send + 'static,
    ) -> Result<T, Error> {
        let backend = Arc::clone(&self.backend);
        Ok(tokio::task::spawn_blocking(move || call(&*backend)).await??)
    }

    /// Returns the ended requests that contain each word of `query`, newest first, from `cursor` on.
    pub(crate) async fn search_history(&self, query: String, cursor: Option<String>) -> Result<HistoryPage, Error> {
        if self.backend.has_complete_journal() {
            let search =
                move |backend: &dyn Backend| backend.search_history(&query, cursor.as_deref(), HISTORY_PAGE_ENTRIES);
            return self.call_backend(search).await;
        }
        let query = query.to_lowercase();
        let is_match = |settled: &Arc<Settled>| {
            let text = format!("{} {}", settled.agent, Summary::of(&settled.call)).to_lowercase();
            query.split_whitespace().all(|word| text.contains(word))
        };
        Ok(HistoryPage {
            entries: self.approver.history().await?.into_iter().rev().filter(is_match).collect(),
            next: None,
        })
    }

    pub(crate) async fn find_past_request(&self, ticket: Ticket) -> Result<Option<Arc<Settled>>, Error> {
        if self.backend.has_complete_journal() {
            return self.call_backend(move |backend| backend.find_past_request(ticket)).await;
        }
        Ok(self.approver.history().await?.into_iter().find(|settled| settled.ticket == ticket))
    }

    pub(crate) async fn read_transcript(
        &self,
        agent: Arc<AgentInfo>,
        position: TranscriptPosition,
    ) -> Result<TranscriptPage, Error> {
        if let Some(host) = &agent.host {
            return Err(Error::Refused(format!("Its transcript is on its own host, {host}.")));
        }
        self.call_backend(move |backend| {
            Ok(backend.read_transcript(&agent, position, TRANSCRIPT_PAGE_EVENTS)?.render())
        })
        .await
    }

    /// Sends `text` to the agent with this id or name, and resumes it if it has ended. Returns what happened.
    pub(crate) async fn send_message(&self, agent: &str, text: &str, interrupt: bool) -> Result<String, Error> {
        match self.approver.send(agent, text, interrupt).await {
            Ok(()) => Ok(if interrupt { "Interrupted" } else { "Sent" }.into()),
            // Resuming starts a runner, which must outlive this process.
            Err(error) if matches!(error.code(), Some(Code::Ended | Code::NotFound)) => {
                run_to_completion(self.backend.build_command("send").args(["--", agent, text]))
                    .await
                    .map(|_| "Resumed".into())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Lists the projects that the person has already used askup in: those of agents that they started and of
    /// worktrees, and the repository that this front end was started in. A directory that only an agent named is none.
    pub(crate) async fn list_task_options(&self) -> Result<TaskOptions, Error> {
        let agents = self.approver.agents().await?;
        let declared = agents.iter().filter(|agent| agent.parent.is_none() && agent.host.is_none());
        let records = self.registry.list()?;
        let sources = records.iter().filter(|record| !record.source.root.starts_with(self.approver.state_dir().path()));
        let mut roots: BTreeSet<PathBuf> = declared.map(|agent| agent.project.clone()).collect();
        roots.extend(sources.map(|record| record.source.root.clone()));
        let current = Checkout::discover(&std::env::current_dir()?).await.ok().map(|checkout| checkout.root);
        roots.retain(|root| Some(root) != current.as_ref() && root.join(".git").exists());
        let roots = current.into_iter().chain(roots).filter(|root| root.to_str().is_some());
        let projects = roots.map(|root| (root.clone(), view::format_path(&root, None))).collect();
        Ok(TaskOptions { projects, kinds: self.backend.list_vendor_kinds(), max_count: MAX_ATTEMPT_COUNT })
    }

    /// Starts sandboxed agents in worktrees of a project from [`Workspace::list_task_options`].
    pub(crate) async fn start_task(&self, request: TaskRequest) -> Result<String, Error> {
        let (TaskRequest { project, kind, prompt, count }, options) = (request, self.list_task_options().await?);
        let refusal = match NonZeroU32::new(count).filter(|_| count <= options.max_count) {
            _ if options.projects.iter().all(|(root, _)| *root != project) => {
                format!("askup does not know the project {}; run askup there once", project.display())
            }
            _ if !options.kinds.contains(&kind.as_str()) => format!("kind must be one of {}", options.kinds.join(", ")),
            _ if prompt.trim().is_empty() => "the prompt is empty".into(),
            None => format!("count must be from 1 to {}, not {count}", options.max_count),
            Some(count) => {
                let run = self.backend.start_task(&project, &kind, prompt.trim(), count).await?;
                return Ok(format!("Started run {run}"));
            }
        };
        Err(Error::Refused(refusal))
    }
}

/// Runs a subcommand of askup, which goes on even if this process ends, and returns its standard output.
async fn run_to_completion(command: &mut tokio::process::Command) -> Result<String, Error> {
    let output = command.stdin(Stdio::null()).process_group(0).output().await?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    // Status 1 with a result is an outcome, such as a branch that stays unmerged.
    if output.status.success() || !stdout.is_empty() {
        return Ok(stdout);
    }
    Err(Error::Refused(String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("askup: ").into()))
}
