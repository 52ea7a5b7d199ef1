//! The process that forks runners, and kills the processes that a dead runner leaves behind.
//!
//! Forking avoids loading this program for each runner, and lets all runners share its memory. The server is separate
//! from `askup run`, so it keeps supervising when that is killed, and never adopts a leader.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use askup_os::spawn::{SingleThreaded, exit_immediately};
use askup_os::subreaper::{self, signal_all};
use askup_protocol::{AgentId, frame};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Pid, Signal};
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use crate::error::{IoContext, Result};
use crate::{Host, PoolCommand, RunnerEvent, RunnerMessage, RunnerSpec, environment, supervisor};

/// Orphans that fork while they are being killed are caught in a later round.
const KILL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// A process that survives this many rounds belongs to another user or is blocked in the kernel.
const MAX_KILL_ROUNDS: u32 = 500;

/// Executes commands from standard input until that is closed and the last runner has exited. The process must have
/// one thread.
pub fn run_fork_server(host: &Host) -> Result<()> {
    ForkServer::new(host).and_then(ForkServer::serve).with_action("run the fork server")
}

struct ForkServer {
    host: Host,
    search_path: Option<PathBuf>,
    single_threaded: SingleThreaded,
    child_exits: Option<OwnedFd>,
    commands: Option<OwnedFd>,
    read_buffer: BytesMut,
    codec: LengthDelimitedCodec,
    launcher: OwnedFd,
    unsent_messages: VecDeque<Vec<u8>>,
    runners: HashMap<Pid, AgentId>,
    /// Agents whose runner died, with the cause. Each is reported once its processes have exited.
    orphaned_agents: Vec<(AgentId, String)>,
    kill_round_count: u32,
}

impl ForkServer {
    fn new(host: &Host) -> io::Result<Self> {
        let child_exits = askup_os::signal::block_signals()?;
        let _ = rustix::process::setsid();
        subreaper::become_subreaper()?;
        // The pipes move off the standard streams, so that no agent inherits them.
        let commands = io::stdin().as_fd().try_clone_to_owned()?;
        let launcher = io::stdout().as_fd().try_clone_to_owned()?;
        let null_device = File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&null_device)?;
        rustix::stdio::dup2_stdout(&null_device)?;
        rustix::fs::fcntl_setfl(&launcher, OFlags::NONBLOCK)?;
        Ok(Self {
            host: host.clone(),
            search_path: environment::build_search_path(host.program()),
            single_threaded: SingleThreaded::verify()?,
            child_exits: Some(child_exits),
            commands: Some(commands),
            read_buffer: BytesMut::new(),
            codec: frame::codec(),
            launcher,
            unsent_messages: VecDeque::new(),
            runners: HashMap::new(),
            orphaned_agents: Vec::new(),
            kill_round_count: 0,
        })
    }

    fn serve(mut self) -> io::Result<()> {
        while self.commands.is_some() || !self.is_idle() {
            let (has_exit, has_commands) = self.poll_descriptors()?;
            if has_exit {
                self.reap_runners();
            }
            if has_commands {
                self.execute_commands();
            }
            self.kill_orphans();
            self.flush_messages();
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.runners.is_empty() && self.orphaned_agents.is_empty() && self.unsent_messages.is_empty()
    }

    /// Returns whether a child has exited, and whether commands are readable.
    fn poll_descriptors(&self) -> io::Result<(bool, bool)> {
        let inputs = self.child_exits.iter().chain(&self.commands).map(|input| PollFd::new(input, PollFlags::IN));
        let output = (!self.unsent_messages.is_empty()).then(|| PollFd::new(&self.launcher, PollFlags::OUT));
        let mut descriptors: Vec<_> = inputs.chain(output).collect();
        let timeout = (!self.orphaned_agents.is_empty()).then_some(&KILL_INTERVAL);
        rustix::io::retry_on_intr(|| poll(&mut descriptors, timeout))?;
        let is_ready = |index: usize| !descriptors[index].revents().is_empty();
        Ok((is_ready(0), self.commands.is_some() && is_ready(1)))
    }

    fn reap_runners(&mut self) {
        if let Some(child_exits) = &self.child_exits {
            let _ = rustix::io::read(child_exits, &mut [0; 128]);
        }
        subreaper::reap_children(|pid, status| {
            let Some(agent) = self.runners.remove(&pid) else { return };
            let cause = match (status.exit_status(), status.terminating_signal()) {
                (Some(0), _) => return self.report_exit(agent, None),
                (_, Some(signal)) => format!("its runner was killed by signal {signal}"),
                _ => "its runner failed".into(),
            };
            self.orphaned_agents.push((agent, cause));
        });
    }

    /// Kills every child that is not a runner, with its descendants.
    fn kill_orphans(&mut self) {
        if self.orphaned_agents.is_empty() {
            return;
        }
        let mut orphans = subreaper::list_children(rustix::process::getpid());
        orphans.retain(|child| !self.runners.contains_key(child));
        self.kill_round_count += 1;
        if orphans.is_empty() || self.kill_round_count > MAX_KILL_ROUNDS {
            self.kill_round_count = 0;
            crate::sandbox::remove_abandoned_storage(&self.host);
            for (agent, cause) in std::mem::take(&mut self.orphaned_agents) {
                self.report_exit(agent, Some(cause));
            }
        }
        signal_all(subreaper::list_subtrees(orphans), Signal::KILL);
    }

    fn execute_commands(&mut self) {
        let mut chunk = [0; 16 << 10];
        match self.commands.as_ref().map(|commands| rustix::io::read(commands, &mut chunk)) {
            Some(Ok(length @ 1..)) => self.read_buffer.extend_from_slice(&chunk[..length]),
            _ => self.commands = None,
        }
        while let Ok(Some(body)) = self.codec.decode(&mut self.read_buffer) {
            match frame::decode(&body) {
                Ok(PoolCommand::Start(spec)) => self.start_runner(&spec),
                Ok(PoolCommand::Stop) => signal_all(self.runners.keys().copied(), Signal::TERM),
                Ok(PoolCommand::Kill) => signal_all(self.runners.keys().copied(), Signal::KILL),
                Err(_) => self.commands = None,
            }
        }
    }

    fn start_runner(&mut self, spec: &RunnerSpec) {
        match self.single_threaded.fork() {
            Ok(Some(pid)) => drop(self.runners.insert(pid, spec.id)),
            Ok(None) => {
                (self.commands, self.child_exits) = (None, None);
                let search_path = self.search_path.as_deref();
                exit_immediately(supervisor::run_runner(&self.host, search_path, spec, self.launcher.as_fd()));
            }
            Err(error) => self.report_exit(spec.id, Some(format!("cannot start its runner: {error}"))),
        }
    }

    fn report_exit(&mut self, agent: AgentId, error: Option<String>) {
        let mut bytes = Vec::new();
        if frame::encode(&RunnerMessage { agent, event: RunnerEvent::Exited { error } }, &mut bytes).is_ok() {
            self.unsent_messages.push_back(bytes);
        }
    }

    fn flush_messages(&mut self) {
        while let Some(message) = self.unsent_messages.front()
            && rustix::io::write(&self.launcher, message) != Err(Errno::AGAIN)
        {
            self.unsent_messages.pop_front();
        }
    }
}
