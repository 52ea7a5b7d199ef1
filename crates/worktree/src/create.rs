//! Creates a worktree that is ready to work in.

use std::ffi::OsStr;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::{Error, IoContext, Result};
use crate::executor::{APPLY_FILTERS, Executor, Step, format_user_command};
use crate::git::to_text;
use crate::include::copy_included_files;
use crate::options::WorktreeOptions;
use crate::private::PrivateGit;
use crate::registry::{Phase, Registry, WorktreeRecord};
use crate::remove::remove_checkout;
use crate::repository::{Checkout, is_agent_branch, to_ref};
use crate::resolve::Resolver;
use crate::storage::{FileLock, create_private_directory};
use crate::submodule::{SubmoduleSources, check_out_submodules};

/// How long a worktree's previous user may take to release it.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_PARALLEL_CHECKOUTS: usize = 8;

/// The agent that a worktree is opened for.
#[derive(Clone, Copy, Debug)]
pub struct WorktreeOwner<'a> {
    pub agent: &'a str,
    pub run: &'a str,
    pub is_sandboxed: bool,
    /// Whether the base commit may be a sandboxed agent's work, as for a child of one.
    pub is_base_untrusted: bool,
}

/// A worktree that this process holds. Its state is `running` until this is closed or dropped.
#[derive(Debug)]
pub struct Worktree {
    pub(crate) registry: Registry,
    pub(crate) record: WorktreeRecord,
    _lock: FileLock,
}

impl Registry {
    /// Records the worktree of the resolved `options`, or reopens it. [`Worktree::create`] then makes it usable.
    pub async fn open(&self, options: &WorktreeOptions, owner: WorktreeOwner<'_>) -> Result<Worktree> {
        let (Some(source), Some(checkout)) = (options.source.clone(), options.checkout.clone()) else {
            return Err(Error::Invalid(format!("the worktree options of {} are not resolved", owner.agent)));
        };
        let lock = self.lock(&options.id, LOCK_TIMEOUT).await?;
        let lock = lock.ok_or_else(|| Error::Invalid(format!("the worktree of {} is in use", owner.agent)))?;
        let record = match self.read_record(&options.id)? {
            Some(record) => WorktreeRecord {
                run: owner.run.into(),
                options: WorktreeOptions { attempt_group: record.options.attempt_group, ..options.clone() },
                is_sandboxed: record.is_sandboxed || owner.is_sandboxed,
                unmerged_reason: None,
                ..record
            },
            None => create_record(options, source, checkout, owner).await?,
        };
        self.write_record(&record)?;
        Ok(Worktree { registry: self.clone(), record, _lock: lock })
    }

    /// Takes hold of an existing worktree. Returns `None` if it stays in use for `timeout`, or has been removed.
    pub async fn claim(&self, record: &WorktreeRecord, timeout: Duration) -> Result<Option<Worktree>> {
        let Some(lock) = self.lock(&record.id, timeout).await? else { return Ok(None) };
        match self.read_record(&record.id)? {
            Some(record) => Ok(Some(Worktree { registry: self.clone(), record, _lock: lock })),
            None => crate::storage::remove_tree(&self.get_record_directory(&record.id)).await.map(|()| None),
        }
    }

    /// Makes `commit`, which was fetched into the repository at `directory`, an agent's unmerged worktree.
    pub async fn register_branch(
        &self,
        directory: &Path,
        commit: &str,
        mut options: WorktreeOptions,
        owner: WorktreeOwner<'_>,
    ) -> Result<WorktreeRecord> {
        Resolver::new(self).resolve(&mut options, owner.agent, directory).await?;
        let mut worktree = self.open(&options, WorktreeOwner { is_base_untrusted: true, ..owner }).await?;
        let result = worktree.check_out_commit(commit).await;
        let record = worktree.record.clone();
        worktree.close().await?;
        result.map(|()| record)
    }
}

async fn create_record(
    options: &WorktreeOptions,
    source: Checkout,
    checkout: Checkout,
    owner: WorktreeOwner<'_>,
) -> Result<WorktreeRecord> {
    let (git, base) = (source.to_shared_git(), options.base.as_deref().unwrap_or("HEAD"));
    let base_commit = git.resolve_commit(base).await?;
    let base_commit = base_commit.ok_or_else(|| Error::Invalid(format!("the base {base} no longer exists")))?;
    // A branch named `askup` rules out all names below `askup/`.
    let (mut prefix, mut number) = ("askup".to_owned(), 1);
    while source.resolve_branch(&prefix).await?.is_some() {
        number += 1;
        prefix = format!("askup-{number}");
    }
    let is_base_an_agent_branch = base.strip_prefix("refs/heads/").is_some_and(is_agent_branch);
    Ok(WorktreeRecord {
        id: options.id.clone(),
        agent: owner.agent.into(),
        run: owner.run.into(),
        branch: format!("{prefix}/{}", options.id),
        checkout,
        source,
        options: options.clone(),
        base_commit,
        is_sandboxed: owner.is_sandboxed,
        unmerged_reason: None,
        summary: None,
        sandbox_profile: serde_json::Value::Null,
        created_at: SystemTime::now(),
        phase: Phase::Creating,
        is_base_untrusted: owner.is_sandboxed && (owner.is_base_untrusted || is_base_an_agent_branch),
        included_paths: Vec::new(),
        initial_ignored_paths: Vec::new(),
    })
}

/// Returns the paths of the worktree `name`: outside any project, and outside askup's state, which agents cannot touch.
pub(crate) fn plan_checkout(source: &Checkout, name: &str) -> Result<Checkout> {
    let configured = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data_home = configured.or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    let missing = || Error::Invalid("there is no directory for worktrees; set HOME or XDG_DATA_HOME".into());
    let directory = data_home.ok_or_else(missing)?.join("askup/worktrees");
    create_private_directory(&directory)?;
    let common_directory = source.common_directory.clone();
    let project = common_directory.iter().rfind(|name| *name != ".git").unwrap_or(OsStr::new("project"));
    Ok(Checkout {
        root: directory.canonicalize().with_path("find", &directory)?.join(project).join(name),
        git_directory: common_directory.join("worktrees").join(name),
        common_directory,
    })
}

/// Registers an empty worktree with git. `head` is the arguments that follow its path.
pub(crate) async fn add_checkout(checkout: &Checkout, head: &[&str]) -> Result<()> {
    let _lock = checkout.lock_administration().await?;
    let add = checkout.to_shared_git().command(["worktree", "add", "--quiet", "--no-checkout"]);
    add.arg(&checkout.root).args(head).detach().run().await.map(drop)
}

impl Worktree {
    pub fn record(&self) -> &WorktreeRecord {
        &self.record
    }

    pub(crate) fn set_phase(&mut self, phase: Phase) -> Result<()> {
        self.record.phase = phase;
        self.registry.write_record(&self.record)
    }

    pub fn set_sandbox_profile(&mut self, profile: serde_json::Value) -> Result<()> {
        self.record.sandbox_profile = profile;
        self.registry.write_record(&self.record)
    }

    /// Records why the branch is not merged.
    pub fn set_unmerged_reason(&mut self, reason: Option<String>) -> Result<()> {
        self.record.unmerged_reason = reason;
        self.registry.write_record(&self.record)
    }

    /// Creates the branch and the checkout, unless they exist. After an error or a cancellation,
    /// [`Worktree::close`] removes what was created.
    pub async fn create(&mut self) -> Result<()> {
        let WorktreeRecord { checkout, branch, base_commit, .. } = self.record.clone();
        if matches!(self.record.phase, Phase::SettingUp | Phase::Ready) && self.record.has_checkout() {
            self.check_agent_directory()?;
            return PrivateGit::synchronize_checkout(&self.registry.state_directory, &checkout.root).await;
        }
        self.record.check_link()?;
        let tip = checkout.resolve_branch(&branch).await?;
        self.record.is_base_untrusted |=
            self.record.is_sandboxed && tip.as_ref().is_some_and(|tip| *tip != base_commit);
        if self.record.phase != Phase::Creating {
            self.set_phase(Phase::Creating)?;
        }
        remove_checkout(&checkout).await?;
        let head = if tip.is_some() { vec![&*branch] } else { vec!["--no-track", "-b", &branch, &base_commit] };
        add_checkout(&checkout, &head).await?;
        self.populate(tip.as_ref().unwrap_or(&base_commit)).await?;
        self.check_agent_directory()?;
        let directory = self.record.get_agent_directory();
        std::fs::create_dir_all(&directory).with_path("create", &directory)?;
        self.set_phase(Phase::SettingUp)
    }

    /// Fails if the agent's directory is behind a symbolic link in the checkout, which another agent could have committed.
    fn check_agent_directory(&self) -> Result<()> {
        let (root, directory) = (&self.record.checkout.root, self.record.get_agent_directory());
        match directory.ancestors().take_while(|path| path != root).find(|path| path.is_symlink()) {
            Some(link) => Err(Error::Invalid(format!("cannot work in {}: it is a symbolic link", link.display()))),
            None => Ok(()),
        }
    }

    async fn populate(&mut self, commit: &str) -> Result<()> {
        let WorktreeRecord { checkout, source, is_base_untrusted, .. } = &self.record;
        let config = checkout.read_config().await?;
        let git = checkout.to_git_for(&config, *is_base_untrusted);
        let slot = self.acquire_checkout_slot().await?;
        git.command(["read-tree", "--reset", "-u", commit]).run().await?;
        drop(slot);
        let sources = SubmoduleSources {
            git_directories: vec![source.git_directory.clone(), source.common_directory.clone()],
            may_fetch: !is_base_untrusted,
            config: &config,
            is_untrusted: *is_base_untrusted,
        };
        check_out_submodules(checkout, &sources).await?;
        let included_paths = copy_included_files(source, &checkout.root).await?;
        if !is_base_untrusted {
            let hook =
                crate::git::Git::discover(&checkout.root).with_hooks().command(["hook", "run", "--ignore-missing"]);
            let output =
                hook.args(["post-checkout", "--", &"0".repeat(commit.len()), commit, "1"]).read_output().await?;
            if !output.status.success() {
                let (step, status) = ("the post-checkout hook".into(), output.status.code().unwrap_or(1));
                return Err(Error::Step { step, status, output: to_text(&output.stderr) });
            }
        }
        self.record.included_paths = included_paths;
        Ok(())
    }

    /// Limits concurrent checkouts, so that the first agent starts early instead of all starting late.
    async fn acquire_checkout_slot(&self) -> Result<FileLock> {
        let processor_count = std::thread::available_parallelism().map_or(1, NonZero::get);
        let slot_count = (processor_count / 2).clamp(1, MAX_PARALLEL_CHECKOUTS);
        let get_path = |slot: usize| self.registry.get_directory().join(format!(".checkout-{slot}.lock"));
        match (0..slot_count).find_map(|slot| FileLock::try_acquire(&get_path(slot)).transpose()) {
            Some(lock) => lock,
            None => FileLock::acquire(&get_path(std::process::id() as usize % slot_count)).await,
        }
    }

    async fn check_out_commit(&mut self, commit: &str) -> Result<()> {
        let git = self.record.checkout.to_shared_git();
        let fork_point =
            git.command(["merge-base", "--", commit, &self.record.base_commit]).read_optional_text().await?;
        let unrelated = || Error::Invalid(format!("{commit} shares no history with this repository"));
        self.record.base_commit = fork_point.ok_or_else(unrelated)?;
        self.record.is_base_untrusted = true;
        git.command(["update-ref", &to_ref(&self.record.branch), commit, ""]).run().await?;
        self.create().await?;
        self.set_phase(Phase::Ready)
    }

    /// Runs `setup`, unless it has succeeded in this worktree before. Returns the end of its output.
    pub async fn run_setup(&mut self, executor: &impl Executor) -> Result<String> {
        if self.record.phase == Phase::Ready {
            return Ok(String::new());
        }
        let WorktreeRecord { options, is_base_untrusted, .. } = &self.record;
        if *is_base_untrusted {
            let hook = "git hook run --ignore-missing post-checkout -- \"$(echo $1 | tr 1-9a-f 0)\" $1 1";
            let text = format!("{APPLY_FILTERS}set -- $(git rev-parse HEAD)\n{hook}");
            self.create_step("the checkout's filters or post-checkout hook").run(executor, text, None).await?;
        }
        let mut output = String::new();
        if let Some(setup) = &options.setup {
            let text = format_user_command(setup, &options.subdirectory);
            output = self.create_step(&format!("setup (`{setup}`)")).run(executor, text, None).await?;
        }
        if options.setup.is_some() || !self.record.included_paths.is_empty() || self.has_checkout_hook().await? {
            self.record.initial_ignored_paths = self.record.list_ignored_paths().await?;
        }
        self.set_phase(Phase::Ready).map(|()| output)
    }

    async fn has_checkout_hook(&self) -> Result<bool> {
        let checkout = &self.record.checkout;
        Ok(checkout.may_have_hooks(&checkout.read_config().await?, &["post-checkout"]))
    }

    pub(crate) fn create_step<'a>(&'a self, name: &'a str) -> Step<'a> {
        Step { name, checkout: &self.record.checkout.root, is_sandboxed: self.record.is_sandboxed, publishes_git: true }
    }
}
