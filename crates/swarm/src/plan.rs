//! A run as plain data, however it was written down.

use askup_protocol::{AgentSpec, RunSpec};
use askup_runner::Options;
use askup_terms::Mode;
use serde::{Deserialize, Serialize};

/// All that is needed to run a swarm on this host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub run: RunSpec,
    pub tasks: Vec<Task>,
}

/// One agent: what the leader is told of it, and how it is to be run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub spec: AgentSpec,
    /// The names of the plan's agents that must have succeeded before it starts.
    pub after: Vec<String>,
    /// It succeeded in an earlier run, so it counts as done without running.
    pub done_before: bool,
    /// Across hosts, only a host with this label takes it.
    pub label: Option<String>,
    /// Across hosts, it may start again on another if its own is lost.
    pub repeatable: bool,
    /// The `permissionMode` of its prompt file; see [`crate::restrict_mode`].
    pub mode_limit: Option<Mode>,
    pub options: Options,
}

impl Task {
    pub fn new(spec: AgentSpec) -> Self {
        Self {
            spec,
            after: Vec::new(),
            done_before: false,
            label: None,
            repeatable: false,
            mode_limit: None,
            options: Options::default(),
        }
    }
}

/// Finds a node that depends on itself, where `edges(node)` lists what a node depends on.
pub(crate) fn find_cycle<'a>(nodes: usize, edges: impl Fn(usize) -> &'a [usize]) -> Option<usize> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        Not,
        Open,
        Closed,
    }
    let mut visits = vec![Visit::Not; nodes];
    let mut path = Vec::new();
    for start in 0..nodes {
        if visits[start] == Visit::Not {
            path.push((start, edges(start).iter()));
        }
        while let Some((node, rest)) = path.last_mut() {
            visits[*node] = Visit::Open;
            match rest.next().map(|next| (*next, visits[*next])) {
                Some((next, Visit::Open)) => return Some(next),
                Some((next, Visit::Not)) => path.push((next, edges(next).iter())),
                Some((_, Visit::Closed)) => {}
                None => {
                    visits[*node] = Visit::Closed;
                    path.pop();
                }
            }
        }
    }
    None
}
