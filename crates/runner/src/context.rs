use std::path::Path;

use askup_client::Worker;
use tokio_util::sync::CancellationToken;

use crate::output::Output;
use crate::{Host, RunnerSpec};

/// What every step of an agent's life cycle has access to.
#[derive(Clone, Copy)]
pub(crate) struct AgentContext<'a> {
    pub host: &'a Host,
    pub spec: &'a RunnerSpec,
    /// The runner's connection. The leader attributes its requests to the agent.
    pub worker: &'a Worker,
    pub output: &'a Output<'a>,
    /// Cancelled when the agent is to stop. Each step must then return promptly.
    pub stop: &'a CancellationToken,
    /// The agent's `PATH`, if the inherited one does not resolve `askup` to [`Host::program`].
    pub search_path: Option<&'a Path>,
}
