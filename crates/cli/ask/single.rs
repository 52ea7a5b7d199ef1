//! `askup ask`, and the waiting that it shares with `askup exec`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context as _;
use askup_client::{Call, Decision, Input, Worker};

use super::{DecisionLine, ErrorLine, Guest};
use crate::{flags, interrupted, output};

/// How long a person at a terminal waits before being told what for.
const HINT_AFTER: Duration = Duration::from_millis(500);

/// Post one tool call, wait, and print the decision
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  askup ask Bash '{"command":"git push"}'
  askup ask --agent docs --timeout 300 Write '{"file_path":"notes.md","content":"hi"}'

The exit status is 0 for an allow, 1 for a deny and 2 for an error."#)]
pub struct Ask {
    #[command(flatten)]
    guest: Guest,
    /// The id that the decision and the log carry
    #[arg(long, default_value = "r1")]
    id: String,
    /// Deny the request if nobody has answered in this time
    #[arg(long, value_name = "SECONDS", value_parser = flags::duration)]
    timeout: Option<Duration>,
    /// Bash, Read, Edit, Write, WebFetch, Agent, mcp__server__tool, or a name of your own
    tool: String,
    /// The tool's input as a JSON object, or - to read it from standard input
    #[arg(value_name = "INPUT_JSON")]
    input: String,
}

impl Ask {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let id = self.id.clone();
        match crate::block_on(self.decision()) {
            Ok(decision) => {
                output::json_line(&mut io::stdout(), &DecisionLine::new(id, &decision))?;
                Ok(output::status(decision.is_allow()))
            }
            Err(error) => {
                output::json_line(&mut io::stdout(), &ErrorLine { id, error: format!("{error:#}") })?;
                Err(error)
            }
        }
    }

    async fn decision(self) -> anyhow::Result<Decision> {
        let input = if self.input == "-" {
            io::read_to_string(io::stdin()).context("cannot read the input")?
        } else {
            self.input
        };
        let input: Input = input.parse()?;
        let worker = self.guest.builder().connect().await?;
        decide(&worker, worker.tool(self.tool, input), self.id, self.timeout).await
    }
}

/// Waits for the decision. A signal ends the wait, which takes the request out of the inbox.
pub(super) async fn decide(
    worker: &Worker,
    call: Call,
    id: String,
    timeout: Option<Duration>,
) -> anyhow::Result<Decision> {
    let ask =
        timeout.into_iter().fold(askup_client::Ask::new(call).id(id).lease_until_exit(), askup_client::Ask::timeout);
    let interruption = interrupted()?;
    let hint = async {
        if io::stderr().is_terminal() {
            tokio::time::sleep(HINT_AFTER).await;
            output::say("waiting for an answer; give one with `askup inbox` or `askup approve`");
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        decision = worker.ask(ask) => Ok(decision?),
        never = hint => never,
        () = interruption => anyhow::bail!("interrupted; the request was withdrawn"),
    }
}
