//! What `askup run` prints while its agents work.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use askup_client::view::{Change, View};
use askup_inbox::view::Summary;
use askup_protocol::{AgentId, AgentInfo, AgentState, Call, Event, Pending, RunId, Settled};
use askup_runner::log::LineSplitter;
use askup_swarm::Progress;
use askup_text::{conceal, conceal_json, excerpt, redact_json, visible, width};

use super::agents;

/// How much is kept of what could not be printed while the inbox had the terminal.
const HELD_BYTES: usize = 256 << 10;
const WIDEST_PREFIX: usize = 24;
const REASON_COLUMNS: usize = 200;

pub struct Live {
    run: RunId,
    /// The declared agents, in the plan's order.
    tasks: Vec<(AgentId, String, LineSplitter)>,
    /// Spawned ones too.
    pub agents: BTreeMap<AgentId, Arc<AgentInfo>>,
    /// Agents whose end the leader's events have yet to bring, and so perhaps some of their decisions.
    unended: HashSet<AgentId>,
    view: View,
    page: Page,
    /// The swarm file's path, which most reasons would repeat.
    file: PathBuf,
    /// Only waiting requests and failures are printed.
    pub quiet: bool,
    /// Standard output is kept for the summary.
    pub on_stderr: bool,
    /// What the commands that answer need besides a ticket.
    pub answer_flags: String,
}

struct Page {
    text: Vec<u8>,
    prefix_width: usize,
}

impl Page {
    /// `text` must be safe already.
    fn line(&mut self, agent: &str, mark: char, text: &str) -> io::Result<()> {
        let padding = self.prefix_width.saturating_sub(width(agent));
        writeln!(self.text, "{}{:padding$} {mark} {text}", visible(agent), "")
    }

    /// askup's own lines have another mark than an agent's output, which therefore cannot pose as one.
    fn tell(&mut self, agent: &str, text: &str) {
        drop(self.line(agent, '*', text));
    }
}

impl Live {
    pub fn new(run: RunId, agents: &[AgentId], names: Vec<String>, file: PathBuf) -> Self {
        let prefix_width = names.iter().map(|name| width(name)).max().unwrap_or(0).min(WIDEST_PREFIX);
        Self {
            run,
            tasks: agents.iter().zip(names).map(|(id, name)| (*id, name, LineSplitter::default())).collect(),
            agents: BTreeMap::new(),
            unended: agents.iter().copied().collect(),
            view: View::default(),
            page: Page { text: Vec::new(), prefix_width },
            file,
            quiet: false,
            on_stderr: false,
            answer_flags: String::new(),
        }
    }

    pub fn progress(&mut self, progress: Progress) {
        match progress {
            Progress::Output { .. } if self.quiet => {}
            Progress::Output { task, bytes } => {
                let (_, name, lines) = &mut self.tasks[task];
                drop(lines.push(&bytes, |line| self.page.line(name, '|', line)));
            }
            Progress::Ended { task, agent } => {
                let (_, name, lines) = &mut self.tasks[task];
                drop(lines.finish(|line| self.page.line(name, '|', line)));
                if agent.state != AgentState::Done {
                    let remarks = agents::remarks(&agent).into_iter().map(|remark| format!(": {remark}"));
                    self.page.tell(name, &format!("{}{}", agent.state, remarks.take(1).collect::<String>()));
                }
                self.agents.insert(agent.id, agent);
            }
            // The summary reads the reports of spawned agents too.
            Progress::Work { .. } => {}
            Progress::Notice(text) => self.notice(&text),
            Progress::Event(event) => self.event(event),
        }
    }

    pub fn event(&mut self, event: Event) {
        for change in self.view.apply(event) {
            match change {
                Change::Agent { agent, .. } => self.agent(agent),
                Change::Arrived(request) => self.waiting(&request),
                Change::Settled(settled) if settled.run == Some(self.run) && !self.quiet => self.settled(&settled),
                Change::Problems { added } => added.iter().for_each(|problem| self.notice(problem)),
                Change::Connected => self.unended.retain(|id| self.view.agents().contains_key(id)),
                _ => {}
            }
        }
    }

    pub fn notice(&mut self, text: &str) {
        self.page.tell("askup", &visible(text));
    }

    pub fn has_seen_every_end(&self) -> bool {
        self.unended.is_empty()
    }

    pub fn all_succeeded(&self) -> bool {
        self.tasks.iter().all(|(id, ..)| self.agents.get(id).is_some_and(|agent| agent.state == AgentState::Done))
    }

    /// A reader that has gone is no reason to abandon the agents.
    pub fn print(&mut self) {
        let text = &self.page.text;
        drop(if self.on_stderr { io::stderr().write_all(text) } else { io::stdout().write_all(text) });
        self.page.text.clear();
    }

    /// Keeps the latest lines for later.
    pub fn hold(&mut self) {
        let text = &mut self.page.text;
        if text.len() > 2 * HELD_BYTES {
            let excess = text.len() - HELD_BYTES;
            let line_end = text[excess..].iter().position(|byte| *byte == b'\n').unwrap_or(0);
            text.splice(..excess + line_end, *b"(earlier output is in the agents' logs)");
        }
    }

    fn agent(&mut self, agent: Arc<AgentInfo>) {
        if agent.run != self.run {
            return;
        }
        if agent.state.has_ended() {
            self.unended.remove(&agent.id);
            self.agents.insert(agent.id, agent);
        } else {
            self.unended.insert(agent.id);
        }
    }

    fn waiting(&mut self, request: &Pending) {
        if request.run != Some(self.run) {
            return;
        }
        let Pending { ticket, agent, call, reason, holder, group, .. } = request;
        let holder = holder.as_ref().map(|holder| format!("; {} may answer", visible(holder))).unwrap_or_default();
        self.page.tell(agent, &format!("waiting: {} ({}{holder})", summary(call, redact_json), self.reason(reason)));
        let (group, flags) = (&group.to_string()[..10], &self.answer_flags);
        self.page.tell(
            agent,
            &format!("  askup approve {ticket}{flags}   or: askup deny {ticket}{flags}   all like it: --group {group}"),
        );
    }

    fn reason(&self, reason: &str) -> String {
        let name = self.file.file_name().unwrap_or_default().to_string_lossy();
        excerpt(&conceal(reason).replace(&format!("{} (cliArg)", self.file.display()), &name), REASON_COLUMNS)
    }

    fn settled(&mut self, Settled { agent, call, decision, .. }: &Settled) {
        let text = match decision {
            None => format!("withdrawn: {}", summary(call, conceal_json)),
            Some(decision) => {
                let verdict = if decision.is_allow() { "allowed" } else { "denied" };
                format!("{verdict}: {} ({})", summary(call, conceal_json), self.reason(&decision.reason))
            }
        };
        self.page.tell(agent, &text);
    }
}

/// A run's output often ends up in a CI log, so `hide` takes the secrets out.
fn summary(call: &Call, hide: fn(&str) -> Cow<'_, str>) -> Summary {
    match hide(call.input.as_str()) {
        Cow::Borrowed(_) => Summary::of(call),
        Cow::Owned(text) => {
            let input = text.parse().unwrap_or_else(|_| serde_json::Map::new().into());
            Summary::of(&Call { input, ..call.clone() })
        }
    }
}
