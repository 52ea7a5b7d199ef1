//! Marks what another host says as that host's, so that it cannot pass for anyone else's.

use std::sync::Arc;

use askup_leader::group;
use askup_protocol::{AgentId, AgentInfo, Denial, Digest, Event, Pending, Reply, RunId, Settled, Ticket};

use crate::{Peer, PublicKey};

#[derive(Clone, Copy)]
pub(crate) struct Tagging<'a> {
    tag: u32,
    name: &'a str,
}

impl<'a> Tagging<'a> {
    pub fn of(host: &'a Peer) -> Self {
        Self { tag: host.key.tag(), name: &host.name }
    }

    /// As a hub on the host with the key `own` lists it.
    pub fn seen_by(own: PublicKey, host: &'a Peer) -> Self {
        Self { tag: if host.key == own { super::LOCAL } else { host.key.tag() }, name: &host.name }
    }

    /// `None` for what no mirror holds, and for a request whose digest is not that of its call.
    pub fn event(self, event: Event) -> Option<Event> {
        Some(match event {
            Event::Pending(request) => Event::Pending(self.request(Arc::unwrap_or_clone(request))?.into()),
            Event::Closed { ticket, decision } => Event::Closed { ticket: ticket.on_host(self.tag), decision },
            Event::Settled(settled) => Event::Settled(self.settled(settled)),
            Event::Agent(agent) => Event::Agent(self.agent(agent).into()),
            Event::AgentForgotten(id) => Event::AgentForgotten(id.on_host(self.tag)),
            Event::Denied(denial) => Event::Denied(self.denial(denial)),
            Event::Problems(problems) => Event::Problems(problems),
            Event::Snapshot(_) | Event::Disconnected => return None,
        })
    }

    pub fn reply(self, mut reply: Reply) -> Reply {
        let mark = |ticket: &mut Ticket| ticket.host = self.tag;
        match &mut reply {
            Reply::Outcome(outcome) => {
                outcome.won.iter_mut().chain(outcome.lost.iter_mut().map(|(ticket, _)| ticket)).for_each(mark);
                outcome.warnings.iter_mut().for_each(|text| *text = format!("{}: {text}", self.name));
            }
            Reply::Tickets(tickets) => tickets.iter_mut().for_each(mark),
            Reply::History(history) => *history = history.drain(..).map(|settled| self.settled(settled)).collect(),
            Reply::Denials(denials) => *denials = denials.drain(..).map(|denial| self.denial(denial)).collect(),
            _ => {}
        }
        reply
    }

    pub fn agent(self, agent: Arc<AgentInfo>) -> AgentInfo {
        let agent = Arc::unwrap_or_clone(agent);
        let (id, run, parent) = (agent.id.on_host(self.tag), agent.run.on_host(self.tag), self.agent_id(agent.parent));
        AgentInfo { id, run, parent, host: Some(self.name.into()), ..agent }
    }

    /// The group is worked out here, so that one host cannot slip its call into the group of another's.
    fn request(self, request: Pending) -> Option<Pending> {
        (Digest::of(&request.call) == request.digest && request.dir.is_absolute()).then_some(())?;
        Some(Pending {
            ticket: request.ticket.on_host(self.tag),
            agent_id: self.agent_id(request.agent_id),
            run: self.run(request.run),
            group: request.call.parse().map(|_| group::compute_group(&request.call, &request.dir)).ok()?,
            host: Some(self.name.into()),
            ..request
        })
    }

    fn settled(self, settled: Arc<Settled>) -> Arc<Settled> {
        let (ticket, run) = (settled.ticket.on_host(self.tag), self.run(settled.run));
        Settled { ticket, run, ..Arc::unwrap_or_clone(settled) }.into()
    }

    fn denial(self, denial: Arc<Denial>) -> Arc<Denial> {
        let (ticket, run, agent_id) =
            (denial.ticket.on_host(self.tag), self.run(denial.run), self.agent_id(denial.agent_id));
        Denial { ticket, run, agent_id, ..Arc::unwrap_or_clone(denial) }.into()
    }

    fn agent_id(self, id: Option<AgentId>) -> Option<AgentId> {
        id.map(|id| id.on_host(self.tag))
    }

    fn run(self, run: Option<RunId>) -> Option<RunId> {
        run.map(|run| run.on_host(self.tag))
    }
}

#[cfg(test)]
mod tests {
    use askup_protocol::{Call, GroupId, Timestamp};

    use super::*;

    fn tagged(shown: &str, digest_of: &str, group: GroupId) -> Option<Pending> {
        let (agent_id, subagent, run, holder, deadline, host) = Default::default();
        let (id, agent, reason, parts, suggestions, notes) = Default::default();
        Tagging { tag: 9, name: "box" }.request(Pending {
            ticket: Ticket { host: 3, number: 1 },
            dir: "/p".into(),
            call: Call::shell(shown, "/p"),
            digest: Digest::of(&Call::shell(digest_of, "/p")),
            person_only: false,
            host_access: Default::default(),
            posted_at: Timestamp(0),
            id,
            agent,
            agent_id,
            subagent,
            run,
            group,
            reason,
            parts,
            suggestions,
            holder,
            notes,
            deadline,
            host,
        })
    }

    #[test]
    fn a_host_chooses_neither_its_tag_nor_a_digest_nor_a_group() {
        let harmless = tagged("ls", "ls", GroupId(0)).unwrap();
        assert_eq!((harmless.ticket.host, harmless.host.as_deref()), (9, Some("box")));
        assert_eq!(tagged("ls", "rm x", harmless.group), None);
        assert_ne!(tagged("rm x", "rm x", harmless.group).unwrap().group, harmless.group);
    }
}
