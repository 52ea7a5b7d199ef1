//! `askup join`.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use askup_relay::{Config, Notices, Terms};
use askup_swarm::{Halt, Host, Interrupts};
use tokio::sync::watch;

use crate::flags::PolicyFlags;
use crate::output;

/// Take the agents of swarms that other hosts start with `askup run --nats`
#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup join --nats nats://hub:4222
  askup join --nats tls://hub:4222 --slots 16 --label gpu --dir ~/src/app --disallowed-tools 'Bash(git push:*)'

It takes tasks only from keys that this host trusts as a person's; see `askup key --help`. It prints a line that starts
with `ready` once it is connected. Ctrl-C ends its tasks and hands them back.")]
pub struct Join {
    /// A NATS server, or several with commas between them
    #[arg(long, value_name = "URL")]
    nats: String,
    /// At most this many tasks at once [default: the number of processors]
    #[arg(short = 'j', long, value_name = "N")]
    slots: Option<NonZeroUsize>,
    /// Also take the agents that have this label
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    label: Vec<String>,
    /// This host's copy of the swarm's project [default: the project of the current directory]
    #[arg(long)]
    dir: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Join {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let host = Host::of_this_program()?;
        let config = Config::new(&self.nats, host.state_dir().clone())?;
        let dir = match self.dir {
            Some(dir) => dir.canonicalize().with_context(|| format!("cannot find {}", dir.display()))?,
            None => super::project_root(None)?,
        };
        let slots = self.slots.map_or_else(std::thread::available_parallelism, Ok)?;
        let line = format!("ready: taking up to {slots} at once, in {}", dir.display());
        let terms = Terms { slots, labels: self.label, dir, policy: self.policy.resolve()? };
        super::start_relay(config.clone(), output::say)?;
        crate::block_on(async {
            let (mut interrupts, (halt, halted)) = (Interrupts::catch()?, watch::channel(None));
            tokio::spawn(async move {
                interrupts.next().await;
                output::say("leaving; Ctrl-C again kills the agents at once");
                halt.send_replace(Some(Halt::Stop));
                interrupts.next().await;
                halt.send_replace(Some(Halt::Kill));
            });
            let ready = || drop(writeln!(io::stdout(), "{line}"));
            askup_relay::join(&config, &host, terms, halted, Notices::new(output::say), ready).await?;
            Ok(ExitCode::SUCCESS)
        })
    }
}
