//! OpenAI's chat completions, which llama.cpp, Ollama, vLLM and most gateways speak too.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use askup_policy::settings;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::{Backend, BoxFuture, Completion, Ending, Failure, Prompt, Usage};

/// How Gemini and servers built on Pydantic, such as Mistral's, say that a request has a field that they do not know.
const UNKNOWN_FIELD: [&str; 2] = ["Unknown name", "extra_forbidden"];

pub(super) struct OpenAi {
    endpoint: Endpoint,
    model: String,
    max_output_tokens: u32,
    /// The server has rejected `store` as an unknown field, as Gemini's and Mistral's do.
    rejects_store: AtomicBool,
    /// The same for `max_completion_tokens`.
    needs_max_tokens: AtomicBool,
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    messages: Value,
    response_format: Format<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u32>,
    /// Reasoning models reject this and `temperature`, and a loopback URL may be a gateway to one.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u32>,
    /// Some accounts store completions by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    store: Option<bool>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "json_schema")]
struct Format<'a> {
    json_schema: Schema<'a>,
}

#[derive(Serialize)]
struct Schema<'a> {
    name: &'a str,
    strict: bool,
    schema: &'a RawValue,
}

#[derive(Deserialize)]
struct Chat {
    choices: [Choice; 1],
    usage: Option<Tokens>,
}

#[derive(Deserialize)]
struct Choice {
    message: Message,
    finish_reason: String,
}

#[derive(Deserialize)]
struct Message {
    content: Option<String>,
    refusal: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tokens {
    prompt_tokens: u32,
    completion_tokens: u32,
    prompt_tokens_details: Option<PromptTokens>,
}

#[derive(Deserialize)]
struct PromptTokens {
    cached_tokens: Option<u32>,
}

impl OpenAi {
    pub(super) fn new(settings: &settings::Classifier) -> Result<Self, String> {
        let endpoint = Endpoint::new(settings, "https://api.openai.com/v1", "/chat/completions")?;
        Ok(Self {
            endpoint,
            model: settings.model.clone(),
            max_output_tokens: settings.max_output_tokens.get(),
            rejects_store: false.into(),
            needs_max_tokens: false.into(),
        })
    }

    /// These servers cache the beginning of a prompt without being asked.
    fn request<'a>(&'a self, prompt: &'a Prompt) -> Request<'a> {
        let user = prompt.context.concat() + &prompt.question;
        let needs_max_tokens = self.needs_max_tokens.load(Relaxed);
        Request {
            model: &self.model,
            messages: json!([{"role": "system", "content": prompt.system}, {"role": "user", "content": user}]),
            response_format: Format { json_schema: Schema { name: "answer", strict: true, schema: &prompt.schema } },
            max_completion_tokens: (!needs_max_tokens).then_some(self.max_output_tokens),
            max_tokens: needs_max_tokens.then_some(self.max_output_tokens),
            store: (!self.rejects_store.load(Relaxed)).then_some(false),
        }
    }

    /// Posts `prompt`, and again without each optional field that the server rejects by name.
    async fn post_prompt(&self, prompt: &Prompt) -> Result<Chat, Failure> {
        loop {
            let request = self.request(prompt);
            let result = self.endpoint.post(&request).await;
            let Err(Failure::Lasting(why)) = &result else { return result };
            let is_rejected = |field: &str| {
                UNKNOWN_FIELD.iter().any(|phrase| why.contains(phrase))
                    && why.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == field)
            };
            let rejects_store = request.store.is_some() && is_rejected("store");
            let needs_max_tokens = request.max_tokens.is_none() && is_rejected("max_completion_tokens");
            if !rejects_store && !needs_max_tokens {
                return result;
            }
            self.rejects_store.fetch_or(rejects_store, Relaxed);
            self.needs_max_tokens.fetch_or(needs_max_tokens, Relaxed);
        }
    }
}

impl Backend for OpenAi {
    fn complete<'a>(&'a self, prompt: &'a Prompt) -> BoxFuture<'a, Result<Completion, Failure>> {
        Box::pin(async {
            let Chat { choices: [Choice { message, finish_reason }], usage } = self.post_prompt(prompt).await?;
            let ending = match finish_reason.as_str() {
                _ if message.refusal.is_some_and(|refusal| !refusal.is_empty()) => Ending::Refused,
                "stop" => Ending::Finished,
                "length" => Ending::CutOff,
                "content_filter" => Ending::Refused,
                _ => Ending::Other(finish_reason),
            };
            let tokens = usage.unwrap_or_default();
            let usage = Usage {
                input: tokens.prompt_tokens.into(),
                output: tokens.completion_tokens.into(),
                cached: tokens.prompt_tokens_details.and_then(|details| details.cached_tokens).map_or(0, u64::from),
            };
            Ok(Completion { text: message.content.unwrap_or_default(), ending, usage })
        })
    }
}
