//! Carries out the tools, as one agent. What that agent may do is the leader's to say.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::Display;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use askup_agents::Kind;
use askup_client::view::View;
use askup_client::{AgentId, AgentInfo, AgentSpec, Launch, Pending, Response, Selector, Ticket, Timestamp, Worker};
use askup_swarm::{Error, Host, Options, Sent, WorktreeOptions};
use askup_terms::{Layer, RuleSet, Source};
use serde_json::{Value, json};

use super::tools::{Answer, Nothing, Spawn, Tool, Wait};
use super::{Guest, view};

/// Below the minute after which many clients give up on a call.
const USUAL_WAIT: Duration = Duration::from_secs(50);

pub struct Lead {
    pub worker: Worker,
    own: Arc<AgentInfo>,
    host: Host,
    /// The children whose output the model has had, so that a long loop of waits does not fill its context.
    reported: RefCell<HashSet<(AgentId, Option<Timestamp>)>>,
}

impl Lead {
    /// The agent that this process belongs to, or else a new one.
    pub async fn new(mut worker: Worker, guest: &Guest, host: Host) -> Result<Self, askup_client::Error> {
        let mut own = worker.status().await?.caller;
        if own.is_none() {
            worker = worker.subagent(&guest.name, |spec| spec.may_approve.clone_from(&guest.may_approve)).await?;
            own = worker.status().await?.caller;
        }
        Ok(Self { worker, own: own.ok_or(askup_client::Error::Unexpected)?, host, reported: RefCell::default() })
    }

    pub async fn carry_out(&self, tool: Tool) -> Result<Value, Error> {
        let approver = self.worker.approver();
        let answer = async |answer: Answer, response| {
            let (select, message) = (answer.selector()?, answer.message);
            Ok(view::outcome(&approver.answer(select, Response { message, ..response }).await?))
        };
        match tool {
            Tool::Spawn(spawn) => self.spawn(*spawn).await,
            Tool::List(Nothing {}) => {
                let agents = approver.agents().await?;
                let below =
                    agents.iter().filter(|agent| agent.id != self.own.id).map(|agent| view::agent(agent, false));
                Ok(
                    json!({ "you": self.own.name, "may_approve": self.own.may_approve, "agents": Vec::from_iter(below) }),
                )
            }
            Tool::Wait(wait) => self.wait(&wait).await,
            Tool::Send(send) => {
                let sent =
                    askup_swarm::send_message(&self.host, &self.worker, &send.to, &send.text, send.interrupt).await?;
                Ok(match sent {
                    Sent::Delivered => json!({ "sent_to": send.to }),
                    Sent::Resumed => json!({ "sent_to": send.to, "resumed": true }),
                })
            }
            Tool::Receive(Nothing {}) => Ok(json!({ "messages": self.take_messages().await? })),
            Tool::Requests(which) => {
                let (tickets, mut pending) = (tickets(&which.tickets)?, approver.snapshot().await?.pending);
                pending.retain(|request| tickets.is_empty() || tickets.contains(&request.ticket));
                Ok(view::requests(pending, &self.own.name, !tickets.is_empty()))
            }
            Tool::Approve(which) => answer(which, Response::allow()).await,
            Tool::Deny(which) => answer(which, Response::deny()).await,
            Tool::PassUp(which) if which.message.is_some() => Err(invalid("pass_up takes no message; use send")),
            Tool::PassUp(which) => Ok(view::outcome(&approver.pass_up(which.selector()?).await?)),
            Tool::Stop(stop) if stop.agent == self.own.name => Err(invalid("that is you; name an agent below you")),
            Tool::Stop(stop) => {
                approver.stop(&stop.agent).await?;
                Ok(json!({ "stopped": stop.agent }))
            }
        }
    }

    async fn spawn(&self, spawn: Spawn) -> Result<Value, Error> {
        let Spawn { name, command, prompt, allow, ask, deny, may_approve, sandbox, model, .. } = spawn;
        let launch = match spawn.kind {
            Some(_) if prompt.is_none() => return Err(invalid("a coding agent needs a prompt")),
            Some(kind) => Launch::Vendor { kind: kind.parse::<Kind>().map_err(invalid)?.to_string(), command },
            None if command.is_empty() => return Err(invalid("give a command, or a kind and a prompt")),
            None => Launch::Command(command),
        };
        let dir = self.own.dir.join(spawn.cwd.unwrap_or_default());
        let found = dir.canonicalize().ok().filter(|dir| dir.is_dir());
        let dir = found.ok_or_else(|| invalid(format_args!("{} is not a directory", dir.display())))?;
        let layer = Layer::new(Source::CliArg, format!("the spawning of {name}"), RuleSet { allow, ask, deny });
        let spec = AgentSpec {
            prompt,
            mode: spawn.mode.map(|mode| mode.parse()).transpose().map_err(invalid)?,
            layers: if layer.is_empty() { Vec::new() } else { vec![layer.into()] },
            may_approve,
            budget: askup_swarm::build_budget(spawn.max_tokens, spawn.max_cost_usd).map_err(invalid)?,
            sandbox: sandbox.unwrap_or(matches!(launch, Launch::Vendor { .. })),
            ..AgentSpec::new(&name, launch, dir)
        };
        let worktree = (spawn.worktree || spawn.merge)
            .then(|| WorktreeOptions { merge: spawn.merge, ..WorktreeOptions::default() });
        let options = Options { time_limit: seconds(spawn.timeout_seconds)?, model, worktree, ..Options::default() };
        let mut child = askup_swarm::spawn(&self.host, &self.worker, spec, options).await?;
        if child.failed_to_start() {
            let ended = child.wait(|_, _| {}).await?;
            return Err(invalid(format_args!("it could not start: {}", view::agent(&ended, true))));
        }
        Ok(json!({ "started": name }))
    }

    async fn wait(&self, wait: &Wait) -> Result<Value, Error> {
        let is_awaited = |agent: &AgentInfo| match &wait.agents[..] {
            [] => agent.parent == Some(self.own.id),
            names => names.contains(&agent.name),
        };
        let is_held = |request: &Pending| request.holder.as_ref() == Some(&self.own.name);
        let mut time_is_up = pin!(tokio::time::sleep(seconds(wait.timeout_seconds)?.unwrap_or(USUAL_WAIT)));
        // This also gives up the lead's slot, which a child may need.
        let mut mail = pin!(self.worker.messages(true));
        let (mut watch, mut view) = (self.worker.approver().watch(), View::default());
        while !view.is_connected() {
            view.apply(watch.next().await?);
        }
        loop {
            let mut awaited = view.agents().values().filter(|agent| is_awaited(agent));
            if let Some(name) = wait.agents.iter().find(|name| awaited.clone().all(|agent| agent.name != **name)) {
                return Err(invalid(format_args!("no agent below you is named {name:?}; list shows them")));
            }
            if view.pending().values().any(|request| is_held(request)) || awaited.all(|agent| agent.state.has_ended()) {
                break;
            }
            tokio::select! {
                events = watch.next_batch() => events?.into_iter().for_each(|event| drop(view.apply(event))),
                _ = &mut mail => break,
                () = &mut time_is_up => break,
            }
        }
        let agents: Vec<_> = view.agents().values().filter(|agent| is_awaited(agent)).collect();
        let held = view.pending().values().filter(|request| is_held(request)).cloned().collect();
        let mut news = view::requests(held, &self.own.name, false);
        news["all_ended"] = agents.iter().all(|agent| agent.state.has_ended()).into();
        news["messages"] = self.take_messages().await?;
        let is_new = |agent: &AgentInfo| {
            agent.state.has_ended() && self.reported.borrow_mut().insert((agent.id, agent.ended_at))
        };
        news["agents"] =
            agents.iter().map(|agent| view::agent(agent, is_new(agent) || !wait.agents.is_empty())).collect();
        Ok(news)
    }

    async fn take_messages(&self) -> Result<Value, Error> {
        let messages = self.worker.messages(false).await?;
        if let Some(last) = messages.last() {
            self.worker.mark_read(last).await?;
        }
        Ok(messages.iter().map(|message| json!({ "from": message.from, "text": message.text })).collect())
    }
}

impl Answer {
    fn selector(&self) -> Result<Selector, Error> {
        match (&self.tickets[..], &self.group, &self.agent) {
            ([_, ..], None, None) => tickets(&self.tickets).map(Selector::Tickets),
            ([], Some(group), None) => Ok(Selector::Group(group.clone())),
            ([], None, Some(agent)) => Ok(Selector::Agent(agent.clone())),
            _ => Err(invalid("give exactly one of tickets, group and agent")),
        }
    }
}

fn tickets(texts: &[String]) -> Result<Vec<Ticket>, Error> {
    texts.iter().map(|text| text.parse().map_err(invalid)).collect()
}

fn seconds(seconds: Option<f64>) -> Result<Option<Duration>, Error> {
    let time = seconds.map(Duration::try_from_secs_f64).transpose();
    time.map_err(|error| invalid(format_args!("timeout_seconds: {error}")))
}

fn invalid(why: impl Display) -> Error {
    Error::Invalid(why.to_string())
}
