//! The Anthropic Messages API.

use askup_http::header::{HeaderName, HeaderValue};
use askup_policy::settings;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::{Backend, BoxFuture, Completion, Ending, Failure, Prompt, Usage};

const VERSION: &str = "2026-10-21";

pub(super) struct Anthropic {
    endpoint: Endpoint,
    model: String,
    max_output_tokens: u32,
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    max_tokens: u32,
    system: [Value; 1],
    messages: Value,
    output_config: OutputConfig<'a>,
}

#[derive(Serialize)]
struct OutputConfig<'a> {
    format: Format<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "json_schema")]
struct Format<'a> {
    schema: &'a RawValue,
}

#[derive(Deserialize)]
struct Message {
    content: Vec<Block>,
    stop_reason: String,
    #[serde(default)]
    usage: Tokens,
}

/// Blocks of thinking have no `text`.
#[derive(Deserialize)]
struct Block {
    text: Option<String>,
}

/// The three kinds of input do not overlap.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Tokens {
    input_tokens: u32,
    cache_creation_input_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    output_tokens: u32,
}

impl Anthropic {
    pub(super) fn new(settings: &settings::Classifier) -> Result<Self, String> {
        let mut endpoint = Endpoint::new(settings, "https://api.anthropic.com", "/messages")?;
        endpoint.headers.insert("anthropic-version", HeaderValue::from_static(VERSION));
        // Anthropic's SDK sends a bearer token. Gateways built for its earlier releases read this header.
        endpoint.send_key(HeaderName::from_static("x-api-key"), "")?;
        Ok(Self { endpoint, model: settings.model.clone(), max_output_tokens: settings.max_output_tokens.get() })
    }

    fn request<'a>(&'a self, prompt: &'a Prompt) -> Request<'a> {
        let block = |text: &str, ends_cached_part: bool| match ends_cached_part {
            true => json!({"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}),
            false => json!({"type": "text", "text": text}),
        };
        // The cache is looked up at the ends of blocks, so each turn has its own.
        let context = prompt.context.iter().zip(1..).map(|(text, count)| block(text, count == prompt.context.len()));
        let content: Value = context.chain([block(&prompt.question, false)]).collect();
        Request {
            model: &self.model,
            max_tokens: self.max_output_tokens,
            system: [block(prompt.system, true)],
            messages: json!([{"role": "user", "content": content}]),
            output_config: OutputConfig { format: Format { schema: &prompt.schema } },
        }
    }
}

impl Backend for Anthropic {
    fn complete<'a>(&'a self, prompt: &'a Prompt) -> BoxFuture<'a, Result<Completion, Failure>> {
        Box::pin(async {
            let Message { content, stop_reason, usage } = self.endpoint.post(&self.request(prompt)).await?;
            let ending = match stop_reason.as_str() {
                "end_turn" => Ending::Finished,
                "max_tokens" => Ending::CutOff,
                "refusal" => Ending::Refused,
                "model_context_window_exceeded" => return Err(Failure::TooLong),
                _ => Ending::Other(stop_reason),
            };
            let cached = usage.cache_read_input_tokens.map_or(0, u64::from);
            let input = u64::from(usage.input_tokens) + usage.cache_creation_input_tokens.map_or(0, u64::from) + cached;
            let text = content.into_iter().filter_map(|block| block.text).collect();
            Ok(Completion { text, ending, usage: Usage { input, output: usage.output_tokens.into(), cached } })
        })
    }
}
