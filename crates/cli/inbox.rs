//! `askup inbox`.

use std::future::pending;
use std::process::ExitCode;
use std::time::Duration;

use askup_client::{Approver, Error};
use askup_inbox::terminal;
use askup_swarm::Host;

/// An `askup serve` that was started a moment ago goes first, since its flags would be lost otherwise.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "\
Keys:
  a  allow    d  deny    A  always    e  edit    Space  mark    Enter  read    Tab  agents    ?  all keys

Examples:
  askup inbox              Answer the requests of all agents, in all projects
  NO_COLOR=1 askup inbox   The same without colour")]
pub struct Inbox {
    #[command(flatten)]
    nats: crate::hosts::Nats,
}

impl Inbox {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        anyhow::ensure!(terminal::is_available(), terminal::Error::NoTerminal);
        crate::block_on(async {
            let workspace = crate::backend::create_workspace(approver(&self.nats).await?, self.nats.urls.is_some())?;
            terminal::run(&workspace, None, pending()).await?;
            Ok(ExitCode::SUCCESS)
        })
    }
}

/// Connects a front end that stays open. If this host has no leader it starts one, since a vendor's hook does not.
pub async fn approver(nats: &crate::hosts::Nats) -> anyhow::Result<Approver> {
    if nats.urls.is_some() { nats.approver().await } else { local_approver().await }
}

/// Connects to this host's leader, starting one if there is none.
pub async fn local_approver() -> anyhow::Result<Approver> {
    match Approver::builder().patience(PATIENCE).connect_approver().await {
        Err(Error::NoLeader(_)) => {
            let _kept_alive = Host::of_this_program()?.leader().await?;
            crate::output::say("started a leader, which exits once nothing uses it");
            Ok(Approver::connect().await?)
        }
        connected => Ok(connected?),
    }
}
