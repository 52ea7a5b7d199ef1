use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Mode;

/// What a rule, or the policy as a whole, says of a call. Ordered by strictness, so the greatest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ruling {
    Allow,
    Ask,
    Deny,
}

impl Ruling {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

impl fmt::Display for Ruling {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// Where a rule comes from. Rules of all sources are pooled; none overrides another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    PolicySettings,
    UserSettings,
    ProjectSettings,
    LocalSettings,
    FlagSettings,
    CliArg,
    Command,
    Session,
}

impl Source {
    pub const fn name(self) -> &'static str {
        match self {
            Self::PolicySettings => "policySettings",
            Self::UserSettings => "userSettings",
            Self::ProjectSettings => "projectSettings",
            Self::LocalSettings => "localSettings",
            Self::FlagSettings => "flagSettings",
            Self::CliArg => "cliArg",
            Self::Command => "command",
            Self::Session => "session",
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// Rules as they were written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RuleSet {
    pub allow: Vec<String>,
    pub ask: Vec<String>,
    pub deny: Vec<String>,
}

impl RuleSet {
    /// Splits a list such as `Read, Bash(git log:*) Edit` at the commas and spaces that are outside parentheses.
    pub fn split(list: &str) -> Vec<String> {
        let (mut depth, mut escaped, mut rules) = (0usize, false, Vec::<String>::new());
        let pieces = list.split(|character: char| {
            match character {
                '(' if !escaped => depth += 1,
                ')' if !escaped => depth = depth.saturating_sub(1),
                _ => {}
            }
            escaped = character == '\\' && !escaped;
            depth == 0 && (character == ',' || character.is_whitespace())
        });
        for piece in pieces.filter(|piece| !piece.is_empty()) {
            match rules.last_mut() {
                // `Bash (ls)` is one rule; as two, it would begin with a rule for all of `Bash`.
                Some(tool) if piece.starts_with('(') => tool.push_str(piece),
                _ => rules.push(piece.into()),
            }
        }
        rules
    }

    pub fn is_empty(&self) -> bool {
        self.allow.is_empty() && self.ask.is_empty() && self.deny.is_empty()
    }

    pub fn list_mut(&mut self, ruling: Ruling) -> &mut Vec<String> {
        match ruling {
            Ruling::Allow => &mut self.allow,
            Ruling::Ask => &mut self.ask,
            Ruling::Deny => &mut self.deny,
        }
    }
}

/// Rules that come from no settings file: flags, a swarm file, a prompt's front matter, or answers given in this run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layer {
    pub source: Source,
    /// What a verdict names as the rule's home: a file's path, or a flag.
    pub origin: String,
    pub rules: RuleSet,
    /// More working directories, as absolute paths.
    pub directories: Vec<PathBuf>,
    /// If set, every tool that is not listed is denied.
    pub tools: Option<Vec<String>>,
    /// Absolute paths to which a write is a safety check, such as the run's swarm file.
    pub protected: Vec<PathBuf>,
    /// For each rule, the number of matching calls that may run at once.
    pub concurrency: BTreeMap<String, u32>,
}

impl Layer {
    pub fn new(source: Source, origin: impl Into<String>, rules: RuleSet) -> Self {
        let (directories, tools, protected, concurrency) = Default::default();
        Self { source, origin: origin.into(), rules, directories, tools, protected, concurrency }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
            && self.directories.is_empty()
            && self.tools.is_none()
            && self.protected.is_empty()
            && self.concurrency.is_empty()
    }
}

/// Where an answer's rules are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Destination {
    /// `.askup/settings.local.json`, which is kept out of git.
    #[default]
    LocalSettings,
    /// `.askup/settings.json`.
    ProjectSettings,
    /// The user's own settings, for all projects.
    UserSettings,
    /// The mailbox, until the run ends.
    Session,
}

/// A change of policy that comes with an answer or from a hook.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Update {
    AddRules {
        ruling: Ruling,
        rules: Vec<String>,
        to: Destination,
    },
    RemoveRules {
        ruling: Ruling,
        rules: Vec<String>,
        from: Destination,
    },
    AddDirectories {
        directories: Vec<PathBuf>,
        to: Destination,
    },
    /// Sets the mode of the agent that asked.
    SetMode(Mode),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_splits_only_between_rules() {
        let rules = RuleSet::split(r"Read, Bash(echo a, b \) c) Edit,,Bash (ls)");
        assert_eq!(rules, ["Read", r"Bash(echo a, b \) c)", "Edit", "Bash(ls)"]);
    }
}
