//! What an awk program does besides filtering text.

use super::values::Act;
use crate::syntax::name_length;

/// Names through which a program can run commands or choose other files.
const ESCAPES: [&str; 7] = ["system", "getline", "ARGV", "ARGC", "SYMTAB", "FUNCTAB", "extension"];

/// What the last token says about a `/` that follows it.
#[derive(Clone, Copy, PartialEq)]
enum Last {
    Operator,
    Operand,
    /// It depends on the grammar, as after `)`, or on which awk this is.
    Either,
}

pub fn acts(program: &str) -> Vec<Act> {
    let mut acts = Vec::new();
    if program.contains("ENVIRON") {
        acts.push(Act::ReadsEnvironment);
    }
    if read(program, &mut acts).is_none() {
        acts.push(Act::Escapes);
    }
    acts
}

/// `None` if the program can escape.
fn read(mut rest: &str, acts: &mut Vec<Act>) -> Option<()> {
    let mut last = Last::Operator;
    let after_last_less_than = rest.rsplit('<').next().map_or(0, str::len);
    // Inside `print`, the depth of parentheses. At 0, `>` redirects.
    let mut printing = None::<usize>;
    while let Some(c) = rest.chars().next() {
        let after = &rest[c.len_utf8()..];
        let (word, after_word) = rest.split_at(name_length(rest));
        (rest, last) = match c {
            // With no `<` or `|`, it reads the next line of the same input.
            _ if word == "getline" && after_word.len() <= after_last_less_than => (after_word, Last::Either),
            _ if ESCAPES.iter().any(|escape| word.ends_with(escape)) => return None,
            _ if word.ends_with("print") || word.ends_with("printf") => {
                printing = Some(0);
                (after_word, Last::Operator)
            }
            _ if is_keyword(word) => (after_word, Last::Either),
            _ if !word.is_empty() => (after_word, Last::Operand),
            '"' => (skip_quoted(after, '"')?, Last::Operand),
            '/' if last == Last::Operand => (after, Last::Operator),
            '/' => match skip_quoted(after, '/').filter(|_| last == Last::Operator) {
                Some(after) => (after, Last::Either),
                None => return is_harmless_however_read(rest).then_some(()),
            },
            '#' => (after.trim_start_matches(|c| c != '\n'), last),
            '|' => (after.strip_prefix('|')?, Last::Operator),
            '@' | '\\' => return None,
            '>' if printing == Some(0) => {
                let quoted = after.trim_start_matches('>').trim_ascii_start().strip_prefix('"')?;
                let (name, after) = quoted.split_once('"').filter(|(name, _)| !name.contains('\\'))?;
                after.trim_ascii_start().strip_prefix([';', '}'])?;
                acts.push(Act::Writes(name.to_owned()));
                (after, Last::Operand)
            }
            '+' | '-' if after.starts_with(c) => (&after[1..], Last::Either),
            ' ' | '\t' => (after, last),
            _ => {
                printing = match c {
                    '(' => printing.map(|depth| depth + 1),
                    ')' => printing.map(|depth| depth.saturating_sub(1)),
                    ';' | '}' => None,
                    _ => printing,
                };
                let last = match c {
                    '0'..='9' | '.' | ']' => Last::Operand,
                    ')' | '$' => Last::Either,
                    _ => Last::Operator,
                };
                (after, last)
            }
        };
    }
    Some(())
}

fn is_keyword(word: &str) -> bool {
    matches!(
        word,
        "return"
            | "case"
            | "do"
            | "else"
            | "in"
            | "exit"
            | "length"
            | "delete"
            | "next"
            | "nextfile"
            | "break"
            | "continue"
    )
}

fn is_harmless_however_read(rest: &str) -> bool {
    !rest.contains(['>', '|', '@']) && !rest.contains("\\\n") && !ESCAPES.iter().any(|escape| rest.contains(escape))
}

/// What follows the closing `delimiter`. `None` also for a slash in brackets, on which awks differ.
fn skip_quoted(text: &str, delimiter: char) -> Option<&str> {
    let (mut chars, mut open, mut since_open) = (text.chars(), 0_usize, 0);
    loop {
        since_open += 1;
        match chars.next()? {
            c if c == delimiter => return (open == 0).then_some(chars.as_str()),
            '\\' => _ = chars.next()?,
            '\n' => return None,
            '[' if delimiter == '/' => (open, since_open) = (open + 1, 0),
            '^' if since_open == 1 => since_open = 0,
            ']' if since_open > 1 => open = open.saturating_sub(1),
            _ => {}
        }
    }
}
