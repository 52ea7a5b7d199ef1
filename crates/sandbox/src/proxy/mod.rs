//! The HTTP proxy, which is a sandbox's only route to the network, and the forwarding of the host's ports.

mod gate;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub use self::gate::{Authorization, Destination};
pub(crate) use self::gate::{Gate, Resolver, SystemResolver};
use crate::{Refusal, SandboxHost, Variables};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const COPY_BUFFER_BYTES: usize = 128 << 10;
const HOP_BY_HOP_HEADERS: [&str; 7] =
    ["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "upgrade"];

type Response = hyper::Response<Either<Incoming, Full<Bytes>>>;
type RequestBody = Either<Incoming, Full<Bytes>>;

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

/// A tunnel that starts once the response to its `CONNECT` has been sent.
type Tunnel = (OnUpgrade, Box<dyn Stream>);

enum Failure {
    Malformed,
    Refused(Refusal),
    Unreachable(io::Error),
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Unreachable(io::Error::other(error))
    }
}

pub(crate) struct Proxy<'a, H, R> {
    pub gate: Gate<'a, H, R>,
    pub host_proxies: Matcher,
    pub vendor_endpoints: &'a RefCell<HashSet<Destination>>,
    pub ignored_vendor_hosts: &'a [&'a str],
    pub record_refusal: &'a dyn Fn(Refusal),
}

/// Reads the host's own proxy settings.
pub(crate) fn read_host_proxies(variables: &Variables) -> Matcher {
    let get = |name: &str| {
        let value = variables.get(&name.to_ascii_lowercase()).or_else(|| variables.get(name));
        value.unwrap_or_default().to_string_lossy().into_owned()
    };
    Matcher::builder()
        .all(get("ALL_PROXY"))
        .http(get("HTTP_PROXY"))
        .https(get("HTTPS_PROXY"))
        .no(get("NO_PROXY"))
        .build_lossy()
}

impl<H: SandboxHost, R: Resolver> Proxy<'_, H, R> {
    pub async fn serve_connection(&self, client: TcpStream, is_vendor: bool) {
        drop(client.set_nodelay(true));
        let tunnel: Cell<Option<Tunnel>> = Cell::new(None);
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(
                self.handle_request(request, is_vendor, &tunnel)
                    .await
                    .unwrap_or_else(|failure| self.describe_failure(failure)),
            )
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        let served =
            server.preserve_header_case(true).serve_connection(TokioIo::new(client), service).with_upgrades().await;
        if served.is_ok()
            && let Some((upgrade, server)) = tunnel.take()
            && let Ok(client) = upgrade.await
        {
            copy_streams(TokioIo::new(client), server).await;
        }
    }

    fn describe_failure(&self, failure: Failure) -> Response {
        let (status, text) = match failure {
            Failure::Malformed => {
                (StatusCode::BAD_REQUEST, "the sandbox's proxy expects CONNECT or an absolute http URL".into())
            }
            Failure::Unreachable(error) => {
                (StatusCode::BAD_GATEWAY, format!("the sandbox's proxy cannot reach the host: {error}"))
            }
            Failure::Refused(refusal) => {
                let text = refusal.to_string();
                (self.record_refusal)(refusal);
                (StatusCode::FORBIDDEN, text)
            }
        };
        let mut response = Response::new(Either::Right(format!("askup: {text}\n").into()));
        *response.status_mut() = status;
        response
    }

    async fn handle_request(
        &self,
        mut request: Request<Incoming>,
        is_vendor: bool,
        tunnel: &Cell<Option<Tunnel>>,
    ) -> Result<Response, Failure> {
        let (is_tunnel, uri) = (request.method() == Method::CONNECT, request.uri().clone());
        let port = if is_tunnel {
            uri.port_u16()
        } else {
            (uri.scheme_str() == Some("http")).then(|| uri.port_u16().unwrap_or(80))
        };
        let destination =
            uri.host().zip(port).and_then(|(host, port)| Destination::parse(host, port)).ok_or(Failure::Malformed)?;
        let authority = format!("{}:{}", destination.host, destination.port);
        let (server, host_proxy) = self.connect(&destination, &authority, is_tunnel, is_vendor).await?;
        if is_tunnel {
            let server: Box<dyn Stream> = match host_proxy {
                Some(proxy) => open_tunnel(server, &proxy, &authority).await?,
                None => Box::new(server),
            };
            tunnel.set(Some((hyper::upgrade::on(&mut request), server)));
            return Ok(Response::new(Either::Right(Full::default())));
        }

        // The server must see the host that was authorized, whatever the client's header says.
        let host_header = if destination.port == 80 { &destination.host } else { &authority };
        let path = uri.path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() =
            if host_proxy.is_some() { format!("http://{host_header}{path}").parse()? } else { path.parse()? };
        let headers = request.headers_mut();
        remove_hop_by_hop_headers(headers);
        headers.insert(header::HOST, HeaderValue::from_str(host_header)?);
        headers.extend(host_proxy.and_then(|proxy| Some((header::PROXY_AUTHORIZATION, proxy.basic_auth()?.clone()))));
        let mut response = start_client(server).await?.send_request(request.map(Either::Left)).await?;
        remove_hop_by_hop_headers(response.headers_mut());
        Ok(response.map(Either::Left))
    }

    /// Connects to `destination` if that is allowed, or to the host's proxy for it, which is then returned too.
    async fn connect(
        &self,
        destination: &Destination,
        authority: &str,
        is_tunnel: bool,
        is_vendor: bool,
    ) -> Result<(TcpStream, Option<Intercept>), Failure> {
        let is_endpoint = is_vendor && self.vendor_endpoints.borrow().contains(destination);
        let addresses = if is_endpoint {
            self.gate.resolver.resolve_destination(destination).await
        } else if is_vendor && self.ignored_vendor_hosts.contains(&destination.host.as_str()) {
            self.gate.log_refusal(destination).await;
            return Err("telemetry is switched off in a sandbox".into());
        } else if destination.is_localhost() {
            self.gate.log_refusal(destination).await;
            return Err(Failure::Refused(Refusal::HostPort(destination.port)));
        } else {
            let refuse = |reason| Failure::Refused(Refusal::Host { destination: destination.clone(), reason });
            self.gate.resolve_authorized(destination).await.map_err(refuse)?
        };
        let uri: Uri = format!("{}://{authority}/", if is_tunnel { "https" } else { "http" }).parse()?;
        let Some(proxy) = self.host_proxies.intercept(&uri) else {
            return Ok((connect_to_first(&addresses?).await?, None));
        };
        // Behind a proxy, names often do not resolve locally, so a failed lookup is no error.
        let proxy_destination =
            Destination::from_url(&proxy.uri().to_string()).filter(|_| proxy.uri().scheme_str() == Some("http"));
        let proxy_destination = proxy_destination.ok_or("the host's proxy must have an http:// URL")?;
        Ok((connect_to_first(&self.gate.resolver.resolve_destination(&proxy_destination).await?).await?, Some(proxy)))
    }
}

fn remove_hop_by_hop_headers(headers: &mut HeaderMap) {
    for name in HOP_BY_HOP_HEADERS {
        headers.remove(name);
    }
}

async fn connect_to_first(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut last_error = io::Error::other("its name has no address");
    for address in addresses {
        match tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address))
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
        {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

async fn start_client(server: TcpStream) -> hyper::Result<SendRequest<RequestBody>> {
    let mut client = hyper::client::conn::http1::Builder::new();
    let (sender, connection) = client.preserve_header_case(true).handshake(TokioIo::new(server)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

/// Asks the host's proxy for a tunnel to `authority`.
async fn open_tunnel(connection: TcpStream, proxy: &Intercept, authority: &str) -> Result<Box<dyn Stream>, Failure> {
    let mut request =
        Request::connect(authority).header(header::HOST, authority).body(Either::Right(Full::default()))?;
    request
        .headers_mut()
        .extend(proxy.basic_auth().map(|credentials| (header::PROXY_AUTHORIZATION, credentials.clone())));
    let response = start_client(connection).await?.send_request(request).await?;
    if !response.status().is_success() {
        return Err(format!("the host's proxy answered {}", response.status()).into());
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)))
}

async fn copy_streams(mut client: impl Stream, mut server: impl Stream) {
    drop(
        tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, COPY_BUFFER_BYTES, COPY_BUFFER_BYTES).await,
    );
}

/// Connects `client` to `port` on the host's loopback interface.
pub(crate) async fn forward_to_host(client: TcpStream, port: u16) {
    drop(client.set_nodelay(true));
    if let Ok(server) =
        connect_to_first(&[(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]).await
    {
        copy_streams(client, server).await;
    }
}
