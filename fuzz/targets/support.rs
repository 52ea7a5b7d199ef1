//! What the targets share.
#![allow(dead_code, reason = "each target uses a different part")]

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

/// A path in the target's own directory, which `fuzz/run` names.
pub fn scratch(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("ASKUP_FUZZ_DIR").unwrap()).join(name)
}

/// Writes the first inputs, before libFuzzer reads its corpus.
pub fn plant(seeds: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    for (number, seed) in seeds.into_iter().enumerate() {
        fs::write(scratch(&format!("corpus/seed-{number}")), seed).unwrap();
    }
}

/// The policy's test cases.
pub fn cases() -> impl Iterator<Item = Value> {
    [include_str!("../../fixtures/policy/claude-code.jsonl"), include_str!("../../fixtures/policy/reports.jsonl")]
        .into_iter()
        .flat_map(str::lines)
        .map(|line| serde_json::from_str(line).unwrap())
}

/// The rules and commands in the table of edge cases.
pub fn edge_cases() -> impl Iterator<Item = &'static str> {
    include_str!("../../fixtures/policy/edge-cases.md").lines().flat_map(|line| line.split('`').skip(1).step_by(2))
}
