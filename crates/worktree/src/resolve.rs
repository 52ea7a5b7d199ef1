//! Checks an agent's worktree options against the repository, before anything is created.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::create::plan_checkout;
use crate::error::{Error, IoContext, Result};
use crate::options::WorktreeOptions;
use crate::registry::Registry;
use crate::repository::{Checkout, is_agent_branch};
use crate::storage::generate_suffix;

/// Resolves the options of many agents, and asks git once for each directory and `base`.
pub struct Resolver<'a> {
    registry: &'a Registry,
    resolved: HashMap<(PathBuf, Option<String>, bool), WorktreeOptions>,
    /// Tells this run's attempt groups from those of the same name in other runs.
    group_suffix: String,
}

impl<'a> Resolver<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        Self { registry, resolved: HashMap::new(), group_suffix: generate_suffix() }
    }

    /// Gives `options` the checkout that contains `directory`, a base and a target branch, and an id. Options that have
    /// an id already keep it and their target, and so continue that worktree.
    ///
    /// Inside another agent's worktree, the target is that agent's branch, and its `setup` and `verify` are the defaults.
    pub async fn resolve(&mut self, options: &mut WorktreeOptions, agent: &str, directory: &Path) -> Result<()> {
        let is_continued = !options.id.is_empty();
        if is_continued && options.base.is_none() {
            options.base = options.into.clone();
        }
        let key = (directory.to_owned(), options.base.clone(), options.merge);
        if !self.resolved.contains_key(&key) {
            let shared = self.resolve_shared(options, directory).await;
            let shared = shared.map_err(|error| Error::Invalid(format!("{agent} cannot have a worktree: {error}")))?;
            self.resolved.insert(key.clone(), shared);
        }
        let shared = self.resolved[&key].clone();
        let name = agent.replace(|character: char| !character.is_alphanumeric() && character != '_', "-");
        *options = WorktreeOptions {
            id: if is_continued { options.id.clone() } else { format!("{name}-{}", generate_suffix()) },
            is_target_fixed: if is_continued { options.is_target_fixed } else { shared.is_target_fixed },
            setup: options.setup.take().or(shared.setup),
            verify: options.verify.take().or(shared.verify),
            merge: options.merge,
            strategy: options.strategy,
            max_returns: options.max_returns,
            attempt_group: options.attempt_group.take().map(|group| format!("{group}-{}", self.group_suffix)),
            ..shared
        };
        let recorded = self.registry.read_record(&options.id)?.map(|record| Ok(record.checkout));
        options.checkout =
            recorded.or_else(|| Some(plan_checkout(options.source.as_ref()?, &options.id))).transpose()?;
        Ok(())
    }

    async fn resolve_shared(&self, options: &WorktreeOptions, directory: &Path) -> Result<WorktreeOptions> {
        let needs_checkout = |error| Error::Invalid(format!("it needs a git checkout, and {error}"));
        let source = Checkout::discover(directory).await.map_err(needs_checkout)?;
        let (git, revision) = (source.to_git(), options.base.as_deref().unwrap_or("HEAD"));
        let root = source.root.display();
        let commit = git.resolve_commit(revision).await?.ok_or_else(|| match revision {
            "HEAD" => Error::Invalid(format!("{root} has no commit yet; make one first")),
            _ => Error::Invalid(format!("its base {revision:?} is not a branch or commit in {root}")),
        })?;
        let is_branch_named = revision != "HEAD" && source.resolve_branch(revision).await?.is_some();
        let into = if is_branch_named { Some(revision.to_owned()) } else { source.read_branch().await? };
        if options.merge {
            source.check_no_operation()?;
            source.check_identity().await?;
            if into.is_none() {
                let message = format!(
                    "HEAD is detached in {root}, so merge = true has no target branch; \
                                       check out a branch, or name one as `base`"
                );
                return Err(Error::Invalid(message));
            }
        }
        // A branch is read when the worktree is created, so that an agent that starts later gets what was merged.
        let base = into.as_deref().filter(|_| is_branch_named || revision == "HEAD").map(crate::repository::to_ref);
        let is_in_agent_worktree = into.as_deref().is_some_and(is_agent_branch);
        let records = if is_in_agent_worktree { self.registry.list()? } else { Vec::new() };
        let parent = records.into_iter().find(|record| record.checkout.root == source.root).map(|r| r.options);
        let directory = directory.canonicalize().with_path("find", directory)?;
        Ok(WorktreeOptions {
            base: Some(base.unwrap_or(commit)),
            is_target_fixed: is_branch_named || is_in_agent_worktree,
            into,
            subdirectory: directory.strip_prefix(&source.root).unwrap_or(Path::new("")).into(),
            source: Some(source),
            ..parent.unwrap_or_default()
        })
    }
}
