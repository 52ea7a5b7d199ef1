//! What both APIs have in common: the URL, the key, and how errors are told.

use askup_http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use askup_http::{Http, Response, Url};
use askup_policy::settings;
use askup_text::REDACTED;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Failure, key_variable};

const MAX_RESPONSE: usize = 1 << 20;

/// How Anthropic, OpenAI, llama.cpp and vLLM say that a prompt does not fit.
const TOO_LONG: &[&str] =
    &["prompt is too long", "context_length_exceeded", "exceed_context_size", "maximum context length"];

pub(super) struct Endpoint {
    http: Http,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    key: Option<String>,
}

impl Endpoint {
    /// `path` follows the API's version. A base URL may name the version, stop before it, or go on to the end.
    pub(super) fn new(settings: &settings::Classifier, own_url: &str, path: &str) -> Result<Self, String> {
        let url = Url::parse(settings.url.as_deref().unwrap_or(own_url)).ok();
        let mut url = url
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or("classifier.url must be a URL such as http://127.0.0.1:8080/v1")?;
        let base = url.path().trim_end_matches('/').trim_end_matches(path);
        let lacks_version = base.is_empty() || (settings.api == settings::Api::Anthropic && !base.ends_with("/v1"));
        url.set_path(&format!("{base}{}{path}", if lacks_version { "/v1" } else { "" }));

        let key = key_variable(settings).map(|name| {
            let key = std::env::var(name).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
            key.ok_or_else(|| format!("the variable {name}, which should hold the model's key, is not set"))
        });
        let mut endpoint = Self { http: Http::default(), url, headers: HeaderMap::new(), key: key.transpose()? };
        endpoint.send_key(AUTHORIZATION, "Bearer ")?;
        Ok(endpoint)
    }

    pub(super) fn send_key(&mut self, header: HeaderName, prefix: &str) -> Result<(), String> {
        if let Some(key) = &self.key {
            let mut value = HeaderValue::try_from(format!("{prefix}{key}"))
                .map_err(|_| "the model's key holds a character that HTTP does not allow")?;
            value.set_sensitive(true);
            self.headers.insert(header, value);
        }
        Ok(())
    }

    pub(super) async fn post<T: DeserializeOwned>(&self, request: &(impl Serialize + Sync)) -> Result<T, Failure> {
        let request = serde_json::to_string(request).map_err(|error| Failure::Lasting(error.to_string()))?;
        let response = self.http.post_json(&self.url, self.headers.clone(), request, MAX_RESPONSE).await;
        let response = response.map_err(|error| {
            let why = format!("the call to {} failed: {error}", self.url.origin().ascii_serialization());
            match error {
                askup_http::Error::Transport(_) => Failure::Passing { why, retry_after: None },
                askup_http::Error::TooLong(_) => Failure::Lasting(why),
            }
        })?;
        // Servers quote the key that they reject. A short one is a stand-in such as "none", and may occur by chance.
        let body = String::from_utf8_lossy(&response.body);
        let body = match &self.key {
            Some(key) if key.len() >= 12 || !response.status.is_success() => body.replace(key, REDACTED),
            _ => body.into_owned(),
        };
        if !response.status.is_success() {
            return Err(failure(&response, &body));
        }
        serde_json::from_str(&body)
            .map_err(|error| Failure::Lasting(format!("the model's server sent something unexpected: {error}")))
    }
}

fn failure(response: &Response, body: &str) -> Failure {
    let status = response.status;
    if status.as_u16() == 413 || (status.as_u16() == 400 && TOO_LONG.iter().any(|sign| body.contains(sign))) {
        return Failure::TooLong;
    }
    let parsed: Value = serde_json::from_str(body).unwrap_or_default();
    let message = ["/error/message", "/error", "/message"].iter().find_map(|path| parsed.pointer(path)?.as_str());
    let why = format!("the model's server answered {}: {}", status.as_u16(), message.unwrap_or(body));
    let may_pass = match response.get_header("x-should-retry") {
        Some(advice) => advice == "true",
        None => matches!(status.as_u16(), 408 | 409 | 429 | 500..),
    };
    if may_pass { Failure::Passing { why, retry_after: response.get_retry_after() } } else { Failure::Lasting(why) }
}

#[cfg(test)]
mod tests {
    use settings::Api;

    use super::*;

    #[test]
    fn a_base_url_may_stop_anywhere() {
        for (api, base, want) in [
            (Api::OpenAi, "http://a.test", "http://a.test/v1/end"),
            (Api::OpenAi, "http://a.test/v1/", "http://a.test/v1/end"),
            (Api::OpenAi, "http://a.test/v1/end", "http://a.test/v1/end"),
            (Api::OpenAi, "http://a.test/beta/openai?v=1", "http://a.test/beta/openai/end?v=1"),
            (Api::Anthropic, "http://a.test/gateway", "http://a.test/gateway/v1/end"),
            (Api::Anthropic, "http://a.test/v1", "http://a.test/v1/end"),
        ] {
            let settings = settings::Classifier { url: Some(base.into()), ..settings::Classifier::new(api, "m") };
            assert_eq!(Endpoint::new(&settings, "", "/end").unwrap().url.as_str(), want);
        }
    }
}
