//! The narrowest reusable rules that would allow a call.

use askup_shell::{Access, Effects, Suggestion};
use askup_terms::{Ruling, ToolCall};

use super::clearance::{Pass, is_delegated, is_plain};
use super::files::{FileUse, Reach};
use super::matching::{is_write, subject};
use super::request::Step;
use super::{Blanket, Evaluation, Finding, Outcome, Placement};
use crate::rule::rule_text;
use crate::{Kind, Repository, path, wildcard, zones};
use askup_terms::ToolKind;

/// Nobody reads a longer offer before accepting it.
const MAX_RULES: usize = 8;
const MAX_LINE_BYTES: usize = 300;

impl<'a> Evaluation<'a> {
    /// Rules for all that is still open at this level, or `None` if some of it has no rule that is safe to save.
    pub fn suggest(self, outcome: &Outcome) -> Option<Vec<String>> {
        let request = self.request;
        if let ToolCall::Merge(merge) = request.tool_call {
            return Some(self.suggest_merge_rules(merge)).filter(|rules| (1..=MAX_RULES).contains(&rules.len()));
        }
        let mut rules = Vec::with_capacity(1);
        let mut open = self.open_steps(outcome).chain(&request.start);
        let by_parts = open.try_for_each(|step| self.for_step(step).suggest_for(step, &mut rules));
        by_parts.map(|()| rules).or_else(|| {
            let line = request.line.trim();
            let is_reusable = line.len() <= MAX_LINE_BYTES && !line.contains(['\n', '\r', '*']) && !line.contains("<<");
            let is_known = request.kind == ToolKind::Shell && request.steps.iter().all(is_plain);
            let runs_project_code =
                request.steps.iter().any(|step| self.for_step(step).get_project_code(step).is_some());
            (is_known && is_reusable && !runs_project_code).then(|| vec![rule_text("Bash", line)])
        })
    }

    /// Whether the rules on trial allow all that `outcome`, which lacked nothing but rules, left open.
    pub fn settles(self, outcome: &Outcome) -> bool {
        let blanket = self.blanket();
        self.open_steps(outcome).all(|step| self.step(step, blanket).is_none_or(|found| found.ruling == Ruling::Allow))
            && self.request.start.iter().all(|start| {
                self.step(start, Blanket { line: None, ..blanket }).is_none_or(|found| found.ruling == Ruling::Allow)
            })
    }

    pub fn open_steps(self, outcome: &Outcome) -> impl Iterator<Item = &'a Step> + Clone {
        let is_open = |finding: &Option<Finding>| finding.as_ref().is_some_and(|found| found.ruling != Ruling::Allow);
        self.request.steps.iter().zip(&outcome.steps).filter(move |(_, found)| is_open(found)).map(|(step, _)| step)
    }

    fn suggest_for(self, step: &'a Step, rules: &mut Vec<String>) -> Option<()> {
        let mut offer = |rule: String| {
            if !rules.contains(&rule) {
                rules.push(rule);
            }
            (rules.len() <= MAX_RULES).then_some(())
        };
        for connection in self.find_uncovered_connections(step) {
            offer(connection.suggest_rule()?)?;
        }
        let is_confined_command = self.placement == Placement::Sandbox && step.command.is_some();
        if is_confined_command || self.request.kind == ToolKind::Network {
            return (!step.touched.files.iter().any(|file| self.opens_secret(file))).then_some(());
        }
        let command_allowed = match self.clear_action(step) {
            Some(pass) => matches!(pass, Pass::Rule(_)) || is_delegated(step),
            None => offer(self.action_rule(step)?).is_some(),
        };
        if step.touched.blind.iter().any(|blind| blind.access != Access::Mention) {
            return None;
        }
        let mut covered: Vec<String> = Vec::new();
        for file in step.touched.files.iter().filter(|file| self.clear_file(step, file, command_allowed).is_none()) {
            // Approving one command that touches a secret should not open the file to every other.
            if (file.secret && step.command.is_some()) || self.could_be_forbidden_output(file) {
                return None;
            }
            for form in file.place.forms() {
                if !covered.iter().any(|dir| path::is_within(form, dir)) || is_write(file.access) {
                    let directory = self.find_directory_to_offer(file, form);
                    let by_directory = directory.as_deref().and_then(|directory| self.file_rule(file, directory, true));
                    covered.push(directory.filter(|_| by_directory.is_some()).unwrap_or_else(|| form.to_owned()));
                    let is_dir = self.request.fs.kind(form) == Some(Kind::Directory);
                    let by_path = || self.file_rule(file, form, is_dir).filter(|_| !(is_dir && is_write(file.access)));
                    offer(by_directory.or_else(by_path)?)?;
                }
            }
        }
        Some(())
    }

    fn action_rule(self, step: &Step) -> Option<String> {
        let request = self.request;
        let Some(part) = &step.command else {
            return match (request.kind, request.tool, subject(request)) {
                (ToolKind::Fetch, ..) => {
                    Some(format!("WebFetch(domain:{})", request.host.as_ref().filter(|host| !host.contains('*'))?))
                }
                (_, "REPL", _) => None,
                (_, "WebSearch", _) | (_, _, None) => {
                    (!request.tool.contains(['*', '(', ':'])).then(|| request.tool.to_owned())
                }
                (_, tool, Some(subject)) => (!subject.contains(['*', '\n'])).then(|| rule_text(tool, subject)),
            };
        };
        let (words, end) = match part.suggestion.as_ref()? {
            Suggestion::Prefix(words) if !part.effects.has(Effects::DESTRUCTIVE) => (words, ":*"),
            Suggestion::Prefix(_) => return None,
            Suggestion::Exact(words) => (words, ""),
        };
        Some(rule_text(
            if self.get_project_code(step).is_some() { "Unsandboxed" } else { "Bash" },
            &[words, end].concat(),
        ))
    }

    /// For a read or a file tool's edit outside the working directories, returns the directory in which the next ones
    /// are likely to be: the root of the project that contains `form`, else the directory that is or contains it.
    fn find_directory_to_offer(self, file: &FileUse, form: &str) -> Option<String> {
        let (policy, fs) = (self.rules.policy, self.request.fs);
        let is_shell_write = is_write(file.access) && self.request.kind != ToolKind::Write;
        if is_shell_write || file.secret || policy.working.iter().any(|working| working.holds(form)) {
            return None;
        }
        let is_listed = file.access == Access::List && file.reach == Reach::Named;
        let is_directory = fs.kind(form).map_or(is_listed, |kind| kind == Kind::Directory);
        let innermost = if is_directory { form } else { path::parent(form) };
        let candidates = path::ancestors(innermost).take_while(|directory| !self.is_too_wide(directory));
        let find_checkout = || candidates.clone().find(|directory| Repository::open(directory, fs).is_some());
        let directory = if is_write(file.access) {
            // Writes in a hidden directory usually change a program's configuration.
            let relative_path = policy.home().and_then(|home| path::below(form, home)).unwrap_or(form);
            let is_configuration =
                path::names(relative_path).any(|name| name.starts_with('.')) && !policy.is_memory_file(form);
            find_checkout().or(Some(innermost)).filter(|_| !is_configuration)?
        } else {
            let find_session = || candidates.clone().find(|directory| zones::is_claude_project_directory(directory));
            find_session().or_else(find_checkout).unwrap_or(innermost)
        };
        // Directories such as `~/.config` hold the tokens of many programs.
        let is_hidden_in_home =
            path::file_name(directory).starts_with('.') && Some(path::parent(directory)) == policy.home();
        (!is_hidden_in_home).then(|| directory.to_owned())
    }

    /// Returns whether `form` is a top-level directory, or contains the home directory or the agent's own.
    fn is_too_wide(self, form: &str) -> bool {
        let policy = self.rules.policy;
        path::parent(form) == "/" || policy.dir.forms().chain(policy.home()).any(|inner| path::is_within(inner, form))
    }

    /// A rule for the file, or for the directory and all in it.
    fn file_rule(self, file: &FileUse, form: &str, is_dir: bool) -> Option<String> {
        let policy = self.rules.policy;
        if self.is_too_wide(form) || form.contains(['\\', '\n']) {
            return None;
        }
        let in_project = policy.dir.forms().find_map(|dir| path::below(form, dir)).map(|rest| ("./", rest));
        let in_home = || Some(("~/", path::below(form, policy.home()?)?));
        let (anchor, rest) = in_project.or_else(in_home).unwrap_or(("/", form));
        let pattern = [anchor, &wildcard::escape(rest), if is_dir { "/**" } else { "" }].concat();
        Some(rule_text(if is_write(file.access) { "Edit" } else { "Read" }, &pattern))
    }
}
