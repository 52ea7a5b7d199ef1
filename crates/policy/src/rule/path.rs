//! The content of a `Read(…)` or `Edit(…)` rule: a gitignore-style pattern.

use super::Reader;
use crate::{path, wildcard};

/// Where a pattern starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Anchor {
    /// `//a`
    Root,
    /// `~/a`
    Home,
    /// `/a`: the project, or the settings file's own directory.
    Base,
    /// `a` or `./a`
    Current,
}

/// A pattern covers what it matches and everything below. Those of deny and ask rules are in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PathPattern {
    pub anchor: Anchor,
    /// How many `..` lead it.
    pub up: usize,
    /// One pattern for each name. `**` is any number of names.
    names: Vec<String>,
    /// It ended in `/` or `/**`.
    directory: bool,
}

impl Reader {
    pub(super) fn paths(&mut self, content: &str) -> Result<Vec<PathPattern>, String> {
        let mut pattern = content.to_owned();
        if let [drive, b':', b'/' | b'\\', ..] = pattern.as_bytes()
            && drive.is_ascii_alphabetic()
        {
            // Where Windows drives are mounted at all, they are at /c or /mnt/c.
            pattern = format!("//**/{}{}", &pattern[..1], pattern[2..].replace('\\', "/"));
            self.guess("names a Windows drive", &pattern)?;
        } else if has_windows_separators(&pattern) {
            pattern = pattern.replace('\\', "/");
            self.guess("separates names with backslashes", &pattern)?;
        }
        if let Some(start) = pattern.strip_suffix(":*") {
            pattern = format!("{start}*");
            self.guess("ends in `:*`, which is for commands", &pattern)?;
        }
        if let Some(quoted) = ['"', '\''].iter().find_map(|&quote| pattern.strip_prefix(quote)?.strip_suffix(quote)) {
            pattern = quoted.to_owned();
            self.guess("has quotes around its path", &pattern)?;
        }
        if !self.guard {
            return Ok(vec![PathPattern::parse(&pattern, false)]);
        }
        if pattern.starts_with('!') {
            self.note = Some("makes no exception: a leading `!` is part of the name".into());
        } else if pattern.contains('$') && path::below_home(&pattern).is_none() {
            self.note = Some("takes `$` literally: variables other than a leading $HOME are not expanded".into());
        }
        let mut spellings = wildcard::expand_braces(&pattern).ok_or("has too many alternatives in braces; split it")?;
        if !spellings.contains(&pattern) {
            spellings.push(pattern);
        }
        Ok(spellings.iter().map(|spelling| PathPattern::parse(spelling, true)).collect())
    }
}

/// Whether the backslashes separate names, and do not escape wildcards.
fn has_windows_separators(pattern: &str) -> bool {
    let separates =
        |after: &str| after.starts_with(|next: char| next.is_alphanumeric() || next == '.') || after == "**";
    !pattern.contains('/') && (pattern.starts_with(".\\") || pattern.split('\\').skip(1).any(separates))
}

impl PathPattern {
    fn parse(pattern: &str, guard: bool) -> Self {
        let (anchor, rest) = if let Some(rest) = pattern.strip_prefix("//") {
            (Anchor::Root, rest)
        } else if let Some(rest) = path::below_home(pattern) {
            (Anchor::Home, rest)
        } else if let Some(rest) = pattern.strip_prefix('/') {
            (Anchor::Base, rest)
        } else {
            (Anchor::Current, pattern)
        };
        let (mut up, mut names) = (0, Vec::<String>::new());
        for name in path::names(rest) {
            match name {
                ".." => up += usize::from(names.pop().is_none()),
                "**" if names.last().is_some_and(|last| last == "**") => {}
                _ => names.push(if guard { path::fold(name).into_owned() } else { name.to_owned() }),
            }
        }
        let any_depth = names.len() == 1;
        let all_below = names.pop_if(|last| last == "**").is_some();
        if anchor == Anchor::Current && up == 0 && names.len() == 1 && (any_depth || guard) {
            names.insert(0, "**".into());
        }
        Self { anchor, up, names, directory: all_below || rest.ends_with('/') }
    }

    /// Whether the pattern covers `relative`, a path below its anchor.
    pub fn covers(&self, relative: &str) -> bool {
        // As `*` does within a name, the latest `**` swallows one more name whenever what follows it fails.
        let (mut wanted, mut given) = (self.names.as_slice(), path::names(relative));
        let mut last_any = None;
        loop {
            let Some((next, rest)) = wanted.split_first() else {
                // `src/**` stands for `src` too, but `src/*/**` not for a file in it.
                let needs_more = self.directory && self.names.last().is_some_and(|last| last.starts_with('*'));
                return !needs_more || given.next().is_some();
            };
            if next == "**" {
                wanted = rest;
                last_any = Some((wanted, given.clone()));
                continue;
            }
            let Some(name) = given.next() else { return false };
            if wildcard::matches_name(next, name) {
                wanted = rest;
            } else if let Some((after_any, swallowed_to)) = &mut last_any {
                swallowed_to.next();
                (wanted, given) = (*after_any, swallowed_to.clone());
            } else {
                return false;
            }
        }
    }

    /// A name that every covered path has, or failing that an extension, with its dot.
    pub fn key(&self) -> Option<&str> {
        let literal = self.names.iter().rev().find(|name| wildcard::is_literal(name)).map(String::as_str);
        literal.or_else(|| {
            let last = self.names.last()?;
            Some(&last[last.rfind('.')?..])
                .filter(|extension| wildcard::is_literal(extension) && !extension.contains(']'))
        })
    }

    /// Two paths that the pattern covers, shallow and deep, in which only a wildcard matches what one stood for.
    pub fn examples(&self) -> [String; 2] {
        let any = crate::review::ANY;
        let example = |any_depth: &str| {
            let names =
                self.names.iter().map(|name| if name == "**" { any_depth.to_owned() } else { name.replace('*', any) });
            names.chain(self.directory.then(|| any.to_owned())).collect::<Vec<_>>().join("/")
        };
        [example("."), example(&[any; 3].join("/"))]
    }

    pub fn starts_with_name(&self) -> bool {
        self.names.first().is_some_and(|name| wildcard::is_literal(name))
    }

    /// The names before the first wildcard, as a relative path.
    pub fn literal_start(&self) -> String {
        let literal: Vec<_> =
            self.names.iter().map(String::as_str).take_while(|name| wildcard::is_literal(name)).collect();
        literal.join("/")
    }

    /// Whether it covers all of the file system, of a top directory such as `/home`, or of the home directory.
    pub fn is_vast(&self) -> bool {
        let narrowing = self.names.iter().filter(|name| !matches!(name.as_str(), "*" | "**"));
        match self.anchor {
            Anchor::Root => narrowing.filter(|name| !matches!(name.as_str(), "home" | "Users")).count() == 0,
            Anchor::Home => narrowing.count() == 0,
            Anchor::Base | Anchor::Current => false,
        }
    }
}
