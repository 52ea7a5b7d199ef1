//! Finds the programs that a shell command runs and the paths that it reads and writes.
//!
//! The crate does no I/O, and knows nothing of rules or modes. Whatever it cannot be sure of, it reports as unknown.
//!
//! ```
//! use askup_shell::{Access, Context, Target, analyze};
//!
//! let analysis = analyze("cd src && sort -o ../out.txt a.txt", &Context { cwd: "/work", home: None, checkout: None });
//! let written = analysis.parts[1].paths.iter().find(|path| path.access == Access::Write).unwrap();
//! assert_eq!(written.target, Target::Path("/work/src/../out.txt".into()));
//! ```

mod analysis;
mod arg;
mod eval;
mod execution;
pub mod limits;
mod programs;
mod signature;
mod syntax;
mod variables;

pub use analysis::{
    Access, Analysis, Context, Effects, Origin, Part, PathUse, Risk, Spelling, Suggestion, Target, Walk,
};
pub use execution::{Endpoint, FETCH_HOOKS, HostCommand, ProjectCode, TrackedRead};
pub use signature::{Signature, SignaturePattern};

use crate::arg::Arg;

/// Analyses a command line. It never fails: what cannot be understood becomes an [unknown](Part::unknown) part.
pub fn analyze(command: &str, context: &Context<'_>) -> Analysis {
    Analysis { parts: eval::parts(command, context) }
}

/// The names of the programs of which at least one use [needs the host](HostCommand).
pub fn host_programs() -> impl Iterator<Item = &'static str> {
    programs::list_host_programs()
}

/// Whether the argument vector `words`, which starts with a program's name, [needs the host](HostCommand).
pub fn needs_host(words: &[&str]) -> bool {
    let args: Vec<_> = words.iter().map(|word| Arg::literal(*word)).collect();
    words.first().is_some_and(|program| programs::read(program, &args, false).needs_host())
}

/// Why a rule that allows every command starting with the words of `prefix` is broad, if it is.
pub fn prefix_risk(prefix: &str) -> Option<Risk> {
    read_prefix(prefix, |reading, count| {
        reading.risk().filter(|risk| *risk != Risk::Destructive || !reading.is_gentle(count))
    })
    .unwrap_or(Some(Risk::RunsAnything))
}

/// Whether a rule for every command that starts with `prefix` is about a harmless use of its program, so that it does
/// not cover one that is [hard to undo](Effects::DESTRUCTIVE): `git switch` does not cover `git switch --force`.
pub fn is_gentle_prefix(prefix: &str) -> bool {
    read_prefix(prefix, |reading, count| reading.is_gentle(count)).unwrap_or(false)
}

/// Whether the words of `rule` describe a read, so that its wildcards do not cover a command that
/// [has a write option](Part::has_write_option): `sed -n` does not cover `sed -n -i`.
pub fn is_read_rule(rule: &str) -> bool {
    read_prefix(rule, |reading, _| reading.is_read()).unwrap_or(false)
}

/// Whether `words` are exactly a program and subcommands that the table lists.
pub fn is_listed_command(words: &str) -> bool {
    let mut words = words.split_whitespace();
    let program = words.next().and_then(programs::find_program);
    program.and_then(|program| words.try_fold(program, programs::Entry::subcommand)).is_some()
}

/// Gives `look` the innermost command of `prefix` and the number of its words, unless wrappers are all that it names.
fn read_prefix<T>(prefix: &str, look: impl FnOnce(&programs::Reading<'_>, usize) -> T) -> Option<T> {
    let words: Vec<_> = prefix.split_whitespace().map(|word| Arg::literal(word.trim_matches(['\'', '"']))).collect();
    let mut words = words.as_slice();
    for _ in 0..limits::NESTING {
        words = &words[words.iter().take_while(|word| word.text.contains('=')).count()..];
        let Some(program) = words.first() else { break };
        let reading = programs::read(program.text.rsplit('/').next().unwrap_or_default(), words, false);
        match reading.wrapped {
            Some(wrapped) => words = &words[wrapped.start..],
            None => return Some(look(&reading, words.len())),
        }
    }
    None
}
