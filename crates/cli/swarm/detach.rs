//! `askup run --detach`: the same command, run again with no terminal.

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::{Command, ExitCode, Stdio};

use askup_protocol::{RunId, StateDir};

use crate::output;

/// Starts the run in the background, and returns once it has been declared or has failed to be.
pub fn start() -> anyhow::Result<ExitCode> {
    let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let flags_end = arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
    arguments.insert(flags_end, "--in-background".into());
    let mut command = Command::new(std::env::current_exe()?);
    let mut child =
        askup_os::spawn::close_inherited_descriptors(&mut command).args(arguments).stdout(Stdio::piped()).spawn()?;
    let mut run = Vec::new();
    child.stdout.take().map(|mut stdout| stdout.read_to_end(&mut run)).transpose()?;
    if run.is_empty() {
        child.wait()?;
        return Ok(ExitCode::from(output::ERROR));
    }
    io::stdout().write_all(&run)?;
    Ok(ExitCode::SUCCESS)
}

/// In the background process: announces the run, and lets go of the terminal.
pub fn let_go(state_dir: &StateDir, run: RunId) -> anyhow::Result<()> {
    let path = state_dir.run_dir(run).join("report.txt");
    let report = File::create(&path)?;
    rustix::process::setsid()?;
    output::say(format!(
        "run {run} goes on in the background; answer it with `askup inbox`, or end it with `askup stop --run {run}`\n\
         its requests and summary go to {}",
        path.display()
    ));
    writeln!(io::stdout(), "{run}")?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stderr(&report)?;
    Ok(rustix::stdio::dup2_stdout(&report)?)
}
