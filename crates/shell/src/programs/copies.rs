//! Programs that copy, move or mirror files into a destination.

use super::table::Traits;
use super::{File, Reading};
use crate::arg::{Arg, Shape, push_escaped};
use crate::{Access, Origin, Walk};

impl<'a> Reading<'a> {
    fn sources(&self) -> impl Iterator<Item = &File<'a>> {
        self.files.iter().filter(|file| file.access == Access::Read && file.origin == Origin::Operand)
    }

    /// Adds the name that each source has in the destination, in case that is a directory.
    pub(super) fn place_in_destination(&mut self) {
        let Some(directory) = self.destination.and_then(|index| self.files.get(index)).map(|file| file.arg.clone())
        else {
            return;
        };
        let place = |source: &File<'a>| {
            let arg =
                if self.fills_destination(&source.arg) { directory.clone() } else { inside(&directory, &source.arg) };
            (arg, source.walk.clone())
        };
        let written: Vec<_> = self.sources().map(place).collect();
        if self.traits.has(Traits::BACKUP) {
            self.add_backup(&directory);
            written.iter().for_each(|(arg, _)| self.add_backup(arg));
        }
        for (arg, walk) in written {
            self.file(arg.clone(), Access::Write, Origin::Operand, walk);
            if self.traits.has(Traits::MIRRORS) {
                self.file(arg, Access::Remove, Origin::Operand, Some(Walk::default()));
            }
        }
    }

    /// `ln TARGET` makes a link of the same name in the working directory.
    pub(super) fn link_in_working_directory(&mut self, target: &Arg<'_>) {
        if self.destination.is_some() {
            self.file(inside(&Arg::literal("."), target), Access::Write, Origin::Operand, None);
        }
    }

    /// Whether what the source holds could go straight into the destination.
    fn fills_destination(&self, source: &Arg<'_>) -> bool {
        // `host:` and `host:~` are a home directory's contents.
        let name = source.text.rsplit(['/', ':']).next().unwrap_or_default();
        let is_open = matches!(name, "" | "." | ".." | "~") || matches!(source.shape, Shape::Computed { .. });
        self.traits.has(Traits::MERGES) || (self.traits.has(Traits::SLASH_OPENS) && is_open)
    }

    pub(super) fn consume_sources(&mut self) {
        if self.traits.has(Traits::CONSUMES) {
            for (arg, walk) in self.sources().map(|file| (file.arg.clone(), file.walk.clone())).collect::<Vec<_>>() {
                self.file(arg, Access::Remove, Origin::Operand, walk);
            }
        }
    }
}

/// The source's own name in `directory`.
fn inside(directory: &Arg<'_>, source: &Arg<'_>) -> Arg<'static> {
    let name = |path: &str| path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
    match (directory.as_literal().map(|path| path.trim_end_matches('/')), &source.shape) {
        (Some(directory), Shape::Literal) => Arg::literal(format!("{directory}/{}", name(&source.text))),
        (Some(directory), Shape::Glob { pattern, .. }) => {
            let mut whole = String::new();
            push_escaped(&mut whole, directory);
            Arg {
                shape: Shape::Glob { pattern: format!("{whole}/{}", name(pattern)), one: false },
                ..Arg::literal(directory.to_owned())
            }
        }
        _ => Arg::added(),
    }
}
