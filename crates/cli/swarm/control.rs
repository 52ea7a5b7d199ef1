//! `askup wait` and `askup stop`.

use std::io::{self, Write};
use std::process::ExitCode;

use askup_client::{Approver, Worker};
use askup_protocol::{AgentInfo, AgentState, RunId};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;

use super::{Echo, agents};
use crate::output::{self, json_line};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup wait tests          # prints its last output, and passes on its exit status
  askup wait --json         # inside an agent: a line as each child ends
  askup wait --run 4k")]
pub struct Wait {
    /// The agents to wait for; the default is all, or inside an agent all its descendants
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Wait for the agents of this run
    #[arg(long, value_name = "ID", conflicts_with = "names")]
    run: Option<RunId>,
    /// Return when the first of them has ended
    #[arg(long)]
    any: bool,
    /// Print one JSON object for each agent
    #[arg(long)]
    json: bool,
}

impl Wait {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        crate::block_on(async {
            // A detached run may have ended long ago, and its leader with it. The next one has the results.
            let approver = crate::inbox::local_approver().await?;
            let worker = Worker::connect().await?;
            let is_one = self.names.len() == 1;
            let mut names = self.names;
            if names.is_empty() {
                // The person's list also holds earlier runs, whose failures are old news.
                let is_agent = worker.status().await?.caller.is_some();
                let counts = |agent: &AgentInfo| (is_agent && !self.any) || !agent.state.has_ended();
                names = select(&approver, self.run, |agent| self.run.is_some() || counts(agent)).await?;
            }
            let mut ends: FuturesUnordered<_> = names.iter().map(|name| worker.wait(name)).collect();
            let mut all_done = true;
            while let Some(agent) = ends.next().await.transpose()? {
                if self.json {
                    json_line(&mut io::stdout(), &agents::to_json_with_output(&agent))?;
                } else if is_one {
                    let mut echo = Echo::new(io::stdout());
                    echo.write(agent.exit.as_ref().map_or("", |exit| &exit.output).as_bytes())?;
                    echo.finish()?;
                } else {
                    writeln!(io::stdout(), "{}", ending(&agent))?;
                }
                if is_one {
                    return Ok(pass_on(&agent));
                }
                all_done &= agent.state == AgentState::Done;
                if self.any {
                    break;
                }
            }
            Ok(output::status(all_done))
        })
    }
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(after_help = "Examples:
  askup stop lint-3
  askup stop --run 4k")]
pub struct Stop {
    /// The agents to end, each with all below it
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// End the agents of this run
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
    /// End all agents, or inside an agent all its descendants
    #[arg(long)]
    all: bool,
}

impl Stop {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        crate::block_on(async {
            let approver = Approver::connect().await?;
            let mut names = self.names;
            if names.is_empty() {
                names = select(&approver, self.run, |agent| !agent.state.has_ended()).await?;
            }
            try_join_all(names.iter().map(|name| approver.stop(name))).await?;
            Ok(ExitCode::SUCCESS)
        })
    }
}

/// The ids of the wanted agents, of one run or of all.
async fn select(
    approver: &Approver,
    run: Option<RunId>,
    wanted: impl Fn(&AgentInfo) -> bool,
) -> anyhow::Result<Vec<String>> {
    let mut agents = approver.agents().await?;
    if let Some(run) = run {
        agents.retain(|agent| agent.run == run);
        anyhow::ensure!(!agents.is_empty(), "there is no run {run}; `askup agents` lists them");
    }
    Ok(agents.iter().filter(|agent| wanted(agent)).map(|agent| agent.id.to_string()).collect())
}

/// `lint: failed (status 3)`, as safe text.
pub(super) fn ending(agent: &AgentInfo) -> String {
    let (name, remarks) = (askup_text::visible(&agent.name), agents::remarks(agent).join("; "));
    if remarks.is_empty() { format!("{name}: {}", agent.state) } else { format!("{name}: {} ({remarks})", agent.state) }
}

/// The agent's exit status as this program's own. One that did not succeed never gives 0.
pub(super) fn pass_on(agent: &AgentInfo) -> ExitCode {
    let exit = agent.exit.as_ref();
    let is_plain =
        matches!(agent.state, AgentState::Done | AgentState::Failed) && exit.is_some_and(|exit| exit.detail.is_none());
    if !is_plain {
        output::say(ending(agent));
    }
    match exit.and_then(|exit| u8::try_from(exit.code?).ok()) {
        _ if agent.state == AgentState::Done => ExitCode::SUCCESS,
        Some(code @ 1..) => ExitCode::from(code),
        _ => ExitCode::from(output::REFUSED),
    }
}
