//! Wildcards, matched straight from their text: a hook process has no time to compile its rules.

/// Brace lists expand to at most this many patterns.
const MAX_ALTERNATIVES: usize = 256;

/// Whether `text` is `pieces` with any text between them.
pub(crate) fn matches_pieces<S: AsRef<str>>(pieces: &[S], text: &str) -> bool {
    match pieces {
        [] => text.is_empty(),
        [only] => only.as_ref() == text,
        [first, middle @ .., last] => text
            .strip_prefix(first.as_ref())
            .and_then(|rest| rest.strip_suffix(last.as_ref()))
            .and_then(|rest| skip_pieces(middle, rest))
            .is_some(),
    }
}

/// What is left of `text` after the earliest occurrence of each piece in turn.
pub(crate) fn skip_pieces<'a, S: AsRef<str>>(pieces: &[S], text: &'a str) -> Option<&'a str> {
    pieces.iter().try_fold(text, |rest, piece| Some(rest.split_once(piece.as_ref())?.1))
}

/// Whether `text` matches a pattern in which only `*` is special.
pub(crate) fn matches_stars(pattern: &str, text: &str) -> bool {
    matches_pieces(&pattern.split('*').collect::<Vec<_>>(), text)
}

pub(crate) fn is_literal(pattern: &str) -> bool {
    !pattern.contains(['*', '?', '[', '\\'])
}

/// A pattern that matches only `text`.
pub(crate) fn escape(text: &str) -> String {
    let mut pattern = String::with_capacity(text.len());
    for character in text.chars() {
        // A class of one needs no backslash, which rules and JSON would each double.
        if matches!(character, '*' | '?' | '[') {
            pattern.extend(['[', character, ']']);
        } else {
            pattern.push(character);
        }
    }
    pattern
}

/// Whether one file name matches a pattern of `*`, `?`, `[…]` and `\`.
pub(crate) fn matches_name(pattern: &str, name: &str) -> bool {
    let (mut pattern, mut name) = (pattern, name);
    let mut last_star = None;
    loop {
        if let Some(rest) = pattern.strip_prefix('*') {
            pattern = rest;
            last_star = Some((pattern, name));
            continue;
        }
        let mut characters = name.chars();
        let Some(character) = characters.next() else { return pattern.is_empty() };
        if let Some(rest) = take(pattern, character) {
            (pattern, name) = (rest, characters.as_str());
        } else if let Some((after_star, swallowed_to)) = last_star {
            let mut rest = swallowed_to.chars();
            rest.next();
            (pattern, name) = (after_star, rest.as_str());
            last_star = Some((pattern, name));
        } else {
            return false;
        }
    }
}

/// The rest of `pattern`, if its first element matches `character`.
fn take(pattern: &str, character: char) -> Option<&str> {
    let mut elements = pattern.chars();
    let matched = match elements.next()? {
        '?' => true,
        '\\' => elements.next().unwrap_or('\\') == character,
        '[' => match class(elements.as_str(), character) {
            Some((matched, rest)) => return matched.then_some(rest),
            None => character == '[',
        },
        literal => literal == character,
    };
    matched.then_some(elements.as_str())
}

/// Whether the class that starts after a `[` holds `character`, and what follows it. `None` if it never closes.
fn class(pattern: &str, character: char) -> Option<(bool, &str)> {
    let negated = pattern.starts_with(['!', '^']);
    let mut rest = &pattern[usize::from(negated)..];
    let (mut found, mut first) = (false, true);
    loop {
        if let Some((name, after)) = rest.strip_prefix("[:").and_then(|named| named.split_once(":]")) {
            found |= in_named_class(name, character);
            rest = after;
        } else {
            let mut elements = rest.chars();
            let low = match elements.next()? {
                ']' if !first => return Some((found != negated, elements.as_str())),
                '\\' => elements.next()?,
                low => low,
            };
            let mut range = elements.clone();
            let high = match (range.next(), range.next()) {
                (Some('-'), Some(high)) if high != ']' => {
                    elements = range;
                    high
                }
                _ => low,
            };
            found |= (low..=high).contains(&character);
            rest = elements.as_str();
        }
        first = false;
    }
}

fn in_named_class(name: &str, character: char) -> bool {
    match name {
        "alnum" => character.is_alphanumeric(),
        "alpha" => character.is_alphabetic(),
        "ascii" => character.is_ascii(),
        "blank" | "space" => character.is_whitespace(),
        "cntrl" => character.is_control(),
        "digit" => character.is_ascii_digit(),
        "graph" => !character.is_control() && !character.is_whitespace(),
        "lower" => character.is_lowercase(),
        "print" => !character.is_control(),
        "punct" => character.is_ascii_punctuation(),
        "upper" => character.is_uppercase(),
        "word" => character.is_alphanumeric() || character == '_',
        "xdigit" => character.is_ascii_hexdigit(),
        _ => false,
    }
}

/// The patterns that `{a,b}` lists stand for. `None` if there are too many.
pub(crate) fn expand_braces(pattern: &str) -> Option<Vec<String>> {
    let (mut done, mut open) = (Vec::new(), vec![pattern.to_owned()]);
    while let Some(pattern) = open.pop() {
        let innermost = pattern.split_once('}').and_then(|(head, after)| Some((head.rsplit_once('{')?, after)));
        match innermost {
            Some(((before, list), after)) => open.extend(list.rsplit(',').map(|item| [before, item, after].concat())),
            None => done.push(pattern),
        }
        if done.len() + open.len() > MAX_ALTERNATIVES {
            return None;
        }
    }
    Some(done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_as_in_the_shell() {
        for (pattern, name, expected) in [
            ("*.[tj]s", "app.ts", true),
            ("*.[!tj]s", "app.ts", false),
            ("note?.txt", "notes.txt", true),
            ("a*b*c", "abxbc", true),
            ("a*b*c", "abxbd", false),
            (".[[:lower:]]n[a-z]", ".env", true),
            ("[]]", "]", true),
            ("[a", "[a", true),
            (r"\*", "a", false),
            ("é?", "éé", true),
            ("*", "", true),
        ] {
            assert_eq!(matches_name(pattern, name), expected, "{pattern} on {name}");
        }
        assert!(matches_name(&escape("[id]*?.ts"), "[id]*?.ts"));
        assert!(!matches_name(&escape("[id].ts"), "i.ts"));
    }

    #[test]
    fn pieces_do_not_overlap() {
        assert!(matches_stars("git * main", "git push origin main"));
        assert!(!matches_stars("git * main", "git main"));
    }

    #[test]
    fn braces_expand_within_a_limit() {
        assert_eq!(expand_braces("*.{a,b}").unwrap(), ["*.a", "*.b"]);
        assert_eq!(expand_braces(&"{a,b}".repeat(30)), None);
    }
}
