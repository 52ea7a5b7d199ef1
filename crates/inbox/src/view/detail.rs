use askup_protocol::{Digest, Pending, Ruling, Ticket, Timestamp, ToolKind};
use askup_text::visible;
use serde::Serialize;

use super::body::name;
use super::fields::{RawFields, has_claim};
use super::summary::clip;
use super::{Body, Extent, Form, words};

const REMARK_COLUMNS: usize = 600;
const PREVIEW_REMARKS: usize = 8;

/// All that a person needs in order to decide one request. Every text is safe to draw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    pub ticket: Ticket,
    pub digest: Digest,
    pub tool: String,
    pub agent: String,
    /// It was not launched by askup, so its name is only what it says.
    pub guest: bool,
    /// The vendor's sub-agent that made the call, as the agent claims.
    pub subagent: Option<String>,
    pub host: Option<String>,
    /// Where it would run.
    pub directory: String,
    pub body: Body,
    /// The worker's own description of the call. Nothing has checked it: label it as the agent's claim.
    pub claim: Option<String>,
    /// Why it asks, and then what else was found in the parts of a command.
    pub reasons: Vec<String>,
    /// What hooks, the classifier and ancestors did with it.
    pub notes: Vec<String>,
    /// The ancestor that may answer it as well.
    pub holder: Option<String>,
    pub person_only: bool,
    /// The rules on offer, to show. Save the request's own `suggestions`.
    pub rules: Vec<String>,
    pub posted_at: Timestamp,
    pub deadline: Option<Timestamp>,
    /// If set, answer through it, since a plain allow tells the agent nothing.
    pub form: Option<Form>,
    /// An allow may carry another input. The requests that askup itself posts take none.
    pub is_editable: bool,
    /// A rule can settle requests of its kind.
    pub accepts_rule: bool,
    pub is_merge: bool,
}

impl Detail {
    /// It reads the input a few times over, so keep the result while the request stays selected.
    pub fn of(request: &Pending, extent: Extent) -> Self {
        let call = &request.call;
        let remark =
            |text: &str| if extent == Extent::Full { visible(text).into() } else { clip(text, REMARK_COLUMNS) };
        let remarks = |texts: Vec<&String>| {
            let kept = if extent == Extent::Full { texts.len() } else { PREVIEW_REMARKS };
            let more = (texts.len() > kept).then(|| format!("… and {} more", texts.len() - kept));
            texts.into_iter().take(kept).map(|text| remark(text)).chain(more).collect()
        };
        let claim = has_claim(call).then(|| RawFields::of(&call.input)?.get::<String>("description")).flatten();
        let found = request.parts.iter().filter(|part| part.ruling != Ruling::Allow).map(|part| &part.reason);
        let mut reasons = vec![&request.reason];
        reasons.extend(found.filter(|reason| !request.reason.contains(reason.as_str())));
        reasons.dedup();
        Self {
            ticket: request.ticket,
            digest: request.digest,
            tool: name(&call.tool),
            agent: name(&request.agent),
            guest: request.agent_id.is_none(),
            subagent: request.subagent.as_deref().map(name),
            host: request.host.as_deref().map(name),
            directory: words::directory(request),
            body: Body::of_pending(request, extent),
            claim: claim.as_deref().map(remark),
            reasons: remarks(reasons),
            notes: remarks(request.notes.iter().collect()),
            holder: request.holder.as_deref().map(name),
            person_only: request.person_only,
            rules: request.suggestions.iter().map(|rule| visible(rule).into()).collect(),
            posted_at: request.posted_at,
            deadline: request.deadline,
            is_editable: !call.kind().is_reserved() && !call.kind().is_interactive(),
            accepts_rule: call.kind() != ToolKind::Budget && !call.kind().is_interactive(),
            is_merge: call.kind() == ToolKind::Merge,
            form: Form::of(call),
        }
    }
}
