//! `askup sandbox`: runs a command in the sandbox that an agent would get here.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use askup_runner::Host;
use askup_runner::sandbox::{SandboxRequest, run_in_sandbox};

use crate::output;

/// Run a command or a shell in the sandbox that an agent would get here
#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup sandbox
  askup sandbox -- npm test

Only rules decide here, so a host that no Network rule allows is refused. The exit status is the command's own.")]
pub struct Sandbox {
    /// A settings file to apply as well as the usual ones
    #[arg(long, value_name = "FILE")]
    settings: Vec<PathBuf>,
    /// Another readable path, like `sandbox_read`
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// A port of the host's loopback interface to forward, like `host_ports`
    #[arg(long, value_name = "PORT")]
    host_port: Vec<u16>,
    /// The program and its arguments [default: $SHELL]
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Sandbox {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let make_absolute = |paths: &[PathBuf]| paths.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>();
        let host = Host::of_this_program()?;
        let mut request = SandboxRequest::for_directory(&host, &std::env::current_dir()?);
        request.add_settings(&make_absolute(&self.settings)?);
        (request.options.readable_paths, request.options.host_ports) = (make_absolute(&self.read)?, self.host_port);
        let mut words = self.command.into_iter();
        let mut command = Command::new(words.next().or_else(|| std::env::var_os("SHELL")).unwrap_or("sh".into()));
        command.args(words);
        let status =
            crate::block_on(async { Ok(run_in_sandbox(request, &command, &|text| output::say(text)).await?) })?;
        Ok(ExitCode::from(u8::try_from(status).unwrap_or(output::ERROR)))
    }
}
