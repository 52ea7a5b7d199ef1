//! Brace expansion, on text whose quoted characters are escaped.

use crate::arg::pattern_chars;
use crate::limits;

/// Whether bash might expand the braces of `pattern`. It leaves `{}` and `a@{1}..b@{2}` alone.
pub fn are_live(pattern: &str) -> bool {
    let (mut opened, mut inside, mut has_separator) = (false, false, false);
    pattern_chars(pattern).filter(|(.., live)| *live).any(|(at, c, _)| {
        opened |= c == '{';
        inside = c == '{' || (inside && c != '}');
        has_separator |= (opened && c == ',') || (inside && pattern[at..].starts_with(".."));
        has_separator && c == '}'
    })
}

/// The words that `pattern` becomes. `None` past the limits, and where any braces are not a plain list or sequence,
/// since bash has odd rules for those.
pub fn expand(pattern: &str, has_quotes: bool) -> Option<Vec<String>> {
    if pattern.len() > limits::VALUE {
        return None;
    }
    let (mut done, mut pending) = (Vec::new(), vec![pattern.to_owned()]);
    while let Some(word) = pending.pop() {
        let Some(marks) = first_group(&word)? else {
            done.push(word);
            continue;
        };
        let (open, close) = (*marks.first()?, *marks.last()?);
        let items = match marks.len() {
            2 if has_quotes => return None,
            2 => sequence(&word[open + 1..close])?,
            _ => marks.array_windows().map(|&[from, to]| word[from + 1..to].to_owned()).collect(),
        };
        if done.len() + pending.len() + items.len() > limits::BRACE_WORDS {
            return None;
        }
        pending.extend(items.iter().rev().map(|item| [&word[..open], item, &word[close + 1..]].concat()));
    }
    Some(done)
}

/// The offsets of the first `{`, its commas and its `}`, if there is one. `None` where braces do not pair up.
fn first_group(word: &str) -> Option<Option<Vec<usize>>> {
    let (mut marks, mut depth) = (Vec::new(), 0_usize);
    for (at, c, _) in pattern_chars(word).filter(|(.., live)| *live) {
        depth += usize::from(c == '{');
        if depth == 1 && matches!(c, '{' | ',' | '}') {
            marks.push(at);
        }
        if c == '}' {
            depth = depth.checked_sub(1)?;
            if depth == 0 {
                return Some(Some(marks));
            }
        }
    }
    (depth == 0).then_some(None)
}

fn sequence(range: &str) -> Option<Vec<String>> {
    let (from, to) = range.split_once("..")?;
    let number = |text: &str| text.parse::<u32>().ok().filter(|number| number.to_string() == text);
    let letter = |text: &str| text.parse::<char>().ok().filter(char::is_ascii_lowercase).map(u32::from);
    let numbers = number(from).zip(number(to));
    let (from, to) = numbers.or(letter(from).zip(letter(to)))?;
    let count = from.abs_diff(to);
    if count as usize > limits::BRACE_WORDS {
        return None;
    }
    let values = (0..=count).map(|step| if from < to { from + step } else { from - step });
    values
        .map(|value| if numbers.is_some() { Some(value.to_string()) } else { char::from_u32(value).map(String::from) })
        .collect()
}
