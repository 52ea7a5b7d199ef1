//! Codex's questions for the user as `AskUserQuestion` calls, and the answers to them.

use std::path::Path;

use askup_client::{Call, Decision};
use serde_json::{Value, json};

use crate::json::Json;

/// Converts the questions of a blocking request or of an asynchronous message.
pub fn create_call(questions: &[Value], directory: &Path) -> Call {
    let convert_option = |option: &Value| json!({ "label": option.get("label").unwrap_or(option), "description": option["description"].as_str().unwrap_or_default() });
    let convert_question = |question: &Value| {
        json!({
            "question": get_title(question),
            "header": question["header"].as_str().unwrap_or("Question"),
            "multiSelect": false,
            "options": Vec::from_iter(question.items("options").iter().map(convert_option)),
        })
    };
    Call::new(
        "AskUserQuestion",
        json!({ "questions": Vec::from_iter(questions.iter().map(convert_question)) }).into(),
        directory,
    )
}

/// Builds the result of `item/tool/requestUserInput`.
pub fn build_response(questions: &[Value], decision: &Decision) -> Value {
    let build_entry = |question: &Value| {
        Some((question["id"].as_str()?.to_owned(), json!({ "answers": [find_answer(question, decision)?] })))
    };
    json!({ "answers": Value::from_iter(questions.iter().filter_map(build_entry)) })
}

/// Formats the message that answers asynchronous questions, or returns `None` if none was answered.
pub fn format_answers(questions: &[Value], decision: &Decision) -> Option<String> {
    let format_line = |question| Some(format!("- {:?}: {}", get_title(question), find_answer(question, decision)?));
    let lines = Vec::from_iter(questions.iter().filter_map(format_line));
    (!lines.is_empty()).then(|| format!("[askup] The answers to your questions:\n{}", lines.join("\n")))
}

fn get_title(question: &Value) -> &str {
    question["question"].as_str().or(question["title"].as_str()).unwrap_or_default()
}

/// A front end puts answers in the edited input. A message answers every question.
fn find_answer(question: &Value, decision: &Decision) -> Option<String> {
    let input = decision.updated_input.as_ref().and_then(|input| input.fields().ok());
    let answer = input.and_then(|input| Some(input.get("answers")?[get_title(question)].as_str()?.to_owned()));
    answer.or_else(|| decision.message.clone()).filter(|_| !decision.stop)
}
