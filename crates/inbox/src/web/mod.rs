//! The inbox as a web page, served on loopback from assets inside the binary.
//!
//! The page is thin. Each browser tab has a [`view::Inbox`](crate::view::Inbox) here, and is pushed only the rows that
//! it has room for, so its cost does not grow with what is pending.

mod actions;
mod assets;
mod frame;
mod guard;
mod records;
mod reviews;
mod tab;

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use futures_util::StreamExt;
use serde::Deserialize;
use tokio::net::TcpListener;

use guard::Guard;
pub use guard::{BadOrigin, Origin};
use tab::Tabs;

use crate::workspace::Workspace;

/// Room for the largest input, once more escaped.
const REQUEST_BYTES: usize = askup_protocol::limits::FRAME_BYTES;

pub struct Options {
    /// Zero picks a free one.
    pub port: u16,
    /// Where browsers reach it other than on loopback at that port.
    pub origins: Vec<Origin>,
}

/// A web inbox that has its port and its token.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    guard: Arc<Guard>,
    site: Arc<Site>,
}

struct Site {
    workspace: Workspace,
    tabs: Tabs,
}

/// Why the server did not do what the page asked, in words for the person.
#[derive(Debug)]
struct Refusal(String);

impl Server {
    /// Whoever has the token acts on `workspace`.
    pub async fn bind(workspace: Workspace, options: Options) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await?;
        let address = listener.local_addr()?;
        let guard = Arc::new(Guard::new(address.port(), options.origins).map_err(io::Error::other)?);
        let site = Arc::new(Site { workspace, tabs: Tabs::default() });
        Ok(Self { listener, address, guard, site })
    }

    /// The page's address on loopback, with the token.
    pub fn url(&self) -> String {
        self.guard.url(format_args!("http://{}", self.address))
    }

    /// The page's address at one of [`Options::origins`], with the token.
    pub fn url_at(&self, origin: &Origin) -> String {
        self.guard.url(origin)
    }

    pub async fn run(self) -> io::Result<()> {
        let routes = Router::new()
            .route("/", get(Html(assets::PAGE)))
            .route("/assets/{name}", get(assets::serve))
            .route("/manifest.json", get(assets::serve_manifest))
            .route("/api/frames", post(frames))
            .route("/api/act", post(actions::act))
            .layer(DefaultBodyLimit::max(REQUEST_BYTES))
            .layer(middleware::from_fn_with_state(self.guard, guard::admit))
            .with_state(self.site);
        axum::serve(self.listener.tap_io(|stream| _ = stream.set_nodelay(true)), routes).await
    }
}

#[derive(Deserialize)]
struct Resume {
    tab: Option<u32>,
}

/// Server-sent events, by POST because `EventSource` cannot send the token in a header.
async fn frames(State(site): State<Arc<Site>>, Json(resume): Json<Resume>) -> Result<Response, Refusal> {
    let tab = site.tabs.resume(resume.tab, site.workspace.approver())?;
    let body = axum::body::Body::from_stream(frame::stream(tab, site.workspace.clone()).map(Ok::<_, Infallible>));
    Ok(([(header::CONTENT_TYPE.as_str(), "text/event-stream"), ("x-accel-buffering", "no")], body).into_response())
}

impl Refusal {
    fn new(text: &str) -> Self {
        Self(askup_text::visible(text).into())
    }
}

impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::new(&error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (StatusCode::CONFLICT, self.0).into_response()
    }
}
