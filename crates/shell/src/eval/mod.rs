//! A syntax tree → parts. It follows every path through the script, keeping what is known of the shell on each.

mod braces;
mod builtins;
mod carried;
mod equivalents;
mod expand;
mod guesses;
mod invoke;
mod moves;
mod paths;
mod simple;
mod spell;
mod state;

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

use self::paths::Input;
use self::simple::Simple;
use self::state::{Directories, Outcome, State, Value};
use crate::arg::{Arg, Shape};
use crate::programs::{File, Listing};
use crate::syntax::{self, Command, Dialect, Form, Joint, Word};
use crate::{Access, Context, Origin, Part, ProjectCode, Spelling, Walk, limits, programs};

/// The text that is being analysed: the command line, or a script quoted in it.
struct Source<'a> {
    text: &'a str,
    heredocs: &'a [Word<'a>],
    dialect: Dialect,
    is_quoted: bool,
}

struct Evaluator<'c> {
    context: &'c Context<'c>,
    parts: Vec<Part>,
    /// The command being analysed, in the original text.
    span: Range<usize>,
    depth: usize,
    work: usize,
    /// A word of the present command expands a variable that may hold a secret.
    saw_secret: bool,
    /// The states in which `break` and `continue` ran, in the loops that are open.
    jumps: Option<State>,
    loops: usize,
    /// The patterns of the running `for` loops, and whether a match of each is used without quotes.
    loop_patterns: Vec<(Rc<str>, bool)>,
    /// What the next command reads.
    input: Input,
    /// What the last simple command printed, if that was only names of files.
    listing: Option<Listing>,
    /// The present command writes to a pipe.
    is_piped: bool,
    /// What the last simple command probably wrote to its pipe.
    output: Option<String>,
    /// What the last process substitution of the present command probably prints.
    substituted_output: Option<String>,
    /// This is the pass that uses [likely values](guesses).
    is_guessing: bool,
    has_guess: bool,
}

pub fn parts(command: &str, context: &Context<'_>) -> Vec<Part> {
    let (mut parts, has_guess) = evaluate(command, context, false);
    equivalents::link_activations(&mut parts);
    // A line continuation inside a word, or `${A:=b}`, makes the line unknown, but its likely meaning is plain.
    if (command.contains("\\\n") || command.contains(":="))
        && matches!(parts.as_slice(), [only] if only.unknown.is_some())
    {
        let (mut joined, _) = evaluate(&command.replace("\\\n", "").replace(":=", ":-"), context, true);
        joined.iter_mut().for_each(|part| part.span = 0..command.len());
        guesses::append_guessed(&mut parts, joined);
    } else if has_guess {
        guesses::append_guessed(&mut parts, evaluate(command, context, true).0);
    }
    parts
}

/// Also returns whether any unknown value has a likely one.
fn evaluate(command: &str, context: &Context<'_>, is_guessing: bool) -> (Vec<Part>, bool) {
    let span = 0..command.len();
    let mut evaluator = Evaluator {
        context,
        parts: Vec::new(),
        span,
        depth: 0,
        work: 0,
        saw_secret: false,
        jumps: None,
        loops: 0,
        loop_patterns: Vec::new(),
        input: Input::Other,
        listing: None,
        is_piped: false,
        output: None,
        substituted_output: None,
        is_guessing,
        has_guess: false,
    };
    evaluator.text(command, Dialect::Bash, false, State::new(Directories::one(context.cwd)));
    if evaluator.work > limits::WORK {
        evaluator.parts.clear();
        evaluator.refuse("it expands to more than can be analysed");
    }
    for part in evaluator.parts.iter_mut().filter(|part| part.unknown.is_some()) {
        part.project_code = ProjectCode::Always;
    }
    moves::follow(&mut evaluator.parts);
    (evaluator.parts, evaluator.has_guess)
}

impl Evaluator<'_> {
    /// Counts work, and says whether any more may be done.
    fn spend(&mut self, bytes: usize) -> bool {
        self.work = self.work.saturating_add(bytes);
        self.work <= limits::WORK
    }

    fn new_part(&self) -> Part {
        Part { span: self.span.clone(), ..Part::default() }
    }

    fn refuse(&mut self, reason: impl Into<Cow<'static, str>>) {
        self.parts.push(Part { unknown: Some(reason.into()), ..self.new_part() });
    }

    fn text(&mut self, text: &str, dialect: Dialect, is_quoted: bool, mut state: State) -> Outcome {
        if !self.spend(text.len()) {
            return state.into();
        }
        match syntax::parse(text, dialect, self.depth) {
            Ok(tree) => {
                self.script(&tree.script, &Source { text, heredocs: &tree.heredocs, dialect, is_quoted }, state)
            }
            Err(reason) => {
                let text = text.trim();
                let text = text[..text.floor_char_boundary(limits::VALUE)].to_owned();
                let spellings = vec![Spelling { text, computed_from: Some(0), ..Spelling::default() }];
                self.parts.push(Part { unknown: Some(reason.into()), spellings, ..self.new_part() });
                state.lose_track();
                state.into()
            }
        }
    }

    fn script(&mut self, script: &[Command<'_>], source: &Source<'_>, state: State) -> Outcome {
        let mut outcome = Outcome::from(state);
        self.depth += 1;
        for chain in script.split_inclusive(|command| matches!(command.joint, Joint::Then | Joint::Background)) {
            let state = outcome.either();
            outcome = self.chain(chain, source, state.clone());
            if chain.last().is_some_and(|command| command.joint == Joint::Background) {
                outcome = state.into();
            }
        }
        self.depth -= 1;
        outcome
    }

    /// Pipelines joined by `&&` and `||`.
    fn chain(&mut self, chain: &[Command<'_>], source: &Source<'_>, state: State) -> Outcome {
        let mut outcome = Outcome::from(state);
        let mut joint = Joint::Then;
        for pipeline in chain.split_inclusive(|command| command.joint != Joint::Pipe) {
            let Outcome { succeeded, failed } = outcome;
            outcome = if joint == Joint::Or {
                let next = self.pipeline(pipeline, source, failed);
                Outcome { succeeded: next.succeeded.or(&succeeded), failed: next.failed }
            } else {
                let next = self.pipeline(pipeline, source, succeeded);
                let failed = if joint == Joint::And { next.failed.or(&failed) } else { next.failed };
                Outcome { succeeded: next.succeeded, failed }
            };
            joint = pipeline.last().map_or(Joint::Then, |command| command.joint);
        }
        outcome
    }

    fn pipeline(&mut self, pipeline: &[Command<'_>], source: &Source<'_>, state: State) -> Outcome {
        let Some((last, before)) = pipeline.split_last() else { return state.into() };
        if before.is_empty() {
            let outcome = self.command(last, source, state);
            return if last.negated {
                Outcome { succeeded: outcome.failed, failed: outcome.succeeded }
            } else {
                outcome
            };
        }
        for command in before {
            let was_piped = std::mem::replace(&mut self.is_piped, true);
            self.command(command, source, state.clone());
            self.is_piped = was_piped;
            let is_program = matches!(&command.form, Form::Simple { words, .. } if words.first().is_some_and(|word| word.pieces.is_empty()));
            let listing = self.listing.take().filter(|_| is_program);
            self.input = self.output.take().map_or(Input::Pipe(listing), Input::PipedText);
        }
        // bash runs the last command in a subshell, and zsh does not.
        self.command(last, source, state.clone()).either().or(&state).into()
    }

    fn command(&mut self, command: &Command<'_>, source: &Source<'_>, state: State) -> Outcome {
        if !self.spend(64) {
            return state.into();
        }
        let span = if source.is_quoted { self.span.clone() } else { command.span.clone() };
        let outer = (std::mem::replace(&mut self.span, span), std::mem::take(&mut self.saw_secret));
        let input = std::mem::take(&mut self.input);
        // If a redirection fails, the command does not run.
        let skipped = (!command.redirects.is_empty()).then(|| state.clone());
        let mut outcome = if let Form::Simple { assignments, words } = &command.form {
            let simple = Simple {
                written: &source.text[command.span.clone()],
                assignments,
                words,
                redirects: &command.redirects,
                input,
            };
            self.simple(&simple, source, state)
        } else {
            let mut part = self.new_part();
            self.redirect(&command.redirects, source, &state, &mut part);
            let is_loop = matches!(command.form, Form::While { .. } | Form::For { .. } | Form::Count { .. });
            self.loops += usize::from(is_loop);
            let outcome = self.compound(&command.form, source, state, &mut part);
            self.loops -= usize::from(is_loop);
            self.jumps.take_if(|_| self.loops == 0);
            self.finish(part);
            outcome
        };
        if let Some(skipped) = skipped {
            outcome.failed = outcome.failed.or(&skipped);
        }
        (self.span, self.saw_secret) = outer;
        outcome
    }

    /// `part` takes what the shell itself does for the command.
    fn compound(&mut self, form: &Form<'_>, source: &Source<'_>, mut state: State, part: &mut Part) -> Outcome {
        match form {
            Form::Simple { .. } => {}
            Form::Group(script) => return self.script(script, source, state),
            Form::Subshell(script) => _ = self.script(script, source, state.clone()),
            Form::If(scripts) => state = self.branches(scripts, source, state),
            Form::While { condition, body } => {
                state = self.repeat(state, |this, state| {
                    let tested = this.script(condition, source, state).either();
                    this.script(body, source, tested.clone()).either().or(&tested)
                });
            }
            Form::Count { start, each_time, body } => {
                self.arithmetic(start, source, &mut state, true);
                state = self.repeat(state, |this, mut state| {
                    this.arithmetic(each_time, source, &mut state, true);
                    this.script(body, source, state).either()
                });
            }
            Form::For { name, words, body } => {
                let args = words.as_ref().map_or(vec![Arg::added()], |words| self.arguments(words, source, &state));
                self.list_globs(&args, &state.directories, part);
                state = self.for_loop(name, &args, body, source, state, part);
            }
            Form::Case { words, arms } => {
                for word in words {
                    self.value(word, source, &state);
                }
                // An arm can fall through to the next.
                for arm in arms {
                    state = self.script(arm, source, state.clone()).either().or(&state);
                }
            }
            Form::Function { name, body } => {
                if programs::find(name).is_some() {
                    self.refuse(format!("it redefines `{name}`"));
                }
                // It could be called from anywhere.
                state.define(name, false);
                let mut inside = state.clone();
                inside.forget_variables();
                inside.directories = Directories::default();
                self.command(body, source, inside);
                state.define(name, true);
            }
            Form::Test(words) => {
                let args: Vec<_> = words.iter().map(|word| self.value(word, source, &state)).collect();
                self.test(&args, true, &state, part);
            }
            Form::Arithmetic(expression) => self.arithmetic(expression, source, &mut state, true),
        }
        state.into()
    }

    fn branches(&mut self, scripts: &[Vec<Command<'_>>], source: &Source<'_>, mut state: State) -> State {
        let (pairs, otherwise) = scripts.as_chunks();
        let mut ends = Vec::new();
        for [condition, body] in pairs {
            let tested = self.script(condition, source, state);
            ends.push(self.script(body, source, tested.succeeded).either());
            state = tested.failed;
        }
        for body in otherwise {
            state = self.script(body, source, state).either();
        }
        ends.iter().fold(state, State::or)
    }

    fn for_loop(
        &mut self,
        name: &str,
        args: &[Arg<'_>],
        body: &[Command<'_>],
        source: &Source<'_>,
        mut state: State,
        part: &mut Part,
    ) -> State {
        let unknown = [Arg::added()];
        let args = if args.is_empty() || args.len() > limits::LOOP_WORDS { &unknown } else { args };
        let directories = state.directories.clone();
        let (start, mut first_end) = (self.parts.len(), None);
        for arg in args {
            let value = match &arg.shape {
                Shape::Glob { pattern, one: false } => Value::Match(pattern.as_str().into()),
                _ => simple::value_of(arg),
            };
            let outer = self.loop_patterns.len();
            if let Value::Match(pattern) = &value {
                self.loop_patterns.push((pattern.clone(), false));
            }
            let mut pass = |this: &mut Self, mut state: State| {
                let text = if let Value::Text(text) = &value { Arg::literal(&**text) } else { Arg::added() };
                this.carried_by(name, &text, false, &state.directories);
                simple::assign(name, value.clone(), &mut state, part);
                let after = this.script(body, source, state).either();
                this.with_jumps(after)
            };
            let before = self.parts.len();
            state = if arg.is_single() { pass(self, state) } else { self.repeat(state, pass) };
            if self.loop_patterns.drain(outer..).any(|(_, is_unquoted)| is_unquoted) {
                let walk = Some(Walk { splits_names: true, max_depth: Some(0), ..Walk::default() });
                self.add_file(
                    File { walk, ..File::new(arg.clone(), Access::List, Origin::Operand) },
                    &directories,
                    part,
                );
            }
            // Commands that do not use the variable are the same each time.
            let first = start..*first_end.get_or_insert(self.parts.len());
            if before >= first.end && self.parts.len() - before == first.len() {
                let again = self.parts.split_off(before).into_iter().zip(first);
                let changed: Vec<_> = again.filter(|(part, at)| self.parts.get(*at) != Some(part)).collect();
                self.parts.extend(changed.into_iter().map(|(part, _)| part));
            }
        }
        state
    }

    fn with_jumps(&self, state: State) -> State {
        self.jumps.iter().fold(state, State::or)
    }

    /// Analyses a loop's body in a state that holds however many times it has run.
    fn repeat(&mut self, mut state: State, mut pass: impl FnMut(&mut Self, State) -> State) -> State {
        let start = self.parts.len();
        loop {
            let after = pass(self, state.clone());
            let mut widened = state.clone().or(&self.with_jumps(after));
            if widened == state || !self.spend(64) {
                return state;
            }
            if widened.directories != state.directories {
                widened.directories = Directories::default();
            }
            state = widened;
            self.parts.truncate(start);
        }
    }
}
