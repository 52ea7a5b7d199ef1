//! Sends each operation to the hosts that it concerns, and merges their replies.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use askup_leader::group;
use askup_protocol::{
    AgentId, Answer, Code, Digest, Fault, Loss, Op, Outcome, Pending, Reply, Response, Selector, Status, Ticket,
};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::{Hub, LOCAL, Tagging};
use crate::bus::PAUSE;
use crate::relay::{PATIENCE, ask_leader};
use crate::{Error, Role};

/// How long a host that nobody answers for may take to reconnect, as when its NATS server has just died.
const FAILOVER: Duration = Duration::from_secs(3);
/// How long a list of all hosts' records waits for a slow one.
const GATHERING: Duration = Duration::from_secs(5);
/// Stands in for the digest of a ticket that is not listed. It matches no call, but its leader says who decided it.
const NOT_SHOWN: Digest = Digest(0);

impl Hub {
    pub(super) async fn carry_out(&self, op: Op) -> Result<Reply, Fault> {
        match op {
            Op::Status => Ok(Reply::Status(self.status())),
            Op::Agents => Ok(Reply::Agents(self.board.lock().snapshot().agents)),
            Op::Answer(Answer { select, response }) => {
                let is_sweeping = !matches!(select, Selector::Tickets(_) | Selector::Shown(_));
                let mut outcome = self.answer(self.select(select)?, response).await?;
                if is_sweeping {
                    outcome.warnings.extend_from_slice(&self.board.lock().absences);
                }
                Ok(Reply::Outcome(outcome))
            }
            Op::Open(tickets) => {
                let shares = by_host(tickets.into_iter().map(|ticket| (ticket, ())));
                let open = |(host, share): (u32, Vec<(Ticket, ())>)| {
                    self.call(host, Op::Open(share.into_iter().map(|(ticket, ())| ticket).collect()))
                };
                join_all(shares.into_iter().map(open)).await.into_iter().try_fold(Reply::Done, |_, reply| reply)
            }
            Op::Overrule(ticket) => self.call(ticket.host, Op::Overrule(ticket.on_host(LOCAL))).await,
            Op::Mode { agent, change } => {
                let (host, agent) = self.locate(agent)?;
                self.call(host, Op::Mode { agent, change }).await
            }
            Op::Stop { agent } => {
                let (host, agent) = self.locate(agent)?;
                self.call(host, Op::Stop { agent }).await
            }
            Op::Send { to, text, interrupt } => {
                let (host, to) = self.locate_recipient(to)?;
                self.call(host, Op::Send { to, text, interrupt }).await
            }
            Op::Preview { .. } => self.gather(op, Reply::Tickets(Vec::new())).await,
            Op::History => self.gather(op, Reply::History(Vec::new())).await,
            Op::Denials => self.gather(op, Reply::Denials(Vec::new())).await,
            op => self.call(LOCAL, op).await,
        }
    }

    fn status(&self) -> Status {
        let all = self.board.lock().snapshot();
        Status {
            has_cost_limit: false,
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            started_at: self.began,
            caller: None,
            pending: all.pending.len() as u64,
            agents: all.agents.iter().filter(|agent| !agent.state.has_ended()).count() as u64,
            syncs: 0,
            watchers: 0,
            is_auto: false,
            is_over_budget: false,
            problems: all.problems,
            secret_variables: Vec::new(),
        }
    }

    /// What leaves this host always names tickets, each with the digest of the call that was listed for it.
    fn select(&self, select: Selector) -> Result<Vec<(Ticket, Digest)>, Fault> {
        let board = self.board.lock();
        let all = |which: &dyn Fn(&Pending) -> bool| {
            board.pending().filter(|request| which(request)).map(|request| (request.ticket, request.digest)).collect()
        };
        let digest = |ticket| board.find(ticket).map_or(NOT_SHOWN, |request| request.digest);
        Ok(match select {
            Selector::Shown(shown) => shown,
            Selector::Tickets(tickets) => tickets.into_iter().map(|ticket| (ticket, digest(ticket))).collect(),
            Selector::All => all(&|_| true),
            Selector::Agent(name) => all(&|request| is_called(request, &name)),
            Selector::Group(start) => {
                let group = group::find_by_prefix(&start, board.pending().map(|request| request.group))?;
                all(&|request| request.group == group)
            }
        })
    }

    async fn answer(&self, shown: Vec<(Ticket, Digest)>, response: Response) -> Result<Outcome, Fault> {
        let unlisted: HashSet<_> =
            shown.iter().filter(|(_, digest)| *digest == NOT_SHOWN).map(|(ticket, _)| *ticket).collect();
        let shares = by_host(shown);
        let answer =
            |share: &Vec<_>| Op::Answer(Answer { select: Selector::Shown(share.clone()), response: response.clone() });
        let replies = join_all(shares.iter().map(|(host, share)| self.call(*host, answer(share)))).await;
        if let Some(Err(fault)) = replies.first().filter(|_| replies.iter().all(Result::is_err)) {
            return Err(fault.clone());
        }
        let mut all = Outcome::default();
        for ((host, share), reply) in shares.into_iter().zip(replies) {
            let outcome = match reply {
                Ok(Reply::Outcome(outcome)) => outcome,
                other => {
                    let why = other.map_or_else(|fault| fault.message, |_| askup_client::Error::Unexpected.to_string());
                    all.lost.extend(
                        share.iter().map(|(ticket, _)| (ticket.on_host(host), Loss::NotPermitted(why.clone()))),
                    );
                    continue;
                }
            };
            all.won.extend(outcome.won);
            all.lost.extend(outcome.lost.into_iter().map(|(ticket, loss)| match loss {
                Loss::NotPermitted(_) if unlisted.contains(&ticket) => {
                    (ticket, Loss::NotPermitted("pending, but not listed on this host yet; try again".into()))
                }
                loss => (ticket, loss),
            }));
            all.saved.extend(outcome.saved);
            all.also_settled += outcome.also_settled;
            all.warnings.extend(outcome.warnings);
        }
        let mut saved = HashSet::new();
        all.saved.retain(|rule| saved.insert(rule.clone()));
        Ok(all)
    }

    /// The host of an agent that is given by id or, if it is a guest, by name; and what that host calls it.
    fn locate(&self, agent: String) -> Result<(u32, String), Fault> {
        let board = self.board.lock();
        if let Some(id) = agent.parse::<AgentId>().ok().filter(|id| id.host != LOCAL && board.is_shown(id.host)) {
            return Ok((id.host, id.on_host(LOCAL).to_string()));
        }
        let asking = board.pending().filter(|request| is_called(request, &agent));
        let mut found =
            asking.map(|request| (request.ticket.host, request.agent.clone())).collect::<HashSet<_>>().into_iter();
        match (found.next(), found.next()) {
            (only, None) => Ok(only.unwrap_or((LOCAL, agent))),
            _ => Err(Fault::new(Code::Conflict, format!("several hosts have an agent named {agent}"))),
        }
    }

    /// Like [`Self::locate`], but also finds a launched agent by `NAME` or `NAME@HOST`, preferring one that has not ended.
    fn locate_recipient(&self, name: String) -> Result<(u32, String), Fault> {
        let mut agents = self.board.lock().snapshot().agents;
        agents.retain(|agent| {
            agent.name == name || agent.host.as_ref().is_some_and(|host| name == format!("{}@{host}", agent.name))
        });
        if agents.iter().any(|agent| !agent.state.has_ended()) {
            agents.retain(|agent| !agent.state.has_ended());
        }
        match agents.iter().map(|agent| agent.id).max() {
            Some(id) if agents.iter().all(|agent| agent.id.host == id.host) => {
                Ok((id.host, id.on_host(LOCAL).to_string()))
            }
            Some(_) => {
                Err(Fault::new(Code::Conflict, format!("several hosts have an agent named {name}; write {name}@HOST")))
            }
            None => self.locate(name),
        }
    }

    /// Joins the lists of all hosts that reply.
    async fn gather(&self, op: Op, mut all: Reply) -> Result<Reply, Fault> {
        let hosts = self.board.lock().hosts();
        let replies = join_all(hosts.into_iter().map(|host| timeout(GATHERING, self.call(host, op.clone())))).await;
        for reply in replies.into_iter().flatten() {
            match (&mut all, reply) {
                (Reply::Tickets(all), Ok(Reply::Tickets(more))) => all.extend(more),
                (Reply::History(all), Ok(Reply::History(more))) => all.extend(more),
                (Reply::Denials(all), Ok(Reply::Denials(more))) => all.extend(more),
                (_, Err(fault)) if fault.code == Code::Invalid => return Err(fault),
                _ => {}
            }
        }
        match &mut all {
            Reply::History(history) => history.sort_by_key(|settled| settled.at),
            Reply::Denials(denials) => denials.sort_by_key(|denial| denial.at),
            _ => {}
        }
        Ok(all)
    }

    async fn call(&self, host: u32, op: Op) -> Result<Reply, Fault> {
        if host == LOCAL {
            let local = self.local.get().ok_or_else(|| {
                Fault::new(Code::NotFound, "this host has no leader; another host's ticket has a `-` in it")
            })?;
            return ask_leader(local, op).await;
        }
        let unknown = || Fault::new(Code::NotFound, "no host that is trusted here has that ticket");
        let line = self.line(&self.bus.keyring.with_tag(Role::Host, host).ok_or_else(unknown)?);
        let began = Instant::now();
        loop {
            return match line.call::<Result<Reply, Fault>>(&op, PATIENCE).await {
                Ok(Ok(reply)) => Ok(Tagging::of(&line.callee).reply(reply)),
                Ok(Err(fault)) => Err(Fault::new(fault.code, format!("{}: {fault}", line.callee.name))),
                Err(Error::Unreachable(_)) if began.elapsed() < FAILOVER => {
                    sleep(PAUSE).await;
                    continue;
                }
                Err(error @ Error::Untrusted(..)) => Err(Fault::new(Code::NotPermitted, error.to_string())),
                Err(error) => Err(Fault::new(Code::Unreachable, error.to_string())),
            };
        }
    }
}

/// `NAME` means the agents of that name on all hosts, and `NAME@HOST` those on one.
fn is_called(request: &Pending, name: &str) -> bool {
    let on_host = |(agent, host)| request.agent == agent && request.host.as_deref() == Some(host);
    request.agent == name || name.rsplit_once('@').is_some_and(on_host)
}

/// Splits tickets by host, each as its own leader knows it.
fn by_host<T>(tickets: impl IntoIterator<Item = (Ticket, T)>) -> BTreeMap<u32, Vec<(Ticket, T)>> {
    let mut shares: BTreeMap<u32, Vec<_>> = BTreeMap::new();
    for (ticket, with) in tickets {
        shares.entry(ticket.host).or_default().push((ticket.on_host(LOCAL), with));
    }
    shares
}
