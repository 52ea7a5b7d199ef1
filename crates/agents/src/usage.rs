//! Arithmetic on token counts, which come from the vendor and so must not overflow.

use askup_client::Usage;

pub fn add_usage(left: Usage, right: Usage) -> Usage {
    combine_usage(left, right, u64::saturating_add)
}

pub fn subtract_usage(left: Usage, right: Usage) -> Usage {
    combine_usage(left, right, u64::saturating_sub)
}

fn combine_usage(left: Usage, right: Usage, operation: fn(u64, u64) -> u64) -> Usage {
    let has_cost = left.cost_micros.is_some() || right.cost_micros.is_some();
    Usage {
        input_tokens: operation(left.input_tokens, right.input_tokens),
        output_tokens: operation(left.output_tokens, right.output_tokens),
        cached_tokens: operation(left.cached_tokens, right.cached_tokens),
        cost_micros: has_cost.then(|| operation(left.cost_micros.unwrap_or(0), right.cost_micros.unwrap_or(0))),
    }
}
