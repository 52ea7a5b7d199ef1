//! Gives each operand and value its meaning, once all of a program's options are known.

use super::Reading;
use super::options::{Operand, Place, Scanner, is_file};
use super::table::{Flag, Kind, Traits};
use crate::arg::{Arg, Shape};
use crate::{Access, Effects, Origin, limits};

impl Scanner<'_, '_> {
    pub fn apply(mut self, piped: bool) {
        let reading = &mut *self.reading;
        let entry = reading.entry;
        let is_help = reading.subcommands.is_empty()
            && entry.traits.effects().is_empty()
            && !entry.traits.has(Traits::BASH.with(Traits::POSIX));
        if is_help && matches!(self.args, [_, only] if only.is("--help") || only.is("--version")) {
            return;
        }
        let is_alone = matches!(&self.args[reading.prefix..], [only] if entry.flag(only.text.as_bytes()).is_some_and(|flag| flag.traits.has(Traits::ALONE)));
        if (is_alone || reading.given.has(Traits::QUERY)) && !reading.has_unlisted_option {
            reading.traits =
                reading.traits.without(entry.traits.without(KEPT_BY_QUERY)).with(reading.given).with(Traits::QUERY);
            reading.wrapped = None;
        } else {
            reading.traits = reading.traits.without(Traits::QUERY.without(entry.traits));
        }
        if reading.given.has(Traits::GENTLE) && !reading.given.has(Traits::DESTRUCTIVE) && !reading.has_unlisted_option
        {
            reading.traits = reading.traits.without(Traits::DESTRUCTIVE);
        }
        // Which of two modes wins depends on their order.
        if reading.given.has(Traits::LISTS) && reading.given.has(Traits::PRINTS.with(Traits::NAMES_ONLY)) {
            reading.add(Traits::UNLISTED);
        }
        // Filters come first, since the other values make walks.
        self.values.sort_by_key(|(kind, ..)| (is_file(*kind), *kind != Kind::Method));
        let has_destination = self.values.iter().any(|(kind, ..)| *kind == Kind::Destination);
        for (kind, value, place) in std::mem::take(&mut self.values) {
            reading.value(kind, &value, place, self.args);
        }
        for (kind, index) in std::mem::take(&mut self.spilled) {
            reading.operand_value(kind, &Operand { index, among_options: true, may_be_value: false }, self.args);
        }
        if (self.operands.len() > 1 || self.dashes.is_some())
            && entry.operands().is_some_and(|kinds| kinds.contains(&Kind::Checkout))
        {
            reading.add(Traits::DESTRUCTIVE);
        }
        let has_file = match entry.operands() {
            Some(kinds) => self.apply_operands(kinds, has_destination),
            None => self.apply_unlisted_operands(),
        };
        let reading = &mut *self.reading;
        if entry.traits.has(Traits::PATCHES.with(Traits::REMOTE_PATHS)) {
            let operands: Vec<_> = self.operands.iter().map(|operand| &self.args[operand.index]).collect();
            // The first operand of `git grep` is its pattern.
            let has_pattern = entry.operands().is_some_and(|kinds| kinds.first() == Some(&Kind::Text))
                && !reading.traits.has(Traits::FIRST_GIVEN);
            let skipped = usize::from(has_pattern).min(operands.len());
            reading.add_tracked_read(&operands[skipped..], self.dashes.map(|count| count.saturating_sub(skipped)));
            operands
                .iter()
                .filter(|_| entry.traits.has(Traits::REMOTE_PATHS))
                .for_each(|path| reading.add_remote(path));
        }
        let reads_pipe = piped && entry.traits.has(Traits::PREFERS_PIPE) && !reading.traits.has(Traits::LISTS);
        if let Some(kind) = entry.default
            && (!has_file || matches!(kind, Kind::Repository | Kind::GitSettings))
            && !is_alone
            && !reads_pipe
            && (kind != Kind::Read || reading.traits.has(Traits::RECURSIVE))
        {
            reading.value(kind, &Arg::literal("."), Place { index: 0, origin: Origin::Operand }, self.args);
        }
        if reading.has_unlisted_option && !entry.traits.has(LENIENT) {
            let operands: Vec<_> = self.operands.iter().map(|operand| operand.index).collect();
            reading.mark_operands_unknown(&operands, self.args);
        }
        if let [only] = self.operands.as_slice()
            && entry.traits.has(Traits::CHANGES)
            && !entry.traits.has(Traits::NETWORK)
            && !has_destination
        {
            reading.link_in_working_directory(&self.args[only.index]);
        }
        reading.place_in_destination();
        reading.consume_sources();
        reading.unpack();
        if reading.has_unlisted_option && reading.effects().without(Effects::EDITS | Effects::DESTRUCTIVE).is_empty() {
            reading.add(Traits::UNLISTED);
        }
    }

    /// Returns whether any operand is a file.
    fn apply_operands(&mut self, mut kinds: &[Kind], has_destination: bool) -> bool {
        let reading = &mut *self.reading;
        let mut repeated = reading.entry.repeated;
        let mut operands = self.operands.as_slice();
        // BSD's `sed -i ''`.
        if kinds.first() == Some(&Kind::Sed)
            && reading.traits.has(Traits::IN_PLACE)
            && let [first, rest @ ..] = operands
            && self.args[first.index].is("")
        {
            operands = rest;
        }
        if reading.traits.has(Traits::FIRST_GIVEN) && repeated != Some(0) {
            kinds = kinds.get(1..).unwrap_or_default();
            repeated = repeated.map(|repeated| repeated - 1);
        }
        if has_destination && let [rest @ .., Kind::Destination] = kinds {
            kinds = rest;
        }
        let mut has_file = false;
        for (position, operand) in operands.iter().enumerate() {
            let arg = &self.args[operand.index];
            let from_end = operands.len() - position;
            let slot = match repeated {
                Some(repeated) if position >= repeated => repeated.max(kinds.len().saturating_sub(from_end)),
                _ => position,
            };
            let Some(kind) = kinds.get(slot).copied() else {
                reading.add(Traits::UNLISTED.with(Traits::EXACT));
                reading.operand_value(Kind::Mention, operand, self.args);
                continue;
            };
            // `find` may have found nothing.
            has_file |= is_file(kind)
                && !matches!(arg.shape, Shape::Found(_))
                && !matches!(kind, Kind::Revision if self.dashes.is_none_or(|first| position < first));
            reading.operand_value(kind, operand, self.args);
            if !arg.is_single() {
                // It spreads over the neighbouring places too.
                let far = repeated.unwrap_or(kinds.len() - 1);
                for other in kinds[slot.min(far)..=slot.max(far)].iter().filter(|other| **other != kind) {
                    if is_file(*other) || matches!(other, Kind::Change | Kind::Command | Kind::Delegate) {
                        reading.operand_value(*other, operand, self.args);
                    }
                }
            }
        }
        if reading.wrapped.is_some() {
            // A wrapper that is unlisted by itself is known once it has its command.
            reading.traits = reading.traits.without(reading.entry.traits.without(reading.given).only(Traits::UNLISTED));
        }
        if reading.traits.has(Traits::SHOWS_ENV) && operands.is_empty() && reading.wrapped.is_none() {
            reading.add(Traits::SECRETS.with(Traits::EXACT));
        }
        has_file
    }

    /// Operands of which the table says nothing. The first words may be subcommands that it does not list.
    fn apply_unlisted_operands(&mut self) -> bool {
        let reading = &mut *self.reading;
        let has_subcommands = reading.entry.subcommands().next().is_some();
        if has_subcommands || reading.entry.traits.has(Traits::UNLISTED) {
            for operand in self.operands.iter().take(4) {
                let follows = operand.index == reading.prefix
                    || (has_subcommands && !reading.has_task && operand.index < reading.first_unlisted);
                // As in `bun ./a.ts`.
                let is_script = |word: &str| {
                    let is_first = !reading.has_task && reading.entry.traits.has(Traits::RUNS_BINARIES);
                    is_first && matches!(word.rsplit_once('.'), Some((_, "ts" | "tsx" | "js" | "mjs" | "cjs")))
                };
                let word = self.args[operand.index].as_literal();
                if !follows || !word.is_some_and(|word| is_subcommand_like(word) || is_script(word)) {
                    break;
                }
                (reading.prefix, reading.has_task) = (operand.index + 1, true);
                reading.add(verb_traits(&self.args[operand.index].text));
            }
            if !self.operands.is_empty() {
                reading.add(if reading.has_task { Traits::UNLISTED } else { Traits::UNLISTED.with(Traits::EXACT) });
            }
        }
        for operand in &self.operands {
            reading.add(if reading.effects().is_empty() { Traits::UNLISTED } else { Traits::NONE });
            reading.operand_value(Kind::Mention, operand, self.args);
        }
        false
    }
}

impl<'a> Reading<'a> {
    pub(super) fn give(&mut self, traits: Traits) {
        self.given = self.given.with(traits);
        self.add(traits);
    }

    /// An unlisted option may take a value or name an output, so any operand may have any of the entry's roles.
    fn mark_operands_unknown(&mut self, indexes: &[usize], args: &[Arg<'a>]) {
        let Some(kinds) = self.entry.operands() else { return };
        let option = &args[self.last_unlisted].text;
        self.require_naming(self.last_unlisted, || {
            format!("`{option}` is not a known option, so the operands are unknown")
        });
        if kinds.iter().any(|kind| matches!(kind, Kind::Sed | Kind::Awk)) {
            self.unknown = Some(format!("`{option}` is not a known option, so any operand could be the script"));
        }
        let is_written = |kind: &Kind| matches!(kind, Kind::Write | Kind::Destination | Kind::Remove);
        let writes =
            kinds.iter().any(is_written) || self.traits.has(Traits::IN_PLACE.with(Traits::PACKS).with(Traits::UNPACKS));
        if kinds.len() > 1 {
            let access = if writes { Access::Write } else { Access::Read };
            for arg in indexes.iter().map(|index| &args[*index]) {
                if !self
                    .files
                    .iter()
                    .take(limits::GUESSES)
                    .any(|file| file.access == access && file.arg.text == arg.text)
                {
                    self.file(
                        arg.clone(),
                        if kinds.iter().copied().any(is_file) { access } else { Access::Mention },
                        Origin::Operand,
                        None,
                    );
                }
            }
        }
        if writes {
            self.file(Arg::added(), Access::Write, Origin::Option, None);
        }
    }

    fn operand_value(&mut self, kind: Kind, operand: &Operand, args: &[Arg<'a>]) {
        let Operand { index, among_options, may_be_value } = *operand;
        let (arg, start) = (&args[index], self.files.len());
        self.value(kind, arg, Place { index, origin: Origin::Operand }, args);
        // The shell lists a directory to expand a pattern, whatever the program makes of it.
        if matches!(arg.shape, Shape::Glob { .. })
            && self.files[start..].iter().all(|file| file.access == Access::Mention)
            && (self.effects().is_empty() || self.entries().any(|entry| entry.flags().iter().any(Flag::is_abusable)))
        {
            self.file(arg.clone(), Access::List, Origin::Operand, None);
        }
        let is_unlisted_value = may_be_value && self.is_confined();
        // Bazel's `//a:b` is a label.
        let is_label = kind == Kind::Text && arg.text.starts_with("//");
        if is_unlisted_value && self.files.len() == start && !is_label {
            self.mention(arg, Place { index, origin: Origin::UnlistedOption });
        }
        for file in &mut self.files[start..] {
            file.among_options = among_options;
            if is_unlisted_value && file.access == Access::Read {
                file.origin = Origin::UnlistedOption;
            }
        }
    }
}

/// Entries whose rules trust any option: they run code anyway, or the table does not describe them.
const LENIENT: Traits = Traits::CODE
    .with(Traits::INTERPRETER)
    .with(Traits::ANYTHING)
    .with(Traits::UNLISTED)
    .with(Traits::OPEN)
    .with(Traits::BASH)
    .with(Traits::POSIX);

/// What is left of an entry's traits once an option has made it a query.
const KEPT_BY_QUERY: Traits =
    Traits::RECURSIVE.with(Traits::LOCAL).with(Traits::SKIPS).with(Traits::TRACKED).with(Traits::NAMES_ONLY);

/// What the name of an unlisted subcommand or a task suggests. It only ever narrows a rule.
pub(super) fn verb_traits(word: &str) -> Traits {
    if word.split([':', '-', '_', '.']).any(|step| matches!(step, "publish" | "push" | "deploy" | "release"))
        || ["Publish", "Deploy", "Upload"].iter().any(|step| word.contains(step))
    {
        return Traits::DESTRUCTIVE;
    }
    match word.split(['-', ':', '_']).next().unwrap_or_default() {
        "rm" | "rb" | "remove" | "delete" | "destroy" | "drop" | "prune" | "purge" | "reset" | "terminate"
        | "uninstall" | "publish" | "push" | "deploy" | "apply" | "release" => Traits::DESTRUCTIVE,
        "exec" | "eval" | "shell" | "ssh" | "install" | "add" | "console" | "runner" | "tinker" => Traits::EXACT,
        _ => Traits::NONE,
    }
}

/// Whether a word looks like a subcommand rather than a file or other value.
pub(super) fn is_subcommand_like(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_lowercase())
        && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_:".contains(&byte))
}
