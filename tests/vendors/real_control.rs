//! Interrupts, resumption, usage, stalls and questions, with each vendor's real program.

use std::time::Duration;

use askup_agents::{Error, Options};
use askup_client::{AgentEvent, StallCause, TurnOutcome};
use serde_json::json;

use crate::harness::{Driven, Person, Stage, ask_from_orphan, for_each_vendor};
use crate::models::{Model, Step};
use crate::support::eventually;

for_each_vendor!(
    interrupt_and_resume_keep_conversation,
    unknown_conversation_is_resume_error,
    model_errors_end_with_cause
);

fn interrupt_and_resume_keep_conversation(kind: &str) {
    let stage = Stage::new(|_| {
        Model::start(|conversation| match conversation.was_told("Change course.") {
            true => Step::say("Changed."),
            false => {
                conversation.next_of(&[Step::shell("echo first-result"), Step::shell("echo $$ > pid; exec sleep 100")])
            }
        })
    });
    let world = &stage.world;
    let settings = json!({ "concurrency": { "Bash(echo first-result)": 1, "Bash(sleep:*)": 1 } });
    world.write("../home/.config/askup/settings.json", settings.to_string());
    let _leader = world.serve(&["--allowed-tools", "Bash"]);
    let agent = Driven::start(world, stage.options(kind));
    let events = agent.events.clone();
    let pid = eventually("the command to start", || world.read("pid").filter(|pid| pid.ends_with('\n')));
    // The first call has released its slot, and the interrupt releases that of the second.
    let mut decided = ask_from_orphan(world, &["sleep 1", "echo first-result"]);
    assert_eq!(decided.next().unwrap(), "echo first-result");
    world.run(&["send", "--interrupt", "agent", "Change course."]).exits(0);
    assert_eq!(decided.next().unwrap(), "sleep 1");
    let first = agent.finish();
    first.result.unwrap();
    assert_eq!(first.answer, "Changed.");
    let read_arguments = || std::fs::read(format!("/proc/{}/cmdline", pid.trim())).unwrap_or_default();
    eventually("the command to end", || read_arguments().is_empty().then_some(()));
    let events = events.lock().unwrap();
    let outcomes = events
        .iter()
        .filter_map(|event| if let AgentEvent::TurnEnd { outcome, .. } = event { Some(*outcome) } else { None });
    assert_eq!(Vec::from_iter(outcomes), [TurnOutcome::Interrupted, TurnOutcome::Completed]);
    assert!(
        events
            .iter()
            .any(|event| matches!(event, AgentEvent::ToolResult { output, .. } if output.contains("first-result")))
    );

    let second = Driven::start(
        world,
        Options { prompt: String::new(), resume: first.conversation_id.clone(), ..stage.options(kind) },
    )
    .finish();
    second.result.unwrap();
    assert_eq!(second.conversation_id, first.conversation_id);
    let conversation = stage.model.seen().pop().unwrap();
    assert!(["Do the chores.", "Change course.", "Continue the task"].iter().all(|text| conversation.was_told(text)));
    assert!(conversation.results[0].contains("first-result"));
    // Only this process's one reply is counted.
    assert_eq!(second.usage.map(|usage| (usage.input_tokens, usage.output_tokens)), Some((7, 2)));
}

fn unknown_conversation_is_resume_error(kind: &str) {
    let stage = Stage::new(|_| Model::playing(Vec::new()));
    let _leader = stage.world.serve(&[]);
    let resume = Some("01a2f3bc-8802-7bf0-a68d-cce8f15a5305".into());
    let result = Driven::start(&stage.world, Options { resume, ..stage.options(kind) }).finish().result;
    assert!(matches!(result, Err(Error::Resume(_))), "{result:?}");
}

fn model_errors_end_with_cause(kind: &str) {
    for (status, expected) in
        [(401, StallCause::SignedOut), (429, StallCause::RateLimited), (503, StallCause::Retrying)]
    {
        let stage = Stage::new(|_| Model::start(move |_| Step::Status(status)));
        let _leader = stage.world.serve(&[]);
        let agent = Driven::start(&stage.world, Options { stall_timeout: Duration::ZERO, ..stage.options(kind) });
        let events = agent.events.clone();
        let result = agent.finish().result;
        assert!(matches!(result, Err(Error::Stalled { cause, .. }) if cause == expected), "{status}: {result:?}");
        assert!(
            events
                .lock()
                .unwrap()
                .iter()
                .any(|event| matches!(event, AgentEvent::Stall { cause, .. } if *cause == expected))
        );
    }
}

#[test]
#[ignore = "needs codex"]
fn codex_asynchronous_question_reaches_inbox() {
    let question = json!({ "questions": [{ "title": "Which colour?", "options": ["Red", "Blue"] }] });
    let stage = Stage::new(|_| Model::playing(vec![Step::tool("request_user_input_async", question)]));
    let world = &stage.world;
    let _leader = world.serve(&[]);
    let agent = Driven::start(world, stage.options("codex"));
    let has_turn_ended =
        || agent.events.lock().unwrap().iter().any(|event| matches!(event, AgentEvent::TurnEnd { .. }));
    eventually("the turn to end", || has_turn_ended().then_some(()));
    let request = world.answer(&["approve", "--message", "Green"]);
    assert_eq!(request["input"]["questions"][0]["options"][1]["label"], "Blue");
    agent.finish().result.unwrap();
    assert!(stage.model.heard(r#""Which colour?": Green"#));
}
