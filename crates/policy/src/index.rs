//! The rules of one file or layer, arranged so that judging a call looks at few of them.

use std::sync::OnceLock;

use askup_shell::SignaturePattern;
use askup_terms::{RuleSet, Ruling, ToolKind};
use foldhash::HashMap;

use crate::rule::{self, CommandPattern, Content, Rule, RuleError};
use crate::{Breadth, path};

pub(crate) struct Entry {
    pub ruling: Ruling,
    /// As it was written.
    pub text: String,
    pub rule: Rule,
    breadth: OnceLock<Option<Breadth>>,
}

impl Entry {
    /// Whether auto mode sets this allow rule aside.
    pub fn bypasses_model(&self) -> bool {
        self.ruling == Ruling::Allow && *self.breadth.get_or_init(|| self.rule.breadth()) == Some(Breadth::RunsAnything)
    }

    pub fn command(&self) -> Option<&CommandPattern> {
        if let Content::Command(pattern) = &self.rule.content { Some(pattern) } else { None }
    }
}

/// A rule that was skipped, or read with a guess.
pub(crate) struct Remark {
    pub error: RuleError,
    pub skipped: bool,
}

impl Remark {
    /// Going on without a deny or ask rule would open what its author closed.
    pub fn is_fatal(&self) -> bool {
        self.skipped && self.error.ruling != Ruling::Allow
    }
}

impl std::fmt::Display for Remark {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let outcome = if self.skipped && !self.is_fatal() { "skipped: " } else { "" };
        write!(formatter, "{outcome}{}", self.error)
    }
}

/// It knows neither its source nor its anchors, so equal rules are compiled once, wherever they come from.
#[derive(Default)]
pub(crate) struct Index {
    pub entries: Vec<Entry>,
    pub remarks: Vec<Remark>,
    pub allows: Side,
    /// Deny and ask rules.
    pub guards: Side,
    /// `Unsandboxed` allow rules.
    pub host_allows: Side,
    /// `Unsandboxed` deny and ask rules.
    pub host_guards: Side,
}

/// Positions in [`Index::entries`].
#[derive(Default)]
pub(crate) struct Side {
    /// Rules for a whole tool, its subject or a description, and all `Network` and `Merge` rules, by
    /// [key](rule::get_tool_key).
    pub tools: HashMap<String, Vec<usize>>,
    /// The same, where the name has a wildcard.
    pub tool_patterns: Vec<usize>,
    /// By their literal start.
    pub commands: Prefixes,
    /// The canonical forms of guards, by their program.
    signatures: HashMap<String, Vec<(usize, SignaturePattern)>>,
    /// Guards that span commands.
    pub lines: Vec<usize>,
    /// Allow rules by the one command line that they spell out.
    pub exact_lines: HashMap<String, usize>,
    /// By [`PathPattern::key`](crate::rule::PathPattern::key), or by the empty text if they have none.
    paths: HashMap<String, Vec<usize>>,
    /// The first rule about reading, and the first about writing.
    pub any_read: Option<usize>,
    pub any_write: Option<usize>,
    /// By what follows their last `*`.
    domains: HashMap<String, Vec<usize>>,
}

impl Index {
    pub fn compile(rules: &RuleSet) -> Self {
        let mut index = Self::default();
        for (ruling, texts) in [(Ruling::Deny, &rules.deny), (Ruling::Ask, &rules.ask), (Ruling::Allow, &rules.allow)] {
            for text in texts {
                index.add(text, ruling);
            }
        }
        for side in [&mut index.allows, &mut index.guards, &mut index.host_allows, &mut index.host_guards] {
            side.commands.finish();
        }
        index
    }

    fn add(&mut self, text: &str, ruling: Ruling) {
        let (rule, note) = match Rule::parse_noting(text, ruling) {
            Ok(parsed) => parsed,
            Err(error) => return self.remarks.push(Remark { error, skipped: true }),
        };
        if let Some(fault) = note {
            self.remarks.push(Remark { error: RuleError { ruling, rule: text.to_owned(), fault }, skipped: false });
        }
        let side = match (ruling, rule.unsandboxed) {
            (Ruling::Allow, false) => &mut self.allows,
            (Ruling::Allow, true) => &mut self.host_allows,
            (_, false) => &mut self.guards,
            (_, true) => &mut self.host_guards,
        };
        side.add(self.entries.len(), text, &rule, ruling != Ruling::Allow);
        self.entries.push(Entry { ruling, text: text.trim().to_owned(), rule, breadth: OnceLock::new() });
    }
}

impl Side {
    fn add(&mut self, id: usize, text: &str, rule: &Rule, guard: bool) {
        if ToolKind::from_name(&rule.tool).is_reserved() {
            return self.tools.entry(rule::get_tool_key(&rule.tool)).or_default().push(id);
        }
        if matches!(rule.content, Content::Paths(_))
            || matches!((&rule.content, &*rule.tool), (Content::Any, "Read" | "Edit"))
        {
            let writes = ToolKind::from_name(&rule.tool) == ToolKind::Write;
            if writes { &mut self.any_write } else { &mut self.any_read }.get_or_insert(id);
        }
        match &rule.content {
            Content::Command(pattern) => self.add_command(id, text, pattern, guard),
            Content::Paths(patterns) => {
                for pattern in patterns {
                    self.paths.entry(pattern.key().unwrap_or("").to_owned()).or_default().push(id);
                }
            }
            Content::Domain(host) => {
                let end = host.rsplit('*').next().unwrap_or(host);
                let key = if host.contains('*') && !end.starts_with('.') { "" } else { end };
                self.domains.entry(key.to_owned()).or_default().push(id);
            }
            _ if rule.tool.contains('*') => self.tool_patterns.push(id),
            _ => self.tools.entry(rule::get_tool_key(&rule.tool)).or_default().push(id),
        }
    }

    fn add_command(&mut self, id: usize, text: &str, pattern: &CommandPattern, guard: bool) {
        let is_line = matches!(pattern, CommandPattern::Line(_));
        if !is_line {
            self.commands.push(pattern.literal(), id);
        }
        if guard {
            self.lines.extend(is_line.then_some(id));
            if let Some(signature) = pattern.to_signature() {
                self.signatures.entry(signature.program().to_owned()).or_default().push((id, signature));
            }
        } else if !matches!(pattern, CommandPattern::Prefix(_))
            && let Some(line) = rule::written_content(text).filter(|line| !line.ends_with('*'))
        {
            self.exact_lines.insert(line, id);
        }
    }

    /// The canonical forms of the guards that could be about `program`.
    pub fn get_signatures(&self, program: &str) -> impl Iterator<Item = &(usize, SignaturePattern)> + use<'_> {
        [self.signatures.get(program), self.signatures.get("")].into_iter().flatten().flatten()
    }

    pub fn has_paths(&self) -> bool {
        !self.paths.is_empty()
    }

    /// The rules that could cover a path.
    pub fn for_path<'a>(&'a self, form: &'a str) -> impl Iterator<Item = usize> {
        let keys =
            path::names(form).flat_map(|name| [Some(name), name.rfind('.').filter(|at| *at > 0).map(|at| &name[at..])]);
        keys.flatten().chain([""]).filter_map(|key| self.paths.get(key)).flatten().copied()
    }

    /// The rules that could cover a host, or all of them if the host is not known.
    pub fn for_host<'a>(&'a self, host: Option<&'a str>) -> Vec<usize> {
        let Some(host) = host else { return self.domains.values().flatten().copied().min().into_iter().collect() };
        let keys = host.match_indices('.').map(|(at, _)| &host[at..]).chain([host, ""]);
        keys.filter_map(|key| self.domains.get(key)).flatten().copied().collect()
    }
}

/// Sorted keys, each linked to the longest key that it starts with. One binary search finds all prefixes of a text.
#[derive(Default)]
pub(crate) struct Prefixes(Vec<Prefix>);

struct Prefix {
    key: Box<str>,
    id: usize,
    shorter: Option<usize>,
}

impl Prefixes {
    fn push(&mut self, key: &str, id: usize) {
        self.0.push(Prefix { key: key.into(), id, shorter: None });
    }

    fn finish(&mut self) {
        self.0.sort_by(|one, other| one.key.cmp(&other.key));
        let mut chain: Vec<usize> = Vec::new();
        for at in 0..self.0.len() {
            while chain.pop_if(|last| !self.0[at].key.starts_with(&*self.0[*last].key)).is_some() {}
            self.0[at].shorter = chain.last().copied();
            chain.push(at);
        }
    }

    /// The ids whose key `text` starts with, the longest first.
    pub fn of(&self, text: &str) -> impl Iterator<Item = usize> {
        let last = self.0.partition_point(|prefix| *prefix.key <= *text).checked_sub(1);
        std::iter::successors(last, |at| self.0[*at].shorter)
            .map(|at| &self.0[at])
            .filter(move |prefix| text.starts_with(&*prefix.key))
            .map(|prefix| prefix.id)
    }

    pub fn first(&self) -> Option<usize> {
        self.0.first().map(|prefix| prefix.id)
    }

    /// The ids whose key starts with `text`.
    pub fn extending(&self, text: &str) -> impl Iterator<Item = usize> {
        let following = self.0.iter().skip(self.0.partition_point(|prefix| *prefix.key < *text));
        following.take_while(move |prefix| prefix.key.starts_with(text)).map(|prefix| prefix.id)
    }
}
