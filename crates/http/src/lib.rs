//! The HTTP client through which askup reaches hooks and models.
//!
//! Requests carry keys and tool inputs, so it follows no redirect, sends nothing for this host through a proxy, and
//! leaves the URL out of its errors.

use std::error::Error as _;
use std::time::{Duration, SystemTime};

pub use reqwest::header;
use reqwest::{Client, StatusCode, redirect};
use tokio::sync::OnceCell;
pub use url::Url;

/// Builds nothing until it is first used, and then off the runtime's thread, since it reads the system's certificates.
#[derive(Default)]
pub struct Http {
    local: OnceCell<Client>,
    remote: OnceCell<Client>,
}

pub struct Response {
    pub status: StatusCode,
    pub headers: header::HeaderMap,
    pub body: Vec<u8>,
}

impl Response {
    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The delay that the server asks for before a retry.
    pub fn get_retry_after(&self) -> Option<Duration> {
        let parse_number = |name| Duration::try_from_secs_f64(self.get_header(name)?.parse().ok()?).ok();
        let parse_date =
            || httpdate::parse_http_date(self.get_header("retry-after")?).ok()?.duration_since(SystemTime::now()).ok();
        parse_number("retry-after-ms")
            .map(|delay| delay / 1000)
            .or_else(|| parse_number("retry-after"))
            .or_else(parse_date)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Transport(String),
    #[error("the response is longer than {0} bytes")]
    TooLong(usize),
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
        Self::Transport(cause.map_or_else(|| error.to_string(), ToString::to_string))
    }
}

impl Http {
    /// Posts a body, which is JSON unless `headers` say otherwise, and reads
    /// a response of at most `limit` bytes. The caller bounds the time.
    pub async fn post_json(
        &self,
        url: &Url,
        mut headers: header::HeaderMap,
        body: impl Into<reqwest::Body>,
        limit: usize,
    ) -> Result<Response, Error> {
        headers.entry(header::CONTENT_TYPE).or_insert(header::HeaderValue::from_static("application/json"));
        let mut response = self.client(url).await?.post(url.clone()).headers(headers).body(body).send().await?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > limit {
                return Err(Error::TooLong(limit));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Response { status: response.status(), headers: std::mem::take(response.headers_mut()), body })
    }

    async fn client(&self, url: &Url) -> Result<&Client, Error> {
        let local = is_local(url);
        let build = move || {
            // It is an error only if a provider is installed already.
            #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
            let _installed = rustls::crypto::ring::default_provider().install_default();
            let builder = Client::builder()
                .user_agent(concat!("askup/", env!("CARGO_PKG_VERSION")))
                .redirect(redirect::Policy::none());
            if local { builder.no_proxy() } else { builder }.build()
        };
        let cell = if local { &self.local } else { &self.remote };
        cell.get_or_try_init(async || {
            Ok(tokio::task::spawn_blocking(build).await.map_err(|error| Error::Transport(error.to_string()))??)
        })
        .await
    }
}

/// Whether `url` names this host.
pub fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_milliseconds_seconds_or_date() {
        let parse_header = |name, value: &str| {
            let headers =
                header::HeaderMap::from_iter([(header::HeaderName::from_static(name), value.parse().unwrap())]);
            Response { status: StatusCode::TOO_MANY_REQUESTS, headers, body: Vec::new() }.get_retry_after()
        };
        assert_eq!(parse_header("retry-after-ms", "250"), Some(Duration::from_millis(250)));
        assert_eq!(parse_header("retry-after", "2"), Some(Duration::from_secs(2)));
        assert_eq!(parse_header("retry-after", "-1"), None);
        let in_one_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!(parse_header("retry-after", &in_one_hour).unwrap() > Duration::from_secs(3000));
    }
}
