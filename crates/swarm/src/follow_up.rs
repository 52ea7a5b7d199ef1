//! Sends a message to an agent, and resumes the agent if it has ended.

use std::collections::BTreeMap;

use askup_agents::Kind;
use askup_client::Worker;
use askup_protocol::{AgentInfo, Code, Resumed};
use askup_runner::{Checkpoint, RunnerPool, RunnerSpec, sandbox};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::{Host, Spawned, Swarm, rules, spawn_service};

/// What [`send_message`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sent {
    /// The recipient had not ended.
    Delivered,
    /// The recipient had ended, and now runs again in the background.
    Resumed,
}

/// Sends `text` to the agent with the name or id `to`. With `interrupt`, a vendor's agent first ends its current call
/// and turn.
///
/// A vendor's agent that has ended is resumed, in its conversation and worktree and with this process's environment.
/// Only the person or an ancestor can do that. If `text` is empty, the agent is told to continue. A message to a plain
/// command that has ended is an error.
pub async fn send_message(host: &Host, worker: &Worker, to: &str, text: &str, interrupt: bool) -> Result<Sent> {
    let approver = worker.approver();
    let ended_error = match approver.send(to, text, interrupt).await {
        Err(error) if error.code() == Some(Code::Ended) => error,
        result => return Ok(result.map(|()| Sent::Delivered)?),
    };
    if sandbox::is_confined() {
        return spawn_service::request_send(to, text).await;
    }
    // This also waits for an agent that is still stopping.
    let agent = worker.wait(to).await.map_err(|_| ended_error)?;
    let checkpoint = load_checkpoint(host, &agent)?;
    let secret_variables = worker.status().await?.secret_variables;
    let pool = RunnerPool::start(host)?;
    let resumed = match worker.resume(agent.id, false).await {
        // Another sender has just resumed it.
        Err(error) if error.code() == Some(Code::Conflict) => {
            approver.send(agent.id.to_string(), text, interrupt).await.map_err(|_| error)?;
            return Ok(Sent::Delivered);
        }
        result => result?,
    };
    if !text.is_empty() {
        approver.send(agent.id.to_string(), text, false).await?;
    }
    let mut spawned =
        Spawned::launch(host, worker, pool, build_runner_spec(resumed, checkpoint, secret_variables)).await?;
    if spawned.failed_to_start() {
        let agent = spawned.wait(|_, _| {}).await?;
        let cause = agent.exit.as_ref().and_then(|exit| exit.detail.clone()).unwrap_or_else(|| agent.state.to_string());
        return Err(Error::Invalid(format!("cannot resume {}: {cause}; the message stays unread", agent.name)));
    }
    Ok(Sent::Resumed)
}

fn load_checkpoint(host: &Host, agent: &AgentInfo) -> Result<Checkpoint> {
    let AgentInfo { id, name, run, state, kind, .. } = agent;
    let fail = |cause: &str| {
        Error::Invalid(format!("{name} has ended ({state}) and {cause}, so it would never read a message"))
    };
    if kind.parse::<Kind>().is_err() {
        return Err(fail("is not a vendor's agent"));
    }
    let checkpoint = Checkpoint::load(host.state_dir(), *run, name).filter(|checkpoint| checkpoint.id == *id);
    checkpoint.ok_or_else(|| fail("has no saved conversation"))
}

fn build_runner_spec(resumed: Resumed, checkpoint: Checkpoint, mut secret_variables: Vec<String>) -> RunnerSpec {
    let Resumed { agent, spec, run } = resumed;
    let Checkpoint { origin, mut options, omitted_variables, .. } = checkpoint;
    if !omitted_variables.is_empty() {
        let mut variables = read_variables(&run.name, spec.agent_type.as_ref().unwrap_or(&spec.name));
        options.env.extend(omitted_variables.iter().filter_map(|name| variables.remove_entry(name)));
    }
    secret_variables.extend(rules::secret_variables(&run, [&*spec]));
    RunnerSpec {
        id: agent.id,
        run: agent.run,
        agent: (*spec).clone(),
        options,
        secret_variables,
        origin,
        is_resumed: true,
    }
}

/// Returns the `env` of the table `table_name` in the swarm file `path`, or nothing if the file has no such table now.
fn read_variables(path: &str, table_name: &str) -> BTreeMap<String, String> {
    let mut tasks = Swarm::read(path.as_ref(), None).into_iter().flat_map(|swarm| swarm.plan.tasks);
    let task = tasks.find(|task| task.spec.agent_type.as_ref().unwrap_or(&task.spec.name) == table_name);
    task.map(|task| task.options.env).unwrap_or_default()
}
