//! `askup pending`.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use askup_client::view::{Change, View};
use askup_client::{Digest, Event, GroupId, Input, Pending as Request, Ticket, Timestamp, Watch};
use askup_inbox::view::{self, Detail, Extent, Inbox};
use serde::Serialize;

use crate::output;

/// How many of a group's requests are named.
const NAMED: usize = 20;

/// List the requests that are waiting for an answer
#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup pending
  askup pending --json --follow | my-approver

Inside an agent, it lists the requests of the agents below it.")]
pub struct Pending {
    /// One JSON object a line
    #[arg(long)]
    json: bool,
    /// Go on, with a line for each arrival and each departure
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    nats: crate::hosts::Nats,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    ticket: Ticket,
    id: &'a str,
    agent: &'a str,
    tool: &'a str,
    input: &'a Input,
    group: GroupId,
    reason: &'a str,
    suggestions: &'a [String],
    holder: Option<&'a str>,
    cwd: &'a Path,
    digest: Digest,
    notes: &'a [String],
    person_only: bool,
    waited_ms: u128,
    #[serde(skip_serializing_if = "Option::is_none")]
    subagent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
}

impl Pending {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut out = BufWriter::with_capacity(64 << 10, io::stdout());
        crate::block_on(async {
            let approver = self.nats.approver().await?;
            if self.follow {
                return self.follow(approver.watch(), &mut out).await;
            }
            let snapshot = approver.snapshot().await?;
            snapshot.problems.iter().for_each(output::say);
            if self.json {
                snapshot.pending.iter().try_for_each(|request| json(&mut out, request))?;
            } else if snapshot.pending.is_empty() {
                output::say("nothing is waiting");
            } else {
                let mut inbox = Inbox::default();
                inbox.apply(Event::Snapshot(snapshot));
                inbox.groups().try_for_each(|group| describe(&mut out, &group.requests().collect::<Vec<_>>()))?;
            }
            out.flush()?;
            Ok(ExitCode::SUCCESS)
        })
    }

    /// Each request gets one line when it arrives, another if its holder changes, and one when it leaves, even if that
    /// happens while the leader is away.
    async fn follow(&self, mut watch: Watch, out: &mut impl Write) -> anyhow::Result<ExitCode> {
        let mut view = View::default();
        loop {
            for change in watch.next_batch().await?.into_iter().flat_map(|event| view.apply(event)) {
                match change {
                    Change::Updated { previous, request } if previous.holder == request.holder => {}
                    Change::Arrived(request) | Change::Updated { request, .. } => {
                        if self.json {
                            json(out, &request)?
                        } else {
                            describe(out, &[&request])?
                        }
                    }
                    Change::Closed { request, .. } if self.json => {
                        writeln!(out, r#"{{"ticket":"{}","closed":true}}"#, request.ticket)?;
                    }
                    Change::Closed { request, .. } => writeln!(out, "{} is closed\n", request.ticket)?,
                    Change::Problems { added } => added.iter().for_each(output::say),
                    Change::Disconnected => output::say("lost the leader; waiting for it to come back"),
                    _ => {}
                }
            }
            out.flush()?;
        }
    }
}

fn json(out: &mut impl Write, request: &Request) -> io::Result<()> {
    let line = Line {
        ticket: request.ticket,
        id: &request.id,
        agent: &request.agent,
        tool: &request.call.tool,
        input: &request.call.input,
        group: request.group,
        reason: &request.reason,
        suggestions: &request.suggestions,
        holder: request.holder.as_deref(),
        cwd: &request.call.cwd,
        digest: request.digest,
        notes: &request.notes,
        person_only: request.person_only,
        waited_ms: Timestamp::now().since(request.posted_at).as_millis(),
        subagent: request.subagent.as_deref(),
        host: request.host.as_deref(),
    };
    output::json_line(out, &line)
}

/// Describes the requests of one group.
fn describe(out: &mut impl Write, requests: &[&Arc<Request>]) -> io::Result<()> {
    let Some(first) = requests.first() else { return Ok(()) };
    let detail = Detail::of(first, Extent::Preview);
    writeln!(out, "group {:.12}  {}  {}", first.group, detail.tool, view::count(requests.len(), "request"))?;
    detail.body.plain().lines().try_for_each(|line| writeln!(out, "  | {line}"))?;
    if detail.body.cut {
        writeln!(out, "  the input is cut here; `askup pending --json` has all of it")?;
    }
    detail.reasons.iter().chain(&detail.notes).try_for_each(|reason| writeln!(out, "  why: {reason}"))?;
    if !detail.rules.is_empty() {
        writeln!(out, "  --always saves: {}", detail.rules.join(", "))?;
    }
    for request in requests.iter().take(NAMED) {
        let (age, agent) = (view::age(Timestamp::now().since(request.posted_at)), askup_text::visible(&request.agent));
        let holder = request.holder.as_ref().map(|holder| format!(", held by {}", askup_text::visible(holder)));
        writeln!(
            out,
            "  {}  {agent} in {}, for {age}{}",
            request.ticket,
            view::directory(request),
            holder.unwrap_or_default()
        )?;
    }
    if requests.len() > NAMED {
        writeln!(out, "  and {} more", requests.len() - NAMED)?;
    }
    writeln!(out)
}
