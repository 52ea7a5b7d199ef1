//! `find` expressions.

use std::rc::Rc;

use super::filters::name_pattern;
use super::options::Place;
use super::table::{Takes, Traits};
use super::{File, Inner, Listing, Reading};
use crate::arg::{Arg, Found, Shape};
use crate::{Access, Origin, Walk, limits};

/// The files that reach some point of an expression. Only tests that are joined by "and" narrow it.
/// An "or" outside all parentheses starts another alternative.
#[derive(Clone, Default)]
struct Matched {
    walk: Walk,
    only_files: bool,
}

impl Matched {
    /// Applies the test with which `words` start.
    fn narrow(&mut self, words: &[Arg<'_>]) {
        let words: Vec<_> = words.iter().take(64).map_while(Arg::as_literal).collect();
        match words.as_slice() {
            ["-name", pattern, ..] => self.walk.include = name_pattern(pattern).into_iter().collect(),
            ["-type", "f", ..] => self.only_files = true,
            ["!" | "-not", "-path", pattern, ..] => {
                let name = pattern.strip_prefix("*/").and_then(|rest| rest.strip_suffix("/*"));
                self.walk.exclude_dirs.extend(name.and_then(name_pattern));
            }
            ["(", rest @ ..] if let Some(end) = rest.iter().position(|word| *word == ")") => {
                let name = |test: &[&str]| if let ["-name", pattern] = test { name_pattern(pattern) } else { None };
                self.walk.include =
                    rest[..end].split(|word| *word == "-o").map(name).collect::<Option<_>>().unwrap_or_default();
            }
            _ => {}
        }
    }

    /// The files that match either alternative.
    fn union(mut self, other: Self) -> Self {
        if self.walk.include.is_empty() || other.walk.include.is_empty() {
            self.walk.include.clear();
        } else {
            self.walk.include.extend(other.walk.include);
        }
        self.walk.exclude_dirs.retain(|name| other.walk.exclude_dirs.contains(name));
        self.only_files &= other.only_files;
        self
    }

    /// What another program reaches through the names. It follows a link that `find` itself only lists.
    fn opened(&self) -> Walk {
        Walk { follows_links: self.walk.follows_links || !self.only_files, ..self.walk.clone() }
    }
}

impl<'a> Reading<'a> {
    pub(super) fn find_expression(&mut self, args: &[Arg<'a>]) {
        if args.len() > limits::FIND_WORDS {
            self.unknown = Some("it gives `find` more than 512 words".into());
            return;
        }
        let is_leading_option = |arg: &&Arg<'_>| {
            matches!(arg.as_literal(), Some("-H" | "-L" | "-P" | "-E" | "-x" | "-s" | "-O1" | "-O2" | "-O3" | "--"))
        };
        let start = 1 + args.iter().skip(1).take_while(is_leading_option).count();
        let is_root = |arg: &&Arg<'_>| !arg.text.starts_with('-') && !arg.is("(") && !arg.is("!");
        let mut roots: Vec<_> = args.iter().skip(start).take_while(is_root).cloned().collect();
        let end = start + roots.len();
        if let Some(last) = roots.iter().rposition(Arg::could_be_any_option) {
            self.unforeseen(start + last);
        }
        if roots.is_empty() {
            roots.push(Arg::literal("."));
        }
        let follows_links = args.iter().any(|arg| arg.is("-L") || arg.is("-follow"));
        let depths = args.array_windows().filter(|[option, _]| option.is("-maxdepth"));
        let max_depth = depths.map(|[_, depth]| depth.as_literal()?.parse().ok()).reduce(|_, _| None).flatten();
        let whole = Walk { follows_links, max_depth, ..Walk::default() };
        self.find_tests(args, end, &roots, &whole);
        for root in roots {
            self.find_listed(root, Some(whole.clone()));
        }
    }

    fn find_listed(&mut self, arg: Arg<'a>, walk: Option<Walk>) {
        self.files.push(File { walk, among_options: true, ..File::new(arg, Access::List, Origin::Operand) });
    }

    /// Reads the expression, which starts at `at`.
    fn find_tests(&mut self, args: &[Arg<'a>], mut at: usize, roots: &[Arg<'a>], whole: &Walk) {
        let mut matched = Matched { walk: whole.clone(), ..Matched::default() };
        let (mut depth, mut negated) = (0_usize, false);
        // What each printing action prints, if it is only names.
        let mut printed = Vec::new();
        let mut alternatives = Vec::new();
        while let Some(arg) = args.get(at) {
            if depth == 0 && !negated {
                matched.narrow(&args[at..]);
            }
            negated = arg.is("!") || arg.is("-not");
            match arg.as_literal() {
                Some("!" | "-not") => {}
                Some("(") => depth += 1,
                Some(")") => depth = depth.saturating_sub(1),
                Some("," | "-o" | "-or") if depth > 0 => {}
                Some("," | "-o" | "-or") => alternatives
                    .push(std::mem::replace(&mut matched, Matched { walk: whole.clone(), only_files: false })),
                Some(action @ ("-print" | "-print0")) => {
                    printed.push(Listing::of(roots.iter(), matched.opened(), action == "-print0"))
                }
                Some("-delete") => {
                    self.add(Traits::CHANGES.with(Traits::DESTRUCTIVE));
                    self.require_naming(at, || "`-delete` removes files".into());
                    for root in roots {
                        self.file(root.clone(), Access::Remove, Origin::Operand, Some(matched.walk.clone()));
                    }
                }
                Some(action @ ("-exec" | "-ok" | "-execdir" | "-okdir")) => {
                    let found = Found { roots: roots.iter().map(Arg::to_static).collect(), walk: matched.opened() };
                    at += self.find_command(args, at, (!action.ends_with("dir")).then(|| Rc::new(found)));
                }
                Some(name) => {
                    if matches!(name, "-printf" | "-ls" | "--help" | "--version")
                        || name.starts_with("-fp")
                        || name.starts_with("-fl")
                        || name.starts_with("-files")
                    {
                        printed.push(None);
                    }
                    at += self.find_primary(name, args, at);
                }
                None => self.unforeseen(at),
            }
            at += 1;
        }
        self.printed = match printed.as_slice() {
            [] => Listing::of(roots.iter(), alternatives.into_iter().fold(matched, Matched::union).opened(), false),
            [only] => only.clone(),
            _ => None,
        };
    }

    /// Reads a test or action of the table, and returns how many values it takes.
    fn find_primary(&mut self, name: &str, args: &[Arg<'a>], at: usize) -> usize {
        let Some(flag) = self.entry.flag(if name.starts_with("-newer") { b"-newer" } else { name.as_bytes() }) else {
            self.add(Traits::UNLISTED);
            return 0;
        };
        let Some((kind, value)) = flag.kind().zip(args.get(at + 1)) else { return 0 };
        self.value(kind, value, Place { index: at + 1, origin: Origin::Option }, args);
        let count = if matches!(flag.takes, Takes::Two(_)) { 2 } else { 1 };
        // A value that is several words, or none, shifts the rest of the expression.
        for (index, value) in args.iter().enumerate().skip(at + 1).take(count).filter(|(_, value)| !value.is_single()) {
            match value.shape {
                Shape::Glob { .. } => self.find_listed(value.clone(), None),
                _ => self.unforeseen(index),
            }
        }
        count
    }

    /// Reads the command after the action at `at`, and returns how many words it takes.
    fn find_command(&mut self, args: &[Arg<'a>], at: usize, found: Option<Rc<Found>>) -> usize {
        let words = args.get(at..).unwrap_or_default();
        let is_end = |[before, arg]: &[Arg<'_>; 2]| arg.is(";") || (arg.is("+") && before.is("{}"));
        let length = words.array_windows().position(is_end).unwrap_or(words.len() - 1);
        let words = &words[1..=length];
        // A computed word could be the `;`, with more of the expression after it.
        if let Some(last) = words.iter().rposition(|word| word.as_literal().is_none()) {
            self.unforeseen(at + 1 + last);
        }
        let command = words.iter().map(|word| match &found {
            Some(found) if word.is("{}") => Arg { shape: Shape::Found(found.clone()), ..word.clone() },
            _ if word.text.contains("{}") => Arg { raw: word.raw, ..Arg::added() },
            _ => word.clone(),
        });
        self.inner.push(Inner::Command { args: command.collect(), elsewhere: found.is_none() });
        length + 1
    }
}
