//! The servers that run models.

mod anthropic;
mod endpoint;
mod openai;

use std::time::Duration;

use askup_policy::settings::{self, Api};
pub use futures_util::future::BoxFuture;
use serde_json::value::RawValue;

/// One attempt at one question. Time-outs, retries and the cap on concurrent calls are the caller's business.
pub trait Backend: Send + Sync + 'static {
    /// Dropping the future must abandon the call. No error may hold a key.
    fn complete<'a>(&'a self, prompt: &'a Prompt) -> BoxFuture<'a, Result<Completion, Failure>>;
}

/// A question, ordered from what changes least to what changes most, so that a provider can cache its beginning.
#[derive(Clone, Debug)]
pub struct Prompt {
    pub system: &'static str,
    /// Parts that the next question of the same agent will begin with too.
    pub context: Vec<String>,
    pub question: String,
    /// The JSON Schema of the answer. The order of its properties is the order in which the model should write them.
    pub schema: Box<RawValue>,
}

impl Prompt {
    pub(crate) fn digest(&self) -> blake3::Hash {
        let context = self.context.iter().map(String::as_str);
        let mut hasher = blake3::Hasher::new();
        for part in [self.system, self.schema.get(), &self.question].into_iter().chain(context) {
            hasher.update(&part.len().to_le_bytes()).update(part.as_bytes());
        }
        hasher.finalize()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Completion {
    pub text: String,
    pub ending: Ending,
    pub usage: Usage,
}

/// Why the model stopped. Only the text of a finished answer is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    CutOff,
    Refused,
    /// In the provider's word.
    Other(String),
}

/// Counts of tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// All input, cached or not.
    pub input: u64,
    pub output: u64,
    /// The part of the input that was read from the provider's cache.
    pub cached: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The prompt does not fit the model's context.
    TooLong,
    /// Another attempt may succeed.
    Passing {
        why: String,
        retry_after: Option<Duration>,
    },
    Lasting(String),
}

/// The environment variable that holds the key, which agents and hooks must not inherit.
///
/// The provider's usual variable is assumed only for the provider's own server, so that it never goes to another.
pub fn key_variable(settings: &settings::Classifier) -> Option<&str> {
    let usual = match settings.api {
        Api::Anthropic => "ANTHROPIC_API_KEY",
        Api::OpenAi => "OPENAI_API_KEY",
    };
    settings.key_env.as_deref().or(settings.url.is_none().then_some(usual)).filter(|name| !name.is_empty())
}

/// The back end that `settings` name, with its key from the environment.
pub(crate) fn configured(settings: &settings::Classifier) -> Box<dyn Backend> {
    let backend = match settings.api {
        Api::Anthropic => anthropic::Anthropic::new(settings).map(|backend| Box::new(backend) as Box<dyn Backend>),
        Api::OpenAi => openai::OpenAi::new(settings).map(|backend| Box::new(backend) as Box<dyn Backend>),
    };
    backend.unwrap_or_else(|why| Box::new(Misconfigured(why)))
}

/// Says what is wrong with the settings where the person will see it: on each request that needed the model.
struct Misconfigured(String);

impl Backend for Misconfigured {
    fn complete<'a>(&'a self, _: &'a Prompt) -> BoxFuture<'a, Result<Completion, Failure>> {
        Box::pin(async { Err(Failure::Lasting(self.0.clone())) })
    }
}
