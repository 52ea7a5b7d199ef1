//! Rules and settings files. One that loads can judge calls, and no allow rule beats a deny rule.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a panic is how a target reports")]

mod support;

use askup_policy::{NoFiles, Places, Rule, Store};
use askup_terms::{Call, Layer, RuleSet, Ruling, Scope, Source};
use serde_json::json;

fn seeds() -> impl Iterator<Item = String> {
    let hook =
        json!({ "matcher": "Bash|Edit", "hooks": [{ "type": "command", "command": "./check.sh", "timeout": 30 }] });
    let whole = json!({
        "permissions": { "defaultMode": "acceptEdits", "additionalDirectories": ["../docs"], "disableAutoMode": "disable" },
        "hooks": { "PermissionRequest": [hook] },
        "classifier": { "api": "openai", "model": "m", "stages": "both", "timeout": 1.5, "maxConcurrent": 2 },
        "retentionDays": 30,
    });
    let files = support::cases().step_by(4).map(|case| {
        format!("{:#}", json!({ "permissions": { "allow": case["allow"], "ask": case["ask"], "deny": case["deny"] } }))
    });
    let rules = support::edge_cases().filter(|text| text.ends_with(')')).map(String::from);
    files.chain(rules).chain([format!("\u{feff}// A comment.\r\n{whole:#}")])
}

fn judge(settings: Vec<std::path::PathBuf>, mut rules: RuleSet) {
    rules.deny.push("Bash(forbidden:*)".into());
    let layers = vec![Layer::new(Source::CliArg, "the fuzzer", rules).into()];
    let Ok(judge) = Store::new(Places::default()).judge_alone(Scope { dir: "/p".into(), settings, layers }, None)
    else {
        return;
    };
    let ruling = |tool, input: serde_json::Value| {
        let call = Call::new(tool, input.into(), "/p");
        let verdict = judge.evaluate(&call, &call.parse().unwrap(), &NoFiles);
        assert!(!verdict.reason.is_empty(), "a verdict has no reason");
        verdict.ruling
    };
    ruling("Edit", json!({ "file_path": "/p/src/é.rs" }));
    ruling("WebFetch", json!({ "url": "https://docs.example.com/a" }));
    assert_eq!(ruling("Bash", json!({ "command": "git log > out && forbidden now" })), Ruling::Deny);
}

libfuzzer_sys::fuzz_target!(init: support::plant(seeds()), |data: &[u8]| {
    if data.contains(&b'\n') {
        let path = support::scratch("settings.json");
        std::fs::write(&path, data).unwrap();
        return judge(vec![path], RuleSet::default());
    }
    let text = String::from_utf8_lossy(data);
    for ruling in [Ruling::Allow, Ruling::Deny] {
        Rule::parse(&text, ruling).ok().and_then(|rule| rule.breadth());
        let mut rules = RuleSet::default();
        rules.list_mut(ruling).push(text.to_string());
        judge(Vec::new(), rules);
    }
});
