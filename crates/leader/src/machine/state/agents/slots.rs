//! A run's `parallel` limit. An agent that waits holds no slot, so a tree deeper than the limit cannot deadlock.

use std::collections::VecDeque;

use askup_protocol::{AgentId, AgentState, ClientId, RunId, WaitReason};

use super::AgentTree;

#[derive(Default)]
pub struct Slot {
    pub is_requested: bool,
    /// The agent was admitted, and has not ended.
    pub is_held: bool,
    /// Its operations that wait for another agent, a message or a budget.
    pub waits: Vec<(ClientId, u64, WaitReason)>,
    /// Its open watches. With live children, a watching agent is waiting for them.
    pub watch_count: usize,
    /// Its open requests that come after its work, such as a merge.
    pub final_request_count: usize,
    is_counted: bool,
}

impl Slot {
    pub(super) fn new(is_held: bool) -> Self {
        Self { is_held, ..Self::default() }
    }

    pub(super) fn reset(&mut self) {
        (self.is_requested, self.is_held) = (false, false);
    }
}

#[derive(Default)]
pub(super) struct RunSlots {
    /// Agents that hold a slot and are not waiting.
    busy_count: usize,
    queued: VecDeque<AgentId>,
    /// They go first: finishing what was begun keeps the number of waiting parents small.
    queued_children: VecDeque<AgentId>,
}

impl AgentTree {
    pub fn request_slot(&mut self, agent: AgentId) {
        if let Some(entry) = self.agents.get_mut(&agent).filter(|entry| !entry.slot.is_held)
            && let Some(run) = self.runs.get_mut(&entry.record.run)
            && !std::mem::replace(&mut entry.slot.is_requested, true)
        {
            if entry.record.spawned { &mut run.slots.queued_children } else { &mut run.slots.queued }.push_back(agent);
        }
    }

    /// Returns the agent's run, in which a slot may have become free.
    pub fn update_slot(&mut self, agent: AgentId, change: impl FnOnce(&mut Slot)) -> Option<RunId> {
        let entry = self.agents.get_mut(&agent)?;
        change(&mut entry.slot);
        let run = entry.record.run;
        self.recount_slot(agent);
        Some(run)
    }

    pub(super) fn recount_slot(&mut self, agent: AgentId) {
        let Some(entry) = self.agents.get_mut(&agent) else { return };
        let slot = &mut entry.slot;
        // An agent that is paused for its budget keeps its slot, or all queued agents would start only to pause too.
        let is_waiting = slot.waits.iter().any(|(_, _, reason)| *reason != WaitReason::Budget)
            || slot.final_request_count > 0
            || slot.watch_count > 0 && entry.live_subtree_size > 1;
        let is_busy = slot.is_held && !is_waiting;
        let was_busy = std::mem::replace(&mut slot.is_counted, is_busy);
        if let Some(run) = self.runs.get_mut(&entry.record.run) {
            run.slots.busy_count = run.slots.busy_count + usize::from(is_busy) - usize::from(was_busy);
        }
    }

    /// Gives a free slot of `run` to the next queued agent, and returns that agent.
    pub fn admit_next(&mut self, run: RunId) -> Option<AgentId> {
        loop {
            let run = self.runs.get_mut(&run)?;
            if run.record.spec.parallel.is_some_and(|limit| run.slots.busy_count >= limit as usize) {
                return None;
            }
            let agent = run.slots.queued_children.pop_front().or_else(|| run.slots.queued.pop_front())?;
            if self.find(agent).is_some_and(|entry| entry.record.state == AgentState::Queued && entry.slot.is_requested)
            {
                self.update_slot(agent, |slot| slot.is_held = true);
                return Some(agent);
            }
        }
    }
}
