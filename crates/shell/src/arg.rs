//! An argument, after the shell has expanded it as far as can be known.

use std::borrow::Cow;
use std::rc::Rc;

use crate::Walk;

#[derive(Clone)]
pub struct Arg<'a> {
    /// The value, or as much of its start as is known. A glob has its wildcards, and a computed number is `0`.
    pub text: Cow<'a, str>,
    /// The word as written. Empty where that would hide the value, as it does for a variable set on the same line.
    pub raw: &'a str,
    pub shape: Shape,
}

#[derive(Clone)]
pub enum Shape {
    Literal,
    /// The names that match a pattern, or just `one` of them, in a loop.
    Glob {
        pattern: String,
        one: bool,
    },
    /// Only digits are computed. An unquoted substitution that prints nothing leaves no argument at all.
    Number {
        may_vanish: bool,
    },
    /// Unquoted, it `splits` into any number of arguments.
    Computed {
        splits: bool,
    },
    /// The name of a pipe to a process substitution.
    Pipe,
    /// The files that `find` puts in the place of `{}`.
    Found(Rc<Found>),
}

pub struct Found {
    pub roots: Vec<Arg<'static>>,
    pub walk: Walk,
}

impl<'a> Arg<'a> {
    pub fn literal(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), raw: "", shape: Shape::Literal }
    }

    /// Any number of arguments that a program adds as it runs.
    pub fn added() -> Self {
        Self { text: "".into(), raw: "…", shape: Shape::Computed { splits: true } }
    }

    pub fn as_literal(&self) -> Option<&str> {
        matches!(self.shape, Shape::Literal).then_some(&self.text)
    }

    /// Whether it is computed in such a way that a program could take it for any option.
    pub fn could_be_any_option(&self) -> bool {
        match self.shape {
            Shape::Literal | Shape::Pipe | Shape::Found(_) => false,
            Shape::Computed { splits: true } => true,
            // `-j$(nproc)` is a job count.
            Shape::Number { .. } if self.text == "-j0" => false,
            Shape::Number { .. } => {
                self.text.trim_start_matches('0').strip_prefix('-').is_some_and(|rest| rest.contains(|c| c != '0'))
            }
            Shape::Computed { .. } if self.text.is_empty() => true,
            _ => self.text.starts_with('-') && !self.known().contains('='),
        }
    }

    pub fn is(&self, text: &str) -> bool {
        self.as_literal() == Some(text)
    }

    /// The start of the value that is certain.
    pub fn known(&self) -> &str {
        match self.shape {
            Shape::Glob { .. } => self.text.split(['*', '?', '[']).next().unwrap_or_default(),
            Shape::Number { .. } => self.text.split('0').next().unwrap_or_default(),
            Shape::Found(_) => "",
            _ => &self.text,
        }
    }

    pub fn splits(&self) -> bool {
        matches!(self.shape, Shape::Computed { splits: true })
    }

    /// Whether it is exactly one argument.
    pub fn is_single(&self) -> bool {
        !matches!(
            self.shape,
            Shape::Computed { splits: true }
                | Shape::Glob { one: false, .. }
                | Shape::Number { may_vanish: true }
                | Shape::Found(_)
        )
    }

    /// What follows the first `length` bytes, such as the value in `--name=value`.
    pub fn after(&self, length: usize) -> Self {
        let text = match &self.text {
            Cow::Borrowed(text) => text.get(length..).unwrap_or_default().into(),
            Cow::Owned(text) => text.get(length..).unwrap_or_default().to_owned().into(),
        };
        match self.shape {
            // The shell matches the whole word, and finds nothing. The program gets the wildcards.
            Shape::Literal | Shape::Glob { one: false, .. } => Self::literal(text),
            Shape::Glob { .. } => Self { text: "".into(), raw: self.raw, shape: Shape::Computed { splits: false } },
            _ => Self { text, raw: self.raw, shape: self.shape.clone() },
        }
    }

    pub fn to_static(&self) -> Arg<'static> {
        Arg { text: self.text.to_string().into(), raw: "", shape: self.shape.clone() }
    }
}

/// Appends `text` to a pattern, so that it matches only itself.
pub fn push_escaped(pattern: &mut String, text: &str) {
    for c in text.chars() {
        if matches!(c, '\\' | '*' | '?' | '[' | ']' | '{' | '}' | ',' | '~') {
            pattern.push('\\');
        }
        pattern.push(c);
    }
}

/// The characters of a pattern with their offsets, and whether each is live rather than escaped.
pub fn pattern_chars(pattern: &str) -> impl Iterator<Item = (usize, char, bool)> {
    let mut chars = pattern.char_indices();
    std::iter::from_fn(move || match chars.next()? {
        (_, '\\') => chars.next().map(|(at, c)| (at, c, false)),
        (at, c) => Some((at, c, true)),
    })
}
