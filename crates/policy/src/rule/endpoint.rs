//! The content of a `Network(…)` rule: a host pattern and a port.

use crate::wildcard;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct EndpointPattern {
    /// A [normalized](normalize_host) host, which may contain `*`.
    pub host: String,
    ports: Ports,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Ports {
    /// 80 and 443.
    Web,
    One(u16),
    All,
}

impl super::Reader {
    pub(super) fn parse_endpoint(&mut self, content: &str) -> Result<EndpointPattern, String> {
        let address = content.strip_prefix("domain:").unwrap_or(content).trim();
        let authority = address.split_once("://").map_or(address, |(_, rest)| rest);
        let authority = authority.split(['/', '?', '#']).next().unwrap_or(authority);
        if authority != content {
            self.guess("does not name just a host and a port", &format!("Network({authority})"))?;
        }
        let is_bare_ipv6 = authority.parse::<std::net::Ipv6Addr>().is_ok();
        let (host, ports) = match authority.rsplit_once(':').filter(|(_, port)| !is_bare_ipv6 && !port.ends_with(']')) {
            // A deny or ask rule with no port would otherwise be bypassed by choosing another port.
            None => (authority, if self.guard { Ports::All } else { Ports::Web }),
            Some((host, "*")) => (host, Ports::All),
            Some((host, port)) => {
                let port = port.parse().map_err(|_| format!("has the port `{port}`; write 1 to 65535, or `*`"))?;
                (host, Ports::One(port))
            }
        };
        let host = normalize_host(host).ok_or("does not name a host; write Network(example.com:8080)")?;
        Ok(EndpointPattern { host, ports })
    }
}

impl EndpointPattern {
    pub fn matches(&self, host: &str, port: u16, is_allow: bool) -> bool {
        let matches_port = match self.ports {
            Ports::Web => matches!(port, 80 | 443),
            Ports::One(expected) => port == expected,
            Ports::All => true,
        };
        matches_port && matches_host(&self.host, host, is_allow)
    }
}

/// Returns whether `pattern` matches `host`. In an allow rule only a leading `*` spans labels, so that `example.*`
/// does not allow `example.evil.test`.
pub(crate) fn matches_host(pattern: &str, host: &str, is_allow: bool) -> bool {
    let stays_in_label = pattern.rfind('*') <= Some(0) || pattern.matches('.').count() == host.matches('.').count();
    wildcard::matches_stars(pattern, host) && (stays_in_label || !is_allow)
}

/// Returns `host` as a URL parser would: in lower case and punycode, with IP addresses in canonical form and no
/// trailing dot. An IPv4-mapped IPv6 address becomes the IPv4 address.
pub(crate) fn normalize_host(host: &str) -> Option<String> {
    if let Ok(address) = host.trim_start_matches('[').trim_end_matches(']').parse::<std::net::Ipv6Addr>() {
        return Some(address.to_ipv4_mapped().map_or_else(|| format!("[{address}]"), |mapped| mapped.to_string()));
    }
    Some(url::Host::parse(host).ok()?.to_string().trim_end_matches('.').to_owned())
}
