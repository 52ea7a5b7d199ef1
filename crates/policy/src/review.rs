//! Lists the rules in force, and finds those that are broad, shadowed or dead.

use std::fmt;

use askup_terms::{Ruling, Source};

use crate::evaluate::{Hit, Rules, patterns};
use crate::index::Side;
use crate::rule::{Anchor, CommandPattern, Content};
use crate::{Breadth, Citation, Judge, path, sensitive, wildcard};
use askup_terms::ToolKind;

/// Stands for "any text" in an example of what a rule matches. Only a wildcard matches it.
pub(crate) const ANY: &str = "\u{1}";

/// A rule in force, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reviewed {
    pub rule: Citation,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flaw {
    Broad(Breadth),
    /// This stricter or wider rule decides every call that the rule matches.
    Shadowed(Citation),
    /// It can never decide a call, for this reason.
    Dead(&'static str),
}

impl Flaw {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Broad(_) => "broad",
            Self::Shadowed(_) => "shadowed",
            Self::Dead(_) => "dead",
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broad(breadth) => write!(formatter, "it {breadth}"),
            Self::Shadowed(by) => write!(formatter, "all that it matches is decided by {by}"),
            Self::Dead(reason) => formatter.write_str(reason),
        }
    }
}

impl Judge {
    /// The rules of the first level that judges, by source.
    pub fn review(&self) -> Vec<Reviewed> {
        let rules = Rules::new(self.own());
        let hits = rules
            .policy
            .sources
            .iter()
            .flat_map(|bound| bound.index.entries.iter().map(move |entry| Hit { bound, entry }));
        hits.map(|hit| {
            let flaw = dead(rules, hit).map(Flaw::Dead);
            let flaw = flaw
                .or_else(|| shadow(rules, hit).map(|by| Flaw::Shadowed(by.cite())))
                .or_else(|| breadth(rules, hit).map(Flaw::Broad));
            Reviewed { rule: hit.cite(), flaw }
        })
        .collect()
    }
}

/// A subcommand whose options have deny or ask rules of their own has been thought about, as the presets' have.
fn breadth(rules: Rules<'_>, hit: Hit<'_>) -> Option<Breadth> {
    let is_fenced = |pattern: &CommandPattern| {
        let command = pattern.literal().trim_end();
        let Some((program, _)) = command.split_once(' ') else { return false };
        let mut guards = rules.policy.sources.iter().flat_map(|bound| bound.index.guards.get_signatures(program));
        guards.any(|(_, signature)| signature.restricts_options_of(command))
    };
    let breadth = hit.entry.rule.breadth().filter(|_| hit.entry.ruling == Ruling::Allow)?;
    (breadth != Breadth::Destructive || !hit.entry.command().is_some_and(is_fenced)).then_some(breadth)
}

fn dead(rules: Rules<'_>, hit: Hit<'_>) -> Option<&'static str> {
    let rule = &hit.entry.rule;
    let allows = hit.entry.ruling == Ruling::Allow;
    let kind = ToolKind::from_name(&rule.tool);
    let always_asks = kind.is_interactive() || kind == ToolKind::Budget;
    let reason = match &rule.content {
        _ if allows && rules.policy.managed_rules_only && hit.bound.source != Source::PolicySettings => {
            "managed settings let only their own allow rules count"
        }
        Content::Prompt(_) if allows && rules.policy.classifier.is_none() => "no classifier is configured to check it",
        Content::Any if allows && always_asks => "this tool always asks a person",
        Content::Any if askup_terms::find_known_tool(&rule.tool).is_some_and(|known| known != rule.tool) => {
            "the tool's name is in the wrong case"
        }
        Content::Any if askup_shell::prefix_risk(&rule.tool).is_some() && rule.tool.starts_with(char::is_lowercase) => {
            "it names a program, not a tool; write Bash(PROGRAM:*)"
        }
        Content::Command(CommandPattern::Line(_)) if allows && hit.entry.text.ends_with(":*)") => {
            "a wildcard never spans commands; write one rule for each command"
        }
        Content::Command(pattern) => return pattern.find_defect(!allows),
        Content::Paths(_) if allows => return dead_path(rules, hit),
        _ => return None,
    };
    Some(reason)
}

fn dead_path(rules: Rules<'_>, hit: Hit<'_>) -> Option<&'static str> {
    let pattern = patterns(hit.entry).first()?;
    let (start, base) = (pattern.literal_start(), &hit.bound.base.given);
    let top = path::names(&start).next()?;
    let exists_in = |dir: &str| std::path::Path::new(&path::join(dir, top)).exists();
    if pattern.anchor == Anchor::Base && exists_in("/") && !exists_in(base) {
        return Some("one leading slash starts at the project or the settings file; an absolute path needs two");
    }
    let example = path::join(rules.policy.anchors(hit.bound, pattern, false).next()?, &pattern.examples()[0]);
    (ToolKind::from_name(&hit.entry.rule.tool) == ToolKind::Write && sensitive::protection(&example).is_some())
        .then_some("a write there is a safety check, which always asks")
}

/// A rule that is stricter and at least as wide, or as strict and wider. Of two equal rules the second is shadowed.
fn shadow<'a>(rules: Rules<'a>, hit: Hit<'a>) -> Option<Hit<'a>> {
    let examples = examples(rules, hit);
    let sources = &rules.policy.sources;
    let position =
        |hit: Hit<'_>| (sources.iter().position(|bound| std::ptr::eq(bound, hit.bound)), std::ptr::from_ref(hit.entry));
    let others = sources.iter().flat_map(|bound| {
        let ids =
            [&bound.index.guards, &bound.index.allows].into_iter().flat_map(|side| candidates(side, hit, &examples[0]));
        ids.map(move |id| Hit { bound, entry: &bound.index.entries[id] })
    });
    others.filter(|other| other.entry.ruling >= hit.entry.ruling && takes_in(rules, *other, hit, &examples)).find(
        |other| {
            let is_equal = || takes_in(rules, hit, *other, &self::examples(rules, *other));
            other.entry.ruling > hit.entry.ruling || position(*other) < position(hit) || !is_equal()
        },
    )
}

fn candidates(side: &Side, hit: Hit<'_>, example: &str) -> Vec<usize> {
    let tool = hit.entry.rule.tool.as_str();
    let names =
        [Some(tool), ToolKind::from_name(tool).family(), askup_terms::get_mcp_server(tool)].into_iter().flatten();
    let mut ids: Vec<_> = names
        .filter_map(|name| side.tools.get(&crate::rule::get_tool_key(name)))
        .flatten()
        .chain(&side.tool_patterns)
        .copied()
        .collect();
    match hit.entry.rule.content {
        Content::Command(_) => ids.extend(side.commands.of(example)),
        Content::Paths(_) => ids.extend(side.for_path(example).chain(side.for_path(&crate::path::fold(example)))),
        Content::Domain(_) => ids.extend(side.for_host(Some(example))),
        _ => {}
    }
    ids
}

/// Texts that only a rule at least as wide would all match. There is always one.
fn examples(rules: Rules<'_>, hit: Hit<'_>) -> Vec<String> {
    let mut examples = match &hit.entry.rule.content {
        Content::Command(CommandPattern::Exact(words)) => vec![words.clone()],
        Content::Command(CommandPattern::Prefix(words)) => vec![words.clone(), format!("{words} {ANY}")],
        Content::Command(CommandPattern::Wildcard(pieces)) => vec![pieces.join(ANY)],
        Content::Domain(pattern) => vec![pattern.replace('*', ANY)],
        Content::Paths(patterns) => patterns
            .iter()
            .flat_map(|pattern| {
                let anchors = rules.policy.anchors(hit.bound, pattern, hit.entry.ruling != Ruling::Allow);
                anchors
                    .flat_map(|anchor| pattern.examples().map(|example| path::normalize(&path::join(anchor, &example))))
            })
            .collect(),
        _ => Vec::new(),
    };
    if examples.is_empty() {
        examples.push(ANY.to_owned());
    }
    examples
}

/// Whether `wide` matches every call that `narrow` does.
fn takes_in(rules: Rules<'_>, wide: Hit<'_>, narrow: Hit<'_>, examples: &[String]) -> bool {
    let (outer, inner) = (&wide.entry.rule, &narrow.entry.rule);
    let names = [
        Some(inner.tool.as_str()),
        ToolKind::from_name(&inner.tool).family(),
        askup_terms::get_mcp_server(&inner.tool),
    ];
    let stops_writes = wide.entry.ruling == Ruling::Deny && outer.tool == "Read" && names[1] == Some("Edit");
    let has_tool = names.into_iter().flatten().any(|name| wildcard::matches_stars(&outer.tool, name));
    match (&outer.content, &inner.content) {
        _ if inner.unsandboxed != outer.unsandboxed && (outer.unsandboxed || wide.entry.ruling == Ruling::Allow) => {
            false
        }
        (Content::Any, _) => has_tool,
        (Content::Paths(_), Content::Paths(_)) if has_tool || stops_writes => {
            examples.iter().all(|example| match wide.entry.ruling {
                Ruling::Allow => rules.allows_form(&wide, example),
                _ => rules.guards_form(&wide, &crate::path::fold(example)),
            })
        }
        (Content::Command(pattern), Content::Command(_)) if has_tool => {
            // An allow rule that spells out a risky option covers commands that a wider one does not.
            outer == inner
                || (examples.iter().all(|example| pattern.matches(example))
                    && !(wide.entry.ruling == Ruling::Allow && examples[0].contains(" -")))
        }
        (Content::Domain(pattern), Content::Domain(_)) => wildcard::matches_stars(pattern, &examples[0]),
        _ => outer == inner,
    }
}
