//! Programs that print the names of files, and those that pass such lines on. With these, the files of
//! `find … | xargs grep` are known.

use std::rc::Rc;

use super::Reading;
use super::table::Traits;
use crate::arg::{Arg, Found, Shape};
use crate::{Access, Origin, Walk};

/// Lines that are each the name of one of some files.
#[derive(Clone)]
pub struct Listing {
    pub found: Rc<Found>,
    /// Each name ends in a NUL instead.
    pub is_exact: bool,
}

impl Listing {
    /// `None` unless the roots are names that nothing would split or take for an option.
    pub(super) fn of<'a>(roots: impl Iterator<Item = &'a Arg<'a>>, walk: Walk, is_exact: bool) -> Option<Self> {
        let is_plain =
            |text: &str| !text.starts_with('-') && !text.contains(|c: char| c.is_whitespace() || "'\"\\".contains(c));
        let roots = roots.map(|root| root.as_literal().is_some_and(is_plain).then(|| root.to_static()));
        Some(Self { found: Rc::new(Found { roots: roots.collect::<Option<_>>()?, walk }), is_exact })
    }

    /// The arguments that `xargs` makes of it, where it splits at NULs or else at blanks.
    pub fn arguments(&self, at_nul: bool) -> Arg<'static> {
        let walk = Walk { splits_names: !(at_nul && self.is_exact), ..self.found.walk.clone() };
        Arg { shape: Shape::Found(Rc::new(Found { roots: self.found.roots.clone(), walk })), ..Arg::added() }
    }
}

impl Reading<'_> {
    /// Whether all its options leave lines of input as they are.
    pub fn passes_lines(&self) -> bool {
        !self.reshapes && !self.has_unlisted_option
    }

    /// What the program prints, if that is only names of files. `input` is what it reads, if that is too.
    pub fn listing(&self, input: Option<&Listing>) -> Option<Listing> {
        if !self.effects().is_empty() || self.unknown.is_some() || !self.inner.is_empty() {
            return None;
        }
        if self.entry.traits.has(Traits::FIND) {
            return self.printed.clone();
        }
        if self.has_unlisted_option || self.files.iter().any(|file| file.origin != Origin::Operand) {
            return None;
        }
        match self.files.first() {
            None if self.entry.traits.has(Traits::PASSES_LINES) && self.passes_lines() => {
                input.filter(|listing| !listing.is_exact).cloned()
            }
            // With no operand, the names have no `./` in front, and one could look like an option.
            Some(first)
                if self.given.has(Traits::PRINTS_NAMES)
                    && first.access == Access::Scan
                    && !first.arg.raw.is_empty() =>
            {
                Listing::of(self.files.iter().map(|file| &file.arg), first.walk.clone()?, false)
            }
            _ => None,
        }
    }
}
