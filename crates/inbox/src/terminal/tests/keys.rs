use askup_protocol::{AgentId, AgentState, Behavior, Destination, Loss, Mode, Teach};
use serde_json::json;

use super::*;
use crate::view::samples::{agent, call, shell};

const NONE: [u64; 0] = [];

pub(super) fn three() -> Rig {
    Rig::new([shell(1, "a", "make"), shell(2, "b", "make"), shell(3, "a", "git push"), shell(4, "c", "npm ci")])
}

fn long_write(number: u64) -> Pending {
    call(number, "a", "Write", json!({ "file_path": "f", "content": "line\n".repeat(300) }))
}

#[test]
fn of_one_frames_requests_only_those_that_still_wait_are_listed() {
    let mut rig = three();
    let pending = |number| Event::Pending(shell(number, "a", "make").into());
    let closed = |number| Event::Closed { ticket: Ticket::local(number), decision: None };
    rig.app.on_events(vec![pending(5), pending(1), pending(6), closed(5), closed(1), closed(7), pending(7)]);
    let listed = (1..=7).filter(|number| rig.app.inbox.request(Ticket::local(*number)).is_some());
    assert_eq!(Vec::from_iter(listed), [2, 3, 4, 6, 7]);
}

#[test]
fn a_key_leaves_out_a_request_that_joined_the_group_a_moment_ago() {
    let mut rig = three();
    rig.arrive(shell(5, "late", "make"));
    rig.wait(100);
    rig.key(KeyCode::Char('a'));
    rig.wait(260);
    assert_eq!(rig.answered(), [1, 2]);
    rig.key(KeyCode::Char('a'));
    rig.wait(260);
    assert_eq!(rig.answered(), NONE);
    rig.wait(600);
    rig.press("a");
    assert_eq!(rig.answered(), [5]);
}

#[test]
fn a_key_leaves_out_what_arrived_behind_the_reader_or_a_dialog() {
    for (open, answer) in [("\n", "a"), ("D", "\n")] {
        let mut rig = three();
        rig.press(open);
        assert!(rig.app.ops.contains(&Op::Open([1, 2].map(Ticket::local).into())));
        rig.arrive(shell(5, "late", "make"));
        rig.wait(5000);
        rig.press(answer);
        assert_eq!(rig.answered(), [1, 2]);
    }
}

#[test]
fn an_arrival_above_the_selection_does_not_move_it() {
    let mut rig = three();
    rig.press("j");
    rig.arrive(Pending { suggestions: vec!["Bash(make:*)".into()], ..shell(5, "d", "make all") });
    rig.wait(1000);
    rig.press("d");
    assert_eq!(rig.answered(), [3]);
}

#[test]
fn a_key_does_nothing_just_after_the_selection_was_taken_away() {
    for drawn in [true, false] {
        let mut rig = three();
        rig.press("j");
        rig.app.on_event(Event::Closed { ticket: Ticket::local(3), decision: None });
        if drawn {
            rig.draw();
            rig.wait(300);
        }
        rig.press("a");
        assert_eq!(rig.answered(), NONE);
        rig.press("a");
        assert_eq!(rig.answered(), [4]);
    }
}

#[test]
fn a_key_that_is_held_down_or_pasted_answers_no_further() {
    let mut rig = three();
    let mut answered = Vec::new();
    for _ in 0..100 {
        rig.key(KeyCode::Char('a'));
        answered.extend(rig.answered());
        rig.wait(30);
    }
    rig.wait(1000);
    rig.app.on_terminal(Input::Paste("aaa\n".into()));
    answered.extend(rig.answered());
    assert_eq!(answered, [1, 2]);
}

#[test]
fn what_does_not_fit_is_allowed_only_once_its_end_was_shown() {
    for allow in ["a", "A", "e"] {
        let mut rig = Rig::new([long_write(1)]);
        rig.press(&allow.repeat(3));
        assert!(rig.answered().is_empty() && rig.app.dialog.is_none());
        rig.press("Ga");
        assert_eq!(rig.answered(), [1]);
    }
    let mut rig = Rig::new([long_write(1)]);
    rig.press("d");
    assert_eq!(rig.answered(), [1]);
}

#[test]
fn a_screen_too_small_to_show_a_request_answers_nothing() {
    let mut rig = three();
    rig.resize(20, 5);
    rig.press("adAa");
    assert_eq!(rig.answered(), NONE);
}

#[test]
fn marks_are_reviewed_together_and_leave_out_forms_and_later_arrivals() {
    let mut rig = three();
    rig.arrive(call(5, "a", "ExitPlanMode", json!({ "plan": "Do it" })));
    rig.wait(1000);
    rig.press("*");
    rig.arrive(shell(6, "late", "make"));
    rig.wait(1000);
    rig.press("aG");
    assert_eq!(rig.answered(), NONE);
    rig.press("a");
    assert_eq!(rig.answered(), [1, 2, 3, 4]);
}

#[test]
fn one_request_of_a_group_is_answered_by_unfolding_or_filtering() {
    for keys in ["ljjd", "/@b\nd", "\tj\nd"] {
        let mut rig = three();
        rig.press(keys);
        assert_eq!(rig.answered(), [2], "{keys:?}");
    }
}

#[test]
fn always_saves_the_rule_as_edited_in_the_chosen_scope() {
    let mut rig = three();
    rig.press("A⌧Bash(make a, b) Read↓\n");
    let teach = Teach { rules: Some(vec!["Bash(make a, b)".into(), "Read".into()]), to: Destination::ProjectSettings };
    assert_eq!(rig.answers()[0].1.teach, Some(teach));
}

#[test]
fn a_refused_edit_keeps_its_text() {
    let mut rig = three();
    rig.press("e -j\n");
    let lost = vec![(Ticket::local(1), Loss::NotPermitted("a deny rule matches".into()))];
    rig.reply(|op| {
        matches!(op, Op::Answer(_)).then(|| Reply::Outcome(Outcome { lost: lost.clone(), ..Outcome::default() }))
    });
    assert!(rig.screen().contains("a deny rule matches"));
    rig.press("2\n");
    assert_eq!(rig.answers()[0].1.input.as_ref().unwrap().as_str(), r#"{"command":"make -j2"}"#);
    assert!(rig.app.dialog.is_none());
}

#[test]
fn typing_goes_on_into_a_dialog_whose_requests_are_gone() {
    let mut rig = three();
    rig.press("jD");
    rig.close(3);
    rig.press("a bad idea\n");
    assert!(rig.answered().is_empty() && rig.screen().contains("no longer waits"));
}

#[test]
fn nothing_is_sent_while_the_leader_is_lost() {
    let mut rig = three();
    rig.event(Event::Disconnected);
    rig.press("ad");
    assert!(rig.answered().is_empty() && rig.screen().contains("Lost the leader"));
}

#[test]
fn forms_answer_questions_and_plans() {
    let options = json!([{ "label": "A" }, { "label": "B" }]);
    let questions = json!([{ "question": "1?", "options": options }, { "question": "2?", "options": options, "multiSelect": true }]);
    let plan = |number| call(number, "a", "ExitPlanMode", json!({ "plan": format!("Plan {number}") }));
    let mut rig = Rig::new([call(1, "a", "AskUserQuestion", json!({ "questions": questions })), plan(2), plan(3)]);
    rig.press("a↓\n ↓↓mine\n");
    assert_eq!(
        rig.answers()[0].1.input.as_ref().unwrap().fields().unwrap()["answers"],
        json!({ "1?": "B", "2?": "A, mine" })
    );
    rig.wait(1000);
    rig.press("a↓↓\n");
    assert_eq!(rig.answers()[0].1.mode, Some(Mode::AcceptEdits));
    rig.wait(1000);
    rig.press("a↓↓↓Add tests\n");
    let response = rig.answers().remove(0).1;
    assert_eq!((response.behavior, response.message.as_deref()), (Behavior::Deny, Some("Add tests")));
}

#[test]
fn an_agent_is_stopped_by_its_id() {
    let mut rig = Rig::new([]);
    rig.event(Event::Agent(agent(7, "lead", None, AgentState::Running)));
    rig.press("\tx\n");
    assert_eq!(rig.app.ops, [Op::Stop { agent: AgentId::local(7).to_string() }]);
}

#[test]
fn it_rings_once_when_it_stops_being_empty() {
    let mut rig = Rig::new([]);
    assert_eq!(rig.app.next_wake(), None);
    rig.arrive(shell(1, "a", "settled by a hook"));
    rig.close(1);
    rig.wait(1000);
    assert!(!rig.app.take_ring());
    for (number, rings) in [(2, true), (3, false)] {
        rig.arrive(shell(number, "a", "make"));
        rig.wait(1000);
        assert_eq!(rig.app.take_ring(), rings);
    }
}

#[test]
fn any_keys_events_and_sizes_leave_it_standing() {
    let keys: Vec<_> = "aAdDeNxjkgGlh *1234+tfv=/?r\n\t\x1b↓⌧é日".chars().collect();
    let commands = ["make", "make 日本語\u{301}\n\ttwo", "git push", &"x".repeat(500)];
    for seed in 0..8 {
        let (mut random, mut rig) = (fastrand::Rng::with_seed(seed), three());
        for number in 5..300 {
            match random.u8(..10) {
                0 | 1 => rig.arrive(shell(number, &format!("w{}", number % 7), commands[random.usize(..4)])),
                2 => rig.close(random.u64(..number)),
                3 => rig.resize(random.u16(1..130), random.u16(1..30)),
                _ => rig.key(match keys[random.usize(..keys.len())] {
                    '\n' => KeyCode::Enter,
                    '\t' => KeyCode::Tab,
                    '\x1b' => KeyCode::Esc,
                    '↓' => KeyCode::Down,
                    '⌧' => KeyCode::Backspace,
                    other => KeyCode::Char(other),
                }),
            }
            rig.app.set_time(rig.app.now + Duration::from_millis(random.u64(..900)), rig.app.wall);
            assert!(rig.answered().iter().all(|answered| *answered <= number));
            assert!(!rig.screen().contains(|character: char| character.is_control() && character != '\n'));
        }
    }
}

#[test]
fn a_group_shows_every_reason_for_which_one_of_its_requests_asks() {
    let writing = |number, dir: &str, reason: &str| Pending {
        dir: dir.into(),
        reason: reason.into(),
        ..shell(number, "a", "touch notes")
    };
    let linked = Pending { person_only: true, ..writing(3, "/c", "it writes /home/me/.bashrc") };
    let mut rig = Rig::new([writing(1, "/a", "it writes /a/notes"), writing(2, "/b", "it writes /b/notes"), linked]);
    assert!(rig.screen().contains("! "));
    for keys in ["", "\n"] {
        rig.press(keys);
        let screen = rig.screen();
        assert!(
            screen.contains("some   it writes /home/me/.bashrc") && screen.matches("some ").count() == 1,
            "{screen}"
        );
    }
    rig.press("\x1b");
    rig.close(3);
    assert!(!rig.screen().contains(".bashrc") && !rig.screen().contains("! "));
}

#[test]
fn the_agent_of_the_selected_request_is_read_and_sent_a_follow_up() {
    let info = agent(1, "solo", None, AgentState::Running);
    let mut rig = Rig::new([Pending { agent_id: Some(info.id), ..shell(2, "solo", "make") }]);
    rig.event(Event::Agent(info));
    rig.press("f");
    assert!(rig.screen().contains("Follow-up for solo"), "{}", rig.screen());
    rig.press("\x1bt");
    assert!(rig.screen().contains("solo · waiting for you"), "{}", rig.screen());
}
