//! The slots of `[concurrency]` rules. Rules with the same text share their slots, in every run.
//!
//! A holder is assumed to wait for its descendants' calls, so it lends its slot to one of them at a time. A holder is
//! *active* for a rule unless it has lent that rule's slot, and a rule never has more active holders than slots. The one
//! exception breaks a cycle in which every holder waits for a descendant that needs another holder's rule.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use askup_protocol::record::{Key, Lease, Process, Record};
use askup_protocol::{AgentId, Ticket};
use foldhash::{HashMap, HashSet};

use crate::machine::effects::Output;

#[derive(Default)]
pub struct Leases {
    held: BTreeMap<Ticket, Arc<Lease>>,
    /// Tickets rise, so this is in arrival order.
    waiting: BTreeMap<Ticket, Arc<Lease>>,
    /// The waiting leases of each agent.
    waiting_by_agent: BTreeSet<(AgentId, Ticket)>,
}

impl Leases {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.waiting.is_empty()
    }

    pub fn get(&self, ticket: Ticket) -> Option<&Arc<Lease>> {
        self.held.get(&ticket).or_else(|| self.waiting.get(&ticket))
    }

    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        self.waiting.contains_key(&ticket)
    }

    pub fn iter_held(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.held.values()
    }

    pub fn list_tickets(&self, filter: impl Fn(&Lease) -> bool) -> Vec<Ticket> {
        self.held
            .values()
            .chain(self.waiting.values())
            .filter(|lease| filter(lease))
            .map(|lease| lease.ticket)
            .collect()
    }

    /// Returns the first rule of the agent's oldest waiting lease.
    pub fn find_awaited_rule(&self, agent: AgentId) -> Option<&String> {
        let (_, ticket) =
            self.waiting_by_agent.range((agent, Ticket::local(0))..).next().filter(|key| key.0 == agent)?;
        self.waiting.get(ticket)?.limits.first().map(|(rule, _)| rule)
    }

    /// Adds or replaces a lease, without recording it.
    pub fn restore(&mut self, output: &mut Output, lease: Arc<Lease>) {
        let earlier_process: Option<Process> = self.take(lease.ticket).and_then(|earlier| earlier.process);
        output.effects.watch_processes.extend(lease.process.filter(|process| Some(*process) != earlier_process));
        if lease.is_held {
            self.held.insert(lease.ticket, lease);
        } else {
            self.waiting_by_agent.extend(lease.agent.map(|agent| (agent, lease.ticket)));
            self.waiting.insert(lease.ticket, lease);
        }
    }

    pub fn save(&mut self, output: &mut Output, lease: Lease) {
        let lease = Arc::new(lease);
        output.record(Record::Lease(Arc::clone(&lease)));
        self.restore(output, lease);
    }

    pub fn remove(&mut self, output: &mut Output, ticket: Ticket) -> Option<Arc<Lease>> {
        self.take(ticket).inspect(|_| output.drop_record(Key::Lease(ticket)))
    }

    fn take(&mut self, ticket: Ticket) -> Option<Arc<Lease>> {
        let lease = self.held.remove(&ticket).or_else(|| self.waiting.remove(&ticket))?;
        lease.agent.inspect(|agent| _ = self.waiting_by_agent.remove(&(*agent, ticket)));
        Some(lease)
    }

    /// Grants the next lease that can be granted, and returns it.
    pub fn grant_next(&mut self, output: &mut Output) -> Option<Arc<Lease>> {
        let lease = Arc::clone(self.find_grantable().or_else(|| self.find_deadlocked())?);
        self.save(output, Lease { is_held: true, ..Lease::clone(&lease) });
        Some(lease)
    }

    fn list_active(&self, rule: &str) -> Vec<Ticket> {
        let holders = || self.held.values().filter(|lease| lease.limits.iter().any(|(other, _)| other == rule));
        let lenders: HashSet<Ticket> = holders().flat_map(|lease| &lease.enclosing).copied().collect();
        holders().map(|lease| lease.ticket).filter(|ticket| !lenders.contains(ticket)).collect()
    }

    fn is_nested(&self, lease: &Lease) -> bool {
        lease.enclosing.iter().any(|ticket| self.held.contains_key(ticket))
    }

    fn has_room(lease: &Lease, slots: u32, active: &[Ticket]) -> bool {
        active.len() < slots as usize || lease.enclosing.iter().any(|ticket| active.contains(ticket))
    }

    fn find_grantable(&self) -> Option<&Arc<Lease>> {
        let mut active: HashMap<&str, Vec<Ticket>> = HashMap::default();
        // The rules that an earlier lease waits for. Only a holder's descendant may overtake it.
        let mut reserved: HashSet<&str> = HashSet::default();
        self.waiting.values().find(|lease| {
            let may_overtake = self.is_nested(lease);
            let is_grantable = lease.limits.iter().all(|(rule, slots)| {
                (may_overtake || !reserved.contains(rule.as_str()))
                    && Self::has_room(lease, *slots, active.entry(rule).or_insert_with(|| self.list_active(rule)))
            });
            reserved.extend(lease.limits.iter().map(|(rule, _)| rule.as_str()));
            is_grantable
        })
    }

    fn find_deadlocked(&self) -> Option<&Arc<Lease>> {
        self.waiting.values().find(|lease| self.is_nested(lease) && !self.can_progress(lease, &mut HashSet::default()))
    }

    /// Returns whether some holder that `lease` waits for, directly or not, is not itself waiting for a descendant.
    fn can_progress(&self, lease: &Lease, visited: &mut HashSet<Ticket>) -> bool {
        let list_blockers = |(rule, slots): &(String, u32)| {
            Some(self.list_active(rule)).filter(|active| !Self::has_room(lease, *slots, active))
        };
        lease.limits.iter().filter_map(list_blockers).flatten().any(|holder| {
            let encloses = |other: &&Arc<Lease>| other.enclosing.contains(&holder);
            let descendants: Vec<&Arc<Lease>> = self.waiting.values().filter(encloses).collect();
            visited.insert(holder)
                && (descendants.is_empty() || descendants.iter().any(|other| self.can_progress(other, visited)))
        })
    }
}

#[cfg(test)]
mod tests {
    use askup_protocol::ClientId;

    use super::*;

    /// Requests a lease, and returns the numbers of all that are granted as a result.
    fn request(leases: &mut Leases, number: u64, rules: &[&str], enclosing: &[u64]) -> Vec<u64> {
        let lease = Lease {
            ticket: Ticket::local(number),
            client: ClientId(1),
            seq: number,
            agent: None,
            process: None,
            limits: rules.iter().map(|rule| ((*rule).to_owned(), 1)).collect(),
            enclosing: enclosing.iter().copied().map(Ticket::local).collect(),
            until_exit: false,
            is_held: false,
        };
        leases.save(&mut Output::default(), lease);
        grant_all(leases)
    }

    fn release(leases: &mut Leases, number: u64) -> Vec<u64> {
        leases.remove(&mut Output::default(), Ticket::local(number));
        grant_all(leases)
    }

    fn grant_all(leases: &mut Leases) -> Vec<u64> {
        std::iter::from_fn(|| leases.grant_next(&mut Output::default())).map(|lease| lease.ticket.number).collect()
    }

    #[test]
    fn lease_for_two_rules_is_not_overtaken() {
        let leases = &mut Leases::default();
        assert_eq!(request(leases, 1, &["a"], &[]), [1]);
        assert!(request(leases, 2, &["a", "b"], &[]).is_empty());
        assert!(request(leases, 3, &["b"], &[]).is_empty());
        assert_eq!(release(leases, 1), [2]);
        assert_eq!(release(leases, 2), [3]);
    }

    #[test]
    fn holder_lends_slot_to_one_descendant_at_a_time() {
        let leases = &mut Leases::default();
        assert_eq!(request(leases, 1, &["a"], &[]), [1]);
        assert!(request(leases, 2, &["a"], &[]).is_empty());
        assert_eq!(request(leases, 3, &["a"], &[1]), [3]);
        assert!(request(leases, 4, &["a"], &[1]).is_empty());
        assert_eq!(release(leases, 3), [4]);
        assert!(release(leases, 1).is_empty());
        assert_eq!(release(leases, 4), [2]);
    }

    #[test]
    fn cycle_between_two_holders_is_broken() {
        let leases = &mut Leases::default();
        assert_eq!(request(leases, 1, &["a"], &[]), [1]);
        assert_eq!(request(leases, 2, &["b"], &[]), [2]);
        assert!(request(leases, 3, &["b"], &[1]).is_empty());
        assert_eq!(request(leases, 4, &["a"], &[2]), [3]);
    }
}
