//! Derives a command's [execution requirements](crate::execution) from its table entry and arguments.

use super::Reading;
use super::table::Traits;
use crate::arg::Arg;
use crate::{Endpoint, FETCH_HOOKS, ProjectCode, TrackedRead};

/// Every client-side hook in githooks(5) that a command other than `send-email` and `p4` fires.
const ALL_HOOKS: &[&str] = &[
    "applypatch-msg",
    "pre-applypatch",
    "post-applypatch",
    "pre-commit",
    "pre-merge-commit",
    "prepare-commit-msg",
    "commit-msg",
    "post-commit",
    "pre-rebase",
    "post-checkout",
    "post-merge",
    "pre-push",
    "reference-transaction",
    "pre-auto-gc",
    "post-rewrite",
    "post-index-change",
];
const PUSH_HOOKS: &[&str] = &["pre-push", "reference-transaction"];
const CHECKOUT_HOOKS: &[&str] = &["post-checkout", "reference-transaction", "post-index-change"];

impl<'a> Reading<'a> {
    pub fn needs_host(&self) -> bool {
        self.traits.has(Traits::HOST)
    }

    /// Classifies the program itself. The command that it wraps has a reading of its own.
    pub fn get_project_code(&self, program: &str, args: &[Arg<'_>]) -> ProjectCode {
        let runs_locally = self.traits.has(Traits::CODE.with(Traits::INTERPRETER).with(Traits::ANYTHING))
            && (!self.traits.has(Traits::REMOTE) || self.given.has(Traits::CODE));
        // A client's unlisted subcommand is a request to its service, unless its entry has `project-code`.
        let is_unknown = self.traits.has(Traits::UNLISTED) && !self.needs_host();
        if runs_locally || is_unknown || self.named > 0 || self.traits.has(Traits::PROJECT_CODE) {
            return ProjectCode::Always;
        }
        let get_subcommand = |level: usize| self.subcommands.get(level).map_or("", |index| &args[*index].text);
        let hooks = match (program, get_subcommand(0), get_subcommand(1)) {
            ("git", "push", _) => PUSH_HOOKS,
            ("git", "fetch", _) | ("git", "remote", "update" | "prune") => FETCH_HOOKS,
            ("git", "ls-remote", _) | ("git", "remote", "show") => &[],
            ("git", "checkout" | "switch" | "restore" | "clone" | "worktree", _) => CHECKOUT_HOOKS,
            ("git", "add" | "rm" | "mv", _) => &["post-index-change"],
            // Even `git status` refreshes the index.
            ("git", ..) if self.effects().is_empty() => &["post-index-change"],
            ("gh", "pr" | "repo", "create") => PUSH_HOOKS,
            ("git", ..) | ("gh", _, "checkout" | "clone" | "fork" | "merge" | "close" | "sync" | "develop") => {
                ALL_HOOKS
            }
            ("gh", ..) => &[],
            _ => return ProjectCode::None,
        };
        ProjectCode::Git { hooks }
    }

    pub(super) fn add_endpoint(&mut self, url: &Arg<'_>) {
        // The shell leaves the `?` of a URL alone, since no file matches it.
        let is_complete = url.as_literal().is_some();
        let endpoint = Endpoint::parse(url.known(), is_complete);
        if let Some(endpoint) = endpoint.filter(|endpoint| self.endpoints.last() != Some(endpoint)) {
            self.endpoints.push(endpoint);
        }
    }

    /// Classifies a git remote or an rsync path. An ssh address needs the user's keys.
    pub(super) fn add_remote(&mut self, remote: &Arg<'_>) {
        let text = remote.known();
        match text.split_once("://") {
            Some((scheme, _)) if !scheme.contains("ssh") => self.add_endpoint(remote),
            _ if text.split('/').next().is_some_and(|first| first.contains(':')) => self.add(Traits::HOST),
            _ => {}
        }
    }

    /// `separator` is the number of `operands` that precede `--`.
    pub(super) fn add_tracked_read(&mut self, operands: &[&Arg<'a>], separator: Option<usize>) {
        let is_summary = self.traits.has(Traits::NAMES_ONLY.with(Traits::LISTS)) && !self.given.has(Traits::PRINTS);
        if !self.entry.traits.has(Traits::PATCHES) || is_summary {
            return;
        }
        let get_revision_path = |operand: &&Arg<'_>| {
            let (revision, path) = operand.as_literal()?.split_once(':')?;
            let is_index_stage = revision.is_empty() && path.contains(':');
            let is_plain = !revision.contains('{') && !path.starts_with(['/', '!', '^', '(']) && !path.contains('*');
            (is_plain && !is_index_stage).then(|| path.to_owned())
        };
        let (before, after) = operands.split_at(separator.unwrap_or(operands.len()).min(operands.len()));
        let get_texts = |operands: &[&Arg<'_>]| -> Vec<String> {
            let texts = operands.iter().map(|operand| operand.as_literal().map(str::to_owned));
            texts.collect::<Option<_>>().unwrap_or_default()
        };
        // `--full-diff` prints whole commits, whatever the pathspecs are.
        let is_filtered = !self.given.has(Traits::UNFILTERED);
        let revision_paths: Vec<String> = before.iter().filter_map(get_revision_path).collect();
        self.tracked_read = Some(TrackedRead {
            prints_only_operands: separator.is_none() && !before.is_empty() && revision_paths.len() == before.len(),
            revision_paths,
            pathspecs: if is_filtered { get_texts(after) } else { Vec::new() },
            ambiguous_operands: if is_filtered && after.is_empty() { get_texts(before) } else { Vec::new() },
            includes_history: self.entry.traits.has(Traits::HISTORY) || !before.is_empty(),
        });
    }
}
