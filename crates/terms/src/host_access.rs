//! The parts of a sandboxed agent's call that cross the sandbox's boundary.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// What an allow for a sandboxed agent's shell call permits outside the sandbox. It is empty for every other call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostAccess {
    /// The simple commands that run on the host.
    pub commands: Vec<HostCommand>,
    /// The network hosts that the line names and no rule covers. An allow for the call covers them.
    pub hosts: Vec<NetworkHost>,
    /// The call asks for the whole line to run on the host. `commands` then lists all of its simple commands.
    pub whole_line: bool,
}

impl HostAccess {
    pub fn is_empty(&self) -> bool {
        self.commands.is_empty() && self.hosts.is_empty() && !self.whole_line
    }
}

/// One simple command that runs on the host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostCommand {
    /// The command as written, for display.
    pub text: String,
    /// Its byte range in the call's command line.
    pub span: Range<usize>,
    /// The program and its arguments as they were evaluated, without wrappers such as `timeout`.
    pub arguments: Vec<Argument>,
    /// The directories in which it was evaluated. Empty if the directory is computed at run time.
    pub directories: Vec<PathBuf>,
}

/// One word of a [`HostCommand`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Argument {
    Literal(String),
    /// Exactly one argument, computed at run time, that starts with this prefix.
    Computed(String),
    /// Any number of arguments, from a glob or an unquoted expansion.
    ComputedList,
}

impl HostCommand {
    /// Returns whether running `argv` in `directory` is an instance of the command that was evaluated.
    pub fn matches(&self, argv: &[impl AsRef<str>], directory: &Path) -> bool {
        // `reachable[n]` is true if the arguments so far can produce the first `n` elements of `argv`.
        let mut reachable: Vec<bool> = (0..=argv.len()).map(|count| count == 0).collect();
        for argument in &self.arguments {
            let previous = std::mem::replace(&mut reachable, vec![false; argv.len() + 1]);
            for count in 0..=argv.len() {
                let last = count.checked_sub(1).map(|index| (index, argv[index].as_ref()));
                reachable[count] = match argument {
                    Argument::Literal(text) => last.is_some_and(|(index, word)| previous[index] && word == text),
                    Argument::Computed(prefix) => {
                        last.is_some_and(|(index, word)| previous[index] && word.starts_with(prefix))
                    }
                    Argument::ComputedList => previous[count] || last.is_some_and(|(index, _)| reachable[index]),
                };
            }
        }
        reachable[argv.len()] && (self.directories.is_empty() || self.directories.iter().any(|path| path == directory))
    }
}

/// A network destination. `host` is in lower case, and an IPv6 address is in brackets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NetworkHost {
    pub host: String,
    pub port: u16,
}

/// Formats as the content of a `Network` rule, in which the ports 80 and 443 are implicit.
impl fmt::Display for NetworkHost {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            80 | 443 => formatter.write_str(&self.host),
            port => write!(formatter, "{}:{port}", self.host),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_only_evaluated_arguments_and_directory() {
        let literal = |text: &str| Argument::Literal(text.into());
        let arguments = vec![literal("gh"), Argument::Computed("--body=".into()), Argument::ComputedList, literal("z")];
        let command = HostCommand { text: String::new(), span: 0..0, arguments, directories: vec!["/p".into()] };
        for (line, directory, expected) in [
            ("gh --body=a z", "/p", true),
            ("gh --body=a z b z", "/p", true),
            ("gh --body=a z", "/p/nested", false),
            ("gh --web z", "/p", false),
            ("gh --body=a z b", "/p", false),
        ] {
            let argv: Vec<&str> = line.split(' ').collect();
            assert_eq!(command.matches(&argv, Path::new(directory)), expected, "{line} in {directory}");
        }
    }
}
