//! The time to analyse typical, long and hostile command lines.

use std::hint::black_box;
use std::time::{Duration, Instant};

use askup_shell::{Context, analyze};

fn main() {
    let cases = [
        ("one command", "git status --short".to_owned()),
        ("a pipeline", "cd web && npm run test 2>&1 | tail -20".to_owned()),
        ("a search", r#"grep -rn "fn main\|TODO" --include="*.rs" src | grep -v _test | head -10"#.to_owned()),
        (
            "a commit",
            "git add -A && git commit -m \"$(cat <<'EOF'\nFix the parser\n\nIt lost a line.\nEOF\n)\"".to_owned(),
        ),
        ("a loop", r#"for name in a b c; do echo "== $name"; wc -l "src/$name.rs"; done"#.to_owned()),
        ("a script of 200 lines", script(200)),
        ("a script of 2,000 lines", script(2000)),
        ("a pipeline of 300", pipeline(300)),
        ("a pipeline of 3,000", pipeline(3000)),
        ("100,000 parentheses", nest("(", ")")),
        ("100,000 substitutions", nest("$(", ")")),
        ("100,000 open ifs", nest("if ", "")),
    ];
    for (name, command) in cases {
        println!("{name:<26}{:>12.1?}", median(&command));
    }
}

fn script(lines: usize) -> String {
    (0..lines).map(|line| format!("if [ -f a{line} ]; then x{line}=$(cat a{line}); fi\n")).collect()
}

fn pipeline(stages: usize) -> String {
    vec!["sort -u"; stages].join(" | ")
}

fn nest(open: &str, close: &str) -> String {
    format!("{}ls{}", open.repeat(100_000), close.repeat(100_000))
}

fn median(command: &str) -> Duration {
    let context = Context { cwd: "/home/me/project", home: Some("/home/me"), checkout: None };
    let time = |_| {
        let start = Instant::now();
        black_box(analyze(black_box(command), &context));
        start.elapsed()
    };
    let mut times: Vec<_> = (0..(200_000 / command.len()).max(5)).map(time).collect();
    times.sort_unstable();
    times[times.len() / 2]
}
