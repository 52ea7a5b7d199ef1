//! `askup attach`: an agent's live transcript, with a line for follow-ups.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Context as _;
use askup_client::view::{Change, View};
use askup_client::{Approver, Watch, Worker};
use askup_inbox::view::Summary;
use askup_protocol::{AgentId, AgentInfo};
use askup_runner::render::render_event;
use askup_runner::transcript::{Entry, Transcript};
use askup_swarm::{Host, Sent};
use askup_text::{visible, visible_lines};

use super::input_line::{Input, InputLine};
use super::{agents, control};

const RECENT_ENTRY_COUNT: usize = 200;

#[derive(clap::Args)]
#[command(after_help = "Type a follow-up and press Enter to send it. Start it with ! to interrupt the agent first.
Ctrl-C or Ctrl-D detaches, and leaves the agent running.")]
pub struct Attach {
    /// The agent; of several with this name, the latest
    name: String,
}

impl Attach {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        crate::block_on(async {
            let host = Host::of_this_program()?;
            let worker = askup_swarm::connect_worker(&host).await?;
            let agent = agents::find_latest(worker.approver().agents().await?, &self.name, None);
            let agent =
                agent.with_context(|| format!("no agent is called {}; `askup agents` lists them", self.name))?;
            let watch = Approver::connect().await?.watch();
            let input = InputLine::open(format!("{}> ", visible(&agent.name)))?;
            Session { host, worker, id: agent.id, watch, view: View::default(), input }.run(&agent).await
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

struct Session {
    host: Host,
    worker: Worker,
    id: AgentId,
    watch: Watch,
    view: View,
    input: InputLine,
}

impl Session {
    /// On a terminal this returns when the person detaches. Elsewhere it returns once the input and the agent have ended.
    async fn run(mut self, agent: &AgentInfo) -> anyhow::Result<()> {
        let transcript = Transcript::new(self.host.state_dir(), agent.run, &agent.name);
        let page = transcript.read_page(None, RECENT_ENTRY_COUNT)?;
        let mut follower = transcript.follow(page.end);
        self.print_entries(&page.entries)?;
        let mut is_input_open = true;
        loop {
            tokio::select! {
                biased;
                input = self.input.read(), if is_input_open => match input? {
                    Input::Line(line) => self.send_line(&line).await?,
                    Input::Closed if io::stdin().is_terminal() => return Ok(()),
                    Input::Closed => is_input_open = false,
                },
                entries = follower.next_batch() => self.print_entries(&entries?)?,
                event = self.watch.next() => for change in self.view.apply(event?) {
                    self.print_change(&change)?;
                },
                result = self.worker.wait(self.id), if !is_input_open => {
                    result?;
                    break;
                }
            }
        }
        while let entries @ [_, ..] = &follower.read_batch()?[..] {
            self.print_entries(entries)?;
        }
        self.print_entries(follower.finish().as_slice())?;
        Ok(io::stdout().flush()?)
    }

    async fn send_line(&mut self, line: &str) -> io::Result<()> {
        let (text, interrupt) = line.strip_prefix('!').map_or((line, false), |text| (text, true));
        if text.trim().is_empty() {
            return if interrupt { self.print_notice("write the message after the !") } else { Ok(()) };
        }
        match askup_swarm::send_message(&self.host, &self.worker, &self.id.to_string(), text.trim(), interrupt).await {
            Ok(Sent::Delivered) => Ok(()),
            Ok(Sent::Resumed) => self.print_notice("resumed"),
            Err(error) => self.print_notice(&format!("not sent: {error}")),
        }
    }

    fn print_entries(&mut self, entries: &[Entry]) -> io::Result<()> {
        let text: String = entries.iter().map(|entry| render_event(&entry.event)).collect();
        // The margin keeps an agent's text from posing as a notice.
        text.lines().try_for_each(|line| self.input.print_line(&format!("| {}", visible_lines(line))))
    }

    fn print_change(&mut self, change: &Change) -> io::Result<()> {
        match change {
            Change::Arrived(request) if request.agent_id == Some(self.id) => {
                let (ticket, summary) = (request.ticket, Summary::of(&request.call));
                self.print_notice(&format!("waiting: {summary}; askup approve {ticket}   or: askup deny {ticket}"))
            }
            Change::Agent { agent, .. } if agent.id == self.id && agent.state.has_ended() => {
                self.print_notice(&control::ending(agent))
            }
            _ => Ok(()),
        }
    }

    fn print_notice(&mut self, text: &str) -> io::Result<()> {
        self.input.print_line(&format!("* {}", visible(text)))
    }
}
