//! What a swarm needs of the policy before the leader is involved.

use std::collections::BTreeSet;
use std::path::Path;

use askup_policy::{Places, Rule, Store};
use askup_protocol::{AgentSpec, RunSpec};
use askup_terms::{Context, Ruling, Scope};

/// Fails with the reason if a rule cannot be understood.
pub(crate) fn check(ruling: Ruling, rule: &str) -> Result<(), String> {
    Rule::parse(rule, ruling).map(drop).map_err(|error| error.to_string())
}

/// The variables that hold the keys of these agents' classifiers and of the relay, which no agent may inherit.
pub(crate) fn secret_variables<'a>(run: &RunSpec, agents: impl IntoIterator<Item = &'a AgentSpec>) -> Vec<String> {
    let store = Store::new(Places::from_env());
    let dirs: BTreeSet<&Path> = agents.into_iter().map(|agent| agent.dir.as_path()).collect();
    // Settings that cannot be loaded are the leader's to refuse.
    let classifier_key = |dir: &Path| {
        let scope = Scope { dir: dir.into(), settings: run.settings.clone(), layers: Vec::new() };
        store.judge(&Context::single(scope, None)).ok()?.classifier()?.key_env.clone()
    };
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let relay = names.filter(|name| name.starts_with("ASKUP_NATS") || name.starts_with("NATS_"));
    let secret: BTreeSet<String> = dirs.into_iter().filter_map(classifier_key).chain(relay).collect();
    secret.into_iter().collect()
}
