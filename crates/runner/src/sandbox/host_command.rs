//! Runs a sandboxed agent's commands on the host.
//!
//! A confined process hands over a command and its standard streams. The runner believes none of it: the command must
//! match a grant, or the runner asks the leader itself. It runs in the runner's environment.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use askup_client::Ask;
use askup_os::process_table::{ProcessId, trace_ancestry};
use askup_os::subreaper::{list_subtrees, signal_all};
use askup_protocol::record::Process;
use askup_protocol::{Call, Decision, Input, command_line};
use askup_sandbox::{Caller, Reply, Variables};
use askup_terms::UNSANDBOXED_FIELD;
use rustix::process::{Pid, Signal};
use tokio::process::Command;

use super::grants::{GrantMatch, find_effective_directory, find_repository};
use super::{Sandbox, git_pull};
use crate::context::AgentContext;
use crate::error::{Error, IoContext, Result};

/// The subcommands of git that are bound to the repository that was checked.
const REPOSITORY_SUBCOMMANDS: [&str; 3] = ["fetch", "ls-remote", "push"];

const WORKTREE_SUBCOMMANDS: [&str; 3] = ["diff", "merge", "worktrees"];

/// Returns a `Bash` call for running all of `line` on the host.
pub fn build_outside_call(line: &str, directory: &Path) -> Call {
    Call::new("Bash", serde_json::json!({ "command": line, UNSANDBOXED_FIELD: true }).into(), directory)
}

/// Returns whether `input`, which an approver may have edited, is that of a [`build_outside_call`].
pub fn is_outside_input(input: &Input) -> bool {
    input.fields().is_ok_and(|fields| fields.get(UNSANDBOXED_FIELD) == Some(&true.into()))
}

pub(super) struct HostRunner<'a> {
    pub sandbox: &'a Sandbox,
    pub context: AgentContext<'a>,
}

impl HostRunner<'_> {
    /// Runs the simple command `arguments` on the host if a grant covers it.
    pub async fn run_command(&self, arguments: Vec<OsString>, directory: &Path, caller: &mut Caller) -> Result<Reply> {
        let run_inside = Reply::Proceed { edited_line: None, message: None };
        let Ok(arguments) = arguments.into_iter().map(OsString::into_string).collect::<Result<Vec<_>, _>>() else {
            return Ok(run_inside);
        };
        let grant = self.sandbox.grants.borrow_mut().use_command(&arguments, directory);
        let fetch = git_pull::extract_fetch(&arguments);
        let arguments = fetch.as_ref().unwrap_or(&arguments);
        match grant {
            GrantMatch::None => return Ok(run_inside),
            GrantMatch::Granted => {}
            GrantMatch::RepositoryChanged => {
                let line = command_line(arguments);
                let decision = self.ask_leader(Ask::new(build_outside_call(&line, directory)), caller).await?;
                if !decision.is_allow() || decision.updated_input.is_some() {
                    return Ok(describe_denial(&line, &decision));
                }
            }
        }
        if git_pull::find_subcommand(arguments).is_some_and(|index| arguments[index] == "push") {
            self.check_head_is_shared().await?;
        }
        let status = self.run_on_host(arguments, directory, caller).await?;
        Ok(if fetch.is_some() && status == 0 { Reply::Fetched } else { Reply::Exited(status) })
    }

    /// Asks for the command line `line`. Runs it if all of it is allowed on the host, and otherwise lets the caller run it.
    pub async fn ask_line(
        &self,
        line: String,
        directory: &Path,
        timeout: Option<Duration>,
        is_outside: bool,
        caller: &mut Caller,
    ) -> Result<Reply> {
        let build_shell_arguments = |line: &str| ["bash", "-c", "--", line].map(String::from);
        if is_outside && self.sandbox.grants.borrow_mut().take_line(&line, directory) {
            return self.run_on_host(&build_shell_arguments(&line), directory, caller).await.map(Reply::Exited);
        }
        let call = if is_outside { build_outside_call(&line, directory) } else { Call::shell(&line, directory) };
        let decision = self.ask_leader(timeout.into_iter().fold(Ask::new(call.clone()), Ask::timeout), caller).await?;
        if !decision.is_allow() {
            return Ok(describe_denial(&line, &decision));
        }
        let _lease = self.context.worker.guard_lease(&decision);
        let input = super::apply_edit(&call, &decision).input;
        let allowed_line =
            input.text("command").ok_or_else(|| Error::Invalid("the edited input has no command".into()))?;
        if is_outside_input(&input) {
            return self.run_on_host(&build_shell_arguments(&allowed_line), directory, caller).await.map(Reply::Exited);
        }
        let _grant = self.sandbox.grant_access(&allowed_line, directory, &decision).await.map_err(Error::Invalid)?;
        let edited_line = decision.updated_input.is_some().then_some(allowed_line);
        let reply = Reply::Proceed { edited_line, message: decision.message.clone() };
        caller.send_reply(&reply).await.with_action("reply to the command")?;
        caller.wait_for_exit().await;
        Ok(reply)
    }

    /// Runs one of askup's own commands that needs the worktrees. Below a runner, it has only the agent's grant.
    pub async fn run_worktree_command(&self, mut arguments: Vec<String>, caller: &mut Caller) -> Result<Reply> {
        if !arguments.first().is_some_and(|subcommand| WORKTREE_SUBCOMMANDS.contains(&subcommand.as_str())) {
            return Err(Error::Invalid("the request is not supported".into()));
        }
        arguments.insert(0, self.context.host.program().to_string_lossy().into());
        self.run_on_host(&arguments, &self.sandbox.directory, caller).await.map(Reply::Exited)
    }

    /// Fails if the host's `HEAD` is not the one inside, so that a push would send other commits than the agent means.
    async fn check_head_is_shared(&self) -> Result<()> {
        let Some(git) = &self.sandbox.git else { return Ok(()) };
        let Some(branch) = git.find_abandoned_branch().await? else { return Ok(()) };
        Err(Error::Invalid(format!(
            "HEAD has left {branch}, the only branch whose commits leave the sandbox; run `git checkout -B {branch}`, \
             and push with `git push REMOTE HEAD:refs/heads/NAME`"
        )))
    }

    /// The request is withdrawn if the caller goes away.
    async fn ask_leader(&self, ask: Ask, caller: &mut Caller) -> Result<Decision> {
        // A command that runs inside another must be able to borrow that one's `[concurrency]` slot.
        let pid = caller.socket.peer_cred().ok().and_then(|peer| u32::try_from(peer.pid()?).ok());
        let ancestry = pid.into_iter().flat_map(|pid| trace_ancestry(pid).processes);
        let ask =
            ask.relayed_for(ancestry.map(|ProcessId { pid, start_ticks }| Process { pid, start_ticks }).collect());
        tokio::select! {
            decision = self.context.worker.ask(ask) => Ok(decision?),
            () = caller.wait_for_disconnect() => Err(create_cancellation_error()),
        }
    }

    /// Returns the command's exit status. It is killed if the caller goes away.
    async fn run_on_host(&self, arguments: &[String], directory: &Path, caller: &mut Caller) -> Result<i32> {
        let Some((_descriptor, opened_directory)) = self.sandbox.inner.open_host_directory(directory) else {
            let directory = directory.display();
            return Err(Error::Invalid(format!(
                "{directory} exists only in the sandbox; run the command in a working directory"
            )));
        };
        let mut command = self.build_command(arguments, directory)?;
        command.current_dir(opened_directory);
        let streams = <[_; 3]>::try_from(std::mem::take(&mut caller.streams));
        let [stdin, stdout, stderr] =
            streams.map_err(|_| Error::Invalid("the command has no standard streams".into()))?;
        self.sandbox.synchronize_git().await?;
        let child = command.stdin(stdin).stdout(stdout).stderr(stderr).process_group(0).spawn();
        drop(command);
        let mut child = child.with_action(&format!("run {} on the host", arguments.join(" ")))?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let status = tokio::select! {
            status = child.wait() => status.with_action("wait for the command")?,
            () = caller.wait_for_disconnect() => {
                signal_all(list_subtrees(pid.into_iter().collect()), Signal::KILL);
                return Err(create_cancellation_error());
            }
        };
        self.sandbox.synchronize_git().await?;
        Ok(super::standalone::convert_exit_status(status))
    }

    /// Replaces the path of a file in the sandbox's `/tmp`, as in `--body-file=/tmp/body.md`, by that of a copy.
    fn export_argument(&self, argument: &str) -> std::io::Result<OsString> {
        let start = argument.find("=/tmp/").filter(|_| argument.starts_with('-')).map_or(0, |index| index + 1);
        let (option, path) = argument.split_at(start);
        let copy = self.sandbox.inner.export_temporary_file(path.as_ref())?;
        Ok(copy.map_or_else(|| argument.into(), |copy| [OsString::from(option), copy.into()].into_iter().collect()))
    }

    fn build_command(&self, arguments: &[String], directory: &Path) -> Result<Command> {
        let (program, rest) = arguments.split_first().ok_or_else(|| Error::Invalid("the command is empty".into()))?;
        let mut command = Command::new(program);
        self.context.apply_environment(command.as_std_mut());
        // An agent could put its own `git` in a directory such as `node_modules/.bin`.
        let (search_path, _) = self.sandbox.inner.partition_search_path(&Variables::from_command(command.as_std()));
        command.env("PATH", std::env::join_paths(search_path).map_err(|error| Error::Invalid(error.to_string()))?);
        if program == "git" {
            // If no remote has this name, git would open the directory `origin`, which the agent can create.
            command.args(["-c", "url./dev/null/origin.insteadOf=origin"]);
        }
        for argument in rest {
            command.arg(self.export_argument(argument).with_action("copy a file out of the sandbox")?);
        }
        command.env("PWD", directory);

        // A process inside could still create a repository between the check and git's own discovery.
        let subcommand = git_pull::find_subcommand(arguments).map(|index| arguments[index].as_str());
        if subcommand.is_some_and(|subcommand| REPOSITORY_SUBCOMMANDS.contains(&subcommand))
            && let Some(checkout) = self.sandbox.git.as_ref().and_then(|git| git.checkout())
            && find_repository(&find_effective_directory(arguments, directory)).as_ref() == Some(&checkout.root)
        {
            command.env("GIT_DIR", &checkout.git_directory).env("GIT_WORK_TREE", &checkout.root);
        }
        Ok(command)
    }
}

fn describe_denial(line: &str, decision: &Decision) -> Reply {
    let message = decision.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
    Reply::Denied(format!("denied `{line}`: {}{message}", decision.reason))
}

fn create_cancellation_error() -> Error {
    Error::Invalid("the command was cancelled".into())
}
