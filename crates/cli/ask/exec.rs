//! `askup exec`: ask for a command, and become it if it is allowed.

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::Context as _;
use askup_protocol::Decision;
use askup_runner::sandbox::{build_outside_call, is_confined, is_host_command, is_outside_input};
use askup_sandbox::{Reply, Request};
use askup_terms::command_line;

use super::{Guest, single};
use crate::{flags, output};

const DENIED: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Ask for a shell command, and run it only if it is allowed
#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup exec -- cargo test --lib
  askup exec --shell -- 'sort words.txt | uniq > sorted.txt'

The exit status is the command's own, 126 for a deny, 127 for a missing program and 125 for any other error.")]
pub struct Exec {
    #[command(flatten)]
    guest: Guest,
    /// Deny the request if nobody has answered in this time
    #[arg(long, value_name = "SECONDS", value_parser = flags::duration)]
    timeout: Option<Duration>,
    /// Take the command as one line for bash, with its pipes and redirections
    #[arg(long, short = 'c')]
    shell: bool,
    /// In a sandbox: ask to run it outside
    #[arg(long)]
    outside: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<String>,
}

impl Exec {
    /// The exit status of an error, which must differ from those that commands give.
    pub const ERROR: u8 = 125;

    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.ask_and_run().or_else(|error| Ok(output::fail(&error, Self::ERROR)))
    }

    fn ask_and_run(self) -> anyhow::Result<ExitCode> {
        let line = if self.shell { self.command.join(" ") } else { command_line(&self.command) };
        let edited = if is_confined() {
            // The runner asks, so that it learns from the leader itself what may run on the host.
            let (directory, timeout, is_outside) = (std::env::current_dir()?, self.timeout, self.outside);
            match askup_sandbox::client::send_request(&Request::AskLine {
                line: line.clone(),
                directory,
                timeout,
                is_outside,
            })?
            .0
            {
                Reply::Exited(status) => return Ok(ExitCode::from(u8::try_from(status).unwrap_or(Self::ERROR))),
                Reply::Denied(message) => return Ok(output::fail(&anyhow::anyhow!(message), DENIED)),
                Reply::Failed(message) => anyhow::bail!(message),
                Reply::Proceed { edited_line, message } => {
                    message.iter().for_each(output::say);
                    edited_line
                }
                reply => anyhow::bail!("the agent's runner gave the unexpected reply {reply:?}"),
            }
        } else {
            let is_outside = self.outside || is_host_command();
            let decision = crate::block_on(async {
                let worker = self.guest.builder().connect().await?;
                let call = if is_outside { build_outside_call(&line, worker.dir()) } else { worker.shell(&line) };
                single::decide(&worker, call, "r1".into(), self.timeout).await
            })?;
            if !decision.is_allow() {
                return Ok(denied(&line, decision));
            }
            decision.message.iter().for_each(output::say);
            let edited = decision.updated_input.as_ref();
            let counts_on_sandbox = is_host_command() && edited.is_some_and(|input| !is_outside_input(input));
            anyhow::ensure!(
                !counts_on_sandbox,
                "the command was edited to run in the sandbox, and this process is outside it"
            );
            edited.map(|input| input.text("command").context("the edited input has no command")).transpose()?
        };
        let script = edited.or(self.shell.then_some(line));
        // The line was judged as bash reads it.
        let words = script.map_or(self.command, |script| vec!["bash".into(), "-c".into(), "--".into(), script]);
        let (program, arguments) = words.split_first().context("there is no command")?;
        let error = Command::new(program).args(arguments).exec();
        let status = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { Self::ERROR };
        Ok(output::fail(&anyhow::Error::new(error).context(format!("cannot run {program}")), status))
    }
}

fn denied(line: &str, decision: Decision) -> ExitCode {
    let message = decision.message.map(|message| format!(": {message}")).unwrap_or_default();
    output::say(format!("denied `{line}`: {}{message}", decision.reason));
    ExitCode::from(DENIED)
}
