//! Rules that limit how many matching calls run at once.

use std::sync::Arc;

use askup_terms::{Layer, RuleSet};

use crate::index::Index;
use crate::rule::Content;
use crate::{Error, Problem, Severity};

pub(crate) struct ConcurrencyLimit {
    /// Holds the rule as an ask rule, so that it matches every spelling of a call.
    pub index: Arc<Index>,
    pub slot_count: u32,
}

impl ConcurrencyLimit {
    pub fn compile(rule: &str, slot_count: u32) -> Result<Self, String> {
        let index = Index::compile(&RuleSet { ask: vec![rule.to_owned()], ..RuleSet::default() });
        let fault = match (index.entries.first(), index.remarks.first()) {
            (None, Some(remark)) => &remark.error.fault,
            (Some(entry), _) if entry.rule.unsandboxed || matches!(entry.rule.content, Content::Prompt(_)) => {
                "must name a tool or a command, such as Bash(cargo build:*)"
            }
            _ if slot_count == 0 => "has 0 slots; write at least 1, or make it a deny rule",
            _ => return Ok(Self { index: Arc::new(index), slot_count }),
        };
        Err(format!("the concurrency rule `{}` {fault}", askup_text::excerpt(rule, 120)))
    }

    pub fn compile_layer(layer: &Layer) -> Result<Vec<Self>, Error> {
        let limits = layer.concurrency.iter().map(|(rule, slot_count)| Self::compile(rule, *slot_count));
        limits.collect::<Result<_, _>>().map_err(|message| {
            Error::Settings(Problem { severity: Severity::Broken, origin: layer.origin.clone(), line: None, message })
        })
    }
}
