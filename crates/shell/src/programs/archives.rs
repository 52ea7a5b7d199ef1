//! Programs that pack files or unpack them into a directory.

use super::Reading;
use super::table::Traits;
use crate::arg::Arg;
use crate::{Access, Origin, Walk};

impl<'a> Reading<'a> {
    pub(super) fn archive(&mut self, arg: &Arg<'a>) {
        // tar takes `host:name` for a file on another machine.
        if arg.known().split('/').next().is_some_and(|first| first.contains(':')) {
            self.add(Traits::NETWORK);
        }
        if !arg.is("-") {
            let access = if self.traits.has(Traits::PACKS) { Access::Write } else { Access::Read };
            self.file(arg.clone(), access, Origin::Option, None);
        }
    }

    pub(super) fn member(&mut self, arg: &Arg<'a>) {
        if !self.traits.has(Traits::PACKS) {
            return;
        }
        // A base holds for the members after it, and each is relative to the one before.
        let in_base = match (self.bases.as_slice(), arg.as_literal()) {
            ([], _) => None,
            (_, Some(name)) if name.starts_with('/') => None,
            ([base], Some(name)) if let Some(base) = base.as_literal() => Some(Arg::literal(format!("{base}/{name}"))),
            _ => Some(Arg::added()),
        };
        for arg in in_base.into_iter().chain([arg.clone()]) {
            self.file(arg, Access::Read, Origin::Operand, Some(Walk::default()));
        }
    }

    pub(super) fn unpack(&mut self) {
        if self.traits.has(Traits::UNPACKS) {
            let base = match self.bases.as_slice() {
                [] => Arg::literal("."),
                [base] => base.clone(),
                _ => Arg::added(),
            };
            self.file(base, Access::Write, Origin::Option, Some(Walk::default()));
        }
    }
}
