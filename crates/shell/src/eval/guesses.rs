//! A second pass that fills in the likely value of what is computed, so that safety checks and deny rules see
//! `rm -rf "${DIR:-/}"` as `rm -rf /`. The first pass still reports the value as unknown.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Evaluator;
use super::state::Value;
use crate::arg::Arg;
use crate::{Part, limits};

impl Evaluator<'_> {
    /// Whether to use a likely value in place of an unknown one. The first pass only notes that there is one.
    pub(super) fn should_guess(&mut self) -> bool {
        self.has_guess = true;
        self.is_guessing
    }
}

/// Appends those of `guessed` that differ from `parts`. They need no allow of their own.
pub fn append_guessed(parts: &mut Vec<Part>, guessed: Vec<Part>) {
    let is_new = |(index, part): &(usize, Part)| part.unknown.is_none() && parts.get(*index) != Some(part);
    let added: Vec<_> = guessed.into_iter().enumerate().filter(is_new).collect();
    parts.extend(added.into_iter().map(|(_, part)| Part {
        delegated: true,
        suggestion: None,
        host_command: None,
        endpoints: Vec::new(),
        ..part
    }));
}

/// The likely value of `${NAME OPERATOR OPERAND}`, where `value` is that of `NAME`. A computed `operand` is `None`.
pub fn guess_derived(value: &Value, operator: &str, operand: Option<&str>) -> Option<String> {
    let text = match value {
        Value::Text(text) if !text.is_empty() => &**text,
        _ => return operand.filter(|_| matches!(operator, ":-" | "-")).map(str::to_owned),
    };
    let operand = operand.unwrap_or_default();
    let trimmed = match (operator, operand.strip_prefix('*'), operand.strip_suffix('*')) {
        (":+" | "+", ..) => Some(operand),
        ("#", Some(end), _) => text.split_once(end).map(|(_, rest)| rest),
        ("##", Some(end), _) => text.rsplit_once(end).map(|(_, rest)| rest),
        ("#" | "##", ..) => text.strip_prefix(operand),
        ("%", _, Some(start)) => text.rsplit_once(start).map(|(rest, _)| rest),
        ("%%", _, Some(start)) => text.split_once(start).map(|(rest, _)| rest),
        ("%" | "%%", ..) => text.strip_suffix(operand),
        ("/", ..) => {
            let (pattern, replacement) = operand.trim_start_matches('/').split_once('/').unwrap_or((operand, ""));
            let count = if operand.starts_with('/') { limits::GUESSES } else { 1 };
            return Some(text.replacen(pattern.trim_start_matches('/'), replacement, count));
        }
        _ => None,
    };
    Some(trimmed.unwrap_or(text).to_owned())
}

/// What the filter `args` is likely to print for the text `input`.
pub fn guess_filter_output(args: &[Arg<'_>], input: &str) -> Option<String> {
    let (program, options) = args.split_first()?;
    match program.as_literal()?.rsplit('/').next()? {
        "tee" => Some(input.to_owned()),
        "cat" if options.is_empty() => Some(input.to_owned()),
        "rev" => Some(input.lines().flat_map(|line| line.chars().rev().chain(['\n'])).collect()),
        "base64" if options.iter().any(|option| option.text.contains(['d', 'D'])) => {
            String::from_utf8(BASE64_STANDARD.decode(input.split_whitespace().collect::<String>()).ok()?).ok()
        }
        _ => None,
    }
}

/// What `echo` or `printf` is likely to print for `args`. Shells differ on escapes, so it is never certain.
pub fn guess_output(args: &[Arg<'_>]) -> Option<String> {
    let (program, rest) = args.split_first()?;
    let is_option = |word: &&str| matches!(*word, "-n" | "-e" | "-E" | "-ne" | "-en" | "--");
    let words = rest.iter().map(|arg| arg.as_literal().unwrap_or("_")).skip_while(is_option);
    let text = match program.as_literal()?.rsplit('/').next()? {
        "echo" => words.collect::<Vec<_>>().join(" "),
        "printf" => {
            let words: Vec<_> = words.collect();
            let (format, values) = words.split_first()?;
            let format = format.replace("%b", "%s");
            let slot_count = format.matches("%s").count();
            if slot_count == 0 || values.is_empty() {
                format
            } else if format.len() * values.len() > limits::LENGTH {
                return None;
            } else {
                let fill = |values: &[&str]| -> String {
                    let values = values.iter().copied().chain(std::iter::repeat(""));
                    format.split("%s").zip(values).flat_map(<[&str; 2]>::from).collect()
                };
                values.chunks(slot_count).map(fill).collect()
            }
        }
        _ => return None,
    };
    Some(text.replace("\\n", "\n"))
}

/// The command that `xargs` is likely to make of `command` and the text `input`.
pub fn guess_xargs_command(command: &[Arg<'_>], placeholder: Option<&str>, input: &str) -> Vec<Arg<'static>> {
    let input = input[..input.floor_char_boundary(limits::VALUE)].trim();
    let placeholder = placeholder.filter(|placeholder| !placeholder.is_empty());
    let substitute = |arg: &Arg<'_>| match (arg.as_literal(), placeholder) {
        (Some(text), Some(placeholder)) => Arg::literal(text.replacen(placeholder, input, 1)),
        _ => arg.to_static(),
    };
    let appended = input.split_whitespace().filter(|_| placeholder.is_none()).map(|word| Arg::literal(word.to_owned()));
    command.iter().take(limits::GUESSES).map(substitute).chain(appended).collect()
}
