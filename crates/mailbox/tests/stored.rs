//! Each checked-in state directory must open whole.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail the test")]

#[path = "storage/workload.rs"]
#[expect(dead_code, reason = "only a few of its helpers are needed here")]
mod workload;

use std::fs;
use std::path::Path;

use askup_mailbox::{Journal, Mailbox};
use askup_protocol::record::Record;
use serde_json::Value;
use workload::*;

/// Whether `actual` has every value of `expected`. It may have fields that later formats added.
fn contains_value(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().all(|(key, value)| actual.get(key).is_some_and(|actual| contains_value(actual, value)))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|pair| contains_value(pair.0, pair.1))
        }
        _ => actual == expected,
    }
}

/// Opens a copy of the fixture, appends to it and opens it again. Returns the copy and whether sled was used.
fn open_fixture(name: &str) -> (tempfile::TempDir, bool) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(name);
    let directory = tempfile::tempdir().unwrap();
    copy_dir(&fixture.join("mailbox"), directory.path());
    let expected = fs::read_to_string(fixture.join("records.jsonl")).unwrap();
    let mut records = all_records(directory.path());
    let head = verify(directory.path()).unwrap().head;
    assert_eq!((records.len(), head.records as usize), (expected.lines().count(), expected.lines().count()));
    for (record, line) in records.iter().zip(expected.lines()) {
        let actual = serde_json::to_value(record).unwrap();
        assert!(contains_value(&actual, &serde_json::from_str(line).unwrap()), "expected {line}, found {actual}");
    }

    let (mailbox, live) = Mailbox::open(directory.path(), eager()).unwrap();
    assert_eq!(live, live_after(std::slice::from_ref(&records)));
    let appended = [posted(900, "ls", &context("/a", 2)), Record::Dropped(Vec::new())];
    assert!(commit(&mailbox, &appended));
    mailbox.close();
    records.extend(appended);
    assert_eq!(all_records(directory.path()), records);
    assert_eq!(reopen(directory.path()).unwrap(), live_after(&[records]));
    assert!(Journal::open(directory.path()).unwrap().verify(Some(head.hash), || ()).unwrap().has_known);
    (directory, mailbox.recovery().used_index)
}

#[test]
fn format_1_opens_whole() {
    let (directory, used_index) = open_fixture("state-v1");
    assert!(!used_index);
    let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/state-v1/mailbox");
    assert!(fs::read(segment_path(directory.path(), 2)).unwrap() == fs::read(segment_path(&original, 2)).unwrap());
}

#[test]
fn format_2_opens_whole() {
    assert!(open_fixture("state-v2").1, "the index was rebuilt");
}
