//! Finds the rules that match a call or a part of it.

use std::borrow::Cow;

use askup_shell::{Access, Part, Signature, SignaturePattern, Spelling};
use askup_terms::{Ruling, Source, ToolCall};

use super::request::Request;
use crate::fs::Place;
use crate::index::{Entry, Index, Side};
use crate::policy::{Bound, Policy};
use crate::rule::{self, Anchor, CommandPattern, Content, PathPattern};
use crate::{Citation, path, wildcard};
use askup_terms::ToolKind;

/// A rule that matched.
#[derive(Clone, Copy)]
pub(crate) struct Hit<'a> {
    pub bound: &'a Bound,
    pub entry: &'a Entry,
}

impl Hit<'_> {
    pub fn cite(self) -> Citation {
        self.bound.cite(self.entry)
    }
}

/// The rules of one level, as they bear on one tool.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub policy: &'a Policy,
    /// The policy's own rules, or a single concurrency rule.
    pub sources: &'a [Bound],
    /// Deny and ask rules include the `Unsandboxed` ones.
    pub on_host: bool,
    /// Allow rules are the `Unsandboxed` ones, and no others.
    pub unsandboxed_allows: bool,
    /// Allow rules on trial, or a grant.
    pub extra: Option<&'a Bound>,
    /// Auto mode has set the broad allow rules aside.
    pub narrow_only: bool,
}

pub(super) fn strictest<'a>(hits: impl Iterator<Item = Hit<'a>>) -> Option<Hit<'a>> {
    hits.min_by_key(|hit| std::cmp::Reverse(hit.entry.ruling))
}

impl<'a> Rules<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        Self {
            policy,
            sources: &policy.sources,
            on_host: false,
            unsandboxed_allows: false,
            extra: None,
            narrow_only: false,
        }
    }

    /// Returns whether some deny or ask rule is about files.
    pub fn guards_files(self) -> bool {
        self.sources.iter().any(|bound| bound.index.guards.any_read.or(bound.index.guards.any_write).is_some())
    }

    /// Returns the deny and ask rules whose tool has this [key](rule::get_tool_key).
    pub fn get_guards_for(self, key: &str) -> impl Iterator<Item = Hit<'a>> {
        self.guards(move |side| side.tools.get(key).into_iter().flatten().copied())
    }

    /// Returns the allow rules for exactly the reserved tool that has this [key](rule::get_tool_key).
    pub fn get_allows_for(self, key: &str) -> impl Iterator<Item = Hit<'a>> {
        let hits = self.allows(move |side| side.tools.get(key).into_iter().flatten().copied());
        hits.filter(|hit| ToolKind::from_name(&hit.entry.rule.tool).is_reserved())
    }

    /// Returns the `WebFetch` deny and ask rules that match `host`.
    pub fn get_domain_guards(self, host: &str) -> impl Iterator<Item = Hit<'a>> {
        self.guards(move |side| side.for_host(Some(host))).filter(move |hit| has_host(hit, host))
    }

    fn guards<Ids: IntoIterator<Item = usize>>(
        self,
        select: impl Fn(&'a Side) -> Ids,
    ) -> impl Iterator<Item = Hit<'a>> {
        Self::hits(self.sources.iter(), move |index| {
            select(&index.guards)
                .into_iter()
                .chain(self.on_host.then(|| select(&index.host_guards)).into_iter().flatten())
        })
    }

    fn allows<Ids: IntoIterator<Item = usize>>(
        self,
        select: impl Fn(&'a Side) -> Ids,
    ) -> impl Iterator<Item = Hit<'a>> {
        let bounds = self
            .sources
            .iter()
            .chain(self.extra)
            .filter(move |bound| !self.policy.managed_rules_only || bound.source == Source::PolicySettings);
        // A grant is not a way round the model: it says what an agent may answer for.
        let counts = move |hit: &Hit<'_>| !self.narrow_only || hit.bound.dir.is_some() || !hit.entry.bypasses_model();
        Self::hits(bounds, move |index| {
            select(if self.unsandboxed_allows { &index.host_allows } else { &index.allows })
        })
        .filter(counts)
    }

    fn hits<Ids: IntoIterator<Item = usize>>(
        bounds: impl Iterator<Item = &'a Bound>,
        select: impl Fn(&'a Index) -> Ids,
    ) -> impl Iterator<Item = Hit<'a>> {
        bounds.flat_map(move |bound| {
            select(&bound.index).into_iter().map(move |id| Hit { bound, entry: &bound.index.entries[id] })
        })
    }

    /// The deny and ask rules that name the request's tool, with no command, path or domain.
    pub fn tool_guards(self, request: &'a Request<'_>) -> impl Iterator<Item = Hit<'a>> {
        let names_tool = |hit: &Hit<'_>| {
            let pattern = &hit.entry.rule.tool;
            !pattern.contains('*')
                || (!request.kind.is_reserved()
                    && wildcard::matches_stars(&rule::get_tool_key(pattern), &rule::get_tool_key(request.tool)))
        };
        self.guards(|side| by_tool(side, request)).filter(names_tool)
    }

    pub fn tool_allows(self, request: &'a Request<'_>) -> impl Iterator<Item = Hit<'a>> {
        let names_tool = |hit: &Hit<'_>| match hit.entry.rule.tool.as_str() {
            pattern if pattern.contains('*') => wildcard::matches_stars(pattern, request.tool),
            name => {
                name == request.tool
                    || Some(name) == request.kind.family().or(askup_terms::get_mcp_server(request.tool))
            }
        };
        self.allows(|side| by_tool(side, request)).filter(names_tool)
    }

    /// The strictest rule for the whole tool.
    pub fn whole_guard(self, request: &'a Request<'_>) -> Option<Hit<'a>> {
        strictest(self.tool_guards(request).filter(|hit| hit.entry.rule.content == Content::Any))
    }

    /// The strictest rule for the call's subject, its host, or a stretch of its command line.
    pub fn call_guard(self, request: &'a Request<'_>) -> Option<Hit<'a>> {
        let subjects = self.tool_guards(request).filter(|hit| match &hit.entry.rule.content {
            Content::Subject(pattern) => subject_is_guarded(pattern, request),
            _ => false,
        });
        let hosts = request.host.iter().flat_map(|host| self.get_domain_guards(host));
        let squeezed = std::cell::LazyCell::new(|| rule::squeeze(request.line));
        let lines = self.guards(|side| side.lines.iter().copied()).filter(|hit| {
            // The squeezed line has lost its quotes, so make sure that the rule's program does run.
            hit.entry
                .command()
                .is_some_and(|pattern| runs_program_of(pattern, request) && pattern.matches_line(&squeezed))
        });
        strictest(subjects.chain(hosts).chain(lines))
    }

    /// A rule for the whole tool, or for the call's subject or host.
    pub fn call_allow(self, request: &'a Request<'_>) -> Option<Hit<'a>> {
        let by_tool = self.tool_allows(request).find(|hit| match &hit.entry.rule.content {
            Content::Any => true,
            Content::Subject(pattern) => {
                subject(request).is_some_and(|subject| subject_is_allowed(pattern, subject, request.tool))
            }
            _ => false,
        });
        by_tool.or_else(|| {
            let host = request.host.as_deref()?;
            self.allows(|side| side.for_host(Some(host))).find(|hit| has_host(hit, host))
        })
    }

    /// An allow rule that spells out the whole command line.
    pub fn line_allow(self, request: &Request<'_>) -> Option<Hit<'a>> {
        self.allows(|side| side.exact_lines.get(request.line.trim()).copied()).find(|hit| serves(hit, request.tool))
    }

    pub fn command_guard(self, text: &str) -> Option<Hit<'a>> {
        let matching = |text: &str| {
            let hits = self.guards(|side| side.commands.of(text));
            strictest(hits.filter(|hit| hit.entry.command().is_some_and(|pattern| pattern.guards(text))))
        };
        // A word that is computed, such as "$HOME", keeps its quotes in every spelling.
        let unquoted = text.contains("\"$").then(|| matching(&text.replace('"', ""))).flatten();
        strictest(matching(text).into_iter().chain(unquoted))
    }

    /// A rule that the command may turn out to match, or that it matches in another spelling.
    pub fn command_doubt(self, spelling: &'a Spelling) -> Option<Hit<'a>> {
        let by_signature = Signature::parse_all(spelling).into_iter().find_map(|signature| {
            let matches = |(id, pattern): &(usize, SignaturePattern)| pattern.matches(&signature).then_some(*id);
            self.guards(|side| side.get_signatures(signature.program()).find_map(matches)).next()
        });
        by_signature.or_else(|| {
            let known = spelling.text.get(..spelling.computed_from?)?;
            let mut hits = self.guards(|side| side.commands.of(known).chain(side.commands.extending(known)));
            hits.find(|hit| hit.entry.command().is_some_and(|pattern| pattern.could_match(spelling)))
        })
    }

    /// A rule that allows `part`, by one of its spellings or by its normal form.
    pub fn command_allow(self, part: &'a Part, tool: &str) -> Option<Hit<'a>> {
        part.find_allow(|spelling| {
            spelling.allow_from?;
            self.allows(|side| side.commands.of(&spelling.text)).find(|hit| {
                serves(hit, tool) && hit.entry.command().is_some_and(|pattern| pattern.allows(spelling, part))
            })
        })
    }

    /// Any deny or ask rule about commands.
    pub fn any_command_guard(self) -> Option<Hit<'a>> {
        strictest(self.guards(|side| side.commands.first().or(side.lines.first().copied())))
    }

    pub fn any_host_guard(self) -> Option<Hit<'a>> {
        strictest(self.guards(|side| side.for_host(None)))
    }

    /// Any deny or ask rule that binds this kind of access to some file.
    pub fn any_file_guard(self, access: Access) -> Option<Hit<'a>> {
        let hits = self.guards(|side| [side.any_read, side.any_write].into_iter().flatten());
        strictest(hits.filter(|hit| binds(hit.entry, access)))
    }

    pub fn file_guard(self, place: &Place, access: Access) -> Option<Hit<'a>> {
        let whole = self.guards(|side| whole_family(side, access)).filter(|hit| hit.entry.rule.content == Content::Any);
        let mut found = strictest(whole);
        if self.sources.iter().any(|bound| bound.index.guards.has_paths()) {
            let counterparts = place.forms().filter_map(|form| self.policy.map_to_main_checkout(form));
            for form in place.forms().map(Cow::Borrowed).chain(counterparts.map(Cow::Owned)) {
                let lower = path::fold(&form);
                let hits = self.guards(|side| side.for_path(&lower).collect::<Vec<_>>());
                found = strictest(
                    found
                        .into_iter()
                        .chain(hits.filter(|hit| binds(hit.entry, access) && self.guards_form(hit, &lower))),
                );
            }
        }
        found
    }

    pub fn guards_form(self, hit: &Hit<'_>, lower: &str) -> bool {
        patterns(hit.entry).iter().any(|pattern| {
            let covers_from =
                |anchor: &str| path::below(lower, &path::fold(anchor)).is_some_and(|rest| pattern.covers(rest));
            // `/etc/passwd` starts at the project, but its author nearly always meant the root.
            let meant_root = || {
                pattern.anchor == Anchor::Base
                    && pattern.starts_with_name()
                    && pattern.covers(lower)
                    && !self.policy.project.forms().any(|project| pattern.covers(&path::fold(project)))
            };
            self.policy.anchors(hit.bound, pattern, true).any(covers_from) || meant_root()
        })
    }

    /// A rule that allows the access, under every form of the path. An `Edit` rule lets all but secrets be read too.
    pub fn file_allow(self, place: &'a Place, access: Access, secret: bool, tool: &str) -> Option<Hit<'a>> {
        let writes = is_write(access);
        let grants = |hit: &Hit<'_>| match hit.entry.rule.tool.as_str() {
            "Edit" => writes || !secret,
            "Read" => !writes,
            other => other == tool,
        };
        let whole = self
            .allows(|side| whole_family(side, access))
            .find(|hit| hit.entry.rule.content == Content::Any && grants(hit));
        whole.or_else(|| {
            let mut hits = place.forms().map(|form| {
                self.allows(|side| side.for_path(form)).find(|hit| grants(hit) && self.allows_form(hit, form))
            });
            let first = hits.next()??;
            hits.all(|hit| hit.is_some()).then_some(first)
        })
    }

    pub fn allows_form(self, hit: &Hit<'_>, form: &str) -> bool {
        patterns(hit.entry).iter().any(|pattern| {
            let mut anchors = self.policy.anchors(hit.bound, pattern, false);
            anchors.any(|anchor| path::below(form, anchor).is_some_and(|rest| pattern.covers(rest)))
        })
    }
}

pub(crate) fn is_write(access: Access) -> bool {
    matches!(access, Access::Write | Access::Remove)
}

pub(crate) fn patterns(entry: &Entry) -> &[PathPattern] {
    if let Content::Paths(patterns) = &entry.rule.content { patterns } else { &[] }
}

fn by_tool<'a>(side: &'a Side, request: &'a Request<'_>) -> impl Iterator<Item = usize> {
    request.keys.iter().flatten().filter_map(|key| side.tools.get(key)).flatten().chain(&side.tool_patterns).copied()
}

/// The rules named `Read` or `Edit`, whichever this access is. They bind the files of shell commands too.
fn whole_family(side: &Side, access: Access) -> impl Iterator<Item = usize> {
    let family = (access != Access::Mention).then(|| if is_write(access) { "edit" } else { "read" });
    family.and_then(|family| side.tools.get(family)).into_iter().flatten().copied()
}

/// Whether a deny or ask rule about paths binds this access. A `Read` deny also stops writes.
fn binds(entry: &Entry, access: Access) -> bool {
    match ToolKind::from_name(&entry.rule.tool) {
        ToolKind::Write => is_write(access),
        _ => !is_write(access) || entry.ruling == Ruling::Deny,
    }
}

/// Whether an allow rule for commands is one for this tool. `Bash` serves every tool that runs a shell.
fn serves(hit: &Hit<'_>, tool: &str) -> bool {
    hit.entry.rule.tool == "Bash" || hit.entry.rule.tool == tool
}

fn has_host(hit: &Hit<'_>, host: &str) -> bool {
    let Content::Domain(pattern) = &hit.entry.rule.content else { return false };
    rule::matches_host(pattern, host, hit.entry.ruling == Ruling::Allow)
}

fn runs_program_of(pattern: &CommandPattern, request: &Request<'_>) -> bool {
    let program = pattern.literal().split(|character: char| !character.is_alphanumeric()).next().unwrap_or("");
    let mut spellings = request.steps.iter().flat_map(|step| &step.command).flat_map(|part| &part.spellings);
    request.kind == ToolKind::Shell
        && (program.is_empty() || spellings.any(|spelling| spelling.text.starts_with(program)))
}

/// The text that a rule's content is about, for the tools that have one.
pub(crate) fn subject<'a>(request: &Request<'a>) -> Option<&'a str> {
    match request.tool_call {
        ToolCall::Agent { subagent_type: name } | ToolCall::Skill { name } => Some(name),
        ToolCall::Other { subject, .. } => subject.as_deref(),
        _ => None,
    }
}

fn subject_matches(pattern: &str, subject: &str) -> bool {
    match pattern.strip_suffix(":*").or_else(|| pattern.strip_suffix(" *")) {
        Some(start) if !start.contains('*') => {
            subject.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', ':']))
        }
        _ => wildcard::matches_stars(pattern, subject),
    }
}

/// What joins or nests PowerShell commands. askup has no grammar for them.
const POWERSHELL_OPERATORS: [char; 13] = [';', '|', '&', '\n', '\r', '(', ')', '{', '}', '`', '$', '<', '>'];

fn subject_is_allowed(pattern: &str, subject: &str, tool: &str) -> bool {
    pattern == subject
        || (subject_matches(pattern, subject) && !(tool == "PowerShell" && subject.contains(POWERSHELL_OPERATORS)))
}

fn subject_is_guarded(pattern: &str, request: &Request<'_>) -> bool {
    let pattern = pattern.to_lowercase();
    let fits = |text: &str| subject_matches(&pattern, text.trim().to_lowercase().as_str());
    let in_subject = subject(request).is_some_and(|subject| {
        fits(subject) || (request.tool == "PowerShell" && subject.split(POWERSHELL_OPERATORS).any(fits))
    });
    let any_field = askup_terms::get_subject_field(request.tool).is_none();
    in_subject
        || request.call.input.fields().iter().flatten().any(|(key, value)| {
            let text = value.as_str().map_or_else(|| Cow::Owned(value.to_string()), Cow::Borrowed);
            let is_keyed = pattern.split_once(':').is_some_and(|(field, _)| field.eq_ignore_ascii_case(key));
            (any_field && fits(&text)) || (is_keyed && fits(&format!("{key}:{text}")))
        })
}
