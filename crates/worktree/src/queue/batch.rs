//! Verifies waiting branches together, and bisects a batch that fails.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::entry::{MergeOutcome, QueueEntry, QueuePhase, QueueProgress};
use super::target::{Landing, Target};
use super::{EntryFiles, PROGRESS_FILE, Queue, scratch};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::executor::{APPLY_FILTERS, Executor, Step, format_user_command};
use crate::git::Git;
use crate::registry::Annotation;
use crate::repository::Checkout;
use crate::storage::{FileLock, write_json};

/// How often in a row the target may move during a batch before its branches are given up.
const MAX_RESTARTS: u32 = 20;

/// An entry, and the commit that has its work and that of all entries before it.
pub(super) struct Link {
    files: EntryFiles,
    pub entry: QueueEntry,
    commit: String,
}

/// Processes one queue while its lock is held.
pub(super) struct Processor<'a, E> {
    pub queue: &'a Queue,
    pub lock: &'a FileLock,
    pub executor: &'a E,
    pub repository: Checkout,
    pub into: String,
    pub git: Git,
    pub config: Config,
    on_progress: &'a dyn Fn(&QueueProgress),
    /// The entries merged so far. Their `verify` commands must go on passing.
    merged: Vec<QueueEntry>,
    verify_runs: u32,
    restart_count: u32,
    /// After the first branch of a batch fails, the next is tried alone, since the target itself may be failing.
    is_cautious: bool,
}

impl<'a, E: Executor> Processor<'a, E> {
    pub async fn new(
        queue: &'a Queue,
        lock: &'a FileLock,
        first: &QueueEntry,
        executor: &'a E,
        on_progress: &'a dyn Fn(&QueueProgress),
    ) -> Result<Self> {
        let repository = first.record.source.clone();
        Ok(Self {
            queue,
            lock,
            executor,
            into: first.candidate.into.clone(),
            git: repository.to_shared_git(),
            config: repository.read_config().await?,
            repository,
            on_progress,
            merged: Vec::new(),
            verify_runs: 0,
            restart_count: 0,
            is_cautious: false,
        })
    }

    /// Decides at least one waiting entry, unless the target moves meanwhile.
    pub async fn process_batch(&mut self, batch_key: &str) -> Result<()> {
        let target = Target::locate(self).await;
        let mut waiting = self.queue.list_waiting(batch_key)?;
        let is_sandboxed = waiting.first().map(|(_, entry)| entry.record.is_sandboxed);
        let is_sandboxed = is_sandboxed.ok_or_else(|| Error::Invalid("the merge queue's files were removed".into()))?;
        waiting.retain(|(_, entry)| entry.record.is_sandboxed == is_sandboxed);
        let files: Vec<EntryFiles> = waiting.iter().map(|(files, _)| files.clone()).collect();
        let result = match target {
            Ok(target) => self.merge_entries(&target, waiting).await,
            Err(error) => Err(error),
        };
        if let Err(error) = result {
            let outcome = MergeOutcome::Failed { message: error.to_string() };
            for files in files {
                if files.read_outcome()?.is_none() {
                    files.write_outcome(&outcome)?;
                }
            }
        }
        Ok(())
    }

    async fn merge_entries(&mut self, target: &Target, waiting: Vec<(EntryFiles, QueueEntry)>) -> Result<()> {
        self.report(QueuePhase::Merging, waiting.iter().map(|(_, entry)| entry))?;
        let chain = self.build_chain(target, waiting).await?;
        if chain.is_empty() {
            return Ok(());
        }
        // The first `passing` links are known to pass, and the first `failing` to fail.
        let (mut passing, mut failing, mut length, mut failure) = (0, chain.len() + 1, chain.len(), None);
        while failing - passing > 1 {
            let phase = if failure.is_some() { QueuePhase::Bisecting } else { QueuePhase::Verifying };
            match self.verify(&chain[..length], phase).await {
                Ok(()) => passing = length,
                Err(error @ Error::Step { .. }) => (failing, failure) = (length, Some(error)),
                Err(error) => return Err(error),
            }
            length = passing.midpoint(failing);
        }
        self.is_cautious = passing == 0;
        if passing > 0 && !self.land(target, &chain[..passing]).await? {
            return Ok(());
        }
        match chain.get(passing).zip(failure) {
            Some((link, error)) => link.files.write_outcome(&error.into()),
            None => Ok(()),
        }
    }

    /// Merges the entries one upon another. One that fails on top of unverified work waits for the next batch.
    async fn build_chain(&self, target: &Target, waiting: Vec<(EntryFiles, QueueEntry)>) -> Result<Vec<Link>> {
        let mut chain: Vec<Link> = Vec::new();
        for (files, entry) in waiting {
            let group = &entry.record.options.attempt_group;
            let has_rival =
                group.is_some() && chain.iter().any(|link| link.entry.record.options.attempt_group == *group);
            if has_rival || self.is_cautious && !chain.is_empty() {
                continue;
            }
            let tip = chain.last().map_or(&target.commit, |link| &link.commit);
            match self.create_link(target, tip, &entry).await {
                Ok(commit) => chain.push(Link { files, entry, commit }),
                Err(outcome) if chain.is_empty() => files.write_outcome(&outcome)?,
                Err(_) => {}
            }
        }
        Ok(chain)
    }

    async fn create_link(&self, target: &Target, tip: &str, entry: &QueueEntry) -> Result<String, MergeOutcome> {
        if entry.record.options.merge
            && let Some(agent) = self.queue.registry.read_annotation(&entry.record.id, Annotation::SupersededBy)?
        {
            return Err(MergeOutcome::Superseded { agent });
        }
        let (commit, paths): (String, Vec<PathBuf>) = self.combine(tip, entry).await?;
        match target.find_overlap(tip, &commit, &paths).await? {
            Some(overlap) => Err(overlap),
            None => Ok(commit),
        }
    }

    /// Runs each distinct `setup`, and then each distinct `verify`, on the last link's commit.
    async fn verify(&mut self, links: &[Link], phase: QueuePhase) -> Result<()> {
        let entries: Vec<&QueueEntry> = links.iter().map(|link| &link.entry).collect();
        let (Some(last), is_sandboxed) = (links.last(), entries.iter().any(|entry| entry.record.is_sandboxed)) else {
            return Ok(());
        };
        let earlier = self.merged.iter().filter(|entry| entry.record.is_sandboxed == is_sandboxed);
        let options: Vec<_> = earlier.chain(entries.iter().copied()).map(|entry| &entry.record.options).collect();
        let commands: BTreeSet<&str> = options.iter().filter_map(|options| options.verify.as_deref()).collect();
        if commands.is_empty() {
            return Ok(());
        }
        let setups = options.iter().filter_map(|options| Some((options.setup.as_ref()?, &options.subdirectory)));
        let verifies = options.iter().filter_map(|options| Some((options.verify.as_ref()?, &options.subdirectory)));
        let lines = BTreeSet::from_iter(setups).into_iter().chain(BTreeSet::from_iter(verifies));
        let filters = if is_sandboxed && self.config.has_filters() { APPLY_FILTERS } else { "" };
        let text =
            filters.to_owned() + &lines.map(|(command, path)| format_user_command(command, path)).collect::<String>();
        let name = format!("verify (`{}`)", Vec::from_iter(commands).join("`, `"));

        let scratch = scratch::prepare(self.queue, &self.config, &entries, &last.commit, &last.commit).await?;
        self.verify_runs += 1;
        self.report(phase, entries)?;
        let step = Step { name: &name, checkout: &scratch.root, is_sandboxed, publishes_git: false };
        step.run(self.executor, text, Some(&self.get_log_path())).await.map(drop)
    }

    /// Moves the target to the last link. Returns `false` if the batch must be built again.
    async fn land(&mut self, target: &Target, links: &[Link]) -> Result<bool> {
        let Some(last) = links.last() else { return Ok(true) };
        self.report(QueuePhase::Landing, links.iter().map(|link| &link.entry))?;
        if let Landing::Retry(cause) = target.advance(self, &last.commit, links).await? {
            self.restart_count += 1;
            if self.restart_count > MAX_RESTARTS {
                return Err(Error::Invalid(format!(
                    "{} could not be updated in {MAX_RESTARTS} tries: {cause}",
                    self.into
                )));
            }
            return Ok(false);
        }
        self.restart_count = 0;
        for link in links {
            link.files.write_outcome(&MergeOutcome::Merged { commit: last.commit.clone() })?;
            self.merged.push(link.entry.clone());
        }
        Ok(true)
    }

    fn get_log_path(&self) -> PathBuf {
        self.queue.directory.join("verify.log")
    }

    fn report<'e>(&self, phase: QueuePhase, entries: impl IntoIterator<Item = &'e QueueEntry>) -> Result<()> {
        let progress = QueueProgress {
            repository: self.repository.root.clone(),
            into: self.into.clone(),
            phase,
            agents: entries.into_iter().map(|entry| entry.record.agent.clone()).collect(),
            verify_runs: self.verify_runs,
            log: self.get_log_path(),
        };
        (self.on_progress)(&progress);
        write_json(&self.queue.directory.join(PROGRESS_FILE), &progress)
    }
}
