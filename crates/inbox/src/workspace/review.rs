//! An agent's work as it was shown, and what the person can do with exactly that.

use std::sync::Arc;

use askup_protocol::{AgentId, AgentInfo, Pending, Response, Ticket, ToolCall};
use askup_worktree::{WorktreeRecord, diff_commit};
use serde::{Deserialize, Serialize};

use super::{Error, Workspace, run_to_completion};
use crate::view::{self, Body, Comment, DiffView, Extent, Inbox, Line, LineKind, Span, Tone};

const NAME_COLUMNS: usize = 200;
const SUMMARY_COLUMNS: usize = 1000;

/// Names the work to review, with what the inbox knew when the person asked for it.
#[derive(Clone, Debug)]
pub(crate) struct ReviewTarget {
    /// A worktree's id, or the ticket of a `Merge` request.
    id: String,
    /// Each pending `Merge` request, with its branch and its warnings.
    merges: Vec<(Arc<Pending>, String, Vec<String>)>,
    agents: Vec<Arc<AgentInfo>>,
}

impl ReviewTarget {
    pub fn new(id: &str, inbox: &Inbox) -> Self {
        let merges = inbox.merges().filter_map(|(ticket, merge)| {
            let request = inbox.request(ticket)?;
            Some((Arc::clone(request), merge.branch.clone(), inbox.list_overlaps(ticket)))
        });
        Self { id: id.into(), merges: merges.collect(), agents: inbox.agents().iter().cloned().collect() }
    }
}

/// A diff that never changes once it is loaded. Its serialized fields are safe text.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Review {
    /// Its worktree's id, or else its ticket.
    pub id: String,
    pub agent_name: String,
    pub agent_id: Option<AgentId>,
    pub branch: String,
    pub into: String,
    /// The id of the content that is shown.
    pub tree: String,
    /// The agent's summary, the result of `verify`, and what to know before merging.
    pub notes: Vec<Line>,
    pub ticket: Option<Ticket>,
    pub can_discard: bool,
    pub is_attempt: bool,
    #[serde(skip)]
    pub diff: DiffView,
    #[serde(skip)]
    pub request: Option<Arc<Pending>>,
    #[serde(skip)]
    pub record: Option<WorktreeRecord>,
}

impl Review {
    /// Identifies this work at this content. Two attempts can have the same tree.
    pub fn get_content_key(&self) -> String {
        format!("{}:{}", self.id, self.tree)
    }

    fn get_record(&self) -> Result<&WorktreeRecord, Error> {
        self.record.as_ref().ok_or_else(|| Error::Refused(format!("{} has no worktree.", self.branch)))
    }
}

/// A line of `askup merge --json`.
#[derive(Deserialize)]
struct MergeResult {
    merged: bool,
    reason: Option<String>,
}

impl Workspace {
    pub(crate) async fn load_review(&self, target: &ReviewTarget) -> Result<Review, Error> {
        self.load_review_of(&target.id, target).await
    }

    /// Loads the work of `target` and of the other attempts at its task, in the order of their agents' names.
    pub(crate) async fn load_attempts(&self, target: &ReviewTarget) -> Result<Vec<Review>, Error> {
        let review = self.load_review(target).await?;
        let group = review.record.as_ref().and_then(|record| record.options.attempt_group.clone());
        let mut others = self.registry.list()?;
        others.retain(|record| group.is_some() && record.options.attempt_group == group && record.id != review.id);
        let mut reviews = vec![review];
        for record in others {
            reviews.push(self.load_review_of(&record.id, target).await?);
        }
        reviews.sort_by_cached_key(|review| (review.agent_name.len(), review.agent_name.clone()));
        Ok(reviews)
    }

    async fn load_review_of(&self, id: &str, target: &ReviewTarget) -> Result<Review, Error> {
        let is_request_of = |(request, branch, _): &(Arc<Pending>, String, _), record: &WorktreeRecord| {
            *branch == record.branch && request.run.is_some_and(|run| run.to_string() == record.run)
        };
        let by_ticket = target.merges.iter().find(|(request, ..)| request.ticket.to_string() == id);
        let is_target =
            |record: &WorktreeRecord| by_ticket.map_or(record.id == id, |merge| is_request_of(merge, record));
        let record = self.registry.list()?.into_iter().find(is_target);
        let merge = by_ticket.or_else(|| {
            target.merges.iter().find(|merge| record.as_ref().is_some_and(|record| is_request_of(merge, record)))
        });
        let create_line = |kind, text: &str| Line {
            kind,
            spans: vec![Span { text: view::clip(text, SUMMARY_COLUMNS), tone: Tone::Plain }],
        };

        let (diff, agent_name, run, branch, into, notes) = match (merge, &record) {
            (Some((request, ..)), _) if let Some(host) = &request.host => {
                return Err(Error::Refused(format!(
                    "This branch is on the host {host}, so its diff cannot be shown here."
                )));
            }
            (Some((request, _, warnings)), _) if let Ok(ToolCall::Merge(call)) = request.call.parse() => {
                let diff =
                    diff_commit(call.repository.as_deref().unwrap_or(&request.call.cwd), &call.into, &call.commit)
                        .await?;
                // The review has its own heading and list of files.
                let mut notes = Body::of(&request.call, &[], Extent::Preview).lines;
                notes.retain(|line| {
                    !matches!(line.kind, LineKind::Heading | LineKind::Diffstat | LineKind::Kept | LineKind::Cut)
                });
                let reason = request.person_only.then_some(&request.reason);
                notes.splice(
                    ..0,
                    reason.into_iter().chain(warnings).map(|warning| create_line(LineKind::Warning, warning)),
                );
                (diff, &request.agent, request.run.map(|run| run.to_string()), call.branch, call.into, notes)
            }
            (_, Some(record)) => {
                let reason = record
                    .unmerged_reason
                    .iter()
                    .map(|reason| create_line(LineKind::Warning, &view::join_lines(reason)));
                let summary = record.summary.iter().flat_map(|summary| summary.trim().lines().take(12));
                let notes = reason.chain(summary.map(|line| create_line(LineKind::Text, line))).collect();
                let into = record.options.into.clone().unwrap_or_else(|| "the current branch".into());
                (
                    self.registry.diff(record).await?,
                    &record.agent,
                    Some(record.run.clone()),
                    record.branch.clone(),
                    into,
                    notes,
                )
            }
            _ => {
                return Err(Error::Refused(
                    "There is nothing to review: it has been merged, discarded or answered.".into(),
                ));
            }
        };
        let agent = target
            .agents
            .iter()
            .filter(|agent| agent.name == *agent_name && Some(agent.run.to_string()) == run)
            .max_by_key(|agent| agent.id);
        Ok(Review {
            id: record.as_ref().map_or(id, |record| &record.id).into(),
            agent_name: view::clip(agent_name, NAME_COLUMNS),
            agent_id: agent.map(|agent| agent.id),
            branch: view::clip(&branch, NAME_COLUMNS),
            into: view::clip(&into, NAME_COLUMNS),
            diff: DiffView::new(&diff),
            tree: diff.tree,
            notes,
            ticket: merge.map(|(request, ..)| request.ticket),
            can_discard: record.is_some(),
            is_attempt: record.as_ref().is_some_and(|record| record.options.attempt_group.is_some()),
            request: merge.map(|(request, ..)| Arc::clone(request)),
            record,
        })
    }

    /// Merges exactly the content that `review` shows. `via` names the front end for the log.
    pub(crate) async fn merge(&self, review: &Review, via: &str) -> Result<String, Error> {
        if let Some(request) = &review.request {
            self.answer_merge_request(request, Response::allow().via(via)).await?;
            return Ok(format!("{} is in the merge queue", review.branch));
        }
        let (record, mut command) = (review.get_record()?, self.backend.build_command("merge"));
        command.current_dir(&record.source.root).args(record.options.into.iter().map(|into| format!("--into={into}")));
        let output = run_to_completion(command.args(["--json", "--expect", &review.tree, "--", &record.id])).await?;
        match output.lines().find_map(|line| serde_json::from_str(line).ok()) {
            Some(MergeResult { merged: true, .. }) => Ok(format!("Merged {} into {}", review.branch, review.into)),
            result => {
                let reason = result.and_then(|result| result.reason).unwrap_or(output);
                Err(Error::Refused(format!("{} was not merged: {reason}", review.branch)))
            }
        }
    }

    /// Sends `summary` and `comments` to the agent as one message, which denies its `Merge` request if it has one.
    pub(crate) async fn send_feedback(
        &self,
        review: &Review,
        summary: &str,
        comments: &[Comment],
        via: &str,
    ) -> Result<String, Error> {
        let message = review.diff.format_feedback(summary, comments);
        match (&review.request, review.agent_id) {
            _ if message.is_empty() => {
                return Err(Error::Refused("There is nothing to send. Write a comment first.".into()));
            }
            (Some(request), _) => {
                self.answer_merge_request(request, Response::deny().with_message(message).via(via)).await?
            }
            (None, Some(agent)) => drop(self.send_message(&agent.to_string(), &message, false).await?),
            // Its name may belong to another agent by now.
            (None, None) => return Err(Error::Refused(format!("The leader no longer knows {}.", review.agent_name))),
        }
        Ok(format!("Sent to {}", review.agent_name))
    }

    /// Stops the agent if it still holds the worktree, and removes the worktree. The result names the commit with its work.
    pub(crate) async fn discard(&self, review: &Review) -> Result<String, Error> {
        let record = review.get_record()?;
        // The person knows that an agent which still works goes on changing its tree.
        let is_in_use = self.registry.is_in_use(record);
        if !is_in_use && self.registry.diff(record).await?.tree != review.tree {
            return Err(Error::Refused(format!(
                "{} has changed since the review opened. Open it again.",
                review.branch
            )));
        }
        if let Some(agent) = review.agent_id.filter(|_| is_in_use) {
            self.approver.stop(agent).await?;
        }
        let commit = self.registry.discard(record).await?;
        Ok(format!("Discarded {}. To restore it: git branch NAME {commit}", review.branch))
    }

    async fn answer_merge_request(&self, request: &Arc<Pending>, response: Response) -> Result<(), Error> {
        let behavior = response.behavior;
        let outcome = self.approver.answer(view::shown([request]), response).await?;
        if outcome.won.is_empty() { Err(Error::Refused(view::outcome(behavior, &outcome))) } else { Ok(()) }
    }
}
