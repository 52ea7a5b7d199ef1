//! Evaluates the merge of an agent's branch by the paths that it changes.

use askup_shell::Access;
use askup_terms::{MergeCall, Mode, Role, Ruling};

use super::matching::{Hit, strictest};
use super::{Evaluation, Finding, gravest, in_plan_mode};
use crate::fs::Place;
use crate::rule::{Content, rule_text};
use crate::{Cause, path, sensitive, wildcard};

impl<'a> Evaluation<'a> {
    pub(super) fn evaluate_merge(self, merge: &MergeCall) -> Option<Finding> {
        let guards = merge.files.iter().map(|file| self.check_merged_file_guards(file));
        let plan_mode = (self.mode == Mode::Plan).then(|| in_plan_mode(&format!("changes {}", merge.into)));
        let limits = gravest(guards.chain([plan_mode]));
        if self.role == Role::Limit {
            return limits;
        }
        let safety_check = merge.files.iter().find(|file| self.is_protected_in_checkout(file)).map(|file| {
            let reason = format!("changes {file}, which could run code later or change permissions");
            Finding::ask(Cause::Safety { model_may_settle: false }, reason)
        });
        Some(gravest([limits, safety_check]).unwrap_or_else(|| self.clear_merge(merge)))
    }

    /// Returns one rule for each top-level directory or file that no rule covers yet.
    pub(super) fn suggest_merge_rules(self, merge: &MergeCall) -> Vec<String> {
        let policy = self.rules.policy;
        let anchor = if policy.dir == policy.project { "" } else { "/" };
        let uncovered = merge.files.iter().filter(|file| self.find_merge_allow(file).is_none());
        let patterns: std::collections::BTreeSet<String> = uncovered
            .map(|file| match file.split_once('/') {
                Some((directory, _)) => format!("{anchor}{}/**", wildcard::escape(directory)),
                None => format!("/{}", wildcard::escape(file)),
            })
            .collect();
        patterns.iter().map(|pattern| rule_text("Merge", pattern)).collect()
    }

    fn clear_merge(self, merge: &MergeCall) -> Finding {
        if self.mode == Mode::BypassPermissions {
            return self.allow_by_bypass_mode();
        }
        let whole_tool = self.rules.call_allow(self.request);
        let uncovered = merge.files.iter().find(|file| self.find_merge_allow(file).is_none());
        let by_paths = merge.files.first().filter(|_| uncovered.is_none()).and_then(|file| self.find_merge_allow(file));
        match (whole_tool.or(by_paths), uncovered) {
            (Some(hit), _) => Finding::by_rule(hit, "matches"),
            (None, file) => {
                let subject = file.map_or_else(|| merge.into.clone(), |file| format!("{file} in {}", merge.into));
                Finding::ask(Cause::NoRule, format!("changes {subject}, and no rule allows that"))
            }
        }
    }

    /// Returns the absolute paths of `file` in each checkout at which a rule could be anchored.
    fn get_checkout_paths(self, file: &str) -> impl Iterator<Item = String> {
        self.request.checkouts.iter().map(move |checkout| path::join(checkout, file))
    }

    fn check_merged_file_guards(self, file: &str) -> Option<Finding> {
        let paths: Vec<String> = self.get_checkout_paths(file).collect();
        let matches = |hit: &Hit<'_>| paths.iter().any(|path| self.rules.guards_form(hit, &path::fold(path)));
        let lead = || format!("changes {file}, which matches");
        if let Some(hit) = strictest(self.rules.get_guards_for("merge").filter(matches)) {
            return Some(Finding::by_rule(hit, &lead()));
        }
        // A build tool may legitimately change a file that the agent must not edit, so a person decides.
        let edit_guard = paths.into_iter().find_map(|path| self.rules.file_guard(&Place::plain(path), Access::Write));
        edit_guard.filter(|hit| hit.entry.ruling == Ruling::Deny).map(|hit| Finding::by_doubt(hit, &lead()))
    }

    fn find_merge_allow(self, file: &str) -> Option<Hit<'a>> {
        let mut rules = self.rules.get_allows_for("merge");
        rules.find(|hit| {
            matches!(hit.entry.rule.content, Content::Paths(_))
                && self.get_checkout_paths(file).any(|path| self.rules.allows_form(hit, &path))
        })
    }

    fn is_protected_in_checkout(self, file: &str) -> bool {
        let own_files = &self.rules.policy.own_files;
        sensitive::protection(&path::join("/", file)).is_some()
            || self.get_checkout_paths(file).any(|path| {
                // Replacing a parent directory with a link redirects the protected file too.
                own_files.iter().any(|own| own.holds(&path) || own.forms().any(|form| path::is_within(form, &path)))
            })
    }
}
