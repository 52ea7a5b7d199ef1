use std::sync::Arc;
use std::time::Duration;

use askup_audit::stats::Source;
use askup_audit::{Csv, Entry, Error, Fate, Filter, History, Line, Secrets};
use askup_protocol::record::{Asker, ModelCall, Record};
use askup_protocol::{Behavior, Decider, Decision, RunId, Timestamp, Usage};
use serde_json::json;

use crate::scribe::{Scribe, by_person};

fn in_order(history: &History, filter: &Filter) -> Vec<Entry> {
    let mut entries = Vec::new();
    history
        .in_order(filter, |entry| {
            entries.push(entry);
            Ok::<_, Error>(())
        })
        .unwrap();
    entries
}

fn ids(entries: &[Entry]) -> Vec<&str> {
    entries.iter().map(|entry| entry.request.id.as_str()).collect()
}

#[test]
fn forwards_and_backwards_agree_however_requests_overlap_and_after_pruning() {
    let (mut scribe, mut rng, mut open) = (Scribe::new(), fastrand::Rng::with_seed(1), Vec::new());
    for half in 0..2 {
        for _ in 0..300 {
            open.extend(scribe.post(scribe.shell(if rng.bool() { "ls" } else { "make" })));
            if !open.is_empty() && rng.u8(..5) < 2 {
                let ticket = open.swap_remove(rng.usize(..open.len()));
                match rng.u8(..3) {
                    0 => scribe.records.push(Record::Withdrawn { ticket, at: scribe.now, why: "cancelled".into() }),
                    _ => scribe.decide(ticket, by_person(Behavior::Deny)),
                }
            }
        }
        let history = scribe.history();
        let all = in_order(&history, &Filter::default());
        assert!(all.is_sorted_by(|a, b| a.request.ticket < b.request.ticket) && all.len() >= 300);
        assert_eq!(all.iter().filter(|entry| entry.ending.is_none()).count(), open.len());
        for fates in [vec![], vec![Fate::Pending], vec![Fate::Deny, Fate::Withdrawn]] {
            let filter = Filter { fates, ..Filter::default() };
            let lines = |entries: &[Entry]| -> Vec<_> {
                entries.iter().map(|entry| (entry.request.clone(), entry.steps.clone(), entry.ending.clone())).collect()
            };
            let forwards = in_order(&history, &filter);
            for count in [0, 1, 50, 1_000] {
                assert_eq!(
                    lines(&history.last(&filter, count).unwrap()),
                    lines(&forwards[forwards.len().saturating_sub(count)..])
                );
            }
        }
        if half == 0 {
            assert!(askup_mailbox::prune_closed(&scribe.mailbox(), Timestamp::now()).unwrap().segments > 1);
        }
    }
}

#[test]
fn each_filter_selects_its_own_requests() {
    let mut scribe = Scribe::new();
    scribe.post(scribe.shell("ls"));
    scribe.now = Timestamp(2_000_000);
    scribe.answer(scribe.shell(r#"make "Größe""#), Behavior::Deny);
    scribe.now = Timestamp(3_000_000);
    scribe.asker = Arc::new(Asker {
        name: "docs".into(),
        run: Some(RunId::local(9)),
        dir: "/srv".into(),
        ..Asker::clone(&scribe.asker)
    });
    scribe.post(scribe.edit("a.md"));
    let (history, all) = (scribe.history(), Filter::default);
    for (filter, expected) in [
        (Filter { runs: vec![RunId::local(9)], ..all() }, &["r3"][..]),
        (Filter { agents: vec!["lint".into()], ..all() }, &["r1", "r2"]),
        (Filter { tools: vec!["edit".into()], ..all() }, &["r3"]),
        (Filter { deciders: vec![Decider::Person], ..all() }, &["r2"]),
        (Filter { fates: vec![Fate::Allow, Fate::Pending], ..all() }, &["r1", "r3"]),
        (Filter { since: Some(Timestamp(2_000_000)), until: Some(Timestamp(3_000_000)), ..all() }, &["r2"]),
        (Filter { since: Some(Timestamp(u64::MAX)), ..all() }, &[]),
        (Filter { dir: Some(scribe.root.path().into()), ..all() }, &["r1", "r2"]),
        (Filter { text: Some(r#"MAKE "GRÖße"#.into()), ..all() }, &["r2"]),
    ] {
        assert_eq!(ids(&in_order(&history, &filter)), expected, "{filter:?}");
        assert_eq!(ids(&history.last(&filter, 9).unwrap()), expected, "{filter:?}");
    }
}

#[test]
fn json_and_csv_redact_secrets_and_cells_stay_text() {
    let mut scribe = Scribe::new();
    scribe.asker = Arc::new(Asker { name: "=1+1".into(), ..Asker::clone(&scribe.asker) });
    let ticket = scribe.post(scribe.shell("API_TOKEN=hunter2hunter2 make")).unwrap();
    scribe.now = scribe.now + Duration::from_secs(2);
    let (updated_input, message) = (
        Some(scribe.shell("make --password hunter2hunter2").input),
        Some("@me\u{1b}[2J API_TOKEN=hunter2hunter2".into()),
    );
    scribe.decide(ticket, Decision { updated_input, message, ..by_person(Behavior::Allow) });
    let entry = scribe.history().last(&Filter::default(), 1).unwrap().remove(0);

    let json = |secrets| serde_json::to_value(Line::of(&entry, secrets)).unwrap();
    assert_eq!(json(Secrets::Show)["input"], json!({ "command": "API_TOKEN=hunter2hunter2 make" }));
    let line = json(Secrets::Redact);
    assert_eq!([&line["behavior"], &line["by"], &line["waitedMs"]], [&json!("allow"), &json!("person"), &json!(2_000)]);
    let mut csv = Vec::new();
    Csv::new(&mut csv).unwrap().write(&Line::of(&entry, Secrets::Redact)).unwrap();
    assert!(!format!("{line}{}", String::from_utf8_lossy(&csv)).contains("hunter2"));
    let cells = csv::Reader::from_reader(&csv[..]).into_records().next().unwrap().unwrap();
    assert_eq!([&cells[4], &cells[14]], ["'=1+1", "'@me⟨ESC⟩[2J API_TOKEN=[redacted]"]);
}

#[test]
fn stats_count_sources_waits_prompts_and_tokens() {
    let mut scribe = Scribe::new();
    scribe.post(scribe.shell("ls"));
    let always = Decision { saved: vec!["Bash(make:*)".into()], ..by_person(Behavior::Allow) };
    let by_model = Decision::new(Behavior::Deny, Decider::Classifier, "no");
    for (seconds, command, decision) in
        [(2, "make", by_person(Behavior::Deny)), (40, "make", always), (600, "make x", by_model)]
    {
        let ticket = scribe.post(scribe.shell(command)).unwrap();
        scribe.now = scribe.now + Duration::from_secs(seconds);
        let usage = Usage { input_tokens: 100, output_tokens: 5, cached_tokens: 1, cost_micros: Some(7) };
        let model_call = Some(ModelCall { stage: "fast".into(), model: "small".into(), usage, millis: 30 });
        scribe.records.push(Record::Noted { ticket, at: scribe.now, text: "unsure".into(), model_call });
        scribe.decide(ticket, decision);
    }
    scribe.post(scribe.edit("src/a.rs"));
    let stats = scribe.history().stats(&Filter::default()).unwrap();

    assert_eq!([stats.requests, stats.allowed, stats.denied, stats.pending, stats.prompts], [5, 2, 2, 1, 4]);
    let sources: Vec<_> =
        stats.sources.iter().filter(|row| row.allowed + row.denied > 0).map(|row| (row.source, row.allowed)).collect();
    assert_eq!(
        sources,
        [(Source::Rule, 1), (Source::Classifier, 0), (Source::PersonOnce, 0), (Source::PersonAlways, 1)]
    );
    let waiting = &stats.waiting;
    assert_eq!(
        [waiting.total_ms, waiting.median_ms, waiting.longest_ms, waiting.agents[0].requests],
        [642_000, 40_000, 600_000, 3]
    );
    assert_eq!(waiting.buckets.iter().map(|bucket| bucket.requests).collect::<Vec<_>>(), [0, 1, 0, 1, 0, 1, 0]);
    let commonest: Vec<_> =
        stats.commonest.iter().map(|prompt| (prompt.text.as_str(), prompt.prompts, prompt.denied)).collect();
    assert_eq!(commonest, [("make", 2, 1), ("make x", 1, 1), ("src/a.rs", 1, 0)]);
    assert_eq!(
        (stats.classifier.input_tokens, stats.classifier.total_ms, stats.classifier.cost_micros),
        (300, 90, Some(21))
    );
    assert_eq!(
        stats.timeline.steps.iter().map(|step| step.requests).collect::<Vec<_>>(),
        [3, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]
    );
}
