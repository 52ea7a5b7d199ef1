//! `askup mcp proxy` and `askup mcp serve`.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context as _;
use askup_client::{StateDir, Worker};
use askup_mcp::{Guest, Server, ServerName, ServerProcess};
use askup_swarm::Host;
use askup_terms::RuleSet;

use crate::{flags, interrupted, output};

/// Gate an MCP server's tool calls, or give a lead agent its tools
#[derive(clap::Subcommand)]
pub enum Mcp {
    Proxy(Proxy),
    Serve(Serve),
}

/// Run an MCP server, and let each tool call through only once it is allowed
#[derive(clap::Args)]
#[command(after_help = "Example:
  askup mcp proxy --name files -- npx -y @modelcontextprotocol/server-filesystem .

Rules see each call as mcp__NAME__TOOL. The exit status is the server's.")]
pub struct Proxy {
    /// The server's name in rules [default: that of its package, script or program]
    #[arg(long, alias = "server")]
    name: Option<ServerName>,
    /// The name that approvers see [default: $ASKUP_AGENT, or the directory's name]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Ask nobody: deny what rules and hooks leave open
    #[arg(long)]
    headless: bool,
    /// Deny a call if nobody has answered in this time
    #[arg(long, value_name = "SECONDS", value_parser = flags::duration)]
    timeout: Option<Duration>,
    /// The server's program and arguments
    #[arg(value_name = "SERVER", trailing_var_arg = true, required = true)]
    command: Vec<String>,
}

/// Serve the tools with which a model spawns agents and answers their requests
#[derive(clap::Args)]
#[command(after_help = "Example:
  askup mcp serve --may-approve 'Bash(cargo test:*)'

Inside an agent that askup launched, it is that agent, and the flags have no effect. Anywhere else it is a new agent.
It never answers as the person.")]
pub struct Serve {
    /// The new agent's name
    #[arg(long, default_value = "lead")]
    name: String,
    /// A rule for what the new agent may allow to its descendants
    #[arg(long, value_name = "RULE")]
    may_approve: Vec<String>,
}

impl Mcp {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Proxy(proxy) => crate::block_on(proxy.run()),
            Self::Serve(serve) => crate::block_on(serve.run()),
        }
    }
}

impl Proxy {
    async fn run(self) -> anyhow::Result<ExitCode> {
        let name = self.name.unwrap_or_else(|| ServerName::of_command(&self.command));
        let asker = self.agent.into_iter().fold(Worker::builder().headless(self.headless), askup_client::Builder::name);
        let proxy = askup_mcp::Proxy::new(name, asker, StateDir::from_env()?, self.timeout);
        let (program, arguments) = self.command.split_first().context("there is no server to run")?;
        let interruption = interrupted()?;
        let (server, pipes) =
            ServerProcess::spawn(program, arguments).with_context(|| format!("cannot run {program}"))?;
        let (relayed, is_graceful) = tokio::select! {
            relayed = proxy.run((crate::stdin(), tokio::io::stdout()), pipes, |why| output::say(why)) => (relayed, true),
            () = interruption => (Ok(()), false),
        };
        let status = server.stop(is_graceful).await?;
        relayed?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(ExitCode::from(code.and_then(|code| code.try_into().ok()).unwrap_or(output::ERROR)))
    }
}

impl Serve {
    async fn run(self) -> anyhow::Result<ExitCode> {
        let may_approve = Vec::from_iter(self.may_approve.iter().flat_map(|flag| RuleSet::split(flag)));
        askup_policy::Grant::new(&may_approve, &std::env::current_dir()?)?;
        let server = Server::new(Host::of_this_program()?, Guest { name: self.name, may_approve });
        let interruption = interrupted()?;
        let served = tokio::select! {
            served = server.run(crate::stdin(), tokio::io::stdout()) => served,
            () = interruption => Ok(()),
        };
        server.close().await;
        served?;
        Ok(ExitCode::SUCCESS)
    }
}
