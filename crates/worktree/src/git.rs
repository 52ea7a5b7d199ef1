//! Runs the `git` program on the host.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::REPOSITORY_VARIABLES;
use crate::config::Config;
use crate::error::{Error, IoContext, Result};

/// The variable whose empty value overrides a configuration key. Unlike `-c`, `--config-env` takes any key.
const EMPTY_VARIABLE: &str = "ASKUP_EMPTY";
const FALSE_VARIABLE: &str = "ASKUP_FALSE";

/// The `--diff-filter` that selects every change.
pub(crate) const ANY_CHANGE: &str = "ADMT";

/// The directory, global options and environment for git commands. Hooks are disabled unless asked for.
#[derive(Clone, Debug)]
pub(crate) struct Git {
    directory: PathBuf,
    options: Vec<OsString>,
    environment: Vec<(&'static str, OsString)>,
    runs_hooks: bool,
    /// A program and its first arguments, through which each process is started.
    wrapper: Vec<OsString>,
}

impl Git {
    /// The configuration keys that askup sets on its own git commands.
    pub const OVERRIDDEN_KEYS: [&str; 5] =
        ["core.fsmonitor", "submodule.recurse", "gc.auto", "maintenance.auto", "core.hookspath"];

    /// Uses the repository that git discovers from `directory`.
    pub fn discover(directory: &Path) -> Self {
        let overrides = ["core.fsmonitor=false", "submodule.recurse=false", "gc.auto=0", "maintenance.auto=false"];
        let options = overrides.into_iter().flat_map(|setting| ["-c", setting]).map(OsString::from).collect();
        let environment = vec![("GIT_OPTIONAL_LOCKS", "0".into()), ("GIT_TERMINAL_PROMPT", "0".into())];
        Self { directory: directory.into(), options, environment, runs_hooks: false, wrapper: Vec::new() }
    }

    /// Uses `git_directory` with `checkout` as its work tree, whatever `checkout/.git` says.
    pub fn for_checkout(git_directory: &Path, checkout: &Path) -> Self {
        let mut git = Self::discover(checkout);
        git.options.extend(["--git-dir".into(), git_directory.into(), "--work-tree".into(), checkout.into()]);
        git
    }

    /// For objects and refs only. The work tree is the git directory, so no `.gitattributes` file applies.
    pub fn for_objects(git_directory: &Path) -> Self {
        Self::for_checkout(git_directory, git_directory).with_variable("GIT_NO_REPLACE_OBJECTS", "1")
    }

    pub fn with_hooks(self) -> Self {
        Self { runs_hooks: true, ..self }
    }

    pub fn with_wrapper(self, wrapper: &[OsString]) -> Self {
        Self { wrapper: wrapper.into(), ..self }
    }

    pub fn with_variable(mut self, name: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name, value.as_ref().into()));
        self
    }

    pub fn with_index(&self, index: &Path) -> Self {
        self.clone().with_variable("GIT_INDEX_FILE", index)
    }

    pub fn with_setting(mut self, setting: impl Into<OsString>) -> Self {
        self.options.extend(["-c".into(), setting.into()]);
        self
    }

    /// Disables every hook and filter in `config`, for content that a sandboxed agent wrote.
    pub fn without_project_code(mut self, config: &Config) -> Self {
        let filters = config.list_subsections("filter");
        let filter_keys = filters
            .iter()
            .flat_map(|name| ["clean", "smudge", "process", "required"].map(|key| format!("filter.{name}.{key}")));
        let hook_keys = config.list_subsections("hook").into_iter().map(|name| format!("hook.{name}.enabled"));
        let overrides = filter_keys.chain(hook_keys).map(|key| format!("--config-env={key}={EMPTY_VARIABLE}").into());
        self.options.extend(overrides);
        Self { runs_hooks: false, ..self }.with_variable(EMPTY_VARIABLE, "")
    }

    /// Makes every merge driver in `config` report a conflict instead of running.
    pub fn without_merge_drivers(self, config: &Config) -> Self {
        let drivers = config.list_subsections("merge");
        let mut git = self.with_variable(FALSE_VARIABLE, "false");
        git.options
            .extend(drivers.iter().map(|name| format!("--config-env=merge.{name}.driver={FALSE_VARIABLE}").into()));
        git
    }

    /// Returns the options that precede the subcommand.
    pub fn list_options(&self) -> Vec<OsString> {
        let hook_options = if self.runs_hooks { &[][..] } else { &["-c", "core.hooksPath=/dev/null"] };
        self.options.iter().cloned().chain(hook_options.iter().map(OsString::from)).collect()
    }

    /// Returns a command for `program` with this directory and environment.
    pub fn create_process(&self, program: &str) -> Command {
        let trusted_path = askup_os::search_path::build_trusted_path();
        let program = askup_os::search_path::find_program(&trusted_path, program).unwrap_or_else(|| program.into());
        let mut words = self.wrapper.iter().map(OsString::as_os_str).chain([program.as_os_str()]);
        let mut process = Command::new(words.next().unwrap_or_default());
        process.args(words);
        // Hooks run only for content that is trusted, and expect the person's own `PATH`.
        process.envs((!self.runs_hooks).then_some(("PATH", trusted_path)));
        let pathspec_variables =
            ["GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS"];
        for name in REPOSITORY_VARIABLES.into_iter().chain(pathspec_variables) {
            process.env_remove(name);
        }
        process.current_dir(&self.directory).envs(self.environment.iter().cloned()).stdin(Stdio::null());
        process
    }

    pub fn command<const N: usize>(&self, arguments: [&str; N]) -> GitCommand {
        let mut process = self.create_process("git");
        process.args(self.list_options()).args(arguments).kill_on_drop(true);
        process.stdout(Stdio::piped()).stderr(Stdio::piped());
        let subcommand = arguments.first().copied().unwrap_or_default().into();
        GitCommand { process, subcommand, directory: self.directory.clone(), input: None }
    }

    /// Returns the commit that `revision` names, if any.
    pub async fn resolve_commit(&self, revision: &str) -> Result<Option<String>> {
        let revision = format!("{revision}^{{commit}}");
        self.command(["rev-parse", "--quiet", "--verify", "--end-of-options", &revision]).read_optional_text().await
    }

    pub async fn resolve_tree(&self, commit: &str) -> Result<String> {
        self.command(["rev-parse", "--verify", &format!("{commit}^{{tree}}")]).read_text().await
    }

    /// Returns the full name of the branch that `HEAD` points to, or `None` if it is detached.
    pub async fn read_head_ref(&self) -> Result<Option<String>> {
        self.command(["symbolic-ref", "--quiet", "HEAD"]).read_optional_text().await
    }

    /// Returns the paths that differ between two trees, with both paths of a rename. `filter` is a `--diff-filter`.
    pub async fn list_changed_paths(&self, old: &str, new: &str, filter: &str) -> Result<Vec<PathBuf>> {
        let options = ["diff-tree", "-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none"];
        self.command(options).args([&format!("--diff-filter={filter}"), old, new]).read_paths().await
    }

    /// Returns those of `paths` that have a `filter` attribute.
    pub async fn select_filtered_paths(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let output =
            self.command(["check-attr", "-z", "--stdin", "filter"]).with_input(join_paths(paths)).run().await?;
        let fields: Vec<&[u8]> = split_fields(&output).collect();
        let filtered = fields.as_chunks().0.iter().filter(|[_, _, value]| !matches!(*value, b"unspecified" | b"unset"));
        Ok(filtered.map(|[path, ..]| to_path(path)).collect())
    }

    pub async fn is_ancestor(&self, ancestor: &str, descendant: &str) -> Result<bool> {
        Ok(self.command(["merge-base", "--is-ancestor", ancestor, descendant]).read_optional_text().await?.is_some())
    }

    /// Creates an unsigned commit that only preserves `tree`. It needs no configured identity.
    pub async fn create_internal_commit(&self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        let git = self.clone().with_setting("user.name=askup").with_setting("user.email=askup@localhost");
        let parents = parents.iter().flat_map(|parent| ["-p", parent]);
        git.command(["commit-tree", "--no-gpg-sign", "-m", message, tree]).args(parents).read_text().await
    }
}

pub(crate) struct GitCommand {
    process: Command,
    subcommand: String,
    directory: PathBuf,
    input: Option<Vec<u8>>,
}

impl GitCommand {
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.process.arg(argument);
        self
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.process.args(arguments);
        self
    }

    pub fn with_input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: Some(input.into()), ..self }
    }

    pub fn with_input_file(mut self, file: File) -> Self {
        self.process.stdin(file);
        self
    }

    pub fn with_output_file(mut self, file: File) -> Self {
        self.process.stdout(file);
        self
    }

    /// Lets the command finish if askup is cancelled or its process group is killed, so that it leaves no lock file.
    pub fn detach(mut self) -> Self {
        self.process.process_group(0).kill_on_drop(false);
        self
    }

    fn spawn_process(&mut self) -> Result<tokio::process::Child> {
        // A file, unlike a pipe, is never cut short by askup's death.
        if let Some(input) = self.input.take() {
            let file = tempfile::tempfile().and_then(|mut file| {
                file.write_all(&input)?;
                file.rewind().map(|()| file)
            });
            self.process.stdin(file.with_path("write a temporary file in", &std::env::temp_dir())?);
        }
        self.process.spawn().with_path("run git in", &self.directory)
    }

    /// Runs the command, whatever its exit status.
    pub async fn read_output(&mut self) -> Result<Output> {
        self.spawn_process()?.wait_with_output().await.with_path("run git in", &self.directory)
    }

    /// Returns standard output, or an error if the exit status is not 0.
    pub async fn run(mut self) -> Result<Vec<u8>> {
        let output = self.read_output().await?;
        if output.status.success() { Ok(output.stdout) } else { Err(self.to_error(&output)) }
    }

    /// Like [`Self::run`], but ends the command and returns `None` once it has printed more than `max_bytes`.
    pub async fn read_limited(mut self, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let mut child = self.spawn_process()?;
        let mut bytes = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(max_bytes + 1).read_to_end(&mut bytes).await.with_path("run git in", &self.directory)?;
        }
        if bytes.len() as u64 > max_bytes {
            return Ok(None);
        }
        let output = child.wait_with_output().await.with_path("run git in", &self.directory)?;
        if output.status.success() { Ok(Some(bytes)) } else { Err(self.to_error(&output)) }
    }

    pub async fn read_text(self) -> Result<String> {
        Ok(to_text(&self.run().await?))
    }

    /// Like [`Self::read_text`], but returns `None` for exit status 1.
    pub async fn read_optional_text(mut self) -> Result<Option<String>> {
        let output = self.read_output().await?;
        match output.status.code() {
            Some(0) => Ok(Some(to_text(&output.stdout))),
            Some(1) => Ok(None),
            _ => Err(self.to_error(&output)),
        }
    }

    /// Returns the NUL-terminated paths that the command prints.
    pub async fn read_paths(self) -> Result<Vec<PathBuf>> {
        Ok(split_fields(&self.run().await?).map(to_path).collect())
    }

    pub fn to_error(&self, output: &Output) -> Error {
        let text = to_text(&output.stderr);
        let output = if text.is_empty() { output.status.to_string() } else { text };
        Error::Git { subcommand: self.subcommand.clone(), directory: self.directory.clone(), output }
    }
}

pub(crate) fn to_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\n').into()
}

pub(crate) fn to_path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

pub(crate) fn format_path(path: impl AsRef<Path>) -> String {
    path.as_ref().to_string_lossy().into_owned()
}

/// Splits the output of a `-z` option.
pub(crate) fn split_fields(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == 0).map(|field| field.strip_suffix(&[0]).unwrap_or(field))
}

/// Splits a record of the form `METADATA<tab>PATH`.
pub(crate) fn split_at_tab(record: &[u8]) -> Option<(&[u8], &[u8])> {
    let index = record.iter().position(|byte| *byte == b'\t')?;
    Some((&record[..index], &record[index + 1..]))
}

/// Formats the input of a `-z --stdin` option.
pub(crate) fn join_paths(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path.as_ref().as_os_str().as_bytes(), &[0]].concat()).collect()
}

pub(crate) fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
