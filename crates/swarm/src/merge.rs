//! Merges worktrees whose agents have ended, for a caller who decides afterwards.

use std::path::Path;
use std::sync::Arc;

use askup_client::Approver;
use askup_protocol::{AgentInfo, Behavior};
use askup_runner::DetachedExecutor;
use askup_worktree::{
    Checkout, MergeOutcome, MergeStrategy, QueueEntry, QueueProgress, RELEASE_TIMEOUT, Registry, Worktree,
    WorktreeRecord, WorktreeState,
};

use crate::Host;
use crate::error::{Error, Result};

/// Which worktrees to merge, and how.
#[derive(Clone, Debug, Default)]
pub struct MergeRequest {
    /// Agents' names, worktrees' ids or branches. If it is empty, every unmerged worktree of the repository.
    pub names: Vec<String>,
    /// The default is the branch that is checked out, or the one that the agent's `base` or parent fixes.
    pub into: Option<String>,
    /// Replaces each agent's own `verify`.
    pub verify: Option<String>,
    pub strategy: Option<MergeStrategy>,
    /// The tree that the caller was shown. The default is the one that `askup diff` last showed, if any.
    pub expected_tree: Option<String>,
}

/// What became of one selected worktree.
#[derive(Clone, Debug)]
pub struct MergeReport {
    pub record: WorktreeRecord,
    pub into: String,
    /// `None` if there was nothing to merge.
    pub outcome: Option<MergeOutcome>,
}

impl MergeReport {
    pub fn is_unmerged(&self) -> bool {
        !matches!(self.outcome, None | Some(MergeOutcome::Merged { .. }))
    }
}

/// Returns whether this process may be part of an agent, whether or not a leader is running.
pub fn is_inside_agent() -> bool {
    let is_runner = |process: &askup_os::process_table::ProcessId| {
        let arguments = askup_os::process_table::read_arguments(process.pid);
        matches!(&arguments[..], [_, command] if command == askup_runner::FORK_SERVER_COMMAND.as_bytes())
    };
    let ancestry = askup_os::process_table::trace_ancestry(std::process::id());
    std::env::var_os("ASKUP_AGENT").is_some() || ancestry.processes.iter().any(is_runner)
}

/// Runs the merge queue on the selected worktrees, and removes those that end up merged.
///
/// The leader decides and logs each merge with the caller's authority: a person's, or the calling agent's grant.
pub async fn merge_worktrees(
    host: &Host,
    directory: &Path,
    request: &MergeRequest,
    on_progress: impl Fn(&QueueProgress),
    write_notice: &dyn Fn(&str),
) -> Result<Vec<MergeReport>> {
    let registry = Registry::new(host.state_dir().path());
    registry.recover().await?;
    let checkout = Checkout::discover(directory).await;
    let records = select_records(&registry, checkout.as_ref(), request).await?;
    let mut targets = Vec::new();
    for record in &records {
        let local =
            checkout.as_ref().ok().filter(|checkout| record.belongs_to(checkout) && **checkout != record.checkout);
        targets.push(choose_target(record, local.unwrap_or(&record.source), request).await?);
    }
    if records.is_empty() {
        return Ok(Vec::new());
    }
    // A leader that an agent started would be part of that agent.
    let _leader = if is_inside_agent() { None } else { Some(host.leader().await?) };
    let approver = Approver::builder().state_dir(host.state_dir().clone()).connect_approver().await?;
    let caller = approver.status().await?.caller;
    if caller.is_some() && request.verify.is_some() {
        return Err(Error::Invalid(
            "an agent cannot pass --verify, since the leader would not judge that command".into(),
        ));
    }
    let merger = Merger { registry, approver, caller, request, host, write_notice };

    let (mut reports, mut queued) = (Vec::new(), Vec::new());
    for (record, into) in records.iter().zip(targets) {
        let is_rival = |other: &WorktreeRecord| {
            other.id != record.id && other.options.attempt_group == record.options.attempt_group
        };
        let prepared = if record.options.attempt_group.is_some() && records.iter().any(is_rival) {
            Err(Error::Invalid("it is one of several attempts at a task; name the one to merge".into()))
        } else {
            merger.prepare_entry(record, &into).await
        };
        let outcome = match prepared {
            Ok((worktree, Some(entry))) => {
                queued.push((reports.len(), worktree, entry));
                None
            }
            Ok((worktree, None)) => (worktree.close().await?.state == WorktreeState::Unmerged).then(|| {
                let message = "its only work is commits that are on no branch; see its reflog, or discard it".into();
                MergeOutcome::Failed { message }
            }),
            Err(error) => Some(MergeOutcome::Failed { message: error.to_string() }),
        };
        reports.push(MergeReport { record: record.clone(), into, outcome });
    }
    while let Some((_, _, first)) = queued.first() {
        let (record, into) = (first.record.clone(), first.candidate.into.clone());
        let is_alike = |entry: &QueueEntry| {
            entry.record.belongs_to(&record.checkout)
                && entry.candidate.into == into
                && entry.record.is_sandboxed == record.is_sandboxed
        };
        let batch: Vec<_> = queued.extract_if(.., |(_, _, entry)| is_alike(entry)).collect();
        let entries = batch.iter().map(|(_, _, entry)| entry.clone()).collect();
        let batch_key = format!("process {}", std::process::id());
        let outcomes =
            merger.registry.merge(entries, &batch_key, &merger.create_executor(&record), &on_progress).await?;
        for ((index, mut worktree, _), outcome) in batch.into_iter().zip(outcomes) {
            let is_merged = matches!(outcome, MergeOutcome::Merged { .. });
            worktree.set_unmerged_reason((!is_merged).then(|| outcome.to_string()))?;
            worktree.close().await?;
            reports[index].outcome = Some(outcome);
        }
    }
    Ok(reports)
}

async fn select_records(
    registry: &Registry,
    checkout: Result<&Checkout, &askup_worktree::Error>,
    request: &MergeRequest,
) -> Result<Vec<WorktreeRecord>> {
    let mut records: Vec<WorktreeRecord> = Vec::new();
    for name in &request.names {
        let record = registry.find(name, checkout.ok())?;
        if records.iter().all(|other| other.id != record.id) {
            records.push(record);
        }
    }
    if request.names.is_empty() {
        let checkout = checkout.map_err(|error| Error::Invalid(error.to_string()))?;
        if let Some(into) = &request.into {
            check_branch(checkout, into).await?;
        }
        // An agent's own worktree is where it runs this, and what it means by all is its children.
        let is_agent = is_inside_agent();
        for record in registry.list()?.into_iter().filter(|record| record.belongs_to(checkout)) {
            if (!is_agent || record.source == *checkout)
                && registry.inspect(&record).await?.state == WorktreeState::Unmerged
            {
                records.push(record);
            }
        }
        records.sort_by(|left, right| (left.agent.len(), &left.agent).cmp(&(right.agent.len(), &right.agent)));
    }
    Ok(records)
}

async fn check_branch(checkout: &Checkout, name: &str) -> Result<()> {
    let unknown = || Error::Invalid(format!("there is no local branch {name:?} to merge into"));
    checkout.resolve_branch(name).await?.map(drop).ok_or_else(unknown)
}

/// Returns the branch that `record` is merged into when the caller is in `checkout`, and checks that it can be.
async fn choose_target(record: &WorktreeRecord, checkout: &Checkout, request: &MergeRequest) -> Result<String> {
    checkout.check_identity().await?;
    let fixed = match record.options.into.as_ref().filter(|_| record.options.is_target_fixed) {
        Some(into) => checkout.resolve_branch(into).await?.map(|_| into.clone()),
        None => None,
    };
    let current = if checkout.root.is_dir() { checkout.read_branch().await? } else { None };
    let into = request.into.clone().or(fixed).or(current.clone());
    if into.is_none() || into == current {
        checkout.check_no_operation()?;
    }
    let detached = || format!("HEAD is detached in {}; name the target branch with --into", checkout.root.display());
    let into = into.ok_or_else(|| Error::Invalid(detached()))?;
    if into == record.branch {
        return Err(Error::Invalid(format!("{into} cannot be merged into itself")));
    }
    check_branch(checkout, &into).await.map(|()| into)
}

struct Merger<'a> {
    registry: Registry,
    approver: Approver,
    /// The agent that this process is part of.
    caller: Option<Arc<AgentInfo>>,
    request: &'a MergeRequest,
    host: &'a Host,
    write_notice: &'a dyn Fn(&str),
}

impl Merger<'_> {
    fn create_executor<'a>(&'a self, record: &'a WorktreeRecord) -> DetachedExecutor<'a> {
        DetachedExecutor { host: self.host, record, write_notice: self.write_notice }
    }

    async fn is_descendant(&self, record: &WorktreeRecord, ancestor: &AgentInfo) -> Result<bool> {
        let agents = self.approver.agents().await?;
        let owner = agents.iter().rfind(|agent| agent.name == record.agent && agent.run.to_string() == record.run);
        let mut lineage =
            std::iter::successors(owner, |child| agents.iter().find(|agent| Some(agent.id) == child.parent));
        Ok(lineage.any(|agent| agent.parent == Some(ancestor.id)))
    }

    /// Claims the worktree, commits its work, and has the merge authorized. The entry is `None` if there is no work.
    async fn prepare_entry(&self, record: &WorktreeRecord, into: &str) -> Result<(Worktree, Option<QueueEntry>)> {
        let agent = &record.agent;
        if let Some(caller) = &self.caller
            && (caller.may_approve.is_empty()
                || record.options.into.as_deref() != Some(into)
                || !self.is_descendant(record, caller).await?)
        {
            let message = "an agent can merge only a descendant's work, into its own target, and with a Merge grant";
            return Err(Error::Invalid(message.into()));
        }
        let running =
            || format!("it is still running; answer its Merge request if it has one, or run `askup wait {agent}`");
        let worktree = self.registry.claim(record, RELEASE_TIMEOUT).await?.ok_or_else(|| Error::Invalid(running()))?;
        if let Some(tree) = self.request.expected_tree.as_ref().filter(|_| self.caller.is_none()) {
            self.registry.mark_reviewed(record, tree)?;
        }
        let candidate = match self.caller {
            Some(_) => worktree.create_candidate(into, &self.create_executor(record)).await?,
            None => worktree.create_reviewed_candidate(into, &self.create_executor(record)).await?,
        };
        let Some(candidate) = candidate else { return Ok((worktree, None)) };
        let mut record = worktree.record().clone();
        let call = askup_runner::build_merge_call(&record, &candidate, None);
        let decision = self.approver.authorize_merge(agent, record.run.parse().ok(), call).await?;
        if decision.behavior == Behavior::Deny {
            return Err(Error::Invalid(format!("the merge was denied ({})", decision.reason)));
        }
        let options = &mut record.options;
        (options.merge, options.strategy) = (false, self.request.strategy.unwrap_or(options.strategy));
        if let Some(verify) = &self.request.verify {
            options.verify = Some(verify.clone()).filter(|verify| !verify.trim().is_empty());
        }
        Ok((worktree, Some(QueueEntry { record, candidate, is_limited_to_files: self.caller.is_some() })))
    }
}
