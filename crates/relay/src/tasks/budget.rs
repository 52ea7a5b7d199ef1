//! Divides a run's budget among the hosts, each of whose leaders enforces only its own share.

use std::collections::HashMap;

use askup_protocol::{Budget, BudgetStatus};

/// The shares in use, plus what has been spent, never exceed the run's budget. A host that exhausts its share posts a
/// `Budget` request.
pub(super) struct BudgetPool {
    unassigned: Budget,
    /// For each family that a host holds, its share, and its spending as last reported.
    shares: HashMap<usize, (Budget, Option<BudgetStatus>)>,
}

impl BudgetPool {
    pub fn new(budget: Budget) -> Self {
        Self { unassigned: budget, shares: HashMap::new() }
    }

    /// Returns the share of `family`. A new one is an equal part for each of `claimant_count` families.
    pub fn assign_share(&mut self, family: usize, claimant_count: usize) -> Budget {
        let take_part = |amount: &mut Option<u64>| {
            let amount = amount.as_mut()?;
            let part = *amount / claimant_count.max(1) as u64;
            *amount -= part;
            // A limit of 0 could not be raised by granting it again.
            Some(part.max(1))
        };
        let Budget { max_tokens, max_cost_micros } = &mut self.unassigned;
        let create_share =
            || (Budget { max_tokens: take_part(max_tokens), max_cost_micros: take_part(max_cost_micros) }, None);
        self.shares.entry(family).or_insert_with(create_share).0
    }

    pub fn record_spending(&mut self, family: usize, status: Option<BudgetStatus>) {
        if let Some((_, spending)) = self.shares.get_mut(&family) {
            *spending = status.or(*spending);
        }
    }

    /// Takes back what `family` did not spend. A host that never reported may have spent all of its share.
    pub fn release_share(&mut self, family: usize) {
        let Some((share, Some(spending))) = self.shares.remove(&family) else { return };
        let add_rest = |amount: Option<u64>, share: Option<u64>, spent| Some(amount? + share?.saturating_sub(spent));
        self.unassigned = Budget {
            max_tokens: add_rest(self.unassigned.max_tokens, share.max_tokens, spending.spent_tokens),
            max_cost_micros: add_rest(
                self.unassigned.max_cost_micros,
                share.max_cost_micros,
                spending.spent_cost_micros,
            ),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unspent_share_goes_to_later_families() {
        let mut pool = BudgetPool::new(Budget { max_tokens: Some(900), max_cost_micros: None });
        assert_eq!(pool.assign_share(0, 3), Budget { max_tokens: Some(300), max_cost_micros: None });
        assert_eq!(pool.assign_share(0, 2).max_tokens, Some(300));
        assert_eq!(pool.assign_share(1, 2).max_tokens, Some(300));
        pool.record_spending(0, Some(BudgetStatus { spent_tokens: 100, ..BudgetStatus::default() }));
        pool.release_share(0);
        pool.release_share(1);
        assert_eq!(pool.assign_share(2, 1).max_tokens, Some(500));
    }
}
