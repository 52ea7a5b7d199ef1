//! Derives a sandbox's specification from the policy, the agent's options and git.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use askup_policy::{Judge, Places, SearchScope, Store};
use askup_protocol::{Launch, Op, Reply, Role, Side};
use askup_sandbox::{BindMount, Limiter, ReservedPath, ResourceLimits, SandboxSpec, Variables, VendorSpec};
use askup_terms::{Context, Scope};
use askup_worktree::PrivateGit;

use super::{convert_git_error, secrets};
use crate::context::AgentContext;
use crate::error::{Error, IoContext, Result};
use crate::{Host, Origin, SandboxOptions, vendor};

/// What a sandbox is started from.
pub struct SandboxRequest<'a> {
    pub host: &'a Host,
    /// The absolute working directory.
    pub directory: PathBuf,
    /// The rules that decide what is writable, protected and hidden.
    pub context: Context,
    pub options: SandboxOptions,
    /// A directory of the repository that gets a private git directory. Its git configuration is trusted.
    pub git_directory: PathBuf,
    /// Whether commits on the checked-out branch reach the host's repository.
    pub publishes_commits: bool,
    /// The checkout that a worktree was made from. `sandbox_read` of a secret there also shows its copy.
    pub(crate) original_checkout: Option<PathBuf>,
    variables: Variables,
    kept_variables: Vec<String>,
    /// Files that the agent's command names. They are readable, and never writable by a vendor's commands.
    command_files: Vec<PathBuf>,
    vendor: VendorSpec,
    /// Set for an agent's own directory.
    agent: Option<AgentContext<'a>>,
}

impl SandboxOptions {
    /// Returns the limiter of an agent that has limits and no sandbox.
    pub(crate) fn create_host_limiter(&self) -> Option<Limiter> {
        Some(self.get_limits()).filter(|limits| *limits != ResourceLimits::default()).map(Limiter::new)
    }

    fn get_limits(&self) -> ResourceLimits {
        ResourceLimits { max_memory_bytes: self.max_memory_bytes, max_processes: self.max_processes }
    }
}

impl<'a> SandboxRequest<'a> {
    /// Describes the sandbox of an agent in `directory` that has only the rules of the settings files.
    pub fn for_directory(host: &'a Host, directory: &Path) -> Self {
        let scope = Scope { dir: directory.into(), settings: Vec::new(), layers: Vec::new() };
        let mut context = Context::single(scope, None);
        context.levels.iter_mut().for_each(|level| level.sandboxed = true);
        Self {
            host,
            directory: directory.into(),
            context,
            options: SandboxOptions::default(),
            git_directory: directory.into(),
            publishes_commits: true,
            original_checkout: None,
            variables: Variables::from_command(&Command::new("")),
            kept_variables: Vec::new(),
            command_files: Vec::new(),
            vendor: VendorSpec::default(),
            agent: None,
        }
    }

    pub(crate) async fn for_agent(agent: AgentContext<'a>) -> Result<Self> {
        let (spec, mut command) = (agent.spec, Command::new(""));
        agent.apply_environment(&mut command);
        let directory = command.get_current_dir().unwrap_or(&spec.agent.dir);
        let Reply::Context(context) = agent.worker.call(Op::Context).await? else {
            return Err(askup_client::Error::Unexpected.into());
        };
        let mut request = Self {
            context: Context::clone(&context),
            options: spec.options.sandbox.clone(),
            original_checkout: spec.options.worktree.as_ref().and_then(|options| Some(options.source.clone()?.root)),
            variables: Variables::from_command(&command),
            kept_variables: spec.options.env.keys().cloned().chain(["ASKUP_PROMPT".into()]).collect(),
            vendor: vendor::describe_sandbox(agent)?,
            agent: Some(agent),
            ..Self::for_directory(agent.host, directory)
        };
        // The path was real when the agent was declared, but another agent can have replaced it since.
        if directory.canonicalize().with_path("find", directory)? != directory {
            return Err(create_link_error(directory));
        }
        if spec.origin == Origin::SpawnedByAgent {
            // A spawner chooses its child's directory, and could have created a repository there.
            let directories = context.levels.iter().rev().map(|level| &level.scope.dir);
            let outermost = directories.into_iter().find(|ancestor| directory.starts_with(ancestor));
            request.git_directory = outermost.map_or(directory, PathBuf::as_path).into();
        } else if let Launch::Command(words) | Launch::Vendor { command: words, .. } = &spec.agent.launch {
            // An earlier agent can have replaced a file in the working directory with a link to a private one.
            let is_link_to_outside = |path: &Path| {
                path.strip_prefix(directory).is_ok_and(|relative| !relative.starts_with(".."))
                    && !path.canonicalize().is_ok_and(|real| real.starts_with(directory))
            };
            let paths = words.iter().map(|word| directory.join(word));
            request.command_files = paths.filter(|path| path.is_file() && !is_link_to_outside(path)).collect();
        }
        Ok(request)
    }

    /// Applies the settings `files` in addition to the usual ones.
    pub fn add_settings(&mut self, files: &[PathBuf]) {
        self.context
            .levels
            .iter_mut()
            .for_each(|level| Arc::make_mut(&mut level.scope).settings.extend_from_slice(files));
    }

    /// Moves the sandbox to another checkout of the project, in which no vendor runs.
    #[must_use]
    pub fn relocate(mut self, directory: &Path) -> Self {
        for level in &mut self.context.levels {
            Arc::make_mut(&mut level.scope).dir = directory.into();
        }
        let (directory, git_directory) = (directory.into(), directory.into());
        let vendor = VendorSpec { variable_prefixes: self.vendor.variable_prefixes, ..VendorSpec::default() };
        Self { directory, git_directory, vendor, agent: None, ..self }
    }

    /// Also returns the judge of the rules, and notices for the person.
    pub(super) async fn build_spec(&self, git: Option<&PrivateGit>) -> Result<(SandboxSpec, Arc<Judge>, Vec<String>)> {
        let state = self.host.state_dir();
        let store = Store::new(Places { state: Some(state.path().into()), ..Places::from_env() });
        let judge = store.judge(&self.context)?;
        let toolchains = askup_sandbox::find_toolchains(&self.variables, &judge.list_writable_directories());
        let shown: Vec<PathBuf> = self.options.readable_paths.iter().chain(&self.command_files).cloned().collect();
        let mut deep: Vec<PathBuf> = shown.iter().cloned().chain(["/etc".into()]).collect();
        // A spawner chooses its child's directory, so the project is that of the outermost agent that binds it.
        let outermost = self.context.levels.iter().rfind(|level| level.role == Role::Judge);
        let project =
            outermost.iter().flat_map(|level| [level.scope.dir.clone(), store.project(&level.scope.dir).root]);
        let project: Vec<PathBuf> = project.flat_map(|path| path.canonicalize()).collect();
        if let Some(level) = outermost.filter(|level| level.sandboxed && level.scope.dir != self.directory) {
            // The child must not see what is hidden from that agent, even if it works in a nested project.
            let root = store.project(&level.scope.dir).root;
            deep.push(if root == store.project(&self.directory).root { level.scope.dir.clone() } else { root });
        }
        let confinement = judge.find_confinement(&SearchScope { deep: &deep, shallow: &toolchains })?;
        // These paths are final, since no link is followed when they are mounted. An ancestor's may exclude the directory.
        let is_covered = |paths: &[PathBuf]| paths.iter().any(|path| self.directory.starts_with(path));
        let is_root_agent = self.agent.is_some() && self.context.levels.len() == 1;
        if is_root_agent && !(is_covered(&confinement.writable) && is_covered(&project)) {
            return Err(create_link_error(&self.directory));
        }

        let mut named: Vec<PathBuf> = self.options.readable_paths.iter().flat_map(|path| path.canonicalize()).collect();
        if let Some((original, checkout)) = self.original_checkout.as_ref().zip(git.and_then(PrivateGit::checkout)) {
            // A copy's path is not resolved, since the agent could have made it a link.
            let relative_paths = self.options.readable_paths.iter().filter_map(|path| path.strip_prefix(original).ok());
            named.extend(relative_paths.map(|path| checkout.root.join(path)));
        }
        let (revealed, mut hidden): (Vec<_>, Vec<_>) =
            confinement.secrets.into_iter().partition(|path| named.contains(path) && path.is_file());
        let notices =
            revealed.iter().map(|path| format!("`sandbox_read` shows the secret file {}", path.display())).collect();
        let checkout = git.and_then(PrivateGit::checkout).map(|checkout| checkout.root.as_path());
        let base_commits = match self.agent.zip(git) {
            Some((agent, git)) => {
                secrets::record_base_commit(agent, git).with_action("record the run's base commit")?;
                secrets::read_base_commits(state, agent.spec.run)
            }
            // The person's own checkout, or a scratch one, whose files all come from that commit.
            None => vec!["HEAD".into()],
        };
        let (committed, git_credentials) = tokio::join!(
            secrets::find_committed(checkout, &base_commits, &hidden),
            secrets::find_git_credentials(checkout, &self.variables)
        );
        hidden.retain(|path| !committed.contains(path));
        hidden.extend(confinement.denied.into_iter().chain(git_credentials.iter().cloned()));

        let reserve =
            |paths: Vec<PathBuf>, is_directory| paths.into_iter().map(move |path| ReservedPath { path, is_directory });
        if let Some(git) = git {
            let missing: Vec<PathBuf> =
                confinement.reserved_files.iter().filter(|path| !path.is_file() && !path.is_dir()).cloned().collect();
            git.exclude(&missing).map_err(convert_git_error)?;
            git.mark_hidden(&hidden).await.map_err(convert_git_error)?;
        }
        let state_path = state.path().canonicalize().with_path("find", state.path())?;
        hidden
            .extend(Some(state_path).filter(|state| !confinement.writable.iter().any(|path| path.starts_with(state))));

        let git_mounts = git.iter().flat_map(|git| git.mounts()).map(|mount| BindMount {
            source: mount.source.clone(),
            destination: mount.destination.clone(),
            is_writable: mount.is_writable,
        });
        let worker_sockets = Some(state.socket_dir(Side::Worker)).filter(|directory| directory.is_dir());
        let worker_mount =
            worker_sockets.map(|source| BindMount { destination: source.clone(), source, is_writable: false });
        let launchers = self
            .command_files
            .iter()
            .filter(|_| self.vendor != VendorSpec::default())
            .flat_map(|path| path.canonicalize());
        let launchers: Vec<PathBuf> = launchers.collect();
        let spec = SandboxSpec {
            helper_program: self.host.program().into(),
            variables: self.variables.clone(),
            kept_variables: self.kept_variables.clone(),
            readable: toolchains,
            untrusted: shown.into_iter().chain(project).collect(),
            writable: confinement.writable,
            protected: confinement.read_only.into_iter().chain(launchers.clone()).collect(),
            reserved: reserve(confinement.reserved_directories, true)
                .chain(reserve(confinement.reserved_files, false))
                .collect(),
            hidden,
            pinned: confinement.anchored.into_iter().chain(launchers).chain(git_credentials).collect(),
            mounts: git_mounts.chain(worker_mount).collect(),
            host_ports: self.options.host_ports.clone(),
            limits: self.options.get_limits(),
            vendor: self.vendor.clone(),
        };
        Ok((spec, judge, notices))
    }
}

fn create_link_error(directory: &Path) -> Error {
    Error::Invalid(format!("cannot work in {}: it is a symbolic link", directory.display()))
}
