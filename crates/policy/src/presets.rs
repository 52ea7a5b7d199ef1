//! Starting rules for `askup init`.
//!
//! No preset publishes, pushes, installs globally, discards uncommitted work or allows a bare interpreter. They hold only
//! allow rules, since an ask rule would stop unknown commands even in the sandbox: the program table keeps a rule for
//! `git switch` from covering `--force`. Rules name the normal form of a command, so `pytest` also covers `uv run pytest`.
//! Task runners get one rule for each target, since `make test:*` would also allow `make test deploy`.

mod catalog;
mod registries;
mod starter;

use std::path::Path;

use askup_terms::RuleSet;

pub use self::catalog::PRESETS;
pub use self::registries::find_registry_rules;
pub use self::starter::generate_swarm_file;
use crate::wildcard;

const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// A named set of rules.
#[derive(Debug)]
pub struct Preset {
    pub name: &'static str,
    pub summary: &'static str,
    /// Patterns for the files that show a project to need it. With none, every project does.
    signs: &'static [&'static str],
    /// Commands, with brace lists. `<name>` stands for the placeholder `{name}`.
    allow: &'static [&'static str],
}

impl Preset {
    pub fn named(name: &str) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name.trim()))
    }

    /// The presets that the files at the top of a project, and one directory down, call for.
    pub fn detect(root: &Path) -> Vec<&'static Self> {
        let list = |dir: &Path| std::fs::read_dir(dir).into_iter().flatten().flatten();
        let is_source = |entry: &std::fs::DirEntry| {
            let name = entry.file_name();
            !name.as_encoded_bytes().starts_with(b".") && name != "node_modules" && name != "vendor"
        };
        let below = list(root).filter(is_source).flat_map(|entry| list(&entry.path()));
        let mut names: Vec<_> =
            list(root).chain(below).filter_map(|entry| entry.file_name().into_string().ok()).collect();
        if askup_os::bounded_read::read_to_string(&root.join(".git/config"), MAX_CONFIG_BYTES)
            .is_ok_and(|config| config.contains("github.com"))
        {
            names.push(".github".into());
        }
        let shows = |sign: &&str| names.iter().any(|name| wildcard::matches_name(sign, name));
        PRESETS.iter().filter(|preset| preset.signs.is_empty() || preset.signs.iter().any(shows)).collect()
    }

    /// The rules of these presets, each once.
    pub fn rules<'a>(presets: impl IntoIterator<Item = &'a Self>) -> RuleSet {
        let mut rules = RuleSet::default();
        for preset in presets {
            let files = (preset.name == "edits").then(|| "Edit(./**)".to_owned());
            add(&mut rules.allow, files.into_iter().chain(commands(preset.allow)));
        }
        rules
    }
}

fn commands(patterns: &[&str]) -> impl Iterator<Item = String> {
    let expanded = patterns.iter().flat_map(|pattern| wildcard::expand_braces(pattern).into_iter().flatten());
    expanded.map(|command| format!("Bash({})", command.replace('<', "{").replace('>', "}")))
}

fn add(list: &mut Vec<String>, rules: impl Iterator<Item = String>) {
    for rule in rules {
        if !list.contains(&rule) {
            list.push(rule);
        }
    }
}

#[cfg(test)]
mod tests {
    use askup_terms::Ruling;

    use super::*;
    use crate::{Breadth, validate_rule};

    #[test]
    fn every_pattern_expands_to_narrow_rules() {
        for pattern in PRESETS.iter().flat_map(|preset| preset.allow) {
            assert!(wildcard::expand_braces(pattern).is_some(), "{pattern}");
        }
        for rule in Preset::rules(PRESETS).allow {
            assert_ne!(validate_rule(&rule, Ruling::Allow).unwrap().breadth(), Some(Breadth::RunsAnything), "{rule}");
        }
    }
}
