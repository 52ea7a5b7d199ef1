//! `askup send` and `askup recv`.

use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context as _;
use askup_client::Worker;
use askup_protocol::limits::MESSAGE_BYTES;
use askup_swarm::{Host, Sent};
use serde_json::json;

use super::Echo;
use crate::output::{self, json_line};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup send lint-2 'Skip the generated files.'
  askup send --interrupt fix 'Stop, that is the wrong file.'
  git diff --stat | askup send lead -
  askup send person 'The migration is ready for review.'")]
pub struct Send {
    /// The agent, or `person`
    name: String,
    /// The message, or `-` to read it from standard input
    #[arg(allow_hyphen_values = true)]
    text: String,
    /// End a vendor's agent's current call and turn first
    #[arg(long)]
    interrupt: bool,
    #[command(flatten)]
    nats: crate::hosts::Nats,
}

impl Send {
    pub fn run(mut self) -> anyhow::Result<ExitCode> {
        if self.text == "-" {
            let mut bytes = Vec::new();
            io::stdin().take(MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            anyhow::ensure!(bytes.len() <= MESSAGE_BYTES, "a message can have at most {MESSAGE_BYTES} bytes");
            self.text = String::from_utf8(bytes).context("the message is not UTF-8 text")?;
        }
        let sent = crate::block_on(async {
            if self.nats.urls.is_some() {
                self.nats.approver().await?.send(&self.name, &self.text, self.interrupt).await?;
                return Ok(Sent::Delivered);
            }
            let host = Host::of_this_program()?;
            let worker = askup_swarm::connect_worker(&host).await?;
            Ok(askup_swarm::send_message(&host, &worker, &self.name, &self.text, self.interrupt).await?)
        })?;
        if sent == Sent::Resumed {
            output::say(format!(
                "{0} had ended, and continues in the background; `askup attach {0}` shows it",
                self.name
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  task=$(askup recv)                # waits for the next message
  askup recv --all --no-wait --json")]
pub struct Recv {
    /// Take all unread messages, not just the oldest
    #[arg(long)]
    all: bool,
    /// Go on printing messages as they come
    #[arg(short, long, conflicts_with_all = ["no_wait", "timeout"])]
    follow: bool,
    /// Exit with status 1 at once if there is no message
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
    /// Exit with status 1 if no message comes in this time
    #[arg(long, value_name = "SECONDS", value_parser = crate::flags::duration)]
    timeout: Option<Duration>,
    /// Print each message as a JSON object, with its sender
    #[arg(long)]
    json: bool,
}

impl Recv {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        crate::block_on(async {
            let worker = Worker::connect().await?;
            let limit = (!self.all && !self.follow).then_some(1);
            loop {
                let waiting = tokio::time::timeout(
                    self.timeout.unwrap_or(Duration::MAX),
                    worker.fetch_messages(!self.no_wait, limit),
                );
                let messages = waiting.await.unwrap_or(Ok(Vec::new()))?;
                let Some(last) = messages.last() else { return Ok(output::status(false)) };
                for message in &messages {
                    if self.json {
                        json_line(
                            &mut io::stdout(),
                            &json!({ "from": message.from, "text": message.text, "at": message.at }),
                        )?;
                    } else {
                        let end = if message.text.ends_with('\n') { "" } else { "\n" };
                        Echo::new(io::stdout()).write(format!("{}{end}", message.text).as_bytes())?;
                    }
                }
                // A message that could not be printed stays unread.
                io::stdout().flush()?;
                worker.mark_read(last).await?;
                if !self.follow {
                    return Ok(ExitCode::SUCCESS);
                }
            }
        })
    }
}
