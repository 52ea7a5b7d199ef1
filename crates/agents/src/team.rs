//! Notices for an agent with a grant: the requests that it holds, and its children that end.

use std::collections::{BTreeMap, HashSet};
use std::future::pending;
use std::sync::Arc;

use askup_client::{AgentId, AgentInfo, Approver, Error, Event, Op, Pending, Ticket, Watch, Worker};

use crate::session::{SUMMARY_COLUMNS, summarize_call};

/// The most requests in one notice. The model's tools list the rest.
const MAX_LISTED_REQUESTS: usize = 20;

pub enum TeamEvent {
    Notice(String),
    /// The lead is idle and has no live child.
    NoChildren,
}

/// A lead's view of its children and of the requests that it holds.
pub struct TeamMonitor {
    approver: Approver,
    lead: Arc<AgentInfo>,
    watch: Watch,
    live_children: HashSet<AgentId>,
    unreported_requests: BTreeMap<Ticket, Arc<Pending>>,
    unreported_exits: Vec<Arc<AgentInfo>>,
    reported_requests: HashSet<Ticket>,
    ended_children: HashSet<AgentId>,
}

impl TeamMonitor {
    pub fn new(approver: Approver, lead: Arc<AgentInfo>) -> Self {
        Self {
            watch: approver.watch(),
            approver,
            lead,
            live_children: HashSet::new(),
            unreported_requests: BTreeMap::new(),
            unreported_exits: Vec::new(),
            reported_requests: HashSet::new(),
            ended_children: HashSet::new(),
        }
    }

    /// Starts from a new snapshot, since the event for a child spawned a moment ago may still be on its way.
    pub async fn refresh_snapshot(&mut self) -> Result<(), Error> {
        self.watch = self.approver.watch();
        loop {
            if let event @ Event::Snapshot(_) = self.watch.next().await? {
                self.apply_event(event);
                return Ok(());
            }
        }
    }

    pub async fn next_event(&mut self, worker: &Worker, is_idle: bool) -> Result<TeamEvent, Error> {
        loop {
            if let Some(text) = self.take_notice() {
                return Ok(TeamEvent::Notice(text));
            }
            let child = self.live_children.iter().next().filter(|_| is_idle).map(ToString::to_string);
            if is_idle && child.is_none() {
                return Ok(TeamEvent::NoChildren);
            }
            // An agent that waits for a child holds no slot, so that child can have it.
            let release_slot = async {
                if let Some(agent) = child {
                    drop(worker.call(Op::Wait { agent }).await);
                }
                pending().await
            };
            tokio::select! {
                changed = self.wait_for_change() => changed?,
                () = release_slot => {}
            }
        }
    }

    /// Follows events until there is a notice to report, or a live child has gone.
    async fn wait_for_change(&mut self) -> Result<(), Error> {
        let live_count = self.live_children.len();
        while self.unreported_requests.is_empty()
            && self.unreported_exits.is_empty()
            && self.live_children.len() >= live_count
        {
            for event in self.watch.next_batch().await? {
                self.apply_event(event);
            }
        }
        Ok(())
    }

    fn apply_event(&mut self, event: Event) {
        match event {
            Event::Snapshot(snapshot) => {
                self.live_children.clear();
                self.unreported_requests.clear();
                let requests = snapshot.pending.into_iter().map(Event::Pending);
                snapshot.agents.into_iter().map(Event::Agent).chain(requests).for_each(|event| self.apply_event(event));
            }
            Event::Pending(request) if request.holder.as_ref() != Some(&self.lead.name) => {
                self.unreported_requests.remove(&request.ticket);
            }
            Event::Pending(request) if !self.reported_requests.contains(&request.ticket) => {
                self.unreported_requests.insert(request.ticket, request);
            }
            Event::Closed { ticket, .. } => {
                self.unreported_requests.remove(&ticket);
                self.reported_requests.remove(&ticket);
            }
            Event::Agent(agent) if agent.parent == Some(self.lead.id) => {
                if !agent.state.has_ended() {
                    self.live_children.insert(agent.id);
                } else if self.ended_children.insert(agent.id) {
                    self.live_children.remove(&agent.id);
                    self.unreported_exits.push(agent);
                }
            }
            _ => {}
        }
    }

    fn take_notice(&mut self) -> Option<String> {
        let mut lines = Vec::new();
        for child in self.unreported_exits.drain(..) {
            let output = child.exit.as_ref().map_or("", |exit| exit.detail.as_ref().unwrap_or(&exit.output));
            let output = askup_text::excerpt(output, 5 * SUMMARY_COLUMNS);
            lines.push(format!("[askup] Your child {} has ended ({}). It said: {output:?}", child.name, child.state));
        }
        let requests = std::mem::take(&mut self.unreported_requests);
        if !requests.is_empty() {
            lines.push(format!(
                "[askup] {} of your team's requests wait for you. Allow, deny or pass them up with your askup tools.",
                requests.len()
            ));
        }
        let listed = requests.values().take(MAX_LISTED_REQUESTS);
        lines.extend(
            listed.map(|held| format!("- ticket {} from {}: {}", held.ticket, held.agent, summarize_call(&held.call))),
        );
        self.reported_requests.extend(requests.into_keys());
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}
