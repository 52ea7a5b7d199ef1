//! Evaluates a connection from a sandbox.

use std::net::IpAddr;

use askup_terms::{NetworkCall, NetworkHost, Ruling, SettledConnection};

use super::matching::Hit;
use super::{Evaluation, Finding};
use crate::rule::Content;
use crate::{Cause, Verdict};

/// A destination that a call connects to through the sandbox's proxy.
pub(crate) struct Connection {
    pub destination: NetworkHost,
    /// The host resolves to a loopback, link-local or private address.
    pub is_private: bool,
}

impl<'a> Evaluation<'a> {
    /// Returns the finding of the strictest `Network` deny or ask rule, or `WebFetch` deny rule, for `connection`.
    pub(super) fn check_connection_guards(self, connection: &Connection) -> Option<Finding> {
        let NetworkHost { host, port } = &connection.destination;
        let network_rules = self.rules.get_guards_for("network").filter(|hit| match &hit.entry.rule.content {
            Content::Endpoint(pattern) => pattern.matches(host, *port, false),
            content => *content == Content::Any,
        });
        let domain_rules = self.rules.get_domain_guards(host).filter(|hit| hit.entry.ruling == Ruling::Deny);
        let hit = super::matching::strictest(network_rules.chain(domain_rules))?;
        Some(Finding::by_rule(hit, &format!("connects to {}, which matches", connection.destination)))
    }

    /// Returns the `Network` rule that allows `connection`. A wildcard never allows a private address.
    pub fn find_connection_allow(self, connection: &Connection) -> Option<Hit<'a>> {
        let NetworkHost { host, port } = &connection.destination;
        self.rules.get_allows_for("network").find(|hit| match &hit.entry.rule.content {
            Content::Endpoint(pattern) => {
                pattern.matches(host, *port, true) && (!connection.is_private || pattern.host == *host)
            }
            Content::Any => !connection.is_private,
            _ => false,
        })
    }
}

impl Verdict {
    /// Returns `None` if `call` is for the rules to decide.
    pub(crate) fn for_settled_connection(call: &NetworkCall) -> Option<Self> {
        let (ruling, reason) = match call.settled? {
            SettledConnection::ApprovedCommand => (Ruling::Allow, "an approved command names this host"),
            SettledConnection::Telemetry => (Ruling::Deny, "a vendor's telemetry is switched off in the sandbox"),
            SettledConnection::HostPort => {
                (Ruling::Deny, "localhost is the sandbox's own, and `host_ports` lacks this port")
            }
        };
        Some(Self::new(ruling, Cause::Sandbox, reason.into()))
    }
}

impl Connection {
    /// An IP address in a private range counts as private even if `resolves_to_private` is false.
    pub fn new(destination: NetworkHost, resolves_to_private: bool) -> Self {
        let is_private_address = destination.host.trim_matches(['[', ']']).parse().is_ok_and(|address| match address {
            IpAddr::V4(address) => address.is_loopback() || address.is_private() || address.is_link_local(),
            IpAddr::V6(address) => {
                address.is_loopback() || address.is_unique_local() || address.is_unicast_link_local()
            }
        });
        Self { destination, is_private: resolves_to_private || is_private_address }
    }

    /// Returns a predicate whose subject is the call.
    pub fn describe(&self) -> String {
        let remark = if self.is_private { ", which has a private address" } else { "" };
        format!("connects to {}{remark}", self.destination)
    }

    pub fn suggest_rule(&self) -> Option<String> {
        (!self.destination.host.contains('*')).then(|| format!("Network({})", self.destination))
    }
}
