//! Key sequences that must not allow a request that the person did not choose.

use askup_protocol::{Behavior, Mode, ModePreview};
use serde_json::json;

use super::keys::three;
use super::*;
use crate::terminal::jobs::{Job, JobResult};
use crate::view::samples::{call, shell};
use crate::view::{AgentKey, DiffView, Line, LineKind, Span, Tone};
use crate::workspace::Review;

/// Types `text` with `interval_millis` between keys, and returns each answer's tickets and response.
fn type_text(rig: &mut Rig, text: &str, interval_millis: u64) -> Vec<(Vec<u64>, Response)> {
    let mut answers = Vec::new();
    for character in text.chars() {
        rig.key(if character == '\n' { KeyCode::Enter } else { KeyCode::Char(character) });
        for _ in 0..2 {
            rig.wait(interval_millis / 2);
            answers.extend(rig.answers());
        }
    }
    rig.wait(2000);
    answers.extend(rig.answers());
    answers
}

#[test]
fn enter_followed_by_more_text_is_a_line_break() {
    for interval_millis in [20, 120, 350] {
        let answers = type_text(&mut three(), "Dtoo risky\nadd a test and ask again\n", interval_millis);
        let [(tickets, response)] = &answers[..] else { panic!("{answers:?}") };
        assert_eq!(tickets, &[1, 2]);
        assert_eq!(response.message.as_deref(), Some("too risky\nadd a test and ask again"));
    }
}

#[test]
fn text_typed_after_a_pause_does_not_answer() {
    for keys in ["Dno\n", "/make\n", "e\x1b"] {
        let mut rig = three();
        rig.press(keys);
        rig.answers();
        rig.wait(3000);
        assert_eq!(type_text(&mut rig, "a bad idea, and again\n", 150), [], "{keys:?}");
        assert_eq!(type_text(&mut rig, "a", 150).len(), 1, "{keys:?}");
    }
}

#[test]
fn text_typed_with_no_field_open_does_not_answer() {
    assert_eq!(type_text(&mut three(), "what a bad idea\n", 250), []);
}

#[test]
fn a_repeated_key_answers_once() {
    for interval_millis in [30, 300, 400] {
        assert_eq!(type_text(&mut three(), "aaa", interval_millis).len(), 1);
    }
    assert_eq!(type_text(&mut three(), "aaa", 550).len(), 3);
}

#[test]
fn auto_repeat_after_a_long_initial_delay_answers_once() {
    let mut rig = three();
    rig.key(KeyCode::Char('a'));
    rig.wait(300);
    assert_eq!(rig.answered(), [1, 2]);
    rig.wait(360);
    assert_eq!(type_text(&mut rig, &"a".repeat(50), 40), []);
}

#[test]
fn an_objection_to_a_plan_does_not_approve_it() {
    let mut rig = Rig::new([call(1, "a", "ExitPlanMode", json!({ "plan": "Drop the table" }))]);
    assert_eq!(type_text(&mut rig, "a\n", 600), []);
    let answers = type_text(&mut rig, "keep the table\n", 100);
    assert_eq!((answers[0].1.behavior, answers[0].1.message.as_deref()), (Behavior::Deny, Some("keep the table")));
}

#[test]
fn a_double_enter_answers_one_question() {
    let question = json!({ "question": "Which?", "options": [{ "label": "A" }, { "label": "B" }] });
    let mut rig = Rig::new([call(1, "a", "AskUserQuestion", json!({ "questions": [question, question] }))]);
    rig.press("a");
    assert_eq!(type_text(&mut rig, "\n\n", 350), []);
    assert!(rig.screen().contains("Question 2 of 2"));
}

#[test]
fn passing_over_a_mode_does_not_apply_it() {
    let mut rig = Rig::new([shell(1, "a", "rm notes")]);
    rig.key(KeyCode::BackTab);
    let tickets = vec![Ticket::local(1)];
    let previews = vec![
        (Mode::Default, ModePreview::default()),
        (Mode::AcceptEdits, ModePreview { allowed: tickets.clone(), denied: Vec::new() }),
        (Mode::Plan, ModePreview { allowed: Vec::new(), denied: tickets }),
    ];
    rig.app.on_job_result(JobResult::Modes(AgentKey::Guest("a".into()), (Mode::Default, previews)));
    rig.draw();
    assert!(rig.screen().contains("allows Bash rm notes"), "{}", rig.screen());
    rig.key(KeyCode::BackTab);
    assert!(rig.screen().contains("denies Bash rm notes"));
    rig.wait(600);
    rig.app.ops.clear();
    rig.key(KeyCode::Enter);
    assert_eq!(rig.app.ops, [Op::ApplyMode { agent: "a".into(), mode: Mode::Plan, previewed: Vec::new() }]);
}

#[test]
fn a_shell_command_typed_into_the_inbox_does_not_answer() {
    for text in ["askup pending\n", "a bad idea\n", "exit\n", "echo done\n", "And then?\n", "xargs\n"] {
        let mut rig = three();
        assert_eq!(type_text(&mut rig, text, 160), [], "{text:?}");
        assert!(rig.app.dialog.is_none(), "{text:?}");
    }
    assert_eq!(type_text(&mut three(), "a\n", 160).len(), 1);
}

#[test]
fn ctrl_c_cancels_an_allow_that_was_not_sent() {
    let mut rig = three();
    rig.key(KeyCode::Char('a'));
    rig.key(KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL));
    rig.wait(1000);
    assert_eq!(rig.answers(), []);
}

/// Returns an inbox that shows a review with `warning_count` warnings.
fn open_review(warning_count: usize) -> Rig {
    let mut rig = Rig::new([]);
    let create_warning = |number| Line {
        kind: LineKind::Warning,
        spans: vec![Span { text: format!("warning {number}"), tone: Tone::Plain }],
    };
    let review = Review {
        id: "fix".into(),
        agent_name: "fix".into(),
        agent_id: None,
        branch: "askup/fix".into(),
        into: "main".into(),
        tree: "1234".into(),
        notes: (1..=warning_count).map(create_warning).collect(),
        ticket: None,
        can_discard: true,
        is_attempt: false,
        diff: DiffView::default(),
        request: None,
        record: None,
    };
    rig.app.open_review("fix", false);
    rig.app.on_reviews_loaded(Ok(vec![review]));
    rig.wait(1000);
    rig
}

fn has_acted(rig: &Rig) -> bool {
    rig.app.jobs.iter().any(|job| matches!(job, Job::Act(_)))
}

#[test]
fn text_typed_into_a_review_neither_merges_nor_discards() {
    for text in ["m\n", "x\n", "make it shorter", "x is unused"] {
        let mut rig = open_review(0);
        type_text(&mut rig, text, 160);
        // The person pauses before ending what they take for a comment.
        rig.press(if text.ends_with('\n') { "" } else { "\n" });
        assert!(!has_acted(&rig), "{text:?}");
    }
    let mut rig = open_review(0);
    rig.press("m\n");
    assert!(has_acted(&rig));
}

#[test]
fn a_merge_is_confirmed_only_after_its_last_warning() {
    let mut rig = open_review(30);
    rig.press("m\n");
    assert!(!has_acted(&rig) && rig.screen().contains("warning 30"), "{}", rig.screen());
    rig.press("\n");
    assert!(has_acted(&rig));
}
