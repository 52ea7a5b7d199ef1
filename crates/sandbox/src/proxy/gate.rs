//! Decides where a connection may go: authorization, name resolution and the check of the addresses.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use serde::{Deserialize, Serialize};

use crate::SandboxHost;

/// Clients retry at once, and each retry would otherwise be a new request.
const DENIAL_LIFETIME: Duration = Duration::from_secs(10);
/// The most destinations for which one agent can wait for an answer.
const MAX_PENDING_DESTINATIONS: usize = 64;

/// `host` is in lower case, without a final dot, and an IPv6 address is in brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Destination {
    pub host: String,
    pub port: u16,
}

impl Destination {
    /// Normalizes `host`, including other notations of an IP address. Returns `None` if it is not a host.
    pub fn parse(host: &str, port: u16) -> Option<Self> {
        let host = url::Host::parse(host.strip_suffix('.').unwrap_or(host)).ok()?.to_string();
        let is_valid =
            host.len() <= 253 && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte));
        is_valid.then_some(Self { host, port })
    }

    pub fn from_url(url: &str) -> Option<Self> {
        let url = url::Url::parse(url.trim()).ok()?;
        Self::parse(url.host_str()?, url.port_or_known_default()?)
    }

    pub(crate) fn get_address(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok()
    }

    /// Returns whether the host is one of the names of the sandbox's own loopback interface.
    pub fn is_localhost(&self) -> bool {
        matches!(self.host.as_str(), "localhost" | "127.0.0.1" | "[::1]")
    }
}

/// Formats as the content of a `Network` rule, in which the ports 80 and 443 are implicit.
impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            80 | 443 => formatter.write_str(&self.host),
            port => write!(formatter, "{}:{port}", self.host),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Authorization {
    /// A private address needs a second authorization.
    AllowPublic,
    /// An answer or a rule for this very name.
    AllowAny,
    Deny(String),
}

pub trait Resolver {
    async fn resolve_destination(&self, destination: &Destination) -> io::Result<Vec<SocketAddr>>;
}

pub struct SystemResolver;

impl Resolver for SystemResolver {
    async fn resolve_destination(&self, destination: &Destination) -> io::Result<Vec<SocketAddr>> {
        Ok(tokio::net::lookup_host((destination.host.trim_matches(['[', ']']), destination.port)).await?.collect())
    }
}

type SharedAuthorization<'a> = Shared<LocalBoxFuture<'a, (Authorization, Instant)>>;

pub struct Gate<'a, H, R> {
    host: &'a H,
    pub resolver: R,
    /// By destination and by whether its address is private. A request stays open when its connections are closed.
    authorizations: RefCell<HashMap<(Destination, bool), SharedAuthorization<'a>>>,
    logged_refusals: RefCell<HashSet<Destination>>,
}

impl<'a, H: SandboxHost, R: Resolver> Gate<'a, H, R> {
    pub fn new(host: &'a H, resolver: R) -> Self {
        Self { host, resolver, authorizations: RefCell::default(), logged_refusals: RefCell::default() }
    }

    /// Logs a refusal that needs no authorization, unless it is a repetition.
    pub async fn log_refusal(&self, destination: &Destination) {
        if self.logged_refusals.borrow_mut().insert(destination.clone()) {
            self.host.log_refused_connection(destination).await;
        }
    }

    /// Returns the reason for a denial, or else the result of the one lookup, whose addresses are authorized.
    pub async fn resolve_authorized(&self, destination: &Destination) -> Result<io::Result<Vec<SocketAddr>>, String> {
        // A lookup sends the name to a DNS server, so the authorization comes first.
        let is_known_private = destination.get_address().is_some_and(is_private_address);
        let is_private_allowed = self.authorize(destination, is_known_private).await? || is_known_private;
        let addresses = self.resolver.resolve_destination(destination).await;
        if !is_private_allowed && addresses.iter().flatten().any(|address| is_private_address(address.ip())) {
            self.authorize(destination, true)
                .await
                .map_err(|reason| format!("it resolves to a private address; {reason}"))?;
        }
        Ok(addresses)
    }

    /// Returns whether private addresses are allowed too, or the reason for a denial.
    async fn authorize(&self, destination: &Destination, is_private: bool) -> Result<bool, String> {
        match self.find_or_start_request(destination, is_private)?.await.0 {
            Authorization::Deny(reason) => Err(reason),
            allow => Ok(allow == Authorization::AllowAny),
        }
    }

    fn find_or_start_request(
        &self,
        destination: &Destination,
        is_private: bool,
    ) -> Result<SharedAuthorization<'a>, String> {
        let mut authorizations = self.authorizations.borrow_mut();
        let key = (destination.clone(), is_private);
        let is_expired = |request: &SharedAuthorization| matches!(request.peek(), Some((Authorization::Deny(_), time)) if time.elapsed() > DENIAL_LIFETIME);
        if let Some(request) = authorizations.get(&key).filter(|request| !is_expired(request)) {
            return Ok(request.clone());
        }
        // Polling completes the requests that were answered after their connections had closed.
        authorizations.retain(|_, request| !is_expired(request));
        let is_pending = |request: &&SharedAuthorization| (*request).clone().now_or_never().is_none();
        if authorizations.values().filter(is_pending).count() >= MAX_PENDING_DESTINATIONS {
            return Err(format!("{MAX_PENDING_DESTINATIONS} other hosts are waiting for an answer"));
        }
        let (host, destination) = (self.host, destination.clone());
        let request = async move { (host.authorize_connection(&destination, is_private).await, Instant::now()) };
        let request = request.boxed_local().shared();
        authorizations.insert(key, request.clone());
        Ok(request)
    }
}

/// Returns whether `address` is anything but a public unicast address.
fn is_private_address(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let is_reserved = matches!(
                address.octets(),
                [0, ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18..20, ..] | [224..=255, ..]
            );
            is_reserved || address.is_private() || address.is_loopback() || address.is_link_local()
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 addresses embed an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_private_address(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
            }
            _ => !(Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0)..Ipv6Addr::new(0x4000, 0, 0, 0, 0, 0, 0, 0))
                .contains(&address),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classifies_addresses() {
        let private = "127.0.0.2 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 :: ::1 fe80::1 fd00::1 \
                       ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
        for (addresses, expected) in [(private, true), ("192.0.2.1 172.32.0.1 2001:db8::1 64:ff9b::c000:201", false)] {
            for address in addresses.split(' ') {
                assert_eq!(is_private_address(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    #[test]
    fn normalizes_hosts() {
        for (host, expected) in [
            ("A.Test.", Some("a.test")),
            ("0x7f.1", Some("127.0.0.1")),
            ("[0::1]", Some("[::1]")),
            ("*.test", None),
            ("", None),
        ] {
            assert_eq!(Destination::parse(host, 80).map(|destination| destination.host).as_deref(), expected, "{host}");
        }
    }
}
