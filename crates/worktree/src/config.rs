//! A repository's effective git configuration.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::git::{Git, split_fields};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ConfigEntry {
    /// `section.name` or `section.subsection.name`. Only the subsection keeps its letter case.
    pub key: String,
    pub value: String,
}

impl ConfigEntry {
    /// Returns the section, the subsection and the name.
    pub fn split_key(&self) -> (&str, Option<&str>, &str) {
        let (section, rest) = self.key.split_once('.').unwrap_or((&self.key, ""));
        rest.rsplit_once('.').map_or((section, None, rest), |(subsection, name)| (section, Some(subsection), name))
    }
}

/// The entries of all configuration files, in order of increasing precedence.
#[derive(Clone, Debug, Default)]
pub(crate) struct Config {
    pub entries: Vec<ConfigEntry>,
}

impl Config {
    pub async fn read(git: &Git) -> Result<Self> {
        let output = git.command(["config", "--list", "-z", "--show-scope"]).run().await?;
        let mut fields = split_fields(&output);
        let mut entries = Vec::new();
        while let (Some(scope), Some(entry)) = (fields.next(), fields.next()) {
            let entry = String::from_utf8_lossy(entry);
            let (key, value) = entry.split_once('\n').unwrap_or((&entry, "true"));
            let is_own_override = scope == b"command" && Git::OVERRIDDEN_KEYS.contains(&key);
            if !is_own_override {
                entries.push(ConfigEntry { key: key.into(), value: value.into() });
            }
        }
        Ok(Self { entries })
    }

    pub fn get_value(&self, key: &str) -> Option<&str> {
        self.entries.iter().rfind(|entry| entry.key == key).map(|entry| entry.value.as_str())
    }

    pub fn is_true(&self, key: &str) -> bool {
        let false_values = ["", "false", "no", "off", "0"];
        self.get_value(key).is_some_and(|value| !false_values.contains(&value.to_ascii_lowercase().as_str()))
    }

    pub fn list_subsections(&self, section: &str) -> BTreeSet<&str> {
        let keys = self.entries.iter().map(ConfigEntry::split_key);
        keys.filter(|key| key.0 == section).filter_map(|key| key.1).collect()
    }

    pub fn has_filters(&self) -> bool {
        !self.list_subsections("filter").is_empty()
    }
}
