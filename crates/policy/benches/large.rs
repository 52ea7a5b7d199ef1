//! The cost of large inputs: a search of a million files, an 8 MB `Write`, and 10,000 directories that come and go.
#![expect(clippy::unwrap_used, reason = "a benchmark stops at the first fault")]

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use askup_policy::{Disk, Places, Store};
use askup_terms::{Call, Context, Layer, RuleSet, Ruling, Scope, Source};
use serde_json::json;

const FILE_COUNT: usize = 1_000_000;
/// `cargo bench -p askup-policy --bench large -- N` sets another value.
const DEFAULT_FILES_PER_DIRECTORY: usize = 10;

fn measure(action: impl FnOnce()) -> Duration {
    let start = Instant::now();
    action();
    start.elapsed()
}

fn measure_median(mut action: impl FnMut()) -> Duration {
    let mut durations: Vec<Duration> = (0..9).map(|_| measure(&mut action)).collect();
    durations.sort();
    durations[durations.len() / 2]
}

fn benchmark_search(store: &Store, project: &Path, files_per_directory: usize) {
    let directory_count = FILE_COUNT / files_per_directory;
    for index in 0..directory_count {
        let directory = project.join(format!("package{}/module{index}", index / 100));
        fs::create_dir_all(&directory).unwrap();
        let first_file = directory.join("file0.rs");
        fs::write(&first_file, "").unwrap();
        for number in 1..files_per_directory {
            fs::hard_link(&first_file, directory.join(format!("file{number}.rs"))).unwrap();
        }
    }
    let call = Call::shell("rg pattern", project);
    for deny in [vec![], vec!["Read(**/private/**)".to_owned(), "Read(*.sqlite)".to_owned()]] {
        let rule_count = deny.len();
        let layers = vec![Layer::new(Source::CliArg, "benchmark", RuleSet { deny, ..RuleSet::default() }).into()];
        let judge = store.judge_alone(Scope { dir: project.into(), layers, ..Scope::default() }, None).unwrap();
        let search = || assert_eq!(judge.evaluate(&call, &call.parse().unwrap(), &Disk).ruling, Ruling::Allow);
        let (cold, warm) = (measure(search), measure_median(search));
        let changed = measure_median(|| {
            tempfile::NamedTempFile::new_in(project.join("package0/module0")).unwrap();
            search();
        });
        println!(
            "rg, {FILE_COUNT} files in {directory_count} directories, {rule_count} deny rules: cold {cold:.1?}, warm {warm:.1?}, after a change {changed:.1?}"
        );
    }
}

fn benchmark_write(store: &Store, project: &Path) {
    let content = "let text = \"a line of source code\";\n".repeat((8 << 20) / 36);
    let call = Call::new("Write", json!({ "file_path": "a.rs", "content": content }).into(), project);
    let judge = store.judge_alone(Scope { dir: project.into(), ..Scope::default() }, None).unwrap();
    let judging = measure_median(|| drop(black_box(judge.evaluate(&call, &call.parse().unwrap(), &Disk))));
    let full_parse = measure_median(|| drop(black_box(call.input.fields())));
    println!("Write of 8 MB: parsed and judged in {judging:.1?}; parsing all of its JSON takes {full_parse:.1?}");
}

fn benchmark_directories(store: &Store, root: &Path) {
    for batch in 0..5 {
        let duration = measure(|| {
            for index in 0..2_000 {
                let scope = Scope { dir: root.join(format!("gone{batch}-{index}")), ..Scope::default() };
                black_box(store.judge(&Context::single(scope, None)).unwrap());
            }
        });
        let (total_count, watched_count) = ((batch + 1) * 2_000, store.watched().len());
        println!("{total_count} directories: {:.1?} each, {watched_count} files remembered", duration / 2_000);
    }
}

fn main() {
    let scratch = tempfile::tempdir().unwrap();
    let (store, project) = (Store::new(Places::in_home(&scratch.path().join("home"))), scratch.path().join("project"));
    let files_per_directory = std::env::args().skip(1).find_map(|argument| argument.parse().ok());
    benchmark_directories(&store, scratch.path());
    benchmark_write(&store, &project);
    benchmark_search(&store, &project, files_per_directory.unwrap_or(DEFAULT_FILES_PER_DIRECTORY));
}
