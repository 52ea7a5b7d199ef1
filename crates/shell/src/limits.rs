//! The most that is analysed. Past a limit, a command or word is unknown, so it is never allowed by a narrow rule.

/// Bytes in a command line.
pub const LENGTH: usize = 1 << 20;
/// Levels of substitutions, compound commands, wrappers and quoted scripts, all counted together.
pub const NESTING: usize = 32;
/// Words that brace expansion may make of one word.
pub const BRACE_WORDS: usize = 256;
/// Stages of a pipeline in a command line that also has a compound command or a substitution.
pub const PIPELINE: usize = 256;
/// Directories in which a command could be running.
pub const DIRECTORIES: usize = 8;
/// Variables whose values are followed.
pub const VARIABLES: usize = 64;
/// Bytes in a variable's value, a working directory, or a word with braces.
pub const VALUE: usize = 4096;
/// Words of a `for` loop that are followed one by one.
pub const LOOP_WORDS: usize = 32;
/// Bytes of words and paths that one analysis may produce, with loops and variables expanded.
pub const WORK: usize = 8 << 20;
/// Include and exclude patterns of one program that narrow its walk.
pub const FILTERS: usize = 64;
/// Words of a `find` command.
pub const FIND_WORDS: usize = 512;
/// Names in a path that is followed through a directory moved earlier on the same line.
pub const PATH_DEPTH: usize = 32;
/// The places among a runner's arguments at which its command is looked for.
pub const GUESSES: usize = 64;

/// The targets or scripts of one command that rules can allow one by one.
pub const TARGETS: usize = 16;
