//! What an analysis holds.

use std::borrow::Cow;
use std::fmt;
use std::ops::{BitOr, BitOrAssign, Range};

use crate::{Endpoint, HostCommand, ProjectCode, TrackedRead};

/// Where a command line starts.
#[derive(Debug, Clone, Copy)]
pub struct Context<'a> {
    /// The absolute working directory.
    pub cwd: &'a str,
    /// The absolute home directory. Without it, `~` and `$HOME` are unknown.
    pub home: Option<&'a str>,
    /// The top of the git checkout that `cwd` is in. Without it, `$(git rev-parse --show-toplevel)` is unknown.
    pub checkout: Option<&'a str>,
}

/// Everything that a command line would run, read and write. The strictest part decides.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Analysis {
    /// Roughly in the order in which they run. Empty only where nothing happens, as in a comment or `x=1`.
    pub parts: Vec<Part>,
}

/// One command, or one thing that the shell does by itself, such as a redirection of a whole loop.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Part {
    /// Bytes of the original text. A part inside a quoted script has the span of the command that holds the script.
    pub span: Range<usize>,
    /// The texts that rules are matched against. Deny and ask rules see all of them. Empty where no program runs.
    pub spellings: Vec<Spelling>,
    /// What the program does, apart from its redirections. Empty means read-only.
    pub effects: Effects,
    /// Why the part cannot be known, in plain words. Such a part is never read-only, and none of its spellings allows.
    /// It could be any command and touch any file, so every deny or ask rule could apply to it.
    pub unknown: Option<Cow<'static, str>>,
    /// Why a wildcard rule for the program is not enough, where that is so: "`-c` can make git run other code".
    /// This only explains: [`Spelling::allow_from`] enforces it.
    pub caution: Option<String>,
    /// The part is run by another that answers for it, as `rm a` is in `sudo rm a` or `uv run rm a`.
    /// It needs no allow of its own, but deny rules, ask rules and safety checks bind it.
    pub delegated: bool,
    /// The files that it touches, once for each directory in which it could run.
    pub paths: Vec<PathUse>,
    /// The narrowest reusable rule that allows the command. `None` where it needs no rule, or none is safe to save.
    pub suggestion: Option<Suggestion>,
    /// Normal forms that only allow rules match: `pytest` for `uv run pytest`, `npm run test` for `pnpm -r test`.
    /// Each inner list has the spellings of one task, and every task needs a rule: `make lint test` has two.
    pub equivalents: Vec<Vec<Spelling>>,
    /// An option makes it write where it would otherwise read, as in `sed -i` and `gh api -X DELETE`.
    pub has_write_option: bool,
    /// It runs several targets, as `make lint test` does.
    pub has_several_targets: bool,
    /// A rule for it trusts the project's code, and so also covers it behind a launcher such as `uv run`.
    pub(crate) is_project_tool: bool,
    /// The tool that `npx` or the like downloads if no `node_modules/.bin` in or above the directory has it. The
    /// caller must then clear [`equivalents`](Self::equivalents).
    pub required_tool: Option<String>,
    /// The branch that `git checkout` is given. If a file has that name, git may discard its changes instead, and the
    /// caller must clear [`equivalents`](Self::equivalents) and [`suggestion`](Self::suggestion).
    pub required_branch: Option<String>,
    /// The absolute directories in which the program could run, after `cd` and `-C`. Empty if they are unknown.
    pub directories: Vec<String>,
    pub host_command: Option<HostCommand>,
    pub project_code: ProjectCode,
    /// The network destinations that its arguments name. Empty for a [`host_command`](Self::host_command).
    pub endpoints: Vec<Endpoint>,
    pub tracked_read: Option<TrackedRead>,
}

impl Part {
    /// Returns what `find_rule` finds for one of the spellings, or else for every task of the equivalents.
    pub fn find_allow<'a, T>(&'a self, mut find_rule: impl FnMut(&'a Spelling) -> Option<T>) -> Option<T> {
        self.spellings.iter().find_map(&mut find_rule).or_else(|| {
            let mut rules = self.equivalents.iter().map(|task| task.iter().find_map(&mut find_rule));
            let first = rules.next()??;
            rules.all(|rule| rule.is_some()).then_some(first)
        })
    }

    /// Whether the program only reads. Its [`paths`](Self::paths) must still be judged: a redirection may write.
    pub fn is_read_only(&self) -> bool {
        self.unknown.is_none() && self.effects.is_empty()
    }

    /// Whether the program is an edit that `acceptEdits` accepts, given that all its paths are acceptable.
    pub fn is_edit(&self) -> bool {
        self.unknown.is_none() && self.effects.without(Effects::DESTRUCTIVE) == Effects::EDITS
    }
}

/// One way to write a command: its words, with one space between them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Spelling {
    pub text: String,
    /// `None` where allow rules may not match this spelling. Otherwise an exact rule may, and so may a prefix or
    /// wildcard rule whose literal text before the first `*` (or `:*`) is at least this many bytes long.
    /// It is 0 for ordinary commands. For `git -c a=b log` it is 10, so that `git:*` misses and `git -c a=b:*` matches.
    pub allow_from: Option<usize>,
    /// The offset in `text` from which the command is computed as it runs, as in `git $(echo push)`.
    /// A deny or ask rule that could match the text before it, followed by anything, could apply.
    pub computed_from: Option<usize>,
    /// Only digits are computed. `text` has a `0` for each such number, which may also be empty.
    pub is_numeric: bool,
    /// Only single quotes hold spaces in its words, so a [`Signature`](crate::Signature) can be read from it.
    pub is_canonical: bool,
}

impl Spelling {
    pub(crate) fn for_allow(allow_from: usize, text: String) -> Self {
        Self { text, allow_from: Some(allow_from), ..Self::default() }
    }
}

/// A set of things that a program does besides reading.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Effects(u8);

impl Effects {
    pub const NONE: Self = Self(0);
    /// Changes just the files in [`Part::paths`], as `mkdir`, `touch`, `rm`, `rmdir`, `mv`, `cp` and `sed -i` do.
    pub const EDITS: Self = Self(1);
    /// Changes files or other state in some other way: `git commit`, `chmod`, `kill`.
    pub const CHANGES: Self = Self(1 << 1);
    /// Runs the project's code, or other code that the command line does not show.
    pub const RUNS_CODE: Self = Self(1 << 2);
    pub const NETWORK: Self = Self(1 << 3);
    /// Prints the environment, a token or the like.
    pub const SECRETS: Self = Self(1 << 4);
    /// Discards work or publishes it, in a way that is hard to undo: `rm -r`, `git reset --hard`, `npm publish`.
    pub const DESTRUCTIVE: Self = Self(1 << 5);
    /// The table does not know this program, subcommand or option. Rules allow it as usual.
    pub const UNLISTED: Self = Self(1 << 6);

    const PHRASES: [(Self, &str); 7] = [
        (Self::EDITS, "edits files"),
        (Self::CHANGES, "makes changes"),
        (Self::RUNS_CODE, "runs code"),
        (Self::NETWORK, "uses the network"),
        (Self::SECRETS, "can print secrets"),
        (Self::DESTRUCTIVE, "is hard to undo"),
        (Self::UNLISTED, "is not known to be read-only"),
    ];

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether any of `other` is in the set.
    pub const fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// For a sentence about the command: "runs code and uses the network", or "only reads".
    pub fn predicate(self) -> Cow<'static, str> {
        let mut phrases = Self::PHRASES.iter().filter(|(effect, _)| self.has(*effect)).map(|(_, phrase)| *phrase);
        match (phrases.next_back(), phrases.collect::<Vec<_>>()) {
            (Some(last), others) if !others.is_empty() => [&others.join(", "), " and ", last].concat().into(),
            (only, _) => only.unwrap_or("only reads").into(),
        }
    }
}

impl BitOr for Effects {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.with(other)
    }
}

impl BitOrAssign for Effects {
    fn bitor_assign(&mut self, other: Self) {
        *self = self.with(other);
    }
}

impl fmt::Display for Effects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.predicate())
    }
}

impl fmt::Debug for Effects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One use of a file or directory. `/dev/null` and the standard streams are left out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathUse {
    pub access: Access,
    pub target: Target,
    pub origin: Origin,
    /// How the program descends, if the target is a directory. `None` where it does not.
    pub walk: Option<Box<Walk>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    /// An argument that may or may not name a file, of a program that is not read-only. It matters only to deny and
    /// ask rules. Its target is never [`Target::Unknown`].
    Mention,
    /// Sees names and metadata, or enters the directory: `ls`, `stat`, `find`, `cd`.
    List,
    /// Opens the file, but shows none of its text: `wc`, `grep -l`.
    Scan,
    /// Shows, copies or sends what the file holds.
    Read,
    /// Creates or changes the file.
    Write,
    /// Deletes the file, or moves it away.
    Remove,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// An absolute path. `..` is left in, since only the file system can resolve it past a symbolic link.
    Path(String),
    /// An absolute shell pattern: `*`, `?` and `[…]` stay within one name and miss a leading dot, and `\` escapes the
    /// next character. zsh lets `**/` cross directories. Where nothing matches, the pattern itself is the name.
    Glob {
        pattern: String,
        /// The word starts with a wildcard, so the program would take a match whose name starts with `-` for an
        /// option. If there is such a match, the part is unknown.
        may_be_option: bool,
    },
    /// Computed as the command runs, so it could be any file. The text is the word as written.
    Unknown(String),
}

/// How a command line names a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Origin {
    /// What the program is there to work on, as in `rm a` or `tee a`, or the directory that it takes by default.
    Operand,
    /// A side channel, such as `-o FILE` or sed's `w FILE`. A rule for the command does not cover a write to it.
    Option,
    /// The value of an option that a build tool's entry does not list. The tool may read, execute or write it.
    UnlistedOption,
    /// A redirection. A rule for the command does not cover it.
    Redirect,
    /// A directory whose repository's settings are printed, as by `git remote -v`. They can hold a token.
    GitSettings,
}

/// The files that a recursive program visits. Where its filters are not understood, the walk is wider, never narrower.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Walk {
    /// Skips names that start with a dot, unless `include` names them.
    pub skips_hidden: bool,
    /// Skips what `.gitignore` and `.ignore` files name, unless `include` names it.
    pub skips_ignored: bool,
    /// Sees only what git tracks, as `git grep` and `git diff DIR` do.
    pub tracked_only: bool,
    /// Follows the symbolic links that it meets on the way down.
    pub follows_links: bool,
    /// The names pass through text that is split at blanks, as in `find | xargs`. If any file or directory that the walk
    /// does not skip has white space, a quote or a backslash in its name, the part is unknown. So it is if the target
    /// is a pattern, and a match has such a name or one with a wildcard.
    pub splits_names: bool,
    /// 1 is the directory's own entries.
    pub max_depth: Option<usize>,
    /// If there are any, only files whose name matches one of these patterns. `*` matches a leading dot too.
    /// No pattern here or below holds a `/` or braces.
    pub include: Vec<String>,
    /// Patterns for the names of files that are skipped.
    pub exclude: Vec<String>,
    /// Patterns for the names of directories that are skipped.
    pub exclude_dirs: Vec<String>,
}

/// The content of a `Bash(…)` rule to offer, not yet escaped. It holds no here-document, line break or `*`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Suggestion {
    /// `Bash(text)`
    Exact(String),
    /// `Bash(text:*)`
    Prefix(String),
}

/// Why a rule for everything that starts with some words is broad.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Risk {
    /// It runs any program text: `python`, `node -e`, `bash`.
    Interpreter,
    /// It runs any command or package: `sudo`, `ssh`, `npx`, `uv run`, `docker`.
    RunsAnything,
    /// It covers commands that are hard to undo: `rm`, `git`, `git push`.
    Destructive,
}
