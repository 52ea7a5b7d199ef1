//! Connects the inboxes to the journal, transcripts and the scheduler.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use askup_agents::Kind;
use askup_audit::{Ending, Entry, Filter, History};
use askup_client::{AgentEvent, AgentInfo, Approver, RunId, Settled, Ticket, Timestamp};
use askup_inbox::view::{TranscriptPage, TranscriptPosition};
use askup_inbox::workspace::{Backend, BackendError, HistoryPage, Workspace};
use askup_runner::Host;
use askup_runner::log::ChangeWatcher;
use askup_runner::transcript::{Page, Transcript};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};

const DAY_MILLISECONDS: u64 = 24 * 60 * 60 * 1000;

struct LocalBackend {
    host: Host,
    spans_hosts: bool,
}

/// `spans_hosts` is true if `approver` is connected through NATS.
pub fn create_workspace(approver: Approver, spans_hosts: bool) -> anyhow::Result<Workspace> {
    Ok(Workspace::new(approver, Arc::new(LocalBackend { host: Host::of_this_program()?, spans_hosts })))
}

impl LocalBackend {
    fn open_history(&self) -> Result<History, askup_audit::Error> {
        History::open(self.host.state_dir().mailbox())
    }
}

fn to_settled(entry: Entry) -> Option<Arc<Settled>> {
    let (request, (at, ending)) = (&entry.request, entry.ending.as_ref()?);
    Some(Arc::new(Settled {
        ticket: request.ticket,
        agent: request.asker.name.clone(),
        run: request.asker.run,
        call: request.call.clone(),
        decision: if let Ending::Decided(decision) = ending { Some(Arc::clone(decision)) } else { None },
        forwarded: entry.forwarded,
        posted_at: request.posted_at,
        at: *at,
    }))
}

impl Backend for LocalBackend {
    fn has_complete_journal(&self) -> bool {
        !self.spans_hosts
    }

    fn search_history(&self, query: &str, cursor: Option<&str>, count: usize) -> Result<HistoryPage, BackendError> {
        let page =
            self.open_history()?.search(&Filter::default(), query, cursor.map(str::parse).transpose()?, count)?;
        let entries = page.entries.into_iter().filter_map(to_settled).collect();
        Ok(HistoryPage { entries, next: page.next.map(|cursor| cursor.to_string()) })
    }

    fn find_past_request(&self, ticket: Ticket) -> Result<Option<Arc<Settled>>, BackendError> {
        let filter = Filter { ticket: Some(ticket), ..Filter::default() };
        Ok(self.open_history()?.last(&filter, 1)?.pop().and_then(to_settled))
    }

    fn compute_statistics(&self, days: Option<u32>) -> Result<serde_json::Value, BackendError> {
        let since = days.map(|days| Timestamp(Timestamp::now().0.saturating_sub(u64::from(days) * DAY_MILLISECONDS)));
        Ok(serde_json::to_value(self.open_history()?.stats(&Filter { since, ..Filter::default() })?)?)
    }

    fn read_transcript(
        &self,
        agent: &AgentInfo,
        position: TranscriptPosition,
        max_events: usize,
    ) -> Result<TranscriptPage<AgentEvent>, BackendError> {
        let transcript = Transcript::new(self.host.state_dir(), agent.run, &agent.name);
        let Page { entries, start, end } = match position {
            TranscriptPosition::Last => transcript.read_page(None, max_events)?,
            TranscriptPosition::Before(end) => transcript.read_page(Some(end), max_events)?,
            TranscriptPosition::After(start) => transcript.read_page_after(start, max_events)?,
        };
        let is_last = position == TranscriptPosition::Last || transcript.read_page_after(end, 1)?.end <= end;
        Ok(TranscriptPage { items: entries.into_iter().map(|entry| entry.event).collect(), start, end, is_last })
    }

    fn watch_transcript(&self, agent: &AgentInfo) -> BoxStream<'static, ()> {
        let watcher = ChangeWatcher::new(&self.host.state_dir().agent_log(agent.run, &agent.name));
        Box::pin(stream::unfold(watcher, async |watcher| Some((watcher.wait_for_change().await, watcher))))
    }

    fn list_vendor_kinds(&self) -> Vec<&'static str> {
        // A generic ACP agent needs a command line, which a front end must not be able to choose.
        Kind::ALL.into_iter().map(|kind| kind.name()).filter(|name| *name != "acp").collect()
    }

    fn start_task<'a>(
        &'a self,
        project: &'a Path,
        kind: &'a str,
        prompt: &'a str,
        count: NonZeroU32,
    ) -> BoxFuture<'a, Result<RunId, BackendError>> {
        Box::pin(async move { Ok(askup_swarm::start_task(&self.host, project, kind, prompt, count).await?) })
    }

    fn build_command(&self, subcommand: &str) -> tokio::process::Command {
        self.host.build_command(subcommand)
    }
}
