//! The entries of ARCHITECTURE.md's crate table that can be checked.

use std::fs;
use std::path::{Path, PathBuf};

const FILE_AND_PROCESS_APIS: &[&str] =
    &["std::fs", "fs::", "std::net", "std::process", "std::env", "std::thread", "rustix", "libc", "askup_os"];

fn get_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Returns each crate of the table with the index of its row.
fn read_crate_table() -> Vec<(String, usize)> {
    let text = fs::read_to_string(get_root().join("ARCHITECTURE.md")).unwrap();
    let section = text.split("\n## ").find(|section| section.starts_with("Crates")).unwrap();
    let rows = section.lines().filter(|line| line.starts_with("| `")).enumerate();
    let parse_row = |(index, row): (usize, &str)| -> Vec<(String, usize)> {
        row.split('|')
            .nth(1)
            .unwrap()
            .split(',')
            .map(|name| (name.trim().trim_matches('`').to_owned(), index))
            .collect()
    };
    rows.flat_map(parse_row).collect()
}

/// Returns the crate's normal dependencies, without the `askup-` prefix. `cli` is the root package.
fn list_dependencies(name: &str) -> Vec<String> {
    let directory = if name == "cli" { get_root().to_owned() } else { get_root().join("crates").join(name) };
    let manifest = fs::read_to_string(directory.join("Cargo.toml")).unwrap();
    let lines =
        manifest.lines().skip_while(|line| *line != "[dependencies]").skip(1).take_while(|line| !line.starts_with('['));
    lines
        .filter_map(|line| line.split(['.', ' ']).next())
        .map(|name| name.trim_start_matches("askup-").to_owned())
        .collect()
}

fn list_sources(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let list = |path: PathBuf| if path.is_dir() { list_sources(&path) } else { vec![path] };
    paths.flat_map(list).filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// Fails if code below `directory`, other than comments and unit tests, contains any of `patterns`.
#[track_caller]
fn assert_absent(directory: &str, patterns: &[&str]) {
    for path in
        list_sources(&get_root().join("crates").join(directory)).into_iter().filter(|path| !path.ends_with("tests.rs"))
    {
        let text = fs::read_to_string(&path).unwrap();
        for line in
            text.lines().take_while(|line| *line != "#[cfg(test)]").filter(|line| !line.trim_start().starts_with("//"))
        {
            assert_eq!(patterns.iter().find(|pattern| line.contains(**pattern)), None, "{}: {line}", path.display());
        }
    }
}

#[test]
fn table_lists_every_crate_below_its_dependencies() {
    let table = read_crate_table();
    for entry in fs::read_dir(get_root().join("crates")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let find_row = |name: &str| table.iter().find(|(other, _)| other == name).map(|(_, row)| *row);
        let row = find_row(&name).unwrap_or_else(|| panic!("{name} is not in the table"));
        for dependency in list_dependencies(&name) {
            assert!(
                find_row(&dependency).is_none_or(|other| other < row),
                "{name} uses {dependency}, which is not above it"
            );
        }
    }
}

#[test]
fn crates_lack_what_table_says() {
    let excluded: &[(&str, &[&str])] = &[
        ("os", &["terms", "protocol"]),
        ("policy", &["tokio", "futures-util"]),
        ("protocol", &["policy", "shell"]),
        ("client", &["policy", "mailbox"]),
        ("audit", &["leader"]),
        ("sandbox", &["agents", "policy"]),
        ("worktree", &["agents", "policy"]),
        ("agents", &["policy"]),
        ("mcp", &["policy", "mailbox"]),
        ("inbox", &["policy", "mailbox"]),
        ("relay", &["mailbox"]),
    ];
    for (name, others) in excluded {
        assert_eq!(
            list_dependencies(name).iter().find(|dependency| others.contains(&dependency.as_str())),
            None,
            "{name}"
        );
    }
    for directory in ["shell/src", "text/src", "terms/src"] {
        assert_absent(directory, FILE_AND_PROCESS_APIS);
    }
    assert_absent("policy/src", &["async fn", ".await"]);
}

#[test]
fn only_os_uses_notify_and_only_os_and_sandbox_are_unsafe() {
    for (name, _) in read_crate_table().into_iter().filter(|(name, _)| name != "os") {
        assert!(!list_dependencies(&name).contains(&"notify".into()), "{name}");
        if name != "sandbox" {
            assert_absent(&name, &["unsafe {", "unsafe fn", "unsafe_code"]);
        }
    }
}

#[test]
fn machine_has_no_io_clock_or_tool_name() {
    let machine = "leader/src/machine";
    assert_absent(machine, FILE_AND_PROCESS_APIS);
    assert_absent(machine, &["std::io", "tokio", "askup_mailbox", "crate::server", "crate::evaluation"]);
    assert_absent(machine, &["Instant", "SystemTime", "::now("]);
    // The policy's entry points that read files, and the methods of `Path` that do.
    assert_absent(
        machine,
        &["Store::", "FileSystem", "Grant::", "::validate_", ".evaluate(", ".covers(", ".would_allow("],
    );
    assert_absent(machine, &[".exists(", ".is_dir(", ".is_file(", ".canonicalize(", ".metadata("]);
    assert_absent(
        machine,
        &["\"Bash\"", "\"Read\"", "\"Agent\"", "\"Merge\"", "PlanMode\"", "ToolKind", "ToolCall", ".tool =="],
    );
}
