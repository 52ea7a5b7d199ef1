//! The options and operands of a command under their canonical names, recorded for [signatures](crate::signature).

use std::borrow::Cow;

use super::Reading;
use super::table::{Flag, Kind, Traits};
use crate::arg::Arg;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ParsedOption {
    pub name: Cow<'static, str>,
    pub value: Option<String>,
    pub is_listed: bool,
}

pub struct ParsedOperand {
    pub index: usize,
    pub text: String,
    /// It follows an unlisted option, or is part of an option's value.
    pub may_be_value: bool,
}

#[derive(Default)]
pub struct ParsedArguments {
    pub options: Vec<ParsedOption>,
    pub operands: Vec<ParsedOperand>,
}

impl Reading<'_> {
    /// Whether the operands are a list in which position does not matter, as those of `rm` and `git push` are.
    pub fn has_operand_list(&self) -> bool {
        self.entry.operands().is_some_and(|kinds| !kinds.iter().any(|kind| matches!(kind, Kind::Task | Kind::Script)))
    }

    pub(super) fn record_flag(&mut self, flag: &'static Flag, value: Option<&Arg<'_>>, index: usize) {
        let Some(parsed) = &mut self.parsed else { return };
        let is_kill =
            |signal: &Arg<'_>| ["9", "KILL", "SIGKILL"].iter().any(|name| signal.text.eq_ignore_ascii_case(name));
        if flag.kind() == Some(Kind::Signal) && value.is_some_and(is_kill) {
            return self.record_implied("-KILL");
        }
        let value = value.map(|value| value.text.to_string());
        if let Some((_, rest)) = value.as_deref().and_then(|value| value.split_once(' ')) {
            parsed.operands.push(ParsedOperand { index, text: rest.to_owned(), may_be_value: true });
        }
        for name in flag.canonical_names() {
            parsed.options.push(ParsedOption { name: name.into(), value: value.clone(), is_listed: true });
        }
    }

    /// Records an option that an operand or a setting amounts to.
    pub(super) fn record_implied(&mut self, name: &'static str) {
        if let Some(parsed) = &mut self.parsed {
            parsed.options.push(ParsedOption { name: name.into(), value: None, is_listed: true });
        }
    }

    /// An attached `value` becomes an operand, so that `--env=prod` equals `--env prod`.
    pub(super) fn record_unlisted(&mut self, name: &str, value: Option<&Arg<'_>>, index: usize) {
        let Some(parsed) = &mut self.parsed else { return };
        parsed.options.push(ParsedOption { name: name.to_owned().into(), value: None, is_listed: false });
        parsed.operands.extend(value.map(|value| ParsedOperand {
            index,
            text: value.text.to_string(),
            may_be_value: true,
        }));
    }

    pub(super) fn record_operand(&mut self, arg: &Arg<'_>, index: usize, may_be_value: bool) {
        if self.parsed.is_none() {
            return;
        }
        let mut text = &*arg.text;
        if self.entry.operands().is_some_and(|kinds| kinds.contains(&Kind::Refspec)) {
            match text.as_bytes() {
                [b'+', ..] => self.record_implied("--force"),
                [b':', _, ..] => self.record_implied("--delete"),
                _ => {}
            }
            let destination = text.trim_start_matches('+').rsplit(':').next().unwrap_or(text);
            text = destination.strip_prefix("refs/heads/").unwrap_or(destination);
        }
        if let Some(parsed) = &mut self.parsed {
            parsed.operands.push(ParsedOperand { index, text: text.to_owned(), may_be_value });
        }
    }

    /// Records the arguments of a program whose options the table does not sort, such as `find` and `echo`.
    pub(super) fn record_words(&mut self, args: &[Arg<'_>]) {
        for (index, arg) in args.iter().enumerate().skip(1) {
            if arg.text.starts_with('-') {
                self.record_unlisted(&arg.text, None, index);
            } else {
                self.record_operand(arg, index, self.traits.has(Traits::FIND));
            }
        }
    }
}
