//! The configuration that git sees inside a sandbox.

use std::fmt::Write;
use std::path::PathBuf;

use crate::config::{Config, ConfigEntry};

/// Sections that hold credentials, or that include files which are already flattened.
const OMITTED_SECTIONS: [&str; 8] = ["credential", "http", "imap", "include", "includeif", "sendemail", "url", "gpg"];

/// Keys that describe the host's git directory or name a signing key.
const OMITTED_KEYS: [&str; 8] = [
    "core.worktree",
    "core.askpass",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "init.defaultrefformat",
    "lfs.storage",
    "user.signingkey",
];

/// Parts of the names under which other programs keep secrets in git's configuration.
const SECRET_NAME_PARTS: [&str; 5] = ["token", "password", "secret", "apikey", "api-key"];

/// Signing is the merge queue's job, and maintenance would repack objects that are read-only.
const OVERRIDES: [(&str, &str); 9] = [
    ("core.bare", "false"),
    ("core.fsmonitor", "false"),
    ("core.logallrefupdates", "true"),
    ("core.splitindex", "false"),
    ("commit.gpgsign", "false"),
    ("tag.gpgsign", "false"),
    ("tag.forcesignannotated", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
];

/// Formats `config` as one file, without credentials.
pub(super) fn format_private_config(config: &Config) -> String {
    let overrides = OVERRIDES.map(|(key, value)| ConfigEntry { key: key.into(), value: value.into() });
    let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let mut text = String::new();
    for entry in config.entries.iter().filter(|entry| is_visible(entry)).chain(&overrides) {
        let (section, subsection, name) = entry.split_key();
        let subsection = subsection.map(|name| format!(" \"{}\"", escape(&remove_user_info(name))));
        let value = escape(&remove_user_info(&entry.value));
        _ = writeln!(text, "[{section}{}]\n\t{name} = \"{value}\"", subsection.unwrap_or_default());
    }
    text
}

fn is_visible(entry: &ConfigEntry) -> bool {
    let (section, _, name) = entry.split_key();
    !OMITTED_SECTIONS.contains(&section)
        && !OMITTED_KEYS.contains(&entry.key.as_str())
        && !OVERRIDES.iter().any(|(key, _)| *key == entry.key)
        && !SECRET_NAME_PARTS.iter().any(|part| name.contains(part))
}

/// Removes `user:password@` from an HTTP URL.
fn remove_user_info(text: &str) -> String {
    let Some((scheme @ ("http" | "https"), rest)) = text.split_once("://") else { return text.into() };
    let authority = rest.split('/').next().unwrap_or(rest);
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |index| index + 1)..])
}

/// Returns the existing absolute paths that `config` refers to and that local git commands read.
pub(super) fn list_referenced_paths(config: &Config) -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let config_home = std::env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    let keys = [
        ("core.excludesfile", Some("git/ignore")),
        ("core.attributesfile", Some("git/attributes")),
        ("core.hookspath", None),
        ("commit.template", None),
        ("blame.ignorerevsfile", None),
    ];
    let expand = |value: &str| value.strip_prefix("~/").map_or_else(|| value.into(), |rest| home.join(rest));
    let paths = keys.into_iter().filter_map(|(key, default)| {
        config.get_value(key).map(expand).or_else(|| default.map(|name| config_home.join(name)))
    });
    paths.filter(|path| path.is_absolute() && (path.is_file() || path.is_dir()) && !home.starts_with(path)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_omitted() {
        let entries = [
            ("remote.origin.url", "https://user:hunter2@example.com/a@b.git"),
            ("http.https://example.com/.extraheader", "Authorization: hunter2"),
            ("github.token", "hunter2"),
            ("user.name", "A \"B\""),
        ];
        let entries = entries.map(|(key, value)| ConfigEntry { key: key.into(), value: value.into() }).into();
        let text = format_private_config(&Config { entries });
        assert!(!text.contains("hunter2"), "{text}");
        assert!(text.contains(r#"url = "https://example.com/a@b.git""#) && text.contains(r#""A \"B\"""#), "{text}");
    }
}
