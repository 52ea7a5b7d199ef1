use std::sync::Arc;

use askup_protocol::{AgentState, Event, Part, Pending, Ruling, RunId, Snapshot, Ticket};
use serde_json::{Value, json};

use super::samples::{agent, call, shell};
use super::*;

fn inbox(requests: impl IntoIterator<Item = Pending>) -> Inbox {
    let mut inbox = Inbox::with_first_run(None);
    requests.into_iter().for_each(|request| drop(inbox.apply(Event::Pending(request.into()))));
    inbox
}

fn listing(inbox: &Inbox) -> Vec<String> {
    inbox.groups().map(|group| format!("{} {}", group.count(), group.summary().text)).collect()
}

fn close(inbox: &mut Inbox, number: u64) {
    inbox.apply(Event::Closed { ticket: Ticket::local(number), decision: None });
}

fn body(tool: &str, input: Value) -> String {
    Body::of(&call(1, "a", tool, input).call, &[], Extent::Preview).plain()
}

#[test]
fn groups_that_one_rule_covers_stand_together_and_keep_their_places() {
    let commands = ["cargo test a", "git push", "cargo test b", "cargo test a"];
    let mut inbox = inbox((1..).zip(commands).map(|(number, command)| shell(number, "a", command)));
    assert_eq!(listing(&inbox), ["2 cargo test a", "1 cargo test b", "1 git push"]);
    close(&mut inbox, 1);
    assert_eq!(listing(&inbox), ["1 cargo test a", "1 cargo test b", "1 git push"]);
    [3, 4].into_iter().for_each(|number| close(&mut inbox, number));
    inbox.apply(Event::Pending(shell(5, "a", "cargo test c").into()));
    assert_eq!(listing(&inbox), ["1 git push", "1 cargo test c"]);
    assert_eq!((inbox.waiting(), inbox.listed()), (2, 2));
}

#[test]
fn a_later_arrival_is_not_among_what_was_drawn_even_after_a_reconnection() {
    let mut inbox = inbox([shell(1, "a", "make"), shell(2, "b", "make"), shell(3, "c", "make")]);
    let drawn = inbox.revision();
    let mut reissued = shell(2, "b", "make");
    reissued.posted_at.0 += 1;
    let pending = [shell(1, "a", "make"), reissued, shell(4, "d", "make")].map(Arc::new).into();
    inbox.apply(Event::Snapshot(Snapshot { pending, ..Snapshot::default() }));
    let group = inbox.groups().next().unwrap();
    assert_eq!(group.agents().collect::<Vec<_>>(), ["a", "b", "d"]);
    assert_eq!(group.requests_as_of(drawn).map(|request| request.ticket.number).collect::<Vec<_>>(), [1]);
}

#[test]
fn a_filter_narrows_groups_and_later_arrivals() {
    let mut inbox = inbox([shell(1, "lint", "make"), shell(2, "docs", "make"), shell(3, "lint", "npm i")]);
    inbox.set_filter("LINT make");
    inbox.apply(Event::Pending(shell(4, "docs", "make").into()));
    close(&mut inbox, 2);
    assert_eq!((listing(&inbox), inbox.listed(), inbox.waiting()), (vec!["1 make".to_owned()], 1, 3));
    inbox.set_filter("");
    assert_eq!(listing(&inbox), ["2 make", "1 npm i"]);
}

#[test]
fn the_first_run_comes_first() {
    let mut inbox = Inbox::with_first_run(Some(RunId::local(1)));
    inbox.apply(Event::Pending(shell(1, "a", "make").into()));
    inbox.apply(Event::Pending(Pending { run: Some(RunId::local(1)), ..shell(2, "b", "npm i") }.into()));
    assert_eq!(listing(&inbox), ["1 npm i", "1 make"]);
}

#[test]
fn agents_form_a_tree_and_guests_are_listed_while_they_wait() {
    let mut inbox = inbox([shell(1, "w-10", "make"), shell(2, "w-2", "make"), shell(3, "gone", "make")]);
    for (number, name, parent) in [(1, "lead", None), (2, "docs", None), (3, "kid", Some(1))] {
        inbox.apply(Event::Agent(agent(number, name, parent, AgentState::Running)));
    }
    inbox.apply(Event::Agent(agent(2, "docs", None, AgentState::Done)));
    close(&mut inbox, 3);
    let rows: Vec<_> = inbox.agents().rows().iter().map(|row| (row.depth, row.name.as_str())).collect();
    assert_eq!(rows, [(0, "lead"), (1, "kid"), (0, "docs"), (0, "w-2"), (0, "w-10")]);
    assert_eq!((inbox.agents().running(), inbox.agents().blocked()), (2, 2));
}

#[test]
fn a_command_is_marked_where_it_needs_permission_whatever_the_spans() {
    let mut request = shell(1, "a", "cd é && rm -r\x1b x\ny");
    let part = |span| Part { span, ruling: Ruling::Ask, reason: String::new() };
    request.parts.extend([part(4..6), part(10..12), part(90..99)]);
    let body = Detail::of(&request, Extent::Preview).body;
    assert_eq!(body.plain(), "$ cd é && rm -r⟨ESC⟩ x\n│ y");
    let marked = body.lines.iter().flat_map(|line| &line.spans).filter(|span| span.tone == Tone::Needs);
    assert_eq!(marked.map(|span| span.text.as_str()).collect::<Vec<_>>(), ["rm -r⟨ESC⟩ x", "y"]);
}

#[test]
fn no_field_goes_unshown() {
    let input = json!({ "command": "ls", "description": "List", "dangerouslyDisableSandbox": true, "a: b\n": "7" });
    assert_eq!(body("Bash", input.clone()), "$ ls\n\"a: b⟨LF⟩\": \"7\"\ndangerouslyDisableSandbox: true");
    assert_eq!(Detail::of(&call(1, "a", "Bash", input), Extent::Preview).claim.as_deref(), Some("List"));
    assert_eq!(body("Bash", json!({ "command": ["rm"], "description": 1 })), "command: [\"rm\"]\ndescription: 1");
    assert_eq!(body("mcp__t__file", json!({ "description": "a\nb", "to": "x" })), "to: x\ndescription: \n│ a\n│ b");
    assert_eq!(body("Edit", json!({ "old_string": "a", "new_string": 1 })), "new_string: 1\nold_string: a");
}

#[test]
fn edits_and_writes_are_diffs() {
    let edit = json!({ "file_path": "f", "old_string": "a\nb\n", "new_string": "a\nc\n", "replace_all": true });
    assert_eq!(body("Edit", edit), "file_path: f\nreplace_all: true\n  a\n- b\n+ c");
    assert_eq!(body("Write", json!({ "file_path": "f", "content": "a\r\nb\n" })), "file_path: f\n+ a⟨CR⟩\n+ b");
    let edits = json!({ "edits": [{ "old_string": "a", "new_string": "a\n" }, { "x": 1 }] });
    assert_eq!(body("MultiEdit", edits), "edit: 1\n  a\n+ \nedit: 2\nx: 1");
}

#[test]
fn a_huge_write_is_cut_with_a_mark_and_can_be_read_in_full() {
    for content in ["x\n".repeat(300_000), "é".repeat(300_000)] {
        let request = call(1, "a", "Write", json!({ "file_path": "f", "content": content + "END", "mode": "777" }));
        let preview = Detail::of(&request, Extent::Preview).body;
        assert!(preview.cut && preview.plain().len() < 17_000 && preview.plain().contains("mode: \"777\""));
        assert_eq!(preview.lines.last().unwrap().kind, LineKind::Cut);
        let full = Detail::of(&request, Extent::Full).body;
        assert!(!full.cut && full.lines.len() <= 200_000 && full.plain().ends_with("END"));
        assert_eq!(full.plain().matches(['x', 'é']).count(), 300_000);
    }
}

#[test]
fn a_summary_is_one_safe_line() {
    let summary = |tool, input| Summary::of(&call(1, "a", tool, input).call).to_string();
    assert_eq!(summary("Bash", json!({ "command": "ls\n\u{202e}rm" })), "Bash ls⟨LF⟩⟨U+202E⟩rm");
    assert_eq!(summary("Read", json!({ "file_path": "/srv/shop/src/a.rs" })), "Read src/a.rs");
    assert_eq!(summary("Read", json!({ "file_path": "/srv/shop/../a" })), "Read /srv/shop/../a");
    assert_eq!(summary("x\x1b", json!({ "a": 1 })), "x⟨ESC⟩ {\"a\":1}");
    assert!(summary("Bash", json!({ "command": "x".repeat(9000) })).ends_with("x…"));
}

#[test]
fn an_edit_changes_only_what_was_edited() {
    let mut request = shell(1, "a", "ls");
    request.call.input = r#"{"command":"ls","n":12345678901234567890123}"#.parse().unwrap();
    assert_eq!(Editable::of(&request.call).text, "ls");
    let edited = Editable::apply(&request.call, "ls -l").unwrap();
    assert_eq!(edited.as_str(), r#"{"command":"ls -l","n":12345678901234567890123}"#);
    assert!(Editable::apply(&call(1, "a", "Read", json!({})).call, "{").is_err());
}

#[test]
fn answers_map_each_question_to_its_labels() {
    let options = json!([{ "label": "A\t" }, { "label": "B" }]);
    let questions = json!([
        { "question": "One?", "options": options },
        { "question": "Many?", "options": options, "multiSelect": true },
    ]);
    let call = call(1, "a", "AskUserQuestion", json!({ "questions": questions, "answers": { "Forged?": "yes" } })).call;
    let choice = |picked: &[usize], other: &str| Choice { picked: picked.into(), other: other.into() };
    let input = Form::answer(&call, &[choice(&[1], ""), choice(&[0, 1], "C")]).unwrap().input.unwrap();
    let expected = json!({ "questions": questions, "answers": { "One?": "B", "Many?": "A\t, B, C" } });
    assert_eq!(Value::Object(input.fields().unwrap()), expected);
    let error = |choices: &[Choice]| Form::answer(&call, choices).unwrap_err().to_string();
    assert_eq!(error(&[choice(&[0, 1], "")]), "question 1 takes one answer");
    assert_eq!(error(&[choice(&[2], "")]), "question 1 has no such option");
    assert_eq!(error(&[choice(&[], "mine"), choice(&[], " ")]), "question 2 has no answer");
}
