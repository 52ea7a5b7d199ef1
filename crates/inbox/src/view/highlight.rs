//! Syntax highlighting as typed spans, which each front end colours in its own way.

use std::path::Path;
use std::sync::LazyLock;

use askup_text::visible_lines;
use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

use super::{Span, Tone};

/// Grammars backtrack, so a longer line is left plain.
const MAX_LINE_BYTES: usize = 500;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_no_newlines);

/// The first prefix that matches a scope determines its tone.
static TONES: LazyLock<Vec<(Scope, Tone)>> = LazyLock::new(|| {
    let tones = [
        ("comment", Tone::Comment),
        ("string", Tone::String),
        ("constant", Tone::Constant),
        ("keyword.operator", Tone::Plain),
        ("keyword", Tone::Keyword),
        ("storage", Tone::Keyword),
        ("entity.name", Tone::Name),
        ("support.function", Tone::Name),
        ("support.type", Tone::Name),
        ("markup.heading", Tone::Name),
    ];
    tones.into_iter().filter_map(|(prefix, tone)| Some((Scope::new(prefix).ok()?, tone))).collect()
});

/// Highlights consecutive lines of one file.
pub(super) struct Highlighter(Option<(ParseState, ScopeStack)>);

impl Highlighter {
    pub fn for_path(path: &str) -> Self {
        let names = [Path::new(path).file_name(), Path::new(path).extension()];
        Self::new(names.into_iter().find_map(|name| SYNTAXES.find_syntax_by_extension(name?.to_str()?)))
    }

    /// `language` is a name or an extension, as after a Markdown fence.
    pub fn for_language(language: &str) -> Self {
        Self::new(if language.is_empty() { None } else { SYNTAXES.find_syntax_by_token(language) })
    }

    fn new(syntax: Option<&SyntaxReference>) -> Self {
        Self(syntax.map(|syntax| (ParseState::new(syntax), ScopeStack::new())))
    }

    /// Returns all of `line` as safe text, whether or not the grammar can parse it.
    pub fn highlight_line(&mut self, line: &str) -> Vec<Span> {
        let mut parse_line = || {
            let (state, stack) = self.0.as_mut().filter(|_| line.len() <= MAX_LINE_BYTES)?;
            let mut spans: Vec<Span> = Vec::new();
            for (text, operation) in ScopeRegionIterator::new(&state.parse_line(line, &SYNTAXES).ok()?, line) {
                stack.apply(operation).ok()?;
                let find_tone = |scope: &Scope| TONES.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope));
                let tone = stack.as_slice().iter().rev().find_map(find_tone).map_or(Tone::Plain, |(_, tone)| *tone);
                match spans.last_mut() {
                    _ if text.is_empty() => {}
                    Some(last) if last.tone == tone => last.text.push_str(text),
                    _ => spans.push(Span { text: text.into(), tone }),
                }
            }
            Some(spans)
        };
        let spans = parse_line().unwrap_or_else(|| vec![Span { text: line.into(), tone: Tone::Plain }]);
        spans.into_iter().map(|span| Span { text: visible_lines(&span.text).into(), ..span }).collect()
    }
}
