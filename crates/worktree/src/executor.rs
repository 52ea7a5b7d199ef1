//! Runs the project's own code: `setup`, `verify`, hooks, filters and merge drivers.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::REPOSITORY_VARIABLES;
use crate::error::{Error, IoContext, Result};

/// How much of the end of a command's output is kept for an error message or an agent's feedback.
const MAX_OUTPUT_BYTES: u64 = 16 << 10;

/// A shell script, and where it must run.
#[derive(Debug)]
pub struct Script {
    /// The argument of `sh -c`.
    pub text: String,
    /// The root of the checkout that the script works on, which is also its working directory.
    pub checkout: PathBuf,
    /// Whether the checkout holds a sandboxed agent's content, so that the script must run in a sandbox.
    pub is_sandboxed: bool,
    /// Whether commits made in that sandbox reach the host's repository.
    pub publishes_git: bool,
    pub stdout: File,
    pub stderr: File,
}

impl Script {
    /// Returns `sh -c TEXT`, with the working directory but not the output streams.
    pub fn to_command(&self) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &self.text]).current_dir(&self.checkout).env("PWD", &self.checkout);
        for name in REPOSITORY_VARIABLES {
            command.env_remove(name);
        }
        command
    }

    /// Runs `command` with the script's output streams, and returns its exit status as a shell reports it.
    pub async fn run_command(self, command: Command) -> io::Result<i32> {
        let mut command = tokio::process::Command::from(command);
        let status = command.stdin(Stdio::null()).stdout(self.stdout).stderr(self.stderr).kill_on_drop(true).status();
        status.await.map(|status| status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()))
    }
}

/// Runs scripts on the host or in a sandbox.
pub trait Executor {
    /// Returns the script's exit status, after any commits that it made have been published.
    fn execute(&self, script: Script) -> impl Future<Output = io::Result<i32>>;

    /// Returns the words to put before a command on the host so that it follows no symbolic link in `checkout`.
    fn build_link_guard(&self, checkout: &Path) -> io::Result<Vec<OsString>>;
}

/// A script whose failure is reported as [`Error::Step`].
pub(crate) struct Step<'a> {
    /// The subject of "failed with exit status".
    pub name: &'a str,
    pub checkout: &'a Path,
    pub is_sandboxed: bool,
    pub publishes_git: bool,
}

impl Step<'_> {
    /// Runs `text`, and returns the end of its output. All of it is written to `log`, if that is given.
    pub async fn run(&self, executor: &impl Executor, text: String, log: Option<&Path>) -> Result<String> {
        let open = |path| File::options().create(true).truncate(true).read(true).write(true).open(path);
        let mut output = log.map_or_else(tempfile::tempfile, open).with_path("create a log for", self.checkout)?;
        let stdout = output.try_clone().with_path("create a log for", self.checkout)?;
        self.run_with_output(executor, text, stdout, &mut output).await
    }

    /// Runs `text`, and returns the end of its standard output alone.
    pub async fn read_text(&self, executor: &impl Executor, text: String) -> Result<String> {
        let create = || tempfile::tempfile().with_path("create a log for", self.checkout);
        let mut stdout = create()?;
        let script_stdout = stdout.try_clone().with_path("create a log for", self.checkout)?;
        self.run_with_output(executor, text, script_stdout, &mut create()?).await?;
        read_tail(&mut stdout).with_path("read the output of a command in", self.checkout)
    }

    async fn run_with_output(
        &self,
        executor: &impl Executor,
        text: String,
        stdout: File,
        log: &mut File,
    ) -> Result<String> {
        let Self { name, checkout, is_sandboxed, publishes_git } = *self;
        let stderr = log.try_clone().with_path("create a log for", checkout)?;
        let script = Script { text, checkout: checkout.into(), is_sandboxed, publishes_git, stdout, stderr };
        let status = executor.execute(script).await.with_path("run a command in", checkout)?;
        let output = read_tail(log).with_path("read the output of a command in", checkout)?;
        if status == 0 { Ok(output) } else { Err(Error::Step { step: name.into(), status, output }) }
    }
}

fn read_tail(file: &mut File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_OUTPUT_BYTES)))?;
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim_end().into())
}

/// Quotes `text` as one shell word.
pub(crate) fn quote(text: impl AsRef<Path>) -> String {
    let text = text.as_ref().to_string_lossy().replace('\0', "");
    shlex::try_quote(&text).unwrap_or_default().into()
}

/// Returns a line of a script that runs the user's `command` in `subdirectory`, and exits if it fails.
pub(crate) fn format_user_command(command: &str, subdirectory: &Path) -> String {
    format!("(cd {} && exec sh -c {}) || exit\n", quote(Path::new(".").join(subdirectory)), quote(command))
}

/// Checks out again, with their filters, the files that the host checked out without.
pub(crate) const APPLY_FILTERS: &str = "git ls-files -z -- ':(exclude,attr:!filter)' | \
    xargs -0 -r sh -c 'rm -f -- \"$@\" && git checkout-index -q -u -- \"$@\"' sh || exit\n";
