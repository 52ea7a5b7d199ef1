//! Converts the budget keys of a swarm file, a command line or a tool call.

use std::num::NonZeroU64;

use askup_protocol::Budget;

const MICROS_PER_USD: f64 = 1e6;

/// Fails unless `max_cost_usd` is absent, or finite and at least a millionth of a dollar.
pub fn build_budget(max_tokens: Option<NonZeroU64>, max_cost_usd: Option<f64>) -> Result<Budget, String> {
    let convert_cost = |usd: f64| {
        let micros = (usd * MICROS_PER_USD).round();
        let is_valid = micros.is_finite() && micros >= 1.0;
        is_valid.then_some(micros as u64).ok_or_else(|| format!("max_cost_usd must be a positive amount, not {usd}"))
    };
    Ok(Budget { max_tokens: max_tokens.map(u64::from), max_cost_micros: max_cost_usd.map(convert_cost).transpose()? })
}
