//! `askup serve`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use askup_leader::Leader;
use askup_leader::machine::Timeouts;
use askup_policy::{Places, Store};
use askup_protocol::StateDir;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::flags::{self, PolicyFlags};
use crate::{chat, interrupted};

/// Run the leader in the foreground
#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup serve
  askup serve --allowed-tools 'Bash(cargo test:*)' --disallowed-tools 'Bash(git push:*)'

It prints a line that starts with `ready` once it accepts connections. State lives in $ASKUP_DIR. Set ASKUP_LOG=debug to
trace each request.")]
pub struct Serve {
    /// How long a worker may be gone before its requests are withdrawn [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = flags::duration)]
    grace: Option<Duration>,
    /// How long a parent may hold a request in silence before it moves up [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = flags::duration)]
    hold: Option<Duration>,
    /// Exit after being idle this long, and take over the flags of a leader that left work behind.
    #[arg(long, hide = true, num_args = 0..=1, default_missing_value = "10", value_parser = flags::duration)]
    auto: Option<Duration>,
    #[command(flatten)]
    nats: crate::hosts::Nats,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Serve {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        start_tracing()?;
        let (state_dir, options, usual) = (StateDir::from_env()?, self.policy.resolve()?, Timeouts::default());
        let relay = self.nats.config()?;
        let app = Store::new(Places::from_env()).app_settings(&options.settings)?;
        let telemetry = askup_audit::telemetry::observer(app.telemetry.as_ref());
        let builder = Leader::builder(state_dir.clone())
            .timeouts(Timeouts {
                reconnect_timeout: self.grace.unwrap_or(usual.reconnect_timeout),
                escalation_timeout: self.hold.unwrap_or(usual.escalation_timeout),
            })
            .observer(telemetry.inspect_err(|error| crate::output::say(error.to_string())).unwrap_or_default())
            .retention(app.retention_days.map(|days| Duration::from_hours(24 * u64::from(days.get()))));
        let builder = match self.auto {
            Some(idle) => builder.automatic(idle),
            None => builder.options(options),
        };
        crate::block_on(async {
            let interruption = interrupted()?;
            let leader = builder.start()?;
            chat::start_beside_leader(&state_dir, &leader.options().settings)?;
            relay.map(|relay| crate::hosts::start_relay(relay, crate::output::say)).transpose()?;
            // Whoever started the leader need not stay to read this.
            drop(writeln!(
                io::stdout(),
                "ready: the leader is process {} in {}",
                std::process::id(),
                state_dir.path().display()
            ));
            leader.serve_until(interruption).await?;
            Ok(ExitCode::SUCCESS)
        })
    }
}

fn start_tracing() -> anyhow::Result<()> {
    let filter = std::env::var("ASKUP_LOG").unwrap_or_else(|_| "warn".into());
    let filter: Targets = filter.parse().map_err(|error| anyhow::anyhow!("ASKUP_LOG is {filter:?}: {error}"))?;
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry().with(filter).with(lines.log_internal_errors(false)).init();
    Ok(())
}
