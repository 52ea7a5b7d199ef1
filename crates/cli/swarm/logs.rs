//! `askup logs`: prints an agent's transcript or output.

use std::io::{self, Stdout};
use std::pin::pin;
use std::process::ExitCode;

use anyhow::Context as _;
use askup_client::{Approver, Worker};
use askup_protocol::{RunId, StateDir};
use askup_runner::log::{ChangeWatcher, LogReader, find_latest_run};
use askup_runner::render::render_event;
use askup_runner::transcript::{Entry, Follower, Transcript};

use super::{Echo, agents};
use crate::output::json_line;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup logs lint-3
  askup logs -f lead
  askup logs --json fix | jq 'select(.type == \"tool_call\").input'")]
pub struct Logs {
    /// The agent; of several with this name, the latest
    name: String,
    /// Go on printing until the agent ends
    #[arg(short, long)]
    follow: bool,
    /// Look in this run
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
    /// Print one JSON object for each event
    #[arg(long)]
    json: bool,
}

impl Logs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        crate::block_on(self.print_log())?;
        Ok(ExitCode::SUCCESS)
    }

    async fn print_log(self) -> anyhow::Result<()> {
        let state_dir = StateDir::from_env()?;
        let (known_agents, is_person) = match Approver::connect().await {
            Ok(approver) => (approver.agents().await?, approver.status().await?.caller.is_none()),
            Err(askup_client::Error::NoLeader(_)) => (Vec::new(), true),
            Err(error) => return Err(error.into()),
        };
        let mut agent = agents::find_latest(known_agents, &self.name, self.run);
        let find_past_run = || find_latest_run(&state_dir, &self.name, self.run).filter(|_| is_person);
        let run = agent.as_ref().map(|agent| agent.run).or_else(find_past_run);
        let run = run.with_context(|| format!("no agent called {} has a log; `askup agents` lists them", self.name))?;

        let (path, transcript) = (state_dir.agent_log(run, &self.name), Transcript::new(&state_dir, run, &self.name));
        let is_unstarted_vendor = agent.as_ref().is_some_and(|agent| agent.kind != "command") && !path.exists();
        let source = if self.json || is_unstarted_vendor || transcript.has_events() {
            Source::Events(Box::new(transcript.follow(0)))
        } else {
            Source::Bytes(LogReader::new(path.clone()))
        };
        let mut printer = Printer { source, echo: Echo::new(io::stdout()), is_json: self.json };
        if let Some(running_agent) = agent.take_if(|agent| self.follow && !agent.state.has_ended()) {
            let (worker, watcher) = (Worker::connect().await?, ChangeWatcher::new(&path));
            let mut end = pin!(worker.wait(running_agent.id));
            agent = Some(loop {
                printer.print_available()?;
                tokio::select! {
                    () = watcher.wait_for_change() => {}
                    result = &mut end => break result?,
                }
            });
        }
        printer.print_available()?;
        // A child that was spawned inside a sandbox has its log there.
        if let Some(exit) =
            agent.as_ref().and_then(|agent| agent.exit.as_ref()).filter(|_| !self.json && !path.exists())
        {
            printer.echo.write(exit.output.as_bytes())?;
        }
        Ok(printer.finish()?)
    }
}

enum Source {
    /// A plain command's output, which is passed on byte for byte.
    Bytes(LogReader),
    Events(Box<Follower>),
}

struct Printer {
    source: Source,
    echo: Echo<Stdout>,
    is_json: bool,
}

impl Printer {
    fn print_available(&mut self) -> io::Result<()> {
        match &mut self.source {
            Source::Bytes(reader) => self.echo.copy_from(reader)?,
            Source::Events(follower) => {
                while let entries @ [_, ..] = &follower.read_batch()?[..] {
                    print_entries(entries, &mut self.echo, self.is_json)?;
                }
            }
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        if let Source::Events(follower) = self.source {
            print_entries(follower.finish().as_slice(), &mut self.echo, self.is_json)?;
        }
        self.echo.finish()
    }
}

fn print_entries(entries: &[Entry], echo: &mut Echo<Stdout>, is_json: bool) -> io::Result<()> {
    let mut bytes = Vec::new();
    for entry in entries {
        if is_json { json_line(&mut bytes, entry)? } else { bytes.extend(render_event(&entry.event).bytes()) }
    }
    echo.write(&bytes)
}
