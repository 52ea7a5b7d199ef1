//! Arguments of which the table says little: they may name a file, or start another command.

use super::options::Place;
use super::table::{Kind, Traits};
use super::{Reading, find_program};
use crate::arg::{Arg, Shape};
use crate::{Access, Origin, limits};

impl<'a> Reading<'a> {
    pub(super) fn mention(&mut self, arg: &Arg<'a>, place: Place) {
        if place.origin == Origin::Operand && self.traits.has(Traits::IN_PLACE) {
            return self.file(arg.clone(), Access::Write, place.origin, None);
        }
        if arg.is(":::") && self.takes_task() {
            self.require_naming(place.index, || "`:::` starts another task".into());
        }
        if self.is_confined() {
            self.add_tool_argument(arg, place);
        } else {
            self.file(arg.clone(), Access::Mention, place.origin, None);
        }
    }

    /// Whether rules trust the program with any option, provided that the paths in its arguments are allowed.
    pub(super) fn is_confined(&self) -> bool {
        self.traits.has(Traits::LOCAL.with(Traits::CONFINED))
    }

    /// Adds a read of each path that `arg` is or contains, as `html:../out` and `@options/a.txt` do.
    fn add_tool_argument(&mut self, arg: &Arg<'a>, place: Place) {
        let text = &*arg.text;
        let is_url = ["http://", "https://", "ws://", "wss://"].iter().any(|scheme| text.starts_with(scheme));
        let is_path = match arg.shape {
            Shape::Literal | Shape::Glob { .. } => text.contains(['/', '.']) && !is_url && !text.contains('\n'),
            Shape::Found(_) => true,
            _ => false,
        };
        self.file(arg.clone(), if is_path { Access::Read } else { Access::Mention }, place.origin, None);
        let fields = || text.split([':', '=', ',', ';', '@']).map(|field| field.trim_matches(['"', '\'']));
        // Many tools expand these themselves.
        let is_expanded = |field: &str| field == "~" || field.starts_with("~/") || field.starts_with('$');
        if matches!(arg.shape, Shape::Computed { .. }) || fields().any(is_expanded) {
            self.require_naming(place.index, || "an argument could expand to a path outside the project".into());
        }
        let is_embedded_path = |field: &&str| is_path && (field.contains('/') || field.starts_with('.'));
        // A client's `NAME=URL` has an authority where a path would have its first directory.
        let has_url = text.contains("=http://") || text.contains("=https://");
        for field in fields().skip(1).filter(is_embedded_path).filter(|field| !(has_url && field.starts_with("//"))) {
            self.file(Arg::literal(field.to_owned()), Access::Read, Origin::UnlistedOption, None);
        }
    }

    pub(super) fn module(&mut self, arg: &Arg<'a>, place: Place) {
        if arg.text.contains(':') || arg.text.starts_with('{') {
            self.require_naming(place.index, || "it loads code that is not a file of the project".into());
        } else {
            self.path(arg, Access::Read, place);
        }
    }

    fn takes_task(&self) -> bool {
        self.entry.operands().is_some_and(|kinds| kinds.first() == Some(&Kind::Task))
    }

    /// The values of a runner's options that are named for a command, as in `--entrypoint=X`.
    pub fn attached_commands<'w>(&self, args: &'w [Arg<'_>]) -> impl Iterator<Item = &'w str> + use<'w> {
        let args = if self.traits.has(Traits::RUNNER) { args } else { &[] };
        let options = args.iter().filter_map(|arg| arg.as_literal()?.strip_prefix("--")?.split_once('='));
        let names_command =
            |name: &str| matches!(name.rsplit('-').next(), Some("entrypoint" | "cmd" | "command" | "exec" | "run"));
        options.filter(move |(name, _)| names_command(name)).map(|(_, script)| script)
    }

    /// The indexes at which the command of a runner could start.
    pub fn command_starts(&self, args: &[Arg<'_>]) -> Vec<usize> {
        let mut starts = Vec::new();
        let is_plain = self.wrapped.is_some() && !self.has_unlisted_option;
        if !self.traits.has(Traits::RUNNER) || self.traits.has(Traits::QUERY) || is_plain {
            return starts;
        }
        // The first operand may be a host or an image, and a word after an option may be its value.
        let mut has_subject = false;
        for index in self.first_argument()..args.len() {
            let Some(word) = args[index].as_literal().filter(|word| !word.starts_with('-')) else { continue };
            starts.push(index);
            let is_operand = args[index - 1].is("--")
                || !args[index - 1].text.starts_with('-')
                || self.sure_operands.binary_search(&index).is_ok();
            let is_command =
                find_program(word).is_some_and(|entry| entry.traits.has(Traits::RUNNER) || (has_subject && is_operand));
            if is_command || self.takes_task() || starts.len() >= limits::GUESSES {
                break;
            }
            has_subject |= is_operand;
        }
        starts
    }
}
