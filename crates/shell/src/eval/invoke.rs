//! One program with its arguments → a part, looking through assignments, wrappers and shells.

use super::paths::Input;
use super::spell::{self, Offer};
use super::state::{Directories, State};
use super::{Evaluator, equivalents};
use crate::arg::{Arg, Shape};
use crate::programs::{self, File, Inner, Listing, Reading, Traits, Wrapped};
use crate::syntax::{self, Dialect};
use crate::{Access, Effects, HostCommand, Origin, Part, ProjectCode, Spelling, limits, variables};

/// Where a program runs.
pub struct Site<'s> {
    pub directories: &'s Directories,
    pub input: &'s Input,
}

pub struct Invocation {
    pub part: Part,
    /// How many leading words an allow rule must name.
    pub named: usize,
    pub offer: Offer,
    /// It may have changed the shell that ran it.
    pub is_builtin: bool,
    /// What it prints, if that is only names of files.
    pub listing: Option<Listing>,
}

impl Invocation {
    /// Puts the first `start` of `args` in front of the command. Where those are `transparent`, allow rules still
    /// match the command by itself. Where they `answer` for it, a rule for them alone is enough.
    fn behind(mut self, args: &[Arg<'_>], start: usize, transparent: bool, answer: bool) -> Self {
        self.listing = None;
        self.named = if answer && self.named == 0 { 0 } else { start + self.named.max(1) };
        if let Offer::Prefix(length) = self.offer {
            self.offer = Offer::Prefix(start + length);
        }
        if !transparent {
            self.part.spellings.iter_mut().for_each(|spelling| spelling.allow_from = None);
            self.part.equivalents.clear();
            self.part.is_project_tool = false;
            self.part.effects |= Effects::RUNS_CODE;
            self.part.project_code = ProjectCode::Always;
            self.part.suggestion = spell::suggestion(args, self.offer, self.named);
        }
        spell::add(&mut self.part.spellings, args, Some(self.named));
        self
    }
}

impl Evaluator<'_> {
    /// A command whose first `count` words are `NAME=value`.
    pub(super) fn assigned(&mut self, args: &[Arg<'_>], count: usize, site: &Site<'_>) -> Invocation {
        let (assignments, command) = args.split_at(count);
        let mut invocation = self.invoke(command, site);
        if count == 0 {
            return invocation;
        }
        let harmful = assignments.iter().find_map(|arg| {
            let name = arg.known().split_once('=').map_or("…", |(name, _)| name);
            let value = arg.as_literal().and_then(|text| text.get(name.len() + 1..));
            // A project's tool runs the project's code anyway.
            let is_in_project =
                |paths: &str| paths.split(':').all(|path| !path.starts_with('/') && !path.contains(".."));
            let is_source_path =
                invocation.part.is_project_tool && name == "PYTHONPATH" && value.is_some_and(is_in_project);
            (arg.splits() || !(is_source_path || variables::is_harmless(name, value))).then_some(name)
        });
        if let Some(name) = harmful {
            invocation.part.caution.get_or_insert_with(|| format!("setting `{name}` can change what runs"));
        }
        invocation.behind(args, count, harmful.is_none(), false)
    }

    fn unknown_program(&self, args: &[Arg<'_>], reason: &'static str) -> Invocation {
        let mut part = Part { unknown: Some(reason.into()), ..self.new_part() };
        spell::add(&mut part.spellings, args, None);
        Invocation { part, named: 0, offer: Offer::Exact, is_builtin: true, listing: None }
    }

    pub(super) fn invoke(&mut self, args: &[Arg<'_>], site: &Site<'_>) -> Invocation {
        // `a[ 1 ]=x` is an assignment, and `time !` is not a program.
        let program = args.first().and_then(Arg::as_literal);
        let Some(program) =
            program.filter(|name| *name == "[" || !(name.contains('[') || matches!(*name, "!" | "{" | "coproc")))
        else {
            return self.unknown_program(args, "the name of the program is computed as it runs");
        };
        if self.depth >= limits::NESTING || !self.spend(args.iter().map(|arg| arg.raw.len() + 8).sum()) {
            return self.unknown_program(args, syntax::TOO_DEEP);
        }
        let (directory, name) =
            program.rsplit_once('/').map_or((None, program), |(directory, name)| (Some(directory), name));
        let is_system = directory
            .is_none_or(|directory| matches!(directory, "/bin" | "/usr/bin" | "/usr/local/bin" | "/opt/homebrew/bin"));
        // Some file systems ignore case, and a package runner takes `name@version`.
        let mut plain = name.split('@').next().filter(|plain| !plain.is_empty()).unwrap_or(name).to_ascii_lowercase();
        while let Some(stem) = plain.strip_suffix(".exe") {
            plain.truncate(stem.len());
        }
        // `python -m pip.__main__` and `python -m pip._internal` run pip.
        plain.truncate(plain.find("._").filter(|length| *length > 0).unwrap_or(plain.len()));
        let is_itself = is_system && plain == name;

        let mut reading = programs::read(&plain, args, !matches!(site.input, Input::Other));
        if reading.traits.has(Traits::INTERPRETER) {
            let heredoc = if let Input::Text(text) = site.input { text.as_deref() } else { None };
            reading.detect_python_filter(&plain, args, heredoc);
        }
        let listing = reading.listing(site.input.listing()).filter(|_| is_itself);
        let mut part = self.new_part();
        let directories = self.enter(&reading.entered, site.directories);
        let (outer_site, site) = (site, Site { directories: &directories, input: site.input });
        self.depth += 1;
        self.inner_commands(&mut reading, &site);
        let inner = reading.wrapped.and_then(|wrapped| self.wrapped(args, wrapped, &mut reading, &site, is_itself));
        let guesses = self.guesses(&mut reading, args, &site);
        self.depth -= 1;

        if reading.traits.has(Traits::TEST) {
            self.test(args.get(1..).unwrap_or_default(), false, &State::new(directories.clone()), &mut part);
        }
        if reading.traits.has(Traits::TEST.with(Traits::INERT)) {
            self.list_globs(args, &directories, &mut part);
        }
        if directory.is_some() && !is_system {
            reading.files.push(File::new(args[0].clone(), Access::Mention, Origin::Operand));
        }
        for file in std::mem::take(&mut reading.files) {
            self.add_file(file, &directories, &mut part);
        }
        part.effects = reading.effects() | if is_itself { Effects::NONE } else { Effects::RUNS_CODE };
        part.caution = reading.caution.take();
        part.unknown = part.unknown.or(reading.unknown.take().map(Into::into));

        part.project_code = if is_itself { reading.get_project_code(&plain, args) } else { ProjectCode::Always };
        part.directories = directories.all().to_vec();
        part.tracked_read = reading.tracked_read.take();
        if is_itself && reading.needs_host() {
            let words = args.iter().map(|arg| arg.as_literal().map(str::to_owned)).collect();
            part.host_command = Some(HostCommand { words, text: spell::join_words(args) });
        } else {
            part.endpoints = std::mem::take(&mut reading.endpoints);
        }
        if let Some(wrapped) = reading.wrapped.filter(|_| reading.traits.has(Traits::PREFERS_INSTALLED)) {
            part.required_tool = args.get(wrapped.start).and_then(Arg::as_literal).map(str::to_owned);
        }

        let mut invocation = match inner {
            Some(inner) => merge(inner, part, &reading, args),
            None => {
                // What a program of the project's own does with its arguments is its own affair.
                let is_own = directory.is_some() && !is_system && programs::find_program(&plain).is_none();
                let offer = if is_own || reading.has_narrow_prefix() {
                    Offer::Prefix(reading.prefix)
                } else if let Some(length) = reading.get_write_prefix() {
                    Offer::Prefix(length)
                } else if matches!(site.input, Input::Text(_)) || reading.interprets_input() {
                    Offer::Nothing
                } else {
                    Offer::Exact
                };
                spell::add(&mut part.spellings, args, Some(reading.named));
                part.has_write_option = reading.has_write_option();
                part.has_several_targets = reading.has_several_targets();
                if is_itself {
                    self.add_equivalents(&plain, args, &reading, &site, &mut part);
                }
                Invocation {
                    part,
                    named: reading.named,
                    offer,
                    is_builtin: reading.traits.has(Traits::BUILTIN),
                    listing,
                }
            }
        };
        other_spellings(&mut invocation, args, (plain != program).then_some(&plain), is_itself, &reading);
        invocation.part.spellings.extend(guesses);
        if is_itself && reading.wrapped.is_none() {
            equivalents::offer_normal_form(&plain, args, &reading, &mut invocation.part);
        }
        if directory.is_some() && !is_system {
            self.add_path_equivalents(args, outer_site, &mut invocation.part);
        }
        invocation
    }

    /// The commands that a runner could start, for deny and ask rules alone. Their files may be on another machine.
    fn guesses(&mut self, reading: &mut Reading<'_>, args: &[Arg<'_>], site: &Site<'_>) -> Vec<Spelling> {
        let (start, indexes) = (self.parts.len(), reading.command_starts(args));
        if indexes.len() >= limits::GUESSES {
            reading.unknown = Some("it has too many arguments that could start a command".into());
        }
        for index in indexes {
            if args[index].text.contains([' ', '\t', '\n', ';', '|', '&']) {
                let jumps = self.jumps.take();
                self.text(&args[index].text, Dialect::Bash, true, State::new(site.directories.clone()));
                self.jumps = jumps;
            } else {
                let guess = self.invoke(&args[index..], &Site { input: &Input::Other, ..*site });
                self.parts.push(guess.part);
            }
        }
        if let Some((program, index)) = reading.attached_program.take() {
            let mut command = vec![program.to_static()];
            command.extend(args.iter().skip(index).map(Arg::to_static));
            let guess = self.invoke(&command, &Site { input: &Input::Other, ..*site });
            self.parts.push(guess.part);
        }
        for script in reading.attached_commands(args) {
            self.carried(Some(script.to_owned()), site.directories);
        }
        let spellings = self.parts.drain(start..).flat_map(|part| part.spellings);
        spellings.map(|spelling| Spelling { allow_from: None, ..spelling }).collect()
    }

    /// Reports each directory that a program enters as the `cd` that it amounts to.
    fn enter(&mut self, entered: &[Arg<'_>], directories: &Directories) -> Directories {
        let mut directories = directories.clone();
        for target in entered {
            let mut part = self.new_part();
            spell::add(&mut part.spellings, &[Arg::literal("cd"), target.clone()], Some(0));
            self.add_file(File::new(target.clone(), Access::List, Origin::Operand), &directories, &mut part);
            self.parts.push(part);
            directories = directories.enter(target);
        }
        directories
    }

    fn inner_commands(&mut self, reading: &mut Reading<'_>, site: &Site<'_>) {
        if let Input::Text(Some(text)) | Input::PipedText(text) = site.input {
            reading.given_input(text);
        }
        let is_shell = reading.entry.traits.has(Traits::BASH.with(Traits::POSIX));
        let runs_file = reading.inner.is_empty() && !reading.traits.has(Traits::QUERY);
        if is_shell && (runs_file || reading.has_unlisted_option) {
            reading.traits = reading.traits.with(Traits::CODE);
            match site.input {
                _ if reading.has_unlisted_option => {
                    reading.unknown = Some("it gives a shell an option that is not analysed".into())
                }
                _ if reading.has_task => {}
                Input::Text(Some(text)) => {
                    reading.inner.push(Inner::Script { text: Arg::literal(text.clone()), delegated: true })
                }
                _ => reading.unknown = Some("it runs a script that it reads as it goes".into()),
            }
        }
        if let Input::PipedText(text) = site.input
            && reading.unknown.is_some()
            && (is_shell || reading.traits.has(Traits::BUILTIN))
        {
            reading.inner.push(Inner::Carried(Some(text.clone())));
        }
        let dialect =
            if reading.entry.traits.has(Traits::BASH.with(Traits::BUILTIN)) { Dialect::Bash } else { Dialect::Posix };
        for inner in std::mem::take(&mut reading.inner) {
            match inner {
                Inner::Script { text, delegated } => {
                    // A command that a builtin stores may run anywhere.
                    let is_stored = reading.traits.has(Traits::BUILTIN) && reading.traits.has(Traits::EXACT);
                    let directories = if is_stored { Directories::default() } else { site.directories.clone() };
                    self.inner_script(&text, dialect, directories, delegated, reading);
                }
                Inner::Carried(script) => self.carried(script, site.directories),
                Inner::Roaming(text) => self.inner_script(&text, dialect, Directories::default(), false, reading),
                Inner::Command { args, elsewhere } => {
                    let directories = if elsewhere { &Directories::default() } else { site.directories };
                    let invocation = self.invoke(&args, &Site { directories, input: &Input::Other });
                    self.keep(invocation.part);
                }
            }
        }
    }

    fn inner_script(
        &mut self,
        text: &Arg<'_>,
        dialect: Dialect,
        directories: Directories,
        delegated: bool,
        reading: &mut Reading<'_>,
    ) {
        let Some(text) = text.as_literal() else {
            reading.unknown = Some("the script that it runs is computed".into());
            return;
        };
        let (start, jumps) = (self.parts.len(), self.jumps.take());
        self.text(text, dialect, true, State::new(directories));
        self.jumps = jumps;
        self.parts.iter_mut().skip(start).for_each(|part| part.delegated |= delegated);
    }

    /// The command that a wrapper runs, with the wrapper's words in front.
    fn wrapped(
        &mut self,
        args: &[Arg<'_>],
        wrapped: Wrapped,
        reading: &mut Reading<'_>,
        site: &Site<'_>,
        is_itself: bool,
    ) -> Option<Invocation> {
        let command = args.get(wrapped.start..).unwrap_or_default();
        let assigns = |arg: &&Arg<'_>| reading.traits.has(Traits::ASSIGNS) && arg.known().contains('=');
        let count = command.iter().take_while(assigns).count();
        if count == command.len() {
            let shown = if reading.traits.has(Traits::SHOWS_ENV) { Traits::SECRETS } else { Traits::UNLISTED };
            reading.traits = reading.traits.with(shown);
            return None;
        }
        if reading.has_unlisted_option && wrapped.transparent {
            reading.unknown = Some("an option that is not analysed hides where its command starts".into());
        } else if args.iter().take(wrapped.start + count).any(|arg| !arg.is_single() || arg.could_be_any_option()) {
            reading.unknown = Some("a computed argument could be the program that it runs".into());
        }
        let inner = if let Input::PipedText(text) = site.input
            && reading.traits.has(Traits::APPENDS)
            && self.should_guess()
        {
            let placeholder = reading.placeholder.as_ref().and_then(Arg::as_literal);
            let command = super::guesses::guess_xargs_command(command, placeholder, text);
            self.invoke(&command, &Site { input: &Input::Other, ..*site })
        } else if reading.traits.has(Traits::APPENDS) {
            let placeholder = reading.placeholder.as_ref().map(|text| text.as_literal().unwrap_or_default());
            let listing = site.input.listing().filter(|_| reading.passes_lines());
            let names = listing.map(|listing| listing.arguments(reading.given.has(Traits::NUL)));
            let fill = |arg: &Arg<'_>| match placeholder.and_then(|text| arg.text.find(text)) {
                Some(_)
                    if let Some(names) = &names
                        && placeholder == arg.as_literal() =>
                {
                    names.clone()
                }
                Some(at) => Arg {
                    text: arg.text[..at.min(arg.known().len())].to_owned().into(),
                    raw: "…",
                    shape: Shape::Computed { splits: !arg.is_single() },
                },
                None => arg.to_static(),
            };
            // A later option can cancel the placeholder.
            let appends = placeholder.is_none() || reading.given.has(Traits::APPENDS);
            let command: Vec<_> = command
                .iter()
                .map(|arg| Arg { raw: arg.raw, ..fill(arg) })
                .chain(appends.then(|| names.clone().unwrap_or_else(Arg::added)))
                .collect();
            self.invoke(&command, &Site { input: &Input::Other, ..*site })
        } else {
            self.carried_by_words(&command[..count], true, site.directories);
            self.assigned(command, count, site)
        };
        let transparent = wrapped.transparent && is_itself && reading.effects().is_empty();
        let is_launched = is_itself && reading.is_launcher() && reading.is_neutral_before(wrapped.start);
        let mut normal_forms = if is_launched { equivalents::collect_normal_forms(&inner.part) } else { Vec::new() };
        // In `pnpm knip`, a script of that name takes precedence over the tool.
        if reading.traits.has(Traits::RUNS_BINARIES)
            && inner.named == 0
            && let Some((name, rest)) = command.split_first()
        {
            let script = equivalents::spell_script(&name.text, &spell::join_words(rest));
            normal_forms.iter_mut().for_each(|task| task.extend_from_slice(&script));
        }
        let mut invocation = inner.behind(args, wrapped.start, transparent, !wrapped.transparent);
        if !normal_forms.is_empty() {
            (invocation.part.equivalents, invocation.part.is_project_tool) = (normal_forms, true);
        }
        if reading.has_unlisted_option && invocation.offer != Offer::Nothing {
            invocation.offer = Offer::Exact;
            invocation.part.suggestion = spell::suggestion(args, Offer::Exact, 0);
        }
        Some(invocation)
    }
}

/// Adds what a wrapper does by itself to the command that it runs.
fn merge(mut inner: Invocation, own: Part, reading: &Reading<'_>, args: &[Arg<'_>]) -> Invocation {
    let part = &mut inner.part;
    part.effects |= own.effects;
    part.paths.extend(own.paths);
    part.endpoints.extend(own.endpoints);
    part.required_tool = own.required_tool.or(part.required_tool.take());
    if own.project_code == ProjectCode::Always {
        part.project_code = ProjectCode::Always;
    }
    part.unknown = own.unknown.or(part.unknown.take());
    part.caution = own.caution.or(part.caution.take());
    if reading.named > inner.named {
        inner.named = reading.named;
        part.is_project_tool = false;
        part.equivalents.clear();
        part.spellings.iter_mut().for_each(|spelling| spelling.allow_from = None);
        spell::add(&mut part.spellings, args, Some(inner.named));
    }
    inner
}

/// Adds the spellings without the program's directory and without the options before its subcommand, and makes the offer.
fn other_spellings(
    invocation: &mut Invocation,
    args: &[Arg<'_>],
    plain: Option<&String>,
    is_itself: bool,
    reading: &Reading<'_>,
) {
    let Invocation { part, named, offer, .. } = invocation;
    let wraps = reading.wrapped.is_some_and(|wrapped| wrapped.start < args.len());
    let rest = reading.first_argument();
    let dropped = rest - 1 - reading.subcommands.len();
    let is_neutral = is_itself && reading.neutral && (*named == 0 || *named > rest);
    let program = || plain.map_or(args[0].clone(), |plain| Arg::literal(plain.clone()));
    let words = |from: usize| {
        let subcommands = reading.subcommands.iter().map(|index| args[*index].clone());
        std::iter::once(program()).chain(subcommands).chain(args[from..].iter().cloned()).collect::<Vec<_>>()
    };
    if plain.is_some() && dropped > 0 {
        let whole: Vec<_> = std::iter::once(program()).chain(args[1..].iter().cloned()).collect();
        spell::add(&mut part.spellings, &whole, is_itself.then_some(*named));
    }
    let short = (plain.is_some() || dropped > 0).then(|| words(rest));
    if let Some(short) = &short {
        spell::add(&mut part.spellings, short, is_neutral.then(|| named.saturating_sub(dropped)));
    }
    if let [subcommand] = reading.subcommands[..]
        && let Some(name) = programs::full_name(&program().text, &args[subcommand].text)
    {
        let mut full = words(rest);
        full[1] = Arg::literal(name);
        spell::add(&mut part.spellings, &full, None);
    }
    // After an option that is not understood, any of the next few words could be the subcommand or the command.
    let first = reading.first_unlisted;
    if wraps || first < rest || reading.entry.traits.has(Traits::UNLISTED) {
        let is_option = |arg: &Arg<'_>| arg.text.starts_with('-');
        let follows_option = |index: &usize| args[index - 2..*index].iter().any(is_option);
        let starts = (first + 1..args.len()).take_while(follows_option).filter(|index| !is_option(&args[*index]));
        let is_kept = |index: &usize| reading.subcommands.contains(index) || (rest..reading.prefix).contains(index);
        for start in starts.take(4) {
            let before = std::iter::once(program()).chain((1..first).filter(is_kept).map(|index| args[index].clone()));
            if wraps {
                spell::add(&mut part.spellings, &args[start..], None);
            }
            if !wraps || first < rest {
                let guess: Vec<_> = before.chain(args[start..].iter().cloned()).collect();
                spell::add(&mut part.spellings, &guess, None);
            }
        }
    }
    if !wraps && !part.effects.is_empty() {
        part.suggestion = match (&short, *offer) {
            (Some(short), Offer::Prefix(length)) if is_neutral => {
                spell::suggestion(short, Offer::Prefix(length - dropped), named.saturating_sub(dropped))
            }
            _ => spell::suggestion(args, *offer, *named),
        };
    }
}
