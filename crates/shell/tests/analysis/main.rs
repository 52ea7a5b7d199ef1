//! What command lines are found to do.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod execution;
mod limits;
mod rules;
mod syntax;
mod table;

use askup_shell::{Analysis, Context, Effects, Part, Target};

fn analyze(command: &str) -> Analysis {
    askup_shell::analyze(command, &Context { cwd: "/w", home: Some("/h"), checkout: Some("/w") })
}

/// An analysis in the notation of the examples, which crates/shell/README.md explains.
fn summary(command: &str) -> String {
    analyze(command).parts.iter().map(part_summary).collect::<Vec<_>>().join(" ; ")
}

fn part_summary(part: &Part) -> String {
    const EFFECTS: [(Effects, &str); 7] = [
        (Effects::EDITS, "edits"),
        (Effects::CHANGES, "changes"),
        (Effects::RUNS_CODE, "code"),
        (Effects::NETWORK, "network"),
        (Effects::SECRETS, "secrets"),
        (Effects::DESTRUCTIVE, "destructive"),
        (Effects::UNLISTED, "unlisted"),
    ];
    let mut words = Vec::new();
    if part.unknown.is_some() {
        words.push("unknown".to_owned());
    } else {
        words
            .extend(EFFECTS.iter().filter(|(effect, _)| part.effects.has(*effect)).map(|(_, word)| (*word).to_owned()));
        if !part.spellings.is_empty() && part.spellings.iter().all(|spelling| spelling.allow_from != Some(0)) {
            words.push("named".into());
        }
    }
    for path in part.paths.iter().filter(|path| path.access != askup_shell::Access::Mention) {
        let name = match &path.target {
            Target::Path(name) if name == "/w" => ".",
            Target::Path(name) | Target::Glob { pattern: name, .. } => name.strip_prefix("/w/").unwrap_or(name),
            Target::Unknown(_) => "?",
        };
        let access = format!("{:?}", path.access).to_lowercase();
        words.push(format!("{access}:{name}{}", if path.walk.is_some() { "/**" } else { "" }));
    }
    let text = if words.is_empty() { "ok".into() } else { words.join(" ") };
    if part.delegated { format!("({text})") } else { text }
}

/// Checks lines of `COMMAND => EXPECTED`, in which `⏎` is a line break, and reports all that differ.
fn check(examples: &str, observe: impl Fn(&str) -> String) {
    let lines = examples.lines().map(str::trim).filter(|line| !line.is_empty());
    let wrong: Vec<_> = lines
        .filter_map(|line| {
            let (command, expected) = line.rsplit_once(" =>").unwrap();
            let observed = observe(&command.replace('⏎', "\n"));
            (observed != expected.trim()).then(|| format!("{line}\n    but it is: {observed}"))
        })
        .collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}
