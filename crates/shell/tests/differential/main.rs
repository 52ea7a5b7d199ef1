//! Runs generated command lines in real bash, over stub programs that record their calls. All that bash ran, read or
//! wrote must be in the analysis, unless the analysis says that it does not know.
//!
//! `ASKUP_SHELL_SEED` is the first seed and `ASKUP_SHELL_CASES` the number of seeds.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod generate;
mod programs;

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use askup_shell::{Access, Analysis, Context, Target, analyze};

use self::generate::Generator;

/// Each call leaves a file of its directory, name and arguments. `no` fails, and `tac` is one that the table knows.
const STUB: &str = r#"#!/bin/sh
cd -P . && printf '%s\0' "$PWD" "${0##*/}" "$@" > "${0%/*}/../calls/$$"
[ "${0##*/}" != no ]
"#;

#[test]
fn well_formed_lines_do_nothing_that_the_analysis_missed() {
    compare(300, 0.7, Generator::line);
}

/// Stray quotes, brackets and line breaks lead to where two parsers are most likely to differ.
#[test]
fn damaged_lines_do_nothing_that_the_analysis_missed() {
    compare(1500, 0.1, Generator::damaged_line);
}

/// `known` is the least share of lines that must be analysed, so that declining them all cannot pass.
fn compare(cases: u64, known: f64, generate: fn(&mut Generator) -> String) {
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let (first, cases) = (setting("ASKUP_SHELL_SEED", 0), setting("ASKUP_SHELL_CASES", cases));
    let world = World::new();
    let (cwd, home) = (world.root.join("tree/w"), world.root.join("tree/h"));
    let context = Context { cwd: cwd.to_str().unwrap(), home: home.to_str(), checkout: None };
    let (mut compared, mut calls, mut misses) = (0, 0, Vec::new());
    for seed in first..first + cases {
        let line = generate(&mut Generator::new(seed));
        let analysis = analyze(&line, &context);
        if analysis.parts.iter().any(|part| part.unknown.is_some()) {
            continue;
        }
        let run = world.run(&line, &context);
        compared += 1;
        calls += run.calls.len();
        misses.extend(run.missing_from(&analysis).map(|miss| format!("seed {seed}: {line:?}\n    {miss}")));
    }
    println!("{compared} of {cases} lines compared, with {calls} calls");
    assert!(misses.is_empty(), "{} misses:\n{}", misses.len(), misses.join("\n"));
    assert!(cases < 100 || (f64::from(compared) >= known * cases as f64 && calls as u64 > cases / 10));
}

struct World {
    root: PathBuf,
    _directory: tempfile::TempDir,
}

struct Run {
    /// The directory, the name, then the arguments.
    calls: Vec<Vec<String>>,
    written: Vec<PathBuf>,
}

impl World {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let bin = root.join("bin");
        fs::create_dir(&bin).unwrap();
        // A script that this process had open for writing could be busy when another thread's child runs it.
        let install = r#"printf %s "$1" > "$2""#;
        assert!(Command::new("sh").args(["-c", install, "sh", STUB]).arg(bin.join("ok")).status().unwrap().success());
        fs::set_permissions(bin.join("ok"), fs::Permissions::from_mode(0o755)).unwrap();
        for name in ["no", "go2", "tac"] {
            symlink("ok", bin.join(name)).unwrap();
        }
        for name in ["bash", "sh", "env", "nice", "nohup", "xargs", "find", "cat"] {
            let path =
                env::split_paths(&env::var_os("PATH").unwrap()).map(|path| path.join(name)).find(|path| path.exists());
            symlink(path.unwrap(), bin.join(name)).unwrap();
        }
        Self { root, _directory: directory }
    }

    fn run(&self, line: &str, context: &Context<'_>) -> Run {
        let (tree, calls) = (self.root.join("tree"), self.root.join("calls"));
        for directory in ["tree/w/a/a", "tree/w/b", "tree/h/a", "calls"] {
            fs::create_dir_all(self.root.join(directory)).unwrap();
        }
        symlink("a/a", tree.join("w/link")).unwrap();
        let given = tree.join("w/in.txt");
        fs::write(&given, "one two\n").unwrap();
        // Background jobs hold descriptor 9 open, whatever they redirect, so this waits for them too.
        Command::new(self.root.join("bin/sh"))
            .args(["-c", r#"exec bash --norc -c -- "$0" 9>&1"#, line])
            .env_clear()
            .env("PATH", self.root.join("bin"))
            .env("HOME", context.home.unwrap())
            .current_dir(context.cwd)
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let fields =
            |path| String::from_utf8_lossy(&fs::read(path).unwrap()).split_terminator('\0').map(String::from).collect();
        let is_changed = |path: &PathBuf| *path != given || fs::read(path).unwrap() != b"one two\n";
        let run = Run {
            calls: files(&calls).into_iter().map(fields).collect(),
            written: files(&tree).into_iter().filter(is_changed).collect(),
        };
        for directory in [tree, calls] {
            fs::remove_dir_all(directory).unwrap();
        }
        run
    }
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap).filter(|entry| !entry.path().is_symlink());
    entries.flat_map(|entry| if entry.path().is_dir() { files(&entry.path()) } else { vec![entry.path()] }).collect()
}

impl Run {
    fn missing_from(&self, analysis: &Analysis) -> Option<String> {
        for call in &self.calls {
            let [directory, name, args @ ..] = call.as_slice() else { continue };
            let text = call[1..].join(" ");
            let mut spellings = analysis.parts.iter().flat_map(|part| &part.spellings);
            let is_seen = spellings.any(|spelling| match spelling.computed_from {
                Some(end) => end > 0 && text.starts_with(spelling.text[..end].trim_end()),
                None => spelling.text == text,
            });
            if !is_seen {
                return Some(format!("ran {text:?}"));
            }
            let is_file = |arg: &&String| name == "tac" && !arg.is_empty() && !arg.starts_with("/dev/");
            let paths = args.iter().filter(is_file).map(|arg| Path::new(directory).join(arg));
            if !args.iter().any(|arg| arg.starts_with('-'))
                && let Some(path) = paths.into_iter().find(|path| !covers(analysis, Access::Read, path))
            {
                return Some(format!("read {path:?}"));
            }
        }
        self.written.iter().find(|path| !covers(analysis, Access::Write, path)).map(|path| format!("wrote {path:?}"))
    }
}

fn covers(analysis: &Analysis, access: Access, path: &Path) -> bool {
    let path = resolve(path);
    let mut uses = analysis.parts.iter().flat_map(|part| &part.paths).filter(|used| used.access == access);
    uses.any(|used| match &used.target {
        Target::Path(target) if used.walk.is_some() => path.starts_with(resolve(Path::new(target))),
        Target::Path(target) => path == resolve(Path::new(target)),
        Target::Glob { pattern, .. } => {
            let fixed = pattern.split(['*', '?', '[', '\\']).next().unwrap();
            path.starts_with(resolve(Path::new(fixed.rsplit_once('/').unwrap().0)))
        }
        Target::Unknown(_) => true,
    })
}

/// Resolves `..` and the tree's one link, without the tree.
fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for name in path {
        match name.to_str().unwrap() {
            ".." => _ = resolved.pop(),
            "link" if resolved.ends_with("tree/w") => resolved.push("a/a"),
            name => resolved.push(name),
        }
    }
    resolved
}
