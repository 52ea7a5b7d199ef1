use std::collections::BTreeMap;

use askup_http::header::{HeaderMap, HeaderName, HeaderValue};
use askup_http::{Http, Url};
use askup_text::excerpt;

use crate::{EXCERPT, MAX_OUTPUT, Reply};

/// Posts `payload`. Headers may name the variables that `may_read` accepts; the others are empty.
pub(crate) async fn post(
    http: &Http,
    url: &str,
    headers: &BTreeMap<String, String>,
    may_read: impl Fn(&str) -> bool,
    payload: &str,
) -> Result<Reply, String> {
    let url = Url::parse(url).map_err(|error| format!("has an invalid URL: {error}"))?;
    let mut sent = HeaderMap::new();
    for (name, template) in headers {
        let value = expand(template, |variable| may_read(variable).then(|| std::env::var(variable).ok())?);
        let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(format!("has an invalid header {}", excerpt(name, EXCERPT)));
        };
        sent.insert(name, value);
    }
    let response = http.post_json(&url, sent, payload.to_owned(), MAX_OUTPUT).await;
    let response = response.map_err(|error| format!("failed: {error}"))?;
    let failure = (!response.status.is_success()).then(|| format!("answered {}", response.status));
    Ok(Reply { output: response.body, failure, block_message: None })
}

/// A URL's path and query are often its credential, so a hook is named by its server alone.
pub(crate) fn name(url: &str) -> String {
    Url::parse(url).map_or_else(|_| "over HTTP".to_owned(), |url| url.origin().ascii_serialization())
}

/// Replaces `$NAME` and `${NAME}`.
fn expand(template: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    let mut parts = template.split('$');
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or_else(|| {
            part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()))
        });
        expanded += &if name.is_empty() { "$".to_owned() } else { lookup(name).unwrap_or_default() };
        expanded += rest;
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_variables_are_expanded() {
        let lookup = |name: &str| (name == "A").then(|| "$A1".to_owned());
        assert_eq!(expand("Bearer $A-${A}x $B ${B}$ 5$", lookup), "Bearer $A1-$A1x  $ 5$");
    }
}
