//! Words → arguments: variables, substitutions, `~`, braces and wildcards.

use std::borrow::Cow;
use std::rc::Rc;

use super::state::{State, Value};
use super::{Evaluator, Source, braces, guesses};
use crate::arg::{Arg, Shape, pattern_chars, push_escaped};
use crate::syntax::{Command, Dialect, Form, Joint, Piece, Redirect, Word, name_length};
use crate::{limits, variables};

/// Where a word stands, which decides how far it is expanded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Argument,
    /// An assignment's value, a here-document or an operand of `[[`: always one word, with no wildcards.
    Value,
}

/// A word, part of the way through its expansion.
#[derive(Default)]
struct Field<'a> {
    /// The known start. If `is_pattern`, its quoted characters are escaped.
    text: Cow<'a, str>,
    is_pattern: bool,
    computed: bool,
    splits: bool,
    has_number: bool,
    has_match: bool,
    has_quotes: bool,
    /// It holds a value that was set on this command line.
    hides_value: bool,
    /// It is nothing but unquoted expansions that may be empty.
    may_vanish: bool,
}

impl<'a> Field<'a> {
    fn push_live(&mut self, text: &str) {
        if !self.computed {
            self.text.to_mut().push_str(text);
        }
        self.may_vanish &= text.is_empty();
    }

    fn push_quoted(&mut self, text: &str) {
        if self.is_pattern && !self.computed {
            // Whether `!` or `-` is quoted matters between brackets.
            self.computed = self.text.rfind('[') > self.text.rfind(']') && has_wildcard(&format!("{}]", self.text));
            self.splits |= self.computed;
            push_escaped(self.text.to_mut(), text);
            self.may_vanish &= text.is_empty();
        } else {
            self.push_live(text);
        }
    }

    fn push_value(&mut self, value: &Value, quoted: bool) {
        self.may_vanish &= !quoted;
        match value {
            Value::Text(text) if quoted || !text.contains([' ', '\t', '\n', '*', '?', '[', '\\']) => {
                self.push_quoted(text)
            }
            Value::Match(pattern) if quoted && self.is_pattern && !self.has_match => {
                self.has_match = true;
                self.push_live(pattern);
            }
            Value::Number { may_be_empty } => {
                let may_vanish = self.may_vanish && *may_be_empty;
                self.push_live("0");
                (self.has_number, self.may_vanish) = (true, may_vanish);
            }
            _ => {
                self.computed = true;
                self.splits |= !quoted;
            }
        }
    }
}

impl Evaluator<'_> {
    /// Expands a word that is always one argument.
    pub(super) fn value<'a>(&mut self, word: &'a Word<'a>, source: &Source<'_>, state: &State) -> Arg<'a> {
        let mut args = Vec::new();
        self.expand(word, Position::Value, source, state, &mut args);
        args.pop().unwrap_or(Arg::literal(""))
    }

    pub(super) fn arguments<'a>(&mut self, words: &'a [Word<'a>], source: &Source<'_>, state: &State) -> Vec<Arg<'a>> {
        let mut args = Vec::with_capacity(words.len());
        for word in words {
            self.expand(word, Position::Argument, source, state, &mut args);
        }
        args
    }

    /// Appends the arguments that `word` becomes, and analyses the commands inside it.
    pub(super) fn expand<'a>(
        &mut self,
        word: &'a Word<'a>,
        position: Position,
        source: &Source<'_>,
        state: &State,
        args: &mut Vec<Arg<'a>>,
    ) {
        let raw = word.raw;
        if !self.spend(raw.len() + 8) {
            return args.push(Arg::added());
        }
        match word.pieces.as_slice() {
            [] => args.push(Arg { text: raw.into(), raw, shape: Shape::Literal }),
            [Piece::Quoted(text)] => args.push(Arg { text: Cow::Borrowed(text), raw, shape: Shape::Literal }),
            [Piece::Process(script)] => {
                let was_piped = std::mem::replace(&mut self.is_piped, true);
                self.script(script, source, state.clone());
                (self.is_piped, self.substituted_output) = (was_piped, self.output.take());
                args.push(Arg { text: "".into(), raw, shape: Shape::Pipe });
            }
            [Piece::Variable { name, quoted: false }]
                if position == Position::Argument
                    && let Some(Value::Text(text)) = state.get(name)
                    && !text.contains(['*', '?', '[', '\\']) =>
            {
                self.spend(text.len() * 8);
                args.extend(
                    text.split([' ', '\t', '\n']).filter(|w| !w.is_empty()).map(|w| Arg::literal(w.to_owned())),
                );
            }
            pieces => {
                let mut field = self.field(pieces, position, source, state);
                // dash has no brace expansion.
                field.computed |= source.dialect == Dialect::Posix && field.is_pattern && braces::are_live(&field.text);
                let start = args.len();
                // Some shells let `.*` match `..`, so the pattern is unknown. It matches at least the hidden files.
                let is_hidden_glob = field.is_pattern
                    && !field.computed
                    && field.text.rsplit('/').next().is_some_and(|name| matches!(name, ".*" | ".?*" | ".**"));
                if is_hidden_glob && self.should_guess() {
                    let directory_length = field.text.rfind('/').map_or(0, |slash| slash + 1);
                    field.text.to_mut().replace_range(directory_length.., ".[!.]*");
                }
                finish(field, word, state, args);
                self.spend(args[start..].iter().map(|arg| arg.text.len() + 8).sum());
            }
        }
    }

    fn field<'a>(&mut self, pieces: &[Piece<'_>], position: Position, source: &Source<'_>, state: &State) -> Field<'a> {
        let is_value = position == Position::Value;
        let is_pattern = pieces.iter().any(|piece| match piece {
            Piece::Bare(text) => !is_value && text.contains(['*', '?', '[', '{']),
            Piece::Variable { name, .. } => !is_value && matches!(state.get(name), Some(Value::Match(_))),
            _ => false,
        });
        let mut field = Field { is_pattern, may_vanish: !is_value, ..Field::default() };
        let assigns = is_value || matches!(pieces.first(), Some(Piece::Bare(first)) if is_assignment(first));
        let mut in_braces = false;
        for (index, piece) in pieces.iter().enumerate() {
            match piece {
                Piece::Bare(text) => {
                    let rest =
                        if index == 0 { self.word_start(text, pieces.len() == 1, state, &mut field) } else { text };
                    // bash expands these tildes in whatever looks like an assignment.
                    field.computed |= assigns && (rest.contains("=~") || rest.contains(":~"));
                    // Braces expand first, so `$a{b,c}` names other variables.
                    let follows_variable =
                        index > 0 && matches!(pieces[index - 1], Piece::Variable { quoted: false, .. });
                    if is_pattern && follows_variable && (in_braces || rest.starts_with('{')) {
                        (field.text, field.computed, field.splits) = ("".into(), true, true);
                    }
                    in_braces |= rest.contains('{');
                    field.push_live(rest);
                    field.splits |= field.computed && is_pattern;
                }
                Piece::Quoted(text) => {
                    (field.has_quotes, field.may_vanish) = (true, false);
                    field.push_quoted(text);
                }
                Piece::Variable { name, quoted } => {
                    field.hides_value |= state.get(name).is_some();
                    field.has_quotes = true;
                    let value = self.variable(name, state);
                    let is_whole = (*quoted && *name != "@") || is_value || self.keeps_whole(&value);
                    field.push_value(&value, is_whole);
                }
                Piece::Derived { name, operand, quoted, operator } => {
                    let current = self.variable(name, state);
                    let operand = self.field(operand, Position::Value, source, state);
                    let likely =
                        guesses::guess_derived(&current, operator, (!operand.computed).then_some(&operand.text));
                    let value =
                        likely.filter(|_| self.should_guess()).map_or(Value::Unknown, |text| Value::Text(text.into()));
                    field.push_value(&value, (*quoted && *name != "@") || is_value);
                }
                Piece::Substitution { script, quoted } => {
                    field.has_quotes = true;
                    field.push_value(&self.substitute(script, source, state), *quoted || is_value);
                }
                Piece::Process(script) => {
                    self.script(script, source, state.clone());
                    field.push_value(&Value::Unknown, true);
                }
                Piece::Arithmetic(expression) => {
                    self.arithmetic(expression, source, &mut state.clone(), false);
                    field.push_value(&Value::Number { may_be_empty: false }, !state.tampered || is_value);
                }
            }
            field.computed |= field.text.len() > if is_pattern { limits::VALUE } else { limits::LENGTH };
        }
        field
    }

    /// Whether `value` is the file name of a running loop, which then has the caller check that no name splits.
    fn keeps_whole(&mut self, value: &Value) -> bool {
        let Value::Match(pattern) = value else { return false };
        let is_plain = !pattern.contains(|c: char| c.is_whitespace() || c == '\\');
        let running = self.loop_patterns.iter_mut().find(|(running, _)| is_plain && Rc::ptr_eq(running, pattern));
        running.map(|(_, is_unquoted)| *is_unquoted = true).is_some()
    }

    /// Expands a leading `~`, and returns the rest of `text`.
    fn word_start<'t>(&mut self, text: &'t str, is_whole: bool, state: &State, field: &mut Field<'_>) -> &'t str {
        let home = self.context.home.filter(|_| !state.tampered);
        // bash expands the tilde in `of=~/a` and `export A=~/a`, but other shells may not.
        if let Some((name, value)) = text.split_once('=')
            && let Some(home) = home
            && is_assignment(text)
            && (value.starts_with("~/") || (value == "~" && is_whole))
            && self.should_guess()
        {
            field.push_quoted(&format!("{name}={home}"));
            return &value[1..];
        }
        match (text.strip_prefix('~'), home) {
            (Some(rest), Some(home)) if rest.starts_with('/') || (rest.is_empty() && is_whole) => {
                field.push_quoted(home);
                return rest;
            }
            // `~NAME` is some user's home directory.
            (Some(rest), Some(home)) if name_length(rest) > 0 && self.should_guess() => {
                field.push_quoted(home);
                return &rest[name_length(rest)..];
            }
            (Some(_), _) => field.computed = true,
            // zsh turns `=name` into the path of a program.
            (None, _) => field.computed = text.strip_prefix('=').is_some_and(|name| name_length(name) > 0),
        }
        text
    }

    fn variable(&mut self, name: &str, state: &State) -> Value {
        if let Some(value) = state.get(name) {
            return value.clone();
        }
        self.saw_secret |= variables::may_hold_secret(name);
        match (name, self.context.home, state.directories.all()) {
            _ if state.tampered => Value::Unknown,
            ("HOME", Some(home), _) => Value::Text(home.into()),
            ("PWD", _, [directory]) => Value::Text(directory.as_str().into()),
            ("?" | "$" | "#" | "RANDOM" | "SECONDS" | "LINENO" | "UID" | "PPID", ..) => {
                Value::Number { may_be_empty: false }
            }
            ("!", ..) => Value::Number { may_be_empty: true },
            _ => Value::Unknown,
        }
    }

    /// Analyses the script of a command substitution, and returns what is known of its output.
    fn substitute(&mut self, script: &[Command<'_>], source: &Source<'_>, state: &State) -> Value {
        let was_piped = std::mem::replace(&mut self.is_piped, true);
        self.script(script, source, state.clone());
        self.is_piped = was_piped;
        let output = self.output.take();
        let Some((Command { form: Form::Simple { assignments, words }, redirects, .. }, before)) = script.split_last()
        else {
            return Value::Unknown;
        };
        // A redirection could add what an earlier command writes to standard error, or an error message.
        let is_pipeline = before.iter().all(|command| command.joint == Joint::Pipe);
        if state.tampered || !assignments.is_empty() || !is_pipeline {
            return Value::Unknown;
        }
        match (words.as_slice(), redirects.as_slice()) {
            ([cat], [Redirect::Heredoc(index)]) if cat.raw == "cat" && before.is_empty() => {
                let pieces = source.heredocs.get(*index).map_or(&[][..], |body| &body.pieces);
                let text: Option<String> = pieces
                    .iter()
                    .map(|piece| if let Piece::Quoted(text) = piece { Some(&**text) } else { None })
                    .collect();
                text.map_or(Value::Unknown, |text| Value::Text(text.trim_end_matches('\n').into()))
            }
            ([pwd], []) if pwd.raw == "pwd" => self.variable("PWD", state),
            (_, [])
                if words.iter().map(|word| word.raw).eq(["git", "rev-parse", "--show-toplevel"])
                    && state.directories.all() == [self.context.cwd] =>
            {
                self.context.checkout.map_or(Value::Unknown, |top| Value::Text(top.into()))
            }
            // These are the default locations. Another one would hold the same sources.
            ([go, env, name], []) if (go.raw, env.raw) == ("go", "env") && before.is_empty() => {
                match (name.raw, self.context.home) {
                    ("GOMODCACHE", Some(home)) => Value::Text(format!("{home}/go/pkg/mod").into()),
                    ("GOROOT", _) => Value::Text("/usr/local/go".into()),
                    _ => Value::Unknown,
                }
            }
            (_, [] | [Redirect::Read(_)]) if prints_number(words) => Value::Number { may_be_empty: true },
            _ => output
                .filter(|_| self.should_guess())
                .map_or(Value::Unknown, |text| Value::Text(text.trim_end_matches('\n').into())),
        }
    }

    /// Checks an arithmetic expression. bash evaluates what a variable in it holds, and that can run commands.
    pub(super) fn arithmetic(
        &mut self,
        pieces: &[Piece<'_>],
        source: &Source<'_>,
        state: &mut State,
        may_assign: bool,
    ) {
        let mut text = String::new();
        let mut is_safe = true;
        for piece in pieces {
            if let Piece::Bare(bare) = piece {
                text += bare;
                continue;
            }
            let field = self.field(std::slice::from_ref(piece), Position::Value, source, state);
            is_safe &= !text.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
            is_safe &= !field.computed && field.text.bytes().all(|byte| byte.is_ascii_digit());
            text += &field.text;
        }
        for expression in text.split([';', ',']) {
            let expression = expression.trim_ascii_start();
            let (first, rest) = expression.split_at(name_length(expression));
            let rest = rest.trim_ascii_start();
            let is_set = !first.is_empty() && rest.starts_with('=') && !rest.starts_with("==");
            let comparisons = ["==", "!=", "<=", ">="]
                .iter()
                .map(|sign| expression.matches(sign).map(|s| s.matches('=').count()).sum::<usize>());
            let assigns = expression.matches('=').count() > comparisons.sum()
                || ["++", "--", "<<=", ">>="].iter().any(|sign| expression.contains(sign));
            let words =
                (if is_set { rest } else { expression }).split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let read: Vec<_> = words.filter(|word| name_length(word) > 0).collect();
            is_safe &= read.iter().all(|name| self.variable(name, state).is_number());
            // Only the first expression is sure to be evaluated, since a later one may follow an error.
            is_safe &=
                !is_set || text.trim_ascii_start().starts_with(expression) || self.variable(first, state).is_number();
            for name in read.into_iter().chain(is_set.then_some(first)).filter(|_| assigns) {
                is_safe &= !variables::is_sensitive(name);
                // An expansion cannot update the state, so the variable must already be a number that is not followed.
                is_safe &= may_assign || matches!(state.get(name), Some(Value::Number { .. }));
                let may_fail = is_set && !rest[1..].trim_ascii().bytes().all(|byte| byte.is_ascii_digit());
                let is_number = !may_fail || self.variable(name, state).is_number();
                state.set(name, if is_number { Value::Number { may_be_empty: !is_set } } else { Value::Unknown });
            }
        }
        if !is_safe {
            self.refuse("it does arithmetic on a value that is not known, which can run code");
        }
    }
}

pub fn is_assignment(text: &str) -> bool {
    let length = name_length(text);
    length > 0 && (text[length..].starts_with(['=', '[']) || text[length..].starts_with("+="))
}

/// Whether a command prints one number or hash, or nothing.
fn prints_number(words: &[Word<'_>]) -> bool {
    let raw: Vec<_> = words.iter().map(|word| word.raw).collect();
    match raw.as_slice() {
        ["wc", "-l" | "-c" | "-w"] | ["date", "+%s"] | ["nproc"] | ["id", "-u" | "-g"] => true,
        ["git", "rev-parse", "HEAD"] | ["git", "rev-parse", "--short", "HEAD"] => true,
        ["git", "merge-base", ..] => words.iter().all(|word| word.pieces.is_empty() && !word.raw.starts_with('-')),
        _ => false,
    }
}

fn has_wildcard(pattern: &str) -> bool {
    let mut in_brackets = false;
    pattern_chars(pattern).filter(|(.., live)| *live).any(|(_, c, _)| {
        in_brackets |= c == '[';
        matches!(c, '*' | '?') || (in_brackets && c == ']')
    })
}

pub fn unescape(pattern: &str) -> String {
    pattern_chars(pattern).map(|(_, c, _)| c).collect()
}

fn finish<'a>(field: Field<'a>, word: &Word<'a>, state: &State, args: &mut Vec<Arg<'a>>) {
    let computed = |text: Cow<'a, str>, splits| Arg { text, raw: word.raw, shape: Shape::Computed { splits } };
    let raw = if field.hides_value { "" } else { word.raw };
    if field.computed || (field.has_number && field.is_pattern) {
        let end = field.text.find(|c| (field.has_number && c == '0') || (field.is_pattern && "*?[{\\".contains(c)));
        let known = &field.text[..end.unwrap_or(field.text.len())];
        let has_live_pattern = word.pieces.iter().any(|piece| matches!(piece, Piece::Bare(_))) && field.is_pattern;
        args.push(computed(known.to_owned().into(), field.splits || has_live_pattern));
    } else if field.has_number {
        args.push(Arg { text: field.text, raw: word.raw, shape: Shape::Number { may_vanish: field.may_vanish } });
    } else if !field.is_pattern {
        if !field.may_vanish {
            args.push(Arg { text: field.text, raw, shape: Shape::Literal });
        }
    } else if !braces::are_live(&field.text) {
        let one = field.has_match
            && !word.pieces.iter().any(|piece| matches!(piece, Piece::Bare(text) if text.contains(['*', '?', '['])));
        let arg = glob(field.text.into_owned(), if field.has_match { word.raw } else { raw }, one, state);
        args.push(arg.filter(|_| one == field.has_match).unwrap_or(computed("".into(), true)));
    } else {
        let words = braces::expand(&field.text, field.has_quotes).filter(|_| !field.has_match && !state.tampered);
        let expanded = words.and_then(|words| {
            let is_plain = |word: &String| !word.is_empty() && !word.starts_with('~') && !word.contains("=~");
            words
                .into_iter()
                .map(|word| glob(Some(word).filter(is_plain)?, "", false, state))
                .collect::<Option<Vec<_>>>()
        });
        args.extend(expanded.unwrap_or_else(|| vec![computed("".into(), true)]));
    }
}

/// `None` for a pattern that shells match in different ways.
fn glob<'a>(pattern: String, raw: &'a str, one: bool, state: &State) -> Option<Arg<'a>> {
    let text = unescape(&pattern).into();
    if !has_wildcard(&pattern) {
        return Some(Arg { text, raw, shape: Shape::Literal });
    }
    let may_match_parent = |name: &str| {
        name.strip_prefix('.').is_some_and(|rest| match rest.trim_matches('*') {
            "" | "." | "?" => !matches!(rest, "" | "."),
            rest => rest.starts_with('[') && !rest.starts_with("[!.]") && !rest.starts_with("[^.]"),
        })
    };
    let is_odd =
        ["[:", "[=", "[."].iter().any(|class| pattern.contains(class)) || pattern.split('/').any(may_match_parent);
    (!is_odd && !state.tampered).then_some(Arg { text, raw, shape: Shape::Glob { pattern, one } })
}
