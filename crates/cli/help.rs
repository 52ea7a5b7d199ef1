//! The top-level help, which lists the commands by job.

use std::fmt::Write as _;

use clap::builder::StyledStr;
use clap::{Command, CommandFactory};

use crate::Cli;

const GROUPS: [(&str, &[&str]); 10] = [
    ("Start here", &["init", "run", "inbox", "diff", "merge"]),
    ("Steer agents", &["agents", "attach", "logs", "send", "recv", "spawn", "wait", "stop", "resume", "mode"]),
    ("Answer requests", &["pending", "approve", "deny", "pass", "denials", "web", "telegram", "notify"]),
    ("Worktrees and the sandbox", &["worktrees", "discard", "sandbox"]),
    ("Rules and settings", &["check", "rules", "suggest", "replay", "trust", "schema", "eval"]),
    ("Sessions that you start yourself", &["install", "uninstall", "hook", "mcp"]),
    ("Ask from a script", &["ask", "exec", "worker"]),
    ("History", &["log", "why", "stats", "prune", "repair"]),
    ("Many hosts", &["join", "key"]),
    ("The leader and the installation", &["doctor", "serve", "status", "shutdown", "completions", "man", "systemd"]),
];

/// Whether the arguments after the program's name ask for the top-level help.
pub fn is_requested(arguments: &[std::ffi::OsString]) -> bool {
    arguments.is_empty() || matches!(arguments, [only] if ["-h", "--help", "help"].iter().any(|word| only == word))
}

/// Builds every subcommand, which parsing does only for the one that is named.
pub fn build_grouped_command() -> Command {
    let mut command = Cli::command();
    command.build();
    let (header, literal) = (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let mut listing = StyledStr::new();
    for (title, names) in GROUPS {
        _ = writeln!(listing, "{header}{title}:{header:#}");
        for subcommand in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let about = subcommand.get_about().map(ToString::to_string).unwrap_or_default();
            _ = writeln!(listing, "  {literal}{:12}{literal:#} {about}", subcommand.get_name());
        }
        _ = writeln!(listing);
    }
    let footer = "`askup help COMMAND` has a command's options and examples.";
    command
        .help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}{{options}}\n\n{footer}", listing.ansi()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_visible_command_is_in_one_group_and_has_description() {
        let command = build_grouped_command();
        for subcommand in
            command.get_subcommands().filter(|command| !command.is_hide_set() && command.get_name() != "help")
        {
            let group_count = GROUPS.iter().filter(|(_, names)| names.contains(&subcommand.get_name())).count();
            assert!(group_count == 1 && subcommand.get_about().is_some(), "{}", subcommand.get_name());
        }
    }
}
