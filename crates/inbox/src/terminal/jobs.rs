//! Work that the [`App`] hands to the event loop because it takes more than one operation or needs I/O.

use std::ops::Range;
use std::sync::Arc;

use askup_protocol::{AgentId, AgentInfo, Mode, ModePreview, Ticket};

use super::actions::VIA;
use super::app::App;
use super::dialog::{Dialog, Kind};
use super::guard::REACTION;
use super::past::Entry;
use super::start::StartForm;
use super::text::{BAD, GOOD};
use crate::view::{self, AgentKey, Comment, ModeChoice, TranscriptPage, TranscriptPosition};
use crate::workspace::{Error, HistoryPage, Review, ReviewTarget, TaskOptions, TaskRequest, Workspace};

#[derive(Clone, Debug)]
pub enum Job {
    PreviewModes(AgentKey),
    ListTaskOptions,
    SearchHistory {
        query: String,
        cursor: Option<String>,
    },
    ReadTranscript(Arc<AgentInfo>, TranscriptPosition),
    LoadReview {
        target: ReviewTarget,
        with_attempts: bool,
    },
    /// Loads the diff for the card of the `Merge` request with this ticket.
    LoadCardDiff(Ticket, ReviewTarget),
    Highlight(Arc<Review>, Range<usize>),
    Act(Action),
}

/// A job with consequences, which the person has confirmed in a dialog.
#[derive(Clone, Debug)]
pub enum Action {
    SendMessage { agent: AgentId, text: String, interrupt: bool },
    StartTask(TaskRequest),
    SendFeedback { review: Arc<Review>, summary: String, comments: Vec<Comment> },
    Merge(Arc<Review>),
    Discard(Arc<Review>),
}

/// An error is its message.
pub enum JobResult {
    Modes(AgentKey, (Mode, Vec<(Mode, ModePreview)>)),
    TaskOptions(TaskOptions),
    History { query: String, is_first_page: bool, page: Result<HistoryPage, String> },
    Transcript(AgentId, TranscriptPosition, Result<TranscriptPage, String>),
    Reviews(Result<Vec<Review>, String>),
    CardDiff(Ticket, Result<Arc<Review>, String>),
    Highlighted,
    Acted(Action, Result<String, String>),
    Failed(String),
}

fn describe_error<T>(result: Result<T, impl Into<Error>>) -> Result<T, String> {
    result.map_err(|error| error.into().to_string())
}

impl Job {
    pub async fn run(self, workspace: &Workspace) -> JobResult {
        match self {
            Self::PreviewModes(agent) => {
                describe_error(view::preview_modes(workspace.approver(), &agent.to_operand()).await)
                    .map_or_else(JobResult::Failed, |previews| JobResult::Modes(agent, previews))
            }
            Self::ListTaskOptions => describe_error(workspace.list_task_options().await)
                .map_or_else(JobResult::Failed, JobResult::TaskOptions),
            Self::SearchHistory { query, cursor } => {
                let is_first_page = cursor.is_none();
                JobResult::History {
                    page: describe_error(workspace.search_history(query.clone(), cursor).await),
                    query,
                    is_first_page,
                }
            }
            Self::ReadTranscript(agent, position) => JobResult::Transcript(
                agent.id,
                position,
                describe_error(workspace.read_transcript(agent, position).await),
            ),
            Self::LoadReview { target, with_attempts } => JobResult::Reviews(describe_error(if with_attempts {
                workspace.load_attempts(&target).await
            } else {
                workspace.load_review(&target).await.map(|review| vec![review])
            })),
            Self::LoadCardDiff(ticket, target) => {
                JobResult::CardDiff(ticket, describe_error(workspace.load_review(&target).await).map(Arc::new))
            }
            Self::Highlight(review, lines) => {
                let result = tokio::task::spawn_blocking(move || review.diff.highlight(&lines)).await;
                describe_error(result).map_or_else(JobResult::Failed, |()| JobResult::Highlighted)
            }
            Self::Act(action) => {
                let result = describe_error(action.perform(workspace).await);
                JobResult::Acted(action, result)
            }
        }
    }
}

impl Action {
    async fn perform(&self, workspace: &Workspace) -> Result<String, Error> {
        match self {
            Self::SendMessage { agent, text, interrupt } => {
                workspace.send_message(&agent.to_string(), text, *interrupt).await
            }
            Self::StartTask(request) => workspace.start_task(request.clone()).await,
            Self::SendFeedback { review, summary, comments } => {
                workspace.send_feedback(review, summary, comments, VIA).await
            }
            Self::Merge(review) => workspace.merge(review, VIA).await,
            Self::Discard(review) => workspace.discard(review).await,
        }
    }

    /// Whether its dialog stays open until it succeeds, so that a refusal does not lose what was typed.
    pub fn has_typed_text(&self) -> bool {
        !matches!(self, Self::Merge(_) | Self::Discard(_))
    }
}

impl App {
    pub fn on_job_result(&mut self, result: JobResult) {
        match result {
            JobResult::Modes(agent, previews) => {
                if let Some(Kind::Mode(picker)) = self.dialog.as_mut().map(|dialog| &mut dialog.kind) {
                    picker.set_choices(&agent, ModeChoice::list(previews, &self.inbox));
                    self.guard.hold(self.now + REACTION);
                }
            }
            JobResult::TaskOptions(options) => {
                if let Some(Kind::Start(form)) = self.dialog.as_mut().map(|dialog| &mut dialog.kind) {
                    form.set_options(options);
                }
            }
            JobResult::History { query, is_first_page, page } => {
                self.history.loading = false;
                match page {
                    _ if query != self.history.query.text() => {}
                    Ok(page) => {
                        self.history.add_page(page.entries.iter().map(Entry::of_settled), is_first_page, page.next)
                    }
                    Err(error) => {
                        self.history.next_cursor = None;
                        self.notify(error, BAD);
                    }
                }
            }
            JobResult::Transcript(agent, position, page) => self.transcript.add_page(agent, position, page),
            JobResult::Reviews(reviews) => self.on_reviews_loaded(reviews),
            JobResult::CardDiff(ticket, review) => {
                if let Some((_, diff)) = self.card_diff.as_mut().filter(|(shown, _)| *shown == ticket) {
                    *diff = Some(review);
                }
            }
            JobResult::Highlighted => self.review.is_highlighting = false,
            JobResult::Acted(action, result) => self.on_action_result(&action, result),
            JobResult::Failed(error) => self.notify(error, BAD),
        }
    }

    fn on_action_result(&mut self, action: &Action, result: Result<String, String>) {
        self.unconfirmed = self.unconfirmed.saturating_sub(1);
        let is_its_dialog = |dialog: &mut Dialog| dialog.sent && dialog.requests.is_empty() && action.has_typed_text();
        match (self.dialog.take_if(is_its_dialog), result) {
            (Some(mut dialog), Err(error)) => {
                (dialog.sent, dialog.error) = (false, Some(error));
                self.dialog = Some(dialog);
            }
            (None, Err(error)) => self.notify(error, BAD),
            (_, Ok(text)) => {
                if let Action::SendFeedback { review, .. } = action {
                    self.review.comments.remove(&review.get_content_key());
                    self.leave_review();
                }
                self.notify(text, GOOD);
                self.guard.hold(self.now + REACTION);
            }
        }
    }

    pub fn open_start_dialog(&mut self) {
        self.jobs.push(Job::ListTaskOptions);
        self.dialog = Some(Dialog::new(Kind::Start(StartForm::default()), Vec::new()));
    }
}
