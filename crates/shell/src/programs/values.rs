//! What an operand or an option's value means, by its kind.

use super::operands::{is_subcommand_like, verb_traits};
use super::options::Place;
use super::table::{Kind, Traits};
use super::{Inner, Reading, awk, carried, is_strictness, sed, tasks};
use crate::arg::{Arg, Shape};
use crate::syntax::{is_name, name_length};
use crate::{Access, Origin, Walk, variables};

/// Something that a script for sed or awk does besides filtering text.
pub enum Act {
    Reads(String),
    Writes(String),
    /// It runs commands or opens files that only show as it runs.
    Escapes,
    ReadsEnvironment,
}

impl<'a> Reading<'a> {
    pub(super) fn value(&mut self, kind: Kind, arg: &Arg<'a>, place: Place, args: &[Arg<'a>]) {
        let literal = arg.as_literal();
        match kind {
            // As in `pip install https://…`.
            Kind::Mention | Kind::Data | Kind::Package
                if place.origin == Origin::Operand
                    && self.traits.has(Traits::NETWORK)
                    && arg.known().contains("://") =>
            {
                self.add_endpoint(arg)
            }
            // As in npm's `--@scope:registry=https://…`.
            Kind::Mention
                if place.origin == Origin::UnlistedOption
                    && self.traits.has(Traits::NETWORK)
                    && arg.known().contains("://") =>
            {
                self.require_naming(place.index, || "an option names another server".into())
            }
            // In an output's name, curl replaces `#1` with text from the address.
            Kind::Write if self.traits.has(Traits::NETWORK) && arg.known().contains('#') => {
                self.file(Arg::added(), Access::Write, Origin::Option, None)
            }
            Kind::ToolFlags => self.carry(carried::in_tool_flags(arg.known())),
            Kind::Remote | Kind::Refspec | Kind::FetchRefspec => self.carry(carried::in_remote(arg)),
            _ => {}
        }
        match kind {
            Kind::Text | Kind::Signal => {}
            Kind::MixTasks if self.inner.is_empty() => self.add_mix_tasks(&args[place.index..]),
            Kind::MixTasks => {}
            Kind::Remote => self.add_remote(arg),
            Kind::Ex | Kind::Sql if place.origin == Origin::Operand => {
                self.mention(arg, place);
                if kind == Kind::Sql || arg.known().starts_with('+') {
                    self.carrier(kind, &arg.after(usize::from(kind == Kind::Ex)));
                }
            }
            Kind::Hook
            | Kind::ShellName
            | Kind::Assignment
            | Kind::SshOption
            | Kind::CargoSetting
            | Kind::Checkpoint
            | Kind::Makefile
            | Kind::Debugger
            | Kind::Ex
            | Kind::Sql => self.carrier(kind, arg),
            Kind::Mention => self.mention(arg, place),
            Kind::Module => self.module(arg, place),
            Kind::List => self.path(arg, Access::List, place),
            Kind::Scan => self.path(arg, Access::Scan, place),
            Kind::Read => self.path(arg, Access::Read, place),
            Kind::TraceFile if arg.known().starts_with(['|', '!']) => self.carrier(Kind::Hook, arg),
            Kind::Write | Kind::TraceFile => self.path(arg, Access::Write, place),
            Kind::Remove => self.path(arg, Access::Remove, place),
            Kind::Output => {
                self.add(Traits::CHANGES);
                self.path(arg, Access::Write, Place { origin: Origin::Option, ..place });
            }
            Kind::Source => {
                self.filters.add(Kind::Include, Some("*.go"));
                self.path(arg, Access::Read, place);
            }
            Kind::Repository => self.file(arg.clone(), Access::List, place.origin, None),
            Kind::GitSettings if self.names_plain_setting => self.value(Kind::Repository, arg, place, args),
            Kind::GitSettings => self.file(arg.clone(), Access::List, Origin::GitSettings, None),
            Kind::Archive => self.archive(arg),
            Kind::Member => self.member(arg),
            Kind::Base => self.bases.push(arg.clone()),
            Kind::Backup => self.backup = Some(arg.clone()),
            Kind::ToolFlags if literal.is_none_or(names_tool) => {
                self.require_naming(place.index, || "a compiler flag can run another program".into())
            }
            Kind::Resource if literal.is_none_or(|text| text.to_ascii_lowercase().contains("secret")) => {
                self.add(Traits::SECRETS);
                self.require_naming(place.index, || "it can print secrets".into());
            }
            Kind::KubectlOutput if literal.is_none_or(|format| format.contains("file")) => {
                self.require_naming(place.index, || "it can print a local file as a template".into());
            }
            Kind::Columns if literal.is_none_or(|text| text.contains("env")) => self.add(Traits::SECRETS),
            Kind::ToolFlags | Kind::Resource | Kind::KubectlOutput | Kind::Columns => {}
            Kind::Move => {
                self.path(arg, Access::Read, place);
                self.path(arg, Access::Remove, place);
            }
            Kind::Destination => {
                self.destination = Some(self.files.len());
                self.file(arg.clone(), Access::Write, Origin::Operand, None);
            }
            Kind::Tree => self.file(arg.clone(), Access::Write, place.origin, Some(Walk::default())),
            Kind::FileList => {
                self.file(arg.clone(), Access::Read, place.origin, None);
                self.file(Arg::added(), Access::Read, place.origin, None);
            }
            Kind::Data => self.data(arg),
            Kind::Url => self.url(arg),
            Kind::Dir => self.entered.push(arg.clone()),
            Kind::Change if self.traits.has(Traits::QUERY) => {}
            Kind::Change => self.add(Traits::CHANGES),
            Kind::Task => self.task(arg, place),
            Kind::Script => self.script(arg, place, args),
            Kind::Shell => {
                // The program adds its own arguments to a command that is only a name.
                let is_option = place.origin == Origin::Option;
                let text =
                    literal.filter(|_| is_option).map_or(arg.clone(), |text| Arg::literal(format!("{text} \"$@\"")));
                self.inner.push(Inner::Script { text, delegated: !is_option || self.traits.has(Traits::UNSAFE) });
                self.add(Traits::CODE);
            }
            Kind::Words | Kind::Run if self.inner.is_empty() => {
                let words: Option<Vec<_>> = args.iter().skip(place.index).map(Arg::as_literal).collect();
                // Some programs join the words for a shell, and others run them as they are.
                let is_plain = |word: &&str| {
                    !word.contains(['#', '\'', '"', '\\', '<', '>']) && !word.contains(char::is_whitespace)
                };
                let words = words.filter(|words| kind == Kind::Words || words.len() == 1 || words.iter().all(is_plain));
                let text = words.map_or(Arg::added(), |words| Arg::literal(words.join(" ")));
                self.inner.push(if kind == Kind::Run {
                    Inner::Roaming(text)
                } else {
                    Inner::Script { text, delegated: true }
                });
            }
            Kind::Words | Kind::Run => {}
            Kind::Delegate if place.origin == Origin::Option => self.task(arg, place),
            Kind::Command | Kind::Delegate => {
                self.unknown = Some("a computed argument could be the program that it runs".into())
            }
            Kind::Placeholder => self.placeholder = Some(arg.clone()),
            Kind::ShellOption if literal.is_some_and(is_strictness) => {}
            Kind::ShellOption => self.has_unlisted_option = true,
            Kind::Sed => {
                // Computed digits do not change what a script does, unless a backslash would then escape something else.
                let is_known = literal.is_some()
                    || (matches!(arg.shape, Shape::Number { may_vanish: false }) && !arg.text.contains("\\0"));
                self.acts(if is_known { sed::acts(&arg.text) } else { vec![Act::Escapes] });
            }
            Kind::Awk => self.acts(literal.map_or(vec![Act::Escapes], awk::acts)),
            Kind::Jq => {
                self.jq(literal);
                if place.origin == Origin::Option && self.traits.has(Traits::SECRETS) {
                    self.require_naming(place.index, || "its filter can print the environment".into());
                }
            }
            Kind::Yq => {
                self.jq(literal);
                self.path(arg, Access::Read, place);
            }
            Kind::Object => {
                self.add(if arg.text.starts_with(['@', '+']) { Traits::UNLISTED } else { Traits::NONE });
                // less runs `+!COMMAND`.
                if arg.known().starts_with("+!") {
                    self.carrier(Kind::Hook, &arg.after(2));
                }
                self.path(arg, Access::Read, place);
            }
            Kind::Format => self.format(arg, args.len() > place.index + 1),
            Kind::Include | Kind::Exclude | Kind::ExcludeDir | Kind::Glob | Kind::Type | Kind::Depth => {
                self.filters.add(kind, literal)
            }
            Kind::Revision => self.revision(arg, place),
            Kind::Checkout => self.checkout(arg),
            Kind::Refspec if literal.is_none_or(|text| text.starts_with(['+', ':'])) => self.add(Traits::DESTRUCTIVE),
            Kind::Refspec => {}
            Kind::FetchRefspec => self.fetch_refspec(literal),
            Kind::GithubField => self.github_field(arg, place, args),
            Kind::GithubAddress => self.github_address(arg, place, args),
            Kind::Property if literal.is_some_and(tasks::is_harmless_property) => {}
            Kind::Property if literal.is_none_or(tasks::is_code_property) => {
                self.note_other_option(place.index);
                self.require_naming(place.index, || "a property can name code to run".into());
            }
            Kind::Property => {
                self.note_other_option(place.index);
                self.mention(arg, place);
            }
            Kind::MsbuildProperty if literal.is_some_and(tasks::is_msbuild_selector) => {}
            Kind::MsbuildProperty => self.require_naming(place.index, || "a property can name code to run".into()),
            Kind::Cleared => {
                self.file(arg.clone(), Access::Remove, place.origin, Some(Walk::default()));
                self.require_naming(place.index, || "it deletes the directory that an option names".into());
            }
            Kind::GitSetting => self.git_setting(arg, place),
            Kind::GitKey => self.git_key(arg, place, args),
            // The count of `-j 4`.
            Kind::Target if literal.is_some_and(|text| text.bytes().all(|byte| byte.is_ascii_digit())) => {}
            Kind::Target if literal.is_some_and(|text| !text.contains(|c| "=$`;&|<>()'\"\n".contains(c))) => {
                self.targets.push(arg.clone());
                if self.is_confined() && arg.text.contains('/') {
                    self.mention(arg, place);
                }
                self.add(verb_traits(&arg.text).only(Traits::DESTRUCTIVE));
                self.task(arg, place)
            }
            Kind::Target => self.make_variable(arg, place),
            Kind::Variable if literal.is_none_or(variables::may_hold_secret) => {
                self.add(Traits::SECRETS.with(Traits::EXACT))
            }
            Kind::Method if !literal.is_some_and(|method| ["GET", "HEAD"].contains(&&*method.to_ascii_uppercase())) => {
                self.give(Traits::CHANGES.with(Traits::DESTRUCTIVE));
            }
            Kind::Ps
                if !matches!(arg.shape, Shape::Number { .. })
                    && literal.is_none_or(|text| text.contains(['e', 'E'])) =>
            {
                self.add(Traits::SECRETS);
            }
            Kind::PsFallback => self.add(if could_print_environment(args) { Traits::SECRETS } else { Traits::NONE }),
            Kind::Package => {
                self.targets.push(arg.clone());
                self.mention(arg, place);
            }
            Kind::Date if !arg.known().starts_with('+') && !self.traits.has(Traits::QUERY) => self.add(Traits::CHANGES),
            Kind::Method => self.add(Traits::READ_METHOD),
            Kind::Variable | Kind::Ps | Kind::Date => {}
            Kind::Dd => match arg.known().split_once('=') {
                Some(("if", _)) => self.path(&arg.after(3), Access::Read, place),
                Some(("of", _)) => self.path(&arg.after(3), Access::Write, Place { origin: Origin::Option, ..place }),
                Some(_) if arg.is_single() => {}
                _ => self.file(Arg::added(), Access::Write, Origin::Option, None),
            },
        }
    }

    /// The options decide what is done to operands, but not to the files that options name.
    pub(super) fn path(&mut self, arg: &Arg<'a>, access: Access, place: Place) {
        let is_operand = place.origin == Origin::Operand;
        // `-` is the standard input or output.
        if arg.is("-")
            && access != Access::Remove
            && (!is_operand || (access != Access::Write && !self.traits.has(Traits::IN_PLACE)))
        {
            return;
        }
        let walk = (is_operand && self.traits.has(Traits::RECURSIVE)).then(|| self.filters.walk(self.traits));
        let has = |traits| is_operand && self.traits.has(traits);
        let access = match access {
            Access::Read | Access::Scan if has(Traits::IN_PLACE) => Access::Write,
            Access::Read | Access::Scan | Access::List if has(Traits::PRINTS) => Access::Read,
            Access::Read if has(Traits::LISTS) => Access::List,
            Access::Read if has(Traits::NAMES_ONLY) => Access::Scan,
            other => other,
        };
        // A file that is edited in place can also be printed.
        let is_edited = has(Traits::IN_PLACE);
        if is_edited && self.entry.operands().is_some_and(|kinds| kinds.contains(&Kind::Sed)) {
            self.file(arg.clone(), Access::Read, place.origin, None);
        }
        self.file(arg.clone(), access, place.origin, walk);
        if is_edited {
            self.add_backup(arg);
        }
    }

    /// Adds the backup that is made of `arg` before it is overwritten, if a suffix was given.
    pub(super) fn add_backup(&mut self, arg: &Arg<'a>) {
        if let Some(suffix) = &self.backup {
            // A `*` in the suffix stands for the file's name, and a `/` leads to another directory.
            let suffix = suffix.as_literal().filter(|suffix| !suffix.contains(['*', '/']));
            let backup = arg
                .as_literal()
                .zip(suffix)
                .map_or(Arg::added(), |(name, suffix)| Arg::literal([name, suffix].concat()));
            self.file(backup, Access::Write, Origin::Operand, None);
        }
    }

    fn task(&mut self, arg: &Arg<'a>, place: Place) {
        if !self.has_task {
            let is_sure = arg.as_literal().is_some_and(|name| name != "-")
                && (place.index == self.prefix || place.index < self.first_unlisted);
            self.add(if is_sure { Traits::NONE } else { Traits::EXACT });
            if self.entry.traits.has(Traits::NARROWS) {
                self.add(verb_traits(&arg.text));
            }
            (self.prefix, self.has_task) = (place.index + 1, is_sure);
        }
    }

    fn script(&mut self, arg: &Arg<'a>, place: Place, args: &[Arg<'a>]) {
        // A shell's options can also start with `+`.
        self.has_unlisted_option |= arg.text.starts_with('+');
        if self.traits.has(Traits::INLINE) {
            self.inner.push(Inner::Script { text: arg.clone(), delegated: false });
            self.has_task = false;
            return;
        }
        // A syntax check prints the lines that it rejects.
        let access = if self.traits.has(Traits::QUERY) || self.is_confined() { Access::Read } else { Access::Mention };
        self.file(arg.clone(), access, Origin::Operand, None);
        let is_stream = ["/dev/", "/proc/"].iter().any(|dir| arg.known().starts_with(dir));
        if self.traits.has(Traits::BUILTIN) && (is_stream || matches!(arg.shape, Shape::Pipe)) {
            self.unknown = Some("it runs a script that it reads as it goes".into());
        }
        if is_stream {
            return;
        }
        self.task(arg, place);
        // The command-line tools of Django and Laravel.
        if matches!(arg.text.rsplit('/').next(), Some("manage.py" | "artisan")) {
            self.add(Traits::CONFINED);
        }
        // Approving `manage.py test` should not open `manage.py flush`.
        let command = args.get(place.index + 1).and_then(Arg::as_literal).filter(|word| is_subcommand_like(word));
        if let Some(command) = command.filter(|_| self.has_task && self.prefix == place.index + 1) {
            self.prefix += 1;
            self.add(if verb_traits(command) == Traits::NONE { Traits::NONE } else { Traits::EXACT });
        }
    }

    fn acts(&mut self, acts: Vec<Act>) {
        for act in acts {
            match act {
                Act::Reads(name) => self.file(Arg::literal(name), Access::Read, Origin::Option, None),
                Act::Writes(name) => self.file(Arg::literal(name), Access::Write, Origin::Option, None),
                Act::ReadsEnvironment => self.add(Traits::SECRETS),
                Act::Escapes => {
                    self.add(Traits::CODE);

                    self.unknown = Some("its script can run commands or open other files".into());
                }
            }
        }
    }

    fn jq(&mut self, filter: Option<&str>) {
        let Some(filter) = filter else { return self.add(Traits::SECRETS) };
        let mut rest = filter;
        while let Some(start) = rest.find(|c: char| c.is_ascii_alphabetic() || c == '_') {
            let is_field = rest[..start].ends_with('.') && !rest[..start].ends_with("..");
            let (word, after) = rest[start..].split_at(name_length(&rest[start..]));
            let is_call = !is_field && after.trim_ascii_start().starts_with(['(', '"']);
            match word {
                "env" | "ENV" | "strenv" | "envsubst" if !is_field => self.add(Traits::SECRETS),
                "import" | "include" | "eval" | "system" if is_call || after.trim_ascii_start().starts_with('#') => {
                    self.add(Traits::UNLISTED)
                }
                _ if is_call && (word.starts_with("load") || word.ends_with("load")) => self.add(Traits::UNLISTED),
                _ => {}
            }
            rest = after;
        }
    }

    /// printf's `%n` assigns to the variable that an argument names, and a subscript there can run code.
    fn format(&mut self, arg: &Arg<'a>, has_arguments: bool) {
        let assigns = |format: &str| {
            let conversions = format.split("%%").flat_map(|text| text.split('%').skip(1));
            conversions.into_iter().any(|rest| {
                rest.trim_start_matches(|c: char| !c.is_ascii_alphabetic() || "hjlLtz".contains(c)).starts_with('n')
            })
        };
        if arg.splits() || (has_arguments && arg.as_literal().is_none_or(assigns)) {
            self.unknown = Some("its format could set a variable".into());
        }
    }

    pub(super) fn data(&mut self, arg: &Arg<'a>) {
        let known = arg.known();
        // In curl's `--write-out`, this sends the rest to a file.
        if known.contains("%output{") {
            self.file(Arg::added(), Access::Write, Origin::Option, None);
        }
        // `@file`, `name@file`, `name=@file` and `name=<file`.
        let (name, value) = known.split_at(known.find(['=', '@']).unwrap_or(known.len()));
        let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-[].".contains(&byte));
        let marker = ["@", "=@", "=<"].into_iter().find(|marker| is_name && value.starts_with(marker));
        match (marker, arg.as_literal()) {
            (Some(marker), Some(text)) => {
                let path = text[name.len() + marker.len()..].split(';').next().unwrap_or_default();
                if path != "-" {
                    self.file(Arg::literal(path.trim_matches('"').to_owned()), Access::Read, Origin::Option, None);
                }
            }
            (marker, None) if marker.is_some() || (is_name && value.len() <= 1) => {
                self.file(Arg { raw: arg.raw, ..Arg::added() }, Access::Read, Origin::Option, None);
            }
            _ => {}
        }
    }

    fn url(&mut self, arg: &Arg<'a>) {
        self.add_endpoint(arg);
        if arg.known().get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("file:")) {
            let path = arg
                .as_literal()
                .and_then(|url| url[5..].strip_prefix("//"))
                .filter(|path| path.starts_with('/') && !path.contains(['%', '{', '[', '?', '#']));
            self.file(
                path.map_or(Arg::added(), |path| Arg::literal(path.to_owned())),
                Access::Read,
                Origin::Option,
                None,
            );
        }
    }

    /// `make NAME=value` can replace any command of the makefile, and `just` pastes arguments into its own.
    fn make_variable(&mut self, arg: &Arg<'a>, place: Place) {
        let is_plain = arg.as_literal().and_then(|text| text.split_once('=')).is_some_and(|(name, value)| {
            let is_word =
                variables::is_harmless(name, Some(value)) && value.bytes().all(|byte| byte.is_ascii_alphanumeric());
            is_word || (is_name(name) && value.parse::<u32>().is_ok())
        });
        if !is_plain {
            self.carry(carried::in_task_argument(arg));
            self.require_naming(place.index, || "an argument can become part of the commands that it runs".into());
        }
    }
}

/// `-e` selects all processes, but prints their environments once procps falls back to the BSD style. It does that on
/// conflicting options or an unknown user, so only combinations that always parse are safe.
fn could_print_environment(args: &[Arg<'_>]) -> bool {
    let mut letters = String::new();
    for [previous, word] in args.array_windows() {
        let is_value = previous.text.starts_with('-') && (previous.text.ends_with('o') || previous.is("--sort"));
        if !is_value && !word.text.starts_with("--") {
            // What follows `o` in the same word is its value. An operand matches no safe combination.
            let options = word.text.strip_prefix('-').unwrap_or("?");
            letters.extend(options.split_inclusive('o').next());
        }
    }
    let is_subset = |safe: &str| letters.chars().all(|letter| safe.contains(letter));
    letters.contains('e') && !["eAawfFl", "eAawfH", "eAawfL", "eAawoH", "eAawoL"].into_iter().any(is_subset)
}

/// Whether flags for Go's or Rust's compiler or linker can name a program to run or a file to write.
fn names_tool(flags: &str) -> bool {
    let is_risky = |flag: &str| {
        [
            "-ext",
            "--ext",
            "-o",
            "--o",
            "-C",
            "--codegen",
            "-Z",
            "--emit",
            "-tmpdir",
            "--test-",
            "--runtool",
            "-cpuprofile",
            "-memprofile",
            "@",
        ]
        .iter()
        .any(|start| flag.starts_with(start))
    };
    flags.split([' ', '\t', '\n', '=', '\'', '"']).any(is_risky)
}
