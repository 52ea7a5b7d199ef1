use std::path::Path;
use std::sync::Arc;

use askup_audit::{Change, Error, Filter, History};
use askup_policy::Store;
use askup_protocol::Behavior;
use askup_terms::{Context, Layer, Level, Mode, Role, RuleSet, Ruling, Scope, Source};
use serde_json::json;

use crate::scribe::Scribe;

const COMMANDS: [&str; 6] = ["ls", "make test", "make deploy", "touch a", "cargo fmt", "git push"];

fn replay(scribe: &Scribe, history: &History, file: Option<&Path>) -> Result<Vec<Change>, Error> {
    let (store, mut changes) = (Store::new(scribe.store.places().clone()), Vec::new());
    let replayed = history.replay(&store, file, &Filter::default(), |change| {
        changes.push(change);
        Ok::<_, Error>(())
    })?;
    assert!(replayed.skipped.is_none() && replayed.judged > 0);
    Ok(changes)
}

fn settings(allow: &[&str], deny: &[&str]) -> serde_json::Value {
    let classifier = json!({ "api": "openai", "url": "http://127.0.0.1:9/v1", "model": "none" });
    json!({ "permissions": { "allow": allow, "ask": ["Bash(git push:*)"], "deny": deny }, "classifier": classifier })
}

#[test]
fn the_same_settings_change_nothing_in_any_mode_or_for_children() {
    let mut scribe = Scribe::new();
    let file = scribe.file("settings.json", settings(&["Bash(make test)"], &[]));
    let layer = |rules| vec![Arc::new(Layer::new(Source::CliArg, "swarm.toml", rules))];
    let run = layer(RuleSet { allow: vec!["Bash(cargo fmt)".into()], ..RuleSet::default() });
    let own = layer(RuleSet { deny: vec!["Bash(make test)".into()], ..RuleSet::default() });
    for mode in Mode::ALL.into_iter().filter(|mode| *mode != Mode::Bubble) {
        let level = |layers: &Vec<_>, mode, role| {
            let scope = Arc::new(Scope { layers: layers.clone(), ..scribe.scope(std::slice::from_ref(&file)) });
            Level { scope, mode, role, sandboxed: false }
        };
        let parent = level(&run, Some(mode), Role::Judge);
        let bubble = vec![level(&own, None, Role::Limit), parent.clone()];
        let spawned = vec![level(&own, Some(Mode::AcceptEdits), Role::Judge), parent.clone()];
        for levels in [vec![parent], bubble, spawned] {
            scribe.work_in(Context { levels });
            COMMANDS.iter().for_each(|command| _ = scribe.answer(scribe.shell(command), Behavior::Deny));
            scribe.answer(scribe.edit("src/a.rs"), Behavior::Allow);
        }
    }
    let (history, copy) = (scribe.history(), scribe.file("copy.json", std::fs::read_to_string(&file).unwrap()));
    for file in [None, Some(file.as_path()), Some(copy.as_path())] {
        assert_eq!(replay(&scribe, &history, file).unwrap(), []);
    }
    let empty = scribe.file("empty.json", "{}");
    assert_ne!(replay(&scribe, &history, Some(&empty)).unwrap(), []);
}

#[test]
fn changed_settings_report_exactly_the_calls_that_are_judged_differently() {
    let mut scribe = Scribe::new();
    let old = [scribe.file("old.json", settings(&["Bash(make test)"], &[]))];
    for mode in [Mode::Default, Mode::Plan] {
        scribe.work_under(&old, mode);
        for command in COMMANDS {
            scribe
                .answer(scribe.shell(command), if command == "make deploy" { Behavior::Deny } else { Behavior::Allow });
        }
    }
    let (history, new) =
        (scribe.history(), scribe.file("new.json", settings(&["Bash(make deploy)", "Bash(cargo fmt)"], &["Bash(ls)"])));
    let changes = replay(&scribe, &history, Some(&new)).unwrap();
    let changes: Vec<_> = changes
        .iter()
        .map(|change| (change.entry.request.id.as_str(), change.verdict, change.allows_what_a_person_refused()))
        .collect();
    let expected = [
        ("r1", Ruling::Deny, false),
        ("r2", Ruling::Ask, false),
        ("r3", Ruling::Allow, true),
        ("r5", Ruling::Allow, false),
        ("r7", Ruling::Deny, false),
    ];
    assert_eq!(changes, expected);
}

#[test]
fn a_broken_or_missing_file_is_an_error_even_with_no_history() {
    let mut scribe = Scribe::new();
    let history = scribe.history();
    for file in [scribe.file("broken.json", "{"), scribe.root.path().join("missing.json")] {
        let error = replay(&scribe, &history, Some(&file)).unwrap_err().to_string();
        assert!(error.contains(file.to_str().unwrap()), "{error}");
    }
}
