//! The modes that an agent can be switched to, each with the waiting requests that it would settle.

use askup_client::{Approver, Error};
use askup_protocol::{Mode, ModePreview, ModeReport, Ticket};
use serde::Serialize;

use super::{Inbox, Summary, count};

const LISTED_REQUESTS: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModeChoice {
    pub mode: Mode,
    pub description: &'static str,
    pub is_current: bool,
    /// Pass these to [`Approver::apply_mode`], which then refuses to allow any other request.
    pub allowed: Vec<Ticket>,
    /// "allows 2 waiting requests", or empty if it settles none.
    pub effect: String,
    /// One safe line for each request that it would settle.
    pub requests: Vec<String>,
}

/// Asks the leader what each mode that `agent` can enter would settle. Returns its current mode too.
pub async fn preview_modes(approver: &Approver, agent: &str) -> Result<(Mode, Vec<(Mode, ModePreview)>), Error> {
    let ModeReport { mode: current, available, .. } = approver.mode(agent, None).await?;
    let has_parent = approver.agents().await?.iter().any(|info| info.id.to_string() == agent && info.parent.is_some());
    let mut previews = Vec::new();
    for mode in Mode::ALL {
        let is_available = match mode {
            Mode::BypassPermissions => available.bypass,
            Mode::Auto => available.auto,
            Mode::Bubble => has_parent,
            _ => true,
        };
        if mode == current {
            previews.push((mode, ModePreview::default()));
        } else if is_available {
            previews.push((mode, approver.preview_mode(agent, mode).await?));
        }
    }
    Ok((current, previews))
}

impl ModeChoice {
    /// Describes the result of [`preview_modes`] with the requests of `inbox`.
    pub fn list((current, previews): (Mode, Vec<(Mode, ModePreview)>), inbox: &Inbox) -> Vec<Self> {
        previews.into_iter().map(|(mode, preview)| Self::new(mode, mode == current, preview, inbox)).collect()
    }

    fn new(mode: Mode, is_current: bool, mut preview: ModePreview, inbox: &Inbox) -> Self {
        // A request that the inbox does not have yet cannot be shown, so it must not count as previewed.
        preview.allowed.retain(|ticket| inbox.request(*ticket).is_some());
        let (mut effects, mut requests) = (Vec::new(), Vec::new());
        let allow_verb = if mode == Mode::Auto { "may allow" } else { "allows" };
        for (verb, tickets) in [(allow_verb, &preview.allowed), ("denies", &preview.denied)] {
            effects
                .extend((!tickets.is_empty()).then(|| format!("{verb} {}", count(tickets.len(), "waiting request"))));
            let listed = tickets.iter().take(LISTED_REQUESTS).filter_map(|ticket| inbox.request(*ticket));
            requests.extend(listed.map(|request| format!("{verb} {}", Summary::of(&request.call))));
            let omitted_count = tickets.len().saturating_sub(LISTED_REQUESTS);
            requests.extend((omitted_count > 0).then(|| format!("… and {omitted_count} more")));
        }
        let description = match mode {
            Mode::Default => "asks where no rule decides",
            Mode::AcceptEdits => "also allows changes to files in its directories",
            Mode::Plan => "denies whatever is not read-only",
            Mode::BypassPermissions => "allows all but deny rules, ask rules and safety checks",
            Mode::DontAsk => "denies instead of asking",
            Mode::Auto => "lets the classifier decide",
            Mode::Bubble => "uses its parent's mode and rules",
        };
        Self { mode, description, is_current, allowed: preview.allowed, effect: effects.join(", "), requests }
    }
}

/// Describes a change of mode on one safe line.
pub fn describe_mode_change(report: &ModeReport) -> String {
    match report.set_aside.as_slice() {
        [] => format!("Mode: {}", report.mode),
        rules => format!("Mode: {}, which sets aside {}", report.mode, askup_text::visible(&rules.join(", "))),
    }
}
