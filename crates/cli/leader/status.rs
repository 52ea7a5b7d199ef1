//! `askup status` and `askup shutdown`.

use std::io::{self, Write};
use std::process::ExitCode;

use askup_client::{Approver, Op, Timestamp};
use askup_inbox::view;
use serde_json::json;

use crate::output;

/// Say whether a leader is running, and how busy it is
#[derive(clap::Args)]
#[command(after_help = "Example:\n  askup status --json")]
pub struct Status {
    /// One JSON object
    #[arg(long)]
    json: bool,
}

/// Stop the leader; what is pending stays so for the next one
#[derive(clap::Args)]
pub struct Shutdown {}

impl Status {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let status = crate::block_on(async { Ok(Approver::connect().await?.status().await?) })?;
        let askup_client::Status { version, pid, pending, agents, syncs, problems, .. } = &status;
        let uptime = Timestamp::now().since(status.started_at);
        if self.json {
            let caller = status.caller.as_ref().map(|agent| &agent.name);
            let line = json!({ "version": version, "pid": pid, "uptimeMs": uptime.as_millis(), "pending": pending,
                "agents": agents, "syncs": syncs, "problems": problems, "caller": caller });
            output::json_line(&mut io::stdout(), &line)?;
        } else {
            let uptime = view::age(uptime);
            writeln!(
                io::stdout(),
                "askup {version}, process {pid}, up for {uptime}; agents: {agents}, pending: {pending}"
            )?;
            problems.iter().for_each(output::say);
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Shutdown {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let lock = crate::block_on(async {
            let approver = Approver::connect().await?;
            approver.call(Op::Shutdown).await?;
            Ok(approver.state_dir().lock())
        })?;
        // The leader holds this until its mailbox is closed.
        std::fs::File::open(lock)?.lock_shared()?;
        Ok(ExitCode::SUCCESS)
    }
}
