//! The time to parse and judge a call, file-system look-ups aside, under the presets and with 10,000 more rules.
//!
//! `cargo bench -p askup-policy -- FILE` judges the calls of a JSON Lines file, each with `tool` and `input`.
#![expect(clippy::unwrap_used, reason = "a benchmark stops at the first fault")]

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use askup_policy::{Disk, Judge, NoFiles, PRESETS, Places, Preset, Store};
use askup_terms::{Call, Context, Destination, Input, Layer, RuleSet, Ruling, Scope, Source};

const ROUNDS: usize = 7;

#[derive(serde::Deserialize)]
struct Line {
    tool: String,
    input: Input,
}

fn calls() -> Vec<Call> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let named = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).map(PathBuf::from);
    let recorded = std::env::var_os("ASKUP_TRACES").map(PathBuf::from);
    let file = named.or(recorded).unwrap_or_else(|| root.join("fixtures/policy/claude-code.jsonl"));
    println!("calls from {}", file.file_name().unwrap().display());
    let text = std::fs::read_to_string(file).unwrap().replace("{cwd}", "/home/u/project").replace("{home}", "/home/u");
    let lines = text.lines().map(|line| serde_json::from_str::<Line>(line).unwrap());
    lines.map(|line| Call::new(line.tool, line.input, "/home/u/project")).collect()
}

/// Rules of every form. Many start like common commands, so that the index has to tell them apart.
fn with_more(mut rules: RuleSet, count: usize) -> RuleSet {
    for number in 0..count {
        let rule = match number / 3 % 10 {
            0 => format!("Bash(git task{number}:*)"),
            1 => format!("Bash(npm run script{number})"),
            2 => format!("Bash(go tool{number} * --fast)"),
            3 => format!("Bash(tool{number} --force:*)"),
            4 => format!("Bash(bun run job{number}*)"),
            5 => format!("Read(./src/part{number}/**)"),
            6 => format!("Edit(**/*.ext{number})"),
            7 => format!("WebFetch(domain:host{number}.test)"),
            8 => format!("mcp__server{number}"),
            _ => format!("Bash(program{number} *)"),
        };
        [&mut rules.allow, &mut rules.ask, &mut rules.deny][number % 3].push(rule);
    }
    rules
}

fn judge(rules: RuleSet) -> std::sync::Arc<Judge> {
    let layers = vec![Layer::new(Source::ProjectSettings, "/home/u/project/.askup/settings.json", rules).into()];
    let scope = Scope { dir: "/home/u/project".into(), settings: Vec::new(), layers };
    Store::new(Places::in_home(Path::new("/home/u"))).judge_alone(scope, None).unwrap()
}

/// Each call's best time of a few rounds, sorted. A round runs all calls, so none is timed with its own data in cache.
fn times(judge: &Judge, calls: &[&Call]) -> Vec<Duration> {
    let mut best = vec![Duration::MAX; calls.len()];
    for _ in 0..ROUNDS {
        for (call, best) in calls.iter().zip(&mut best) {
            let start = Instant::now();
            black_box(judge.evaluate(call, &call.parse().unwrap(), &NoFiles));
            *best = start.elapsed().min(*best);
        }
    }
    best.sort();
    best
}

/// What a hook process does: find and read a project's settings, and judge one call.
fn first_call() -> Duration {
    let scratch = tempfile::tempdir().unwrap();
    let (places, project) = (Places::in_home(&scratch.path().join("home")), scratch.path().join("project"));
    let presets = ["edits", "git", "github", "rust", "npm"].map(|name| Preset::named(name).unwrap());
    Store::new(places.clone()).add_rules(&project, &Preset::rules(presets), Destination::ProjectSettings).unwrap();
    let call = Call::shell("cargo test 2>&1 | tail -5", &project);
    let context = Context::single(Scope { dir: project, ..Scope::default() }, None);
    let once = |_| {
        let start = Instant::now();
        let judge = Store::new(places.clone()).judge(&context).unwrap();
        assert_eq!(judge.evaluate(&call, &call.parse().unwrap(), &Disk).ruling, Ruling::Allow);
        start.elapsed()
    };
    let mut times: Vec<_> = (0..101).map(once).collect();
    times.sort();
    times[times.len() / 2]
}

fn main() {
    println!("loading five presets from disk and judging one call: median {:.1?}", first_call());
    let calls = calls();
    let all: Vec<_> = calls.iter().collect();
    let shell: Vec<_> = calls.iter().filter(|call| call.tool == "Bash").collect();
    println!("{:>7} {:>10}  {:12} {:>10} {:>10} {:>10}", "rules", "load", "calls", "median", "p90", "p99");
    for more in [0, 10_000] {
        let rules = with_more(Preset::rules(PRESETS), more);
        let count = rules.allow.len() + rules.ask.len() + rules.deny.len();
        let start = Instant::now();
        let judge = judge(rules);
        let load = start.elapsed();
        for (kind, calls) in [("all", &all), ("shell", &shell)] {
            let times = times(&judge, calls);
            let [median, p90, p99] = [50, 90, 99].map(|percent| times[times.len() * percent / 100]);
            println!("{count:7} {load:10.1?}  {:5} {kind:6} {median:10.1?} {p90:10.1?} {p99:10.1?}", calls.len());
        }
    }
}
