//! The connections that receive events.

use std::sync::Arc;

use askup_protocol::{AgentId, Event, FromLeader, Settled};

use super::AgentTree;
use crate::machine::ConnId;
use crate::machine::effects::Output;
use crate::machine::principal::Principal;

struct Watcher {
    conn: ConnId,
    principal: Principal,
    wants_settled: bool,
}

#[derive(Default)]
pub struct Watchers {
    watchers: Vec<Watcher>,
    problems: Vec<String>,
}

impl Watchers {
    pub fn is_empty(&self) -> bool {
        self.watchers.is_empty()
    }

    pub fn count_people(&self) -> usize {
        self.watchers.iter().filter(|watcher| watcher.principal == Principal::Person).count()
    }

    pub fn insert(&mut self, conn: ConnId, principal: Principal, wants_settled: bool) {
        self.watchers.push(Watcher { conn, principal, wants_settled });
    }

    pub fn remove(&mut self, conn: ConnId) -> Option<Principal> {
        let index = self.watchers.iter().position(|watcher| watcher.conn == conn)?;
        Some(self.watchers.swap_remove(index).principal)
    }

    pub fn problems(&self) -> &Vec<String> {
        &self.problems
    }

    pub fn set_problems(&mut self, output: &mut Output, problems: Vec<String>) {
        if problems != self.problems {
            let frame = FromLeader::Event(Event::Problems(problems.clone()));
            self.watchers.iter().for_each(|watcher| output.effects.early.push(watcher.conn, &frame));
            self.problems = problems;
        }
    }

    /// Sends `event` to the watchers that may see `subject`, which is `None` for a guest.
    pub fn announce(&self, output: &mut Output, agents: &AgentTree, subject: Option<AgentId>, event: Event) {
        let reveals_decision = matches!(event, Event::Closed { decision: Some(_), .. } | Event::Denied(_));
        let frames = if reveals_decision { &mut output.effects.durable } else { &mut output.effects.early };
        let frame = FromLeader::Event(event);
        for watcher in self.watchers.iter().filter(|watcher| agents.is_visible(watcher.principal, subject)) {
            frames.push(watcher.conn, &frame);
        }
    }

    pub fn announce_settled(
        &self,
        output: &mut Output,
        agents: &AgentTree,
        subject: Option<AgentId>,
        build_settled: impl Fn() -> Arc<Settled>,
    ) {
        for watcher in &self.watchers {
            if watcher.wants_settled && agents.is_visible(watcher.principal, subject) {
                output.effects.durable.push(watcher.conn, &FromLeader::Event(Event::Settled(build_settled())));
            }
        }
    }
}
