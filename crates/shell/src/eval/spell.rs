//! The texts that rules are matched against, and the rule to offer.

use std::borrow::Cow;

use crate::arg::{Arg, Shape};
use crate::{Spelling, Suggestion, variables};

/// The longest rule that is offered.
const LONGEST_RULE: usize = 240;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// As typed.
    Written,
    /// With quotes only where a word needs them.
    Tidy,
    /// With no quotes, which only deny and ask rules may match.
    Bare,
    /// As `Bare`, with a `0` for each computed number.
    Numeric,
}

/// Which rule would be narrow enough to offer.
#[derive(Clone, Copy, PartialEq)]
pub enum Offer {
    Nothing,
    Exact,
    /// For everything that starts with this many words.
    Prefix(usize),
}

/// Adds the spellings of `args`. An allow rule may match them if `named` is set, and must name that many words.
pub fn add(spellings: &mut Vec<Spelling>, args: &[Arg<'_>], named: Option<usize>) {
    let is_plain = args.iter().all(|arg| arg.raw == arg.text && arg.as_literal().is_some());
    let is_number =
        |arg: &Arg<'_>| matches!(arg.shape, Shape::Number { .. }) && !arg.text.trim_start_matches('0').starts_with('-');
    let is_numeric =
        !is_plain && args.iter().any(is_number) && args.iter().all(|arg| arg.as_literal().is_some() || is_number(arg));
    for style in [Style::Written, Style::Tidy, Style::Bare].into_iter().take(if is_plain { 1 } else { 3 }) {
        let style = if is_numeric && style == Style::Bare { Style::Numeric } else { style };
        let mut spelling = spell(args, style, named.filter(|_| matches!(style, Style::Written | Style::Tidy)));
        // The written form keeps `~` and `$HOME`, as a rule does.
        let is_one_word = |arg: &Arg<'_>| !arg.raw.contains([' ', '\t', '\n', '\'', '\\']);
        spelling.is_canonical =
            is_plain || style == Style::Tidy || (style == Style::Written && args.iter().all(is_one_word));
        spelling.is_numeric = style == Style::Numeric;
        spelling.computed_from.take_if(|_| is_numeric && style != Style::Numeric);
        match spellings.iter_mut().find(|other| other.text == spelling.text) {
            Some(other) => {
                other.allow_from = other.allow_from.or(spelling.allow_from);
                other.is_canonical |= spelling.is_canonical;
            }
            None => spellings.push(spelling),
        }
    }
}

/// Joins `args` with spaces, quoting only the words that need it.
pub fn join_words(args: &[Arg<'_>]) -> String {
    spell(args, Style::Tidy, None).text
}

fn spell(args: &[Arg<'_>], style: Style, named: Option<usize>) -> Spelling {
    let mut text = String::with_capacity(args.iter().map(|arg| arg.raw.len().max(arg.text.len()) + 1).sum());
    let mut allow_from = named.map(|named| if named == 0 { 0 } else { usize::MAX });
    let mut computed_from = None;
    for (index, arg) in args.iter().enumerate() {
        if index > 0 {
            text.push(' ');
        }
        let word = word(arg, style);
        if arg.as_literal().is_none() && computed_from.is_none() {
            let known = word.bytes().zip(arg.known().bytes()).take_while(|(ours, theirs)| ours == theirs).count();
            computed_from = Some(text.len() + word.floor_char_boundary(known));
        }
        text += &word;
        if named == Some(index + 1) {
            allow_from = Some(text.len());
        }
    }
    Spelling { text, allow_from, computed_from, ..Spelling::default() }
}

fn word<'w>(arg: &'w Arg<'_>, style: Style) -> Cow<'w, str> {
    match (&arg.shape, style) {
        (_, Style::Numeric) => Cow::Borrowed(&arg.text),
        (_, Style::Written) if !arg.raw.is_empty() => arg.raw.into(),
        (Shape::Literal, Style::Written | Style::Tidy) => quote(&arg.text),
        (Shape::Literal | Shape::Glob { one: false, .. }, Style::Bare) => Cow::Borrowed(&arg.text),
        (Shape::Glob { pattern, .. }, _) if arg.raw.is_empty() => pattern.into(),
        _ => arg.raw.into(),
    }
}

fn quote(text: &str) -> Cow<'_, str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"-_./:=@%+,^".contains(&byte);
    if !text.is_empty() && text.bytes().all(is_plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''")).into()
    }
}

/// The rule for `args`, if one is safe to save.
pub fn suggestion(args: &[Arg<'_>], offer: Offer, named: usize) -> Option<Suggestion> {
    let (words, make): (_, fn(String) -> Suggestion) = match offer {
        Offer::Prefix(length) if named <= length => (args.get(..length)?, Suggestion::Prefix),
        Offer::Nothing => return None,
        _ => (args, Suggestion::Exact),
    };
    if words.iter().any(|arg| arg.as_literal().is_none_or(|text| text.len() > LONGEST_RULE)) || holds_secret(words) {
        return None;
    }
    let text = spell(words, Style::Written, None).text;
    let is_fit = text.len() <= LONGEST_RULE && !text.contains(|c: char| c == '*' || c.is_control());
    is_fit.then(|| make(text))
}

/// Whether any word passes a secret by name, as `--token x`, `API_KEY=x` and `https://me:x@host` do.
fn holds_secret(words: &[Arg<'_>]) -> bool {
    words.iter().map(|arg| &*arg.text).filter(|text| text.starts_with("--") || text.contains(['=', ':'])).any(|text| {
        let names = text.split_inclusive(['=', ':']).filter(|piece| piece.ends_with(['=', ':']));
        let mut names = names.filter_map(|piece| piece[..piece.len() - 1].rsplit([' ', '?', '&', '/', ',']).next());
        let has_password = text
            .split_once("://")
            .is_some_and(|(_, rest)| rest.split('/').next().is_some_and(|host| host.contains('@')));
        has_password
            || (text.starts_with("--") && variables::names_secret(text))
            || names.any(|name| variables::names_secret(name.trim_matches(['"', '\''])))
    })
}
