//! The page's files.

use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

pub(super) const PAGE: &str = include_str!("assets/index.html");
/// For a browser whose token is missing or old, such as an installed page after a restart.
pub(super) const SIGN_IN_PAGE: &str = include_str!("assets/sign-in.html");

macro_rules! files {
    ($($name:literal),*) => { &[$((concat!("/assets/", $name), include_bytes!(concat!("assets/", $name)))),*] };
}

const FILES: &[(&str, &[u8])] = files![
    "agents.css",
    "agents.js",
    "answers.js",
    "base.css",
    "card.js",
    "connection.js",
    "dialog.js",
    "diff.js",
    "dom.js",
    "guard.js",
    "icon.png",
    "icon.svg",
    "inbox.css",
    "keys.js",
    "list.js",
    "main.js",
    "notifications.js",
    "overview.js",
    "queue.js",
    "records.css",
    "records.js",
    "review.css",
    "review.js",
    "router.js",
    "sign-in.js",
    "stats.js",
    "transcript.js"
];

pub(super) fn find(path: &str) -> Option<&'static [u8]> {
    FILES.iter().find(|(name, _)| *name == path).map(|(_, content)| *content)
}

pub(super) async fn serve(uri: Uri) -> Response {
    let content_type = match uri.path().rsplit_once('.') {
        Some((_, "js")) => "text/javascript; charset=utf-8",
        Some((_, "css")) => "text/css; charset=utf-8",
        Some((_, "png")) => "image/png",
        _ => "image/svg+xml",
    };
    let response = find(uri.path()).map(|content| ([(header::CONTENT_TYPE, content_type)], content));
    response.ok_or(StatusCode::NOT_FOUND).into_response()
}

/// Serves the manifest by which a browser installs the page. The installed page starts with the request's own token.
pub(super) async fn serve_manifest(uri: Uri) -> Response {
    let manifest = json!({
        "id": "/",
        "name": "askup",
        "start_url": format!("/?{}", uri.query().unwrap_or_default()),
        "scope": "/",
        "display": "standalone",
        "background_color": "#f6f7f9",
        "theme_color": "#4f55d9",
        "icons": [{ "src": "/assets/icon.png", "sizes": "512x512", "type": "image/png", "purpose": "any maskable" }],
    });
    ([(header::CONTENT_TYPE, "application/manifest+json")], manifest.to_string()).into_response()
}
