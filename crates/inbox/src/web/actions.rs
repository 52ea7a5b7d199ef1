//! What the page can ask for.

use std::sync::Arc;

use askup_client::Approver;
use askup_protocol::{AgentId, Digest, Mode, Pending, Response, Teach, Ticket, Timestamp};
use askup_text::visible_lines;
use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};

use super::reviews::{self, RowRequest};
use super::tab::{Drawn, Look, Tab};
use super::{Refusal, Site, frame, records};
use crate::view::{
    self, AgentKey, Choice, Comment, Editable, Extent, Form, ModeChoice, PlanChoice, TranscriptPosition,
};
use crate::workspace::{ReviewTarget, TaskRequest, Workspace};

const VIA: &str = "the web inbox";

#[derive(Deserialize)]
pub(super) struct Request {
    tab: u32,
    action: Action,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
enum Action {
    Look(Look),
    /// The marked groups, to read before they are answered together.
    ReviewMarked {},
    /// A call's input, to edit.
    Source {
        drawn: Drawn,
        digest: Digest,
    },
    /// Typed text with its hidden characters spelt out.
    Reveal(String),
    Answer(Box<Answer>),
    /// How many waiting requests these rules would allow.
    Preview(Vec<String>),
    /// The modes that the agent with this key can enter, and what each would settle.
    Modes(String),
    ApplyMode {
        agent: String,
        mode: Mode,
        previewed: Vec<Ticket>,
    },
    Stop(AgentId),
    Transcript {
        agent: AgentId,
        position: TranscriptPosition,
    },
    /// A follow-up, which resumes an agent that has ended.
    SendMessage {
        agent: AgentId,
        text: String,
        interrupt: bool,
    },
    TaskOptions {},
    StartTask(TaskRequest),
    /// Loads the diff of a worktree or of a `Merge` request.
    OpenReview(String),
    /// The same, for all attempts at its task.
    OpenAttempts(String),
    DiffRows(RowRequest),
    SendFeedback {
        handle: u32,
        summary: String,
        comments: Vec<Comment>,
    },
    Merge(u32),
    Discard(u32),
    History {
        query: String,
        cursor: Option<String>,
    },
    Denials {},
    /// One entry of the history or the denials, whole.
    Past(Ticket),
    Overrule(Ticket),
    Statistics {
        days: Option<u32>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    drawn: Drawn,
    verdict: Verdict,
    #[serde(default)]
    message: String,
    teach: Option<Teach>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
enum Verdict {
    Allow,
    Deny,
    DenyAndStop,
    Edited { digest: Digest, text: String },
    Chosen { digest: Digest, choices: Vec<Choice> },
    Plan { choice: Option<PlanChoice> },
}

pub(super) async fn act(State(site): State<Arc<Site>>, Json(request): Json<Request>) -> Result<Json<Value>, Refusal> {
    let tab = site.tabs.get(request.tab)?;
    // The client would hold an operation until the leader is back, when the person may no longer mean it.
    let workspace = || {
        let connected = tab.screen().inbox.is_connected().then_some(&site.workspace);
        connected.ok_or_else(|| Refusal::new("The leader cannot be reached. Try again when it is back."))
    };
    let leader = || workspace().map(Workspace::approver);
    let get_review = |handle| tab.reviews.lock().get(handle);
    let get_review_target = |id: &str| ReviewTarget::new(id, &tab.screen().inbox);
    Ok(Json(match request.action {
        Action::Look(look) => {
            let opened = tab.change(|screen| screen.look(look));
            open(site.workspace.approver(), opened);
            Value::Null
        }
        Action::ReviewMarked {} => review(&tab, leader()?),
        Action::Source { drawn, digest } => {
            let mut requests = drawn_requests(&site, &drawn)?;
            let model = find_by_digest(&requests, digest)?;
            let Editable { text, json } = Editable::of(&model.call);
            json!({ "text": text, "json": json, "exclusion": view::retain_same_input(&mut requests, &model.call) })
        }
        Action::Reveal(text) => visible_lines(&text).into(),
        Action::Answer(given) => answer(leader()?, drawn_requests(&site, &given.drawn)?, *given).await?,
        Action::Preview(rules) => leader()?.preview(rules).await?.len().into(),
        Action::Modes(agent) => {
            let previews = view::preview_modes(leader()?, &parse_agent(&agent)?.to_operand()).await?;
            json!(ModeChoice::list(previews, &tab.screen().inbox))
        }
        Action::ApplyMode { agent, mode, previewed } => {
            view::describe_mode_change(&leader()?.apply_mode(parse_agent(&agent)?.to_operand(), mode, previewed).await?)
                .into()
        }
        Action::Stop(agent) => leader()?.stop(agent).await?.into(),
        Action::Transcript { agent, position } => {
            let agent = tab.screen().inbox.agents().get(agent).cloned();
            let agent = agent.ok_or_else(|| Refusal::new("The leader no longer lists this agent."))?;
            json!(site.workspace.read_transcript(agent, position).await?)
        }
        Action::SendMessage { agent, text, interrupt } => {
            workspace()?.send_message(&agent.to_string(), &text, interrupt).await?.into()
        }
        Action::TaskOptions {} => json!(workspace()?.list_task_options().await?),
        Action::StartTask(request) => workspace()?.start_task(request).await?.into(),
        Action::OpenReview(id) => {
            let review = site.workspace.load_review(&get_review_target(&id)).await?;
            tab.reviews.lock().insert(review)
        }
        Action::OpenAttempts(id) => {
            let reviews = site.workspace.load_attempts(&get_review_target(&id)).await?;
            reviews.into_iter().map(|review| tab.reviews.lock().insert(review)).collect()
        }
        Action::DiffRows(request) => {
            let review = get_review(request.handle)?;
            tokio::task::spawn_blocking(move || reviews::render_rows(&review, &request)).await?
        }
        Action::SendFeedback { handle, summary, comments } => {
            workspace()?.send_feedback(&*get_review(handle)?, &summary, &comments, VIA).await?.into()
        }
        Action::Merge(handle) => workspace()?.merge(&*get_review(handle)?, VIA).await?.into(),
        Action::Discard(handle) => workspace()?.discard(&*get_review(handle)?).await?.into(),
        Action::History { query, cursor } => records::search_history(&site.workspace, query, cursor).await?,
        Action::Denials {} => records::list_denials(workspace()?).await?,
        Action::Past(ticket) => records::find_entry(workspace()?, ticket).await?,
        Action::Overrule(ticket) => leader()?.overrule(ticket).await?.into(),
        Action::Statistics { days } => {
            let mut computed = site.workspace.call_backend(move |backend| backend.compute_statistics(days)).await?;
            records::make_safe(&mut computed);
            computed
        }
    }))
}

fn drawn_requests(site: &Site, drawn: &Drawn) -> Result<Vec<Arc<Pending>>, Refusal> {
    site.tabs.get(drawn.tab)?.screen().requests(drawn)
}

/// Stops the automatic approval of these requests. The page does not wait for that.
fn open(approver: &Approver, tickets: Vec<Ticket>) {
    if !tickets.is_empty() {
        let approver = approver.clone();
        tokio::spawn(async move { approver.open(tickets).await });
    }
}

fn review(tab: &Tab, approver: &Approver) -> Value {
    let (screen, now) = (tab.screen(), Timestamp::now());
    let mut groups: Vec<_> = screen.marks.iter().filter_map(|id| screen.inbox.group(*id)).collect();
    groups.sort_unstable_by_key(|group| group.place());
    open(approver, groups.iter().flat_map(|group| group.requests()).map(|request| request.ticket).collect());
    let cards = groups.iter().map(|group| {
        json!({ "group": frame::members(&screen.inbox, group, Extent::Preview, now), "detail": frame::detail(group.first(), Extent::Preview) })
    });
    json!({ "drawn": tab.drawn(&screen, groups.iter().map(|group| group.id()).collect()), "cards": cards.collect::<Value>() })
}

fn parse_agent(key: &str) -> Result<AgentKey, Refusal> {
    AgentKey::parse(key).ok_or_else(|| Refusal::new(&format!("{key:?} is not an agent's key")))
}

fn find_by_digest(requests: &[Arc<Pending>], digest: Digest) -> Result<Arc<Pending>, Refusal> {
    let found = requests.iter().find(|request| request.digest == digest).cloned();
    found.ok_or_else(|| Refusal::new("The request that was shown no longer waits."))
}

async fn answer(approver: &Approver, mut requests: Vec<Arc<Pending>>, answer: Answer) -> Result<Value, Refusal> {
    let mut narrow_to = |digest| {
        let model = find_by_digest(&requests, digest)?;
        view::retain_same_input(&mut requests, &model.call);
        Ok::<_, Refusal>(model)
    };
    let mut response = match answer.verdict {
        Verdict::Allow => Response::allow(),
        Verdict::Deny => Response::deny(),
        Verdict::DenyAndStop => Response { stop: true, ..Response::deny() },
        Verdict::Plan { choice } => PlanChoice::build_response(choice, &answer.message)?,
        Verdict::Edited { digest, text } => {
            Response::allow().with_input(Editable::apply(&narrow_to(digest)?.call, &text)?)
        }
        Verdict::Chosen { digest, choices } => Form::answer(&narrow_to(digest)?.call, &choices)?,
    };
    if !answer.message.trim().is_empty() {
        response = response.with_message(answer.message.trim());
    }
    response.teach = answer.teach;
    let behavior = response.behavior;
    let outcome = approver.answer(view::shown(&requests), response.via(VIA)).await?;
    Ok(json!({ "text": view::outcome(behavior, &outcome), "won": outcome.won.len(), "lost": outcome.lost.len() }))
}
