//! Shell analysis, through the policy. A line that is not fully understood is never allowed.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a panic is how a target reports")]

mod support;

use std::sync::{Arc, LazyLock};

use askup_policy::{Judge, NoFiles, Places, Store};
use askup_shell::{Context, analyze};
use askup_terms::{Call, Layer, Mode, RuleSet, Ruling, Scope, Source};

/// One judge with everyday rules, and one that allows all that its deny rule surely misses.
static JUDGES: LazyLock<[Arc<Judge>; 2]> = LazyLock::new(|| {
    let everyday = ["git", "make", "npm", "sed", "awk", "find", "tar"].map(|program| format!("Bash({program}:*)"));
    [everyday.to_vec(), vec!["Bash".into()]].map(|allow| {
        let rules = RuleSet { allow, ask: Vec::new(), deny: vec!["Bash(forbidden:*)".into(), "Read(./.env)".into()] };
        let layers = vec![Layer::new(Source::CliArg, "the fuzzer", rules).into()];
        let scope = Scope { dir: "/p".into(), settings: Vec::new(), layers };
        Store::new(Places::default()).judge_alone(scope, Some(Mode::AcceptEdits)).unwrap()
    })
});

fn allows(judge: &Judge, line: &str) -> bool {
    let call = Call::shell(line, "/p");
    judge.evaluate(&call, &call.parse().unwrap(), &NoFiles).ruling == Ruling::Allow
}

fn seeds() -> impl Iterator<Item = String> {
    let commands = support::cases().filter_map(|case| Some(case["input"]["command"].as_str()?.to_owned()));
    commands.chain(support::edge_cases().map(String::from))
}

libfuzzer_sys::fuzz_target!(init: support::plant(seeds()), |data: &[u8]| {
    let line = &*String::from_utf8_lossy(data);
    let parts = analyze(line, &Context { cwd: "/p", home: None, checkout: None }).parts;
    assert!(parts.iter().all(|part| line.get(part.span.clone()).is_some()), "a span is outside the line");
    if allows(&JUDGES[line.len() % 2], line) {
        assert!(parts.iter().all(|part| part.unknown.is_none()), "allowed, though not understood: {parts:#?}");
        // Only a here-document may swallow the lines after it.
        if !line.contains("<<") {
            for next in ["forbidden", "("] {
                assert!(!allows(&JUDGES[1], &format!("{line}\n\n{next}")), "`{next}` was overlooked");
            }
        }
    }
});
