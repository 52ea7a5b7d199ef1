//! Simple commands: assignments, words and redirections.

use super::expand::{Position, is_assignment};
use super::invoke::Site;
use super::paths::Input;
use super::spell::{self, Offer};
use super::state::{Outcome, State, Value};
use super::{Evaluator, Source, guesses};
use crate::arg::{Arg, Shape};
use crate::syntax::{Assignment, Piece, Redirect, Word};
use crate::{Effects, Part, Spelling, limits, variables};

pub struct Simple<'a> {
    pub written: &'a str,
    pub assignments: &'a [Assignment<'a>],
    pub words: &'a [Word<'a>],
    pub redirects: &'a [Redirect<'a>],
    pub input: Input,
}

impl Evaluator<'_> {
    pub(super) fn simple(&mut self, command: &Simple<'_>, source: &Source<'_>, mut state: State) -> Outcome {
        let mut args = Vec::with_capacity(command.words.len() + command.assignments.len());
        let declares = command
            .words
            .first()
            .is_some_and(|word| matches!(word.raw, "export" | "local" | "declare" | "typeset" | "readonly"));
        for word in command.words {
            // Such an assignment is not split, but its braces are expanded.
            let has_braces =
                || word.pieces.iter().any(|piece| matches!(piece, Piece::Bare(text) if text.contains('{')));
            let position =
                if declares && is_assignment(word.raw) && !has_braces() { Position::Value } else { Position::Argument };
            self.expand(word, position, source, &state, &mut args);
        }

        let mut own = self.new_part();
        let mut assigned = state.clone();
        let assignments: Vec<_> = command
            .assignments
            .iter()
            .map(|assignment| self.assignment(assignment, source, &mut assigned, &mut own))
            .collect();
        let count = assignments.len();
        self.carried_by_words(&assignments, !args.is_empty(), &state.directories);
        // Shells differ on whether redirections see the new values, and on whether those outlast the command.
        let is_only_read = args.first().is_some_and(|program| program.is("read"))
            && command.assignments.iter().all(|assignment| assignment.name == "IFS");
        let either = if count == 0 || is_only_read { state.clone() } else { assigned.clone().or(&state) };
        let input = self.redirect(command.redirects, source, &either, &mut own);

        if args.is_empty() {
            if !own.effects.is_empty() {
                self.spell_exactly(&assignments, &mut own);
            }
            self.finish(own);
            return assigned.into();
        }
        state = either;
        let is_shell = matches!(args[0].as_literal(), Some("bash" | "sh" | "zsh" | "source" | "."));
        let input = input.or(self.substituted_output.take().filter(|_| is_shell).map(Input::PipedText));
        let input = input.as_ref().unwrap_or(&command.input);
        let mut listing = None;
        let output = match input {
            _ if !self.is_piped => None,
            Input::Text(Some(text)) | Input::PipedText(text)
                if let Some(output) = guesses::guess_filter_output(&args, text) =>
            {
                Some(output)
            }
            _ => guesses::guess_output(&args),
        };
        let (mut part, outcome) = if let Some(done) = self.function_call(&args, count, &state) {
            done
        } else if let Some(done) = (count == 0 || is_only_read).then(|| self.builtin(&args, &state)).flatten() {
            done
        } else {
            args.splice(..0, assignments);
            let invocation = self.assigned(&args, count, &Site { directories: &state.directories, input });
            if invocation.is_builtin {
                after_builtin(&args[count..], &mut state);
            }
            listing = invocation.listing;
            (invocation.part, state.into())
        };
        part.paths.append(&mut own.paths);
        if own.effects.has(Effects::NETWORK) {
            part.effects |= Effects::NETWORK;
        }
        if self.saw_secret && part.effects.is_empty() {
            part.suggestion = None;
        }
        if !command.redirects.is_empty() && command.written.len() <= limits::VALUE {
            part.spellings.push(Spelling::for_allow(usize::MAX, command.written.to_owned()));
        }
        // Error messages must not join the names.
        let is_quiet = |redirect: &Redirect<'_>| matches!(redirect, Redirect::Write(word) if word.raw == "/dev/null");
        self.listing = listing.filter(|_| command.redirects.iter().all(is_quiet));
        self.output = output;
        self.finish(part);
        outcome
    }

    /// Sets a variable, and returns the assignment as a word.
    fn assignment<'a>(
        &mut self,
        assignment: &'a Assignment<'a>,
        source: &Source<'_>,
        state: &mut State,
        part: &mut Part,
    ) -> Arg<'a> {
        let Assignment { raw, name, values, replaces } = assignment;
        let value = match values.as_slice() {
            [word] if *replaces => self.value(word, source, state),
            words => {
                let args = self.arguments(words, source, state);
                self.list_globs(&args, &state.directories, part);
                Arg { shape: Shape::Computed { splits: false }, ..Arg::added() }
            }
        };
        assign(name, value_of(&value), state, part);
        let hides_value = value.raw.is_empty() && !value.text.is_empty();
        Arg {
            text: format!("{name}={}", value.text).into(),
            raw: if hides_value { "" } else { raw },
            shape: value.shape,
        }
    }

    fn function_call(&mut self, args: &[Arg<'_>], assignments: usize, state: &State) -> Option<(Part, Outcome)> {
        let is_sure = state.function(args.first()?.as_literal()?)?;
        let mut part = self.new_part();
        spell::add(&mut part.spellings, args, Some(0));
        self.list_globs(args, &state.directories, &mut part);
        if !is_sure || assignments > 0 {
            part.unknown = Some("it calls a function in a way that cannot be followed".into());
        }
        // The body was analysed where it was defined.
        let mut state = state.clone();
        state.lose_track();
        Some((part, state.into()))
    }

    /// Lets only a rule that names all of `args` allow them.
    pub(super) fn spell_exactly(&self, args: &[Arg<'_>], part: &mut Part) {
        spell::add(&mut part.spellings, args, Some(args.len()));
        part.suggestion = spell::suggestion(args, Offer::Exact, 0);
    }

    /// Keeps the part of the present command, if it does anything.
    pub(super) fn finish(&mut self, mut part: Part) {
        if std::mem::take(&mut self.saw_secret) {
            part.effects |= Effects::SECRETS;
        }
        if !(part.is_read_only() && part.spellings.is_empty() && part.paths.is_empty()) {
            self.keep(part);
        }
    }

    pub(super) fn keep(&mut self, mut part: Part) {
        if part.unknown.is_some() {
            part.suggestion = None;
            part.equivalents.clear();
            part.spellings.iter_mut().for_each(|spelling| spelling.allow_from = None);
        }
        self.parts.push(part);
    }
}

/// A builtin that was not followed may have changed anything.
fn after_builtin(args: &[Arg<'_>], state: &mut State) {
    // A sourced file runs code of its own anyway, and seldom changes directory.
    if args.first().is_some_and(|name| name.is("source") || name.is(".")) {
        state.forget_variables();
    } else {
        state.lose_track();
    }
}

pub fn value_of(arg: &Arg<'_>) -> Value {
    match arg.shape {
        Shape::Literal if arg.text.len() <= limits::VALUE => Value::Text((*arg.text).into()),
        Shape::Number { .. } if arg.text == "0" => Value::Number { may_be_empty: !arg.raw.contains("$((") },
        _ => Value::Unknown,
    }
}

/// Sets a variable of the shell. `part` is no longer read-only if that can change later commands.
pub fn assign(name: &str, value: Value, state: &mut State, part: &mut Part) {
    let text = if let Value::Text(text) = &value { Some(&**text) } else { None };
    if variables::is_sensitive(name) && !variables::is_harmless(name, text) && !(name == "_" && text.is_none()) {
        part.effects |= Effects::CHANGES;
        part.caution.get_or_insert_with(|| format!("setting `{name}` can change what later commands do"));
    }
    state.tampered |= variables::steers_expansion(name);
    // The shell gives some of these values of its own.
    state.set(name, if variables::is_sensitive(name) { Value::Unknown } else { value });
}
