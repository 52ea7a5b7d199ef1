//! Connects a sandbox to the policy, the leader and git.

mod authority;
mod git_pull;
mod grants;
mod host_command;
mod secrets;
mod spawn_service;
mod specification;
mod standalone;

use std::cell::RefCell;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;

use askup_agents::CallGuard;
use askup_policy::Judge;
use askup_protocol::{Call, Decision};
pub use askup_sandbox::client::{connect_spawn_service, is_confined};
use askup_sandbox::{Access, Destination, PendingSandbox, Storage};
use askup_terms::ToolCall;
use askup_worktree::PrivateGit;
use rustix::process::Pid;

pub use self::authority::Authority;
use self::authority::Session;
use self::grants::Grants;
pub use self::host_command::{build_outside_call, is_outside_input};
pub use self::spawn_service::SPAWN_SERVICE_COMMAND;
pub(crate) use self::spawn_service::continue_children;
pub use self::specification::SandboxRequest;
pub use self::standalone::{check_sandbox, run_in_sandbox};
use crate::context::AgentContext;
use crate::error::{Error, IoContext, Result};
use crate::{Host, log};

const STORAGE_DIRECTORY: &str = "sandboxes";

/// Is set for all processes of a sandboxed agent, including those that run on the host.
pub(crate) const AGENT_IS_SANDBOXED: &str = "ASKUP_SANDBOX";

/// Returns whether this process belongs to a sandboxed agent but runs on the host. Its requests must say so.
pub fn is_host_command() -> bool {
    std::env::var_os(AGENT_IS_SANDBOXED).is_some() && !is_confined()
}

/// Removes what the sandboxes of killed runners have left in the state directory and in checkouts.
pub(crate) fn remove_abandoned_storage(host: &Host) {
    Storage::remove_abandoned(&host.state_dir().path().join(STORAGE_DIRECTORY));
}

pub struct Sandbox {
    inner: askup_sandbox::Sandbox,
    git: Option<PrivateGit>,
    judge: Arc<Judge>,
    directory: PathBuf,
    grants: Rc<RefCell<Grants>>,
    /// What the person should be told about its setup.
    notices: Vec<String>,
}

impl Sandbox {
    /// Starts the sandbox of the runner's agent.
    pub(crate) async fn start_for_agent(context: AgentContext<'_>) -> Result<Self> {
        let sandbox = Self::start(SandboxRequest::for_agent(context).await?).await?;
        sandbox.notices.iter().for_each(|notice| context.output.write_notice(notice));
        Ok(sandbox)
    }

    pub async fn start(request: SandboxRequest<'_>) -> Result<Self> {
        let state_directory = request.host.state_dir().path();
        let storage_directory = state_directory.join(STORAGE_DIRECTORY);
        log::create_private_directory(&storage_directory)?;
        remove_abandoned_storage(request.host);
        let storage = Storage::create(&storage_directory).map_err(askup_sandbox::Error::from)?;
        let pending = PendingSandbox::spawn(request.host.program(), storage)?;
        let git = PrivateGit::create_with(state_directory, &request.git_directory, request.publishes_commits).await;
        let git = git.map_err(convert_git_error)?;
        let started = async {
            let (spec, judge, notices) = request.build_spec(git.as_ref()).await?;
            Ok((askup_sandbox::Sandbox::start(pending, spec).await?, judge, notices))
        };
        match started.await {
            Ok((inner, judge, notices)) => {
                Ok(Self { inner, git, judge, directory: request.directory, grants: Rc::default(), notices })
            }
            Err(error) => {
                close_git(git).await;
                Err(error)
            }
        }
    }

    /// Returns a command that runs `command` inside. Its standard streams must be set afterwards.
    pub fn wrap_command(&self, command: &Command) -> Result<Command> {
        self.inner.wrap_command(command).with_action("enter the sandbox")
    }

    /// Like [`Self::wrap_command`], for the agent's own program. Fails with `NotFound` if that is not on its `PATH`.
    pub(crate) fn wrap_agent(&self, command: &Command, is_vendor: bool) -> io::Result<Command> {
        if is_vendor { self.inner.wrap_vendor(command) } else { self.inner.wrap_command(command) }
    }

    pub(crate) fn get_process_id(&self) -> Pid {
        self.inner.get_process_id()
    }

    /// Runs `task` while the network and the command server are served. Fails if the sandbox ends first.
    pub async fn serve_during<T>(&self, authority: Authority<'_>, task: impl Future<Output = T>) -> Result<T> {
        let session = Session { sandbox: self, authority };
        let synchronize_git = async {
            match &self.git {
                Some(git) => git.keep_synchronized().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            output = task => Ok(output),
            cause = Box::pin(self.inner.serve(&session)) => Err(Error::Invalid(format!("the sandbox ended unexpectedly: {cause}"))),
            never = Box::pin(synchronize_git) => match never {},
        }
    }

    /// Publishes the commits made inside, and shows the host's refs inside.
    pub async fn synchronize_git(&self) -> Result<()> {
        match &self.git {
            Some(git) => git.synchronize().await.map_err(|error| Error::Invalid(error.to_string())),
            None => Ok(()),
        }
    }

    /// Reports the refusals that explain the errors in a command's `output`.
    pub fn scan_output(&self, authority: Authority<'_>, output: &str) {
        self.inner.scan_output(&Session { sandbox: self, authority }, output.as_bytes(), &self.directory);
    }

    /// Makes an allowed call of the vendor able to run, or returns why it cannot.
    pub(crate) async fn prepare_call(
        &self,
        context: AgentContext<'_>,
        call: &Call,
        decision: &Decision,
    ) -> Result<Option<CallGuard>, String> {
        let call = apply_edit(call, decision);
        let (paths, access) = match call.parse().map_err(|error| error.to_string())? {
            ToolCall::Shell { command, .. } => {
                self.admit_links(&call.cwd)?;
                return Ok(Some(Box::new(self.grant_access(&command, &call.cwd, decision).await?)));
            }
            ToolCall::Fetch { url } => {
                // Vendors upgrade an http URL to https.
                let destinations =
                    [url.replacen("http:", "https:", 1), url].into_iter().filter_map(|url| Destination::from_url(&url));
                destinations.for_each(|destination| self.inner.add_vendor_endpoint(destination));
                return Ok(None);
            }
            ToolCall::Write { paths } => (paths, Access::Write),
            ToolCall::Read { paths } | ToolCall::Grep { paths, .. } | ToolCall::List { paths, .. } => {
                (paths, Access::Read)
            }
            _ => return Ok(None),
        };
        let home = self.inner.spec().variables.get_path("HOME").unwrap_or_default();
        for given in paths.iter().map(|path| Path::new(path.trim())) {
            let path = given.strip_prefix("~").map_or_else(|_| call.cwd.join(given), |rest| home.join(rest));
            if let Some(refusal) = self.inner.check_tool_path(&path, access) {
                let (message, authority) = (format!("askup: {refusal}."), Authority::from_runner(context));
                self.inner.record_refusal(&Session { sandbox: self, authority }, refusal);
                return Err(message);
            }
            // A command could move an admitted link to the name before `..`.
            let mut components = given.components().skip_while(|part| !matches!(part, Component::Normal(_)));
            if components.any(|part| part == Component::ParentDir) {
                return Err(format!("askup: the sandbox refused {}: give the path without `..`.", given.display()));
            }
            self.admit_links(&path)?;
        }
        Ok(None)
    }

    /// Lets the vendor follow the harmless links that a call has made. If that fails, it follows none of them.
    pub(crate) fn finish_call(&self) {
        drop(self.inner.refresh_links());
    }

    fn admit_links(&self, path: &Path) -> Result<(), String> {
        self.inner.admit_links(path).map_err(|error| format!("cannot follow the links in {}: {error}", path.display()))
    }

    /// Lets the shell command `line` use what `decision` allows outside the sandbox, while the guard lives.
    async fn grant_access(
        &self,
        line: &str,
        directory: &Path,
        decision: &Decision,
    ) -> Result<grants::GrantGuard, String> {
        // A failure is reported when the sandbox is closed.
        drop(self.synchronize_git().await);
        for program in grants::list_programs(&decision.host_access) {
            self.inner
                .add_shim(program)
                .map_err(|error| format!("cannot prepare {program} to run on the host: {error}"))?;
        }
        Ok(Grants::add(&self.grants, line, directory, &decision.host_access))
    }

    /// Kills all processes inside and publishes their commits. Returns what the person should be told.
    pub async fn close(self) -> Vec<String> {
        drop(self.inner);
        close_git(self.git).await
    }

    pub fn notices(&self) -> &[String] {
        &self.notices
    }
}

/// Returns `call` as `decision` allowed it.
fn apply_edit(call: &Call, decision: &Decision) -> Call {
    Call { input: decision.updated_input.clone().unwrap_or_else(|| call.input.clone()), ..call.clone() }
}

async fn close_git(git: Option<PrivateGit>) -> Vec<String> {
    match git {
        Some(git) => {
            git.close().await.unwrap_or_else(|error| vec![format!("cannot publish the sandbox's commits: {error}")])
        }
        None => Vec::new(),
    }
}

fn convert_git_error(error: askup_worktree::Error) -> Error {
    askup_sandbox::Error::Unavailable(error.to_string()).into()
}
