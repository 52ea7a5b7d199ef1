//! The hidden commands that askup runs itself.

use std::process::ExitCode;

use askup_protocol::RunId;
use askup_swarm::Host;

#[derive(clap::Args)]
pub struct Runner;

impl Runner {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        askup_runner::run_fork_server(&Host::of_this_program()?)?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub struct SpawnService {
    /// Continue the caller's children of this run, instead of serving standard input
    earlier_run: Option<RunId>,
}

impl SpawnService {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let host = Host::of_this_program()?;
        match self.earlier_run {
            Some(run) => crate::block_on(async { Ok(askup_swarm::continue_children(&host, run).await?) })?,
            None => crate::block_on(async { Ok(askup_swarm::run_spawn_service(&host).await?) })?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
