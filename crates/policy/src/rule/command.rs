//! The content of a `Bash(…)` rule.

use askup_shell::{Effects, Part, SignaturePattern, Spelling};

use crate::wildcard::{matches_pieces, skip_pieces};

const SHELL_KEYWORDS: [&str; 12] =
    ["for", "do", "done", "if", "then", "else", "elif", "fi", "while", "until", "case", "esac"];

/// A pattern over a command's words, with one space between them. A deny or ask rule loses its quotes, so that it sees
/// through any quoting. An allow rule keeps them, so that `rm 'a b'` does not allow `rm a b`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CommandPattern {
    Exact(String),
    /// These words, alone or followed by more.
    Prefix(String),
    /// These pieces, with any text between them.
    Wildcard(Vec<String>),
    /// Pieces that hold a shell operator, so that they span commands. They are [squeezed](squeeze).
    Line(Vec<String>),
}

impl CommandPattern {
    pub fn parse(content: &str, guard: bool) -> Self {
        let (body, is_prefix) = content.strip_suffix(":*").map_or((content, false), |body| (body.trim_end(), true));
        // Before `:*`, Claude Code takes a star literally. A deny rule that did so would be dead.
        let stars = guard || !is_prefix;
        let (mut pieces, has_operator) =
            split(body, stars, guard, true).or_else(|| split(body, stars, guard, false)).unwrap_or_default();
        if has_operator {
            return Self::Line(pieces.iter().map(|piece| squeeze(piece)).collect());
        }
        match pieces.as_mut_slice() {
            [words] if is_prefix => Self::Prefix(std::mem::take(words)),
            [words] => Self::Exact(std::mem::take(words)),
            [words, last] if last.is_empty() && words.ends_with(' ') => Self::Prefix(words.trim_end().to_owned()),
            [.., last] if is_prefix && !last.is_empty() => {
                last.push(' ');
                pieces.push(String::new());
                Self::Wildcard(pieces)
            }
            _ => Self::Wildcard(pieces),
        }
    }

    /// The text that every match starts with.
    pub fn literal(&self) -> &str {
        match self {
            Self::Exact(words) | Self::Prefix(words) => words,
            Self::Wildcard(pieces) | Self::Line(pieces) => pieces.first().map_or("", String::as_str),
        }
    }

    /// The literal start of a pattern that matches more than one command.
    pub fn open_after(&self) -> Option<&str> {
        matches!(self, Self::Prefix(_) | Self::Wildcard(_)).then(|| self.literal())
    }

    pub fn matches(&self, command: &str) -> bool {
        match self {
            Self::Exact(words) => words == command,
            Self::Prefix(words) => command.strip_prefix(words.as_str()).is_some_and(at_word_end),
            Self::Wildcard(pieces) => matches_pieces(pieces, command),
            Self::Line(_) => false,
        }
    }

    /// As [`matches`](Self::matches), but a final ` *` may always stand for nothing.
    pub fn guards(&self, command: &str) -> bool {
        self.matches(command)
            || matches!(self, Self::Wildcard(pieces) if matches!(pieces.as_slice(),
                [.., before, last] if last.is_empty() && before.ends_with(' ') && matches_pieces(pieces, &format!("{command} "))))
    }

    /// Whether this allow rule covers `spelling`, which is one of `part`'s. A rule about a read or a harmless use does
    /// not cover the options that make the command write or destroy.
    pub fn allows(&self, spelling: &Spelling, part: &Part) -> bool {
        let Some(minimum_length) = spelling.allow_from.filter(|_| self.matches(&spelling.text)) else { return false };
        let Some(literal) = self.open_after() else { return true };
        let is_read_rule = || match self {
            Self::Wildcard(pieces) => askup_shell::is_read_rule(&pieces.join(" ")),
            _ => askup_shell::is_read_rule(literal),
        };
        // `make test-*` is about one target, so it does not cover `make test-unit deploy`.
        let spans_targets = part.has_several_targets
            && matches!(self, Self::Wildcard(_))
            && literal.rsplit_once(' ').is_some_and(|(_, start)| !start.is_empty() && !start.starts_with('-'))
            && spelling.text[literal.len()..].contains(' ');
        literal.len() >= minimum_length
            && !spans_targets
            && !(part.effects.has(Effects::DESTRUCTIVE) && askup_shell::is_gentle_prefix(literal))
            && !(part.has_write_option && is_read_rule())
    }

    /// Whether `spelling` could match once its computed words are known.
    pub fn could_match(&self, spelling: &Spelling) -> bool {
        let Some(known) = spelling.computed_from.and_then(|offset| spelling.text.get(..offset)) else { return false };
        let has_digit = |piece: &String| piece.contains(|character: char| character.is_ascii_digit());
        if spelling.is_numeric && !self.pieces().iter().any(has_digit) {
            // A number cannot spell the pattern's text, but one that is empty joins its neighbours.
            return self.guards(&spelling.text.replace('0', "").split_whitespace().collect::<Vec<_>>().join(" "));
        }
        self.literal().starts_with(known)
            || match self {
                Self::Exact(_) | Self::Line(_) => false,
                Self::Prefix(_) => self.matches(known),
                Self::Wildcard(_) => known.starts_with(self.literal()),
            }
    }

    /// The form in which a deny or ask rule matches the other spellings of its command.
    pub fn to_signature(&self) -> Option<SignaturePattern> {
        let is_line = matches!(self, Self::Line(_));
        SignaturePattern::parse(self.pieces(), matches!(self, Self::Prefix(_))).filter(|_| !is_line)
    }

    /// Why the pattern can never match what its author meant, if that is so.
    pub fn find_defect(&self, is_guard: bool) -> Option<&'static str> {
        let first_word = self.literal().split(' ').next().unwrap_or_default();
        let contains = |text: &str| self.pieces().iter().any(|piece| piece.contains(text));
        let has_brace_list = || {
            let mut words = self.pieces().iter().flat_map(|piece| piece.split(' '));
            words.any(|word| word.starts_with('{') && word.contains(',') && !word.contains([':', '"', '\'']))
        };
        Some(match self {
            Self::Line(pieces) if !is_guard && pieces.len() > 1 => {
                "a wildcard never spans commands; write one rule for each command"
            }
            Self::Line(_)
                if contains("(") && contains("|") && !["$(", "<(", "()"].into_iter().any(contains) && is_guard =>
            {
                "`(a|b)` is not a list of alternatives; write one rule for each"
            }
            Self::Line(_) => return None,
            Self::Prefix(words) if !is_guard && words.contains('*') => {
                "a `*` before `:*` is taken literally; end the rule with ` *`"
            }
            _ if first_word.starts_with('^') || contains(".+ ") || self.literal().ends_with(" .+") => {
                "a rule is not a regular expression; `*` is its only wildcard"
            }
            _ if first_word == "$" => "it starts with a shell prompt; remove the `$`",
            _ if is_guard && has_brace_list() => "braces in a rule are not expanded; write one rule for each",
            _ if !is_guard && SHELL_KEYWORDS.contains(&first_word) => {
                "it starts with a shell keyword, which is not a command"
            }
            _ => return None,
        })
    }

    fn pieces(&self) -> &[String] {
        match self {
            Self::Exact(words) | Self::Prefix(words) => std::slice::from_ref(words),
            Self::Wildcard(pieces) | Self::Line(pieces) => pieces,
        }
    }

    /// Whether a [squeezed](squeeze) command line holds what a [`Line`](Self::Line) describes.
    pub fn matches_line(&self, line: &str) -> bool {
        let Self::Line(pieces) = self else { return false };
        let Some((first, rest)) = pieces.split_first() else { return false };
        let is_edge = |character: Option<char>| character.is_none_or(|edge| edge == ' ' || is_operator(edge));
        let mut starts = line.match_indices(first.as_str()).filter(|(at, _)| is_edge(line[..*at].chars().next_back()));
        let ends_well = |text: &str, end: usize| is_edge(text[end..].chars().next());
        let Some((last, middle)) = rest.split_last() else {
            return starts.any(|(at, found)| ends_well(line, at + found.len()));
        };
        let tail = starts.next().and_then(|(at, found)| skip_pieces(middle, &line[at + found.len()..]));
        tail.is_some_and(|tail| tail.match_indices(last.as_str()).any(|(at, found)| ends_well(tail, at + found.len())))
    }
}

fn at_word_end(rest: &str) -> bool {
    rest.is_empty() || rest.starts_with(' ')
}

fn is_operator(character: char) -> bool {
    matches!(character, '|' | '&' | ';' | '<' | '>' | '(' | ')' | '`')
}

/// A command line without its quotes and without the spaces around its operators.
pub(crate) fn squeeze(text: &str) -> String {
    let mut squeezed = String::with_capacity(text.len());
    for character in text.chars().filter(|character| !matches!(character, '"' | '\'' | '\\')) {
        if character.is_whitespace() {
            if !squeezed.ends_with(|last| last == ' ' || is_operator(last)) {
                squeezed.push(' ');
            }
        } else {
            if is_operator(character) && squeezed.ends_with(' ') {
                squeezed.pop();
            }
            squeezed.push(character);
        }
    }
    squeezed
}

/// The text between the wildcards, and whether an operator stands outside quotes.
/// `None` if a quote is left open.
fn split(content: &str, stars: bool, unquote: bool, quotes: bool) -> Option<(Vec<String>, bool)> {
    let (mut pieces, mut piece) = (Vec::new(), String::with_capacity(content.len()));
    let (mut quote, mut has_operator) = (None, false);
    let mut characters = content.chars().peekable();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', _) => {
                let escapes = |next: &char| match quote {
                    None => true,
                    Some('"') => matches!(next, '*' | '"' | '\\' | '$' | '`'),
                    Some(_) => *next == '*',
                };
                let escaped = characters.next_if(escapes);
                if escaped.is_none_or(|escaped| escaped != '*' && !unquote) {
                    piece.push('\\');
                }
                piece.extend(escaped);
            }
            ('*', _) if stars => {
                while characters.next_if_eq(&'*').is_some() {}
                pieces.push(std::mem::take(&mut piece));
            }
            ('"' | '\'', _) if quotes && quote.is_none_or(|open| open == character) => {
                quote = quote.xor(Some(character));
                piece.extend((!unquote).then_some(character));
            }
            (' ' | '\t', None) => {
                while characters.next_if(|next| matches!(next, ' ' | '\t')).is_some() {}
                piece.push(' ');
            }
            _ => {
                has_operator |= quote.is_none() && matches!(character, '|' | '&' | ';' | '<' | '>' | '\n');
                piece.push(character);
            }
        }
    }
    pieces.push(piece);
    quote.is_none().then_some((pieces, has_operator))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_with_an_operator_matches_across_commands() {
        for (rule, line, expected) in [
            ("curl * | sh", "cd a && curl -s x|sh -s", true),
            ("curl * | sh", "curl x | shasum", false),
            ("*>.env*", "echo a > '.env'", true),
            (">/dev/*", "ls 2>/dev/null", false),
        ] {
            assert_eq!(CommandPattern::parse(rule, true).matches_line(&squeeze(line)), expected, "{rule}: {line}");
        }
    }

    #[test]
    fn a_rule_that_can_never_match_gets_a_warning() {
        use askup_terms::Ruling::{Allow, Deny};

        for (rule, ruling, expected) in [
            ("Bash(^rm -rf)", Deny, Some("regular expression")),
            ("Bash(git push .+ main)", Deny, Some("regular expression")),
            ("Bash(git (push|pull))", Deny, Some("alternatives")),
            ("Bash(git {push,pull}:*)", Deny, Some("braces")),
            ("Bash($ rm:*)", Deny, Some("shell prompt")),
            ("Bash(git * log:*)", Allow, Some("taken literally")),
            ("Bash(cd * && make)", Allow, Some("never spans commands")),
            ("Bash(for f in:*)", Allow, Some("shell keyword")),
            ("Bash(curl * | sh)", Deny, None),
            ("Bash(git push origin {topic-branch})", Allow, None),
        ] {
            let note = crate::Rule::parse_noting(rule, ruling).unwrap().1;
            let reason =
                note.as_deref().and_then(|note| note.split_once("can never match: ")).map(|(_, reason)| reason);
            assert_eq!(reason.is_some(), expected.is_some(), "{rule}: {note:?}");
            assert!(
                reason.zip(expected).is_none_or(|(reason, expected)| reason.contains(expected)),
                "{rule}: {note:?}"
            );
        }
    }
}
