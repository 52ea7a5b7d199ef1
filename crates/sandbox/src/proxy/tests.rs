//! The proxy, with an injected resolver and servers on the loopback interface.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;

use futures_util::future::join_all;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Authorization, Destination, Gate, Proxy, Resolver};
use crate::{Caller, Refusal, Request, SandboxHost};

/// Acts like the rules `Network(exact.test)` and `Network(*.wild.test)`, and records each request.
#[derive(Default)]
struct RecordingHost(RefCell<Vec<(String, bool)>>);

impl SandboxHost for RecordingHost {
    async fn authorize_connection(&self, destination: &Destination, is_private: bool) -> Authorization {
        self.0.borrow_mut().push((destination.host.clone(), is_private));
        tokio::task::yield_now().await;
        if destination.host == "exact.test" || (destination.host.ends_with(".wild.test") && !is_private) {
            return Authorization::AllowPublic;
        }
        Authorization::Deny("no rule covers it".into())
    }

    async fn log_refused_connection(&self, _: &Destination) {}

    async fn handle_request(&self, _: Request, _: Caller) {}

    fn record_refusal(&self, _: &Refusal) {}
}

/// Resolves every name to one address, and records each lookup.
struct FixedResolver(SocketAddr, RefCell<Vec<String>>);

impl Resolver for FixedResolver {
    async fn resolve_destination(&self, destination: &Destination) -> io::Result<Vec<SocketAddr>> {
        self.1.borrow_mut().push(destination.host.clone());
        Ok(vec![self.0])
    }
}

/// Starts a server that answers each request with that request's head. After a `CONNECT` it serves one more.
async fn start_echo_server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut head = read_head(&mut stream).await;
            if head.starts_with("CONNECT") {
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                head += &read_head(&mut stream).await;
            }
            let response = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{head}", head.len());
            stream.write_all(response.as_bytes()).await.unwrap();
        }
    });
    address
}

async fn read_head(stream: &mut TcpStream) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap().into());
    }
    head
}

struct Outcome {
    responses: Vec<String>,
    requests: Vec<(String, bool)>,
    lookups: Vec<String>,
}

/// Sends each of `targets`, which are request lines without a version, on its own connection at the same time.
async fn send_requests(targets: &[&str], host_proxies: Matcher, is_vendor: bool) -> Outcome {
    let (host, resolver) = (RecordingHost::default(), FixedResolver(start_echo_server().await, RefCell::default()));
    let endpoints = RefCell::new([Destination::parse("model.test", 80).unwrap()].into());
    let gate = Gate::new(&host, resolver);
    let proxy =
        Proxy { gate, host_proxies, vendor_endpoints: &endpoints, ignored_vendor_hosts: &[], record_refusal: &drop };
    let send_request = async |target: &&str| {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let exchange = async move {
            let connection = if target.starts_with("CONNECT") { "keep-alive" } else { "close" };
            let request = format!("{target} HTTP/1.1\r\nHost: other.test\r\nConnection: {connection}\r\n\r\n");
            client.write_all(request.as_bytes()).await.unwrap();
            let mut response = read_head(&mut client).await;
            if target.starts_with("CONNECT") {
                if !response.contains("200") {
                    return response;
                }
                client.write_all(b"GET /tunnelled HTTP/1.1\r\n\r\n").await.unwrap();
            }
            client.read_to_string(&mut response).await.unwrap();
            response
        };
        tokio::join!(exchange, proxy.serve_connection(listener.accept().await.unwrap().0, is_vendor)).0
    };
    let responses = join_all(targets.iter().map(send_request)).await;
    Outcome { responses, requests: host.0.take(), lookups: proxy.gate.resolver.1.take() }
}

#[tokio::test]
async fn connections_to_one_host_share_request_and_resolve_once_each() {
    let targets = ["GET http://EXACT.test./a?b", "CONNECT exact.test:80"];
    let outcome = send_requests(&targets, Matcher::builder().build_lossy(), false).await;
    assert!(outcome.responses[0].contains("GET /a?b HTTP/1.1\r\nHost: exact.test\r\n"), "{:?}", outcome.responses);
    assert!(outcome.responses[1].contains("GET /tunnelled"), "{:?}", outcome.responses);
    assert_eq!(outcome.requests, [("exact.test".into(), false), ("exact.test".into(), true)]);
    assert_eq!(outcome.lookups.len(), 2);
}

#[tokio::test]
async fn wildcard_does_not_cover_private_address() {
    let targets = ["GET http://a.wild.test/", "CONNECT a.wild.test:443"];
    let outcome = send_requests(&targets, Matcher::builder().build_lossy(), false).await;
    assert!(outcome.responses.iter().all(|response| response.starts_with("HTTP/1.1 403")), "{:?}", outcome.responses);
    assert!(outcome.responses[0].contains("private address") && outcome.responses[0].contains("Network(a.wild.test)"));
}

#[tokio::test]
async fn refused_name_is_not_resolved() {
    let targets = ["GET http://denied.test/", "GET http://localhost:1/", "GET http://0x7f.1:1/", "GET /relative"];
    let outcome = send_requests(&targets, Matcher::builder().build_lossy(), false).await;
    let statuses = Vec::from_iter(outcome.responses.iter().map(|response| &response[9..12]));
    assert_eq!(statuses, ["403", "403", "403", "400"]);
    assert_eq!((outcome.requests, outcome.lookups.len()), (vec![("denied.test".into(), false)], 0));
}

#[tokio::test]
async fn only_vendor_reaches_model_endpoint_without_request() {
    for (is_vendor, status, request_count) in [(true, "200", 0), (false, "403", 1)] {
        let outcome = send_requests(&["GET http://model.test/"], Matcher::builder().build_lossy(), is_vendor).await;
        assert_eq!((&outcome.responses[0][9..12], outcome.requests.len()), (status, request_count));
    }
}

#[tokio::test]
async fn host_proxy_is_used_with_its_credentials() {
    let host_proxies = Matcher::builder().all("http://user:pass@proxy.test:8080").build_lossy();
    let outcome = send_requests(&["GET http://exact.test/a", "CONNECT exact.test:443"], host_proxies, false).await;
    for (response, expected) in outcome.responses.iter().zip(["GET http://exact.test/a ", "CONNECT exact.test:443 "]) {
        assert!(response.contains(expected) && response.contains("Basic dXNlcjpwYXNz"), "{response}");
    }
}
