//! Puts a host's news in its run's terms, so that it speaks only of the tasks that it holds.

use std::sync::Arc;

use askup_protocol::{AgentId, AgentInfo, Event, Pending, RunId, Settled};
use askup_swarm::{Progress, Task};

use crate::hub::Tagging;

pub(super) struct Translation<'a> {
    pub tagging: Tagging<'a>,
    pub host: &'a str,
    pub run: RunId,
    /// All of the plan's tasks, and the run's ids for them.
    pub tasks: &'a [Task],
    pub our_ids: &'a [AgentId],
    /// The places of those that the host holds, and its ids for them.
    pub held: &'a [usize],
    pub their_ids: &'a [AgentId],
}

impl Translation<'_> {
    /// `None` for what the host has no right to say.
    pub fn of(&self, news: Progress) -> Option<Progress> {
        Some(match news {
            Progress::Output { task, bytes } => Progress::Output { task: *self.held.get(task)?, bytes },
            // A report would name a worktree that this host does not have. The work itself comes as a pack.
            Progress::Work { .. } => return None,
            Progress::Notice(text) => Progress::Notice(format!("{}: {text}", self.host)),
            Progress::Ended { task, agent } => {
                let task = *self.held.get(task)?;
                let (id, spec) = (self.our_ids[task], &self.tasks[task].spec);
                let (name, parent_name) = (spec.name.clone(), spec.parent.clone());
                let agent = AgentInfo { id, name, parent_name, ..self.agent(self.tagging.agent(agent)) };
                Progress::Ended { task, agent: agent.into() }
            }
            Progress::Event(event) => Progress::Event(self.event(self.tagging.event(event)?)?),
        })
    }

    fn event(&self, event: Event) -> Option<Event> {
        let run = Some(self.run);
        Some(match event {
            Event::Pending(request) => Event::Pending(Pending { run, ..Arc::unwrap_or_clone(request) }.into()),
            Event::Settled(settled) => Event::Settled(Settled { run, ..Arc::unwrap_or_clone(settled) }.into()),
            // Only spawned agents come this way, and none may pass for a declared one or change its result.
            Event::Agent(agent) => {
                let agent = self.agent(Arc::unwrap_or_clone(agent));
                let is_spawned = agent.id.host != self.run.host && agent.parent_name.is_some();
                Event::Agent(is_spawned.then(|| agent.into())?)
            }
            _ => return None,
        })
    }

    fn agent(&self, agent: AgentInfo) -> AgentInfo {
        let our_id = |id: AgentId| {
            let place = self.their_ids.iter().position(|theirs| theirs.number == id.number);
            place.and_then(|place| self.held.get(place)).map_or(id, |task| self.our_ids[*task])
        };
        AgentInfo { id: our_id(agent.id), parent: agent.parent.map(our_id), run: self.run, ..agent }
    }
}

#[cfg(test)]
mod tests {
    use askup_protocol::{AgentSpec, AgentState, Launch};

    use super::*;
    use crate::{Peer, PublicKey};

    fn agent(number: u64, name: &str, parent: Option<&str>) -> Arc<AgentInfo> {
        let spec = askup_protocol::AgentSpec::new(name, askup_protocol::Launch::InProcess, "");
        Arc::new(AgentInfo {
            parent: parent.map(|_| AgentId::local(7)),
            parent_name: parent.map(Into::into),
            state: AgentState::Done,
            ..AgentInfo::new(AgentId::local(number), RunId::local(1), &spec)
        })
    }

    #[test]
    fn a_host_gives_a_result_only_for_the_task_that_it_holds() {
        let host = Peer { name: "box".into(), key: PublicKey([1; 32]) };
        let tasks = ["audit", "lint"].map(|name| Task::new(AgentSpec::new(name, Launch::InProcess, "/p")));
        let our_ids = [1, 2].map(|number| AgentId { host: 5, number });
        let translation = Translation {
            tagging: Tagging::of(&host),
            host: &host.name,
            run: RunId { host: 5, number: 1 },
            tasks: &tasks,
            our_ids: &our_ids,
            held: &[1],
            their_ids: &[AgentId::local(7)],
        };
        let ended = |task| translation.of(Progress::Ended { task, agent: agent(7, "audit", None) });
        let Some(Progress::Ended { task: 1, agent: result }) = ended(0) else { panic!("the result is dropped") };
        assert_eq!((result.id, result.name.as_str()), (our_ids[1], "lint"));
        assert!(ended(1).is_none());

        let is_passed_on = |agent| translation.of(Progress::Event(Event::Agent(agent))).is_some();
        assert!(is_passed_on(agent(8, "helper", Some("lint"))));
        assert!(!is_passed_on(agent(8, "audit", None)));
        assert!(!is_passed_on(agent(7, "audit", Some("lint"))));
    }
}
