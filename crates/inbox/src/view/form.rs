//! The two tools that exist to talk to a person, and their answers in the shape that Claude Code reads.

use std::collections::BTreeMap;

use askup_protocol::{Call, InputError, Mode, Response, ToolKind};
use askup_text::{visible, visible_lines};
use serde::{Deserialize, Serialize};

use super::fields::RawFields;

/// Claude Code asks at most four questions of four options. Far more than that is shown as a plain input.
const QUESTIONS_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Form {
    /// `AskUserQuestion`. Answer with [`Form::answer`].
    Questions { questions: Vec<Question> },
    /// `ExitPlanMode`. The plan is in the detail's body. Answer with a [`PlanChoice`].
    Plan,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub question: String,
    /// A word or two.
    #[serde(default)]
    pub header: String,
    #[serde(default)]
    pub options: Vec<QuestionOption>,
    #[serde(default)]
    pub multi_select: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuestionOption {
    pub label: String,
    #[serde(default)]
    pub description: String,
    /// A sample of what the option would give. It may have several lines.
    #[serde(default)]
    pub preview: Option<String>,
}

/// A person's answer to one question.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choice {
    /// Indexes into its options.
    pub picked: Vec<usize>,
    /// Their own words, or nothing.
    pub other: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PlanChoice {
    /// Go ahead, in the mode that the agent had before it planned.
    Proceed,
    /// Go ahead, and edit files without asking.
    AcceptEdits,
    /// Stay in `plan`. Add the person's words with [`Response::with_message`].
    KeepPlanning,
}

#[derive(Debug, thiserror::Error)]
pub enum FormError {
    #[error("this request asks no questions")]
    NoQuestions,
    #[error("question {0} has no answer")]
    Unanswered(usize),
    #[error("question {0} takes one answer")]
    TooMany(usize),
    #[error("question {0} has no such option")]
    NoSuchOption(usize),
    #[error("choose what the agent does next, or write what it should change")]
    NoPlanChoice,
    #[error(transparent)]
    Input(#[from] InputError),
}

impl Form {
    pub fn of(call: &Call) -> Option<Self> {
        if call.kind() == ToolKind::ExitPlan {
            return Some(Self::Plan);
        }
        let mut questions = questions(call)?;
        let make_safe = |text: &mut String| *text = visible(text).into();
        for question in &mut questions {
            question.question = visible_lines(&question.question).into();
            make_safe(&mut question.header);
            for option in &mut question.options {
                make_safe(&mut option.label);
                option.description = visible_lines(&option.description).into();
                option.preview = option.preview.as_deref().map(|preview| visible_lines(preview).into());
            }
        }
        Some(Self::Questions { questions })
    }

    /// Allows an `AskUserQuestion` call with `answers` set: each question's text maps to the chosen labels, joined by
    /// commas. Answers that the worker filled in itself are replaced.
    pub fn answer(call: &Call, choices: &[Choice]) -> Result<Response, FormError> {
        let (questions, fields) = questions(call).zip(RawFields::of(&call.input)).ok_or(FormError::NoQuestions)?;
        let mut answers = BTreeMap::new();
        for (index, question) in questions.iter().enumerate() {
            let number = index + 1;
            let choice = choices.get(index).ok_or(FormError::Unanswered(number))?;
            let label = |picked: &usize| question.options.get(*picked).map(|option| option.label.as_str());
            let labels: Option<Vec<_>> = choice.picked.iter().map(label).collect();
            let mut labels = labels.ok_or(FormError::NoSuchOption(number))?;
            labels.extend(Some(choice.other.trim()).filter(|other| !other.is_empty()));
            match labels.len() {
                0 => return Err(FormError::Unanswered(number)),
                2.. if !question.multi_select => return Err(FormError::TooMany(number)),
                _ => answers.insert(&question.question, labels.join(", ")),
            };
        }
        Ok(Response::allow().with_input(fields.with("answers", &answers)?))
    }
}

fn questions(call: &Call) -> Option<Vec<Question>> {
    let asks = call.kind() == ToolKind::Question && call.input.as_str().len() <= QUESTIONS_BYTES;
    let questions: Vec<_> = asks.then(|| RawFields::of(&call.input))??.get("questions")?;
    (!questions.is_empty()).then_some(questions)
}

impl PlanChoice {
    pub const ALL: [Self; 3] = [Self::Proceed, Self::AcceptEdits, Self::KeepPlanning];

    pub fn label(self) -> &'static str {
        match self {
            Self::Proceed => "Go ahead",
            Self::AcceptEdits => "Go ahead, and accept its edits without asking",
            Self::KeepPlanning => "Keep planning",
        }
    }

    /// Returns the response for `choice`. A `message` with no choice is an objection, so the agent keeps planning.
    pub fn build_response(choice: Option<Self>, message: &str) -> Result<Response, FormError> {
        match (choice, message.trim()) {
            (None, "") => Err(FormError::NoPlanChoice),
            (Some(choice), "") => Ok(choice.response()),
            (choice, message) => Ok(choice.unwrap_or(Self::KeepPlanning).response().with_message(message)),
        }
    }

    fn response(self) -> Response {
        match self {
            Self::Proceed => Response::allow(),
            Self::AcceptEdits => Response { mode: Some(Mode::AcceptEdits), ..Response::allow() },
            Self::KeepPlanning => Response::deny().with_message("The plan is not approved yet. Keep planning."),
        }
    }
}
