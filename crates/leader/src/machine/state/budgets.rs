//! The spending of each agent and run that has a budget.

use askup_protocol::record::{BudgetScope, Key, Record};
use askup_protocol::{Budget, BudgetStatus, BudgetUnit};
use foldhash::HashMap;

use crate::machine::effects::Output;

struct Account {
    /// The declared budget, which an allow grants again.
    increment: Budget,
    status: BudgetStatus,
    /// A request for more is being evaluated or is open.
    has_request: bool,
}

/// The unit in which a budget is exhausted, with amounts in tokens or in millionths of a dollar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exhaustion {
    pub scope: BudgetScope,
    pub unit: BudgetUnit,
    pub spent: u64,
    pub limit: u64,
}

#[derive(Default)]
pub struct Budgets {
    accounts: HashMap<BudgetScope, Account>,
}

impl Budgets {
    pub fn is_empty(&self) -> bool {
        self.accounts.is_empty()
    }

    pub fn declare(&mut self, scope: BudgetScope, budget: Budget) {
        if !budget.is_unlimited() {
            let status = BudgetStatus { limit: budget, ..BudgetStatus::default() };
            self.accounts.insert(scope, Account { increment: budget, status, has_request: false });
        }
    }

    pub fn restore(&mut self, scope: BudgetScope, status: BudgetStatus) {
        self.accounts.entry(scope).and_modify(|account| account.status = status);
    }

    /// Copies the spending of `earlier` to `scope`, and also what was granted if both declare the same budget.
    pub fn inherit(&mut self, output: &mut Output, scope: BudgetScope, earlier: BudgetScope) {
        let earlier = self.accounts.get(&earlier).map(|account| (account.increment, account.status));
        if let Some(((increment, status), account)) = earlier.zip(self.accounts.get_mut(&scope)) {
            let limit = if increment == account.increment { status.limit } else { account.increment };
            account.status = BudgetStatus { limit, ..status };
            output.record(Record::Budget { scope, status: account.status });
        }
    }

    pub fn remove(&mut self, output: &mut Output, scope: BudgetScope) {
        if self.accounts.remove(&scope).is_some() {
            output.drop_record(Key::Budget(scope));
        }
    }

    pub fn get_status(&self, scope: BudgetScope) -> Option<BudgetStatus> {
        self.accounts.get(&scope).map(|account| account.status)
    }

    /// Returns whether `scope` has a budget.
    pub fn charge(&mut self, output: &mut Output, scope: BudgetScope, tokens: u64, cost_micros: u64) -> bool {
        let Some(Account { status, .. }) = self.accounts.get_mut(&scope) else { return false };
        status.spent_tokens = status.spent_tokens.saturating_add(tokens);
        status.spent_cost_micros = status.spent_cost_micros.saturating_add(cost_micros);
        output.record(Record::Budget { scope, status: *status });
        true
    }

    pub fn find_exhaustion(&self, scope: BudgetScope) -> Option<Exhaustion> {
        let BudgetStatus { limit, spent_tokens, spent_cost_micros } = self.get_status(scope)?;
        let check = |unit, spent: u64, limit: Option<u64>| {
            limit.filter(|limit| spent >= *limit).map(|limit| Exhaustion { scope, unit, spent, limit })
        };
        check(BudgetUnit::Tokens, spent_tokens, limit.max_tokens)
            .or_else(|| check(BudgetUnit::Usd, spent_cost_micros, limit.max_cost_micros))
    }

    /// Returns the earlier value.
    pub fn set_has_request(&mut self, scope: BudgetScope, has_request: bool) -> bool {
        self.accounts.get_mut(&scope).is_some_and(|account| std::mem::replace(&mut account.has_request, has_request))
    }

    /// Grants the declared amount again. If spending has passed even that, the amount counts from what is spent.
    pub fn extend(&mut self, output: &mut Output, scope: BudgetScope, unit: BudgetUnit) {
        let Some(Account { increment, status, .. }) = self.accounts.get_mut(&scope) else { return };
        let (limit, increment, spent) = match unit {
            BudgetUnit::Tokens => (&mut status.limit.max_tokens, increment.max_tokens, status.spent_tokens),
            BudgetUnit::Usd => (&mut status.limit.max_cost_micros, increment.max_cost_micros, status.spent_cost_micros),
        };
        if let (Some(limit), Some(increment)) = (limit, increment) {
            let extended = limit.saturating_add(increment);
            *limit = if extended > spent { extended } else { spent.saturating_add(increment) };
        }
        output.record(Record::Budget { scope, status: *status });
    }
}
