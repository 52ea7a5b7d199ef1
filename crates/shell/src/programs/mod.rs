//! What is known of programs: a table of their options, and readers for the small languages in their arguments.

mod archives;
mod awk;
mod carried;
mod consoles;
mod copies;
mod execution;
mod filters;
mod find;
mod git;
mod listing;
mod mentions;
mod operands;
mod options;
mod parsed;
mod python;
mod sed;
mod table;
mod tasks;
mod templates;
mod values;

pub use self::carried::{ADDED_ARGUMENTS, Carried, in_variable, is_run_by_programs};
pub use self::listing::Listing;
use self::parsed::ParsedArguments;
pub use self::parsed::ParsedOption;
use self::table::Kind;
pub use self::table::{Entry, Traits, find, list_host_programs};
use crate::arg::Arg;
use crate::{Access, Effects, Endpoint, Origin, Risk, TrackedRead, Walk};

/// What a program would do with its arguments.
pub struct Reading<'a> {
    /// The program or its innermost subcommand.
    pub entry: &'static Entry,
    /// Those of the entry, and of the options given.
    pub traits: Traits,
    pub files: Vec<File<'a>>,
    /// Directories that it enters first, in order.
    pub entered: Vec<Arg<'a>>,
    pub inner: Vec<Inner<'a>>,
    /// The command that it wraps.
    pub wrapped: Option<Wrapped>,
    /// A program named in its option's own word, as in `python -mpip`, and the index of its first argument.
    pub attached_program: Option<(Arg<'a>, usize)>,
    pub placeholder: Option<Arg<'a>>,
    /// How many leading words an allow rule must name, and why.
    pub named: usize,
    pub caution: Option<String>,
    pub unknown: Option<String>,
    /// The index of each subcommand word.
    pub subcommands: Vec<usize>,
    /// Whether every option before the last subcommand is one that allow rules look past.
    pub neutral: bool,
    /// How many leading words say what the command is, with the name of its script or task if it has one.
    pub prefix: usize,
    /// It was given the script or task that its entry expects.
    pub has_task: bool,
    /// An option that is not in the table may have taken the next word.
    pub has_unlisted_option: bool,
    /// The index of the first such option, or the number of words.
    pub first_unlisted: usize,
    /// The traits of the options alone.
    pub given: Traits,
    pub endpoints: Vec<Endpoint>,
    pub tracked_read: Option<TrackedRead>,
    /// Set only by [`read_with_options`].
    pub parsed: Option<Box<ParsedArguments>>,
    /// The index of the last option that is not in the table.
    last_unlisted: usize,
    /// The index of the first option that allow rules do not look past, or `usize::MAX`.
    first_other_option: usize,
    first_operand: Option<usize>,
    /// The index of the first option that makes the command write.
    first_write_option: Option<usize>,
    /// The targets of a task runner.
    targets: Vec<Arg<'a>>,
    /// The indexes of a runner's words that cannot be an option's value, in order.
    sure_operands: Vec<usize>,
    /// The index in `files` of where the other files go.
    destination: Option<usize>,
    /// An option changes the lines that pass through.
    reshapes: bool,
    /// `git config` prints no setting that could hold a token.
    names_plain_setting: bool,
    /// Its inline Python code only reads and prints.
    is_data_filter: bool,
    /// What `find` prints.
    printed: Option<Listing>,
    bases: Vec<Arg<'a>>,
    backup: Option<Arg<'a>>,
    filters: filters::Filters,
    /// The entries above `entry` whose options still count.
    parents: Vec<&'static Entry>,
}

pub struct File<'a> {
    pub arg: Arg<'a>,
    pub access: Access,
    pub origin: Origin,
    pub walk: Option<Walk>,
    /// It stands where the program looks for options.
    pub among_options: bool,
    /// It starts at the top of the repository, which is taken to be where the command line starts.
    pub from_top: bool,
}

impl<'a> File<'a> {
    pub fn new(arg: Arg<'a>, access: Access, origin: Origin) -> Self {
        Self { arg, access, origin, walk: None, among_options: false, from_top: false }
    }
}

#[derive(Clone, Copy)]
pub struct Wrapped {
    /// The index of its first word.
    pub start: usize,
    /// Allow rules look through to it.
    pub transparent: bool,
}

/// Another command that the program runs.
pub enum Inner<'a> {
    /// One that needs an allow of its own, unless it is `delegated`.
    Script { text: Arg<'a>, delegated: bool },
    /// One that a setting or the like holds.
    Carried(Carried),
    /// A script that needs an allow of its own, and runs in directories that cannot be known.
    Roaming(Arg<'a>),
    /// It runs `elsewhere`, in a directory that cannot be known.
    Command { args: Vec<Arg<'a>>, elsewhere: bool },
}

/// Reads `args`, whose first word is the program `name`. A program that is `piped` has a pipe for its input.
pub fn read<'a>(name: &str, args: &[Arg<'a>], piped: bool) -> Reading<'a> {
    read_into(name, args, piped, None)
}

/// As [`read`], and also records [`Reading::parsed`].
pub fn read_with_options<'a>(name: &str, args: &[Arg<'a>]) -> Reading<'a> {
    read_into(name, args, false, Some(Box::default()))
}

fn read_into<'a>(name: &str, args: &[Arg<'a>], piped: bool, parsed: Option<Box<ParsedArguments>>) -> Reading<'a> {
    let entry = find_program(name).unwrap_or(&table::UNLISTED);
    let mut reading = Reading {
        entry,
        traits: entry.traits,
        files: Vec::new(),
        entered: Vec::new(),
        inner: Vec::new(),
        wrapped: None,
        attached_program: None,
        placeholder: None,
        named: 0,
        caution: None,
        unknown: None,
        subcommands: Vec::new(),
        neutral: true,
        prefix: 1,
        has_task: false,
        has_unlisted_option: false,
        first_unlisted: args.len(),
        given: Traits::NONE,
        endpoints: Vec::new(),
        tracked_read: None,
        parsed,
        last_unlisted: 0,
        first_other_option: usize::MAX,
        first_operand: None,
        first_write_option: None,
        targets: Vec::new(),
        sure_operands: Vec::new(),
        destination: None,
        reshapes: false,
        names_plain_setting: false,
        is_data_filter: false,
        printed: None,
        bases: Vec::new(),
        backup: None,
        filters: filters::Filters::default(),
        parents: Vec::new(),
    };
    if entry.traits.has(Traits::FIND) {
        reading.find_expression(args);
    } else if !entry.traits.has(Traits::INERT.with(Traits::TEST)) {
        reading.arguments(args, piped);
    }
    if reading.parsed.is_some() && entry.traits.has(Traits::FIND.with(Traits::INERT).with(Traits::TEST)) {
        reading.record_words(args);
    }
    if reading.entry.traits.has(Traits::OPAQUE) {
        reading.unknown = Some(format!("this use of `{name}` can run code or change what later words mean"));
    }
    if reading.entry.traits.has(Traits::UNSAFE) {
        reading.require_naming(reading.prefix - 1, || "it can run any command".into());
    }
    reading
}

/// `python3.13` is `python`.
pub fn find_program(name: &str) -> Option<&'static Entry> {
    find(name).or_else(|| find(strip_version(name)?))
}

/// Returns the name of the interpreter or pip that `name` is a version of, if it is one.
pub fn strip_version(name: &str) -> Option<&str> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    (stem.len() < name.len() && (stem == "pip" || find(stem)?.traits.has(Traits::INTERPRETER))).then_some(stem)
}

impl<'a> Reading<'a> {
    pub fn effects(&self) -> Effects {
        self.traits.effects()
    }

    /// Why a rule for everything that starts with these words would be broad.
    pub fn risk(&self) -> Option<Risk> {
        let below = self.entry.subcommands().filter(|_| !self.has_task).map(risk_below);
        let given = self.traits.has(Traits::DESTRUCTIVE).then_some(Risk::Destructive);
        most_serious(below.chain([own_risk(self.entry, self.has_task), given]))
    }

    /// Whether a rule for everything that starts with the first `prefix` words would be narrow.
    pub fn has_narrow_prefix(&self) -> bool {
        let expects_task =
            self.entry.operands().unwrap_or_default().iter().any(|kind| matches!(kind, Kind::Task | Kind::Target))
                || self.entry.traits.has(Traits::UNLISTED);
        !self.entry.traits.effects().is_empty()
            && !self.traits.has(Traits::EXACT.with(Traits::DESTRUCTIVE).with(Traits::SECRETS))
            && (self.has_task || !expects_task)
            && self.risk().is_none()
    }

    /// Whether a rule for all that starts with these `count` words is about a harmless use, like `git reset --soft`.
    pub fn is_gentle(&self, count: usize) -> bool {
        let is_narrowed = self.entry.traits.has(Traits::NARROWS) && count > self.first_argument();
        !self.traits.has(Traits::DESTRUCTIVE) && (is_narrowed || self.entry.traits.has(Traits::CAREFUL))
    }

    /// The number of words up to a write option that follows the subcommand directly, as in `git branch -m`.
    pub fn get_write_prefix(&self) -> Option<usize> {
        let is_local_write = self.entry.traits.effects().is_empty()
            && self.effects().without(Effects::EDITS | Effects::CHANGES).is_empty();
        self.first_write_option.filter(|index| is_local_write && *index == self.first_argument()).map(|index| index + 1)
    }

    /// Whether it is a listed command that changes nothing, locally or on a server.
    pub fn is_read(&self) -> bool {
        !self.entry.traits.has(Traits::UNLISTED)
            && self.effects().without(Effects::NETWORK | Effects::UNLISTED | Effects::SECRETS).is_empty()
    }

    /// Whether it writes, and options rather than the subcommand decide that.
    pub fn has_write_option(&self) -> bool {
        let writes = Traits::EDITS.with(Traits::CHANGES).with(Traits::DESTRUCTIVE);
        self.traits.has(writes) && self.given.has(writes.with(Traits::QUERY))
    }

    /// The index of the word after the program and its subcommands.
    pub fn first_argument(&self) -> usize {
        self.subcommands.last().map_or(1, |last| last + 1)
    }

    /// Whether it takes its code from standard input, so that even an exact rule would allow any code.
    pub fn interprets_input(&self) -> bool {
        self.risk() == Some(Risk::Interpreter) && !self.traits.has(Traits::FIRST_GIVEN.with(Traits::INLINE))
    }

    fn add(&mut self, traits: Traits) {
        self.traits = self.traits.with(traits);
    }

    /// Notes that the word at `index` makes the command more than a rule for the program means to allow.
    fn require_naming(&mut self, index: usize, why: impl FnOnce() -> String) {
        self.named = self.named.max(index + 1);
        self.caution.get_or_insert_with(why);
    }

    fn file(&mut self, arg: Arg<'a>, access: Access, origin: Origin, walk: Option<Walk>) {
        self.files.push(File { walk, ..File::new(arg, access, origin) });
    }
}

fn own_risk(entry: &Entry, has_task: bool) -> Option<Risk> {
    let operands = entry.operands().unwrap_or_default();
    let runs = |kind: &Kind| matches!(kind, Kind::Command | Kind::Delegate | Kind::Words | Kind::Run | Kind::Shell);
    let destroys = |kind: Kind| matches!(kind, Kind::Remove | Kind::Checkout | Kind::Method);
    if entry.traits.has(Traits::INTERPRETER.with(Traits::BASH).with(Traits::POSIX)) {
        (!has_task).then_some(Risk::Interpreter)
    } else if entry.traits.has(Traits::ANYTHING.with(Traits::THEN_COMMAND)) || operands.iter().any(runs) {
        Some(Risk::RunsAnything)
    } else {
        let by_option = !has_task
            && !entry.traits.has(Traits::CAREFUL)
            && entry
                .flags()
                .iter()
                .any(|flag| flag.traits.has(Traits::DESTRUCTIVE) || flag.kind().is_some_and(destroys));
        let by_operand = operands.iter().copied().any(destroys);
        (by_option || by_operand || entry.traits.has(Traits::DESTRUCTIVE.with(Traits::FIND)))
            .then_some(Risk::Destructive)
    }
}

/// A program with a subcommand that interprets code is not itself an interpreter.
fn risk_below(entry: &'static Entry) -> Option<Risk> {
    let risk = most_serious(entry.subcommands().map(risk_below).chain([own_risk(entry, false)]))?;
    Some(if risk == Risk::Interpreter { Risk::RunsAnything } else { risk })
}

fn most_serious(risks: impl Iterator<Item = Option<Risk>>) -> Option<Risk> {
    risks.flatten().min_by_key(|risk| *risk as u8)
}

/// Whether a shell's option only changes how errors are handled and shown.
pub fn is_strictness(option: &str) -> bool {
    matches!(option, "pipefail" | "errexit" | "nounset" | "xtrace")
}

/// The name that a deny or ask rule would use for a subcommand's short form.
pub fn full_name(program: &str, subcommand: &str) -> Option<&'static str> {
    Some(match (program, subcommand) {
        ("npm" | "pnpm" | "bun" | "gem", "i")
        | ("npm", "add" | "in" | "ins" | "inst" | "insta" | "instal" | "isnt" | "isnta" | "isntal" | "isntall")
        | ("npm" | "pnpm", "install-test" | "it") => "install",
        (
            "npm",
            "rm" | "remove" | "r" | "un" | "unlink" | "uni" | "unin" | "unins" | "uninst" | "uninsta" | "uninstal",
        ) => "uninstall",
        ("pnpm" | "bun" | "cargo", "rm") | ("pnpm", "uninstall" | "un") => "remove",
        ("npm" | "pnpm", "up" | "upgrade") | ("npm", "u" | "udpate") => "update",
        ("npm", "clean-install" | "install-clean" | "ic" | "install-ci-test" | "cit") => "ci",
        ("npm", "run-script" | "rum" | "urn") | ("cargo", "r") => "run",
        ("npm", "x" | "exe") => "exec",
        ("npm", "c") => "config",
        ("npm", "ln") => "link",
        ("npm", "unp" | "unpu" | "unpub" | "unpubl" | "unpubli" | "unpublis") => "unpublish",
        ("npm", "pu" | "pub" | "publ" | "publi" | "publis") => "publish",
        ("npm" | "pnpm" | "cargo", "t") | ("npm" | "pnpm", "tst") => "test",
        ("cargo", "b") => "build",
        _ => return None,
    })
}
