//! The `askup` program: arguments and output. The logic is in the crates beside this one.

mod answer;
mod ask;
mod backend;
mod chat;
mod doctor;
mod eval;
mod flags;
mod generate;
mod help;
mod hosts;
mod inbox;
mod leader;
mod mcp;
mod output;
mod policy;
mod record;
mod sandbox;
mod swarm;
mod vendors;
mod web;
mod worktree;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tokio::io::AsyncRead;
use tokio::signal::unix::{SignalKind, signal};

/// Runs many coding agents: you give tasks, answer a few questions in one inbox, review, and merge.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    // Swarms.
    /// Run a swarm of agents
    Run(swarm::Run),
    /// Continue the unfinished agents of an earlier run
    Resume(swarm::Resume),
    /// Show the tree of agents, and what each is waiting for
    Agents(swarm::Agents),
    /// Start an agent; inside an agent, a child of it
    Spawn(swarm::Spawn),
    /// Wait for agents to end
    Wait(swarm::Wait),
    /// End an agent and all below it
    Stop(swarm::Stop),
    /// Print an agent's transcript or output
    Logs(swarm::Logs),
    /// Follow an agent's transcript, and send it follow-ups
    Attach(swarm::Attach),
    /// Send a message to an agent, resuming it if it has ended
    Send(swarm::Send),
    /// Receive a message
    Recv(swarm::Recv),
    #[command(name = askup_runner::FORK_SERVER_COMMAND, hide = true)]
    Runner(swarm::Runner),
    #[command(name = askup_runner::sandbox::SPAWN_SERVICE_COMMAND, hide = true)]
    SpawnService(swarm::SpawnService),
    Sandbox(sandbox::Sandbox),

    // Worktrees.
    Worktrees(worktree::Worktrees),
    Diff(worktree::Diff),
    Merge(worktree::Merge),
    Discard(worktree::Discard),

    // Asking.
    Ask(ask::Ask),
    Exec(ask::Exec),
    Worker(ask::Lines),

    // Answering.
    Pending(answer::Pending),
    Approve(answer::Approve),
    Deny(answer::Deny),
    Pass(answer::Pass),
    Denials(answer::Denials),
    Mode(answer::SetMode),

    // Front ends.
    /// Open the terminal inbox
    Inbox(inbox::Inbox),
    /// Serve the inbox as a web page
    Web(web::Web),
    /// Answer requests from a Telegram chat
    Telegram(chat::Telegram),
    /// Run a command whenever requests start to wait
    Notify(chat::Notify),

    // Policy.
    Check(policy::check::Check),
    Rules(policy::rules::Rules),
    Init(policy::init::Init),
    Trust(policy::trust::Trust),
    Schema(policy::schema::Schema),
    /// Score the classifier's model on labelled cases
    Eval(eval::Eval),
    // Other agents.
    /// Put askup's hook in the settings of Claude Code, Codex or Gemini CLI
    Install(vendors::Install),
    /// Take askup's hook out of a vendor's settings
    Uninstall(vendors::Install),
    /// Answer a vendor's hook, on standard input and output
    Hook(vendors::Hook),
    #[command(subcommand)]
    Mcp(mcp::Mcp),
    // The record.
    Log(record::log::Args),
    Why(record::why::Args),
    Replay(record::replay::Args),
    Suggest(record::suggest::Args),
    Stats(record::stats::Args),
    Prune(record::upkeep::Prune),
    Repair(record::upkeep::Repair),
    // Many hosts.
    Join(hosts::Join),
    Key(hosts::Key),
    // The leader.
    Serve(leader::Serve),
    Status(leader::Status),
    Shutdown(leader::Shutdown),
    Doctor(doctor::Doctor),
    Completions(generate::Completions),
    Man(generate::Man),
    Systemd(generate::Systemd),
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            // Swarms.
            Self::Run(command) => command.run(),
            Self::Resume(command) => command.run(),
            Self::Attach(command) => command.run(),
            Self::Agents(command) => command.run(),
            Self::Spawn(command) => command.run(),
            Self::Wait(command) => command.run(),
            Self::Stop(command) => command.run(),
            Self::Logs(command) => command.run(),
            Self::Send(command) => command.run(),
            Self::Recv(command) => command.run(),
            Self::Runner(command) => command.run(),
            Self::SpawnService(command) => command.run(),
            Self::Sandbox(command) => command.run(),

            // Worktrees.
            Self::Worktrees(command) => command.run(),
            Self::Diff(command) => command.run(),
            Self::Merge(command) => command.run(),
            Self::Discard(command) => command.run(),

            // Asking.
            Self::Ask(command) => command.run(),
            Self::Exec(command) => command.run(),
            Self::Worker(command) => command.run(),

            // Answering.
            Self::Pending(command) => command.run(),
            Self::Approve(command) => command.run(),
            Self::Deny(command) => command.run(),
            Self::Pass(command) => command.run(),
            Self::Denials(command) => command.run(),
            Self::Mode(command) => command.run(),

            // Front ends.
            Self::Inbox(command) => command.run(),
            Self::Web(command) => command.run(),
            Self::Telegram(command) => command.run(),
            Self::Notify(command) => command.run(),

            // Policy.
            Self::Check(command) => command.run(),
            Self::Rules(command) => command.run(),
            Self::Init(command) => command.run(),
            Self::Trust(command) => command.run(),
            Self::Schema(command) => command.run(),
            Self::Eval(command) => command.run(),
            // Other agents.
            Self::Install(command) => command.add(),
            Self::Uninstall(command) => command.remove(),
            Self::Hook(command) => command.run(),
            Self::Mcp(command) => command.run(),
            // The record.
            Self::Log(args) => record::log::run(args),
            Self::Why(args) => record::why::run(args),
            Self::Replay(args) => record::replay::run(args),
            Self::Suggest(args) => record::suggest::run(args),
            Self::Stats(args) => record::stats::run(args),
            Self::Prune(args) => record::upkeep::prune(args),
            Self::Repair(args) => record::upkeep::repair(args),
            // Many hosts.
            Self::Join(command) => command.run(),
            Self::Key(command) => command.run(),
            // The leader.
            Self::Serve(command) => command.run(),
            Self::Status(command) => command.run(),
            Self::Shutdown(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
            Self::Systemd(command) => command.run(),
        }
    }
}

fn main() -> ExitCode {
    askup_sandbox::run_helper_if_requested();
    askup_mailbox::host_index();
    if help::is_requested(&Vec::from_iter(std::env::args_os().skip(1))) {
        help::build_grouped_command().get_matches();
    }
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args_os().nth(1).is_some_and(|command| command == "exec") {
            drop(error.print());
            std::process::exit(ask::Exec::ERROR.into());
        }
        error.exit()
    });
    cli.command.run().unwrap_or_else(|error| output::fail(&error, output::ERROR))
}

/// Runs a command's async part on this thread.
fn block_on<T>(future: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(future);
    // A read of standard input cannot be cancelled, and must not keep the program alive.
    runtime.shutdown_background();
    result
}

/// Completes at the first SIGINT or SIGTERM from now on.
fn interrupted() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Standard input. A pipe is read on the runtime's own thread, which saves two wake-ups for each line.
fn stdin() -> Box<dyn AsyncRead + Unpin> {
    // Opening it anew leaves the blocking mode of the caller's descriptor alone. A named pipe opened so could miss its end.
    let is_unnamed = std::fs::read_link("/proc/self/fd/0").is_ok_and(|target| target.is_relative());
    match is_unnamed.then(|| tokio::net::unix::pipe::OpenOptions::new().open_receiver("/dev/stdin")) {
        Some(Ok(pipe)) => Box::new(pipe),
        _ => Box::new(tokio::io::stdin()),
    }
}
