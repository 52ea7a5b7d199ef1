//! The program table. The build script generates its rows from `programs/*.toml`, whose words are the names below.

use crate::Effects;

include!(concat!(env!("OUT_DIR"), "/table.rs"));

/// A start and a length in one of the static arrays.
#[derive(Clone, Copy)]
struct Run(u32, u16);

impl Run {
    fn of<T>(self, all: &'static [T]) -> &'static [T] {
        all.get(self.0 as usize..self.0 as usize + usize::from(self.1)).unwrap_or_default()
    }

    fn text(self) -> &'static [u8] {
        self.of(TEXT.as_bytes())
    }
}

/// Sorted by parent, then text.
struct Name {
    parent: u16,
    text: Run,
    entry: u16,
}

/// A program or a subcommand.
pub struct Entry {
    id: u16,
    pub traits: Traits,
    options: Run,
    operands: Option<Run>,
    /// Which of the operand kinds takes any number of operands.
    pub repeated: Option<usize>,
    /// What the program does to the working directory when it is given no file.
    pub default: Option<Kind>,
}

/// An option. Those of an entry are sorted by name.
pub struct Flag {
    name: Run,
    /// The canonical names of the options that it stands for, separated by commas.
    canonical: Run,
    pub takes: Takes,
    pub traits: Traits,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    /// `=KIND`
    One(Kind),
    /// `=?KIND`: a value that counts only in the same word.
    Attached(Kind),
    /// `=+KIND`: a name, then a value of this kind.
    Two(Kind),
}

/// What an operand or an option's value is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    Mention,
    List,
    Scan,
    Read,
    Write,
    Remove,
    /// An operand that is written as a side channel, like the second one of `uniq`.
    Output,
    /// A Go source file, or a directory of them.
    Source,
    /// The git repository around the working directory.
    Repository,
    /// As `Repository`, for a command that prints git's settings.
    GitSettings,
    /// A file of code or settings to read, or else an address or inline text, which a rule must name.
    Module,
    /// Written by a program that packs, and otherwise read.
    Archive,
    /// A name in an archive.
    Member,
    /// The directory that is unpacked into, or packed from.
    Base,
    /// The suffix of backup files.
    Backup,
    /// Read, then removed.
    Move,
    /// Written, or the directory in which the other operands are written.
    Destination,
    /// A directory that is written at any depth.
    Tree,
    /// A file that lists the files to read.
    FileList,
    /// Text, or a file to read if it has an `@`, as curl has it.
    Data,
    /// An address, which may be a `file:` one.
    Url,
    /// A directory that the program enters first.
    Dir,
    /// Its presence turns a query into a change, as in `git branch topic`.
    Change,
    /// The name of a script or package, which an offered rule includes.
    Task,
    /// A file of code to run. The arguments after it are its own.
    Script,
    /// A shell command that the program runs.
    Shell,
    /// A shell command, in all the remaining words.
    Words,
    /// As `Words`, but the command runs in other directories, and needs an allow of its own.
    Run,
    /// The start of a command that runs unchanged, so that allow rules look through to it.
    Command,
    /// The start of a command that runs with other rights, or that may be another program of that name.
    Delegate,
    /// A command that the program may run, with arguments of its own. It needs no allow of its own.
    Hook,
    /// The shell that the program runs its own commands with.
    ShellName,
    /// `NAME=value` for the environment of a command.
    Assignment,
    /// The value of ssh's `-o`.
    SshOption,
    /// The value of cargo's `--config`.
    CargoSetting,
    /// The value of tar's `--checkpoint-action`.
    Checkpoint,
    /// Lines of a makefile.
    Makefile,
    /// A command of gdb or lldb.
    Debugger,
    /// A command of an editor. An operand is one only after a `+`, and otherwise a `Mention`.
    Ex,
    /// Input for a database client. An operand is also a `Mention`.
    Sql,
    /// A file to write, or after `|` or `!` a command that gets the text.
    TraceFile,
    /// The name or address of a git remote.
    Remote,
    /// The text that `xargs` replaces.
    Placeholder,
    /// The name of a shell's option, after `-o`.
    ShellOption,
    Sed,
    Awk,
    Jq,
    /// An expression or a file, as yq sees fit.
    Yq,
    /// A file to read, or options and commands as `@FILE` or `+COMMAND`.
    Object,
    Format,
    Include,
    Exclude,
    ExcludeDir,
    /// ripgrep's `--glob`.
    Glob,
    /// ripgrep's `--type`.
    Type,
    Depth,
    /// A git revision or pathspec.
    Revision,
    /// Either a branch, or a file whose changes are discarded.
    Checkout,
    Refspec,
    /// `name=value` for `git -c`.
    GitSetting,
    /// The name of a setting for `git config`.
    GitKey,
    /// A target or `NAME=value` for `make`.
    Target,
    /// `NAME=value` for a build system, which allow rules look past only if it is a switch or a selector.
    Property,
    /// `NAME=value` for MSBuild, whose properties can hold commands. An allow rule must name all but a selector.
    MsbuildProperty,
    /// A repository, pull request or issue for `gh`, which may name another host.
    GithubAddress,
    /// A parameter of `gh api`, which makes the request a POST.
    GithubField,
    /// A refspec for `git fetch`, whose destination may be a local branch.
    FetchRefspec,
    /// A directory that is emptied, then written.
    Cleared,
    /// The name of an environment variable that is printed.
    Variable,
    /// Flags for a compiler or linker, of which some name another program.
    ToolFlags,
    /// A Kubernetes resource.
    Resource,
    /// An output format of kubectl, which may name a template file that is printed.
    KubectlOutput,
    /// The columns that `ps` shows.
    Columns,
    /// An HTTP method.
    Method,
    /// `ps` options in the BSD style.
    Ps,
    /// The whole command line of `ps`, which is read again in the BSD style if it has an error.
    PsFallback,
    /// A package to install, by name or URL.
    Package,
    /// An operand of `date`.
    Date,
    /// A signal's name or number.
    Signal,
    /// The tasks of `mix do`, in all the remaining words.
    MixTasks,
    /// `name=value` for `dd`.
    Dd,
}

/// What an entry or option does, and how its arguments are read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Traits(u128);

macro_rules! traits {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {
        #[expect(non_camel_case_types, clippy::upper_case_acronyms, reason = "it only numbers the constants")]
        enum Bit { $($name),* }

        impl Traits {
            $($(#[$doc])* pub const $name: Self = Self(1 << Bit::$name as u32);)*
        }
    };
}

traits! {
    EDITS, CHANGES, CODE, NETWORK, SECRETS, DESTRUCTIVE, UNLISTED,
    /// The option can run other code, so an allow rule must name it.
    UNSAFE,
    /// The option hides what runs, so the command is unknown.
    OPAQUE,
    /// The option makes the command read-only, as `--list` or `--check` may.
    QUERY,
    /// The option makes the command read-only if it is the only argument.
    ALONE,
    /// Allow rules look past the option, where it stands before the subcommand.
    NEUTRAL,
    /// The option stands in for the first operand, as grep's `-e` does.
    FIRST_GIVEN,
    /// Files are written instead of read.
    IN_PLACE,
    /// No text of the files is shown.
    NAMES_ONLY,
    /// The files' text is shown after all.
    PRINTS,
    /// Files are listed, not opened.
    LISTS,
    RECURSIVE,
    FOLLOWS,
    /// Skips hidden and ignored files.
    SKIPS,
    HIDDEN,
    IGNORED,
    /// Each use lifts one more of the filters of `SKIPS`.
    UNRESTRICTED,
    /// The include and exclude patterns no longer hold.
    UNFILTERED,
    TRACKED,
    /// It prints whole lines of its input. For an option: that is still so.
    PASSES_LINES,
    /// The option makes it print only the names of files.
    PRINTS_NAMES,
    /// The option makes it split its input at NULs.
    NUL,
    PACKS,
    UNPACKS,
    /// A source that ends in `/` stands for what it holds.
    SLASH_OPENS,
    /// The option lets sources land anywhere in the destination, not only under their own names.
    MERGES,
    /// The option removes what the destination has and the sources lack.
    MIRRORS,
    /// The option removes the sources.
    CONSUMES,
    /// The option makes a destructive command safe, unless another is destructive itself.
    GENTLE,
    /// Its first argument may be `+toolchain`.
    TOOLCHAIN,
    /// Reads a pipe, if there is one, instead of the working directory.
    PREFERS_PIPE,
    /// A tool that rules trust with any option, although it has no `CODE`.
    OPEN,
    /// None of its options has an effect, so a computed argument leaves it read-only.
    BENIGN,
    /// It has no options that matter, and opens no file.
    INERT,
    /// Options end at the first operand.
    ORDERED,
    /// Long options have one dash, as Go's do.
    ONE_DASH,
    /// An option's value is never in the same word, so in `-ab` each letter is an option.
    DETACHED,
    /// The first argument is options even with no dash, as in `tar xf`.
    BUNDLED,
    /// Its options also count after its subcommands.
    GLOBAL,
    /// What follows `--` is a command that it runs.
    THEN_COMMAND,
    /// `NAME=value` may stand before the command that it runs.
    ASSIGNS,
    /// It adds arguments to the command that it runs.
    APPENDS,
    /// With no command to run, it prints the environment.
    SHOWS_ENV,
    /// A shell that reads bash's syntax.
    BASH,
    /// A shell that may read only POSIX syntax.
    POSIX,
    /// The option makes a shell's first operand its script.
    INLINE,
    /// A builtin that changes the shell's own state.
    BUILTIN,
    /// Its arguments are a `find` expression.
    FIND,
    /// Its arguments are a `test` expression.
    TEST,
    INTERPRETER,
    /// It runs whatever it is told to, here or elsewhere.
    ANYTHING,
    /// A command starts somewhere among its arguments. Deny and ask rules see each that it could be.
    RUNNER,
    /// A tool for the project's files: an argument that looks like a path counts as read.
    LOCAL,
    /// As `LOCAL` for its arguments, but a rule for it does not cover a copy from the project's environment.
    CONFINED,
    /// A rule that names it covers a use that is hard to undo only if the rule's own words are such a use.
    CAREFUL,
    /// As `CAREFUL`, for a rule that has words after the subcommand.
    NARROWS,
    /// Only an exact rule is offered for it.
    EXACT,
    /// It needs the user's credentials or a daemon, so it cannot work in a sandbox. Subcommands inherit this,
    /// unless they are `LOCAL`.
    HOST,
    /// The commands that it runs are on another machine.
    REMOTE,
    /// It can load plugins or configuration with code from the project, although it has no `CODE`.
    PROJECT_CODE,
    /// A git command that prints patches, unless its options select a summary.
    PATCHES,
    /// Its patches come from commits, even where no operand is a revision.
    HISTORY,
    /// Its operands may be `host:path`.
    REMOTE_PATHS,
    /// It downloads the tool that it runs, unless the project has installed it.
    PREFERS_INSTALLED,
    /// It runs a tool from the project's environment, so a rule for that tool covers it.
    LAUNCHER,
    /// Its first operand may be a tool that the project has installed, instead of a script.
    RUNS_BINARIES,
    /// It runs each of its targets, so it is allowed if a rule allows each one.
    TASKS,
    /// `--no-NAME` undoes `--NAME`. Subcommands inherit this.
    NEGATABLE,
    /// `--` does not end its options.
    NO_TERMINATOR,
    /// The option renames a file that would be overwritten.
    BACKUP,
    /// An option has set the HTTP method to GET or HEAD.
    READ_METHOD,
}

impl Traits {
    pub const NONE: Self = Self(0);

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub const fn only(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub const fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn effects(self) -> Effects {
        [
            (Self::EDITS, Effects::EDITS),
            (Self::CHANGES, Effects::CHANGES),
            (Self::CODE.with(Self::UNSAFE).with(Self::INTERPRETER).with(Self::ANYTHING), Effects::RUNS_CODE),
            (Self::NETWORK, Effects::NETWORK),
            (Self::SECRETS, Effects::SECRETS),
            (Self::DESTRUCTIVE, Effects::DESTRUCTIVE),
            (Self::UNLISTED, Effects::UNLISTED),
        ]
        .into_iter()
        .fold(Effects::NONE, |all, (traits, effect)| if self.has(traits) { all | effect } else { all })
    }
}

/// The entry of a program that the table does not list.
pub static UNLISTED: Entry = Entry {
    id: u16::MAX - 1,
    traits: Traits::UNLISTED,
    options: Run(0, 0),
    operands: None,
    repeated: None,
    default: None,
};

pub fn find(program: &str) -> Option<&'static Entry> {
    look_up(u16::MAX, program)
}

pub fn list_host_programs() -> impl Iterator<Item = &'static str> {
    fn can_need_host(entry: &Entry) -> bool {
        entry.traits.has(Traits::HOST.with(Traits::REMOTE_PATHS)) || entry.subcommands().any(can_need_host)
    }
    NAMES
        .iter()
        .filter(|name| name.parent == u16::MAX && ENTRIES.get(usize::from(name.entry)).is_some_and(can_need_host))
        .filter_map(|name| str::from_utf8(name.text.text()).ok())
}

fn look_up(parent: u16, text: &str) -> Option<&'static Entry> {
    let found = NAMES.binary_search_by(|name| (name.parent, name.text.text()).cmp(&(parent, text.as_bytes())));
    ENTRIES.get(usize::from(NAMES.get(found.ok()?)?.entry))
}

impl Entry {
    pub fn subcommand(&self, name: &str) -> Option<&'static Self> {
        look_up(self.id, name)
    }

    pub fn subcommands(&self) -> impl Iterator<Item = &'static Self> {
        let names = NAMES.iter().skip(NAMES.partition_point(|name| name.parent < self.id));
        names.take_while(|name| name.parent == self.id).filter_map(|name| ENTRIES.get(usize::from(name.entry)))
    }

    /// `None` where the entry does not say what its operands are.
    pub fn operands(&self) -> Option<&'static [Kind]> {
        self.operands.map(|run| run.of(&KINDS))
    }

    pub fn flags(&self) -> &'static [Flag] {
        self.options.of(&OPTIONS)
    }

    pub fn flag(&self, name: &[u8]) -> Option<&'static Flag> {
        let flags = self.flags();
        flags.get(flags.binary_search_by(|flag| flag.name.text().cmp(name)).ok()?)
    }

    /// The options that `start` could be short for.
    pub fn flags_starting(&self, start: &str) -> impl Iterator<Item = &'static Flag> {
        self.flags().iter().filter(|flag| flag.name.text().starts_with(start.as_bytes()))
    }
}

impl Flag {
    pub fn canonical_names(&self) -> impl Iterator<Item = &'static str> {
        str::from_utf8(self.canonical.text()).unwrap_or_default().split(',')
    }

    pub fn kind(&self) -> Option<Kind> {
        match self.takes {
            Takes::Nothing => None,
            Takes::One(kind) | Takes::Attached(kind) | Takes::Two(kind) => Some(kind),
        }
    }

    /// Whether it lets a command do more than a rule for the program means to allow.
    pub fn is_abusable(&self) -> bool {
        self.traits.has(Traits::UNSAFE.with(Traits::OPAQUE))
            || matches!(
                self.kind(),
                Some(
                    Kind::Write
                        | Kind::TraceFile
                        | Kind::Tree
                        | Kind::Cleared
                        | Kind::Archive
                        | Kind::Base
                        | Kind::Command
                        | Kind::Shell
                        | Kind::GitSetting
                        | Kind::Sed
                        | Kind::Awk
                )
            )
    }
}
