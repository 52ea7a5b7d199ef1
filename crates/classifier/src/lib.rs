//! Asks a model whether a tool call fits its instructions, or a rule's description. What follows from the answer is the
//! leader's business.
//!
//! All futures are `Send` and never block. Identical questions share one model call, which is dropped once nobody waits
//! for it. Whatever goes wrong, the result is never an allow or a match.

pub mod backend;
mod breaker;
mod classifier;
pub mod eval;
mod gateway;
mod prompt;
mod sharing;

use std::fmt;
use std::time::Duration;

use askup_terms::Input;
pub use backend::{Backend, Usage, key_variable};
pub use classifier::{Classifier, Classifiers};

/// An answer, and the model calls that it took. A call that several questions shared is listed for only one of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Answered<T> {
    pub answer: T,
    pub calls: Vec<ModelCall>,
}

/// What auto mode's model says of a call. The texts are one line each, and safe to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Judgement {
    Allow,
    /// With the model's reason.
    Block(String),
    /// The transcript passes `maxTranscriptChars` or the model's context.
    TooLong,
    /// With the cause, such as "the model did not answer within 30s".
    Unavailable(String),
}

/// A description that fits a call, with high confidence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    /// Its place among the descriptions that were asked about.
    pub index: usize,
    pub reason: String,
}

/// Why there is no answer. It displays as one line that is safe to show.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoAnswer {
    #[error("the call and its context are too long for the model")]
    TooLong,
    #[error("{0}")]
    Unavailable(String),
}

/// A call that was lately refused to an agent of the same run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub tool: String,
    pub input: Input,
    /// Otherwise the classifier refused it.
    pub by_person: bool,
}

/// The kind of question put to the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    Fast,
    Thinking,
    /// Matching `prompt:` rules.
    Rules,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fast => "fast",
            Self::Thinking => "thinking",
            Self::Rules => "rules",
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// One question that was sent to the model, with its retries, whether or not it was answered.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelCall {
    pub stage: Stage,
    pub model: String,
    pub usage: Usage,
    pub time: Duration,
    /// In the currency of the configured prices, if there are any.
    pub cost: Option<f64>,
}
