//! The package scripts and build targets that a command runs, whichever tool starts them.

use super::table::Traits;
use super::{Inner, Reading};
use crate::arg::Arg;
use crate::limits;

/// A call of one or more scripts of a `package.json`.
pub struct ScriptCall<'r> {
    pub names: Vec<&'r str>,
    /// The index of the first word that is passed on to the script.
    pub first_argument: usize,
    /// The options before `first_argument` only select packages or change the output.
    pub is_neutral: bool,
}

impl<'a> Reading<'a> {
    /// Whether it only locates a tool in the project's environment and runs it, as `npx` and `uv run` do.
    pub fn is_launcher(&self) -> bool {
        // An operand before `--` selects another version, as in `mise exec node@26 -- npm test`.
        self.entry.traits.has(Traits::LAUNCHER) && self.first_operand.is_none()
    }

    /// Whether every option before the word at `index` is one that allow rules look past.
    pub fn is_neutral_before(&self, index: usize) -> bool {
        self.named == 0 && self.first_other_option >= index
    }

    /// Whether a rule for the program already trusts code that whoever edits the project controls. Only then may the
    /// rule cover a copy of the program from the project's own environment.
    pub fn is_project_tool(&self) -> bool {
        let runs_script = self.traits.has(Traits::INTERPRETER) && self.has_task;
        !self.needs_host() && (runs_script || self.traits.has(Traits::LOCAL.with(Traits::TASKS)))
    }

    pub fn has_several_targets(&self) -> bool {
        self.targets.len() > 1
    }

    /// The targets of a task runner, if they are all literal. Gradle's `:app:test` is `test`.
    pub fn get_targets(&self, program: &str) -> Option<Vec<&str>> {
        let names = self.targets.iter().map(|target| {
            let name = target.as_literal().filter(|name| !name.contains(char::is_whitespace))?;
            match program {
                "gradle" | "gradlew" => name.rsplit(':').next(),
                // pip's `.[dev]` is the project with optional dependencies.
                _ if name.starts_with(".[") && name.ends_with(']') && !name.contains(['/', '@']) => Some("."),
                _ => Some(name),
            }
        });
        names
            .collect::<Option<_>>()
            .filter(|_| self.entry.traits.has(Traits::TASKS) && self.targets.len() <= limits::TARGETS)
    }

    /// Adds each task of `mix do compile + test` or `mix do compile, test` as a command.
    pub(super) fn add_mix_tasks(&mut self, words: &[Arg<'a>]) {
        if words.iter().any(|word| word.as_literal().is_none()) {
            self.unknown = Some("a computed argument could start another task".into());
        }
        if !self.has_unlisted_option {
            self.traits = self.traits.without(Traits::UNLISTED);
        }
        for task in words.split_inclusive(|word| word.is("+") || word.text.ends_with(',')) {
            let task =
                task.iter().map(|word| word.text.trim_end_matches(',')).filter(|word| !matches!(*word, "+" | ""));
            let args = ["mix"].into_iter().chain(task).map(|word| Arg::literal(word.to_owned())).collect();
            self.inner.push(Inner::Command { args, elsewhere: false });
        }
    }

    pub fn get_script_call<'r>(&'r self, program: &str, args: &'r [Arg<'a>]) -> Option<ScriptCall<'r>> {
        let subcommand = self.subcommands.first().map(|index| (*index, &*args[*index].text));
        let call_at = |index: usize, name: &'r str| ScriptCall {
            names: vec![name],
            first_argument: index + 1,
            is_neutral: self.is_neutral_before(index),
        };
        let first_operand = || {
            let index = self.first_operand?;
            Some(call_at(index, args[index].as_literal().filter(|name| is_script_name(name))?))
        };
        match (program, subcommand) {
            // `bun test` and `bun build` are bun's own test runner and bundler.
            ("npm" | "pnpm" | "yarn", Some((index, "test" | "t" | "tst"))) => Some(call_at(index, "test")),
            ("npm" | "pnpm" | "yarn" | "bun", Some((index, "start"))) => Some(call_at(index, "start")),
            ("pnpm" | "yarn", Some((index, "build"))) => Some(call_at(index, "build")),
            ("npm" | "pnpm" | "yarn" | "bun", Some((_, "run" | "run-script" | "rum" | "urn")))
            | ("pnpm" | "yarn" | "bun" | "nx", None) => first_operand(),
            // Node.js reads options of its own after the name, so only deny and ask rules see the script.
            ("node", None) if args.get(1)?.is("--run") => Some(call_at(2, args.get(2)?.as_literal()?)),
            ("turbo", None | Some((_, "run"))) | ("nx", Some((_, "run" | "run-many" | "affected"))) => {
                // turbo writes `PACKAGE#SCRIPT`, and `nx run` writes `PROJECT:SCRIPT`.
                let separator =
                    if subcommand.is_some_and(|(_, name)| (program, name) == ("nx", "run")) { ':' } else { '#' };
                let targets = self.get_targets(program)?.into_iter().flat_map(|target| target.split(','));
                let names: Vec<_> =
                    targets.map(|target| target.split_once(separator).map_or(target, |(_, name)| name)).collect();
                let is_neutral = self.is_neutral_before(args.len());
                (1..=limits::TARGETS).contains(&names.len()).then_some(ScriptCall {
                    names,
                    first_argument: args.len(),
                    is_neutral,
                })
            }
            _ => None,
        }
    }
}

/// A name with `/` or `.` is a file or a pattern.
fn is_script_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_:".contains(&byte))
}

/// Whether a build property such as `-DskipTests` or `CMAKE_BUILD_TYPE=Release` cannot name a program or a path.
pub(super) fn is_harmless_property(property: &str) -> bool {
    let (name, value) = property.split_once('=').unwrap_or((property, "true"));
    let is_switch = ["true", "false", "on", "off"].iter().any(|switch| value.eq_ignore_ascii_case(switch));
    let is_selector =
        matches!(name, "test" | "it.test" | "groups" | "excludedGroups" | "CMAKE_BUILD_TYPE" | "Configuration");
    let is_word = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._#*,+!-".contains(&byte));
    is_switch || value.parse::<u32>().is_ok() || (is_selector && is_word)
}

/// Whether a build property sets the JVM or its options, which can load an agent or run a command on an error.
pub(super) fn is_code_property(property: &str) -> bool {
    let name = property.split('=').next().unwrap_or(property).to_ascii_lowercase();
    ["jvm", "argline", "java.home", "classpath"].iter().any(|part| name.contains(part))
}

/// Whether `property`, as in `-p:Configuration=Release`, only selects a variant of the build.
pub(super) fn is_msbuild_selector(property: &str) -> bool {
    const SELECTORS: [&str; 6] =
        ["Configuration", "Platform", "TargetFramework", "Version", "TreatWarningsAsErrors", "CollectCoverage"];
    property.trim_start_matches(':').split_once('=').is_some_and(|(name, value)| {
        SELECTORS.contains(&name) && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
    })
}
