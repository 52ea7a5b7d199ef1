//! Decides a sandbox's connections and requests, and reports its refusals.

use askup_client::{Ask, Worker};
use askup_policy::Disk;
use askup_protocol::{AgentId, Decider, Report, SandboxRefusal};
use askup_sandbox::{Authorization, Caller, Destination, Refusal, Reply, Request, SandboxHost};
use askup_terms::{NetworkCall, Ruling, SettledConnection, ToolCall};

use super::{Sandbox, host_command, spawn_service};
use crate::context::AgentContext;

/// Who decides for a sandbox.
#[derive(Clone, Copy)]
pub struct Authority<'a> {
    /// Without a leader only the rules decide, and what they leave open is refused.
    leader: Option<(&'a Worker, AgentId)>,
    /// Only an agent's own runner runs commands on the host and starts children.
    runner: Option<AgentContext<'a>>,
    write_notice: Option<&'a dyn Fn(&str)>,
}

impl<'a> Authority<'a> {
    pub fn from_rules(write_notice: &'a dyn Fn(&str)) -> Self {
        Self { leader: None, runner: None, write_notice: Some(write_notice) }
    }

    /// Posts connections as requests of `agent`. `worker` must be its run's scheduler.
    pub fn from_leader(worker: &'a Worker, agent: AgentId, write_notice: &'a dyn Fn(&str)) -> Self {
        Self { leader: Some((worker, agent)), ..Self::from_rules(write_notice) }
    }

    pub(crate) fn from_runner(context: AgentContext<'a>) -> Self {
        Self { leader: Some((context.worker, context.spec.id)), runner: Some(context), write_notice: None }
    }

    fn write_notice(&self, text: &str) {
        self.runner.inspect(|context| context.output.write_notice(text));
        self.write_notice.inspect(|write_notice| write_notice(text));
    }
}

pub(super) struct Session<'a> {
    pub sandbox: &'a Sandbox,
    pub authority: Authority<'a>,
}

impl Session<'_> {
    async fn post_connection(
        &self,
        destination: &Destination,
        is_private: bool,
        settled: Option<SettledConnection>,
    ) -> Authorization {
        let network = NetworkCall {
            host: destination.host.clone(),
            port: destination.port,
            private_address: is_private,
            settled,
        };
        let (call, is_settled) = (network.to_call(&self.sandbox.directory), network.settled.is_some());
        let Some((worker, agent)) = self.authority.leader else {
            let verdict = self.sandbox.judge.evaluate(&call, &ToolCall::Network(network), &Disk);
            return if verdict.ruling == Ruling::Allow {
                Authorization::AllowPublic
            } else {
                Authorization::Deny(verdict.reason)
            };
        };
        match worker.ask(Ask::new(call).on_behalf_of(agent)).await {
            Ok(decision) if !decision.is_allow() => Authorization::Deny(decision.explanation().into()),
            Ok(decision) if decision.by == Decider::Person || is_settled => Authorization::AllowAny,
            Ok(_) => Authorization::AllowPublic,
            Err(error) => Authorization::Deny(error.to_string()),
        }
    }
}

impl SandboxHost for Session<'_> {
    async fn authorize_connection(&self, destination: &Destination, is_private: bool) -> Authorization {
        let is_covered = self.sandbox.grants.borrow().covers_host(destination);
        self.post_connection(destination, is_private, is_covered.then_some(SettledConnection::ApprovedCommand)).await
    }

    async fn log_refused_connection(&self, destination: &Destination) {
        let cause = if destination.is_localhost() { SettledConnection::HostPort } else { SettledConnection::Telemetry };
        self.post_connection(destination, false, Some(cause)).await;
    }

    async fn handle_request(&self, request: Request, mut caller: Caller) {
        let Some(context) = self.authority.runner else {
            drop(caller.send_reply(&Reply::Failed("only an agent's own sandbox can ask for that".into())).await);
            return;
        };
        let runner = host_command::HostRunner { sandbox: self.sandbox, context };
        let result = match request {
            Request::RunCommand { arguments, directory } => {
                runner.run_command(arguments, &directory, &mut caller).await
            }
            Request::AskLine { line, directory, timeout, is_outside } => {
                runner.ask_line(line, &directory, timeout, is_outside, &mut caller).await
            }
            Request::RunWorktreeCommand { arguments } => runner.run_worktree_command(arguments, &mut caller).await,
            Request::Spawn => {
                // A child's worktree starts from the host's copy of the branch. A failure is reported at the end.
                drop(self.sandbox.synchronize_git().await);
                if let Err(error) = spawn_service::serve_spawn_request(context, caller).await {
                    self.authority.write_notice(&format!("cannot start the spawn service: {error}"));
                }
                return;
            }
            Request::Explain { .. } => Err(crate::Error::Invalid("the request is not supported".into())),
        };
        drop(caller.send_reply(&result.unwrap_or_else(|error| Reply::Failed(error.to_string()))).await);
    }

    fn record_refusal(&self, refusal: &Refusal) {
        self.authority.write_notice(&refusal.to_string());
        let target = refusal.format_target();
        let refusal = if refusal.is_network() { SandboxRefusal::Host(target) } else { SandboxRefusal::Path(target) };
        if let Some((worker, agent)) = self.authority.leader {
            worker.report(agent, Report { sandbox_refusals: vec![refusal], ..Report::default() });
        }
    }
}
