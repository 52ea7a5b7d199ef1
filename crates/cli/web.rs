//! `askup web`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Context as _;
use askup_client::Approver;
use askup_inbox::web::{Options, Origin, Server};
use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;

use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup web
  askup web --port 7777 --origin https://box.example.ts.net    # behind a tunnel to that port

The first line of output is the page's address. Its token lets anyone answer, start agents and merge as you, and is new at each start.")]
pub struct Web {
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = 0)]
    port: u16,
    /// Also serve browsers that come through a tunnel at this address
    #[arg(long, value_name = "URL")]
    origin: Vec<Origin>,
    #[command(flatten)]
    nats: crate::hosts::Nats,
}

impl Web {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        crate::block_on(async {
            let approver = for_the_person(crate::inbox::approver(&self.nats).await?, "askup web").await?;
            let workspace = crate::backend::create_workspace(approver, self.nats.urls.is_some())?;
            let server = Server::bind(workspace, Options { port: self.port, origins: self.origin.clone() }).await;
            let server = server.with_context(|| format!("cannot listen on port {} of 127.0.0.1", self.port))?;
            let mut out = io::stdout();
            writeln!(out, "{}", server.url())?;
            for origin in &self.origin {
                let url = server.url_at(origin);
                writeln!(out, "{url}")?;
                if out.is_terminal() {
                    // Black on white whatever the terminal's colours, since cameras expect that.
                    for line in QrCode::new(&url)?.render::<Dense1x2>().build().lines() {
                        writeln!(out, "\x1b[30;107m{line}\x1b[0m")?;
                    }
                }
            }
            output::say("the inbox is at that address until you press Ctrl+C; whoever has it can act as you");
            server.run().await?;
            Ok(ExitCode::SUCCESS)
        })
    }
}

/// Refuses an approver that speaks for an agent: these front ends hand its authority to someone else.
pub async fn for_the_person(approver: Approver, command: &str) -> anyhow::Result<Approver> {
    match approver.status().await?.caller {
        Some(agent) => anyhow::bail!("`{command}` is for the person, and this is inside the agent {}", agent.name),
        None => Ok(approver),
    }
}
