//! Runs the person's own command when requests start to wait for them.

use std::collections::HashSet;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use askup_client::Approver;
use askup_client::view::{Change, View};
use askup_protocol::{Pending, Ticket};
use askup_text::excerpt;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Report, card};
use crate::view;

const GATHERING: Duration = Duration::from_millis(300);
const PACE: Duration = Duration::from_secs(5);
const TIME_LIMIT: Duration = Duration::from_secs(30);
const LISTED_GROUPS: usize = 5;

/// A shell command that gets its text in environment variables, so that no request is ever read as shell.
pub struct Notifier {
    pub command: String,
    pub report: Report,
}

impl Notifier {
    /// Runs the command for those that wait now, and then for arrivals, one run at a time for all since the last.
    pub async fn run(&self, approver: &Approver) -> Result<(), askup_client::Error> {
        let (mut view, mut watch) = (View::default(), approver.watch());
        let (mut told, mut fresh) = (HashSet::new(), Vec::new());
        let mut due = Instant::now();
        loop {
            tokio::select! {
                events = watch.next_batch() => {
                    if fresh.is_empty() {
                        due = due.max(Instant::now() + GATHERING);
                    }
                    for change in events?.into_iter().flat_map(|event| view.apply(event)) {
                        match change {
                            Change::Arrived(request) | Change::Updated { request, .. }
                                if request.holder.is_none() && told.insert(request.ticket) => fresh.push(request),
                            Change::Closed { request, .. } => _ = told.remove(&request.ticket),
                            _ => {}
                        }
                    }
                }
                () = sleep_until(due), if !fresh.is_empty() => {
                    fresh.retain(|request| view.pending().contains_key(&request.ticket));
                    if !fresh.is_empty() {
                        let title = format!("askup: {} waiting", view::count(view.pending().len(), "request"));
                        if let Err(why) = self.send(&title, &describe(&fresh), view.pending().len(), fresh.first().map(|request| request.ticket)).await {
                            (self.report)(&why);
                        }
                        fresh.clear();
                        due = Instant::now() + PACE;
                    }
                }
            }
        }
    }

    /// Runs the command once. The error says how it failed.
    pub async fn send(&self, title: &str, body: &str, waiting: usize, ticket: Option<Ticket>) -> Result<(), String> {
        let mut command = Command::new("sh");
        command.args(["-c", &self.command]).stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
        command.env("ASKUP_TITLE", title).env("ASKUP_BODY", body).env("ASKUP_WAITING", waiting.to_string());
        command.env("ASKUP_TICKET", ticket.map(|ticket| ticket.to_string()).unwrap_or_default());
        let failed = |how: &dyn std::fmt::Display| format!("the notify command failed: {how}");
        let mut child = command.spawn().map_err(|error| failed(&error))?;
        match timeout(TIME_LIMIT, child.wait()).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(failed(&status)),
            Ok(Err(error)) => Err(failed(&error)),
            Err(_) => {
                if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
                    _ = kill_process_group(group, Signal::KILL);
                }
                Err(failed(&format!("it was ended after {} s", TIME_LIMIT.as_secs())))
            }
        }
    }
}

/// A line for each group. It starts with askup's own word, since `curl -d @FILE` and options act on a first character.
fn describe(requests: &[Arc<Pending>]) -> String {
    let mut groups = HashSet::new();
    let firsts: Vec<_> = requests.iter().filter(|request| groups.insert(request.group)).collect();
    let line = |request: &&Arc<Pending>| {
        format!("From {}: {}", excerpt(&request.agent, 40), askup_text::truncate(&card::summary(&request.call), 160))
    };
    let more = (firsts.len() > LISTED_GROUPS).then(|| format!("… and {} more", firsts.len() - LISTED_GROUPS));
    let text = firsts.iter().take(LISTED_GROUPS).map(line).chain(more).collect::<Vec<_>>().join("\n");
    // Notification daemons and Slack read `<` as markup, and `notify-send` would turn `\074` into it.
    text.replace('<', "＜").replace('\\', "＼")
}
