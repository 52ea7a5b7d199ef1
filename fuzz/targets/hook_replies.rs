//! What a hook prints. It is an allow only if a second, plain reading of the JSON agrees.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a panic is how a target reports")]

#[expect(dead_code, reason = "the half that writes to hooks is not fuzzed")]
#[path = "../../crates/hooks/src/contract.rs"]
mod contract;
mod support;

use std::collections::BTreeMap;

use askup_hooks::{Case, Opinion};
use serde_json::json;
use serde_json::value::RawValue;

const EXCERPT: usize = 200;

fn seeds() -> Vec<String> {
    let rules = json!([{ "toolName": "Bash", "ruleContent": "make (a):*" }]);
    let changes = json!([
        { "type": "addRules", "rules": rules, "behavior": "allow", "destination": "session" },
        { "type": "removeRules", "rules": rules, "behavior": "deny", "destination": "localSettings" },
        { "type": "addDirectories", "directories": ["/d"], "destination": "userSettings" },
        { "type": "setMode", "mode": "plan" },
    ]);
    let decisions = [
        json!({ "behavior": "allow" }),
        json!({ "behavior": "allow", "updatedInput": { "command": "ls" }, "updatedPermissions": changes }),
        json!({ "behavior": "deny", "message": "allow", "interrupt": true }),
    ];
    let outputs = decisions.map(
        |decision| json!({ "hookSpecificOutput": { "hookEventName": "PermissionRequest", "decision": decision } }),
    );
    let others = [
        json!({ "continue": false, "stopReason": "enough" }),
        json!({ "hookSpecificOutput": { "hookEventName": "PermissionDenied", "retry": true } }),
    ];
    outputs.iter().chain(&others).map(ToString::to_string).collect()
}

/// The text of a member of an object.
fn member<'a>(object: &'a str, key: &str) -> Option<&'a str> {
    serde_json::from_str::<BTreeMap<String, &RawValue>>(object).unwrap().get(key).map(|value| value.get())
}

libfuzzer_sys::fuzz_target!(init: support::plant(seeds()), |data: &[u8]| {
    drop(contract::retry(data));
    if let Ok(Some(Opinion::Allow { input, .. })) = contract::opinion(data) {
        let output = str::from_utf8(data).unwrap().trim_start_matches('\u{feff}').trim();
        let decision = member(member(output, "hookSpecificOutput").unwrap(), "decision").unwrap();
        assert_eq!(serde_json::from_str::<String>(member(decision, "behavior").unwrap()).unwrap(), "allow");
        assert_ne!(member(output, "continue"), Some("false"));
        assert_eq!(input.is_some(), member(decision, "updatedInput").is_some_and(|input| input != "null"));
        assert!(input.is_none_or(|input| input.fields().is_ok()));
    }
});
