use std::collections::HashMap;

use parking_lot::Mutex;
use regex::Regex;

/// Settings are edited while the leader runs, so old patterns are forgotten at this count.
const MAX_PATTERNS: usize = 1024;

/// Selects hooks by tool name, compiling each regular expression once.
#[derive(Default)]
pub(crate) struct Matchers(Mutex<HashMap<String, Option<Regex>>>);

impl Matchers {
    /// As in Claude Code, a list of plain names matches exactly, and anything else is an unanchored regular expression.
    /// `None` if it is not a valid one.
    pub(crate) fn selects(&self, matcher: &str, tool: &str) -> Option<bool> {
        let matcher = matcher.trim();
        let mut names = askup_terms::list_tool_names(tool);
        if matches!(matcher, "" | "*") {
            return Some(true);
        }
        if matcher.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-|, ".contains(&byte)) {
            return Some(names.any(|name| matcher.split(['|', ',']).any(|listed| listed.trim() == name)));
        }
        let mut patterns = self.0.lock();
        if !patterns.contains_key(matcher) {
            if patterns.len() >= MAX_PATTERNS {
                patterns.clear();
            }
            patterns.insert(matcher.to_owned(), Regex::new(matcher).ok());
        }
        let pattern = patterns.get(matcher)?.as_ref()?;
        Some(names.any(|name| pattern.is_match(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_exact_and_patterns_are_not() {
        let matchers = Matchers::default();
        for (matcher, tool, want) in [
            ("", "Bash", Some(true)),
            ("*", "Bash", Some(true)),
            ("Edit|Write", "Write", Some(true)),
            ("Edit, Write", "Write", Some(true)),
            ("Edit", "NotebookEdit", Some(false)),
            ("bash", "Bash", Some(false)),
            ("Task", "Agent", Some(true)),
            ("^KillShell$", "TaskStop", Some(true)),
            ("mcp__db__.*", "mcp__db__get", Some(true)),
            ("^Edit$", "NotebookEdit", Some(false)),
            ("Bash(", "Bash", None),
        ] {
            assert_eq!(matchers.selects(matcher, tool), want, "{matcher}");
        }
    }
}
