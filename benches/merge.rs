//! The merge queue beside merging one by one, and worktrees and diffs in a large repository beside plain git.
//!
//! `cargo bench --bench merge [-- queue | large] [BRANCHES VERIFY_SECONDS FILES]`
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod common;

use std::process::Stdio;
use std::time::{Duration, Instant};

use common::{Process, World, header, is_chosen, median, row, shown, time};

const AGENT_COUNT: usize = 32;
const DIFF_ROUNDS: usize = 9;

fn main() {
    let [branch_count, verify_seconds, file_count] = common::numbers([16, 2, 50_000]);
    if is_chosen("queue") {
        measure_queue(branch_count, verify_seconds);
    }
    if is_chosen("large") {
        measure_large_repository(file_count);
    }
}

/// Unlike `World::run`, this returns as soon as the script ends.
fn run_shell(world: &World, script: &str) -> String {
    let output = world.program("sh").args(["-ec", script, common::ASKUP]).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{script}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn create_repository(file_count: usize) -> World {
    let world = World::new();
    for index in 0..file_count {
        // On a disk that discards freed blocks, removing this many files with content takes minutes.
        world.write(&format!("src/{}/{index}.txt", index / 100), "");
    }
    run_shell(&world, "git config --global user.name t; git config --global user.email t@example.com");
    run_shell(
        &world,
        "git init -qb main; echo swarm.toml > .gitignore; git add -A; git -c gc.auto=0 commit -qm first; git gc -q",
    );
    world
}

fn write_swarm(world: &World, count: usize, command: &str) {
    world
        .write("swarm.toml", format!("[[agent]]\nname = 'a'\ncount = {count}\nworktree = true\ncommand = '{command}'"));
}

fn format_ratio(numerator: Duration, denominator: Duration) -> String {
    format!("{:.2}", numerator.div_duration_f64(denominator))
}

fn measure_queue(branch_count: usize, verify_seconds: usize) {
    let measure = |script: &str| {
        let world = create_repository(100);
        let _leader = world.serve(&[]);
        write_swarm(&world, branch_count, "echo > $ASKUP_AGENT.txt; git add -A; git commit -qm $ASKUP_AGENT");
        world.run(&["run", "swarm.toml"]).exits(0);
        (time(|| run_shell(&world, script)), run_shell(&world, "wc -l < ~/runs"))
    };
    let verify = format!("echo >> ~/runs; sleep {verify_seconds}");
    let branches = "$(git for-each-ref --format='%(refname)' refs/heads/askup)";
    let cases = [
        (
            "one by one, with `git merge`",
            format!("for branch in {branches}; do git merge -q --no-edit $branch; {verify}; done"),
        ),
        ("`askup merge --all`", format!("$0 merge --all --verify '{verify}' 2>&1")),
        ("the same, with one bad branch", format!("! $0 merge --all --verify '{verify}; test ! -e a-7.txt' 2>&1")),
    ];
    header(&[&format!("{branch_count} branches, a {verify_seconds} s `verify`"), "runs of `verify`", "time", "ratio"]);
    let mut baseline = None;
    for (name, script) in cases {
        let (elapsed, run_count) = measure(&script);
        row([name.into(), run_count, shown(elapsed), format_ratio(elapsed, *baseline.get_or_insert(elapsed))]);
    }
}

fn measure_large_repository(file_count: usize) {
    let world = create_repository(file_count);
    let _leader = world.serve(&[]);
    header(&[&format!("{file_count} files"), "git", "askup", "ratio"]);
    let worktree_add = time(|| run_shell(&world, "git worktree add -q ../plain"));

    write_swarm(&world, AGENT_COUNT, "echo edited > src/0/0.txt; echo new > new.txt; pwd >> ~/started");
    let (start, run) = (Instant::now(), Process::start(&mut world.command(&["run", "swarm.toml"])));
    while world.root().join("home/started").metadata().map_or(0, |file| file.len()) == 0 {
        assert!(start.elapsed() < common::DEADLINE, "{}", run.stdout());
        std::thread::sleep(Duration::from_millis(2));
    }
    let first_start = start.elapsed();
    run.signal(rustix::process::Signal::INT);
    run.finish();
    let name = format!("the first of {AGENT_COUNT} agents starts, beside `git worktree add`");
    row([name, shown(worktree_add), shown(first_start), format_ratio(first_start, worktree_add)]);

    let path = run_shell(&world, "head -1 ~/started");
    let scripts = [format!("cd {path}; git status; git diff"), format!("$0 diff {}", path.rsplit('/').next().unwrap())];
    let rounds: Vec<_> =
        (0..DIFF_ROUNDS).map(|_| scripts.each_ref().map(|script| time(|| run_shell(&world, script)))).collect();
    let [git, askup] = [0, 1].map(|index| median(rounds.iter().map(|round| round[index])));
    row([
        "`askup diff`, beside `git status` and `git diff`".into(),
        shown(git),
        shown(askup),
        format_ratio(askup, git),
    ]);
}
