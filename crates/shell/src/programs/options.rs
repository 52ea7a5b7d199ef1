//! Sorts a program's arguments into subcommands, options and operands, as its entry describes them.

use super::table::{Entry, Flag, Kind, Takes, Traits};
use super::{Inner, Reading, Wrapped, find_program};
use crate::Origin;
use crate::arg::{Arg, Shape};

/// Where a value stands.
#[derive(Clone, Copy)]
pub struct Place {
    pub index: usize,
    pub origin: Origin,
}

pub struct Operand {
    pub index: usize,
    pub among_options: bool,
    /// It follows an unlisted option.
    pub may_be_value: bool,
}

pub struct Scanner<'r, 'a> {
    pub reading: &'r mut Reading<'a>,
    pub args: &'r [Arg<'a>],
    at: usize,
    pub operands: Vec<Operand>,
    /// Values of options, which wait until all options are known.
    pub values: Vec<(Kind, Arg<'a>, Place)>,
    /// Values that may be several words, of which the later ones are operands.
    pub spilled: Vec<(Kind, usize)>,
    options_ended: bool,
    /// The word before is an option that is not in the table, so this word could be its value.
    doubtful: bool,
    /// The operand after `--`, counted from the first.
    pub dashes: Option<usize>,
}

impl<'a> Reading<'a> {
    pub(super) fn arguments(&mut self, args: &[Arg<'a>], piped: bool) {
        let mut scanner = Scanner {
            reading: self,
            args,
            at: 1,
            operands: Vec::new(),
            values: Vec::new(),
            spilled: Vec::new(),
            options_ended: false,
            doubtful: false,
            dashes: None,
        };
        scanner.scan();
        scanner.apply(piped);
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &'static Entry> {
        std::iter::once(self.entry).chain(self.parents.iter().rev().copied())
    }

    fn flag(&self, name: &str) -> Option<&'static Flag> {
        self.entries().find_map(|entry| entry.flag(name.as_bytes()))
    }

    pub(super) fn note_other_option(&mut self, index: usize) {
        self.first_other_option = self.first_other_option.min(index);
    }

    /// Notes that the word at `index` could turn out to be any option.
    pub(super) fn unforeseen(&mut self, index: usize) {
        fn is_abusable(entry: &'static Entry) -> bool {
            entry.traits.has(Traits::FIND) || entry.flags().iter().any(Flag::is_abusable)
        }
        self.note_other_option(index);
        if self.entry.traits.has(Traits::CAREFUL.with(Traits::NARROWS))
            && self.entry.flags().iter().any(|flag| flag.traits.has(Traits::DESTRUCTIVE))
        {
            self.give(Traits::DESTRUCTIVE);
        }
        let awaits_subcommand = !self.has_task && self.entry.subcommands().next().is_some();
        if awaits_subcommand || self.entries().any(is_abusable) {
            self.require_naming(index, || {
                "a computed argument could be an option that runs code or writes a file".into()
            });
            self.add(Traits::UNLISTED);
        } else if !self.entry.traits.has(Traits::BENIGN) {
            self.caution.get_or_insert_with(|| "a computed argument could be any option".into());
            self.add(Traits::UNLISTED);
        }
    }
}

impl<'a> Scanner<'_, 'a> {
    fn scan(&mut self) {
        while let Some(arg) = self.args.get(self.at) {
            let doubtful = std::mem::take(&mut self.doubtful);
            let traits = self.reading.entry.traits;
            if self.options_ended {
                self.operand(arg, doubtful);
            } else if arg.is("--") {
                if traits.has(Traits::THEN_COMMAND) {
                    self.reading.wrapped = Some(Wrapped { start: self.at + 1, transparent: false });
                }
                self.options_ended = !doubtful && !traits.has(Traits::NO_TERMINATOR);
                if traits.has(Traits::NO_TERMINATOR) {
                    self.unlisted(None);
                }
                self.dashes = Some(self.operands.len());
                self.reading.record_implied("--");
            } else if arg.could_be_any_option() {
                self.reading.unforeseen(self.at);
                self.operand(arg, doubtful);
            } else if arg.text.len() > 1 && arg.text.starts_with('-') {
                self.option(arg, doubtful);
            } else if self.at == 1 && traits.has(Traits::TOOLCHAIN) && arg.as_literal().is_some_and(is_toolchain) {
                // rustup takes it, and allow rules look past it.
            } else if self.at == 1 && traits.has(Traits::BUNDLED) && arg.as_literal().is_some() {
                self.bundle(&arg.text);
            } else {
                self.operand(arg, doubtful);
            }
            if self.reading.wrapped.is_some() {
                return;
            }
            self.at += 1;
        }
    }

    fn operand(&mut self, arg: &Arg<'a>, doubtful: bool) {
        let reading = &mut *self.reading;
        let entry = reading.entry;
        let kinds = entry.operands();
        let word = arg.as_literal().filter(|_| self.operands.is_empty() && !self.options_ended);
        // As in `yarn workspace NAME test`.
        if let Some(flag) = word.filter(|word| !word.starts_with('-')).and_then(|word| entry.flag(word.as_bytes())) {
            return self.take(flag, None, doubtful);
        }
        if self.operands.is_empty() && !(self.options_ended && kinds.is_some()) && entry.subcommands().next().is_some()
        {
            if let Some(subcommand) = arg.as_literal().and_then(|name| entry.subcommand(name)) {
                if entry.traits.has(Traits::GLOBAL) {
                    reading.parents.push(entry);
                }
                let inherited = if subcommand.traits.has(Traits::LOCAL) {
                    Traits::NEGATABLE
                } else {
                    Traits::HOST.with(Traits::NEGATABLE)
                };
                let replaced = entry.traits.without(inherited);
                reading.traits = reading.traits.without(replaced).with(subcommand.traits).with(reading.given);
                reading.entry = subcommand;
                reading.subcommands.push(self.at);
                reading.prefix = self.at + 1;
                reading.neutral &= reading.first_other_option > self.at;
                if reading.has_unlisted_option {
                    // The word may have been that option's value, with the real subcommand still to come.
                    reading.give(Traits::UNLISTED.with(Traits::EXACT));
                }
                return;
            }
            if arg.as_literal().is_none() {
                reading.unforeseen(self.at);
            }
        }
        let is_tool = |name: &str| find_program(name).is_some_and(|tool| tool.traits.has(Traits::LOCAL));
        if entry.traits.has(Traits::RUNS_BINARIES) && word.is_some_and(is_tool) {
            reading.wrapped = Some(Wrapped { start: self.at, transparent: false });
            return;
        }
        let position = entry.repeated.map_or(self.operands.len(), |repeated| repeated.min(self.operands.len()));
        match kinds.and_then(|kinds| kinds.get(position)) {
            Some(kind @ (Kind::Command | Kind::Delegate)) => {
                reading.wrapped = Some(Wrapped { start: self.at, transparent: *kind == Kind::Command });
            }
            kind => {
                if !doubtful && entry.traits.has(Traits::RUNNER) {
                    reading.sure_operands.push(self.at);
                }
                // As in `npm test -- --output a`, where a script gets options of its own.
                let is_option = |arg: &Arg<'_>| arg.text.starts_with('-') && !arg.is("--") && !arg.text.contains('=');
                let is_forwarded = self.options_ended && is_option(&self.args[self.at - 1]);
                reading.first_operand.get_or_insert(self.at);
                reading.record_operand(arg, self.at, doubtful);
                let among_options = !self.options_ended;
                self.operands.push(Operand { index: self.at, among_options, may_be_value: doubtful || is_forwarded });
                self.options_ended |= !doubtful
                    && (entry.traits.has(Traits::ORDERED)
                        || matches!(kind, Some(Kind::Script | Kind::Words | Kind::Run | Kind::MixTasks)));
            }
        }
    }

    fn option(&mut self, arg: &Arg<'a>, doubtful: bool) {
        let text = &*arg.text;
        let one_dash = self.reading.entry.traits.has(Traits::ONE_DASH);
        let (name, value) = match text.split_once('=') {
            Some((name, _)) => (name, Some(arg.after(name.len() + 1))),
            None => (text, None),
        };
        let name = if one_dash && name.starts_with("--") { &name[1..] } else { name };
        let is_long = one_dash || name.starts_with("--");
        if (is_long || name.len() > 2)
            && let Some(flag) = self.reading.flag(name)
        {
            return self.take(flag, value, doubtful);
        }
        if is_long {
            self.reading.record_unlisted(name, value.as_ref(), self.at);
            if self.is_negation(name) && value.is_none() {
                return self.reading.note_other_option(self.at);
            }
            if !one_dash {
                self.record_expansions(name, value.as_ref());
                self.take_as_start_of(name, value.as_ref(), |flag| {
                    runs_code(flag) || flag.traits.has(WIDENING) || flag.kind().is_some_and(is_file)
                });
            }
            return self.unlisted(value);
        }
        // npm and others take a long option with one dash.
        if name.len() > 3 {
            self.take_as_start_of(&format!("-{name}"), value.as_ref(), runs_code);
        }
        for (at, letter) in text.char_indices().skip(1) {
            let mut name = [b'-'; 5];
            let length = letter.encode_utf8(&mut name[1..]).len();
            let rest = Some(at + length).filter(|rest| *rest < text.len());
            let flag = self.reading.entries().find_map(|entry| entry.flag(&name[..=length]));
            match flag {
                Some(flag) if flag.takes == Takes::Nothing => self.take(flag, None, doubtful),
                Some(_) if rest.is_some() && self.reading.entry.traits.has(Traits::DETACHED) => self.unlisted(None),
                Some(flag) => {
                    // Some programs drop an `=` here, and others keep it.
                    let skip = usize::from(rest.is_some_and(|rest| text[rest..].starts_with('=')));
                    return self.take(flag, rest.map(|rest| arg.after(rest + skip)), doubtful);
                }
                None => {
                    self.reading.record_unlisted(str::from_utf8(&name[..=length]).unwrap_or_default(), None, self.at);
                    // As in `-I/usr/include`.
                    let is_first = self.reading.last_unlisted != self.at;
                    if let Some(rest) = rest.filter(|_| is_first && self.reading.is_confined()) {
                        self.add_unlisted_value(arg.after(rest));
                    }
                    self.unlisted(None);
                    // A count, as in `-5`, takes no value.
                    self.doubtful &= !letter.is_ascii_digit();
                }
            }
        }
    }

    /// Whether `name` is `--no-NAME` for a listed option whose absence cannot make the command do more.
    fn is_negation(&self, name: &str) -> bool {
        let negated = name.strip_prefix("--no-").filter(|_| self.reading.traits.has(Traits::NEGATABLE));
        let flag = negated.and_then(|negated| self.reading.flag(&format!("--{negated}")));
        flag.is_some_and(|flag| !flag.traits.has(NARROWING.with(Traits::GENTLE)))
    }

    /// Records each option that `name` could abbreviate.
    fn record_expansions(&mut self, name: &str, attached: Option<&Arg<'a>>) {
        if self.reading.parsed.is_some() {
            let flags: Vec<_> = self.reading.entries().flat_map(|entry| entry.flags_starting(name)).collect();
            for flag in flags {
                let next = self.args.get(self.at + 1).filter(|_| matches!(flag.takes, Takes::One(_)));
                self.reading.record_flag(flag, attached.or(next), self.at);
            }
        }
    }

    /// Many programs take any unambiguous start of an option's name, so each `notable` option that it could be counts.
    fn take_as_start_of(&mut self, name: &str, value: Option<&Arg<'a>>, notable: fn(&Flag) -> bool) {
        let flags: Vec<_> =
            self.reading.entries().flat_map(|entry| entry.flags_starting(name)).filter(|flag| notable(flag)).collect();
        for flag in flags {
            let at = self.at;
            self.take(flag, value.cloned(), false);
            self.reading.add(Traits::UNLISTED);
            self.at = at;
        }
    }

    /// Letters with no dash, whose values are the next words in turn.
    fn bundle(&mut self, letters: &str) {
        for letter in letters.chars() {
            match self.reading.flag(&format!("-{letter}")) {
                Some(flag) => self.take(flag, None, false),
                None => self.unlisted(None),
            }
        }
    }

    fn unlisted(&mut self, value: Option<Arg<'a>>) {
        self.doubtful = value.is_none();
        self.reading.has_unlisted_option = true;
        self.reading.first_unlisted = self.reading.first_unlisted.min(self.at);
        self.reading.last_unlisted = self.at;
        self.reading.note_other_option(self.at);
        if let Some(value) = value {
            self.add_unlisted_value(value);
        }
    }

    fn add_unlisted_value(&mut self, value: Arg<'a>) {
        self.values.push((Kind::Mention, value, Place { index: self.at, origin: Origin::UnlistedOption }));
    }

    fn take(&mut self, flag: &'static Flag, attached: Option<Arg<'a>>, doubtful: bool) {
        let option = self.at;
        let value = match (flag.takes, attached) {
            (Takes::Nothing, _) | (Takes::Attached(_), None) => None,
            (Takes::Two(_), _) => {
                self.next_value(doubtful);
                self.next_value(doubtful)
            }
            (_, Some(value)) => Some(value),
            (Takes::One(_), None) => self.next_value(doubtful),
        };
        let reading = &mut *self.reading;
        // A value such as `false` can undo an option, and so can an earlier option that takes this word.
        let is_sure = !doubtful && !(flag.takes == Takes::Nothing && self.args[option].text.contains('='));
        let traits = if is_sure { flag.traits } else { flag.traits.without(NARROWING) };
        // Some programs take no options after an operand.
        reading.give(if self.operands.is_empty() { traits } else { traits.without(Traits::QUERY) });
        reading.record_flag(flag, value.as_ref(), option);
        if flag.traits.has(Traits::EDITS.with(Traits::CHANGES)) {
            reading.first_write_option.get_or_insert(option);
        }
        if !flag.traits.has(Traits::NEUTRAL)
            && !matches!(flag.kind(), Some(Kind::Dir | Kind::GitSetting | Kind::Property))
        {
            reading.note_other_option(option);
        }
        reading.reshapes |= !flag.traits.has(Traits::PASSES_LINES);
        if flag.traits.has(Traits::UNRESTRICTED) {
            reading.filters.unrestricted += 1;
        }
        let written = || self.args[option].text.split('=').next().unwrap_or_default();
        if flag.traits.has(Traits::UNSAFE) {
            reading.require_naming(self.at, || format!("`{}` can run other code", written()));
        }
        if flag.traits.has(Traits::OPAQUE) {
            reading.unknown = Some(format!("`{}` hides what it runs", written()));
        }
        match (flag.kind(), value) {
            (Some(Kind::Command), Some(_)) => self.rest_is_command(),
            // A rule such as `gh api * -f *` names the option without a value.
            (Some(Kind::GithubField | Kind::Method), None) => reading.give(Traits::CHANGES),
            (Some(Kind::Placeholder), None) => reading.placeholder = Some(Arg::literal("{}")),
            (Some(kind), Some(value)) => {
                // What follows a script or module is its own.
                self.options_ended |= matches!(kind, Kind::Script | Kind::Delegate);
                if kind == Kind::Delegate && self.at > option {
                    reading.wrapped = Some(Wrapped { start: self.at, transparent: false });
                } else if kind == Kind::Delegate {
                    reading.attached_program = Some((value.clone(), option + 1));
                }
                self.values.push((kind, value, Place { index: self.at, origin: Origin::Option }));
            }
            _ => {}
        }
    }

    /// Takes the words from here to a `;` as a command to which file names are added, as `fd --exec` does.
    fn rest_is_command(&mut self) {
        let words = self.args[self.at..].iter().take_while(|arg| !arg.is(";"));
        let has_placeholder = |arg: &&Arg<'_>| arg.text.contains('{') && arg.text.contains('}');
        let mut args: Vec<_> =
            words.map(|arg| if has_placeholder(&arg) { Arg::added() } else { arg.clone() }).collect();
        if args.first().is_some_and(|program| program.text.starts_with('-'))
            || args.iter().any(Arg::could_be_any_option)
        {
            self.reading.unforeseen(self.at + args.len() - 1);
        }
        self.at += args.len();
        args.push(Arg::added());
        self.reading.inner.push(Inner::Command { args, elsewhere: false });
    }

    fn next_value(&mut self, doubtful: bool) -> Option<Arg<'a>> {
        let value = self.args.get(self.at + 1)?;
        if !value.is_single() && !matches!(value.shape, Shape::Glob { .. }) {
            self.reading.unforeseen(self.at + 1);
        }
        // The next word is also read by itself where this option may really be a value, or may not take one.
        let name = value.text.split('=').next().filter(|name| name.len() > 2 && name.starts_with("--"));
        let is_abusable = name.is_some_and(|name| {
            self.reading.entries().flat_map(|entry| entry.flags_starting(name)).any(Flag::is_abusable)
        });
        if !is_abusable && !(doubtful && (value.text.starts_with('-') || self.reading.effects().is_empty())) {
            self.at += 1;
            if !value.is_single() {
                let kind =
                    self.reading.entry.operands().and_then(|kinds| kinds.last()).copied().filter(|kind| is_file(*kind));
                self.spilled.push((kind.unwrap_or(Kind::Text), self.at));
            }
        }
        Some(value.clone())
    }
}

fn runs_code(flag: &Flag) -> bool {
    flag.is_abusable() || flag.kind().is_some_and(Kind::carries)
}

/// Traits that make a command touch more.
const WIDENING: Traits = Traits::RECURSIVE
    .with(Traits::PRINTS)
    .with(Traits::HIDDEN)
    .with(Traits::IGNORED)
    .with(Traits::FOLLOWS)
    .with(Traits::IN_PLACE)
    .with(Traits::DESTRUCTIVE)
    .with(Traits::CHANGES)
    .with(Traits::SECRETS)
    .with(Traits::NETWORK)
    .with(Traits::CODE);

/// Traits that make a command touch less.
const NARROWING: Traits = Traits::QUERY.with(Traits::NAMES_ONLY).with(Traits::LISTS);

pub fn is_file(kind: Kind) -> bool {
    use Kind::{
        Archive, Destination, FileList, List, Member, Mention, Module, Move, Object, Output, Read, Remove, Revision,
        Scan, Source, Tree, Write, Yq,
    };
    matches!(
        kind,
        Mention
            | Module
            | List
            | Scan
            | Read
            | Write
            | Remove
            | Move
            | Destination
            | Tree
            | FileList
            | Revision
            | Output
            | Source
            | Object
            | Yq
            | Member
            | Archive
    )
}

/// `+nightly`, but not a path to a toolchain.
fn is_toolchain(word: &str) -> bool {
    word.starts_with('+') && !word.contains('/')
}
