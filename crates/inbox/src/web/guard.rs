//! Who may reach the web inbox. It is a second approver socket, on a port that any local program or web page can try.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use subtle::ConstantTimeEq;
use url::{Host, Url};

use super::assets;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    manifest-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

const RESPONSE_HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    // The page's address holds the token. `no-referrer` would also turn the Origin of our own requests into `null`.
    ("referrer-policy", "strict-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// The scheme, host and port at which a browser reaches the inbox, such as a tunnel's `https://box.example.ts.net`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadOrigin {
    #[error("expected a scheme and a host with no path, such as https://box.example.ts.net")]
    Shape,
    #[error("plain http would send the token across the network in the clear; use https, or forward a local port")]
    Unencrypted,
}

impl FromStr for Origin {
    type Err = BadOrigin;

    fn from_str(text: &str) -> Result<Self, BadOrigin> {
        let url = Url::parse(text).map_err(|_| BadOrigin::Shape)?;
        let origin = url.origin().ascii_serialization();
        let is_local = match url.host() {
            Some(Host::Domain(name)) if name.contains('*') => return Err(BadOrigin::Shape),
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        match url.scheme() {
            _ if url.as_str().strip_suffix('/') != Some(&origin) => Err(BadOrigin::Shape),
            "http" if !is_local => Err(BadOrigin::Unencrypted),
            "http" | "https" => Ok(Self(origin)),
            _ => Err(BadOrigin::Shape),
        }
    }
}

impl Origin {
    /// What a browser at this origin sends as `Host`.
    fn host(&self) -> &str {
        self.0.split_once("://").map_or(&self.0, |(_, host)| host)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

/// The token lives only here and in the page's address. It is never a cookie, which a browser would also send to every
/// other port of this host, an agent's development server included.
pub(super) struct Guard {
    token: String,
    origins: Vec<Origin>,
}

impl Guard {
    pub fn new(port: u16, mut origins: Vec<Origin>) -> Result<Self, getrandom::Error> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)?;
        origins.extend(["127.0.0.1", "localhost"].iter().flat_map(|host| format!("http://{host}:{port}").parse()));
        Ok(Self { token: format!("{:032x}", u128::from_ne_bytes(bytes)), origins })
    }

    /// The page's address at `origin`, with the token.
    pub fn url(&self, origin: impl fmt::Display) -> String {
        format!("{origin}/?token={}", self.token)
    }

    fn check(&self, request: &Request) -> Result<(), (StatusCode, &'static str)> {
        let headers = request.headers();
        let host = only(headers, header::HOST);
        if !host.is_some_and(|host| self.origins.iter().any(|origin| origin.host().eq_ignore_ascii_case(host))) {
            let advice = "This Host is not allowed. Behind a tunnel, start `askup web --origin https://ITS-NAME`.\n";
            return Err((StatusCode::FORBIDDEN, advice));
        }
        let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
        let is_ours = |sent| self.origins.iter().any(|origin| origin.0 == sent);
        if (!only_reads || headers.contains_key(header::ORIGIN)) && !only(headers, header::ORIGIN).is_some_and(is_ours)
        {
            let advice = "This Origin is not allowed. Behind a tunnel, start `askup web --origin https://ITS-NAME`.\n";
            return Err((StatusCode::FORBIDDEN, advice));
        }
        // The page's scripts and styles are the same for everyone, and a module cannot pass a token to its imports.
        if only_reads && assets::find(request.uri().path()).is_some() {
            return Ok(());
        }
        let in_header = only(headers, header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
        let in_query = || request.uri().query()?.split('&').find_map(|pair| pair.strip_prefix("token="));
        if in_header.or_else(in_query).is_some_and(|sent| sent.as_bytes().ct_eq(self.token.as_bytes()).into()) {
            return Ok(());
        }
        Err((StatusCode::UNAUTHORIZED, "The token is missing or wrong. Open the address that `askup web` printed.\n"))
    }
}

/// A header's value, unless it is absent or repeated.
fn only(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

/// Stands before every route, and before the answer for unknown paths.
pub(super) async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.check(&request) {
        Ok(()) => next.run(request).await,
        Err((status @ StatusCode::UNAUTHORIZED, _)) if request.uri().path() == "/" => {
            (status, Html(assets::SIGN_IN_PAGE)).into_response()
        }
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in RESPONSE_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_written_as_a_browser_writes_it() {
        for (typed, sent) in [
            ("https://Box.Example.ts.net/", "https://box.example.ts.net"),
            ("https://box.example:443", "https://box.example"),
            ("http://localhost:9000", "http://localhost:9000"),
            ("http://[::1]:9000", "http://[::1]:9000"),
        ] {
            assert_eq!(typed.parse::<Origin>().unwrap().to_string(), sent);
        }
    }

    #[test]
    fn an_origin_is_exact_and_encrypted() {
        for typed in ["box.example", "https://*.example", "https://a.example/inbox", "https://u@a.example", "ftp://a"] {
            assert_eq!(typed.parse::<Origin>(), Err(BadOrigin::Shape), "{typed}");
        }
        assert_eq!("http://192.0.2.7:8080".parse::<Origin>(), Err(BadOrigin::Unencrypted));
    }
}
