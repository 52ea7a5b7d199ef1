//! What rules call a server.

use std::fmt;
use std::str::FromStr;

/// Programs and subcommands that start a server without saying which. A version may follow the name.
const LAUNCHERS: &[&str] = &[
    "bash", "bun", "bunx", "cargo", "conda", "dash", "deno", "dlx", "docker", "dotnet", "env", "exec", "go", "java",
    "node", "nodejs", "npm", "npx", "perl", "php", "pipx", "pnpm", "pnpx", "podman", "poetry", "pypy", "python",
    "ruby", "run", "sh", "sudo", "tool", "ts-node", "tsx", "uv", "uvx", "yarn", "zsh",
];
/// Names of files and directories that many servers share.
const COMMON: &[&str] = &["__main__", "app", "bin", "build", "cli", "dist", "index", "lib", "main", "server", "src"];

/// The `SERVER` in `mcp__SERVER__TOOL`. It never comes from the server itself, which could claim another's rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerName(String);

#[derive(Debug, thiserror::Error)]
#[error("a server's name has only letters, digits, `-` and single `_` between them")]
pub struct BadName;

impl ServerName {
    /// The name of the package, script or program that a command starts. If the command does not make that plain, the
    /// name is a digest of it, so that it shares no other server's rules.
    pub fn of_command(command: &[impl AsRef<str>]) -> Self {
        Self::shown_by(command).unwrap_or_else(|| {
            let words = Vec::from_iter(command.iter().map(AsRef::as_ref));
            Self(format!("server-{}", &blake3::hash(words.join("\0").as_bytes()).to_hex()[..12]))
        })
    }

    fn shown_by(command: &[impl AsRef<str>]) -> Option<Self> {
        let is_switch = |word: &str| ["-i", "-m", "-u", "-y", "-jar", "--rm", "--yes"].contains(&word);
        let is_launcher = |word: &str| {
            let name = word.rsplit('/').next().unwrap_or(word);
            LAUNCHERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        };
        let word = command.iter().map(AsRef::as_ref).find(|word| !is_switch(word) && !is_launcher(word))?;
        // After an unknown option, the next word could be that option's value.
        if word.starts_with('-') {
            return None;
        }
        let stems = || word.rsplit('/').filter_map(|part| part.split(['.', '@', ':']).find(|stem| !stem.is_empty()));
        stems().find(|stem| !COMMON.contains(stem)).or_else(|| stems().next())?.parse().ok()
    }
}

impl FromStr for ServerName {
    type Err = BadName;

    fn from_str(name: &str) -> Result<Self, BadName> {
        let is_word =
            |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        name.split('_').all(is_word).then(|| Self(name.into())).ok_or(BadName)
    }
}

impl fmt::Display for ServerName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_comes_from_what_the_command_starts() {
        for (command, name) in [
            ("npx -y @modelcontextprotocol/server-filesystem@2.1 /srv", Some("server-filesystem")),
            ("/usr/bin/python3 -m mcp_server_git", Some("mcp_server_git")),
            ("node /opt/notes/dist/index.js", Some("notes")),
            ("python3 server.py", Some("server")),
            ("/srv/.venv/bin/python3.14 notes.py", Some("notes")),
            ("dotnet notes.dll", Some("notes")),
            ("docker run -i --rm ghcr.io/acme/db:1.2", Some("db")),
            ("./github-mcp-server stdio", Some("github-mcp-server")),
            ("docker run -e TOKEN acme/db", None),
            ("env A=1 db", None),
            ("sh -c db", None),
        ] {
            let found = ServerName::shown_by(&Vec::from_iter(command.split(' ')));
            assert_eq!(found.map(|name| name.0).as_deref(), name, "{command}");
        }
    }

    #[test]
    fn commands_that_show_no_name_get_names_of_their_own() {
        let [one, other] = ["db", "mail"].map(|script| ServerName::of_command(&["sh", "-c", script]));
        assert_ne!(one, other);
        assert_eq!(one.0.parse::<ServerName>().unwrap(), ServerName::of_command(&["sh", "-c", "db"]));
    }

    #[test]
    fn a_name_cannot_reach_into_another_servers_tools() {
        for name in ["", "db__x", "db_", "_db", "db*", "a b"] {
            assert!(name.parse::<ServerName>().is_err(), "{name}");
        }
    }
}
