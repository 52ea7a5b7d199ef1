//! Phrases that every front end words alike.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use askup_protocol::{Behavior, Destination, Outcome, Pending};
use askup_text::visible;

use super::clip;

const GROUND_COLUMNS: usize = 600;

/// Where "always" can save a rule, narrowest first: the destination, its label, and where that is.
pub const SCOPES: [(Destination, &str, &str); 4] = [
    (Destination::Session, "This run", "forgotten when the run ends"),
    (Destination::LocalSettings, "This project, for me", ".askup/settings.local.json"),
    (Destination::ProjectSettings, "This project, for all", ".askup/settings.json"),
    (Destination::UserSettings, "All my projects", "the user's settings"),
];

/// A time in at most four columns: `8s`, `12m`, `3h`, `40d`.
pub fn age(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..86_400 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", (seconds / 86_400).min(999)),
    }
}

/// `1 request`, `2 requests`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Puts prose on one line. Never use it on a call's input, where white space has a meaning.
pub fn join_lines(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Where a request would run, as safe text: `~/shop`, `/srv/shop`, or `build-2:/srv/shop` on another host.
pub fn directory(request: &Pending) -> String {
    format_path(&request.call.cwd, request.host.as_deref())
}

/// Formats `path`, which is on `host` if that is set, as safe text.
pub fn format_path(path: &Path, host: Option<&str>) -> String {
    static HOME: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::home_dir().filter(|home| home.parent().is_some()));
    let text = match (host, HOME.as_ref().and_then(|home| path.strip_prefix(home).ok())) {
        (Some(host), _) => format!("{host}:{}", path.display()),
        (None, Some(rest)) => format!("~/{}", rest.display()),
        (None, None) => path.display().to_string(),
    };
    visible(&text).into()
}

/// Why a request asks, as safe text with `.` for its agent's directory. It can differ within a group: each project has
/// its own rules, and the same name can be a link in one of them.
pub fn ground(request: &Pending) -> String {
    let dir = request.dir.to_str().filter(|dir| dir.len() > 1);
    clip(&dir.map_or_else(|| request.reason.clone(), |dir| request.reason.replace(dir, ".")), GROUND_COLUMNS)
}

/// What became of an answer, on one safe line.
pub fn outcome(behavior: Behavior, outcome: &Outcome) -> String {
    let mut parts = Vec::new();
    if !outcome.won.is_empty() || outcome.lost.is_empty() {
        let verb = if behavior == Behavior::Allow { "Allowed" } else { "Denied" };
        parts.push(format!("{verb} {}", count(outcome.won.len(), "request")));
    }
    if let Some((_, loss)) = outcome.lost.first() {
        parts.push(format!("{} not answered: {loss}", count(outcome.lost.len(), "request")));
    }
    if !outcome.saved.is_empty() {
        parts.push(format!("saved {}", outcome.saved.join(", ")));
    }
    if outcome.also_settled > 0 {
        parts.push(format!("that settled {} more", outcome.also_settled));
    }
    parts.extend(outcome.warnings.iter().cloned());
    visible(&parts.join("; ")).into()
}
