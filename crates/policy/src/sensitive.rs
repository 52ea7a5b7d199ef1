//! Which files usually hold secrets, and which a write must never reach unasked. Both go by name, in any letter case.

use crate::{FileSystem, path};

const SECRET_NAMES: &[&str] = &[
    ".env",
    ".dev.vars",
    ".netrc",
    "_netrc",
    ".pypirc",
    ".pgpass",
    ".my.cnf",
    ".git-credentials",
    ".htpasswd",
    ".vault-token",
    ".terraformrc",
    "token.json",
    ".s3cfg",
    ".boto",
    ".dockercfg",
    ".credentials.json",
    ".claude.json",
    "kubeconfig",
    ".bash_history",
    ".zsh_history",
    ".psql_history",
    ".mysql_history",
    "credentials.yml.enc",
];
/// Often plain configuration, so a search that merely passes one looks at what it holds.
const SOMETIMES_SECRET_NAMES: &[&str] = &[".npmrc", ".envrc"];
const SECRET_EXTENSIONS: &[&str] =
    &["env", "pem", "key", "p8", "p12", "pfx", "jks", "keystore", "ppk", "kdbx", "tfstate", "tfvars"];
const SECRET_STEMS: &[&str] = &["credentials", "secret", "secrets"];
/// Cloud consoles add an account's name to these.
const KEY_FILE_STARTS: &[&str] = &["client_secret", "service-account", "service_account", "serviceAccountKey"];
const DATA_EXTENSIONS: &[&str] = &["json", "yml", "yaml", "toml", "ini"];
const KEY_STEMS: &[&str] = &["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "ssh_host_"];
const SAMPLE_MARKS: &[&str] = &["example", "sample", "template", "tmpl", "dist", "defaults", "schema", "pub", "cacert"];
pub(crate) const SECRET_DIRS: &[&str] = &[".ssh", ".aws", ".gnupg", ".kube", ".azure", ".password-store", ".secrets"];
/// A directory and one of its entries.
const SECRET_PAIRS: &[(&str, &str)] = &[
    (".docker", "config.json"),
    (".config", "gcloud"),
    ("gh", "hosts.yml"),
    (".cargo", "credentials"),
    (".gem", "credentials"),
    (".codex", "auth.json"),
    (".gemini", "oauth_creds.json"),
    ("opencode", "auth.json"),
    ("etc", "shadow"),
];

const PROTECTED_DIRS: &[&str] = &[
    ".git",
    ".hg",
    ".askup",
    ".claude",
    ".codex",
    ".gemini",
    ".opencode",
    ".agents",
    ".cursor",
    ".vscode",
    ".idea",
    ".husky",
    ".githooks",
    ".devcontainer",
    ".ssh",
];
const PROTECTED_NAMES: &[&str] = &[
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".bash_logout",
    ".bash_aliases",
    ".profile",
    ".zshrc",
    ".zprofile",
    ".zshenv",
    ".zlogin",
    ".zlogout",
    ".kshrc",
    ".cshrc",
    ".tcshrc",
    ".envrc",
    ".gitconfig",
    ".gitmodules",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    ".ripgreprc",
    ".worktreeinclude",
    ".mcp.json",
    "opencode.json",
    "opencode.jsonc",
    ".claude.json",
];
const PROTECTED_PAIRS: &[(&str, &str)] = &[
    (".config", "fish"),
    (".config", "git"),
    (".config", "opencode"),
    (".config", "systemd"),
    (".config", "autostart"),
    (".config", "environment.d"),
    (".local", "bin"),
    (".cargo", "config"),
    (".cargo", "config.toml"),
    ("etc", "profile"),
    ("etc", "profile.d"),
    ("etc", "bash.bashrc"),
    ("etc", "gitconfig"),
    ("etc", "sudoers"),
    ("etc", "sudoers.d"),
    ("etc", "cron.d"),
];

fn listed(list: &[&str], name: &str) -> bool {
    list.iter().any(|listed| listed.eq_ignore_ascii_case(name))
}

fn has_pair(pairs: &[(&str, &str)], form: &str) -> bool {
    let names = path::names(form);
    names.clone().zip(names.skip(1)).any(|(dir, name)| {
        pairs.iter().any(|pair| pair.0.eq_ignore_ascii_case(dir) && pair.1.eq_ignore_ascii_case(name))
    })
}

/// Whether a normal path is one that usually holds secrets.
pub fn is_secret(form: &str) -> bool {
    let name = path::file_name(form);
    is_secret_name(name)
        || (form.contains("/.") && path::names(form).any(|dir| listed(SECRET_DIRS, dir)))
        || has_pair(SECRET_PAIRS, form)
        || (form.starts_with("/proc/") && name == "environ")
}

/// As [`is_secret`], for a file that nobody named.
pub(crate) fn is_secret_in_passing(form: &str, fs: &dyn FileSystem) -> bool {
    if listed(SOMETIMES_SECRET_NAMES, path::file_name(form)) {
        fs.read(form).is_none_or(|text| text.contains("_auth") || askup_text::holds_secret(&text))
    } else {
        (is_secret(form) && !is_certificate(form, fs)) || is_git_secret(form, fs)
    }
}

/// Whether this is a repository's settings file, and holds a token.
pub(crate) fn is_git_secret(form: &str, fs: &dyn FileSystem) -> bool {
    form.ends_with("/.git/config") && holds_git_token(form, fs)
}

pub(crate) fn holds_git_token(file: &str, fs: &dyn FileSystem) -> bool {
    let has_login = |line: &str| {
        // Some hosts take a token of no recognizable format as the user name.
        const MIN_TOKEN_LENGTH: usize = 20;
        let mut logins = line.split("://").skip(1).filter_map(|rest| Some(rest.split('/').next()?.rsplit_once('@')?.0));
        logins.any(|login| login.contains(':') || login.len() >= MIN_TOKEN_LENGTH || askup_text::holds_secret(login))
    };
    let has_secret = |line: &str| {
        let key = line.split_once('=').map_or("", |(key, _)| key.trim());
        listed(&["extraheader", "token", "password", "oauth-token", "smtppass"], key)
    };
    match fs.read(file) {
        Some(text) => text.lines().any(|line| has_login(line) || has_secret(line)),
        None => fs.kind(file).is_some(),
    }
}

fn is_certificate(form: &str, fs: &dyn FileSystem) -> bool {
    form.ends_with(".pem")
        && fs.read(form).is_some_and(|text| text.contains("BEGIN CERTIFICATE") && !text.contains("PRIVATE KEY"))
}

pub(crate) fn is_secret_name(name: &str) -> bool {
    // An editor's backup holds what the file held.
    let name = [".bak", ".backup", ".orig", ".old", "~"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    let starts = |start: &str| name.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start));
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    let fits = listed(SECRET_NAMES, name)
        || listed(SOMETIMES_SECRET_NAMES, name)
        || listed(SECRET_EXTENSIONS, extension)
        || (listed(DATA_EXTENSIONS, extension) && listed(SECRET_STEMS, stem))
        || (extension.eq_ignore_ascii_case("json")
            && (stem.ends_with(".tfvars") || KEY_FILE_STARTS.iter().any(|start| starts(start))))
        || [".env.", ".env-", ".env_"].iter().chain(KEY_STEMS).any(|start| starts(start));
    fits && !name.split(['.', '-', '_']).any(|word| listed(SAMPLE_MARKS, word))
}

/// Why a write to a path is a safety check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protection {
    /// It is a tool's own data, from which nothing runs.
    Internal,
    /// It could run code later or change permissions.
    RunsLater,
}

pub(crate) fn protection(form: &str) -> Option<Protection> {
    let name = path::file_name(form);
    // With a file of this name, git takes any directory for a repository, and obeys the `config` beside it.
    if listed(PROTECTED_NAMES, name) || name == "HEAD" || has_pair(PROTECTED_PAIRS, form) {
        return Some(Protection::RunsLater);
    }
    let mut names = path::names(form);
    let mut found = None;
    while let Some(dir) = names.next() {
        if dir.starts_with('.') && listed(PROTECTED_DIRS, dir) {
            let mut inside = names.clone();
            found = found.max(match (dir, inside.next()) {
                // Agents work in these, as in any checkout.
                (".claude" | ".askup" | ".codex" | ".cursor", Some("worktrees")) if inside.next().is_some() => None,
                (".git", Some("objects" | "refs" | "logs" | "index" | "index.lock" | "COMMIT_EDITMSG"))
                | (".vscode", Some("extensions.json")) => Some(Protection::Internal),
                _ => Some(Protection::RunsLater),
            });
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_their_samples() {
        for form in
            ["/p/.env", "/p/.ENV.local", "/p/prod.env", "/p/.env.bak", "/h/.ssh/config", "/p/secrets.yml", "/p/id_rsa"]
        {
            assert!(is_secret(form), "{form}");
        }
        for form in
            ["/p/.env.example", "/p/env.ts", "/p/id_rsa.pub", "/p/secrets.go", "/p/credentials/a.go", "/p/cacert.pem"]
        {
            assert!(!is_secret(form), "{form}");
        }
    }

    #[test]
    fn protection_goes_by_what_could_run() {
        for (form, expected) in [
            ("/p/.git/hooks/pre-commit", Some(Protection::RunsLater)),
            ("/p/.GIT/config", Some(Protection::RunsLater)),
            ("/p/.git/index.lock", Some(Protection::Internal)),
            ("/p/.claude/worktrees/a/src/x", None),
            ("/p/.claude/worktrees/a/.git", Some(Protection::RunsLater)),
            ("/p/.claude/worktrees", Some(Protection::RunsLater)),
            ("/p/.gitignore", None),
        ] {
            assert_eq!(protection(form), expected, "{form}");
        }
    }
}
