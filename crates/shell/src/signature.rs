//! A command reduced to what it does, so that a deny or ask rule binds every spelling of the same call.
//!
//! Short, long, abbreviated and bundled options become canonical names, aliases of subcommands are resolved, and the
//! order of options is dropped.

use crate::arg::Arg;
use crate::programs::{self, Entry, ParsedOption, Traits};
use crate::{Spelling, limits};

/// The program name under which a package script is compared, whichever tool starts it.
const SCRIPT_PROGRAM: &str = "<script>";

/// What a short option usually stands for, where the table does not list it.
const CONVENTIONAL_OPTIONS: [(&str, &str); 6] = [
    ("-f", "--force"),
    ("-y", "--yes"),
    ("-r", "--recursive"),
    ("-R", "--recursive"),
    ("-a", "--all"),
    ("-g", "--global"),
];

/// Leading words, and the words that they stand for.
const ALIASES: &[(&[&str], &[&str])] = &[
    (&["docker-compose"], &["docker", "compose"]),
    (&["podman-compose"], &["podman", "compose"]),
    (&["docker", "container", "remove"], &["docker", "rm"]),
    (&["docker", "container", "rm"], &["docker", "rm"]),
    (&["docker", "container", "run"], &["docker", "run"]),
    (&["docker", "container", "exec"], &["docker", "exec"]),
    (&["docker", "container", "kill"], &["docker", "kill"]),
    (&["docker", "container", "stop"], &["docker", "stop"]),
    (&["docker", "image", "remove"], &["docker", "rmi"]),
    (&["docker", "image", "rm"], &["docker", "rmi"]),
    (&["docker", "image", "push"], &["docker", "push"]),
    (&["docker", "image", "pull"], &["docker", "pull"]),
    (&["docker", "image", "build"], &["docker", "build"]),
    (&["docker", "buildx", "build"], &["docker", "build"]),
    (&["docker", "volume", "remove"], &["docker", "volume", "rm"]),
    (&["docker", "network", "remove"], &["docker", "network", "rm"]),
    (&["git", "stage"], &["git", "add"]),
    (&["git", "remote", "rm"], &["git", "remote", "remove"]),
    (&["git", "stash", "save"], &["git", "stash", "push"]),
    (&["gh", "pr", "new"], &["gh", "pr", "create"]),
    (&["gh", "issue", "new"], &["gh", "issue", "create"]),
    (&["gh", "repo", "new"], &["gh", "repo", "create"]),
    (&["gh", "release", "new"], &["gh", "release", "create"]),
    (&["helm", "delete"], &["helm", "uninstall"]),
    (&["helm", "del"], &["helm", "uninstall"]),
    (&["helm", "un"], &["helm", "uninstall"]),
    (&["pulumi", "down"], &["pulumi", "destroy"]),
    (&["pulumi", "update"], &["pulumi", "up"]),
    (&["chmod", "0777"], &["chmod", "777"]),
    (&["chmod", "a+rwx"], &["chmod", "777"]),
    (&["chmod", "a=rwx"], &["chmod", "777"]),
    (&["chmod", "ugo+rwx"], &["chmod", "777"]),
    (&["chmod", "a+x"], &["chmod", "+x"]),
    (&["npm", "exec"], &["npx"]),
    (&["bun", "x"], &["bunx"]),
    (&["apt-get"], &["apt"]),
    (&["gem", "i"], &["gem", "install"]),
    (&["composer", "req"], &["composer", "require"]),
    (&["composer", "r"], &["composer", "require"]),
    (&["composer", "i"], &["composer", "install"]),
    (&["gcloud", "alpha"], &["gcloud"]),
    (&["gcloud", "beta"], &["gcloud"]),
    (&["py"], &["python"]),
    (&["nodejs"], &["node"]),
    (&["bazelisk"], &["bazel"]),
    (&["gsed"], &["sed"]),
    (&["gfind"], &["find"]),
    (&["gawk"], &["awk"]),
    (&["mawk"], &["awk"]),
    (&["ncat"], &["nc"]),
    (&["netcat"], &["nc"]),
    (&["flyctl"], &["fly"]),
    (&["gmake"], &["make"]),
    (&["gradlew"], &["gradle"]),
    (&["mvnw"], &["mvn"]),
    (&["py.test"], &["pytest"]),
];

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Word {
    text: String,
    /// A rule need not account for it: it may be an option's value, or is one of a list of operands.
    is_skippable: bool,
}

/// The canonical form of one command.
pub struct Signature {
    /// The program, its subcommands, then its operands.
    words: Vec<Word>,
    /// How many of `words` are the program and its subcommands.
    path_length: usize,
    options: Vec<ParsedOption>,
    /// The innermost entry, which resolves options that a rule gives without a subcommand.
    entry: &'static Entry,
    /// A word that is computed at run time could be any option.
    has_computed_option: bool,
}

impl Signature {
    /// Returns each command that `spelling` could be, or none unless it [is canonical](Spelling::is_canonical).
    pub fn parse_all(spelling: &Spelling) -> Vec<Self> {
        let known = spelling.text.get(..spelling.computed_from.unwrap_or(spelling.text.len()));
        let Some(known) = known.filter(|_| spelling.is_canonical) else { return Vec::new() };
        let args = split_words(known);
        let mut signatures = Vec::from_iter(Self::parse(&args, false));
        // With no script of that name, `pnpm wrangler deploy` runs the installed tool.
        if let Some(Self { words, .. }) = signatures.first()
            && let [program, name, _, ..] = words.as_slice()
            && program.text == SCRIPT_PROGRAM
            && matches!(&*args[0].text, "pnpm" | "yarn" | "bun")
            && let Some(start) = args.iter().skip(1).position(|arg| arg.is(&name.text))
        {
            signatures.extend(Self::parse(&args[start + 1..], false));
        }
        for signature in &mut signatures {
            signature.has_computed_option = spelling.computed_from.is_some() && !known.contains(" -- ");
        }
        signatures
    }

    /// The canonical name of the outermost program.
    pub fn program(&self) -> &str {
        self.words.first().map_or("", |word| &word.text)
    }

    /// With `is_rule`, leading launchers are dropped, so that a rule for `npx prisma` also binds `pnpm exec prisma`.
    fn parse(mut args: &[Arg<'_>], is_rule: bool) -> Option<Self> {
        let (mut words, mut options) = (Vec::with_capacity(args.len()), Vec::new());
        for _ in 0..limits::NESTING {
            let program = args.first()?.text.rsplit('/').next()?;
            let reading = programs::read_with_options(program, args);
            let wrapped = reading.wrapped.filter(|wrapped| wrapped.start < args.len());
            if let Some(wrapped) = wrapped.filter(|_| is_rule && words.is_empty() && reading.is_launcher()) {
                args = &args[wrapped.start..];
                continue;
            }
            let mut push = |text: &str, is_skippable| words.push(Word { text: text.to_owned(), is_skippable });
            let script = reading.get_script_call(program, args).filter(|_| wrapped.is_none());
            if let Some(script) = &script {
                push(SCRIPT_PROGRAM, false);
                script.names.iter().for_each(|name| push(name, script.names.len() > 1));
            } else {
                push(programs::strip_version(program).unwrap_or(program), false);
                for (level, index) in reading.subcommands.iter().enumerate() {
                    let name = &*args[*index].text;
                    push(programs::full_name(program, name).filter(|_| level == 0).unwrap_or(name), false);
                }
            }
            let path_length = words.len() - script.as_ref().map_or(0, |script| script.names.len());
            let parsed = reading.parsed.as_deref()?;
            options.extend(parsed.options.iter().cloned());
            if let Some(wrapped) = wrapped {
                args = &args[wrapped.start..];
                continue;
            }
            let first_operand = script.map_or(0, |script| script.first_argument);
            let is_list = reading.has_operand_list() || program == "rails";
            for operand in parsed.operands.iter().filter(|operand| operand.index >= first_operand) {
                // A deny rule has lost its quotes, so a quoted phrase is compared word by word.
                let is_separator = |character: char| {
                    character.is_ascii_whitespace() || (program == "kubectl" && matches!(character, '/' | ','))
                };
                words.extend(operand.text.split(is_separator).filter(|text| !text.is_empty()).map(|text| Word {
                    text: normalize_operand(program, text).to_owned(),
                    is_skippable: is_list || operand.may_be_value,
                }));
            }
            if !is_rule && args.len() == 1 && matches!(program, "yarn" | "bundle") {
                words.push(Word { text: "install".into(), is_skippable: false });
            }
            let mut signature = Self { words, path_length, options, entry: reading.entry, has_computed_option: false };
            signature.resolve_aliases();
            return Some(signature);
        }
        None
    }

    fn resolve_aliases(&mut self) {
        let starts_with = |words: &[Word], start: &[&str]| {
            words.len() >= start.len() && words.iter().zip(start).all(|(word, text)| word.text == *text)
        };
        if let Some((alias, canonical)) = ALIASES.iter().find(|(alias, _)| starts_with(&self.words, alias)) {
            let replacement = canonical.iter().map(|text| Word { text: (*text).to_owned(), is_skippable: false });
            self.words.splice(..alias.len(), replacement);
            self.path_length = (self.path_length + canonical.len()).saturating_sub(alias.len()).max(1);
        }
        let is_destroy = |option: &ParsedOption| option.name == "-destroy";
        if let [program, subcommand, ..] = self.words.as_mut_slice()
            && matches!(program.text.as_str(), "terraform" | "tofu")
            && subcommand.text == "apply"
            && self.options.iter().any(is_destroy)
        {
            subcommand.text = "destroy".into();
        }
    }
}

/// The canonical form of a deny or ask rule's content.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SignaturePattern {
    /// Empty for a rule that has only options, such as `*--no-verify*`. They may hold `*`.
    words: Vec<String>,
    path_length: usize,
    options: Vec<ParsedOption>,
    is_exact: bool,
}

impl SignaturePattern {
    /// `pieces` are a rule's literal parts, with a wildcard between each two. Unless `is_prefix`, a single piece is
    /// a whole command. Returns `None` for a rule that has no other spelling.
    pub fn parse<S: AsRef<str>>(pieces: &[S], is_prefix: bool) -> Option<Self> {
        let text = pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>().join("*").replace("*-", "* -");
        let text = text.trim_start_matches(['*', ' ']);
        let has_program = !text.starts_with('-');
        let is_star_inside = text.trim_end_matches(['*', ' ']).contains('*') || pieces.first()?.as_ref().is_empty();
        let words = (!has_program).then_some("*").into_iter().chain(text.split(' ').flat_map(split_option));
        // In `git push*` and `-D*` the wildcard stands for further words.
        let mut is_path = true;
        let args: Vec<_> = words
            .map(|word| {
                let stem = word.trim_end_matches('*');
                is_path &= stem.starts_with(|first: char| first.is_ascii_alphabetic());
                let is_short_option = stem.starts_with('-') && !stem.starts_with("--");
                Arg::literal(
                    if (is_path && !stem.contains([':', '/', '.']) && !stem.ends_with('-')) || is_short_option {
                        stem
                    } else {
                        word
                    },
                )
            })
            .collect();
        // A rule that names a path is about that one file, unless that is a project's tool such as `bin/rails`.
        if let Some((directory, name)) = args.first()?.text.rsplit_once('/')
            && (directory.starts_with('/') || !(directory.ends_with("bin") || matches!(name, "gradlew" | "mvnw")))
        {
            return None;
        }
        let Signature { words, path_length, mut options, .. } = Signature::parse(&args, true)?;
        let words: Vec<_> = words.into_iter().map(|word| word.text).filter(|text| text != "*").collect();
        // `git checkout -- .` is `git checkout .`, but `git checkout --` is not `git checkout`.
        options.retain(|option| option.name != "--" || words.len() <= path_length);
        let has_other_spellings = !options.is_empty() || (!is_star_inside && !words.is_empty());
        let is_named = words.first().is_none_or(|program| !program.contains('*'));
        (has_other_spellings && is_named).then(|| Self {
            path_length: path_length.min(words.len()),
            words,
            options,
            is_exact: !is_prefix && pieces.len() == 1,
        })
    }

    /// The [`Signature::program`] of every match, or the empty string for any program.
    pub fn program(&self) -> &str {
        self.words.first().map_or("", String::as_str)
    }

    /// Whether this rule is about certain options of the command that starts with the words of `command`.
    pub fn restricts_options_of(&self, command: &str) -> bool {
        !self.options.is_empty() && self.words.iter().take(self.path_length).eq(command.split_whitespace())
    }

    pub fn matches(&self, command: &Signature) -> bool {
        let (path, operands) = self.words.split_at(self.path_length);
        let Some((command_path, rest)) = command.words.split_at_checked(path.len()) else { return false };
        if !path.iter().zip(command_path).all(|(expected, word)| *expected == word.text) {
            return false;
        }
        if command.has_computed_option && !self.options.is_empty() && !self.is_exact {
            return !path.is_empty();
        }
        let has_option =
            |expected: &ParsedOption| command.options.iter().any(|given| is_same(expected, given, command));
        if !self.options.iter().all(has_option) {
            return false;
        }
        if self.is_exact {
            let is_expected = |given: &ParsedOption| {
                given.name == "--" || self.options.iter().any(|expected| is_same(expected, given, command))
            };
            return !command.has_computed_option
                && operands.iter().eq(rest.iter().map(|word| &word.text))
                && command.options.iter().all(is_expected);
        }
        let mut rest = rest.iter().enumerate();
        operands.iter().all(|expected| {
            let is_skippable = |index: usize, word: &Word| {
                !self.options.is_empty() || (word.is_skippable && path.len() + index >= command.path_length)
            };
            rest.find(|(index, word)| matches_wildcard(expected, &word.text) || !is_skippable(*index, word))
                .is_some_and(|(_, word)| matches_wildcard(expected, &word.text))
        })
    }
}

fn is_same(expected: &ParsedOption, given: &ParsedOption, command: &Signature) -> bool {
    // `git * -f` names no subcommand, so only the command's own entry knows what `-f` is.
    let resolved = || command.entry.flag(expected.name.trim_end_matches('*').as_bytes());
    let is_abbreviation = || !given.is_listed && given.name.len() > 2 && expected.name.starts_with(&*given.name);
    let is_convention = |short: &ParsedOption, long: &ParsedOption| {
        !short.is_listed && CONVENTIONAL_OPTIONS.contains(&(&short.name, &long.name))
    };
    let has_name = matches_wildcard(&expected.name, &given.name)
        || is_convention(expected, given)
        || is_convention(given, expected)
        || (!expected.is_listed && resolved().is_some_and(|flag| flag.canonical_names().last() == Some(&given.name)))
        || (!command.entry.traits.has(Traits::ONE_DASH.with(Traits::FIND)) && is_abbreviation());
    has_name
        && expected.value.as_ref().is_none_or(|expected| {
            let first_word = given.value.as_deref().and_then(|value| value.split_ascii_whitespace().next());
            matches_wildcard(&expected.to_ascii_lowercase(), &first_word.unwrap_or_default().to_ascii_lowercase())
        })
}

fn matches_wildcard(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

/// Splits a rule's word such as `--force*main` into an option and an operand. Other words stay whole.
fn split_option(word: &str) -> impl Iterator<Item = &str> {
    let star = word.find(['*', '=']).filter(|index| word.starts_with('-') && word[*index..].starts_with('*'));
    let (option, operand) = word.split_at(star.map_or(word.len(), |star| star + 1));
    [option, operand].into_iter().filter(|word| !word.is_empty())
}

/// `./build/` is `build`, kubectl's `po` and `pods` are `pod`, and Gradle's `:app:test` is `test`.
fn normalize_operand<'a>(program: &str, text: &'a str) -> &'a str {
    let text = match (program, text) {
        ("kubectl", "ns" | "namespaces") => "namespace",
        ("kubectl", "po" | "pods") => "pod",
        ("kubectl", "deploy" | "deployments") => "deployment",
        ("kubectl", "secrets") => "secret",
        ("gradle" | "gradlew", _) if !text.contains('*') => text.rsplit(':').next().unwrap_or(text),
        _ => text,
    };
    let text = text.strip_prefix("./").filter(|rest| !rest.is_empty() && !rest.starts_with('*')).unwrap_or(text);
    match text.trim_end_matches('/') {
        "" => text.get(..1).unwrap_or_default(),
        trimmed => trimmed,
    }
}

/// Splits a canonical spelling, in which only `'…'` holds spaces, and drops its leading assignments.
fn split_words(text: &str) -> Vec<Arg<'_>> {
    let mut is_quoted = false;
    let mut previous = ' ';
    let words = text.split(|character: char| {
        is_quoted ^= character == '\'' && (is_quoted || previous != '\\');
        previous = character;
        character == ' ' && !is_quoted
    });
    words
        .filter(|word| !word.is_empty())
        .skip_while(|word| word.contains('='))
        .map(
            |word| {
                if word.contains(['\'', '"']) {
                    Arg::literal(word.replace(['\'', '"'], ""))
                } else {
                    Arg::literal(word)
                }
            },
        )
        .collect()
}
