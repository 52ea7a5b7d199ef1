//! What every front end shows: the state of the inbox, and requests as text that is safe to draw.
//!
//! Feed each [`Event`](askup_protocol::Event) to an [`Inbox`], list its [`Group`]s by their [`Summary`], and show the
//! selected one's [`Detail`]. Answer with [`shown`], which names exactly the requests that were drawn:
//!
//! ```no_run
//! use askup_client::{Approver, Response};
//! use askup_inbox::view::{self, Inbox};
//!
//! # async fn example(approver: Approver) -> Result<(), askup_client::Error> {
//! let (mut inbox, mut watch) = (Inbox::default(), approver.watch());
//! inbox.apply(watch.next().await?);
//! let drawn = inbox.revision();
//! for group in inbox.groups() {
//!     println!("{} × {}", group.count(), group.summary());
//! }
//! // More may arrive while the person reads.
//! if let Some(group) = inbox.groups().next() {
//!     approver.answer(view::shown(group.requests_as_of(drawn)), Response::deny()).await?;
//! }
//! # Ok(()) }
//! ```
//!
//! Text in a [`Summary`], [`Detail`] or [`Form`] has been through [`askup_text::visible`], and every cut is marked. It
//! is not redacted, since a mark could hide part of a command, and it is not escaped for HTML. Protocol types, such as
//! a request or an agent, are as they arrived.

mod agents;
mod body;
mod detail;
mod diff;
mod fields;
mod form;
mod group;
mod highlight;
mod inbox;
mod markdown;
mod modes;
mod overview;
mod reserved;
mod status;
mod summary;
mod transcript;
mod words;

pub use agents::{AgentKey, AgentRow, Agents};
pub use askup_client::view::Change;
pub use body::{Body, Extent, Line, LineKind, Span, Tone};
pub use detail::Detail;
pub use diff::{Comment, DiffFile, DiffLayout, DiffLineKind, DiffRow, DiffView};
pub use fields::{Editable, retain_same_input};
pub use form::{Choice, Form, FormError, PlanChoice, Question, QuestionOption};
pub use group::{Group, Place, Revision, shown};
pub use inbox::Inbox;
pub use modes::{ModeChoice, describe_mode_change, preview_modes};
pub use overview::{Overview, OverviewEntry, QueueSummary, RunOverview, WorkState, WorktreeSummary};
pub use reserved::list_host_warnings;
pub use status::{AgentCard, AgentStatus, Spending, Urgency, describe_refusal, describe_run};
pub use summary::{Summary, clip};
pub(crate) use transcript::render_output_line;
pub use transcript::{ItemKind, TranscriptItem, TranscriptPage, TranscriptPosition};
pub use words::{SCOPES, age, count, directory, format_path, ground, join_lines, outcome};

#[cfg(test)]
pub(crate) mod samples;
#[cfg(test)]
mod tests;
