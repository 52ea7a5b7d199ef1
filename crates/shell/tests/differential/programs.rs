//! Compares the program table with the installed programs, under strace in a bubblewrap with no network.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

use askup_shell::{Access, Context, Effects, Origin, Part, Target, analyze};

const SEARCH_PATH: &str = "/usr/bin:/bin";
const PROJECT: &str = "/tmp/project";
const OPTION_VALUE: &str = "value";

/// What a read-only program may start: its own subcommands, and decompressors.
const HELPER_PROGRAMS: [&str; 5] = ["git", "gzip", "bzip2", "xz", "zstd"];
const WRITING_SYSCALLS: [&str; 12] =
    ["creat", "unlink", "rename", "mkdir", "rmdir", "symlink", "link", "chmod", "fchmod", "truncate", "mknod", "utime"];

/// Creates the files that the examples name, in a repository with a commit, a stash and a change.
const SETUP_SCRIPT: &str = "set -e; mkdir /tmp/project; cd /tmp/project; mkdir src
for name in a b src/c patterns value; do echo 1 > $name; done
echo '{}' > a.json; gzip -c a > a.gz; tar czf a.tgz a
git init -q; git add .; git -c user.name=a -c user.email=a@a.test commit -qm a
echo 2 >> a; git -c user.name=a -c user.email=a@a.test stash -q; echo 3 >> a; set +e
";

struct HelpOption {
    name: String,
    takes_value: bool,
}

/// An example of the table, split after its program and subcommands.
struct Example {
    command: String,
    arguments: String,
    /// The options that the entry lists, since `--help` omits some.
    listed_options: Vec<HelpOption>,
}

fn analyze_single(command: &str) -> Option<Part> {
    let parts = analyze(command, &Context { cwd: PROJECT, home: None, checkout: None }).parts;
    <[Part; 1]>::try_from(parts).ok().map(|[part]| part)
}

fn is_judged_read_only(command: &str) -> bool {
    let writes = |part: &Part| part.paths.iter().any(|path| matches!(path.access, Access::Write | Access::Remove));
    analyze_single(command).is_some_and(|part| part.is_read_only() && !writes(&part))
}

/// Returns, for each installed name of each entry, the entry's first plain example that satisfies `is_selected`.
fn load_examples(is_selected: impl Fn(&str) -> bool) -> Vec<Example> {
    let mut examples = Vec::new();
    // The entries of shell.toml are builtins and wrappers, which the comparison with bash covers.
    let files =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/programs")).unwrap().map(|file| file.unwrap().path());
    for file in files.filter(|file| !file.ends_with("shell.toml")) {
        let entries: toml::Table = fs::read_to_string(file).unwrap().parse().unwrap();
        for (key, entry) in entries.iter().filter(|(key, _)| *key != "shared") {
            let (parent, names) = key.rsplit_once(' ').unwrap_or(("", key));
            let options = entry.get("options").and_then(toml::Value::as_str).unwrap_or_default();
            // Subcommands that share an entry share their option parser too.
            for name in names.split('|').take(if parent.is_empty() { usize::MAX } else { 1 }) {
                let command = format!("{parent} {name}").trim().to_owned();
                let word_count = command.split(' ').count();
                let lines = entry["examples"].as_str().unwrap().lines().filter_map(|line| line.rsplit_once(" =>"));
                let arguments = lines
                    .filter(|(line, _)| !line.contains(['$', '<', '>', '|', ';']))
                    .map(|(line, _)| line.splitn(word_count + 1, ' ').nth(word_count).unwrap_or_default())
                    .find(|arguments| is_selected(&format!("{command} {arguments}")));
                if let Some(arguments) = arguments.filter(|_| is_traceable(command.split(' ').next().unwrap())) {
                    let listed_options = parse_listed_options(options, entries.get("shared"));
                    examples.push(Example { command, arguments: arguments.to_owned(), listed_options });
                }
            }
        }
    }
    examples
}

/// Scripts and virtual machines start other programs and write caches whatever they are asked, and `yes` never ends.
fn is_traceable(program: &str) -> bool {
    let mut magic = [0; 4];
    let read = fs::File::open(Path::new("/usr/bin").join(program)).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && magic == *b"\x7fELF" && !["yes", "java", "javac", "jar"].contains(&program)
}

fn parse_listed_options(list: &str, shared: Option<&toml::Value>) -> Vec<HelpOption> {
    let parse_item = |item: &str| match item.strip_prefix('@') {
        Some(name) => parse_listed_options(shared.unwrap()[name].as_str().unwrap(), shared),
        None => {
            let names = item.split([':', '=']).next().unwrap().split(['|', ',']).filter(|name| name.starts_with("--"));
            names.map(|name| HelpOption { name: name.to_owned(), takes_value: item.contains('=') }).collect()
        }
    };
    list.split_whitespace().flat_map(parse_item).collect()
}

fn create_sandbox(log_directory: &Path) -> Command {
    let mut sandbox = Command::new("bwrap");
    sandbox.args(["--unshare-all", "--die-with-parent", "--new-session", "--clearenv", "--ro-bind", "/", "/"]);
    sandbox.args(["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--tmpfs", "/run", "--chdir", "/tmp"]);
    sandbox.args(["--setenv", "PATH", SEARCH_PATH, "--setenv", "HOME", "/tmp", "--setenv", "LC_ALL", "C"]);
    sandbox.arg("--bind").arg(log_directory).arg("/tmp/logs").stdin(Stdio::null());
    sandbox
}

fn read_help_options(command: &str) -> Vec<HelpOption> {
    let scratch = tempfile::tempdir().unwrap();
    let help = if command.starts_with("git ") { "-h" } else { "--help" };
    let script = format!("git init -q; timeout 5 {command} {help} 2>&1");
    let output = create_sandbox(scratch.path()).args(["sh", "-c", &script]).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).replace("[no-]", "");
    let usages = text.lines().filter(|line| line.starts_with(' ') && line.trim_start().starts_with('-'));
    let parse_usage = |line: &str| {
        let usage = line.trim_start().split("  ").next().unwrap();
        let takes_value = (usage.contains('=') && !usage.contains("[=")) || usage.contains(" <");
        let names = usage.split([' ', ',']).filter(|word| word.starts_with('-'));
        let names = names.map(|word| word.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').next().unwrap());
        let names = names.filter(|name| !name.trim_start_matches('-').is_empty());
        names.map(|name| HelpOption { name: name.to_owned(), takes_value }).collect::<Vec<_>>()
    };
    usages.flat_map(parse_usage).collect()
}

/// Runs each of `commands`, and returns those that write, execute or connect, with the system call.
fn find_side_effects(commands: &[String]) -> Vec<String> {
    let logs = tempfile::tempdir().unwrap();
    let mut script = SETUP_SCRIPT.to_owned();
    for (index, command) in commands.iter().enumerate() {
        let strace = format!("strace -f -qq --seccomp-bpf -e trace=%file,connect -o /tmp/logs/{index}");
        writeln!(script, "timeout -s KILL 1 {strace} {command} </dev/null >/dev/null 2>&1").unwrap();
    }
    fs::write(logs.path().join("script"), script + "exit 0").unwrap();
    let output = create_sandbox(logs.path()).args(["sh", "/tmp/logs/script"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let find_in_log = |(index, command): (usize, &String)| {
        // The timeout can end strace before it logs anything on a loaded machine.
        let log = fs::read(logs.path().join(index.to_string())).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        // The first line starts the program itself.
        let calls = log.lines().skip(1).filter_map(|line| Some(line.split_once(' ')?.1.trim_start()));
        // A few of git's subcommands are shell scripts, which start further programs.
        let mut calls = calls.take_while(|call| !(call.starts_with("execve") && call.contains("/git-core/git-")));
        calls.find(|call| is_side_effect(call)).map(|call| format!("{command}: {call}"))
    };
    commands.iter().enumerate().filter_map(find_in_log).collect()
}

fn is_side_effect(call: &str) -> bool {
    let name = call.split('(').next().unwrap();
    let path = call.split('"').nth(1).unwrap_or_default();
    // git refreshes the index's cached timestamps, which changes no content.
    let is_exempt = path.starts_with("/dev/") || path.ends_with(".git/index.lock");
    match name {
        "execve" | "execveat" => !HELPER_PROGRAMS.contains(&path.rsplit('/').next().unwrap()),
        // The C library asks the name service cache about users and groups.
        "connect" => !is_exempt && !path.contains("nscd") && !path.contains("systemd/userdb"),
        "open" | "openat" => !is_exempt && ["O_WRONLY", "O_RDWR", "O_CREAT"].iter().any(|flag| call.contains(flag)),
        _ => !is_exempt && WRITING_SYSCALLS.iter().any(|writing| name.starts_with(writing)),
    }
}

#[test]
#[ignore = "needs strace and bubblewrap"]
fn read_only_calls_do_not_write_execute_or_connect() {
    let mut commands = BTreeSet::new();
    for Example { command, arguments, listed_options } in load_examples(is_judged_read_only) {
        commands.insert(format!("{command} {arguments}"));
        // Some programs pass what follows `--` on to another option parser.
        commands.insert(format!("{command} -- --output={OPTION_VALUE}"));
        for HelpOption { name, takes_value } in read_help_options(&command).into_iter().chain(listed_options) {
            let separator = if name.starts_with("--") { "=" } else { " " };
            let option = if takes_value { format!("{name}{separator}{OPTION_VALUE}") } else { name };
            commands.insert(format!("{command} {option} {arguments}"));
        }
    }
    let commands: Vec<_> = commands.into_iter().filter(|command| is_judged_read_only(command)).collect();
    assert!(commands.len() > 1000, "only {} commands were generated", commands.len());
    let side_effects = find_side_effects(&commands);
    assert!(side_effects.is_empty(), "of {} commands:\n{}", commands.len(), side_effects.join("\n"));
}

#[test]
#[ignore = "needs strace and bubblewrap"]
fn the_trace_detects_each_kind_of_side_effect() {
    let commands =
        ["git blame --output=out a", "rm b", "sed '1e id' a", "bash -c 'echo >/dev/tcp/127.0.0.1/9'", "cat a"];
    let side_effects = find_side_effects(&commands.map(String::from));
    let calls: Vec<_> =
        side_effects.iter().map(|line| line.split_once(": ").unwrap().1.split('(').next().unwrap()).collect();
    assert_eq!(calls, ["openat", "unlinkat", "execve", "connect"], "{side_effects:#?}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn option_values_are_not_taken_for_operands() {
    let names_files = |command: &str| {
        analyze_single(command)
            .is_some_and(|part| !part.effects.has(Effects::RUNS_CODE | Effects::UNLISTED) && !part.paths.is_empty())
    };
    let (mut checked_count, mut misread) = (0, Vec::new());
    for Example { command, arguments, .. } in load_examples(names_files) {
        let options = read_help_options(&command);
        // A help text lists an option twice if its value is optional, and `-p, --style=slash` has a fixed one.
        let requires_value = |option: &&HelpOption| {
            let is_listed_once = options.iter().filter(|other| other.name == option.name).count() == 1;
            option.takes_value && is_listed_once && option.name.starts_with("--")
        };
        for option in options.iter().filter(requires_value) {
            let analyze_with =
                |separator| analyze_single(&format!("{command} {arguments} {}{separator}{OPTION_VALUE}", option.name));
            let count_operands = |part: Part| {
                let is_value = |target: &Target| matches!(target, Target::Path(path) if path.ends_with(OPTION_VALUE));
                let is_known = part.caution.is_none() && part.unknown.is_none();
                is_known.then(|| {
                    part.paths
                        .iter()
                        .filter(|path| {
                            path.origin == Origin::Operand && path.access != Access::Mention && is_value(&path.target)
                        })
                        .count()
                })
            };
            let counts = [" ", "="].map(|separator| analyze_with(separator).and_then(count_operands));
            if let [Some(detached), attached] = counts {
                checked_count += 1;
                if detached > attached.unwrap_or(0) {
                    // `git diff -h` shows a value for `--abbrev`, but it is optional.
                    misread.extend((option.name != "--abbrev").then(|| format!("{command} {}", option.name)));
                }
            }
        }
    }
    assert!(checked_count > 100, "only {checked_count} options were checked");
    assert!(misread.is_empty(), "\n{}", misread.join("\n"));
}
